"""One run: check the settings, fit, test, and write the run folder."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback
from lightning.pytorch.callbacks import LearningRateMonitor, ModelCheckpoint
from lightning.pytorch.loggers import Logger

from pointurrl import ops
from pointurrl.checkpoints import load, read_checkpoint
from pointurrl.data import PointDataModule
from pointurrl.errors import require
from pointurrl.models import PointModel
from pointurrl.training import folder as run_folder
from pointurrl.training.arguments import check_type
from pointurrl.training.build import build_data, build_model, extra_callbacks, scoring_callbacks
from pointurrl.training.callbacks import AtomicCheckpointIO, SeedEachEpoch, StopWhenDiverged, StoreConfig
from pointurrl.training.config import Config, load_config
from pointurrl.training.loggers import check_logger, open_loggers, read_history
from pointurrl.training.outputs import write_report
from pointurrl.training.trainer import checked_trainer_settings, make_trainer, quiet_lightning, scoring_trainer


@dataclass(frozen=True)
class Run:
    model: Any
    """The model that was scored, in evaluation mode"""
    metrics: dict[str, float]
    checkpoint: Path
    folder: Path


def train(*words: str) -> Run:
    """Do what `pointurrl-train` does with the same words, as in `train("experiment=demo", "seed=1")`."""
    return run_job(load_config(words))


@dataclass(frozen=True)
class Job:
    """A run whose settings and data have passed their checks. Nothing has been written to its folder yet."""

    config: Config
    model: PointModel
    data: PointDataModule
    callbacks: list[Callback]
    resume_from: Path | None


def prepare(config: Config) -> Job:
    for key, annotation in {"seed": int, "output_dir": str, "pretrained": str | None, "score_untrained": bool}.items():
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
    data = build_data(config)
    model = build_model(config, data, None if resume_from else config["pretrained"])
    callbacks = scoring_callbacks(config, model) + extra_callbacks(config)
    data.setup()
    model.adopt(data)
    _check_sizes(config, model, data)

    # As they turned out, and so that the run can be resumed from any working directory.
    config |= {
        "encoder": model.encoder.settings,
        "data": config["data"] | {"root": config["data"]["root"] and str(data.root)},
        "pretrained": config["pretrained"] and _absolute_if_file(config["pretrained"]),
    }
    return Job(config, model, data, callbacks, resume_from)


def _check_sizes(config: Config, model: PointModel, data: PointDataModule) -> None:
    points, needed = model.preprocessing.num_points, model.encoder.min_points
    require(points >= needed, "data.num_points", points, f"at least {needed}, to cut the encoder's patches")
    limit, batches = config["trainer"]["limit_train_batches"], len(data.train_dataloader())
    require(limit * batches >= 1, "trainer.limit_train_batches", limit, f"at least one of the {batches} batches")


def _absolute_if_file(name: str) -> str:
    path = Path(name).expanduser()
    return str(path.resolve()) if path.exists() else name


def run_job(config: Config) -> Run:
    with quiet_lightning():
        job = prepare(config)
        folder = Path(job.config["output_dir"]).expanduser()
        run_folder.write_config(folder, job.config | {"resume": None}, resumed=bool(job.config["resume"]))
        with open_loggers(job.config, folder) as loggers:
            metrics = {}
            if job.config["score_untrained"] and not job.resume_from:
                untrained = score(job.config, job.model, job.data)
                metrics = {key.replace("test/", "untrained/"): value for key, value in untrained.items()}
            checkpoint, steps = _fit(job, folder, loggers)
            # From the file, so that the scores are those of what the user gets.
            model = load(checkpoint)
            metrics |= score(job.config, model, job.data)
            for logger in loggers:
                logger.log_metrics(metrics, step=steps)
                logger.save()
        history = read_history(folder)
        metrics = {key: values[max(values)] for key, values in history.items() if _is_summary(key)} | metrics
        run_folder.write_metrics(folder, metrics)
        write_report(folder, job.config, metrics, history, model, job.data)
    return Run(model, metrics, checkpoint, folder)


def _is_summary(key: str) -> bool:
    """Whether a logged value describes an epoch, not one step."""
    return key.startswith(("train/", "val/")) and key not in ("train/step_loss", "train/mask_ratio")


def _fit(job: Job, folder: Path, loggers: list[Logger]) -> tuple[Path, int]:
    """Train. Gives the checkpoint to score and the number of steps."""
    last = ModelCheckpoint(folder, "last", enable_version_counter=False, save_on_train_epoch_end=True)
    callbacks = [
        SeedEachEpoch(job.config["seed"]),
        StopWhenDiverged(),
        StoreConfig(job.config),
        LearningRateMonitor(),
        *job.callbacks,
        last,
    ]
    trainer = make_trainer(
        job.config["trainer"], callbacks, logger=loggers, enable_checkpointing=True, plugins=[AtomicCheckpointIO()]
    )
    trainer.fit(job.model, datamodule=job.data, ckpt_path=job.resume_from, weights_only=True)
    return folder / "last.ckpt", trainer.global_step


def score(config: Config, model: PointModel, data: PointDataModule) -> dict[str, float]:
    """The model's scores on the test split."""
    trainer = scoring_trainer(config["trainer"], scoring_callbacks(config, model))
    results = trainer.test(model, datamodule=data, verbose=False)
    return dict(sorted(results[0].items())) if results else {}
