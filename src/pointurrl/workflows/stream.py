"""Going through many files, one at a time."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tqdm.auto import tqdm

from pointurrl.errors import InputError
from pointurrl.io import PointCloud, find_point_files, read_points
from pointurrl.io.outputs import is_ours
from pointurrl.io.points import Sources, as_paths
from pointurrl.models import PointModel
from pointurrl.models.inputs import Placed
from pointurrl.transforms import UpAxis


class SkippedFilesWarning(UserWarning):
    pass


@dataclass
class Outcome:
    done: list[Path] = field(default_factory=list)
    """The inputs that have a result"""
    failures: dict[Path, str] = field(default_factory=dict)
    """Why each of the others has none"""
    written: list[Path] = field(default_factory=list)


def list_inputs(sources: Sources, output: str | Path | None = None) -> list[Path]:
    """The files of `sources`. Earlier results in an `output` below one of their folders are not among them."""
    named = as_paths(sources)
    files, given = find_point_files(named), set(named)
    if output is not None and (place := Path(output).expanduser().resolve()).exists():
        if place.is_dir() and place in {path.resolve() for path in named}:
            raise InputError(f"The output {output} is one of the inputs, which are never overwritten. Choose another.")
        if not any(path.resolve().is_relative_to(place) for path in given):
            files = [path for path in files if not (path.resolve().is_relative_to(place) and is_ours(path))]
    if not files:
        raise InputError("There are no files to read. Give some, or a folder of them.")
    return files


def readable(
    model: PointModel,
    files: Sequence[Path],
    up: UpAxis | None,
    outcome: Outcome,
    action: str,
    check: Callable[[Placed], object] = lambda placed: None,
) -> Iterator[tuple[PointCloud, Placed]]:
    """Each file that the model can take. `outcome` gets those, and the reasons against the others."""
    model.preprocessing_for(up)  # A wrong axis is one error, and not one for each file.
    for path in tqdm(files, action, unit="file", delay=1, leave=False):
        try:
            cloud = read_points(path)
            check(placed := model.place(cloud, up))
        except InputError as error:
            outcome.failures[path] = str(error)
            continue
        outcome.done.append(path)
        yield cloud, placed
    listing = "".join(f"\n  {problem}" for problem in outcome.failures.values())
    if not outcome.done:
        raise InputError(
            listing.strip() if len(files) == 1 else f"None of the {len(files)} files can be used:{listing}"
        )
    if outcome.failures:
        message = f"{len(outcome.failures)} of {len(files)} files were left out:{listing}"
        warnings.warn(message, SkippedFilesWarning, stacklevel=4)
