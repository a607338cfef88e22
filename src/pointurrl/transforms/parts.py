"""Choosing a voxel size for a scene, and dividing a large one into parts that overlap."""

from collections.abc import Callable, Iterator

import numpy as np

VOXELS_PER_UNIT = 32
"""A scene is scaled so that this many of its smallest voxels make the model's unit"""
WINDOW = 2.0
"""In that unit, the width of a training crop"""
# A part is made of cells one unit wide, and is seen with a margin of one cell.
_MOST_POINTS, _MOST_CELLS_ACROSS, _ROWS_AT_ONCE = 2**20, 32, 2**18


def choose_voxel_size(xyz: np.ndarray, unit: float | None) -> float:
    """Choose a voxel size, in the scene's (N, 3) own unit, that holds some nine points of a surface.

    Args:
        unit: In metres, if it is known. Voxels then stay near the size of what they are to tell apart.
    """
    from scipy.spatial import KDTree

    # In a large scene, slabs round a few random places have the spacing of all.
    if len(xyz) > 2**19:
        along = xyz[:, 0]
        reach = np.subtract(*np.quantile(along[:: 1 + len(along) // 4096], [0.75, 0.25])) * 2**18 / len(xyz)
        sample = xyz[abs(along - np.median(along[:: 1 + len(along) // 4096])) <= reach]
    else:
        sample = xyz
    distances = KDTree(sample, balanced_tree=False).query(sample[:: 1 + len(sample) // 2048], [min(17, len(sample))])[0]
    spacing = float(np.quantile(distances, 0.4)) * (np.pi / 16) ** 0.5
    low, high = np.quantile(xyz[:: 1 + len(xyz) // 4096], [0.01, 0.99], axis=0)
    metre, size = 1 / (unit or np.nan), 2.5 * spacing
    # A dense scan of a long street still needs voxels that see a whole car, and a sparse one some that see a roof.
    size = max(size, np.fmin((high - low).max() / 300, np.fmax(0.25 * metre, 0) or 4 * size))
    size = np.fmin(size, np.maximum(metre, spacing))
    return float(f"{size or 1:.2g}")


def divide_into_parts(count: int, locate: Callable[[slice], np.ndarray]) -> list[Callable[[], tuple[np.ndarray, int]]]:
    """Divide a scene of `count` points into parts, in time and memory that are linear in it.

    Args:
        locate: Gives some rows' coordinates (n, 3) in the model's frame.

    Returns:
        For each part, a function that gives the rows to look at and how many of the first are the part's own.
    """
    keys = np.empty(count, np.int64)
    for start in range(0, count, _ROWS_AT_ONCE):
        x, _, z = (
            (np.floor(locate(rows := slice(start, start + _ROWS_AT_ONCE))[:, :3]).clip(-(2**15), 2**15 - 1) + 2**15)
            .astype(np.int64)
            .T
        )
        keys[rows] = (x << 16 | z) << 30 | np.arange(start, start + len(x))
    keys.sort()  # Several times faster than argsort, so each row's number rides in the low bits.
    order = (keys & (2**30 - 1)).astype(np.int32)
    keys >>= 30
    bounds = np.concatenate([[0], np.flatnonzero(keys[1:] != keys[:-1]) + 1, [count]])
    cells = np.stack(np.divmod(keys[bounds[:-1]], 2**16), axis=1)

    def plan(own: np.ndarray) -> Callable[[], tuple[np.ndarray, int]]:
        low, high = cells[own].min(axis=0) - 1, cells[own].max(axis=0) + 1
        margin = np.setdiff1d(np.flatnonzero(((cells >= low) & (cells <= high)).all(axis=1)), own)
        size = int(np.diff(bounds)[own].sum())
        return lambda: (np.concatenate([order[bounds[at] : bounds[at + 1]] for at in (*own, *margin)]), size)

    return list(map(plan, _halve(np.arange(len(cells)), cells, np.diff(bounds))))


def _halve(some: np.ndarray, cells: np.ndarray, sizes: np.ndarray) -> Iterator[np.ndarray]:
    """Halve a set of cells along its longer side, until each set is small enough."""
    extent = np.ptp(cells[some], axis=0)
    if len(some) == 1 or (sizes[some].sum() <= _MOST_POINTS and extent.max() < _MOST_CELLS_ACROSS):
        yield some
        return
    along = cells[some, extent.argmax()]
    is_first = along <= (along.min() + along.max()) // 2
    yield from _halve(some[is_first], cells, sizes)
    yield from _halve(some[~is_first], cells, sizes)
