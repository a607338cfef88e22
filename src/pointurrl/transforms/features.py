"""The values that a model takes for each point after x, y and z."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pointurrl.errors import InputError
from pointurrl.io.features import COLOR, NORMALS, SIZE, count_channels


@dataclass(frozen=True)
class Features:
    """Named channels, and how they are scaled for the model.

    Colours become -0.5 to 0.5, normals turn with their cloud, and any other field is standardised.

    Args:
        names: "color", "normals", or a field such as "intensity".
        means, spreads: For each channel, from the training data; 0 and 1 for colours and normals. Empty until then.
    """

    names: Sequence[str] = ()
    means: Sequence[float] = ()
    spreads: Sequence[float] = ()

    def __post_init__(self) -> None:
        for name in ("names", "means", "spreads"):  # A file gives lists.
            object.__setattr__(self, name, tuple(getattr(self, name)))

    @property
    def count(self) -> int:
        return count_channels(self.names)

    def locate(self, name: str) -> int | None:
        """Give the column of a cloud (N, 3 + features) at which a feature begins, or None if there is no such."""
        return 3 + count_channels(self.names[: self.names.index(name)]) if name in self.names else None

    def make_room_for_size(self, cloud: np.ndarray) -> np.ndarray:
        """Add the column for the object's size to an array (N, columns) that has all the features before it."""
        return np.pad(cloud, ((0, 0), (0, 1))) if cloud.ndim == 2 and cloud.shape[1] == self.locate(SIZE) else cloud

    def check(self, cloud: np.ndarray, name: str) -> None:
        if (
            (at := self.locate(COLOR))
            and (colors := cloud[:, at : at + 3]).size
            and not 0 <= colors.min() <= colors.max() <= 255
        ):
            raise InputError(f"{name} has colours from {colors.min():g} to {colors.max():g}. Scale them to 0 to 255.")

    def convert(self, cloud: np.ndarray, rotation: np.ndarray, scale: float) -> np.ndarray:
        """Give the features (N, F) of a cloud (N, 3 + F) as the model takes them. Colours may run to 1 or to 255."""
        cloud = cloud.astype(np.float64)
        if at := self.locate(COLOR):
            colors = cloud[:, at : at + 3]
            cloud[:, at : at + 3] = colors / (255 if colors.max() > 1 else 1) - 0.5
        if at := self.locate(NORMALS):
            cloud[:, at : at + 3] = cloud[:, at : at + 3] @ rotation
        if at := self.locate(SIZE):
            cloud[:, at] = np.log(scale)
        return self.standardize(cloud)[:, 3:]

    def standardize(self, cloud: np.ndarray) -> np.ndarray:
        """Standardise the fields of clouds (..., 3 + F)."""
        if not self.means:
            return cloud
        return ((cloud - (0, 0, 0, *self.means)) / (1, 1, 1, *self.spreads)).astype(cloud.dtype)

    def fit(self, sample: np.ndarray) -> "Features":
        """Take the means and spreads of the fields from some training points (n, 3 + F)."""
        means, spreads = np.zeros(3 + self.count), np.ones(3 + self.count)
        for name in set(self.names) - {COLOR, NORMALS}:
            values = sample[:, (at := self.locate(name))].astype(np.float64)
            if name == SIZE and values.std() < 1e-3:
                raise InputError("data.size: the training objects all have the same size. Leave it out.")
            if values.std() == 0:
                raise InputError(f"data.features: {name} is {values[0]:g} throughout the training data. Leave it out.")
            means[at], spreads[at] = values.mean(), values.std()
        return Features(self.names, means[3:].tolist(), spreads[3:].tolist())

    @property
    def needs_fitting(self) -> bool:
        return not self.means and bool(set(self.names) - {COLOR, NORMALS})
