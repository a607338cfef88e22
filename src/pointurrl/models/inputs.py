"""What the verbs `embed`, `predict`, `reconstruct` and `complete` accept."""

from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Number
from os import PathLike
from typing import Any

import numpy as np
from torch import Tensor

from pointurrl.errors import InputError
from pointurrl.io import PointCloud, read_points
from pointurrl.transforms import Frame, Preprocessing


@dataclass(frozen=True)
class Placed:
    """An input that has passed its checks, with the way into the model's frame."""

    name: str
    points: np.ndarray
    """(N, 3 + features): its finite points, in its own frame"""
    frame: Frame
    finite: np.ndarray | None
    """Which of the input's points those are; None for all"""

    def in_model_frame(self) -> np.ndarray:
        return self.frame.to_model(self.points).astype(np.float32)


Input = str | PathLike[str] | PointCloud | np.ndarray | Tensor | Placed
Inputs = Input | Iterable[Any]
"""One file or cloud (N, 3), a batch (B, N, 3), or any iterable of files and clouds."""


def is_single(inputs: Inputs) -> bool:
    if isinstance(inputs, list | tuple):  # A single cloud's first item is a row of numbers.
        first = inputs[0] if inputs else None
        return isinstance(first, list | tuple | np.ndarray) and len(first) > 0 and isinstance(first[0], Number)
    return not isinstance(inputs, Iterable) or isinstance(inputs, str) or getattr(inputs, "ndim", 3) < 3


def place(item: Input, preprocessing: Preprocessing, columns: int, name: str) -> Placed:
    """Read and check one input. Errors call an array `name`. Columns beyond `columns` are left out."""
    if isinstance(item, str | PathLike):
        item = read_points(item)
    if isinstance(item, PointCloud):
        name, cloud = str(item.path), item.as_array(with_colors=columns == 6)
    else:
        try:
            cloud = np.asarray(item.detach().cpu().double() if isinstance(item, Tensor) else item, dtype=np.float64)
        except (TypeError, ValueError) as error:
            raise InputError(f"{name} is not a path, or an array of numbers with shape (N, {columns}).") from error
    # Wider than any set of per-point values: the array is (3, N), and its first columns are not coordinates.
    if cloud.ndim != 2 or cloud.shape[1] < columns or cloud.shape[1] > max(len(cloud), 16):
        raise InputError(f"{name} has shape {cloud.shape}. Give one row of {columns} values for each point.")
    cloud = cloud[:, :columns]
    finite = None if isinstance(item, PointCloud) or np.isfinite(cloud).all() else np.isfinite(cloud).all(axis=1)
    kept = cloud if finite is None else cloud[finite]
    return Placed(name, kept, preprocessing.frame(kept, name), finite)
