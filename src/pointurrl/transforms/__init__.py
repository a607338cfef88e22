"""What happens to a cloud before a model sees it, shared by training and inference."""

from pointurrl.transforms.augmentation import Augmentation, augment
from pointurrl.transforms.pose import UpAxis
from pointurrl.transforms.preprocessing import Frame, Preprocessing

__all__ = ["Augmentation", "Frame", "Preprocessing", "UpAxis", "augment"]
