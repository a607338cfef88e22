"""The `pointurrl-train` command."""

import argparse
import shlex
import signal
import sys
from types import ModuleType
from typing import TYPE_CHECKING

from pointurrl.cli.console import import_quickly, print_scores, short_errors

if TYPE_CHECKING:
    from pointurrl.training.settings import Settings

_HYDRA_QUERIES = {"-h", "--help", "--hydra-help", "-c", "--cfg", "-i", "--info", "--version"}


def main() -> None:
    # Imported here: spawned processes import this module again.
    import_quickly("pointurrl.training.settings.requests")
    from pointurrl.training.settings.requests import load_settings

    arguments = sys.argv[1:]
    if _HYDRA_QUERIES & {argument.partition("=")[0] for argument in arguments}:
        return _import_training().run_hydra(arguments)
    parser = argparse.ArgumentParser("pointurrl-train", add_help=False)
    parser.add_argument("-m", "--multirun", action="store_true")
    parser.add_argument("-cd", "--config-dir")
    parser.add_argument("overrides", nargs="*", metavar="key=value")
    options = parser.parse_intermixed_args(arguments)
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    with short_errors():
        overrides = options.overrides + ([f"--config-dir={options.config_dir}"] if options.config_dir else [])
        if options.multirun:
            folder = _import_training().sweep(overrides, _run)
            print(f"\nThe sweep is in {folder}\nPassed over: what each job's last line says.")
        else:
            settings = load_settings(overrides)  # A mistyped key is refused before PyTorch is imported.
            _import_training()
            _run(settings)


def _import_training() -> ModuleType:
    return import_quickly("pointurrl.training.sweep")


def _run(settings: "Settings") -> None:
    from pointurrl.training import cluster
    from pointurrl.training.run_folder import RunFolder
    from pointurrl.training.stages import run_experiment

    try:
        run = run_experiment(settings)
    except (KeyboardInterrupt, SystemExit) as stop:  # Lightning turns Ctrl-C into SystemExit(1).
        if RunFolder(settings["output_dir"]).has_begun and cluster.is_first_rank():
            print(
                f"\nStopped. Go on with: pointurrl-train resume={shlex.quote(settings['output_dir'])}", file=sys.stderr
            )
        status = getattr(stop, "code", 1)
        sys.exit(130 if status == 1 else status or 143)
    if cluster.is_first_rank():
        print_scores(run.metrics)
        if (predictions := RunFolder(run.folder).predictions).exists():
            print(f"\nThe files without a label are predicted in {predictions}", end="")
        print(f"\nThe checkpoint is {run.checkpoint}, the report {RunFolder(run.folder).report}\n{run.passed_over}")


if __name__ == "__main__":  # For torchrun -m.
    main()
