"""What all tasks share: the encoder, the optimiser, the stored description and `embed`."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, replace
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any, ClassVar, Literal, get_args

import numpy as np
import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.plugins import Precision
from lightning.pytorch.utilities import GradClipAlgorithmType
from lightning.pytorch.utilities.types import OptimizerLRSchedulerConfig
from torch import Tensor
from torch.optim import Optimizer

from pointurrl.errors import InputError, require, require_choice, require_positive
from pointurrl.models import schedule
from pointurrl.models.inputs import Input, Inputs, Placed, is_single, place
from pointurrl.models.optimizers import build_optimizer
from pointurrl.nn import PointEncoder
from pointurrl.ops.devices import has_native_bf16
from pointurrl.transforms import Frame, Preprocessing, UpAxis
from pointurrl.transforms.pose import check_same_poses

Batch = dict[str, Tensor]
EmbedPrecision = Literal["auto", "32", "bf16"]
FORMAT_VERSION = 3
"""Of checkpoints. Raise it when a stored name is added; when one changes, add a migration to `checkpoints` too."""
# The experiment that gives a model each verb.
_VERBS = {
    "predict": "classify_folder",
    "predict_proba": "classify_folder",
    "complete": "complete_folder",
    "reconstruct": "pretrain_folder",
}


class MissingVerbError(InputError, AttributeError):
    """A model was asked for what only another task does."""


class PointModel(LightningModule):
    """The base of all tasks, and by itself a model that can only `embed`.

    A subclass calls `_remember` with its constructor's further arguments.

    Attributes:
        preprocessing, class_names: Taken from the DataModule when training starts, and stored in checkpoints.
        trained_on: Digests of the files and rooms that this model, or one that it started from, has met in training,
            each with whether it was trained on its labels. They are never scored.
        headline: The score by which an epoch is selected, and whether its "max" or its "min" is best.
        confusion: For a model with classes, the last scoring pass's counts (true class, predicted class).
        needs_its_poses: Whether inputs must be upright, or on their principal axes, as they were in training.
        run_seed: Of the random choices that all ranks share. By default the first rank's `torch.initial_seed()`.
    """

    headline: ClassVar[tuple[str, str]]
    confusion: Tensor | None = None
    freeze_encoder = False
    needs_its_poses: ClassVar[bool] = False
    run_seed: int | None = None

    def __init__(
        self,
        encoder: PointEncoder | dict[str, Any] | None = None,
        lr: float = 1e-3,
        weight_decay: float = 0.05,
        warmup_epochs: float = 10,
        optimizer: Literal["adamw", "muon"] = "adamw",
    ) -> None:
        super().__init__()
        require_choice("optimizer", optimizer, ("adamw", "muon"))
        require_positive(lr=lr)
        require(weight_decay >= 0, "weight_decay", weight_decay, "at least 0")
        require(warmup_epochs >= 0, "warmup_epochs", warmup_epochs, "at least 0")
        self.encoder = as_encoder(encoder)
        self.lr, self.weight_decay, self.warmup_epochs = lr, weight_decay, warmup_epochs
        self.preprocessing = Preprocessing()
        self.class_names: Sequence[str] = ()
        self.trained_on: dict[str, bool] = {}
        self._epoch_totals: dict[str, Tensor] = {}
        self._remember(optimizer=optimizer)

    def _remember(self, **arguments: Any) -> None:
        """Keep the arguments that rebuild this model, as the built-in types that restricted loading accepts."""
        shared = {"lr": self.lr, "weight_decay": self.weight_decay, "warmup_epochs": self.warmup_epochs}
        self._set_hparams(_plain(shared | arguments | {"encoder": self.encoder.settings}))  # Adds to earlier ones.
        self._hparams_name = "kwargs"

    def adopt(self, datamodule: object) -> None:
        """Take on the preprocessing and class names of the data that this model is trained on."""
        self.preprocessing = getattr(datamodule, "preprocessing", self.preprocessing)
        self.class_names = tuple(self.names_in(datamodule) or self.class_names)
        met = getattr(datamodule, "trained_on", {})
        self.trained_on = self.trained_on | {key: flag or self.trained_on.get(key, False) for key, flag in met.items()}

    def names_in(self, datamodule: object) -> Sequence[str] | None:
        """Give the data's names for this model's classes, or None if it does not say."""
        return getattr(datamodule, "class_names", None)

    if not TYPE_CHECKING:  # Or mypy would take any name for an attribute.

        def __getattr__(self, name: str) -> Any:
            if name in _VERBS:
                raise MissingVerbError(
                    f"A {type(self).__name__} has no {name}; every model has embed. Train one that has, with: "
                    f"pointurrl-train experiment={_VERBS[name]} data.root=FOLDER pretrained=MODEL"
                )
            return super().__getattr__(name)

    def setup(self, stage: str) -> None:
        if stage == "fit":
            self.adopt(getattr(self.trainer, "datamodule", None))
            self.encoder.requires_grad_(not self.freeze_encoder)  # Another model may share it, and have frozen it.
            self.train()  # Lightning keeps the modes it finds, and `pointurrl.load` gives evaluation mode.

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        # A head that shares this encoder may have given it a class token since.
        checkpoint["hyper_parameters"] = dict(self.hparams) | {"encoder": _plain(self.encoder.settings)}
        if "loops" in checkpoint:
            totals = self._epoch_totals.items()  # As the ranks' mean, since all of them go on from the one file.
            checkpoint["epoch_totals"] = {
                key: self.trainer.strategy.reduce(sums.to(self.device).clone()) for key, sums in totals
            }
        tasks = (base for base in type(self).__mro__ if base.__module__.startswith("pointurrl."))
        checkpoint["pointurrl"] = _plain(
            {
                "format_version": FORMAT_VERSION,
                "task": next(tasks).__name__,
                "preprocessing": asdict(self.preprocessing),
                "class_names": self.class_names,
                "trained_on": self.trained_on,
            }
        )

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        description = checkpoint["pointurrl"]
        if self._trainer is not None and self.trainer.state.fn == "fit":
            self._epoch_totals = checkpoint.get("epoch_totals", {})
        self.preprocessing = type(self.preprocessing)(**description["preprocessing"])
        self.class_names = tuple(description["class_names"])
        self.trained_on = description.get("trained_on", {})

    @property
    def _total_steps(self) -> int:
        steps = self.trainer.estimated_stepping_batches
        if not 0 <= steps < float("inf"):
            raise InputError("The learning rate's schedule needs an end. Set the trainer's max_epochs or max_steps.")
        return max(1, int(steps))

    def configure_optimizers(self) -> OptimizerLRSchedulerConfig:
        # A fused optimiser unscales float16 gradients itself, which leaves no moment to clip them.
        fused = self.trainer.precision != "16-mixed"
        optimizer = build_optimizer(self.hparams["optimizer"], self.parameters(), self.lr, self.weight_decay, fused)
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

    def _log_step(self, loss: Tensor, **others: Tensor) -> None:
        """Log each value's mean over the epoch, and now and then the loss of a single step.

        The sums are our own: Lightning's are lost on a resume.
        """
        if self._is_logged_step:
            # On the host, since Lightning reads a progress bar's value again at every step.
            self.log("train/step_loss", loss.detach().cpu(), prog_bar=True)
        values = {"loss": loss, **others}
        row = torch.stack([value.detach().float() for value in (loss.new_ones(()), *values.values())])
        key = ",".join(values)
        self._epoch_totals[key] = self._epoch_totals[key].to(row.device) + row if key in self._epoch_totals else row

    @property
    def _is_logged_step(self) -> bool:
        return (
            self._trainer is not None and (self.global_step + 1) % (vars(self.trainer)["log_every_n_steps"] or 1) == 0
        )

    def on_train_epoch_end(self) -> None:
        for names, totals in self._epoch_totals.items():
            count, *sums = self.trainer.strategy.reduce(totals.to(self.device))
            means = {f"train/{name}": total / count for name, total in zip(names.split(","), sums, strict=True)}
            self.log_dict(means, sync_dist=True)
        self._epoch_totals = {}

    @property
    def _scored_classes(self) -> tuple[str, ...]:
        """Those of the data at hand, which need not be the training data."""
        return tuple(getattr(getattr(self.trainer, "datamodule", None), "class_names", ()))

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

    def preprocessing_for(self, up: UpAxis | None) -> Preprocessing:
        """That of inputs whose up axis is `up`."""
        if up and self.needs_its_poses:
            check_same_poses(up, self.preprocessing.up_axis, "The model was trained", "train")
        return replace(self.preprocessing, up_axis=up) if up else self.preprocessing

    def place(self, item: Input, up: UpAxis | None = None, name: str = "The input") -> Placed:
        """Read and check one input. The verbs take the result in its place, so a caller can set bad ones aside."""
        placed = place(item, self.preprocessing_for(up), 3 + self.encoder.num_features, name)
        self._check_input(placed)
        return placed

    def _check_input(self, placed: Placed) -> None:
        self.encoder.warn_if_too_few(len(placed.points), placed.name)

    def place_all(self, inputs: Inputs, up: UpAxis | None = None) -> Iterator[Placed]:
        """Each input, read only when it is needed."""
        items: Any = [inputs] if is_single(inputs) else inputs
        for index, item in enumerate(items):
            yield item if isinstance(item, Placed) else self.place(item, up, f"Input {index}")

    def _batches(
        self, inputs: Inputs, up: UpAxis | None, batch_size: int, steps: Preprocessing | None = None
    ) -> Iterator[tuple[Tensor, list[Frame]]]:
        """Preprocessed points (B, num_points, 3 + features) on the model's device, and their inputs' frames."""
        require_positive(batch_size=batch_size)
        steps = steps or self.preprocessing
        # Each is reduced at once, so that a batch of large scans is never in memory.
        reduced = ((steps.candidates(one.points, one.frame), one.frame) for one in self.place_all(inputs, up))
        while batch := list(islice(reduced, batch_size)):
            yield steps.sample([cloud for cloud, _ in batch], self.device), [frame for _, frame in batch]

    @property
    def forward_preprocessing(self) -> Preprocessing:
        """That of the points that `forward` takes."""
        return self.preprocessing

    def preprocess(self, inputs: Inputs, *, up: UpAxis | None = None) -> np.ndarray:
        """What the network is given for `inputs`, here or in an ONNX export: float32 (B, num_points, 3 + features)."""
        steps = self.forward_preprocessing
        if steps.block_size is not None:
            raise InputError(
                "This model sees scenes in columns. Cut them with pointurrl.transforms.blocks, or predict."
            )
        nothing = torch.empty(0, steps.num_points, 3 + self.encoder.num_features)
        return torch.cat([nothing, *(points.cpu() for points, _ in self._batches(inputs, up, 32, steps))]).numpy()

    def embed(
        self, inputs: Inputs, *, up: UpAxis | None = None, batch_size: int = 32, precision: EmbedPrecision = "auto"
    ) -> np.ndarray:
        """One vector for each cloud: float32 (B, 2D), the maximum and the mean of its patch tokens.

        Args:
            inputs: Files or clouds of any size, scale and offset. Non-finite points are dropped.
            up: The inputs' up axis; by default that of the training data.
            precision: "auto" is "bf16" for an encoder at least 256 wide on a CPU that computes in it, and else "32".
        """
        nothing = np.empty((0, 2 * self.encoder.width), np.float32)
        return np.concatenate([nothing, *self.embed_batches(inputs, up=up, batch_size=batch_size, precision=precision)])

    def embed_batches(
        self, inputs: Inputs, *, up: UpAxis | None = None, batch_size: int = 32, precision: EmbedPrecision = "auto"
    ) -> Iterator[np.ndarray]:
        """What `embed` gives, a batch at a time."""
        require_choice("precision", precision, get_args(EmbedPrecision))
        pays_off = self.device.type == "cpu" and self.encoder.width >= 256 and has_native_bf16("cpu")
        is_bf16 = precision == "bf16" or (precision == "auto" and pays_off)

        def pooled(points: Tensor) -> Tensor:
            with torch.autocast(self.device.type, torch.bfloat16) if is_bf16 else nullcontext():
                return self.encoder(points).pooled()

        return self._each_batch(pooled, inputs, up, batch_size)

    def _each_batch(
        self, function: Callable[[Tensor], Tensor], inputs: Inputs, up: UpAxis | None, batch_size: int
    ) -> Iterator[np.ndarray]:
        for points, _ in self._batches(inputs, up, batch_size):
            with self.evaluating():  # Not round the yield: the caller's own code would run without gradients.
                result = function(points)
            yield result.float().cpu().numpy()

    def exported_state(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        """The arguments that differ in an export, and its weights."""
        return {}, self.state_dict()

    def exported_outputs(self, *inputs: Tensor) -> dict[str, Tensor]:
        """What an ONNX export computes from preprocessed points, by name."""
        return {"embeddings": self.encoder(*inputs).pooled()}


def as_encoder(encoder: PointEncoder | dict[str, Any] | None) -> PointEncoder:
    return encoder if isinstance(encoder, PointEncoder) else PointEncoder(**encoder or {})


def _plain(value: Any) -> Any:
    return json.loads(json.dumps(value, default=lambda array: array.tolist()))
