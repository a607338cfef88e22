"""What a cell of a table holds: a number, a word, or nothing."""

import unicodedata
from pathlib import Path

import numpy as np

from pointurrl.errors import InputError

# As spreadsheets, R, pandas, databases and people write it.
_MISSING = frozenset(
    {"", "na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "-nan", "null", "#null!", "\\n", "nil", "none", "missing"}
    | {"n.a", "undefined", "nodata", "no data", "no label", "#value!", "#ref!", "#div/0!", "#name?", "#num!"}
    | {"unlabeled", "unlabelled", "-", "--", "\N{EN DASH}", "\N{EM DASH}", "?", "."}
)


def is_missing(cell: str) -> bool:
    return cell.strip().lower() in _MISSING


def parse_number(cell: str) -> float | None:
    """Read a number with a decimal point or a decimal comma. Give None for anything else."""
    try:
        plain = cell if cell.isascii() else unicodedata.normalize("NFKC", cell).replace("\N{MINUS SIGN}", "-")
        return None if "_" in plain else float(plain.replace(",", "."))
    except ValueError:
        return None


def is_number(cell: str) -> bool:
    return parse_number(cell) is not None


def is_whole(values: np.ndarray) -> bool:
    """Tell whether all the numbers that are not NaN are whole."""
    return values.dtype.kind != "f" or not (np.abs(values - values.round()) > 0).any()


def unify_column(values: np.ndarray) -> np.ndarray:
    """Give a column one type: numbers with NaN for a missing one or, if it has any word, text with "" for that."""
    if values.dtype.kind not in "OSU":
        return values
    distinct, rows = np.unique(np.char.strip(values.astype(str)), return_inverse=True)
    cells = distinct.tolist()
    numbers = [np.nan if is_missing(cell) else parse_number(cell) for cell in cells]
    if None not in numbers:
        return np.array(numbers, np.float64)[rows]
    words = [
        cell if number is None else "" if not np.isfinite(number) else cell if number % 1 else str(int(number))
        for cell, number in zip(cells, numbers, strict=True)
    ]
    return np.array(words)[rows]


def as_labels(values: np.ndarray, path: Path) -> np.ndarray:
    """Turn a column into labels: int64 with -1 for a missing one, or text with "" for that."""
    values = unify_column(values)
    if values.dtype.kind == "U":
        return values
    values = np.nan_to_num(values, nan=-1, posinf=-1, neginf=-1)
    if not is_whole(values):
        fraction = values[values != values.round()][0]
        raise InputError(f"{path} has the label {fraction:g}. Labels must be whole numbers or names.")
    return values.astype(np.int64)
