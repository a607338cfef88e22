"""Predicting a number for each object."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from pointurrl.errors import InputError, require
from pointurrl.io.features import SIZE
from pointurrl.models.base import Batch, EncoderLike, PointModel
from pointurrl.models.inputs import Inputs
from pointurrl.models.object_model import ObjectModel
from pointurrl.models.results import Answers, Plot, Score
from pointurrl.nn import Encoder, classification_head
from pointurrl.transforms import DataDescription, UpAxis


class Regressor(ObjectModel):
    """One number for each cloud, in the unit of the training targets. `options` are those of `PointModel`.

    Args:
        target_name: What the number is called.
        mean, spread: Of the training targets. The head learns them standardised.
        takes_size: Whether the points' last channel is the object's size. Training takes it from the data.
        freeze_encoder: Train only the head.
        dropout: In the head.
    """

    scores = {"mae": Score("min"), "rmse": Score("min"), "r2": Score("max")}  # noqa: RUF012
    labels = "targets"

    def __init__(
        self,
        encoder: EncoderLike = None,
        *,
        target_name: str = "value",
        mean: float = 0.0,
        spread: float = 1.0,
        takes_size: bool = False,
        freeze_encoder: bool = False,
        dropout: float = 0.0,
        **options: Any,
    ) -> None:
        super().__init__(encoder, **options)
        require(0 <= dropout < 1, "dropout", dropout, "at least 0 and below 1")
        self.target_name, self.mean, self.spread, self.freeze_encoder = target_name, mean, spread, freeze_encoder
        self.head = classification_head(2 * self.encoder.width, 1, dropout)
        self.build_size_input(takes_size)

    @classmethod
    def derive_arguments(cls, data: DataDescription, encoder: Encoder, pretrained: PointModel | None) -> dict[str, Any]:
        if data.target_spreads[0] == 0:
            raise InputError(
                f"{data.target_names[0]} is {data.target_means[0]:g} throughout training. Change data.target."
            )
        return {
            "target_name": data.target_names[0],
            "mean": data.target_means[0],
            "spread": data.target_spreads[0],
            "takes_size": SIZE in data.preprocessing.features.names,
        }

    def forward(self, points: Tensor) -> Tensor:
        """Turn preprocessed points (B, N, 3 + features) into standardised predictions (B, 1)."""
        return self.head(self.add_size(self.encoder(points).pooled(), points))

    def get_truth(self, batch: Batch) -> Tensor:
        return batch["targets"][:, 0]

    def finish_outputs(self, outputs: Tensor) -> Tensor:
        return outputs.double() * self.spread + self.mean

    def training_step(self, batch: Batch, batch_index: int) -> Tensor:
        predicted, truth = (
            self(batch["points"])[:, 0].float(),
            ((self.get_truth(batch) - self.mean) / self.spread).float(),
        )
        return self.log_step(F.smooth_l1_loss(predicted, truth), mae=self.spread * (predicted - truth).abs().mean())

    def score_answers(self, answers: Answers, headline_only: bool = False) -> dict[str, float]:
        errors, variance = answers.outputs[:, 0] - answers.truth, answers.truth.var()
        scores = {"mae": abs(errors).mean(), "rmse": np.sqrt((errors**2).mean())}
        return scores | ({"r2": 1 - (errors**2).mean() / variance} if variance else {})

    def tabulate(self, answers: np.ndarray) -> tuple[list[str], list[list[Any]]]:
        return [f"predicted {self.target_name}"], [[float(f"{value:.10g}")] for value in answers[:, 0]]

    def tabulate_answers(self, answers: Answers) -> tuple[list[str], list[list[Any]]]:
        header, rows = self.tabulate(answers.outputs)
        return [*header, f"true {self.target_name}"], [
            [*row, truth] for row, truth in zip(rows, answers.truth.tolist(), strict=True)
        ]

    def plot_answers(self, answers: Answers, names: Sequence[str], clouds: Sequence[np.ndarray]) -> list[Plot]:
        predicted, truth = answers.outputs[:, 0], answers.truth
        worst = (-abs(predicted - truth)).argsort()[:24]
        titles = [f"{names[at]}: {truth[at]:.4g}, predicted {predicted[at]:.4g}" for at in worst]
        return [
            Plot("agreement", "Predicted against true values", "agreement", (truth, predicted, self.target_name)),
            Plot("mistakes", "The largest errors", "thumbnails", ([clouds[at] for at in worst], titles)),
        ]

    def compute_exported_outputs(self, *inputs: Tensor) -> dict[str, Tensor]:
        return {"predictions": self.finish_outputs(self(*inputs))[:, 0].float()}

    def predict(self, inputs: Inputs, *, up: UpAxis | None = None, batch_size: int = 32) -> np.ndarray:
        """Give each cloud's number (B,). The arguments are `embed`'s."""
        return np.concatenate([np.empty(0), *(answers[:, 0] for answers, _ in self._answer(inputs, up, batch_size))])
