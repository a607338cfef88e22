"""From a command's overrides to a finished run. Start reading at `run.run_training`."""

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

if TYPE_CHECKING:
    from pointurrl.training.evaluation import evaluate
    from pointurrl.training.report import Run
    from pointurrl.training.run_folder import read_history
    from pointurrl.training.stages import train
    from pointurrl.training.summary import summarize
