"""Embedding patch centres (..., 3) as vectors (..., D)."""

from typing import Literal

import torch
from torch import Tensor, nn

Position = Literal["mlp", "fourier"]
_GAIN = 0.4  # Positions are added before every block, and must not drown the patches.


class FourierPosition(nn.Module):
    """Through waves of three lengths. Unlike a new MLP, it tells near places apart from the first step."""

    frequencies: Tensor

    def __init__(self, width: int, gain: float = 1.0) -> None:
        super().__init__()
        self.register_buffer("frequencies", torch.tensor([1.5, 3.0, 6.0]), persistent=False)
        self.project = nn.Linear(3 + 18, width)
        self.project.weight.data *= gain

    def forward(self, positions: Tensor) -> Tensor:
        angles = (positions[..., None] * self.frequencies).flatten(-2)
        return self.project(torch.cat([2 * positions, angles.sin(), angles.cos()], dim=-1))


def position_embedding(kind: Position, width: int) -> nn.Module:
    if kind == "fourier":
        embedding = FourierPosition(width, _GAIN)
        embedding.project.bias.data *= _GAIN
        return embedding
    return nn.Sequential(nn.Linear(3, 128), nn.GELU(), nn.Linear(128, width))
