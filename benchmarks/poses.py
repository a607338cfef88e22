"""Score a model's embeddings of ModelNet40, with its shapes upright and in other poses."""

import argparse

import numpy as np
import torch
import torch.nn.functional as F
from scipy.spatial.transform import Rotation

import pointurrl
from pointurrl.data import ModelNetDataModule
from pointurrl.models.probe import probe_accuracy

POSES = {  # How each shape is turned, and the up axis that the model is told.
    "Upright": (lambda rng: Rotation.identity(), "y"),
    "All tilted alike": (lambda rng: Rotation.from_euler("xz", [50, 30], degrees=True), "y"),
    "Each its own way": (lambda rng: Rotation.from_quat(rng.normal(size=4)), "y"),
    "Each its own way, up=any": (lambda rng: Rotation.from_quat(rng.normal(size=4)), "any"),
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
    for name, (rotation, up) in POSES.items():
        rng, features = np.random.default_rng(0), []
        for split in splits:
            clouds = (split.store[index].points @ rotation(rng).as_matrix() for index in split.indices)
            features.append(torch.from_numpy(model.embed(clouds, up=up)))
        train, test = features
        nearest = train_labels[(F.normalize(test) @ F.normalize(train).T).argmax(dim=1)]
        probe = probe_accuracy(train, train_labels, test, test_labels)
        print(f"| {name} | {probe:.1%} | {(nearest == test_labels).double().mean():.1%} |", flush=True)


if __name__ == "__main__":
    main()
