"""What all tasks share: the encoder, the optimiser, the stored description and `embed`."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import partial
from itertools import islice
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.plugins import Precision
from lightning.pytorch.utilities import GradClipAlgorithmType
from lightning.pytorch.utilities.types import OptimizerLRSchedulerConfig
from torch import Tensor
from torch.optim import Optimizer

from pointurrl.errors import InputError, require, require_positive
from pointurrl.models import schedule
from pointurrl.models.inputs import Inputs, named_clouds
from pointurrl.nn import PointEncoder
from pointurrl.transforms import Frame, Preprocessing, UpAxis

Batch = dict[str, Tensor]
FORMAT_VERSION = 1
"""Of checkpoints. Raise it, and add a migration to `pointurrl.checkpoints`, when a stored name or shape changes."""


class Placed(NamedTuple):
    cloud: np.ndarray
    """(N, 3 + features): an input's finite points, in the model's frame"""
    frame: Frame
    finite: np.ndarray
    """Which of the input's points those are"""


class PointModel(LightningModule):
    """The base of all tasks, and by itself a model that can only `embed`.

    A subclass calls `_remember` with its constructor's further arguments.

    Attributes:
        preprocessing, class_names: Taken from the DataModule when training starts, and stored in checkpoints.
        headline: The score by which an epoch is selected, and whether its "max" or its "min" is best.
        confusion: For a model with classes, the last scoring pass's counts (true class, predicted class).
    """

    headline: ClassVar[tuple[str, str]]
    confusion: Tensor | None = None
    freeze_encoder = False

    def __init__(
        self,
        encoder: PointEncoder | dict[str, Any] | None = None,
        lr: float = 1e-3,
        weight_decay: float = 0.05,
        warmup_epochs: float = 10,
    ) -> None:
        super().__init__()
        require_positive(lr=lr)
        require(weight_decay >= 0, "weight_decay", weight_decay, "at least 0")
        require(warmup_epochs >= 0, "warmup_epochs", warmup_epochs, "at least 0")
        self.encoder = as_encoder(encoder)
        self.lr, self.weight_decay, self.warmup_epochs = lr, weight_decay, warmup_epochs
        self.preprocessing = Preprocessing()
        self.class_names: Sequence[str] = ()
        self._remember()

    def _remember(self, **arguments: Any) -> None:
        """Keep the arguments that rebuild this model, as the built-in types that restricted loading accepts."""
        shared = {"lr": self.lr, "weight_decay": self.weight_decay, "warmup_epochs": self.warmup_epochs}
        self._set_hparams(_plain(shared | arguments | {"encoder": self.encoder.settings}))  # Adds to earlier ones.
        self._hparams_name = "kwargs"

    def adopt(self, datamodule: object) -> None:
        """Take on the preprocessing and class names of the data that this model is trained on."""
        self.preprocessing = getattr(datamodule, "preprocessing", self.preprocessing)
        self.class_names = tuple(getattr(datamodule, "class_names", self.class_names))

    def setup(self, stage: str) -> None:
        if stage == "fit":
            self.adopt(getattr(self.trainer, "datamodule", None))
            self.encoder.requires_grad_(not self.freeze_encoder)  # Another model may share it, and have frozen it.
            self.train()  # Lightning keeps the modes it finds, and `pointurrl.load` gives evaluation mode.

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        # A head that shares this encoder may have given it a class token since.
        checkpoint["hyper_parameters"] = dict(self.hparams) | {"encoder": _plain(self.encoder.settings)}
        tasks = (base for base in type(self).__mro__ if base.__module__.startswith("pointurrl."))
        checkpoint["pointurrl"] = _plain(
            {
                "format_version": FORMAT_VERSION,
                "task": next(tasks).__name__,
                "preprocessing": asdict(self.preprocessing),
                "class_names": self.class_names,
            }
        )

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        description = checkpoint["pointurrl"]
        self.preprocessing = type(self.preprocessing)(**description["preprocessing"])
        self.class_names = tuple(description["class_names"])

    @property
    def _total_steps(self) -> int:
        steps = self.trainer.estimated_stepping_batches
        if not 0 <= steps < float("inf"):
            raise InputError("The learning rate's schedule needs an end. Set the trainer's max_epochs or max_steps.")
        return max(1, int(steps))

    def configure_optimizers(self) -> OptimizerLRSchedulerConfig:
        trained = [parameter for parameter in self.parameters() if parameter.requires_grad]
        groups: list[dict[str, Any]] = [
            {"params": [parameter for parameter in trained if parameter.ndim > 1]},
            # Biases, norms and tokens.
            {"params": [parameter for parameter in trained if parameter.ndim <= 1], "weight_decay": 0.0},
        ]
        # A fused optimiser unscales float16 gradients itself, which leaves no moment to clip them.
        fused = self.trainer.precision != "16-mixed"
        optimizer = torch.optim.AdamW(groups, lr=self.lr, weight_decay=self.weight_decay, fused=fused)
        total = self._total_steps
        steps_per_epoch = self.trainer.num_training_batches / self.trainer.accumulate_grad_batches
        warmup = schedule.warmup_steps(self.warmup_epochs, steps_per_epoch, total)
        factor = partial(schedule.lr_factor, peak=self.lr, warmup=warmup, total=total)
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, factor)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}

    def configure_gradient_clipping(
        self, optimizer: Optimizer, gradient_clip_val: float | None = None, gradient_clip_algorithm: str | None = None
    ) -> None:
        # Lightning's own refuses a fused optimiser under bf16 too, though nothing is scaled there.
        algorithm = GradClipAlgorithmType(gradient_clip_algorithm or "norm")
        Precision().clip_gradients(optimizer, gradient_clip_val or 0, algorithm)

    def _log_step(self, batch: Batch, loss: Tensor, **others: Tensor) -> None:
        """Log each value as its mean over the epoch, and the loss at each step too."""
        self.log("train/step_loss", loss, prog_bar=True)
        values = {f"train/{name}": value for name, value in {"loss": loss, **others}.items()}
        self.log_dict(values, on_step=False, on_epoch=True, batch_size=len(batch["points"]), sync_dist=True)

    def _start_scoring(self) -> None:
        """Prepare a pass over the validation or test split."""

    def _score(self, batch: Batch, batch_index: int) -> None:
        raise NotImplementedError

    def _finish_scoring(self, split: str) -> None:
        """Log the scores of the pass under "val/" or "test/"."""

    def on_validation_epoch_start(self) -> None:
        self._start_scoring()

    def validation_step(self, batch: Batch, batch_index: int) -> None:
        self._score(batch, batch_index)

    def on_validation_epoch_end(self) -> None:
        self._finish_scoring("val")

    def on_test_epoch_start(self) -> None:
        self._start_scoring()

    def test_step(self, batch: Batch, batch_index: int) -> None:
        self._score(batch, batch_index)

    def on_test_epoch_end(self) -> None:
        self._finish_scoring("test")

    def _log_per_class(self, key: str, names: Sequence[str], values: Tensor) -> None:
        """Log `key`/name for each class whose value is not NaN."""
        pairs = zip(names, values.reshape(-1), strict=False)  # torchmetrics squeezes a single class's value.
        self.log_dict({f"{key}/{name}": value for name, value in pairs if not value.isnan()})

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Evaluation mode without gradients, for the time being."""
        modes = {module: module.training for module in self.modules()}
        self.eval()
        try:
            with torch.no_grad():
                yield
        finally:
            for module, mode in modes.items():
                module.training = mode

    def _placed(self, inputs: Inputs, up: UpAxis | None) -> Iterator[Placed]:
        """Each input in the model's frame, read only when it is needed."""
        preprocessing = replace(self.preprocessing, up_axis=up or self.preprocessing.up_axis)
        for name, cloud in named_clouds(inputs, 3 + self.encoder.num_features):
            finite = np.isfinite(cloud).all(axis=1)
            kept = cloud if finite.all() else cloud[finite]
            frame = preprocessing.frame(kept, name)
            self.encoder.warn_if_too_few(len(kept), name)
            yield Placed(frame.to_model(kept), frame, finite)

    def _batches(self, inputs: Inputs, up: UpAxis | None, batch_size: int) -> Iterator[tuple[Tensor, list[Placed]]]:
        """Preprocessed points (B, num_points, 3 + features) on the model's device, with the inputs they come from."""
        require_positive(batch_size=batch_size)
        stream = self._placed(inputs, up)
        while batch := list(islice(stream, batch_size)):
            yield self.preprocessing.sample([placed.cloud for placed in batch], self.device), batch

    def embed(self, inputs: Inputs, *, up: UpAxis | None = None, batch_size: int = 32) -> np.ndarray:
        """One vector for each cloud: float32 (B, 2D), the maximum and the mean of its patch tokens.

        Args:
            inputs: Clouds of any size, scale and offset. Non-finite points are dropped.
            up: The inputs' up axis; by default that of the training data.
        """
        with self.evaluating():
            vectors = [self.encoder(points).pooled().cpu() for points, _ in self._batches(inputs, up, batch_size)]
        return torch.cat([torch.empty(0, 2 * self.encoder.width), *vectors]).numpy()


def as_encoder(encoder: PointEncoder | dict[str, Any] | None) -> PointEncoder:
    return encoder if isinstance(encoder, PointEncoder) else PointEncoder(**encoder or {})


def _plain(value: Any) -> Any:
    return json.loads(json.dumps(value, default=lambda array: array.tolist()))
