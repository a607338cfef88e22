"""ShapeNet-55: ShapeNetCore.v2 (Chang et al., 2015) with PoinTr's split."""

import zlib
from pathlib import Path
from typing import Any

from pointurrl.data.base import Split
from pointurrl.data.cache import Source
from pointurrl.data.objects import ObjectDataModule
from pointurrl.data.sources import file_source, mesh_points, mesh_source
from pointurrl.errors import InputError
from pointurrl.io import find_files, read_names, read_npy

SYNSETS = {
    "02691156": "airplane", "02747177": "trash_bin", "02773838": "bag", "02801938": "basket", "02808440": "bathtub",
    "02818832": "bed", "02828884": "bench", "02843684": "birdhouse", "02871439": "bookshelf", "02876657": "bottle",
    "02880940": "bowl", "02924116": "bus", "02933112": "cabinet", "02942699": "camera", "02946921": "can",
    "02954340": "cap", "02958343": "car", "02992529": "cellphone", "03001627": "chair", "03046257": "clock",
    "03085013": "keyboard", "03207941": "dishwasher", "03211117": "display", "03261776": "earphone",
    "03325088": "faucet", "03337140": "file_cabinet", "03467517": "guitar", "03513137": "helmet", "03593526": "jar",
    "03624134": "knife", "03636649": "lamp", "03642806": "laptop", "03691459": "loudspeaker", "03710193": "mailbox",
    "03759954": "microphone", "03761084": "microwaves", "03790512": "motorbike", "03797390": "mug", "03928116": "piano",
    "03938244": "pillow", "03948459": "pistol", "03991062": "flowerpot", "04004475": "printer", "04074963": "remote",
    "04090263": "rifle", "04099429": "rocket", "04225987": "skateboard", "04256520": "sofa", "04330267": "stove",
    "04379243": "table", "04401088": "telephone", "04460130": "tower", "04468005": "train", "04530566": "watercraft",
    "04554684": "washer",
}  # fmt: skip
_LABELS = {synset: label for label, synset in enumerate(SYNSETS)}
_MESH = "models/model_normalized.obj"


class ShapeNet55DataModule(ObjectDataModule):
    """ShapeNet-55 as sampled clouds or as ShapeNetCore's meshes.

    Meshes without split lists are split by their ids, about four to one, which is not the published split.
    """

    class_names = tuple(SYNSETS.values())
    available_features = ("normals",)
    layout_help = """\
ShapeNet needs its owners' approval, so it is not downloaded for you. Either layout is read:
  <root>/shapenet_pc/<synset>-<id>.npy and <root>/ShapeNet-55/{train,test}.txt
      The clouds: see DATASET.md at https://github.com/yuxumin/PoinTr. The lists: data/ShapeNet55-34/ShapeNet-55 there.
  <root>/<synset>/<id>/models/model_normalized.obj
      The meshes: https://huggingface.co/datasets/ShapeNet/ShapeNetCore"""

    def list_cache_settings(self) -> dict[str, Any]:
        return super().list_cache_settings() | {"mesh_points": mesh_points(self.preprocessing)}

    def list_sources(self) -> dict[Split, list[Source]]:
        root = self.check_root()
        sampled = (root / "shapenet_pc").is_dir()
        if not sampled and not next(root.glob(f"*/*/{_MESH}"), None):
            raise self.explain_layout(f"data.root: {root} does not hold ShapeNet.")
        folder = root if (root / "train.txt").is_file() else root / "ShapeNet-55"
        sources: dict[Split, list[Source]] = {"train": [], "test": []}
        if not sampled and not (folder / "train.txt").is_file():
            for path in find_files(root, f"*/*/{_MESH}"):
                synset, shape = path.parts[-4:-2]
                # By id alone, since some shapes are filed under two synsets.
                split: Split = "test" if zlib.crc32(shape.encode()) % 5 == 0 else "train"
                sources[split].append(mesh_source(path, _label(synset, path), self.preprocessing))
            return sources
        for split, found in sources.items():
            listing = folder / f"{split}.txt"
            if not listing.is_file():
                raise self.explain_layout(f"{listing} is missing.")
            for name in read_names(listing):
                synset, _, shape = name.removesuffix(".npy").partition("-")
                label = _label(synset, listing)
                if sampled:
                    path = root / "shapenet_pc" / f"{synset}-{shape}.npy"
                    found.append(file_source(path, read_npy, label, self.preprocessing))
                else:
                    found.append(mesh_source(root / synset / shape / _MESH, label, self.preprocessing))
        return sources


def _label(synset: str, source: Path) -> int:
    if synset not in _LABELS:
        raise InputError(f"{source} names {synset!r}, which is not one of ShapeNet's 55 synsets. Check data.root.")
    return _LABELS[synset]
