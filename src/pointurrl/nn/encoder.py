"""What every encoder is. From points and an optional mask it makes tokens, their positions and one pooled vector."""

import warnings
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from pointurrl import ops
from pointurrl.errors import InputError, require, require_positive
from pointurrl.nn.position import Position
from pointurrl.rebuilding import Rebuildable, takes_argument


class Patches(NamedTuple):
    centers: Tensor
    """(B, G, 3)"""
    points: Tensor
    """(B, G, K, 3 + features), with coordinates relative to the centre"""

    def select(self, indices: Tensor) -> "Patches":
        """Take the patches at `indices` (B, V)."""
        return Patches(ops.gather(self.centers, indices), ops.gather(self.points, indices))


class Encoding(NamedTuple):
    tokens: Tensor
    """(B, G, D), one for each patch"""
    class_token: Tensor | None
    """(B, D), if the encoder has one"""
    centers: Tensor
    """(B, G, 3), the tokens' positions"""

    def pooled(self) -> Tensor:
        """Pool the tokens into one vector (B, 2D): their maximum and their mean."""
        return torch.cat([self.tokens.amax(dim=1), self.tokens.mean(dim=1)], dim=1)

    def summary(self) -> Tensor:
        """Give one token (B, D) for the whole cloud: the class token, or without one the tokens' mean."""
        return self.tokens.mean(dim=1) if self.class_token is None else self.class_token


class Encoder(Rebuildable, nn.Module):
    """The base of all encoders. A subclass implements `encode`, and then works with every task and objective.

    Args:
        width: D, of a token.
        num_patches, patch_size: G and K.
        drop_path: The rate of stochastic depth, here and in a decoder.
        num_features: Values per point after x, y and z, such as 3 for colour. Training takes it from the data.

    Attributes:
        depth, heads, embedder_width, positions: Decoders and heads take their sizes from these.
        num_levels: How many times `width` the tokens of `encode_levels` are wide.
    """

    depth, heads, embedder_width, num_levels = 6, 1, 32, 1
    positions: Position = "fourier"

    def __init__(
        self, width: int, num_patches: int = 64, patch_size: int = 32, drop_path: float = 0.0, num_features: int = 0
    ) -> None:
        super().__init__()
        require_positive(width=width, patch_size=patch_size)
        require(num_patches >= 2, "num_patches", num_patches, "at least 2")
        require(0 <= drop_path < 1, "drop_path", drop_path, "at least 0 and below 1")
        require(num_features >= 0, "num_features", num_features, "at least 0")
        self.width, self.num_patches, self.patch_size = width, num_patches, patch_size
        self.drop_path, self.num_features = drop_path, num_features

    def encode(self, patches: Patches) -> Encoding:
        """Encode these patches alone. Masked ones are left out before, and cost nothing."""
        raise NotImplementedError

    def encode_levels(self, patches: Patches) -> Tensor:
        """Give the tokens (B, G, num_levels * D) that segmentation reads. By default they are those of `encode`."""
        return self.encode(patches).tokens

    def encode_with(self, patches: Patches, additions: Tensor) -> Encoding:
        """Encode patches with a vector (B, G, D) added to each token, as early as the architecture allows."""
        encoding = self.encode(patches)
        return encoding._replace(tokens=encoding.tokens + additions)

    def forward(self, points: Tensor, mask: Tensor | None = None) -> Encoding:
        """Encode preprocessed points (B, N, 3 + features). FPS starts at random in training, and else from index 0.

        Args:
            mask: (B, G), True for the patches to hide, equally many in each cloud.
        """
        patches = self.patchify(points, random_start=self.training)
        if mask is not None:
            if mask.shape != patches.centers.shape[:2] or len(mask.sum(dim=1).unique()) > 1:
                raise InputError(f"mask must have shape (B, {self.num_patches}), and hide equally many in each cloud.")
            patches = patches.select(mask.logical_not().nonzero()[:, 1].view(len(mask), -1))
        return self.encode(patches)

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

    @property
    def min_points(self) -> int:
        return max(self.num_patches, self.patch_size)

    def warn_if_too_few(self, size: int, name: str) -> None:
        if size < self.min_points:
            message = f"{name} has {size} points, fewer than the {self.min_points} needed: it is padded with repeats."
            warnings.warn(message, stacklevel=3)

    def add_class_token(self) -> None:
        """Add a class token, if the architecture has a place for one."""

    def copy_with(self, **changes: Any) -> Self:
        """Copy this encoder and its weights, with other `num_patches`, `drop_path` or `num_features`."""
        taken = {name: value for name, value in changes.items() if takes_argument(type(self), name)}
        copy = type(self)(**self.arguments | taken)
        added = changes.get("num_features", self.num_features) - self.num_features
        copy.load_state_dict(self.widen_inputs(added) if added else self.state_dict())
        return copy

    def widen_inputs(self, count: int) -> dict[str, Tensor]:
        """Give the weights of this encoder with `count` further features, which at first change nothing."""
        raise InputError(f"A {type(self).__name__} cannot take further features once trained. Match data.features.")
