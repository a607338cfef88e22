"""Self-supervised losses, one a file. Each is a plain PyTorch module, which takes a `Step`."""

from pointurrl.objectives.base import Objective, Ranks
from pointurrl.objectives.builtin import build_objectives
from pointurrl.objectives.contrast import MomentumContrast
from pointurrl.objectives.field import ShapeField
from pointurrl.objectives.reconstruction import PatchReconstruction
from pointurrl.objectives.redundancy import Redundancy
from pointurrl.objectives.scan_contrast import ScanContrast
from pointurrl.objectives.step import Step

__all__ = [
    "MomentumContrast",
    "Objective",
    "PatchReconstruction",
    "Ranks",
    "Redundancy",
    "ScanContrast",
    "ShapeField",
    "Step",
    "build_objectives",
]
