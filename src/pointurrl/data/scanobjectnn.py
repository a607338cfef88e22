"""ScanObjectNN (Uy et al., 2019)."""

from pathlib import Path
from typing import Any, Literal

from pointurrl.data.base import Split
from pointurrl.data.cache import Source
from pointurrl.data.objects import ObjectDataModule
from pointurrl.data.sources import hdf5_source
from pointurrl.errors import require_choice

# The folder and the ending of each variant's files.
VARIANTS = {
    "objbg": ("main_split", "objectdataset.h5"),
    "objonly": ("main_split_nobg", "objectdataset.h5"),
    "hardest": ("main_split", "objectdataset_augmentedrot_scale75.h5"),
}


class ScanObjectNNDataModule(ObjectDataModule):
    """The main split of ScanObjectNN.

    Args:
        variant: "objbg" (OBJ-BG), "objonly" (OBJ-ONLY) or "hardest" (PB-T50-RS).
    """

    class_names = (
        "bag", "bin", "box", "cabinet", "chair", "desk", "display", "door", "shelf", "table", "bed", "pillow", "sink",
        "sofa", "toilet",
    )  # fmt: skip
    layout_help = """\
ScanObjectNN needs an agreement, so it is not downloaded for you: see https://github.com/hkust-vgd/scanobjectnn.
Unpack h5_files.zip, which gives:
  <root>/main_split/{training,test}_objectdataset.h5                        OBJ-BG
  <root>/main_split_nobg/{training,test}_objectdataset.h5                   OBJ-ONLY
  <root>/main_split/{training,test}_objectdataset_augmentedrot_scale75.h5   PB-T50-RS"""

    def __init__(
        self,
        root: str | Path | None = None,
        variant: Literal["objbg", "objonly", "hardest"] = "hardest",
        **options: Any,
    ) -> None:
        super().__init__(root, **{"num_points": 2048, **options})
        require_choice("variant", variant, VARIANTS)
        self.variant = variant

    def list_cache_settings(self) -> dict[str, Any]:
        return super().list_cache_settings() | {"variant": self.variant}

    def list_sources(self) -> dict[Split, list[Source]]:
        root, (name, ending) = self.check_root(), VARIANTS[self.variant]
        folder = (
            root if root.name == name else root / "h5_files" / name if (root / "h5_files").is_dir() else root / name
        )
        paths: dict[Split, Path] = {"train": folder / f"training_{ending}", "test": folder / f"test_{ending}"}
        for path in paths.values():
            if not path.is_file():
                raise self.explain_layout(f"data.root: {path} is missing.")
        labels = list(range(len(self.class_names)))
        return {split: [hdf5_source(path, labels, self.preprocessing)] for split, path in paths.items()}
