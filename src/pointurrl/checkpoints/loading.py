"""From a file to a model, without running any code that the file carries."""

import json
import pickle
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pointurrl import models
from pointurrl.checkpoints import hub, point_mae
from pointurrl.errors import InputError, first_line, reading
from pointurrl.models.base import FORMAT_VERSION, PointModel
from pointurrl.ops.devices import has_usable_gpu

SAFETENSORS_KEY = "pointurrl"
BUNDLED = "default"
"""The name of the model that comes with the package. A file or folder of that name is ./default"""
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
        source: A checkpoint of ours or of Point-MAE, a run folder, a .safetensors export, a Hugging Face repository
            ("hf://OWNER/REPOSITORY"), "default" for the bundled model, or a name such as "point-mae/pretrain".
        num_points, num_patches: In place of those that the model was trained with. Point-MAE's files store neither.
    """
    model = model_from(read_checkpoint(source), source, num_patches)
    if num_points is not None:
        model.preprocessing = replace(model.preprocessing, num_points=num_points)
    return model


def as_model(model: PointModel | str | Path, device: str | None = None) -> PointModel:
    """The model itself or that of a checkpoint, on `device`. By default one that is loaded here takes any GPU."""
    if not isinstance(model, PointModel):
        return as_model(load(model), device or ("cuda" if has_usable_gpu() else "cpu"))
    try:
        return model if device is None else model.to(device)
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"The device {device} cannot be used: {first_line(error)}. Choose cpu.") from error


def _is_remote(source: str | Path) -> bool:
    is_released = str(source).startswith(point_mae.NAME_PREFIX) and not Path(source).suffix
    return str(source).startswith(hub.PREFIX) or (is_released and not Path(source).exists())


def source_files(model: PointModel | str | Path) -> list[Path]:
    """The user's own file that `model` names, if it names one."""
    return [] if isinstance(model, PointModel) or model == BUNDLED or _is_remote(model) else [locate(model).absolute()]


def locate(source: str | Path) -> Path:
    """The file that `load` reads for `source`."""
    if source == BUNDLED:
        return Path(__file__).with_name("default.safetensors")
    if _is_remote(source):
        return (hub.fetch if str(source).startswith(hub.PREFIX) else point_mae.fetch)(str(source))
    path = Path(source).expanduser()
    if path.is_dir():
        # A run's best.ckpt is the one that it scored.
        found = [path / name for name in ("best.ckpt", "last.ckpt", "model.safetensors") if (path / name).exists()]
        path = found[0] if found else path / "last.ckpt"
    if not path.is_file():
        raise InputError(f"There is no checkpoint {path}. Give a run folder, a file, default or hf://OWNER/REPOSITORY")
    return path


def read_checkpoint(source: str | Path) -> dict[str, Any]:
    """A checkpoint's contents, in the current format."""
    path = locate(source)
    with reading(path, "a checkpoint"), torch.serialization.safe_globals(_NUMPY_SCALARS):
        try:
            is_export = path.suffix.lower() == ".safetensors"
            checkpoint = _read_export(path) if is_export else torch.load(path, map_location="cpu", weights_only=True)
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
        if version < 3 and (split := checkpoint.get("split")):  # Those knew only their own files, by their split.
            has_labels = checkpoint["pointurrl"]["task"] in ("Classifier", "SemanticSegmenter")
            checkpoint["pointurrl"]["trained_on"] = {
                split["digests"][name]: has_labels and part == "train"
                for part in ("val", "train")
                for name in split[part]
                if name in split["digests"]
            }
    return checkpoint


def _read_export(path: Path) -> dict[str, Any]:
    from safetensors import safe_open

    with safe_open(path, "pt") as file:
        if SAFETENSORS_KEY not in (file.metadata() or {}):
            raise InputError(f"{path} holds another library's weights. Give a file that pointurrl export wrote.")
        weights = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118  It is no dictionary.
        return json.loads(file.metadata()[SAFETENSORS_KEY]) | {"state_dict": weights}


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
