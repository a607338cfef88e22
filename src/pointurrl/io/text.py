"""Text files: the benchmark datasets' lists and tables in, CSV out."""

import csv
import re
import warnings
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from pointurrl.errors import InputError, reading
from pointurrl.io.files import atomic_write


def read_names(path: Path) -> list[str]:
    """Read the lines of a list, without blank ones."""
    with reading(path, "a list of names"):
        return [name for line in path.read_text(encoding="utf-8-sig").splitlines() if (name := line.strip())]


def read_table(path: Path, columns: int, delimiter: str | None = None, drop_stray_lines: bool = False) -> np.ndarray:
    """Read rows of at least `columns` numbers, as float64.

    Args:
        delimiter: None means white space.
        drop_stray_lines: Leave out, with a warning, a broken line or up to one in a hundred.
    """
    kind = f"rows of numbers separated by {repr(delimiter) if delimiter else 'spaces'}"
    with reading(path, kind):
        # Not splitlines, which also splits at the control characters that stray into these files.
        lines = [line for line in path.read_text("utf-8-sig", errors="replace").split("\n") if line.strip()]
        try:
            table = np.loadtxt(lines, delimiter=delimiter, comments=None, ndmin=2) if lines else np.empty((0, 0))
        except ValueError:
            sound = [line for line in lines if _is_row(line.split(delimiter), columns)] if drop_stray_lines else []
            if not sound or len(lines) - len(sound) > max(1, len(lines) // 100):
                raise
            warnings.warn(f"{path}: dropped {len(lines) - len(sound)} broken line(s).", stacklevel=2)
            table = np.loadtxt(sound, delimiter=delimiter, comments=None, ndmin=2)
    if len(table) == 0 or table.shape[1] < columns:
        raise InputError(f"{path} needs rows of at least {columns} numbers. Replace it with an intact copy.")
    return table


def _is_row(fields: list[str], columns: int) -> bool:
    try:
        return len(list(map(float, fields))) == columns
    except ValueError:
        return False


def printable(name: str) -> str:
    """Escape the bytes of a file's name that are not UTF-8, as Python does."""
    return name.encode(errors="backslashreplace").decode()


def write_csv(path: Path, rows: Iterable[Iterable[object]]) -> None:
    """Write a table, which appears only once it is complete."""
    with atomic_write(path) as partial:
        stream_csv(partial, rows)


def stream_csv(path: Path, rows: Iterable[Iterable[object]]) -> None:
    """Write rows as they come. Text that a spreadsheet would run as a formula gets an apostrophe before it."""

    def escape_formula(cell: object) -> object:
        is_formula = isinstance(cell, str) and re.match(r"(?!-[\d.]+$)\s*[=+@-]", cell)
        return f"'{cell}" if is_formula else cell

    with path.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file:
        csv.writer(file).writerows(map(escape_formula, row) for row in rows)
