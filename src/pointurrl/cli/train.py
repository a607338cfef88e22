"""The `pointurrl-train` command."""

import argparse
import shlex
import sys
from pathlib import Path
from typing import Any

from pointurrl.cli.console import print_scores, short_errors
from pointurrl.errors import InputError

_HYDRA_QUERIES = {"-h", "--help", "--hydra-help", "-c", "--cfg", "-i", "--info", "--version"}


def main() -> None:
    # Imported here: spawned processes import this module again.
    from pointurrl.training import config, sweep

    arguments = sys.argv[1:]
    if _HYDRA_QUERIES & {argument.partition("=")[0] for argument in arguments}:
        return sweep.run_hydra(arguments)
    parser = argparse.ArgumentParser("pointurrl-train", add_help=False)
    parser.add_argument("-m", "--multirun", action="store_true")
    parser.add_argument("-cd", "--config-dir", type=Path)
    parser.add_argument("words", nargs="*", metavar="key=value")
    options = parser.parse_intermixed_args(arguments)
    with short_errors():
        words = options.words + ([config.search_also(options.config_dir)] if options.config_dir else [])
        if options.multirun:
            print(f"\nThe sweep is in {sweep.sweep(words, _run)}")
        else:
            _run(config.load_config(words))


def _run(config: dict[str, Any]) -> None:
    from pointurrl.training.experiments import run_experiment

    try:
        run = run_experiment(config)
    except (KeyboardInterrupt, SystemExit):  # Lightning turns Ctrl-C and SIGTERM into SystemExit.
        if Path(config["output_dir"], "config.yaml").exists():
            raise InputError(
                f"Stopped. Go on with: pointurrl-train resume={shlex.quote(config['output_dir'])}"
            ) from None
        raise
    print_scores(run.metrics)
    print(f"\nThe checkpoint is {run.checkpoint}, the report {run.folder / 'report.html'}")
