"""The built-in back end with FPS as one Triton kernel, where plain PyTorch launches several for every point chosen."""

import os

import torch
import triton
import triton.language as tl
from torch import Tensor

from pointurrl.ops import builtin
from pointurrl.ops.builtin import mutual_nearest, nearest_indices

__all__ = ["farthest_indices", "mutual_nearest", "nearest_indices", "runs_on"]
# A cloud and its distances stay in one multiprocessor's registers.
_MAX_POINTS = 8192


def runs_on(device: torch.device) -> bool:
    return device.type == "cuda" or os.environ.get("TRITON_INTERPRET") == "1"


@triton.jit
def farthest_kernel(points, chosen, size, count: tl.constexpr, BLOCK: tl.constexpr):  # type: ignore[no-untyped-def]
    """Run FPS as one program for each cloud (size, 3), which fills its row of `chosen` from the first column."""
    index = tl.program_id(0).to(tl.int64)
    cloud, row, lanes = points + index * size * 3, chosen + index * count, tl.arange(0, BLOCK)
    x = tl.load(cloud + 3 * lanes, lanes < size, 0.0)
    y = tl.load(cloud + 3 * lanes + 1, lanes < size, 0.0)
    z = tl.load(cloud + 3 * lanes + 2, lanes < size, 0.0)
    to_chosen = tl.where(lanes < size, float("inf"), -2.0)
    latest = tl.load(row).to(tl.int32)
    for turn in range(1, count):
        dx = x - tl.load(cloud + 3 * latest)
        dy = y - tl.load(cloud + 3 * latest + 1)
        dz = z - tl.load(cloud + 3 * latest + 2)
        # Below any repeated point's 0, so no index is chosen twice.
        to_chosen = tl.where(lanes == latest, -1.0, tl.minimum(to_chosen, dx * dx + dy * dy + dz * dz))
        latest = tl.minimum(tl.argmax(to_chosen, 0).to(tl.int32), size - 1)  # In bounds, whatever a NaN does.
        tl.store(row + turn, latest.to(tl.int64))


def farthest_indices(points: Tensor, count: int, start: Tensor) -> Tensor:
    batch, size, _ = points.shape
    if size > _MAX_POINTS or batch == 0:
        return builtin.farthest_indices(points, count, start)
    chosen, block = start[:, None].repeat(1, count), triton.next_power_of_2(size)
    with torch.cuda.device_of(points):
        farthest_kernel[(batch,)](
            points.contiguous(), chosen, size, count, block, num_warps=min(16, max(1, block // 256))
        )
    return chosen
