"""What all datasets share: splits, loaders and augmentation on the device."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, ClassVar, Literal, get_args

import numpy as np
import torch
from lightning.pytorch import LightningDataModule
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, DistributedSampler

from pointurrl import ops
from pointurrl.data.cache import Cloud, CloudStore, Source, cached
from pointurrl.errors import InputError, require, require_choice, require_positive
from pointurrl.transforms import Augmentation, Preprocessing, augment

Batch = dict[str, Tensor]
Split = Literal["train", "val", "test"]


class Batches(Dataset[Batch]):
    """A dataset that makes whole batches.

    A key is `epoch * len(self) + index`. Random choices follow from the keys, so they are the same in any process.
    """

    def __len__(self) -> int:
        raise NotImplementedError

    def __getitems__(self, keys: list[int]) -> Batch:
        raise NotImplementedError


class _EpochSampler(DistributedSampler[int]):
    """Shuffles by seed and epoch alone, and gives the keys that `Batches` takes."""

    def __iter__(self) -> Iterator[int]:
        first_key = self.epoch * len(self.dataset)  # type: ignore[arg-type]
        return (first_key + index for index in super().__iter__())


def _unchanged(batch: Any) -> Any:
    return batch


class PointDataModule(LightningDataModule):
    """The base of all datasets.

    A batch is a dictionary with `points` (B, N, 3 + features) and, as far as the dataset has them, `labels` (B,) and
    `point_labels` (B, N).

    Args:
        augmentation: Of training batches; see `pointurrl.transforms.augment`.
        val_fraction: The share of the training data that is held out for validation. It is the same for every seed.
        seed: Of the order of the data and the choice of points.
        num_workers: Loader processes. Batches come from a memory map, so none are needed on a CPU.
    """

    class_names: Sequence[str] = ()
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

    def _make_splits(self) -> dict[Split, Any]:
        """A `Batches` for each split; "val" may be missing."""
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

    def loader(self, dataset: Batches, **options: Any) -> DataLoader[Batch]:
        # Its own generator: a loader otherwise draws from the global one, and so shifts the masks after a resume.
        options = {"batch_size": self.batch_size, "generator": torch.Generator(), **options}
        return DataLoader(dataset, collate_fn=_unchanged, num_workers=self.num_workers, **options)

    def train_dataloader(self) -> DataLoader[Batch]:
        dataset = self.splits["train"]
        ranks, rank = (self.trainer.world_size, self.trainer.global_rank) if self.trainer else (1, 0)
        sampler = _EpochSampler(dataset, ranks, rank, seed=self.seed * 100_003)  # It adds the epoch to the seed.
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


class Objects(Batches):
    """Some of a store's clouds. With a `seed` their points are drawn at random, and without one as at inference."""

    def __init__(self, store: CloudStore, indices: np.ndarray, preprocessing: Preprocessing, seed: int | None) -> None:
        self.store, self.indices, self.preprocessing, self.seed = store, indices, preprocessing, seed

    @property
    def labels(self) -> np.ndarray:
        return self.store.labels[self.indices]

    def subset(self, positions: np.ndarray, seed: int | None = None) -> "Objects":
        return Objects(self.store, self.indices[positions], self.preprocessing, seed)

    def __len__(self) -> int:
        return len(self.indices)

    def __getitems__(self, keys: list[int]) -> Batch:
        indices = self.indices[np.remainder(keys, len(self))]
        clouds = [self.store[index] for index in indices]
        rng = None if self.seed is None else np.random.default_rng([self.seed, *keys])
        drawn = list(zip(clouds, self.preprocessing.draw([cloud.points for cloud in clouds], rng), strict=True))
        batch = {
            "points": np.stack([cloud.points.take(rows, axis=0) for cloud, rows in drawn]),
            "labels": self.store.labels[indices],
            "indices": indices,
        }
        point_labels = [cloud.point_labels[rows] for cloud, rows in drawn if cloud.point_labels is not None]
        if point_labels:
            batch["point_labels"] = np.stack(point_labels).astype(np.int64)
        return {key: torch.from_numpy(value) for key, value in batch.items()}


class ObjectDataModule(PointDataModule):
    """The base of datasets of single objects. A subclass sets `class_names` and lists its `_sources`.

    Args:
        num_points, normalize, sampling: See `pointurrl.transforms.Preprocessing`.
        options: Those of `PointDataModule`.
    """

    def __init__(
        self,
        root: str | Path | None = None,
        num_points: int = 1024,
        normalize: bool = True,
        sampling: Literal["random", "fps"] = "random",
        **options: Any,
    ) -> None:
        super().__init__(root, **options)
        self.preprocessing = Preprocessing(num_points, normalize, sampling)

    def _sources(self) -> dict[Split, list[Source]]:
        """The sources of "train" and "test". Their clouds come from `as_object`."""
        raise NotImplementedError

    def _cache_settings(self) -> dict[str, Any]:
        """All that the stored clouds depend on, besides their files."""
        frame = {key: value for key, value in asdict(self.preprocessing).items() if key in ("normalize", "up_axis")}
        return {"root": self.root, "classes": self.class_names} | frame

    def _make_splits(self) -> dict[Split, Any]:
        sources = self._sources()
        for split, found in sources.items():
            if not found:
                raise self._wrong_layout(f"The {split} split in {self.root} is empty.")
        name, settings = type(self).__name__.removesuffix("DataModule"), self._cache_settings()
        whole = {}
        for split, found in sources.items():
            store = cached(f"{name}-{split}", settings, found)
            whole[split] = Objects(store, np.arange(len(store)), self.preprocessing, None)
        kept, held_out = stratified_split(whole["train"].labels, self.val_fraction)
        splits: dict[Split, Any] = {"train": whole["train"].subset(kept, self.seed), "test": whole["test"]}
        if self.val_fraction:
            require(len(held_out) > 0, "data.val_fraction", self.val_fraction, "large enough to hold out a shape")
            splits["val"] = whole["train"].subset(held_out)
        return splits

    def finish_batch(self, batch: Batch, random: bool) -> Batch:
        if self.preprocessing.sampling == "fps":
            kept = self.preprocessing.thin(batch["points"], random)
            batch = batch | {key: ops.gather(batch[key], kept) for key in ("points", "point_labels") if key in batch}
        return super().finish_batch(batch, random)


def as_object(
    xyz: np.ndarray, label: int, preprocessing: Preprocessing, name: object, point_labels: np.ndarray | None = None
) -> Cloud:
    """Check a cloud that was read from `name`, drop its non-finite points and put it in the model's frame."""
    if xyz.ndim != 2 or xyz.shape[1] < 3 or xyz.dtype.kind not in "fiu":
        raise InputError(f"{name} holds {xyz.dtype} of shape {xyz.shape}, not points (N, 3). Replace it.")
    xyz = xyz[:, :3]
    if not np.isfinite(xyz).all():
        finite = np.isfinite(xyz).all(axis=1)
        xyz, point_labels = xyz[finite], None if point_labels is None else point_labels[finite]
    return Cloud(preprocessing.frame(xyz, str(name)).to_model(xyz).astype(np.float32), label, point_labels)


def stratified_split(labels: np.ndarray, fraction: float) -> tuple[np.ndarray, np.ndarray]:
    """The positions that are kept and those held out: `fraction` of each class, but never all of it."""
    rng = np.random.default_rng(0)
    held_out = np.zeros(len(labels), dtype=bool)
    for label in np.unique(labels):
        members = rng.permutation(np.flatnonzero(labels == label))
        held_out[members[: min(round(fraction * len(members)), len(members) - 1)]] = True
    return np.flatnonzero(~held_out), np.flatnonzero(held_out)
