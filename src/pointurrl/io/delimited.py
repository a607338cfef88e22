"""Points as delimited text, however a program or a spreadsheet saved it."""

import csv
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path

import numpy as np

from pointurrl.errors import InputError
from pointurrl.io.cloud import KNOWN_NAMES, XYZ, PointCloud, check_count, field_name, from_fields, name_columns

# In this order, since a comma between other separators is a decimal comma. None is any white space.
_SEPARATORS = (";", "\t", "|", ",", None)
_LINES_ABOVE = 1000
_LINES_AT_ONCE = 2**16
_BLANK = " \t\r\n,;|\"'\x1a"
_MISSING = ("", "na", "n/a", "#n/a", "null", "none", "-")
_COMMENTS = ("#", "//", "%")


@dataclass(frozen=True)
class Layout:
    separator: str | None
    numeric: tuple[bool, ...]
    """Which columns hold numbers"""
    is_open: bool = False
    """Whether the rows end in their separator"""


def _cells(line: str, separator: str | None) -> list[str]:
    if '"' in line:
        cells = next(
            csv.reader([line if separator else line.strip()], delimiter=separator or " ", skipinitialspace=True)
        )
    else:
        cells = line.split(separator)
    return [cell.strip() for cell in cells]


def _as_number(cell: str) -> float:
    return float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))


def _is_number(cell: str) -> bool:
    try:
        _as_number(cell)
    except ValueError:
        return False
    return "_" not in cell


def _layout_of(line: str) -> Layout | None:
    """None for a line that is not a point."""
    for separator in _SEPARATORS if not line.lstrip().startswith(_COMMENTS) else ():
        cells = _cells(line, separator)
        # Tabs between groups of values, and spaces within them, are all white space.
        is_mixed = separator == "\t" and any(
            len(parts) > 1 and all(map(_is_number, parts)) for parts in map(str.split, cells)
        )
        if sum(map(_is_number, cells)) >= 3 and not is_mixed:
            return Layout(
                separator, tuple(_is_number(cell) or cell.lower() in _MISSING for cell in cells), not cells[-1]
            )
    return None


def _first_point(lines: list[str]) -> tuple[int, Layout] | None:
    """The first line of numbers alone, or with words and as long as the next, where a title with numbers is not."""
    filled = [index for index, line in enumerate(lines) if line.strip(_BLANK)]
    for position, index in enumerate(filled):
        if (layout := _layout_of(lines[index])) is None:
            continue
        following = (_layout_of(lines[later]) for later in filled[position + 1 : position + 2])
        fits = (
            other and len(other.numeric) == len(layout.numeric) and other.numeric[:3] == layout.numeric[:3]
            for other in following
        )
        # pandas calls unnamed columns 0, 1, 2.
        cells = _cells(lines[index].lstrip(_BLANK), layout.separator)
        is_header = position == 0 and len(filled) > 1 and cells == list(map(str, range(len(cells))))
        if not is_header and (all(layout.numeric) or all(fits)):
            return index, layout
    return None


def read_delimited(path: Path) -> PointCloud:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        head: list[str] = []
        for count in (8, _LINES_ABOVE):  # Few lines are enough where they show that all columns are numbers.
            head += [line for _ in range(count) if (line := file.readline(2**16))]
            found = _first_point(head)
            if found and found[0] < len(head) - 2 and all(map(_is_number, _cells(head[found[0]], found[1].separator))):
                break
        if found is None:
            if any("\0" in line for line in head):
                raise InputError(f"{path} is not UTF-8 text, but UTF-16 or binary. Save it as UTF-8.")
            raise InputError(f"{path} has no points: no line has three numbers. Give rows of x, y and z.")
        start, layout = found
        counts = [int(text) for line in head[:start] if (text := line.strip(_BLANK)).isdecimal()][-1:]
        check_count(path, sum(counts), path.stat().st_size / 6)
        header, start = _header(path, head[:start], layout)
        layout, is_pts = _typed(layout, head[start:], header), path.suffix.lower() == ".pts"
        columns = read_rows(path, chain(head[start:], file), layout, start + 1, counts if is_pts else None)
    check_count(path, sum(counts), len(columns[0]))
    return from_fields(path, dict(zip(header, columns, strict=False)) if header else name_columns(columns, is_pts))


def _typed(layout: Layout, lines: list[str], header: list[str]) -> Layout:
    """A column is text if it is empty or has a word in `lines`, unless it is a coordinate: there a word is an error."""
    rows = [_cells(line, layout.separator) for line in lines if not line.lstrip().startswith(_COMMENTS)]
    columns = zip(*(row for row in rows if len(row) == len(layout.numeric)), strict=True)
    filled = ([cell for cell in column if cell.lower() not in _MISSING] for column in columns)
    numeric = [bool(cells) and all(map(_is_number, cells)) for cells in filled]
    named = [index for index, name in enumerate(header) if field_name(name) in XYZ]
    for index in named or [index for index, is_numeric in enumerate(layout.numeric) if is_numeric][:3]:
        numeric[index] = True
    return replace(layout, numeric=tuple(numeric))


def _header(path: Path, above: list[str], layout: Layout) -> tuple[list[str], int]:
    """The columns' names, from the last line `above` the first clear point that has them, and where the rows begin."""
    width = len(layout.numeric)
    for index, line in reversed(list(enumerate(above))):
        bare = re.sub(r"^(#|//|%)\s*|\s*[(\[][^,;\t]*?[)\]]", "", line.lstrip(" "))
        for separator in (layout.separator, *_SEPARATORS):
            names = _cells(bare, separator)
            if len({field_name(name) for name in names} & set(XYZ)) < 2:
                continue
            if len(names) == width or (len(names) == width - 1 and layout.is_open):
                # A line of units may follow, but one with numbers is a row, however odd.
                rows = ((at, _cells(above[at], layout.separator)) for at in range(index + 1, len(above)))
                start = next((at for at, row in rows if len(row) == width and any(map(_is_number, row))), len(above))
                return [name or f"column{at + 1}" for at, name in enumerate(names)], start
            if not line.lstrip().startswith(_COMMENTS) and any(name.lower() in XYZ for name in names[:2]):
                raise InputError(
                    f"{path} has {len(names)} names in its header and {width} values in a row. "
                    "Give each column one name; with decimal commas, separate the columns by semicolons."
                )
    names = _cells(above[-1], layout.separator) if above and not above[-1].lstrip().startswith(_COMMENTS) else []
    # Under unknown names, any of more than three columns could be the coordinates. Words between spaces may be a title.
    is_header = len(names) == width > 3 and all(names) and not any(map(_is_number, names))
    return names if is_header and (layout.separator or KNOWN_NAMES & set(map(field_name, names))) else [], len(above)


def read_rows(
    path: Path, lines: Iterable[str], layout: Layout, first_number: int, counts: list[int] | None = None
) -> list[np.ndarray]:
    """The columns of `lines`, of which the first has `first_number` in the file.

    Args:
        counts: Lines of one whole number, which begin each scan of a PTS file, are added to it.
    """
    dtype = [(str(index), float if is_numeric else object) for index, is_numeric in enumerate(layout.numeric)]
    stream, tables, number = iter(lines), [np.empty(0, dtype)], first_number
    while block := list(islice(stream, _LINES_AT_ONCE)):
        try:
            if not block[0].strip():  # NumPy warns of a block without rows.
                raise ValueError
            tables.append(np.loadtxt(block, dtype, comments=None, delimiter=layout.separator, quotechar='"', ndmin=1))
        except ValueError:
            tables.append(np.array(list(_untidy_rows(path, block, layout, number, counts)), dtype))
        number += len(block)
        check_count(path, number - first_number)
    return [np.concatenate([table[name] for table in tables]) for name, _ in dtype]


def _untidy_rows(
    path: Path, lines: list[str], layout: Layout, first_number: int, counts: list[int] | None
) -> Iterator[tuple[float | str, ...]]:
    """Rows with decimal commas, empty cells or comments between them; or else the first broken line, by name."""
    marks: set[str] = set()
    width = len(layout.numeric)
    for number, line in enumerate(lines, first_number):
        text = line.strip(_BLANK)
        if not text or text.startswith(_COMMENTS):
            continue
        if counts is not None and text.isdecimal():
            counts.append(int(text))
            continue
        cells = _cells(line, layout.separator)
        if len(cells) != width and (len(cells) < width or any(cells[width:])):
            raise InputError(
                f"{path}, line {number}, has {len(cells)} values where the first row has {width}: {text[:40]!r}. "
                "The file is cut off, or that line needs mending."
            )
        row: list[float | str] = []
        for cell, is_numeric in zip(cells, layout.numeric, strict=False):
            if not is_numeric:
                row.append(cell)
            elif _is_number(cell):
                marks.update(mark for mark in ",." if mark in cell)
                row.append(_as_number(cell))
            elif cell.lower() in _MISSING:
                row.append(np.nan)
            else:
                raise InputError(
                    f"{path}, line {number}, has {cell[:40]!r} where a number belongs. "
                    "Write plain numbers, without units or thousands separators."
                )
        if len(marks) > 1:
            raise InputError(
                f"{path} has both commas and points in its numbers by line {number}, so the decimal mark is unclear. "
                "Save it without thousands separators."
            )
        yield tuple(row)
