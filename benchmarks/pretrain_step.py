"""Time a paper-size pretraining step of `pointurrl-train` against a plain Point-MAE step.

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


def read_turn(process):
    for line in process.stdout:
        if line.startswith(PREFIX):
            return json.loads(line.removeprefix(PREFIX))
    raise SystemExit(f"{process.args[0]} ended early.")


def interleave(commands, steps):
    """Each command's reports of `steps` steps, after two that are not counted."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(HERE), *filter(None, [os.getenv("PYTHONPATH")])])}
    processes, reports = {}, {name: [] for name in commands}
    try:
        for name, command in commands.items():
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            processes[name] = subprocess.Popen(command, text=True, env=environment, **pipes)
            read_turn(processes[name])
        for _ in range(steps + 1):
            for name, process in processes.items():
                print(file=process.stdin, flush=True)
                reports[name].append(read_turn(process))
    finally:
        for process in processes.values():
            process.kill()
            process.communicate()
    return {name: turns[1:] for name, turns in reports.items()}


def typical_seconds(turns):
    """A step's time at the paper's mean mask ratio, from a straight line: a short run's own mean is luck."""
    ratios, seconds = ([turn[key] for turn in turns] for key in ("mask_ratio", "seconds"))
    if len(set(ratios)) < 3:
        return mean(seconds)
    slope, intercept = linear_regression(ratios, seconds)
    return intercept + slope * MEAN_RATIO


def print_table(reports, batch_size):
    print("| Step | Clouds/s | Speed | Peak memory | Mask ratios |\n|---|---|---|---|---|")
    seconds = {name: typical_seconds(turns) for name, turns in reports.items()}
    for name, turns in reports.items():
        ratios = [turn["mask_ratio"] for turn in turns]
        speed = next(iter(seconds.values())) / seconds[name]
        print(
            f"| {name} | {batch_size / seconds[name]:.1f} | {speed:.2f}x | {turns[-1]['peak_bytes'] / 2**30:.2f} GiB "
            f"| {min(ratios):.2f} to {max(ratios):.2f} |"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--precision", choices=["32-true", "bf16-mixed"], default="32-true")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda" if torch.cuda.is_available() else "cpu")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        baseline = [sys.executable, HERE / "baseline.py", str(options.batch_size), options.precision, options.device]
        ours = [
            Path(sys.executable).with_name("pointurrl-train"),
            "experiment=pretrain_synthetic",
            "encoder=base",
            "recipe=paper",
            # One long epoch, with the paper's whole queue in use.
            f"data.num_train={max(2 * 16384, (options.steps + 3) * options.batch_size)}",
            f"data.batch_size={options.batch_size}",
            f"trainer.precision={options.precision}",
            f"trainer.accelerator={options.device}",
            "trainer.enable_progress_bar=false",
            "+callbacks.turns._target_=turns.Turns",
            f"output_dir={folder}",
        ]
        reports = interleave({"Plain Point-MAE": baseline, "pointurrl-train": ours}, options.steps)
    print(f"torch {torch.__version__}, {options.device}, {torch.get_num_threads()} threads, {options.precision}")
    print_table(reports, options.batch_size)


if __name__ == "__main__":
    main()
