"""Reading checkpoints."""

from pointurrl.checkpoints.loading import load, locate, model_from, read_checkpoint

__all__ = ["load", "locate", "model_from", "read_checkpoint"]
