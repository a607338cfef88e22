"""Figures and the run report. The functions give Matplotlib figures, which `savefig` stores."""

from pointurrl.plots.charts import comparison, confusion_matrix, curves, tsne
from pointurrl.plots.clouds import reconstructions
from pointurrl.plots.report import png, report

__all__ = ["comparison", "confusion_matrix", "curves", "png", "reconstructions", "report", "tsne"]
