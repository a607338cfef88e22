"""The PointNet that turns each patch into a token."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pointurrl.nn.folded_norm import FoldedBatchNorm
from pointurrl.nn.linear_max import linear_max

# Values of the widest layer held at once on a CPU, so that they stay in its cache.
_CPU_BLOCK = 2**20


class PatchEmbedder(nn.Module):
    """Point-MAE's embedder, with its parameters and its function.

    With C = `hidden_width`, per point: `lift` to C, BatchNorm, ReLU, `widen` to 2C. The patch's maximum is put before
    each point's features. Then `mix` at 4C, BatchNorm, ReLU, `project` to `width`, and the maximum again.
    """

    def __init__(self, width: int, hidden_width: int = 128, channels: int = 3) -> None:
        super().__init__()
        self.lift = nn.Linear(channels, hidden_width)
        self.lift_norm = FoldedBatchNorm(hidden_width)
        self.widen = nn.Linear(hidden_width, 2 * hidden_width)
        self.mix = nn.Linear(4 * hidden_width, 4 * hidden_width)
        self.mix_norm = FoldedBatchNorm(4 * hidden_width)
        self.project = nn.Linear(4 * hidden_width, width)

    def forward(self, patches: Tensor) -> Tensor:
        """(B, G, K, channels) -> (B, G, D)."""
        points = patches.flatten(0, 1)
        if len(points) == 0:
            return patches.new_zeros(*patches.shape[:2], self.project.out_features)
        step = max(1, _CPU_BLOCK // (points.shape[1] * self.mix.out_features)) if points.is_cpu else len(points)

        hidden = F.linear(points, *self.lift_norm(points, self.lift.weight, self.lift.bias)).relu_()
        blocks = hidden.split(step)
        pooled = torch.cat([linear_max(block, self.widen) for block in blocks])

        # `mix` sees [pooled, widen(hidden)]. Its first half is a bias per patch. Its second half and `widen` have
        # nothing between them, so they are one layer from the narrow `hidden`.
        for_pooled, for_points = self.mix.weight.chunk(2, dim=1)
        with torch.autocast(points.device.type, enabled=False):
            weight, bias = for_points @ self.widen.weight, for_points @ self.widen.bias + self.mix.bias
        weight, bias = self.mix_norm(hidden, weight, F.linear(pooled, for_pooled, bias))

        tokens = [
            linear_max(F.linear(block, weight).add_(block_bias[:, None]).relu_(), self.project)
            for block, block_bias in zip(blocks, bias.split(step), strict=True)
        ]
        return torch.cat(tokens).unflatten(0, patches.shape[:2])
