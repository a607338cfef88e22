"""A model's answers for objects that it was not trained on: their intervals, their table and their pictures."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, Self

import numpy as np

from pointurrl.data import PointDataModule
from pointurrl.data.objects import Objects
from pointurrl.models import Answers, PointModel

_RESAMPLES, _PICTURED_POINTS = 1000, 1024


@dataclass(frozen=True)
class HeldOut:
    """The test objects of one run, or of all the folds of a cross-validation."""

    answers: Answers
    names: Sequence[str]
    groups: Sequence[str]
    """Objects of one group are not independent, and are resampled together"""
    clouds: Sequence[np.ndarray]

    @classmethod
    def collect(cls, model: PointModel, data: PointDataModule) -> Self | None:
        """Describe the test pass that has just ended, if the task keeps its answers."""
        if model.answers is None or not isinstance(test := data.splits["test"], Objects):
            return None
        positions = range(len(model.answers.truth))
        clouds = [test.store[test.indices[at]]._replace(label=test.labels[at]) for at in positions]
        names = [data.name_test_cloud(at, cloud) for at, cloud in enumerate(clouds)]
        groups = [data.test_groups[at] if data.test_groups else str(at) for at in positions]
        return cls(
            model.answers,
            names,
            groups,
            [one.points[:: 1 + len(one.points) // _PICTURED_POINTS // 2, :3] for one in clouds],
        )

    @classmethod
    def pool(cls, folds: Sequence[Self]) -> Self:
        answers = Answers(*map(np.concatenate, zip(*(fold.answers for fold in folds), strict=True)))
        return cls(
            answers, *(list(chain(*(getattr(fold, key) for fold in folds))) for key in ("names", "groups", "clouds"))
        )

    def estimate_intervals(self, model: PointModel) -> dict[str, float]:
        """Give the 95% interval of each of the model's `scores`, from a bootstrap over the groups."""
        numbers = np.unique(self.groups, return_inverse=True)[1]
        if (size := numbers.max() + 1) < 2:
            return {}
        rng, resampled = np.random.default_rng(0), []
        for _ in range(_RESAMPLES):
            rows = np.arange(len(numbers)).repeat(np.bincount(rng.integers(size, size=size), minlength=size)[numbers])
            resampled.append(
                model.score_answers(Answers(*(values[rows] for values in self.answers)), headline_only=True)
            )
        intervals: dict[str, float] = {}
        for name in model.score_answers(self.answers, headline_only=True):
            low, high = np.quantile([scores[name] for scores in resampled if name in scores], [0.025, 0.975])
            if low == high == 1:  # Without a mistake to resample, the bound is that of `size` successes in a row.
                low = 0.025 ** (1 / size)
            intervals |= {f"interval/{name}/low": float(low), f"interval/{name}/high": float(high)}
        return intervals

    def tabulate(self, model: PointModel) -> list[list[Any]]:
        header, rows = model.tabulate_answers(self.answers)
        return [["path", *header], *([name, *row] for name, row in zip(self.names, rows, strict=True))]
