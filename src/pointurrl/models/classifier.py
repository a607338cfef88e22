"""Object classification."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pointurrl.errors import require, require_choice
from pointurrl.models.base import Batch, EncoderLike, PointModel
from pointurrl.models.inputs import Inputs, NormalizedCloud
from pointurrl.models.metrics import ClassScores
from pointurrl.models.results import PERCENT, Example, Plot
from pointurrl.models.supervised import SupervisedModel
from pointurrl.nn import Encoder, Patches, classification_head
from pointurrl.transforms import DataDescription, UpAxis


class Classifier(SupervisedModel):
    """One label for each cloud. `options` are those of `SupervisedModel`.

    Args:
        pooling: What the head reads beside the patch tokens' maximum: the "class" token, or their "mean".
        patch_share: Of the encoder's patches, those that a training step uses. Fewer are faster, and regularise.
    """

    scores = dict.fromkeys(("accuracy", "mean_accuracy", "voted_accuracy"), PERCENT)
    labels = "classes"
    output = "table"
    reads = frozenset({"votes"})
    benchmark = "classify_modelnet40"
    min_batch_size = 2  # For the head's BatchNorm.

    def __init__(
        self,
        encoder: EncoderLike = None,
        num_classes: int = 40,
        *,
        pooling: Literal["class", "mean"] = "class",
        patch_share: float = 1.0,
        **options: Any,
    ) -> None:
        require(num_classes >= 2, "num_classes", num_classes, "at least 2")
        require_choice("pooling", pooling, ("class", "mean"))
        require(0 < patch_share <= 1, "patch_share", patch_share, "above 0 and at most 1")
        super().__init__(encoder, num_classes, **options)
        self.pooling, self.patch_share = pooling, patch_share
        self.encoder.add_class_token()
        self.head = classification_head(2 * self.encoder.width, num_classes, self.dropout)

    @classmethod
    def derive_arguments(cls, data: DataDescription, encoder: Encoder, pretrained: PointModel | None) -> dict[str, Any]:
        return {"num_classes": len(data.class_names)}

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
        return self.head(self.compute_features(points))

    def training_step(self, batch: Batch, batch_index: int) -> Tensor:
        logits = self(batch["points"]).float()
        loss = F.cross_entropy(logits, batch["labels"], label_smoothing=self.label_smoothing)
        return self.log_loss_and_accuracy(loss, logits, batch["labels"])

    def start_scoring(self) -> None:
        self._scores = ClassScores(self.num_classes).to(self.device)
        self._features: list[Tensor] = []
        self._truths: list[Tensor] = []

    def score_batch(self, batch: Batch, batch_index: int) -> None:
        # Through `forward`, which a subclass may have changed. The hook keeps the head's input for the report's map.
        with self.head.register_forward_pre_hook(lambda _, inputs: self._features.append(inputs[0].float().cpu())):
            self._scores.update(self(batch["points"]).argmax(dim=1), batch["labels"])
        self._truths.append(batch["labels"].cpu())

    def finish_scoring(self, split: str) -> None:
        scores = self._scores.compute()
        self.confusion = scores["confusion"].cpu()
        self.log_dict({f"{split}/{name}": scores[name] for name in ("accuracy", "mean_accuracy")})
        if split == "test":
            self.log("test/num_samples", scores["count"].float())
            self.log_per_class("test/accuracy", self.label_names, scores["recall"])

    def get_scored_features(self) -> tuple[np.ndarray, np.ndarray] | None:
        if len(self._features) != len(self._truths) or sum(map(len, self._truths)) <= 3:
            return None
        return torch.cat(self._features).flatten(1).numpy(), torch.cat(self._truths).numpy()

    def list_plots(self, examples: Sequence[Example]) -> list[Plot]:
        predicted = self.predict([one.cloud for one in examples])
        titles = [f"{one.name}: predicted {self.label_names[at]}" for one, at in zip(examples, predicted, strict=True)]
        shapes = Plot("classification", "Test shapes", "clouds_3d", ([one.cloud.points for one in examples], titles))
        return [shapes, *super().list_plots(examples)]

    def predict_table(
        self, clouds: Iterable[NormalizedCloud], batch_size: int
    ) -> tuple[list[str], Iterator[list[Any]]]:
        names, batches = self.label_names, self.map_batches(self._compute_probabilities, clouds, None, batch_size)
        rows = (
            [names[row.argmax()], max(rounded := row.astype(np.float64).round(6).tolist()), *rounded]
            for row in chain.from_iterable(batches)
        )
        return ["class", "probability", *(f"probability of {name}" for name in names)], rows

    def _compute_probabilities(self, points: Tensor) -> Tensor:
        return self(points).softmax(dim=1)

    def predict_proba(self, inputs: Inputs, *, up: UpAxis | None = None, batch_size: int = 32) -> np.ndarray:
        """Give each cloud's probabilities (B, classes), in the order of `class_names`. The arguments are `embed`'s."""
        nothing = np.empty((0, self.num_classes), np.float32)
        return np.concatenate([nothing, *self.map_batches(self._compute_probabilities, inputs, up, batch_size)])

    def predict(self, inputs: Inputs, *, up: UpAxis | None = None, batch_size: int = 32) -> np.ndarray:
        """Give each cloud's class (B,), as an index into `class_names`."""
        return self.predict_proba(inputs, up=up, batch_size=batch_size).argmax(axis=1)
