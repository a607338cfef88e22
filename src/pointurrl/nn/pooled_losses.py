"""Losses on the pooled features, which `embed` gives. Rebuilding patches alone asks nothing of those."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pointurrl import ops

_NUM_SITES = 256
_SHARPNESS = 6.0
_BATCH_SHARE = 0.1
_RIDGE = 0.1


class ShapeField(nn.Module):
    """A linear layer has to tell, from a masked cloud's features, how near the whole cloud comes to fixed sites.

    The sites are a basis point set (Prokudin et al., 2019).
    """

    sites: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("sites", F.normalize(torch.randn(_NUM_SITES, 3)) * torch.rand(_NUM_SITES, 1).sqrt())
        self.to_nearness = nn.Linear(width, _NUM_SITES)

    def nearness(self, xyz: Tensor) -> Tensor:
        """Clouds (B, N, 3) of any scale and offset -> (B, sites): 1 on the surface, and towards 0 away from it."""
        xyz = xyz - xyz.mean(dim=1, keepdim=True)
        xyz = xyz / xyz.norm(dim=2, keepdim=True).amax(dim=1, keepdim=True).clamp_min(1e-12)
        squared, _ = ops.knn(self.sites.expand(len(xyz), -1, -1), xyz, 1)
        return (-_SHARPNESS * squared[..., 0].sqrt()).exp()

    def forward(self, features: Tensor, xyz: Tensor) -> Tensor:
        """The loss of `features` (B, F) for the clouds `xyz` (B, N, 3)."""
        # The constants start the guesses near the targets' own spread and mean.
        return F.mse_loss(0.2 * self.to_nearness(features).float() + 0.3, self.nearness(xyz))


class Redundancy(nn.Module):
    """Minus the log-determinant of the features' correlations, the coding rate of Yu et al. (2020).

    A batch has fewer clouds than features, so it is blended with a running mean of earlier ones.
    """

    correlations: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("correlations", torch.eye(width))

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """The loss of `features` (B, F), least where they are uncorrelated, and the next running mean (F, F)."""
        with torch.autocast(features.device.type, enabled=False):
            standardized = F.layer_norm(features.float().T, features.shape[:1], eps=1e-6)
            blended = self.correlations.lerp(standardized @ standardized.T / len(features), _BATCH_SHARE)
            ridged = blended + _RIDGE * torch.eye(len(blended), device=blended.device)
            log_determinant = 2 * torch.linalg.cholesky_ex(ridged).L.diagonal().log().mean()
        return -log_determinant / _BATCH_SHARE, blended.detach()
