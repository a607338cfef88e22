"""A sweep's runs as one table, with a row for each setting and the mean and standard deviation over its seeds."""

import re
from dataclasses import dataclass
from pathlib import Path
from statistics import mean, stdev

from pointurrl import plots
from pointurrl.errors import InputError, reading
from pointurrl.io import write_bytes, write_csv, write_text
from pointurrl.io.digests import digest_file
from pointurrl.training import NOT_SCORES
from pointurrl.training.run_folder import RunFolder, read_json, write_json
from pointurrl.training.settings import flatten

_NOT_SETTINGS = ("seed", "output_dir", "resume", "request", "logger.", "cells.")
# For runs from before tasks declared their units, and for a second stage's scores.
_BUILT_IN_UNITS: dict[str, tuple[float, str]] = {
    **dict.fromkeys(("patch_chamfer_l2", "chamfer_l1", "chamfer_l2", "input_chamfer_l2"), (1000, "x 1000")),
    **dict.fromkeys(("accuracy", "mean_accuracy", "voted_accuracy", "probe_accuracy", "f_score"), (100, "%")),
    **dict.fromkeys(("miou", "instance_miou", "class_miou"), (100, "%")),
}
_FILES, _RECORD = ("summary.md", "summary.csv", "summary.png"), ".summary.json"


@dataclass(frozen=True)
class Row:
    settings: dict[str, str]
    """Those that differ within the sweep"""
    runs: list[dict[str, float]]

    def score(self, key: str) -> tuple[float | None, float | None]:
        """Give the mean and the sample standard deviation, as far as there are values."""
        values = [run[key] for run in self.runs if key in run]
        return mean(values) if values else None, stdev(values) if len(values) > 1 else None


def list_unfinished(folder: str | Path) -> list[Path]:
    return [run.path for run in RunFolder.list_in(folder) if not run.is_finished]


def summarize(folder: str | Path, *, overwrite: bool = False) -> str:
    """Write summary.md, summary.csv and summary.png into a sweep's folder, and give the Markdown."""
    folder = Path(folder).expanduser()
    if not (finished := [run for run in RunFolder.list_in(folder) if run.is_finished]):
        raise InputError(f"{folder} holds no finished run in a subfolder. Give the output_dir of a sweep.")
    rows = _group_by_settings(finished)
    keys = sorted(
        {key for row in rows for run in row.runs for key in run if re.fullmatch(r"test/\w+", key)} - NOT_SCORES
    )
    if not keys:
        raise InputError(f"The runs in {folder} have no test scores. Do not set trainer.limit_test_batches to 0.")

    declared = dict(_BUILT_IN_UNITS)
    for run in finished:
        declared |= read_json(run.units)
    markdown = _format_table(rows, keys, declared)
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
        write_json(folder / _RECORD, {name: digest_file(folder / name) for name in _FILES})
    except OSError as error:
        raise InputError(f"Cannot write the summary into {folder}: {error.strerror}. Summarize a copy.") from error
    return markdown


def _check_unedited(folder: Path) -> None:
    """Let a summary follow its sweep as that grows, but not over an edit or over another program's file."""
    record = read_json(folder / _RECORD)
    for path in (folder / name for name in _FILES):
        if path.exists() and digest_file(path) != record.get(path.name):
            raise InputError(f"{path} is not as summarize left it. Move it away, or replace it with --overwrite.")


def _group_by_settings(runs: list[RunFolder]) -> list[Row]:
    configs, scores = [], []
    for run in runs:
        with reading(run.path, "a run's settings and scores"):
            configs.append(
                {key: value for key, value in flatten(run.read_config()) if not key.startswith(_NOT_SETTINGS)}
            )
            scores.append({key: float(value) for key, value in read_json(run.metrics).items()})
    names = sorted({name for config in configs for name in config})
    varied = [name for name in names if len({config.get(name) for config in configs}) > 1]
    rows: dict[tuple[str, ...], Row] = {}
    for config, metrics in zip(configs, scores, strict=True):
        own = {name: config.get(name, "") for name in varied}
        rows.setdefault(tuple(own.values()), Row(own, [])).runs.append(metrics)
    return [rows[values] for values in sorted(rows, key=lambda values: list(map(_in_order, values)))]


def _in_order(value: str) -> tuple[float, str]:
    """Sort numbers by size, and then text."""
    return (float(value) if re.fullmatch(r"-?\d+(\.\d+)?(e[+-]\d+)?", value) else float("inf")), value


def _escaped(text: str) -> str:
    return re.sub(r"([\\`*\[\]<>|&])", r"\\\1", text)


def _find_unit(key: str, declared: dict[str, tuple[float, str]]) -> tuple[float, str]:
    """Find a score's factor and unit. It may be a variant of a declared one, as accuracy_std is of accuracy."""
    name = key.removeprefix("test/")
    matches = [known for known in declared if f"{name}_".startswith(f"{known}_")]
    return declared[max(matches, key=len)] if matches else (1, "")


def _format_table(rows: list[Row], keys: list[str], declared: dict[str, tuple[float, str]]) -> str:
    units = {key: _find_unit(key, declared) for key in keys}
    lines = [[*rows[0].settings, "runs", *(f"{key} ({unit})" if unit else key for key, (_, unit) in units.items())]]
    lines.append(["---"] * len(lines[0]))
    for row in rows:
        scores = (
            " ± ".join(
                f"{factor * part:{'.4g' if factor == 1 else '.2f'}}" for part in row.score(key) if part is not None
            )
            for key, (factor, _) in units.items()
        )
        lines.append([*row.settings.values(), str(len(row.runs)), *scores])
    return "".join(f"| {' | '.join(map(_escaped, line))} |\n" for line in lines)
