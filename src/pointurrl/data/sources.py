"""Sources for the file kinds that several datasets use."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from pointurrl.data.cache import Cloud, Source
from pointurrl.errors import InputError
from pointurrl.io import read_hdf5, read_points
from pointurrl.io.features import stack_features
from pointurrl.io.points import MESH_POINTS, NOT_FINITE
from pointurrl.io.strays import STRAYS
from pointurrl.transforms import Preprocessing

Reader = Callable[[Path], np.ndarray]


def as_cloud(
    points: np.ndarray,
    label: int,
    preprocessing: Preprocessing,
    name: object,
    point_labels: np.ndarray | None = None,
) -> Cloud:
    """Check the points of `name`, drop non-finite and stray ones, and put the rest in the model's frame."""
    if points.ndim != 2 or points.shape[1] < 3 or points.dtype.kind not in "fiu":
        raise InputError(f"{name} holds {points.dtype} of shape {points.shape}, not points (N, 3). Replace it.")
    points = preprocessing.features.make_room_for_size(points)
    if points.shape[1] < (channels := 3 + preprocessing.features.count):
        raise InputError(f"{name} has no {' or '.join(preprocessing.features.names)}. Change data.features.")
    points = points[:, :channels]
    size = len(points)
    if not np.isfinite(points).all():
        finite = np.isfinite(points).all(axis=1)
        points, point_labels = points[finite], None if point_labels is None else point_labels[finite]
    frame, is_stray = preprocessing.fit_frame(points, str(name))
    dropped = {NOT_FINITE: size - len(points)}
    if is_stray is not None:
        points, point_labels = points[~is_stray], None if point_labels is None else point_labels[~is_stray]
        dropped[STRAYS] = int(is_stray.sum())
    return Cloud(frame.to_model(points).astype(np.float32), label, point_labels, dropped=dropped)


def file_source(
    path: Path, read: Reader | None, label: int, preprocessing: Preprocessing, targets: Sequence[float] = ()
) -> Source:
    """Describe one object's file. It is read only if the cache does not have it.

    Args:
        read: Gives the file's points (N, 3 + features). None reads any supported format.
        targets: The numbers that a model is to predict for it.
    """
    return Source([path], partial(_read_file, path, read, label, preprocessing, targets), (label, *targets))


def _read_file(
    path: Path, read: Reader | None, label: int, steps: Preprocessing, targets: Sequence[float]
) -> list[Cloud]:
    points = stack_features(read_points(path), steps.features.names) if read is None else read(path)
    return [as_cloud(points, label, steps, path)._replace(targets=targets)]


def mesh_points(preprocessing: Preprocessing) -> int:
    """Count the points that are kept of each mesh."""
    return max(MESH_POINTS, preprocessing.num_points)


def mesh_source(path: Path, label: int, preprocessing: Preprocessing) -> Source:
    return file_source(path, partial(_sample_mesh, preprocessing=preprocessing), label, preprocessing)


def _sample_mesh(path: Path, preprocessing: Preprocessing) -> np.ndarray:
    if not (cloud := read_points(path, mesh_points(preprocessing))).is_mesh:
        raise InputError(f"{path} has no surface to sample. Replace it with a mesh that has faces.")
    return stack_features(cloud, preprocessing.features.names)


def hdf5_source(path: Path, relabel: Sequence[int | None], preprocessing: Preprocessing) -> Source:
    """Describe a file with the arrays `data` (n, N, 3) and `label`. `relabel` maps its labels; None drops a class."""
    return Source([path], partial(_read_hdf5_objects, path, relabel, preprocessing))


def _read_hdf5_objects(path: Path, relabel: Sequence[int | None], preprocessing: Preprocessing) -> Iterator[Cloud]:
    points, labels = read_hdf5(path, "data", "label")
    for index, stored in enumerate(check_labels(labels, len(points), range(len(relabel)), path)):
        if (label := relabel[stored]) is not None:
            yield as_cloud(points[index], label, preprocessing, f"{path}, shape {index},")


def check_labels(labels: np.ndarray, count: int, allowed: range, name: object) -> np.ndarray:
    """Check that there are `count` labels, each of them in `allowed`, and give them as integers (count,)."""
    if count == 0:
        raise InputError(f"{name} is empty. Replace it with an intact copy.")
    if labels.size != count:
        raise InputError(f"{name} has {labels.size} labels where {count} are needed. Replace it with an intact copy.")
    wrong = ~np.isin(labels, allowed)
    if wrong.any():
        raise InputError(
            f"{name} has the label {labels[wrong][0]}, outside {allowed[0]} to {allowed[-1]}. "
            "Check that it belongs to this dataset."
        )
    return labels.reshape(-1).astype(np.int64)
