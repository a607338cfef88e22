"""From a cloud of any size and frame to the points that a model takes."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Literal, get_args

import numpy as np
import torch
from torch import Tensor

from pointurrl import ops
from pointurrl.errors import InputError, require, require_choice, require_positive
from pointurrl.io.cloud import Units
from pointurrl.io.columns import Columns, check_columns
from pointurrl.io.features import COLOR
from pointurrl.io.strays import find_object_strays, find_scene_strays, measure_radii
from pointurrl.io.surface import ORDERING_DIRECTION
from pointurrl.transforms.features import Features
from pointurrl.transforms.frame import Frame
from pointurrl.transforms.parts import VOXELS_PER_UNIT
from pointurrl.transforms.pose import TO_Y_UP, Pose, UpAxis, find_principal_axes

# Up to this many points, argsort is quick enough.
_SMALL_CLOUD = 2**14
# FPS chooses among at most this many times the points it keeps: Point-MAE's 1,024 of 8,192.
_FPS_CANDIDATES = 8
# In training, FPS keeps this many times too many and chance drops the excess: Point-MAE's 1,200 for 1,024.
_FPS_SURPLUS = 1200 / 1024


@dataclass(frozen=True)
class Preprocessing:
    """A model's preprocessing. Its checkpoint stores the one that it was trained with.

    The steps are `fit_frame`, then `sample_indices` on the host, then `subsample` on the device.

    Args:
        normalize: Move the mean point to the origin and the farthest to distance 1.
        sampling: How a larger cloud is reduced: "random" keeps its density, "fps" evens it out.
        up_axis: Of the inputs. They are turned so that it becomes y. "any" says that they share none.
        aligned: Whether the inputs also face the same way. The paper's encoder always takes them to.
        invariant: Whether the encoder is invariant to rotation. The choice of points then is too, and "any" leaves an
            object as it lies. For other encoders, "any" turns it onto its principal axes.
        block_size: Makes the inputs scenes, seen in columns this many metres wide. Scenes keep their scale.
        voxel_size: Makes the scenes tiles, seen whole in voxels this wide. The encoder passes over their strays.
        unit: In metres, that of the training scenes, if they declared one. Files that declare another are converted.
        columns: Those that were chosen in the training tables.
        features: What the model takes for each point after x, y and z.
    """

    num_points: int = 1024
    normalize: bool = True
    sampling: Literal["random", "fps"] = "random"
    up_axis: UpAxis = "y"
    block_size: float | None = None
    unit: float | None = None
    columns: Columns | None = None
    features: Features = field(default_factory=Features)
    aligned: bool = False
    invariant: bool = False
    voxel_size: float | None = None

    def __post_init__(self) -> None:
        require_positive(num_points=self.num_points, block_size=1 if self.block_size is None else self.block_size)
        require_choice("sampling", self.sampling, ("random", "fps"))
        require_choice("up_axis", self.up_axis, get_args(UpAxis))
        require(self.up_axis != "any" or self.block_size is None, "up_axis", "any", "x, y or z for scenes")
        require(self.up_axis != "any" or not self.aligned, "aligned", True, "left out unless an up axis is named")
        object.__setattr__(self, "columns", check_columns(self.columns))
        if isinstance(self.features, dict):  # As a checkpoint stores them.
            object.__setattr__(self, "features", Features(**self.features))

    @property
    def pose(self) -> Pose:
        return "any" if self.up_axis == "any" else "aligned" if self.aligned else "upright"

    def with_channels(self, count: int) -> "Preprocessing":
        """Name the `count` features of an encoder whose data did not: three are colours, and others any fields."""
        if self.features.names or not count:
            return self
        return replace(self, features=Features([COLOR] if count == 3 else [f"column{4 + at}" for at in range(count)]))

    def fit_frame(self, cloud: np.ndarray, name: str, units: Units | None = None) -> tuple[Frame, np.ndarray | None]:
        """Find the frame of a finite cloud (N, 3 + features), and its few far points, which have no say in it.

        Returns:
            The frame, and a mask (N,) of those stray points, or None where there are none.
        """
        factors = np.ones(3) if units is None else np.divide(units, self.unit or units[0])
        if (factors != 1).any():
            cloud = np.hstack([cloud[:, :3] * factors, cloud[:, 3:]])
        is_stray = radii = None
        if len(cloud) and self.block_size is None:
            is_stray = find_object_strays(cloud[:, :3], radii := measure_radii(cloud[:, :3]))
        elif len(cloud) and self.block_size is not None and self.voxel_size is None:
            upright = -cloud[:, :3] if self.up_axis[0] == "-" else cloud[:, :3]
            is_stray = find_scene_strays(upright, "xyz".index(self.up_axis[-1]), self.block_size)
        frame = self.frame(cloud, name, radii) if is_stray is None else self.frame(cloud[~is_stray], name)
        return replace(frame, center=frame.center / factors, unit_factors=factors, features=self.features), is_stray

    def frame(self, cloud: np.ndarray, name: str, radii: np.ndarray | None = None) -> Frame:
        """Find the frame of a cloud (N, 3 + features) of finite points without strays, which errors call `name`."""
        xyz = cloud[:, :3]
        self.features.check(cloud, name)
        if (xyz[-1:] == xyz[:1]).all() and (xyz == xyz[:1]).all():
            raise InputError(f"{name} has no extent: it needs at least two different, finite points.")
        if self.up_axis == "any":
            rotation = np.eye(3) if self.invariant else find_principal_axes(xyz)
        else:
            rotation = TO_Y_UP[self.up_axis]
        if self.voxel_size is not None:  # No stray point moves a median.
            center = np.median(xyz[:: 1 + len(xyz) // 2**20], axis=0).astype(np.float64)
            return Frame(center, VOXELS_PER_UNIT * self.voxel_size, rotation)
        if self.block_size is not None:
            low, high = xyz.min(axis=0).astype(np.float64), xyz.max(axis=0)
            up = rotation[:, 1]
            return Frame(np.select([up > 0, up < 0], [low, high], (low + high) / 2), 1.0, rotation)
        if not self.normalize:
            return Frame(np.zeros(3), 1.0, rotation)
        radii = measure_radii(xyz) if radii is None else radii
        return Frame(xyz.mean(axis=0, dtype=np.float64), radii.max(), rotation)

    def select_candidates(self, cloud: np.ndarray, frame: Frame) -> np.ndarray:
        """Give those points of an input (N, 3 + features) that `sample` could take, in the model's frame."""
        if len(cloud) > (count := self.count_sampled(len(cloud))):
            cloud = cloud[self.sample_rows(cloud[:, :3], count, frame.rotation)]
        return frame.to_model(cloud)

    def sample_rows(self, xyz: np.ndarray, count: int, rotation: np.ndarray = TO_Y_UP["y"]) -> np.ndarray:
        """Choose `count` rows of a cloud (N, 3) evenly. For an invariant encoder, no pose changes them."""
        return sample_ranks(-measure_radii(xyz), count) if self.invariant else sample_evenly(xyz, count, rotation)

    def count_sampled(self, largest: int) -> int:
        """Count the points that are taken from each cloud of a batch, for `subsample` to choose among."""
        most = self.num_points * (_FPS_CANDIDATES if self.sampling == "fps" else 1)
        return max(self.num_points, min(largest, most))

    def sample_indices(self, clouds: Sequence[np.ndarray], rng: np.random.Generator | None = None) -> list[np.ndarray]:
        """Choose equally many indices into each cloud (N, 3); a cloud with too few points repeats them.

        Without `rng`, the points drawn and their order do not depend on the cloud's own order, scale or offset.
        """
        count = self.count_sampled(max(map(len, clouds)))

        def choose(xyz: np.ndarray, count: int) -> np.ndarray:
            return self.sample_rows(xyz, count) if rng is None else rng.choice(len(xyz), count, replace=False)

        return [np.resize(choose(cloud[:, :3], min(count, len(cloud))), count) for cloud in clouds]

    def subsample(self, points: Tensor, random: bool = False) -> Tensor:
        """Choose indices (B, num_points) into the sampled points (B, M, 3)."""
        batch, size, _ = points.shape
        if self.sampling == "random" or (random and size == self.num_points):
            return torch.arange(size, device=points.device).expand(batch, -1)
        if not random:
            return ops.farthest_point_sample(points, self.num_points)
        pool = ops.farthest_point_sample(points, min(size, round(_FPS_SURPLUS * self.num_points)))
        return pool.gather(1, torch.rand(pool.shape, device=pool.device).argsort(dim=1)[:, : self.num_points])

    def sample(self, clouds: Sequence[np.ndarray], device: torch.device) -> Tensor:
        """Reduce clouds (N, 3) in the model's frame to (B, num_points, 3), as in evaluation."""
        drawn = np.stack([cloud[indices] for cloud, indices in zip(clouds, self.sample_indices(clouds), strict=True)])
        points = torch.from_numpy(drawn).to(device, torch.float32)
        return ops.gather(points, self.subsample(points[..., :3]))


def sample_evenly(xyz: np.ndarray, count: int, rotation: np.ndarray = TO_Y_UP["y"]) -> np.ndarray:
    """Choose the rows at `count` evenly spaced ranks along one direction of the frame that `rotation` leads to.

    It is a fair sample that no order, scale or offset changes, and it begins with an outermost point for FPS.
    """
    return sample_ranks(xyz @ (rotation @ ORDERING_DIRECTION), count)


def sample_ranks(along: np.ndarray, count: int) -> np.ndarray:
    """Choose the rows at `count` evenly spaced ranks of float64 values (N,), from the lowest."""
    ranks = np.arange(count) * len(along) // count
    if len(along) <= _SMALL_CLOUD:
        return along.argsort()[ranks]
    # Sorting is several times faster than argsort, so each row's number rides in the low bits of its value.
    keys, row_bits = (along - along.min()).view(np.int64), (1 << len(along).bit_length()) - 1
    keys &= ~row_bits
    keys |= np.arange(len(along), dtype=np.int32)
    keys.sort()
    chosen = keys[ranks] & row_bits
    # Where the bits that are left cannot tell rows apart, their whole values do.
    firsts, ends = keys.searchsorted(keys[ranks] & ~row_bits), keys.searchsorted(keys[ranks] | row_bits, "right")
    tied = np.flatnonzero(ends - firsts > 1)
    for first, positions in groupby(tied, key=firsts.__getitem__):
        some = list(positions)
        rows = keys[first : ends[some[0]]] & row_bits
        chosen[some] = rows[along[rows].argsort()[ranks[some] - first]]
    return chosen
