"""The colours of all pictures and labelled clouds, as red, green and blue from 0 to 255."""

import numpy as np
from matplotlib import colormaps

GIVEN, PREDICTED, UNLABELLED = np.array([[64, 115, 191], [242, 128, 26], [150, 150, 150]], dtype=np.uint8)
# The strong colours first, then their pale twins.
_ORDER = [*range(0, 20, 2), *range(1, 20, 2)]
_PALETTE = np.concatenate([colormaps[name](_ORDER, bytes=True)[:, :3] for name in ("tab20", "tab20b", "tab20c")])


def label_colors(labels: np.ndarray) -> np.ndarray:
    """Give labels (...) their colours (..., 3). The label -1 is grey."""
    return np.vstack([_PALETTE, UNLABELLED])[np.where(labels < 0, -1, labels % len(_PALETTE))]
