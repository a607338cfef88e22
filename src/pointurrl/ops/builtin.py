"""The built-in back end: index searches in plain PyTorch, on float32 clouds, without gradients.

Distances are sums of squared differences. The shorter |a|² - 2ab + |b|² cancels badly for near neighbours in a large
cloud, and autocast and TF32 would round its matrix product.
"""

import numpy as np
import torch
from torch import Tensor

# Distances held at once: what a CPU's cache takes, and enough to keep a GPU busy.
_CPU_BLOCK, _GPU_BLOCK = 2**19, 2**26
# From this many queries and this many points on, a KD-tree beats comparing all pairs on a CPU.
_TREE_SIZE = 512


def _planes(points: Tensor) -> Tensor:
    """(B, N, 3) -> (3, B, N), so that arithmetic runs along contiguous rows."""
    return points.permute(2, 0, 1).contiguous()


def _squared_distances(queries: Tensor, points: Tensor) -> Tensor:
    """Planes (3, B, Q) and (3, B, N) -> (B, Q, N)."""
    total = (queries[0, :, :, None] - points[0, :, None]).square_()
    for axis in (1, 2):
        offset = queries[axis, :, :, None] - points[axis, :, None]
        total.addcmul_(offset, offset)
    return total


def _block(device: torch.device) -> int:
    return _CPU_BLOCK if device.type == "cpu" else _GPU_BLOCK


def _row_argmax(values: Tensor) -> Tensor:
    # NumPy's selection routines are vectorised on a CPU; PyTorch's are not.
    return torch.from_numpy(values.numpy().argmax(-1)) if values.is_cpu else values.argmax(-1)


def _row_smallest(values: Tensor, count: int) -> Tensor:
    """(..., N) -> the indices (..., count) of each row's smallest values, in rising order."""
    if not values.is_cpu:
        return values.topk(count, largest=False).indices
    if count == 1:
        return torch.from_numpy(values.numpy().argmin(-1, keepdims=True))
    # Non-negative floats order like their bits, so one integer holds distance and index. Ties go to the lower index.
    keys = values.view(torch.int32).long().bitwise_left_shift_(32).bitwise_or_(torch.arange(values.shape[-1])).numpy()
    keys.partition(count - 1)
    return torch.from_numpy(np.sort(keys[..., :count]) & 0xFFFFFFFF)


def farthest_indices(points: Tensor, count: int, start: Tensor) -> Tensor:
    """(B, N, 3) and first indices (B,) -> (B, count)."""
    planes = _planes(points)
    to_chosen = torch.full_like(planes[0], torch.inf)
    chosen = [start[:, None]]
    for _ in range(count - 1):
        latest = planes.gather(2, chosen[-1].expand(3, -1, -1))
        torch.minimum(to_chosen, _squared_distances(latest, planes)[:, 0], out=to_chosen)
        to_chosen.scatter_(1, chosen[-1], -1.0)  # Below any repeated point's 0, so no index is chosen twice.
        chosen.append(_row_argmax(to_chosen)[:, None])
    return torch.cat(chosen, dim=1)


def nearest_indices(queries: Tensor, points: Tensor, count: int) -> Tensor:
    """(B, Q, 3) and (B, N, 3) -> (B, Q, count), nearest first, in memory linear in Q and N."""
    (batch, num_queries, _), num_points = queries.shape, points.shape[1]
    indices = queries.new_empty((batch, num_queries, count), dtype=torch.long)
    if points.is_cpu and min(num_queries, num_points) >= _TREE_SIZE and (queries.sum() + points.sum()).isfinite():
        from scipy.spatial import KDTree

        for cloud in range(batch):
            tree = KDTree(points[cloud].numpy(), balanced_tree=False)
            _, found = tree.query(queries[cloud].numpy(), count, workers=torch.get_num_threads())
            indices[cloud] = torch.from_numpy(found).view(num_queries, count)
        return indices
    rows = max(1, _block(points.device) // num_points)
    clouds = max(1, rows // num_queries)
    queries, points = _planes(queries), _planes(points)
    for cloud in range(0, batch, clouds):
        for row in range(0, num_queries, rows):
            these, some = slice(cloud, cloud + clouds), slice(row, row + rows)
            indices[these, some] = _row_smallest(_squared_distances(queries[:, these, some], points[:, these]), count)
    return indices


def mutual_nearest(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """(B, N, 3) and (B, M, 3) -> for each point the index of the other cloud's nearest: (B, N) and (B, M)."""
    pairs = a.shape[1] * b.shape[1]
    if pairs >= _TREE_SIZE**2:
        return nearest_indices(a, b, 1)[..., 0], nearest_indices(b, a, 1)[..., 0]
    # Small clouds, such as patches: one table of distances serves both directions.
    clouds = _block(a.device) // pairs
    forth, back = [], []
    for some_a, some_b in zip(_planes(a).split(clouds, dim=1), _planes(b).split(clouds, dim=1), strict=True):
        distances = _squared_distances(some_a, some_b)
        forth.append(distances.min(dim=2).indices)
        back.append(distances.min(dim=1).indices)
    return torch.cat(forth), torch.cat(back)
