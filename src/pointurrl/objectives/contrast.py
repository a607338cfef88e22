"""Momentum contrast (He et al., 2020), the paper's section 3.6."""

from copy import deepcopy

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pointurrl.errors import require, require_positive
from pointurrl.nn import Encoder, Encoding, Patches
from pointurrl.nn.folded_norm import FoldedBatchNorm
from pointurrl.objectives.base import Objective, Ranks
from pointurrl.objectives.step import Step


class MomentumContrast(Objective):
    """A cloud must pick out its second view, as a momentum encoder sees it, from a queue of other clouds.

    Args:
        projection_width: By default four times the encoder's `embedder_width`.
        queue_size, momentum: Upper limits, which `start_training` lowers for a short run.

    Attributes:
        active_size: How much of the queue is in use.
    """

    queue: Tensor
    queue_position: Tensor
    unsent_buffers = ("queue",)
    _settled = ("projection_width",)

    def __init__(
        self,
        weight: float = 0.1,
        projection_width: int | None = None,
        queue_size: int = 16384,
        momentum: float = 0.999,
        temperature: float = 0.07,
    ) -> None:
        super().__init__(weight)
        require_positive(queue_size=queue_size, temperature=temperature)
        require(projection_width is None or projection_width > 0, "projection_width", projection_width, "above 0")
        require(0 <= momentum <= 1, "momentum", momentum, "between 0 and 1")
        self.projection_width, self.temperature = projection_width, temperature
        self.momentum = self.largest_momentum = momentum
        self.active_size = queue_size

    def build(self, encoder: Encoder) -> None:
        width = self.projection_width = self.projection_width or 4 * encoder.embedder_width
        self.head = nn.Sequential(nn.Linear(encoder.width, width), nn.GELU(), nn.Linear(width, width))
        self.key_encoder = deepcopy(encoder).requires_grad_(False)
        self.key_head = deepcopy(self.head).requires_grad_(False)
        self.register_buffer("queue", F.normalize(torch.randn(self.active_size, width), dim=1))
        self.register_buffer("queue_position", torch.tensor(0))
        for module in self.key_encoder.modules():
            if isinstance(module, FoldedBatchNorm):
                # A key that shared batch statistics with its query could be told from the queue's by those alone.
                module.lagged = True

    def start_training(self, total_steps: int, clouds_per_epoch: int | None) -> None:
        """Lower the constants for a short run. Neither limit binds at the paper's 300 epochs on ShapeNet."""
        # The key encoder remembers 1 / (1 - momentum) steps: at most a fifteenth of the run.
        self.momentum = max(0.0, min(self.largest_momentum, 1 - 15 / total_steps))
        if clouds_per_epoch is not None:  # So that a cloud seldom meets its own earlier key among the negatives.
            self.active_size = max(1, min(len(self.queue), clouds_per_epoch // 2))

    @staticmethod
    def _project(head: nn.Module, encoding: Encoding) -> Tensor:
        return F.normalize(head(encoding.tokens.mean(dim=1)).float(), dim=1)

    @torch.no_grad()
    def compute_keys(self, patches: Patches) -> Tensor:
        """Turn visible patches into unit vectors (B, projection width), with the momentum encoder."""
        return self._project(self.key_head, self.key_encoder.encode(patches))

    def prepare(self, step: Step) -> None:
        self._keys = self.compute_keys(step.second_view)

    def forward(self, step: Step) -> dict[str, Tensor]:
        """Compute the InfoNCE loss (Eq. 7), and as "accuracy" the share of queries that are nearest their own key."""
        if "_keys" not in vars(self):
            self.prepare(step)
        keys, queries = vars(self).pop("_keys"), self._project(self.head, step.encoding)
        with torch.autocast(queries.device.type, enabled=False):
            # A copy, since the queue changes before the backward pass reads it.
            negatives = queries @ self.queue[: self.active_size].clone().T
            logits = torch.cat([(queries * keys).sum(dim=1, keepdim=True), negatives], dim=1) / self.temperature
            loss, is_nearest = -logits.log_softmax(dim=1)[:, 0].mean(), logits[:, 0] >= logits.amax(dim=1)
        return {"loss": loss, "accuracy": is_nearest.float().mean(), "keys": keys}

    def update_state(self, outputs: dict[str, Tensor], ranks: Ranks) -> None:
        self.enqueue(ranks.all_gather(outputs["keys"]).flatten(0, -2))

    @torch.no_grad()
    def enqueue(self, keys: Tensor) -> None:
        """Put `keys` (B, projection width) in place of the oldest, wrapping round."""
        keys = keys[-self.active_size :]
        slots = (self.queue_position + torch.arange(len(keys), device=keys.device)) % self.active_size
        self.queue.index_copy_(0, slots, keys)
        self.queue_position.add_(len(keys)).remainder_(self.active_size)

    @torch.no_grad()
    def after_optimizer_step(self, encoder: Encoder) -> None:
        """Move the momentum encoder and its head towards the trained ones."""
        torch._foreach_lerp_(
            [*self.key_encoder.parameters(), *self.key_head.parameters()],
            [*encoder.parameters(), *self.head.parameters()],
            1 - self.momentum,
        )
