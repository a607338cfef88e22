"""Checking the `trainer` section, and building a `lightning.Trainer` from it."""

import logging
import math
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import TQDMProgressBar
from lightning.pytorch.plugins.environments import LightningEnvironment, TorchElasticEnvironment
from lightning.pytorch.utilities import rank_zero_only
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from pointurrl.data import PointDataModule
from pointurrl.errors import InputError, first_line, require, require_choice
from pointurrl.io.progress import can_redraw
from pointurrl.ops.devices import has_native_bf16, has_usable_gpu
from pointurrl.training import cluster
from pointurrl.training.callbacks.steps import ProgressLines
from pointurrl.training.settings.arguments import check_type, list_parameters

_PRECISIONS = {
    "32": "32-true",
    "32-true": "32-true",
    "bf16": "bf16-mixed",
    "bf16-mixed": "bf16-mixed",
    "16": "16-mixed",
    "16-mixed": "16-mixed",
}
_COUNTS = ("max_epochs", "accumulate_grad_batches", "check_val_every_n_epoch", "log_every_n_steps")


def choose_hardware(settings: dict[str, Any]) -> dict[str, Any]:
    """Decide the "auto" accelerator and precision for this machine. A run stores them undecided, to resume anywhere."""
    accelerator = settings["accelerator"]
    if accelerator == "auto" and torch.cuda.is_available() and not has_usable_gpu():
        accelerator = "cpu"
    if accelerator == "cpu":
        kind = "cpu"
    else:
        kind = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    precision = _PRECISIONS.get(str(settings["precision"])) or ("bf16-mixed" if has_native_bf16(kind) else "32-true")
    return settings | {"accelerator": accelerator, "precision": precision}


def check_trainer_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """Give the section with its precision in Lightning's words, or an error that names a wrong key."""
    parameters = list_parameters(Trainer)
    for key, value in settings.items():
        if key not in parameters:
            raise InputError(f"There is no key trainer.{key}: it is not an argument of lightning.Trainer.")
        if key in _COUNTS:
            require(type(value) is int and value > 0, f"trainer.{key}", value, "a whole number above 0")
        elif key.startswith("limit_"):
            valid = (type(value) is int and value >= 0) or (type(value) is float and 0 <= value <= 1)
            require(valid, f"trainer.{key}", value, "a number of batches or a fraction")
        elif key in ("max_steps", "num_sanity_val_steps", "gradient_clip_val", "enable_progress_bar"):
            check_type(f"trainer.{key}", value, parameters[key])
    require(settings["max_steps"] != 0, "trainer.max_steps", 0, "above 0, or -1 for no limit")
    require_choice("trainer.strategy", settings["strategy"], ("auto", "ddp", "ddp_spawn"))
    if "num_nodes" in settings and not cluster.is_torchrun():
        raise InputError("trainer.num_nodes is not set here. Start the run on each machine with torchrun --nnodes.")
    for key in {"fast_dev_run", "callbacks", "logger", "enable_checkpointing", "plugins"} & set(settings):
        raise InputError(f"trainer.{key} is not supported by pointurrl-train. Use a lightning.Trainer from Python.")
    precision = str(settings["precision"])
    require_choice("trainer.precision", precision, ("auto", *_PRECISIONS))
    settings = settings | {"precision": _PRECISIONS.get(precision, precision)}
    # Lightning's messages do not always name the argument, so it is given them one more at a time.
    accepted: dict[str, Any] = {"devices": 1, "logger": False, "plugins": [LightningEnvironment()]}
    for key, value in choose_hardware(settings).items():
        accepted[key] = value
        try:
            Trainer(**accepted)
        except (MisconfigurationException, ValueError, TypeError, RuntimeError) as error:
            raise InputError(f"trainer.{key}={value} is not possible: {first_line(error)}") from error
    is_interactive = hasattr(sys, "ps1") or "ipykernel" in sys.modules or sys.flags.interactive
    if is_interactive and Trainer(**accepted).world_size > 1:
        raise InputError(
            f"trainer.devices={settings['devices']} starts processes, which a notebook cannot. "
            "Run pointurrl-train in a terminal, or in a cell that begins with !"
        )
    return settings


def check_limits(settings: dict[str, Any], data: PointDataModule) -> None:
    """Refuse a fraction that comes to less than a batch, which would stop Lightning only when its turn came."""
    for split in filter(lambda split: len(data.splits[split]), data.splits):
        key, batches = f"limit_{split}_batches", len(getattr(data, f"{split}_dataloader")())
        is_enough = settings[key] * batches >= 1 or (settings[key] == 0 and split != "train")
        require(is_enough, f"trainer.{key}", settings[key], f"at least one of the {batches} batches")


class _ProgressBar(TQDMProgressBar):
    def get_metrics(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return {key: value for key, value in super().get_metrics(*args, **kwargs).items() if key != "v_num"}

    def on_train_start(self, *args: Any) -> None:
        super().on_train_start(*args)
        self.on_train_epoch_start(self.trainer)  # Lightning leaves that out for an epoch that is resumed.


class _QuietRanks(Callback):
    def setup(self, *args: Any, **kwargs: Any) -> None:
        _ignore_advice()


def _trainer(settings: dict[str, Any], callbacks: list[Callback], **options: Any) -> Trainer:
    bar = [_ProgressBar() if can_redraw() else ProgressLines()] if settings["enable_progress_bar"] else []
    defaults: dict[str, Any] = {"logger": False, "enable_checkpointing": False, "enable_model_summary": False}
    return Trainer(callbacks=[*bar, *callbacks], **defaults | choose_hardware(settings) | options)


def count_devices(settings: dict[str, Any]) -> int:
    """Count the devices of all machines that a run trains on."""
    if cluster.is_torchrun():
        return math.prod(cluster.get_torchrun_layout().values())
    return _trainer(settings, [], strategy="auto", plugins=[LightningEnvironment()]).world_size


def make_trainer(settings: dict[str, Any], callbacks: list[Callback], plugins: list[Any], **options: Any) -> Trainer:
    """Build a run's Trainer. Its environment is always named, or under SLURM Lightning would choose ranks itself."""
    if cluster.is_torchrun():
        placed = {"strategy": "ddp", "plugins": [*plugins, TorchElasticEnvironment()], **cluster.get_torchrun_layout()}
        return _trainer(settings, callbacks, **placed, **options)
    is_parallel = count_devices(settings) > 1
    # Plain DDP starts the whole command again for each rank, a sweep's other jobs and a notebook included.
    strategy = "ddp_spawn" if is_parallel else "auto"
    callbacks = [_QuietRanks(), *callbacks] if is_parallel else callbacks
    return _trainer(settings, callbacks, strategy=strategy, plugins=[*plugins, LightningEnvironment()], **options)


def make_scoring_trainer(settings: dict[str, Any], callbacks: list[Callback]) -> Trainer:
    """Build a Trainer in float32, so that scores repeat, and on one device, since several count some shapes twice."""
    devices = settings["devices"][:1] if isinstance(settings["devices"], list) else 1
    single = {"devices": devices, "num_nodes": 1, "strategy": "auto", "plugins": [LightningEnvironment()]}
    return _trainer(settings, callbacks, precision="32-true", **single)


def _ignore_advice() -> None:
    for advice in (
        "does not have many workers",
        "smaller than the logging interval",
        "in eval mode at the start of training",  # A frozen encoder is.
        "The dirpath has changed",  # SaveBest sees to a moved folder.
        "your dataloader is not resumable",  # Its sampler is.
        "There is a wandb run already in progress",  # The job's own, which a stage joins.
        "sync_dist=True",  # What is logged without it is averaged already, or is the first rank's alone.
        "nn.functional.all_gather is deprecated",  # Lightning's own call.
        "exists and is not empty",
        "Total length of .* across ranks is zero",
        "isinstance.treespec, LeafSpec",
    ):
        warnings.filterwarnings("ignore", f".*{advice}")


@contextmanager
def quiet_lightning() -> Iterator[None]:
    """Leave out Lightning's banners, and advice that does not apply here."""
    loggers = [logging.getLogger(f"lightning.{name}") for name in ("pytorch", "fabric")]
    levels = [logger.level for logger in loggers]
    if not cluster.is_torchrun():
        # Lightning takes SLURM's task number for its rank, and would log nothing, but each task is a run of its own.
        rank_zero_only.rank = 0  # type: ignore[attr-defined]
    with warnings.catch_warnings():
        _ignore_advice()
        try:
            for logger in loggers:
                logger.setLevel(logging.WARNING)
            yield
        finally:
            for logger, level in zip(loggers, levels, strict=True):
                logger.setLevel(level)
