"""Charts of numbers."""

import math
from collections.abc import Mapping

from matplotlib.figure import Figure


def curves(history: Mapping[str, Mapping[int, float]]) -> Figure:
    """One panel for each named series of values by step."""
    rows = max(1, math.ceil(len(history) / 3))
    figure = Figure(figsize=(11, 2.6 * rows), layout="constrained")
    for index, (name, values) in enumerate(sorted(history.items())):
        axes = figure.add_subplot(rows, 3, index + 1, xlabel="step")
        axes.plot(*zip(*sorted(values.items()), strict=True), marker="." if len(values) < 50 else "")
        axes.set_title(name, parse_math=False)
        axes.grid(alpha=0.3)
    return figure
