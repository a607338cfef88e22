"""Farthest point sampling."""

import torch
from torch import Tensor

from pointurrl.errors import InputError, require, require_positive
from pointurrl.ops.backend import as_geometry, backend


def farthest_point_sample(points: Tensor, count: int, start: int | Tensor = 0) -> Tensor:
    """Choose `count` distinct points, each as far as possible from those before it.

    Args:
        points: (B, N, 3).
        start: The first index, for all clouds or as a (B,) tensor.

    Returns:
        Indices (B, count).
    """
    (points,) = as_geometry(points=points.detach())
    batch, size, _ = points.shape
    require_positive(count=count)
    if count > size:
        raise InputError(f"Cannot choose {count} points from a cloud of {size}. Ask for fewer, or repeat points.")
    if not isinstance(start, Tensor):
        require(0 <= start < size, "start", start, f"an index below {size}")
        start = torch.full((batch,), start, dtype=torch.long, device=points.device)
    return backend(points.device).farthest_indices(points, count, start.to(points.device, torch.long).expand(batch))
