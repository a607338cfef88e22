"""The pre-norm transformer, shared by encoder and decoder."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def initialize_linear_layers(module: nn.Module, initialize: Callable[[Tensor], object]) -> None:
    for layer in module.modules():
        if isinstance(layer, nn.Linear):
            initialize(layer.weight)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.qkv = nn.Linear(width, 3 * width, bias=False)
        self.proj = nn.Linear(width, width)

    def forward(self, tokens: Tensor, skip: int = 0) -> Tensor:
        """Attend among tokens (B, T, D). The first `skip` are attended to, but give no output."""
        parts = self.qkv(tokens).unflatten(2, (3, self.heads, -1)).unbind(2)
        query, key, value = (part.transpose(1, 2) for part in parts)
        if skip:
            query = query[:, :, skip:]
        if query.is_cpu and query.requires_grad and query.dtype != torch.float32:
            # The CPU's fused kernel has a slow backward pass in half precision.
            mixed = (query * query.shape[-1] ** -0.5 @ key.mT).softmax(dim=-1) @ value
        else:
            mixed = F.scaled_dot_product_attention(query, key, value)
        return self.proj(mixed.transpose(1, 2).flatten(2))


class Block(nn.Module):
    def __init__(self, width: int, heads: int, drop_path: float, expansion: int = 4) -> None:
        super().__init__()
        self.drop_path = drop_path
        self.norm1 = nn.LayerNorm(width)
        self.attn = Attention(width, heads)
        self.norm2 = nn.LayerNorm(width)
        self.fc1 = nn.Linear(width, expansion * width)
        self.fc2 = nn.Linear(expansion * width, width)

    def forward(self, tokens: Tensor, skip: int = 0) -> Tensor:
        """Transform tokens (B, T, D), and give all but the first `skip`."""
        tokens = self._add(tokens, self.attend, skip)
        return self._add(tokens, self.feed_forward, 0)

    def attend(self, tokens: Tensor, skip: int) -> Tensor:
        return self.attn(self.norm1(tokens), skip)

    def feed_forward(self, tokens: Tensor, skip: int) -> Tensor:
        return self.fc2(F.gelu(self.fc1(self.norm2(tokens))))

    def _add(self, tokens: Tensor, branch: Callable[[Tensor, int], Tensor], skip: int) -> Tensor:
        """Add a branch to its input, with stochastic depth per cloud."""
        residual, keep = tokens[:, skip:] if skip else tokens, 1 - self.drop_path
        if not self.training or keep == 1:
            return residual + branch(tokens, skip)
        # Dropped clouds are computed too: leaving them out multiplies the shapes, and a CPU's memory grows with those.
        kept = tokens.new_empty(tokens.shape[0], 1, 1).bernoulli_(keep)
        return torch.addcmul(residual, branch(tokens, skip), kept.div_(keep))


def compile_blocks(model: nn.Module, **options: Any) -> None:
    """Compile the branches of every block in `model`. All blocks and all numbers of tokens share a few graphs."""
    for block in model.modules():
        if isinstance(block, Block):
            for name in ("attend", "feed_forward"):
                setattr(block, name, torch.compile(getattr(block, name), dynamic=True, **options))


class Transformer(nn.Module):
    """Blocks with positions added before each, as in Point-MAE, and one final LayerNorm."""

    def __init__(self, width: int, depth: int, heads: int, drop_path: float) -> None:
        super().__init__()
        rates = (drop_path * index / max(1, depth - 1) for index in range(depth))
        self.blocks = nn.ModuleList(Block(width, heads, rate) for rate in rates)
        self.norm = nn.LayerNorm(width)

    def layers(self, tokens: Tensor, positions: Tensor, skip: int = 0) -> Iterator[Tensor]:
        """Give each block's output (B, T, D) before the final norm. The last leaves out the first `skip` tokens."""
        tokens = tokens.to(self.norm.weight.dtype)  # The residual stream keeps full precision under autocast.
        for block in self.blocks:
            tokens = block(tokens + positions, skip if block is self.blocks[-1] else 0)
            yield tokens

    def forward(self, tokens: Tensor, positions: Tensor, skip: int = 0) -> Tensor:
        """Transform tokens with their positions, both (B, T, D), and give all but the first `skip`."""
        for output in self.layers(tokens, positions, skip):
            tokens = output
        return self.norm(tokens)
