"""A run's folder: the one place that knows its files."""

import csv
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from pointurrl.errors import InputError, reading
from pointurrl.io import write_csv, write_text

Rows = dict[int, dict[str, float]]
"""What was logged at each step"""


class RunFolder:
    """The paths of a run's files, with what is read from them and written to them."""

    def __init__(self, path: str | Path) -> None:
        self.path = path = Path(path).expanduser()
        self.config, self.environment, self.split = path / "config.yaml", path / "environment.json", path / "split.json"
        self.last, self.best = path / "last.ckpt", path / "best.ckpt"
        self.metrics, self.units, self.report = path / "metrics.json", path / ".units.json", path / "report.html"
        # Windows lets nobody replace a file that a spreadsheet has open. Until it is closed, the log is in the second.
        self.log, self.spare_log = path / "log.csv", path / "log.latest.csv"
        self.failure, self.predictions = path / "error.txt", path / "predictions.csv"

    @classmethod
    def list_in(cls, sweep: str | Path) -> list["RunFolder"]:
        """List the runs in the subfolders of a sweep."""
        folders = map(cls, sorted(Path(sweep).expanduser().glob("*")))
        return [folder for folder in folders if folder.has_begun]

    @property
    def has_begun(self) -> bool:
        return self.config.is_file()

    @property
    def is_finished(self) -> bool:
        """The scores are written last."""
        return self.metrics.is_file()

    def check_free(self) -> None:
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"output_dir: {self.path} is a file. Choose a folder.")
        for file in (self.config, self.last, self.best, self.metrics, self.report, self.log, self.environment):
            if file.exists():
                raise InputError(
                    f"output_dir: {self.path} already holds a run ({file.name}). "
                    f"Choose another, or go on with resume={self.path}"
                )

    @contextmanager
    def claim(self, settings: Mapping[str, Any]) -> Iterator[None]:
        """Hold the folder against other jobs, with `settings` in it. The lock always ends with the process."""
        lock = FileLock(self.path / ".lock", timeout=0)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except Timeout as error:
            raise InputError(f"Another job is running in {self.path}. Wait for it or stop it.") from error
        except OSError as error:
            raise InputError(f"output_dir: cannot write to {self.path} ({error.strerror}). Choose another.") from error
        try:
            if not settings.get("resume"):
                self.check_free()
            stored = {key: None if key == "resume" else value for key, value in settings.items()}
            write_text(self.config, yaml.safe_dump(stored, sort_keys=False, allow_unicode=True))
            yield
        except OSError as error:
            if error.strerror is None:
                raise
            raise InputError(
                f"{error.filename or self.path}: {error.strerror}. What the run had saved is whole. "
                f"Mend that, then go on with resume={self.path}"
            ) from error
        finally:
            lock.release()

    def read_config(self) -> Any:
        with reading(self.config, "a run's settings"):
            return yaml.safe_load(self.config.read_bytes())

    def read_log(self) -> Rows:
        if not (path := self.spare_log).exists() and not (path := self.log).exists():
            return {}
        with reading(path, "a run's log"), path.open(newline="", encoding="utf-8") as file:
            return {
                int(row.pop("step")): {key: float(value) for key, value in row.items() if value}
                for row in csv.DictReader(file)
            }

    def write_log(self, rows: Rows) -> None:
        keys = sorted({key for row in rows.values() for key in row})
        table: list[list[Any]] = [["step", *keys], *([step, *map(rows[step].get, keys)] for step in sorted(rows))]
        try:
            write_csv(self.log, table)
        except PermissionError:
            write_csv(self.spare_log, table)
        else:
            self.spare_log.unlink(missing_ok=True)


def read_json(path: Path) -> Any:
    """Read one of a run's JSON files. One that is not there is empty."""
    with reading(path, "JSON"):
        return json.loads(path.read_bytes()) if path.exists() else {}


def write_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content, indent=2) + "\n")


def read_history(folder: str | Path) -> dict[str, dict[int, float]]:
    """Read each value that the run in `folder` has logged, by step."""
    history: dict[str, dict[int, float]] = {}
    for step, row in RunFolder(folder).read_log().items():
        for key in row.keys() - {"epoch"}:
            history.setdefault(key, {})[step] = row[key]
    return history
