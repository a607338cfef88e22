"""The work of one training step that its objectives share."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from pointurrl import ops
from pointurrl.nn import Encoder, Encoding, Masking, Patches
from pointurrl.transforms.scanning import Scanner

_STRETCH, _MILD = 0.15, 0.3


@dataclass
class Step:
    """A batch with its patches, masks and tokens. Each is computed once, and only if an objective asks for it."""

    encoder: Encoder
    points: Tensor
    """(B, N, 3 + features), already augmented"""
    num_hidden: int
    """M, the number of patches that each mask hides"""
    masking: Masking = Masking()  # noqa: RUF009  It is frozen.
    scan_strength: float = 0.0
    """Above 0, each view comes from a simulated scan of its own: the first mild, the second of this strength"""

    def _scan(self, points: Tensor, strength: float) -> Patches:
        stretches = points.new_empty(len(points), 1, 3).uniform_(-_STRETCH, _STRETCH).exp()
        stretches[..., 0] *= torch.randn_like(stretches[..., 0]).sign()  # A mirror image is of the same kind.
        xyz, rows, _ = Scanner(strength).scan(points[..., :3] * stretches)
        return self.encoder.patchify(torch.cat([xyz, ops.gather(points[..., 3:], rows)], dim=2), random_start=True)

    @cached_property
    def patches(self) -> Patches:
        """All G patches of the first view."""
        if self.scan_strength:
            return self._scan(self.points, _MILD * self.scan_strength)
        return self.encoder.patchify(self.points, random_start=True)

    def draw_mask(self) -> tuple[Tensor, Tensor]:
        """Draw a new mask, as the indices of the visible patches (B, G - M) and of the hidden ones (B, M)."""
        return self.masking.split(self.patches.centers, self.num_hidden)

    @cached_property
    def mask(self) -> tuple[Tensor, Tensor]:
        """The first view's, as `draw_mask` gives it."""
        return self.draw_mask()

    @cached_property
    def encoding(self) -> Encoding:
        """Of the first view: the patches that `mask` leaves visible."""
        return self.encoder.encode(self.patches.select(self.mask[0]))

    @cached_property
    def pooled(self) -> Tensor:
        """(B, 2D), the first view's pooled vector."""
        return self.encoding.pooled()

    @cached_property
    def second_view(self) -> Patches:
        """The patches that another mask leaves visible."""
        if self.scan_strength:
            patches = self._scan(self.points.flip(1), self.scan_strength)  # Or both would keep the same first points.
            return patches.select(self.masking.split(patches.centers, self.num_hidden)[0])
        return self.patches.select(self.draw_mask()[0])

    @cached_property
    def second_encoding(self) -> Encoding:
        """Of `second_view`, by the same encoder and with gradients."""
        return self.encoder.encode(self.second_view)

    @cached_property
    def second_pooled(self) -> Tensor:
        """(B, 2D), the second view's pooled vector."""
        return self.second_encoding.pooled()
