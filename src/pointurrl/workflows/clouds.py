"""Work that makes one cloud of each file: reconstruction, completion, and the placing of such outputs."""

import os
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from pointurrl.checkpoints.loading import as_model, source_files
from pointurrl.errors import InputError, require
from pointurrl.io import write_points
from pointurrl.io.cloud import COLORS
from pointurrl.io.columns import Columns
from pointurrl.io.las import LAS_SUFFIXES
from pointurrl.io.listing import Sources
from pointurrl.io.outputs import check_output, has_content, identities
from pointurrl.io.points import list_parts
from pointurrl.io.writers import CLOUD_SUFFIXES
from pointurrl.models import PointModel
from pointurrl.models.inputs import NormalizedCloud
from pointurrl.plots.colors import GIVEN, PREDICTED
from pointurrl.transforms import UpAxis
from pointurrl.workflows.stream import Outcome, list_inputs, normalize_files


def plan_outputs(
    files: Sequence[Path], output: str | Path, model: PointModel | str | Path, overwrite: bool, keeps_las: bool = False
) -> dict[Path, Path]:
    """Plan where each result goes: to `output` if that has a suffix, and else into that folder, in the same tree.

    Files whose result exists come first. If it turns out to be another's, nothing has then been written yet.

    Args:
        keeps_las: The result of a LAS file can be a copy of it.
    """
    output, inputs = (
        Path(output).expanduser(),
        identities([*(part for path in files for part in list_parts(path)), *source_files(model)]),
    )
    is_las = {path: keeps_las and path.suffix.lower() in LAS_SUFFIXES for path in files}
    if output.suffix[1:2].isalpha() and not output.is_dir():
        if len(files) > 1:
            raise InputError(f"There are {len(files)} inputs, so the output must be a folder, not the file {output}.")
        planned = {files[0]: output}
    else:
        top = os.path.commonpath([os.path.abspath(path.parent) for path in files])  # noqa: PTH100  Links stay.
        below = {path: output / os.path.relpath(path, top) for path in files}
        planned = {path: name if is_las[path] else name.with_suffix(".ply") for path, name in below.items()}
        # Where files differ only in their suffix or their case, the output's name keeps that and gets a number.
        uses = Counter(str(name).lower() for name in planned.values())
        for path in [path for path, name in planned.items() if uses[str(name).lower()] > 1]:
            names = (Path(f"{below[path]}{f'.{number}' * (number > 1)}.ply") for number in count(1))
            planned[path] = next(name for name in names if not uses[str(name).lower()])
            uses[str(planned[path]).lower()] += 1
    return {
        path: check_output(name, CLOUD_SUFFIXES + LAS_SUFFIXES * is_las[path], inputs, overwrite)
        for path, name in sorted(planned.items(), key=lambda pair: overwrite or not has_content(pair[1]))
    }


def _write_each(
    sources: Sources,
    model: PointModel | str | Path,
    output: str | Path,
    verb: str,
    make: Callable[[Any, NormalizedCloud], Any],
    up: UpAxis | None,
    columns: Columns | None,
    device: str | None,
    overwrite: bool,
) -> Outcome:
    files = list_inputs(sources, output, columns, outcome := Outcome())
    planned, network = plan_outputs(files, output, model, overwrite), as_model(model, device)
    getattr(network, verb)  # A model without it says which experiment gives one.
    for cloud, normalized in normalize_files(network, list(planned), up, columns, outcome, "Predicting"):
        result = make(network, normalized)
        colors = np.where(result.is_predicted[:, None], PREDICTED, GIVEN)
        fields = dict(zip(COLORS, colors.T, strict=True)) | {"predicted": result.is_predicted.astype(np.uint8)}
        write_points(planned[cloud.path], result.points, fields, overwrite=overwrite)
        outcome.written.append(planned[cloud.path])
    return outcome


def reconstruct(
    sources: Sources,
    model: PointModel | str | Path,
    output: str | Path,
    *,
    mask_ratio: float = 0.6,
    seed: int = 0,
    up: UpAxis | None = None,
    columns: Columns | None = None,
    device: str | None = None,
    overwrite: bool = False,
) -> Outcome:
    """Write each file's visible and rebuilt patches, marked by the field `predicted` and by colour."""
    require(0 <= mask_ratio <= 1, "mask_ratio", mask_ratio, "between 0 and 1")

    def make(network: Any, normalized: NormalizedCloud) -> Any:
        return network.reconstruct(normalized, mask_ratio, seed=seed)

    return _write_each(sources, model, output, "reconstruct", make, up, columns, device, overwrite)


def complete(
    sources: Sources,
    model: PointModel | str | Path,
    output: str | Path,
    *,
    num_points: int | None = None,
    up: UpAxis | None = None,
    columns: Columns | None = None,
    device: str | None = None,
    overwrite: bool = False,
) -> Outcome:
    """Write each file's given and predicted points, marked by the field `predicted` and by colour."""

    def make(network: Any, normalized: NormalizedCloud) -> Any:
        return network.completions(normalized, num_points)[0]

    return _write_each(sources, model, output, "complete", make, up, columns, device, overwrite)
