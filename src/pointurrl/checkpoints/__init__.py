"""Reading checkpoints, and exporting models."""

from pointurrl.checkpoints.exporting import export
from pointurrl.checkpoints.loading import build_stored_model, load, load_encoder, locate, read_checkpoint

__all__ = ["build_stored_model", "export", "load", "load_encoder", "locate", "read_checkpoint"]
