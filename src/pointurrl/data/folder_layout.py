"""What the names in a folder of the user's files say about their classes and splits."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pointurrl.data.base import Split
from pointurrl.errors import reading
from pointurrl.io import find_point_files
from pointurrl.io.text import printable

_SPLIT_NAMES: dict[str, Split] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
SavedSplit = dict[str, Any]
"""The names of the files under "train", "val" and "test", and under "digests" what their content is known by"""


class Entry(NamedTuple):
    name: str
    """The path below the root, with forward slashes"""
    group: str | None
    """The folder that names its class"""
    split: Split | None


def list_entries(root: Path) -> list[Entry]:
    """The files of `<class>/`, `<class>/<split>/`, `<split>/<class>/`, `<split>/` or of any other tree."""
    paths = [path.relative_to(root) for path in find_point_files(root)]
    tops = {_SPLIT_NAMES.get(path.parts[0].lower()) for path in paths if len(path.parts) > 1}
    # Beside other folders, a lone "train" or "valid" is a class.
    first = 0 if None not in tops or len(tops) > 2 else 1
    entries = []
    for path in paths:
        folders = list(path.parts[:-1])
        at = next((at for at in range(first, len(folders)) if folders[at].lower() in _SPLIT_NAMES), None)
        split = None if at is None else _SPLIT_NAMES[folders.pop(at).lower()]
        entries.append(Entry(path.as_posix(), printable(folders[0]) if folders else None, split))
    return entries


def read_split(path: Path) -> SavedSplit:
    with reading(path, "a run's split.json"):
        stored = json.loads(path.read_bytes())
        lists: SavedSplit = {key: list(map(str, stored.get(key, ()))) for key in ("val", "test")}
        return lists | {"train": list(map(str, stored["train"])), "digests": dict(stored.get("digests", {}))}


def _digest(path: Path) -> str:
    """Of the file's size, beginning and end: enough to know a copy, and quick for any size."""
    size = path.stat().st_size
    with path.open("rb") as file:
        start = file.read(2**16)
        file.seek(max(len(start), size - 2**16))
        return hashlib.sha256(b"%d %b %b" % (size, start, file.read())).hexdigest()[:16]


def divide(
    root: Path, entries: Sequence[Entry], fractions: dict[Split, float], saved: SavedSplit | None
) -> tuple[dict[Split, np.ndarray], SavedSplit]:
    """The positions in each split, and their record: as `saved`, or as the folders say, or else by `fractions`."""
    digests = {entry.name: _digest(root / entry.name) for entry in entries}
    splits = _as_saved(entries, digests, saved) if saved else _drawn(entries, digests, fractions)
    positions = {split: np.flatnonzero(np.equal(splits, split)) for split in _SPLIT_NAMES.values()}
    names: SavedSplit = {split: [entries[index].name for index in some.tolist()] for split, some in positions.items()}
    return positions, names | {"digests": digests}


def _drawn(entries: Sequence[Entry], digests: dict[str, str], fractions: dict[Split, float]) -> list[str]:
    """Copies of a file, and files that differ only in their suffix, are one object and stay together."""
    originals: dict[str, str] = {}
    objects = [originals.setdefault(digests[entry.name], entry.name.rpartition(".")[0]) for entry in entries]
    splits: list[str] = [entry.split or "train" for entry in entries]
    for split, fraction in fractions.items():
        if fraction and split not in splits:
            groups = {objects[at]: entry.group for at, entry in enumerate(entries) if splits[at] == "train"}
            # Where each group is too small to spare a share, it spares one; where it has only one, they are pooled.
            held_out = _share(groups, fraction, 0) or _share(groups, fraction, 1)
            held_out = held_out or _share(dict.fromkeys(groups), fraction, 1)
            splits = [
                split if old == "train" and name in held_out else old for name, old in zip(objects, splits, strict=True)
            ]
    return splits


def _share(groups: dict[str, str | None], fraction: float, at_least: int) -> set[str]:
    """`fraction` of each group's objects, never all. Ranked by a hash, so a new file moves at most one other."""
    members = defaultdict(list)
    for name in sorted(groups, key=lambda name: hashlib.sha256(printable(name).encode()).digest()):
        members[groups[name]].append(name)
    counts = ((some, min(max(at_least, round(fraction * len(some))), len(some) - 1)) for some in members.values())
    return {name for some, count in counts for name in some[:count]}


def _as_saved(entries: Sequence[Entry], digests: dict[str, str], saved: SavedSplit) -> list[str]:
    """Files that have come since are tested and never trained on. No trained file is tested, under any name."""
    by_name = {name: split for split in ("test", "val", "train") for name in saved[split]}
    is_same_folder = not saved["digests"] or any(digests.get(name) == one for name, one in saved["digests"].items())
    used = [*saved["train"], *saved["val"]]
    seen = {saved["digests"].get(name) for name in used} | {name.rpartition(".")[0] for name in used if is_same_folder}
    has_test = any(entry.split == "test" for entry in entries)

    def split_of(entry: Entry) -> str:
        if is_same_folder and entry.name in by_name:
            return by_name[entry.name]
        is_new = not {digests[entry.name], entry.name.rpartition(".")[0]} & seen
        return "test" if is_new and (entry.split == "test" or not has_test) else ""

    return list(map(split_of, entries))
