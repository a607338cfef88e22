"""Dividing a folder's files into training, validation and test, so that nothing is scored that was trained on."""

import hashlib
import json
import warnings
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pointurrl.data.base import Split
from pointurrl.data.folder_layout import Entry, check_split_folders
from pointurrl.errors import InputError, reading
from pointurrl.io.digests import digest_ends, match_sketches
from pointurrl.io.text import printable

SPLITS: tuple[Split, ...] = ("train", "val", "test")
SavedSplit = dict[str, Any]
"""The names of the files under "train", "val" and "test", and under "digests" what their content is known by"""
TRAINED_ON = "that the model was trained on"
_COPY, _NEW = "with a copy among the training files", "that came after the split, outside its test folders"
_SUBJECT, _RELATED = "subject ", "whose group is among the training files"


class _Object(NamedTuple):
    """Files that are copies, differ only in their suffix or share a subject, directly or through others."""

    name: str
    keys: frozenset[str]
    """The digests of their bytes and their points, and their names without a suffix"""


def read_split(path: Path) -> SavedSplit:
    with reading(path, "a run's split.json"):
        stored = json.loads(path.read_bytes())
        lists: SavedSplit = {key: list(map(str, stored.get(key, ()))) for key in ("val", "test")}
        return lists | {"train": list(map(str, stored["train"])), "digests": dict(stored.get("digests", {}))}


def assign_splits(
    root: Path,
    entries: Sequence[Entry],
    digests: Sequence[str],
    fractions: Mapping[Split, float],
    saved: SavedSplit | None,
    seen: Mapping[str, bool],
    fold: tuple[int, int | None] | None = None,
) -> list[str]:
    """Give each file its split, or the reason why it is in none: as `saved`, as the folders say, or by `fractions`.

    Args:
        digests: Of each file: those of its bytes and of its points, and their sketch, joined by hyphens.
        seen: The digests of what the model has met before, each with whether it was trained on its labels.
        fold: In a cross-validation, the fold to test, and the number of folds unless the entries name theirs.
    """
    known = [*seen, *(saved["digests"].values() if saved else ())]
    if any("-" not in digest for digest in known):  # From checkpoint format 1 or 2.
        earlier = [digest_ends(root / entry.name) for entry in entries]
    else:
        earlier = [""] * len(entries)
    objects = _find_objects(entries, digests, earlier, known)
    # No test object was ever met. A validation object may have been, but without its labels.
    barred: dict[str, set[str]] = {
        "test": {key for digest in seen for key in digest.split("-")},
        "val": {key for digest, with_labels in seen.items() if with_labels for key in digest.split("-")},
    }
    if saved:
        splits = _as_saved(entries, objects, saved)
    elif fold:
        folds = _name_folds(root, entries) if fold[1] is None else _draw_folds(entries, objects, fold[1])
        tested = [
            entry._replace(split="test" if own == fold[0] else None) for entry, own in zip(entries, folds, strict=True)
        ]
        splits = _draw(tested, objects, {"val": fractions["val"]}, barred)
    else:
        check_split_folders(root, entries)
        splits = _draw(entries, objects, fractions, barred)
    places = defaultdict(set)
    for one, split in zip(objects, splits, strict=True):
        places[one.name].add(split)

    def check(one: _Object, split: str) -> str:
        if split in barred and not one.keys.isdisjoint(barred[split]):
            return TRAINED_ON
        if split in barred and places[one.name] & set(SPLITS[: SPLITS.index(split)]):
            return _RELATED if any(key.startswith(_SUBJECT) for key in one.keys) else _COPY
        return split

    return list(map(check, objects, splits))


def _find_objects(
    entries: Sequence[Entry], digests: Sequence[str], earlier: Sequence[str], known: Sequence[str]
) -> list[_Object]:
    """Give each file's object. The `earlier` digests join its keys, but are too weak to say that two files are one.

    So do the sketches among the `known` digests that match its own.
    """
    from scipy.cluster.hierarchy import DisjointSet

    stems = [f"/{entry.stem}" for entry in entries]
    sets = DisjointSet([*stems, *(key for digest in digests for key in digest.split("-"))])
    for stem, digest in zip(stems, digests, strict=True):
        for key in digest.split("-"):
            sets.merge(stem, key)
    for stem, entry in zip(stems, entries, strict=True):
        if entry.subject is not None:
            sets.add(key := f"{_SUBJECT}{entry.subject}")
            sets.merge(stem, key)
    for pair in match_sketches(digest.rpartition("-")[2] for digest in (*digests, *known) if ":" in digest):
        for sketch in pair:
            sets.add(sketch)
        sets.merge(*pair)
    members = defaultdict(list)
    for at, stem in enumerate(stems):
        members[sets[stem]].append(at)
    objects = {
        root: _Object(entries[files[0]].stem, frozenset({*sets.subset(root), *(earlier[at] for at in files)} - {""}))
        for root, files in members.items()
    }
    return [objects[sets[stem]] for stem in stems]


def _draw(
    entries: Sequence[Entry], objects: Sequence[_Object], fractions: Mapping[Split, float], barred: dict[str, set[str]]
) -> list[str]:
    """Keep the splits that folders name, and hold out whole objects for the others."""
    splits: list[str] = [entry.split or "train" for entry in entries]
    for split, fraction in fractions.items():
        if not fraction or split in splits:
            continue
        groups = {objects[at].name: entry.class_name for at, entry in enumerate(entries) if splits[at] == "train"}
        unfit = {one.name for one in objects if not one.keys.isdisjoint(barred[split])}
        # Where each group is too small to spare a share, it spares one; where it has only one, they are pooled.
        for pools, at_least in ((groups, 0), (groups, 1), (dict.fromkeys(groups), 1)):
            if wanted := len(_take_share(pools, fraction, at_least, set())):
                break
        held_out = _take_share(pools, fraction, at_least, unfit)
        if 0 < len(held_out) < wanted:
            message = f"The {split} split has {len(held_out)} objects, not {wanted}: the model has met the rest."
            warnings.warn(message, stacklevel=2)
        splits = [
            split if old == "train" and one.name in held_out else old for one, old in zip(objects, splits, strict=True)
        ]
    return splits


def list_folds(entries: Sequence[Entry]) -> list[str]:
    """List the folds that the entries name, with numbers in their natural order."""
    return sorted({entry.fold for entry in entries if entry.fold is not None}, key=lambda name: (len(name), name))


def _name_folds(root: Path, entries: Sequence[Entry]) -> list[int]:
    """Give each file the number of the fold that its entry names, or -1: such a file is only trained on."""
    numbers = {name: number for number, name in enumerate(list_folds(entries))}
    if len(numbers) < 2:
        raise InputError(
            f"data.fold: the files in {root} have {len(numbers)} fold(s). Choose a column with at least 2."
        )
    return [numbers.get(entry.fold or "", -1) for entry in entries]


def _draw_folds(entries: Sequence[Entry], objects: Sequence[_Object], count: int) -> list[int]:
    """Deal whole objects out to `count` folds, the largest first, so that each fold gets its share of each class."""
    members = defaultdict(list)
    for entry, one in zip(entries, objects, strict=True):
        members[one.name].append(entry.class_name)
    if len(members) < count:
        raise InputError(f"folds={count} needs as many objects or groups, and there are {len(members)}. Lower it.")
    loads: list[Counter[str | None]] = [Counter() for _ in range(count)]
    folds = {}
    for name in sorted(members, key=lambda name: (-len(members[name]), _hash(name))):
        classes = Counter(members[name])
        costs = [
            (load.total() > 0, sum(load[key] * size for key, size in classes.items()), load.total()) for load in loads
        ]
        folds[name] = costs.index(min(costs))
        loads[folds[name]] += classes
    return [folds[one.name] for one in objects]


def _hash(name: str) -> bytes:
    return hashlib.sha256(printable(name).encode()).digest()


def _take_share(groups: Mapping[str, str | None], fraction: float, at_least: int, unfit: set[str]) -> set[str]:
    """Take `fraction` of each group's objects, never all. A hash ranks them, so a new file moves at most one."""
    members = defaultdict(list)
    for name in sorted(groups.keys() - unfit, key=_hash):
        members[groups[name]].append(name)
    sizes = Counter(groups.values())
    counts = {group: min(max(at_least, round(fraction * size)), size - 1) for group, size in sizes.items()}
    return {name for group, names in members.items() for name in names[: counts[group]]}


def _as_saved(entries: Sequence[Entry], objects: Sequence[_Object], saved: SavedSplit) -> list[str]:
    """Keep each file where it was. Files that have come since are tested, and never trained on."""
    by_name = {name: split for split in reversed(SPLITS) for name in saved[split]}
    keys = {name: set(digest.split("-")) for name, digest in saved["digests"].items()}
    is_same = [not one.keys.isdisjoint(keys.get(entry.name, ())) for entry, one in zip(entries, objects, strict=True)]
    is_same_folder = not keys or any(is_same)
    used = [*saved["train"], *saved["val"]]
    used_keys = {key for name in used for key in keys.get(name, ())}
    used_keys |= {f"/{name.rpartition('.')[0]}" for name in used if is_same_folder}
    has_test = any(entry.split == "test" for entry in entries)

    def find_split(entry: Entry, one: _Object) -> str:
        split = by_name.get(entry.name) if is_same_folder else None
        if split in ("train", "val"):
            return split
        if not one.keys.isdisjoint(used_keys):
            return TRAINED_ON
        return "test" if split or entry.split == "test" or not has_test else _NEW

    return list(map(find_split, entries, objects))
