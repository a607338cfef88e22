"""AdamW; or Muon (Jordan et al., 2024) for the wide matrices and AdamW for the rest, as one optimiser.

`torch.optim.Muon` takes only matrices, works through them one by one, and always computes in bf16, which most CPUs
have to emulate.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

_MOMENTUM = 0.95
_QUINTIC = (3.4445, -4.775, 2.0315)


def build_optimizer(
    name: str, parameters: Iterable[Tensor], lr: float, weight_decay: float, fused: bool
) -> torch.optim.Optimizer:
    matrices: dict[str, Any] = {"params": []}
    vectors: dict[str, Any] = {"params": [], "weight_decay": 0.0}  # Biases, norms and tokens.
    wide: dict[str, Any] = {"params": [], "muon": True, "lr": 2 * lr}
    for parameter in parameters:
        if parameter.requires_grad:
            is_wide = name == "muon" and parameter.ndim == 2 and min(parameter.shape) >= 64
            (vectors if parameter.ndim <= 1 else wide if is_wide else matrices)["params"].append(parameter)
    if name == "muon":
        return Muon([matrices, vectors, wide], lr, weight_decay=weight_decay, fused=fused)
    return torch.optim.AdamW([matrices, vectors], lr, weight_decay=weight_decay, fused=fused)


def orthogonalize(matrices: Tensor) -> Tensor:
    """Bring the singular values of matrices (n, R, C), with R <= C, near 1, by five Newton-Schulz steps."""
    linear, cubic, quintic = _QUINTIC
    matrices = matrices / (torch.linalg.matrix_norm(matrices, keepdim=True) + 1e-7)
    for _ in range(5):
        gram = matrices @ matrices.mT
        matrices = matrices.baddbmm(gram.baddbmm(gram, gram, beta=cubic, alpha=quintic), matrices, beta=linear)
    return matrices


class Muon(torch.optim.AdamW):
    """Groups with `"muon": True` take orthogonalised steps, as large as AdamW's typically are at their rate."""

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = None if closure is None else closure()
        groups = self.param_groups
        self.param_groups = [group for group in groups if not group.get("muon")]
        try:
            super().step()
        finally:
            self.param_groups = groups
        for group in groups:
            if group.get("muon"):
                self._step_matrices([matrix for matrix in group["params"] if matrix.grad is not None], group)
        return loss

    @torch.no_grad()
    def _step_matrices(self, matrices: list[Tensor], group: dict[str, Any]) -> None:
        by_shape: dict[torch.Size, list[tuple[Tensor, Tensor]]] = defaultdict(list)
        for matrix in matrices:
            assert matrix.grad is not None
            if "momentum" not in (state := self.state[matrix]):
                state |= {
                    "step": torch.zeros(()),
                    "momentum": torch.zeros_like(matrix),
                }  # AdamW's loading wants a step.
            direction = matrix.grad.lerp(state["momentum"].lerp_(matrix.grad, 1 - _MOMENTUM), _MOMENTUM)
            wide = (matrix.T, direction.T) if matrix.shape[0] > matrix.shape[1] else (matrix, direction)
            by_shape[wide[0].shape].append(wide)
        for shape, pairs in by_shape.items():
            steps = orthogonalize(torch.stack([direction for _, direction in pairs]))
            for (matrix, _), step in zip(pairs, steps, strict=True):
                matrix.mul_(1 - group["lr"] * group["weight_decay"]).sub_(
                    step, alpha=0.2 * group["lr"] * shape[1] ** 0.5
                )
