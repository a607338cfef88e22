"""Callbacks that make a run fail, stop or tell what it does. A run names them with `fault`."""

import json
import os
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import torch
from lightning.pytorch import Callback

ENVIRONMENT = {
    "PYTHONPATH": os.pathsep.join([str(Path(__file__).parent), *filter(None, [os.getenv("PYTHONPATH")])]),
    "OMP_NUM_THREADS": "1",
}


def fault(name, /, **arguments):
    return [f"+callbacks.{name}._target_=faults.{name}", *(f"+callbacks.{name}.{k}={v}" for k, v in arguments.items())]


def start(*words, program="pointurrl-train"):
    """A real process that can import these callbacks."""
    command = [Path(sys.executable).with_name(program), *map(str, words)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.Popen(command, env=os.environ | ENVIRONMENT, text=True, start_new_session=True, **pipes)


def finish(process):
    output, _ = process.communicate(timeout=300)
    return process.returncode, output


class Once(Callback):
    """Strikes after the batch that completes `step` steps, the first time that the run gets there."""

    def __init__(self, step=9, seed=None):
        self.step, self.seed = step, seed

    def on_train_batch_end(self, trainer, model, *_):
        mark = Path(trainer.logger.save_dir, f".{type(self).__name__}") if trainer.is_global_zero else None
        if trainer.global_step == self.step and mark and not mark.exists() and self.seed in (None, model.run_seed):
            mark.touch()
            self.strike(model)


class Crash(Once):
    def strike(self, model):
        raise RuntimeError("power cut")


class Signal(Once):
    def __init__(self, name, **options):
        super().__init__(**options)
        self.name = name

    def strike(self, model):
        if self.name == "SIGINT":  # A terminal sends it to all of a command's processes.
            os.killpg(os.getpgrp(), signal.SIGINT)
        else:
            os.kill(os.getppid() if model.trainer.world_size > 1 else os.getpid(), getattr(signal, self.name))
        time.sleep(0.3)


class KillWhileSaving(Once):
    def strike(self, model):
        def half_save(checkpoint, file):
            file.write(b"PK half a checkpoint")
            file.flush()
            os.kill(os.getpid(), signal.SIGKILL)

        torch.save = half_save


class FillDisk(Once):
    def strike(self, model):
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))


class Diverge(Once):
    def strike(self, model):
        model.decoder.to_points.bias.data.fill_(1e30)


class Exhaust(Once):
    def strike(self, model):
        torch.empty(2**60, dtype=torch.uint8)


class Dawdle(Callback):
    """Makes a run outlast the waits before twenty kills, however fast the machine is."""

    def on_train_batch_end(self, *_):
        time.sleep(0.08)


class Witness(Callback):
    """Each rank notes its mask ratios and its last queue."""

    def on_train_start(self, trainer, model):
        self.ratios = []

    def on_train_batch_end(self, trainer, model, *_):
        self.ratios.append(model.mask_ratio)

    def on_train_end(self, trainer, model):
        notes = {"ratios": self.ratios, "queue": model.objectives["contrastive"].queue.tolist()}
        Path(f"rank{trainer.global_rank}.json").write_text(json.dumps(notes))
