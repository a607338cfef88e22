"""Checking a run's settings and data, before anything is written."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import torch
from lightning.pytorch import Callback

from pointurrl import ops
from pointurrl.checkpoints.loading import BUNDLED, read_checkpoint
from pointurrl.data import PointDataModule
from pointurrl.errors import InputError, require
from pointurrl.io import PassedOver
from pointurrl.models import Classifier, PartSegmenter, PointModel
from pointurrl.training import cluster
from pointurrl.training.arguments import check_type, target_of
from pointurrl.training.build import (
    build_data,
    build_model,
    build_parts,
    extra_callbacks,
    inherit_data_settings,
    read_pretrained,
    resolved_pretrained,
    scoring_callbacks,
)
from pointurrl.training.config import Config
from pointurrl.training.effects import check_training_effects
from pointurrl.training.folder import check_free
from pointurrl.training.loggers import checked_logger_settings
from pointurrl.training.trainer import check_limits, checked_trainer_settings

_TYPES = {
    "seed": int,
    "output_dir": str,
    "pretrained": str | None,
    "score_untrained": bool,
    "select": Literal["last", "best"],
    "save_every_minutes": float,
    "allow_changed_data": bool,
    "compile": bool,
}


@dataclass(frozen=True)
class Run:
    model: Any
    """The model that was scored, in evaluation mode. Under torchrun only the first rank scores it"""
    metrics: dict[str, float]
    checkpoint: Path
    folder: Path
    passed_over: PassedOver = field(default_factory=PassedOver)


@dataclass(frozen=True)
class Job:
    """A run whose settings and data have passed their checks. Nothing has been written to its folder yet."""

    config: Config
    folder: Path
    model: PointModel
    data: PointDataModule
    callbacks: list[Callback]
    steps_done: int
    """Those of the last.ckpt that it goes on from"""


def prepare(config: Config) -> Job:
    for key, annotation in _TYPES.items():
        check_type(key, config[key], annotation)
    for key in ("seed", "save_every_minutes"):
        require(config[key] >= 0, key, config[key], "at least 0")
    ops.backend_name()
    folder = Path(config["output_dir"]).expanduser()
    if not config["resume"] and cluster.is_first_rank():
        check_free(folder)
    typed = config.get("typed", {})
    config = {key: value for key, value in config.items() if key != "typed"} | {
        "trainer": checked_trainer_settings(config["trainer"]),
        "pretrained": resolved_pretrained(config),
    }
    config |= {"logger": checked_logger_settings(config["logger"]) if cluster.is_first_rank() else {}}

    # Read now, so that a broken file gets our short error. It also knows what came from `pretrained`.
    stored = read_checkpoint(folder / "last.ckpt") if config["resume"] and (folder / "last.ckpt").exists() else {}
    if config["resume"] and not stored and (folder / "metrics.json").exists():
        raise InputError(
            f"resume: {folder} is finished, and its last.ckpt is gone. Start anew with pretrained={folder}"
        )
    config |= {"encoder": stored["hyper_parameters"]["encoder"]} if stored else {}
    start = {} if stored else read_pretrained(config["pretrained"])
    config |= {"data": inherit_data_settings(config["data"], start)}
    torch.manual_seed(config["seed"])
    data = build_data(config, target_of("model", config["model"], PointModel), stored, start)
    parts = build_parts(config, data, start)
    data.setup()
    # Before format 3, runs were trained on stray points too, so their fingerprints are of other points.
    is_comparable = bool(stored) and not (stored["pointurrl"]["format_version"] < 3 and data.passed_over.points)
    if (
        is_comparable
        and stored.get("data_fingerprint") != data.fingerprints["train"]
        and not config["allow_changed_data"]
    ):
        raise InputError(
            f"The training data in {data.root} is not what {folder} began with. "
            "Restore it, or go on all the same with allow_changed_data=true"
        )
    model = build_model(config, parts, data)
    _check_together(config, model, data)
    check_training_effects(typed, config, model, data)
    callbacks = scoring_callbacks(config, model) + extra_callbacks(config)

    # As they turned out, and so that the run can be resumed from any working directory.
    config["encoder"] = model.encoder.settings
    if config["pretrained"] != BUNDLED:
        config["pretrained"] = _absolute(config["pretrained"])
    config["model"] = {key: model.hparams.get(key, value) for key, value in config["model"].items()}
    for section in {"data", "finetune_data"} & set(config):
        paths = {key: _absolute(config[section][key]) for key in ("root", "split") if key in config[section]}
        config[section] = config[section] | paths
    return Job(config, folder, model, data, callbacks, stored.get("global_step", 0))


def _check_together(config: Config, model: PointModel, data: PointDataModule) -> None:
    """Settings that are wrong only in combination."""
    trainer, points, needed = config["trainer"], model.preprocessing.num_points, model.encoder.min_points
    require(points >= needed, "data.num_points", points, f"at least {needed}, to cut the encoder's patches")
    if len(data.splits["train"]) == 0:
        raise InputError(f"None of the split's training files is in {data.root}. Check data.root and data.split.")
    check_limits(trainer, data)
    if isinstance(model, Classifier | PartSegmenter):
        require(data.batch_size > 1, "data.batch_size", data.batch_size, "at least 2, for the head's BatchNorm")
    validates = trainer["limit_val_batches"] and trainer["check_val_every_n_epoch"] <= trainer["max_epochs"]
    if config["select"] == "best" and not ("val" in data.splits and validates):
        raise InputError(
            "select=best chooses on validation data, never on the test split. Set data.val_fraction, as in 0.1, "
            "and let validation run (trainer.limit_val_batches, trainer.check_val_every_n_epoch)."
        )


def _absolute(name: str | None) -> str | None:
    """The name of a released checkpoint is no file, and stays."""
    return str(path.resolve()) if name and (path := Path(name).expanduser()).exists() else name
