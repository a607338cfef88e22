"""Backward passes that are made within a step, so that what they need can be freed or recorded."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

Outputs = dict[str, Tensor]
"""A "loss" and other values"""


class Precomputed(torch.autograd.Function):
    """A loss whose gradients are known already. Accumulation, clipping and DDP meet them as they would any others."""

    @staticmethod
    def forward(ctx: Any, loss: Tensor, gradients: list[Tensor], *inputs: Tensor) -> Tensor:
        ctx.gradients = gradients
        return loss.clone()

    @staticmethod
    def backward(ctx: Any, *scales: Tensor) -> tuple[Tensor | None, ...]:
        gradients, ctx.gradients = ctx.gradients, None  # The loss outlives its step in the logs.
        return None, None, *torch._foreach_mul(gradients, scales[0])


def gradients_of(loss: Tensor, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
    with torch.autocast(loss.device.type, enabled=False):
        return torch.autograd.grad(loss, inputs)


def in_parts(
    means: Callable[[Tensor, slice], Outputs], batch: Tensor, parameters: Sequence[Tensor], count: int
) -> Outputs:
    """`means(batch, slice(None))` and its gradients, with the activations of only one of `count` parts in memory.

    Args:
        means: From some rows of `batch` and their places, gives means over those rows. It mixes no rows.
        parameters: All that it uses.
    """
    if (count := min(count, len(batch))) <= 1:
        return means(batch, slice(None))
    totals: Outputs = {}
    for_batch = torch.empty_like(batch)
    for_parameters: list[Tensor] = []
    for part in range(count):
        rows = slice(part * len(batch) // count, (part + 1) * len(batch) // count)
        some = batch[rows].detach().requires_grad_()
        shares = {name: value * (len(some) / len(batch)) for name, value in means(some, rows).items()}
        for_batch[rows], *gradients = gradients_of(shares["loss"], [some, *parameters])
        if for_parameters:
            torch._foreach_add_(for_parameters, gradients)
        else:
            for_parameters = gradients
        del gradients
        totals = {name: totals.get(name, 0) + value.detach() for name, value in shares.items()}
    return totals | {"loss": Precomputed.apply(totals["loss"], [for_batch, *for_parameters], batch, *parameters)}
