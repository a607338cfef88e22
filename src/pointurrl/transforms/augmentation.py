"""Random changes to whole batches, on their device."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pointurrl import ops
from pointurrl.errors import require, require_choice
from pointurrl.transforms.scanning import Scanner

Clouds = dict[str, Tensor]
"""A batch's `points` (B, N, 3), y up, with any `normals` (B, N, 3), `features` (B, N, F) and `point_labels`"""


class Augmentation:
    """The base of all augmentations. A subclass changes each cloud in its own way, and keeps its number of points."""

    def __call__(self, clouds: Clouds) -> Clouds:
        raise NotImplementedError


def rotate_clouds(clouds: Clouds, rotate: Callable[[Tensor], Tensor]) -> Clouds:
    """Apply a rotation of vectors (B, N, 3) to the points and to any normals."""
    return clouds | {key: rotate(clouds[key]) for key in ("points", "normals") if key in clouds}


def keep_first(clouds: Clouds, order: Tensor, shares: Tensor) -> Clouds:
    """Keep each cloud's first points in `order` (B, N), a share (B, 1) of them. Repeats take the places of the rest."""
    size = order.shape[1]
    kept = order.gather(1, torch.arange(size, device=order.device) % (shares * size).ceil().long().clamp_min(1))
    return {key: ops.gather(values, kept) for key, values in clouds.items()}


@dataclass
class Stretch(Augmentation):
    """Scales each axis by its own factor, and shifts the cloud. The defaults are Point-MAE's for objects."""

    smallest: float = 2 / 3
    largest: float = 3 / 2
    shift: float = 0.2
    keep_proportions: bool = False

    def __post_init__(self) -> None:
        require(0 < self.smallest <= self.largest, "smallest", self.smallest, "above 0 and at most largest")
        require(self.shift >= 0, "shift", self.shift, "at least 0")

    def __call__(self, clouds: Clouds) -> Clouds:
        points = clouds["points"]
        scale = points.new_empty(len(points), 1, 1 if self.keep_proportions else 3).uniform_(
            self.smallest, self.largest
        )
        shift = points.new_empty(len(points), 1, 3).uniform_(-self.shift, self.shift)
        normals = {"normals": F.normalize(clouds["normals"] / scale, dim=2)} if "normals" in clouds else {}
        return clouds | normals | {"points": torch.addcmul(shift, points, scale)}


class RotateAboutUp(Augmentation):
    """Turns a cloud about its up axis by any angle, for objects that face any way."""

    def __call__(self, clouds: Clouds) -> Clouds:
        angle = clouds["points"].new_empty(len(clouds["points"]), 1).uniform_(0, 2 * torch.pi)

        def rotate(vectors: Tensor) -> Tensor:
            x, y, z = vectors.unbind(2)
            return torch.stack([x * angle.cos() + z * angle.sin(), y, z * angle.cos() - x * angle.sin()], dim=2)

        return rotate_clouds(clouds, rotate)


class Rotate(Augmentation):
    """Gives a cloud any rotation, for objects that lie any way. A random unit quaternion makes all equally likely."""

    def __call__(self, clouds: Clouds) -> Clouds:
        quaternions = F.normalize(clouds["points"].new_empty(len(clouds["points"]), 1, 4).normal_(), dim=2)
        real, axis = quaternions.split([1, 3], dim=2)
        cross = torch.linalg.cross
        return rotate_clouds(clouds, lambda vectors: vectors + 2 * cross(axis, cross(axis, vectors) + real * vectors))


class Flip(Augmentation):
    """Gives a cloud half a turn about x, y or z, or none."""

    def __call__(self, clouds: Clouds) -> Clouds:
        x, y = clouds["points"].new_empty(2, len(clouds["points"]), 1, 1).bernoulli_() * 2 - 1
        return rotate_clouds(clouds, lambda vectors: vectors * torch.cat([x, y, x * y], dim=2))


@dataclass
class Slope(Augmentation):
    """Puts a scene on a slope of up to `steepest`, and stretches and mirrors its plan. Objects' heights stay."""

    steepest: float = 0.25
    stretch: float = 0.15

    def __call__(self, clouds: Clouds) -> Clouds:
        points = clouds["points"]
        shear = torch.eye(3, device=points.device).repeat(len(points), 1, 1)
        rise, along, across, side = points.new_empty(4, len(points)).uniform_(-1, 1)
        shear[:, 0, 1], shear[:, 0, 0] = self.steepest * rise * rise.abs(), 1 + self.stretch * along
        shear[:, 2, 2] = (1 + self.stretch * across).copysign(side)
        with torch.autocast(points.device.type, enabled=False):
            normals = (
                {"normals": F.normalize(clouds["normals"] @ shear.inverse().mT, dim=2)} if "normals" in clouds else {}
            )
            return clouds | normals | {"points": points @ shear}


@dataclass
class Jitter(Augmentation):
    """Adds Gaussian noise of standard deviation `std` to each point, as a scanner does."""

    std: float = 0.01

    def __post_init__(self) -> None:
        require(self.std >= 0, "std", self.std, "at least 0")

    def __call__(self, clouds: Clouds) -> Clouds:
        return clouds | {"points": clouds["points"] + self.std * torch.randn_like(clouds["points"])}


@dataclass
class PointDropout(Augmentation):
    """Drops a random share of each cloud's points, of at most `max_ratio`."""

    max_ratio: float = 0.5

    def __post_init__(self) -> None:
        require(0 <= self.max_ratio < 1, "max_ratio", self.max_ratio, "at least 0 and below 1")

    def rank_points(self, points: Tensor) -> Tensor:
        """Give each point a value (B, N). Those with the highest are dropped."""
        return torch.rand(points.shape[:2], device=points.device)

    def __call__(self, clouds: Clouds) -> Clouds:
        points = clouds["points"]
        shares = points.new_empty(len(points), 1).uniform_(1 - self.max_ratio, 1)
        return keep_first(clouds, self.rank_points(points).argsort(dim=1), shares)


@dataclass
class Crop(PointDropout):
    """Cuts a random share of each cloud away, of at most `max_ratio`, along a random plane."""

    max_ratio: float = 0.3

    def rank_points(self, points: Tensor) -> Tensor:
        return (points * torch.randn_like(points[:, :1])).sum(dim=2)


class Scan(Scanner, Augmentation):
    """Makes a cloud look scanned: see `Scanner`. Clutter gets no label."""

    def __call__(self, clouds: Clouds) -> Clouds:
        points, rows, is_clutter = self.scan(clouds["points"])
        scanned = {key: ops.gather(values, rows) for key, values in clouds.items() if key != "points"}
        if "point_labels" in scanned:
            scanned["point_labels"] = scanned["point_labels"].masked_fill(is_clutter, -1)
        return scanned | {"points": points}


NAMED: Mapping[str, Sequence[Augmentation]] = {
    "none": (),
    "stretch": (Stretch(),),
    "scale": (Stretch(0.8, 1.25, 0.1, keep_proportions=True),),  # Point-MAE's for segmentation.
    "turn": (RotateAboutUp(), Stretch()),
    "tumble": (Stretch(), Rotate()),
    "survey": (RotateAboutUp(), Slope(), RotateAboutUp()),
    "rotate_about_up": (RotateAboutUp(),),
    "rotate": (Rotate(),),
    "jitter": (Jitter(),),
    "dropout": (PointDropout(),),
    "crop": (Crop(),),
    "scan": (Scan(),),
}
Augmentations = str | Augmentation | Sequence[Any]
"""One of `NAMED`, an `Augmentation`, or a list of those"""


def list_augmentations(chosen: Augmentations) -> list[Augmentation]:
    steps: list[Augmentation] = []
    for item in [chosen] if isinstance(chosen, str | Augmentation) else chosen:
        if not isinstance(item, Augmentation):
            require_choice("augmentation", item, list(NAMED))
        steps += [item] if isinstance(item, Augmentation) else NAMED[item]
    return steps


def augment(
    batch: dict[str, Tensor], steps: Sequence[Augmentation], normals_at: int | None = None
) -> dict[str, Tensor]:
    """Apply `steps` in turn to a batch's "points" (B, N, 3 + features), and to any "point_labels".

    Args:
        normals_at: The channel at which the normals begin, if there are any.
    """
    if not steps:
        return batch
    points = batch["points"]
    clouds = {"points": points[..., :3]} | ({"features": points[..., 3:]} if points.shape[2] > 3 else {})
    clouds |= {} if normals_at is None else {"normals": points[..., normals_at : normals_at + 3]}
    clouds |= {key: batch[key] for key in {"point_labels"} & set(batch)}
    for step in steps:
        clouds = step(clouds)
    points = torch.cat([clouds.pop(key) for key in ("points", "features") if key in clouds], dim=2)
    if normals_at is not None:
        points[..., normals_at : normals_at + 3] = clouds.pop("normals")
    return batch | clouds | {"points": points}
