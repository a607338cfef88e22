"""Claiming a run folder, so that no run overwrites another."""

from pathlib import Path

import yaml

from pointurrl.errors import InputError
from pointurrl.io import write_text
from pointurrl.training.config import Config

_RUN_FILES = ("config.yaml", "last.ckpt", "metrics.json", "report.html")


def check_free(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"output_dir: {folder} is a file. Choose a folder.")
    if taken := [name for name in _RUN_FILES if (folder / name).exists()]:
        raise InputError(
            f"output_dir: {folder} already holds a run ({taken[0]}). Choose another, or go on with resume={folder}"
        )


def write_config(folder: Path, config: Config) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if config.get("resume"):
            config = config | {"resume": None}
        else:
            check_free(folder)
            (folder / "config.yaml").touch(exist_ok=False)  # Of two jobs that got this far, one fails here.
        write_text(folder / "config.yaml", yaml.safe_dump(config, sort_keys=False, allow_unicode=True))
    except OSError as error:
        raise InputError(f"output_dir: cannot write to {folder} ({error.strerror}). Choose another.") from error
