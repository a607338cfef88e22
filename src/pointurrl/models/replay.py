"""A training step's forward and backward pass as one CUDA graph for each of its shapes."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch import Tensor

from pointurrl.ops.backend import recordable

Outputs = dict[str, Tensor]
"""A "loss" and other values"""
Recorder = Callable[[Callable[[], None]], Callable[[], None]]
"""Takes work, and gives what repeats it without having done it yet."""


class _Precomputed(torch.autograd.Function):
    """A loss whose gradients are known already. Accumulation and clipping meet them as they would any others."""

    @staticmethod
    def forward(ctx: Any, loss: Tensor, gradients: list[Tensor], *inputs: Tensor) -> Tensor:
        ctx.gradients = gradients
        return loss.clone()

    @staticmethod
    def backward(ctx: Any, *scales: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *torch._foreach_mul(ctx.gradients, scales[0])


class _CudaRecorder:
    def __init__(self) -> None:
        # One pool for all the graphs. They can run in any order, since they keep nothing in it between steps.
        self.pool = torch.cuda.graph_pool_handle()

    def __call__(self, work: Callable[[], None]) -> Callable[[], None]:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, self.pool, capture_error_mode="thread_local"):
            work()
        return graph.replay


class Replayer:
    """Runs `step(points, variant)`, whose outputs have a "loss", with a launch for the whole and not for each kernel.

    The first step of each variant runs as usual, which warms its kernels up. The second is recorded. The variants keep
    their distribution and nothing is padded or compiled.
    """

    def __init__(
        self, step: Callable[[Tensor, Any], Outputs], parameters: Sequence[Tensor], record: Recorder | None = None
    ) -> None:
        self.step, self.parameters, self.record = step, parameters, record or _CudaRecorder()
        self.replays: dict[Hashable, Callable[[], None] | None] = {}
        # All that a graph reads or leaves behind lives at fixed addresses outside its pool.
        self._gradients = [torch.zeros_like(parameter) for parameter in parameters]
        self._buffers: dict[torch.Size, tuple[Tensor, Outputs]] = {}

    def __call__(self, points: Tensor, variant: Hashable) -> Outputs:
        if points.shape not in self._buffers:
            self._buffers[points.shape] = torch.empty_like(points), {}
        inputs, outputs = self._buffers[points.shape]
        inputs.copy_(points)

        def work() -> None:
            kind = inputs.device.type
            # Without autocast's cache, whose casts of the weights would be made once and not in each replay.
            with (
                torch.autocast(kind, torch.get_autocast_dtype(kind), torch.is_autocast_enabled(kind), False),
                recordable(),
            ):
                results = self.step(inputs, variant)
            with torch.autocast(kind, enabled=False):
                torch._foreach_copy_(self._gradients, torch.autograd.grad(results["loss"], self.parameters))
            for name, value in results.items():
                if name not in outputs:
                    outputs[name] = torch.empty_like(value)
                outputs[name].copy_(value.detach())

        if (key := (points.shape, variant)) not in self.replays:
            self.replays[key] = None
            work()
        else:
            self.replays[key] = replay = self.replays[key] or self.record(work)
            replay()
        return outputs | {"loss": _Precomputed.apply(outputs["loss"], self._gradients, *self.parameters)}
