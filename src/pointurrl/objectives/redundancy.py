"""Keeping the pooled features from saying the same thing twice."""

import torch
import torch.nn.functional as F
from torch import Tensor

from pointurrl.nn import Encoder
from pointurrl.objectives.base import Objective, Ranks
from pointurrl.objectives.step import Step

_BATCH_SHARE = 0.1
_RIDGE = 0.1


class Redundancy(Objective):
    """Minus the log-determinant of the pooled features' correlations, the coding rate of Yu et al. (2020).

    A batch has fewer clouds than features, so it is blended with a running mean of earlier ones.
    """

    correlations: Tensor

    def __init__(self, weight: float = 0.003) -> None:
        super().__init__(weight)

    def build(self, encoder: Encoder) -> None:
        self.register_buffer("correlations", torch.eye(2 * encoder.width))

    def forward(self, step: Step) -> dict[str, Tensor]:
        """Compute the loss, which is least where the features are uncorrelated, and the next running mean (F, F)."""
        features = step.pooled
        with torch.autocast(features.device.type, enabled=False):
            standardized = F.layer_norm(features.float().T, features.shape[:1], eps=1e-6)
            blended = self.correlations.lerp(standardized @ standardized.T / len(features), _BATCH_SHARE)
            ridged = blended + _RIDGE * torch.eye(len(blended), device=blended.device)
            log_determinant = 2 * torch.linalg.cholesky_ex(ridged).L.diagonal().log().mean()
        return {"loss": -log_determinant / _BATCH_SHARE, "correlations": blended.detach()}

    def update_state(self, outputs: dict[str, Tensor], ranks: Ranks) -> None:
        self.correlations.copy_(ranks.reduce(outputs["correlations"]))
