"""Which run a command asks for: a new one, or one that a folder holds already."""

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

from hydra.core.override_parser.types import Override
from omegaconf import OmegaConf

from pointurrl.errors import InputError, reading, require
from pointurrl.training import cluster, flattened
from pointurrl.training.config import (
    GROUPS,
    Config,
    as_words,
    composed,
    new_folder,
    options,
    overridden,
    parse,
    plain,
    unknown_key,
    value_of,
)

# What a resumed run may change. The rest is part of the checkpoint's state, which would overrule it or not fit it.
_RESUMABLE = re.compile(
    r"resume|output_dir|votes|mask_ratios|save_every_minutes|allow_changed_data|compile|"
    r"fewshot\.folds|(logger|probe|callbacks)\..+|"
    r"model\.cuda_graphs|trainer\.(?!accumulate_grad_batches|limit_train_batches).+|\w*data\.(root|num_workers)"
)
# What says only where and how a run is made, and not which.
_AS_GIVEN = ("save_every_minutes", "allow_changed_data", "compile", "callbacks")
_INCIDENTAL = (
    *("output_dir", "resume", "request", "typed", "logger.", *_AS_GIVEN),
    *("trainer.accelerator", "trainer.enable_progress_bar"),
)


def load_config(words: Sequence[str]) -> Config:
    """The settings of the one run that `words` ask for."""
    overrides = parse(words)
    if resume := value_of("resume", overrides):
        return _resumed(Path(str(resume)).expanduser(), overrides)
    config = composed(as_words(overrides))
    for override in overrides:
        # Hydra takes any key after a +. Within a section its class refuses it, but here nothing would read it.
        if override.is_add() and "." not in override.key_or_group and override.key_or_group in config:
            raise unknown_key(
                override.key_or_group, composed(as_words(other for other in overrides if other is not override))
            )
    experiment = config.hydra.runtime.choices.experiment
    if experiment is None:
        raise InputError(f"Choose an experiment, as in experiment=demo. There are: {', '.join(options('experiment'))}.")
    settings = plain(config)
    for section in ("model", "encoder", "mask", "data", "trainer", "logger", "probe", "callbacks"):
        require(
            isinstance(settings[section], dict), section, settings[section], f"changed by its keys, as {section}.KEY="
        )
    if (cluster.is_torchrun() or cluster.is_requeued()) and not settings["output_dir"]:
        raise InputError(
            "Under torchrun, or in a job that is requeued, set output_dir, so that each start finds the run."
        )
    folder = settings["output_dir"] or str(new_folder(experiment))
    return with_request(settings) | {"output_dir": folder, "typed": _find_typed(overrides, settings)}


def _find_typed(overrides: list[Override], settings: Config) -> dict[str, Any]:
    """Give the settings in which the command departs from its experiment and recipe, by their dotted keys."""
    parts = ("encoder", "mask")  # Choosing one of these is as good as typing its values.
    groups = [
        one for one in overrides if one.key_or_group in (*GROUPS, "hydra.searchpath") and one.key_or_group not in parts
    ]
    usual, values = plain(composed(as_words(groups))), OmegaConf.create(settings)
    before, after = dict(flattened(usual)), dict(flattened(settings))
    named = {override.key_or_group for override in overrides}
    typed = {
        key: OmegaConf.select(values, key)
        for key, text in after.items()
        if (key in named or key.partition(".")[0] in named & set(parts)) and before.get(key) != text
    }
    for key in (key for key in typed if key.startswith("recipe.")):
        others = plain(composed(as_words(one for one in overrides if one.key_or_group != key)))
        if others | {"recipe": None} == settings | {"recipe": None}:
            raise InputError(f"{key} would have no effect: this experiment does not read it. Leave it out.")
    return {key: str(value) if OmegaConf.is_config(value) else value for key, value in typed.items()}


def continued(config: Config) -> Config:
    """`config` as it is for a free folder, or one that goes on with the same run in it. Another run is refused."""
    folder = Path(config["output_dir"]).expanduser()
    if not (folder / "config.yaml").exists():
        return config
    stored = _resumed(folder, [])
    if stored.get("request") != config["request"]:
        raise InputError(
            f"output_dir: {folder} already holds a run with other settings, or of another release. "
            f"Choose another, or go on with that run: resume={folder}"
        )
    trainer = {key: value for key, value in config["trainer"].items() if f"trainer.{key}" in _INCIDENTAL}
    logger = config["logger"] | {
        key: stored["logger"][key] for key in {"id"} & set(config["logger"]) & set(stored["logger"])
    }
    return stored | {key: config[key] for key in _AS_GIVEN} | {"trainer": stored["trainer"] | trainer, "logger": logger}


def with_request(config: Config) -> Config:
    """`config` with a digest of what it asks for, by which the same command knows its own run later."""
    asked = [pair for pair in flattened(config) if not pair[0].startswith(_INCIDENTAL)]
    return config | {"request": hashlib.sha256(repr(sorted(asked)).encode()).hexdigest()[:12]}


def _resumed(folder: Path, overrides: list[Override]) -> Config:
    if folder.is_file() and folder.name not in ("last.ckpt", "config.yaml"):
        raise InputError(
            f"resume: a run goes on from its last.ckpt. Give its folder, or start anew with pretrained={folder}"
        )
    folder = folder.parent if folder.is_file() else folder
    if not (folder / "config.yaml").is_file():
        raise InputError(f"resume: {folder} has no config.yaml. Give the folder of an earlier run.")
    if (elsewhere := value_of("output_dir", overrides)) and Path(elsewhere).resolve() != folder.resolve():
        raise InputError("A resumed run stays in its folder. Leave output_dir out, or copy the folder first.")
    with reading(folder / "config.yaml", "a run's settings"):
        stored = cast(Config, OmegaConf.to_container(OmegaConf.load(folder / "config.yaml")))
    if not isinstance(stored, dict) or "pretrained" not in stored:
        raise InputError(f"resume: {folder / 'config.yaml'} is not that of a training run. Give such a run's folder.")
    for override in overrides:
        key = override.key_or_group
        # An ablation's classifier was tuned from the encoder as it is now.
        is_fixed = not _RESUMABLE.fullmatch(key) or (key.startswith("trainer.max_") and (folder / "finetune").exists())
        if is_fixed and OmegaConf.select(OmegaConf.create(stored), key) != override.value():
            raise InputError(f"{key} cannot be set when resuming. Leave it out, or start anew with pretrained={folder}")
    # A run from an earlier release lacks the top-level keys added since.
    return overridden(plain(composed([])) | stored, overrides) | {"resume": str(folder), "output_dir": str(folder)}
