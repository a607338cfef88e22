"""Scores, as torchmetrics."""

import torch
from torch import Tensor
from torchmetrics import Metric


class ClassMean(Metric):
    """The mean of one value per cloud, over all clouds and within each class."""

    full_state_update = False
    totals: Tensor
    counts: Tensor

    def __init__(self, num_classes: int) -> None:
        super().__init__()
        self.add_state("totals", torch.zeros(num_classes), dist_reduce_fx="sum")
        self.add_state("counts", torch.zeros(num_classes, dtype=torch.long), dist_reduce_fx="sum")

    def update(self, values: Tensor, labels: Tensor) -> None:
        """Both are (B,)."""
        self.totals.index_add_(0, labels, values.float())
        self.counts.index_add_(0, labels, torch.ones_like(labels))

    def compute(self) -> dict[str, Tensor]:
        """`overall`; `per_class`, NaN for a class without clouds; `class_mean`, over the others; and `count`."""
        per_class, count = self.totals / self.counts, self.counts.sum()
        return {
            "overall": self.totals.sum() / count,
            "per_class": per_class,
            "class_mean": per_class[self.counts > 0].mean(),
            "count": count,
        }
