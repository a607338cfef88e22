"""Training one model: check the settings, fit, and score."""

from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import torch
from lightning.pytorch import Callback
from lightning.pytorch.callbacks import LearningRateMonitor, ModelCheckpoint
from lightning.pytorch.loggers import Logger

from pointurrl import ops
from pointurrl.checkpoints import model_from, read_checkpoint
from pointurrl.data import PointDataModule
from pointurrl.errors import InputError, require
from pointurrl.models import Classifier, PartSegmenter, PointModel, SemanticSegmenter
from pointurrl.models.segmenter import Segmenter
from pointurrl.training import folder as run_folder
from pointurrl.training.allocator import reusing_memory
from pointurrl.training.arguments import check_type, target_of
from pointurrl.training.build import build_data, build_encoder, build_model, extra_callbacks, scoring_callbacks
from pointurrl.training.callbacks import AtomicCheckpointIO, SaveBest, SeedEachEpoch, StopWhenDiverged, StoreConfig
from pointurrl.training.config import Config
from pointurrl.training.loggers import check_logger, open_loggers, read_history
from pointurrl.training.trainer import check_limits, checked_trainer_settings, make_trainer, scoring_trainer

_TYPES = {
    "seed": int,
    "output_dir": str,
    "pretrained": str | None,
    "score_untrained": bool,
    "select": Literal["last", "best"],
}


@dataclass(frozen=True)
class Run:
    model: Any
    """The model that was scored, in evaluation mode"""
    metrics: dict[str, float]
    checkpoint: Path
    folder: Path


@dataclass(frozen=True)
class Job:
    """A run whose settings and data have passed their checks. Nothing has been written to its folder yet."""

    config: Config
    folder: Path
    model: PointModel
    data: PointDataModule
    callbacks: list[Callback]
    resume_from: Path | None


def prepare(config: Config) -> Job:
    for key, annotation in _TYPES.items():
        check_type(key, config[key], annotation)
    require(config["seed"] >= 0, "seed", config["seed"], "at least 0")
    ops.backend_name()
    folder = Path(config["output_dir"]).expanduser()
    if not config["resume"]:
        run_folder.check_free(folder)
    config = config | {"trainer": checked_trainer_settings(config["trainer"])}
    check_logger(config["logger"])

    resume_from = folder / "last.ckpt" if config["resume"] and (folder / "last.ckpt").exists() else None
    if resume_from:
        # Now, so that a broken file gets our short error. It also knows an encoder that came from `pretrained`.
        config |= {"encoder": read_checkpoint(resume_from)["hyper_parameters"]["encoder"]}
    torch.manual_seed(config["seed"])
    data = build_data(config, target_of("model", config["model"], PointModel))
    encoder = build_encoder(config, data, None if resume_from else config["pretrained"])
    data.setup()
    model = build_model(config, encoder, data)
    _check_together(config, model, data)
    callbacks = scoring_callbacks(config, model) + extra_callbacks(config)

    # As they turned out, and so that the run can be resumed from any working directory.
    config |= {"encoder": encoder.settings, "pretrained": _absolute(config["pretrained"])}
    config["model"] = config["model"] | {"lr": model.lr}
    for section in {"data", "finetune_data"} & set(config):
        config[section] = config[section] | {"root": _absolute(config[section].get("root"))}
    return Job(config, folder, model, data, callbacks, resume_from)


def _check_together(config: Config, model: PointModel, data: PointDataModule) -> None:
    """Settings that are wrong only in combination."""
    trainer, points, needed = config["trainer"], model.preprocessing.num_points, model.encoder.min_points
    require(points >= needed, "data.num_points", points, f"at least {needed}, to cut the encoder's patches")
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


def fit_and_score(job: Job) -> Run:
    """Fill the job's folder with its config, logs and checkpoints."""
    run_folder.write_config(job.folder, job.config)
    with open_loggers(job.config, job.folder) as loggers:
        if job.config["score_untrained"] and not job.resume_from:
            untrained = score(job.config, job.model, job.data)
            _log(loggers, {key.replace("test/", "untrained/"): value for key, value in untrained.items()}, step=0)
        steps = _fit(job, loggers)
        checkpoint, selected = job.folder / f"{job.config['select']}.ckpt", {}
        if not checkpoint.exists():
            raise InputError(f"Training ended before {checkpoint.name} was due. Raise trainer.max_steps or max_time.")
        stored = read_checkpoint(checkpoint)
        if job.config["select"] == "best":
            selected = {"val/selected_epoch": stored["epoch"]}
        # From the file, so that the scores are those of what the user gets.
        model = model_from(stored, checkpoint)
        scores = score(job.config, model, job.data)
        _log(loggers, scores, steps)
    return Run(model, _logged_until(job.folder, stored["global_step"]) | selected | scores, checkpoint, job.folder)


def _log(loggers: list[Logger], values: dict[str, float], step: int) -> None:
    for logger in loggers:
        logger.log_metrics(values, step)
        logger.save()


def _logged_until(folder: Path, steps: int) -> dict[str, float]:
    """The latest of each value that describes an epoch, and not one step, within the first `steps` steps."""
    return {
        key: values[max(step for step in values if step < steps)]
        for key, values in read_history(folder).items()
        if key.startswith(("untrained/", "train/", "val/"))
        and key not in ("train/step_loss", "train/mask_ratio")
        and min(values) < steps
    }


def _fit(job: Job, loggers: list[Logger]) -> int:
    """Train, and give the number of steps."""
    callbacks = [SeedEachEpoch(job.config["seed"]), StopWhenDiverged(), StoreConfig(job.config), LearningRateMonitor()]
    callbacks += job.callbacks
    if job.config["select"] == "best":
        callbacks.append(SaveBest(job.folder, *job.model.headline))
    callbacks.append(ModelCheckpoint(job.folder, "last", enable_version_counter=False, save_on_train_epoch_end=True))
    trainer = make_trainer(
        job.config["trainer"], callbacks, logger=loggers, enable_checkpointing=True, plugins=[AtomicCheckpointIO()]
    )
    # Only segmentation has such large tensors, and its shapes are fixed, so the kept blocks fit the next step.
    with reusing_memory() if isinstance(job.model, Segmenter) else nullcontext():
        trainer.fit(job.model, datamodule=job.data, ckpt_path=job.resume_from, weights_only=True)
    return trainer.global_step


def score(config: Config, model: PointModel, data: PointDataModule) -> dict[str, float]:
    """The model's scores on the test split."""
    trainer = scoring_trainer(config["trainer"], scoring_callbacks(config, model))
    results = trainer.test(model, datamodule=data, verbose=False)
    scores = dict(sorted(results[0].items())) if results else {}
    if isinstance(model, SemanticSegmenter) and model.confusion is not None:
        scores["test/num_points"] = int(model.confusion.sum())  # Too many for the float32 that Lightning logs in.
    return scores
