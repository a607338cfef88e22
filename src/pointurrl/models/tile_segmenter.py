"""Semantic segmentation of LiDAR tiles and other large scenes, each point once."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pointurrl import ops
from pointurrl.errors import InputError
from pointurrl.io.progress import show_progress
from pointurrl.models.base import Batch
from pointurrl.models.inputs import Inputs, NormalizedCloud, is_single
from pointurrl.models.semantic_segmenter import SemanticSegmenter
from pointurrl.transforms import DataDescription, UpAxis
from pointurrl.transforms.parts import divide_into_parts

_TRAINED_POINTS, _POINTS_AT_ONCE = 4096, 2**14
_SHARE_ROUNDS = 10


class TileSegmenter(SemanticSegmenter):
    """One class for each point of a scene of any size, with a confidence. It takes a `SemanticSegmenter`'s arguments.

    A scene is seen in large parts with a margin, and not in columns that vote.

    Attributes:
        class_offsets: What `calibrate` adds to the logits.
    """

    benchmark = None  # type: ignore[assignment]
    class_offsets: Sequence[float] = (0.0,)

    def build_head(self, context_width: int) -> nn.Module:
        width = self.encoder.width
        return nn.Sequential(
            nn.Linear(width, width), nn.ReLU(), nn.Dropout(self.dropout), nn.Linear(width, self.num_classes)
        )

    @classmethod
    def check_data(cls, data: DataDescription) -> None:
        if data.preprocessing.voxel_size is None:
            raise InputError(f"A {cls.__name__} needs scenes in a folder. Choose data=lidar.")

    def forward(self, points: Tensor, rows: Tensor | None = None) -> Tensor:
        """Turn preprocessed scenes (B, N, 3 + features) into logits (B, Q, classes), for their `rows` (B, Q) or all."""
        return self.head(self.encoder.encode_points(points, rows))

    def make_example_inputs(self, points: Tensor) -> dict[str, Tensor]:
        raise InputError("A scene's voxels cannot be found in an ONNX graph. Export this model as .safetensors.")

    def training_step(self, batch: Batch, batch_index: int) -> Tensor:
        labels = batch["point_labels"]
        # Neighbouring points teach much the same, so a sample of the labelled ones does.
        rows = (torch.rand(labels.shape, device=labels.device) + (labels >= 0)).topk(
            min(_TRAINED_POINTS, labels.shape[1]), sorted=False
        )[1]
        return self.compute_loss(self(batch["points"], rows), ops.gather(labels, rows))

    def calibrate(self, training: Iterable[Batch], held_out: Iterable[Batch]) -> None:
        """Where few points have labels, correct for how common each class is among all (Saerens et al., 2002).

        People label about equally many points of each class, which would make the model take rare ones for common.
        """
        sampled, labelled = [], []
        with self.evaluating():
            for batch in training:
                for points, labels, size in zip(batch["points"], batch["point_labels"], batch["sizes"], strict=True):
                    rows = (labels >= 0).nonzero()[:, 0]
                    logits = self(points[None, :size])[0]
                    sampled.append((logits[::8], labels[:size:8]))
                    labelled.append((logits[rows[:_TRAINED_POINTS]], labels[rows[:_TRAINED_POINTS]]))
        if not sampled or (torch.cat([labels for _, labels in sampled]) >= 0).float().mean() > 0.5:
            return
        counts = torch.tensor(self.class_counts).clamp_min(1) ** (1 - self.balance)
        likelihoods, shares = torch.cat([logits for logits, _ in sampled]) - counts.log(), counts / counts.sum()
        for _ in range(_SHARE_ROUNDS):
            shares = (likelihoods + shares.log()).softmax(dim=1).mean(dim=0).clamp_min(1e-3)
        offsets, (logits, truth) = shares.log() - counts.log(), map(torch.cat, zip(*labelled, strict=True))

        def count_hits(offsets: Tensor) -> Tensor:
            return truth[(logits + offsets).argmax(dim=1) == truth].bincount(minlength=self.num_classes)

        # A model that is still unsure of itself would lose whole classes.
        while (3 * count_hits(offsets) < count_hits(0 * offsets)).any():
            offsets = offsets / 2
        self.class_offsets = offsets.tolist()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint["pointurrl"]["class_offsets"] = list(self.class_offsets)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        if self._trainer is None:  # Further training outdates them.
            self.class_offsets = checkpoint["pointurrl"]["class_offsets"]

    def _label_parts(self, count: int, locate: Callable[[Any], np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """Find the class and the confidence (N,) of `count` points, whose rows `locate` gives in the model's frame."""
        labels, confidences = np.empty(count, np.int16), np.empty(count, np.float32)
        offsets = torch.tensor(self.class_offsets, device=self.device)
        for plan in show_progress(divide_into_parts(count, locate), "Labelling a tile", "part"):
            rows, size = plan()
            points = locate(rows)
            points[:, [0, 2]] -= np.floor(points[0, [0, 2]])  # By whole cells, so that all parts have the same voxels.
            seen = torch.from_numpy(points).to(self.device, torch.float32)[None]
            vectors = self.encoder.encode_points(seen, torch.arange(size, device=self.device)[None])[0]
            best = [F.softmax(self.head(some) + offsets, dim=1).max(dim=1) for some in vectors.split(_POINTS_AT_ONCE)]
            confidences[rows[:size]], labels[rows[:size]] = (
                torch.cat(part).cpu().numpy() for part in zip(*best, strict=True)
            )
        return labels, confidences

    def _label_scene(self, scene: np.ndarray) -> np.ndarray:
        return self._label_parts(len(scene), scene.__getitem__)[0].astype(np.int64)

    def finish_scoring(self, split: str) -> None:
        """Average the IoU over the classes that the scored tiles have: a survey has many rare ones."""
        scores = self._scores.compute()
        self.confusion, ious = scores["confusion"].cpu(), scores["iou"].where(~scores["recall"].isnan(), torch.nan)
        if scores["count"] == 0:
            raise InputError(
                f"The {split} split has no labelled point. Put a labelled file into a folder named {split}."
            )
        self.log_dict(
            {f"{split}/{name}": scores[name] for name in ("mean_accuracy", "accuracy")}
            | {f"{split}/miou": ious.nanmean()}
        )
        if split == "test":
            self.log_per_class("test/iou", self.label_names, ious)

    def predict_with_confidence(self, cloud: NormalizedCloud) -> tuple[np.ndarray, np.ndarray]:
        """Give each point's class (N,) and that class's probability (N,), for what `normalize` gave."""
        with self.evaluating():
            labels, confidences = self._label_parts(
                len(cloud.points), lambda rows: cloud.frame.to_model(cloud.points[rows])
            )
        return cloud.extend_to_input(labels, -1), cloud.extend_to_input(confidences, 0)

    def predict(self, inputs: Inputs, *, up: UpAxis | None = None) -> np.ndarray | list[np.ndarray]:
        results = [self.predict_with_confidence(cloud)[0].astype(np.int64) for cloud in self.normalize_each(inputs, up)]
        return results[0] if is_single(inputs) else results
