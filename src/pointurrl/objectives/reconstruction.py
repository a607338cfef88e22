"""Masked patch reconstruction, the paper's sections 3.4 and 3.5."""

from typing import Literal

import torch
from torch import Tensor

from pointurrl import ops
from pointurrl.errors import require, require_choice
from pointurrl.nn import Encoder, PatchDecoder, Patches
from pointurrl.objectives.base import Objective
from pointurrl.objectives.step import Step


class PatchReconstruction(Objective):
    """A decoder predicts the points of the hidden patches from the visible ones, under a Chamfer loss.

    Args:
        decoder_depth: By default a third of the encoder's, and at least 2.
        mask_token: What fills the decoder's hidden slots: the cloud's encoded "class" token, or one "shared" token.
        max_decoded: In training, rebuild at most this many of each cloud's hidden patches.
    """

    _settled = ("decoder_depth",)

    def __init__(
        self,
        weight: float = 1.0,
        decoder_depth: int | None = None,
        mask_token: Literal["class", "shared"] = "class",
        max_decoded: int | None = None,
    ) -> None:
        super().__init__(weight)
        require_choice("mask_token", mask_token, ("class", "shared"))
        require(max_decoded is None or max_decoded > 0, "max_decoded", max_decoded, "at least 1, or null for all")
        self.decoder_depth, self.mask_token, self.max_decoded = decoder_depth, mask_token, max_decoded

    def build(self, encoder: Encoder) -> None:
        if self.mask_token == "class":
            encoder.add_class_token()
        self.decoder = PatchDecoder.for_encoder(encoder, self.decoder_depth, self.mask_token == "shared")
        self.decoder_depth = self.decoder.depth

    def forward(self, step: Step) -> Tensor:
        _, hidden = step.mask
        if self.max_decoded and step.masking.pattern == "block":  # Those come nearest first.
            hidden = hidden.gather(1, torch.rand(hidden.shape, device=hidden.device).argsort(dim=1))
        targets = step.patches.select(hidden[:, : self.max_decoded])
        return patch_chamfer(self.decoder(step.encoding, targets.centers), targets).mean()


def patch_chamfer(predicted: Tensor, targets: Patches) -> Tensor:
    """Compute Eq. 6 for each predicted patch (B, M, K, 3), and average it within each cloud: (B,)."""
    batch, num_hidden = predicted.shape[:2]
    if num_hidden == 0:
        return predicted.new_zeros(batch)
    distances = ops.chamfer_distance(predicted.flatten(0, 1), targets.points[..., :3].flatten(0, 1))
    return distances.view(batch, num_hidden).mean(dim=1)
