"""The run's logs: always CSV, and Weights & Biases on request."""

import csv
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import CSVLogger, Logger, WandbLogger

from pointurrl.errors import InputError, require_choice
from pointurrl.training.arguments import target_of


def check_logger(settings: dict[str, Any]) -> None:
    """Refuse now what would fail, or wait at a prompt, after the data has loaded."""
    if not issubclass(target_of("logger", settings, Logger), WandbLogger):
        return
    require_choice("logger.mode", settings["mode"], ("online", "offline", "disabled"))
    if settings["mode"] == "online":
        import wandb

        if wandb.run is None and not wandb.login(prompt=False, verify=False):
            raise InputError(
                "logger=wandb needs a key. Run `wandb login`, set WANDB_API_KEY or add logger.mode=offline."
            )


@contextmanager
def open_loggers(config: dict[str, Any], folder: Path) -> Iterator[list[Logger]]:
    # Each resume gets a version of its own: CSVLogger deletes a log that it finds.
    loggers: list[Logger] = [CSVLogger(folder, name="logs")]
    settings = {key: value for key, value in config["logger"].items() if key != "_target_"}
    target = target_of("logger", config["logger"], Logger)
    if not issubclass(target, WandbLogger):
        yield loggers if target is Logger else [*loggers, target(**settings)]
        return
    import wandb

    theirs = wandb.run
    status = 1
    try:
        settings["name"] = settings["name"] or folder.name
        yield [*loggers, target(**settings, save_dir=folder, config=config)]
        status = 0
    finally:
        # WandbLogger adopts any run that is still open, which would merge a sweep's jobs.
        if wandb.run is not theirs:
            wandb.finish(exit_code=status)


def read_history(folder: Path) -> dict[str, dict[int, float]]:
    """Each logged value by step. Where a resume repeated a step, the later row counts."""
    history: dict[str, dict[int, float]] = {}
    for path in sorted(folder.glob("logs/version_*/metrics.csv"), key=lambda path: int(path.parent.name[8:])):
        with path.open(newline="") as file:
            for row in csv.DictReader(file):
                for key, value in row.items():
                    if value and key not in ("step", "epoch"):
                        history.setdefault(key, {})[int(row["step"])] = float(value)
    return history
