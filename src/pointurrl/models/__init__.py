"""One LightningModule per task, and `Backbone`, which embeds without Lightning."""

from typing import TYPE_CHECKING

from pointurrl.lazy import export_lazily

_MODULES = {
    "backbone": ("Backbone",),
    "base": ("PointModel",),
    "classifier": ("Classifier",),
    "completer": ("Completer",),
    "part_segmenter": ("PartSegmenter",),
    "pretrainer": ("Pretrainer",),
    "regressor": ("Regressor",),
    "results": ("Answers", "Completion", "Example", "Plot", "Reconstruction", "Score"),
    "semantic_segmenter": ("SemanticSegmenter",),
    "tile_segmenter": ("TileSegmenter",),
}
__getattr__ = export_lazily(__name__, _MODULES)
__all__ = [
    "Answers", "Backbone", "Classifier", "Completer", "Completion", "Example", "PartSegmenter", "Plot", "PointModel",
    "Pretrainer", "Reconstruction", "Regressor", "Score", "SemanticSegmenter", "TileSegmenter",
]  # fmt: skip

if TYPE_CHECKING:
    from pointurrl.models.backbone import Backbone
    from pointurrl.models.base import PointModel
    from pointurrl.models.classifier import Classifier
    from pointurrl.models.completer import Completer
    from pointurrl.models.part_segmenter import PartSegmenter
    from pointurrl.models.pretrainer import Pretrainer
    from pointurrl.models.regressor import Regressor
    from pointurrl.models.results import Answers, Completion, Example, Plot, Reconstruction, Score
    from pointurrl.models.semantic_segmenter import SemanticSegmenter
    from pointurrl.models.tile_segmenter import TileSegmenter
