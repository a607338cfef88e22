"""From a command's overrides to a finished run. Start reading at `run.run_training`."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from pointurrl.lazy import export_lazily

# Summarising a sweep needs neither PyTorch nor Lightning.
_MODULES = {
    "evaluation": ("evaluate",),
    "report": ("Run",),
    "run_folder": ("read_history",),
    "stages": ("train",),
    "summary": ("summarize",),
}
__getattr__ = export_lazily(__name__, _MODULES)
__all__ = ["Run", "evaluate", "read_history", "summarize", "train"]
NOT_SCORES = frozenset({"test/num_samples", "test/num_points", "test/mask_ratio"})
"""The entries of metrics.json that say what was tested, not how well it went."""


def find_intervals(metrics: Mapping[str, float]) -> dict[str, tuple[float, float]]:
    """Give the 95% intervals that a run's metrics hold, by the keys of their scores."""
    names = (key.split("/")[1] for key in metrics if key.startswith("interval/"))
    return {f"test/{name}": (metrics[f"interval/{name}/low"], metrics[f"interval/{name}/high"]) for name in names}


if TYPE_CHECKING:
    from pointurrl.training.evaluation import evaluate
    from pointurrl.training.report import Run
    from pointurrl.training.run_folder import read_history
    from pointurrl.training.stages import train
    from pointurrl.training.summary import summarize
