"""Few-shot episodes of any dataset of labelled objects."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from pointurrl.data.base import Batch, PointDataModule, Split
from pointurrl.data.cache import Cloud, Source, cached
from pointurrl.data.objects import ObjectDataModule, Objects
from pointurrl.data.sources import as_cloud, check_labels
from pointurrl.errors import InputError, reading, require, require_positive
from pointurrl.io import read_pickle
from pointurrl.transforms import Preprocessing


class FewShotDataModule(PointDataModule):
    """One episode of `source`: `ways` classes, each with `shots` training shapes and `queries` test shapes.

    The episode follows from `fold` alone, so that different models and seeds meet the same ones. Where the source's
    root is Point-BERT's `ModelNetFewshot` folder, its published episodes are read instead.
    """

    def __init__(
        self, source: ObjectDataModule, ways: int = 5, shots: int = 10, queries: int = 20, fold: int = 0
    ) -> None:
        super().__init__(source.root, source.batch_size, seed=source.seed, num_workers=source.num_workers)
        require(ways >= 2, "ways", ways, "at least 2")
        require(fold >= 0, "fold", fold, "at least 0")
        require_positive(shots=shots, queries=queries)
        self.source, self.ways, self.fold = source, ways, fold
        self.preprocessing, self.features, self.labels = source.preprocessing, source.features, source.labels
        self.sizes: dict[Split, int] = {"train": shots, "test": queries}

    def prepare_for(self, is_invariant: bool) -> None:
        self.source.prepare_for(is_invariant)
        self.preprocessing = self.source.preprocessing

    def check_labels(self) -> None:
        self.source.check_labels()

    def make_splits(self) -> dict[Split, Any]:
        root = self.source.root
        splits = self._published(root) if root and any(root.glob("*way_*shot")) else self._drawn()
        self.preprocessing, classes = self.source.preprocessing, np.unique(splits["train"].labels)
        self.class_names = tuple(self.source.class_names[label] for label in classes)
        for objects in splits.values():
            objects.labels = np.searchsorted(classes, objects.labels)
        return splits

    def _published(self, root: Path) -> dict[Split, Objects]:
        path, preprocessing = (
            root / f"{self.ways}way_{self.sizes['train']}shot" / f"{self.fold}.pkl",
            self.source.preprocessing,
        )
        if not path.is_file():
            raise InputError(
                f"{path} is missing. Choose fewshot.ways, fewshot.shots and fewshot.folds that {root} has."
            )
        splits, frame = {}, {"up_axis": preprocessing.up_axis}
        for split in self.sizes:
            source = Source([path], partial(_read_fold, path, split, len(self.source.class_names), preprocessing))
            store = cached(
                f"FewShot-{split}",
                {"path": path, "normalize": preprocessing.normalize, "features": self.features.names} | frame,
                [source],
            )
            splits[split] = Objects(store, preprocessing, False).subset(
                slice(None), self.seed if split == "train" else None
            )
        if set(splits["train"].labels) != set(splits["test"].labels):
            raise InputError(f"{path} has other classes in its test shapes than in its training shapes. Replace it.")
        return splits

    def _drawn(self) -> dict[Split, Objects]:
        self.source.seen = self.seen
        self.source.setup()
        self._stored_features = self.source.preprocessing.features
        self.trained_on, self.passed_over.files = self.source.trained_on, self.source.passed_over.files
        whole = self.source.splits
        enough = [
            label
            for label in range(len(self.source.class_names))
            if all((whole[split].labels == label).sum() >= size for split, size in self.sizes.items())
        ]
        if len(enough) < self.ways:
            raise InputError(
                f"Only {len(enough)} classes have {self.sizes['train']} training and {self.sizes['test']} test shapes, "
                f"and {self.ways} are needed. Lower fewshot.ways, fewshot.shots or fewshot.queries."
            )
        classes = np.sort(np.random.default_rng(self.fold).choice(enough, self.ways, replace=False))
        splits = {}
        for split, objects in whole.items():
            # The test shapes' stream is their own, so that they are the same for any number of shots.
            rng = np.random.default_rng([self.fold, split == "test"])
            members = [rng.permutation(np.flatnonzero(objects.labels == label)) for label in classes]
            splits[split] = objects.subset(
                np.concatenate([some[: self.sizes.get(split)] for some in members]), objects.seed
            )
        return splits

    def finish_batch(self, batch: Batch, random: bool) -> Batch:
        return self.source.finish_batch(batch, random)


def _read_fold(path: Path, split: Split, num_classes: int, preprocessing: Preprocessing) -> list[Cloud]:
    with reading(path, "a few-shot fold"):
        points, _, labels = zip(*read_pickle(path)[split], strict=True)
        checked = check_labels(np.array(labels), len(points), range(num_classes), path)
        return [as_cloud(cloud, label, preprocessing, path) for cloud, label in zip(points, checked, strict=True)]
