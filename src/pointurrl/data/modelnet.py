"""ModelNet40 and ModelNet10 (Wu et al., 2015)."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

from pointurrl.data.base import Split
from pointurrl.data.cache import Source
from pointurrl.data.objects import ObjectDataModule
from pointurrl.data.sources import file_source, hdf5_source, mesh_points, mesh_source
from pointurrl.errors import InputError, require_choice
from pointurrl.io import download, find_files, hdf5_keys, read_hdf5, read_names, read_table

CLASS_NAMES = {
    10: ("bathtub", "bed", "chair", "desk", "dresser", "monitor", "night_stand", "sofa", "table", "toilet"),
    40: (
        "airplane", "bathtub", "bed", "bench", "bookshelf", "bottle", "bowl", "car", "chair", "cone", "cup", "curtain",
        "desk", "door", "dresser", "flower_pot", "glass_box", "guitar", "keyboard", "lamp", "laptop", "mantel",
        "monitor", "night_stand", "person", "piano", "plant", "radio", "range_hood", "sink", "sofa", "stairs", "stool",
        "table", "tent", "toilet", "tv_stand", "vase", "wardrobe", "xbox",
    ),
}  # fmt: skip
DOWNLOADS = {
    10: (
        "https://3dvision.princeton.edu/projects/2014/3DShapeNets/ModelNet10.zip",
        "md5:18f4c73879802c35aa6178f8e773a99e",
    ),
    40: ("https://modelnet.cs.princeton.edu/ModelNet40.zip", "md5:79bcee68fdf02f581938ba15f4cdca51"),
}
_SPLITS: tuple[Split, ...] = ("train", "test")


class ModelNetDataModule(ObjectDataModule):
    """ModelNet as OFF meshes, resampled text or HDF5. Without a `root`, the meshes are downloaded.

    Args:
        num_classes: 40 or 10. ModelNet10 can be read from a copy of ModelNet40.
    """

    available_features = ("normals",)
    layout_help = """\
ModelNet is read in any of these layouts:
  <root>/<class>/{train,test}/<class>_0001.off
  <root>/<class>/<class>_0001.txt, with <root>/modelnet40_{train,test}.txt
  <root>/ply_data_{train,test}0.h5, ...
Leave data.root out to download it from https://modelnet.cs.princeton.edu (for academic research only)."""

    def __init__(self, root: str | Path | None = None, num_classes: Literal[10, 40] = 40, **options: Any) -> None:
        super().__init__(root, **options)
        require_choice("num_classes", num_classes, CLASS_NAMES)
        self.class_names = CLASS_NAMES[num_classes]

    def list_cache_settings(self) -> dict[str, Any]:
        return super().list_cache_settings() | {"mesh_points": mesh_points(self.preprocessing)}

    def list_sources(self) -> dict[Split, list[Source]]:
        size = len(self.class_names)
        if self.root is None:
            self.root = download(*DOWNLOADS[size], remedy="Try again, or set data.root to a copy of ModelNet.")
        root = self.check_root()
        # An archive unpacks into a folder of its own.
        for folder in (root, root / f"ModelNet{size}"):
            if find_files(folder, "*.h5"):
                return {split: self._hdf5(folder, split) for split in _SPLITS}
            if find_files(folder, "modelnet*_t*.txt"):
                return {split: self._resampled(folder, split) for split in _SPLITS}
            if next(folder.glob("*/t*/*.off"), None):
                if self.preprocessing.up_axis == "y":  # The default, which holds for the other layouts.
                    self.preprocessing = replace(self.preprocessing, up_axis="z")
                return {split: self._meshes(folder, split) for split in _SPLITS}
        raise self.explain_layout(f"data.root: {root} does not hold ModelNet.")

    def _label(self, name: str, source: Path) -> int | None:
        """None for a class of ModelNet40 that ModelNet10 lacks."""
        if name not in CLASS_NAMES[40]:
            raise InputError(f"{source} names {name!r}, which is not a class of ModelNet. Check data.root.")
        return self.class_names.index(name) if name in self.class_names else None

    def _meshes(self, root: Path, split: Split) -> list[Source]:
        labelled = ((path, self._label(path.parts[-3], path)) for path in find_files(root, f"*/{split}/*.off"))
        return [mesh_source(path, label, self.preprocessing) for path, label in labelled if label is not None]

    def _resampled(self, root: Path, split: Split) -> list[Source]:
        lists = [root / f"modelnet{size}_{split}.txt" for size in (len(self.class_names), 40)]
        listing = next((path for path in lists if path.is_file()), None)
        if listing is None:
            raise self.explain_layout(f"{lists[0]} is missing.")
        read = partial(read_table, columns=3, delimiter=",")
        sources = []
        for shape in read_names(listing):
            name = shape.rpartition("_")[0]
            if (label := self._label(name or shape, listing)) is not None:
                sources.append(file_source(root / name / f"{shape}.txt", read, label, self.preprocessing))
        return sources

    def _hdf5(self, root: Path, split: Split) -> list[Source]:
        listing, names_file = root / f"{split}_files.txt", root / "shape_names.txt"
        # The lists' paths begin with the folder that their authors kept the data in.
        paths = [root / Path(line).name for line in read_names(listing)] if listing.is_file() else []
        paths = paths or find_files(root, f"*{split}*.h5")
        if names_file.is_file():
            stored_names = read_names(names_file)
        else:  # The labels' range tells which of the two sets the files hold.
            largest = max(read_hdf5(path, "label")[0].max(initial=0) for path in find_files(root, "*.h5"))
            stored_names = list(CLASS_NAMES[10 if largest < 10 and len(self.class_names) == 10 else 40])
        if paths and paths[0].is_file() and {"pid", "seg", "mask"} & hdf5_keys(paths[0]):
            raise self.explain_layout(f"{paths[0]} labels single points, so it is of another dataset than ModelNet.")
        relabel = [self._label(name, names_file) for name in stored_names]
        sources = (hdf5_source(path, relabel, self.preprocessing) for path in paths)
        return [replace(source, files=[*source.files, *root.glob(names_file.name)]) for source in sources]
