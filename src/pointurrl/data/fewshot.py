"""Few-shot episodes of any dataset of labelled objects."""

from typing import Any

import numpy as np

from pointurrl.data.base import Batch, PointDataModule, Split
from pointurrl.data.objects import ObjectDataModule
from pointurrl.errors import InputError, require, require_positive


class FewShotDataModule(PointDataModule):
    """One episode of `source`: `ways` classes, each with `shots` training shapes and `queries` test shapes.

    The episode follows from `fold` alone, so that different models and seeds meet the same ones.
    """

    def __init__(
        self, source: ObjectDataModule, ways: int = 5, shots: int = 10, queries: int = 20, fold: int = 0
    ) -> None:
        super().__init__(source.root, source.batch_size, seed=source.seed, num_workers=source.num_workers)
        require(ways >= 2, "ways", ways, "at least 2")
        require(fold >= 0, "fold", fold, "at least 0")
        require_positive(shots=shots, queries=queries)
        self.source, self.ways, self.fold = source, ways, fold
        self.sizes: dict[Split, int] = {"train": shots, "test": queries}

    def _make_splits(self) -> dict[Split, Any]:
        self.source.setup()
        self.preprocessing, whole = self.source.preprocessing, self.source.splits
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
        rng = np.random.default_rng(self.fold)
        classes = np.sort(rng.choice(enough, self.ways, replace=False))
        self.class_names = tuple(self.source.class_names[label] for label in classes)
        splits: dict[Split, Any] = {}
        for split, objects in whole.items():
            # The test shapes' stream is their own, so that they are the same for any number of shots.
            draws = np.random.default_rng([self.fold, split == "test"])
            members = [draws.permutation(np.flatnonzero(objects.labels == label)) for label in classes]
            chosen = objects.subset(np.concatenate([some[: self.sizes.get(split)] for some in members]), objects.seed)
            chosen.labels = np.searchsorted(classes, chosen.labels)
            splits[split] = chosen
        return splits

    def finish_batch(self, batch: Batch, random: bool) -> Batch:
        return self.source.finish_batch(batch, random)
