"""Figures and the run report. Functions that end in `_3d` give a `Gallery`, and the others a Matplotlib figure."""

from pointurrl.plots.charts import agreement, comparison, confusion_matrix, curves, tsne
from pointurrl.plots.clouds import reconstructions
from pointurrl.plots.gallery import (
    Gallery,
    View,
    clouds_3d,
    completions_3d,
    point_features_3d,
    reconstructions_3d,
    segmentations_3d,
)
from pointurrl.plots.report import png, report
from pointurrl.plots.thumbnails import Thumbnails, thumbnails

__all__ = [
    "Gallery",
    "Thumbnails",
    "View",
    "agreement",
    "clouds_3d",
    "comparison",
    "completions_3d",
    "confusion_matrix",
    "curves",
    "png",
    "point_features_3d",
    "reconstructions",
    "reconstructions_3d",
    "report",
    "segmentations_3d",
    "thumbnails",
    "tsne",
]
