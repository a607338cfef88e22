"""The paper's encoder: a PointNet for each patch, then a transformer."""

import math
from functools import partial
from typing import Any, Literal, get_args

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pointurrl.errors import require, require_choice, require_positive
from pointurrl.nn.embedder import PatchEmbedder
from pointurrl.nn.encoder import Encoder, Encoding, Patches
from pointurrl.nn.position import Position, position_embedding
from pointurrl.nn.transformer import Transformer, initialize_linear_layers


class PointEncoder(Encoder):
    """Point-MAE's encoder. The defaults are the paper's.

    Args:
        width, depth, heads: Of the transformer.
        embedder_width: Of the embedder's first layer. Its others are two and four times as wide.
        num_patches, patch_size: G and K. No weight depends on them.
        drop_path: Stochastic depth at the last block, rising linearly from 0 at the first.
        class_token: Whether a learned token goes before the patches. Point-MAE pretrains without one.
        num_features: Values per point after x, y and z, such as 3 for colour.
        positions: How centres are embedded.
        init: Whose initial weights the embedder and the positions get. PyTorch's are larger than Point-MAE's.
    """

    num_levels = 3

    def __init__(
        self,
        width: int = 384,
        depth: int = 12,
        heads: int = 6,
        embedder_width: int = 128,
        num_patches: int = 64,
        patch_size: int = 32,
        drop_path: float = 0.1,
        class_token: bool = True,
        num_features: int = 0,
        positions: Position = "mlp",
        init: Literal["point_mae", "pytorch"] = "point_mae",
    ) -> None:
        super().__init__(width, num_patches, patch_size, drop_path, num_features)
        require_positive(depth=depth, heads=heads, embedder_width=embedder_width)
        require(width % heads == 0, "heads", heads, f"a divisor of the width, {width}")
        require_choice("positions", positions, get_args(Position))
        require_choice("init", init, ("point_mae", "pytorch"))
        self.depth, self.heads, self.embedder_width, self.positions = depth, heads, embedder_width, positions

        self.embedder = PatchEmbedder(width, embedder_width, 3 + num_features)
        self.position = position_embedding(positions, width)
        self.transformer = Transformer(width, depth, heads, drop_path)
        initialize_linear_layers(self if init == "point_mae" else self.transformer, partial(nn.init.normal_, std=0.02))
        self.class_token: nn.Parameter | None = None
        if class_token:
            self.add_class_token()

    def add_class_token(self) -> None:
        """Give a new class token to an encoder that has none."""
        if self.class_token is None:
            like = self.transformer.norm.weight
            self.class_token = nn.Parameter(0.02 * torch.randn_like(like))
            self.class_position = nn.Parameter(0.02 * torch.randn_like(like))

    @property
    def arguments(self) -> dict[str, Any]:
        # A head may have given it a class token since it was made.
        is_added = self.class_token is not None and self._arguments.get("class_token") is False
        return super().arguments | ({"class_token": True} if is_added else {})

    def widen_inputs(self, count: int) -> dict[str, Tensor]:
        return self.state_dict() | {"embedder.lift.weight": F.pad(self.embedder.lift.weight, (0, count))}

    def _sequence(self, tokens: Tensor, centers: Tensor) -> tuple[Tensor, Tensor]:
        """Give the transformer's tokens and positions, each (B, T, D), with any class token first."""
        positions = self.position(centers)
        if self.class_token is not None:
            tokens = torch.cat([self.class_token.expand(tokens.shape[0], 1, -1), tokens], dim=1)
            positions = torch.cat([self.class_position.expand(tokens.shape[0], 1, -1), positions], dim=1)
        return tokens, positions

    def encode(self, patches: Patches) -> Encoding:
        return self._transform(self.embedder(patches.points), patches.centers)

    def encode_with(self, patches: Patches, additions: Tensor) -> Encoding:
        if type(self).encode is not PointEncoder.encode:  # A subclass's own encoding must not be bypassed.
            return super().encode_with(patches, additions)
        return self._transform(self.embedder(patches.points) + additions, patches.centers)

    def _transform(self, tokens: Tensor, centers: Tensor) -> Encoding:
        tokens = self.transformer(*self._sequence(tokens, centers))
        if self.class_token is None:
            return Encoding(tokens, None, centers)
        return Encoding(tokens[:, 1:], tokens[:, 0], centers)

    def encode_levels(self, patches: Patches) -> Tensor:
        """Give the patch tokens after a third, two thirds and all of the blocks, each normed: (B, G, 3D)."""
        layers = list(self.transformer.layers(*self._sequence(self.embedder(patches.points), patches.centers)))
        chosen = (layers[math.ceil(third * self.depth / 3) - 1] for third in (1, 2, 3))
        return torch.cat([self.transformer.norm(layer[:, -patches.centers.shape[1] :]) for layer in chosen], dim=2)
