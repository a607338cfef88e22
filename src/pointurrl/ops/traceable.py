"""The back end of exported graphs: no loop or branch in it depends on the batch size or the number of points."""

import torch
from torch import Tensor


def _squared_distances(queries: Tensor, points: Tensor) -> Tensor:
    """(B, Q, 3) and (B, N, 3) -> (B, Q, N)."""
    x, y, z = (queries[:, :, None, axis] - points[:, None, :, axis] for axis in range(3))
    return x * x + y * y + z * z


def farthest_indices(points: Tensor, count: int, start: Tensor) -> Tensor:
    to_chosen, chosen = torch.full_like(points[..., 0], torch.inf), [start[:, None]]
    for _ in range(count - 1):
        offsets = points - points.gather(1, torch.cat(3 * [chosen[-1]], dim=1)[:, None])
        to_chosen = torch.minimum(to_chosen, (offsets * offsets).sum(dim=2))
        chosen.append(to_chosen.argmax(dim=1, keepdim=True))
    return torch.cat(chosen, dim=1)


def nearest_indices(queries: Tensor, points: Tensor, count: int) -> Tensor:
    return _squared_distances(queries, points).topk(count, largest=False).indices
