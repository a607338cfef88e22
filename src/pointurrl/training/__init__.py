"""From a Hydra config to a finished run."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from pointurrl.lazy import export_lazily

# Summarising a sweep needs neither PyTorch nor Lightning.
_MODULES = {
    "evaluation": ("evaluate",),
    "experiments": ("train",),
    "history": ("read_history",),
    "job": ("Run",),
    "summary": ("summarize",),
}
__getattr__ = export_lazily(__name__, _MODULES)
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
