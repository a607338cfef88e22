"""One LightningModule per task."""

from pointurrl.models.base import PointModel
from pointurrl.models.classifier import Classifier
from pointurrl.models.completer import Completer, Completion
from pointurrl.models.part_segmenter import PartSegmenter
from pointurrl.models.pretrainer import Pretrainer, Reconstruction
from pointurrl.models.semantic_segmenter import SemanticSegmenter

__all__ = [
    "Classifier",
    "Completer",
    "Completion",
    "PartSegmenter",
    "PointModel",
    "Pretrainer",
    "Reconstruction",
    "SemanticSegmenter",
]
