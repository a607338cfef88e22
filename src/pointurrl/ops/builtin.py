"""Index searches in plain PyTorch, on float32 clouds and without gradients: the built-in back end on any device.

Distances are sums of squared differences. The shorter |a|² - 2ab + |b|² cancels badly for near neighbours in a large
cloud, and autocast and TF32 would round its matrix product.
"""

import torch
from torch import Tensor

# Distances held at once: enough to keep a GPU busy.
_BLOCK = 2**25


def squared_distances(queries: Tensor, points: Tensor) -> Tensor:
    """Compute the squared distances (B, Q, N) from queries (B, Q, 3) to points (B, N, 3)."""
    x, y, z = (queries[:, :, None, axis] - points[:, None, :, axis] for axis in range(3))
    return x.square_().addcmul_(y, y).addcmul_(z, z)


def farthest_indices(points: Tensor, count: int, start: Tensor) -> Tensor:
    """Choose indices (B, count) into points (B, N, 3) by FPS, from the first indices (B,)."""
    to_chosen, chosen = torch.full_like(points[..., 0], torch.inf), [start[:, None]]
    for _ in range(count - 1):
        latest = points.gather(1, torch.cat(3 * [chosen[-1]], dim=1)[:, None])
        # Below any repeated point's 0, so no index is chosen twice.
        to_chosen = torch.minimum(to_chosen, (points - latest).square().sum(dim=2)).scatter(1, chosen[-1], -1.0)
        chosen.append(to_chosen.argmax(dim=1, keepdim=True))
    return torch.cat(chosen, dim=1)


def nearest_indices(queries: Tensor, points: Tensor, count: int) -> Tensor:
    """Find the nearest (B, Q, count) of points (B, N, 3), nearest first, in memory linear in Q and N."""
    is_traced = torch.compiler.is_exporting()  # A graph's loops cannot depend on the batch size or the points' number.
    parts = [queries] if is_traced else queries.split(max(1, _BLOCK // max(1, points.numel() // 3)), dim=1)
    distances = (squared_distances(some, points) for some in parts)
    found = [some.argmin(2, keepdim=True) if count == 1 else some.topk(count, largest=False)[1] for some in distances]
    return torch.cat(found, dim=1)


def mutual_nearest(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Find for each point of two clouds the index of the other cloud's nearest: (B, N) and (B, M)."""
    if a.shape[0] * a.shape[1] * b.shape[1] > _BLOCK:
        return nearest_indices(a, b, 1)[..., 0], nearest_indices(b, a, 1)[..., 0]
    distances = squared_distances(a, b)  # One table serves both directions.
    return distances.argmin(dim=2), distances.argmin(dim=1)
