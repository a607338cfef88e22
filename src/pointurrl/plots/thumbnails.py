"""Many small, still pictures of clouds, where views that turn would be too heavy."""

from base64 import b64encode
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from pointurrl.plots.clouds import VIEW
from pointurrl.plots.sheet import SHADES, SIDE, draw_dots


@dataclass(frozen=True, repr=False)
class Thumbnails:
    titles: Sequence[str]
    pictures: Sequence[bytes]
    """PNG files"""

    def encoded(self) -> Iterator[tuple[str, str]]:
        """Give a template each title, and its picture in base 64."""
        return ((title, b64encode(picture).decode()) for title, picture in zip(self.titles, self.pictures, strict=True))


def _draw(xyz: np.ndarray) -> bytes:
    seen = xyz[:, :3].astype(np.float64) @ VIEW.T
    low, high = seen.min(axis=0), seen.max(axis=0)
    right, up, _ = ((seen - (low + high) / 2) / (high - low).max() * (SIDE - 8) + SIDE / 2).astype(int).T
    return draw_dots(right, up, np.interp(seen[:, 2], (low[2], high[2]), (1, SHADES)).astype(np.uint8))


def thumbnails(clouds: Sequence[np.ndarray], titles: Sequence[str]) -> Thumbnails:
    """Draw each of the y-up `clouds` (N, 3) from above and to the side."""
    return Thumbnails(titles, list(map(_draw, clouds)))
