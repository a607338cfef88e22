"""Random changes to whole batches, on their device."""

from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

Augmentation = Literal["stretch", "turn", "tumble", "scale", "none"]


def augment(points: Tensor, kind: Augmentation) -> Tensor:
    """Change each cloud of (B, N, 3 + features) in its own way. Features stay as they are.

    "stretch" scales each axis by 2/3 to 3/2 and shifts it by up to 0.2, as Point-MAE does to objects.
    "turn" also turns it about the up axis by any angle, for objects that face any way.
    "tumble" stretches it, then gives it any rotation, for objects that lie any way.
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
    xyz = torch.addcmul(shift, points[..., :3], scale)
    return torch.cat([_tumbled(xyz) if kind == "tumble" else xyz, points[..., 3:]], dim=2)


def flip(points: Tensor) -> Tensor:
    """Give each cloud of (B, N, 3 + features) half a turn about x, y or z, or none."""
    x, y = points.new_empty(2, len(points), 1, 1).bernoulli_() * 2 - 1
    return torch.cat([points[..., :3] * torch.cat([x, y, x * y], dim=2), points[..., 3:]], dim=2)


def _tumbled(xyz: Tensor) -> Tensor:
    """Each cloud of (B, N, 3) turned by a random unit quaternion: all rotations are equally likely."""
    real, axis = F.normalize(xyz.new_empty(len(xyz), 1, 4).normal_(), dim=2).split([1, 3], dim=2)
    return xyz + 2 * torch.linalg.cross(axis, torch.linalg.cross(axis, xyz) + real * xyz)
