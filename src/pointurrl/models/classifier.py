"""Object classification."""

import math
from collections.abc import Sequence
from itertools import compress
from typing import Any, Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pointurrl.errors import require, require_choice
from pointurrl.io.features import SIZE
from pointurrl.models.base import Batch, EncoderLike, PointModel
from pointurrl.models.inputs import Inputs
from pointurrl.models.object_model import ObjectModel
from pointurrl.models.results import PERCENT, Answers, Example, Plot
from pointurrl.models.supervised import SupervisedModel
from pointurrl.models.trust import fit_temperature, measure_calibration_error
from pointurrl.nn import Encoder, Patches, classification_head
from pointurrl.transforms import DataDescription, UpAxis


class Classifier(SupervisedModel, ObjectModel):
    """One label for each cloud. `options` are those of `SupervisedModel`.

    Args:
        pooling: What the head reads beside the patch tokens' maximum: the "class" token, or their "mean".
        patch_share: Of the encoder's patches, those that a training step uses. Fewer are faster, and regularise.
        takes_size: Whether the points' last channel is the object's size. Training takes it from the data.

    Attributes:
        temperature: What the logits are divided by to give probabilities. A run fits it on its validation split.
    """

    scores = dict.fromkeys(("accuracy", "mean_accuracy", "weighted_f1", "voted_accuracy"), PERCENT)
    labels = "classes"
    reads = frozenset({"votes"})
    benchmark = "classify_modelnet40"
    temperature = 1.0

    def __init__(
        self,
        encoder: EncoderLike = None,
        num_classes: int = 40,
        *,
        pooling: Literal["class", "mean"] = "class",
        patch_share: float = 1.0,
        takes_size: bool = False,
        **options: Any,
    ) -> None:
        require(num_classes >= 2, "num_classes", num_classes, "at least 2")
        require_choice("pooling", pooling, ("class", "mean"))
        require(0 < patch_share <= 1, "patch_share", patch_share, "above 0 and at most 1")
        super().__init__(encoder, num_classes, **options)
        self.pooling, self.patch_share = pooling, patch_share
        self.encoder.add_class_token()
        self.head = classification_head(2 * self.encoder.width, num_classes, self.dropout)
        self.build_size_input(takes_size)

    @classmethod
    def derive_arguments(cls, data: DataDescription, encoder: Encoder, pretrained: PointModel | None) -> dict[str, Any]:
        return {"num_classes": len(data.class_names), "takes_size": SIZE in data.preprocessing.features.names}

    def compute_features(self, points: Tensor) -> Tensor:
        """Turn preprocessed points (B, N, 3 + features) into the head's input (B, 2D)."""
        patches = self.encoder.patchify(points, random_start=self.encoder.training)
        if self.training:  # FPS's first centres are evenly spread too.
            patches = Patches(*(part[:, : math.ceil(self.patch_share * part.shape[1])] for part in patches))
        encoding = self.encoder.encode(patches)
        if self.pooling == "mean":
            return encoding.pooled()
        return torch.cat([encoding.summary(), encoding.tokens.amax(dim=1)], dim=1)

    def forward(self, points: Tensor) -> Tensor:
        """Turn preprocessed points (B, N, 3 + features) into logits (B, classes)."""
        return self.head(self.add_size(self.compute_features(points), points))

    def training_step(self, batch: Batch, batch_index: int) -> Tensor:
        logits = self(batch["points"]).float()
        loss = F.cross_entropy(logits, batch["labels"], label_smoothing=self.label_smoothing)
        return self.log_loss_and_accuracy(loss, logits, batch["labels"])

    def get_truth(self, batch: Batch) -> Tensor:
        return batch["labels"]

    def finish_outputs(self, outputs: Tensor) -> Tensor:
        return (outputs / self.temperature).softmax(dim=1)

    def calibrate_outputs(self, outputs: Tensor, truth: Tensor) -> None:
        self.temperature = fit_temperature(outputs, truth)

    def _count_confusions(self, answers: Answers) -> np.ndarray:
        cells = answers.truth * self.num_classes + answers.outputs.argmax(axis=1)
        return np.bincount(cells, minlength=self.num_classes**2).reshape(self.num_classes, -1)

    def score_answers(self, answers: Answers, headline_only: bool = False) -> dict[str, float]:
        counts = self._count_confusions(answers)
        occurs = (true_counts := counts.sum(axis=1)) > 0
        hits, true, predicted = counts.diagonal()[occurs], true_counts[occurs], counts.sum(axis=0)[occurs]
        recall, f1 = hits / true, 2 * hits / (true + predicted)
        scores = {
            "accuracy": hits.sum() / true.sum(),
            "mean_accuracy": recall.mean(),
            "weighted_f1": f1 @ true / true.sum(),
        }
        if headline_only:
            return scores
        for name, *values in zip(compress(self.label_names, true_counts), recall, f1, strict=True):
            scores[f"accuracy/{name}"], scores[f"f1/{name}"] = values
        return scores | {"calibration_error": measure_calibration_error(answers.outputs, answers.truth)}

    def finish_scoring(self, split: str) -> None:
        super().finish_scoring(split)
        assert self.answers is not None
        self.confusion = torch.from_numpy(self._count_confusions(self.answers))

    def get_scored_features(self) -> tuple[np.ndarray, np.ndarray] | None:
        return None if self.answers is None or len(self._features) <= 3 else (self._features, self.answers.truth)

    def tabulate(self, answers: np.ndarray) -> tuple[list[str], list[list[Any]]]:
        names, rounded = self.label_names, answers.astype(np.float64).round(6).tolist()
        rows = [[names[best], row[best], *row] for best, row in zip(answers.argmax(axis=1), rounded, strict=True)]
        return ["class", "probability", *(f"probability of {name}" for name in names)], rows

    def tabulate_answers(self, answers: Answers) -> tuple[list[str], list[list[Any]]]:
        header, rows = self.tabulate(answers.outputs)
        return [*header, "true class"], [
            [*row, self.label_names[at]] for row, at in zip(rows, answers.truth, strict=True)
        ]

    def plot_answers(self, answers: Answers, names: Sequence[str], clouds: Sequence[np.ndarray]) -> list[Plot]:
        labels, predicted, confidences = self.label_names, answers.outputs.argmax(axis=1), answers.outputs.max(axis=1)
        wrong = [at for at in (-confidences).argsort() if predicted[at] != answers.truth[at]]
        titles = [
            f"{names[at]}: {labels[answers.truth[at]]}, taken for {labels[predicted[at]]} ({confidences[at]:.0%})"
            for at in wrong
        ]
        heading = f"All {len(wrong)} mistakes, the most confident first"
        return [
            Plot("confusion_matrix", "Confusion matrix", "confusion_matrix", (self._count_confusions(answers), labels)),
            Plot("mistakes", heading, "thumbnails", ([clouds[at] for at in wrong], titles)),
        ]

    def list_plots(self, examples: Sequence[Example]) -> list[Plot]:
        predicted = self.predict([one.cloud for one in examples])
        titles = [f"{one.name}: predicted {self.label_names[at]}" for one, at in zip(examples, predicted, strict=True)]
        return [Plot("classification", "Test shapes", "clouds_3d", ([one.cloud.points for one in examples], titles))]

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint["pointurrl"]["temperature"] = self.temperature

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        if self._trainer is None:  # Further training outdates it.
            self.temperature = checkpoint["pointurrl"].get("temperature", 1.0)

    def compute_exported_outputs(self, *inputs: Tensor) -> dict[str, Tensor]:
        return {"logits": self(*inputs) / self.temperature}

    def predict_proba(self, inputs: Inputs, *, up: UpAxis | None = None, batch_size: int = 32) -> np.ndarray:
        """Give each cloud's probabilities (B, classes), in the order of `class_names`. The arguments are `embed`'s."""
        nothing = np.empty((0, self.num_classes), np.float32)
        return np.concatenate([nothing, *(answers for answers, _ in self._answer(inputs, up, batch_size))])

    def predict(self, inputs: Inputs, *, up: UpAxis | None = None, batch_size: int = 32) -> np.ndarray:
        """Give each cloud's class (B,), as an index into `class_names`."""
        return self.predict_proba(inputs, up=up, batch_size=batch_size).argmax(axis=1)
