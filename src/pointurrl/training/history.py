"""A run's log: one CSV file with one row for each step, however often the run is resumed."""

import csv
import time
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import Logger
from lightning.pytorch.utilities import rank_zero_only

from pointurrl.errors import reading
from pointurrl.io import write_csv

Rows = dict[int, dict[str, float]]
FILE_NAME = "log.csv"
# Windows lets nobody replace a file that a spreadsheet has open. Until it is closed, the whole log is in this one.
_SPARE_NAME = "log.latest.csv"


def read_rows(folder: Path) -> Rows:
    if not (path := folder / _SPARE_NAME).exists() and not (path := folder / FILE_NAME).exists():
        return {}
    with reading(path, "a run's log"), path.open(newline="", encoding="utf-8") as file:
        return {
            int(row.pop("step")): {key: float(value) for key, value in row.items() if value}
            for row in csv.DictReader(file)
        }


def write_rows(folder: Path, rows: Rows) -> None:
    keys = sorted({key for row in rows.values() for key in row})
    table: list[list[Any]] = [["step", *keys], *([step, *map(rows[step].get, keys)] for step in sorted(rows))]
    try:
        write_csv(folder / FILE_NAME, table)
    except PermissionError:
        write_csv(folder / _SPARE_NAME, table)
    else:
        (folder / _SPARE_NAME).unlink(missing_ok=True)


def read_history(folder: Path) -> dict[str, dict[int, float]]:
    """Each value that the run in `folder` has logged, by step."""
    history: dict[str, dict[int, float]] = {}
    for step, row in read_rows(Path(folder)).items():
        for key in row.keys() - {"epoch"}:
            history.setdefault(key, {})[step] = row[key]
    return history


class History(Logger):
    """Keeps only what it has not yet written, so that any process of a run can add to the file."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._due = folder, 0.0
        self._pending: Rows = {}

    name, version = "", ""

    @property
    def save_dir(self) -> str:
        return str(self.folder)

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        """They are in config.yaml."""

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        self._pending.setdefault(step or 0, {}).update({key: float(value) for key, value in metrics.items()})

    def save(self) -> None:
        """Lightning calls this after every row. The whole file is written anew, so that gets 1% of the time."""
        if time.monotonic() >= self._due:
            self.flush()

    def finalize(self, status: str) -> None:
        with nullcontext() if status == "success" else suppress(OSError):  # Which would hide the failure's own cause.
            self.flush()

    def flush(self) -> None:
        if self._pending:
            started, rows = time.monotonic(), read_rows(self.folder)
            write_rows(self.folder, rows | {step: rows.get(step, {}) | row for step, row in self._pending.items()})
            self._pending, self._due = {}, started + 100 * (time.monotonic() - started)
