"""From a file to a model, without running any code that the file carries."""

import json
import pickle
import sys
from collections.abc import Iterable, Mapping
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from pointurrl.checkpoints import hub, point_mae
from pointurrl.errors import InputError, first_line, reading
from pointurrl.models import Backbone
from pointurrl.models.backbone import EncoderUser
from pointurrl.models.formats import FORMAT_VERSION, upgrade_checkpoint
from pointurrl.ops.devices import choose_device
from pointurrl.rebuilding import TARGET, UnknownClassError, rebuild
from pointurrl.transforms import Preprocessing

if TYPE_CHECKING:  # Loading an encoder alone imports no Lightning.
    from pointurrl.models import PointModel

Module = TypeVar("Module", bound=nn.Module)
SAFETENSORS_KEY = "pointurrl"
BUNDLED = ("shapes-v2", "shapes-v1")
"""The permanent names of the models that come with the package. "default" is the first, and "./default" a folder"""
# Point-MAE's segmentation files store their scores as NumPy scalars, under NumPy 1's name for the function.
_SCALAR = np.float64(0).__reduce__()[0]
_NUMPY_SCALARS: list[Any] = [
    _SCALAR,
    (_SCALAR, "numpy.core.multiarray.scalar"),
    np.dtype,
    np.dtypes.Float32DType,
    np.dtypes.Float64DType,
]


def load(
    source: str | Path, *, num_points: int | None = None, num_patches: int | None = None, classes: Iterable[type] = ()
) -> Any:
    """Load the model in a checkpoint, on the CPU and in evaluation mode.

    Args:
        source: A checkpoint of ours or of Point-MAE, a run folder, a .safetensors export, a Hugging Face repository
            ("hf://OWNER/REPOSITORY"), "default" or another bundled model, or a name such as "point-mae/pretrain".
        num_points, num_patches: In place of those that the model was trained with. Point-MAE's files store neither.
        classes: Your own, where the model has some whose modules are not imported under the stored names.
    """
    checkpoint = read_checkpoint(source)
    if num_patches is not None:
        checkpoint["hyper_parameters"][name_encoder_argument(checkpoint)] |= {"num_patches": num_patches}
    model = build_stored_model(checkpoint, source, list(classes))
    if num_points is not None:
        model.preprocessing = replace(model.preprocessing, num_points=num_points)
    return model


def name_encoder_argument(checkpoint: dict[str, Any]) -> str:
    """Find what the stored task's constructor calls its encoder."""
    encoder = checkpoint["pointurrl"]["encoder"]
    return next((name for name, value in checkpoint["hyper_parameters"].items() if value == encoder), "encoder")


def load_encoder(source: str | Path, *, classes: Iterable[type] = ()) -> Backbone:
    """Load only the encoder of a checkpoint, with its preprocessing, as a plain PyTorch module. See `load`."""
    return _build_backbone(read_checkpoint(source), source, list(classes))


def as_model(model: "PointModel | str | Path", device: str | None = None) -> "PointModel":
    """Give the model itself or that of a checkpoint, on `device`. By default one that is loaded here takes any GPU."""
    if isinstance(model, nn.Module):
        return _move(model, device)
    return _move(load(model), device or choose_device())


def as_embedder(model: EncoderUser | str | Path, device: str | None = None) -> EncoderUser:
    """Do as `as_model` does, but load only the encoder where the task is built in and so embeds with that alone."""
    if isinstance(model, nn.Module):
        return _move(model, device)
    checkpoint = read_checkpoint(model)
    build = _build_backbone if checkpoint["pointurrl"]["task"].startswith("pointurrl.") else build_stored_model
    return _move(build(checkpoint, model), device or choose_device())


def _move(model: Module, device: str | None) -> Module:
    try:
        return model if device is None else model.to(device)
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"The device {device} cannot be used: {first_line(error)}. Choose cpu.") from error


def import_modules(names: Iterable[str]) -> None:
    """Import the modules or .py files that the user has named, so that checkpoints find their classes."""
    for name in map(str, [names] if isinstance(names, str) else names):
        is_file = name.endswith(".py")
        if (folder := str(Path(name).parent.resolve() if is_file else Path.cwd())) not in sys.path:
            sys.path.append(folder)
        try:
            import_module(Path(name).stem if is_file else name)
        except ImportError as error:
            raise InputError(
                f"{name} cannot be imported: {first_line(error)}. Give the path of its .py file."
            ) from error


def is_bundled(source: object) -> bool:
    return source in ("default", *BUNDLED)


def _is_remote(source: str | Path) -> bool:
    is_released = str(source).startswith(point_mae.NAME_PREFIX) and not Path(source).suffix
    return str(source).startswith(hub.PREFIX) or (is_released and not Path(source).exists())


def source_files(model: nn.Module | str | Path) -> list[Path]:
    """List the user's own file that `model` names, if it names one."""
    return [] if isinstance(model, nn.Module) or is_bundled(model) or _is_remote(model) else [locate(model).absolute()]


def make_portable(source: str | Path) -> str:
    """Give a name for a model that holds in any working folder, and in any later release."""
    if source == "default":
        return BUNDLED[0]
    return str(Path(source).expanduser().resolve() if source_files(source) else source)


def locate(source: str | Path) -> Path:
    """Find the file that `load` reads for `source`."""
    if is_bundled(source):
        return Path(__file__).with_name(f"{make_portable(source)}.safetensors")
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
    """Read a checkpoint's contents, in the current format."""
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
            if isinstance(checkpoint, dict) and (weights := point_mae.find_weights(checkpoint)):
                checkpoint = point_mae.convert(weights, path)
            else:
                raise InputError(f"{path} is not a checkpoint of pointurrl or Point-MAE. Give a run's last.ckpt.")
        if (version := checkpoint["pointurrl"]["format_version"]) > FORMAT_VERSION:
            raise InputError(
                f"{path} has format {version}, and this release reads {FORMAT_VERSION}. Upgrade pointurrl."
            )
        upgrade_checkpoint(checkpoint)
    return checkpoint


def _read_export(path: Path) -> dict[str, Any]:
    from safetensors import safe_open

    with safe_open(path, "pt") as file:
        if SAFETENSORS_KEY not in (file.metadata() or {}):
            raise InputError(f"{path} holds another library's weights. Give a file that pointurrl export wrote.")
        weights = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118  It is no dictionary.
        return json.loads(file.metadata()[SAFETENSORS_KEY]) | {"state_dict": weights}


def _rebuild(description: dict[str, Any], source: object, classes: Iterable[type]) -> Any:
    try:
        with torch.random.fork_rng(devices=[]):
            return rebuild(description, classes)
    except UnknownClassError as error:
        raise InputError(f"{source} {error}") from error
    except TypeError as error:
        remedy = "Its classes must take the arguments that they were stored with, and any that you change."
        raise InputError(f"The model in {source} cannot be built: {first_line(error)}. {remedy}") from error


def build_stored_model(checkpoint: dict[str, Any], source: object, classes: Iterable[type] = ()) -> "PointModel":
    """Rebuild the model of what `read_checkpoint` gave for `source`."""
    with reading(source, "a checkpoint"):
        model = _rebuild(checkpoint["hyper_parameters"] | {TARGET: checkpoint["pointurrl"]["task"]}, source, classes)
        model.on_load_checkpoint(checkpoint)
        load_weights(model, checkpoint["state_dict"], source)
    return model.eval()


def _build_backbone(checkpoint: dict[str, Any], source: object, classes: Iterable[type] = ()) -> Backbone:
    with reading(source, "a checkpoint"):
        description = checkpoint["pointurrl"]
        backbone = Backbone(
            _rebuild(description["encoder"], source, classes), Preprocessing(**description["preprocessing"])
        )
        backbone.needs_its_poses = description["needs_its_poses"]
        weights = {name: tensor for name, tensor in checkpoint["state_dict"].items() if name.startswith("encoder.")}
        if "encoder.class_token" in weights:
            backbone.encoder.add_class_token()
        load_weights(backbone, weights, source)
    return backbone.eval()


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
