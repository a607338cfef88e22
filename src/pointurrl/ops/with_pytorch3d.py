"""The pytorch3d back end, with the contracts of `builtin`."""

from functools import cache

import torch
from pytorch3d.ops import knn_points, sample_farthest_points
from torch import Tensor

from pointurrl.ops import builtin


@cache
def runs_on(device: torch.device) -> bool:
    """Tell whether this build has kernels for the device: one made without the CUDA toolkit imports, then fails."""
    point = torch.zeros(1, 1, 3, device=device)
    try:
        knn_points(point, point)
    except RuntimeError:
        return False
    return True


def farthest_indices(points: Tensor, count: int, start: Tensor) -> Tensor:
    if points.is_cuda and torch.cuda.is_current_stream_capturing():  # pytorch3d's FPS reads a value back.
        return builtin.farthest_indices(points, count, start)
    batch, size, _ = points.shape
    # pytorch3d cannot be told where to start, so that point is moved to the front.
    order = torch.arange(size, device=points.device).repeat(batch, 1)
    order -= (order <= start[:, None]).long()
    order[:, 0] = start
    _, chosen = sample_farthest_points(points.take_along_dim(order[..., None], dim=1), K=count)
    return _without_repeats(order.gather(1, chosen), size)


def _without_repeats(chosen: Tensor, size: int) -> Tensor:
    """Swap repeated indices for unused ones: pytorch3d repeats itself once only copies of chosen points are left."""
    batch, count = chosen.shape
    turns = torch.arange(count, device=chosen.device).expand(batch, -1)
    first_turn = chosen.new_full((batch, size), count).scatter_reduce_(1, chosen, turns, "amin")
    repeated = first_turn.gather(1, chosen) != turns
    unused = (first_turn[:, :count] < count).byte().argsort(dim=1, stable=True)
    return torch.where(repeated, unused.gather(1, (repeated.cumsum(1) - 1).clamp_min(0)), chosen)


def nearest_indices(queries: Tensor, points: Tensor, count: int) -> Tensor:
    return knn_points(queries, points, K=count).idx


def mutual_nearest(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    # pytorch3d's own Chamfer distance is these two searches. Its "L1" is the Manhattan distance, not the field's CD-L1.
    return nearest_indices(a, b, 1)[..., 0], nearest_indices(b, a, 1)[..., 0]
