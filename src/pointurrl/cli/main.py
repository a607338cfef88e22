"""The `pointurrl` command. Each subcommand imports what it needs, so that --help is quick."""

import argparse
import os
import shlex
import sys
from pathlib import Path
from typing import Any

import pointurrl
from pointurrl.cli.console import import_quickly, print_scores, short_errors


def _evaluate(checkpoint: str, overrides: list[str]) -> None:
    run = pointurrl.evaluate(checkpoint, *overrides)
    print_scores(run.metrics, by_class=True)
    print(f"\nThe report is {run.folder / 'report.html'}\n{run.passed_over}")


def _summarize(folder: str, overwrite: bool) -> None:
    from pointurrl.training.summary import list_unfinished, summarize

    print(summarize(folder, overwrite=overwrite))
    print(f"Wrote summary.md, summary.csv and summary.png into {folder}")
    print(f"Passed over: {f'{count} unfinished run(s)' if (count := len(list_unfinished(folder))) else 'nothing'}.")


def _inspect(**options: Any) -> bool:
    from pointurrl.io.text import printable

    result = pointurrl.inspect(**options)
    print(*result.files, sep="\n")
    for path, reason in sorted(result.passed_over.files.items()):
        print(printable(f"{path}\n  passed over: a file {reason}"))
    page = f" The page is {options['output']}" if result.written else ""
    print(f"\nRead {len(result.files):,} file(s) with {sum(file.num_points for file in result.files):,} points.{page}")
    print(result.passed_over)
    return bool(result.failures)


def _embed(**options: Any) -> bool:
    index, output = pointurrl.embed(**options), options["output"]
    pose = "in any pose" if index.up == "any" else f"with {index.up} as up{', aligned' * index.aligned}"
    print(f"Wrote {index.num_embedded} embedding(s) to {output}. It has {len(index.paths)}, {pose}.")
    print(f"Search them with: pointurrl search FILE --index {shlex.quote(output)}")
    print(index.passed_over)
    return bool(index.failures)


def _search(query: list[str], **options: Any) -> None:
    from pointurrl.io import PassedOver, find_point_files
    from pointurrl.io.text import printable

    files = find_point_files(query, passed_over := PassedOver())
    results: Any = pointurrl.search(files, **options, passed_over=passed_over)
    for path, matches in zip(files, results, strict=True):
        if not options["output"]:
            print(*[printable(f"\n{path}:")] * (len(files) > 1), *(match.describe() for match in matches), sep="\n")
        sys.stdout.flush()
        if not any(match.is_close for match in matches):  # Standard output holds the matches alone, for other programs.
            print(printable(f"Nothing in the index is close to {path}."), file=sys.stderr)
    if options["output"]:
        print(f"Wrote the matches of {len(files)} file(s) to {options['output']}", flush=True)
    print(passed_over, file=sys.stderr)


def _explore(**options: Any) -> bool:
    found, page = pointurrl.explore(**options), Path(options["output"])
    counts = f"{found.groups.max()} group(s) and {(found.duplicate_of >= 0).sum():,} duplicate(s)"
    print(
        f"Mapped {len(found.groups):,} object(s), with {counts}. Open {page}; the table is {page.with_suffix('.csv')}"
    )
    print(found.index.passed_over)
    return bool(found.index.failures)


def _find_share() -> tuple[int, int]:
    """Give this process's rank and the number of processes, where torchrun or srun has started several."""
    for marker, rank, count in (
        ("TORCHELASTIC_RUN_ID", "RANK", "WORLD_SIZE"),
        ("SLURM_PROCID", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
    ):
        if marker in os.environ and count in os.environ:
            return int(os.environ[rank]), int(os.environ[count])
    return 0, 1


def _write(verb: str, **options: Any) -> bool:
    outcome = getattr(pointurrl, verb)(**options, **{"share": _find_share()} if verb == "predict" else {})
    print(f"Wrote the results of {len(outcome.done)} file(s) to {options['output']}\n{outcome.passed_over}")
    return bool(outcome.failures)


def _export(**options: Any) -> None:
    print(f"Wrote {pointurrl.export(**options)}\nPassed over: only what training alone needs, such as the optimiser.")


_MODEL = "a run folder, a checkpoint, a .safetensors export, default, hf://OWNER/REPOSITORY or a Point-MAE file or name"
_IMPORT = "your own module or .py file, where the model has classes of it"
_CLOUD_OUTPUT = "a .ply, .npz, .csv or .xyz file; for several inputs, a folder"
_ARGUMENTS: dict[str, dict[str, Any]] = {
    "sources": {"nargs": "+", "metavar": "FILE_OR_FOLDER"},
    "query": {"nargs": "+", "metavar": "FILE_OR_FOLDER"},
    "model": {"help": _MODEL},
    "checkpoint": {"help": _MODEL},
    "folder": {"help": "the sweep's output_dir"},
    "overrides": {
        "nargs": "*",
        "default": [],
        "metavar": "key=value",
        "help": "such as data.root=DIR, data=modelnet10, votes=10, output_dir=DIR",
    },
    "--model": {"required": True, "help": _MODEL},
    "--index": {"required": True, "help": "the file that embed wrote"},
    "--table": {"help": "a .csv or .xlsx file about the objects, to colour and filter them by"},
    "--top": {"type": int, "default": 5, "help": "how many to list (5)"},
    "--category": {"help": "of the objects, for a part segmenter"},
    "--field": {
        "choices": ["label", "classification"],
        "default": "label",
        "help": "where a LAS file's classes go (label)",
    },
    "--mask-ratio": {"type": float, "default": 0.6, "help": "the share of patches to hide (0.6)"},
    "--seed": {"type": int, "default": 0, "help": "of the mask (0)"},
    "--num-points": {"type": int, "help": "in the result (as many as keep the input's density)"},
    "--up": {
        "choices": ["x", "y", "z", "-x", "-y", "-z", "any"],
        "type": str.lower,
        "help": "the files' up axis (that of the index or the model), such as z or --up=-z; any, if they share none",
    },
    "--aligned": {"action": "store_true", "default": None, "help": "the objects also face the same way"},
    "--size": {"action": "store_true", "default": None, "help": "compare real sizes too; the files must share a unit"},
    "--columns": {"help": "those of x, y and z in text and NumPy files: numbers from 1 or names, as in 4,5,6"},
    "--overwrite": {"action": "store_true", "help": "replace an existing output, whatever it holds"},
    "--device": {"help": "cpu, cuda, cuda:1, ... (a GPU if there is one)"},
    "--precision": {"choices": ["auto", "32", "bf16"], "default": "auto", "help": "(bf16 where that is faster)"},
    "--batch-size": {"type": int, "default": argparse.SUPPRESS, "help": "files at once (32)"},
}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "pointurrl",
        description="Use trained models. pointurrl-train trains them.",
        epilog="The exit status is 1 if some files were left out, and 2 if the command failed.",
    )
    parser.add_argument("--version", action="version", version=pointurrl.__version__)
    commands = parser.add_subparsers(title="commands", required=True)

    def add(name: str, summary: str, run: Any, arguments: str, output: str = "") -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=summary, description=summary)
        for argument in arguments.split():
            command.add_argument(argument, **_ARGUMENTS[argument])
        if output:
            command.add_argument("-o", "--output", required=run not in (_inspect, _search), help=output)
            command.add_argument("--overwrite", **_ARGUMENTS["--overwrite"])
        if run not in (_inspect, _summarize):
            command.add_argument(
                "--import", dest="imports", action="append", default=[], metavar="MODULE", help=_IMPORT
            )
        command.set_defaults(run=run, **{"verb": name} if run is _write else {})
        return command

    files = "sources --model --up --columns --device"
    add("inspect", "show what is read from files", _inspect, "sources --columns", "an .html page of thumbnails")
    embed = add(
        "embed",
        "turn files into vectors",
        _embed,
        "sources --up --aligned --size --columns --device --batch-size --precision",
        "an .npz file, to make or to add to",
    )
    embed.add_argument("--model", help=f"{_MODEL} (that of the index, or else the bundled encoder)")
    search = add(
        "search",
        "list the most similar objects",
        _search,
        "query --index --top --up --aligned --size --columns --device",
        "a .csv table or an .html page of pictures",
    )
    search.add_argument("--model", help="the index's model, if it has moved")
    explore = add(
        "explore",
        "map a collection or an index, to browse and label it",
        _explore,
        "sources --table --up --aligned --size --columns --device",
        "an .html page; a .csv table goes beside it",
    )
    explore.add_argument("--model", help=f"{_MODEL} (the bundled encoder)")
    outputs = f"for classes or numbers, a .csv file; for segments, {_CLOUD_OUTPUT}; .las or .laz for such an input"
    add(
        "predict",
        "give each file a class or a number, or label their points",
        _write,
        f"{files} --category --field --batch-size",
        outputs,
    )
    add("complete", "fill in partial scans", _write, f"{files} --num-points", _CLOUD_OUTPUT)
    add("reconstruct", "hide patches and rebuild them", _write, f"{files} --mask-ratio --seed", _CLOUD_OUTPUT)
    add("export", "write a model for other programs or people", _export, "model", "an .onnx or .safetensors file")
    add("evaluate", "score a checkpoint on a test split", _evaluate, "checkpoint overrides")
    add("summarize", "make a table and a plot of a sweep", _summarize, "folder --overwrite")
    return parser


def _check_inputs_exist(sources: list[str]) -> None:
    """Refuse inputs of which none exists, before PyTorch is imported. Reading the first says why."""
    if sources and not any(Path(source).expanduser().exists() for source in sources):
        pointurrl.read_points(sources[0])


def main() -> None:
    options = vars(_parser().parse_args())
    with short_errors():
        if options["run"] not in (_summarize, _inspect):
            _check_inputs_exist(options.get("sources") or options.get("query") or [])
            import_quickly(
                "pointurrl.workflows.index"
                if options["run"] in (_embed, _search, _explore)
                else "pointurrl.models.base"
            )
            pointurrl.checkpoints.loading.import_modules(options.pop("imports"))
        has_failures = options.pop("run")(**options)
    sys.exit(1 if has_failures else 0)


if __name__ == "__main__":  # For torchrun -m.
    main()
