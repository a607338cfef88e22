"""Making whole, clean surfaces look scanned."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from pointurrl import ops
from pointurrl.errors import require
from pointurrl.transforms.partial import measure_hidden_depth

_FEWEST_POINTS = 64


@dataclass
class Scanner:
    """Spoils y-up clouds of radius 1 as scanners do. Each kind of damage meets only some of them.

    The kinds are a one-sided view, scan lines, a part cut off, holes, uneven density, few points, noise, a bit of
    floor and stray points.

    Args:
        strength: What the chance of each kind is multiplied by.
    """

    strength: float = 1.0

    def __post_init__(self) -> None:
        require(0 <= self.strength <= 2, "strength", self.strength, "between 0 and 2")

    def scan(self, points: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Scan points (B, N, 3) that are in random order. Repeats take the places of those that are lost.

        Returns:
            The new points, the row (B, N) that each comes from, and whether it is clutter and no part of the object.
        """
        batch, size, _ = points.shape
        ranks = torch.arange(size, device=points.device)

        def draw(low: float, high: float) -> Tensor:
            return points.new_empty(batch, 1).uniform_(low, high)

        def meets(chance: float) -> Tensor:
            return draw(0, 1) < self.strength * chance

        along = (points[:, :, None] * torch.randn_like(points[:, None, :2])).sum(dim=3)
        along = along - along.mean(dim=1, keepdim=True)
        cut, fade = (along * along.square().mean(dim=1, keepdim=True).add(1e-12).rsqrt()).unbind(2)
        is_lost = meets(0.4) & (cut > draw(-0.1, 1.3))
        is_lost |= meets(0.3) & (torch.rand_like(fade) > (-(fade + 1.5) * draw(0.3, 1.1)).exp())
        is_lost |= meets(0.15) & ((points - points[:, :1]).square().sum(dim=2) < draw(0.15, 0.4).square())
        viewpoints = F.normalize(torch.randn_like(points[:, 0]) * points.new_tensor([1, 0.4, 1]), dim=1)
        is_one_sided = meets(0.2)
        is_lost |= is_one_sided & (measure_hidden_depth(points, viewpoints) >= 1)
        is_kept = ~is_lost | (((~is_lost).sum(dim=1, keepdim=True) < _FEWEST_POINTS) & (ranks < _FEWEST_POINTS))

        x, y, z = points.unbind(2)
        floor = y.amin(dim=1, keepdim=True)
        gap = (y.amax(dim=1, keepdim=True) - floor + 0.1) / draw(6, 30)
        y = torch.where(is_one_sided & (draw(0, 1) < 0.5), (y / gap).round() * gap, y)
        is_floor = meets(0.06) & (torch.rand_like(y) < draw(0.03, 0.2))
        points = torch.stack(
            [x * (1 + 0.4 * is_floor), torch.where(is_floor, floor, y), z * (1 + 0.4 * is_floor)], dim=2
        )
        is_stray = meets(0.06) & (ranks >= size // 50) & (ranks < size // 50 + draw(0, size / 200))
        points = points + torch.randn_like(points[:1]) * (meets(0.5) * draw(0, 0.025) + 0.15 * is_stray)[..., None]

        positions = is_kept.cumsum(dim=1)
        counts = torch.where(meets(0.25), positions[:, -1:].minimum(draw(4.4, 6.2).exp().long()), positions[:, -1:])
        kept = ranks.new_zeros(batch, size + 1).scatter_(1, positions * is_kept, ranks.expand(batch, -1))[:, 1:]
        rows = kept.gather(1, ranks % counts)
        return ops.gather(points, rows), rows, (is_floor | is_stray).gather(1, rows)
