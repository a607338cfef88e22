"""The work of one training step that its objectives share."""

from dataclasses import dataclass
from functools import cached_property

from torch import Tensor

from pointurrl.nn import Encoder, Encoding, Masking, Patches


@dataclass
class Step:
    """A batch with its patches, masks and tokens. Each is computed once, and only if an objective asks for it."""

    encoder: Encoder
    points: Tensor
    """(B, N, 3 + features), already augmented"""
    num_hidden: int
    """M, the number of patches that each mask hides"""
    masking: Masking = Masking()  # noqa: RUF009  It is frozen.

    @cached_property
    def patches(self) -> Patches:
        """All G patches."""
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
        return self.patches.select(self.draw_mask()[0])

    @cached_property
    def second_encoding(self) -> Encoding:
        """Of `second_view`, by the same encoder and with gradients."""
        return self.encoder.encode(self.second_view)
