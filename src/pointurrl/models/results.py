"""What tasks hand back: clouds with predicted points, and descriptions of their scores and pictures."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from pointurrl.models.inputs import NormalizedCloud


class Score(NamedTuple):
    """How a score is compared and shown."""

    mode: Literal["min", "max"]
    """Which is better"""
    unit: str = ""
    factor: float = 1
    """What a table multiplies it by, to be in that unit"""


PERCENT, CHAMFER = Score("max", "%", 100), Score("min", "x 1000", 1000)


class Answers(NamedTuple):
    """What is true of some objects, and what a model says of them."""

    truth: np.ndarray
    """(n,)"""
    outputs: np.ndarray
    """(n, C), such as the classes' probabilities"""


class Example(NamedTuple):
    """A test cloud for a report's pictures."""

    name: str
    cloud: NormalizedCloud
    """Any of a model's verbs takes it as its input"""
    label: int
    point_labels: np.ndarray | None


class Plot(NamedTuple):
    """A picture of a report, which is drawn as `draw(*arguments)`."""

    name: str
    """Of its PNG file, if it is a figure"""
    heading: str
    draw: str | Callable[..., Any]
    """A function that gives a Matplotlib figure, a `Gallery` or `Thumbnails`, or its name in `pointurrl.plots`"""
    arguments: Sequence[Any] = ()


@dataclass(frozen=True)
class Completion:
    """One completed cloud, as float64 in the input's own frame."""

    given: np.ndarray
    """(n, 3): points of the input, unchanged"""
    predicted: np.ndarray
    """(m, 3)"""

    @property
    def points(self) -> np.ndarray:
        """(n + m, 3): the given points, then the predicted ones."""
        return np.concatenate([self.given, self.predicted])

    @property
    def is_predicted(self) -> np.ndarray:
        """(n + m,): which of `points` are predicted."""
        return np.arange(len(self.given) + len(self.predicted)) >= len(self.given)


@dataclass(frozen=True)
class Reconstruction(Completion):
    """One cloud's patches after masking and decoding. The given points are those of the visible patches."""

    hidden: np.ndarray
    """(M * K, 3): the true points of the hidden patches"""
    patch_chamfer_l2: float
    """The mean over the hidden patches, in the model's frame; 0 if there are none"""

    @property
    def visible(self) -> np.ndarray:
        """(V * K, 3): the points of the patches that the encoder saw."""
        return self.given
