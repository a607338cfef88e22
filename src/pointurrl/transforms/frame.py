"""The way from an input's coordinates to a model's, and back."""

from dataclasses import dataclass, field

import numpy as np

from pointurrl.transforms.features import Features


@dataclass(frozen=True)
class Frame:
    """The map between an input's coordinates and the model's, in float64."""

    center: np.ndarray
    scale: float
    rotation: np.ndarray
    """(3, 3), a right-hand factor"""
    unit_factors: np.ndarray = field(default_factory=lambda: np.ones(3))
    """(3,): what brings each of the input's axes to one unit, as for heights in feet over metres"""
    features: Features = field(default_factory=Features)

    def to_model(self, cloud: np.ndarray) -> np.ndarray:
        """Map points (N, 3), or (N, 3 + features) with their features."""
        xyz = (cloud[:, :3] - self.center) @ (self.unit_factors[:, None] * self.rotation / self.scale)
        return xyz if cloud.shape[1] == 3 else np.hstack([xyz, self.features.convert(cloud, self.rotation, self.scale)])

    def to_input(self, xyz: np.ndarray) -> np.ndarray:
        return xyz @ (self.rotation.T * self.scale / self.unit_factors) + self.center
