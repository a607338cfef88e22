"""Score a frozen model: on ModelNet40 in each pose, on real scans, and by finding an object from a part of it."""

import argparse
import csv
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from clock import best_seconds, print_table
from sklearn.metrics import f1_score
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

import pointurrl
from pointurrl.data import ModelNetDataModule
from pointurrl.models.probe import knn_accuracy, probe_accuracy
from pointurrl.sklearn import Embedder
from pointurrl.transforms.damage import TURNS, cut_off

# How each shape is turned, and what the model is told.
POSES = {
    "Any pose": ("pose", {"up": "any"}),
    "Up known": ("heading", {"up": "y"}),
    "Aligned": (None, {"up": "y", "aligned": True}),
}
# The folder of files, its table, the options of `embed`, and which F1.
SCANS = {
    "Sydney, any pose": ("sydney/objects", {"up": "any", "columns": (4, 5, 6)}, {"average": "weighted"}),
    "Sydney, up known": ("sydney/objects", {"up": "-z", "columns": (4, 5, 6)}, {"average": "weighted"}),
    "Sydney, up known, with size": (
        "sydney/objects",
        {"up": "-z", "size": True, "columns": (4, 5, 6)},
        {"average": "weighted"},
    ),
    "IntrA, any pose": ("intra/segments", {"up": "any"}, {"pos_label": "aneurysm"}),
}


def score_modelnet(model, splits):
    for name, (turn, options) in POSES.items():
        rng, arguments = np.random.default_rng(0), []
        for split in splits:
            clouds = (split.store.points(index) @ (TURNS[turn](rng) if turn else np.eye(3)) for index in split.indices)
            arguments += [torch.from_numpy(model.embed(clouds, **options)), torch.from_numpy(split.labels)]
        yield name, f"{probe_accuracy(*arguments):.1%}", f"{knn_accuracy(*arguments):.1%}"


def score_scans(model, data):
    for name, (folder, options, kind) in SCANS.items():
        with (data / f"{folder}.csv").open() as file:
            files, labels, folds = zip(
                *((row["file"], row["class"], int(row["fold"])) for row in csv.DictReader(file)), strict=True
            )
        features = Embedder(model, **options).fit_transform([data / folder / file for file in files])
        probe = make_pipeline(StandardScaler(), LinearSVC(C=0.01))
        predicted = cross_val_predict(probe, features, np.array(labels), cv=PredefinedSplit(folds))
        yield name, f"{f1_score(labels, predicted, **kind):.3f}"


def find_parts(model, clouds):
    rng, wholes = np.random.default_rng(0), F.normalize(torch.from_numpy(model.embed(clouds, up="any")))
    for share in (0.5, 0.25):
        parts = model.embed([cut_off(cloud, rng, share) @ TURNS["pose"](rng) for cloud in clouds], up="any")
        is_found = (torch.from_numpy(parts) @ wholes.T).topk(5).indices == torch.arange(len(clouds))[:, None]
        yield f"{1 - share:.0%}", f"{is_found.any(dim=1).float().mean():.1%}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data", type=Path, help="a folder with modelnet40_hdf5_1024, sydney and intra")
    options = parser.parse_args()
    model, modelnet = pointurrl.load_encoder(options.model), ModelNetDataModule(options.data / "modelnet40_hdf5_1024")
    modelnet.setup()
    test = modelnet.splits["test"]
    clouds = [test.store.points(index) for index in np.random.default_rng(0).permutation(test.indices)[:1000]]
    print_table(["ModelNet40", "Linear probe", "k-NN"], score_modelnet(model, [modelnet.splits["train"], test]))
    print_table(["Real scans", "F1 of a linear probe"], score_scans(model, options.data))
    print_table(["A turned part", "Its source is among the first 5 of 1,000"], find_parts(model, clouds))
    print(f"\n{1000 / best_seconds({'embed': lambda: model.embed(clouds)})['embed']:.0f} clouds/s")


if __name__ == "__main__":
    main()
