"""What every task needs in Lightning's training loop: an optimiser with its schedule, and means over an epoch."""

from functools import partial
from typing import Any, Literal

import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.plugins import Precision
from lightning.pytorch.utilities import GradClipAlgorithmType
from lightning.pytorch.utilities.types import OptimizerLRSchedulerConfig
from torch import Tensor
from torch.optim import Optimizer

from pointurrl.errors import InputError, require, require_choice, require_positive
from pointurrl.models import schedule
from pointurrl.models.optimizers import build_optimizer

OptimizerName = Literal["adamw", "muon"]


class TrainingLoop(LightningModule):
    """The optimiser, a warm-up and a cosine, and `log_step`.

    Args:
        warmup_epochs: An upper limit: warm-up takes at most a tenth of a run.
    """

    def __init__(self, lr: float, weight_decay: float, warmup_epochs: float, optimizer: OptimizerName) -> None:
        super().__init__()
        require_choice("optimizer", optimizer, ("adamw", "muon"))
        require_positive(lr=lr)
        require(weight_decay >= 0, "weight_decay", weight_decay, "at least 0")
        require(warmup_epochs >= 0, "warmup_epochs", warmup_epochs, "at least 0")
        self.lr, self.weight_decay, self.warmup_epochs, self.optimizer_name = lr, weight_decay, warmup_epochs, optimizer
        self._epoch_totals: dict[str, Tensor] = {}

    @property
    def total_steps(self) -> int:
        steps = self.trainer.estimated_stepping_batches
        if not 0 <= steps < float("inf"):
            raise InputError("The learning rate's schedule needs an end. Set the trainer's max_epochs or max_steps.")
        return max(1, int(steps))

    def configure_optimizers(self) -> OptimizerLRSchedulerConfig:
        # A fused optimiser unscales float16 gradients itself, which leaves no moment to clip them.
        fused = self.trainer.precision != "16-mixed"
        optimizer = build_optimizer(self.optimizer_name, self.parameters(), self.lr, self.weight_decay, fused)
        total = self.total_steps  # First, since it has Lightning load the data and count its batches.
        steps_per_epoch = self.trainer.num_training_batches / self.trainer.accumulate_grad_batches
        warmup = schedule.warmup_steps(self.warmup_epochs, steps_per_epoch, total)
        factor = partial(schedule.lr_factor, peak=self.lr, warmup=warmup, total=total)
        return {
            "optimizer": optimizer,
            "lr_scheduler": {"scheduler": schedule.Schedule(optimizer, factor), "interval": "step"},
        }

    def configure_gradient_clipping(
        self, optimizer: Optimizer, gradient_clip_val: float | None = None, gradient_clip_algorithm: str | None = None
    ) -> None:
        # Lightning's own refuses a fused optimiser under bf16 too, though nothing is scaled there.
        algorithm = GradClipAlgorithmType(gradient_clip_algorithm or "norm")
        Precision().clip_gradients(optimizer, gradient_clip_val or 0, algorithm)

    @property
    def is_logged_step(self) -> bool:
        return (
            self._trainer is not None and (self.global_step + 1) % (vars(self.trainer)["log_every_n_steps"] or 1) == 0
        )

    def log_step(self, loss: Tensor, **others: Tensor) -> Tensor:
        """Log each value's mean over the epoch under "train/", and now and then a single step's loss. Return `loss`.

        The sums are our own, since Lightning's are lost on a resume.
        """
        if self.is_logged_step:
            # On the host, since Lightning reads a progress bar's value again at every step.
            self.log("train/step_loss", loss.detach().cpu(), prog_bar=True)
        values = {"loss": loss, **others}
        row = torch.stack([value.detach().float() for value in (loss.new_ones(()), *values.values())])
        key = ",".join(values)
        self._epoch_totals[key] = self._epoch_totals[key].to(row.device) + row if key in self._epoch_totals else row
        return loss

    def on_train_epoch_end(self) -> None:
        for names, totals in self._epoch_totals.items():
            count, *sums = self.trainer.strategy.reduce(totals.to(self.device))
            means = {f"train/{name}": total / count for name, total in zip(names.split(","), sums, strict=True)}
            self.log_dict(means, rank_zero_only=True)
        self._epoch_totals = {}

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if "loops" in checkpoint:
            totals = self._epoch_totals.items()  # As the ranks' mean, since all of them go on from the one file.
            checkpoint["epoch_totals"] = {
                key: self.trainer.strategy.reduce(sums.to(self.device).clone()) for key, sums in totals
            }

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if self._trainer is not None and self.trainer.state.fn == "fit":
            self._epoch_totals = checkpoint.get("epoch_totals", {})
