"""From a Hydra config to a finished run."""

from pointurrl.training.job import Run, train

__all__ = ["Run", "train"]
