"""Time what a trained model is used for, from Python and from the command line, on small and large inputs."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import laspy
import numpy as np
import torch
from baseline import PlainEncoder
from clock import DEVICE, best_seconds, print_table

import pointurrl
from pointurrl.data.shapes import generate_shape
from pointurrl.io import write_points
from pointurrl.transforms import Preprocessing

TINY = {"width": 128, "depth": 4, "heads": 4, "embedder_width": 32}


def shape(index, size):
    return generate_shape(index % 16, size, np.random.default_rng(index))[0]


def command(*words):
    subprocess.run([Path(sys.executable).with_name("pointurrl"), *map(str, words)], check=True, capture_output=True)


def against_point_mae():
    ours, plain = pointurrl.Pretrainer(contrastive_weight=0).to(DEVICE), PlainEncoder().to(DEVICE).eval()
    for count in (1, 64):
        clouds = np.stack([shape(index, 1024) for index in range(count)])
        batches = torch.tensor(clouds, dtype=torch.float32, device=DEVICE).split(32)
        works = {
            "plain": torch.no_grad()(lambda batches=batches: [plain(batch).cpu() for batch in batches]),
            "32": partial(ours.embed, clouds, precision="32"),
            "auto": partial(ours.embed, clouds),
        }
        seconds = best_seconds(works)
        yield count, *(f"{count / seconds[name]:.1f} ({seconds['plain'] / seconds[name]:.2f}x)" for name in works)


def small_files(folder, model):
    clouds = [shape(index, 1024) for index in range(1000)]
    works = {"arrays": partial(model.embed, clouds)}
    for suffix in (".npy", ".ply", ".xyz"):
        (folder / suffix[1:]).mkdir()
        for index, cloud in enumerate(clouds):
            path = folder / suffix[1:] / f"{index}{suffix}"
            write = {".npy": np.save, ".xyz": partial(np.savetxt, fmt="%.6f"), ".ply": partial(write_points, fields={})}
            write[suffix](path, cloud)
        works[suffix] = partial(pointurrl.embed, folder / suffix[1:], model, folder / "index.npz", overwrite=True)
    seconds = best_seconds(works)
    for name in works:
        yield name, f"{1000 / seconds[name]:.0f}", f"{seconds['arrays'] / seconds[name]:.0%}"


def write_las(path, xyz):
    header = laspy.LasHeader(point_format=3)
    header.offsets, header.scales = [512000, 5648000, 0], [0.001] * 3
    scan = laspy.LasData(header)
    scan.xyz = xyz + header.offsets
    scan.write(path)
    return path


def large_scans(folder, models):
    for size in (500_000, 5_000_000):
        path = write_las(folder / f"{size}.las", 10 * shape(5, size))
        seconds = best_seconds(
            {"laspy": partial(laspy.read, path)} | {name: partial(one.embed, path) for name, one in models.items()}
        )
        yield f"{size:,}", *(f"{1000 * value:.0f} ({value / seconds['laspy']:.1f}x)" for value in seconds.values())


def other_verbs(folder):
    scenes = pointurrl.SemanticSegmenter(TINY | {"num_patches": 128}, rounds=1)
    scenes.preprocessing = Preprocessing(2048, normalize=False, up_axis="z", block_size=1.0)
    models = {
        "classifier": pointurrl.Classifier(TINY),
        "objects": pointurrl.SemanticSegmenter(TINY),
        "scenes": scenes,
        "pretrainer": pointurrl.Pretrainer(TINY),
        "completer": pointurrl.Completer(TINY | {"num_patches": 32}),
    }
    saved = {name: pointurrl.export(model, folder / f"{name}.safetensors") for name, model in models.items()}
    rooms = {
        size: write_las(folder / f"room{size}.las", np.random.default_rng(0).random((size, 3)) * [size / 10**4, 2, 3])
        for size in (20_000, 200_000)
    }
    cases = [
        ("embed", "pretrainer", folder / "npy/0.npy", "a.npz", "1 file"),
        ("embed", "pretrainer", folder / "npy", "a.npz", "1,000 files"),
        ("predict", "classifier", folder / "npy", "a.csv", "1,000 files"),
        *(("predict", "objects", folder / f"{size}.las", "a.las", f"{size:,} points") for size in (500_000, 5_000_000)),
        *(("predict", "scenes", path, "a.ply", f"{size:,} points, 1 round") for size, path in rooms.items()),
        ("reconstruct", "pretrainer", folder / "5000000.las", "a.ply", "5,000,000 points"),
        *(
            ("complete", "completer", folder / name, "a.ply", size)
            for name, size in [("npy/0.npy", "1,024 points"), ("500000.las", "500,000 points")]
        ),
    ]
    for verb, model, source, output, size in cases:
        python = partial(getattr(pointurrl, verb), source, saved[model], folder / output, overwrite=True)
        works = {
            "python": python,
            "command": partial(command, verb, source, "--model", saved[model], "-o", folder / output, "--overwrite"),
        }
        seconds = {name: best_seconds({name: work}, rounds=1)[name] for name, work in works.items()}
        yield f"`{verb}`, {model}, {size}", *(f"{value:.2f}" for value in seconds.values())
    query, index = folder / "npy/0.npy", folder / "a.npz"
    works = {
        "python": partial(pointurrl.search, query, index),
        "command": partial(command, "search", query, "--index", index),
    }
    yield "`search`, 1,000 files", *(f"{value:.2f}" for value in best_seconds(works, rounds=1).values())
    yield "`--help`", "", f"{best_seconds({'help': partial(command, '--help')})['help']:.2f}"


def main():
    print(f"torch {torch.__version__}, {DEVICE}, {torch.get_num_threads()} threads")
    print_table(["Clouds", "Plain Point-MAE, clouds/s", "`embed`, float32", "`embed`, by default"], against_point_mae())
    models = {
        "tiny": pointurrl.Pretrainer(TINY).to(DEVICE),
        "base": pointurrl.Pretrainer(contrastive_weight=0).to(DEVICE),
    }
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        print_table(
            ["1,000 clouds, `encoder=tiny`", "Clouds/s", "Of the arrays' speed"], small_files(folder, models["tiny"])
        )
        print_table(["LAS points", "`laspy.read`, ms", "`embed`, tiny", "`embed`, base"], large_scans(folder, models))
        print_table(["`encoder=tiny`", "Python, s", "Command, s"], other_verbs(folder))


if __name__ == "__main__":
    main()
