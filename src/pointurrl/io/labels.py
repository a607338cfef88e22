"""The true labels of a file's points, from one of its fields or from a file beside it."""

from pathlib import Path

import numpy as np

from pointurrl.errors import InputError, reading
from pointurrl.io.arrays import read_npy
from pointurrl.io.cloud import LABEL_FIELDS, PointCloud, field_name
from pointurrl.io.las import LAS_SUFFIXES
from pointurrl.io.results import is_result
from pointurrl.io.values import as_labels

LABEL_ENDINGS = (".labels", ".seg", *(f"{mark}labels{suffix}" for mark in "._" for suffix in (".txt", ".npy")))
"""Of the files that label another's points: scan.labels beside scan.ply"""


def find_label_file(path: Path) -> Path | None:
    return next((side for ending in LABEL_ENDINGS if (side := path.with_name(path.stem + ending)).is_file()), None)


def read_point_labels(
    cloud: PointCloud, field: str | None, label_file: Path | None, keep_class_zero: bool = False
) -> np.ndarray:
    """Give labels (N,), integers or text: from a named `field`, or else `label_file`, or else a field such as "label".

    Args:
        keep_class_zero: Take the class 0 of a LAS file as a class, where the format means "never classified".
    """
    if field is None and label_file is not None:
        return _read_label_file(cloud, label_file)
    name = _choose_field(cloud) if field is None else field_name(field)
    if name not in cloud.fields:
        raise InputError(f"{cloud.path} has no field {field}, only: {_list_fields(cloud)}. Change data.label_field.")
    labels = as_labels(cloud.fields[name], cloud.path)
    if name == "classification" and cloud.path.suffix.lower() in LAS_SUFFIXES and not keep_class_zero:
        labels[labels == 0] = -1
    return labels


def _list_fields(cloud: PointCloud) -> str:
    return ", ".join(f"{name} = {str(values[0]).removesuffix('.0')}" for name, values in cloud.fields.items()) or "none"


def _choose_field(cloud: PointCloud) -> str:
    """Choose the field of the labels by its name. In a file that we wrote, "label" is a prediction and never truth."""
    is_predicted = is_result(cloud.path)
    if is_predicted and "originalclassification" in cloud.fields and "originallabel" not in cloud.fields:
        raise InputError(
            f"{cloud.path} has classes that pointurrl predicted. If you have corrected them, say so with "
            "data.label_field=classification"
        )
    names = ("originallabel", *LABEL_FIELDS[1:]) if is_predicted else LABEL_FIELDS
    if (name := next((name for name in names if name in cloud.fields), None)) is not None:
        return name
    if is_predicted and "label" in cloud.fields:
        raise InputError(
            f"{cloud.path} has only labels that pointurrl predicted. "
            "If you have corrected them, say so with data.label_field=label"
        )
    raise InputError(
        f"{cloud.path} has no labels that are clearly such (the fields of its first row: {_list_fields(cloud)}). "
        f"Name one with data.label_field or as a fourth of data.columns, or list them in {cloud.path.stem}.labels"
    )


def _read_label_file(cloud: PointCloud, path: Path) -> np.ndarray:
    values = read_npy(path).ravel() if path.suffix == ".npy" else _read_lines(path, cloud.num_rows)
    if len(values) != cloud.num_rows:
        raise InputError(
            f"{path} has {len(values):,} labels for the {cloud.num_rows:,} points of {cloud.path.name}. "
            "Give one for each point, or for each vertex of a mesh."
        )
    return as_labels(values if cloud.rows is None else values[cloud.rows], path)


def _read_lines(path: Path, expected: int) -> np.ndarray:
    """Read one label a line, after any header. A blank line is a missing label if the count needs it."""
    with reading(path, "a list of labels"):
        lines = [line.strip().strip('"') for line in path.read_text("utf-8-sig").splitlines()]
    if lines and field_name(lines[0]) in LABEL_FIELDS and lines[0] not in lines[1:]:
        lines = lines[1:]
    filled = list(filter(None, lines))
    for values in (filled, lines):
        if len(values) == expected:
            return np.array(values)
        if len(values) == expected + 1 and values[0] and values[0] not in values[1:]:
            return np.array(values[1:])
    return np.array(filled)
