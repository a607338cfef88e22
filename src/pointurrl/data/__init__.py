"""One LightningDataModule per dataset."""

from pointurrl.data.base import ObjectDataModule, PointDataModule
from pointurrl.data.modelnet import ModelNetDataModule
from pointurrl.data.shapenet55 import ShapeNet55DataModule
from pointurrl.data.synthetic import SyntheticDataModule

__all__ = [
    "ModelNetDataModule",
    "ObjectDataModule",
    "PointDataModule",
    "ShapeNet55DataModule",
    "SyntheticDataModule",
]
