"""Nearest neighbours and what is built from them."""

import torch
import torch.nn.functional as F
from torch import Tensor

from pointurrl.errors import InputError, require_positive
from pointurrl.ops.backend import as_geometry, backend


def gather(values: Tensor, indices: Tensor) -> Tensor:
    """Pick rows within each cloud: values (B, N, ...) and indices (B, *shape) -> (B, *shape, ...)."""
    rows = values.flatten(2) if values.ndim > 2 else values[..., None]
    picked = rows.gather(1, indices.flatten(1)[..., None].expand(-1, -1, rows.shape[2]))
    return picked.view(*indices.shape, *values.shape[2:])


def _neighborhoods(queries: Tensor, points: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Find the neighbours' offsets from their query (B, Q, count, 3), and their indices (B, Q, count)."""
    queries, points = as_geometry(queries=queries, points=points)
    require_positive(count=count)
    if count > points.shape[1]:
        raise InputError(
            f"Cannot find {count} neighbours in a cloud of {points.shape[1]} points. Ask for fewer, or repeat points."
        )
    indices = backend(points.device).nearest_indices(queries.detach(), points.detach(), count)
    return gather(points, indices) - queries[:, :, None], indices


def knn(queries: Tensor, points: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Find the `count` nearest of `points` (B, N, 3) for each of `queries` (B, Q, 3).

    Returns:
        Squared distances, which carry gradients, and indices. Each is (B, Q, count), nearest first.
    """
    offsets, indices = _neighborhoods(queries, points, count)
    return offsets.square().sum(-1), indices


def group(centers: Tensor, points: Tensor, patch_size: int) -> tuple[Tensor, Tensor]:
    """Cut a patch of the nearest `points` (B, N, 3) round each of `centers` (B, G, 3).

    Returns:
        The patches relative to their centres (B, G, K, 3), and their indices (B, G, K).
    """
    return _neighborhoods(centers, points, patch_size)


def interpolate(queries: Tensor, centers: Tensor, values: Tensor, count: int = 3) -> Tensor:
    """Carry `values` (B, G, C) from `centers` (B, G, 3) to `queries` (B, Q, 3), as (B, Q, C).

    Each query gets the mean over its `count` nearest centres, weighted by the inverse of the squared distance.
    """
    batch, num_centers, _ = centers.shape
    distances, indices = knn(queries, centers, min(count, num_centers))
    weights = F.normalize(1 / distances.clamp_min(1e-8), p=1, dim=2, eps=0)
    if torch.compiler.is_exporting():  # ONNX has no embedding_bag.
        return (gather(values, indices) * weights[..., None]).sum(dim=2)
    rows = indices + num_centers * torch.arange(batch, device=indices.device)[:, None, None]
    # A weighted sum of rows that never holds the `count` copies of the output.
    mixed = F.embedding_bag(
        rows.flatten(0, 1), values.flatten(0, 1).float(), mode="sum", per_sample_weights=weights.flatten(0, 1)
    )
    return mixed.unflatten(0, (batch, -1)).to(values.dtype)
