"""Classes, numbers, groups and folds for a folder's files, from the columns of a table."""

import re
import warnings
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from pointurrl.data.folder_layout import Entry
from pointurrl.errors import InputError
from pointurrl.io.results import is_table_of_ours
from pointurrl.io.spreadsheet import Table, read_spreadsheet
from pointurrl.io.values import parse_number


def read_labels(
    path: Path,
    root: Path,
    entries: Sequence[Entry],
    columns: dict[str, str | None],
    is_numeric: bool,
    needs_target: bool,
) -> tuple[list[Entry], str]:
    """Give the `entries` with what the table says of them, and the name of the target's column.

    Args:
        columns: The names of the "target", "group" and "fold" columns, or None. A table of two columns needs no target.
        is_numeric: Whether the target is a number, and not a class.
        needs_target: Otherwise, without a target, the entries keep the classes of their folders.
    """
    if is_table_of_ours(path):
        raise InputError(
            f"{path} holds what pointurrl computed, which is never truth. Copy checked labels to a new table."
        )
    files = [root / entry.name for entry in entries]
    table = read_spreadsheet(path, files)
    if gaps := table.describe_gaps(files):
        warnings.warn(gaps, stacklevel=2)
    others = [name for name in table.header if name and name not in columns.values()]
    target = columns["target"] or (others[0] if needs_target and len(others) == 1 else "")
    if needs_target and not target:
        raise InputError(f"data.target must name the column of {path} to predict, one of: {', '.join(others)}.")
    cells = table.get_column(target, "data.target") if target else [entry.class_name or "" for entry in entries]
    if target and not any(cells):
        raise InputError(f"data.target: the column {target} of {path} is empty for every file. Choose another.")
    classes: Sequence[str | None] = [None] * len(cells) if is_numeric else _unify(cells)
    numbers: Sequence[float | None] = _parse_numbers(table, target, cells) if is_numeric else [None] * len(cells)
    groups, folds = (
        _unify(table.get_column(name, f"data.{key}")) if (name := columns[key]) else [None] * len(cells)
        for key in ("group", "fold")
    )
    rows = zip(entries, classes, numbers, groups, folds, strict=True)
    return [Entry(entry.name, name, entry.split, *rest) for entry, name, *rest in rows], target  # type: ignore[arg-type]


def _unify(cells: Sequence[str]) -> list[str | None]:
    """Give each cell the commonest spelling of its value: Car and car are one, and so are 1 and 1.0."""
    keys = [re.sub(r"^(-?\d+)[.,]0+$", r"\1", " ".join(cell.split())) for cell in cells]
    spellings = {key.casefold(): key for key, _ in reversed(Counter(keys).most_common())}
    return [spellings[key.casefold()] or None for key in keys]


def _parse_numbers(table: Table, column: str, cells: Sequence[str]) -> list[float | None]:
    """Read a column's numbers. Its own cells tell a decimal comma from one between thousands."""
    bare = [re.sub(r"(?<=\d)[\s'](?=\d{3}\b)", "", cell) for cell in cells]
    grouped = [cell for cell in bare if re.fullmatch(r"-?[1-9]\d{0,2}(,\d{3})+(\.\d*)?", cell)]
    if any("," in cell for cell in set(bare) - set(grouped)):
        bare = [
            cell.replace(".", "") if re.fullmatch(r"-?[1-9]\d{0,2}(\.\d{3})+(,\d*)?", cell) else cell for cell in bare
        ]
    elif any("." in cell or cell.count(",") > 1 for cell in bare):
        bare = [cell.replace(",", "") for cell in bare]
    elif grouped:
        raise InputError(
            f"In {table.path}, the comma of {grouped[0]} in {column} may mark thousands or decimals. "
            "Save the numbers without it."
        )
    numbers = [parse_number(cell) if cell else None for cell in bare]
    for cell, number in zip(cells, numbers, strict=True):
        if cell and (number is None or abs(number) == float("inf")):
            raise InputError(
                f"In {table.path}, {column} has {cell!r}, which is no number. Mend it, or use classify_folder."
            )
    return numbers
