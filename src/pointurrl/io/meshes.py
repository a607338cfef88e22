"""Points from the surface of a mesh."""

from pathlib import Path

import numpy as np

from pointurrl.errors import InputError, reading


def sample_mesh(path: Path, count: int, seed: int = 0) -> np.ndarray:
    """`count` points (count, 3) spread by area, as float64 in the file's coordinates."""
    import trimesh

    with reading(path, "a mesh"):
        mesh = trimesh.load_mesh(path, process=False, skip_materials=True)
        if not mesh.area > 0:
            raise InputError(f"{path} has no surface to sample. Replace it with a mesh that has faces.")
        return np.asarray(trimesh.sample.sample_surface(mesh, count, seed=seed)[0])
