"""What second moments (..., 3, 3) say about a piece of surface, without eigenvectors and so without signs to choose."""

import torch
from torch import Tensor


def trace(matrices: Tensor) -> Tensor:
    return matrices[..., 0, 0] + matrices[..., 1, 1] + matrices[..., 2, 2]


def to_unit_trace(matrices: Tensor) -> Tensor:
    return matrices / (trace(matrices)[..., None, None] + 1e-12)


def outer(first: Tensor, second: Tensor) -> Tensor:
    return first[..., :, None] * second[..., None, :]


def apply(matrices: Tensor, vectors: Tensor) -> Tensor:
    """Multiply matrices (..., 3, 3) by vectors (..., 3)."""
    return (matrices * vectors[..., None, :]).sum(dim=-1)


def project_on_normal(covariances: Tensor) -> Tensor:
    """Turn covariances of unit trace into their adjugates, of unit trace. For a plane with normal n that is n nᵀ."""
    identity = torch.eye(3, device=covariances.device)
    padded = covariances + 0.01 * identity  # A line's adjugate would be zero.
    squared, total = padded @ padded, trace(padded)[..., None, None]
    return to_unit_trace(squared - total * padded + 0.5 * (total**2 - trace(squared)[..., None, None]) * identity)
