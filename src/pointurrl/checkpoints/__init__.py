"""Reading checkpoints."""

from pointurrl.checkpoints.loading import load, model_from, read_checkpoint

__all__ = ["load", "model_from", "read_checkpoint"]
