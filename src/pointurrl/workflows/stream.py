"""Going through many files, one at a time."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from pointurrl.errors import InputError
from pointurrl.io import PassedOver, PointCloud, find_point_files
from pointurrl.io.columns import Columns, check_columns
from pointurrl.io.listing import Sources, as_paths
from pointurrl.io.points import check_takes_columns, read_one_of_many
from pointurrl.io.progress import show_progress
from pointurrl.io.results import is_ours, is_result

if TYPE_CHECKING:  # `inspect` goes through files too, and imports no torch.
    from pointurrl.models.backbone import EncoderUser
    from pointurrl.models.inputs import NormalizedCloud
    from pointurrl.transforms import UpAxis

T = TypeVar("T")


class SkippedFilesWarning(UserWarning):
    pass


@dataclass
class Outcome:
    done: list[Path] = field(default_factory=list)
    """The inputs that have a result"""
    failures: dict[Path, str] = field(default_factory=dict)
    """Why each of the others has none"""
    written: list[Path] = field(default_factory=list)
    passed_over: PassedOver = field(default_factory=PassedOver)


def list_inputs(sources: Sources, output: str | Path | None, columns: Columns | None, outcome: Outcome) -> list[Path]:
    """List the files of `sources`. Earlier results in an `output` below one of their folders are not among them."""
    named = as_paths(sources)
    files, given = find_point_files(named, outcome.passed_over), set(named)
    if output is not None and (place := Path(output).expanduser().resolve()).exists():
        if place.is_dir() and place in {path.resolve() for path in named}:
            raise InputError(f"The output {output} is one of the inputs, which are never overwritten. Choose another.")
        if not any(path.resolve().is_relative_to(place) for path in given):
            ours = {path for path in files if path.resolve().is_relative_to(place) and is_ours(path)}
            outcome.passed_over.files |= dict.fromkeys(ours, "that pointurrl wrote")
            files = [path for path in files if path not in ours]
    results = {path for path in files if path not in given and is_result(path)}
    if len(results) < len(files):  # Beside the user's own files, they are earlier output.
        outcome.passed_over.files |= dict.fromkeys(results, "that pointurrl predicted")
        files = [path for path in files if path not in results]
    if not files:
        raise InputError("There are no files to read. Give some, or a folder of them.")
    check_takes_columns(files, check_columns(columns))
    return files


def read_each(
    files: Sequence[Path], columns: Columns | None, outcome: Outcome, action: str, use: Callable[[PointCloud], T]
) -> Iterator[T]:
    """Give what `use` makes of each file. `outcome` gets those files, and the reasons against the others."""
    for path in show_progress(files, action, "file"):
        try:
            result = use(cloud := read_one_of_many(path, columns))
        except InputError as error:
            outcome.failures[path], outcome.passed_over.files[path] = str(error), "that cannot be used"
            continue
        outcome.done.append(path)
        outcome.passed_over.count_points(cloud.dropped)
        yield result
    listing = "".join(f"\n  {problem}" for problem in outcome.failures.values())
    if not outcome.done:
        raise InputError(
            listing.strip() if len(files) == 1 else f"None of the {len(files)} files can be used:{listing}"
        )
    if outcome.failures:
        message = (
            f"{len(outcome.failures)} of {len(outcome.failures) + len(outcome.done)} files were left out:{listing}"
        )
        warnings.warn(message, SkippedFilesWarning, stacklevel=4)


def normalize_files(
    model: "EncoderUser",
    files: Sequence[Path],
    up: "UpAxis | None",
    columns: Columns | None,
    outcome: Outcome,
    action: str,
    check: Callable[[PointCloud], object] = lambda cloud: None,
) -> "Iterator[tuple[PointCloud, NormalizedCloud]]":
    """Give each file that passes `check` and that the model can take, with its way into the model's frame."""
    model.preprocessing_for(up)  # A wrong axis is one error, and not one for each file.

    def normalize(cloud: PointCloud) -> "tuple[PointCloud, NormalizedCloud]":
        check(cloud)
        normalized = model.normalize(cloud, up)
        outcome.passed_over.count_points(normalized.count_strays())
        return cloud, normalized

    return read_each(files, columns, outcome, action, normalize)
