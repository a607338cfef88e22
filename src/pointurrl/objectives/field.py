"""Predicting the whole shape from the pooled features, of which rebuilding patches asks nothing."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pointurrl import ops
from pointurrl.nn import Encoder
from pointurrl.objectives.base import Objective
from pointurrl.objectives.step import Step

_NUM_SITES = 256
_SHARPNESS = 6.0


class ShapeField(Objective):
    """A linear layer has to tell, from a masked cloud's pooled features, how near the whole cloud comes to fixed sites.

    The sites are a basis point set (Prokudin et al., 2019).
    """

    sites: Tensor

    def build(self, encoder: Encoder) -> None:
        self.register_buffer("sites", F.normalize(torch.randn(_NUM_SITES, 3)) * torch.rand(_NUM_SITES, 1).sqrt())
        self.to_nearness = nn.Linear(2 * encoder.width, _NUM_SITES)

    def compute_nearness(self, xyz: Tensor) -> Tensor:
        """Map clouds (B, N, 3) of any scale and offset to (B, sites): 1 on the surface, and towards 0 away from it."""
        xyz = xyz - xyz.mean(dim=1, keepdim=True)
        xyz = xyz / xyz.norm(dim=2, keepdim=True).amax(dim=1, keepdim=True).clamp_min(1e-12)
        squared, _ = ops.knn(self.sites.expand(len(xyz), -1, -1), xyz, 1)
        return (-_SHARPNESS * squared[..., 0].sqrt()).exp()

    def forward(self, step: Step) -> Tensor:
        # The constants start the guesses near the targets' own spread and mean.
        views = torch.stack([step.pooled, step.second_pooled]) if step.scan_strength else step.pooled
        guesses = 0.2 * self.to_nearness(views).float() + 0.3
        return F.mse_loss(guesses, self.compute_nearness(step.points[..., :3]).expand_as(guesses))
