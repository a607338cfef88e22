"""The `pointurrl-train` command."""

import argparse
import shlex
import signal
import sys
from pathlib import Path
from typing import Any

from pointurrl.cli.console import import_quickly, print_scores, short_errors

_HYDRA_QUERIES = {"-h", "--help", "--hydra-help", "-c", "--cfg", "-i", "--info", "--version"}


def main() -> None:
    # Imported here: spawned processes import this module again.
    import_quickly("pointurrl.training.sweep")
    from pointurrl.training import config, resuming, sweep

    arguments = sys.argv[1:]
    if _HYDRA_QUERIES & {argument.partition("=")[0] for argument in arguments}:
        return sweep.run_hydra(arguments)
    parser = argparse.ArgumentParser("pointurrl-train", add_help=False)
    parser.add_argument("-m", "--multirun", action="store_true")
    parser.add_argument("-cd", "--config-dir", type=Path)
    parser.add_argument("words", nargs="*", metavar="key=value")
    options = parser.parse_intermixed_args(arguments)
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    with short_errors():
        words = options.words + ([config.search_also(options.config_dir)] if options.config_dir else [])
        if options.multirun:
            print(f"\nThe sweep is in {sweep.sweep(words, _run)}\nPassed over: what each job's last line says.")
        else:
            _run(resuming.load_config(words))


def _run(config: dict[str, Any]) -> None:
    from pointurrl.training import cluster
    from pointurrl.training.experiments import run_experiment

    try:
        run = run_experiment(config)
    except (KeyboardInterrupt, SystemExit) as stop:  # Lightning turns Ctrl-C into SystemExit(1).
        if Path(config["output_dir"], "config.yaml").exists() and cluster.is_first_rank():
            print(f"\nStopped. Go on with: pointurrl-train resume={shlex.quote(config['output_dir'])}", file=sys.stderr)
        status = getattr(stop, "code", 1)
        sys.exit(130 if status == 1 else status or 143)
    if cluster.is_first_rank():
        print_scores(run.metrics)
        print(f"\nThe checkpoint is {run.checkpoint}, the report {run.folder / 'report.html'}\n{run.passed_over}")


if __name__ == "__main__":  # For torchrun -m.
    main()
