"""What the verbs `embed`, `predict` and `reconstruct` accept."""

from collections.abc import Iterable, Iterator
from numbers import Number
from os import PathLike
from typing import Any

import numpy as np
from torch import Tensor

from pointurrl.errors import InputError

Inputs = np.ndarray | Tensor | Iterable[Any]
"""One cloud (N, 3), a batch (B, N, 3), or any iterable of clouds."""


def is_single(inputs: Inputs) -> bool:
    if isinstance(inputs, list | tuple):  # A single cloud's first item is a row of numbers.
        first = inputs[0] if inputs else None
        return isinstance(first, list | tuple | np.ndarray) and len(first) > 0 and isinstance(first[0], Number)
    return not isinstance(inputs, Iterable) or isinstance(inputs, str) or getattr(inputs, "ndim", 3) < 3


def named_clouds(inputs: Inputs, columns: int = 3) -> Iterator[tuple[str, np.ndarray]]:
    """Each cloud as float64 (N, columns), with the name that errors call it by. Further columns are left out."""
    for index, item in enumerate([inputs] if is_single(inputs) else inputs):
        name = f"Input {index}"
        if isinstance(item, str | PathLike):
            raise InputError(f"{item}: inputs are arrays of shape (N, {columns}). Read the file into one first.")
        try:
            cloud = np.asarray(item.detach().cpu().double() if isinstance(item, Tensor) else item, dtype=np.float64)
        except (TypeError, ValueError) as error:
            raise InputError(f"{name} is not an array of numbers with shape (N, {columns}).") from error
        # Wider than any set of per-point values: the array is (3, N), and its first columns are not coordinates.
        if cloud.ndim != 2 or cloud.shape[1] < columns or cloud.shape[1] > max(len(cloud), 16):
            raise InputError(f"{name} has shape {cloud.shape}. Give one row of {columns} values for each point.")
        yield name, cloud[:, :columns]
