"""A run's log: one CSV file with one row for each step, however often the run is resumed."""

import time
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from typing import Any

from lightning.pytorch.loggers import Logger
from lightning.pytorch.utilities import rank_zero_only

from pointurrl.training.run_folder import Rows, RunFolder


class History(Logger):
    """Keeps only what it has not yet written, so that any process of a run can add to the file."""

    def __init__(self, folder: RunFolder) -> None:
        self.folder, self._due = folder, 0.0
        self._pending: Rows = {}

    name, version = "", ""

    @property
    def save_dir(self) -> str:
        return str(self.folder.path)

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        """Do nothing, since they are in config.yaml."""

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        self._pending.setdefault(step or 0, {}).update({key: float(value) for key, value in metrics.items()})

    def save(self) -> None:
        """Write the whole file anew, but in at most 1% of the time: Lightning calls this after every row."""
        if time.monotonic() >= self._due:
            self.flush()

    def finalize(self, status: str) -> None:
        with nullcontext() if status == "success" else suppress(OSError):  # Which would hide the failure's own cause.
            self.flush()

    def flush(self) -> None:
        if self._pending:
            started, rows = time.monotonic(), self.folder.read_log()
            self.folder.write_log(rows | {step: rows.get(step, {}) | row for step, row in self._pending.items()})
            self._pending, self._due = {}, started + 100 * (time.monotonic() - started)
