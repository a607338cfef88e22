"""One LightningDataModule per dataset."""

from pointurrl.data.base import PointDataModule
from pointurrl.data.fewshot import FewShotDataModule
from pointurrl.data.folder import FolderDataModule
from pointurrl.data.modelnet import ModelNetDataModule
from pointurrl.data.objects import ObjectDataModule
from pointurrl.data.s3dis import S3DISDataModule
from pointurrl.data.scanobjectnn import ScanObjectNNDataModule
from pointurrl.data.shapenet55 import ShapeNet55DataModule
from pointurrl.data.shapenetpart import ShapeNetPartDataModule
from pointurrl.data.sources import file_source
from pointurrl.data.synthetic import AssortedDataModule, SyntheticDataModule
from pointurrl.data.tiles import TileDataModule

__all__ = [
    "AssortedDataModule",
    "FewShotDataModule",
    "FolderDataModule",
    "ModelNetDataModule",
    "ObjectDataModule",
    "PointDataModule",
    "S3DISDataModule",
    "ScanObjectNNDataModule",
    "ShapeNet55DataModule",
    "ShapeNetPartDataModule",
    "SyntheticDataModule",
    "TileDataModule",
    "file_source",
]
