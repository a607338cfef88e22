"""What happens to a cloud before a model sees it, shared by training and inference."""

from typing import TYPE_CHECKING

from pointurrl.lazy import export_lazily

# Pictures need frames and axes, but no torch.
_MODULES = {
    "augmentation": (
        "Augmentation",
        "Crop",
        "Jitter",
        "PointDropout",
        "Rotate",
        "RotateAboutUp",
        "Scan",
        "Slope",
        "Stretch",
    ),
    "description": ("DataDescription",),
    "frame": ("Frame",),
    "pose": ("UpAxis",),
    "preprocessing": ("Preprocessing",),
}
__getattr__ = export_lazily(__name__, _MODULES)
__all__ = [
    "Augmentation", "Crop", "DataDescription", "Frame", "Jitter", "PointDropout", "Preprocessing", "Rotate",
    "RotateAboutUp", "Scan", "Slope", "Stretch", "UpAxis",
]  # fmt: skip

if TYPE_CHECKING:
    from pointurrl.transforms.augmentation import (
        Augmentation,
        Crop,
        Jitter,
        PointDropout,
        Rotate,
        RotateAboutUp,
        Scan,
        Slope,
        Stretch,
    )
    from pointurrl.transforms.description import DataDescription
    from pointurrl.transforms.frame import Frame
    from pointurrl.transforms.pose import UpAxis
    from pointurrl.transforms.preprocessing import Preprocessing
