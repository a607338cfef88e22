"""The surfaces that generated shapes are put together from. y is up."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike


class Surface(NamedTuple):
    area: float
    sample: Callable[[np.random.Generator, int], np.ndarray]
    """(rng, n) -> (n, 3), spread evenly"""

    def placed(self, position: ArrayLike = (0, 0, 0), rotation: np.ndarray | None = None) -> "Surface":
        """Turned about the origin, then moved."""
        matrix = np.eye(3) if rotation is None else rotation.T
        return Surface(self.area, lambda rng, count: self.sample(rng, count) @ matrix + np.asarray(position))

    def scaled(self, factor: float) -> "Surface":
        return Surface(self.area * factor**2, lambda rng, count: factor * self.sample(rng, count))


def sample_by_area(surfaces: Sequence[Surface], rng: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Share `count` points out among surfaces by their areas. Give the points (count, 3), and how many each got."""
    areas = np.array([surface.area for surface in surfaces])
    counts = rng.multinomial(count, areas / areas.sum())
    return np.concatenate([one.sample(rng, share) for one, share in zip(surfaces, counts, strict=True)]), counts


def joined(surfaces: Sequence[Surface]) -> Surface:
    return Surface(np.sum([one.area for one in surfaces]), lambda rng, count: sample_by_area(surfaces, rng, count)[0])


def turn(axis: int, angle: float) -> np.ndarray:
    """Give the rotation about x (0), y (1) or z (2)."""
    a, b = (axis + 1) % 3, (axis + 2) % 3
    matrix = np.eye(3)
    matrix[[a, a, b, b], [a, b, a, b]] = np.cos(angle), -np.sin(angle), np.sin(angle), np.cos(angle)
    return matrix


def draw_length(rng: np.random.Generator, low: float, high: float, count: int | None = None) -> Any:
    """Draw a length, or `count` of them, evenly in the logarithm, so that thin things are as common as thick ones."""
    return np.exp(rng.uniform(np.log(low), np.log(high), count))


def _pick(rng: np.random.Generator, weights: np.ndarray, count: int) -> np.ndarray:
    return np.repeat(np.arange(len(weights)), rng.multinomial(count, weights / weights.sum()))


def box(size: ArrayLike, center: ArrayLike = (0, 0, 0)) -> Surface:
    x, y, z = size = np.asarray(size)
    faces = np.array([y * z, x * z, x * y])

    def sample(rng: np.random.Generator, count: int) -> np.ndarray:
        points = rng.random((count, 3)) - 0.5
        across = np.arange(count), _pick(rng, faces, count)
        points[across] = np.copysign(0.5, points[across])
        return points * size + center

    return Surface(2 * faces.sum(), sample)


def lathe(radii: ArrayLike, heights: ArrayLike) -> Surface:
    """Spin the line through the points (radius, height) round the y axis."""
    radius, height = np.asarray(radii, dtype=float), np.asarray(heights, dtype=float)
    bands = np.pi * (radius[1:] + radius[:-1]) * np.hypot(np.diff(radius), np.diff(height))

    def sample(rng: np.random.Generator, count: int) -> np.ndarray:
        band = _pick(rng, bands, count)
        first, second, share = radius[band], radius[band + 1], rng.random(count)
        # On a cone, area grows with the square of the radius.
        distance = np.sqrt(first**2 + share * (second**2 - first**2))
        along = share * (first + second) / (first + distance + 1e-12)
        angle = rng.uniform(0, 2 * np.pi, count)
        level = height[band] + along * (height[band + 1] - height[band])
        return np.stack([distance * np.cos(angle), level, distance * np.sin(angle)], axis=1)

    return Surface(bands.sum(), sample)


def cylinder(radius: float, bottom: float, top: float) -> Surface:
    """Closed at both ends, round the y axis."""
    return lathe([0, radius, radius, 0], [bottom, bottom, top, top])


def rod(start: ArrayLike, end: ArrayLike, radius: float) -> Surface:
    x, y, z = np.subtract(end, start)
    rotation = turn(1, np.arctan2(x, z)) @ turn(0, np.arctan2(np.hypot(x, z), y))
    return lathe([radius, radius], [0, math.hypot(x, y, z)]).placed(start, rotation)


def ball(radius: float, center: ArrayLike, stretch: float = 1.0) -> Surface:
    """Make a sphere, `stretch` times as tall as it is wide."""
    angles = np.linspace(0, np.pi, 9)
    return lathe(radius * np.sin(angles).clip(0), -stretch * radius * np.cos(angles)).placed(center)


def sheet(line: np.ndarray, height: float) -> Surface:
    """Extrude the line through the points (n, 2) of x and z along y."""
    steps = np.diff(line, axis=0)
    lengths = np.linalg.norm(steps, axis=1)

    def sample(rng: np.random.Generator, count: int) -> np.ndarray:
        step = _pick(rng, lengths, count)
        x, z = (line[step] + rng.random((count, 1)) * steps[step]).T
        return np.stack([x, height * (rng.random(count) - 0.5), z], axis=1)

    return Surface(height * lengths.sum(), sample)


def prism(corners: np.ndarray, height: float) -> Surface:
    """Make a `sheet` round the `corners` (n, 2), with both ends closed by triangles from the y axis."""
    following = np.roll(corners, -1, axis=0)
    triangles = abs(corners[:, 0] * following[:, 1] - corners[:, 1] * following[:, 0]) / 2

    def sample_ends(rng: np.random.Generator, count: int) -> np.ndarray:
        edge = _pick(rng, triangles, count)
        along, outward = rng.random((2, count, 1))
        x, z = (np.sqrt(outward) * (corners[edge] + along * (following[edge] - corners[edge]))).T
        return np.stack([x, rng.choice([-height / 2, height / 2], count), z], axis=1)

    return joined([sheet(np.vstack([corners, corners[:1]]), height), Surface(2 * triangles.sum(), sample_ends)])
