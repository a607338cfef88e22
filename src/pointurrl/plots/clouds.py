"""Pictures of clouds."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.figure import Figure

from pointurrl.plots.colors import GIVEN, PREDICTED

if TYPE_CHECKING:
    from pointurrl.models import Reconstruction

# Rows: right, up and towards the viewer, who looks from 40 degrees to the side and 25 above.
_YAW, _PITCH = np.radians([40, 25])
_RIGHT, _LEVEL = np.array([np.cos(_YAW), 0, -np.sin(_YAW)]), np.array([np.sin(_YAW), 0, np.cos(_YAW)])
VIEW = np.stack(
    [
        _RIGHT,
        np.cos(_PITCH) * np.eye(3)[1] - np.sin(_PITCH) * _LEVEL,
        np.sin(_PITCH) * np.eye(3)[1] + np.cos(_PITCH) * _LEVEL,
    ]
)


def reconstructions(results: "Sequence[Reconstruction]", names: Sequence[str]) -> Figure:
    """Draw the paper's Figure 7 for y-up clouds: each one's input, its visible patches and the result."""
    figure = Figure(figsize=(1.9 * len(results) + 0.4, 5.9), layout="constrained")
    grid = figure.subplots(3, len(results), squeeze=False, subplot_kw={"xticks": [], "yticks": [], "frame_on": False})
    for column, result, name in zip(grid.T, results, names, strict=True):
        whole = np.concatenate([result.visible, result.hidden])
        center = (whole.min(axis=0) + whole.max(axis=0)) / 2
        reach = np.linalg.norm(whole - center, axis=1).max()
        views: tuple[tuple[np.ndarray, np.ndarray | bool], ...] = (
            (whole, False),
            (result.visible, False),
            (result.points, result.is_predicted[:, None]),
        )
        for axes, (points, is_predicted) in zip(column, views, strict=True):
            seen = (points - center) @ VIEW.T / reach
            # Paler with distance, and drawn from the back.
            colors = 1 - (1 - np.where(is_predicted, PREDICTED, GIVEN) / 255) * (0.75 + 0.35 * seen[:, 2:]).clip(0.3, 1)
            order = seen[:, 2].argsort()
            axes.scatter(seen[order, 0], seen[order, 1], s=4, c=colors[order], linewidths=0)
            axes.set(xlim=(-1, 1), ylim=(-1, 1), aspect="equal")
        column[0].set_title(name, parse_math=False)
    for axes, label in zip(grid[:, 0], ("input", "masked", "rebuilt"), strict=True):
        axes.set_ylabel(label, size="large")
    return figure
