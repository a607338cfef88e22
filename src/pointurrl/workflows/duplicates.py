"""Telling whether two outlines are samples of one surface, in any pose and at any scale."""

from functools import cache, cached_property

import numpy as np
import torch
import torch.nn.functional as F
from scipy.spatial.transform import Rotation
from torch import Tensor

from pointurrl import ops
from pointurrl.nn.moments import project_on_normal, to_unit_trace
from pointurrl.transforms.pose import list_axis_rotations

LEAST_COSINE = 0.65
"""Of two objects' embeddings, for their outlines to be worth comparing"""
_NEIGHBORS, _PROBES, _STARTS, _NEAR_MISS = 8, 64, (4, 64), 0.018
# Two samples of a surface lie as far from each other as each from itself, up to this factor and this share of a radius.
_SLACK, _TOLERANCE = 1.2, 0.004
# A sparser outline fits any similar object within that, so it must match nearly point by point.
_DENSE = 200
_ANY_DIRECTION = torch.tensor([0.47, 0.58, 0.67])


@cache
def _list_starts() -> Tensor:
    """List the rotations (n, 3, 3) that can lie between two samples' principal axes, where some axes are alike."""
    angles = np.linspace(0, 2 * np.pi, 32, endpoint=False)[:, None]
    spins = Rotation.from_rotvec(np.vstack([angles * (1, 0, 0), angles * (0, 0, 1)])).as_matrix()
    starts = [
        list_axis_rotations(),
        spins,
        spins * (-1, 1, -1),
        Rotation.random(1000, np.random.default_rng(0)).as_matrix(),
    ]
    return torch.from_numpy(np.concatenate(starts)).float()


class Surface:
    """An outline (N, 3) on its principal axes, with a root mean square radius of 1."""

    def __init__(self, outline: np.ndarray) -> None:
        points = np.random.default_rng(0).permutation(np.unique(outline.astype(np.float64), axis=0))
        points = points - points.mean(axis=0)
        variances, axes = np.linalg.eigh(points.T @ points / len(points))
        axes[:, 0] *= np.linalg.det(axes)  # A mirror image is another object.
        self.points = torch.from_numpy(points @ axes / np.sqrt(variances.sum())).float()
        self.radii = self.points.norm(dim=1).sort().values[torch.linspace(0.02, 0.98, 32).mul(len(points)).long()]
        self.spreads = torch.from_numpy(np.sqrt(variances.clip(0) / variances.sum())).float()

    def _fit_planes(self, queries: Tensor, skip: int = 0) -> tuple[Tensor, Tensor]:
        """Give the offset (Q, 3) from each query to its nearest point after the first `skip`, and the normal there."""
        offsets = ops.group(queries[None], self.points[None], min(skip + _NEIGHBORS, len(self.points)))[0][0, :, skip:]
        around = offsets - offsets.mean(dim=1, keepdim=True)
        return offsets[:, 0], F.normalize(
            project_on_normal(to_unit_trace(around.mT @ around)).matrix_power(8) @ _ANY_DIRECTION, dim=1, eps=1e-30
        )

    def _measure_gaps(self, queries: Tensor, skip: int = 0) -> Tensor:
        """Measure queries' (Q, 3) mean distance to the points, and their mean and median distance to the surface."""
        offsets, normals = self._fit_planes(queries, skip)
        heights = (offsets * normals).sum(dim=1).abs()
        return torch.stack([offsets.norm(dim=1).mean(), heights.mean(), heights.median()])

    @cached_property
    def _normals(self) -> Tensor:
        return self._fit_planes(self.points)[1]

    @cached_property
    def _own_gaps(self) -> Tensor:
        return self._measure_gaps(self.points, skip=1)

    def _measure(self, queries: Tensor) -> tuple[Tensor, Tensor]:
        """Give the offset from its nearest point, and the normal there, for each of `queries` (S, Q, 3)."""
        nearest = ops.knn(queries.flatten(0, 1)[None], self.points[None], 1)[1].view(queries.shape[:2])
        return queries - self.points[nearest], self._normals[nearest]

    def _refine(self, probes: Tensor, maps: Tensor, steps: int) -> Tensor:
        """Improve affine `maps` (S, 4, 3) of `probes` (Q, 3) onto this surface, by point-to-plane ICP with a scale."""
        for _ in range(steps):
            offsets, normals = self._measure(moved := F.pad(probes, (0, 1), value=1) @ maps)
            slopes = torch.cat([moved.cross(normals, dim=2), normals, (moved * normals).sum(dim=2, keepdim=True)], 2)
            gaps = (offsets * normals).sum(dim=2, keepdim=True)
            # The normals at edges are wrong, so large gaps count less.
            weighted = slopes / (1 + (gaps / (2 * gaps.abs().mean(dim=1, keepdim=True) + 1e-6)).square())
            damped = weighted.mT @ slopes + 0.001 * len(probes) * torch.eye(7)
            turn, shift, growth = (-torch.linalg.solve(damped, weighted.mT @ gaps)[..., 0]).split([3, 3, 1], dim=1)
            maps = maps @ torch.from_numpy(Rotation.from_rotvec(turn).as_matrix()).float().mT * growth.exp()[:, None]
            maps[:, 3] += shift
        return maps

    def _rank(self, candidates: Tensor) -> Tensor:
        """Order placings (S, Q, 3) of some points, the nearest to this surface first."""
        offsets, normals = self._measure(candidates)
        return ((offsets * normals).sum(dim=2).abs() + 0.3 * offsets.norm(dim=2)).mean(dim=1).argsort()

    def _register(self, points: Tensor, starts: Tensor) -> Tensor:
        """Find the affine map (4, 3) that best lays `points` (N, 3) onto this surface, from `starts` (S, 4, 3)."""
        maps = self._refine(points[: 2 * _PROBES], starts, 4)
        best = self._rank(F.pad(points[: 4 * _PROBES], (0, 1), value=1) @ maps)[:1]
        return self._refine(points[: 8 * _PROBES], maps[best], 4)[0]

    def _are_usual(self, gaps: Tensor) -> bool:
        return bool((gaps < _SLACK * self._own_gaps + _TOLERANCE).all())

    def is_same_as(self, other: "Surface") -> bool:
        """Tell whether a rotation, a shift and a scale lay each of the two onto the other."""
        size = min(len(self.points), len(other.points))
        differences = (self.spreads - other.spreads).abs().max(), (self.radii - other.radii).abs().mean()
        if size <= _NEIGHBORS or max(differences) > 1.2 / size**0.5:  # More than sampling explains.
            return False
        starts = _list_starts()
        moments = starts.mT @ other.spreads.square().diag() @ starts - other.spreads.square().diag()
        starts = starts[moments.abs().amax(dim=(1, 2)) < 1.6 / size**0.5]
        starts = F.pad(starts[self._rank(other.points[:_PROBES] @ starts)], (0, 0, 0, 1))
        # A nearly round object fits itself roughly in many ways, so after a near miss more starts are tried.
        for count in _STARTS:
            affine = self._register(other.points, starts[:count])
            moved = other.points @ affine[:3] + affine[3]
            gaps = self._measure_gaps(moved)
            if size < _DENSE:
                return gaps[0].item() < 2 * _TOLERANCE
            if self._are_usual(gaps):
                back = (self.points - affine[3]) @ affine[:3].inverse()
                return other._are_usual(other._measure_gaps(back)) and _are_as_large(self.points, moved)
            if len(starts) <= count or gaps[1] > self._own_gaps[1] + _NEAR_MISS:
                break
        return False


def _are_as_large(first: Tensor, second: Tensor) -> bool:
    """Compare two registered outlines' extents, which show a stretch that double walls would hide."""
    ends = [some.sort(dim=0).values for some in (first, second)]
    one, other = (some[-(count := 1 + len(some) // 100) :].mean(dim=0) - some[:count].mean(dim=0) for some in ends)
    return bool(((one - other).abs() < 0.07 * one + 0.03).all())
