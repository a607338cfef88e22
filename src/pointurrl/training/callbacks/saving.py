"""When and how a run's checkpoints are written, so that it can go on from them exactly."""

import signal
import sys
import threading
import time
import warnings
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint, ModelCheckpoint
from lightning.pytorch.plugins import TorchCheckpointIO
from torch import Tensor

from pointurrl.errors import InputError
from pointurrl.io import atomic_write
from pointurrl.training import cluster
from pointurrl.training.history import History
from pointurrl.training.run_folder import RunFolder

# SLURM's notice of the time limit, through submitit, is the third.
_STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGUSR2") if hasattr(signal, name)]
# Steps between looks at the losses and, on several devices, at the clock. Each look makes a GPU wait.
_STEPS_BETWEEN_LOOKS = 20


class SaveLast(Checkpoint):
    """Keeps last.ckpt: between epochs, every `minutes`, at the end, and before a signal stops the run.

    It saves as a step begins, when all earlier ones have been logged and validated, and never after a non-finite loss.

    Args:
        extras: Further entries of every checkpoint.
    """

    def __init__(self, folder: RunFolder, minutes: float, extras: dict[str, Any]) -> None:
        self.folder, self.seconds, self.extras = folder, 60 * minutes, extras
        self._losses: list[tuple[int, Tensor]] = []
        self._handlers: dict[int, Any] = {}
        self._signal: int | None = None

    def on_train_start(self, trainer: Trainer, model: LightningModule) -> None:
        self._saved_at, self._saved_step, self._cost = time.monotonic(), trainer.global_step, 0.0
        if cluster.is_submitit():  # It passes over SIGTERM, which comes before the signal that requeues the job.
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
        # Ranks get a signal at different steps, so several devices stop at once and go on from their last checkpoint.
        if trainer.world_size == 1 and threading.current_thread() is threading.main_thread():
            for number in _STOP_SIGNALS:
                if callable(signal.getsignal(number)):
                    self._handlers[number] = signal.signal(number, self._defer)

    def _defer(self, number: int, frame: object) -> None:
        self._signal = number
        self._release_signals()  # So that a second one stops the run at once.

    def _release_signals(self) -> None:
        while self._handlers:
            signal.signal(*self._handlers.popitem())

    def _pass_signal_on(self, trainer: Trainer) -> None:
        if self._signal is not None:
            number, self._signal = self._signal, None
            signal.raise_signal(number)
            if trainer.received_sigterm:  # Lightning's handler only takes note.
                sys.exit(128 + number)

    def on_train_batch_start(self, trainer: Trainer, model: LightningModule, batch: Any, index: int) -> None:
        self._step = trainer.global_step
        # Lightning labels rows by a counter of its own, which it gets wrong when it resumes at this point.
        trainer.fit_loop.epoch_loop._batches_that_stepped = self._step
        if index % trainer.accumulate_grad_batches:  # A checkpoint would lack the gradients gathered so far.
            return
        if self._step > self._saved_step and (self._signal is not None or self._is_due(trainer, index)):
            self._save(trainer, model)
        self._pass_signal_on(trainer)

    def _is_due(self, trainer: Trainer, index: int) -> bool:
        elapsed = time.monotonic() - self._saved_at
        # Where epochs are very short, not after each: saving gets at most 2% of the time.
        is_due = elapsed >= self.seconds or (index == 0 and elapsed >= 50 * self._cost)
        if trainer.world_size == 1:
            return is_due
        return (index == 0 or self._step % _STEPS_BETWEEN_LOOKS == 0) and trainer.strategy.broadcast(is_due)

    def on_train_batch_end(
        self, trainer: Trainer, model: LightningModule, outputs: Any, batch: Any, index: int
    ) -> None:
        self._losses.append((self._step, outputs["loss"]))
        if model.device.type == "cpu" or len(self._losses) >= _STEPS_BETWEEN_LOOKS:
            self._check_losses()

    def _check_losses(self) -> None:
        losses, self._losses = self._losses, []
        finite = torch.stack([loss for _, loss in losses]).isfinite().tolist() if losses else []
        if not all(finite):
            raise self._diverged(f"The loss stopped being finite at step {losses[finite.index(False)][0]}")

    def _diverged(self, event: str) -> InputError:
        kept = " last.ckpt is from before that." if self.folder.last.exists() else ""
        return InputError(f"{event}.{kept} Start anew with a lower model.lr, or with trainer.gradient_clip_val=1")

    def _save(self, trainer: Trainer, model: LightningModule) -> None:
        started = time.monotonic()
        self._check_losses()
        if not torch.nn.utils.get_total_norm(model.parameters(), torch.inf).isfinite():
            raise self._diverged(f"The weights stopped being finite at step {trainer.global_step - 1}")
        if trainer.is_global_zero:
            assert isinstance(trainer.logger, History)
            trainer.logger.flush()  # First: a resume drops the rows after its checkpoint, but cannot add any before.
            self.folder.metrics.unlink(missing_ok=True)  # Of a run that is being extended.
        trainer.save_checkpoint(self.folder.last, weights_only=False)
        self._saved_at, self._saved_step, self._cost = time.monotonic(), trainer.global_step, time.monotonic() - started

    def on_train_end(self, trainer: Trainer, model: LightningModule) -> None:
        self._save(trainer, model)
        self._release_signals()
        self._pass_signal_on(trainer)

    def on_exception(self, trainer: Trainer, model: LightningModule, exception: BaseException) -> None:
        self._release_signals()
        self._pass_signal_on(trainer)  # It may have ended the loader's workers too, which is then no error.

    def on_load_checkpoint(self, trainer: Trainer, model: LightningModule, checkpoint: dict[str, Any]) -> None:
        if "optimizer_states" not in checkpoint:
            warnings.warn(f"{self.folder.last} was stripped of its optimiser, which starts afresh.", stacklevel=2)
            checkpoint["optimizer_states"] = []
        loop = checkpoint["loops"]["fit_loop"]
        if trainer.max_steps != -1 and len(set(loop["epoch_progress"]["current"].values())) == 1:
            # With max_steps, Lightning would spend the next epoch on the rest of this finished one, which is nothing.
            batches = loop["epoch_loop.batch_progress"]
            batches |= {"current": dict.fromkeys(batches["current"], 0), "is_last_batch": False}
        if (devices := checkpoint.get("world_size", 1)) != trainer.world_size:
            raise InputError(
                f"{self.folder.path} began on {devices} device(s), which fixed its batches and its schedule. "
                f"Resume it on as many, or start anew with pretrained={self.folder.path}"
            )

    def on_save_checkpoint(self, trainer: Trainer, model: LightningModule, checkpoint: dict[str, Any]) -> None:
        checkpoint |= self.extras | {"world_size": trainer.world_size}
        # A step that has only begun has not been taken.
        for counts in (progress := checkpoint["loops"]["fit_loop"]["epoch_loop.batch_progress"]).values():
            if isinstance(counts, dict) and counts["ready"] > counts["started"]:
                counts["ready"], progress["is_last_batch"] = counts["started"], False
        # Nor is an epoch over that max_steps or max_time has cut short.
        for counts in checkpoint["loops"]["fit_loop"]["epoch_progress"].values():
            if (
                counts["completed"] == counts["started"]
                and progress["current"]["completed"] < trainer.num_training_batches
            ):
                counts["processed"] = counts["completed"] = counts["started"] - 1


class SaveBest(ModelCheckpoint):
    """Keeps best.ckpt, and its score also in a folder that has been moved, where Lightning's starts afresh."""

    def __init__(self, folder: RunFolder, monitor: str, mode: str) -> None:
        super().__init__(
            folder.path,
            folder.best.stem,
            f"val/{monitor}",
            mode=mode,
            enable_version_counter=False,
            save_on_train_epoch_end=False,
        )

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if (score := state_dict["best_model_score"]) is not None:
            path = str(Path(str(self.dirpath), f"{self.filename}.ckpt"))
            here = {"dirpath": self.dirpath, "best_model_path": path, "kth_best_model_path": path}
            super().load_state_dict(state_dict | here | {"best_k_models": {path: score}})


class AtomicCheckpointIO(TorchCheckpointIO):
    """Lightning writes to the temporary folder and then moves the file, which is a copy across file systems."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        try:
            with atomic_write(Path(path)) as partial, partial.open("wb") as file:
                torch.save(checkpoint, file)
        except RuntimeError as error:  # PyTorch's own complaint about the short file hides the cause.
            raise error.__context__ if isinstance(error.__context__, OSError) else error from None
