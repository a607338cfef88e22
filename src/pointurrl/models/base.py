"""What every task is: how it is built for a dataset, scored, pictured, stored and exported."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from itertools import chain
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np
import torch
from torch import Tensor

from pointurrl.errors import InputError
from pointurrl.models.backbone import EncoderUser
from pointurrl.models.formats import FORMAT_VERSION, upgrade_checkpoint
from pointurrl.models.inputs import NormalizedCloud
from pointurrl.models.results import Answers, Example, Plot, Score
from pointurrl.models.training_loop import OptimizerName, TrainingLoop
from pointurrl.nn import Encoder, PointEncoder
from pointurrl.rebuilding import TARGET, Rebuildable, describe, name_class, rebuild, takes_argument
from pointurrl.transforms import DataDescription, Preprocessing
from pointurrl.transforms.traced import Prepared

Batch = dict[str, Tensor]
EncoderLike = Encoder | dict[str, Any] | None
"""An encoder, or the arguments of a `PointEncoder`"""
# The experiment that gives a model each verb.
_VERBS = {"predict": "classify", "predict_proba": "classify", "complete": "complete", "reconstruct": "pretrain"}


class MissingVerbError(InputError, AttributeError):
    """A model was asked for what only another task does."""


class PointModel(Rebuildable, TrainingLoop, EncoderUser):
    """The base of all tasks, and by itself a model that can only `embed`.

    A new task implements `training_step` and `score_batch`, and lists its `scores`. Its constructor's arguments are
    stored in checkpoints without its doing.

    Attributes:
        scores: Each score's direction and unit, by its name. The first is the one that `select=best` goes by.
        labels: What the data must supply: the "classes" of objects, those of "points", "targets", or "auto" for any.
        output: What `pointurrl predict` writes: a "table" from `predict_table`, or "labels" from `predict`.
        reads: Which of the config's `mask`, `objective`, `probe`, `mask_ratios` and `votes` apply to it.
        benchmark: The experiment that scores a checkpoint which does not know its data.
        takes_any_pose: Whether it can learn from objects that share no up axis.
        has_large_tensors: Whether a step's tensors are so large that keeping their memory for the next one pays.
        preprocessing, class_names: Taken from the data, and stored in checkpoints.
        trained_on: Digests of the files and rooms that this model, or one that it started from, has met in training,
            each with whether it was trained on its labels. They are never scored.
        answers: Those of the last scoring pass, where the task gives one for each object and keeps them. A run then
            adds intervals to its scores, and can cross-validate it.
        run_seed: Of the random choices that all ranks share. By default the first rank's `torch.initial_seed()`.
    """

    scores: Mapping[str, Score] = {}
    labels: ClassVar[Literal["auto", "classes", "points", "targets"]] = "auto"
    output: ClassVar[Literal["table", "labels"] | None] = None
    reads: ClassVar[frozenset[str]] = frozenset()
    benchmark: ClassVar[str | None] = None
    min_batch_size: ClassVar[int] = 1
    has_large_tensors: ClassVar[bool] = False
    takes_any_pose: ClassVar[bool] = True
    freeze_encoder = False
    run_seed: int | None = None
    answers: Answers | None = None

    def __init__(
        self,
        encoder: EncoderLike = None,
        lr: float = 1e-3,
        weight_decay: float = 0.05,
        warmup_epochs: float = 10,
        optimizer: OptimizerName = "adamw",
    ) -> None:
        super().__init__(lr, weight_decay, warmup_epochs, optimizer)
        self.encoder = as_encoder(encoder)
        if "encoder" in self._arguments:
            self._arguments["encoder"] = self.encoder
        self.preprocessing = Preprocessing()
        self.class_names: Sequence[str] = ()
        self.trained_on: dict[str, bool] = {}

    if not TYPE_CHECKING:  # Or mypy would take any name for an attribute.

        def __getattr__(self, name: str) -> Any:
            if name in _VERBS:
                raise MissingVerbError(
                    f"A {type(self).__name__} has no {name}; every model has embed. Train one that has, with: "
                    f"pointurrl-train experiment={_VERBS[name]}_folder data.root=FOLDER pretrained=MODEL"
                )
            return super().__getattr__(name)

    # Building it for a dataset.

    @classmethod
    def check_data(cls, data: DataDescription) -> None:
        """Refuse data that this task cannot use. It is called before any file is read."""

    @classmethod
    def derive_arguments(
        cls, data: DataDescription, encoder: Encoder, pretrained: "PointModel | None"
    ) -> dict[str, Any]:
        """Give the constructor's arguments that follow from the data, such as the number of classes."""
        return {}

    @classmethod
    def from_data(
        cls, encoder: Encoder, data: DataDescription, pretrained: "PointModel | None" = None, **arguments: Any
    ) -> Self:
        """Build a model for a dataset. An argument that is None or missing is derived from the data."""
        for name, value in cls.derive_arguments(data, encoder, pretrained).items():
            if takes_argument(cls, name) and arguments.get(name) is None:
                arguments[name] = value
        model = cls(encoder, **arguments)
        if pretrained is not None:
            model.trained_on = dict(pretrained.trained_on)
            model.load_pretrained(pretrained)
        model.use_data(data)
        return model

    def load_pretrained(self, pretrained: "PointModel") -> None:
        """Copy what else fits from the model that the encoder came from."""

    def use_data(self, data: DataDescription) -> None:
        """Take on the preprocessing and the class names of the training data."""
        self.preprocessing = data.preprocessing
        self.class_names = (
            tuple(data.point_class_names if self.labels == "points" else data.class_names) or self.class_names
        )
        self.trained_on |= {key: flag or self.trained_on.get(key, False) for key, flag in data.trained_on.items()}

    def check_trainer(self, precision: str, devices: int) -> None:
        """Refuse a way of training that this model cannot work with."""

    def list_unused_settings(self) -> dict[str, str]:
        """Give the constructor's arguments that have no effect beside the others, each with the reason."""
        return {}

    @property
    def current_data(self) -> DataDescription | None:
        """The description of the data that the trainer has, which in scoring need not be the training data."""
        describe_data = getattr(getattr(self.trainer, "datamodule", None), "describe", None)
        return None if describe_data is None else describe_data()

    def setup(self, stage: str) -> None:
        if stage == "fit":
            if self.current_data is not None:
                self.use_data(self.current_data)
            self.encoder.requires_grad_(not self.freeze_encoder)  # Another model may share it, and have frozen it.
            self.train()  # Lightning keeps the modes it finds, and `pointurrl.load` gives evaluation mode.

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.encoder.train(mode and not self.freeze_encoder)
        return self

    # Scoring and picturing it.

    def check_scorable(self, data: DataDescription) -> None:
        """Refuse data whose labels are not those that this model was trained on."""

    def start_scoring(self) -> None:
        """Prepare a pass over the validation or test split."""

    def score_batch(self, batch: Batch, batch_index: int) -> Mapping[str, Tensor] | None:
        """Give each score of each cloud (B,), to have their means logged. Or keep counts, for `finish_scoring`."""
        raise NotImplementedError(f"{type(self).__name__} must implement score_batch to be validated or tested.")

    def finish_scoring(self, split: str) -> None:
        """Log any further scores of the pass, under `split`, which is "val" or "test"."""

    def calibrate(self, training: Iterable[Batch], held_out: Iterable[Batch]) -> None:
        """After training, fit what needs the final weights, from batches of the training and validation splits."""

    def score_answers(self, answers: Answers, headline_only: bool = False) -> dict[str, float]:
        """Compute the scores of some `answers`: those of `scores`, and unless `headline_only` any for each class."""
        raise NotImplementedError

    def tabulate_answers(self, answers: Answers) -> tuple[list[str], list[list[Any]]]:
        """Give the names of a table's columns, and a row for each of the `answers` with its truth."""
        raise NotImplementedError

    def plot_answers(self, answers: Answers, names: Sequence[str], clouds: Sequence[np.ndarray]) -> list[Plot]:
        """Describe the report's pictures of some `answers`, for objects with these names and points (N, 3)."""
        return []

    def count_scored(self) -> dict[str, int]:
        """Give those counts of the last pass that are too large for the float32 that Lightning logs in."""
        return {}

    def on_validation_epoch_start(self) -> None:
        self._cloud_scores: dict[str, list[Tensor]] = defaultdict(list)
        self.start_scoring()

    def validation_step(self, batch: Batch, batch_index: int) -> None:
        for name, values in (self.score_batch(batch, batch_index) or {}).items():
            self._cloud_scores[name].append(values.detach().float().reshape(-1))

    def on_validation_epoch_end(self) -> None:
        split = "test" if self.trainer.testing else "val"
        for name, values in self._cloud_scores.items():
            self.log(f"{split}/{name}", torch.cat(values).mean(), sync_dist=True)
        self.finish_scoring(split)

    on_test_epoch_start, test_step, on_test_epoch_end = (
        on_validation_epoch_start,
        validation_step,
        on_validation_epoch_end,
    )

    def log_per_class(self, key: str, names: Sequence[str], values: Tensor) -> None:
        """Log `key`/name for each class whose value is not NaN."""
        pairs = zip(names, values.reshape(-1), strict=False)  # torchmetrics squeezes a single class's value.
        self.log_dict({f"{key}/{name}": value for name, value in pairs if not value.isnan()})

    def list_plots(self, examples: Sequence[Example]) -> list[Plot]:
        """Describe the report's pictures of some test clouds. The test split has just been scored."""
        return []

    def get_scored_features(self) -> tuple[np.ndarray, np.ndarray] | None:
        """Give the last pass's features (n, F) and labels (n,) for the report's map, or None to map the embeddings."""
        return None

    def list_tables(self) -> dict[str, list[list[Any]]]:
        """Give the rows of any CSV files for the run's folder, by name."""
        return {}

    # Using and storing it.

    def predict_table(
        self, clouds: Iterable[NormalizedCloud], batch_size: int
    ) -> tuple[list[str], Iterator[list[Any]]]:
        """Give the names of a table's columns, and a row for each cloud. By default those are `forward`'s numbers."""
        rows = (np.ravel(row).tolist() for row in chain.from_iterable(self.map_batches(self, clouds, None, batch_size)))
        first = next(rows)
        return [f"predicted {number + 1}" for number in range(len(first))], chain([first], rows)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint["hyper_parameters"] = describe(self.arguments)
        description = {
            "format_version": FORMAT_VERSION,
            "task": name_class(type(self)),
            "encoder": self.encoder,
            "preprocessing": asdict(self.preprocessing),
            "needs_its_poses": self.needs_its_poses,
            "class_names": self.class_names,
            "trained_on": self.trained_on,
        }
        checkpoint["pointurrl"] = describe(description)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        upgrade_checkpoint(checkpoint)
        description = checkpoint["pointurrl"]
        self.preprocessing = Preprocessing(**description["preprocessing"])
        self.class_names, self.trained_on = tuple(description["class_names"]), description["trained_on"]

    def prepare_export(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        """Give the constructor's arguments and the weights that a safetensors export needs."""
        return self.arguments, self.state_dict()

    def make_example_inputs(self, points: Tensor) -> dict[str, Tensor]:
        """Give the inputs of an ONNX export by name, for some `points` (B, N, 3 + features)."""
        return {"points": points}

    def compute_exported_outputs(self, *inputs: Tensor) -> dict[str, Tensor]:
        """Compute the outputs of an ONNX export by name: those of `forward`, or without one the embeddings."""
        if type(self).forward is PointModel.forward:
            return {"embeddings": self.encoder(*inputs).pooled()}
        return {"predictions": self(*inputs)}

    def compute_raw_outputs(self, prepared: Prepared, *others: Tensor) -> dict[str, Tensor]:
        """Compute an export's outputs for raw points. A task that speaks of single points refers them to those."""
        return self.compute_exported_outputs(prepared.sample, *others)


def as_encoder(encoder: EncoderLike) -> Encoder:
    if isinstance(encoder, Encoder):
        return encoder
    return rebuild({TARGET: name_class(PointEncoder)} | (encoder or {}))
