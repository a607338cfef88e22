"""Rotations from an input's axes to the model's, as right-hand factors."""

from itertools import permutations, product
from typing import Literal

import numpy as np

from pointurrl.errors import InputError

UpAxis = Literal["x", "y", "z", "-x", "-y", "-z", "any"]
Pose = Literal["any", "upright", "aligned"]
"""What objects share in the model's frame: nothing, y as up, or also their heading"""

TO_Y_UP = {
    "x": np.array([[0.0, 1, 0], [-1, 0, 0], [0, 0, 1]]),
    "y": np.eye(3),
    "z": np.array([[1.0, 0, 0], [0, 0, -1], [0, 1, 0]]),
}
TO_Y_UP |= {f"-{axis}": rotation * (1, -1, -1) for axis, rotation in TO_Y_UP.items()}


def find_principal_axes(xyz: np.ndarray) -> np.ndarray:
    """Find the rotation that lays a cloud (N, 3) flat, whatever its pose: longest along x, and thinnest along y.

    Two axes point to their longer tails. The most symmetric one, whose tail would be a matter of chance, keeps the
    frame right-handed. Only stored models of the paper's encoder see objects of any pose in this way.
    """
    centered = xyz - xyz.mean(axis=0, dtype=np.float64)
    axes = np.linalg.eigh(centered.T @ centered).eigenvectors[:, [2, 0, 1]]
    turned = centered @ axes
    tails = np.einsum("ij,ij,ij->j", turned, turned, turned)
    axes *= np.where(tails < 0, -1, 1)
    skews = abs(tails) / np.einsum("ij,ij->j", turned, turned).clip(1e-100) ** 1.5
    axes[:, skews.argmin()] *= np.sign(np.linalg.det(axes))
    return axes


def list_axis_rotations() -> np.ndarray:
    """List the 24 rotations (24, 3, 3) that swap or reverse axes. Two samples of an object may differ by one."""
    turns = np.array(
        [np.eye(3)[list(order)] * signs for order in permutations(range(3)) for signs in product((1, -1), repeat=3)]
    )
    return turns[np.linalg.det(turns) > 0]


def check_same_poses(given: UpAxis, own: UpAxis, subject: str, verb: str) -> None:
    """Refuse to compare upright objects with ones in any pose."""
    if (given == "any") != (own == "any"):
        raise InputError(
            f"{subject} with the up axis {own!r}, so it cannot take {given!r}. Leave that out, or {verb} anew with it."
        )
