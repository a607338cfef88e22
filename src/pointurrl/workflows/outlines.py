"""A few points of each indexed file, and recognising another sampling of them in the same pose.

An embedding moves a little with the points that were sampled, and so can lie nearer a similar object's than its own.
"""

import numpy as np
import torch
from torch import Tensor

from pointurrl import ops
from pointurrl.models.inputs import NormalizedCloud
from pointurrl.transforms.preprocessing import sample_evenly

OUTLINE_POINTS = 1024
_COMPARED_POINTS, _QUERY_POINTS = 256, 2048
# Two samples of a surface are as far from each other as from themselves. Their frames differ a little too.
_SLACK = 1.5


def _sample(cloud: NormalizedCloud, count: int) -> np.ndarray:
    xyz = cloud.points[:, :3]
    return cloud.frame.to_model(xyz[sample_evenly(xyz, min(count, len(xyz)), cloud.frame.rotation)])


def sample_outline(cloud: NormalizedCloud, count: int) -> np.ndarray:
    """Take a few of a cloud's points in the model's frame, as float16 (count, 3)."""
    return np.resize(_sample(cloud, count), (count, 3)).astype(np.float16)


def _spacing(clouds: Tensor) -> Tensor:
    """Measure each cloud's mean distance from a point to the nearest other. Repeated points do not count."""
    distinct = (torch.from_numpy(np.unique(cloud, axis=0))[None] for cloud in clouds.numpy())
    return torch.stack([ops.knn(one, one, min(2, one.shape[1]))[0][..., -1].sqrt().mean() for one in distinct])


def find_same_surface(query: NormalizedCloud, outlines: np.ndarray) -> int | None:
    """Find the position among `outlines` (n, N, 3) of the one that best fits `query` as it lies, if any fits."""
    outlines = outlines[:, :: max(1, outlines.shape[1] // _COMPARED_POINTS)]
    ours, theirs = torch.from_numpy(_sample(query, _QUERY_POINTS)).float()[None], torch.from_numpy(outlines).float()
    forth, back = (
        gaps.norm(dim=2).mean(dim=1) for gaps in ops.nearest_offsets(theirs, ours.expand(len(theirs), -1, -1))
    )
    misfit = torch.maximum(forth / _spacing(ours), back / _spacing(theirs)).nan_to_num(torch.inf)
    # Among those that fit, the outline's distance to the denser query tells most.
    return int(forth.masked_fill(misfit > _SLACK, torch.inf).argmin()) if misfit.min() <= _SLACK else None
