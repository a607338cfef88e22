"""The run folder: config.yaml, last.ckpt, metrics.json, report.html and logs/."""

import json
from pathlib import Path

import yaml

from pointurrl.errors import InputError
from pointurrl.io import atomic_write
from pointurrl.training.config import Config

_RUN_FILES = ("config.yaml", "last.ckpt", "metrics.json", "report.html")


def check_free(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"output_dir: {folder} is a file. Choose a folder.")
    if taken := [name for name in _RUN_FILES if (folder / name).exists()]:
        raise InputError(
            f"output_dir: {folder} already holds a run ({taken[0]}). Choose another, or go on with resume={folder}"
        )


def write_config(folder: Path, config: Config, resumed: bool) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if not resumed:
            check_free(folder)
            (folder / "config.yaml").touch(exist_ok=False)  # Of two jobs that got this far, one fails here.
        write_text(folder / "config.yaml", yaml.safe_dump(config, sort_keys=False, allow_unicode=True))
    except OSError as error:
        raise InputError(f"output_dir: cannot write to {folder} ({error.strerror}). Choose another.") from error


def write_metrics(folder: Path, metrics: dict[str, float]) -> None:
    write_text(folder / "metrics.json", json.dumps(metrics, indent=2) + "\n")


def write_text(path: Path, text: str) -> None:
    with atomic_write(path) as partial:
        partial.write_text(text, encoding="utf-8")
