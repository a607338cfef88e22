"""Files in and out. Readers import their libraries on use."""

from pointurrl.io.arrays import hdf5_keys, read_hdf5, read_npy, read_pickle
from pointurrl.io.files import atomic_write, cache_root, download, find_files, write_bytes, write_text
from pointurrl.io.meshes import sample_mesh
from pointurrl.io.text import read_names, read_table, write_csv

__all__ = [
    "atomic_write",
    "cache_root",
    "download",
    "find_files",
    "hdf5_keys",
    "read_hdf5",
    "read_names",
    "read_npy",
    "read_pickle",
    "read_table",
    "sample_mesh",
    "write_bytes",
    "write_csv",
    "write_text",
]
