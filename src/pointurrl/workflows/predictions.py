"""Files' classes as a table, and their points' classes as labelled clouds."""

import hashlib
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any, Literal

import numpy as np

from pointurrl.checkpoints.loading import as_model, source_files
from pointurrl.errors import InputError, require, require_choice
from pointurrl.io import PointCloud, write_points
from pointurrl.io.cloud import COLORS, Fields
from pointurrl.io.columns import Columns
from pointurrl.io.digests import digest_file
from pointurrl.io.las import LAS_SUFFIXES, read_stamp, write_labelled_las
from pointurrl.io.listing import Sources
from pointurrl.io.outputs import check_output, has_content, writing
from pointurrl.io.points import NOT_FINITE
from pointurrl.io.text import stream_csv
from pointurrl.models import PointModel
from pointurrl.plots.colors import label_colors
from pointurrl.transforms import UpAxis
from pointurrl.workflows.clouds import plan_outputs
from pointurrl.workflows.stream import Outcome, list_inputs, normalize_files

_ELSEWHERE = "left to another process"


def predict(
    sources: Sources,
    model: PointModel | str | Path,
    output: str | Path,
    *,
    category: str | int | None = None,
    field: Literal["label", "classification"] = "label",
    share: tuple[int, int] = (0, 1),
    up: UpAxis | None = None,
    columns: Columns | None = None,
    device: str | None = None,
    batch_size: int | None = None,
    overwrite: bool = False,
) -> Outcome:
    """Write a classifier's CSV table, or for a segmenter each file's points with the field `label`.

    Args:
        output: For a segmenter, a file or a folder.
        field: Where a LAS file's classes go.
        share: For a segmenter, which of how many processes this is. Each takes its own files.
        category: Of the objects, for a `PartSegmenter`.
        batch_size: For a classifier; by default 32.
    """
    files = list_inputs(sources, output, columns, outcome := Outcome())
    network: Any = as_model(model, device)
    if category is not None and not hasattr(network, "category_index"):
        raise InputError(
            f"A category is for a part segmenter, and the model is a {type(network).__name__}. Leave it out."
        )
    require_choice("field", field, ("label", "classification"))
    if field != "label" and not (network.output == "labels" and all(map(str.isdecimal, network.label_names))):
        raise InputError("The field classification takes the classes of points, as numbers. Leave --field out.")
    if share[0] and network.output == "table":
        outcome.passed_over.files |= dict.fromkeys(files, _ELSEWHERE)
    elif network.output == "table":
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
        if field != "label" and (
            others := [path for path in planned.values() if path.suffix.lower() not in LAS_SUFFIXES]
        ):
            raise InputError(
                f"Only LAS files have the field classification, and {others[0]} is none. Leave --field out."
            )
        is_survey = network.preprocessing.block_size is not None
        own = set(files[share[0] :: share[1]])
        outcome.passed_over.files |= dict.fromkeys(set(files) - own, _ELSEWHERE)
        settings = f"{_digest_model(network)} {field} {up} {category}"
        stamps = {
            path: f"{digest_file(path)} {settings}"
            for path in own
            if planned[path].suffix.lower() in LAS_SUFFIXES and path.is_file()
        }
        for path in (path for path in stamps if is_survey and not overwrite and has_content(planned[path])):
            if read_stamp(planned[path]) == stamps[path]:
                own.remove(path)
                outcome.done.append(path)
                outcome.passed_over.files[path] = "whose result is there already"
        todo = [path for path in planned if path in own]
        for cloud, normalized in normalize_files(network, todo, up, columns, outcome, "Predicting") if todo else ():
            if hasattr(network, "predict_with_confidence"):
                found = dict(zip((field, "confidence"), network.predict_with_confidence(normalized), strict=True))
            else:
                found = {field: np.asarray(network.predict(normalized, *given))}
            _write_labels(planned[cloud.path], cloud, found, network.label_names, stamps.get(cloud.path, ""), overwrite)
            outcome.written.append(planned[cloud.path])
            del cloud, normalized, found  # Before the next tile is read.
    else:
        raise InputError(
            f"The model is a {type(network).__name__}, which has no classes. Train a classifier from it with: "
            "pointurrl-train experiment=classify_folder data.root=FOLDER pretrained=MODEL"
        )
    return outcome


def _digest_model(model: PointModel) -> str:
    model.on_save_checkpoint(described := dict[str, Any]())
    digest = hashlib.sha256(repr(described).encode())
    for tensor in model.state_dict().values():
        digest.update(tensor.cpu().numpy().tobytes())
    return digest.hexdigest()[:16]


def _write_labels(
    path: Path, cloud: PointCloud, found: Fields, names: Sequence[str], stamp: str, overwrite: bool
) -> None:
    """Write all the finite points of a file with what was `found`, classes first. Those left out get the label -1."""
    # Classes that were numbers in the training files, such as LAS codes, are those numbers again.
    codes = list(map(int, names)) if all(map(str.isdecimal, names)) else list(range(len(names)))
    field = next(iter(found))
    if cloud.whole is not None:
        is_finite = np.isfinite(cloud.whole.xyz).all(axis=1)
        for name, values in found.items():
            for_all = np.full(len(cloud.whole), -1 if name == field else 0, values.dtype)
            for_all[cloud.rows] = values
            found[name] = for_all[is_finite]
        cloud = cloud.whole.without(~is_finite, NOT_FINITE)
    fields = found | {field: np.array([*codes, -1], dtype=np.int32)[found[field]]}
    if path.suffix.lower() in LAS_SUFFIXES:
        with writing(path, overwrite) as partial:
            return write_labelled_las(partial, cloud.path, fields, path.suffix.lower() == ".laz", stamp)
    colors = label_colors(found[field]) if cloud.colors is None else cloud.colors
    fields = dict(zip(COLORS, colors.T, strict=True)) | fields
    write_points(path, cloud.xyz, fields, dict(zip(codes, names, strict=True)), overwrite=overwrite)
