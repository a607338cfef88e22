"""The text files of the benchmark datasets."""

import warnings
from pathlib import Path

import numpy as np

from pointurrl.errors import InputError, reading


def read_names(path: Path) -> list[str]:
    """The lines of a list, without blank ones."""
    with reading(path, "a list of names"):
        return [name for line in path.read_text(encoding="utf-8-sig").splitlines() if (name := line.strip())]


def read_table(path: Path, columns: int, delimiter: str | None = None) -> np.ndarray:
    """Rows of at least `columns` numbers, as float64. `delimiter` None means white space."""
    kind = f"rows of numbers separated by {repr(delimiter) if delimiter else 'spaces'}"
    with reading(path, kind), warnings.catch_warnings(action="ignore"):  # An empty file is refused below.
        table = np.loadtxt(read_names(path), delimiter=delimiter, ndmin=2)
    if len(table) == 0 or table.shape[1] < columns:
        raise InputError(f"{path} needs rows of at least {columns} numbers. Replace it with an intact copy.")
    return table
