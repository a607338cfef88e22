"""Finding the files of points in folders, and noting what else is there."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from pointurrl.errors import InputError
from pointurrl.io.arrays import SCENE_FILE
from pointurrl.io.delimited import holds_points
from pointurrl.io.labels import LABEL_ENDINGS
from pointurrl.io.passed_over import PassedOver
from pointurrl.io.points import SUFFIXES, list_parts
from pointurrl.io.results import is_table_of_ours

Sources = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
LABELS_REASON = "of labels"
_NOTES = re.compile(r"(readme|licen[cs]e|copying|changelog|notes?|classes|metadata)([\W_].*)?\.(txt|csv|tsv)")


def as_paths(sources: Sources) -> list[Path]:
    return [Path(source).expanduser() for source in ([sources] if isinstance(sources, str | os.PathLike) else sources)]


def find_point_files(sources: Sources, passed_over: PassedOver | None = None) -> list[Path]:
    """List the given files, and in the place of each folder the point files in and below it, sorted.

    Args:
        passed_over: Gets a folder's other files: hidden ones, notes, labels, unknown formats, and our runs and tables.
    """
    found: dict[Path, None] = {}
    paths, others = as_paths(sources), PassedOver() if passed_over is None else passed_over
    for path in paths:
        found |= dict.fromkeys(_walk(path, frozenset(), others.files) if path.is_dir() else [path])
    if paths and not found:
        raise InputError(f"{paths[0]} holds no point files. These suffixes are read: {' '.join(SUFFIXES)}. {others}")
    for path in found if others.files else ():
        for part in list_parts(path):
            others.files.pop(part, None)
    return list(found)


def _walk(folder: Path, above: frozenset[Path], reasons: dict[Path, str]) -> Iterator[Path]:
    if (real := folder.resolve()) in above:  # A link back up the tree.
        return
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError:
        yield folder  # To be reported like a file that cannot be read.
        return
    names = {entry.name for entry in entries}
    if "config.yaml" in names and names & {"last.ckpt", "environment.json", ".lock"}:
        reasons |= dict.fromkeys((path for path in folder.rglob("*") if path.is_file()), "in the folder of a run")
        return
    stems = {name.rpartition(".")[0] for name in names if name.lower().endswith(SUFFIXES)}
    fields = {part for name in names if name.lower() == SCENE_FILE for part in list_parts(folder / name)[1:]}
    for entry in entries:
        path = folder / entry.name
        if entry.name.lower().startswith((".", "__macosx", "lost+found")):
            reasons[path] = "with a hidden name"
        elif entry.is_dir():
            yield from _walk(path, above | {real}, reasons)
        elif reason := _find_reason_against(path, names, stems):
            reasons[path] = reason
        elif path not in fields:
            yield path


def _find_reason_against(path: Path, names: set[str], stems: set[str]) -> str | None:
    """Say why a file is not data. A name like that of notes or labels is not enough, if the file holds points."""
    name = path.name.lower()
    for ending in filter(name.endswith, LABEL_ENDINGS):
        if path.name[: -len(ending)] in stems or not _is_table_of_points(path):
            return LABELS_REASON
    if path.suffix.lower() not in SUFFIXES:
        return f"with the suffix {path.suffix.lower()}" if path.suffix else "without a suffix"
    if name == "classes.txt":
        return LABELS_REASON
    if _NOTES.fullmatch(name) and not _is_table_of_points(path):
        return "of notes"
    if is_table_of_ours(path) or (name == "summary.csv" and {"summary.md", "summary.png"} <= names):
        return "that pointurrl wrote"
    return None


def _is_table_of_points(path: Path) -> bool:
    if path.suffix.lower() != ".npy":
        return path.suffix.lower() in SUFFIXES and path.is_file() and holds_points(path)
    try:
        shape = np.load(path, mmap_mode="r").shape
    except (OSError, ValueError, EOFError):
        return False
    return len(shape) == 2 and min(shape) >= 3
