"""An encoder that sees no coordinate, so that an object's pose cannot change its result."""

import math
from typing import Any, Self, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pointurrl import ops
from pointurrl.errors import require, require_positive
from pointurrl.nn.encoder import Encoder, Encoding, Patches
from pointurrl.nn.invariants import NUM_PAIR_VALUES, NUM_PATCH_VALUES, compute_invariants, weigh_points
from pointurrl.nn.transformer import Block

_ANCHORS = 32
# FPS first evens a cloud's density out, to this many points for each point of a patch.
_EVENED_PER_PATCH_POINT = 16
_KNOWN_AXES = {"any": (0.0, 0.0, 0.0), "upright": (0.0, 1.0, 0.0), "aligned": (1.0, 1.0, 1.0)}
_MIXED_POSES = ("any",) * 5 + ("upright",) * 3 + ("aligned",) * 2


class StandardizedEncoding(Encoding):
    """An encoding whose pooled vector is standardised, so that a cosine is near 0 for unrelated objects."""

    norm: nn.Module

    def pooled(self) -> Tensor:
        # `max` has a cheaper backward pass than `amax`.
        return self.norm(torch.cat([self.tokens.max(dim=1).values, self.tokens.mean(dim=1)], dim=1).float())


class _RunningNorm(nn.BatchNorm1d):
    """Standardises by running statistics, except in training on a batch large enough to have its own."""

    factors: Tensor

    def __init__(self, factors: Tensor) -> None:
        super().__init__(len(factors), affine=False)
        self.register_buffer("factors", factors, persistent=False)

    def forward(self, values: Tensor) -> Tensor:
        has_own = self.training and len(values) >= 8
        return F.batch_norm(values, self.running_mean, self.running_var, self.factors, training=has_own, momentum=0.03)


class AnchorBlock(Block):
    """A block in which every patch attends to the anchors, with a bias from the geometry of each pair."""

    def transform(self, tokens: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
        """Give the new tokens (B, V, D), and the hidden layer (B, V, 2D) of the feed-forward branch."""
        tokens = self._add(tokens, lambda some, _: self.attend_to_anchors(some, bias), 0)
        hidden = F.gelu(self.fc1(self.norm2(tokens)))
        return self._add(tokens, lambda *_: self.fc2(hidden), 0), hidden

    def attend_to_anchors(self, tokens: Tensor, bias: Tensor) -> Tensor:
        normed, heads = self.norm1(tokens), self.attn.heads
        for_queries, for_anchors = self.attn.qkv.weight.split([tokens.shape[2], 2 * tokens.shape[2]])
        query = F.linear(normed, for_queries).unflatten(2, (heads, -1)).transpose(1, 2)
        key, value = (
            F.linear(normed[:, : bias.shape[3]], for_anchors).unflatten(2, (2, heads, -1)).permute(2, 0, 3, 1, 4)
        )
        mixed = (query * query.shape[3] ** -0.5 @ key.mT + bias).softmax(dim=3) @ value
        return self.attn.proj(mixed.transpose(1, 2).flatten(2))


class InvariantEncoder(Encoder):
    """A transformer over numbers that no rotation changes. As far as its `pose` allows, it also uses shared axes.

    Args:
        width: Of the tokens that it gives. They are widened at the end, where that is cheap.
        depth, heads: Of the transformer.
        embedder_width: Of a pair's vector. The transformer is four times as wide.
        num_patches, patch_size: G and K. No weight depends on them, and the time grows only with G.
        mixes_poses: For training data that is upright and aligned: whatever `pose` is, tell each training cloud at
            random none, one or all of its axes, so that the weights serve every pose.
        detail_weight: Above 0, the middle block's hidden layer joins the tokens, with this weight in the pooled vector.
            It keeps detail that the last block has learned to ignore, which a probe can use.
    """

    is_invariant = has_large_tensors = True

    def __init__(
        self,
        width: int = 384,
        depth: int = 3,
        heads: int = 4,
        embedder_width: int = 32,
        num_patches: int = 96,
        patch_size: int = 32,
        drop_path: float = 0.0,
        num_features: int = 0,
        mixes_poses: bool = False,
        detail_weight: float = 0.0,
    ) -> None:
        super().__init__(width, num_patches, patch_size, drop_path, num_features)
        require_positive(depth=depth, heads=heads, embedder_width=embedder_width)
        self.depth, self.heads, self.embedder_width, self.mixes_poses = depth, heads, embedder_width, mixes_poses
        inner = self.decoder_width
        require(inner % heads == 0, "heads", heads, f"a divisor of four times the embedder_width, {inner}")
        self.lift, self.pair = (
            nn.Linear(NUM_PATCH_VALUES, 2 * inner),
            nn.Linear(NUM_PAIR_VALUES, embedder_width, bias=False),
        )
        nn.init.normal_(self.lift.weight, std=0.1)
        nn.init.uniform_(self.lift.bias, -math.pi, math.pi)
        nn.init.normal_(self.pair.weight, std=0.35)
        self.feature_weights = nn.Parameter(0.05 * torch.randn(2 * inner, num_features)) if num_features else None
        self.to_biases = nn.Linear(embedder_width, depth * heads, bias=False)
        self.embed = nn.Linear(2 * inner + embedder_width, inner)
        rates = (drop_path * index / max(1, depth - 1) for index in range(depth))
        self.blocks = nn.ModuleList(AnchorBlock(inner, heads, rate, expansion=2) for rate in rates)
        self.norm, self.widen = nn.LayerNorm(inner), nn.Linear(inner, width)
        require(0 <= detail_weight <= 1, "detail_weight", detail_weight, "between 0 and 1")
        self.detail_weight, self.width = detail_weight, width + 2 * inner * (detail_weight > 0)
        self.pooled_norm = _RunningNorm(
            F.pad(torch.ones(width), (0, self.width - width), value=detail_weight).repeat(2)
        )

    @property
    def decoded_width(self) -> int:
        return self.widen.out_features

    def copy_with(self, **changes: Any) -> Self:
        """Copy it as any encoder. A `detail_weight` adds channels to one that has none, and else changes nothing."""
        if not (weight := changes.pop("detail_weight", 0)) or self.detail_weight:
            return super().copy_with(**changes)
        wider, weights = type(self)(**self.arguments | {"detail_weight": weight}), self.state_dict()
        for name, start in (("pooled_norm.running_mean", 0), ("pooled_norm.running_var", 1)):
            weights[name] = F.pad(weights[name].view(2, -1), (0, wider.width - self.width), value=start).flatten()
        wider.load_state_dict(weights)
        return wider.copy_with(**changes)

    @property
    def decoder_width(self) -> int:
        return 4 * self.embedder_width

    def widen_inputs(self, count: int) -> dict[str, Tensor]:
        own = self.lift.weight[:, :0] if self.feature_weights is None else self.feature_weights
        return self.state_dict() | {"feature_weights": F.pad(own, (0, count))}

    @property
    def enough_points(self) -> int:
        return min(12, self.min_points)  # It is made for sparse scans too.

    def cut_patches(self, points: Tensor, random_start: bool, size: int) -> Patches:
        xyz = points[..., :3]
        if random_start:
            start = torch.randint(size, xyz.shape[:1], device=xyz.device)
        else:
            start = (xyz - xyz.mean(dim=1, keepdim=True)).square().sum(dim=2).argmax(dim=1)
        count = min(xyz.shape[1], max(self.num_patches, _EVENED_PER_PATCH_POINT * self.patch_size))
        evened = ops.gather(points, ops.farthest_point_sample(xyz, count, start))
        return self.group(evened[:, : self.num_patches, :3], evened)

    def hide_unknown_axes(self, points: Tensor) -> Tensor:
        if self.pose == "aligned":
            return points
        x, y, z = points[..., :3].unbind(2)
        known = y * (self.pose == "upright")
        radial = (x.square() + z.square() + (y - known).square()).sqrt()
        return torch.cat([torch.stack([radial, known, torch.zeros_like(y)], dim=2), points[..., 3:]], dim=2)

    def _choose_axes(self, centers: Tensor) -> Tensor:
        """Give each cloud's known axes (B, 3, 3)."""
        known = centers.new_tensor(_KNOWN_AXES[self.pose]).expand(centers.shape[0], -1)
        if self.training and self.mixes_poses:
            choices = centers.new_tensor([_KNOWN_AXES[pose] for pose in _MIXED_POSES])
            known = choices[torch.randint(len(choices), centers.shape[:1], device=centers.device)]
        return known[:, :, None] * torch.eye(3, device=centers.device)

    def encode(self, patches: Patches) -> Encoding:
        return self._transform(patches, 0)

    def encode_with(self, patches: Patches, additions: Tensor) -> Encoding:
        return self._transform(patches, additions)

    def _transform(self, patches: Patches, additions: Tensor | float) -> Encoding:
        centers = patches.centers
        if centers.shape[1] == 0:
            return Encoding(centers.new_zeros(len(centers), 0, self.width), None, centers)
        with torch.autocast(centers.device.type, enabled=False):
            weights = weigh_points(patches)
            own, pairs = compute_invariants(patches, weights, self._choose_axes(centers), _ANCHORS)
        phases = self.lift(own)
        if (
            self.feature_weights is not None
        ):  # The factor lets weights that start at zero catch up with the trained ones.
            phases = phases + F.linear(8 * (patches.points[..., 3:] * weights).sum(dim=2), self.feature_weights)
        # Channels first, as the values were made and as the biases are needed. `matmul` would copy them to be last.
        pair, to_biases = (layer.weight.expand(centers.shape[0], -1, -1) for layer in (self.pair, self.to_biases))
        sizes, pairs = pairs.shape[2:], pair.bmm(pairs.flatten(2)).relu_()
        biases = to_biases.bmm(pairs).unflatten(2, sizes).split(self.heads, dim=1)
        tokens = (
            self.embed(torch.cat([phases.sin(), 2 * pairs.unflatten(2, sizes).mean(dim=3).mT], dim=2)).float()
            + additions
        )
        details = []
        for at, (block, bias) in enumerate(zip(self.blocks, biases, strict=True)):
            tokens, hidden = cast(AnchorBlock, block).transform(tokens, bias)
            details += [hidden] if self.detail_weight and at == self.depth // 2 else []
        encoding = StandardizedEncoding(
            torch.cat([F.gelu(self.widen(self.norm(tokens))), *details], dim=2), None, centers
        )
        encoding.norm = self.pooled_norm
        return encoding
