"""An object's real size as a part of its embedding."""

from statistics import NormalDist

import numpy as np

SIZE_WIDTH = 64
# The cosine of two sizes' waves is a bell over the logarithm of their ratio: 0.95 at 1.1, 0.6 at 1.35, and 0 from 2.5.
_FREQUENCIES = np.array([NormalDist(0, 3.3).inv_cdf(0.5 + (at + 0.5) / SIZE_WIDTH) for at in range(SIZE_WIDTH // 2)])
_SHARE = 1 / 3
SAME_SIZE = 0.99
"""The cosine of the waves of two sizes that are 4% apart"""


def append_size(vectors: np.ndarray, radii: np.ndarray) -> np.ndarray:
    """Append waves over the radii (B,) to embeddings (B, F). A cosine is then two thirds shape, and one third size."""
    angles = np.log(radii)[:, None] * _FREQUENCIES
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True) * np.sqrt(_SHARE / (1 - _SHARE) / len(_FREQUENCIES))
    return np.hstack([vectors, lengths * np.cos(angles), lengths * np.sin(angles)]).astype(np.float32)
