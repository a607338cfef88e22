"""Rooms cut into columns. A room is (N, 3 + features), y up, in metres, and in the order of `sort_room`."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator

import numpy as np

_MARGIN = 0.001
_MAX_DRAWS = 20


def sort_room(room: np.ndarray) -> np.ndarray:
    """Give the order along x, in which a column's points are found without a pass over the room."""
    return np.lexsort((room[:, 1], room[:, 2], room[:, 0]))


def _span(values: np.ndarray, center: float, size: float) -> slice:
    """Find the sorted `values` within a window. bisect reads a mapped column in place, which NumPy would copy."""
    reach = size / 2 + _MARGIN
    return slice(bisect_left(values, center - reach), bisect_right(values, center + reach))


def cut_block(room: np.ndarray, rows: np.ndarray, center: np.ndarray) -> np.ndarray:
    """Take the points at `rows`, with the column's centre (x, z) moved to the origin. Heights stay."""
    block = room[rows]
    block[..., [0, 2]] -= center
    return block.astype(np.float32, copy=False)


def find_column(room: np.ndarray, center: np.ndarray, size: float) -> np.ndarray:
    """Find the rows within a column round `center` (x, z)."""
    strip = _span(room[:, 0], center[0], size)
    return strip.start + np.flatnonzero(np.abs(room[strip, 2] - center[1]) <= size / 2)


def sample_block(
    room: np.ndarray, size: float, num_points: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Choose a column round a random point: rows (num_points,) and its centre (x, z).

    A column with at most half of `num_points` is drawn again, but not for ever: a sparse room has no other.
    """
    for _ in range(_MAX_DRAWS):
        center = room[rng.integers(len(room)), [0, 2]]
        members = find_column(room, center, size)
        if len(members) > num_points / 2:
            break
    return np.resize(rng.choice(members, min(num_points, len(members)), replace=False), num_points), center


def _centers(values: np.ndarray, size: float) -> np.ndarray:
    """Place windows over sorted `values`, half a size apart and with the last moved back inside. Give their centres."""
    low, high = float(values[0]), float(values[-1])
    if high - low <= size:
        return np.array([(low + high) / 2])
    cells = np.unique(((values - low) // (size / 2)).astype(np.int64))
    starts = low + size / 2 * np.union1d(cells, (cells - 1).clip(0))
    return np.unique(starts.clip(max=high - size)) + size / 2


def cover_with_blocks(
    room: np.ndarray, size: float, num_points: int, rng: np.random.Generator
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Give the rows (num_points,) and centre (x, z) of blocks that hold every point of every window."""
    across = _centers(np.sort(room[:, 2]), size)
    for x in _centers(room[:, 0], size):
        strip = _span(room[:, 0], x, size)
        along_z = strip.start + np.argsort(room[strip, 2], kind="stable")
        depths = room[along_z, 2]
        for z in across:
            members = rng.permutation(along_z[_span(depths, z, size)])
            for rows in np.resize(members, (-(-len(members) // num_points), num_points)):
                yield rows, np.array([x, z])
