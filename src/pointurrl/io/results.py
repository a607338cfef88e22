"""Recognising the files that this package wrote, so that they are never taken for the user's data."""

import re
import zipfile
from contextlib import suppress
from pathlib import Path

MARK = "written by pointurrl"
"""Near the start of our files, where their format has a place for it"""
_TABLE_HEADER = re.compile(r"\W*path\W+(class\W+probability|predicted |x\W+y\W+group\W+duplicate_of|query\W+rank)")
# Text has no place for the mark, so its last column says that it is predicted.
_TEXT_HEADER = re.compile(r"x(\W+)y\1z\1red\1green\1blue\1(label\1(confidence\1)?)?predicted\W")


def _read_start(path: Path) -> str:
    with suppress(OSError):
        if path.is_file():  # Opening a pipe would wait for ever.
            with path.open("rb") as file:
                return (
                    file.read(2**14 if path.suffix.lower() in (".las", ".laz") else 512)
                    .decode("latin-1")
                    .removeprefix("\xef\xbb\xbf")
                )
    return ""


def is_table_of_ours(path: Path) -> bool:
    """Tell whether a file is an index of embeddings or a table of predictions, which have the suffixes of clouds."""
    start = _read_start(path) if path.suffix.lower() in (".npz", ".csv") else ""
    return (MARK in start and "format_version" in start) or bool(_TABLE_HEADER.match(start))


def is_result(path: Path) -> bool:
    """Tell whether a file is a cloud whose labels or points a model predicted. One from `write_points` is not."""
    start, suffix = _read_start(path), path.suffix.lower()
    if MARK not in start:
        return bool(_TEXT_HEADER.match(start.replace('"', "")))
    if suffix == ".npz":
        with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
            return bool({"label_names.npy", "predicted.npy"} & set(archive.namelist()))
    return suffix in (".las", ".laz") or "\ncomment label " in start or "\nproperty uchar predicted\n" in start


def is_ours(path: Path) -> bool:
    return MARK in _read_start(path) or is_table_of_ours(path) or is_result(path)
