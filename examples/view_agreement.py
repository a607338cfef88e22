"""A new objective: two masked views of a cloud must agree, and differ from the batch's other clouds (SimCLR).

pointurrl-train --config-dir examples experiment=demo +objective=view_agreement
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pointurrl.nn import Encoder
from pointurrl.objectives import Objective, Step


class ViewAgreement(Objective):
    def __init__(self, weight: float = 0.1, temperature: float = 0.2) -> None:
        super().__init__(weight)
        self.temperature = temperature

    def build(self, encoder: Encoder) -> None:
        self.head = nn.Sequential(nn.Linear(2 * encoder.width, encoder.width), nn.GELU(), nn.Linear(encoder.width, 64))

    def forward(self, step: Step) -> dict[str, Tensor]:
        # The first view is the one that the other objectives use too, so it costs nothing more.
        first = F.normalize(self.head(step.pooled).float())  # (B, 64)
        second = F.normalize(self.head(step.second_encoding.pooled()).float())
        logits = first @ second.T / self.temperature  # (B, B)
        own = torch.arange(len(logits), device=logits.device)
        return {"loss": F.cross_entropy(logits, own), "accuracy": (logits.argmax(dim=1) == own).float().mean()}
