"""The built-in back end on a CPU, with the contracts of `builtin`: Numba's loops, and SciPy's KD-tree where it wins."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

from pointurrl.ops import cpu_kernels

# Pairs of points from which other threads are worth starting.
_THREADED_PAIRS = 2**24
# A KD-tree's cost for each point and each query, in pairs compared by the loops.
_TREE_COST = 2000


def _planes(points: Tensor) -> np.ndarray:
    return points.mT.contiguous().numpy()


def _run(kernel: Callable[..., None], pairs: int, *arrays: np.ndarray) -> None:
    """Call `kernel` on shares of the clouds."""
    threads = min(torch.get_num_threads(), len(arrays[0]), 1 + pairs // _THREADED_PAIRS)
    if threads <= 1:
        return kernel(*arrays)
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(kernel, *(np.array_split(array, threads) for array in arrays)))


def farthest_indices(points: Tensor, count: int, start: Tensor) -> Tensor:
    batch, size, _ = points.shape
    if not ((start >= 0) & (start < size)).all():
        raise IndexError(f"start must hold indices below {size}.")
    chosen, prunes = start[:, None].repeat(1, count), size >= 4096 and count >= 128
    _run(lambda *arrays: cpu_kernels.farthest(*arrays, prunes), batch * size * count, _planes(points), chosen.numpy())
    return chosen


def nearest_indices(queries: Tensor, points: Tensor, count: int) -> Tensor:
    (batch, num_queries, _), size = queries.shape, points.shape[1]
    found = torch.empty((batch, num_queries, count), dtype=torch.long)
    pairs = num_queries * size
    if pairs > _TREE_COST * (size + count * num_queries) / min(count, 2) and (queries.sum() + points.sum()).isfinite():
        from scipy.spatial import KDTree

        for cloud in range(batch):
            tree = KDTree(points[cloud].numpy(), balanced_tree=False)
            _, indices = tree.query(queries[cloud].numpy(), count, workers=torch.get_num_threads())
            found[cloud] = torch.from_numpy(indices).view(num_queries, count)
    else:
        kernel = cpu_kernels.nearest_one if count == 1 else cpu_kernels.nearest
        _run(kernel, batch * pairs, _planes(queries), _planes(points), found.numpy())
    return found


def mutual_nearest(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    return nearest_indices(a, b, 1)[..., 0], nearest_indices(b, a, 1)[..., 0]
