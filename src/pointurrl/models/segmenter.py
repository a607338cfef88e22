"""What part and scene segmentation share."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pointurrl.models.base import Batch, EncoderLike, as_encoder
from pointurrl.models.inputs import NormalizedCloud
from pointurrl.models.results import Example, Plot
from pointurrl.models.supervised import SupervisedModel
from pointurrl.nn import SegmentationHead
from pointurrl.transforms.traced import Prepared

# Points that the head labels at once. They bound its memory, and on a CPU keep its layers in the cache.
_CPU_POINTS, _GPU_POINTS = 2**13, 2**17


class Segmenter(SupervisedModel):
    """One label for each point. The encoder sees a sample of a cloud, and the head can label all of it.

    Args:
        lr: By default Point-MAE's 2e-4 at its width of 384, times (384 / width)² for a narrower encoder, up to 2e-3.
    """

    labels = "points"
    output = "labels"
    has_large_tensors = True
    _settled = ("lr",)

    def __init__(
        self,
        encoder: EncoderLike,
        num_classes: int,
        context_width: int,
        lr: float | None = None,
        **options: Any,
    ) -> None:
        encoder = as_encoder(encoder)
        lr = min(2e-3, round(2e-4 * max(1, 384 / encoder.width) ** 2, 6)) if lr is None else lr
        super().__init__(encoder, num_classes, lr=lr, **options)
        self.head = self.build_head(context_width)

    def build_head(self, context_width: int) -> nn.Module:
        encoder = self.encoder
        return SegmentationHead(
            encoder.num_levels * encoder.width,
            3 + encoder.num_features,
            context_width,
            self.num_classes,
            encoder.embedder_width,
            self.dropout,
        )

    def predict_examples(self, examples: Sequence[Example]) -> Any:
        """Label the points of each of the report's clouds."""
        raise NotImplementedError

    def list_plots(self, examples: Sequence[Example]) -> list[Plot]:
        clouds, names = [one.cloud.points for one in examples], [one.name for one in examples]
        arguments = (
            clouds,
            self.predict_examples(examples),
            self.label_names,
            names,
            [one.point_labels for one in examples],
        )
        return [Plot("segmentation", "Segmentation", "segmentations_3d", arguments), *super().list_plots(examples)]

    def compute_raw_outputs(self, prepared: Prepared, *others: Tensor) -> dict[str, Tensor]:
        return {"logits": self._compute_logits(prepared.points, *self._encode(prepared.sample), *others)}

    def _encode(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """Give the centres (B, G, 3) and their tokens (B, G, num_levels * D)."""
        patches = self.encoder.patchify(points, random_start=self.training)
        return patches.centers, self.encoder.encode_levels(patches)

    def _compute_logits(self, points: Tensor, centers: Tensor, tokens: Tensor, context: Tensor | None = None) -> Tensor:
        return self.head(points, centers, tokens, context, self.encoder.hide_unknown_axes(points))

    def _label(
        self, points: Tensor, queries: Tensor, context: Tensor | None = None, allowed: Tensor | None = None
    ) -> Tensor:
        """Label the `queries` (B, Q) of the clouds whose samples are `points`, among the `allowed` (B, classes)."""
        encoded, labels = self._encode(points), []
        for some in queries.split(max(1, (_CPU_POINTS if queries.is_cpu else _GPU_POINTS) // len(queries)), dim=1):
            logits = self._compute_logits(some, *encoded, context)
            labels.append(
                (logits if allowed is None else logits.masked_fill(~allowed[:, None], -torch.inf)).argmax(dim=2)
            )
        return torch.cat(labels, dim=1)

    def _label_object(
        self, cloud: NormalizedCloud, context: Tensor | None = None, allowed: Tensor | None = None
    ) -> np.ndarray:
        queries = torch.from_numpy(cloud.in_model_frame()).to(self.device)[None]
        sample, _ = next(self.make_batches(cloud, None, 1))
        return self._label(sample, queries, context, allowed)[0].cpu().numpy()


def get_scored_points(batch: Batch) -> tuple[Tensor, Tensor]:
    """Give the points to score and their labels: all of each cloud where the batch has them, and else its sample."""
    if "all_points" in batch:
        return batch["all_points"], batch["all_point_labels"]
    return batch["points"], batch["point_labels"]
