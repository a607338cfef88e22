"""How far an answer can be trusted: calibrated probabilities, and a sign for objects unlike the training data."""

from base64 import b64decode, b64encode
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

_MOST_REFERENCES, _NEIGHBORS = 1024, 3
# Of the objects that are like the training data, this share is still called unfamiliar.
_FALSE_ALARMS = 0.05


def fit_temperature(logits: Tensor, labels: Tensor) -> float:
    """Find what to divide held-out logits (n, classes) by, so that their probabilities fit (Guo et al., 2017).

    As in Platt's scaling, each label is doubted by 1 / (n + 2): a few objects that are all right prove no certainty.
    """
    candidates = torch.logspace(-1.3, 1.3, 261)
    losses = [F.cross_entropy(logits / one, labels, label_smoothing=1 / (len(labels) + 2)) for one in candidates]
    return candidates[torch.stack(losses).argmin()].item()


def measure_calibration_error(probabilities: np.ndarray, labels: np.ndarray, bins: int = 10) -> float:
    """Compute the expected calibration error: the mean gap between confidence and accuracy, over equally wide bins."""
    confidences, is_right = probabilities.max(axis=1), probabilities.argmax(axis=1) == labels
    gaps = np.bincount(np.ceil(confidences * bins).astype(int), confidences - is_right)
    return abs(gaps).sum() / len(labels)


@dataclass(frozen=True)
class Familiarity:
    """Some training objects' embeddings, by whose distance a new object is judged (Sun et al., 2022)."""

    references: np.ndarray
    """(n, F), int8: only their directions matter"""
    usual_distance: float
    """That which 95% of familiar objects stay within"""

    @classmethod
    def fit(cls, training: np.ndarray, held_out: np.ndarray | None) -> Self:
        """Take references from `training` embeddings (n, F), and the usual distance from any `held_out` ones."""
        kept = np.random.default_rng(0).permutation(training)[:_MOST_REFERENCES]
        references = (127 * kept / abs(kept).max(axis=1, keepdims=True).clip(1e-12)).round().astype(np.int8)
        distances = _measure_distances(references, kept if held_out is None else held_out, skip=int(held_out is None))
        return cls(references, max(1e-6, float(np.quantile(distances, 1 - _FALSE_ALARMS))))

    def measure_novelty(self, embeddings: np.ndarray) -> np.ndarray:
        """Give each embedding's distance (B,) as a multiple of the usual one. Above 1 it is unfamiliar."""
        return _measure_distances(self.references, embeddings) / self.usual_distance

    def to_stored(self) -> dict[str, Any]:
        """Describe it in plain values, which an export's JSON can hold too."""
        text = b64encode(self.references.tobytes()).decode()
        return {"references": text, "count": len(self.references), "usual_distance": self.usual_distance}

    @classmethod
    def from_stored(cls, stored: dict[str, Any]) -> Self:
        references = np.frombuffer(b64decode(stored["references"]), np.int8).reshape(stored["count"], -1)
        return cls(references, stored["usual_distance"])


def _measure_distances(references: np.ndarray, embeddings: np.ndarray, skip: int = 0) -> np.ndarray:
    """Average the cosine distances to the nearest few references, leaving out the very nearest `skip`."""
    queries, known = (F.normalize(torch.tensor(rows, dtype=torch.float32)) for rows in (embeddings, references))
    cosines = (queries @ known.T).topk(min(skip + _NEIGHBORS, len(known))).values
    return 1 - cosines[:, min(skip, len(known) - 1) :].mean(dim=1).numpy()
