"""Telling the tiles of a survey from single objects."""

from contextlib import suppress
from pathlib import Path

import numpy as np

from pointurrl.errors import InputError
from pointurrl.io.cloud import PointCloud
from pointurrl.io.las import LAS_SUFFIXES
from pointurrl.io.listing import find_point_files
from pointurrl.io.points import read_points


def is_tile(cloud: PointCloud) -> bool:
    """Tell whether a cloud is a piece of a survey: in map coordinates or a LAS file, and wide."""
    sample = cloud.xyz[:: 1 + len(cloud) // 4096]
    low, high = np.quantile(sample, [0.01, 0.99], axis=0)
    is_georeferenced = abs(low[:2]).min() > 1e4 or (
        cloud.path.suffix.lower() in LAS_SUFFIXES and cloud.units is not None
    )
    return is_georeferenced and not cloud.is_mesh and (high - low)[:2].max() > 15


def holds_tiles(root: Path) -> bool:
    """Tell whether a folder's first LAS file is a tile."""
    with suppress(InputError, StopIteration):  # Reading the folder for training says what is wrong with it.
        return is_tile(
            read_points(next(path for path in find_point_files(root) if path.suffix.lower() in LAS_SUFFIXES))
        )
    return False
