"""Momentum contrast (He et al., 2020), the paper's section 3.6."""

from copy import deepcopy

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pointurrl.nn.encoder import Encoding, Patches, PointEncoder
from pointurrl.nn.folded_norm import FoldedBatchNorm


class MoCo(nn.Module):
    """The projection head, the key encoder and the queue of negatives for `encoder`, which it copies but does not hold.

    Attributes:
        active_size: How much of the queue is in use. A small dataset needs less than all of it.
    """

    queue: Tensor
    queue_position: Tensor

    def __init__(
        self,
        encoder: PointEncoder,
        projection_width: int = 512,
        queue_size: int = 16384,
        momentum: float = 0.999,
        temperature: float = 0.07,
    ) -> None:
        super().__init__()
        self.momentum, self.temperature, self.active_size = momentum, temperature, queue_size
        self.head = nn.Sequential(
            nn.Linear(encoder.width, projection_width), nn.GELU(), nn.Linear(projection_width, projection_width)
        )
        self.key_encoder = deepcopy(encoder).requires_grad_(False)
        self.key_head = deepcopy(self.head).requires_grad_(False)
        self.register_buffer("queue", F.normalize(torch.randn(queue_size, projection_width), dim=1))
        self.register_buffer("queue_position", torch.tensor(0))
        for module in self.key_encoder.modules():
            if isinstance(module, FoldedBatchNorm):
                # A key that shared batch statistics with its query could be told from the queue's by those alone.
                module.lagged = True

    @staticmethod
    def _project(head: nn.Module, encoding: Encoding) -> Tensor:
        return F.normalize(head(encoding.tokens.mean(dim=1)).float(), dim=1)

    @torch.no_grad()
    def keys(self, patches: Patches) -> Tensor:
        """The second view's visible patches -> unit vectors (B, projection width)."""
        return self._project(self.key_head, self.key_encoder.encode(patches))

    def forward(self, encoding: Encoding, keys: Tensor) -> tuple[Tensor, Tensor]:
        """The InfoNCE loss (Eq. 7) of the first view's `encoding`, and the share of queries nearest their own key."""
        queries = self._project(self.head, encoding)
        with torch.autocast(queries.device.type, enabled=False):
            # A copy, since the queue changes before the backward pass reads it.
            negatives = queries @ self.queue[: self.active_size].clone().T
            logits = torch.cat([(queries * keys).sum(dim=1, keepdim=True), negatives], dim=1) / self.temperature
            return -logits.log_softmax(dim=1)[:, 0].mean(), (logits[:, 0] >= logits.amax(dim=1)).float().mean()

    @torch.no_grad()
    def enqueue(self, keys: Tensor) -> None:
        """Put `keys` (B, projection width) in place of the oldest, wrapping round."""
        keys = keys[-self.active_size :]
        slots = (self.queue_position + torch.arange(len(keys), device=keys.device)) % self.active_size
        self.queue.index_copy_(0, slots, keys)
        self.queue_position.add_(len(keys)).remainder_(self.active_size)

    @torch.no_grad()
    def follow(self, encoder: PointEncoder) -> None:
        """Move the key encoder and its head towards the trained ones."""
        torch._foreach_lerp_(
            [*self.key_encoder.parameters(), *self.key_head.parameters()],
            [*encoder.parameters(), *self.head.parameters()],
            1 - self.momentum,
        )
