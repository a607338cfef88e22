"""A training split that stays on its device, where batches are then drawn without the host."""

import numpy as np
import torch
from torch import Tensor

from pointurrl.data.base import Batch, Batches
from pointurrl.data.cache import CloudStore
from pointurrl.transforms import Preprocessing


class Resident(Batches):
    """Its batches hold only `positions`, of which `sample_batch` makes points.

    Args:
        indices, labels: Of the split's clouds in `store`.
    """

    uses_workers = False

    def __init__(self, store: CloudStore, indices: np.ndarray, labels: np.ndarray, device: torch.device) -> None:
        sizes = torch.from_numpy(store.sizes[indices])
        self.largest, self.sizes, self.starts = int(sizes.max()), sizes.to(device), (sizes.cumsum(0) - sizes).to(device)
        self.labels = torch.from_numpy(labels).to(device)
        self.targets = torch.from_numpy(store.targets[indices]).to(device)
        first, total = store[indices[0]], int(sizes.sum())
        self.arrays = {"points": torch.empty(total, first.points.shape[1], device=device)}
        if first.point_labels is not None:
            self.arrays["point_labels"] = torch.empty(total, dtype=torch.int16, device=device)
        for name, array in self.arrays.items():
            done = 0
            for some in np.array_split(indices, -(-len(indices) // 1024)):  # So that the host never holds it all.
                part = torch.from_numpy(np.concatenate([getattr(store[index], name) for index in some]))
                array[done : (done := done + len(part))] = part

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitems__(self, keys: list[int]) -> Batch:
        return {"positions": torch.tensor(keys) % len(self)}

    def sample_batch(self, positions: Tensor, preprocessing: Preprocessing) -> Batch:
        """Give what `Objects` does with a seed: random points, with repeats only where a cloud has too few."""
        sizes, slots = self.sizes[positions, None], torch.arange(self.largest, device=positions.device)
        order = (torch.rand(len(positions), self.largest, device=positions.device) + (slots >= sizes)).argsort(dim=1)
        turns = torch.arange(preprocessing.count_sampled(self.largest), device=positions.device) % sizes
        rows = self.starts[positions, None] + order.gather(1, turns)
        batch = {name: array[rows] if name == "points" else array[rows].long() for name, array in self.arrays.items()}
        return (
            batch
            | {"labels": self.labels[positions]}
            | ({"targets": self.targets[positions]} if self.targets.numel() else {})
        )


def fits_on_device(store: CloudStore, indices: np.ndarray, device: torch.device) -> bool:
    """Tell whether the clouds would leave a GPU half its free memory."""
    needed = store.sizes[indices].sum() * (store.points(indices[0])[0].nbytes + 2)
    return device.type != "cuda" or needed < torch.cuda.mem_get_info(device)[0] / 2
