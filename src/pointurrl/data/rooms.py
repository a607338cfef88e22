"""Batches from rooms: blocks to train on, and whole rooms to score."""

from collections.abc import Mapping

import numpy as np
import torch

from pointurrl.data.base import Batch, Batches, Split
from pointurrl.data.cache import Cloud, CloudStore
from pointurrl.transforms import Preprocessing, blocks


class Blocks(Batches):
    """Random columns of some of a store's rooms. An epoch has as many points as the rooms, shared out by their size."""

    def __init__(self, store: CloudStore, rooms: np.ndarray, preprocessing: Preprocessing, seed: int) -> None:
        self.store, self.indices, self.preprocessing, self.seed = store, np.unique(rooms), preprocessing, seed
        self.room_of_block = rooms.repeat((store.sizes[rooms] / preprocessing.num_points).round().astype(int).clip(1))

    def __len__(self) -> int:
        return len(self.room_of_block)

    def pick_examples(self, count: int) -> list[tuple[int, Cloud]]:
        keys = np.unique(np.linspace(0, len(self) - 1, count).astype(int))
        positions = self.indices.searchsorted(self.room_of_block[keys]).tolist()
        return list(zip(positions, map(Cloud, self.__getitems__(keys.tolist())["points"].numpy()), strict=True))

    def __getitems__(self, keys: list[int]) -> Batch:
        assert self.preprocessing.block_size is not None
        points, labels = [], []
        for key in keys:
            index, rng = self.room_of_block[key % len(self)], np.random.default_rng([self.seed, key])
            room = self.store.points(index)
            rows, center = blocks.sample_block(room, self.preprocessing.block_size, self.preprocessing.num_points, rng)
            points.append(blocks.cut_block(room, rows, center))
            if (some := self.store.point_labels(index, rows)) is not None:
                labels.append(some)
        batch = {"points": torch.from_numpy(np.stack(points)), "indices": torch.tensor(keys) % len(self)}
        return batch | {"point_labels": torch.from_numpy(np.stack(labels)).long()} if labels else batch


class WholeRooms(Batches):
    """One room in each batch, as `all_points` (1, N, 3 + features) and `all_point_labels` (1, N)."""

    batch_size = 1

    def __init__(self, store: CloudStore, rooms: np.ndarray) -> None:
        self.store, self.indices = store, rooms

    def __len__(self) -> int:
        return len(self.indices)

    def pick_examples(self, count: int) -> list[tuple[int, Cloud]]:
        """Pick a few small rooms, but not the tiniest: each takes long to label."""
        chosen = self.store.sizes[self.indices].argsort(kind="stable")[len(self) // 4 :][: count // 4].tolist()
        return [(at, self.store[self.indices[at]]) for at in chosen]

    def __getitems__(self, keys: list[int]) -> Batch:
        (key,) = keys
        room = self.store[self.indices[key]]
        return {
            "all_points": torch.tensor(room.points[None]),
            "all_point_labels": torch.tensor(room.point_labels, dtype=torch.long)[None],
        }


def sort_cloud(room: Cloud) -> Cloud:
    """Put a room in the order that `Blocks` needs."""
    order = blocks.sort_room(room.points)
    return room._replace(
        points=room.points[order], point_labels=None if room.point_labels is None else room.point_labels[order]
    )


def make_room_splits(
    store: CloudStore,
    rooms: Mapping[Split, np.ndarray],
    preprocessing: Preprocessing,
    seed: int,
    whole_rooms: bool,
) -> dict[Split, Batches]:
    """Make random blocks of the training `rooms`. The others come whole, or as blocks that no seed changes."""
    splits: dict[Split, Batches] = {"train": Blocks(store, rooms["train"], preprocessing, seed)}
    for split, some in rooms.items():
        if split != "train" and len(some):
            splits[split] = WholeRooms(store, some) if whole_rooms else Blocks(store, some, preprocessing, 0)
    return splits
