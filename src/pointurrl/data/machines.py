"""Generated things that are built: machine parts, tools, vehicles, posts, buildings and fittings. y is up."""

from collections.abc import Callable
from itertools import pairwise, product

import numpy as np
from numpy.random import Generator

from pointurrl.data.surfaces import Surface, ball, box, cylinder, draw_length, joined, lathe, prism, rod, sheet, turn

_SIDES = (-1, 1)
_ON_ITS_SIDE = turn(2, np.pi / 2)


def _outline(radii: np.ndarray, squareness: float = 2.0) -> np.ndarray:
    """Give the corners (n, 2) of a ring with these radii. Above a `squareness` of 2 it tends to a square."""
    angles = np.linspace(0, 2 * np.pi, len(radii), endpoint=False)
    circle = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    return circle * (radii / np.linalg.norm(circle, squareness, axis=1))[:, None]


def _gear(rng: Generator) -> list[Surface]:
    teeth, depth, (height, hub) = rng.integers(3, 20), draw_length(rng, 0.05, 0.7), draw_length(rng, 0.06, 0.6, 2)
    wheel = prism(_outline(np.tile([1, 1, 1 - depth, 1 - depth], teeth)), height)
    return [
        wheel,
        lathe([hub / 2, hub, hub, hub / 2, hub / 2], np.array([-1, -1, 1, 1, -1]) * draw_length(rng, 0.1, 1)),
    ]


def _shaft(rng: Generator) -> list[Surface]:
    """Make a stepped shaft, a bolt, a nut or a flange, solid or bored through."""
    steps = int(rng.integers(1, 5))
    radii, levels = draw_length(rng, 0.1, 0.6, steps), np.cumsum([0, *draw_length(rng, 0.06, 1.2, steps)])
    bore = radii.min() * rng.uniform(0.4, 0.9) * (rng.random() < 0.5)
    body = lathe([bore, *radii.repeat(2), bore, bore], [*levels.repeat(2), 0])
    return [body, prism(_outline(np.full(6, 1.5 * radii[0])), radii[0])][: rng.integers(1, 3)]


def _bracket(rng: Generator) -> list[Surface]:
    """Make a folded plate or a profile, such as an angle, a channel or a clip."""
    angles = np.cumsum(rng.choice([-1, 1, 1, rng.uniform(-1, 1)], rng.integers(2, 6))) * np.pi / 2
    steps = draw_length(rng, 0.15, 1, len(angles))[:, None] * np.stack([np.cos(angles), np.sin(angles)], axis=1)
    plate = sheet(np.cumsum([(0, 0), *steps], axis=0), draw_length(rng, 0.15, 3)).placed(rotation=_ON_ITS_SIDE)
    return [plate, plate.placed(draw_length(rng, 0.01, 0.08) * np.array([0, 1, 1]))]


def _pipes(rng: Generator) -> list[Surface]:
    axes = np.cumsum(rng.integers(1, 3, rng.integers(2, 6))) % 3
    steps = np.eye(3)[axes] * rng.choice(_SIDES, (len(axes), 1)) * draw_length(rng, 0.25, 1, len(axes))[:, None]
    joints, radius = np.cumsum([(0, 0, 0), *steps], axis=0), draw_length(rng, 0.02, 0.2)
    collar = rod(joints[0], joints[0] + 0.15 * steps[0], 1.5 * radius)
    return [collar, *(rod(*ends, radius) for ends in pairwise(joints)), *(ball(radius, at) for at in joints[1:-1])]


def _tool(rng: Generator) -> list[Surface]:
    """Make a handle with a head: a blade, a paddle, a scoop or a crosspiece."""
    length, grip, size = draw_length(rng, 0.3, 1.5), draw_length(rng, 0.02, 0.1), draw_length(rng, 0.1, 0.5)
    waves = rng.normal(0, 0.12, 4) @ np.cos(np.outer(range(1, 5), np.linspace(0, 2 * np.pi, 32, endpoint=False)))
    paddle = prism(_outline(size * np.exp(waves)) * (1, draw_length(rng, 0.2, 1)), draw_length(rng, 0.01, 0.2))
    heads = [
        paddle.placed(rotation=_ON_ITS_SIDE),
        lathe([0, 0.7 * size, size], np.array([0, 0.1, rng.uniform(0.3, 1)]) * size).placed(rotation=_ON_ITS_SIDE),
        box((3 * grip, 3 * grip, 2 * size), (0, -0.8 * size, rng.uniform(0, 0.6) * size)),
    ]
    return [cylinder(grip, 0, length), heads[rng.choice(3, p=[0.6, 0.2, 0.2])].placed((0, length + 0.8 * size, 0))]


def _vehicle(rng: Generator) -> list[Surface]:
    """Pull a side view into depth, and put it on wheels."""
    length, height, wheel = draw_length(rng, 1.9, 4.5), rng.uniform(0.55, 1.25), rng.uniform(0.16, 0.26)
    bonnet, rake, boot = rng.uniform((0, 0.02, 0), (0.28, 0.18, 0.45)) * (rng.random(3) < 0.7) * min(1, 2.5 / length)
    waist, slope = height * rng.uniform(0.45, 0.65), rng.uniform(0, 0.15)
    along = [0, 0, bonnet, bonnet + rake, 1 - boot - slope, 1 - boot, 1, 1]
    corners = np.stack([[0, 0.9 * waist, waist, height, height, waist, waist, 0], length * (np.array(along) - 0.5)], 1)
    body = prism(corners - (waist / 2, 0), 1).placed((0, waist / 2, 0), _ON_ITS_SIDE)
    tyre = cylinder(wheel, -0.07, 0.07)
    return [body, *(tyre.placed((0.45 * x, 0, 0.31 * z * length), _ON_ITS_SIDE) for x, z in product(_SIDES, _SIDES))]


def _post(rng: Generator) -> list[Surface]:
    """Make a pole or a pillar, with any plates, boxes or arms near its top."""
    radius = draw_length(rng, 0.008, 0.12)
    parts = [cylinder(radius, 0, 1) if rng.random() < 0.7 else box((2 * radius, 1, 2 * radius), (0, 0.5, 0))]
    for _ in range(rng.integers(3)):
        level, reach = rng.uniform(0.65, 1), draw_length(rng, 0.05, 0.6) * (rng.random() < 0.4)
        size = (*draw_length(rng, 0.07, 0.35, 2), draw_length(rng, 0.005, 0.12))
        parts += [rod((-radius, level, 0), (reach, level + reach / 5, 0), 0.01), box(size, (reach, level, radius))]
    return parts


def _building(rng: Generator) -> list[Surface]:
    """Make walls under a roof, a roof alone, or a flight of steps."""
    width, height, depth = draw_length(rng, 0.4, 1.5, 3)
    if rng.random() < 0.3:
        levels = np.linspace(0, 1, rng.integers(4, 14)).repeat(2)
        return [sheet(np.stack([height * levels[1:], depth * levels[:-1]], 1), width / 2).placed(rotation=_ON_ITS_SIDE)]
    eaves, ridge = height * rng.uniform(0, 1), height * rng.uniform(0, 0.8)
    gable = np.stack([[-0.05, eaves, eaves + ridge, eaves, -0.05], depth * np.array([-1, -0.9, 0, 0.9, 1]) / 2], axis=1)
    return [prism(gable, width).placed(rotation=_ON_ITS_SIDE)]


def _cabinet(rng: Generator) -> list[Surface]:
    """Make a case with rows of fronts and handles, on any feet, or two such cases under one top."""
    width, height, depth = draw_length(rng, 0.4, 1.6), draw_length(rng, 0.4, 2), rng.uniform(0.25, 0.65)
    parts, rows, lift = (
        [box((width, height, depth), (0, height / 2, 0))],
        rng.integers(1, 6),
        draw_length(rng, 0.02, 0.4),
    )
    for level in (np.arange(rows) + 0.5) * height / rows:
        front = box((0.9 * width, 0.85 * height / rows, 0.02), (0, level, depth / 2))
        parts += [front, box((0.12, 0.02, 0.04), (0, level, depth / 2 + 0.03))]
        parts += [box((width, 0.01, depth), (0, level + 0.5 * height / rows, 0))] * bool(rows > 2 and lift < 0.1)
    parts += [
        box((0.05, lift, 0.05), (0.45 * x * width, -lift / 2, 0.45 * z * depth)) for x, z in product(_SIDES, _SIDES)
    ]
    if rng.random() < 0.75:
        return parts
    span, case = width * rng.uniform(0.8, 1.5), joined(parts)
    other = case if rng.random() < 0.5 else box((0.04, height + lift, depth), (0, (height - lift) / 2, 0))
    return [
        case.placed((span, 0, 0)),
        other.placed((-span, 0, 0)),
        box((2 * span + width, 0.04, 1.1 * depth), (0, height, 0)),
    ]


def _basin(rng: Generator) -> list[Surface]:
    """Make a hollow, round or square, with any casing, foot and backing."""
    stretch, squareness = (1, draw_length(rng, 1, 2.4)), draw_length(rng, 2, 8)
    ring, depth = _outline(np.full(24, 0.5), squareness) * stretch, draw_length(rng, 0.25, 0.9)
    closed, sizes = np.vstack([ring, ring[:1]]), 1 - rng.uniform(0.1, 0.6) * np.linspace(0, 1, 8) ** 2
    parts = [sheet(closed * size, depth / 8).placed((0, -depth * (at + 0.5) / 8, 0)) for at, size in enumerate(sizes)]
    parts.append(prism(ring * sizes[-1], 0.01).placed((0, -depth, 0)))
    foot, rise = draw_length(rng, 0.2, 1.2), draw_length(rng, 0.15, 1)
    extras = [
        sheet(1.12 * closed, depth).placed((0, -depth / 2, 0)),
        prism(ring * rng.uniform(0.25, 0.7), foot).placed((0, -depth - foot / 2, 0)),
        box((draw_length(rng, 0.1, 1.2), rise, draw_length(rng, 0.08, 0.45)), (0, rise / 2, -0.6 * stretch[1])),
    ]
    return parts + [extra for extra in extras if rng.random() < 0.5]


_DESIGNS: dict[Callable[[Generator], list[Surface]], int] = {
    _gear: 1,
    _shaft: 2,
    _bracket: 1,
    _pipes: 1,
    _tool: 2,
    _vehicle: 3,
    _post: 2,
    _building: 2,
    _cabinet: 4,
    _basin: 3,
}
"""Each with how often it is drawn"""


def generate_machine(count: int, rng: Generator) -> np.ndarray:
    """Generate points (count, 3) on one built thing."""
    weights = np.array(list(_DESIGNS.values()))
    return joined(list(_DESIGNS)[rng.choice(len(_DESIGNS), p=weights / weights.sum())](rng)).sample(rng, count)
