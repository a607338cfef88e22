"""Self-supervised learning on 3D point clouds. Names load on first use, so importing this does not import torch."""

from typing import TYPE_CHECKING

from pointurrl.lazy import export_lazily

__version__ = "0.2.0"

_MODULES = {
    "checkpoints": ("export", "load", "load_encoder"),
    "errors": ("InputError",),
    "io": ("PointCloud", "find_point_files", "read_points"),
    "models": ("Classifier", "Completer", "PartSegmenter", "Pretrainer", "Regressor", "SemanticSegmenter"),
    "nn": ("InvariantEncoder", "PointEncoder"),
    "training": ("evaluate", "train"),
    "workflows": ("Index", "complete", "embed", "explore", "inspect", "predict", "reconstruct", "search"),
}
__getattr__ = export_lazily(__name__, _MODULES)
__all__ = [
    "Classifier", "Completer", "Index", "InputError", "InvariantEncoder", "PartSegmenter", "PointCloud", "PointEncoder",
    "Pretrainer", "Regressor", "SemanticSegmenter", "complete", "embed", "evaluate", "explore", "export",
    "find_point_files", "inspect", "load", "load_encoder", "predict", "read_points", "reconstruct", "search", "train",
]  # fmt: skip

if TYPE_CHECKING:
    from pointurrl.checkpoints import export, load, load_encoder
    from pointurrl.errors import InputError
    from pointurrl.io import PointCloud, find_point_files, read_points
    from pointurrl.models import Classifier, Completer, PartSegmenter, Pretrainer, Regressor, SemanticSegmenter
    from pointurrl.nn import InvariantEncoder, PointEncoder
    from pointurrl.training import evaluate, train
    from pointurrl.workflows import Index, complete, embed, explore, inspect, predict, reconstruct, search


def __dir__() -> list[str]:
    return sorted({*__all__, *_MODULES, "data", "objectives", "ops", "plots", "transforms", "__version__"})
