"""Generated objects of no class: random parts, joined, repeated and mirrored as made and grown things are."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np
from numpy.random import Generator

from pointurrl.data.surfaces import Surface, ball, box, cylinder, draw_length, joined, lathe, prism, rod, sheet, turn


def _block(rng: Generator) -> list[Surface]:
    return [box([draw_length(rng, 0.2, 1) for _ in range(3)])]


def _panel(rng: Generator) -> list[Surface]:
    return [box(rng.permutation([1, draw_length(rng, 0.1, 1), draw_length(rng, 0.01, 0.08)]))]


def _container(rng: Generator) -> list[Surface]:
    """Make walls round a space, some left out, with any shelves in it."""
    size, flat = np.array([draw_length(rng, 0.25, 1) for _ in range(3)]), 1 - 0.98 * np.eye(3)
    walls = [box(size * flat[axis], side * size * np.eye(3)[axis] / 2) for axis in range(3) for side in (-1, 1)]
    axis, levels = rng.integers(3), np.linspace(-0.5, 0.5, rng.choice([2, 2, 3, 4, 6]))[1:-1]
    shelves = [box(size * flat[axis], level * size * np.eye(3)[axis]) for level in levels]
    return [walls[index] for index in rng.permutation(6)[: rng.integers(2, 6)]] + shelves


def _drum(rng: Generator) -> list[Surface]:
    radius, height = draw_length(rng, 0.08, 0.5), draw_length(rng, 0.04, 1)
    return [lathe([0, radius, radius * rng.choice([1, 1, rng.random()]), 0], np.array([-1, -1, 1, 1]) * height / 2)]


def _vessel(rng: Generator) -> list[Surface]:
    knots = rng.uniform(0.1, 1, rng.integers(2, 7)) * draw_length(rng, 0.12, 0.6)
    radii = np.convolve(np.interp(np.linspace(0, len(knots) - 1, 16), range(len(knots)), knots), [1 / 3] * 3, "valid")
    heights = np.linspace(-0.5, 0.5, len(radii)) * draw_length(rng, 0.25, 1)
    return [lathe([0, *radii], [heights[0], *heights])]


def _blob(rng: Generator) -> list[Surface]:
    return [ball(draw_length(rng, 0.12, 0.4), (0, 0, 0), draw_length(rng, 0.3, 4))]


def _outline(rng: Generator) -> list[Surface]:
    """Make a flat outline, angular or smooth, pulled into depth."""
    if rng.random() < 0.5:
        angles = np.sort(rng.uniform(0, 2 * np.pi, rng.integers(4, 9)))
        radii = rng.uniform(0.25, 0.5, len(angles))
    else:
        angles, waves = np.linspace(0, 2 * np.pi, 24, endpoint=False), np.arange(1, 5)[:, None]
        radii = 0.4 * np.exp((rng.normal(0, 0.15, (4, 1)) * np.cos(waves * angles)).sum(axis=0))
    corners = radii[:, None] * np.stack([np.cos(angles), np.sin(angles) * draw_length(rng, 0.4, 1)], axis=1)
    return [prism(corners, draw_length(rng, 0.02, 0.8))]


def _bent_sheet(rng: Generator) -> list[Surface]:
    along, waves = np.linspace(-0.5, 0.5, 33), draw_length(rng, 2, 40)
    across = rng.uniform(0.3, 1.5) / waves * np.sin(waves * along + rng.uniform(0, 2 * np.pi))
    return [sheet(np.stack([along, across], axis=1), draw_length(rng, 0.2, 1.2))]


def _pole(rng: Generator) -> list[Surface]:
    return [cylinder(draw_length(rng, 0.01, 0.08), -0.5, 0.5)]


def _tube(rng: Generator) -> list[Surface]:
    """Make an arc, a ring or a coil."""
    angles, radius = np.linspace(0, draw_length(rng, 1.5, 10), 11), draw_length(rng, 0.015, 0.12)
    joints = 0.4 * np.stack([np.cos(angles), rng.choice([0, 0, 0.15]) * angles, np.sin(angles)], axis=1)
    return [rod(start, end, radius) for start, end in pairwise(joints)]


def _growth(rng: Generator) -> list[Surface]:
    """Branching limbs, with any leaves at their ends."""
    joints, surfaces, radius, has_leaves = [np.zeros(3)], [], draw_length(rng, 0.005, 0.08), rng.random() < 0.6
    for _ in range(rng.integers(3, 14)):
        start = joints[rng.integers(len(joints))]
        joints.append(start + rng.normal((0, 0.15, 0), 0.17))
        surfaces.append(rod(start, joints[-1], radius))
        if has_leaves:
            tilt = turn(1, rng.uniform(0, 2 * np.pi)) @ turn(0, rng.uniform(0, np.pi))
            surfaces.append(box((rng.uniform(0.04, 0.15), 0.003, rng.uniform(0.1, 0.3))).placed(joints[-1], tilt))
    return surfaces


_PARTS: dict[Callable[[Generator], list[Surface]], int] = {
    _block: 5,
    _panel: 5,
    _container: 3,
    _drum: 2,
    _vessel: 3,
    _blob: 1,
    _outline: 2,
    _bent_sheet: 1,
    _pole: 3,
    _tube: 1,
    _growth: 1,
}
"""Each with how often it is drawn"""


def _part(rng: Generator) -> Surface:
    """Make a random part, upright or on its side, and now and then at a slant."""
    weights = np.array(list(_PARTS.values()))
    part = joined(list(_PARTS)[rng.choice(len(_PARTS), p=weights / weights.sum())](rng))
    rotation = np.eye(3) if rng.random() < 0.6 else turn(rng.choice([0, 2]), np.pi / 2)
    if rng.random() < 0.2:
        rotation = turn(int(rng.integers(3)), rng.normal(0, 0.5)) @ rotation
    return part.placed(rotation=rotation)


def _bounds(rng: Generator, part: Surface) -> tuple[np.ndarray, np.ndarray]:
    """Estimate the centre and the half sizes of a surface's box."""
    points = part.sample(rng, 64)
    return (points.max(axis=0) + points.min(axis=0)) / 2, np.ptp(points, axis=0) / 2


def _repeated(rng: Generator, part: Surface) -> Surface:
    """Give the part alone, mirrored once or twice, round the up axis, or in a row."""
    kind, count = rng.choice(5, p=[0.35, 0.3, 0.15, 0.1, 0.1]), rng.integers(3, 7)
    if kind == 3:
        return joined([part.placed(rotation=turn(1, 2 * np.pi * index / count)) for index in range(count)])
    if kind == 4:
        step = rng.uniform(-0.2, 0.2, 3) * rng.permutation([1, 0, rng.random() < 0.3])
        return joined([part.placed(index * step) for index in range(count)])
    mirrors = [(1, 1, 1), (-1, 1, 1), (1, 1, -1), (-1, 1, -1)][: 2**kind]
    return joined([part.placed(rotation=np.diag(signs)) for signs in mirrors])


def generate_assembly(num_points: int, rng: Generator) -> np.ndarray:
    """Generate points (N, 3) on a main part and up to five kinds of others, each against an earlier one."""
    parts = [_part(rng)]
    boxes = [_bounds(rng, parts[0])]
    for _ in range(rng.integers(6)):
        host_center, host_reach = boxes[0 if rng.random() < 0.6 else rng.integers(len(boxes))]
        part = _part(rng).scaled(draw_length(rng, 0.25, 1.1))
        center, reach = _bounds(rng, part)
        # Against one face of its host. Along that face it is centred, flush with an edge, or anywhere.
        offset = rng.choice([0, 0, -1, 1, rng.uniform(-1, 1)], 3) * (host_reach - reach)
        axis = rng.choice(3, p=[0.25, 0.5, 0.25])
        offset[axis] = rng.choice([-1, 1]) * (host_reach[axis] + rng.uniform(0.7, 1) * reach[axis])
        boxes.append((host_center + offset, reach))
        parts.append(_repeated(rng, part.placed(host_center + offset - center)))
    return rng.permutation(joined(parts).sample(rng, num_points))
