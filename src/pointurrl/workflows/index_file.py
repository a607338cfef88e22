"""An index of embeddings, and the .npz file that stores it."""

import filecmp
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from pointurrl.errors import InputError, reading
from pointurrl.io import PassedOver
from pointurrl.io.columns import Columns, check_columns
from pointurrl.io.outputs import writing
from pointurrl.io.results import MARK
from pointurrl.transforms import UpAxis

FORMAT_VERSION = 3
"""Of embedding files. 2 has no `aligned` or `size`, and 1 no `locations`, `digests`, `folder` or `columns`"""
_ROWS = ("embeddings", "outlines", "paths", "locations", "digests")
_ARRAYS = {MARK, "format_version", *_ROWS, "model", "fingerprint", "up", "folder", "columns", "aligned", "size"}


def locate_file(path: str | Path) -> str:
    """Give a path that does not depend on the working folder. A link to a file keeps its own name."""
    return os.path.join(os.path.realpath(Path(path).parent), Path(path).name)  # noqa: PTH118


@dataclass(frozen=True)
class Index:
    embeddings: np.ndarray = field(repr=False)
    """(B, D), float32"""
    outlines: np.ndarray = field(repr=False)
    """(B, 1024, 3), float16: some points of each file, in the model's frame. Before format 3 they are 256"""
    paths: Sequence[str] = field(repr=False)
    """As they were given, or absolute where that would not lead to the file from here"""
    locations: Sequence[str] = field(repr=False)
    """The absolute paths; empty for a row from format 1"""
    digests: Sequence[str] = field(repr=False)
    """Of each file's content and chosen columns"""
    model: str
    """Where the model was loaded from; empty for one that was given as an object"""
    fingerprint: str
    """Of its encoder and preprocessing"""
    up: UpAxis
    columns: Columns | None = None
    """The latest that were chosen for tables"""
    aligned: bool = False
    size: bool = False
    """Whether the embeddings end in values for each object's size"""
    failures: Mapping[Path, str] = field(default_factory=dict)
    """Why a file has no embedding. Like the next two, it tells of one call of `embed`, and is not stored"""
    passed_over: PassedOver = field(default_factory=PassedOver)
    num_embedded: int = 0

    @classmethod
    def read(cls, path: str | Path, to_extend: bool = False) -> "Index":
        """Open an index. One that is `to_extend` must hold nothing that writing it again would lose."""
        path = Path(path).expanduser()
        if not path.is_file():
            raise InputError(f"There is no index {path}. Make one with: pointurrl embed FOLDER --output {path}")
        with reading(path, "embeddings"), np.lib.npyio.NpzFile(path.open("rb"), own_fid=True) as stored:
            if "format_version" not in stored or "embeddings" not in stored:
                remedy = (
                    "Choose another, or replace it with --overwrite" if to_extend else "Make one with pointurrl embed"
                )
                raise InputError(f"{path} is not an index of embeddings. {remedy}.")
            if (version := int(stored["format_version"])) > FORMAT_VERSION:
                raise InputError(
                    f"{path} has format {version}, and this release reads {FORMAT_VERSION}. Upgrade pointurrl."
                )
            if to_extend and (added := sorted(set(stored) - _ARRAYS)):
                raise InputError(
                    f"{path} has the added array {added[0]}. Choose another, or replace it with --overwrite."
                )
            paths = stored["paths"].tolist()
            described: dict[str, Any] = {key: str(stored[key]) for key in ("model", "fingerprint", "up")}
            if version >= 3:
                described |= {key: bool(stored[key]) for key in ("aligned", "size")}
            elif described["model"] == "default":  # There was only one then.
                described["model"] = "shapes-v1"
            if version == 1:
                unknown = [""] * len(paths)
                return cls(stored["embeddings"], stored["outlines"], paths, unknown, unknown, **described)
            locations = _follow(
                stored["locations"].tolist(), str(stored["folder"]), str(Path(locate_file(path)).parent)
            )
            paths = [_choose_path(*pair) for pair in zip(paths, locations, strict=True)]
            described["columns"] = check_columns(str(stored["columns"]) or None)
            return cls(
                stored["embeddings"], stored["outlines"], paths, locations, stored["digests"].tolist(), **described
            )

    def write(self, path: Path) -> None:
        arrays: dict[str, Any] = {
            key: getattr(self, key) for key in (*_ROWS, "model", "fingerprint", "up", "aligned", "size")
        }
        arrays |= {"folder": str(Path(locate_file(path)).parent), "columns": ",".join(map(str, self.columns or ()))}
        with writing(path, overwrite=True) as partial, partial.open("wb") as file:
            np.savez(file, **{MARK: True}, format_version=FORMAT_VERSION, **arrays)

    def extend(self, newer: "Index") -> "Index":
        """Add the rows of `newer`. One for a file that this index has takes the place of its old row."""
        by_location = {location: row for row, location in enumerate(self.locations) if location}
        # Format 1 does not say where its files are, so there the points must agree as well as the name.
        unlocated = defaultdict(list)
        for row in (row for row, location in enumerate(self.locations) if not location):
            unlocated[Path(self.paths[row]).name].append(row)
        by_digest = {digest: row for row, digest in enumerate(self.digests) if digest}
        order = list(range(len(self.paths)))
        for row, (location, digest) in enumerate(zip(newer.locations, newer.digests, strict=True)):
            alike = (
                one
                for one in unlocated[Path(location).name]
                if np.allclose(self.outlines[one], newer.outlines[row], atol=0.01)
            )
            old = by_location.get(location, next((one for one in alike if order[one] == one), None))
            if old is None and digest in by_digest and not Path(self.locations[by_digest[digest]]).exists():
                old = by_digest.pop(digest)  # The file has moved.
            if old is None:
                order.append(len(self.paths) + row)
            else:
                order[old] = len(self.paths) + row
        rows = {key: np.concatenate([getattr(self, key), getattr(newer, key)])[order] for key in _ROWS}
        merged: dict[str, Any] = {key: one.tolist() if one.ndim == 1 else one for key, one in rows.items()}
        return replace(newer, **merged, model=newer.model or self.model, columns=newer.columns or self.columns)


def _follow(locations: list[str], old_folder: str, folder: str) -> list[str]:
    """Find the files of an index that has moved from `old_folder`: they may have moved along with it."""
    if old_folder == folder:
        return locations

    def follow(location: str) -> str:
        try:
            moved = os.path.normpath(Path(folder, os.path.relpath(location, old_folder)))
        except ValueError:  # On another drive, or from format 1.
            return location
        is_copy = Path(moved).is_file() and (not Path(location).is_file() or filecmp.cmp(moved, location))
        return moved if is_copy else location

    return list(map(follow, locations))


def _choose_path(given: str, location: str) -> str:
    is_right = not location or os.path.abspath(given) == location or locate_file(given) == location  # noqa: PTH100
    return given if is_right else location
