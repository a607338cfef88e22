"""The loggers that a run has besides its own log: Weights & Biases, or any of Lightning's."""

import json
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from lightning.pytorch.loggers import Logger, WandbLogger
from lightning.pytorch.utilities import rank_zero_only

from pointurrl.errors import InputError, require_choice
from pointurrl.io import write_text
from pointurrl.plots import Gallery
from pointurrl.training.history import History
from pointurrl.training.run_folder import RunFolder
from pointurrl.training.settings import Settings
from pointurrl.training.settings.arguments import construct_foreign, find_target


class WeightsAndBiases(WandbLogger):
    """Leaves out the values that a resumed run repeats: it has sent them, and W&B cannot take a row back."""

    LOGGER_JOIN_CHAR = "/"

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        path = Path(str(self.save_dir), ".sent_to_wandb.json")
        latest = json.loads(path.read_bytes()) if path.exists() else {}
        if new := {key: value for key, value in metrics.items() if step is None or step > latest.get(key, -1)}:
            super().log_metrics(new, step)
            write_text(path, json.dumps(latest | dict.fromkeys(new, step or 0)))

    def log_pictures(self, pictures: Mapping[str, Path], galleries: Mapping[str, Gallery]) -> None:
        import wandb

        media: dict[str, Any] = {f"pictures/{name}": wandb.Image(str(path)) for name, path in pictures.items()}
        for name, gallery in galleries.items():
            media[f"clouds/{name}"] = [
                # W&B shows z up.
                wandb.Object3D(np.hstack([xyz[:, [2, 0, 1]], colors]), caption=f"{title}: {caption}")
                for title, row in gallery.upright()
                for caption, (xyz, colors) in row.items()
            ]
        self.experiment.log({"/".join(filter(None, (self._prefix, key))): value for key, value in media.items()})


def check_logger_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """Decide a W&B run's id, and refuse now what would fail, or prompt, after the data has loaded."""
    if not issubclass(find_target("logger", settings, Logger), WeightsAndBiases):
        return settings
    require_choice("logger.mode", settings["mode"], ("online", "offline", "disabled"))
    if settings["mode"] == "online":
        import wandb

        if wandb.run is None and not wandb.login(prompt=False, verify=False):
            raise InputError(
                "logger=wandb needs a key. Run `wandb login`, set WANDB_API_KEY or add logger.mode=offline."
            )
    return settings | {"id": str(settings["id"] or secrets.token_hex(6))}


def log_scores(loggers: list[Logger], values: dict[str, float], step: int) -> None:
    for logger in loggers if values else ():
        logger.log_metrics(values, step)
        logger.finalize("success")


@contextmanager
def open_loggers(config: Settings, folder: RunFolder, steps_done: int = 0) -> Iterator[list[Logger]]:
    """Open the run's `History` where its checkpoint left off, then any other logger."""
    if rows := folder.read_log():
        folder.write_log({step: row for step, row in rows.items() if step < steps_done})
    settings, target = config["logger"], find_target("logger", config["logger"], Logger)
    if not issubclass(target, WeightsAndBiases):
        yield [History(folder), *([] if target is Logger else [construct_foreign("logger", settings, Logger)])]
        return
    import wandb

    theirs, status = wandb.run, 1
    try:
        # Offline there is nothing to resume: each attempt writes its own files, under the one id.
        own = {
            "name": settings["name"] or folder.path.name,
            "resume": "allow" if settings["mode"] == "online" else None,
        }
        logger = construct_foreign(
            "logger", settings, WeightsAndBiases, save_dir=folder.path.absolute(), config=config, **own
        )
        logger.experiment  # noqa: B018  Opened now, so that the job's stages and ranks join it.
        yield [History(folder), logger]
        status = 0
    finally:
        # WandbLogger adopts any run that is still open, which would merge a sweep's jobs.
        if wandb.run is not theirs:
            wandb.finish(exit_code=status)
