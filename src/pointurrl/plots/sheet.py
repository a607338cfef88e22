"""A page of thumbnails with axes, on which a wrong up axis or a wrong column is plain to see."""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from io import BytesIO
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from pointurrl.io import PassedOver
from pointurrl.io.results import MARK
from pointurrl.plots.templates import TEMPLATES

# Each axis is up in one view: (to the right, up, towards the viewer).
_VIEWS = ((0, 1, 2), (1, 2, 0), (2, 0, 1))
SIDE, _MOST_POINTS, SHADES = 128, 50_000, 15
_PALETTE = np.vstack([[255, 255, 255], np.linspace([175, 200, 230], [20, 55, 120], SHADES)]).astype(np.uint8)


def draw_views(xyz: np.ndarray) -> list[bytes]:
    """Draw points (N, 3) along each axis as PNG files, all at one scale, and darker where nearer."""
    xyz = xyz[np.random.default_rng(0).integers(len(xyz), size=_MOST_POINTS)] if len(xyz) > _MOST_POINTS else xyz
    low, high = xyz.min(axis=0), xyz.max(axis=0)
    cells = ((xyz - (low + high) / 2) / ((high - low).max() or 1) * (SIDE - 8) + SIDE / 2).astype(int)
    shades = (1 + (xyz - low) / np.where(high > low, high - low, 1) * (SHADES - 1)).astype(np.uint8)
    return [draw_dots(cells[:, right], cells[:, up], shades[:, depth]) for right, up, depth in _VIEWS]


def draw_dots(right: np.ndarray, up: np.ndarray, shades: np.ndarray) -> bytes:
    """Draw points at these pixels (N,) as a PNG file. Where they meet, the darkest of their `shades` shows."""
    pixels = np.zeros((SIDE, SIDE), np.uint8)
    for down, across in product(range(2 if len(right) < 10_000 else 1), repeat=2):
        np.maximum.at(pixels, (SIDE - up + down, right + across), shades)
    image = Image.fromarray(pixels)
    image.putpalette(_PALETTE.tobytes())
    image.save(buffer := BytesIO(), "png")
    return buffer.getvalue()


def render_sheet(files: Sequence[Any], failures: Mapping[Path, str], passed_over: PassedOver) -> str:
    """Make the page for summaries of files, each with a `path`, `facts` and any `views`."""
    return TEMPLATES.get_template("sheet.html").render(
        mark=MARK,
        files=[file for file in files if file.views],
        num_files=len(files),
        axes=[("xyz"[right], "xyz"[up]) for right, up, _ in _VIEWS],
        encode=lambda picture: b64encode(picture).decode(),
        others={path: failures.get(path, f"a file {reason}") for path, reason in sorted(passed_over.files.items())},
        passed_over=passed_over,
    )
