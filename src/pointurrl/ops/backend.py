"""The choice between the built-in operators and pytorch3d's, and the input that both are given."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from importlib import import_module
from types import ModuleType

import torch
from torch import Tensor

from pointurrl.errors import InputError, first_line, require_choice
from pointurrl.ops import builtin

_MODULES = {"builtin": "cpu", "torch": "builtin", "pytorch3d": "with_pytorch3d", "triton": "with_triton"}
_must_be_recordable = ContextVar("must_be_recordable", default=False)


@contextmanager
def recordable() -> Iterator[None]:
    """Keep to operators that a CUDA graph can record. pytorch3d's wait for the device to check their lengths."""
    token = _must_be_recordable.set(True)
    try:
        yield
    finally:
        _must_be_recordable.reset(token)


@cache
def _imported(name: str) -> ModuleType | ImportError:
    try:
        return import_module(f"pointurrl.ops.{name}")
    except ImportError as error:  # Also raised by a build for another version of torch or NumPy.
        return error


def backend(device: torch.device) -> ModuleType:
    """Choose the module that holds `farthest_indices`, `nearest_indices` and `mutual_nearest` for this device."""
    if torch.compiler.is_exporting():
        return import_module("pointurrl.ops.traced")
    choice = os.environ.get("POINTURRL_OPS") or "auto"
    require_choice("POINTURRL_OPS", choice, ("auto", *_MODULES))
    if choice in ("auto", "pytorch3d") and _must_be_recordable.get():
        choice = "builtin"
    if choice in ("pytorch3d", "triton"):
        if isinstance(found := _imported(_MODULES[choice]), ImportError):
            raise InputError(
                f"POINTURRL_OPS={choice}, but {choice} cannot be imported ({first_line(found)}). "
                "Install it or unset POINTURRL_OPS."
            )
        if choice == "pytorch3d" or found.runs_on(device):
            return found
    if choice == "auto" and device.type == "cuda":
        found = _imported(_MODULES["pytorch3d"])
        if isinstance(found, ModuleType) and found.runs_on(device):
            return found
    if choice != "torch" and device.type == "cpu" and isinstance(found := _imported(_MODULES["builtin"]), ModuleType):
        return found
    return builtin


def backend_name(device: torch.device | str = "cpu") -> str:
    """Say which back end serves this device: "builtin", "pytorch3d" or "triton"."""
    name = backend(torch.device(device)).__name__.rpartition(".")[2]
    return name.removeprefix("with_") if name.startswith("with_") else "builtin"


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
