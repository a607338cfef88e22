"""One LightningModule per task."""

from pointurrl.models.base import PointModel
from pointurrl.models.pretrainer import Pretrainer, Reconstruction

__all__ = ["PointModel", "Pretrainer", "Reconstruction"]
