"""Fixed kinds of damage, by which a model's robustness is scored. Each changes a cloud (N, 3 + features), y up."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator
from scipy.spatial.transform import Rotation


def _measure_radius(cloud: np.ndarray) -> float:
    return np.linalg.norm(cloud[:, :3] - cloud[:, :3].mean(axis=0), axis=1).max()


def add_strays(cloud: np.ndarray, rng: Generator) -> np.ndarray:
    """Add five points at 2 to 4 radii from the centre."""
    strays, distances = cloud[rng.integers(len(cloud), size=5)], _measure_radius(cloud) * rng.uniform(2, 4, (5, 1))
    strays[:, :3] = cloud[:, :3].mean(axis=0) + distances * Rotation.random(5, rng).apply([1, 0, 0])
    return np.vstack([cloud, strays])


def add_noise(cloud: np.ndarray, rng: Generator) -> np.ndarray:
    """Add Gaussian noise of 2% of the radius to each coordinate."""
    return np.hstack([rng.normal(cloud[:, :3], 0.02 * _measure_radius(cloud)), cloud[:, 3:]])


def cut_off(cloud: np.ndarray, rng: Generator, share: float = 0.25) -> np.ndarray:
    """Cut a `share` of the points off along a random plane."""
    return cloud[(cloud[:, :3] @ rng.normal(size=3)).argsort()[int(share * len(cloud)) :]]


def thin_out(cloud: np.ndarray, rng: Generator) -> np.ndarray:
    """Keep 192 points."""
    return rng.permutation(cloud)[:192]


def fade_out(cloud: np.ndarray, rng: Generator) -> np.ndarray:
    """Thin the points along a random direction, until only one in twenty is left at the far end."""
    along = cloud[:, :3] @ rng.normal(size=3)
    is_kept = rng.random(len(cloud)) < 20.0 ** ((along.min() - along) / np.ptp(along))
    return cloud[is_kept] if is_kept.sum() >= 8 else cloud


DAMAGES: dict[str, Callable[[np.ndarray, Generator], np.ndarray]] = {
    "clean": lambda cloud, rng: cloud,
    "strays": add_strays,
    "noise": add_noise,
    "cut": cut_off,
    "sparse": thin_out,
    "uneven": fade_out,
}
TURNS: dict[str, Callable[[Generator], np.ndarray]] = {
    "heading": lambda rng: Rotation.from_euler("y", rng.uniform(0, 2 * np.pi)).as_matrix(),
    "pose": lambda rng: Rotation.from_quat(rng.normal(size=4)).as_matrix(),
}
"""Each draws a rotation (3, 3)"""
