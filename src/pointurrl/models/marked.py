"""Results that join points of the input to predicted ones."""

import numpy as np


class MarkedCloud:
    """A subclass has the input's points as `given` (n, 3), and `predicted` (m, 3)."""

    given: np.ndarray
    predicted: np.ndarray

    @property
    def points(self) -> np.ndarray:
        """(n + m, 3): the given points, then the predicted ones."""
        return np.concatenate([self.given, self.predicted])

    @property
    def is_predicted(self) -> np.ndarray:
        """(n + m,): which of `points` are predicted."""
        return np.arange(len(self.given) + len(self.predicted)) >= len(self.given)
