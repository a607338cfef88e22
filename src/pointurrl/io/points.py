"""Reading the points of any supported file."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from pointurrl.errors import InputError, reading, require_positive
from pointurrl.io.arrays import list_scene_fields, read_npy_points, read_npz_points
from pointurrl.io.cloud import COLORS, MAX_BYTES, NORMALS, PointCloud, field_name, find_empty_returns, find_no_data
from pointurrl.io.columns import Columns, check_columns, locate_columns
from pointurrl.io.delimited import read_delimited
from pointurrl.io.e57 import read_e57
from pointurrl.io.gltf import list_buffers, read_gltf
from pointurrl.io.las import LAS_SUFFIXES, read_las
from pointurrl.io.meshes import read_obj, read_off, read_stl
from pointurrl.io.pcd import read_pcd
from pointurrl.io.ply import read_ply
from pointurrl.io.surface import Mesh, sample_surface, triangulate
from pointurrl.io.units import check_not_degrees

MESH_POINTS = 8192
NOT_FINITE = "without finite coordinates"
TEXT_SUFFIXES = (".xyz", ".pts", ".csv", ".tsv", ".txt", ".asc", ".xyzn", ".xyzrgb")
# The formats that say themselves which values are the coordinates.
_READERS: dict[str, Callable[[Path], PointCloud | Mesh]] = {
    ".ply": read_ply,
    ".pcd": read_pcd,
    ".off": read_off,
    ".obj": read_obj,
    ".stl": read_stl,
    **dict.fromkeys((".glb", ".gltf"), read_gltf),
    **dict.fromkeys(LAS_SUFFIXES, read_las),
    ".e57": read_e57,
}
_TABLE_READERS: dict[str, Callable[[Path, Columns | None], PointCloud | Mesh]] = {
    ".npy": read_npy_points,
    ".npz": read_npz_points,
    **dict.fromkeys(TEXT_SUFFIXES, read_delimited),
}
SUFFIXES = (*_READERS, *_TABLE_READERS)


def read_points(
    path: str | os.PathLike[str], num_points: int | None = None, seed: int = 0, *, columns: Columns | None = None
) -> PointCloud:
    """Read the valid points of a file, with any colours, normals and labels. Its suffix says its format.

    Args:
        num_points, seed: Of the sample of a mesh. By default it has 8,192 points, or as many as the mesh has vertices.
        columns: Those of x, y and z in a table, and optionally of its labels: numbers from 1, or names.
    """
    path, columns = Path(path).expanduser(), check_columns(columns)
    require_positive(num_points=1 if num_points is None else num_points)
    suffix = _check_file(path)
    check_takes_columns([path], columns)
    with reading(path, suffix[1:].upper()), np.errstate(invalid="ignore", over="ignore"):
        found = _TABLE_READERS[suffix](path, columns) if suffix in _TABLE_READERS else _READERS[suffix](path)
        if isinstance(found, tuple):
            return sample_surface(found[0], triangulate(*found), num_points or max(MESH_POINTS, len(found[0])), seed)
        cloud = (
            found if np.isfinite(found.xyz.sum()) else found.without(~np.isfinite(found.xyz).all(axis=1), NOT_FINITE)
        )
        cloud = cloud.without(find_no_data(cloud.xyz), "with a value that means no data")
        cloud = cloud.without(find_empty_returns(cloud.xyz), "at (0, 0, 0), where a sensor saw nothing")
    if len(cloud) == 0:
        kind = (
            " that are finite" if NOT_FINITE in cloud.dropped else "".join(f" but those {why}" for why in cloud.dropped)
        )
        raise InputError(f"{path} has no points{kind}. Replace it or leave it out.")
    if cloud.units is None:
        check_not_degrees(path, cloud.xyz)
    return cloud


def _check_file(path: Path) -> str:
    """Refuse what cannot be a file of points, without opening it. Give its suffix."""
    try:
        size = path.stat().st_size
    except OSError as error:
        raise InputError(f"{path} cannot be opened: {error.strerror}. Check the path.") from error
    if not path.is_file():
        raise InputError(f"{path} is not a file. Give one of its files; in Python, find_point_files lists them.")
    if path.suffix.lower() not in SUFFIXES:
        raise InputError(f"{path} has an unknown suffix. Convert it to one of: {' '.join(SUFFIXES)}")
    if size == 0:
        raise InputError(f"{path} is empty: it has no points. Replace it or leave it out.")
    if size > MAX_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_BYTES >> 30} GiB. Split it or thin it out.")
    return path.suffix.lower()


def is_table(path: Path) -> bool:
    return path.suffix.lower() in _TABLE_READERS


def check_takes_columns(files: Sequence[Path], columns: Columns | None) -> None:
    """Refuse a choice of columns where none of the files is a table."""
    if columns is not None and not any(map(is_table, files)):
        raise InputError(
            f"Columns are chosen only in text and NumPy files, and {files[0]} names its coordinates itself. "
            "Leave --columns or data.columns out."
        )


def read_one_of_many(path: Path, columns: Columns | None, num_points: int | None = None) -> PointCloud:
    """Read a file of a collection, whose choice of `columns` holds for its tables and for no other format."""
    return read_points(path, num_points, columns=columns if is_table(path) else None)


def check_unguessed(cloud: PointCloud, earlier: Columns | None, subject: str) -> None:
    """Refuse a table whose columns were taken by default, where the user has chosen others for such files."""
    if not (earlier and cloud.choices):
        return
    try:
        chosen = tuple(
            cloud.choices[at] for at in locate_columns(cloud.path, earlier[:3], cloud.choices, len(cloud.choices))
        )
    except InputError:  # A table of another kind, which is in doubt only if it has no names either.
        chosen = () if cloud.columns[0].startswith("column") else cloud.columns
    if chosen != cloud.columns and not set(map(field_name, chosen)) & {*COLORS, *NORMALS}:
        raise InputError(
            f"{cloud.path} has more than three columns, and {subject} with the columns {','.join(map(str, earlier))}. "
            "Say which are x, y and z here, with --columns (in Python columns=, in training data.columns)."
        )


def list_parts(path: Path) -> list[Path]:
    """List `path` and the other files that reading it opens."""
    return [path, *(list_buffers(path) if path.suffix.lower() == ".gltf" else list_scene_fields(path))]
