"""What every run needs round its training loop."""

import time
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import ProgressBar

from pointurrl.io.progress import Ticker
from pointurrl.nn.transformer import compile_blocks


class SeedEachStep(Callback):
    """Masks, augmentations and dropout follow from seed, epoch, batch and rank, wherever a run is resumed.

    A batch is augmented before any hook of its own step, so each step seeds the next.
    """

    def __init__(self, seed: int) -> None:
        self.seed = seed

    def _seed(self, trainer: Trainer, batch_index: int) -> None:
        entropy = [self.seed, trainer.current_epoch, batch_index, trainer.global_rank]
        seed = int(np.random.SeedSequence(entropy).generate_state(1)[0])
        if trainer.strategy.root_device.type == "cpu":
            torch.default_generator.manual_seed(seed)  # torch.manual_seed records a stack trace for each absent device.
        else:
            torch.manual_seed(seed)

    def on_train_epoch_start(self, trainer: Trainer, model: LightningModule) -> None:
        self._seed(trainer, 0)

    def on_train_batch_end(
        self, trainer: Trainer, model: LightningModule, outputs: Any, batch: Any, index: int
    ) -> None:
        self._seed(trainer, index + 1)

    def on_train_start(self, trainer: Trainer, model: LightningModule) -> None:
        self._seed(trainer, trainer.fit_loop.epoch_loop.batch_progress.current.completed)


class CompileBlocks(Callback):
    """In each rank's own process: a compiled module cannot be sent to one."""

    def on_fit_start(self, trainer: Trainer, model: LightningModule) -> None:
        compile_blocks(model)


class ProgressLines(ProgressBar):
    """Prints a line now and then, where output goes to a pipe or a log file."""

    def setup(self, trainer: Trainer, model: LightningModule, stage: str) -> None:
        self._ticker, self._is_enabled = Ticker(), True
        super().setup(trainer, model, stage)

    def disable(self) -> None:
        self._is_enabled = False

    def on_train_batch_end(
        self, trainer: Trainer, model: LightningModule, outputs: Any, batch: Any, index: int
    ) -> None:
        if self._is_enabled and self._ticker.is_due():
            epoch, step = (
                f"{trainer.current_epoch + 1} of {trainer.max_epochs}",
                f"{index + 1} of {self.total_train_batches}",
            )
            self._ticker.print(f"Training: epoch {epoch}, step {step}, loss {outputs['loss']:.4g}")

    def on_test_batch_end(
        self, trainer: Trainer, model: LightningModule, outputs: Any, batch: Any, index: int, loader: int = 0
    ) -> None:
        if self._is_enabled and self._ticker.is_due():
            self._ticker.print(f"Testing: batch {index + 1} of {trainer.num_test_batches[0]}")


class LogPace(Callback):
    """Logs the learning rate, and the clouds trained on in a second by all devices, since the last such row."""

    def on_train_start(self, trainer: Trainer, model: LightningModule) -> None:
        self._since, self._clouds = time.perf_counter(), 0

    def on_train_epoch_start(self, trainer: Trainer, model: LightningModule) -> None:
        self.on_train_start(trainer, model)

    def on_train_batch_start(self, trainer: Trainer, model: LightningModule, batch: Any, index: int) -> None:
        self._step, self._rate = trainer.global_step, trainer.optimizers[0].param_groups[0]["lr"]

    def on_train_batch_end(
        self, trainer: Trainer, model: LightningModule, outputs: Any, batch: Any, index: int
    ) -> None:
        self._clouds += len(batch["points"]) * trainer.world_size
        if trainer.global_step > self._step and trainer.global_step % vars(trainer)["log_every_n_steps"] == 0:
            pace = {"lr": self._rate, "clouds_per_second": self._clouds / (time.perf_counter() - self._since)}
            for logger in trainer.loggers:
                logger.log_metrics(pace, self._step)
            self.on_train_start(trainer, model)
