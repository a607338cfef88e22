"""A new augmentation, in a list with built-in ones.

pointurrl-train --config-dir examples experiment=demo augmentation=mirrored
"""

import torch
from torch import Tensor

from pointurrl.transforms import Augmentation


class Mirror(Augmentation):
    def __init__(self, probability: float = 0.5) -> None:
        self.probability = probability

    def __call__(self, clouds: dict[str, Tensor]) -> dict[str, Tensor]:
        signs = torch.ones_like(clouds["points"][:, :1])  # (B, 1, 3)
        signs[..., 0] -= 2 * (torch.rand_like(signs[..., 0]) < self.probability)
        return clouds | {key: clouds[key] * signs for key in ("points", "normals") if key in clouds}
