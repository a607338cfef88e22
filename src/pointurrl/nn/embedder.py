"""The PointNet that turns each patch into a token."""

from collections.abc import Sequence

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
        """Turn patches (B, G, K, channels) into tokens (B, G, D)."""
        points = patches.flatten(0, 1)
        if points.shape[0] == 0:
            return patches.new_zeros(*patches.shape[:2], self.project.out_features)
        step = max(1, _CPU_BLOCK // (points.shape[1] * self.mix.out_features))

        def in_blocks(values: Tensor) -> Sequence[Tensor]:
            return values.split(step) if points.is_cpu and not torch.compiler.is_compiling() else [values]

        hidden = F.linear(points, *self.lift_norm(points, self.lift.weight, self.lift.bias)).relu_()
        blocks = in_blocks(hidden)
        pooled = torch.cat([linear_max(block, self.widen) for block in blocks])

        # `mix` sees [pooled, widen(hidden)]. Its first half is a bias per patch. Its second half and `widen` have
        # nothing between them, so they are one layer from the narrow `hidden`.
        for_pooled, for_points = self.mix.weight.chunk(2, dim=1)
        with torch.autocast(points.device.type, enabled=False):
            weight, bias = for_points @ self.widen.weight, for_points @ self.widen.bias + self.mix.bias
        weight, bias = self.mix_norm(hidden, weight, F.linear(pooled, for_pooled, bias))

        tokens = [
            linear_max(F.linear(block, weight).add_(block_bias[:, None]).relu_(), self.project)
            for block, block_bias in zip(blocks, in_blocks(bias), strict=True)
        ]
        return torch.cat(tokens).unflatten(0, patches.shape[:2])
