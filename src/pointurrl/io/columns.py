"""Which columns of a table are the coordinates, and which the labels: as the user says, or where there is no doubt."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from pointurrl.errors import InputError, require
from pointurrl.io.cloud import COLORS, LABEL_FIELDS, NORMALS, XYZ, PointCloud, field_name, find_axes, from_columns
from pointurrl.io.values import is_whole

Columns = Sequence[int | str]
"""Those of x, y, z and, if there is a fourth, of the labels. Each is a number from 1, or a name in the header"""
HOW_TO_NAME = "as in --columns 2,3,4 (in Python columns=(2, 3, 4), in training data.columns=[2,3,4])"
# More different values than this are measurements, and not classes.
_MOST_CLASSES = 256
_MOST_COLUMNS = 24
NOT_COORDINATES = frozenset(
    {*COLORS, *NORMALS, *LABEL_FIELDS, "id", "index", "intensity", "time", "timestamp", "row", "speed", "normal"}
    | {"lon", "long", "longitude", "lat", "latitude", "deg", "rad"}
    | {"range", "distance", "r", "azimuth", "az", "el", "theta", "phi", "yaw", "pitch"}
)
"""Words in the names of columns that are not x, y or z"""


def check_columns(columns: Columns | None) -> tuple[int | str, ...] | None:
    """Check the user's choice before any file is read. Text such as "4,5,6" is taken as that list."""
    if columns is None:
        return None
    items = columns.strip("[]()").split(",") if isinstance(columns, str) else list(columns)
    chosen = tuple(int(text) if (text := str(item).strip()).removeprefix("-").isdecimal() else text for item in items)
    are_valid = all(item > 0 if isinstance(item, int) else item for item in chosen)
    expected = "three different names or numbers from 1, for x, y and z, and at most a fourth for labels"
    require(are_valid and len(set(chosen)) == len(chosen) and len(chosen) in (3, 4), "columns", columns, expected)
    return chosen


def locate_columns(path: Path, columns: Columns, header: Sequence[str], width: int) -> list[int]:
    """Give the positions of the user's `columns` in a table `width` wide, whose `header` may be empty."""
    positions = []
    for column in columns:
        if isinstance(column, int):
            found = [column - 1] if column <= width else []
        else:
            found = [at for at, name in enumerate(header) if name.lower() == column.lower()]
            found = found or [at for at, name in enumerate(header) if field_name(name) == field_name(column)]
        if len(found) != 1 or found[0] in positions:
            has = f"the columns {', '.join(header[:12])}" if header else f"{width} columns without names"
            raise InputError(f"{path} has {has}, so {column!r} does not name one. Change --columns or data.columns.")
        positions += found
    return positions


def from_table(
    path: Path, values: Sequence[np.ndarray], header: Sequence[str], columns: Columns | None, is_pts: bool = False
) -> PointCloud:
    """Make a cloud of a table's `values`, one array (N,) a column.

    Args:
        header: The columns' names; empty where the file has none.
        is_pts: The format says that the coordinates come first, and that an odd column after them is the intensity.
    """
    given = list(header) or [f"column{at + 1}" for at in range(len(values))]
    names = list(given)
    numeric = [at for at, column in enumerate(values) if column.dtype.kind in "fiu" and not _is_empty(column)]
    axes: Sequence[int] | None
    if columns:
        axes = locate_columns(path, columns, header, len(values))
    elif header:
        axes = find_axes(header) or _find_three_named_axes(header, numeric)
    else:
        axes = range(3) if is_pts or len(values) == 3 else _find_unnamed_axes(values, numeric)
    if axes is None or any(values[at].dtype.kind not in "fiu" for at in axes[:3]):
        problem = f"no x, y, z coordinates among its columns ({', '.join(header[:12])})"
        problem = problem if header else f"{len(values)} columns without names, and it is unclear which are x, y and z"
        problem = f"words in the columns {', '.join(map(str, columns[:3]))}" if columns else problem
        first_row = " ".join(str(column[0]).removesuffix(".0")[:24] for column in values[:12] if len(column))
        raise InputError(f"{path} has {problem}. Its first row is: {first_row}. Name them, {HOW_TO_NAME}.")
    if not header:
        later = [at for at in range(max(axes[:3]) + 1, len(values)) if at not in axes and not _is_empty(values[at])]
        for at, name in _name_further_columns(values, later, is_pts).items():
            names[at] = name
    cloud = from_columns(path, names, values, axes[:3])
    if len(axes) == 4:
        cloud = replace(cloud, fields={**cloud.fields, "label": values[axes[3]]})
    return replace(cloud, choices=tuple(given)) if not (columns or is_pts) and len(numeric) > 3 else cloud


def _is_empty(column: np.ndarray) -> bool:
    return column.dtype.kind == "f" and bool(np.isnan(column[:1]).all() and np.isnan(column).all())


def _find_three_named_axes(header: Sequence[str], numeric: list[int]) -> list[int] | None:
    """Take a table's only three columns under unusual names, unless those say that they are something else."""
    named = [
        at for at in range(len(header)) if at or header[0] != "column1"
    ]  # R and pandas leave the row number's blank.
    if len(named) != 3 or not set(named) <= set(numeric):
        return None
    words = [set(re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", header[at]).lower())) for at in named]
    axes = [at for axis in XYZ for at, some in zip(named, words, strict=True) if axis in some]
    if any(some & NOT_COORDINATES for some in words) or len(axes) not in (0, 3):
        return None
    return axes or named


def _thinned(column: np.ndarray) -> np.ndarray:
    return column[:: 1 + len(column) // 4096]


def _find_unnamed_axes(values: Sequence[np.ndarray], numeric: list[int]) -> list[int] | None:
    """Take the first three columns of numbers, after any row number, unless another three could as well be meant."""
    if len(numeric) <= 3:
        return numeric if len(numeric) == 3 else None
    if len(numeric) > _MOST_COLUMNS or np.array_equal([column[3:] for column in values], [[0], [0], [0], [1]]):
        return None  # An image, a table of features, or a pose as a 4 x 4 matrix.
    first, second = values[numeric[0]], _thinned(values[numeric[1]])
    is_fractional = [not is_whole(values[at]) for at in numeric]
    if not is_fractional[0] and len(first) > 3 and (first[1:] > first[:-1]).all():
        # A row number; or else, among whole numbers, a coordinate that the rows are sorted by.
        return (
            _find_unnamed_axes(values, numeric[1:]) if all(is_fractional[1:3]) and _ends_axes(values, numeric) else None
        )
    if _are_normals(values, numeric[3:6]):
        return numeric[:3]
    has_rival = any(all(is_fractional[at : at + 3]) for at in range(1, len(numeric) - 2))
    # Times and scan lines never go back. Nor does the x of a grid, but there the y repeats too.
    is_time = len(first) > 8 and (first[1:] >= first[:-1]).all() and len(np.unique(second)) > len(second) / 2
    is_flat = [np.ptp(values[at]) == 0 for at in numeric[:3]]
    is_odd = not (is_fractional[0] and is_fractional[1] and (is_fractional[2] or is_flat[2]))
    return None if has_rival and (is_odd or is_time or _are_normals(values, numeric[:3])) else numeric[:3]


def _ends_axes(values: Sequence[np.ndarray], numeric: list[int]) -> bool:
    """Tell whether the fourth column of numbers could be a height: it has fractions, or is the same throughout."""
    return not is_whole(values[numeric[3]]) or np.ptp(values[numeric[3]]) == 0


def _sample_triple(values: Sequence[np.ndarray], positions: Sequence[int]) -> np.ndarray | None:
    """Give some finite, non-zero rows (3, n) of three columns of numbers."""
    if len(positions) < 3 or any(values[at].dtype.kind not in "fiu" for at in positions):
        return None
    triple = np.stack([_thinned(values[at]) for at in positions], dtype=np.float64)
    return triple[:, np.isfinite(triple).all(axis=0) & triple.any(axis=0)]


def _are_normals(values: Sequence[np.ndarray], positions: Sequence[int]) -> bool:
    triple = _sample_triple(values, positions)
    return triple is not None and triple.size > 0 and np.mean(abs(np.square(triple).sum(axis=0) - 1) < 0.02) > 0.9


def _are_colors(values: Sequence[np.ndarray], positions: Sequence[int]) -> bool:
    triple = _sample_triple(values, positions)
    return triple is not None and bool((triple >= 0).all() and ((triple <= 1).all() or is_whole(triple)))


def _count_classes(column: np.ndarray) -> float:
    """Count the different values of a column of words or whole numbers. Give infinity for any other."""
    return len(np.unique(_thinned(column))) if is_whole(column) else np.inf


def _name_further_columns(values: Sequence[np.ndarray], later: list[int], is_pts: bool) -> dict[int, str]:
    """Name the normals, the colours and the labels among the columns after z, as far as their values show them."""
    names: dict[int, str] = {}
    is_last_a_class = bool(later) and _count_classes(values[later[-1]]) <= min(100, max(16, len(values[0]) / 4))
    # Four columns are a colour and a label, or an intensity and a colour.
    starts_oddly = len(later) == 4 and _are_colors(values, later[1:]) and not _are_normals(values, later[:3])
    is_shifted = starts_oddly and (not is_last_a_class or not _are_colors(values, later[:3]))
    is_shifted = is_shifted or (starts_oddly and values[later[0]].max() > 255 >= values[later[1]].max())
    if (is_pts and len(later) % 3) or is_shifted:
        names[later[0]] = "intensity"
    for start in range(len(later)):
        triple = later[start : start + 3]
        for kind, fits in ((NORMALS, _are_normals), (COLORS, _are_colors)):
            if later[start] not in names and kind[0] not in names.values() and fits(values, triple):
                names |= dict(zip(triple, kind, strict=True))
    candidates = [at for at in later if at not in names and _count_classes(values[at]) <= _MOST_CLASSES]
    if is_last_a_class and not is_pts and candidates == later[-1:]:
        names[later[-1]] = "label"
    return names
