"""Contrast of two simulated scans of each object."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pointurrl.errors import require, require_positive
from pointurrl.nn import Encoder
from pointurrl.objectives.base import Objective
from pointurrl.objectives.step import Step


class ScanContrast(Objective):
    """The pooled vector of one masked scan must pick out that of another among the batch's (Chen et al., 2020).

    The step must make its views with a scanner, or they differ only in their masks.

    Args:
        spread: The weight of the pooled vectors' coding rate (Yu et al., 2020). It keeps them from shrinking to the
            few directions that the projection reads.
    """

    def __init__(
        self, weight: float = 1.0, temperature: float = 0.1, projection_width: int = 256, spread: float = 1.0
    ) -> None:
        super().__init__(weight)
        require_positive(temperature=temperature, projection_width=projection_width)
        require(spread >= 0, "spread", spread, "at least 0")
        self.temperature, self.projection_width, self.spread = temperature, projection_width, spread

    def build(self, encoder: Encoder) -> None:
        self.head = nn.Linear(2 * encoder.width, self.projection_width, bias=False)

    def forward(self, step: Step) -> dict[str, Tensor]:
        first, second = (F.normalize(self.head(pooled).float(), dim=1) for pooled in (step.pooled, step.second_pooled))
        with torch.autocast(first.device.type, enabled=False):
            logits, own = first @ second.T / self.temperature, torch.arange(len(first), device=first.device)
            loss = (F.cross_entropy(logits, own) + F.cross_entropy(logits.T, own)) / 2
            pooled = torch.cat([step.pooled, step.second_pooled]).float()
            gram = pooled @ pooled.T / len(pooled) + torch.eye(len(pooled), device=pooled.device)
            loss = loss - self.spread * 2 * torch.linalg.cholesky_ex(gram).L.diagonal().log().mean()
        return {"loss": loss, "accuracy": (logits.argmax(dim=1) == own).float().mean()}
