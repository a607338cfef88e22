"""The preprocessing of objects in tensor operations alone, so that an exported graph can take raw points."""

from typing import NamedTuple

import torch
from torch import Tensor

from pointurrl import ops
from pointurrl.io.features import COLOR, NORMALS, SIZE
from pointurrl.io.strays import FAR, GAP, OBJECT_SHARE
from pointurrl.io.surface import ORDERING_DIRECTION
from pointurrl.transforms.pose import TO_Y_UP
from pointurrl.transforms.preprocessing import Preprocessing

# The widest steps outwards, at which an object may end and its strays begin.
_GAPS = 4


class Prepared(NamedTuple):
    sample: Tensor
    """(B, num_points, 3 + features), as `preprocess` gives it"""
    points: Tensor
    """(B, N, 3 + features): all the points, in the model's frame"""
    center: Tensor
    scale: Tensor
    rotation: Tensor

    def to_input(self, xyz: Tensor) -> Tensor:
        """Map points (B, M, 3) back from the model's frame."""
        return (xyz.double() @ self.rotation.T * self.scale + self.center).float()


def can_be_traced(steps: Preprocessing) -> bool:
    """Tell whether `prepare` can do these steps. It cannot cut scenes into columns, or find principal axes."""
    return steps.block_size is None and (steps.up_axis != "any" or steps.invariant)


def prepare(raw: Tensor, steps: Preprocessing) -> Prepared:
    """Preprocess finite points (B, N, 3 + features) as they are in their files."""
    xyz = raw[..., :3].double()
    is_kept = _find_kept(xyz)
    count = is_kept.sum(dim=1, keepdim=True)
    mean = (xyz * is_kept[..., None]).sum(dim=1, keepdim=True) / count[..., None]
    radii = (xyz - mean).square().sum(dim=2).sqrt()
    center, scale = mean, (radii * is_kept).amax(dim=1)[:, None, None]
    if not steps.normalize:
        center, scale = torch.zeros_like(center), torch.ones_like(scale)
    rotation = torch.tensor(TO_Y_UP["y" if steps.up_axis == "any" else steps.up_axis])
    xyz = (xyz - center) @ rotation / scale
    points = torch.cat([xyz, _convert_features(raw.double(), steps, rotation, scale)], dim=2).float()

    along = -radii if steps.invariant else (xyz * torch.tensor(ORDERING_DIRECTION)).sum(dim=2)
    slots = torch.arange(most := steps.count_sampled(2**62))
    ranks = torch.where(count >= most, slots * count // most, slots % count)
    sample = ops.gather(points, along.masked_fill(~is_kept, torch.inf).argsort(dim=1).gather(1, ranks))
    return Prepared(ops.gather(sample, steps.subsample(sample[..., :3])), points, center, scale, rotation)


def _find_kept(xyz: Tensor) -> Tensor:
    """Mark the points (B, N) that are no strays, by the rule of `find_object_strays` in a fixed number of steps."""
    ranks = torch.arange(xyz.shape[1])
    size = ranks[-1:] + 1
    inner = size - torch.maximum((OBJECT_SHARE * size.double()).long(), (size // 12).clamp_max(5))
    median = xyz.sort(dim=1).values.index_select(1, size // 2)
    core = ops.gather(xyz, (xyz - median).square().sum(dim=2).argsort(dim=1)) * (ranks < inner)[:, None]
    distances = (xyz - core.sum(dim=1, keepdim=True) / inner).square().sum(dim=2).sqrt()
    ordered, order = distances.sort(dim=1)
    steps, after = ((ordered[:, 1:] / (ordered[:, :-1] + 1e-30)) * (ranks[1:] >= inner)).topk(_GAPS, dim=1)
    radii, beyond = ordered.gather(1, after), ops.gather(xyz, order.gather(1, after + 1))
    gaps = (beyond[:, :, None] - xyz[:, None]).square().sum(dim=3).sqrt()
    gaps = gaps.masked_fill(distances[:, None] > radii[..., None], torch.inf).amin(dim=2)
    return distances <= radii.masked_fill((steps <= FAR) | (gaps <= GAP * radii), torch.inf).amin(dim=1, keepdim=True)


def _convert_features(raw: Tensor, steps: Preprocessing, rotation: Tensor, scale: Tensor) -> Tensor:
    """Do what `Features.convert` does, for clouds (B, N, 3 + F) that have no column for their size."""
    features, parts = steps.features, [raw[..., :0]]
    for name in features.names:
        at = features.locate(name) or 0
        if name == COLOR:
            colors = raw[..., at : at + 3]
            parts.append(torch.where(colors.amax(dim=(1, 2), keepdim=True) > 1, colors / 255, colors) - 0.5)
        elif name == NORMALS:
            parts.append(raw[..., at : at + 3] @ rotation)
        else:
            parts.append(scale.log().expand_as(raw[..., :1]) if name == SIZE else raw[..., at : at + 1])
    values = torch.cat(parts, dim=2)
    return (
        (values - values.new_tensor(features.means)) / values.new_tensor(features.spreads) if features.means else values
    )
