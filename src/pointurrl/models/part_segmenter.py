"""Part segmentation of objects of known categories."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pointurrl.errors import InputError, require
from pointurrl.models.base import Batch, EncoderLike, PointModel
from pointurrl.models.inputs import Inputs, is_single
from pointurrl.models.metrics import ClassMean, shape_iou
from pointurrl.models.results import PERCENT, Example
from pointurrl.models.segmenter import Segmenter, get_scored_points
from pointurrl.nn import Encoder
from pointurrl.transforms import DataDescription, UpAxis
from pointurrl.transforms.traced import Prepared

_SHAPENETPART = (4, 2, 2, 4, 4, 3, 3, 2, 4, 2, 6, 2, 3, 3, 3, 3)
_CATEGORY_WIDTH = 64


class PartSegmenter(Segmenter):
    """One part for each point, among the parts of the object's category. `options` are those of `SupervisedModel`.

    Args:
        parts_per_category: Parts are numbered through all categories in turn. The default is ShapeNetPart's.

    Attributes:
        class_names: Of the parts.
        category_names: Of the objects.
    """

    scores = dict.fromkeys(("instance_miou", "class_miou"), PERCENT)
    benchmark = "segment_shapenetpart"
    min_batch_size = 2  # For the BatchNorm of the categories.
    own_parts: Tensor

    def __init__(
        self,
        encoder: EncoderLike = None,
        parts_per_category: Sequence[int] = _SHAPENETPART,
        **options: Any,
    ) -> None:
        require(min(parts_per_category, default=0) > 0, "parts_per_category", parts_per_category, "counts above 0")
        super().__init__(encoder, sum(parts_per_category), _CATEGORY_WIDTH, **options)
        self.category = nn.Linear(len(parts_per_category), _CATEGORY_WIDTH, bias=False)
        self.category_norm = nn.BatchNorm1d(_CATEGORY_WIDTH)
        self.category_names: Sequence[str] = [str(index) for index in range(len(parts_per_category))]
        own_parts = torch.block_diag(*(torch.ones(count) for count in parts_per_category)).bool()
        self.register_buffer("own_parts", own_parts, persistent=False)

    @classmethod
    def check_data(cls, data: DataDescription) -> None:
        if not data.part_names:
            raise InputError(f"A {cls.__name__} needs objects with parts, which this dataset lacks. Change data=.")

    @classmethod
    def derive_arguments(cls, data: DataDescription, encoder: Encoder, pretrained: PointModel | None) -> dict[str, Any]:
        return {"parts_per_category": list(map(len, data.part_names.values()))}

    def use_data(self, data: DataDescription) -> None:
        super().use_data(data)
        self.category_names = tuple(data.class_names or self.category_names)

    def make_example_inputs(self, points: Tensor) -> dict[str, Tensor]:
        return {"points": points, "categories": torch.zeros(len(points), dtype=torch.long)}

    def predict_examples(self, examples: Sequence[Example]) -> Any:
        return self.predict([one.cloud for one in examples], [one.label for one in examples])

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint["pointurrl"]["category_names"] = list(map(str, self.category_names))

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        self.category_names = tuple(checkpoint["pointurrl"]["category_names"])

    def _context(self, categories: Tensor) -> Tensor:
        return F.leaky_relu(self.category_norm(self.category.weight.T[categories]), 0.2)

    def forward(self, points: Tensor, categories: Tensor) -> Tensor:
        """Turn preprocessed points (B, N, 3) and category indices (B,) into logits (B, N, parts) of all the parts."""
        return self._compute_logits(points, *self._encode(points), self._context(categories))

    def compute_raw_outputs(self, prepared: Prepared, *others: Tensor) -> dict[str, Tensor]:
        return super().compute_raw_outputs(prepared, self._context(others[0]))

    def training_step(self, batch: Batch, batch_index: int) -> Tensor:
        logits, truth = self(batch["points"], batch["labels"]).float().flatten(0, 1), batch["point_labels"].flatten()
        return self.log_loss_and_accuracy(
            F.cross_entropy(logits, truth, label_smoothing=self.label_smoothing), logits, truth
        )

    def start_scoring(self) -> None:
        self._iou = ClassMean(len(self.own_parts)).to(self.device)

    def score_batch(self, batch: Batch, batch_index: int) -> None:
        (queries, truth), categories = get_scored_points(batch), batch["labels"]
        predicted = self._label(batch["points"], queries, self._context(categories), self.own_parts[categories])
        self._iou.update(shape_iou(predicted, truth, self.own_parts[categories]), categories)

    def finish_scoring(self, split: str) -> None:
        scores = self._iou.compute()
        self.log_dict({f"{split}/instance_miou": scores["overall"], f"{split}/class_miou": scores["class_mean"]})
        if split == "test":
            self.log("test/num_samples", scores["count"].float())
            self.log_per_class("test/miou", self.category_names, scores["per_class"])

    def category_index(self, category: object) -> int:
        names = [name.lower() for name in self.category_names]
        if isinstance(category, str) and category.lower() in names:
            return names.index(category.lower())
        if str(category).isdecimal() and int(str(category)) < len(names):
            return int(str(category))
        if category is None and len(names) == 1:
            return 0
        raise InputError(f"category must be one of {', '.join(self.category_names)} or its index, got {category!r}.")

    def predict(
        self, inputs: Inputs, category: str | int | Sequence[str | int] | None = None, *, up: UpAxis | None = None
    ) -> np.ndarray | list[np.ndarray]:
        """Give the part of every point, as an index into `class_names`. In an array, a non-finite point's is -1.

        Args:
            category: A name or index for all inputs, or one for each.

        Returns:
            One array (N,) for a single cloud, and else a list of them.
        """
        listed = np.array(category, dtype=object)
        results: list[np.ndarray] = []
        with self.evaluating():
            for cloud in self.normalize_each(inputs, up):
                if listed.ndim and len(results) == len(listed):
                    raise InputError(f"There are more inputs than the {len(listed)} categories. Give one for each.")
                index = self.category_index(listed[len(results)] if listed.ndim else category)
                categories = torch.tensor([index], device=self.device)
                labels = self._label_object(cloud, self._context(categories), self.own_parts[categories])
                results.append(cloud.label_every_point(labels))
        if listed.ndim and len(results) < len(listed):
            raise InputError(f"There are {len(listed)} categories for {len(results)} inputs. Give one for each.")
        return results[0] if is_single(inputs) else results
