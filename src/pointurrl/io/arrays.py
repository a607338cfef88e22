"""NumPy and HDF5 files."""

from pathlib import Path

import numpy as np

from pointurrl.errors import InputError, reading


def read_npy(path: Path) -> np.ndarray:
    with reading(path, "a NumPy array"), path.open("rb") as file:
        return np.lib.format.read_array(file, allow_pickle=False)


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
