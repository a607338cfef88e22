"""Points from the surface of a mesh."""

import re
from pathlib import Path

import numpy as np

from pointurrl.errors import InputError, reading


def sample_mesh(path: Path, count: int, seed: int = 0) -> np.ndarray:
    """`count` points (count, 3) spread by area, as float64 in the file's coordinates."""
    import trimesh

    with reading(path, "a mesh"):
        mesh = trimesh.load_mesh(path, process=False, skip_materials=True)
        if path.suffix.lower() == ".off" and len(mesh.faces) < (promised := _off_face_count(path)):
            raise InputError(f"{path} is cut off: it has {len(mesh.faces)} of {promised} faces. Replace it.")
        if not mesh.area > 0:
            raise InputError(f"{path} has no surface to sample. Replace it with a mesh that has faces.")
        return np.asarray(trimesh.sample.sample_surface(mesh, count, seed=seed)[0])


def _off_face_count(path: Path) -> int:
    """What the header promises. trimesh takes as many faces as it finds."""
    with path.open("rb") as file:
        header = re.search(rb"OFF\s*\d+\s+(\d+)", re.sub(rb"#.*", b"", file.read(4096)))
    return int(header[1]) if header else 0
