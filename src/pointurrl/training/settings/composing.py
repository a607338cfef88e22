"""Turning a command's overrides into plain dictionaries, or into a short error that names the wrong one."""

import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from difflib import get_close_matches
from importlib.resources import files
from pathlib import Path
from typing import Any, cast

from hydra import compose, initialize_config_module
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.errors import HydraException, MissingConfigException
from hydra.initialize import get_gh_backup, restore_gh_from_backup
from omegaconf import DictConfig, OmegaConf, open_dict
from omegaconf.errors import OmegaConfBaseException

from pointurrl.errors import InputError, first_line
from pointurrl.rebuilding import TARGET
from pointurrl.training.settings import Section

CONF_FOLDER = Path(str(files("pointurrl.conf")))
GROUPS = ("objective", *(path.name for path in CONF_FOLDER.iterdir() if path.is_dir()))
# Their values are taken as typed. Hydra's grammar refuses brackets and accents, and reads 2024 as a number.
_PATH_KEYS = ("output_dir", "pretrained", "resume", "data.root", "data.split", "data.table", "finetune_data.root")
_NAME_KEYS = ("data.label_field", "data.target", "data.group", "data.fold")


def parse(arguments: Iterable[str], sweep: bool = False) -> list[Override]:
    """Parse each `key=value`, and any `--config-dir FOLDER`. In a `sweep`, commas separate values in paths too."""
    overrides, remaining = [], iter(arguments)
    for word in remaining:
        key, _, value = word.partition("=")
        if key in ("--config-dir", "-cd"):
            word, value = add_config_folder(Path(value or next(remaining, ""))), ""
        if key.lstrip("+") in _PATH_KEYS and value not in ("", "null") and value[0] not in "'\"":
            word = f"{key}=" + ",".join(map(quote, value.split(",") if sweep else [value]))
        elif key in _NAME_KEYS[1:] and not sweep and value not in ("", "null") and value[0] not in "'\"":
            word = f"{key}={quote(value)}"
        elif not value.isascii() or key in _NAME_KEYS:  # Names in the user's own language.
            word = f"{key}=" + re.sub(r"""'[^']*'|"[^"]*"|[^,\[\]]+""", lambda found: _quote_name(found[0]), value)
        try:
            override = OverridesParser.create().parse_overrides([word])[0]
        except HydraException as error:
            raise InputError(f"Cannot read {word!r}. Write key=value, with special characters in quotes.") from error
        if override.is_delete():
            raise InputError(f"{word}: keys cannot be deleted. Give it another value, or null.")
        if override.key_or_group == "objective" and isinstance(override.value(), list):  # Hydra would merge their keys.
            raise InputError(f"{word}: choose one file. For several objectives, put each under its name in that file.")
        if override.is_sweep_override() and not sweep:
            raise InputError(f"{word} has several values. Sweep over them with pointurrl-train -m.")
        overrides.append(override)
    return overrides


def quote(text: object) -> str:
    """Write `text` as one string in Hydra's grammar."""
    return "'" + re.sub(r"(\\*)('|$)", lambda found: 2 * found[1] + (found[2] and "\\'"), str(text)) + "'"


def _quote_name(text: str) -> str:
    return text if re.fullmatch(r"""['"].*|\w+""", text.strip(), re.ASCII) else quote(text.strip())


def as_text(overrides: Iterable[Override]) -> list[str]:
    return [str(override.input_line) for override in overrides]


def get_value(key: str, overrides: Iterable[Override]) -> Any:
    """Give what the last override of `key` sets, or None."""
    values = [override.value() for override in overrides if override.key_or_group == key]
    return values[-1] if values else None


def list_options(group: str) -> list[str]:
    return sorted(path.stem for path in (CONF_FOLDER / group).glob("[!_]*.yaml"))


def add_config_folder(folder: Path) -> str:
    """Make the Python files in the user's folder importable, and give the override that adds its configs to ours."""
    if not folder.is_dir():
        raise InputError(f"--config-dir: there is no folder {folder}.")
    for path in folder.glob("*/*.yaml"):
        if (CONF_FOLDER / path.relative_to(folder)).exists():
            raise InputError(f"{path} has the name of a built-in config, which Hydra would use instead. Rename it.")
    if str(folder.resolve()) not in sys.path:
        sys.path.append(str(folder.resolve()))
    return f"hydra.searchpath=[{quote(f'file://{folder.resolve()}')}]"


def name_new_folder(experiment: object) -> Path:
    """Find a name under runs/ that is not taken."""
    base = Path("runs", str(experiment), f"{datetime.now():%Y-%m-%d_%H-%M-%S}")
    folder, number = base, 1
    while folder.exists():
        number += 1
        folder = base.with_name(f"{base.name}_{number}")
    return folder


@contextmanager
def _hydra() -> Iterator[None]:
    """Use our configs, without disturbing a Hydra application that calls us."""
    theirs = get_gh_backup()
    GlobalHydra.instance().clear()
    try:
        with initialize_config_module("pointurrl.conf", version_base="1.3"):
            yield
    finally:
        restore_gh_from_backup(theirs)


def compose_config(overrides: Sequence[Override]) -> DictConfig:
    """Compose the config that `overrides` ask for, with Hydra's own section."""
    with _hydra():
        try:
            return compose("train", as_text(overrides), return_hydra_config=True)
        except MissingConfigException as error:
            group, _, option = str(error.missing_cfg_file).rpartition("/")
            choices = ", ".join(name for name in error.options or () if not name.startswith("_"))
            raise InputError(f"{group}={option} does not exist. Choose from: {choices}.") from error
        except (HydraException, OmegaConfBaseException) as error:
            if not (found := re.match(r"Could not override '([^']+)'", str(error))):
                raise InputError(first_line(error)) from error
            others = [one for one in overrides if one.key_or_group != found[1]]
            if len(others) == len(overrides):
                raise InputError(first_line(error)) from error
    raise explain_unknown_key(found[1], compose_config(others))


def explain_unknown_key(key: str, config: DictConfig) -> InputError:
    def keys(node: Any, prefix: str) -> Iterator[str]:
        for name, value in node.items():
            if name != "hydra":
                yield prefix + name
                yield from keys(value, f"{prefix}{name}.") if isinstance(value, dict) else ()

    known = ["experiment", *keys(OmegaConf.to_container(config), "")]
    last = key.rpartition(".")[2]
    # The right name in the wrong section, a slip in typing, and then a part of a name, such as "epochs".
    close = [name for name in known if name.endswith(f".{last}")]
    close += get_close_matches(key, known, 1, 0.7)
    close += sorted((name for name in known if name.endswith(f"_{last}")), key=len)
    return InputError(f"There is no key {key}. " + (f"Did you mean {close[0]}?" if close else "--help lists the keys."))


def compose_settings(overrides: Sequence[Override]) -> Section:
    return resolve(compose_config(overrides))


def resolve(config: DictConfig) -> Section:
    """Turn a composed config into built-in types, with the choices of `augmentation` and `objective` in place."""
    settings = _to_plain(config)
    if (steps := settings.pop("augmentation", None)) is not None:
        if isinstance(steps, dict):  # One augmentation, or several by name.
            steps = [steps] if TARGET in steps else list(steps.values())
        settings["data"]["augmentation"] = steps
    if isinstance(settings["objective"], dict) and TARGET in settings["objective"]:  # A file with one, named after it.
        settings["objective"] = {config.hydra.runtime.choices.get("objective", "objective"): settings["objective"]}
    return settings


def _to_plain(config: DictConfig) -> Section:
    try:
        ours = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
        return cast(Section, OmegaConf.to_container(ours, resolve=True, throw_on_missing=True))
    except OmegaConfBaseException as error:
        raise InputError(f"{error.full_key}: {first_line(error)}") from error


def apply_overrides(stored: Section, overrides: Iterable[Override]) -> Section:
    """Change some values of stored settings."""
    config = OmegaConf.create(stored)
    absent = object()
    for override in overrides:
        key = override.key_or_group
        current = OmegaConf.select(config, key, default=absent)
        if key == "experiment" or isinstance(current, DictConfig):
            raise InputError(f"{override.input_line} cannot be applied to a stored run. Change single keys instead.")
        if current is absent and not (override.is_add() or override.is_force_add()):
            raise explain_unknown_key(key, config)
        with open_dict(config):
            OmegaConf.update(config, key, override.value())
    return _to_plain(config)
