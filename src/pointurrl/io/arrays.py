"""NumPy, HDF5 and pickle files."""

import math
import pickle
import re
import zipfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np

from pointurrl.errors import InputError, reading
from pointurrl.io.cloud import COLORS, MAX_BYTES, NORMALS, PointCloud, check_count, field_name
from pointurrl.io.columns import Columns, from_table

_ARRAY_PARTS = (
    "numpy.dtype",
    "numpy.ndarray",
    "numpy._core.multiarray._reconstruct",
    "numpy._core.multiarray.scalar",
    "numpy._core.numeric._frombuffer",
)
# The names that arrays go by in NPZ files.
_POINT_ARRAYS = ("points", "xyz", "coord", "coords", "pos", "positions", "vertices", "pointcloud", "point_cloud")
_FACE_ARRAYS = ("faces", "face", "triangles", "tris", "f", "indices")
_TRIPLES = {**dict.fromkeys(("color", "colors", "colours", "rgb"), COLORS), "normal": NORMALS, "normals": NORMALS}
SCENE_FILE = "coord.npy"
"""In Pointcept's layout a scene is a folder, with this file and one for each further field"""
SCENE_FIELD = re.compile(r"(colou?rs?|rgb|normals?|segment\d*|instance|labels?|strength|intensity|superpoint)\.npy")


def _read_array(path: Path, file: IO[bytes], size: int, holds_points: bool) -> np.ndarray:
    """Read the array in a `file` of `size` bytes. Its header is believed only as far as that."""
    is_first_version = np.lib.format.read_magic(file) == (1, 0)
    read_header = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
    shape, is_transposed, dtype = read_header(file)
    if dtype.hasobject:
        raise InputError(f"{path} holds pickled objects, which are never loaded. Save an array of numbers.")
    if (length := math.prod(shape) * dtype.itemsize) > size - file.tell():
        raise InputError(f"{path} is cut off: its header promises the shape {shape}. Replace it with an intact copy.")
    if holds_points:
        check_count(path, math.prod(shape if dtype.names else shape[:-1] or shape))
    file.readinto(content := np.empty(length, np.uint8))  # type: ignore[attr-defined]
    return content.view(dtype).reshape(shape, order="F" if is_transposed else "C")


def read_npy(path: Path, holds_points: bool = False) -> np.ndarray:
    """Read an array. One that `holds_points` is refused from its header if it has too many."""
    with reading(path, "a NumPy array"), path.open("rb") as file:
        return _read_array(path, file, path.stat().st_size, holds_points)


def _from_array(path: Path, array: np.ndarray, columns: Columns | None) -> PointCloud:
    if array.dtype.names:
        names = [name for name in array.dtype.names if not array.dtype[name].shape]
        return from_table(path, [array[name].reshape(array.size) for name in names], names, columns)
    table = array[0] if array.ndim == 3 and len(array) == 1 else array
    if table.ndim != 2 or not 3 <= table.shape[1] <= max(len(table), 16) or table.dtype.kind not in "fiu":
        raise InputError(f"{path} holds {array.dtype} of shape {array.shape}. Save one cloud, as rows of x, y and z.")
    return from_table(path, list(table.T), (), columns)


def _with_fields(cloud: PointCloud, arrays: Mapping[str, np.ndarray]) -> PointCloud:
    """Add those of `arrays` that have a value, a colour or a normal for each point."""
    fields, size = dict(cloud.fields), len(cloud)
    for name, array in arrays.items():
        if name in _TRIPLES and array.shape in ((size, 3), (size, 4)):
            fields |= dict(zip(_TRIPLES[name], array.T, strict=False))
        elif array.shape in ((size,), (size, 1)):
            fields[field_name(name)] = array.ravel()
    return replace(cloud, fields=fields)


def list_scene_fields(path: Path) -> list[Path]:
    """List the files that hold the further fields of a `SCENE_FILE`. Any other file has none."""
    if path.name.lower() != SCENE_FILE:
        return []
    return sorted(other for other in path.parent.glob("*") if SCENE_FIELD.fullmatch(other.name.lower()))


def read_npy_points(path: Path, columns: Columns | None = None) -> PointCloud:
    cloud = _from_array(path, read_npy(path, holds_points=True), columns)
    arrays = {other.stem.lower(): read_npy(other, holds_points=True) for other in list_scene_fields(path)}
    for name, array in arrays.items():
        if array.shape[:1] != (len(cloud),):
            raise InputError(
                f"{path} has {len(cloud):,} points, but {name}.npy beside it has not. Replace one of them."
            )
    return _with_fields(cloud, arrays)


def _are_faces(name: str, array: np.ndarray, main: str | None) -> bool:
    """Tell faces from other arrays of such a name, as "f" may be features and "indices" a selection."""
    if name in ("f", "indices"):
        return array.dtype.kind in "iu" and array.ndim == 2 and (main == "vertices" or name == "f")
    return array.ndim == 2 or name in ("faces", "triangles")


def read_npz_points(path: Path, columns: Columns | None = None) -> PointCloud | tuple[PointCloud, np.ndarray]:
    """Read the points of an archive of arrays, with its polygons (F, corners) if it has any."""
    with zipfile.ZipFile(path) as archive:
        members = {one.filename[:-4].lower(): one for one in archive.infolist() if one.filename.endswith(".npy")}
        if sum(member.file_size for member in members.values()) > MAX_BYTES:
            raise InputError(
                f"{path} unpacks to more than the limit of {MAX_BYTES >> 30} GiB. Split it or thin it out."
            )
        arrays = {name: _read_array(path, archive.open(one), one.file_size, True) for name, one in members.items()}
    main = next((name for name in _POINT_ARRAYS if name in arrays), next(iter(arrays)) if len(arrays) == 1 else None)
    if main is not None:
        cloud = _from_array(path, arrays.pop(main), columns)
    else:
        axes = [str(name).lower() for name in columns or "xyz"]
        if not set(axes) <= set(arrays):
            raise InputError(
                f"{path} has no x, y, z coordinates among its arrays {list(arrays)[:12]}. Name them points."
            )
        cloud = from_table(path, [arrays.pop(axis).ravel() for axis in axes], axes, columns)
    faces = next(
        (arrays[name] for name in _FACE_ARRAYS if name in arrays and _are_faces(name, arrays[name], main)), None
    )
    cloud = _with_fields(cloud, arrays)
    if faces is None or faces.size == 0:
        return cloud
    faces = faces.reshape(-1, 3) if faces.ndim == 1 else faces
    return cloud, (faces.T if len(faces) == 3 and faces.shape[1] > 4 else faces)  # PyTorch Geometric's are (3, F).


class _ArrayUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy.core.", "numpy._core.")  # NumPy 1's name.
        if f"{module}.{name}" not in _ARRAY_PARTS:
            raise pickle.UnpicklingError(f"it holds a {module}.{name}, and only arrays and plain values are loaded")
        return super().find_class(module, name)


def read_pickle(path: Path) -> Any:
    """Read a pickle of NumPy arrays and plain values. Anything else is refused, so no code in it runs."""
    with reading(path, "pickled arrays"), path.open("rb") as file:
        return _ArrayUnpickler(file).load()


def hdf5_keys(path: Path) -> set[str]:
    import h5py

    with reading(path, "HDF5"), h5py.File(path, "r") as file:
        return set(file)


def read_hdf5(path: Path, *keys: str | tuple[str, ...]) -> list[np.ndarray]:
    """Read one array for each key, all of the same length. A tuple lists the names that a key goes by."""
    import h5py

    with reading(path, "HDF5"), h5py.File(path, "r") as file:
        arrays = []
        for key in keys:
            names = (key,) if isinstance(key, str) else key
            present = [name for name in names if name in file]
            if not present:
                raise InputError(f"{path} has no array {' or '.join(names)}, only {sorted(file)}. Check the dataset.")
            arrays.append(file[present[0]][:])
    if len({len(array) for array in arrays}) > 1:
        raise InputError(f"{path} has arrays of different lengths, {list(map(len, arrays))}. Replace the file.")
    return arrays
