"""Semantic segmentation of scenes, or of objects without a category."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pointurrl.errors import require, require_positive
from pointurrl.io.progress import show_progress
from pointurrl.models.base import Batch, EncoderLike, PointModel
from pointurrl.models.inputs import Inputs, is_single
from pointurrl.models.metrics import ClassScores
from pointurrl.models.results import PERCENT, Example
from pointurrl.models.segmenter import Segmenter, get_scored_points
from pointurrl.nn import Encoder
from pointurrl.transforms import DataDescription, UpAxis, blocks

_BLOCKS_AT_ONCE = 16


class SemanticSegmenter(Segmenter):
    """One class for each point. `options` are those of `SupervisedModel`.

    A scene is labelled in overlapping blocks that vote; an object is labelled whole. `preprocessing` says which.

    Args:
        class_counts: The training points of each class, from which the loss's weights follow.
        balance: A class's weight is (largest count / its count) to this power.
        rounds: How often a scene is covered with blocks.
    """

    scores = dict.fromkeys(("miou", "mean_accuracy", "accuracy"), PERCENT)
    benchmark = "segment_s3dis"
    class_weights: Tensor

    def __init__(
        self,
        encoder: EncoderLike = None,
        num_classes: int = 13,
        *,
        class_counts: Sequence[int] | None = None,
        balance: float = 1 / 3,
        rounds: int = 3,
        **options: Any,
    ) -> None:
        require(num_classes >= 2, "num_classes", num_classes, "at least 2")
        super().__init__(encoder, num_classes, 0, **options)
        require_positive(rounds=rounds)
        require(balance >= 0, "balance", balance, "at least 0")
        counts = torch.ones(num_classes) if class_counts is None else torch.tensor(class_counts, dtype=torch.float32)
        require(len(counts) == num_classes, "class_counts", class_counts, f"{num_classes} numbers")
        self.rounds, self.balance, self.class_counts = rounds, balance, class_counts or [1] * num_classes
        self.register_buffer(
            "class_weights", torch.where(counts > 0, counts.max() / counts, 1) ** balance, persistent=False
        )

    @classmethod
    def derive_arguments(cls, data: DataDescription, encoder: Encoder, pretrained: PointModel | None) -> dict[str, Any]:
        return {"num_classes": len(data.point_class_names), "class_counts": data.point_class_counts or None}

    def forward(self, points: Tensor) -> Tensor:
        """Turn preprocessed blocks or objects (B, N, 3 + features) into logits (B, N, classes)."""
        return self._compute_logits(points, *self._encode(points))

    def training_step(self, batch: Batch, batch_index: int) -> Tensor:
        return self.compute_loss(self(batch["points"]), batch["point_labels"])

    def compute_loss(self, logits: Tensor, truth: Tensor) -> Tensor:
        """Compute and log the loss of logits (B, N, classes) for labels (B, N)."""
        logits, truth = logits.float().flatten(0, 1), truth.flatten()
        # Unlabelled points are passed over. PyTorch's own mean is NaN for a batch that has no others.
        losses = F.cross_entropy(
            logits, truth, self.class_weights, ignore_index=-1, reduction="sum", label_smoothing=self.label_smoothing
        )
        loss = losses / (self.class_weights[truth] * (truth >= 0)).sum().clamp_min(1)
        return self.log_loss_and_accuracy(loss, logits, truth)

    def _label_scene(self, scene: np.ndarray) -> np.ndarray:
        """Find the most voted class (N,) of each point of a scene (N, 3 + features) in the model's frame."""
        assert self.preprocessing.block_size is not None
        order, rng = blocks.sort_room(scene), np.random.default_rng(0)
        room, layout = scene[order], (self.preprocessing.block_size, self.preprocessing.num_points, rng)
        stream: Iterator[tuple[np.ndarray, np.ndarray]] = chain.from_iterable(
            blocks.cover_with_blocks(room, *layout) for _ in range(self.rounds)
        )
        votes = np.zeros((len(room), self.num_classes), dtype=np.uint16)
        stream = show_progress(stream, "Labelling a scene", "block")
        while batch := list(islice(stream, _BLOCKS_AT_ONCE)):
            points = torch.from_numpy(np.stack([blocks.cut_block(room, *block) for block in batch])).to(self.device)
            rows = np.stack([rows for rows, _ in batch])
            np.add.at(votes, (order[rows], self._label(points, points).cpu().numpy()), 1)
        assert votes.any(axis=1).all(), "The blocks must cover the scene."
        return votes.argmax(axis=1)

    def start_scoring(self) -> None:
        self._scores = ClassScores(self.num_classes).to(self.device)

    def score_batch(self, batch: Batch, batch_index: int) -> None:
        queries, truth = get_scored_points(batch)
        if "points" in batch:
            self._scores.update(self._label(batch["points"], queries), truth)
        else:  # One whole room.
            self._scores.update(torch.from_numpy(self._label_scene(queries[0].cpu().numpy())).to(self.device), truth[0])

    def finish_scoring(self, split: str) -> None:
        scores = self._scores.compute()
        self.confusion = scores["confusion"].cpu()
        self.log_dict({f"{split}/{name}": scores[name] for name in ("miou", "mean_accuracy", "accuracy")})
        if split == "test":
            self.log_per_class("test/iou", self.label_names, scores["iou"])

    def count_scored(self) -> dict[str, int]:
        return {} if self.confusion is None else {"num_points": int(self.confusion.sum())}

    def predict_examples(self, examples: Sequence[Example]) -> Any:
        return self.predict([one.cloud for one in examples])

    def predict(self, inputs: Inputs, *, up: UpAxis | None = None) -> np.ndarray | list[np.ndarray]:
        """Give the class of every point, as an index into `class_names`. In an array, a non-finite point's is -1.

        Args:
            inputs: Files, or arrays (N, 3 + features). Scenes are in the unit of the training data, at any offset.

        Returns:
            One array (N,) for a single cloud, and else a list of them.
        """
        results = []
        with self.evaluating():
            for cloud in self.normalize_each(inputs, up):
                if self.preprocessing.block_size is None:
                    labels = self._label_object(cloud)
                else:
                    labels = self._label_scene(cloud.in_model_frame())
                results.append(cloud.label_every_point(labels))
        return results[0] if is_single(inputs) else results
