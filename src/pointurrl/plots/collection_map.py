"""The page on which a whole collection is browsed and labelled."""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pointurrl.io.results import MARK
from pointurrl.plots.colors import label_colors
from pointurrl.plots.templates import TEMPLATES
from pointurrl.transforms.pose import find_principal_axes

# Each object is shown with as many of its points as keep the page near this many bytes.
_PAGE_BYTES, _FEWEST_POINTS = 32e6, 64


def render_map(
    found: Any,
    names: Sequence[str],
    columns: Mapping[str, Sequence[str]],
    labels: Sequence[str],
    neighbors: tuple[np.ndarray, np.ndarray],
    key: str,
) -> str:
    """Make the page for an `Exploration`.

    Args:
        columns: What the map can be coloured and filtered by, besides groups and labels.
        neighbors: The cosines and rows (n, k) of each object's nearest others.
        key: Under which the browser keeps labels that are not saved yet.
    """
    outlines = found.index.outlines
    count = int(np.clip(_PAGE_BYTES / 4 / len(names), _FEWEST_POINTS, outlines.shape[1]))
    kept, points = np.arange(count) * outlines.shape[1] // count, np.empty((len(names), count, 3), np.int8)
    for row, outline in enumerate(outlines):
        xyz = outline[kept].astype(np.float64)
        xyz = xyz @ find_principal_axes(xyz) if found.index.up == "any" else xyz  # Like objects then look alike.
        xyz -= (xyz.min(axis=0) + xyz.max(axis=0)) / 2
        points[row] = (127 * xyz / np.linalg.norm(xyz, axis=1).max()).round()
    data = {
        "key": key,
        "names": names,
        "places": found.places.astype(float).round(4).tolist(),
        "groups": found.groups.tolist(),
        "duplicateOf": found.duplicate_of.tolist(),
        "outlierScores": found.outlier_scores.astype(float).round(3).tolist(),
        "labelNext": found.label_next,
        "labels": labels,
        "columns": list(columns.items()),
        "cosines": neighbors[0].astype(float).round(2).tolist(),
        "neighbors": neighbors[1].tolist(),
        "palette": label_colors(np.arange(60)).tolist(),
    }
    return TEMPLATES.get_template("collection_map.html").render(
        mark=MARK, data=data, points=b64encode(points.data).decode()
    )
