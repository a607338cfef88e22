"""What the hardware at hand can do."""

import warnings
from functools import cache

import torch

from pointurrl.errors import first_line


@cache
def has_usable_gpu() -> bool:
    """Tell whether CUDA computes here. This build of torch may have no kernels for the GPU."""
    if not torch.cuda.is_available():
        return False
    try:
        with warnings.catch_warnings(action="ignore"):  # torch's own has many lines.
            torch.ones(1, device="cuda").add(1).item()
    except (RuntimeError, AssertionError) as error:
        cause = first_line(error).rstrip(".")
        warnings.warn(f"Using the CPU, since torch {torch.__version__} cannot use this GPU: {cause}.", stacklevel=2)
        return False
    return True


def choose_device() -> str:
    return "cuda" if has_usable_gpu() else "cpu"


def has_native_bf16(device_type: str) -> bool:
    """Tell whether a kind of device computes in bf16. Where that is emulated, it is slower than float32."""
    if device_type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device_type == "cpu" and torch.cpu._is_avx512_bf16_supported()
