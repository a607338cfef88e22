"""Training one model that has passed its checks, and scoring it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.loggers import Logger
from torch.multiprocessing import ProcessRaisedException

from pointurrl.checkpoints import model_from, read_checkpoint
from pointurrl.data import FolderDataModule, PointDataModule
from pointurrl.errors import InputError
from pointurrl.models import PointModel, SemanticSegmenter
from pointurrl.models.segmenter import Segmenter
from pointurrl.training.allocator import reusing_memory
from pointurrl.training.build import scoring_callbacks
from pointurrl.training.callbacks import CompileBlocks, LogPace, SeedEachStep
from pointurrl.training.config import Config
from pointurrl.training.folder import record_environment, write_json
from pointurrl.training.history import read_history, read_rows, write_rows
from pointurrl.training.job import Job, Run
from pointurrl.training.loggers import open_loggers
from pointurrl.training.saving import AtomicCheckpointIO, SaveBest, SaveLast
from pointurrl.training.trainer import choose_hardware, make_trainer, scoring_trainer

_OUT_OF_MEMORY = re.compile(r"out of memory|can't allocate memory|not enough memory|MemoryError")


@contextmanager
def logging_to(job: Job) -> Iterator[list[Logger]]:
    """Record what the job runs on, and open its loggers where its checkpoint left off."""
    record_environment(job.folder, job.data.fingerprints, choose_hardware(job.config["trainer"])["precision"])
    if isinstance(job.data, FolderDataModule):
        write_json(job.folder / "split.json", job.data.split)
    if rows := read_rows(job.folder):
        write_rows(job.folder, {step: row for step, row in rows.items() if step < job.steps_done})
    with open_loggers(job.config, job.folder) as loggers:
        yield loggers


def fit_and_score(job: Job, loggers: list[Logger]) -> Run:
    if job.config["score_untrained"] and not job.steps_done:
        untrained = score(job.config, job.model, job.data)
        log_scores(loggers, {key.replace("test/", "untrained/"): value for key, value in untrained.items()}, step=0)
    fit(job, loggers)
    checkpoint, selected = job.folder / f"{job.config['select']}.ckpt", {}
    if not checkpoint.exists():
        raise InputError(f"Training ended before {checkpoint.name} was due. Raise trainer.max_steps or max_time.")
    stored = read_checkpoint(checkpoint)
    if job.config["select"] == "best":
        selected = {"val/selected_epoch": stored["epoch"]}
    # From the file, so that the scores are those of what the user gets.
    model = model_from(stored, checkpoint)
    scores = score(job.config, model, job.data)
    log_scores(loggers, scores, max(read_rows(job.folder), default=-1) + 1)
    return Run(
        model,
        _logged_until(job.folder, stored["global_step"]) | selected | scores,
        checkpoint,
        job.folder,
        job.data.passed_over,
    )


def log_scores(loggers: list[Logger], values: dict[str, float], step: int) -> None:
    for logger in loggers if values else ():
        logger.log_metrics(values, step)
        logger.finalize("success")


def _logged_until(folder: Path, steps: int) -> dict[str, float]:
    """The latest of each value that describes an epoch, and not one step, within the first `steps` steps."""
    return {
        key: values[max(step for step in values if step < steps)]
        for key, values in sorted(read_history(folder).items())
        if key.startswith(("untrained/", "train/", "val/"))
        and key not in ("train/step_loss", "train/mask_ratio")
        and min(values) < steps
    }


def fit(job: Job, loggers: list[Logger]) -> None:
    config = job.config
    extras: Config = {"config": config, "data_fingerprint": job.data.fingerprints["train"]}
    extras |= {"split": job.data.split} if isinstance(job.data, FolderDataModule) else {}
    # Seeding comes last, so that no other callback's random draws reach the training.
    callbacks = [LogPace(), *job.callbacks, SeedEachStep(config["seed"])]
    callbacks += [CompileBlocks()] if config["compile"] else []
    callbacks += [SaveBest(job.folder, *job.model.headline)] if config["select"] == "best" else []
    callbacks.append(SaveLast(job.folder, config["save_every_minutes"], extras))
    trainer = make_trainer(
        config["trainer"], callbacks, [AtomicCheckpointIO()], logger=loggers, enable_checkpointing=True
    )
    job.model.run_seed = config["seed"]
    resume_from = job.folder / "last.ckpt" if job.steps_done else None
    # Only segmentation has such large tensors, and its shapes are fixed, so the kept blocks fit the next step.
    with _short_failures(config), reusing_memory() if isinstance(job.model, Segmenter) else nullcontext():
        try:
            trainer.fit(job.model, datamodule=job.data, ckpt_path=resume_from, weights_only=True)
        finally:
            for rank in getattr(trainer.strategy.launcher, "procs", ()):  # Lightning lets spawned ranks train on.
                rank.kill()
                rank.join()
    if trainer.world_size > 1 and torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()  # Or the scores would wait for the ranks that have left.


@contextmanager
def _short_failures(config: Config) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError, ProcessRaisedException) as error:
        # A spawned rank's error arrives as the text of its traceback.
        if found := re.search(r"^(?:pointurrl\.errors\.\w+|OSError): (.*)\n*\Z", str(error), re.MULTILINE):
            raise InputError(found[1]) from error
        if not _OUT_OF_MEMORY.search(f"{type(error).__name__} {error}"):
            raise
        size, gathered = config["data"]["batch_size"], config["trainer"]["accumulate_grad_batches"]
        raise InputError(
            f"Out of memory at data.batch_size={size}. Start anew with smaller batches and gradient accumulation: "
            f"data.batch_size={max(1, size // 2)} trainer.accumulate_grad_batches={2 * gathered}"
        ) from error


@contextmanager
def _hiding(model: Any, ratio: float) -> Iterator[None]:
    """Have a Pretrainer score at another mask ratio for the time being."""
    usual, model.eval_mask_ratio = model.eval_mask_ratio, ratio
    try:
        yield
    finally:
        model.eval_mask_ratio = usual


def score(config: Config, model: PointModel, data: PointDataModule) -> dict[str, float]:
    """The model's scores on the test split."""
    trainer = scoring_trainer(config["trainer"], scoring_callbacks(config, model))
    results = trainer.test(model, datamodule=data, verbose=False)
    scores = dict(sorted(results[0].items())) if results else {}
    for ratio in config["mask_ratios"]:
        with _hiding(model, ratio):
            results = scoring_trainer(config["trainer"], []).test(model, datamodule=data, verbose=False)
        scores |= {
            f"test/patch_chamfer_l2_mask{100 * ratio:.0f}": one["test/patch_chamfer_l2"] for one in results if one
        }
    if isinstance(model, SemanticSegmenter) and model.confusion is not None:
        scores["test/num_points"] = int(model.confusion.sum())  # Too many for the float32 that Lightning logs in.
    return scores
