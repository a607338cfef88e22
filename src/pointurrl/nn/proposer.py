"""Where a partial cloud's missing patches are."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from pointurrl.nn.encoder import Encoding
from pointurrl.nn.position import FourierPosition
from pointurrl.nn.transformer import Transformer


class Proposal(NamedTuple):
    seen: Encoding
    """The given patches, each with its position added"""
    queries: Tensor
    """(B, M, D): one token for each missing patch"""
    rough_centers: Tensor
    """(B, M, 3), from the shape as a whole"""
    centers: Tensor
    """(B, M, 3), after a look at each given patch"""
    missing_share: Tensor
    """(B,): how much of the whole surface is missing"""


class PatchProposer(nn.Module):
    """Guesses M centres from a summary of the cloud, as PoinTr does, then lets them attend to its patches and move."""

    def __init__(self, width: int, depth: int, heads: int, num_queries: int) -> None:
        super().__init__()
        self.seen_position, self.query_position = FourierPosition(width), FourierPosition(width)
        self.widen = nn.Sequential(nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, 4 * width))
        self.summarize = nn.Sequential(nn.LayerNorm(4 * width), nn.Linear(4 * width, 4 * width), nn.GELU())
        self.to_share, self.to_centers = nn.Linear(4 * width, 1), nn.Linear(4 * width, 3 * num_queries)
        self.to_query, self.to_shift = nn.Linear(4 * width, width), nn.Linear(width, 3)
        self.transformer = Transformer(width, depth, heads, drop_path=0)

    def forward(self, encoding: Encoding) -> Proposal:
        tokens = encoding.tokens + self.seen_position(encoding.centers)
        summary = self.summarize(self.widen(tokens).amax(dim=1))
        # The factors keep an untrained model's guesses near the cloud.
        rough = 0.3 * self.to_centers(summary).float().unflatten(1, (-1, 3))
        queries = self.to_query(summary)[:, None] + self.query_position(rough)
        queries = self.transformer(torch.cat([tokens, queries], dim=1), tokens.new_zeros(()), skip=tokens.shape[1])
        centers = rough + 0.2 * self.to_shift(queries).float()
        share = self.to_share(summary).float()[:, 0].sigmoid()
        return Proposal(encoding._replace(tokens=tokens), queries + self.query_position(centers), rough, centers, share)
