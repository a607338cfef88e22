"""Batches from rooms: blocks to train on, and whole rooms to score."""

import numpy as np
import torch

from pointurrl.data.base import Batch, Batches
from pointurrl.data.cache import CloudStore
from pointurrl.transforms import Preprocessing, blocks


class Blocks(Batches):
    """Random columns of some of a store's rooms. An epoch has as many points as the rooms, shared out by their size."""

    def __init__(
        self, store: CloudStore, rooms: np.ndarray, preprocessing: Preprocessing, channels: int, seed: int
    ) -> None:
        self.store, self.preprocessing, self.channels, self.seed = store, preprocessing, channels, seed
        self.room_of_block = rooms.repeat((store.sizes[rooms] / preprocessing.num_points).round().astype(int).clip(1))

    def __len__(self) -> int:
        return len(self.room_of_block)

    def __getitems__(self, keys: list[int]) -> Batch:
        assert self.preprocessing.block_size is not None
        points, labels = [], []
        for key in keys:
            room, rng = self.store[self.room_of_block[key % len(self)]], np.random.default_rng([self.seed, key])
            assert room.point_labels is not None
            rows, center = blocks.random_block(
                room.points, self.preprocessing.block_size, self.preprocessing.num_points, rng
            )
            points.append(blocks.cut_block(room.points[:, : self.channels], rows, center))
            labels.append(room.point_labels[rows])
        return {
            "points": torch.from_numpy(np.stack(points)),
            "point_labels": torch.from_numpy(np.stack(labels)).long(),
            "indices": torch.tensor(keys) % len(self),
        }


class WholeRooms(Batches):
    """One room in each batch, as `all_points` (1, N, channels) and `all_point_labels` (1, N)."""

    batch_size = 1

    def __init__(self, store: CloudStore, rooms: np.ndarray, channels: int) -> None:
        self.store, self.rooms, self.channels = store, rooms, channels

    def __len__(self) -> int:
        return len(self.rooms)

    def __getitems__(self, keys: list[int]) -> Batch:
        (key,) = keys
        room = self.store[self.rooms[key]]
        return {
            "all_points": torch.tensor(room.points[None, :, : self.channels]),
            "all_point_labels": torch.tensor(room.point_labels, dtype=torch.long)[None],
        }
