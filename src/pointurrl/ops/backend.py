"""The choice between the built-in operators and pytorch3d's, and the input that both are given."""

import os
from functools import cache
from types import ModuleType

import torch
from torch import Tensor

from pointurrl.errors import InputError, first_line, require_choice
from pointurrl.ops import builtin, traceable


@cache
def _pytorch3d() -> ModuleType | ImportError:
    try:
        from pointurrl.ops import with_pytorch3d
    except ImportError as error:  # Also raised by a build for another version of torch.
        return error
    return with_pytorch3d


def backend(device: torch.device) -> ModuleType:
    """The module that holds `farthest_indices`, `nearest_indices` and `mutual_nearest` for this device."""
    if torch.compiler.is_exporting():
        return traceable
    choice = os.environ.get("POINTURRL_OPS") or "auto"
    require_choice("POINTURRL_OPS", choice, ("auto", "pytorch3d", "builtin"))
    if choice == "builtin" or (choice == "auto" and device.type != "cuda"):
        return builtin
    found = _pytorch3d()
    if not isinstance(found, ImportError):
        return found if choice == "pytorch3d" or found.runs_on(device) else builtin
    if choice == "auto":
        return builtin
    raise InputError(
        f"POINTURRL_OPS=pytorch3d, but pytorch3d cannot be imported ({first_line(found)}). "
        "Install it or unset POINTURRL_OPS."
    )


def backend_name(device: torch.device | str = "cpu") -> str:
    """Which back end serves this device: "builtin" or "pytorch3d"."""
    return "builtin" if backend(torch.device(device)) is builtin else "pytorch3d"


def as_geometry(**clouds: Tensor) -> list[Tensor]:
    """Check clouds of shape (B, N, 3) and give them in float32.

    float64 clouds are first moved to a shared origin: map coordinates lose decimetres in float32.
    """
    for name, cloud in clouds.items():
        if cloud.ndim != 3 or cloud.shape[2] != 3 or cloud.shape[1] == 0:
            raise InputError(f"{name} must have shape (B, N, 3) with N at least 1, got {tuple(cloud.shape)}.")
    values = list(clouds.values())
    if any(cloud.shape[0] != values[0].shape[0] for cloud in values):
        sizes = " and ".join(str(len(cloud)) for cloud in values)
        raise InputError(f"{' and '.join(clouds)} must hold as many clouds as each other, got {sizes}.")
    if any(cloud.dtype == torch.float64 for cloud in values):
        origin = values[-1].detach().double().mean(dim=1, keepdim=True)
        values = [cloud - origin for cloud in values]
    return [cloud.float() for cloud in values]
