"""Score a model's embeddings of ModelNet40, with its shapes upright, with stray points, and in other poses."""

import argparse

import numpy as np
import torch
import torch.nn.functional as F
from scipy.spatial.transform import Rotation

import pointurrl
from pointurrl.data import ModelNetDataModule
from pointurrl.models.probe import probe_accuracy


def rotate(xyz, rng):
    return xyz @ Rotation.from_quat(rng.normal(size=4)).as_matrix()


def add_strays(xyz, rng):
    """Five points at 2 to 4 radii from the centre."""
    return np.vstack([xyz, Rotation.random(5, rng).apply([1, 0, 0]) * rng.uniform(2, 4, (5, 1))])


def keep(xyz, rng):
    return xyz


def tilt(xyz, rng):
    return xyz @ Rotation.from_euler("xz", [50, 30], degrees=True).as_matrix()


POSES = {  # What is done to each training shape and to each test shape, and the up axis that the model is told.
    "Upright": (keep, keep, "y"),
    "Five stray points in each test shape": (keep, add_strays, "y"),
    "All tilted alike": (tilt, tilt, "y"),
    "Each its own way": (rotate, rotate, "y"),
    "Each its own way, up=any": (rotate, rotate, "any"),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("root", help="of ModelNet40")
    options = parser.parse_args()
    model, data = pointurrl.load(options.model), ModelNetDataModule(options.root)
    data.setup()
    splits = data.splits["train"], data.splits["test"]
    train_labels, test_labels = (torch.from_numpy(split.labels) for split in splits)
    print("| Shapes | Linear probe | Nearest neighbour |\n|---|---|---|")
    for name, (*changes, up) in POSES.items():
        rng, features = np.random.default_rng(0), []
        for split, change in zip(splits, changes, strict=True):
            clouds = (change(split.store[index].points, rng) for index in split.indices)
            features.append(torch.from_numpy(model.embed(clouds, up=up)))
        train, test = features
        nearest = train_labels[(F.normalize(test) @ F.normalize(train).T).argmax(dim=1)]
        probe = probe_accuracy(train, train_labels, test, test_labels)
        print(f"| {name} | {probe:.1%} | {(nearest == test_labels).double().mean():.1%} |", flush=True)


if __name__ == "__main__":
    main()
