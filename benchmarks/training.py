"""Time a paper-size training step of `pointurrl-train` against a plain Point-MAE step.

The two run in separate processes, so that each has its own peak memory, and take turns step by step, so that both meet
the same state of the machine.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import linear_regression, mean

import torch
from turns import PREFIX

HERE = Path(__file__).parent
# The truncated normal's mean of 0.642, less the half patch in 64 that rounding down takes.
MEAN_RATIO = 0.634
# Each task's batch size and words. Pretraining has one long epoch, with the paper's whole queue in use.
TASKS = {
    "pretrain": (64, ["experiment=pretrain_synthetic", "data.num_train=32768"]),
    "classify": (
        32,
        ["experiment=classify_modelnet40", "data=synthetic", "data.sampling=random", "data.num_train=2048"],
    ),
    "parts": (16, ["experiment=segment_shapenetpart", "data=synthetic", "data.num_points=2048", "data.num_train=2048"]),
    "scenes": (16, ["experiment=segment_s3dis", "data=synthetic", "data.num_points=2048", "data.num_train=2048"]),
}


def read_turn(process):
    for line in process.stdout:
        if PREFIX in line:  # After the progress bar.
            return json.loads(line.partition(PREFIX)[2])
    raise SystemExit(f"{process.args[0]} ended early.")


def interleave(commands, steps, warm_up):
    """Each command's reports of `steps` turns, after the first and `warm_up` more."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(HERE), *filter(None, [os.getenv("PYTHONPATH")])])}
    processes, reports = {}, {name: [] for name in commands}
    try:
        for name, command in commands.items():
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            processes[name] = subprocess.Popen(command, text=True, env=environment, **pipes)
            read_turn(processes[name])
        for _ in range(steps + warm_up):
            for name, process in processes.items():
                print(file=process.stdin, flush=True)
                reports[name].append(read_turn(process))
    finally:
        for process in processes.values():
            process.kill()
            process.communicate()
    return {name: turns[warm_up:] for name, turns in reports.items()}


def typical_seconds(turns):
    """A step's time at the paper's mean mask ratio, from a straight line: a short run's own mean is luck."""
    ratios, seconds = ([turn[key] for turn in turns] for key in ("mask_ratio", "seconds"))
    if len(set(ratios)) < 3:
        return mean(seconds)
    slope, intercept = linear_regression(ratios, seconds)
    return intercept + slope * MEAN_RATIO


def print_row(name, turns, baseline, batch_size):
    seconds = typical_seconds(turns)
    outside = f"{sum(turn['outside'] for turn in turns) / sum(turn['seconds'] for turn in turns):.1%}"
    print(
        f"| {name} | {batch_size / seconds:.1f} | {typical_seconds(baseline) / seconds:.2f}x "
        f"| {turns[-1]['peak_bytes'] / 2**30:.2f} GiB | {'' if turns is baseline else outside} |",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--warm-up", type=int, default=1, help="turns that are not counted")
    parser.add_argument("--batch-size", type=int)
    parser.add_argument("--precision", choices=["32-true", "bf16-mixed"], default="32-true")
    parser.add_argument("--baseline-precision", choices=["32-true", "bf16-mixed"], help="by default the same")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--set", nargs="+", default=[], metavar="key=value", help="further words for pointurrl-train")
    options = parser.parse_args()
    print(
        f"torch {torch.__version__}, {options.device}, {torch.get_num_threads()} threads, {options.precision}",
        *options.set,
    )
    print("\n| Step | Clouds/s | Speed | Peak memory | Outside the step |\n|---|---|---|---|---|")
    for task in options.tasks:
        batch_size, words = options.batch_size or TASKS[task][0], TASKS[task][1]
        precision = options.baseline_precision or options.precision
        with tempfile.TemporaryDirectory() as folder:
            baseline = [sys.executable, HERE / "baseline.py", task, str(batch_size), precision, options.device]
            ours = [
                Path(sys.executable).with_name("pointurrl-train"),
                *words,
                "encoder=base",
                "recipe=paper",
                f"data.batch_size={batch_size}",
                f"trainer.precision={options.precision}",
                f"trainer.accelerator={options.device}",
                "+callbacks.turns._target_=turns.Turns",
                f"output_dir={folder}",
                *options.set,
            ]
            reports = interleave({"Plain Point-MAE": baseline, "pointurrl-train": ours}, options.steps, options.warm_up)
        for name, turns in reports.items():
            print_row(f"{task}, batch {batch_size}: {name}", turns, reports["Plain Point-MAE"], batch_size)


if __name__ == "__main__":
    main()
