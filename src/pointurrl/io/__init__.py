"""Files in and out. Readers import their libraries on use."""

from pointurrl.io.arrays import hdf5_keys, read_hdf5, read_npy, read_pickle
from pointurrl.io.cloud import PointCloud
from pointurrl.io.files import atomic_write, cache_root, download, find_files, write_bytes, write_text
from pointurrl.io.listing import find_point_files
from pointurrl.io.passed_over import PassedOver
from pointurrl.io.points import read_points
from pointurrl.io.text import read_names, read_table, write_csv
from pointurrl.io.writers import write_points

__all__ = [
    "PassedOver",
    "PointCloud",
    "atomic_write",
    "cache_root",
    "download",
    "find_files",
    "find_point_files",
    "hdf5_keys",
    "read_hdf5",
    "read_names",
    "read_npy",
    "read_pickle",
    "read_points",
    "read_table",
    "write_bytes",
    "write_csv",
    "write_points",
    "write_text",
]
