"""A file's points with the further values that a model takes."""

from collections.abc import Sequence

import numpy as np

from pointurrl.errors import InputError
from pointurrl.io.cloud import PointCloud, field_name
from pointurrl.io.las import LAS_SUFFIXES, read_las_field

COLOR, NORMALS = "color", "normals"
SIZE = "object_size"
"""The logarithm of an object's radius in its file's unit. No file holds it: it is filled in once the frame is known"""
_SPELLINGS = dict.fromkeys(("colors", "colour", "colours", "rgb"), COLOR) | {"normal": NORMALS}


def name_feature(name: str) -> str:
    """Give one name to all the spellings of a feature."""
    return _SPELLINGS.get(field_name(name), field_name(name))


def count_channels(names: Sequence[str]) -> int:
    return sum(3 if name in (COLOR, NORMALS) else 1 for name in names)


def stack_features(cloud: PointCloud, names: Sequence[str]) -> np.ndarray:
    """Give the points as (N, 3 + features), with colours from 0 to 1."""
    return np.column_stack([cloud.xyz, *(_get_feature(cloud, name) for name in names)]) if names else cloud.xyz


def _get_feature(cloud: PointCloud, name: str) -> np.ndarray:
    values: np.ndarray | None
    if name == COLOR:
        values = None if cloud.colors is None else cloud.colors / 255
    elif name == SIZE:
        values = np.zeros(len(cloud))
    elif name == NORMALS:
        values = cloud.normals
    elif name not in cloud.fields and cloud.path.suffix.lower() in LAS_SUFFIXES:
        values = read_las_field(cloud, name)
    else:
        values = cloud.fields.get(name)
    # LAS files without colours often have the fields for them.
    is_black = name == COLOR and values is not None and not values.any()
    if values is None or is_black:
        lacking = f"colours{' but black' * is_black}" if name == COLOR else name
        raise InputError(
            f"{cloud.path} has no {lacking} (its fields: {', '.join(cloud.fields) or 'none'}), and this model takes "
            f"that. Train one without it in data.features{' or data.color' * (name == COLOR)}."
        )
    if values.dtype.kind not in "fiub" or not np.isfinite(values).all():
        raise InputError(f"{cloud.path} has words or gaps in its {name}. Fill them, or leave it out of data.features.")
    return values
