"""More points on a surface that is known only by points."""

import numpy as np
import torch

from pointurrl import ops

_NEIGHBORS = 4


def upsample_points(points: np.ndarray, count: int) -> np.ndarray:
    """Make `count` new points, each on the way from one of `points` (N, 3) to one of its nearest neighbours."""
    if count == 0:
        return points[:0]
    rng = np.random.default_rng(0)
    starts = np.arange(count) * len(points) // count
    used, positions = np.unique(starts, return_inverse=True)
    cloud = torch.from_numpy(points)[None]
    neighbors = ops.knn(cloud[:, used], cloud, min(_NEIGHBORS + 1, len(points)))[1][0, :, 1:].numpy()
    ends = neighbors[positions, rng.integers(neighbors.shape[1], size=count)]
    return points[starts] + rng.uniform(0.2, 0.8, (count, 1)) * (points[ends] - points[starts])
