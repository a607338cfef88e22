"""Finding the model that a run starts from, and what the run takes over from that model's training."""

import warnings
from pathlib import Path
from typing import Any

from pointurrl.checkpoints.loading import (
    BUNDLED,
    build_stored_model,
    make_portable,
    read_checkpoint,
)
from pointurrl.errors import InputError
from pointurrl.models import PointModel
from pointurrl.nn import Encoder
from pointurrl.rebuilding import TARGET, name_class
from pointurrl.training.settings import Section, Settings
from pointurrl.training.settings.arguments import (
    find_target,
)

# The encoder's settings that a run may change in a pretrained one.
ADJUSTABLE = ("num_patches", "drop_path", "mixes_poses", "detail_weight")


def load_pretrained(settings: Settings) -> tuple[str | None, PointModel | None, dict[str, Any]]:
    """Give the source, the model and the checkpoint that a run starts from. "auto" is the bundled one, if it fits."""
    source, asked = settings["pretrained"], settings["encoder"]
    asked = asked | {TARGET: name_class(find_target("encoder", asked, Encoder))}
    if not source:
        return None, None, {}
    try:
        # Before there were two, a run recorded its start as "default".
        is_first = (source == "auto" and not find_target("encoder", asked, Encoder).is_invariant) or (
            source == "default" and settings["resume"]
        )
        checkpoint = read_checkpoint(name := BUNDLED[-1] if is_first else BUNDLED[0] if source == "auto" else source)
        theirs = checkpoint["pointurrl"]["encoder"]
        misfits = [key for key, value in asked.items() if key not in (*ADJUSTABLE, "init") and theirs.get(key) != value]
        if source == "auto" and misfits:
            warnings.warn(f"Training from scratch: the bundled model has another encoder.{misfits[0]}.", stacklevel=2)
            return None, None, {}
        return make_portable(name), build_stored_model(checkpoint, name), checkpoint
    except InputError as error:
        raise InputError(f"pretrained: {error}") from error


def inherit_data_settings(section: Section, pretrained: dict[str, Any]) -> Section:
    """Fill in what the user said about their files when they trained the `pretrained` model, and has not said again."""
    met = pretrained.get("pointurrl", {}).get("trained_on", {})
    if "columns" not in section or all(key.startswith("S3DIS/") for key in met):
        return section
    earlier = pretrained["pointurrl"]["preprocessing"]
    root = pretrained.get("config", {}).get("data", {}).get("root")
    is_same_folder = root is not None and make_absolute(section["root"]) == root
    inherited = {
        key: earlier.get(key)
        for key in {"columns", "block_size"} & set(section)
        if is_same_folder and section[key] is None
    }
    if section.get("voxel_size", 0) is None and is_same_folder:
        inherited["voxel_size"] = earlier.get("voxel_size")
    is_scene = (section | inherited).get("block_size") is not None or "voxel_size" in section
    is_known = earlier["up_axis"] != "any" or not earlier.get("invariant")  # Otherwise this run's labels may tell more.
    if section["up_axis"] in ("auto", None) and is_known and is_scene == (earlier["block_size"] is not None):
        inherited["up_axis"] = earlier["up_axis"]
        inherited |= {"aligned": earlier.get("aligned")} if section.get("aligned") is None else {}
    return section | inherited


def make_absolute(name: str | None) -> str | None:
    return str(path.resolve()) if name and (path := Path(name).expanduser()).exists() else name
