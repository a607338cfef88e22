"""Random changes to whole batches, on their device."""

from typing import Literal

import torch
from torch import Tensor

Augmentation = Literal["stretch", "turn", "scale", "none"]


def augment(points: Tensor, kind: Augmentation) -> Tensor:
    """Change each cloud of (B, N, 3 + features) in its own way. Features stay as they are.

    "stretch" scales each axis by 2/3 to 3/2 and shifts it by up to 0.2, as Point-MAE does to objects.
    "turn" also turns it about the up axis by any angle, for objects that face any way.
    "scale" scales the cloud by 0.8 to 1.25 and shifts it by up to 0.1, as it does in segmentation.
    """
    if kind == "none":
        return points
    if kind == "turn":
        angle = points.new_empty(len(points), 1, 1).uniform_(0, 2 * torch.pi)
        x, y, z, features = points.tensor_split([1, 2, 3], dim=2)
        points = torch.cat([x * angle.cos() + z * angle.sin(), y, z * angle.cos() - x * angle.sin(), features], dim=2)
    axes, smallest, largest, reach = (1, 0.8, 1.25, 0.1) if kind == "scale" else (3, 2 / 3, 3 / 2, 0.2)
    scale = points.new_empty(len(points), 1, axes).uniform_(smallest, largest)
    shift = points.new_empty(len(points), 1, 3).uniform_(-reach, reach)
    return torch.cat([torch.addcmul(shift, points[..., :3], scale), points[..., 3:]], dim=2)
