"""The encoder: cloud -> patches -> tokens."""

import inspect
import math
import warnings
from functools import partial
from typing import Any, NamedTuple, get_args

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pointurrl import ops
from pointurrl.errors import InputError, require, require_choice, require_positive
from pointurrl.nn.embedder import PatchEmbedder
from pointurrl.nn.position import Position, position_embedding
from pointurrl.nn.transformer import Transformer, initialize_linear_layers


class Patches(NamedTuple):
    centers: Tensor
    """(B, G, 3)"""
    points: Tensor
    """(B, G, K, 3 + features), with coordinates relative to the centre"""

    def select(self, indices: Tensor) -> "Patches":
        """The patches at `indices` (B, V)."""
        return Patches(ops.gather(self.centers, indices), ops.gather(self.points, indices))


class Encoding(NamedTuple):
    tokens: Tensor
    """(B, G, D), after the final norm"""
    class_token: Tensor | None
    """(B, D)"""
    centers: Tensor
    """(B, G, 3)"""

    def pooled(self) -> Tensor:
        """(B, 2D): the maximum and the mean of the patch tokens."""
        return torch.cat([self.tokens.amax(dim=1), self.tokens.mean(dim=1)], dim=1)


class PointEncoder(nn.Module):
    """The backbone of every task. The defaults are the paper's.

    Args:
        width, depth, heads: Of the transformer.
        embedder_width: Of the embedder's first layer. Its others are two and four times as wide.
        num_patches, patch_size: G and K. No weight depends on them.
        drop_path: Stochastic depth at the last block, rising linearly from 0 at the first.
        class_token: Whether a learned token goes before the patches. Point-MAE pretrains without one.
        num_features: Values per point after x, y and z, such as 3 for colour.
        positions: How centres are embedded. With "fourier", they and the embedder start from PyTorch's own, larger
            weights, and not from Point-MAE's.
    """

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
    ) -> None:
        super().__init__()
        require_positive(width=width, depth=depth, heads=heads, embedder_width=embedder_width, patch_size=patch_size)
        require(width % heads == 0, "heads", heads, f"a divisor of the width, {width}")
        require(num_patches >= 2, "num_patches", num_patches, "at least 2")
        require(0 <= drop_path < 1, "drop_path", drop_path, "at least 0 and below 1")
        require(num_features >= 0, "num_features", num_features, "at least 0")
        require_choice("positions", positions, get_args(Position))
        self.width, self.depth, self.heads, self.embedder_width = width, depth, heads, embedder_width
        self.num_patches, self.patch_size, self.drop_path = num_patches, patch_size, drop_path
        self.num_features, self.positions = num_features, positions

        self.embedder = PatchEmbedder(width, embedder_width, 3 + num_features)
        self.position = position_embedding(positions, width)
        self.transformer = Transformer(width, depth, heads, drop_path)
        initialize_linear_layers(self if positions == "mlp" else self.transformer, partial(nn.init.normal_, std=0.02))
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
    def settings(self) -> dict[str, Any]:
        """The constructor's arguments."""
        names = inspect.signature(PointEncoder).parameters
        return {name: getattr(self, name) for name in names} | {"class_token": self.class_token is not None}

    def adapted(self, num_patches: int, drop_path: float, num_features: int) -> "PointEncoder":
        """A copy for another task. Added features start with zero weights, so the copy computes what this one does."""
        if num_features < self.num_features:
            raise InputError(f"The encoder takes {self.num_features} features, such as colour, that the data lacks.")
        changes: dict[str, Any] = {"num_patches": num_patches, "drop_path": drop_path, "num_features": num_features}
        copy, weights = PointEncoder(**self.settings | changes), self.state_dict()
        weights["embedder.lift.weight"] = F.pad(weights["embedder.lift.weight"], (0, num_features - self.num_features))
        copy.load_state_dict(weights)
        return copy

    @property
    def min_points(self) -> int:
        return max(self.num_patches, self.patch_size)

    def warn_if_too_few(self, size: int, name: str) -> None:
        if size < self.min_points:
            message = f"{name} has {size} points, fewer than the {self.min_points} needed: it is padded with repeats."
            warnings.warn(message, stacklevel=3)

    def patchify(self, points: Tensor, random_start: bool = False) -> Patches:
        """Cut (B, N, 3 + features) into patches round centres chosen by FPS, from index 0 or from a random one."""
        if points.ndim != 3 or points.shape[1] == 0 or points.shape[2] != 3 + self.num_features:
            raise InputError(f"points must have shape (B, N, {3 + self.num_features}), got {tuple(points.shape)}.")
        batch, size, _ = points.shape
        if size < self.min_points:
            self.warn_if_too_few(size, "Each cloud")
            points = points[:, torch.arange(self.min_points, device=points.device) % size]
        xyz = points[..., :3]
        start = torch.randint(size, (batch,), device=points.device) if random_start else 0
        centers = ops.gather(xyz, ops.farthest_point_sample(xyz, self.num_patches, start))
        patches, indices = ops.group(centers, xyz, self.patch_size)
        if self.num_features:
            patches = torch.cat([patches, ops.gather(points[..., 3:].float(), indices)], dim=-1)
        return Patches(centers.float(), patches)

    def _sequence(self, tokens: Tensor, centers: Tensor) -> tuple[Tensor, Tensor]:
        """The transformer's tokens and positions, each (B, T, D), with any class token first."""
        positions = self.position(centers)
        if self.class_token is not None:
            tokens = torch.cat([self.class_token.expand(tokens.shape[0], 1, -1), tokens], dim=1)
            positions = torch.cat([self.class_position.expand(tokens.shape[0], 1, -1), positions], dim=1)
        return tokens, positions

    def encode(self, patches: Patches) -> Encoding:
        """Encode these patches alone: masked ones are left out before, and cost nothing."""
        return self.encode_tokens(self.embedder(patches.points), patches.centers)

    def encode_tokens(self, tokens: Tensor, centers: Tensor) -> Encoding:
        """Encode embedded patches (B, G, D). From here on, clouds do not affect each other."""
        tokens = self.transformer(*self._sequence(tokens, centers))
        if self.class_token is None:
            return Encoding(tokens, None, centers)
        return Encoding(tokens[:, 1:], tokens[:, 0], centers)

    def encode_levels(self, patches: Patches) -> Tensor:
        """The patch tokens after a third, two thirds and all of the blocks, each normed: (B, G, 3D)."""
        layers = list(self.transformer.layers(*self._sequence(self.embedder(patches.points), patches.centers)))
        chosen = (layers[math.ceil(third * self.depth / 3) - 1] for third in (1, 2, 3))
        return torch.cat([self.transformer.norm(layer[:, -patches.centers.shape[1] :]) for layer in chosen], dim=2)

    def forward(self, points: Tensor) -> Encoding:
        """(B, N, 3 + features), already preprocessed. FPS starts at random in training and else from index 0."""
        return self.encode(self.patchify(points, random_start=self.training))
