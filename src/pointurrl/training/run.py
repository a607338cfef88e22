"""One run, from its settings to its report."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback
from lightning.pytorch.loggers import Logger
from torch.multiprocessing import ProcessRaisedException

from pointurrl.checkpoints import build_stored_model, read_checkpoint
from pointurrl.data import PointDataModule
from pointurrl.data.base import Batch, Split
from pointurrl.errors import InputError
from pointurrl.models import PointModel
from pointurrl.training import cluster
from pointurrl.training.build import Job, build_job, build_scoring_callbacks
from pointurrl.training.callbacks.allocator import reusing_memory
from pointurrl.training.callbacks.saving import AtomicCheckpointIO, SaveBest, SaveLast
from pointurrl.training.callbacks.steps import CompileBlocks, LogPace, SeedEachStep
from pointurrl.training.held_out import HeldOut
from pointurrl.training.loggers import log_scores, open_loggers
from pointurrl.training.report import Run, record_environment, write_results
from pointurrl.training.run_folder import RunFolder, read_history
from pointurrl.training.settings import Settings
from pointurrl.training.trainer import choose_hardware, make_scoring_trainer, make_trainer

_OUT_OF_MEMORY = re.compile(r"out of memory|can't allocate memory|not enough memory|MemoryError")


def run_training(settings: Settings, next_stage: Callable[[Job, Run], dict[str, float]] | None = None) -> Run:
    """Train one model, score it and write its report.

    Args:
        next_stage: Trains a further model from this one, and gives scores that belong into this run's report.
    """
    # Build the data, the encoder and the model. Whatever can be refused is refused here, before anything is written.
    job = build_job(settings)
    settings, folder, data = job.settings, job.folder, job.data
    if not cluster.is_first_rank():  # Under torchrun the other ranks only train.
        fit(job, loggers=[])
        return Run(job.model.eval(), {}, folder.last, folder.path)

    with folder.claim(settings), open_loggers(settings, folder, job.steps_done) as loggers:
        record_environment(folder, data, choose_hardware(settings["trainer"])["precision"])
        if settings["score_untrained"] and not job.steps_done:
            untrained = score(settings, job.model, data)
            log_scores(loggers, {key.replace("test/", "untrained/"): value for key, value in untrained.items()}, step=0)

        fit(job, loggers)

        # Score the model as it comes back from its file, since that is what the user gets.
        checkpoint = folder.best if settings["select"] == "best" else folder.last
        if not checkpoint.exists():
            raise InputError(f"Training ended before {checkpoint.name} was due. Raise trainer.max_steps or max_time.")
        stored = read_checkpoint(checkpoint)
        model = calibrate(stored, checkpoint, data)
        scores = score(settings, model, data)
        log_scores(loggers, scores, step=max(folder.read_log(), default=-1) + 1)
        metrics = _read_epoch_values(folder, stored["global_step"]) | scores
        if settings["select"] == "best":
            metrics["val/selected_epoch"] = stored["epoch"]
        run = Run(model, metrics, checkpoint, folder.path, data.passed_over, HeldOut.collect(model, data))

        if next_stage is not None:
            run.metrics.update(further := next_stage(job, run))
            log_scores(loggers[1:], further, step=0)
        write_results(run, settings, data, loggers)
    return run


def fit(job: Job, loggers: list[Logger]) -> None:
    """Train the job's model, from its last checkpoint if it has one."""
    settings, model = job.settings, job.model
    extras: dict[str, Any] = {
        "config": settings,
        "data_fingerprint": job.data.fingerprints["train"],
        "split": job.data.split,
    }
    # Seeding comes last, so that no other callback's random draws reach the training.
    callbacks: list[Callback] = [LogPace(), *job.callbacks, SeedEachStep(settings["seed"])]
    if settings["compile"]:
        callbacks.append(CompileBlocks())
    if settings["select"] == "best":
        monitor, kind = next(iter(model.scores.items()))
        callbacks.append(SaveBest(job.folder, monitor, kind.mode))
    callbacks.append(SaveLast(job.folder, settings["save_every_minutes"], extras))
    trainer = make_trainer(
        settings["trainer"], callbacks, [AtomicCheckpointIO()], logger=loggers, enable_checkpointing=True
    )
    model.run_seed = settings["seed"]
    with (
        _explaining_failures(settings),
        reusing_memory() if model.has_large_tensors or model.encoder.has_large_tensors else nullcontext(),
    ):
        try:
            trainer.fit(
                model, datamodule=job.data, ckpt_path=job.folder.last if job.steps_done else None, weights_only=True
            )
        finally:
            for rank in getattr(trainer.strategy.launcher, "procs", ()):  # Lightning lets spawned ranks train on.
                rank.kill()
                rank.join()
    if trainer.world_size > 1 and torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()  # Or the scores would wait for the ranks that have left.


def calibrate(stored: dict[str, Any], path: Path, data: PointDataModule) -> PointModel:
    """Build a checkpoint's model and let it calibrate itself. Whatever that changes goes back into the file."""
    model = build_stored_model(stored, path)

    def load(split: Split) -> Iterator[Batch]:
        if split in data.splits and (sample := data.splits[split].sample_for_calibration()) is not None:
            for batch in data.loader(sample):
                yield data.finish_batch(batch, random=False)

    before, after = dict[str, Any](), dict[str, Any]()
    model.on_save_checkpoint(before)
    model.calibrate(load("train"), load("val"))
    model.on_save_checkpoint(after)
    if after != before:
        AtomicCheckpointIO().save_checkpoint(stored | {"pointurrl": after["pointurrl"]}, path)
    return model


def score(settings: Mapping[str, Any], model: PointModel, data: PointDataModule) -> dict[str, float]:
    """Compute the model's scores on the test split."""

    def test(callbacks: list[Callback]) -> dict[str, float]:
        results = make_scoring_trainer(settings["trainer"], callbacks).test(model, datamodule=data, verbose=False)
        return dict(results[0]) if results else {}

    scores = test(build_scoring_callbacks(settings, model))
    scores |= {f"test/{name}": count for name, count in model.count_scored().items()}
    for ratio in settings["mask_ratios"]:
        with _hiding(model, ratio):
            found = test([]).get("test/patch_chamfer_l2")
        scores |= {} if found is None else {f"test/patch_chamfer_l2_mask{100 * ratio:.0f}": found}
    return dict(sorted(scores.items()))


@contextmanager
def _hiding(model: Any, ratio: float) -> Iterator[None]:
    """Have a model score at another mask ratio for the time being."""
    usual, model.eval_mask_ratio = model.eval_mask_ratio, ratio
    try:
        yield
    finally:
        model.eval_mask_ratio = usual


def _read_epoch_values(folder: RunFolder, steps: int) -> dict[str, float]:
    """Read the latest of each value that describes an epoch, and not one step, within the first `steps` steps."""
    return {
        key: values[max(step for step in values if step < steps)]
        for key, values in sorted(read_history(folder.path).items())
        if key.startswith(("untrained/", "train/", "val/"))
        and key not in ("train/step_loss", "train/mask_ratio")
        and min(values) < steps
    }


@contextmanager
def _explaining_failures(settings: Settings) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError, ProcessRaisedException) as error:
        # A spawned rank's error arrives as the text of its traceback.
        if found := re.search(r"^(?:pointurrl\.errors\.\w+|OSError): (.*)\n*\Z", str(error), re.MULTILINE):
            raise InputError(found[1]) from error
        if not _OUT_OF_MEMORY.search(f"{type(error).__name__} {error}"):
            raise
        size, gathered = settings["data"]["batch_size"], settings["trainer"]["accumulate_grad_batches"]
        raise InputError(
            f"Out of memory at data.batch_size={size}. Start anew with smaller batches and gradient accumulation: "
            f"data.batch_size={max(1, size // 2)} trainer.accumulate_grad_batches={2 * gathered}"
        ) from error
