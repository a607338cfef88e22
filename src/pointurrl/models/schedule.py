"""The learning rate's course, and how the paper's constants shrink for short runs.

None of the limits binds at the paper's 300 epochs on ShapeNet.
"""

import math

FINAL_LR = 1e-6


def warmup_steps(warmup_epochs: float, steps_per_epoch: float, total_steps: int) -> int:
    """At most a tenth of the run."""
    return math.ceil(min(warmup_epochs * steps_per_epoch, total_steps / 10))


def limited_momentum(momentum: float, total_steps: int) -> float:
    """The key encoder remembers 1 / (1 - momentum) steps: at most a fifteenth of the run."""
    return max(0.0, min(momentum, 1 - 15 / total_steps))


def limited_queue_size(queue_size: int, clouds_per_epoch: int) -> int:
    """At most half an epoch, so that a cloud seldom meets its own earlier key among the negatives."""
    return max(1, min(queue_size, clouds_per_epoch // 2))


def lr_factor(step: int, *, peak: float, warmup: int, total: int) -> float:
    """The share of the `peak` rate at `step`: a straight rise over `warmup` steps, then a cosine down to FINAL_LR."""
    if step < warmup:
        share = (step + 1) / warmup
    else:
        share = (1 + math.cos(math.pi * min(1, (step - warmup) / max(1, total - warmup)))) / 2
    floor = min(1.0, FINAL_LR / peak)
    return floor + (1 - floor) * share
