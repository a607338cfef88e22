"""Run the CUDA tests and every benchmark that has a GPU path, and write what they print to runs/gpu.md."""

import os
import subprocess
import sys
from pathlib import Path

import torch

ROOT = Path(__file__).parents[1]
TRAINING = ["benchmarks/training.py", "--steps=100"]
# The long warm-up lets most mask ratios be met twice, and so recorded.
FAST = [*TRAINING, "--tasks", "pretrain", "--warm-up=300", "--precision=bf16-mixed", "--set", "data.on_device=true"]
TESTS = [f"tests/{folder}" for folder in ("ops", "nn", "objectives", "models")]
# Each with its choice of geometry operators. The baseline gets the same.
STEPS = [
    ("auto", ["-m", "pytest", "-q", "-k", "cuda or h100", *TESTS]),
    ("auto", TRAINING),
    ("auto", [*TRAINING, "--precision=bf16-mixed"]),
    ("triton", [*FAST, "model.cuda_graphs=true"]),
    ("triton", [*FAST, "model.cuda_graphs=true", "compile=true"]),
    (
        "auto",
        ["-m", "pointurrl.cli.train", "experiment=pretrain_default", "data.num_train=4096", "trainer.max_epochs=2"],
    ),
    ("builtin", ["benchmarks/operators.py"]),
    ("triton", ["benchmarks/operators.py"]),
    ("auto", ["benchmarks/inference.py"]),
]


def main():
    if not torch.cuda.is_available():
        sys.exit("This needs a GPU, and a torch that was built with CUDA.")
    (ROOT / "runs").mkdir(exist_ok=True)
    failures = 0
    with (ROOT / "runs/gpu.md").open("w") as figures:
        print(f"# {torch.cuda.get_device_name()}, torch {torch.__version__}", file=figures)
        for geometry, words in STEPS:
            environment = os.environ | {"POINTURRL_OPS": geometry}
            result = subprocess.run(
                [sys.executable, *words], cwd=ROOT, env=environment, stdout=subprocess.PIPE, text=True
            )
            failures += result.returncode != 0
            heading = f"`POINTURRL_OPS={geometry} python {' '.join(words)}`{' FAILED' * (result.returncode != 0)}"
            for file in (figures, sys.stdout):
                print(f"\n## {heading}\n\n{result.stdout}", file=file, flush=True)
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
