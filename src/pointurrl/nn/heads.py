"""The heads of the downstream tasks, with Point-MAE's layers."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pointurrl import ops


def classification_head(width: int, num_classes: int, dropout: float, hidden_width: int = 256) -> nn.Sequential:
    """Build the layers that turn features (B, width) into logits (B, num_classes)."""
    layers: list[nn.Module] = []
    for inputs in (width, hidden_width):
        layers += [nn.Linear(inputs, hidden_width), nn.BatchNorm1d(hidden_width), nn.ReLU(), nn.Dropout(dropout)]
    return nn.Sequential(*layers, nn.Linear(hidden_width, num_classes))


def _dropout(values: Tensor, rate: float) -> Tensor:
    """Apply dropout. A CPU draws random numbers one by one, so here each 64-bit draw decides four values."""
    if not values.is_cpu or rate == 0:
        return F.dropout(values, rate)
    draws = torch.empty(-(-values.numel() // 4), dtype=torch.int64).random_(-(2**63), None).view(torch.int16)
    kept = draws[: values.numel()].view(values.shape) >= int(rate * 2**16) - 2**15
    return values * kept.to(values.dtype).div_(1 - rate)


class SegmentationHead(nn.Module):
    """Labels any points of a cloud from its patch tokens.

    Per point: [the point, tokens interpolated from the 3 nearest centres] -> `first` -> `second`. Then [that, the
    tokens' maximum and mean, `context`] -> `fuse` -> `refine` -> `to_logits`.
    BatchNorm and ReLU follow all but the last.

    Args:
        unit: The layers are 12, 8, 4 and 2 times as wide. Point-MAE's is 128.
    """

    def __init__(
        self, token_width: int, channels: int, context_width: int, num_classes: int, unit: int, dropout: float
    ) -> None:
        super().__init__()
        self.first, self.first_norm = nn.Linear(channels + token_width, 12 * unit), nn.BatchNorm1d(12 * unit)
        self.second, self.second_norm = nn.Linear(12 * unit, 8 * unit), nn.BatchNorm1d(8 * unit)
        self.fuse = nn.Linear(8 * unit + 2 * token_width + context_width, 4 * unit)
        self.fuse_norm, self.dropout = nn.BatchNorm1d(4 * unit), dropout
        self.refine, self.refine_norm = nn.Linear(4 * unit, 2 * unit), nn.BatchNorm1d(2 * unit)
        self.to_logits = nn.Linear(2 * unit, num_classes)

    def forward(
        self,
        points: Tensor,
        centers: Tensor,
        tokens: Tensor,
        context: Tensor | None = None,
        inputs: Tensor | None = None,
    ) -> Tensor:
        """Give logits (B, N, classes) for points (B, N, channels), from tokens (B, G, token_width) at centres.

        Args:
            inputs: What the layers see of each point, where that is not `points` itself.
        """
        batch, size, channels = points.shape
        # Interpolation is linear, so `first` runs on the G tokens before it, and not on the N points after it.
        for_points, for_tokens = self.first.weight.split([channels, tokens.shape[2]], dim=1)
        hidden = ops.interpolate(points[..., :3], centers, F.linear(tokens, for_tokens, self.first.bias))
        hidden = torch.addmm(
            hidden.flatten(0, 1), (points if inputs is None else inputs).flatten(0, 1).float(), for_points.T
        )
        hidden = self.second_norm(self.second(self.first_norm(hidden).relu_())).relu_()

        # What a cloud's points share goes through `fuse` once.
        shared = torch.cat([tokens.amax(dim=1), tokens.mean(dim=1), *([] if context is None else [context])], dim=1)
        for_points, for_shared = self.fuse.weight.split([hidden.shape[1], shared.shape[1]], dim=1)
        hidden = (
            F.linear(hidden, for_points).view(batch, size, -1) + F.linear(shared, for_shared, self.fuse.bias)[:, None]
        )
        hidden = self.fuse_norm(hidden.flatten(0, 1)).relu_()
        if self.training:
            hidden = _dropout(hidden, self.dropout)
        return self.to_logits(self.refine_norm(self.refine(hidden)).relu_()).view(batch, size, -1)
