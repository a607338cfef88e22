"""Self-supervised learning on 3D point clouds. Names load on first use, so importing this does not import torch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0"

_NAMES = {
    "checkpoints": ("export", "load"),
    "errors": ("InputError",),
    "io": ("PointCloud", "find_point_files", "read_points"),
    "models": ("Classifier", "Completer", "PartSegmenter", "Pretrainer", "SemanticSegmenter"),
    "nn": ("PointEncoder",),
    "training": ("evaluate", "train"),
    "workflows": ("Index", "complete", "embed", "predict", "reconstruct", "search"),
}
_HOMES = {name: home for home, names in _NAMES.items() for name in names}
_SUBPACKAGES = (*_NAMES, "data", "ops", "plots", "transforms")
__all__ = [
    "Classifier", "Completer", "Index", "InputError", "PartSegmenter", "PointCloud", "PointEncoder", "Pretrainer",
    "SemanticSegmenter", "complete", "embed", "evaluate", "export", "find_point_files", "load", "predict",
    "read_points", "reconstruct", "search", "train",
]  # fmt: skip

if TYPE_CHECKING:
    from pointurrl.checkpoints import export, load
    from pointurrl.errors import InputError
    from pointurrl.io import PointCloud, find_point_files, read_points
    from pointurrl.models import Classifier, Completer, PartSegmenter, Pretrainer, SemanticSegmenter
    from pointurrl.nn import PointEncoder
    from pointurrl.training import evaluate, train
    from pointurrl.workflows import Index, complete, embed, predict, reconstruct, search


def __getattr__(name: str) -> Any:
    if name in _SUBPACKAGES:
        return import_module(f"{__name__}.{name}")
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*_HOMES, *_SUBPACKAGES, "__version__"})
