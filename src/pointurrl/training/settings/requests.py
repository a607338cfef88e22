"""Which run a command asks for: a new one, or one that a folder holds already."""

import hashlib
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

from hydra.core.override_parser.types import Override
from omegaconf import OmegaConf

from pointurrl.errors import InputError, require
from pointurrl.io.surveys import holds_tiles
from pointurrl.training import cluster
from pointurrl.training.run_folder import RunFolder
from pointurrl.training.settings import Section, Settings, change, flatten
from pointurrl.training.settings.composing import (
    GROUPS,
    apply_overrides,
    as_text,
    compose_config,
    compose_settings,
    explain_unknown_key,
    get_value,
    list_options,
    name_new_folder,
    parse,
    resolve,
)

# What a resumed run may change. The rest is part of the checkpoint's state, which would overrule it or not fit it.
_RESUMABLE = re.compile(
    r"resume|output_dir|imports|votes|mask_ratios|robustness|save_every_minutes|allow_changed_data|compile|"
    r"fewshot\.folds|(logger|probe|callbacks)\..+|"
    r"model\.cuda_graphs|trainer\.(?!accumulate_grad_batches|limit_train_batches).+|\w*data\.(root|table|num_workers)"
)
# What says only where and how a run is made, and not which.
_AS_GIVEN = ("imports", "save_every_minutes", "allow_changed_data", "compile", "callbacks")
_INCIDENTAL = ("output_dir", "resume", "logger.", *_AS_GIVEN, "trainer.accelerator", "trainer.enable_progress_bar")
_SECTIONS = ("model", "encoder", "mask", "data", "trainer", "logger", "probe", "objective", "callbacks")


def load_settings(arguments: Sequence[str]) -> Settings:
    """Give the settings of the one run that a command's `arguments` ask for."""
    overrides = parse(arguments)
    if resume := get_value("resume", overrides):
        return _load_resumed(Path(str(resume)), [one for one in overrides if not one.is_hydra_override()])
    config = compose_config(overrides)
    for override in overrides:
        # Hydra takes any key after a +. Within a section its class refuses it, but here nothing would read it.
        if override.is_add() and "." not in (key := override.key_or_group) and key in config and key not in GROUPS:
            raise explain_unknown_key(key, compose_config([other for other in overrides if other is not override]))
    if (experiment := config.hydra.runtime.choices.experiment) is None:
        raise InputError(
            f"Choose an experiment, as in experiment=demo. There are: {', '.join(list_options('experiment'))}."
        )
    settings = resolve(config)
    if (others := _adapt_to_scenes(experiment, overrides, settings)) is not None:
        return load_settings(others)
    for section in _SECTIONS:
        require(
            isinstance(settings[section], dict), section, settings[section], f"changed by its keys, as {section}.KEY="
        )
    if "finetune_data" in settings and "finetune_trainer" not in settings:
        raise InputError(
            "finetune_data is the second stage of an ablation, and this experiment has none. Leave it out."
        )
    if (cluster.is_torchrun() or cluster.is_requeued()) and not settings["output_dir"]:
        raise InputError(
            "Under torchrun, or in a job that is requeued, set output_dir, so that each start finds the run."
        )
    asked = sorted(pair for pair in flatten(settings) if not pair[0].startswith(_INCIDENTAL))
    return change(
        cast(Settings, settings),
        request=hashlib.sha256(repr(asked).encode()).hexdigest()[:12],
        output_dir=settings["output_dir"] or str(name_new_folder(experiment)),
        typed=_find_typed(overrides, settings),
    )


def _adapt_to_scenes(experiment: str, overrides: list[Override], settings: Section) -> list[str] | None:
    """Give other overrides where a folder holds scenes, and the command has left the encoder to us. Else give None."""
    keys, data = {one.key_or_group for one in overrides}, settings["data"]
    if (
        any(key.startswith("encoder") for key in keys)
        or settings["pretrained"] not in ("auto", None)
        or not isinstance(data, dict)
    ):
        return None
    if experiment == "pretrain_folder" and data.get("block_size"):
        return [*as_text(overrides), "encoder=tiny"]
    if experiment != "segment_folder":
        return None
    known = {*dict(flatten(compose_settings(parse(["experiment=segment_lidar"])))), "experiment", "data.block_size"}
    if not all(key in known or key.startswith(("trainer.", "logger")) for key in keys):
        return None
    if not data["block_size"] and not (
        data["up_axis"] == "auto" and data["root"] and holds_tiles(Path(data["root"]).expanduser())
    ):
        return None
    print(
        "Scenes are run as experiment=segment_lidar, which finds their scale itself. For columns, add encoder=tiny.",
        file=sys.stderr,
    )
    return [
        *as_text(one for one in overrides if one.key_or_group not in ("experiment", "data.block_size")),
        "experiment=segment_lidar",
    ]


def _find_typed(overrides: list[Override], settings: Section) -> dict[str, Any]:
    """Give the settings in which the command departs from its experiment and recipe, by their dotted keys."""
    named, parts = {one.key_or_group for one in overrides}, {"encoder", "mask"}  # To choose one is to type its values.
    if {"augmentation", "data.augmentation"} <= named:
        raise InputError("augmentation= and data.augmentation= both choose the augmentations. Leave one out.")
    if "recipe.name" in named:
        raise InputError("recipe.name would have no effect. Choose a recipe with recipe=NAME.")
    groups = [one for one in overrides if one.key_or_group in {*GROUPS, "hydra.searchpath"} - parts]
    before, values = dict(flatten(compose_settings(groups))), OmegaConf.create(settings)
    typed = {
        key: OmegaConf.select(values, key)
        for key, text in flatten(settings)
        if (key in named or key.partition(".")[0] in named & parts) and before.get(key) != text
    }
    return {key: OmegaConf.to_object(value) if OmegaConf.is_config(value) else value for key, value in typed.items()}


def continue_if_begun(settings: Settings) -> Settings:
    """Give `settings` for a free folder, or ones that go on with the same run in it. Another run is refused."""
    folder = RunFolder(settings["output_dir"])
    if not folder.has_begun:
        return settings
    stored, given = _load_resumed(folder.path, []), cast(Section, settings)
    if stored.get("request") != settings["request"]:
        raise InputError(
            f"output_dir: {folder.path} already holds a run with other settings, or of another release. "
            f"Choose another, or go on with that run: resume={folder.path}"
        )
    trainer = stored["trainer"] | {
        key: value for key, value in settings["trainer"].items() if f"trainer.{key}" in _INCIDENTAL
    }
    logger = settings["logger"] | {
        key: stored["logger"][key] for key in {"id"} & set(settings["logger"]) & set(stored["logger"])
    }
    return change(stored, **{key: given[key] for key in _AS_GIVEN}, trainer=trainer, logger=logger)


def _load_resumed(path: Path, overrides: list[Override]) -> Settings:
    folder = RunFolder(path.parent if path.expanduser().is_file() else path)
    if path.expanduser().is_file() and path.name not in (folder.last.name, folder.config.name):
        raise InputError(
            f"resume: a run goes on from its last.ckpt. Give its folder, or start anew with pretrained={path}"
        )
    if not folder.has_begun:
        raise InputError(f"resume: {folder.path} has no config.yaml. Give the folder of an earlier run.")
    if (elsewhere := get_value("output_dir", overrides)) and Path(elsewhere).resolve() != folder.path.resolve():
        raise InputError("A resumed run stays in its folder. Leave output_dir out, or copy the folder first.")
    stored = folder.read_config()
    if not isinstance(stored, dict) or "pretrained" not in stored:
        raise InputError(f"resume: {folder.config} is not that of a training run. Give such a run's folder.")
    # An ablation's classifier was tuned from the encoder as it is now.
    is_tuned = RunFolder(folder.path / "finetune").has_begun
    for override in overrides:
        key = override.key_or_group
        is_fixed = not _RESUMABLE.fullmatch(key) or (key.startswith("trainer.max_") and is_tuned)
        if is_fixed and OmegaConf.select(OmegaConf.create(stored), key) != override.value():
            raise InputError(
                f"{key} cannot be set when resuming. Leave it out, or start anew with pretrained={folder.path}"
            )
    # A run from an earlier release lacks the top-level keys added since.
    settings = cast(Settings, apply_overrides(compose_settings([]) | stored, overrides))
    return change(settings, resume=str(folder.path), output_dir=str(folder.path))
