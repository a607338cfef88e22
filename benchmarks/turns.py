"""How a trainer takes turns with another process: it reports each step's time, then waits for a line of input."""

import json
import resource
import sys
import time

import torch
from lightning.pytorch import Callback

PREFIX = "turn "


class Turns(Callback):
    """Times from the end of one step to the end of the next, so that loading and logging count."""

    def __init__(self):
        self.started = time.perf_counter()

    def report_and_wait(self, **extra):
        on_gpu = torch.cuda.is_initialized()
        if on_gpu:
            torch.cuda.synchronize()
        seconds = time.perf_counter() - self.started
        resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        peak = torch.cuda.max_memory_allocated() if on_gpu else resident
        print(PREFIX + json.dumps({"seconds": seconds, "peak_bytes": peak, "outside": 0, **extra}), flush=True)
        if not sys.stdin.readline():
            sys.exit()
        self.started = time.perf_counter()

    def on_train_batch_start(self, *_):
        """Loading, augmentation, logging and Lightning's loop have run since the last step."""
        self.outside = time.perf_counter() - self.started

    def on_train_batch_end(self, trainer, model, *_):
        self.report_and_wait(mask_ratio=getattr(model, "mask_ratio", 0), outside=self.outside)
