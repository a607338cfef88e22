"""What the verbs `embed`, `predict`, `reconstruct` and `complete` accept."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from numbers import Number
from os import PathLike
from typing import Any

import numpy as np
from torch import Tensor

from pointurrl.errors import InputError
from pointurrl.io import PointCloud, read_points
from pointurrl.io.cloud import find_empty_returns
from pointurrl.io.features import stack_features
from pointurrl.io.points import check_unguessed
from pointurrl.io.strays import STRAYS
from pointurrl.transforms import Frame, Preprocessing


@dataclass(frozen=True)
class NormalizedCloud:
    """An input that has passed its checks, with the way into the model's frame."""

    name: str
    points: np.ndarray
    """(N, 3 + features): what the model sees of it, which is its finite points without strays, in its own frame"""
    frame: Frame
    finite: np.ndarray | None = None
    """Which of the input's points are finite, and no empty return of a sensor; None for all"""
    is_stray: np.ndarray | None = None
    """Which of the finite points are strays; None for none"""
    strays: np.ndarray = field(default_factory=lambda: np.empty((0, 3)))
    """(S, 3): their coordinates"""

    @classmethod
    def from_model_frame(cls, points: np.ndarray) -> "NormalizedCloud":
        """Wrap points (N, 3 + features) that are preprocessed already, as a dataset's are."""
        return cls("A test shape", points, Frame(np.zeros(3), 1.0, np.eye(3)))

    def in_model_frame(self) -> np.ndarray:
        return self.frame.to_model(self.points).astype(np.float32)

    def count_strays(self) -> dict[str, int]:
        return {STRAYS: len(self.strays)}

    def with_strays(self, values: np.ndarray, for_strays: np.ndarray) -> np.ndarray:
        """Merge the `values` of `points` with those of the strays, in the input's order."""
        if self.is_stray is None:
            return values
        merged = np.empty((len(self.is_stray), *values.shape[1:]), values.dtype)
        merged[~self.is_stray], merged[self.is_stray] = values, for_strays
        return merged

    def label_every_point(self, labels: np.ndarray) -> np.ndarray:
        """Extend the `labels` of `points` to the input: a stray gets its nearest point's, and a non-finite point -1."""
        return self.extend_to_input(labels, -1)

    def extend_to_input(self, values: np.ndarray, missing: float) -> np.ndarray:
        """Extend `values` (n, ...) of `points` to the input, with `missing` for the points that are not finite."""
        if len(self.strays):
            from scipy.spatial import KDTree

            nearest = KDTree(self.points[:, :3], balanced_tree=False).query(self.strays)[1]
            values = self.with_strays(values, values.take(nearest, axis=0, mode="clip"))  # A distance may overflow.
        if self.finite is None:
            return values
        complete = np.full((len(self.finite), *values.shape[1:]), missing, values.dtype)
        complete[self.finite] = values
        return complete


Input = str | PathLike[str] | PointCloud | np.ndarray | Tensor | NormalizedCloud
Inputs = Input | Iterable[Any]
"""One file or cloud (N, 3), a batch (B, N, 3), or any iterable of files and clouds."""


def is_single(inputs: Inputs) -> bool:
    if isinstance(inputs, list | tuple):  # A single cloud's first item is a row of numbers.
        first = inputs[0] if inputs else None
        return isinstance(first, list | tuple | np.ndarray) and len(first) > 0 and isinstance(first[0], Number)
    return not isinstance(inputs, Iterable) or isinstance(inputs, str) or getattr(inputs, "ndim", 3) < 3


def normalize_input(item: Input, preprocessing: Preprocessing, name: str) -> NormalizedCloud:
    """Read and check one input. Errors call an array `name`. Columns beyond the model's features are left out."""
    columns = 3 + preprocessing.features.count
    if isinstance(item, str | PathLike):
        item = read_points(item)
    if isinstance(item, PointCloud):
        name, cloud = str(item.path), stack_features(item, preprocessing.features.names)
    else:
        try:
            cloud = np.asarray(item.detach().cpu().double() if isinstance(item, Tensor) else item, dtype=np.float64)
        except (TypeError, ValueError) as error:
            raise InputError(f"{name} is not a path, or an array of numbers with shape (N, {columns}).") from error
    cloud = preprocessing.features.make_room_for_size(cloud)
    # Wider than any set of per-point values: the array is (3, N), and its first columns are not coordinates.
    if cloud.ndim != 2 or cloud.shape[1] < columns or cloud.shape[1] > max(len(cloud), 16):
        raise InputError(f"{name} has shape {cloud.shape}. Give one row of {columns} values for each point.")
    cloud = cloud[:, :columns]
    finite, units = None, None
    if isinstance(item, PointCloud):
        check_unguessed(item, preprocessing.columns, "the model was trained")
        units = item.units
    elif (invalid := ~np.isfinite(cloud).all(axis=1) | find_empty_returns(cloud[:, :3])).any():
        finite, cloud = ~invalid, cloud[~invalid]
    frame, is_stray = preprocessing.fit_frame(cloud, name, units)
    if is_stray is None:
        return NormalizedCloud(name, cloud, frame, finite)
    return NormalizedCloud(name, cloud[~is_stray], frame, finite, is_stray, cloud[is_stray, :3])
