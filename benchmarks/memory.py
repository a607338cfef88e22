"""Show that a run's own memory does not grow with its dataset, which it maps from the cache (Linux)."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np
from clock import print_table

MODELNET40 = 9843
# Small, so that the data is what counts.
ENCODER = [
    "encoder.width=16",
    "encoder.depth=1",
    "encoder.heads=1",
    "encoder.embedder_width=4",
    "encoder.num_patches=4",
]


def mebibytes(process):
    """Memory of its own, and pages of files, which the system takes back when it needs them."""
    lines = dict(line.split(":", 1) for line in Path(f"/proc/{process.pid}/status").read_text().splitlines())
    return [int(lines.get(key, "0 kB").split()[0]) / 1024 for key in ("RssAnon", "RssFile")]


def run(folder, copies):
    root, rng = folder / f"data{copies}", np.random.default_rng(0)
    root.mkdir()
    for name, count in [*((f"train{part}", MODELNET40 // 5) for part in range(5 * copies)), ("test0", 64)]:
        with h5py.File(root / f"{name}.h5", "w") as file:
            file.update(data=rng.random((count, 1024, 3), np.float32), label=rng.integers(40, size=count))
    words = "experiment=pretrain_modelnet40", f"data.root={root}", f"output_dir={folder / f'run{copies}'}", *ENCODER
    limits = "trainer.max_epochs=2", "trainer.limit_val_batches=0", "trainer.limit_test_batches=0"
    environment = os.environ | {"POINTURRL_CACHE": str(folder / "cache")}
    program = Path(sys.executable).with_name("pointurrl-train")
    process, samples = subprocess.Popen([program, *words, *limits], env=environment, stdout=subprocess.DEVNULL), []
    while process.poll() is None:
        samples.append(mebibytes(process))
        time.sleep(0.1)
    assert process.returncode == 0
    own, mapped = np.max(samples, axis=0)
    return f"{copies * MODELNET40:,}", f"{copies * MODELNET40 * 1024 * 12 / 2**20:.0f}", f"{own:.0f}", f"{mapped:.0f}"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        header = ["Clouds", "Cache, MiB", "Peak own memory, MiB", "Peak mapped files, MiB"]
        print_table(header, (run(Path(name), copies) for copies in (1, 10)))
