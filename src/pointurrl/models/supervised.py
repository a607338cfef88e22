"""What the tasks with classes share."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from pointurrl.errors import InputError, require
from pointurrl.models.base import EncoderLike, PointModel
from pointurrl.models.results import Example, Plot
from pointurrl.transforms import DataDescription


class SupervisedModel(PointModel):
    """An encoder with a head that gives logits. `options` are those of `PointModel`.

    Args:
        freeze_encoder: Train only the head, and keep the encoder in evaluation mode.
        dropout: In the head.

    Attributes:
        confusion: The last scoring pass's counts (true class, predicted class), where the task keeps them.
    """

    needs_its_poses = True
    confusion: Tensor | None = None

    def __init__(
        self,
        encoder: EncoderLike,
        num_classes: int,
        *,
        freeze_encoder: bool = False,
        dropout: float = 0.5,
        label_smoothing: float = 0.0,
        **options: Any,
    ) -> None:
        super().__init__(encoder, **options)
        for name, value in {"dropout": dropout, "label_smoothing": label_smoothing}.items():
            require(0 <= value < 1, name, value, "at least 0 and below 1")
        self.num_classes, self.freeze_encoder = num_classes, freeze_encoder
        self.dropout, self.label_smoothing = dropout, label_smoothing

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if self.current_data is not None:
            self.check_scorable(self.current_data)

    def check_scorable(self, data: DataDescription) -> None:
        names = tuple(data.point_class_names if self.labels == "points" else data.class_names)
        if names and (len(names) != self.num_classes or self.class_names not in ((), names)):
            raise InputError(
                f"The data's {len(names)} classes are not the model's {self.num_classes}. "
                "Choose the model's own dataset, or build a head for this one."
            )

    @property
    def label_names(self) -> Sequence[str]:
        """`class_names`, or the classes' numbers where the training data had no names."""
        return self.class_names or [str(label) for label in range(self.num_classes)]

    def log_loss_and_accuracy(self, loss: Tensor, logits: Tensor, truth: Tensor) -> Tensor:
        return self.log_step(loss, accuracy=(logits.argmax(dim=-1) == truth).sum() / (truth >= 0).sum().clamp_min(1))

    def list_plots(self, examples: Sequence[Example]) -> list[Plot]:
        if self.confusion is None:
            return []
        return [
            Plot("confusion_matrix", "Confusion matrix", "confusion_matrix", (self.confusion.numpy(), self.label_names))
        ]

    def list_tables(self) -> dict[str, list[list[Any]]]:
        if self.confusion is None:
            return {}
        rows = [[name, *row] for name, row in zip(self.label_names, self.confusion.tolist(), strict=True)]
        return {"confusion_matrix": [["true / predicted", *self.label_names], *rows]}

    def compute_exported_outputs(self, *inputs: Tensor) -> dict[str, Tensor]:
        return {"logits": self(*inputs)}
