"""NumPy, HDF5 and pickle files."""

import math
import pickle
import zipfile
from pathlib import Path
from typing import IO, Any

import numpy as np

from pointurrl.errors import InputError, reading
from pointurrl.io.cloud import (
    COLORS,
    MAX_BYTES,
    NORMALS,
    XYZ,
    Fields,
    PointCloud,
    check_count,
    from_fields,
    name_columns,
)

_ARRAY_PARTS = (
    "numpy.dtype",
    "numpy.ndarray",
    "numpy._core.multiarray._reconstruct",
    "numpy._core.multiarray.scalar",
    "numpy._core.numeric._frombuffer",
)
# The names that arrays (N, 3) go by in NPZ files.
_POINT_ARRAYS = ("points", "xyz", "coord", "coords", "pos", "positions", "vertices", "pointcloud", "point_cloud")
_TRIPLES = {**dict.fromkeys(("color", "colors", "colours", "rgb"), COLORS), "normal": NORMALS, "normals": NORMALS}


def _read_array(path: Path, file: IO[bytes], size: int) -> np.ndarray:
    """The array in a `file` of `size` bytes. Its header is believed only as far as that."""
    is_first_version = np.lib.format.read_magic(file) == (1, 0)
    read_header = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
    shape, is_transposed, dtype = read_header(file)
    if dtype.hasobject:
        raise InputError(f"{path} holds pickled objects, which are never loaded. Save an array of numbers.")
    if (length := math.prod(shape) * dtype.itemsize) > size - file.tell():
        raise InputError(f"{path} is cut off: its header promises the shape {shape}. Replace it with an intact copy.")
    file.readinto(content := np.empty(length, np.uint8))  # type: ignore[attr-defined]
    return content.view(dtype).reshape(shape, order="F" if is_transposed else "C")


def read_npy(path: Path) -> np.ndarray:
    with reading(path, "a NumPy array"), path.open("rb") as file:
        return _read_array(path, file, path.stat().st_size)


def _fields_of(path: Path, array: np.ndarray) -> Fields:
    if array.dtype.names:
        return {name: array[name].reshape(array.size) for name in array.dtype.names if not array.dtype[name].shape}
    table = array[0] if array.ndim == 3 and len(array) == 1 else array
    if table.ndim != 2 or not 3 <= table.shape[1] <= max(len(table), 16) or table.dtype.kind not in "fiu":
        raise InputError(f"{path} holds {array.dtype} of shape {array.shape}. Save one cloud, as rows of x, y and z.")
    check_count(path, len(table))
    return name_columns(list(table.T))


def read_npy_points(path: Path) -> PointCloud:
    return from_fields(path, _fields_of(path, read_npy(path)))


def read_npz_points(path: Path) -> PointCloud:
    with zipfile.ZipFile(path) as archive:
        members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
        if sum(member.file_size for member in members) > MAX_BYTES:
            raise InputError(
                f"{path} unpacks to more than the limit of {MAX_BYTES >> 30} GiB. Split it or thin it out."
            )
        arrays = {
            member.filename[:-4].lower(): _read_array(path, archive.open(member), member.file_size)
            for member in members
        }
    main = next((name for name in _POINT_ARRAYS if name in arrays), next(iter(arrays)) if len(arrays) == 1 else None)
    if main is None and not set(XYZ) <= set(arrays):
        raise InputError(f"{path} has no x, y, z coordinates among its arrays {list(arrays)[:12]}. Name them points.")
    fields = _fields_of(path, arrays.pop(main)) if main else {axis: arrays.pop(axis).ravel() for axis in XYZ}
    size = len(next(iter(fields.values())))
    for name, array in arrays.items():
        if name in _TRIPLES and array.shape in ((size, 3), (size, 4)):
            fields |= dict(zip(_TRIPLES[name], array.T, strict=False))
        elif array.shape in ((size,), (size, 1)):
            fields[name] = array.ravel()
    return from_fields(path, fields)


class _ArrayUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy.core.", "numpy._core.")  # NumPy 1's name.
        if f"{module}.{name}" not in _ARRAY_PARTS:
            raise pickle.UnpicklingError(f"it holds a {module}.{name}, and only arrays and plain values are loaded")
        return super().find_class(module, name)


def read_pickle(path: Path) -> Any:
    """A pickle of NumPy arrays and plain values. Anything else is refused, so no code in it runs."""
    with reading(path, "pickled arrays"), path.open("rb") as file:
        return _ArrayUnpickler(file).load()


def hdf5_keys(path: Path) -> set[str]:
    import h5py

    with reading(path, "HDF5"), h5py.File(path, "r") as file:
        return set(file)


def read_hdf5(path: Path, *keys: str | tuple[str, ...]) -> list[np.ndarray]:
    """One array for each key, all of the same length. A tuple lists the names that a key goes by."""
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
