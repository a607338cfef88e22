"""A user's table about their files, as people save one: CSV or XLSX, with a title, blank cells and loose names."""

import csv
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from os.path import commonprefix
from pathlib import Path

from pointurrl.errors import InputError, reading
from pointurrl.io.points import SUFFIXES
from pointurrl.io.values import is_missing

Grid = list[list[str]]
_TEXT_SUFFIXES, _EXCEL_SUFFIXES = (".csv", ".tsv", ".txt"), (".xlsx", ".xlsm")
# The rows by which the separator and the column of names are found.
_SAMPLED_ROWS = 2000


@dataclass(frozen=True)
class Table:
    """The cells of a table, in the order of the files that it describes."""

    path: Path
    header: Sequence[str]
    """Without the column of the files' names"""
    rows: Sequence[Sequence[Sequence[str]]]
    """For each file, the rows that name it"""
    unmatched: Sequence[str]
    """The names of the rows that have no file"""

    def get_column(self, name: str, setting: str) -> list[str]:
        """Give each file's cell in a column, and "" where it has none. Errors blame the `setting`."""
        found = [at for at, title in enumerate(self.header) if title == name]
        found = found or [at for at, title in enumerate(self.header) if _fold(title) == _fold(name)]
        if len(found) != 1:
            problem = f"{len(found)} columns" if found else "no column"
            raise InputError(f"{setting}: {self.path} has {problem} {name!r}. Choose from: {', '.join(self.header)}.")
        cells = []
        for rows in self.rows:
            filled = [row for row in rows if not is_missing(row[found[0] + 1])]
            if len(values := {_fold(row[found[0] + 1]): row[found[0] + 1] for row in filled}) > 1:
                first, second, *_ = values.values()
                raise InputError(
                    f"{self.path} gives {filled[0][0]} both {first!r} and {second!r} as {name}. Keep one row."
                )
            cells.append(next(iter(values.values()), ""))
        return cells

    def describe_gaps(self, files: Sequence[Path]) -> str:
        """Count and name the rows without a file, and the files without a row. It is empty if there are none."""
        gaps = {
            "row(s) name no file": self.unmatched,
            "file(s) have no row": [path.name for path, rows in zip(files, self.rows, strict=True) if not rows],
        }
        parts = [
            f"{len(names):,} {problem}: {', '.join(names[:10])}{', ...' * (len(names) > 10)}"
            for problem, names in gaps.items()
            if names
        ]
        return f"In {self.path}, {'; '.join(parts)}" if parts else ""


def _fold(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def _split_name(name: str) -> tuple[str, ...]:
    """Split a path into parts that no spelling changes."""
    return tuple(part for part in _fold(name).replace("\\", "/").split("/") if part not in ("", ".", ".."))


def _drop_suffix(parts: tuple[str, ...]) -> tuple[str, ...]:
    return (*parts[:-1], parts[-1].rpartition(".")[0]) if parts and parts[-1].endswith(SUFFIXES) else parts


def _drop_zeros(parts: tuple[str, ...]) -> tuple[str, ...]:
    """Drop the leading zeros of a name that is a number, as a spreadsheet does."""
    return tuple(part.lstrip("0") if part.isdecimal() else part for part in _drop_suffix(parts))


class _Names:
    """Finds the files that a cell names: with or without folders, and with their own suffix, another or none."""

    def __init__(self, files: Sequence[Path]) -> None:
        self.paths = [_split_name(str(path.absolute())) for path in files]
        # The folders that all files share say nothing, so a name may begin with others in their place.
        self.shared = len(commonprefix([parts[:-1] for parts in self.paths]))  # noqa: RUF071  These are tuples.
        self.by_ending: dict[tuple[int, tuple[str, ...]], list[int]] = defaultdict(list)
        for at, path in enumerate(self.paths):
            for level, parts in enumerate((path, _drop_suffix(path), _drop_zeros(path))):
                for start in range(len(parts)):
                    self.by_ending[level, parts[start:]].append(at)

    def find(self, cell: str) -> list[int]:
        name = _split_name(cell)
        spellings = name, _drop_suffix(name), _drop_zeros(name)
        for start in range(len(name)):
            for level, parts in enumerate(spellings):
                found = self.by_ending.get((level, parts[start:]), [])
                if start:
                    found = [at for at in found if len(self.paths[at]) - self.shared <= len(name) - start]
                if found:
                    return found
        return []


def _read_grids(path: Path) -> Iterator[Grid]:
    """Give each sheet of a workbook, or a text file as each separator would cut it."""
    if path.suffix.lower() in _EXCEL_SUFFIXES:
        from openpyxl import load_workbook

        with path.open("rb") as file:
            for sheet in load_workbook(file, read_only=True, data_only=True).worksheets:
                sheet.reset_dimensions()  # Some programs state them wrongly.
                yield [["" if cell is None else str(cell) for cell in row] for row in sheet.iter_rows(values_only=True)]
    else:
        from charset_normalizer import from_path

        text = str(from_path(path, cp_isolation=["utf_8", "utf_16", "cp1252"]).best() or "")
        for separator in ",;\t|":
            yield list(csv.reader(text.splitlines(keepends=True), delimiter=separator, skipinitialspace=True))


def _tidy(grid: Grid) -> Grid:
    """Drop empty rows, spaces round cells, and the apostrophe that keeps a spreadsheet from running a cell."""
    rows = ([cell.strip() for cell in row] for row in grid)
    return [[cell[1:] if cell[:2] in ("'=", "'+", "'-", "'@") else cell for cell in row] for row in rows if any(row)]


def read_spreadsheet(path: Path, files: Sequence[Path]) -> Table:
    """Read the table at `path`. The column that names the most of `files` says which row belongs to which."""
    if not path.is_file() or path.suffix.lower() not in _TEXT_SUFFIXES + _EXCEL_SUFFIXES:
        raise InputError(f"There is no table {path} that ends in .csv, .tsv or .xlsx. Save it as one of those.")
    names = _Names(files)
    with reading(path, "a table"):
        grids = list(map(_tidy, _read_grids(path)))

    def rate(candidate: tuple[Grid, int]) -> tuple[bool, int]:
        grid, at = candidate
        cells = {row[at] for row in grid[:: 1 + len(grid) // _SAMPLED_ROWS] if at < len(row)}
        matched = {found[0] for found in map(names.find, cells) if found}
        return bool(matched) and max(map(len, grid)) > 1, len(matched) * (1 + len(grid) // _SAMPLED_ROWS)

    candidates = [(grid, at) for grid in grids for at in range(max(map(len, grid), default=0))]
    grid, column = max(candidates, key=rate, default=([], 0))
    if not rate((grid, column))[0]:
        raise InputError(f"{path} needs a column with the files' names, such as {files[0].name}, and one of values.")
    width = max(map(len, grid))
    grid = [[*row, *[""] * (width - len(row))] for row in grid]
    grid = [[row[column], *row[:column], *row[column + 1 :]] for row in grid]
    first = next(at for at, row in enumerate(grid) if names.find(row[0]))
    if first == 0:
        raise InputError(f"{path} has no header: its first row names the file {grid[0][0]}. Add the columns' names.")
    # A title has fewer cells than the header, and a row whose file is missing comes after it.
    top = max(range(first), key=lambda at: (sum(map(bool, grid[at])), -at))
    rows: list[list[list[str]]] = [[] for _ in files]
    unmatched = []
    for row in grid[top + 1 :]:
        found = names.find(row[0])
        if len({_drop_suffix(names.paths[at]) for at in found}) > 1:
            raise InputError(f"In {path}, {row[0]} could be {files[found[0]]} or {files[found[-1]]}. Add its folder.")
        unmatched += [] if found else [row[0] or "(blank)"]
        for at in found:
            rows[at].append(row)
    return Table(path, grid[top][1:], rows, unmatched)
