"""The learning rate's course."""

import math
from typing import Any

from torch.optim.lr_scheduler import LambdaLR

FINAL_LR = 1e-6


def warmup_steps(warmup_epochs: float, steps_per_epoch: float, total_steps: int) -> int:
    """Count the steps of the warm-up, which takes at most a tenth of the run."""
    return math.ceil(min(warmup_epochs * steps_per_epoch, total_steps / 10))


def lr_factor(step: int, *, peak: float, warmup: int, total: int) -> float:
    """Give the share of the `peak` rate at `step`: a straight rise over `warmup` steps, then a cosine to FINAL_LR."""
    if step < warmup:
        share = (step + 1) / warmup
    else:
        share = (1 + math.cos(math.pi * min(1, (step - warmup) / max(1, total - warmup)))) / 2
    floor = min(1.0, FINAL_LR / peak)
    return floor + (1 - floor) * share


class Schedule(LambdaLR):
    """Sets the rate again on a resume: an extended run has a longer schedule than the one that set it last."""

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        for group, peak, factor in zip(self.optimizer.param_groups, self.base_lrs, self.lr_lambdas, strict=True):
            group["lr"] = peak * factor(self.last_epoch)
