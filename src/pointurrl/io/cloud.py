"""A file's points, whatever its format, and which of its fields mean what."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np

from pointurrl.errors import InputError
from pointurrl.io.values import as_labels

MAX_POINTS = 200_000_000
MAX_BYTES = 2**34
Fields = dict[str, np.ndarray]
"""One array (N,) for each named value of the points"""
Units = tuple[float, float, float]
"""The length in metres of one unit of x, of y and of z"""

XYZ, COLORS, NORMALS = ("x", "y", "z"), ("red", "green", "blue"), ("nx", "ny", "nz")
LABEL_FIELDS = ("label", "labels", "class", "segment", "seg", "semantic", "part", "classification")
_AXIS_FORMS = (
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
    "{}cm",
    "{}ft",
)
_OTHER_NAMES = {
    **dict(zip(("easting", "northing", "elevation", "east", "north", "height"), 2 * XYZ, strict=True)),
    **dict(zip(("r", "g", "b", "rf", "gf", "bf"), 2 * COLORS, strict=True)),
    **{f"diffuse{color}": color for color in COLORS},
    **{form.format(axis): f"n{axis}" for axis in XYZ for form in ("normal{}", "normals{}", "{}normal")},
    **{form.format(axis): axis for axis in XYZ for form in _AXIS_FORMS},
    **{f"points{index}": axis for index, axis in enumerate(XYZ)},  # ParaView's
}
# A surface may pass through the origin, but not this many times.
_ZEROS_OF_A_SENSOR = 10


@lru_cache(1024)
def field_name(name: str) -> str:
    """Give one name to all the spellings of a field, such as "x" for "//X", "pos_x" and "X (m)"."""
    # CloudCompare puts "scalar_" before its fields.
    bare = re.sub(r"^scalar_|[(\[].*|[\W_]", "", unicodedata.normalize("NFKC", name).lower())
    return _OTHER_NAMES.get(bare, bare)


@dataclass(frozen=True, eq=False)
class PointCloud:
    """The valid points of a file, or points sampled from its surface. What the file lacks is None."""

    path: Path
    xyz: np.ndarray = field(repr=False)
    """(N, 3), float64, in the file's coordinates"""
    fields: Mapping[str, np.ndarray] = field(repr=False)
    """The points' other values, each (N,), by their names in lower case and without punctuation"""
    num_rows: int
    """How many points or vertices the file has, invalid ones included"""
    rows: np.ndarray | None = field(default=None, repr=False)
    """(N,): the row of each point, or for a mesh its nearest corner. None where all rows are here, in order"""
    is_mesh: bool = False
    columns: tuple[str, ...] = XYZ
    """What the coordinates were taken from: the file's own names, or "column4" and the like"""
    choices: tuple[str, ...] = ()
    """All the columns of a table of more than three, if the coordinates were found without the user's word"""
    vertices: np.ndarray | None = field(default=None, repr=False)
    """(V, 3), of a mesh"""
    units: Units | None = None
    """As the file declares them"""
    dropped: Mapping[str, int] = field(default_factory=dict)
    """How many rows were left out, for each reason"""
    whole: "PointCloud | None" = field(default=None, repr=False)
    """All the file's rows, where some were left out"""

    def __len__(self) -> int:
        return len(self.xyz)

    def without(self, invalid: np.ndarray, reason: str) -> "PointCloud":
        """Leave out the points that are marked in `invalid` (N,), and count them under `reason`."""
        if not invalid.any():
            return self
        kept = np.flatnonzero(~invalid)
        return replace(
            self,
            xyz=self.xyz[kept],
            fields={name: values[kept] for name, values in self.fields.items()},
            rows=kept if self.rows is None else self.rows[kept],
            dropped={**self.dropped, reason: len(self) - len(kept)},
            whole=self if self.whole is None else self.whole,
        )

    def _triple(self, names: Sequence[str]) -> np.ndarray | None:
        if not all(name in self.fields and self.fields[name].dtype.kind in "fiu" for name in names):
            return None
        return np.stack([self.fields[name] for name in names], axis=1)

    @cached_property
    def colors(self) -> np.ndarray | None:
        """(N, 3), uint8."""
        if (colors := self._triple(COLORS)) is None or colors.dtype == np.uint8:
            return colors
        # Where a format declares no range, programs store 0 to 1, 0 to 255 or 0 to 65,535, whatever the type.
        largest = np.nan_to_num(colors, copy=False).max()
        top = 65535 if largest > 255 else 1 if largest <= 1 and colors.dtype.kind == "f" else 255
        return color_bytes(colors, 0, top)

    @cached_property
    def normals(self) -> np.ndarray | None:
        """(N, 3), float32."""
        return None if (normals := self._triple(NORMALS)) is None else normals.astype(np.float32)

    @property
    def label_field(self) -> str | None:
        """The first field with a name such as "label" or "classification"."""
        return next((name for name in LABEL_FIELDS if name in self.fields), None)

    @cached_property
    def labels(self) -> np.ndarray | None:
        """(N,), from `label_field`: integers with -1 for no label, or text with "" for none."""
        return None if self.label_field is None else as_labels(self.fields[self.label_field], self.path)


def color_bytes(colors: np.ndarray, low: float, high: float) -> np.ndarray:
    """Scale colours that run from `low` to `high` to uint8."""
    return ((colors - np.float32(low)) * np.float32(255 / ((high - low) or 1))).round().clip(0, 255).astype(np.uint8)


def find_empty_returns(xyz: np.ndarray) -> np.ndarray:
    """Mark the points of (N, 3) at exactly (0, 0, 0) if there are many: depth cameras put their blind pixels there."""
    zeros = xyz[:, 2] == 0
    zeros[zeros] = ~xyz[zeros].any(axis=1)
    return zeros if _ZEROS_OF_A_SENSOR <= np.count_nonzero(zeros) < len(xyz) else np.zeros_like(zeros)


def find_no_data(xyz: np.ndarray) -> np.ndarray:
    """Mark the points of (N, 3) with a GIS program's value for "no data": -9999 in many rows, or a huge one."""
    if xyz.min(initial=0) > -9999 and xyz.max(initial=0) < 1e30:
        return np.zeros(len(xyz), bool)
    marked = (xyz == -9999).any(axis=1)
    return (np.abs(xyz) >= 1e30).any(axis=1) | (marked & (marked.sum() > max(2, len(xyz) // 100)))


def check_count(path: Path, promised: int, room_for: float = np.inf, items: str = "points") -> None:
    """Refuse a header's count that the file, or memory, cannot hold."""
    if promised > room_for:
        raise InputError(
            f"{path} is cut off: its header promises {promised:,} {items}. Replace it with an intact copy."
        )
    if promised > MAX_POINTS:
        raise InputError(f"{path} has {promised:,} {items}, and the limit is {MAX_POINTS:,}. Split it or thin it out.")


def find_axes(names: Sequence[str]) -> list[int] | None:
    """Find the positions of x, y and z among `names`, unless one is missing or has two candidates."""
    positions = []
    for axis in XYZ:
        spelled = [at for at, name in enumerate(names) if field_name(name) == axis]
        # Plain names first: a "height" beside a "z" is something else.
        found = [at for at in spelled if re.fullmatch(rf"\W*{axis}(\W.*)?", names[at].lower())] or spelled
        if len(found) != 1:
            return None
        positions += found
    return positions


def from_columns(path: Path, names: Sequence[str], values: Sequence[np.ndarray], axes: Sequence[int]) -> PointCloud:
    """Make a cloud of all the rows of a file, whose coordinates are the columns at the positions `axes`."""
    fields: Fields = {}
    for at in sorted(
        set(range(len(names))) - set(axes), key=lambda at: (names[at].lower() != field_name(names[at]), at)
    ):
        spellings = (field_name(names[at]), names[at].lower(), f"column{at + 1}")
        fields[next(name for name in spellings if name and name not in fields and name not in XYZ)] = values[at]
    xyz = np.stack([values[at] for at in axes], axis=1, dtype=np.float64)
    return PointCloud(path, xyz, fields, len(xyz), columns=tuple(names[at] for at in axes))


def from_fields(path: Path, named: Mapping[str, np.ndarray]) -> PointCloud:
    """Make a cloud of all the rows of a file, from its fields as it names them."""
    names, values = list(named), list(named.values())
    if (axes := find_axes(names)) is None or any(values[at].dtype.kind not in "fiu" for at in axes):
        found = ", ".join(map(repr, names[:12]))
        raise InputError(
            f"{path} has no x, y, z coordinates among its fields ({found}). Give three of them those names."
        )
    return from_columns(path, names, values, axes)
