"""ShapeNetPart (Yi et al., 2016)."""

import json
import warnings
from collections.abc import Iterator
from functools import partial
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import numpy as np

from pointurrl.data.base import Split
from pointurrl.data.cache import Cloud, Source
from pointurrl.data.objects import ObjectDataModule
from pointurrl.data.sources import as_cloud, check_labels
from pointurrl.errors import InputError, reading
from pointurrl.io import find_files, read_hdf5, read_table
from pointurrl.transforms import Preprocessing

# Each category's synset and number of parts.
CATEGORIES = {
    "airplane": ("02691156", 4), "bag": ("02773838", 2), "cap": ("02954340", 2), "car": ("02958343", 4),
    "chair": ("03001627", 4), "earphone": ("03261776", 3), "guitar": ("03467517", 3), "knife": ("03624134", 2),
    "lamp": ("03636649", 4), "laptop": ("03642806", 2), "motorbike": ("03790512", 6), "mug": ("03797390", 2),
    "pistol": ("03948459", 3), "rocket": ("04099429", 3), "skateboard": ("04225987", 3), "table": ("04379243", 3),
}  # fmt: skip
_LABELS = {synset: label for label, (synset, _) in enumerate(CATEGORIES.values())}
_PARTS = [range(*ends) for ends in pairwise([0, *accumulate(count for _, count in CATEGORIES.values())])]
# The literature trains on the published training and validation lists together.
_LISTS: dict[Split, tuple[str, ...]] = {"train": ("train", "val"), "test": ("test",)}


class ShapeNetPartDataModule(ObjectDataModule):
    """ShapeNetPart as text or HDF5. The dataset does not name its parts, so they are numbered within each category."""

    class_names = tuple(CATEGORIES)
    available_features = ("normals",)
    part_names = {name: tuple(map(str, range(count))) for name, (_, count) in CATEGORIES.items()}  # noqa: RUF012
    layout_help = """\
ShapeNet needs its owners' approval (https://huggingface.co/ShapeNet), so ShapeNetPart is not downloaded for you.
Either layout is read:
  <root>/<synset>/<id>.txt and <root>/train_test_split/shuffled_{train,val,test}_file_list.json
      shapenetcore_partanno_segmentation_benchmark_v0_normal: see https://github.com/Pointcept/Pointcept
  <root>/ply_data_{train,val,test}0.h5, ...
      shapenet_part_seg_hdf5_data"""

    def __init__(self, root: str | Path | None = None, **options: Any) -> None:
        super().__init__(root, **{"num_points": 2048, "batch_size": 16, "augmentation": "scale", **options})

    def list_sources(self) -> dict[Split, list[Source]]:
        root = self.check_root()
        if find_files(root, "*.h5"):
            return {
                split: [
                    Source([path], partial(_read_hdf5, path, self.preprocessing))
                    for path in sorted({path for name in names for path in find_files(root, f"*{name}*.h5")})
                ]
                for split, names in _LISTS.items()
            }
        if not (root / "train_test_split").is_dir():
            raise self.explain_layout(f"data.root: {root} does not hold ShapeNetPart.")
        return {
            split: [source for name in names for source in self._listed(root, name)] for split, names in _LISTS.items()
        }

    def _listed(self, root: Path, name: str) -> Iterator[Source]:
        listing = root / "train_test_split" / f"shuffled_{name}_file_list.json"
        if not listing.is_file():
            raise self.explain_layout(f"{listing} is missing.")
        with reading(listing, "a list of shapes"):
            shapes = [(entry.split("/")[-2], entry.split("/")[-1]) for entry in json.loads(listing.read_bytes())]
        for synset, shape in shapes:
            if synset not in _LABELS:
                raise InputError(
                    f"{listing} names {synset!r}, which is not a category of ShapeNetPart. Check data.root."
                )
            path = root / synset / f"{shape}.txt"
            if path.is_file() and path.stat().st_size == 0:  # Some copies of the archive have a few.
                warnings.warn(f"{path} is empty and is left out.", stacklevel=2)
            else:
                yield Source([path], partial(_read_text, path, _LABELS[synset], self.preprocessing))


def _shape(xyz: np.ndarray, parts: np.ndarray, label: int, preprocessing: Preprocessing, name: object) -> Cloud:
    return as_cloud(xyz, label, preprocessing, name, check_labels(parts, len(xyz), _PARTS[label], name))


def _read_text(path: Path, label: int, preprocessing: Preprocessing) -> list[Cloud]:
    table = read_table(path, columns=4)
    return [_shape(table[:, :-1], table[:, -1], label, preprocessing, path)]


def _read_hdf5(path: Path, preprocessing: Preprocessing) -> Iterator[Cloud]:
    points, labels, parts = read_hdf5(path, "data", "label", ("pid", "seg"))
    for index, label in enumerate(check_labels(labels, len(points), range(len(CATEGORIES)), path)):
        yield _shape(points[index], parts[index], label, preprocessing, f"{path}, shape {index},")
