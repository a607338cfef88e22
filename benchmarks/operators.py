"""Time the geometry operators beside those peers that are installed: pytorch3d, torch-fps, fpsample and SciPy."""

from functools import partial
from importlib import import_module
from importlib.util import find_spec

import torch
from clock import DEVICE, best_seconds, print_table
from scipy.spatial import KDTree

from pointurrl import ops

THREADS = torch.get_num_threads()
# pytorch3d compares all pairs on one thread: beyond this many it would take minutes.
MOST_PAIRS = 2**31


def clouds(batch, size):
    """On a sphere: scans are surfaces."""
    return torch.nn.functional.normalize(torch.randn(batch, size, 3, device=DEVICE), dim=2)


def tree_neighbors(queries, points, count):
    return KDTree(points.numpy(), balanced_tree=False).query(queries.numpy(), count, workers=THREADS)


def our_patches(points, count):
    ops.knn(ops.gather(points, ops.farthest_point_sample(points, count)), points, 32)


def pytorch3d_patches(points, count):
    theirs = import_module("pytorch3d.ops")
    theirs.knn_points(theirs.sample_farthest_points(points, K=count)[0], points, K=32)


def torch_fps_patches(points, count):
    valid = torch.ones(points.shape[:2], dtype=torch.bool, device=DEVICE)
    import_module("torch_fps").farthest_point_sampling_with_knn(points, valid, count, 32)


def fpsample_patches(points, count):
    sample = import_module("fpsample").bucket_fps_kdline_sampling
    for cloud in points:
        tree_neighbors(cloud[sample(cloud.numpy(), count, h=3 if len(cloud) < 10_000 else 7).astype(int)], cloud, 32)


def pytorch3d_chamfer(a, b):
    import_module("pytorch3d.loss").chamfer_distance(a, b)


def scipy_chamfer(a, b):
    for one, other in zip(a, b, strict=True):
        tree_neighbors(one, other, 1), tree_neighbors(other, one, 1)


def table(title, contenders, cases):
    """`contenders` are (name, the module that it needs, whether it is for CPUs only, function)."""
    usable = {
        name: run for name, module, on_cpu, run in contenders if find_spec(module) and (DEVICE == "cpu" or not on_cpu)
    }

    def row(name, arguments, pairs):
        is_too_slow = DEVICE == "cpu" and pairs > MOST_PAIRS
        works = {
            who: partial(run, *arguments) for who, run in usable.items() if not (who == "pytorch3d" and is_too_slow)
        }
        seconds = best_seconds(works)
        return name, *(f"{1000 * seconds[who]:.3g}".replace("e+03", " s") if who in seconds else "" for who in usable)

    print_table([f"{title} on {DEVICE}, ms", *usable], (row(*case) for case in cases))


def main():
    ours = f"pointurrl ({ops.backend_name(DEVICE)})"
    table(
        "FPS and 32 neighbours",
        [
            (ours, "pointurrl", False, our_patches),
            ("pytorch3d", "pytorch3d", False, pytorch3d_patches),
            ("torch-fps", "torch_fps", False, torch_fps_patches),
            ("fpsample and SciPy", "fpsample", True, fpsample_patches),
        ],
        (
            (f"{count} of {batch} x {size:,}", (clouds(batch, size), count), batch * size * count)
            for batch, size, count in [
                (64, 1024, 64),
                (16, 8192, 512),
                (1, 100_000, 1024),
                (1, 10**6, 64),
                (1, 10**6, 1024),
            ]
        ),
    )
    table(
        "Chamfer",
        [
            (ours, "pointurrl", False, ops.chamfer_distance),
            ("pytorch3d", "pytorch3d", False, pytorch3d_chamfer),
            ("SciPy", "scipy", True, scipy_chamfer),
        ],
        (
            (f"{batch} x {size:,}", (clouds(batch, size), clouds(batch, size)), 2 * batch * size**2)
            for batch, size in [(2560, 32), (64, 1024), (2, 8192), (1, 100_000), (1, 10**6)]
        ),
    )


if __name__ == "__main__":
    main()
