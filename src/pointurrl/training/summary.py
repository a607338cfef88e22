"""A sweep folder -> one table, with a row for each setting and the mean and standard deviation over its seeds."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from statistics import mean, stdev

import yaml

from pointurrl import plots
from pointurrl.errors import InputError, reading
from pointurrl.io import write_bytes, write_csv, write_text
from pointurrl.io.digests import digest_file
from pointurrl.training import NOT_SCORES, flattened

_NOT_SETTINGS = ("seed", "output_dir", "resume", "request", "logger.", "cells.")
_FILES, _RECORD = ("summary.md", "summary.csv", "summary.png"), ".summary.json"


@dataclass(frozen=True)
class Row:
    settings: dict[str, str]
    """Those that differ within the sweep"""
    runs: list[dict[str, float]]

    def score(self, key: str) -> tuple[float | None, float | None]:
        """The mean and the sample standard deviation, as far as there are values."""
        values = [run[key] for run in self.runs if key in run]
        return mean(values) if values else None, stdev(values) if len(values) > 1 else None


def list_unfinished(folder: str | Path) -> list[Path]:
    jobs = sorted(path.parent for path in Path(folder).expanduser().glob("*/config.yaml"))
    return [job for job in jobs if not (job / "metrics.json").is_file()]


def summarize(folder: str | Path, *, overwrite: bool = False) -> str:
    """Write summary.md, summary.csv and summary.png into a sweep's folder. Gives the Markdown."""
    folder = Path(folder).expanduser()
    finished = sorted({path.parent for path in folder.glob("*/config.yaml")} - set(list_unfinished(folder)))
    if not finished:
        raise InputError(f"{folder} holds no finished run in a subfolder. Give the output_dir of a sweep.")
    rows = _rows(finished)
    keys = sorted(
        {key for row in rows for run in row.runs for key in run if re.fullmatch(r"test/\w+", key)} - NOT_SCORES
    )
    if not keys:
        raise InputError(f"The runs in {folder} have no test scores. Do not set trainer.limit_test_batches to 0.")

    markdown = _markdown(rows, keys)
    if unfinished := [_escaped(job.name) for job in list_unfinished(folder)]:
        markdown += f"\nNot finished, and left out: {'; '.join(unfinished)}\n"
    header = [*rows[0].settings, "runs", *(f"{key} {part}" for key in keys for part in ("mean", "std"))]
    cells = [
        [*row.settings.values(), len(row.runs), *(part for key in keys for part in row.score(key))] for row in rows
    ]
    labels = [", ".join(f"{key.rpartition('.')[2]}={value}" for key, value in row.settings.items()) for row in rows]
    picture = plots.png(plots.comparison(labels, {key: [row.score(key) for row in rows] for key in keys}))
    if not overwrite:
        _check_unedited(folder)
    try:
        write_text(folder / "summary.md", markdown)
        write_csv(folder / "summary.csv", [header, *cells])
        write_bytes(folder / "summary.png", picture)
        write_text(folder / _RECORD, json.dumps({name: digest_file(folder / name) for name in _FILES}))
    except OSError as error:
        raise InputError(f"Cannot write the summary into {folder}: {error.strerror}. Summarize a copy.") from error
    return markdown


def _check_unedited(folder: Path) -> None:
    """A summary follows its sweep as that grows, but not over an edit or over another program's file."""
    with reading(folder / _RECORD, "a summary's record"):
        record = json.loads((folder / _RECORD).read_bytes()) if (folder / _RECORD).exists() else {}
    for path in (folder / name for name in _FILES):
        if path.exists() and digest_file(path) != record.get(path.name):
            raise InputError(f"{path} is not as summarize left it. Move it away, or replace it with --overwrite.")


def _rows(jobs: list[Path]) -> list[Row]:
    configs, scores = [], []
    for job in jobs:
        with reading(job / "config.yaml", "a run's settings"):
            settings = flattened(yaml.safe_load((job / "config.yaml").read_bytes()))
            configs.append({key: value for key, value in settings if not key.startswith(_NOT_SETTINGS)})
        with reading(job / "metrics.json", "a run's scores"):
            scores.append({key: float(value) for key, value in json.loads((job / "metrics.json").read_bytes()).items()})
    names = sorted({name for config in configs for name in config})
    varied = [name for name in names if len({config.get(name) for config in configs}) > 1]
    rows: dict[tuple[str, ...], Row] = {}
    for config, metrics in zip(configs, scores, strict=True):
        own = {name: config.get(name, "") for name in varied}
        rows.setdefault(tuple(own.values()), Row(own, [])).runs.append(metrics)
    return [rows[values] for values in sorted(rows, key=lambda values: list(map(_in_order, values)))]


def _in_order(value: str) -> tuple[float, str]:
    """Numbers by size, then text."""
    return (float(value) if re.fullmatch(r"-?\d+(\.\d+)?(e[+-]\d+)?", value) else float("inf")), value


def _escaped(text: str) -> str:
    return re.sub(r"([\\`*\[\]<>|&])", r"\\\1", text)


def _markdown(rows: list[Row], keys: list[str]) -> str:
    # The units of the paper's tables.
    units = {key: (1000, "x 1000") if "chamfer" in key else (100, "%") for key in keys}
    lines = [[*rows[0].settings, "runs", *(f"{key} ({unit})" for key, (_, unit) in units.items())]]
    lines.append(["---"] * len(lines[0]))
    for row in rows:
        scores = (
            " ± ".join(f"{factor * part:.2f}" for part in row.score(key) if part is not None)
            for key, (factor, _) in units.items()
        )
        lines.append([*row.settings.values(), str(len(row.runs)), *scores])
    return "".join(f"| {' | '.join(map(_escaped, line))} |\n" for line in lines)
