"""Claiming a run folder, so that no run overwrites another, and recording what is needed to repeat the run."""

import json
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
import yaml
from filelock import FileLock, Timeout

from pointurrl import __version__, ops
from pointurrl.errors import InputError
from pointurrl.io import write_text
from pointurrl.ops.devices import has_usable_gpu
from pointurrl.training.config import Config

_RUN_FILES = ("config.yaml", "last.ckpt", "best.ckpt", "metrics.json", "report.html", "log.csv", "environment.json")
_LIBRARIES = ("torch", "lightning", "torchmetrics", "hydra-core", "numpy", "scipy")


def check_free(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"output_dir: {folder} is a file. Choose a folder.")
    if taken := [name for name in _RUN_FILES if (folder / name).exists()]:
        raise InputError(
            f"output_dir: {folder} already holds a run ({taken[0]}). Choose another, or go on with resume={folder}"
        )


@contextmanager
def claimed(folder: Path, config: Config) -> Iterator[None]:
    """Hold the folder against other jobs, with `config` in it. The lock ends with the process, however that ends."""
    lock = FileLock(folder / ".lock", timeout=0)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout as error:
        raise InputError(f"Another job is running in {folder}. Wait for it or stop it.") from error
    except OSError as error:
        raise InputError(f"output_dir: cannot write to {folder} ({error.strerror}). Choose another.") from error
    try:
        if not config.get("resume"):
            check_free(folder)
        stored = {key: None if key == "resume" else value for key, value in config.items()}
        write_text(folder / "config.yaml", yaml.safe_dump(stored, sort_keys=False, allow_unicode=True))
        yield
    except OSError as error:
        if error.strerror is None:
            raise
        raise InputError(
            f"{error.filename or folder}: {error.strerror}. What the run had saved is whole. "
            f"Mend that, then go on with resume={folder}"
        ) from error
    finally:
        lock.release()


def write_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content, indent=2) + "\n")


def record_environment(folder: Path, fingerprints: dict[str, str], precision: str = "32-true") -> None:
    """Write environment.json. A resume under other versions or on other hardware adds to it."""
    has_gpu = has_usable_gpu()
    setting: dict[str, Any] = {
        "versions": {"pointurrl": __version__, "python": platform.python_version()}
        | {name: version(name) for name in _LIBRARIES},
        "platform": platform.platform(),
        "cpu": torch.backends.cpu.get_cpu_capability(),
        "threads": torch.get_num_threads(),
        "gpu": torch.cuda.get_device_name() if has_gpu else None,
        "precision": precision,
        "geometry": ops.backend_name("cuda" if has_gpu else "cpu"),
        "data": fingerprints,
    }
    path = folder / "environment.json"
    stored = json.loads(path.read_bytes()) if path.exists() else setting
    later = stored.pop("resumed_with", [])
    later += [] if setting in (stored, *later) else [setting]
    write_json(path, stored | ({"resumed_with": later} if later else {}))
