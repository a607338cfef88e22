"""Reading checkpoints, and exporting models."""

from pointurrl.checkpoints.exporting import export
from pointurrl.checkpoints.loading import load, locate, model_from, read_checkpoint

__all__ = ["export", "load", "locate", "model_from", "read_checkpoint"]
