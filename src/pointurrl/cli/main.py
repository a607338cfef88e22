"""The `pointurrl` command. Each subcommand imports what it needs, so that --help is quick."""

import argparse

from pointurrl import __version__
from pointurrl.cli.console import print_scores, short_errors


def _evaluate(options: argparse.Namespace) -> None:
    from pointurrl.training import evaluate

    run = evaluate(options.checkpoint, *options.overrides)
    print_scores(run.metrics, by_class=True)
    print(f"\nThe report is {run.folder / 'report.html'}")


def _summarize(options: argparse.Namespace) -> None:
    from pointurrl.training import summarize

    print(summarize(options.folder))
    print(f"Wrote summary.md, summary.csv and summary.png into {options.folder}")


def main() -> None:
    parser = argparse.ArgumentParser("pointurrl", description="Use trained models. pointurrl-train trains them.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(title="commands", required=True)

    evaluate = commands.add_parser("evaluate", help="score a checkpoint on a test split")
    evaluate.add_argument(
        "checkpoint", help="a .ckpt file, a run folder, a Point-MAE file or a name such as point-mae/pretrain"
    )
    evaluate.add_argument(
        "overrides",
        nargs="*",
        default=[],
        metavar="key=value",
        help="such as data.root=DIR, data=modelnet10, votes=10, output_dir=DIR",
    )
    evaluate.set_defaults(command=_evaluate)

    summarize = commands.add_parser("summarize", help="make a table and a plot of a sweep")
    summarize.add_argument("folder", help="the sweep's output_dir")
    summarize.set_defaults(command=_summarize)

    options = parser.parse_args()
    with short_errors():
        options.command(options)
