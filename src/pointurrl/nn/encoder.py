"""What every encoder is. From points and an optional mask it makes tokens, their positions and one pooled vector."""

import warnings
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from pointurrl import ops
from pointurrl.errors import InputError, require, require_positive
from pointurrl.nn.position import Position
from pointurrl.rebuilding import Rebuildable, takes_argument
from pointurrl.transforms.pose import Pose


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
        is_invariant: Whether no rotation changes its tokens, except as far as `pose` lets it know which way is up.
        sees_whole_scenes: Whether it takes any number of points at a fixed voxel size, and not a sample of an object.
        has_large_tensors: Whether keeping a training step's memory for the next one pays.
        pose: What its inputs share, for an invariant encoder to use. Its model sets it from the preprocessing.
        num_levels: How many times `width` the tokens of `encode_levels` are wide.
    """

    depth, heads, embedder_width, num_levels = 6, 1, 32, 1
    positions: Position = "fourier"
    is_invariant = sees_whole_scenes = has_large_tensors = False
    pose: Pose = "any"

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

    def encode_points(self, points: Tensor, rows: Tensor | None = None, sample: Tensor | None = None) -> Tensor:
        """Give a vector (B, Q, D) for the `rows` (B, Q) of points (B, N, 3 + features), or for all of them.

        By default it is interpolated from the tokens of the three nearest patches, which are cut from any `sample`.
        """
        encoding, queries = (
            self(points if sample is None else sample),
            points if rows is None else ops.gather(points, rows),
        )
        return ops.interpolate(queries[..., :3], encoding.centers, encoding.tokens)

    def encode_with(self, patches: Patches, additions: Tensor) -> Encoding:
        """Encode patches with a vector (B, G, decoder_width) added to each token, as early as the design allows."""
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
        if (size := points.shape[1]) < self.min_points:
            self.warn_if_too_few(size, "Each cloud")
            points = points[:, torch.arange(self.min_points, device=points.device) % size]
        return self.cut_patches(points, random_start, size)

    def cut_patches(self, points: Tensor, random_start: bool, size: int) -> Patches:
        """Do the work of `patchify`, for checked points whose first `size` are no repeats."""
        xyz = points[..., :3]
        start = torch.randint(size, xyz.shape[:1], device=points.device) if random_start else 0
        return self.group(ops.gather(xyz, ops.farthest_point_sample(xyz, self.num_patches, start)), points)

    def group(self, centers: Tensor, points: Tensor) -> Patches:
        """Give each of `centers` (B, G, 3) its nearest `points` (B, N, 3 + features)."""
        patches, indices = ops.group(centers, points[..., :3], self.patch_size)
        if self.num_features:
            patches = torch.cat([patches, ops.gather(points[..., 3:].float(), indices)], dim=-1)
        return Patches(centers.float(), patches)

    @property
    def min_points(self) -> int:
        return max(self.num_patches, self.patch_size)

    @property
    def enough_points(self) -> int:
        """The fewest that it does justice to."""
        return self.min_points

    def warn_if_too_few(self, size: int, name: str) -> None:
        if size < self.enough_points:
            message = (
                f"{name} has {size} points, fewer than the {self.enough_points} needed: it is padded with repeats."
            )
            warnings.warn(message, stacklevel=3)

    @property
    def decoder_width(self) -> int:
        """The width of a decoder for its tokens."""
        return self.width

    @property
    def decoded_width(self) -> int:
        """How many of a token's first channels a decoder reads."""
        return self.width

    def hide_unknown_axes(self, points: Tensor) -> Tensor:
        """Give what a head may see of points (B, N, 3 + features) without undoing the encoder's invariance."""
        return points

    def add_class_token(self) -> None:
        """Add a class token, if the architecture has a place for one."""

    def copy_with(self, **changes: Any) -> Self:
        """Copy this encoder and its weights, with other `num_patches`, `drop_path` or `num_features`."""
        taken = {name: value for name, value in changes.items() if takes_argument(type(self), name)}
        copy = type(self)(**self.arguments | taken)
        added = changes.get("num_features", self.num_features) - self.num_features
        copy.load_state_dict(self.widen_inputs(added) if added else self.state_dict())
        copy.pose = self.pose
        return copy

    def widen_inputs(self, count: int) -> dict[str, Tensor]:
        """Give the weights of this encoder with `count` further features, which at first change nothing."""
        raise InputError(f"A {type(self).__name__} cannot take further features once trained. Match data.features.")
