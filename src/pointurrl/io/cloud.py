"""A file's points, whatever its format, and which of its fields mean what."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np

from pointurrl.errors import InputError

MAX_POINTS = 200_000_000
MAX_BYTES = 2**34
Fields = dict[str, np.ndarray]
"""One array (N,) for each named value of the points"""

XYZ, COLORS, NORMALS = ("x", "y", "z"), ("red", "green", "blue"), ("nx", "ny", "nz")
_LABELS = ("label", "labels", "class", "segment", "seg", "semantic", "part", "classification")
_OTHER_NAMES = {
    **dict(zip(("easting", "northing", "elevation", "east", "north", "height"), 2 * XYZ, strict=True)),
    **dict(zip(("r", "g", "b", "rf", "gf", "bf"), 2 * COLORS, strict=True)),
    **{f"diffuse{color}": color for color in COLORS},
    **{form.format(axis): f"n{axis}" for axis in XYZ for form in ("normal{}", "normals{}", "{}normal")},
    **{
        form.format(axis): axis
        for axis in XYZ
        for form in (
            "p{}",
            "pos{}",
            "position{}",
            "point{}",
            "coord{}",
            "{}pos",
            "{}coord",
            "{}coordinate",
            "{}m",
            "{}mm",
        )
    },
    **{f"points{index}": axis for index, axis in enumerate(XYZ)},  # ParaView's
}

KNOWN_NAMES = frozenset({*XYZ, *COLORS, *NORMALS, *_LABELS, "id", "index", "intensity", "time", "lon", "lat", "alt"})


@lru_cache(1024)
def field_name(name: str) -> str:
    """One name for all the spellings of a field, such as "x" for "//X", "pos_x" and "X (m)"."""
    bare = re.sub(r"^scalar_|[(\[].*|[\W_]", "", name.lower())  # CloudCompare puts "scalar_" before its fields.
    return _OTHER_NAMES.get(bare, bare)


@dataclass(frozen=True, eq=False)
class PointCloud:
    """The finite points of a file, or points sampled from its surface. What the file lacks is None."""

    path: Path
    xyz: np.ndarray = field(repr=False)
    """(N, 3), float64, in the file's coordinates"""
    fields: Mapping[str, np.ndarray] = field(repr=False)
    """The points' other values, each (N,), by their names in lower case and without punctuation"""
    num_rows: int
    """How many points or vertices the file has, non-finite ones included"""
    rows: np.ndarray | None = field(default=None, repr=False)
    """(N,): the row of each point, or for a mesh its nearest corner. None where all rows are here, in order"""
    is_mesh: bool = False

    def __len__(self) -> int:
        return len(self.xyz)

    def _triple(self, names: Sequence[str]) -> np.ndarray | None:
        if not all(name in self.fields and self.fields[name].dtype.kind in "fiu" for name in names):
            return None
        return np.stack([self.fields[name] for name in names], axis=1)

    @cached_property
    def colors(self) -> np.ndarray | None:
        """(N, 3), uint8."""
        if (colors := self._triple(COLORS)) is None or colors.dtype == np.uint8:
            return colors
        # Programs store 0 to 1, 0 to 255 or 0 to 65,535, whatever the type.
        largest = np.nan_to_num(colors, copy=False).max()
        scale = 1 / 257 if largest > 255 else 255 if largest <= 1 and colors.dtype.kind == "f" else 1
        return (colors * np.float32(scale)).round().clip(0, 255).astype(np.uint8)

    def as_array(self, with_colors: bool) -> np.ndarray:
        """(N, 3), or (N, 6) with colours from 0 to 1."""
        if not with_colors:
            return self.xyz
        if self.colors is None:
            raise InputError(f"{self.path} has no colours, which this model takes. Train one with data.color=false.")
        return np.hstack([self.xyz, self.colors / 255])

    @cached_property
    def normals(self) -> np.ndarray | None:
        """(N, 3), float32."""
        return None if (normals := self._triple(NORMALS)) is None else normals.astype(np.float32)

    @cached_property
    def labels(self) -> np.ndarray | None:
        """(N,), integers or text, from the first field with a name such as "label" or "classification"."""
        return next((as_labels(self.fields[name], self.path) for name in _LABELS if name in self.fields), None)


def as_labels(values: np.ndarray, path: Path) -> np.ndarray:
    """Whole numbers as int64, with -1 for an empty cell, or else text."""
    if values.dtype.kind in "OSU":
        return np.char.strip(values.astype(str))
    values = np.nan_to_num(values, nan=-1)
    if values.dtype.kind == "f" and (fractional := values != values.round()).any():
        raise InputError(f"{path} has the label {values[fractional][0]:g}. Labels must be whole numbers or names.")
    return values.astype(np.int64)


def check_count(path: Path, promised: int, room_for: float = np.inf, items: str = "points") -> None:
    """Refuse a header's count that the file, or memory, cannot hold."""
    if promised > room_for:
        raise InputError(
            f"{path} is cut off: its header promises {promised:,} {items}. Replace it with an intact copy."
        )
    if promised > MAX_POINTS:
        raise InputError(f"{path} has {promised:,} {items}, and the limit is {MAX_POINTS:,}. Split it or thin it out.")


def from_fields(path: Path, named: Mapping[str, np.ndarray]) -> PointCloud:
    """All the rows of a file, from its fields as it names them."""
    fields: Fields = {}
    # Exact names first: a "height" beside a "z" is something else.
    for name in sorted(named, key=lambda name: name.lower() != field_name(name)):
        fields.setdefault(name.lower() if field_name(name) in fields else field_name(name), named[name])
    if not all(axis in fields and fields[axis].dtype.kind in "fiu" for axis in XYZ):
        found = ", ".join(map(repr, list(named)[:12]))
        raise InputError(
            f"{path} has no x, y, z coordinates among its fields ({found}). Give three of them those names."
        )
    xyz = np.stack([fields.pop(axis) for axis in XYZ], axis=1, dtype=np.float64)
    return PointCloud(path, xyz, fields, len(xyz))


def name_columns(columns: Sequence[np.ndarray], has_intensity: bool = False) -> Fields:
    """Names for columns without a header. The first three numbers are x, y, z, and the rest are known by their values.

    Args:
        has_intensity: An odd column after z is the intensity, as in PTS files, and not a label.
    """
    names = [f"column{index + 1}" for index in range(len(columns))]
    numeric = [index for index, column in enumerate(columns) if column.dtype.kind in "fiu"]
    if len(numeric) > 3 and _is_row_number(columns[numeric[0]]):
        numeric.pop(0)
    for index, axis in zip(numeric, XYZ, strict=False):
        names[index] = axis
    rest = numeric[3:]
    # Four columns are a colour and a label, or an intensity and a colour. Labels are few, and colours at most 255.
    has_intensity |= len(rest) == 4 and (
        len(np.unique(columns[rest[3]][:: 1 + len(columns[0]) // 4096])) > 100
        or (not 0 <= columns[rest[0]].min() <= columns[rest[0]].max() <= 255 and 1 < columns[rest[1]].max() <= 255)
    )
    if has_intensity and len(rest) % 3:
        names[rest.pop(0)] = "intensity"
    while len(rest) >= 3:
        triple = np.stack([columns[index][:: 1 + len(columns[0]) // 256] for index in rest[:3]]).astype(np.float64)
        triple = triple[:, np.isfinite(triple).all(axis=0) & triple.any(axis=0)]
        are_normals = np.allclose(np.square(triple).sum(axis=0), 1, atol=0.02) and "nx" not in names
        are_colors = (triple >= 0).all() and ((triple <= 1).all() or _is_whole(triple)) and "red" not in names
        for name in NORMALS if are_normals else COLORS if are_colors else [names[rest[0]]]:
            names[rest.pop(0)] = name
    last = len(columns) - 1
    if not has_intensity and (
        (last not in numeric and columns[last].astype(bool).any()) or (last in rest and _is_whole(columns[last]))
    ):
        names[last] = "label"
    return dict(zip(names, columns, strict=True))


def _is_whole(values: np.ndarray) -> bool:
    return bool((values == values.round()).all())


def _is_row_number(column: np.ndarray) -> bool:
    return len(column) > 3 and column[1] > column[0] and _is_whole(column) and bool((column[1:] > column[:-1]).all())
