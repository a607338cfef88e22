"""What all datasets share: splits, loaders and augmentation on the device."""

import os
import signal
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar, Literal, get_args

import torch
from lightning.pytorch import LightningDataModule
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, DistributedSampler

from pointurrl.errors import InputError, require, require_choice, require_positive
from pointurrl.io import PassedOver
from pointurrl.transforms import Augmentation, Preprocessing, augment

Batch = dict[str, Tensor]
Split = Literal["train", "val", "test"]


class Batches(Dataset[Batch]):
    """A dataset that makes whole batches.

    A key is `epoch * len(self) + index`. Random choices follow from the keys, so they are the same in any process.
    """

    batch_size: int | None = None
    """In place of the DataModule's"""
    uses_workers = True

    def __len__(self) -> int:
        raise NotImplementedError

    def __getitems__(self, keys: list[int]) -> Batch:
        raise NotImplementedError

    def fingerprint(self) -> str:
        return str(len(self))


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
    """Ctrl-C goes to a whole process group, and the run needs its workers until it has saved."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if hasattr(os, "setpgrp"):
        os.setpgrp()


class PointDataModule(LightningDataModule):
    """The base of all datasets.

    A batch is a dictionary with `points` (B, N, 3 + features) and, as far as the dataset has them, `labels` (B,) and
    `point_labels` (B, N).

    Args:
        augmentation: Of training batches; see `pointurrl.transforms.augment`.
        val_fraction: The share of the training data that is held out for validation. It is the same for every seed.
        seed: Of the order of the data and the choice of points.
        num_workers: Loader processes. Batches come from a memory map, so none are needed on a CPU.

    Attributes:
        class_names, point_class_names: Of `labels` and of `point_labels`; empty where there are none.
        num_features: Values per point after x, y and z.
        seen: What a pretrained model has met, as in `PointModel.trained_on`. Set before `setup`, it is never scored.
        trained_on: After `setup`, the same for what this data's training and validation splits hold.
        passed_over: After `setup`, the files and points that are in no split.
    """

    preprocessing: Preprocessing
    class_names: Sequence[str] = ()
    point_class_names: Sequence[str] = ()
    num_features = 0
    layout_help: ClassVar[str] = ""

    def __init__(
        self,
        root: str | Path | None = None,
        batch_size: int = 64,
        augmentation: Augmentation = "stretch",
        val_fraction: float = 0.0,
        seed: int = 0,
        num_workers: int = 0,
    ) -> None:
        super().__init__()
        require_positive(batch_size=batch_size)
        require_choice("augmentation", augmentation, get_args(Augmentation))
        require(0 <= val_fraction < 1, "val_fraction", val_fraction, "at least 0 and below 1")
        require(num_workers >= 0, "num_workers", num_workers, "at least 0")
        require(seed >= 0, "seed", seed, "at least 0")
        self.root = None if root is None else Path(root).expanduser().resolve()
        self.batch_size, self.augmentation, self.val_fraction = batch_size, augmentation, val_fraction
        self.seed, self.num_workers = seed, num_workers
        self.splits: dict[Split, Any] = {}
        self.seen: dict[str, bool] = {}
        self.trained_on: dict[str, bool] = {}
        self.passed_over = PassedOver()
        self._position = {"epoch": 0, "batches": 0}

    def list_unused_settings(self) -> dict[str, str]:
        """Give the arguments that have no effect on this data, each with the reason. It is called after `setup`."""
        return {}

    def state_dict(self) -> dict[str, Any]:
        """The epoch that training goes on in, and the batches of it that are done."""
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

    def _make_splits(self) -> dict[Split, Any]:
        """A `Batches` for each split; "val" may be missing."""
        raise NotImplementedError

    def point_class_counts(self) -> list[int]:
        """The training split's points in each of `point_class_names`."""
        raise NotImplementedError

    def _wrong_layout(self, problem: str) -> InputError:
        return InputError(f"{problem}\n{self.layout_help}")

    def _existing_root(self) -> Path:
        if self.root is None:
            raise self._wrong_layout("data.root is not set.")
        if not self.root.is_dir():
            raise self._wrong_layout(f"data.root: there is no folder {self.root}.")
        return self.root

    def setup(self, stage: str | None = None) -> None:
        # No prepare_data: downloads and the cache have locks, which also serve separate jobs.
        if not self.splits:
            self.splits = self._make_splits()
            for store in {part.store for part in self.splits.values() if hasattr(part, "store")}:
                self.passed_over.count_points(store.dropped)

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
        """The steps that run on the device. `random` asks for those of training."""
        return batch | {"points": augment(batch["points"], self.augmentation)} if random else batch

    def on_after_batch_transfer(self, batch: Batch, dataloader_idx: int) -> Batch:
        return self.finish_batch(batch, random=self.trainer is not None and self.trainer.training)
