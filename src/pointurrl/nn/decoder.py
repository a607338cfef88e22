"""The decoder that rebuilds hidden patches."""

from typing import Self

import torch
from torch import Tensor, nn

from pointurrl.errors import require_positive
from pointurrl.nn.encoder import Encoder, Encoding
from pointurrl.nn.position import Position, position_embedding
from pointurrl.nn.transformer import Transformer, initialize_linear_layers


def choose_depth(encoder: Encoder, depth: int | None) -> int:
    """Check a decoder's depth. By default it is a third of the encoder's, and at least 2."""
    require_positive(decoder_depth=1 if depth is None else depth)
    return max(2, encoder.depth // 3) if depth is None else depth


class PatchDecoder(nn.Module):
    """Predicts the points of patches whose centres it is given.

    Args:
        shared_token: Fill the hidden slots with one learned token [M], not with the cloud's encoded class token [C].
        token_width: The channels that it reads of the encoder's tokens, where that is not `width`.
    """

    def __init__(
        self,
        width: int,
        depth: int,
        heads: int,
        patch_size: int,
        drop_path: float = 0.1,
        shared_token: bool = False,
        positions: Position = "mlp",
        token_width: int | None = None,
    ) -> None:
        super().__init__()
        self.depth, self.token_width = depth, token_width or width
        self.position = position_embedding(positions, width)
        self.transformer = Transformer(width, depth, heads, drop_path)
        initialize_linear_layers(self.transformer, nn.init.xavier_uniform_)
        self.to_points = nn.Linear(width, 3 * patch_size)
        self.mask_token = nn.Parameter(0.02 * torch.randn(width)) if shared_token else None
        self.narrow = nn.Identity() if token_width in (None, width) else nn.Linear(token_width or width, width)

    @classmethod
    def for_encoder(cls, encoder: Encoder, depth: int | None = None, shared_token: bool = False) -> Self:
        """Build a decoder for the tokens of `encoder`."""
        sizes = encoder.decoder_width, choose_depth(encoder, depth), encoder.heads, encoder.patch_size
        return cls(*sizes, encoder.drop_path, shared_token, encoder.positions, encoder.decoded_width)

    def take(self, encoding: Encoding) -> Encoding:
        """Bring an encoder's output to this decoder's width."""
        summary = None if encoding.class_token is None else self.narrow(encoding.class_token[..., : self.token_width])
        return Encoding(self.narrow(encoding.tokens[..., : self.token_width]), summary, encoding.centers)

    def forward(self, visible: Encoding, hidden_centers: Tensor) -> Tensor:
        """Predict the points (B, M, K, 3) of the patches at `hidden_centers` (B, M, 3), relative to those."""
        visible = self.take(visible)
        filler = visible.summary() if self.mask_token is None else self.mask_token[None]
        queries = filler[:, None].expand(*hidden_centers.shape[:2], -1)
        return self.points_of(self.decode(visible, queries, hidden_centers))

    def decode(self, visible: Encoding, queries: Tensor, hidden_centers: Tensor) -> Tensor:
        """Turn the `queries` (B, M, D) that fill the hidden slots into tokens. `visible` has been through `take`."""
        # Tokens and positions share one order: visible, then hidden.
        tokens = torch.cat([visible.tokens, queries], dim=1)
        positions = self.position(torch.cat([visible.centers, hidden_centers], dim=1))
        return self.transformer(tokens, positions, skip=visible.tokens.shape[1])

    def points_of(self, decoded: Tensor) -> Tensor:
        return self.to_points(decoded).float().unflatten(2, (-1, 3))
