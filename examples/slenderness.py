"""A new head: a regression of how tall an object is for its width.

pointurrl-train --config-dir examples experiment=slenderness
"""

from typing import Any, ClassVar

from torch import Tensor, nn

from pointurrl.models import PointModel, Score
from pointurrl.nn import Encoder


def measure_slenderness(points: Tensor) -> Tensor:
    """Divide the height of each cloud (B, N, 3), y up, by its width. A dataset's own numbers are batch["targets"]."""
    x, y, z = (points.amax(dim=1) - points.amin(dim=1))[:, :3].unbind(1)
    return y / x.hypot(z)


class Slenderness(PointModel):
    scores: ClassVar = {"error": Score("min", unit="widths")}
    output = "table"

    def __init__(self, encoder: Encoder, hidden_width: int = 64, **options: Any) -> None:
        super().__init__(encoder, **options)
        self.head = nn.Sequential(
            nn.Linear(2 * self.encoder.width, hidden_width), nn.GELU(), nn.Linear(hidden_width, 1)
        )

    def forward(self, points: Tensor) -> Tensor:
        return self.head(self.encoder(points).pooled())[:, 0]  # (B,)

    def score_batch(self, batch: dict[str, Tensor], batch_index: int) -> dict[str, Tensor]:
        return {"error": (self(batch["points"]) - measure_slenderness(batch["points"])).abs()}

    def training_step(self, batch: dict[str, Tensor], batch_index: int) -> Tensor:
        return self.log_step(self.score_batch(batch, batch_index)["error"].mean())
