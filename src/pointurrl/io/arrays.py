"""NumPy, HDF5 and pickle files."""

import pickle
from pathlib import Path
from typing import Any

import numpy as np

from pointurrl.errors import InputError, reading

_ARRAY_PARTS = (
    "numpy.dtype",
    "numpy.ndarray",
    "numpy._core.multiarray._reconstruct",
    "numpy._core.multiarray.scalar",
    "numpy._core.numeric._frombuffer",
)


def read_npy(path: Path) -> np.ndarray:
    with reading(path, "a NumPy array"), path.open("rb") as file:
        return np.lib.format.read_array(file, allow_pickle=False)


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
