"""Random changes to whole batches, on their device."""

from typing import Literal

import torch
from torch import Tensor

Augmentation = Literal["stretch", "scale", "none"]


def augment(points: Tensor, kind: Augmentation) -> Tensor:
    """Change each cloud of (B, N, 3 + features) in its own way. Features stay as they are.

    "stretch" scales each axis by 2/3 to 3/2 and shifts it by up to 0.2, as Point-MAE does to objects.
    "scale" scales the cloud by 0.8 to 1.25 and shifts it by up to 0.1, as it does in segmentation.
    """
    if kind == "none":
        return points
    axes, smallest, largest, reach = (3, 2 / 3, 3 / 2, 0.2) if kind == "stretch" else (1, 0.8, 1.25, 0.1)
    scale = points.new_empty(len(points), 1, axes).uniform_(smallest, largest)
    shift = points.new_empty(len(points), 1, 3).uniform_(-reach, reach)
    return torch.cat([torch.addcmul(shift, points[..., :3], scale), points[..., 3:]], dim=2)
