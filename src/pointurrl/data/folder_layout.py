"""What the names in a folder of the user's files say about their classes and splits."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pointurrl.data.base import Split
from pointurrl.data.objects import stratified_split
from pointurrl.errors import reading
from pointurrl.io import find_point_files

_SPLIT_NAMES: dict[str, Split] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
SavedSplit = dict[str, list[str]]
"""The names of the files under "train", "val" and "test", and those of the "classes" """


class Entry(NamedTuple):
    name: str
    """The path below the root, with forward slashes"""
    group: str | None
    """The folder that names its class"""
    split: Split | None


def list_entries(root: Path) -> list[Entry]:
    """The files of `<class>/`, `<class>/<split>/`, `<split>/<class>/`, `<split>/` or of any other tree."""
    entries = []
    for path in find_point_files(root):
        *folders, _ = (relative := path.relative_to(root)).parts
        split = next((name for name in folders[:2] if name.lower() in _SPLIT_NAMES), None)
        if split is not None:
            folders.remove(split)
        entries.append(Entry(relative.as_posix(), next(iter(folders), None), _SPLIT_NAMES.get((split or "").lower())))
    # Railway trains are a class where their folder has no classes in it, and no "test" beside it.
    named = {entry.split for entry in entries}
    if named == {"train", None} and not any(entry.group and entry.split for entry in entries):
        return [Entry(entry.name, entry.name.split("/")[0] if "/" in entry.name else None, None) for entry in entries]
    return entries


def read_split(path: Path) -> SavedSplit:
    with reading(path, "a run's split.json"):
        stored = json.loads(path.read_bytes())
        return {key: list(map(str, stored[key])) for key in ("train", "val", "test", "classes")}


def divide(
    entries: Sequence[Entry], labels: np.ndarray, test_fraction: float, val_fraction: float, saved: SavedSplit | None
) -> dict[Split, np.ndarray]:
    """The positions in each split: as `saved`, or as the folders say, or else a seeded share of each class."""
    splits = np.array([entry.split or "train" for entry in entries], dtype=object)
    if saved is not None:
        return _as_saved(entries, saved, has_test="test" in splits)
    held_out: dict[Split, float] = {"test": test_fraction, "val": val_fraction}
    for split, fraction in held_out.items():
        if fraction and split not in splits:
            training = np.flatnonzero(splits == "train")
            splits[training[stratified_split(labels[training], fraction, at_least=1)[1]]] = split
    return {split: np.flatnonzero(splits == split) for split in _SPLIT_NAMES.values()}


def _as_saved(entries: Sequence[Entry], saved: Mapping[str, list[str]], has_test: bool) -> dict[Split, np.ndarray]:
    """Files that have come since are tested and never trained on, and no trained file is ever tested."""
    known = {name: split for split in ("test", "val", "train") for name in saved[split]}
    splits = np.array(
        [known.get(entry.name, "test" if entry.split == "test" or not has_test else "") for entry in entries]
    )
    return {split: np.flatnonzero(splits == split) for split in _SPLIT_NAMES.values()}
