"""Points as delimited text, however a program or a spreadsheet saved it: finding the header and the first row."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np

from pointurrl.errors import InputError
from pointurrl.io.cloud import COLORS, XYZ, PointCloud, check_count, field_name, find_axes
from pointurrl.io.columns import HOW_TO_NAME, NOT_COORDINATES, Columns, from_table, locate_columns
from pointurrl.io.rows import BLANK, COMMENTS, GROUPED, Layout, read_rows, split_cells
from pointurrl.io.units import parse_header_units
from pointurrl.io.values import is_missing, is_number, parse_number

# In this order, since a comma between other separators is a decimal comma. None is any white space.
_SEPARATORS = (";", "\t", "|", ",", None)
_LINES_ABOVE = 1000
# A line with one of these is a title, however many words it has.
_PROSE = frozenset({"of", "the", "by", "from", "with", "for", "and", "on", "in", "at", "to"})
_TOTALS = ("total", "totals", "total:", "grand total", "sum", "mean", "average")
# The values of COLMAP's points3D.txt before each point's track, whose length varies.
_COLMAP = ("id", *XYZ, *COLORS, "error")


class _Table(NamedTuple):
    head: list[str]
    """The lines that have been read"""
    start: int
    """The position of the first row among them"""
    header: Sequence[str]
    layout: Layout


def _find_layout(line: str) -> Layout | None:
    """Give None for a line that is not a point."""
    for separator in _SEPARATORS if not line.lstrip().startswith(COMMENTS) else ():
        cells = split_cells(line, separator)
        # Tabs between groups of values, and spaces within them, are all white space.
        is_mixed = separator == "\t" and any(
            len(parts) > 1 and all(map(is_number, parts)) for parts in map(str.split, cells)
        )
        if sum(map(is_number, cells)) >= 3 and not is_mixed:
            optional = next(at for at, cell in enumerate(reversed(cells)) if cell)
            return Layout(separator, tuple(is_number(cell) or is_missing(cell) for cell in cells), optional=optional)
    return None


def _find_first_point(lines: list[str]) -> tuple[int, Layout] | None:
    """Find the first line of numbers alone, or with words and as long as the next, as a title with numbers is not."""
    filled = [index for index, line in enumerate(lines) if line.strip(BLANK)]
    for position, index in enumerate(filled):
        if (layout := _find_layout(lines[index])) is None:
            continue
        following = (_find_layout(lines[later]) for later in filled[position + 1 : position + 2])
        widths = range(len(layout.numeric) - layout.optional, len(layout.numeric) + 1)
        fits = (
            other
            and (len(other.numeric) in widths or len(other.numeric) - other.optional in widths)
            and other.numeric[:3] == layout.numeric[:3]
            for other in following
        )
        # pandas calls unnamed columns 0, 1, 2.
        cells = split_cells(lines[index].lstrip(BLANK), layout.separator)
        is_header = position == 0 and len(filled) > 1 and cells == list(map(str, range(len(cells))))
        if not is_header and (all(layout.numeric) or all(fits)):
            return index, layout
    return None


def _split_names(line: str, separator: str | None) -> list[str]:
    """Split a line that may be a header, without its comment mark, its units and any empty cells at its end."""
    names = split_cells(re.sub(r"^(#|//|%)\s*|\s*[(\[\uff08][^,;\t]*?[)\]\uff09]", "", line.lstrip(" ")), separator)
    return names[: max((at + 1 for at, name in enumerate(names) if name), default=0)]


def _find_header(path: Path, above: list[str], layout: Layout, has_choice: bool) -> tuple[list[str], int]:
    """Find the columns' names among the lines `above` the first clear point, and the line where the rows begin."""
    width, least = len(layout.numeric), len(layout.numeric) - layout.optional
    candidates = [
        (index, _split_names(line, separator), separator == layout.separator and not line.lstrip().startswith(COMMENTS))
        for index, line in reversed(list(enumerate(above)))
        for separator in dict.fromkeys((layout.separator, *_SEPARATORS))
    ]
    # A line that names the axes comes before one, nearer the rows, that only has a word for each column.
    for names_axes in (True, False):
        for index, names, is_plain in candidates:
            known = set(map(field_name, names))
            if names_axes and len(known & set(XYZ)) < 2:
                continue
            is_words = sum(bool(name) and not is_number(name) for name in names) >= max(3, len(names) - 1)
            is_prose = not _PROSE.isdisjoint(map(str.lower, names))
            if not is_plain and not names_axes:  # A comment is a header only if it looks like one.
                is_prose = (
                    is_prose or least <= 3 or not (known & NOT_COORDINATES or max(map(len, names), default=0) <= 3)
                )
            if least <= len(names) <= width and (names_axes or (is_words and not is_prose)):
                # A line of units may follow, but one with numbers is a row, however odd.
                rows = ((at, split_cells(above[at], layout.separator)) for at in range(index + 1, len(above)))
                start = next((at for at, row in rows if len(row) >= least and any(map(is_number, row))), len(above))
                padded = names + [""] * (width - len(names))
                return [name or f"column{at + 1}" for at, name in enumerate(padded)], start
            if names_axes and is_plain and is_words and not has_choice and (len(names) > 3 or "x" in known):
                if layout.separator is None and not any(name.lower() in XYZ for name in names[:2]):
                    continue  # A sentence.
                raise InputError(
                    f"{path} has {len(names)} names in its header and {width} values in a row. "
                    "Give each column one name; with decimal commas, separate the columns by semicolons. "
                    f"Or name the coordinates, {HOW_TO_NAME}."
                )
    start = len(above)
    while start and _is_spoiled_row(above[start - 1], layout):
        start -= 1
    return [], start


def _is_spoiled_row(line: str, layout: Layout) -> bool:
    """Tell a first row with a missing or mistyped number from a title, so that it is reported and not skipped."""
    cells = split_cells(line, layout.separator)
    if len(cells) != len(layout.numeric) or line.lstrip().startswith(("# ", "//", "%")):
        return False
    numbers = [cell for cell, is_numeric in zip(cells, layout.numeric, strict=True) if is_numeric]
    is_numbering = [cell for cell in cells if cell] == list(map(str, range(sum(map(bool, cells)))))
    has_digits = [bool(re.search(r"\d", cell)) for cell in numbers if not is_missing(cell)]
    return len(has_digits) >= 2 and all(has_digits) and any(map(is_number, numbers)) and not is_numbering


def _find_table(path: Path, file: TextIO, has_choice: bool) -> _Table:
    """Read as far as is needed to know the table's layout."""
    head: list[str] = []
    for count in (8, _LINES_ABOVE):  # Few lines are enough where they show that all columns are numbers.
        head += [line for _ in range(count) if (line := file.readline(2**16))]
        found = _find_first_point(head)
        if found and found[0] < len(head) - 2 and all(map(is_number, split_cells(head[found[0]], found[1].separator))):
            break
    if found is None:
        if any("\0" in line for line in head):
            raise InputError(f"{path} is not UTF-8 text, but UTF-16 or binary. Save it as UTF-8.")
        example = "".join([f", such as {line.strip()[:60]!r}" for line in head[:8] if line.strip(BLANK)][-1:])
        raise InputError(
            f"{path} has no points: its lines{example}, lack three plain numbers. "
            "Give rows of x, y and z, without units, brackets or thousands separators."
        )
    start, layout = found
    if any(line.lower().startswith("ncols") for line in head[:start]):
        raise InputError(f"{path} is an ESRI grid of heights, which is not read. Convert it to rows of x, y and z.")
    is_colmap = path.name.lower() == "points3d.txt" or any("POINT3D_ID, X, Y, Z" in line for line in head[:start])
    if is_colmap and layout.separator is None and len(layout.numeric) >= len(_COLMAP):
        return _Table(head, start, _COLMAP, Layout(None, (True,) * len(_COLMAP), is_ragged=True))
    header, start = _find_header(path, head[:start], layout, has_choice)
    return _Table(head, start, header, layout)


def _settle_types(table: _Table, axes: Sequence[int] | None) -> Layout:
    """Decide which columns hold numbers. A word makes a column text, but among coordinates it is an error."""
    layout, width = table.layout, len(table.layout.numeric)
    lines = (line for line in table.head[table.start :] if not line.lstrip().startswith(COMMENTS))
    rows = [row for line in lines if len(row := split_cells(line, layout.separator)) >= width - layout.optional]
    cells = [[row[at] for row in rows if at < len(row) and not is_missing(row[at])] for at in range(width)]
    if axes is None:
        numbers = [at for at in range(width) if layout.numeric[at] and cells[at]]
        axes = numbers[:3] + [at for at in numbers if (parse_number(cells[at][0]) or 0) % 1]
    numeric = tuple(at in axes or all(map(is_number, cells[at])) for at in range(width))
    marked = [cell for at in axes for cell in cells[at] if "." in cell]
    is_unclear = layout.separator == ";" and bool(marked) and all(map(GROUPED.fullmatch, marked))
    return replace(
        layout, numeric=numeric, may_have_words=frozenset(range(width)) - {*axes}, checks_each_cell=is_unclear
    )


def read_delimited(path: Path, columns: Columns | None = None) -> PointCloud:
    is_pts = path.suffix.lower() == ".pts"
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        table = _find_table(path, file, columns is not None)
        above, header = table.head[: table.start], table.header
        counts = [int(text) for line in above if (text := line.strip(BLANK)).isdecimal()][-1:]
        check_count(path, sum(counts), path.stat().st_size / 6)
        axes = locate_columns(path, columns, header, len(table.layout.numeric))[:3] if columns else find_axes(header)
        lines = chain(table.head[table.start :], file)
        values = read_rows(path, lines, _settle_types(table, axes), table.start + 1, counts if is_pts else None)
    check_count(path, sum(counts), len(values[0]))
    cloud = from_table(path, values, header, columns, is_pts)
    if values[0].dtype.kind == "U":
        cloud = cloud.without(np.isin(np.char.lower(values[0]), _TOTALS), "from a spreadsheet's row of totals")
    return replace(cloud, units=parse_header_units(path, above, cloud.columns)) if header else cloud


def holds_points(path: Path) -> bool:
    """Tell by its first lines whether a text file is a table of points, and not notes or a list of labels."""
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            table = _find_table(path, file, False)
    except (InputError, OSError):
        return False
    rows = [_find_layout(line) for line in table.head[table.start :] if line.strip(BLANK)]
    return find_axes(table.header) is not None if table.header else len(rows) >= 3 and all(rows[:8])
