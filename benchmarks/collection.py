"""Score what `explore`, `search` and a classifier say about real collections, and time `explore`."""

import argparse
import csv
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import pointurrl
from pointurrl.data import AssortedDataModule
from pointurrl.io import write_points

SYDNEY = {"up": "-z", "size": True, "columns": (4, 5, 6)}


def read_rows(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def plant_duplicates(data, folder):
    """Give each object a turned and rescaled copy from other points of its surface."""
    rng = np.random.default_rng(0)
    for name in ("ycb", "modelnet10_meshes"):
        files = pointurrl.find_point_files(data / name)
        for number, path in enumerate(files):
            if (cloud := pointurrl.read_points(path)).is_mesh:
                first, second = cloud.xyz, pointurrl.read_points(path, 3000, seed=1).xyz
            else:
                first, second = np.array_split(rng.permutation(cloud.xyz), 2)
            write_points(folder / name / f"{number:03}a.ply", first, {})
            write_points(
                folder / name / f"{number:03}b.npz", 25.4 * Rotation.random(random_state=rng).apply(second), {}
            )
        found = pointurrl.explore(folder / name).duplicate_of
        originals = np.where(found < 0, np.arange(len(found)), found)
        others = [(files[at].stem, files[row // 2].stem) for at, row in enumerate(found[::2]) if row >= 0]
        print(
            f"{name}: {np.mean(originals[::2] == originals[1::2]):.1%} of {len(files)} copies found; joined: {others}"
        )


def label_fifty(data, folder):
    """Train a logistic regression on 50 chosen objects of a random three quarters, and test it on the last quarter."""
    classes = {row["file"]: row["class"] for row in read_rows(data / "sydney/objects.csv")}
    index = pointurrl.embed(data / "sydney/objects", **SYDNEY)
    labels, scores = np.array([classes[Path(path).name] for path in index.paths]), []
    for seed in range(5):
        test, pool = np.split(np.random.default_rng(seed).permutation(len(labels)), [len(labels) // 4])
        part = {
            key: np.array(getattr(index, key))[pool]
            for key in ("embeddings", "outlines", "paths", "locations", "digests")
        }
        chosen = pool[pointurrl.explore(replace(index, **part)).label_next[:50]]
        fits = (
            LogisticRegression(max_iter=1000).fit(index.embeddings[rows], labels[rows]) for rows in (chosen, pool[:50])
        )
        scores.append([fit.score(index.embeddings[test], labels[test]) for fit in fits])
    print("Accuracy from 50 labels: {:.1%} by label_next, {:.1%} at random".format(*np.mean(scores, axis=0)))


def leave_classes_out(data, folder):
    """Train without three random classes, and see whether `measure_novelty` tells them from the test split."""
    rows = read_rows(data / "sydney/objects.csv")
    left_out = np.random.default_rng(0).choice(sorted({row["class"] for row in rows}), 3, replace=False).tolist()
    lines = [f"{row['file']},{'' if row['class'] in left_out else row['class']}\n" for row in rows]
    (folder / "known.csv").write_text("".join(["file,class\n", *lines]))
    words = f"data.root={data}/sydney/objects", f"data.table={folder}/known.csv", f"output_dir={folder}/run"
    run = pointurrl.train(
        "experiment=classify_folder", *words, "data.columns=[4,5,6]", "data.up_axis=-z", "data.size=true"
    )
    known = run.model.measure_novelty(
        pointurrl.read_points(data / "sydney/objects" / name, columns=SYDNEY["columns"]) for name in run.held_out.names
    )
    unknown = [float(row["novelty"]) for row in read_rows(run.folder / "predictions.csv")]
    print(f"Without {left_out}: AUROC {roc_auc_score([0] * len(known) + [1] * len(unknown), [*known, *unknown]):.3f}")


def time_exploring(data, folder, count=10_000):
    for number in range(count):
        np.save(folder / f"{number}.npy", AssortedDataModule._shape(number, 1024, np.random.default_rng(number))[0])
    times = [time.perf_counter()]
    pointurrl.embed(folder, output=folder / "index.npz"), times.append(time.perf_counter())
    pointurrl.explore(folder / "index.npz", folder / "map.html"), times.append(time.perf_counter())
    size = (folder / "map.html").stat().st_size / 1e6
    print("{:,} files: embed {:.1f} s, explore {:.1f} s, a page of {:.0f} MB".format(count, *np.diff(times), size))


def main():
    works = {
        "duplicates": plant_duplicates,
        "labels": label_fifty,
        "novelty": leave_classes_out,
        "time": time_exploring,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with ycb, modelnet10_meshes and sydney")
    parser.add_argument("--only", nargs="+", choices=works, default=works)
    options = parser.parse_args()
    for name in options.only:
        with tempfile.TemporaryDirectory() as folder:
            works[name](options.data, Path(folder))


if __name__ == "__main__":
    main()
