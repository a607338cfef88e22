"""What every self-supervised loss is."""

from typing import Protocol

from torch import Tensor, nn

from pointurrl.errors import require
from pointurrl.nn import Encoder
from pointurrl.objectives.step import Step
from pointurrl.rebuilding import Rebuildable


class Ranks(Protocol):
    """The processes that train together. Lightning's strategies are such."""

    def all_gather(self, tensor: Tensor) -> Tensor:
        """Stack all ranks' tensors, or with one rank give its own."""

    def reduce(self, tensor: Tensor) -> Tensor:
        """Average all ranks' tensors."""


class Objective(Rebuildable, nn.Module):
    """The base of all self-supervised losses. A subclass implements `forward`, and makes any layers in `build`.

    Its parameters are trained with the encoder's, and they and its buffers are stored in checkpoints.

    Args:
        weight: Of its loss in the sum.

    Attributes:
        unsent_buffers: The names of buffers that every rank keeps alike by itself. They are sent only once.
    """

    unsent_buffers: tuple[str, ...] = ()

    def __init__(self, weight: float = 1.0) -> None:
        super().__init__()
        require(0 <= weight < float("inf"), "weight", weight, "at least 0")
        self.weight = weight

    def build(self, encoder: Encoder) -> None:
        """Make the layers whose sizes follow from the encoder. Do not keep the encoder itself: each step has it."""

    def start_training(self, total_steps: int, clouds_per_epoch: int | None) -> None:
        """Adapt to the length of the run."""

    def prepare(self, step: Step) -> None:
        """Do any work without gradients. It comes before all losses, so its memory is free again for theirs."""

    def forward(self, step: Step) -> Tensor | dict[str, Tensor]:
        """Compute the loss, or a dictionary with it under "loss". Its other single numbers are logged."""
        raise NotImplementedError

    def update_state(self, outputs: dict[str, Tensor], ranks: Ranks) -> None:
        """Keep what later steps need of this step's `outputs`."""

    def after_optimizer_step(self, encoder: Encoder) -> None:
        """React to the encoder's new weights."""
