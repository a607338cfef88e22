"""Time the geometry operators on each back end that is installed, and `model.embed`, from small to large inputs."""

import os
import time
from functools import partial
from importlib.util import find_spec

import numpy as np
import torch

from pointurrl import Pretrainer, ops

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def milliseconds(work):
    """The best of up to 5 calls within about a second."""
    times = []
    while len(times) < 5 and sum(times) < 1:
        started = time.perf_counter()
        work()
        if DEVICE == "cuda":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - started)
    return f"{1000 * min(times):.0f}"


def clouds(batch, size):
    return torch.rand(batch, size, 3, device=DEVICE)


def patches(points):
    ops.group(ops.gather(points, ops.farthest_point_sample(points, 64)), points, 32)


def main():
    backends = ["builtin", *(["pytorch3d"] if find_spec("pytorch3d") else [])]
    cases = {
        f"FPS and kNN, {batch} x {size:,} points": partial(patches, clouds(batch, size))
        for batch, size in [(64, 1024), (64, 10240), (1, 3_000_000)]
    } | {
        f"Chamfer, {batch} x {size:,} points": partial(ops.chamfer_distance, clouds(batch, size), clouds(batch, size))
        for batch, size in [(2560, 32), (4, 8192), (1, 32768)]
    }
    print(f"| Work on {DEVICE}, in ms | {' | '.join(backends)} |\n|---|{'---|' * len(backends)}")
    for name, work in cases.items():
        times = []
        for os.environ["POINTURRL_OPS"] in backends:
            times.append(milliseconds(work))
        print(f"| {name} | {' | '.join(times)} |")

    os.environ["POINTURRL_OPS"] = "auto"
    model, rng = Pretrainer(contrastive_weight=0).to(DEVICE), np.random.default_rng(0)
    print("\n| embed, encoder=base | ms |\n|---|---|")
    for batch, size in [(1, 1024), (32, 1024), (320, 1024), (1, 500_000), (1, 5_000_000)]:
        print(f"| {batch} x {size:,} points | {milliseconds(partial(model.embed, rng.random((batch, size, 3))))} |")


if __name__ == "__main__":
    main()
