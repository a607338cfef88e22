"""LiDAR tiles and other large scenes, as crops for a scene encoder."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pointurrl.data.base import Batch, Batches, Split
from pointurrl.data.cache import Cloud, CloudStore
from pointurrl.data.folder import FolderDataModule
from pointurrl.data.folder_split import SavedSplit
from pointurrl.data.rooms import WholeRooms
from pointurrl.errors import InputError, require, require_positive
from pointurrl.io.las import LAS_SUFFIXES
from pointurrl.io.points import read_one_of_many
from pointurrl.transforms import Preprocessing, blocks
from pointurrl.transforms.parts import VOXELS_PER_UNIT, WINDOW, choose_voxel_size

_MOST_CROP_POINTS, _MOST_ANCHORS, _MEASURED_FILES = 2**16, 4096, 3
_MOST_THINNING, _CROPS, _LABELS_PER_CROP = 100, 128, 25


class Crops(Batches):
    """Random square crops of some of a store's tiles, which stay on disk.

    Attributes:
        anchors: (n, 2): the tile and the row of each point that a crop may be laid round.
        labelled: For each tile, the only rows whose labels are trained on; None for all.
        thinned_share: Of the crops, those that are thinned, so that a model also serves sparser surveys.
    """

    thinned_share = 0.35

    def __init__(self, store: CloudStore, tiles: np.ndarray, num_points: int, count: int, seed: int) -> None:
        self.store, self.indices, self.num_points, self.count, self.seed = (
            store,
            np.unique(tiles),
            num_points,
            count,
            seed,
        )
        rng, sizes = np.random.default_rng(0), store.sizes[self.indices]
        drawn = rng.choice(self.indices, 16 * _MOST_ANCHORS, p=sizes / sizes.sum())
        self.anchors = np.stack([drawn, rng.integers(store.sizes[drawn])], axis=1)
        self.labelled: dict[int, np.ndarray] | None = None

    def __len__(self) -> int:
        return self.count

    def anchor_at_labels(self, most_per_class: int | None) -> list[int]:
        """Lay crops round labelled points, at most `most_per_class` as the seed chooses. Give each class's count."""
        rng, most = np.random.default_rng(self.seed), most_per_class or _MOST_ANCHORS
        chosen: dict[int, np.ndarray] = {}  # Rows of a random key, a tile and a row. The lowest keys are a fair sample.
        for tile in self.indices.tolist():
            labels = self.store.point_labels(tile)
            assert labels is not None
            for label in np.flatnonzero(np.bincount(labels[labels >= 0])).tolist():
                rows = np.flatnonzero(labels == label)
                keys = rng.random(len(rows))
                best = keys.argpartition(min(most, len(rows)) - 1)[:most]
                pool = np.vstack([*chosen.get(label, ()), np.c_[keys[best], np.full(len(best), tile), rows[best]]])
                chosen[label] = pool[pool[:, 0].argsort()[:most]]
        if not chosen:
            raise InputError("No training file has a labelled point. Label some, or check data.label_field.")
        self.anchors = np.vstack(list(chosen.values()))[:, 1:].astype(np.int64)
        if most_per_class:
            self.labelled = {tile: self.anchors[self.anchors[:, 0] == tile, 1] for tile in self.indices.tolist()}
        return [len(chosen.get(label, ())) for label in range(max(chosen) + 1)]

    def sample_for_calibration(self) -> "Crops":
        sample = Crops(self.store, self.indices, self.num_points, min(self.count, 24), 0)
        sample.labelled, sample.thinned_share = self.labelled, 0
        return sample

    def pick_examples(self, count: int) -> list[tuple[int, Cloud]]:
        return [
            (int(self.indices.searchsorted(tile)), Cloud(points))
            for tile, points, _ in map(self._crop, range(count // 2))
        ]

    def _crop(self, key: int) -> tuple[int, np.ndarray, np.ndarray | None]:
        rng = np.random.default_rng([self.seed, key])
        tile, anchor = self.anchors[rng.integers(len(self.anchors))].tolist()
        scene = self.store.points(tile)
        thinning = _MOST_THINNING ** rng.random() if rng.random() < self.thinned_share else 1
        width = WINDOW * thinning**0.25
        center = scene[anchor, [0, 2]] + rng.uniform(-0.3, 0.3, 2) * width
        rows = blocks.find_column(scene, center, width)
        count = min(self.num_points, max(int(len(rows) / thinning), min(len(rows), 256)))
        needed = np.array([anchor]) if self.labelled is None else np.intersect1d(self.labelled[tile], rows)
        rows = np.concatenate([needed, rng.choice(rows, count, replace=False)])[: self.num_points]
        points, labels = blocks.cut_block(scene, rows, center), self.store.point_labels(tile, rows)
        points[:, 1] -= np.median(points[:, 1])
        if labels is not None and self.labelled is not None:
            labels = np.where(np.arange(len(rows)) < len(needed), labels, -1)
        return tile, points, labels

    def __getitems__(self, keys: list[int]) -> Batch:
        _, points, labels = zip(*map(self._crop, keys), strict=True)
        # Repeats fill the smaller crops up. They add no voxel, and they get no label.
        size = max(map(len, points))
        batch = {
            "points": np.stack([one[np.arange(size) % len(one)] for one in points]),
            "sizes": np.array(list(map(len, points))),
            "indices": np.remainder(keys, len(self)),
        }
        if labels[0] is not None:
            batch["point_labels"] = np.stack(
                [np.pad(one, (0, size - len(one)), constant_values=-1) for one in labels]
            ).astype(np.int64)
        return {name: torch.from_numpy(values) for name, values in batch.items()}


class TileDataModule(FolderDataModule):
    """A folder of LiDAR tiles, street scans or rooms of any size, z up. They may be labelled in part, or not at all.

    Args:
        voxel_size: Of the encoder's first level, in the files' unit. By default it follows from their density.
        crops_per_epoch: By default 128, however large the survey is, and fewer where few points have labels.
        labels_per_class: Train on at most this many points of each class. The seed chooses which.
        options: Those of `FolderDataModule`.
    """

    layout_help = "Any tree of LAS, LAZ or other point files will do. Tiles to test on may lie in a folder named test."

    def __init__(
        self,
        root: str | Path | None = None,
        *,
        voxel_size: float | None = None,
        crops_per_epoch: int | None = None,
        labels_per_class: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__(
            root,
            **{"batch_size": 2, "augmentation": "survey", "num_points": _MOST_CROP_POINTS, **options},
            block_size=1.0,
        )
        require_positive(
            crops_per_epoch=1 if crops_per_epoch is None else crops_per_epoch,
            voxel_size=1 if voxel_size is None else voxel_size,
        )
        require(labels_per_class is None or labels_per_class > 0, "labels_per_class", labels_per_class, "at least 1")
        self.crops_per_epoch, self.points_per_class, self.voxel_size = crops_per_epoch, labels_per_class, voxel_size
        self.preprocessing = replace(self.preprocessing, voxel_size=voxel_size or 1.0)
        self._chosen_counts: list[int] = []

    def continue_from(self, preprocessing: Preprocessing, class_names: Sequence[str], split: SavedSplit | None) -> None:
        super().continue_from(preprocessing, class_names, split)
        self.voxel_size = self.voxel_size or preprocessing.voxel_size

    def list_unused_settings(self) -> dict[str, str]:
        unlabelled = {} if self.labels == "points" else {"labels_per_class": "pretraining reads no labels"}
        return super().list_unused_settings() | unlabelled

    def measure_scenes(self, paths: Sequence[Path]) -> None:
        super().measure_scenes(paths)
        steps = self.preprocessing
        if self.voxel_size is None:
            # A LAS file that declares no unit is nearly always in metres.
            unit, sizes = steps.unit or (1.0 if paths[0].suffix.lower() in LAS_SUFFIXES else None), []
            for path in paths[:: 1 + (len(paths) - 1) // _MEASURED_FILES]:
                with suppress(InputError):  # It is reported with the other files that cannot be read.
                    cloud = read_one_of_many(path, steps.columns)
                    xyz = (
                        cloud.xyz
                        if cloud.units in (None, (unit,) * 3)
                        else cloud.xyz * np.divide(cloud.units, unit or cloud.units[0])
                    )
                    sizes.append(choose_voxel_size(xyz, unit))
            self.voxel_size = sorted(sizes or [1.0])[(len(sizes) - 1) // 2]
        self.preprocessing = replace(
            steps, voxel_size=self.voxel_size, block_size=WINDOW * VOXELS_PER_UNIT * self.voxel_size
        )

    def make_scene_splits(self, store: CloudStore, scenes: Mapping[Split, np.ndarray]) -> dict[Split, Any]:
        splits: dict[Split, Any] = {}
        for split, some in scenes.items():
            if split == "train" and len(some):
                splits[split] = crops = Crops(
                    store, some, self.preprocessing.num_points, self.crops_per_epoch or _CROPS, self.seed
                )
                if self.labels == "points":
                    self._chosen_counts = crops.anchor_at_labels(self.points_per_class)
                    # Longer training would only learn a few labels by heart.
                    crops.count = self.crops_per_epoch or min(_CROPS, max(16, len(crops.anchors) // _LABELS_PER_CROP))
            elif self.labels == "points" and (len(some) or split == "train"):
                splits[split] = WholeRooms(store, some)
            elif len(some) or split == "train":
                splits[split] = (
                    Crops(store, some, self.preprocessing.num_points, 32, 0) if len(some) else WholeRooms(store, some)
                )
        return splits

    @cached_property
    def point_class_counts(self) -> list[int]:
        if self.points_per_class is None or not self._chosen_counts:
            return super().point_class_counts
        return self._chosen_counts + [0] * (len(self.point_class_names) - len(self._chosen_counts))
