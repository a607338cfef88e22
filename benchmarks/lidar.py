"""Score and time a LiDAR model beside a random forest on hand-made features, which is what a surveyor would use."""

import argparse
import time

import numpy as np
from clock import print_table
from scipy import ndimage
from scipy.spatial import KDTree
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import jaccard_score

import pointurrl

CLASSES = [1, 2, 3, 4, 5, 6]


def describe_points(xyz):
    """Covariance features among the voxel means of four sizes, and heights within windows of three."""
    xyz, columns = xyz - xyz.min(axis=0), []
    for size in (0.2, 0.5, 1.2, 3):
        owners = np.unique((xyz // size).astype(int) @ [2**40, 2**20, 1], return_inverse=True)[1]
        means = np.stack([np.bincount(owners, values) for values in xyz.T], axis=1) / np.bincount(owners)[:, None]
        around = means[KDTree(means).query(means, 16, workers=-1)[1].clip(max=len(means) - 1)]
        middles = around.mean(axis=1)
        values, axes = np.linalg.eigh((around - middles[:, None]).mT @ (around - middles[:, None]))
        low, middle, high = values.clip(1e-9).T
        shapes = np.c_[
            1 - middle / high, (middle - low) / high, low / high, abs(axes[:, 2, 0]), np.log(high), np.log(low)
        ]
        columns += [shapes[owners], xyz[:, 2] - middles[owners, 2]]
    for size in (0.5, 2, 8):
        cells = tuple((xyz[:, :2] // size).astype(int).T)
        for sign in (1, -1):
            lowest = np.full([one.max() + 1 for one in cells], np.inf)
            np.minimum.at(lowest, cells, sign * xyz[:, 2])
            columns.append(sign * xyz[:, 2] - ndimage.minimum_filter(lowest, 3)[cells])
    return np.column_stack(columns).astype(np.float32)


def train_forest(tiles, per_class, seed):
    rng, labels = np.random.default_rng(seed), np.concatenate([tile.labels for tile in tiles])
    pools = (
        [np.flatnonzero(labels == label) for label in CLASSES]
        if per_class
        else [np.flatnonzero(np.isin(labels, CLASSES))]
    )
    rows = np.concatenate([rng.permutation(pool)[: per_class or 60_000] for pool in pools])
    features = np.concatenate([describe_points(tile.xyz) for tile in tiles])[rows]
    forest = RandomForestClassifier(50, n_jobs=-1, random_state=seed).fit(features, labels[rows])
    return lambda xyz: forest.predict(describe_points(xyz))


def load_model(source):
    model = pointurrl.load(source)
    return lambda xyz: np.array(model.class_names, int)[model.predict(xyz)]


def score(predict, tiles, change=lambda xyz: xyz):
    """The IoU of each class, and the points a second."""
    clouds, started = [change(tile.xyz) for tile in tiles], time.perf_counter()
    predicted = np.concatenate([predict(xyz)[: len(tile)] for xyz, tile in zip(clouds, tiles, strict=True)])
    speed, truth = len(predicted) / (time.perf_counter() - started), np.concatenate([tile.labels for tile in tiles])
    scored = np.isin(truth, CLASSES)
    return 100 * jaccard_score(truth[scored], predicted[scored], labels=CLASSES, average=None), speed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help="runs of segment_lidar")
    parser.add_argument("--train", nargs="+", help="the forest's tiles; without them there is no forest")
    parser.add_argument("--test", nargs="+", required=True)
    parser.add_argument("--sparse", help="a thinned tile")
    parser.add_argument("--labels-per-class", type=int, help="for the forest, which is then trained with three seeds")
    options = parser.parse_args()

    def read(sources):
        return list(map(pointurrl.read_points, pointurrl.find_point_files(sources)))

    test, methods, rows = read(options.test), {name: load_model(name) for name in options.models}, []
    for seed in range(3 if options.labels_per_class else 1) if options.train else ():
        methods[f"Forest, seed {seed}"] = train_forest(read(options.train), options.labels_per_class, seed)
    for name, predict in methods.items():
        sloped = score(predict, test, lambda xyz: xyz + 0.1 * (xyz[:, :1] - xyz[0, 0]) * (0, 0, 1))[0]
        pitted = score(predict, test, lambda xyz: np.vstack([xyz, [*xyz[:, :2].mean(axis=0), xyz[:, 2].min() - 20]]))[0]
        ious, speed = score(predict, test)
        row = [
            name,
            ", ".join(f"{iou:.0f}" for iou in ious),
            *(f"{some.mean():.1f}" for some in (ious, sloped, pitted)),
        ]
        thinned = score(predict, sparse := read(options.sparse)) if options.sparse else None
        rows.append(
            [
                *row,
                f"{speed:,.0f}",
                f"{thinned[0].mean():.1f} in {len(sparse[0]) / thinned[1]:.1f} s" if thinned else "",
            ]
        )
    print_table(
        ["", "IoU of classes 1 to 6", "mIoU", "On a 10% slope", "With a low point", "Points/s", "Thinned tile"], rows
    )


if __name__ == "__main__":
    main()
