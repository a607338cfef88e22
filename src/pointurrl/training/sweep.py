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

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.types import Override, ValueType
from omegaconf import DictConfig

from pointurrl.errors import InputError, first_line
from pointurrl.io import write_text
from pointurrl.training import cluster
from pointurrl.training.run_folder import RunFolder
from pointurrl.training.settings import Settings, change
from pointurrl.training.settings.composing import as_text, compose_config, name_new_folder, parse, quote
from pointurrl.training.settings.requests import continue_if_begun, load_settings
from pointurrl.training.stages import check_experiment
from pointurrl.training.trainer import quiet_lightning


def run_hydra(arguments: Sequence[str], task: Callable[[DictConfig], object] = lambda config: None) -> None:
    """Run Hydra's own command line on our configs. It reads `sys.argv`, and re-raises errors only if told to."""
    theirs, sys.argv = sys.argv, [sys.argv[0], *arguments]
    environ["HYDRA_FULL_ERROR"] = "1"
    try:
        hydra.main("pkg://pointurrl.conf", "train", version_base="1.3")(lambda config: task(config))()
    finally:
        sys.argv = theirs


def sweep(arguments: Sequence[str], job: Callable[[Settings], object]) -> Path:
    """Call `job` with each combination of the values in `arguments`, once all have passed their checks.

    In a folder that holds an earlier attempt at the same sweep, only what is missing is done.

    Returns:
        The folder that holds one run folder per job.
    """
    if cluster.is_torchrun():
        raise InputError("A sweep starts its own jobs. Leave torchrun out, and see hydra/launcher=submitit_slurm.")
    overrides = parse([*arguments, *_list_table_cells(parse(arguments, sweep=True))], sweep=True)
    overrides = list({override.key_or_group: override for override in overrides}.values())  # The last of each counts.
    fixed = as_text(override for override in overrides if not override.is_sweep_override())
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

    first = compose_config(parse(jobs[0]))
    if first.resume:
        raise InputError("resume continues one run. Leave -m out.")
    folder = Path(first.output_dir or name_new_folder(first.hydra.runtime.choices.experiment)).expanduser()
    # Without values to sweep over, the one job is named after all its overrides.
    own = {override.get_key_element() for override in overrides if not override.is_hydra_override()} - {"output_dir"}
    named = tuple(key for key in axes or own if key in own)
    names = [_name_job(job_overrides, named) for job_overrides in jobs]
    if len(set(names)) < len(names):
        raise InputError(f"Two jobs would share the folder {max(names, key=names.count)}. List each value once.")
    # A cluster's login node lacks the jobs' GPUs.
    is_local = first.hydra.runtime.choices["hydra/launcher"] == "basic"
    here = {} if is_local else {"accelerator": "cpu", "devices": 1, "precision": "32"}
    # A sweep over other keys may have given some of these runs other names.
    earlier = {
        run.read_config().get("request"): run.path for run in RunFolder.list_in(folder) if run.path.name not in names
    }
    planned = []
    with quiet_lightning():
        for job_overrides, name in zip(jobs, names, strict=True):
            settings = load_settings([*job_overrides, f"output_dir={folder / name}"])
            settings["output_dir"] = str(earlier.pop(settings["request"], folder / name).absolute())
            if "group" in settings["logger"]:
                settings["logger"]["group"] = settings["logger"]["group"] or folder.resolve().name
            planned.append(settings)
            if not continue_if_begun(settings)["resume"]:
                check_experiment(change(settings, trainer=settings["trainer"] | here))
    arguments = [word for word in as_text(overrides) if not word.startswith("output_dir=")]
    lost = None
    try:
        run_hydra(["--multirun", *arguments, f"output_dir={quote(folder.absolute())}"], partial(_run_job, job, planned))
    except RuntimeError as error:  # submitit's, for a job that was killed.
        lost = first_line(error)
    folders = (RunFolder(settings["output_dir"]) for settings in planned)
    causes = {
        run.path.name: run.failure.read_text() if run.failure.exists() else lost
        for run in folders
        if not run.is_finished and (lost or run.failure.exists())
    }
    if causes:
        listing = "".join(f"\n  {name}: {str(cause).splitlines()[0]}" for name, cause in causes.items())
        raise InputError(
            f"{len(causes)} of {len(names)} jobs failed; see the error.txt in their folders:{listing}\n"
            f"To finish only those, run the same command with output_dir={shlex.quote(str(folder))}"
        )
    return folder


def _list_table_cells(overrides: list[Override]) -> list[str]:
    """Sweep over the cells of an ablation's table, unless the user has set what the cells vary."""
    choosing = (item for item in overrides if item.key_or_group in ("experiment", "hydra.searchpath"))
    config = compose_config([item for item in choosing if not item.is_sweep_override()])
    cells = config.get("cells", {})
    varied = {"cell", *(f"{section}.{key}" for cell in cells.values() for key in cell for section in ("mask", "model"))}
    if not cells or any(override.key_or_group in varied for override in overrides):
        return []
    return ["cell=" + ",".join(cells)]


def _name_job(overrides: Sequence[str], named: Sequence[str]) -> str:
    chosen = sorted(word.lstrip("+") for word in overrides if word.partition("=")[0] in named)
    name = re.sub(r"[^\w.,=+-]+", "_", ",".join(chosen).replace("'", ""))
    return name if len(name.encode()) <= 200 else f"{name[:60]}-{zlib.crc32(name.encode()):08x}"


def _run_job(job: Callable[[Settings], object], planned: list[Settings], _: DictConfig) -> None:
    """Begin the job, go on with it or leave it be. Its failure is noted in its folder, and stops no other."""
    settings = planned[HydraConfig.get().job.num]  # The ones that were checked, whatever has been edited since.
    folder = RunFolder(settings["output_dir"])
    folder.failure.unlink(missing_ok=True)
    if folder.is_finished:
        print(f"{folder.path.name} is finished.")
        return
    try:
        job(continue_if_begun(settings))
    except Exception as error:
        print(f"{folder.path.name} failed: {first_line(error)}", file=sys.stderr)
        folder.path.mkdir(parents=True, exist_ok=True)
        write_text(folder.failure, f"{first_line(error)}\n\n{traceback.format_exc()}")
