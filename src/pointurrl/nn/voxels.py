"""A scene as voxels of several sizes, described by local shape and by heights. Lengths are in voxels, and y is up."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from pointurrl import ops
from pointurrl.nn.moments import apply, project_on_normal, to_unit_trace, trace

NUM_HEIGHTS, NUM_SHAPE_VALUES, NUM_EDGE_VALUES = 7, 7, 4
_NEIGHBORS = 10
# The cell size and the cells across, of each window that seeks the ground, and of each that seeks the top.
_GROUND_WINDOWS, _TOP_WINDOWS = ((1, 1), (1, 3), (2, 5), (4, 7), (8, 9)), ((1, 3), (4, 5))
# A point is noise if it lies this far below the lowest points of all but one of the cells round its own.
_PIT_CELL, _PIT_DEPTH = 8, 4.0


class Level(NamedTuple):
    """The V occupied voxels of one size."""

    owners: Tensor
    """For each voxel of the level before, or for each point, the voxel that it lies in"""
    centers: Tensor
    """(V, 3), the means of those"""
    neighbors: Tensor
    """(V, neighbours)"""
    edges: Tensor
    """(V, neighbours, NUM_EDGE_VALUES): where each neighbour lies, whatever the heading"""
    shapes: Tensor
    """(V, NUM_SHAPE_VALUES)"""


def average(values: Tensor, owners: Tensor, count: int) -> Tensor:
    """Average the rows of `values` (n, C) that have the same of `count` owners (n,)."""
    totals = values.new_zeros(count, values.shape[1]).index_add_(0, owners, values)
    return totals / torch.bincount(owners, minlength=count)[:, None]


def build_levels(xyz: Tensor, count: int) -> list[Level]:
    """Group points (N, 3) into `count` levels, whose voxels are 1, 2, 4 and so on wide."""
    levels: list[Level] = []
    for size in (2**level for level in range(count)):
        cells = (xyz / size).floor().long().clamp(-(2**19), 2**19 - 1)
        keys, owners = ((cells[:, 0] * 2**20 + cells[:, 2]) * 2**20 + cells[:, 1]).unique(return_inverse=True)
        xyz = average(xyz, owners, len(keys))
        offsets, neighbors = (part[0] for part in ops.group(xyz[None], xyz[None], min(_NEIGHBORS, len(xyz))))
        if len(xyz) < _NEIGHBORS:
            slots = torch.arange(_NEIGHBORS, device=xyz.device) % len(xyz)
            offsets, neighbors = offsets[:, slots], neighbors[:, slots]
        levels.append(Level(owners, xyz, neighbors, *_describe_neighborhoods(offsets / size)))
    return levels


def _describe_neighborhoods(offsets: Tensor) -> tuple[Tensor, Tensor]:
    mean = offsets.mean(dim=1)
    covariance = (deviations := offsets - mean[:, None]).mT @ deviations / offsets.shape[1]
    radius, spread = (trace(covariance) + 1e-4).sqrt(), to_unit_trace(covariance)
    normal = project_on_normal(spread)
    above = apply(normal, mean)[:, 1]
    shapes = [
        radius.log(),
        3 * spread[:, 1, 1],
        2 * normal[:, 1, 1] - 1,
        4 * spread.square().sum(dim=(1, 2)) - 2,
        0.7 * ((spread * normal).sum(dim=(1, 2)) + 1e-3).log() + 2,  # Roughness.
        _squash(8 * above),
        2 * mean[:, [0, 2]].norm(dim=1) / radius,  # High at an edge.
    ]
    across, up = offsets[..., 0].hypot(offsets[..., 2]), offsets[..., 1]
    off_plane = (offsets @ normal[:, 1, :, None])[..., 0]
    edges = [across / (1 + across / 4) - 1, up / (1 + up.abs() / 4), (4 * up).tanh(), (4 * off_plane).tanh()]
    return torch.stack(edges, dim=2), torch.stack(shapes, dim=1)


def _squash(heights: Tensor) -> Tensor:
    return heights.sign() * heights.abs().log1p()


def _rasterize(xyz: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """Give the greatest height in each cell of a map (1, X, Z), -inf where there is none, and each point's cell."""
    x, z = ((cells := (xyz[:, axis] / size).floor().long()) - cells.min() for axis in (0, 2))
    columns = int(z.max()) + 1
    flat = xyz.new_full(((int(x.max()) + 1) * columns,), -torch.inf)
    return flat.scatter_reduce_(0, cell := x * columns + z, xyz[:, 1], "amax").view(1, -1, columns), cell


def _dilate(heights: Tensor, window: int) -> Tensor:
    along_rows = F.max_pool1d(heights, window, 1, window // 2)
    return F.max_pool1d(along_rows.mT, window, 1, window // 2).mT


def find_low_noise(xyz: Tensor) -> Tensor:
    """Mark the points (N,) that lie far below everything round them, as reflections do."""
    depths, cell = _rasterize(xyz * xyz.new_tensor([1, -1, 1]), _PIT_CELL)
    around = F.unfold(F.pad(depths, (2, 2, 2, 2), value=-torch.inf), 5)  # (25, cells)
    third_deepest = around.topk(3, dim=0).values[-1]
    return -xyz[:, 1] > third_deepest.nan_to_num(neginf=torch.inf)[cell] + _PIT_DEPTH


def measure_heights(xyz: Tensor) -> Tensor:
    """Measure how far points (N, 3) lie above the ground and below the top, as windows of several sizes see those.

    The ground is a morphological opening of the lowest points, which follows a slope as a minimum would not.
    """
    heights, upside_down = [], xyz * xyz.new_tensor([1, -1, 1])
    for size, window in _GROUND_WINDOWS:
        depths, cell = _rasterize(upside_down, size)
        ground = _dilate((-_dilate(depths, window)).nan_to_num(posinf=-torch.inf), window)
        heights.append(xyz[:, 1] - ground.flatten()[cell])
    for size, window in _TOP_WINDOWS:
        tops, cell = _rasterize(xyz, size)
        heights.append(_dilate(tops, window).flatten()[cell] - xyz[:, 1])
    return 0.6 * (4 * torch.stack(heights, dim=1)).log1p() - 1
