"""Object classification."""

import math
from collections.abc import Iterator
from typing import Any, Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pointurrl.errors import require, require_choice
from pointurrl.models.base import Batch
from pointurrl.models.inputs import Inputs
from pointurrl.models.metrics import ClassScores
from pointurrl.models.supervised import SupervisedModel
from pointurrl.nn import Patches, PointEncoder, classification_head
from pointurrl.transforms import UpAxis


class Classifier(SupervisedModel):
    """One label for each cloud. `options` are those of `SupervisedModel`.

    Args:
        pooling: What the head reads beside the patch tokens' maximum: the "class" token, or their "mean".
        patch_share: Of the encoder's patches, those that a training step uses. Fewer are faster, and regularise.

    Attributes:
        scored_features, scored_labels: The head's inputs (B, 2D) and the truth, by batch, from the last scoring pass.
    """

    headline = ("accuracy", "max")

    def __init__(
        self,
        encoder: PointEncoder | dict[str, Any] | None = None,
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
        self.scored_features: list[Tensor] = []
        self.scored_labels: list[Tensor] = []
        self._remember(num_classes=num_classes, pooling=pooling, patch_share=patch_share)

    def _features(self, points: Tensor) -> Tensor:
        patches = self.encoder.patchify(points, random_start=self.encoder.training)
        if self.training:  # FPS's first centres are evenly spread too.
            patches = Patches(*(part[:, : math.ceil(self.patch_share * part.shape[1])] for part in patches))
        encoding = self.encoder.encode(patches)
        if self.pooling == "mean":
            return encoding.pooled()
        assert encoding.class_token is not None
        return torch.cat([encoding.class_token, encoding.tokens.amax(dim=1)], dim=1)

    def forward(self, points: Tensor) -> Tensor:
        """Preprocessed points (B, N, 3) -> logits (B, classes)."""
        return self.head(self._features(points))

    def training_step(self, batch: Batch, batch_index: int) -> Tensor:
        logits = self(batch["points"]).float()
        loss = F.cross_entropy(logits, batch["labels"], label_smoothing=self.label_smoothing)
        return self._log_training(loss, logits, batch["labels"])

    def _start_scoring(self) -> None:
        self._scores = ClassScores(self.num_classes).to(self.device)
        self.scored_features, self.scored_labels = [], []

    def _score(self, batch: Batch, batch_index: int) -> None:
        features = self._features(batch["points"])
        self._scores.update(self.head(features).argmax(dim=1), batch["labels"])
        self.scored_features.append(features.float().cpu())
        self.scored_labels.append(batch["labels"].cpu())

    def _finish_scoring(self, split: str) -> None:
        scores = self._scores.compute()
        self.confusion = scores["confusion"].cpu()
        self.log_dict({f"{split}/{name}": scores[name] for name in ("accuracy", "mean_accuracy")})
        if split == "test":
            self.log("test/num_samples", scores["count"].float())
            self._log_per_class("test/accuracy", self.label_names, scores["recall"])

    def predict_proba(self, inputs: Inputs, *, up: UpAxis | None = None, batch_size: int = 32) -> np.ndarray:
        """Each cloud's probabilities (B, classes), in the order of `class_names`. The arguments are `embed`'s."""
        nothing = np.empty((0, self.num_classes), np.float32)
        return np.concatenate([nothing, *self.predict_proba_batches(inputs, up=up, batch_size=batch_size)])

    def predict_proba_batches(
        self, inputs: Inputs, *, up: UpAxis | None = None, batch_size: int = 32
    ) -> Iterator[np.ndarray]:
        """What `predict_proba` gives, a batch at a time."""
        return self._each_batch(lambda points: self(points).softmax(dim=1), inputs, up, batch_size)

    def predict(self, inputs: Inputs, *, up: UpAxis | None = None, batch_size: int = 32) -> np.ndarray:
        """Each cloud's class (B,), as an index into `class_names`."""
        return self.predict_proba(inputs, up=up, batch_size=batch_size).argmax(axis=1)
