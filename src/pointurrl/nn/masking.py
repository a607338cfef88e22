"""How many patches are hidden, and which."""

from dataclasses import dataclass
from statistics import NormalDist
from typing import Literal

import torch
from torch import Tensor

from pointurrl import ops
from pointurrl.errors import require, require_choice
from pointurrl.rebuilding import Rebuildable


@dataclass(frozen=True)
class Masking(Rebuildable):
    """One mask ratio per batch and one mask per cloud. The defaults are the paper's.

    Args:
        distribution: Of the ratio, between `low` and `high`.
        mean, std: Of the normal distribution before it is truncated. With `std` 0 the ratio is always `mean`.
        pattern: "random" hides any patches; "block" hides those nearest a random one.
    """

    distribution: Literal["truncated_normal", "uniform"] = "truncated_normal"
    mean: float = 0.55
    std: float = 0.25
    low: float = 0.4
    high: float = 1.0
    pattern: Literal["random", "block"] = "random"

    def __post_init__(self) -> None:
        require_choice("distribution", self.distribution, ("truncated_normal", "uniform"))
        require_choice("pattern", self.pattern, ("random", "block"))
        for name in ("mean", "low", "high"):
            require(0 <= getattr(self, name) <= 1, name, getattr(self, name), "between 0 and 1")
        require(self.low <= self.high, "low", self.low, f"at most the upper bound, {self.high}")
        require(0 <= self.std < float("inf"), "std", self.std, "at least 0")
        if self.distribution == "truncated_normal" and self.std > 0:
            reachable = self.low - 5 * self.std < self.mean < self.high + 5 * self.std
            require(reachable, "mean", self.mean, f"within 5 std of the bounds {self.low} to {self.high}")

    def sample_ratio(self, quantile: float | None = None) -> float:
        """Give the ratio at `quantile`, by default a random one. It stays on the CPU: shapes depend on it."""
        quantile = torch.rand((), dtype=torch.float64).item() if quantile is None else quantile
        if self.distribution == "uniform":
            return self.low + quantile * (self.high - self.low)
        if self.std == 0:
            return self.mean
        normal = NormalDist(self.mean, self.std)
        lower, upper = normal.cdf(self.low), normal.cdf(self.high)
        ratio = normal.inv_cdf(min(max(lower + quantile * (upper - lower), 1e-15), 1 - 1e-15))
        return min(max(ratio, self.low), self.high)

    def split(self, centers: Tensor, num_hidden: int, noise: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Divide the patches at `centers` (B, G, 3) into visible (B, G - M) and hidden (B, M) indices.

        Args:
            noise: (B, G) uniform numbers that decide it; by default, new ones.
        """
        rank = torch.rand(centers.shape[:2], device=centers.device) if noise is None else noise
        if self.pattern == "block":
            rank = (centers - ops.gather(centers, rank.argmin(dim=1, keepdim=True))).square().sum(dim=2)
        order = rank.argsort(dim=1)
        return order[:, num_hidden:], order[:, :num_hidden]


def count_hidden(ratio: float, num_patches: int) -> int:
    """Compute floor(ratio * G), safe from products such as 0.29 * 100 = 28.999..."""
    return int(ratio * num_patches + 1e-9)
