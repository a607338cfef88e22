"""An encoder of large scenes: a U-Net whose voxels pass messages to their nearest neighbours."""

from itertools import accumulate, pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pointurrl import ops
from pointurrl.errors import require_positive
from pointurrl.nn import voxels
from pointurrl.nn.encoder import Encoder, Encoding, Patches
from pointurrl.nn.voxels import Level, average
from pointurrl.transforms.parts import VOXELS_PER_UNIT

# Voxels whose messages a CPU computes at once, so that they stay in its cache.
_CPU_VOXELS = 2048


class MessageBlock(nn.Module):
    """Each voxel adds the mean of its neighbours' messages, which depend on where they lie."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm, self.send = nn.LayerNorm(width), nn.Linear(width, width)
        self.place = nn.Linear(voxels.NUM_EDGE_VALUES, width, bias=False)
        self.mix, self.project = nn.Linear(2 * width, 2 * width), nn.Linear(2 * width, width)

    def forward(self, values: Tensor, level: Level) -> Tensor:
        own = self.norm(values)
        sent, step = self.send(own), _CPU_VOXELS if values.is_cpu and not self.training else len(values)
        updates = []
        for some, neighbors, edges in zip(
            *(part.split(step) for part in (own, level.neighbors, level.edges)), strict=True
        ):
            messages = torch.addmm(sent.index_select(0, neighbors.flatten()), edges.flatten(0, 1), self.place.weight.T)
            received = messages.relu_().view(*neighbors.shape, -1).mean(dim=1)
            updates.append(self.project(self.mix(torch.cat([some, received], dim=1)).relu_()))
        return values + torch.cat(updates)


class SceneEncoder(Encoder):
    """Sees only offsets, local shape and heights above the ground, so that place, heading and slope do not matter.

    A voxel of its first level is 1/32 of the model's unit wide, and each further level's are twice as wide.

    Args:
        width: Of a point's vector and of a token.
        depth: The number of levels.
        embedder_width: Of the first level. Each further one is half of that wider.
        num_patches, patch_size: Of the patches that pretraining masks. Segmentation uses none.
        drop_path: Of a decoder.
    """

    heads = 4
    sees_whole_scenes = has_large_tensors = True

    def __init__(
        self,
        width: int = 64,
        depth: int = 5,
        embedder_width: int = 32,
        num_patches: int = 128,
        patch_size: int = 128,
        drop_path: float = 0.0,
        num_features: int = 0,
    ) -> None:
        super().__init__(width, num_patches, patch_size, drop_path, num_features)
        require_positive(depth=depth, embedder_width=embedder_width)
        self.depth, self.embedder_width, self.heads = depth, embedder_width, 4 if width % 4 == 0 else 1
        widths = [embedder_width * (2 + level) // 2 for level in range(depth)]
        per_point = voxels.NUM_HEIGHTS + 2 + num_features
        self.lift, self.detail = nn.Linear(per_point, widths[0]), nn.Linear(per_point, width)
        self.shapes = nn.ModuleList(nn.Linear(voxels.NUM_SHAPE_VALUES, one) for one in widths)
        self.widen = nn.ModuleList(nn.Linear(*pair) for pair in pairwise(widths))
        self.narrow = nn.ModuleList(nn.Linear(wider, one) for one, wider in pairwise(widths))
        self.down, self.up = (nn.ModuleList(map(MessageBlock, widths)) for _ in range(2))
        self.to_points = nn.Sequential(nn.LayerNorm(widths[0]), nn.Linear(widths[0], width))

    @property
    def enough_points(self) -> int:
        return 2

    def widen_inputs(self, count: int) -> dict[str, Tensor]:
        weights = self.state_dict()
        return weights | {name: F.pad(weights[name], (0, count)) for name in ("lift.weight", "detail.weight")}

    def encode(self, patches: Patches) -> Encoding:
        points = torch.cat([patches.points[..., :3] + patches.centers[:, :, None], patches.points[..., 3:]], dim=3)
        if points.shape[1] == 0:
            return Encoding(points.new_zeros(len(points), 0, self.width), None, patches.centers)
        vectors = self.encode_points(points.flatten(1, 2)).unflatten(1, points.shape[1:3])
        return Encoding(vectors.mean(dim=2), None, patches.centers)

    def encode_points(self, points: Tensor, rows: Tensor | None = None, sample: Tensor | None = None) -> Tensor:
        with torch.autocast(points.device.type, enabled=False):
            inputs, levels, stand_ins = self._describe(points.float())
        values = average(self.lift(inputs).relu_().float(), levels[0].owners, len(levels[0].centers))
        skips = []
        for at, level in enumerate(levels):
            if at:
                values = self.widen[at - 1](average(values, level.owners, len(level.centers))).float()
            skips.append(values := self.down[at](values + self.shapes[at](level.shapes), level))
        for at in reversed(range(self.depth)):
            if at < self.depth - 1:
                values = skips[at] + self.narrow[at](values).index_select(0, levels[at + 1].owners)
            values = self.up[at](values, levels[at])
        wanted = (stand_ins if rows is None else stand_ins.gather(1, rows)).flatten()
        vectors = self.to_points(values).index_select(0, levels[0].owners[wanted]) + self.detail(inputs[wanted])
        return vectors.relu_().unflatten(0, (len(points), -1))

    @torch.no_grad()
    def _describe(self, points: Tensor) -> tuple[Tensor, list[Level], Tensor]:
        """Describe a batch (B, N, 3 + features) as one scene, without its noise below the ground.

        Returns:
            The inputs (n, I) of the other points, the levels, and for each point (B, N) its row or its nearest point's.
        """
        inputs, pyramids, stand_ins, first = [], [], [], 0
        for cloud in points:
            xyz = cloud[:, :3] * VOXELS_PER_UNIT
            is_noise = voxels.find_low_noise(xyz)
            rows = (~is_noise).cumsum(dim=0) - 1
            if is_noise.any():
                noise, xyz, cloud = xyz[is_noise], xyz[~is_noise], cloud[~is_noise]
                rows[is_noise] = ops.knn(noise[None], xyz[None], 1)[1].flatten()
            pyramids.append(levels := voxels.build_levels(xyz, self.depth))
            offsets = xyz - levels[0].centers[levels[0].owners]
            within = 4 * torch.stack([offsets[:, 0].hypot(offsets[:, 2]), offsets[:, 1]], dim=1)
            inputs.append(torch.cat([voxels.measure_heights(xyz), within, cloud[:, 3:]], dim=1))
            stand_ins.append(first + rows)
            first += len(xyz)
        return torch.cat(inputs), list(map(_join, zip(*pyramids, strict=True))), torch.stack(stand_ins)


def _join(levels: tuple[Level, ...]) -> Level:
    """Put the same level of several scenes together."""
    firsts = accumulate((len(level.centers) for level in levels), initial=0)
    shifted = [
        level._replace(owners=level.owners + first, neighbors=level.neighbors + first)
        for level, first in zip(levels, firsts, strict=False)
    ]
    return Level(*map(torch.cat, zip(*shifted, strict=True))) if len(levels) > 1 else levels[0]
