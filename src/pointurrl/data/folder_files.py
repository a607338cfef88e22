"""Reading one of the user's files for training, and naming the classes of the points of all of them."""

import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pointurrl.data.cache import Cloud
from pointurrl.data.rooms import sort_cloud
from pointurrl.errors import InputError
from pointurrl.io import read_names
from pointurrl.io.digests import digest_file, digest_points, sketch_points
from pointurrl.io.features import stack_features
from pointurrl.io.labels import read_point_labels
from pointurrl.io.points import read_one_of_many
from pointurrl.io.strays import STRAYS
from pointurrl.io.surveys import is_tile
from pointurrl.transforms import Preprocessing

_MAX_POINT_CLASSES = 1000


@dataclass(frozen=True)
class FileReader:
    """Turns a file into the cloud that the cache stores. Its fields are all that the result depends on."""

    preprocessing: Preprocessing
    most_points: int
    """Of an object"""
    is_labelled: bool
    label_field: str | None
    keep_class_zero: bool
    may_be_tile: bool = False
    """Whether nothing has said that the files are single objects"""

    def __call__(self, path: Path, label_file: Path | None) -> list[Cloud]:
        steps = self.preprocessing
        scan = read_one_of_many(path, steps.columns)
        if self.may_be_tile and is_tile(scan):
            raise InputError(
                f"{path} is a georeferenced tile, and no single object. Use experiment=segment_lidar, or if it is "
                "one after all, name its data.up_axis."
            )
        # Formats repeat a mesh's vertices differently.
        corners = scan.xyz if scan.vertices is None else np.unique(np.nan_to_num(scan.vertices), axis=0)
        digest = f"{digest_file(path)}-{digest_points(scan.xyz)}-{sketch_points(corners)}"
        if scan.is_mesh and len(scan) < steps.num_points:
            scan = read_one_of_many(path, steps.columns, steps.num_points)
        points, names, labels = stack_features(scan, steps.features.names), None, None
        frame, is_stray = steps.fit_frame(points, str(path), scan.units)
        if self.is_labelled:
            is_named = self.label_field is None and len(steps.columns or ()) == 4 and "label" in scan.fields
            found = read_point_labels(scan, "label" if is_named else self.label_field, label_file, self.keep_class_zero)
            values, labels = np.unique(found, return_inverse=True)
            if len(values) > _MAX_POINT_CLASSES:
                raise InputError(
                    f"{path} has {len(values):,} different labels. Name their field with data.label_field."
                )
            names = list(map(str, values.tolist()))
        rows = np.arange(len(points)) if is_stray is None else np.flatnonzero(~is_stray)
        dropped = {**scan.dropped, STRAYS: len(points) - len(rows)}
        if steps.block_size is None and len(rows) > self.most_points:
            rows = rows[steps.sample_rows(points[rows, :3], self.most_points, frame.rotation)]
        kept = frame.to_model(points[rows]).astype(np.float32)
        cloud = Cloud(kept, 0, None if labels is None else labels[rows], names, digest, dropped)
        return [cloud if steps.block_size is None else sort_cloud(cloud)]


def name_point_classes(
    root: Path,
    labels: Sequence[str],
    trained: Sequence[str] | None,
    ignored: Collection[str],
    merged: Mapping[str, str],
) -> tuple[tuple[str, ...], list[int]]:
    """List the classes of the `labels` that the files have, and give each label's class, with -1 for none.

    Args:
        trained: The classes of a trained model, which stay as they are.
        ignored: Labels, or their names in classes.txt, that mean no label.
        merged: The label that takes the place of each of these.
    """
    listing = root / "classes.txt"
    listed = read_names(listing) if listing.is_file() else []
    legend = listed or trained or ()
    meanings = {} if any(name.isdecimal() for name in legend) else {str(at): name for at, name in enumerate(legend)}
    if trained and not set(trained) <= set(listed):  # The model's own numbering, where the list is of another one.
        meanings = {} if any(map(str.isdecimal, trained)) else {str(at): name for at, name in enumerate(trained)}
    ignored = {*ignored, *(meanings.get(label, label) for label in ignored)}
    named = [meanings.get(label, label) for label in labels]
    if ignored and ignored.isdisjoint(named):
        warnings.warn(
            f"No file in {root} has a label that data.ignore_labels lists. Check their spelling.", stacklevel=2
        )
    merged = {meanings.get(old, old): meanings.get(new, new) for old, new in merged.items()}
    if merged and merged.keys().isdisjoint(named):
        warnings.warn(f"No file in {root} has a label that data.label_map lists. Check their spelling.", stacklevel=2)
    named = [name if name in ignored else merged.get(name, name) for name in named]
    listed = [name for name in listed if name not in merged or name in merged.values()]
    found = {name for name in named if name and not (name[0] == "-" and name[1:].isdecimal()) and name not in ignored}
    names = trained or [name for name in listed if name not in ignored]
    if not names:
        names = sorted(found, key=lambda name: (int(name) if name.isdecimal() else np.inf, name))
        spellings = {name.casefold(): name for name in names}
        for name in (name for name in names if spellings[name.casefold()] != name):
            raise InputError(
                f"The files in {root} have the labels {name} and {spellings[name.casefold()]}, which differ only in "
                "their case. Spell them alike, or give them different names."
            )
    if unknown := sorted(found - set(names)):
        raise InputError(
            f"The files in {root} have the label {unknown[0]}, which is not among "
            f"{'the classes of the model' if trained else listing}. Add it, or list it in data.ignore_labels."
        )
    if not 2 <= len(names) <= _MAX_POINT_CLASSES:
        raise InputError(
            f"The points in {root} have {len(names)} different labels, not 2 to {_MAX_POINT_CLASSES}. "
            "Name the field that holds them with data.label_field."
        )
    numbers = {name: number for number, name in enumerate(names)}
    return tuple(names), [numbers[name] if name in found else -1 for name in named]
