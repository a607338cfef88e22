"""From a Hydra config to a finished run."""

from collections.abc import Iterator, Mapping
from importlib import import_module
from typing import TYPE_CHECKING, Any

# Loaded on use: summarising a sweep needs neither PyTorch nor Lightning.
_HOMES = {
    "Run": "job",
    "evaluate": "evaluation",
    "read_history": "history",
    "summarize": "summary",
    "train": "experiments",
}
__all__ = ["Run", "evaluate", "read_history", "summarize", "train"]
NOT_SCORES = frozenset({"test/num_samples", "test/num_points", "test/mask_ratio"})
"""The entries of metrics.json that say what was tested, not how well it went."""

if TYPE_CHECKING:
    from pointurrl.training.evaluation import evaluate
    from pointurrl.training.experiments import train
    from pointurrl.training.history import read_history
    from pointurrl.training.job import Run
    from pointurrl.training.summary import summarize


def flattened(config: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Each setting's dotted key and its value as text, in which 0 and 0.0 are the same."""
    for key, value in config.items():
        if isinstance(value, dict):
            yield from flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
