"""A new encoder: a plain PointNet (Qi et al., 2017). It works under every objective and every head.

pointurrl-train --config-dir examples experiment=demo encoder=pointnet
"""

from typing import Any

import torch.nn.functional as F
from torch import nn

from pointurrl.nn import Encoder, Encoding, Patches


class PointNet(Encoder):
    def __init__(self, width: int = 128, hidden_width: int = 64, **options: Any) -> None:
        super().__init__(width, **options)
        self.layers = nn.Sequential(
            nn.Linear(3 + self.num_features, hidden_width),
            nn.LayerNorm(hidden_width),
            nn.ReLU(),
            nn.Linear(hidden_width, width),
            nn.LayerNorm(width),
        )

    def encode(self, patches: Patches) -> Encoding:
        # Patches come relative to their centres, and PointNet reads each point where it is.
        points = patches.points + F.pad(patches.centers, (0, self.num_features))[:, :, None]  # (B, G, K, 3 + features)
        return Encoding(tokens=self.layers(points).amax(dim=2), class_token=None, centers=patches.centers)
