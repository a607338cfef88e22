"""From a file to a model, without running any code that the file carries."""

import pickle
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pointurrl import models
from pointurrl.checkpoints import point_mae
from pointurrl.errors import InputError, reading
from pointurrl.models.base import FORMAT_VERSION, PointModel

# Point-MAE's segmentation files store their scores as NumPy scalars, under NumPy 1's name for the function.
_SCALAR = np.float64(0).__reduce__()[0]
_NUMPY_SCALARS: list[Any] = [
    _SCALAR,
    (_SCALAR, "numpy.core.multiarray.scalar"),
    np.dtype,
    np.dtypes.Float32DType,
    np.dtypes.Float64DType,
]


def load(source: str | Path, *, num_points: int | None = None, num_patches: int | None = None) -> Any:
    """The model in a checkpoint, on the CPU and in evaluation mode.

    Args:
        source: A checkpoint of ours or of Point-MAE, a run folder, or a name such as "point-mae/pretrain".
        num_points, num_patches: In place of those that the model was trained with. Point-MAE's files store neither.
    """
    model = model_from(read_checkpoint(source), source, num_patches)
    if num_points is not None:
        model.preprocessing = replace(model.preprocessing, num_points=num_points)
    return model


def locate(source: str | Path) -> Path:
    """The file that `load` reads for `source`."""
    path = Path(source).expanduser()
    if str(source).startswith(point_mae.NAME_PREFIX) and not path.suffix and not path.exists():
        return point_mae.fetch(str(source))
    if path.is_dir():
        path = path / ("best.ckpt" if (path / "best.ckpt").exists() else "last.ckpt")  # The one that the run scored.
    if not path.is_file():
        raise InputError(f"There is no checkpoint {path}. Give the path of a run folder or of its last.ckpt.")
    return path


def read_checkpoint(source: str | Path) -> dict[str, Any]:
    """A checkpoint's contents, in the current format."""
    path = locate(source)
    with reading(path, "a checkpoint"), torch.serialization.safe_globals(_NUMPY_SCALARS):
        try:
            checkpoint = torch.load(path, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError as error:
            raise InputError(
                f"{path} is not a checkpoint of tensors and plain values. It was refused, and no code in it ran."
            ) from error
        if not isinstance(checkpoint, dict) or "pointurrl" not in checkpoint:
            if isinstance(checkpoint, dict) and (weights := point_mae.weights_in(checkpoint)):
                return point_mae.converted(weights, path)
            raise InputError(f"{path} is not a checkpoint of pointurrl or Point-MAE. Give a run's last.ckpt.")
        if (version := checkpoint["pointurrl"]["format_version"]) > FORMAT_VERSION:
            raise InputError(
                f"{path} has format {version}, and this release reads {FORMAT_VERSION}. Upgrade pointurrl."
            )
    return checkpoint


def model_from(checkpoint: dict[str, Any], source: object, num_patches: int | None = None) -> PointModel:
    """Rebuild the model of what `read_checkpoint` gave for `source`."""
    with reading(source, "a checkpoint"), torch.random.fork_rng(devices=[]):
        task = checkpoint["pointurrl"]["task"]
        if task not in models.__all__:
            raise InputError(f"{source} holds a {task}, which this release does not have. Upgrade pointurrl.")
        arguments = dict(checkpoint["hyper_parameters"])
        if num_patches is not None:
            arguments["encoder"] = arguments["encoder"] | {"num_patches": num_patches}
        model: PointModel = getattr(models, task)(**arguments)
        model.on_load_checkpoint(checkpoint)
        load_weights(model, checkpoint["state_dict"], source)
    return model.eval()


def load_weights(module: nn.Module, weights: Mapping[str, Tensor], source: object) -> None:
    """Load strictly: a missing, misshapen or surplus tensor is an error that names it."""
    expected = module.state_dict()
    for name, tensor in expected.items():
        if name not in weights:
            raise InputError(f"{source} lacks the tensor {name}. Replace it with a complete checkpoint.")
        if weights[name].shape != tensor.shape:
            shapes = f"{tuple(weights[name].shape)}, not {tuple(tensor.shape)}"
            raise InputError(f"{source}: the tensor {name} has shape {shapes}. It belongs to another architecture.")
    if surplus := sorted(weights.keys() - expected.keys()):
        raise InputError(f"{source} has the unknown tensor {surplus[0]}. It belongs to another architecture.")
    module.load_state_dict(weights)
