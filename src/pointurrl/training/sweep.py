"""Several runs from one command, through Hydra's sweeper and launcher."""

import re
import sys
import zlib
from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from os import environ
from pathlib import Path
from unittest.mock import patch

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.types import Override, ValueType
from omegaconf import DictConfig

from pointurrl.errors import InputError
from pointurrl.training.config import Config, as_words, composed, load_config, new_folder, parse, plain, quoted
from pointurrl.training.experiments import check_experiment
from pointurrl.training.trainer import quiet_lightning


def run_hydra(arguments: Sequence[str], task: Callable[[DictConfig], object] = lambda config: None) -> None:
    """Run Hydra's own command line on our configs. It reads `sys.argv`, and re-raises errors only if told to."""
    with patch.object(sys, "argv", [sys.argv[0], *arguments]), patch.dict(environ, HYDRA_FULL_ERROR="1"):
        hydra.main("pkg://pointurrl.conf", "train", version_base="1.3")(lambda config: task(config))()


def sweep(words: Sequence[str], job: Callable[[Config], object]) -> Path:
    """Call `job` with each combination of the values in `words`, once all have passed their checks.

    Returns:
        The folder that holds one run folder per job.
    """
    overrides = parse([*words, *_table_cells(parse(words, sweep=True))], sweep=True)
    fixed = as_words(override for override in overrides if not override.is_sweep_override())
    axes = {}
    for override in overrides:
        if override.is_sweep_override():
            if override.key_or_group == "output_dir":
                raise InputError("A sweep has one output_dir. Put a name with a comma in quotes.")
            if not override.is_discrete_sweep() or override.value_type is ValueType.GLOB_CHOICE_SWEEP:
                raise InputError(f"{override.input_line}: list the values, as in seed=0,1,2 or seed=range(3).")
            key = override.get_key_element()
            axes[key] = [f"{key}={value}" for value in override.sweep_string_iterator()]
    jobs = [[*fixed, *combination] for combination in product(*axes.values())]

    first = composed(jobs[0])
    if first.resume:
        raise InputError("resume continues one run. Leave -m out.")
    folder = Path(first.output_dir or new_folder(first.hydra.runtime.choices.experiment)).expanduser()
    # Without values to sweep over, the one job is named after all its overrides.
    named = tuple(axes) or tuple({word.partition("=")[0] for word in fixed} - {"output_dir"})
    names = [_job_name(job_words, named) for job_words in jobs]
    if len(set(names)) < len(names):
        raise InputError(f"Two jobs would share the folder {max(names, key=names.count)}. List each value once.")
    with quiet_lightning():
        for job_words, name in zip(jobs, names, strict=True):
            check_experiment(load_config(job_words) | {"output_dir": str(folder / name)})
    arguments = [word for word in as_words(overrides) if not word.startswith("output_dir=")]
    run_hydra(["--multirun", *arguments, f"output_dir={quoted(folder)}"], partial(_run, job, named))
    return folder


def _table_cells(overrides: list[Override]) -> list[str]:
    """An ablation sweeps over the cells of its table, unless the user has set what the cells vary."""
    choosing = (item for item in overrides if item.key_or_group in ("experiment", "hydra.searchpath"))
    config = composed(as_words(item for item in choosing if not item.is_sweep_override()))
    cells = config.get("cells", {})
    varied = {"cell", *(f"{section}.{key}" for cell in cells.values() for key in cell for section in ("mask", "model"))}
    if not cells or any(override.key_or_group in varied for override in overrides):
        return []
    return ["cell=" + ",".join(cells)]


def _job_name(words: Sequence[str], named: Sequence[str]) -> str:
    chosen = sorted(word.lstrip("+") for word in words if word.partition("=")[0] in named)
    name = re.sub(r"[^\w.,=+-]+", "_", ",".join(chosen).replace("'", ""))
    return name if len(name.encode()) <= 200 else f"{name[:60]}-{zlib.crc32(name.encode()):08x}"


def _run(job: Callable[[Config], object], named: Sequence[str], config: DictConfig) -> None:
    name = _job_name(HydraConfig.get().overrides.task, named)
    job(plain(config) | {"output_dir": str(Path(config.output_dir, name))})
