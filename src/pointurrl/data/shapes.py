"""Generated objects with class and part labels. Each maker draws one design and lists its parts' surfaces."""

from collections.abc import Callable
from itertools import accumulate, pairwise, product

import numpy as np
from numpy.random import Generator

from pointurrl.data.surfaces import Surface, ball, box, cylinder, lathe, rod, sample_by_area, turn

Parts = list[list[Surface]]
_SIDES = (-1, 1)


def _legs(rng: Generator, width: float, depth: float, height: float) -> list[Surface]:
    """Make what holds a top of `width` by `depth` at `height`: a pedestal, two panels or four legs."""
    style, radius = rng.random(), rng.uniform(0.015, 0.045)
    if style < 0.2:
        return [rod((0, 0, 0), (0, height, 0), 1.5 * radius), cylinder(0.4 * min(width, depth), 0, 0.02)]
    if style < 0.4:
        return [box((radius, height, 0.9 * depth), (side * 0.45 * width, height / 2, 0)) for side in _SIDES]
    splay, inset = rng.uniform(1, 1.25), rng.uniform(0.36, 0.47)
    corners = [(x * inset * width, z * inset * depth) for x, z in product(_SIDES, _SIDES)]
    return [rod((splay * x, 0, splay * z), (x, height, z), radius) for x, z in corners]


def _table(rng: Generator) -> Parts:
    width, depth, height, thickness = rng.uniform((0.7, 0.5, 0.35, 0.02), (1.9, 1.0, 0.9, 0.09))
    if rng.random() < 0.3:
        return [[cylinder(0.7 * depth, height, height + thickness)], _legs(rng, depth, depth, height)]
    return [[box((width, thickness, depth), (0, height, 0))], _legs(rng, width, depth, height)]


def _seating(rng: Generator, width: float, height: float, thickness: float, arm_chance: float) -> Parts:
    depth, rise, lean, arm = rng.uniform((0.4, 0.3, 0, 0.15), (0.65, 0.7, 0.3, 0.3))
    if thickness < 0.07 and rng.random() < 0.5:
        slats = np.linspace(-width / 2, width / 2, rng.integers(3, 7))
        back = [rod((x, 0, 0), (x, rise, 0), 0.015) for x in slats] + [box((width, 0.1, thickness), (0, rise, 0))]
    else:
        back = [box((width, rise, thickness), (0, rise / 2, 0))]
    arms = [box((thickness, arm, depth), (side * width / 2, height + arm / 2, 0)) for side in _SIDES]
    return [
        [box((width, thickness, depth), (0, height, 0))],
        [surface.placed((0, height, -depth / 2), turn(0, -lean)) for surface in back],
        _legs(rng, width, depth, height),
        arms if rng.random() < arm_chance else [],
    ]


def _chair(rng: Generator) -> Parts:
    width, height, thickness = rng.uniform((0.4, 0.3, 0.02), (0.7, 0.55, 0.12))
    return _seating(rng, width, height, thickness, arm_chance=0.35)


def _sofa(rng: Generator) -> Parts:
    width, height, thickness = rng.uniform((0.8, 0.15, 0.08), (2.0, 0.35, 0.25))
    return _seating(rng, width, height, thickness, arm_chance=0.8)


def _bed(rng: Generator) -> Parts:
    width, length, height, thickness, head = rng.uniform((0.8, 1.6, 0.2, 0.1, 0.2), (1.8, 2.2, 0.45, 0.35, 0.8))
    boards = [box((width, head, 0.05), (0, height + head / 2, -length / 2))]
    if rng.random() < 0.5:
        boards.append(box((width, head / 2, 0.05), (0, height + head / 4, length / 2)))
    return [[box((width, thickness, length), (0, height, 0))], boards, _legs(rng, width, length, height)]


def _shelf(rng: Generator) -> Parts:
    width, height, depth = rng.uniform((0.5, 0.7, 0.2), (1.6, 2.0, 0.5))
    frame = [box((0.03, height, depth), (side * width / 2, height / 2, 0)) for side in _SIDES]
    if rng.random() < 0.5:
        frame.append(box((width, height, 0.01), (0, height / 2, -depth / 2)))
    return [frame, [box((width, 0.02, depth), (0, y, 0)) for y in np.linspace(0, height, rng.integers(3, 7))]]


def _monitor(rng: Generator) -> Parts:
    width, height, thickness, lift, tilt = rng.uniform((0.6, 0.4, 0.02, 0.08, -0.05), (1.3, 0.8, 0.2, 0.35, 0.25))
    foot = cylinder(0.22 * width, 0, 0.02) if rng.random() < 0.5 else box((0.45 * width, 0.02, 0.3 * width))
    screen = box((width, height, thickness), (0, height / 2, 0)).placed((0, lift, 0), turn(0, -tilt))
    return [[screen], [foot, rod((0, 0, 0), (0, lift, 0), rng.uniform(0.03, 0.07))]]


def _laptop(rng: Generator) -> Parts:
    width, depth, thickness, lean = rng.uniform((0.8, 0.55, 0.015, -0.3), (1.2, 0.8, 0.06, 0.7))
    lid = box((width, depth, thickness / 2), (0, depth / 2, 0)).placed((0, 0, -depth / 2), turn(0, -lean))
    return [[box((width, thickness, depth))], [lid]]


def _lamp(rng: Generator) -> Parts:
    height, foot, rim, taper, shade = rng.uniform((0.4, 0.1, 0.12, 0.2, 0.15), (1.6, 0.25, 0.35, 1.0, 0.4))
    reach = rng.uniform(0.1, 0.5) * (rng.random() < 0.4)
    joints = [(0, 0, 0), (-reach / 3, 0.6 * height, 0), (reach, height, 0)]
    return [
        [cylinder(foot, 0, rng.uniform(0.02, 0.08))],
        [rod(start, end, 0.02) for start, end in pairwise(joints)],
        [lathe([rim, taper * rim], [-shade / 2, shade / 2]).placed(joints[-1], turn(2, 1.5 * reach))],
    ]


def _bottle(rng: Generator) -> Parts:
    radius, height, shoulder, neck, length = rng.uniform((0.12, 0.4, 0.05, 0.25, 0.05), (0.3, 0.9, 0.3, 0.5, 0.35))
    top = height + shoulder
    body = lathe([0, radius * rng.uniform(0.8, 1.1), radius, neck * radius], [0, 0, height, top])
    return [[body], [cylinder(neck * radius, top, top + length)]]


def _vase(rng: Generator) -> Parts:
    height, width, swell, waves, phase = rng.uniform((0.5, 0.15, 0.15, 3, -1), (1.2, 0.35, 0.55, 8, 1))
    levels = np.linspace(0, 1, 13)
    radii = width * (1 + swell * np.sin(waves * levels + phase))
    return [[lathe([0, *radii[:10]], [0, *(height * levels[:10])])], [lathe(radii[9:], height * levels[9:])]]


def _mug(rng: Generator) -> Parts:
    radius, height, taper, loop, grip = rng.uniform((0.25, 0.45, 0.7, 0.22, 0.025), (0.42, 1.0, 1.0, 0.38, 0.05))
    arc = np.linspace(-1.7, 1.7, 7)
    joints = [(radius + loop * height * np.cos(angle), height * (0.5 + loop * np.sin(angle)), 0) for angle in arc]
    return [[lathe([0, taper * radius, radius], [0, 0, height])], [rod(a, b, grip) for a, b in pairwise(joints)]]


def _bowl(rng: Generator) -> Parts:
    depth, foot, curve = rng.uniform((0.15, 0.1, 1.5), (0.55, 0.25, 4))
    radii = np.linspace(0, 0.5, 9)
    return [[lathe(radii, depth * (2 * radii) ** curve)], [lathe([foot, foot], [-0.05, depth * (2 * foot) ** curve])]]


def _airplane(rng: Generator) -> Parts:
    radius, span, chord, sweep, fin = rng.uniform((0.05, 0.5, 0.15, 0, 0.15), (0.13, 1.1, 0.4, 0.7, 0.35))
    forward = turn(0, np.pi / 2)
    body = lathe(radius * np.array([0.1, 0.6, 1, 1, 0.7, 0]), [-1, -0.7, -0.3, 0.6, 0.85, 1]).placed(rotation=forward)

    def pair(length: float, width: float, z: float) -> list[Surface]:
        halves = {side: box((length, 0.02, width), (side * length / 2, 0, 0)) for side in _SIDES}
        return [half.placed((0, 0, z), turn(1, side * sweep)) for side, half in halves.items()]

    wing = rng.uniform(0, 0.35)
    offsets = np.outer(_SIDES, span * np.array([0.35, 0.6])[: rng.integers(0, 3)]).ravel()
    places = [(x * np.cos(sweep), -0.06, wing - abs(x) * np.sin(sweep) + 0.08) for x in offsets]
    engines = [cylinder(0.045, -0.1, 0.1).placed(place, forward) for place in places]
    tail = [*pair(span / 3, chord / 2, -0.85), box((0.02, fin, chord * 0.6), (0, fin / 2, -0.87))]
    return [[body], pair(span, chord, wing), tail, engines]


def _rocket(rng: Generator) -> Parts:
    radius, height, nose, reach, fin = rng.uniform((0.07, 0.8, 0.15, 0.08, 0.15), (0.2, 1.8, 0.5, 0.3, 0.4))
    blade = box((reach, fin, 0.01), (radius + reach / 2, fin / 2, 0))
    angles = np.linspace(0, 2 * np.pi, rng.integers(3, 5), endpoint=False)
    return [
        [lathe([0, radius, radius], [0, 0, height])],
        [lathe([radius, 0.7 * radius, 0], [height, height + nose / 2, height + nose])],
        [blade.placed(rotation=turn(1, angle)) for angle in angles],
    ]


def _car(rng: Generator) -> Parts:
    length, width, height, wheel = rng.uniform((1.6, 0.7, 0.2, 0.13), (2.4, 1.0, 0.45, 0.25))
    share, roof, offset = rng.uniform((0.3, 0.15, -0.15), (0.65, 0.4, 0.15))
    tyre = cylinder(wheel, -0.06, 0.06)
    hubs = [(x * width / 2, 0, z * 0.32 * length) for x, z in product(_SIDES, _SIDES)]
    return [
        [box((width, height, length), (0, height / 2, 0))],
        [box((0.88 * width, roof, share * length), (0, height + roof / 2, offset * length))],
        [tyre.placed(hub, turn(2, np.pi / 2)) for hub in hubs],
    ]


def _tree(rng: Generator) -> Parts:
    height, girth, spread = rng.uniform((0.3, 0.03, 0.25), (1.0, 0.09, 0.55))
    trunk = [rod((0, 0, 0), (0, height, 0), girth)]
    if rng.random() < 0.4:
        tiers = range(rng.integers(1, 5))
        return [trunk, [lathe([spread * 0.78**tier, 0], height + 0.25 * tier + np.array([0, 0.5])) for tier in tiers]]
    tips = rng.uniform((-spread, height + 0.1, -spread), (spread, height + 0.6, spread), (rng.integers(2, 7), 3))
    branches = [rod((0, height, 0), tip, girth / 2) for tip in tips]
    return [trunk + branches, [ball(rng.uniform(0.12, 0.28), tip, rng.uniform(0.7, 1.3)) for tip in tips]]


_DESIGNS: dict[str, tuple[Callable[[Generator], Parts], tuple[str, ...]]] = {
    "airplane": (_airplane, ("body", "wing", "tail", "engine")),
    "bed": (_bed, ("mattress", "board", "leg")),
    "bottle": (_bottle, ("body", "neck")),
    "bowl": (_bowl, ("body", "foot")),
    "car": (_car, ("body", "cabin", "wheel")),
    "chair": (_chair, ("seat", "back", "leg", "arm")),
    "lamp": (_lamp, ("base", "pole", "shade")),
    "laptop": (_laptop, ("keyboard", "screen")),
    "monitor": (_monitor, ("screen", "stand")),
    "mug": (_mug, ("body", "handle")),
    "rocket": (_rocket, ("body", "nose", "fin")),
    "shelf": (_shelf, ("frame", "board")),
    "sofa": (_sofa, ("seat", "back", "leg", "arm")),
    "table": (_table, ("top", "leg")),
    "tree": (_tree, ("trunk", "crown")),
    "vase": (_vase, ("body", "rim")),
}
CLASS_NAMES = tuple(_DESIGNS)
PART_NAMES = {name: parts for name, (_, parts) in _DESIGNS.items()}
_FIRST_PART = (0, *accumulate(map(len, PART_NAMES.values())))


def generate_shape(label: int, num_points: int, rng: Generator, aligned: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Generate a new object of class `label`, upright and, unless it is to be `aligned`, facing any way.

    Returns:
        Points (N, 3) in random order, and their parts (N,), numbered through all the classes of `PART_NAMES`.
    """
    parts = _DESIGNS[CLASS_NAMES[label]][0](rng)
    points, counts = sample_by_area([surface for part in parts for surface in part], rng, num_points)
    point_labels = np.repeat(np.repeat(np.arange(len(parts)), list(map(len, parts))), counts) + _FIRST_PART[label]
    order = rng.permutation(num_points)
    return points[order] @ turn(1, 0 if aligned else rng.uniform(0, 2 * np.pi)), point_labels[order]
