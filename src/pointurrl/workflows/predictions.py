"""Files' classes as a table, and their points' classes as labelled clouds."""

from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

import numpy as np

from pointurrl.checkpoints.loading import as_model, source_files
from pointurrl.errors import InputError
from pointurrl.io import PointCloud, write_csv, write_points
from pointurrl.io.cloud import COLORS
from pointurrl.io.outputs import PREDICTIONS_HEADER, check_output, writing
from pointurrl.io.points import Sources
from pointurrl.io.writers import LAS_SUFFIXES, write_labelled_las
from pointurrl.models import Classifier, PartSegmenter, PointModel, SemanticSegmenter
from pointurrl.plots.colors import label_colors
from pointurrl.transforms import UpAxis
from pointurrl.workflows.clouds import plan_outputs
from pointurrl.workflows.stream import Outcome, list_inputs, readable


def predict(
    sources: Sources,
    model: PointModel | str | Path,
    output: str | Path,
    *,
    category: str | int | None = None,
    up: UpAxis | None = None,
    device: str | None = None,
    batch_size: int = 32,
    overwrite: bool = False,
) -> Outcome:
    """Write a classifier's CSV table, or for a segmenter each file's points with the field `label`.

    Args:
        output: For a segmenter, a file or a folder.
        category: Of the objects, for a `PartSegmenter`.
    """
    files, outcome, network = list_inputs(sources, output), Outcome(), as_model(model, device)
    if category is not None and not isinstance(network, PartSegmenter):
        raise InputError(
            f"A category is for a PartSegmenter, and the model is a {type(network).__name__}. Leave it out."
        )
    inputs = readable(network, files, up, outcome, "Predicting")
    if isinstance(network, Classifier):
        path = check_output(output, (".csv",), [*files, *source_files(model)], overwrite)
        batches = network.predict_proba_batches((placed for _, placed in inputs), batch_size=batch_size)
        with writing(path) as partial:
            write_csv(partial, _table(network.label_names, chain.from_iterable(batches), outcome))
        outcome.written.append(path)
    elif isinstance(network, PartSegmenter | SemanticSegmenter):
        given = [network.category_index(category)] if isinstance(network, PartSegmenter) else []
        planned = plan_outputs(files, output, model, overwrite, keeps_las=True)
        for cloud, placed in inputs:
            _write_labels(planned[cloud.path], cloud, np.asarray(network.predict(placed, *given)), network.label_names)
            outcome.written.append(planned[cloud.path])
    else:
        raise InputError(
            f"The model is a {type(network).__name__}, which has no classes. Train a classifier from it with: "
            "pointurrl-train experiment=classify_folder data.root=FOLDER pretrained=MODEL"
        )
    return outcome


def _table(names: Sequence[str], probabilities: Iterator[np.ndarray], outcome: Outcome) -> Iterator[list[object]]:
    yield [*PREDICTIONS_HEADER, *(f"probability of {name}" for name in names)]
    for index, row in enumerate(probabilities):
        rounded = row.astype(np.float64).round(6).tolist()
        yield [str(outcome.done[index]), names[int(row.argmax())], max(rounded), *rounded]


def _write_labels(path: Path, cloud: PointCloud, labels: np.ndarray, names: Sequence[str]) -> None:
    # Classes that were numbers in the training files, such as LAS codes, are those numbers again.
    values = np.array(list(map(int, names)) if all(map(str.isdecimal, names)) else range(len(names)), dtype=np.int32)
    if path.suffix.lower() in LAS_SUFFIXES:
        return write_labelled_las(path, cloud.path, values[labels])
    colors = label_colors(labels) if cloud.colors is None else cloud.colors
    fields = dict(zip(COLORS, colors.T, strict=True)) | {"label": values[labels]}
    write_points(path, cloud.xyz, fields, dict(zip(values.tolist(), names, strict=True)))
