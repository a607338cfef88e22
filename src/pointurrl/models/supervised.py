"""What the tasks with labels share."""

from collections.abc import Sequence
from typing import Any, Literal, Self

from torch import Tensor

from pointurrl.errors import InputError, require
from pointurrl.models.base import PointModel
from pointurrl.nn import PointEncoder


class SupervisedModel(PointModel):
    """An encoder with a head.

    Args:
        freeze_encoder: Train only the head, and keep the encoder in evaluation mode.
        dropout: In the head.
    """

    needs_its_poses = True

    def __init__(
        self,
        encoder: PointEncoder | dict[str, Any] | None,
        num_classes: int,
        *,
        freeze_encoder: bool = False,
        dropout: float = 0.5,
        label_smoothing: float = 0.0,
        lr: float = 1e-3,
        weight_decay: float = 0.05,
        warmup_epochs: float = 10,
        optimizer: Literal["adamw", "muon"] = "adamw",
    ) -> None:
        super().__init__(encoder, lr, weight_decay, warmup_epochs, optimizer)
        for name, value in {"dropout": dropout, "label_smoothing": label_smoothing}.items():
            require(0 <= value < 1, name, value, "at least 0 and below 1")
        self.num_classes, self.freeze_encoder = num_classes, freeze_encoder
        self.dropout, self.label_smoothing = dropout, label_smoothing
        self._remember(freeze_encoder=freeze_encoder, dropout=dropout, label_smoothing=label_smoothing)

    def setup(self, stage: str) -> None:
        super().setup(stage)
        self.check_classes(getattr(self.trainer, "datamodule", None))

    def check_classes(self, datamodule: object) -> None:
        names = self.names_in(datamodule)
        if names is not None and (len(names) != self.num_classes or self.class_names not in ((), tuple(names))):
            raise InputError(
                f"The data's {len(names)} classes are not the model's {self.num_classes}. "
                "Choose the model's own dataset, or build a head for this one."
            )

    @property
    def label_names(self) -> Sequence[str]:
        """`class_names`, or the classes' numbers where the training data had no names."""
        return self.class_names or [str(label) for label in range(self.num_classes)]

    def exported_outputs(self, *inputs: Tensor) -> dict[str, Tensor]:
        return {"logits": self(*inputs)}

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.encoder.train(mode and not self.freeze_encoder)
        return self

    def _log_training(self, loss: Tensor, logits: Tensor, truth: Tensor) -> Tensor:
        self._log_step(loss, accuracy=(logits.argmax(dim=-1) == truth).sum() / (truth >= 0).sum().clamp_min(1))
        return loss
