"""Chamfer distance."""

from typing import Literal

import torch
from torch import Tensor

from pointurrl.errors import require_choice
from pointurrl.ops.backend import as_geometry, backend
from pointurrl.ops.neighbors import gather


def nearest_offsets(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Give the offsets of the points of `a` (B, N, 3) and `b` (B, M, 3) from the other cloud's nearest point."""
    a, b = as_geometry(a=a, b=b)
    a_to_b, b_to_a = backend(a.device).mutual_nearest(a.detach(), b.detach())
    return a - gather(b, a_to_b), b - gather(a, b_to_a)


def chamfer_distance(a: Tensor, b: Tensor, norm: Literal["l2", "l1"] = "l2") -> Tensor:
    """Compute the distance between clouds `a` (B, N, 3) and `b` (B, M, 3), as (B,), in memory linear in N and M.

    "l2" is the paper's Eq. 6: the mean squared distance to the other cloud's nearest point, one way plus the other.
    "l1" is the CD-L1 of the completion literature: the same with Euclidean distances, halved.
    """
    require_choice("norm", norm, ("l2", "l1"))
    forth, back = nearest_offsets(a, b)
    if norm == "l2":
        return forth.square().sum((1, 2)) / a.shape[1] + back.square().sum((1, 2)) / b.shape[1]
    # vector_norm's gradient at zero is zero, where a square root's is infinite.
    return (torch.linalg.vector_norm(forth, dim=2).mean(1) + torch.linalg.vector_norm(back, dim=2).mean(1)) / 2
