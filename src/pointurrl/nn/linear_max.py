"""A linear layer followed by a maximum over each patch's points."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def linear_max(inputs: Tensor, layer: nn.Linear) -> Tensor:
    """Compute `layer(inputs).amax(dim=1)`, which turns (P, K, I) into (P, O)."""
    if not (torch.is_grad_enabled() and (inputs.requires_grad or layer.weight.requires_grad)):
        return F.linear(inputs, layer.weight).amax(dim=1) + layer.bias
    if not inputs.is_cpu:
        return F.linear(inputs, layer.weight).max(dim=1).values + layer.bias
    return _SparseLinearMax.apply(inputs, layer.weight) + layer.bias


class _SparseLinearMax(torch.autograd.Function):
    """One point in K wins each channel, so the backward pass is two sparse products with 1/K of the dense work."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor) -> Tensor:
        # As a channels-last image of K x 1, the form in which a maximum with indices is vectorised.
        outputs = F.linear(inputs, weight)[:, :, None].permute(0, 3, 1, 2)
        maxima, winners = F.max_pool2d(outputs, (inputs.shape[1], 1), return_indices=True)
        ctx.save_for_backward(inputs, weight, winners.flatten(1))
        return maxima.flatten(1)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor]:
        inputs, weight, winners = ctx.saved_tensors
        patches, size, _ = inputs.shape
        gradient = gradients[0].to(inputs.dtype)
        rows = winners + size * torch.arange(patches)[:, None]  # (P, O), among all P * K points
        # embedding_bag is a weighted sum of chosen rows: per channel, of its winning points ...
        weight_gradient = F.embedding_bag(
            rows.T.contiguous(), inputs.flatten(0, 1), mode="sum", per_sample_weights=gradient.T.contiguous()
        )
        # ... and per point, of the weights of the channels that it won.
        # NumPy's stable sort of small integers is a radix sort.
        channels = torch.from_numpy(winners.short().numpy().argsort(kind="stable"))
        wins = torch.bincount(rows.flatten(), minlength=patches * size)
        input_gradient = F.embedding_bag(
            channels.flatten(),
            weight.to(inputs.dtype),
            wins.cumsum(0) - wins,
            mode="sum",
            per_sample_weights=gradient.gather(1, channels).flatten(),
        )
        return input_gradient.view_as(inputs), weight_gradient.to(weight.dtype)
