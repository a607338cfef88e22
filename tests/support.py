"""Small models, shapes and commands for the tests."""

import subprocess
import sys
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
from lightning.pytorch import Trainer

from pointurrl import InputError, read_points
from pointurrl.cli.main import main
from pointurrl.data import SyntheticDataModule
from pointurrl.data.shapes import CLASS_NAMES, generate_shape

REPOSITORY = Path(__file__).parents[1]
STORED = REPOSITORY / "tests/stored"
TASKS = ("pretrainer", "classifier", "part_segmenter", "semantic_segmenter", "completer")
ENCODER = {"width": 16, "depth": 2, "heads": 2, "embedder_width": 8, "num_patches": 16, "patch_size": 8}
# Any experiment, shrunk to a second.
SMALL = [
    *(f"encoder.{key}={value}" for key, value in ENCODER.items()),
    "data.num_points=64",
    "data.batch_size=8",
    "trainer.max_epochs=1",
    "trainer.accelerator=cpu",
    "trainer.precision=32",
    "trainer.enable_progress_bar=false",
]
PRETRAIN = ["experiment=pretrain_synthetic", *SMALL, "data.num_train=48", "data.num_test=16", "model.queue_size=64"]


class Intruder:
    """Unpickled without restriction, it leaves a file."""

    def __reduce__(self):
        return Path.touch, (Path("intruded"),)


def refused(path, cause, **options):
    """Reading `path` fails with one line that names it and the `cause`."""
    with pytest.raises(InputError, match=cause) as caught:
        read_points(path, **options)
    assert str(path) in str(caught.value)
    assert "\n" not in str(caught.value)


def shape(index, num_points=500):
    return generate_shape(index % len(CLASS_NAMES), num_points, np.random.default_rng(index))[0]


def small_data(**options):
    return SyntheticDataModule(**{"num_train": 48, "num_test": 16, "num_points": 64, "batch_size": 8} | options)


def ready(data):
    data.setup()
    return data


@contextmanager
def serving(folder):
    """A server on this machine. Gives its URL and the growing list of its requests."""
    requests = []

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            requests.append(self.path)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/", requests
        finally:
            server.shutdown()


def bare_trainer(**options):
    quiet = {
        "logger": False,
        "enable_checkpointing": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
    }
    return Trainer(**{"max_epochs": 1, "accelerator": "cpu", "num_sanity_val_steps": 0} | quiet | options)


def command(name, *arguments, **options):
    """Run an installed command as a user would."""
    program = Path(sys.executable).with_name(name)
    return subprocess.run([program, *map(str, arguments)], capture_output=True, text=True, timeout=600, **options)


def run_main(*words):
    """Run the `pointurrl` command in this process, which saves its start-up. Gives its exit status."""
    with patch.object(sys, "argv", ["pointurrl", *map(str, words)]), pytest.raises(SystemExit) as stop:
        main()
    return stop.value.code
