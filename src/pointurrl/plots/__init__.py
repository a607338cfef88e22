"""Figures and the run report. The functions give Matplotlib figures, which a notebook shows and `savefig` stores."""

from pointurrl.plots.charts import curves
from pointurrl.plots.report import png, report

__all__ = ["curves", "png", "report"]
