"""What all datasets share: splits, loaders and augmentation on the device."""

import os
import signal
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from lightning.pytorch import LightningDataModule
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, DistributedSampler

from pointurrl.data.cache import Cloud, CloudStore
from pointurrl.errors import InputError, require, require_positive
from pointurrl.io import PassedOver
from pointurrl.io.features import COLOR, NORMALS, name_feature
from pointurrl.transforms import DataDescription, Preprocessing
from pointurrl.transforms.augmentation import Augmentations, augment, list_augmentations
from pointurrl.transforms.features import Features

Batch = dict[str, Tensor]
Split = Literal["train", "val", "test"]


class Batches(Dataset[Batch]):
    """A dataset that makes whole batches.

    A key is `epoch * len(self) + index`. Random choices follow from the keys, so they are the same in any process.
    """

    batch_size: int | None = None
    """In place of the DataModule's"""
    uses_workers = True
    store: CloudStore
    indices: np.ndarray
    """Of its clouds in the store"""

    def __len__(self) -> int:
        raise NotImplementedError

    def __getitems__(self, keys: list[int]) -> Batch:
        raise NotImplementedError

    def fingerprint(self) -> str:
        """Digest its points and labels."""
        return self.store.fingerprint(self.indices)

    def sample_for_calibration(self) -> "Batches | None":
        """Give a fair and bounded sample of it, as the model will meet such data, or None if there is none."""
        return None

    def pick_examples(self, count: int) -> list[tuple[int, Cloud]]:
        """Pick at most `count` clouds for pictures, each with its position among `indices`."""
        return []


class _EpochSampler(DistributedSampler[int]):
    """Shuffles by seed and epoch alone, and gives the keys that `Batches` takes.

    Attributes:
        done: An epoch, and how many of its items came before a resume.
    """

    done = (0, 0)

    def __iter__(self) -> Iterator[int]:
        first_key = self.epoch * len(self.dataset)  # type: ignore[arg-type]
        rest = islice(super().__iter__(), self.done[1] if self.epoch == self.done[0] else 0, None)
        return (first_key + index for index in rest)


def _unchanged(batch: Any) -> Any:
    return batch


def _leave_signals_to_the_run(worker: int) -> None:
    """Shield a loader's worker from Ctrl-C, since the run needs it until it has saved."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if hasattr(os, "setpgrp"):
        os.setpgrp()


class PointDataModule(LightningDataModule):
    """The base of all datasets.

    A batch is a dictionary with `points` (B, N, 3 + features) and, as far as the dataset has them, `labels` (B,),
    `point_labels` (B, N) and `targets` (B, T).

    Args:
        augmentation: Of training batches: a name, an `Augmentation`, or a list of those.
        features: What the model takes after x, y and z: "color", "normals", or the names of other fields.
        color: The same as "color" at the start of `features`.
        labels: What the task needs: the "classes" of objects, those of "points", "targets", or "auto" for any.
        val_fraction: The share of the training data that is held out for validation. It is the same for every seed.
        seed: Of the order of the data and the choice of points.
        num_workers: Loader processes. Batches come from a memory map, so none are needed on a CPU.

    Attributes:
        class_names, point_class_names, target_names: Of `labels`, `point_labels` and `targets`; empty without them.
        part_names: For a dataset with part labels, those of each class. Parts are numbered through all classes in turn.
        available_features: Those that its files can have; None for any.
        split: For data that is not divided beforehand, the record of its division, which checkpoints store.
        chooses_pose: Whether the objects' pose is left for a run to choose.
        test_groups: For each test object, a name that it shares with those that it is not independent of.
        unlabelled: The clouds of the user's files that have no label, by name. A run predicts them.
        seen: What a pretrained model has met, as in `PointModel.trained_on`. Set before `setup`, it is never scored.
        trained_on: After `setup`, the same for what this data's training and validation splits hold.
        passed_over: After `setup`, the files and points that are in no split.
    """

    preprocessing: Preprocessing
    class_names: Sequence[str] = ()
    point_class_names: Sequence[str] = ()
    target_names: Sequence[str] = ()
    part_names: Mapping[str, Sequence[str]] = {}
    available_features: ClassVar[Sequence[str] | None] = ()
    split: dict[str, Any] | None = None
    chooses_pose = False
    test_groups: Sequence[str] = ()
    unlabelled: Mapping[str, np.ndarray] = {}
    layout_help: ClassVar[str] = ""

    def __init__(
        self,
        root: str | Path | None = None,
        batch_size: int = 64,
        augmentation: Augmentations = "stretch",
        features: Sequence[str] = (),
        color: bool = False,
        labels: Literal["auto", "classes", "points", "targets"] = "auto",
        val_fraction: float = 0.0,
        seed: int = 0,
        num_workers: int = 0,
    ) -> None:
        super().__init__()
        require_positive(batch_size=batch_size)
        names = list(dict.fromkeys(map(name_feature, [COLOR] * color + list(map(str, features)))))
        if (available := self.available_features) is not None:
            require(set(names) <= set(available), "features", names, f"among those of this dataset, {list(available)}")
        self.features, self.labels = Features(names), labels
        require(0 <= val_fraction < 1, "val_fraction", val_fraction, "at least 0 and below 1")
        require(num_workers >= 0, "num_workers", num_workers, "at least 0")
        require(seed >= 0, "seed", seed, "at least 0")
        self.root = None if root is None else Path(root).expanduser().resolve()
        self.batch_size, self.augmentation, self.val_fraction = (
            batch_size,
            list_augmentations(augmentation),
            val_fraction,
        )
        self.seed, self.num_workers = seed, num_workers
        self.splits: dict[Split, Any] = {}
        self.seen: dict[str, bool] = {}
        self.trained_on: dict[str, bool] = {}
        self.passed_over = PassedOver()
        self._stored_features: Features | None = None
        self._position = {"epoch": 0, "batches": 0}

    def describe(self) -> DataDescription:
        """Tell a model what this data is. Before `setup`, only what does not depend on the files is known."""
        return DataDescription(
            self.preprocessing,
            self.class_names,
            self.point_class_names,
            self.point_class_counts if self.splits and self.labels == "points" else (),
            self.part_names,
            self.target_names,
            self.trained_on,
            *self._measure_targets(),
        )

    def _measure_targets(self) -> tuple[list[float], list[float]]:
        if not (self.splits and self.target_names):
            return [], []
        targets = self.splits["train"].targets
        return targets.mean(axis=0, dtype=float).tolist(), targets.std(axis=0, dtype=float).tolist()

    def prepare_for(self, is_invariant: bool) -> None:
        """Adapt to an encoder that is invariant to rotation, or to one that is not. Call it before `setup`."""
        self.preprocessing = replace(self.preprocessing, invariant=is_invariant)

    def check_labels(self) -> None:
        """Refuse, before any file is read, a task that needs labels which this data lacks."""
        names = {"classes": self.class_names, "points": self.point_class_names, "targets": self.target_names}
        if not names.get(self.labels, True):
            item = "point" if self.labels == "points" else "object"
            raise InputError(
                f"This task needs a label for each {item}, which {type(self).__name__} lacks. Change data=."
            )

    def continue_from(
        self, preprocessing: Preprocessing, class_names: Sequence[str], split: dict[str, Any] | None
    ) -> None:
        """Keep to the scales, the classes and the split of a stored model. Call it before `setup`."""
        if preprocessing.features.names != self.features.names:
            raise InputError(
                f"The model takes the features {list(preprocessing.features.names)}, and the data gives "
                f"{list(self.features.names)}. Match data.features, data.color and data.size."
            )
        self._stored_features = preprocessing.features

    def name_test_cloud(self, position: int, cloud: Cloud) -> str:
        return self.class_names[cloud.label] if self.class_names else f"test cloud {position + 1}"

    def list_unscored_files(self) -> list[Path]:
        """List the user's files that are in a split, but not in the test split."""
        return []

    def list_unused_settings(self) -> dict[str, str]:
        """Give the arguments that have no effect on this data, each with the reason. It is called after `setup`."""
        return {}

    def state_dict(self) -> dict[str, Any]:
        """Give the epoch that training goes on in, and the batches of it that are done."""
        if self.trainer is None:
            return self._position
        epochs: Any = self.trainer.fit_loop.epoch_progress.current
        batches = vars(self.trainer.fit_loop.epoch_loop.batch_progress.current)["processed"]
        if (batches or epochs.started > epochs.processed) and batches < self.trainer.num_training_batches:
            return {"epoch": epochs.started - 1, "batches": batches}
        return {"epoch": epochs.started, "batches": 0}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._position = state_dict

    @cached_property
    def fingerprints(self) -> dict[str, str]:
        """For each split, a digest of its points and labels. It does not depend on the files' place or dates."""
        return {split: batches.fingerprint() for split, batches in self.splits.items()}

    def make_splits(self) -> dict[Split, Any]:
        """Make a `Batches` for each split; "val" may be missing."""
        raise NotImplementedError

    @cached_property
    def point_class_counts(self) -> list[int]:
        """The training split's points in each of `point_class_names`."""
        train = self.splits["train"]
        return train.store.count_point_labels(np.unique(train.indices), len(self.point_class_names))

    def explain_layout(self, problem: str) -> InputError:
        """Make the error for a folder that is not as this dataset expects, with its `layout_help`."""
        return InputError(f"{problem}\n{self.layout_help}")

    def check_root(self) -> Path:
        """Give `root`, or an error if that is no folder."""
        if self.root is None:
            raise self.explain_layout("data.root is not set.")
        if not self.root.is_dir():
            raise self.explain_layout(f"data.root: there is no folder {self.root}.")
        return self.root

    def setup(self, stage: str | None = None) -> None:
        # No prepare_data: downloads and the cache have locks, which also serve separate jobs.
        if self.splits:
            return
        self.splits = self.make_splits()
        for store in {part.store for part in self.splits.values()}:
            self.passed_over.count_points(store.dropped)
        # The cache holds fields as they are, since their scale follows from the split.
        features, train = self._stored_features or self.features, self.splits["train"]
        if features.needs_fitting:
            clouds = map(train.store.points, train.indices[:: 1 + len(train.indices) // 1000])
            features = features.fit(np.concatenate([cloud[:: 1 + len(cloud) // 1000] for cloud in clouds]))
        self.preprocessing = replace(self.preprocessing, features=features)

    def loader(self, dataset: Batches, **options: Any) -> DataLoader[Batch]:
        # Its own generator: a loader otherwise draws from the global one, and so shifts the masks after a resume.
        options = {"batch_size": dataset.batch_size or self.batch_size, "generator": torch.Generator(), **options}
        workers = self.num_workers if dataset.uses_workers else 0
        return DataLoader(
            dataset, collate_fn=_unchanged, num_workers=workers, worker_init_fn=_leave_signals_to_the_run, **options
        )

    def _training_batches(self) -> Batches:
        return self.splits["train"]

    def train_dataloader(self) -> DataLoader[Batch]:
        dataset = self._training_batches()
        ranks, rank = (self.trainer.world_size, self.trainer.global_rank) if self.trainer else (1, 0)
        sampler = _EpochSampler(dataset, ranks, rank, seed=self.seed * 100_003)  # It adds the epoch to the seed.
        # Lightning sets the epoch only after a resumed run's workers have begun to fetch.
        sampler.set_epoch(self._position["epoch"])
        sampler.done = (self._position["epoch"], self._position["batches"] * self.batch_size)
        return self.loader(dataset, sampler=sampler, drop_last=len(sampler) >= self.batch_size)

    def val_dataloader(self) -> Any:
        return self.loader(self.splits["val"]) if "val" in self.splits else []

    def test_dataloader(self) -> DataLoader[Batch]:
        return self.loader(self.splits["test"])

    def finish_batch(self, batch: Batch, random: bool) -> Batch:
        """Do the steps that run on the device. `random` asks for those of training."""
        features = self.preprocessing.features
        for key in {"points", "all_points"} & set(batch) if features.means else ():
            means, spreads = batch[key].new_tensor([(0, 0, 0, *features.means), (1, 1, 1, *features.spreads)])
            batch = batch | {key: (batch[key] - means) / spreads}
        return augment(batch, self.augmentation, features.locate(NORMALS)) if random else batch

    def on_after_batch_transfer(self, batch: Batch, dataloader_idx: int) -> Batch:
        return self.finish_batch(batch, random=self.trainer is not None and self.trainer.training)
