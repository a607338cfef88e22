"""A setting that the user typed takes effect, or it is refused."""

import re
from collections.abc import Mapping
from typing import Any

from pointurrl.data import PointDataModule
from pointurrl.errors import InputError
from pointurrl.models import PointModel
from pointurrl.nn import Encoder
from pointurrl.rebuilding import TARGET, describe, takes_argument
from pointurrl.training.settings.arguments import find_target

# What scoring a stored model reads.
_SCORING = re.compile(
    r"seed|output_dir|votes|mask_ratios|robustness|probe\.c|fewshot\.\w+|encoder\.(num_patches|patch_size)"
    r"|model\.(?!lr$|weight_decay|warmup_epochs|optimizer|dropout|label_smoothing|freeze_encoder|patch_share|balance|"
    r"\w+_weight|max_decoded|queue_size|momentum|temperature|cuda_graphs|\w+_missing|scan_share|scan_strength|class_counts)\w+"
    r"|data\.(?!augmentation|on_device|balance|val_fraction|label_fraction|"
    r"labels_per_class)\w+|trainer\.(accelerator|deterministic|enable_progress_bar|limit_test_batches|profiler|benchmark)"
)


def _refuse(key: str, value: object, reason: str) -> InputError:
    return InputError(f"{key}={value} would have no effect: {reason}. Leave it out.")


def check_training_effects(
    typed: Mapping[str, Any], settings: Mapping[str, Any], model: PointModel, data: PointDataModule
) -> None:
    """Refuse those of the `typed` settings that this model, on this data, would not read."""
    unread = {f"data.{key}": reason for key, reason in data.list_unused_settings().items()}
    if "cells" not in settings:  # A table's cells share their settings, whichever of them each reads.
        unread |= {f"model.{key}": reason for key, reason in model.list_unused_settings().items()}
    unread |= dict.fromkeys({"mask", "probe"} - model.reads, "only pretraining has masks and a probe")
    if "mask" in model.reads and not takes_argument(type(model), "mask"):
        unread["mask"] = f"the constructor of {type(model).__name__} takes neither a mask nor **options"
    if "probe" in model.reads and not data.class_names:
        unread["probe"] = "the probe needs classes, and this data has none"
    if not model.encoder.is_invariant and typed.get("data.aligned") is False:
        unread["data.aligned"] = f"a {type(model.encoder).__name__} takes all objects to be aligned"
    encoder = describe(model.encoder)
    for key, value in typed.items():
        section, _, name = key.partition(".")
        if (reason := unread.get(key) or unread.get(section)) and (key, value) != ("probe.every_n_epochs", 0):
            raise _refuse(key, value, reason)
        if section != "encoder" or value is None:
            continue
        is_same = (
            find_target(section, {name: value}, Encoder) is type(model.encoder)
            if name == TARGET
            else encoder.get(name) == value
        )
        if not is_same:
            sources = {"num_features": "data.features", "class_token": "the task"}
            source = sources.get(name, f"pretrained={settings['pretrained']}")
            raise _refuse(key, value, f"it is {encoder.get(name)}, as {source} decides")


def check_scoring_effects(
    typed: Mapping[str, Any], settings: Mapping[str, Any], model: PointModel, data: PointDataModule
) -> None:
    """Refuse those of the `typed` settings that only training reads."""
    unread = {f"data.{key}": reason for key, reason in data.list_unused_settings().items()}
    has_probe = "probe" in model.reads and bool(data.class_names)
    # Votes are augmented as in training, and the probe is fitted on the training split.
    further = ["data.augmentation"] * bool(settings["votes"])
    further += ["data.label_fraction", "data.labels_per_class", "data.val_fraction", "data.balance"] * has_probe
    unread |= {} if has_probe else {"probe.c": "only a pretrained encoder, on data with classes, has a probe"}
    for key, value in typed.items():
        is_so = (key, str(value).partition("-")[0]) in (("trainer.precision", "32"), ("trainer.devices", "1"))
        if key in unread or not (_SCORING.fullmatch(key) or key in further or is_so):
            raise _refuse(key, value, unread.get(key, "scoring does not read it, only training does"))
