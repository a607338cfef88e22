"""The labels of a file's points, from one of its fields or from a file beside it."""

from pathlib import Path

import numpy as np

from pointurrl.errors import InputError
from pointurrl.io.arrays import read_npy
from pointurrl.io.cloud import PointCloud, as_labels, field_name
from pointurrl.io.points import LABEL_ENDINGS
from pointurrl.io.text import read_names


def find_label_file(path: Path) -> Path | None:
    return next((side for ending in LABEL_ENDINGS if (side := path.with_name(path.stem + ending)).is_file()), None)


def point_labels(cloud: PointCloud, field: str | None, label_file: Path | None) -> np.ndarray:
    """(N,), integers or text. A `field` that is named comes first, then `label_file`, then a field such as "label"."""
    fields = ", ".join(cloud.fields) or "none"
    if field is not None:
        if field_name(field) not in cloud.fields:
            raise InputError(f"{cloud.path} has no field {field}, only: {fields}. Change data.label_field.")
        return as_labels(cloud.fields[field_name(field)], cloud.path)
    if label_file is None:
        if cloud.labels is None:
            raise InputError(
                f"{cloud.path} has no labels (its fields: {fields}). "
                f"Name a field with data.label_field, or list them in {cloud.path.stem}.labels"
            )
        return cloud.labels
    values = read_npy(label_file).ravel() if label_file.suffix == ".npy" else _listed(label_file, cloud.num_rows)
    if len(values) != cloud.num_rows:
        raise InputError(
            f"{label_file} has {len(values):,} labels for the {cloud.num_rows:,} points of {cloud.path.name}. "
            "Give one for each point, or for each vertex of a mesh."
        )
    return as_labels(values if cloud.rows is None else values[cloud.rows], label_file)


def _listed(path: Path, expected: int) -> np.ndarray:
    lines = read_names(path)
    has_header = len(lines) == expected + 1 and lines[0] not in lines[1:]
    values = np.array(lines[has_header:])
    try:
        return values.astype(np.float64)
    except ValueError:
        return values
