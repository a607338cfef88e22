"""Rows of delimited text as columns of numbers and words."""

import csv
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from pointurrl.errors import InputError
from pointurrl.io.cloud import check_count
from pointurrl.io.values import is_missing, parse_number, unify_column

BLANK = " \t\r\n,;|\"'`\x1a\0"
"""What an empty row, or the padding after the last, is made of"""
COMMENTS = ("#", "//", "%")
GROUPED = re.compile(r"[-+\N{MINUS SIGN}]?[1-9]\d{0,2}[,.]\d{3}")
"""A number whose mark could as well separate thousands as decimals"""
_LINES_AT_ONCE = 2**16


@dataclass(frozen=True)
class Layout:
    separator: str | None
    """None is any white space"""
    numeric: tuple[bool, ...]
    """Which columns hold numbers"""
    may_have_words: frozenset[int] = frozenset()
    """The columns of numbers in which a later word is no error, as among labels"""
    optional: int = 0
    """How many cells a row may lack at its end: those that only a last separator made"""
    is_ragged: bool = False
    """Whether rows go on after these columns, with values that are not read"""
    checks_each_cell: bool = False
    """Whether NumPy's parser would overlook thousands separators"""


def split_cells(line: str, separator: str | None) -> list[str]:
    if '"' in line:
        cells = next(
            csv.reader([line if separator else line.strip()], delimiter=separator or " ", skipinitialspace=True)
        )
    else:
        cells = line.split(separator)
    return [cell.strip() for cell in cells]


@dataclass
class _DecimalMarks:
    """What a file's numbers show about the meaning of their commas and points."""

    marks: set[str] = field(default_factory=set)
    is_clear: bool = False
    """Whether some mark can only be a decimal one"""
    grouped: dict[int, str] = field(default_factory=dict)
    """For each column, a cell whose mark could separate thousands, with its line"""
    unmarked: set[int] = field(default_factory=set)
    """The columns that have a number without any mark"""

    def note(self, cell: str, column: int, line: int) -> None:
        if not (marks := {mark for mark in ",." if mark in cell}):
            self.unmarked.add(column)
        elif self.is_clear or not GROUPED.fullmatch(cell):
            self.is_clear = True
        else:
            self.grouped.setdefault(column, f"line {line}, has {cell!r}")
        self.marks |= marks

    def check(self, path: Path, separator: str | None) -> None:
        if len(self.marks) > 1:
            raise InputError(
                f"{path} has both commas and points in its numbers, so the decimal mark is unclear. "
                "Save it without thousands separators."
            )
        # Between semicolons a mark is a decimal one, unless only some numbers of its column have it.
        is_mixed = bool(self.unmarked & self.grouped.keys())
        if self.grouped and not self.is_clear and (is_mixed if separator == ";" else "," in self.marks):
            raise InputError(
                f"{path}, {next(iter(self.grouped.values()))}, whose mark may separate decimals or thousands. "
                "Save it with decimal points, and without thousands separators."
            )


def read_rows(
    path: Path, lines: Iterable[str], layout: Layout, first_number: int, counts: list[int] | None = None
) -> list[np.ndarray]:
    """Read the columns of `lines`, of which the first has `first_number` in the file.

    Args:
        counts: Lines of one whole number, which begin each scan of a PTS file, are added to it.
    """
    dtype = [(str(index), float if is_numeric else object) for index, is_numeric in enumerate(layout.numeric)]
    options: dict[str, Any] = {"comments": None, "delimiter": layout.separator, "quotechar": '"', "ndmin": 1}
    options |= {"usecols": range(len(dtype))} if layout.is_ragged else {}
    stream, number, marks = iter(lines), first_number, _DecimalMarks()
    parts: list[list[np.ndarray]] = [[np.empty(0)] * len(dtype)]
    while block := list(islice(stream, _LINES_AT_ONCE)):
        try:
            if layout.checks_each_cell or not block[0].strip():  # NumPy warns of a block without rows.
                raise ValueError
            table = np.loadtxt(block, dtype, **options)
            parts.append([table[name] for name, _ in dtype])
        except ValueError:
            if rows := list(_read_untidy_rows(path, block, layout, number, counts, marks)):
                kinds = ((cells, object if str in map(type, cells) else float) for cells in zip(*rows, strict=True))
                parts.append([np.array(cells, kind) for cells, kind in kinds])
        number += len(block)
        check_count(path, number - first_number)
    marks.check(path, layout.separator)
    return [unify_column(np.concatenate(column)) for column in zip(*parts, strict=True)]


def _read_untidy_rows(
    path: Path, lines: list[str], layout: Layout, first_number: int, counts: list[int] | None, marks: _DecimalMarks
) -> Iterator[list[float | str]]:
    """Read rows with decimal commas, empty cells or comments between them; or else name the first broken line."""
    width = len(layout.numeric)
    for number, line in enumerate(lines, first_number):
        text = line.strip(BLANK)
        if not text or (text.startswith(COMMENTS) and not is_missing(split_cells(text, layout.separator)[0])):
            continue
        if counts is not None and text.isdecimal():
            counts.append(int(text))
            continue
        cells = split_cells(line.rstrip("\0\x1a"), layout.separator)
        if len(cells) < width - layout.optional or (any(cells[width:]) and not layout.is_ragged):
            raise InputError(
                f"{path}, line {number}, has {len(cells)} values where the first row has {width}: {text[:40]!r}. "
                "The file is cut off, or that line needs mending."
            )
        row: list[float | str] = []
        for column, cell in enumerate((cells + [""] * layout.optional)[:width]):
            if layout.numeric[column] and (value := parse_number(cell)) is not None:
                marks.note(cell, column, number)
                row.append(value)
            elif layout.numeric[column] and is_missing(cell):
                row.append(np.nan)
            elif not layout.numeric[column] or column in layout.may_have_words:
                row.append(cell)
            else:
                raise InputError(
                    f"{path}, line {number}, has {cell[:40]!r} where a number belongs. "
                    "Write plain numbers, without units or thousands separators."
                )
        yield row
