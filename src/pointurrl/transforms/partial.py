"""Partial views of whole clouds on the unit sphere, made on their device.

Each function gives an order (B, N) of every cloud's points, with those that the view keeps first.
"""

import math
from itertools import product

import torch
import torch.nn.functional as F
from torch import Tensor

TEST_VIEWPOINTS = tuple(product((1.0, -1.0), repeat=3))
"""PoinTr's: the corners of a cube, not unit vectors"""
TEST_DIFFICULTIES = {"easy": 0.25, "medium": 0.5, "hard": 0.75}
"""The share of the points that is cut away"""


def order_by_distance(points: Tensor, viewpoints: Tensor) -> Tensor:
    """Order points (B, N, 3), the farthest from each cloud's viewpoint (B, 3) first."""
    return (points - viewpoints[:, None]).square().sum(dim=2).argsort(dim=1, descending=True, stable=True)


def order_by_visibility(points: Tensor, directions: Tensor) -> tuple[Tensor, Tensor]:
    """Order points (B, N, 3) by their depth behind the surface that a scanner in `directions` (B, 3) meets.

    Returns:
        The order, and how many points (B,) the scanner sees.
    """
    behind = measure_hidden_depth(points, directions)
    return behind.argsort(dim=1), (behind < 1).sum(dim=1)


def measure_hidden_depth(points: Tensor, directions: Tensor) -> Tensor:
    """Measure how many pixels (B, N) each point lies behind the surface that is seen from `directions` (B, 3)."""
    # Pixels so coarse that nearly each has a point of the front surface, which hides what is behind it.
    side = math.ceil(points.shape[1] ** 0.5 / 2)
    right = F.normalize(torch.linalg.cross(directions, torch.randn_like(directions)), dim=1)
    axes = torch.stack([right, torch.linalg.cross(directions, right), -directions], dim=1)
    offsets = points - points.mean(dim=1, keepdim=True)
    offsets = offsets / offsets.norm(dim=2, keepdim=True).amax(dim=1, keepdim=True)
    column, row, depth = ((offsets[:, :, None] * axes[:, None]).sum(dim=3).add(1) * (side / 2)).unbind(2)
    pixels = row.long().clamp(0, side - 1) * side + column.long().clamp(0, side - 1)
    front = depth.new_full((len(points), side * side), torch.inf).scatter_reduce_(1, pixels, depth, "amin")
    # A pixel that has none by chance takes its neighbours' depth: a closing, which leaves outlines where they are.
    front = F.max_pool2d(-F.max_pool2d(-front.view(-1, side, side), 2, stride=1, padding=1), 2, stride=1)
    return depth - front.flatten(1).gather(1, pixels)


def sample_partial_view(points: Tensor, least: float, most: float, scan_share: float) -> tuple[Tensor, Tensor]:
    """Split each cloud (B, N, 3) into a kept and a missing part.

    Args:
        least, most: Bounds of the share that is missing.
        scan_share: The chance that a cloud keeps what a scanner sees, and not what a cut leaves.

    Returns:
        The order, and how many points (B,) are kept.
    """
    batch, size, _ = points.shape
    directions = F.normalize(torch.randn(batch, 3, device=points.device), dim=1)
    by_sight, seen = order_by_visibility(points, directions)
    is_scan = torch.rand(batch, device=points.device) < scan_share
    missing = torch.where(is_scan, 1 - seen / size, points.new_empty(batch).uniform_(least, most)).clamp(least, most)
    order = torch.where(is_scan[:, None], by_sight, order_by_distance(points, directions))
    return order, (size * (1 - missing)).round().long().clamp(2, size - 1)
