"""The poses that files give their parts."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pointurrl.errors import InputError


def rotation_matrix(path: Path, quaternion: Sequence[float]) -> np.ndarray:
    """Turn a quaternion (x, y, z, w) into a rotation (3, 3). One whose length is not 1 is refused."""
    from scipy.spatial.transform import Rotation

    if not abs(np.linalg.norm(quaternion) - 1) < 0.01:
        values = ", ".join(f"{value:g}" for value in quaternion)
        raise InputError(f"{path} has a pose whose quaternion ({values}) is no rotation. Export the file again.")
    return Rotation.from_quat(quaternion).as_matrix()
