"""Datasets of single objects."""

import sys
from collections.abc import Callable
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

from pointurrl import ops
from pointurrl.data.base import Batch, Batches, PointDataModule, Split
from pointurrl.data.cache import Cloud, CloudStore, Source, cached
from pointurrl.data.resident import Resident, fits_on_device
from pointurrl.errors import require
from pointurrl.io.digests import digest_file
from pointurrl.io.features import NORMALS, SIZE
from pointurrl.rebuilding import Rebuildable, is_built_in, takes_argument
from pointurrl.transforms import Preprocessing, UpAxis
from pointurrl.transforms.augmentation import Flip, augment
from pointurrl.transforms.features import Features


class Objects(Batches):
    """Some of a store's clouds.

    Attributes:
        seed: With one, points are drawn at random; without, as at inference.
        with_all_points: Without a seed, also give labelled clouds whole, as `all_points` and `all_point_labels`, padded
            with the label -1.
    """

    def __init__(self, store: CloudStore, preprocessing: Preprocessing, with_all_points: bool) -> None:
        self.store, self.preprocessing, self.with_all_points = store, preprocessing, with_all_points
        self.indices, self.labels, self.targets = np.arange(len(store)), store.labels, store.targets
        self.seed: int | None = None

    def subset(self, positions: np.ndarray | slice, seed: int | None = None) -> "Objects":
        chosen = copy(self)
        chosen.indices, chosen.labels, chosen.seed = self.indices[positions], self.labels[positions], seed
        chosen.targets = self.targets[positions]
        return chosen

    def __len__(self) -> int:
        return len(self.indices)

    def fingerprint(self) -> str:
        is_from_table = self.targets.size and not self.store.targets.size
        return self.store.fingerprint(self.indices, self.targets if is_from_table else self.labels)

    def sample_for_calibration(self) -> "Objects":
        return self.sample_distinct(1024)

    def sample_distinct(self, count: int) -> "Objects":
        """Take at most `count` of the objects, without the repeats that balance their classes."""
        return self.subset(np.random.default_rng(0).permutation(np.unique(self.indices, return_index=True)[1])[:count])

    def pick_examples(self, count: int) -> list[tuple[int, Cloud]]:
        """Pick one object of each of the commonest classes, then a second of each, and so on."""
        sizes, turns = np.bincount(self.labels), np.empty(len(self), dtype=int)
        for label in np.flatnonzero(sizes):
            turns[self.labels == label] = np.arange(sizes[label])
        chosen = np.lexsort((-sizes[self.labels], turns))[:count].tolist()
        return [(at, self.store[self.indices[at]]._replace(label=int(self.labels[at]))) for at in chosen]

    def __getitems__(self, keys: list[int]) -> Batch:
        positions = np.remainder(keys, len(self))
        clouds = [self.store[index] for index in self.indices[positions]]
        points = [cloud.points for cloud in clouds]
        drawn = self.preprocessing.sample_indices(
            points, None if self.seed is None else np.random.default_rng([self.seed, *keys])
        )

        def sample(arrays: list[np.ndarray]) -> np.ndarray:
            return np.stack([array.take(rows, axis=0) for array, rows in zip(arrays, drawn, strict=True)])

        arrays = {"points": sample(points), "labels": self.labels[positions], "indices": self.indices[positions]}
        arrays |= {"targets": self.targets[positions]} if self.targets.size else {}
        batch = {key: torch.from_numpy(value) for key, value in arrays.items()}
        if point_labels := [cloud.point_labels for cloud in clouds if cloud.point_labels is not None]:
            batch["point_labels"] = torch.from_numpy(sample(point_labels)).long()
            if self.with_all_points and self.seed is None:
                batch["all_points"] = pad_sequence(list(map(torch.tensor, points)), True)
                batch["all_point_labels"] = pad_sequence(list(map(torch.tensor, point_labels)), True, -1).long()
        return batch


class ObjectDataModule(Rebuildable, PointDataModule):
    """The base of datasets of single objects. A subclass sets `class_names` and implements `list_sources`.

    Args:
        num_points, normalize, sampling: See `pointurrl.transforms.Preprocessing`.
        up_axis: Of the files, or "any" for objects that share none. With "auto", a run chooses it and `aligned` by the
            training labels; until then it is "any" for an invariant encoder, and y for others.
        aligned: Whether the objects also face the same way. By default those of a benchmark do.
        size: Give the model each object's real size, for files that share a unit.
        score_all_points: Score parts on all of a cloud's points, and not only on the sample that the encoder sees.
        on_device: Keep the training split on the device if it fits, and draw its batches there.
        label_fraction, labels_per_class: Train on only this share of each class (at least one object), and on at most
            this many. The seed chooses which.
        options: Those of `PointDataModule`.
    """

    is_aligned: ClassVar[bool] = True

    def __init__(
        self,
        root: str | Path | None = None,
        num_points: int = 1024,
        normalize: bool = True,
        sampling: Literal["random", "fps"] = "random",
        score_all_points: bool = True,
        on_device: bool = False,
        label_fraction: float = 1.0,
        labels_per_class: int | None = None,
        up_axis: UpAxis | Literal["auto"] | None = "y",
        aligned: bool | None = None,
        size: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(root, **options)
        require(normalize or not size, "size", size, "false where objects are not normalised, and so keep their size")
        self.features = Features([*(name for name in self.features.names if name != SIZE), *[SIZE] * size])
        self.chooses_pose = up_axis in ("auto", None)
        up: UpAxis = "y" if up_axis is None or up_axis == "auto" else up_axis
        require(not (aligned and self.chooses_pose), "aligned", aligned, "left out unless data.up_axis names an axis")
        aligned = self.is_aligned and up != "any" if aligned is None else aligned
        self.preprocessing = Preprocessing(num_points, normalize, sampling, up, features=self.features, aligned=aligned)
        self.score_all_points = score_all_points
        require(0 < label_fraction <= 1, "label_fraction", label_fraction, "above 0 and at most 1")
        require(labels_per_class is None or labels_per_class > 0, "labels_per_class", labels_per_class, "at least 1")
        self.on_device, self.label_fraction, self.labels_per_class = on_device, label_fraction, labels_per_class
        self._resident: Resident | None = None
        self.point_class_names = tuple(f"{name}_{part}" for name, parts in self.part_names.items() for part in parts)

    def prepare_for(self, is_invariant: bool) -> None:
        super().prepare_for(is_invariant)
        self.chooses_pose &= is_invariant
        if self.chooses_pose:
            self.preprocessing = replace(self.preprocessing, up_axis="any", aligned=False)

    def list_sources(self) -> dict[Split, list[Source]]:
        """List the sources of "train" and of "test", as `file_source` makes them."""
        raise NotImplementedError(f"{type(self).__name__} must implement list_sources.")

    def list_cache_settings(self) -> dict[str, Any]:
        """Give all that the cached clouds depend on, besides their files."""
        frame = {"normalize": self.preprocessing.normalize, "up_axis": self.preprocessing.up_axis}
        frame |= {"invariant": self.preprocessing.invariant} if self.preprocessing.up_axis == "any" else {}
        return {"root": self.root, "classes": self.class_names, "features": self.features.names} | frame

    def _describe_own_code(self) -> dict[str, Any]:
        """Tie the cache of a user's dataset to its code and its own arguments, which may change how files are read."""
        if is_built_in(type(self)):
            return {}
        own = {name: value for name, value in self.arguments.items() if not takes_argument(ObjectDataModule, name)}
        file = getattr(sys.modules.get(type(self).__module__), "__file__", None)
        # A notebook's class has no file, so it is read anew for each definition.
        return {"own": own, "code": digest_file(Path(file)) if file and Path(file).is_file() else id(type(self))}

    def make_splits(self) -> dict[Split, Any]:
        whole = {}
        for split, sources in self.list_sources().items():
            name = f"{type(self).__name__.removesuffix('DataModule')}-{split}"
            store = cached(name, self.list_cache_settings() | self._describe_own_code(), sources)
            whole[split] = Objects(store, self.preprocessing, self.score_all_points)
            if len(whole[split]) == 0:
                raise self.explain_layout(f"The {split} split in {self.root} is empty.")
        kept, held_out = stratified_split(whole["train"].labels, self.val_fraction)
        kept = kept[self._choose_labelled(whole["train"].labels[kept])]
        splits: dict[Split, Any] = {"train": whole["train"].subset(kept, self.seed), "test": whole["test"]}
        if self.val_fraction:
            require(len(held_out) > 0, "data.val_fraction", self.val_fraction, "large enough to hold out a shape")
            splits["val"] = whole["train"].subset(held_out)
        return splits

    def _choose_labelled(self, labels: np.ndarray) -> np.ndarray:
        """Mark which of the training objects, whose classes are `labels`, are trained on."""
        rng = np.random.default_rng(self.seed)
        return _choose_from_each(
            labels, lambda size: min(max(1, round(self.label_fraction * size)), self.labels_per_class or size), rng
        )

    def _training_batches(self) -> Batches:
        train = self.splits["train"]
        if self.on_device and self.trainer is not None and isinstance(train, Objects):
            device = self.trainer.strategy.root_device
            if fits_on_device(train.store, train.indices, device):
                self._resident = self._resident or Resident(train.store, train.indices, train.labels, device)
        return self._resident or train

    def teardown(self, stage: str) -> None:
        self._resident = None

    def finish_batch(self, batch: Batch, random: bool) -> Batch:
        if self._resident and "positions" in batch:
            batch = self._resident.sample_batch(batch["positions"], self.preprocessing)
        if self.preprocessing.sampling == "fps":
            kept = self.preprocessing.subsample(batch["points"][..., :3], random)
            batch = batch | {key: ops.gather(batch[key], kept) for key in ("points", "point_labels") if key in batch}
        # For a stored run that goes on: which way a principal axis points is partly chance.
        if random and self.preprocessing.up_axis == "any" and not self.preprocessing.invariant:
            batch = augment(batch, [Flip()], self.features.locate(NORMALS))
        return super().finish_batch(batch, random)


def _choose_from_each(labels: np.ndarray, count: Callable[[int], int], rng: np.random.Generator) -> np.ndarray:
    """Make a mask with `count(size)` members of each class."""
    chosen = np.zeros(len(labels), dtype=bool)
    for label in np.unique(labels):
        members = rng.permutation(np.flatnonzero(labels == label))
        chosen[members[: count(len(members))]] = True
    return chosen


def stratified_split(labels: np.ndarray, fraction: float) -> tuple[np.ndarray, np.ndarray]:
    """Give the positions that are kept and those held out: `fraction` of each class, but never all of it."""
    held_out = _choose_from_each(labels, lambda size: min(round(fraction * size), size - 1), np.random.default_rng(0))
    return np.flatnonzero(~held_out), np.flatnonzero(held_out)
