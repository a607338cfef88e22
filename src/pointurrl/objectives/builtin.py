"""The built-in objectives, from the keys of the config's `model` section."""

from typing import Literal

from pointurrl.errors import require
from pointurrl.objectives.base import Objective
from pointurrl.objectives.contrast import MomentumContrast
from pointurrl.objectives.field import ShapeField
from pointurrl.objectives.reconstruction import PatchReconstruction
from pointurrl.objectives.redundancy import Redundancy
from pointurrl.objectives.scan_contrast import ScanContrast


def build_objectives(
    reconstruction_weight: float = 1.0,
    contrastive_weight: float = 0.1,
    field_weight: float = 0.0,
    redundancy_weight: float = 0.0,
    decoder_depth: int | None = None,
    mask_token: Literal["class", "shared"] = "class",
    max_decoded: int | None = None,
    projection_width: int | None = None,
    queue_size: int = 16384,
    momentum: float = 0.999,
    temperature: float = 0.07,
    scan_contrast_weight: float = 0.0,
) -> dict[str, Objective]:
    """Build those whose weight is above 0. The defaults are the paper's model D."""
    weights = {
        "reconstruction": reconstruction_weight,
        "contrastive": contrastive_weight,
        "field": field_weight,
        "redundancy": redundancy_weight,
        "scan_contrast": scan_contrast_weight,
    }
    for name, weight in weights.items():
        require(weight >= 0, f"{name}_weight", weight, "at least 0")
    objectives = {
        "reconstruction": PatchReconstruction(reconstruction_weight, decoder_depth, mask_token, max_decoded),
        "contrastive": MomentumContrast(contrastive_weight, projection_width, queue_size, momentum, temperature),
        "field": ShapeField(field_weight),
        "redundancy": Redundancy(redundancy_weight),
        "scan_contrast": ScanContrast(scan_contrast_weight),
    }
    return {name: objective for name, objective in objectives.items() if objective.weight}
