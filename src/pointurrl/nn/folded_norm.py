"""BatchNorm that is folded into the linear layer before it, in training too."""

import torch
from torch import Tensor, nn


class FoldedBatchNorm(nn.Module):
    """BatchNorm over the points of all patches, with `nn.BatchNorm1d`'s function and state.

    The mean and variance of a linear layer's output follow from those of its narrower input. So the normalisation can
    go into the layer's weights, and no pass is made over its wide output.

    Attributes:
        lagged: In training, normalise with the statistics of earlier batches and only then add this batch to them.
            No output then depends on the rest of its batch.
    """

    running_mean: Tensor
    running_var: Tensor
    num_batches_tracked: Tensor
    eps = 1e-5
    momentum = 0.1

    def __init__(self, width: int) -> None:
        super().__init__()
        self.lagged = False
        self.weight = nn.Parameter(torch.ones(width))
        self.bias = nn.Parameter(torch.zeros(width))
        self.register_buffer("running_mean", torch.zeros(width))
        self.register_buffer("running_var", torch.ones(width))
        self.register_buffer("num_batches_tracked", torch.tensor(0))

    def forward(self, inputs: Tensor, weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
        """Give the weight and bias of one linear layer that equals the given one followed by BatchNorm.

        Args:
            inputs: What the layer is applied to, (P, K, I) for P patches.
            weight: (O, I).
            bias: (O,), or (P, O) for a bias per patch.
        """
        with torch.autocast(inputs.device.type, enabled=False):
            bias = bias.to(weight.dtype)
            mean, variance = self.running_mean.clone(), self.running_var.clone()
            if self.training:
                batch_mean, batch_variance = _output_moments(inputs.to(weight.dtype), weight, bias)
                self._track(batch_mean, batch_variance, count=inputs.shape[0] * inputs.shape[1])
                if not self.lagged:
                    mean, variance = batch_mean, batch_variance
            scale = self.weight * torch.rsqrt(variance + self.eps)
            return weight * scale[:, None], torch.addcmul(self.bias - mean * scale, bias, scale)

    @torch.no_grad()
    def _track(self, mean: Tensor, variance: Tensor, count: int) -> None:
        self.num_batches_tracked += 1
        # A plain average at first. True variances are near 1e-5, so the initial 1 would spoil a short run's model.
        rate = self.num_batches_tracked.to(mean.dtype).reciprocal().clamp_min(self.momentum)
        self.running_mean.lerp_(mean, rate)
        self.running_var.lerp_(variance * (count / max(1, count - 1)), rate)


def _output_moments(inputs: Tensor, weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
    """Mean and variance (O,) of `inputs @ weight.T + bias`: the variance between patches plus that within them."""
    patch_means = inputs.mean(dim=1)
    deviations = (inputs - patch_means[:, None]).flatten(0, 1)
    covariance = deviations.T @ deviations / len(deviations)
    outputs = patch_means @ weight.T + bias
    mean = outputs.mean(dim=0)
    return mean, (outputs - mean).square().mean(dim=0) + (weight @ covariance * weight).sum(dim=1).clamp_min(0)
