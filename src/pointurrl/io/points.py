"""Any supported file -> its points."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from pointurrl.errors import InputError, reading, require_positive
from pointurrl.io.arrays import read_npy_points, read_npz_points
from pointurrl.io.cloud import MAX_BYTES, PointCloud
from pointurrl.io.delimited import read_delimited
from pointurrl.io.meshes import read_mesh, read_off, sample_surface
from pointurrl.io.outputs import is_table_of_ours
from pointurrl.io.ply import read_ply
from pointurrl.io.scans import read_e57, read_las, read_pcd

Sources = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
MESH_POINTS = 8192
_READERS: dict[str, Callable[[Path], PointCloud | tuple[PointCloud, np.ndarray | None]]] = {
    ".ply": read_ply,
    ".pcd": read_pcd,
    ".off": read_off,
    **dict.fromkeys((".obj", ".stl", ".glb"), read_mesh),
    **dict.fromkeys((".las", ".laz"), read_las),
    ".e57": read_e57,
    ".npy": read_npy_points,
    ".npz": read_npz_points,
    **dict.fromkeys((".xyz", ".pts", ".csv", ".tsv", ".txt", ".asc", ".xyzn", ".xyzrgb"), read_delimited),
}
LABEL_ENDINGS = (".labels", ".seg", *(f"{mark}labels{suffix}" for mark in "._" for suffix in (".txt", ".npy")))
"""Of the files that label another's points: scan.labels beside scan.ply"""
_NOT_DATA = re.compile(r"(readme|licen[cs]e|copying|changelog|notes?|classes|metadata)([\W_].*)?\.(txt|csv|tsv)")


def read_points(path: str | os.PathLike[str], num_points: int | None = None, seed: int = 0) -> PointCloud:
    """The finite points of a file, with any colours, normals and labels. Its suffix says its format.

    Args:
        num_points, seed: Of the sample of a mesh. By default it has 8,192 points, or as many as the mesh has vertices.
    """
    path = Path(path).expanduser()
    require_positive(num_points=1 if num_points is None else num_points)
    try:
        size = path.stat().st_size
    except OSError as error:
        raise InputError(f"{path} cannot be opened: {error.strerror}. Check the path.") from error
    if not path.is_file():
        raise InputError(f"{path} is not a file. Give one of its files; in Python, find_point_files lists them.")
    if (read := _READERS.get(path.suffix.lower())) is None:
        raise InputError(f"{path} has an unknown suffix. Convert it to one of: {' '.join(_READERS)}")
    if size == 0:
        raise InputError(f"{path} is empty: it has no points. Replace it or leave it out.")
    if size > MAX_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_BYTES >> 30} GiB. Split it or thin it out.")
    with reading(path, path.suffix[1:].upper()), np.errstate(invalid="ignore", over="ignore"):
        found = read(path)
        cloud, triangles = found if isinstance(found, tuple) else (found, None)
        if triangles is not None:
            return sample_surface(cloud, triangles, num_points or max(MESH_POINTS, len(cloud)), seed)
        if not np.isfinite(cloud.xyz.sum()):
            rows = np.flatnonzero(np.isfinite(cloud.xyz).all(axis=1))
            fields = {name: values[rows] for name, values in cloud.fields.items()}
            cloud = replace(cloud, xyz=cloud.xyz[rows], fields=fields, rows=rows)
    if len(cloud) == 0:
        raise InputError(
            f"{path} has no points{' that are finite' if cloud.num_rows else ''}. Replace it or leave it out."
        )
    return cloud


def as_paths(sources: Sources) -> list[Path]:
    return [Path(source).expanduser() for source in ([sources] if isinstance(sources, str | os.PathLike) else sources)]


def find_point_files(sources: Sources) -> list[Path]:
    """The given files, and in the place of each folder the point files in and below it, sorted.

    A folder's hidden files, read-me files, files of labels, and our indexes and tables of predictions
    are passed over.
    """
    found: list[Path] = []
    paths = as_paths(sources)
    for path in paths:
        found += _walk(path, frozenset()) if path.is_dir() else [path]
    if paths and not found:
        raise InputError(f"{paths[0]} holds no point files. These suffixes are read: {' '.join(_READERS)}")
    return list(dict.fromkeys(found))


def _walk(folder: Path, above: frozenset[Path]) -> Iterator[Path]:
    if (real := folder.resolve()) in above:  # A link back up the tree.
        return
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError:
        yield folder  # To be reported like a file that cannot be read.
        return
    if {"config.yaml", "last.ckpt"} <= {entry.name for entry in entries}:  # A run's folder, with its CSV logs.
        return
    for entry in entries:
        name, path = entry.name.lower(), folder / entry.name
        if name.startswith((".", "__macosx", "lost+found")):
            continue
        if entry.is_dir():
            yield from _walk(path, above | {real})
        elif path.suffix.lower() in _READERS and not (name.endswith(LABEL_ENDINGS) or _NOT_DATA.fullmatch(name)):
            yield from () if is_table_of_ours(path) else [path]
