"""Files' classes as a table, and their points' classes as labelled clouds."""

from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from pointurrl.checkpoints.loading import as_model, source_files
from pointurrl.errors import InputError, require
from pointurrl.io import PointCloud, write_points
from pointurrl.io.cloud import COLORS
from pointurrl.io.columns import Columns
from pointurrl.io.las import LAS_SUFFIXES, write_labelled_las
from pointurrl.io.listing import Sources
from pointurrl.io.outputs import check_output, writing
from pointurrl.io.points import NOT_FINITE
from pointurrl.io.text import stream_csv
from pointurrl.models import PointModel
from pointurrl.plots.colors import label_colors
from pointurrl.transforms import UpAxis
from pointurrl.workflows.clouds import plan_outputs
from pointurrl.workflows.stream import Outcome, list_inputs, normalize_files


def predict(
    sources: Sources,
    model: PointModel | str | Path,
    output: str | Path,
    *,
    category: str | int | None = None,
    up: UpAxis | None = None,
    columns: Columns | None = None,
    device: str | None = None,
    batch_size: int | None = None,
    overwrite: bool = False,
) -> Outcome:
    """Write a classifier's CSV table, or for a segmenter each file's points with the field `label`.

    Args:
        output: For a segmenter, a file or a folder.
        category: Of the objects, for a `PartSegmenter`.
        batch_size: For a classifier; by default 32.
    """
    files = list_inputs(sources, output, columns, outcome := Outcome())
    network: Any = as_model(model, device)
    if category is not None and not hasattr(network, "category_index"):
        raise InputError(
            f"A category is for a part segmenter, and the model is a {type(network).__name__}. Leave it out."
        )
    if network.output == "table":
        path = check_output(output, (".csv",), [*files, *source_files(model)], overwrite)
        inputs = (normalized for _, normalized in normalize_files(network, files, up, columns, outcome, "Predicting"))
        header, rows = network.predict_table(inputs, 32 if batch_size is None else batch_size)
        with writing(path, overwrite) as partial:
            stream_csv(
                partial, chain([["path", *header]], ([str(outcome.done[at]), *row] for at, row in enumerate(rows)))
            )
        outcome.written.append(path)
    elif network.output == "labels":
        require(
            batch_size is None, "batch_size", batch_size, "left out for a segmenter, which takes one file at a time"
        )
        given = [network.category_index(category)] if hasattr(network, "category_index") else []
        planned = plan_outputs(files, output, model, overwrite, keeps_las=True)
        for cloud, normalized in normalize_files(network, list(planned), up, columns, outcome, "Predicting"):
            labels = np.asarray(network.predict(normalized, *given))
            _write_labels(planned[cloud.path], cloud, labels, network.label_names, overwrite)
            outcome.written.append(planned[cloud.path])
    else:
        raise InputError(
            f"The model is a {type(network).__name__}, which has no classes. Train a classifier from it with: "
            "pointurrl-train experiment=classify_folder data.root=FOLDER pretrained=MODEL"
        )
    return outcome


def _write_labels(path: Path, cloud: PointCloud, labels: np.ndarray, names: Sequence[str], overwrite: bool) -> None:
    """Write all the finite points of a file. Those that were left out of the input get the label -1."""
    # Classes that were numbers in the training files, such as LAS codes, are those numbers again.
    codes = list(map(int, names)) if all(map(str.isdecimal, names)) else list(range(len(names)))
    values = np.array([*codes, -1], dtype=np.int32)
    if cloud.whole is not None:
        for_all = np.full(len(cloud.whole), -1)
        for_all[cloud.rows] = labels
        is_finite = np.isfinite(cloud.whole.xyz).all(axis=1)
        cloud, labels = cloud.whole.without(~is_finite, NOT_FINITE), for_all[is_finite]
    if path.suffix.lower() in LAS_SUFFIXES:
        with writing(path, overwrite) as partial:
            return write_labelled_las(partial, cloud.path, values[labels], compress=path.suffix.lower() == ".laz")
    colors = label_colors(labels) if cloud.colors is None else cloud.colors
    fields = dict(zip(COLORS, colors.T, strict=True)) | {"label": values[labels]}
    write_points(path, cloud.xyz, fields, dict(zip(codes, names, strict=True)), overwrite=overwrite)
