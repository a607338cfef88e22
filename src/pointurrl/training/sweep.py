"""Several runs from one command, through Hydra's sweeper and launcher."""

import re
import shlex
import sys
import traceback
import zlib
from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from os import environ
from pathlib import Path
from unittest.mock import patch

import hydra
import yaml
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.types import Override, ValueType
from omegaconf import DictConfig

from pointurrl.errors import InputError, first_line, reading
from pointurrl.io import write_text
from pointurrl.training import cluster
from pointurrl.training.config import (
    Config,
    as_words,
    composed,
    new_folder,
    parse,
    quoted,
)
from pointurrl.training.experiments import check_experiment
from pointurrl.training.resuming import continued, load_config
from pointurrl.training.trainer import quiet_lightning

_FAILURE = "error.txt"


def run_hydra(arguments: Sequence[str], task: Callable[[DictConfig], object] = lambda config: None) -> None:
    """Run Hydra's own command line on our configs. It reads `sys.argv`, and re-raises errors only if told to."""
    with patch.object(sys, "argv", [sys.argv[0], *arguments]), patch.dict(environ, HYDRA_FULL_ERROR="1"):
        hydra.main("pkg://pointurrl.conf", "train", version_base="1.3")(lambda config: task(config))()


def sweep(words: Sequence[str], job: Callable[[Config], object]) -> Path:
    """Call `job` with each combination of the values in `words`, once all have passed their checks.

    In a folder that holds an earlier attempt at the same sweep, only what is missing is done.

    Returns:
        The folder that holds one run folder per job.
    """
    if cluster.is_torchrun():
        raise InputError("A sweep starts its own jobs. Leave torchrun out, and see hydra/launcher=submitit_slurm.")
    overrides = parse([*words, *_table_cells(parse(words, sweep=True))], sweep=True)
    overrides = list({override.key_or_group: override for override in overrides}.values())  # The last of each counts.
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
    own = {override.get_key_element() for override in overrides if not override.is_hydra_override()} - {"output_dir"}
    named = tuple(key for key in axes or own if key in own)
    names = [_job_name(job_words, named) for job_words in jobs]
    if len(set(names)) < len(names):
        raise InputError(f"Two jobs would share the folder {max(names, key=names.count)}. List each value once.")
    # A cluster's login node lacks the jobs' GPUs.
    is_local = first.hydra.runtime.choices["hydra/launcher"] == "basic"
    here = {} if is_local else {"accelerator": "cpu", "devices": 1, "precision": "32"}
    earlier, configs = _earlier_jobs(folder, names), []
    with quiet_lightning():
        for job_words, name in zip(jobs, names, strict=True):
            config = load_config([*job_words, f"output_dir={folder / name}"])
            config["output_dir"] = str(earlier.pop(config["request"], folder / name).absolute())
            if "group" in config["logger"]:
                config["logger"]["group"] = config["logger"]["group"] or folder.resolve().name
            configs.append(config)
            if not continued(config)["resume"]:
                check_experiment(config | {"trainer": config["trainer"] | here})
    arguments = [word for word in as_words(overrides) if not word.startswith("output_dir=")]
    lost = None
    try:
        run_hydra(["--multirun", *arguments, f"output_dir={quoted(folder.absolute())}"], partial(_run, job, configs))
    except RuntimeError as error:  # submitit's, for a job that was killed.
        lost = first_line(error)
    folders = (Path(config["output_dir"]) for config in configs)
    unfinished = [path for path in folders if not _is_finished(path) and (lost or (path / _FAILURE).exists())]
    if unfinished:
        causes = ((path / _FAILURE).read_text() if (path / _FAILURE).exists() else str(lost) for path in unfinished)
        listing = "".join(
            f"\n  {path.name}: {cause.splitlines()[0]}" for path, cause in zip(unfinished, causes, strict=True)
        )
        raise InputError(
            f"{len(unfinished)} of {len(names)} jobs failed; see the {_FAILURE} in their folders:{listing}\n"
            f"To finish only those, run the same command with output_dir={shlex.quote(str(folder))}"
        )
    return folder


def _earlier_jobs(folder: Path, names: Sequence[str]) -> dict[str, Path]:
    """The runs that a sweep over other keys has given other names, by their request."""
    found = {}
    for path in sorted(folder.glob("*/config.yaml")):
        if path.parent.name not in names:
            with reading(path, "a run's settings"):
                found[yaml.safe_load(path.read_bytes()).get("request")] = path.parent
    return found


def _is_finished(folder: Path) -> bool:
    return (folder / "metrics.json").exists()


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


def _run(job: Callable[[Config], object], configs: list[Config], _: DictConfig) -> None:
    """Begin the job, go on with it or leave it be. Its failure is noted in its folder, and stops no other."""
    config = configs[HydraConfig.get().job.num]  # The one that was checked, whatever has been edited since.
    folder = Path(config["output_dir"])
    (folder / _FAILURE).unlink(missing_ok=True)
    if _is_finished(folder):
        print(f"{folder.name} is finished.")
        return
    try:
        job(continued(config))
    except Exception as error:
        print(f"{folder.name} failed: {first_line(error)}", file=sys.stderr)
        folder.mkdir(parents=True, exist_ok=True)
        write_text(folder / _FAILURE, f"{first_line(error)}\n\n{traceback.format_exc()}")
