"""Self-supervised learning on 3D point clouds. Names load on first use, so importing this does not import torch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

_HOMES = {
    "Classifier": "models",
    "InputError": "errors",
    "PartSegmenter": "models",
    "PointEncoder": "nn",
    "Pretrainer": "models",
    "SemanticSegmenter": "models",
    "evaluate": "training",
    "load": "checkpoints",
    "train": "training",
}
_SUBPACKAGES = ("checkpoints", "data", "io", "models", "nn", "ops", "plots", "training", "transforms")
__all__ = [
    "Classifier",
    "InputError",
    "PartSegmenter",
    "PointEncoder",
    "Pretrainer",
    "SemanticSegmenter",
    "evaluate",
    "load",
    "train",
]

if TYPE_CHECKING:
    from pointurrl.checkpoints import load
    from pointurrl.errors import InputError
    from pointurrl.models import Classifier, PartSegmenter, Pretrainer, SemanticSegmenter
    from pointurrl.nn import PointEncoder
    from pointurrl.training import evaluate, train


def __getattr__(name: str) -> Any:
    if name in _SUBPACKAGES:
        return import_module(f"{__name__}.{name}")
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*_HOMES, *_SUBPACKAGES, "__version__"})
