"""Generated things that have grown: creatures, branching tubes, lumps and plants. y is up."""

from itertools import pairwise

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from pointurrl.data.surfaces import draw_length, joined, lathe, rod, turn

Limb = tuple[ArrayLike, ArrayLike, float, float]
"""Its two ends, and its radius at each"""


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-12)


def _sample_skin(limbs: list[Limb], count: int, rng: Generator) -> np.ndarray:
    """Sample the outside of limbs that melt into each other, as at most (count, 3) points."""
    starts, ends, first, last = (np.array(column, dtype=float) for column in zip(*limbs, strict=True))
    axes = ends - starts
    squares = (axes**2).sum(axis=1) + 1e-12
    areas = np.concatenate([(first + last) * np.sqrt(squares), 2 * first**2, 2 * last**2])
    piece, limb = np.divmod(rng.choice(len(areas), count, p=areas / areas.sum()), len(limbs))
    along = np.where(piece == 0, rng.random(count), piece - 1)[:, None]
    outward, direction = rng.normal(size=(count, 3)), _unit(axes)[limb]
    outward = _unit(outward - (piece == 0)[:, None] * direction * (outward * direction).sum(axis=1, keepdims=True))
    points = starts[limb] + along * axes[limb] + outward * (first[limb, None] + along * (last - first)[limb, None])

    # Each point's height above each limb. Those inside another limb go, and those near one fill the crease.
    reach = points @ axes.T - (starts * axes).sum(axis=1)
    nearest = (reach / squares).clip(0, 1)
    to_starts = (points**2).sum(axis=1, keepdims=True) - 2 * points @ starts.T + (starts**2).sum(axis=1)
    radii = first + nearest * (last - first)
    heights = np.sqrt((to_starts - 2 * nearest * reach + nearest**2 * squares).clip(0)) - radii
    heights[np.arange(count), limb] = np.inf
    gaps, blend = heights.min(axis=1, keepdims=True), 0.3 * np.median(first)
    is_outside = gaps[:, 0] > np.where(heights.argmin(axis=1) < limb, 0.01, -0.01) * blend
    return (points + outward * 0.5 * blend * np.exp(-gaps.clip(0) / blend))[is_outside]


def _warp(points: np.ndarray, amount: float, rng: Generator) -> np.ndarray:
    """Bend and dent a surface with a few smooth waves, so that nothing in it is exactly round."""
    waves = rng.normal(size=(3, 8)) * np.geomspace(0.7, draw_length(rng, 2, 8), 8) / points.std(axis=0).max()
    shifts = rng.normal(size=(8, 3)) / np.linalg.norm(waves, axis=0)[:, None]
    return points + amount * np.sin(points @ waves + rng.uniform(0, 2 * np.pi, 8)) @ shifts


def _chain(joints: ArrayLike, first: float, last: float) -> list[Limb]:
    radii = np.linspace(first, last, len(joints := np.asarray(joints)))
    return [(*ends, *sizes) for ends, sizes in zip(pairwise(joints), pairwise(radii), strict=True)]


def generate_creature(count: int, rng: Generator) -> np.ndarray:
    """Generate a body with a head and pairs of limbs, on two legs or on more."""
    is_upright, girth = rng.random() < 0.55, rng.uniform(0.13, 0.3)
    legs = rng.uniform(1.1, 1.7) if is_upright else draw_length(rng, 0.3, 1.2)
    hip, spine = np.array([0, legs, 0]), _unit(rng.normal((0, 1, 0) if is_upright else (0, 0.1, 1), (0, 0.1, 0.12)))
    chest, head = hip + 0.8 * spine, hip + 0.9 * spine + rng.uniform((0, 0.25, 0), (0, 0.4, 0.4 - 0.3 * is_upright))
    skull = rng.uniform(0.14, 0.24)
    limbs = [
        *_chain([chest, head], 0.1, 0.08),
        (head, np.add(head, (0, 0, 0.25 * (not is_upright))), skull, 0.7 * skull),
    ]
    if not is_upright and rng.random() < 0.7:
        limbs += _chain(hip + np.cumsum([(0, 0, 0), *rng.normal((0, 0, -0.3), 0.12, (2, 3))], axis=0), 0.1, 0.02)
    stride, spread, thickness = rng.normal(0, 0.2), rng.normal(0, 0.5) ** 2, rng.uniform(0.45, 0.7) * girth
    for side in (-1, 1):
        across = np.array([0.5 * side * girth, 0, 0])
        limbs.append((hip + across, chest + across, girth, girth * rng.uniform(0.9, 1.15)))
        for root in [hip] if is_upright else [hip, chest]:
            foot = root * (1, 0, 1) + (0.8 * side * girth, 0, side * stride * legs)
            knee = (root + across + foot) / 2 + rng.normal(0, (0.02, 0, 0.08))
            limbs += _chain([root + across, knee, foot], 1.2 * thickness, 0.6 * thickness)
        if is_upright:
            steps = 0.5 * _unit(rng.normal((side * (0.2 + spread), -1, 0), (0.1, 0.3, 0.4), (2, 3)))
            limbs += _chain(np.cumsum([chest + 3 * across, *steps], axis=0), 0.8 * thickness, 0.5 * thickness)
    return _warp(_sample_skin(limbs, count, rng), 0.03, rng)


def generate_tubes(count: int, rng: Generator) -> np.ndarray:
    """Generate winding, branching tubes with any swellings, as of roots, corals or vessels. Half are cut open."""
    radius, bend = draw_length(rng, 0.04, 0.3), rng.uniform(0.1, 0.7)
    limbs: list[Limb] = []
    joints = [np.zeros(3)]
    for branch in range(rng.integers(2, 6)):
        directions = _unit(_unit(rng.normal(size=3)) + np.cumsum(rng.normal(0, bend, (4, 3)), axis=0))
        path = np.cumsum([joints[rng.integers(len(joints)) * (branch > 1)], *0.35 * directions], axis=0)
        size = radius * (1 if branch < 2 else rng.uniform(0.4, 1))
        limbs += _chain(path, size, size * rng.uniform(0.6, 1.1))
        joints += list(path[1:3])
    for _ in range(rng.choice(3, p=[0.55, 0.35, 0.1])):
        size, outward = radius * draw_length(rng, 0.8, 3), _unit(rng.normal(size=3))
        middle = joints[rng.integers(len(joints)) * (rng.random() < 0.4)] + outward * size * rng.uniform(0.3, 1.2)
        limbs.append((middle, middle + outward * size * rng.uniform(0, 0.8), size, size * rng.uniform(0.6, 1)))
    points = _sample_skin(limbs, 2 * count, rng)
    distances = np.linalg.norm(points, axis=1)
    kept = points[distances <= np.quantile(distances, min(1, rng.uniform(0.35, 1.4)))]
    return _warp(kept, rng.uniform(0.02, 0.08), rng)


def generate_lump(count: int, rng: Generator) -> np.ndarray:
    """Generate a few masses grown together, as in a fruit, a stone, a tooth or a bone."""
    length, radius = draw_length(rng, 0.1, 2), draw_length(rng, 0.1, 0.5)
    ends = np.array([(0, 0, 0), (0, length, 0)]) @ turn(2, rng.choice([0, np.pi / 2]))
    limbs = _chain(ends, radius, radius * rng.uniform(0.4, 1.3))
    for _ in range(rng.integers(6)):
        start, size = ends[rng.integers(2)] + rng.normal(0, 0.6 * radius, 3), radius * draw_length(rng, 0.2, 1.3)
        limbs.append((start, start + rng.normal(0, radius, 3), size, size * rng.uniform(0.3, 1)))
    return _warp(_sample_skin(limbs, count, rng) * rng.uniform(0.5, 1, 3), draw_length(rng, 0.02, 0.15), rng)


def generate_plant(count: int, rng: Generator) -> np.ndarray:
    """Generate stems with blades or with clouds of leaves, from the ground or from a pot."""
    stem, spread, thickness = draw_length(rng, 0.05, 1.5), draw_length(rng, 0.15, 0.7), draw_length(rng, 0.005, 0.07)
    tips = rng.normal((0, stem + 0.5, 0), (spread, 0.25, spread), (rng.integers(2, 16), 3))
    wood = joined([rod((0, 0, 0), (0, stem, 0), thickness), *(rod((0, stem, 0), tip, thickness / 2) for tip in tips)])
    shares = rng.multinomial(count, rng.dirichlet([1.5, 5, 3 * (rng.random() < 0.4) + 1e-3]))
    which = rng.integers(len(tips), size=shares[1])
    if rng.random() < 0.5:
        leaves = tips[which] + rng.normal(0, spread * rng.uniform(0.1, 0.5), (shares[1], 3))
    else:
        along, across = rng.random((shares[1], 1)), _unit(np.cross(tips, (0, 1, 0)))[which]
        leaves = (0, stem, 0) + along * (tips[which] - (0, stem, 0)) + (0, 0.8 * spread, 0) * along * (1 - along)
        leaves += across * np.sin(np.pi * along) * rng.uniform(-1, 1, along.shape) * draw_length(rng, 0.02, 0.15)
    rim, depth = draw_length(rng, 0.12, 0.45), draw_length(rng, 0.2, 0.9)
    pot = lathe(
        [0, rim * rng.uniform(0.5, 1), rim * rng.uniform(0.8, 1.4), rim, 0], depth * np.array([-1, -1, -0.4, 0, 0])
    )
    return np.concatenate([wood.sample(rng, shares[0]), leaves, pot.sample(rng, shares[2])])
