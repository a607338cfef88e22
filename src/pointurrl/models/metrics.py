"""Scores, as torchmetrics."""

import torch
from torch import Tensor
from torchmetrics import Metric

from pointurrl import ops

F_SCORE_DISTANCE = 0.01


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
        """Add a batch's values (B,) under their labels (B,)."""
        self.totals.index_add_(0, labels, values.float())
        self.counts.index_add_(0, labels, torch.ones_like(labels))

    def compute(self) -> dict[str, Tensor]:
        """Give the `overall` mean, that `per_class` (NaN without clouds), the `class_mean` and the `count`."""
        per_class, count = self.totals / self.counts, self.counts.sum()
        return {
            "overall": self.totals.sum() / count,
            "per_class": per_class,
            "class_mean": per_class[self.counts > 0].mean(),
            "count": count,
        }


class ClassScores(Metric):
    """Scores of predicted labels, from counts pooled over all items. A true label of -1 is passed over."""

    full_state_update = False
    confusion: Tensor

    def __init__(self, num_classes: int) -> None:
        super().__init__()
        self.add_state("confusion", torch.zeros(num_classes, num_classes, dtype=torch.long), dist_reduce_fx="sum")

    def update(self, predicted: Tensor, truth: Tensor) -> None:
        """Count predicted and true labels of the same shape."""
        # torchmetrics counts through an array (N, C, C) in deterministic mode and on MPS.
        cells = (truth.clamp_min(0) * len(self.confusion) + predicted).flatten()
        self.confusion.view(-1).index_add_(0, cells, (truth >= 0).flatten().long())

    def compute(self) -> dict[str, Tensor]:
        """Give the scores by name. `recall` and `iou` are per class.

        `mean_accuracy` is over the classes that occur; the others' recall is NaN. `miou` is over all classes, and one
        that is neither true nor predicted anywhere scores 0, as in the S3DIS literature.
        """
        hits, true, predicted = self.confusion.diag(), self.confusion.sum(dim=1), self.confusion.sum(dim=0)
        recall, iou = hits / true, hits / (true + predicted - hits).clamp_min(1)
        return {
            "accuracy": hits.sum() / true.sum(),
            "recall": recall,
            "mean_accuracy": recall[true > 0].mean(),
            "iou": iou,
            "miou": iou.mean(),
            "count": true.sum(),
            "confusion": self.confusion.clone(),
        }


def shape_iou(predicted: Tensor, truth: Tensor, own_parts: Tensor) -> Tensor:
    """Compute each shape's mean IoU over its category's parts, (B,). A part that neither side has scores 1.

    Args:
        predicted, truth: Part labels (B, N). A true label of -1 is passed over.
        own_parts: (B, parts), True for the parts of each shape's category.
    """

    def count(labels: Tensor, where: Tensor) -> Tensor:
        return torch.zeros_like(own_parts, dtype=torch.long).scatter_add_(1, labels.clamp_min(0), where.long())

    both = count(truth, predicted == truth)
    either = count(truth, truth >= 0) + count(predicted, truth >= 0) - both
    return (torch.where(either > 0, both / either, 1.0) * own_parts).sum(dim=1) / own_parts.sum(dim=1)


def completion_scores(predicted: Tensor, truth: Tensor) -> dict[str, Tensor]:
    """Compute CD-L2, CD-L1 and the F-score, each (B,), of clouds (B, N, 3). `truth` fills the unit sphere."""
    forth, back = (offsets.norm(dim=2) for offsets in ops.nearest_offsets(predicted, truth))
    precision, recall = ((distances < F_SCORE_DISTANCE).float().mean(dim=1) for distances in (forth, back))
    return {
        "chamfer_l2": forth.square().mean(dim=1) + back.square().mean(dim=1),
        "chamfer_l1": (forth.mean(dim=1) + back.mean(dim=1)) / 2,
        "f_score": 2 * precision * recall / (precision + recall).clamp_min(1e-12),
    }
