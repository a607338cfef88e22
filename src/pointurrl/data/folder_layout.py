"""What the names in a folder of the user's files say about their classes and splits."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from pointurrl.data.base import Split
from pointurrl.errors import InputError
from pointurrl.io import PassedOver, find_point_files
from pointurrl.io.arrays import SCENE_FILE
from pointurrl.io.text import printable

_SPLIT_NAMES: dict[str, Split] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


class Entry(NamedTuple):
    name: str
    """The path below the root, with forward slashes"""
    class_name: str | None
    """Its class, as its folder or a table names it"""
    split: Split | None
    target: float | None = None
    subject: str | None = None
    """What it shares with other files that must stay on its side of a split, such as a patient"""
    fold: str | None = None

    @property
    def stem(self) -> str:
        return self.name.rpartition(".")[0]


def list_files(root: Path, passed_over: PassedOver) -> list[Path]:
    """List the point files below `root`, relative to it."""
    return [path.relative_to(root) for path in find_point_files(root, passed_over)]


def parse_layout(paths: Sequence[Path]) -> list[Entry]:
    """Read classes and splits from `<class>/`, `<class>/<split>/`, `<split>/<class>/`, `<split>/` or any other tree."""
    # The folder round a coord.npy is the scene itself, and no class.
    places = [path.parts[: -2 if path.name.lower() == SCENE_FILE else -1] for path in paths]
    tops = {_SPLIT_NAMES.get(place[0].lower()) for place in places if place}
    # Beside other folders, a lone "train" or "valid" is a class.
    first = 0 if None not in tops or len(tops) > 2 else 1
    entries = []
    for path, place in zip(paths, places, strict=True):
        folders = list(place)
        at = next((at for at in range(first, len(folders)) if folders[at].lower() in _SPLIT_NAMES), None)
        split = None if at is None else _SPLIT_NAMES[folders.pop(at).lower()]
        entries.append(Entry(path.as_posix(), printable(folders[0]) if folders else None, split))
    return entries


def check_split_folders(root: Path, entries: Sequence[Entry]) -> None:
    """Refuse a test or validation folder that only some classes have, among files that are in no split's folder."""
    unsplit = {entry.class_name for entry in entries if entry.split is None}
    for split in ("test", "val"):
        held_out = [entry for entry in entries if entry.split == split]
        if held_out and (lacking := unsplit - {entry.class_name for entry in held_out}):
            raise InputError(
                f"{root / held_out[0].name} is in a {split} folder, but {root / min(name or '' for name in lacking)} "
                f"has none, so the {split} split is unclear. Give every class such a folder, or rename this one."
            )
