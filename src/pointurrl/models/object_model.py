"""What the tasks share that give one answer for each object."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pointurrl.errors import InputError
from pointurrl.models.base import Batch, PointModel
from pointurrl.models.inputs import Inputs, NormalizedCloud
from pointurrl.models.results import Answers
from pointurrl.models.trust import Familiarity
from pointurrl.transforms import UpAxis


class ObjectModel(PointModel):
    """A task whose `head` reads one vector of each object. It can tell when an object is unlike its training data.

    Attributes:
        familiarity: What `calibrate` has kept of the training objects, or None before that.
    """

    output = "table"
    needs_its_poses = True
    min_batch_size = 2  # For BatchNorm.
    head: torch.nn.Sequential
    familiarity: Familiarity | None = None

    def build_size_input(self, takes_size: bool) -> None:
        """Give the head its own way to an object's size. Through a pretrained encoder it is learned too slowly."""
        self.size_direction = torch.nn.Parameter(0.7 * torch.randn(2 * self.encoder.width)) if takes_size else None

    def add_size(self, features: Tensor, points: Tensor) -> Tensor:
        """Add any size, which is the last channel of points (B, N, 3 + features), to the head's input (B, 2D)."""
        return features if self.size_direction is None else features + points[:, 0, -1:] * self.size_direction

    def get_truth(self, batch: Batch) -> Tensor:
        raise NotImplementedError

    def finish_outputs(self, outputs: Tensor) -> Tensor:
        """Turn what `forward` gives into the answers (B, C) that are scored and written."""
        raise NotImplementedError

    def tabulate(self, answers: np.ndarray) -> tuple[list[str], list[list[Any]]]:
        """Give the names of a table's columns, and a row for each of `answers` (B, C)."""
        raise NotImplementedError

    def _run(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """Give `forward`'s output, which a subclass may have changed, and the head's input (B, F)."""
        seen: list[Tensor] = []
        with self.head.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])):
            outputs = self(points)
        return outputs.float(), (seen[0] if len(seen) == 1 else self.encoder(points).pooled()).float().flatten(1)

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if stage == "fit":
            self.familiarity = None

    def start_scoring(self) -> None:
        self._scored: list[tuple[Tensor, ...]] = []

    def score_batch(self, batch: Batch, batch_index: int) -> None:
        outputs, features = self._run(batch["points"])
        self._scored.append((self.get_truth(batch).cpu(), self.finish_outputs(outputs).cpu(), features.cpu()))

    def finish_scoring(self, split: str) -> None:
        truth, answers, self._features = (torch.cat(parts).numpy() for parts in zip(*self._scored, strict=True))
        self.answers = Answers(truth, answers)
        if self.trainer.world_size > 1:  # Each rank has scored its share.
            shares: list[Any] = [None] * self.trainer.world_size
            torch.distributed.all_gather_object(shares, self.answers)
            self.answers = Answers(*map(np.concatenate, zip(*shares, strict=True)))
        scores = self.score_answers(self.answers) | {"num_samples": len(self.answers.truth)}
        is_logged = {name: split == "test" or name in self.scores for name in scores}
        self.log_dict({f"{split}/{name}": float(value) for name, value in scores.items() if is_logged[name]})

    def calibrate(self, training: Iterable[Batch], held_out: Iterable[Batch]) -> None:
        with self.evaluating():
            features = torch.cat([self._run(batch["points"])[1].cpu() for batch in training])
            results = [(self.get_truth(batch), *self._run(batch["points"])) for batch in held_out]
        truth, outputs, others = (
            (torch.cat(parts).cpu() for parts in zip(*results, strict=True)) if results else [None] * 3
        )
        self.familiarity = Familiarity.fit(features.numpy(), None if others is None else others.numpy())
        if truth is not None and outputs is not None:
            self.calibrate_outputs(outputs, truth)

    def calibrate_outputs(self, outputs: Tensor, truth: Tensor) -> None:
        """Adjust `finish_outputs` to `forward`'s outputs for held-out training objects."""

    def _answer(self, inputs: Inputs, up: UpAxis | None, batch_size: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for points, _ in self.make_batches(inputs, up, batch_size):
            with self.evaluating():
                outputs, features = self._run(points)
            yield self.finish_outputs(outputs).cpu().numpy(), features.cpu().numpy()

    def measure_novelty(self, inputs: Inputs, *, up: UpAxis | None = None, batch_size: int = 32) -> np.ndarray:
        """Tell how unlike the training objects each cloud is, (B,). 95% of objects that are like them stay below 1."""
        if self.familiarity is None:
            raise InputError("This model has kept nothing of its training objects. Train it with pointurrl-train.")
        parts = (self.familiarity.measure_novelty(features) for _, features in self._answer(inputs, up, batch_size))
        return np.concatenate([np.empty(0, np.float32), *parts])

    def predict_table(
        self, clouds: Iterable[NormalizedCloud], batch_size: int
    ) -> tuple[list[str], Iterator[list[Any]]]:
        def tabulate(answers: np.ndarray, features: np.ndarray) -> tuple[list[str], list[list[Any]]]:
            header, rows = self.tabulate(answers)
            if self.familiarity is None:
                return header, rows
            novelty = self.familiarity.measure_novelty(features).astype(float).round(4).tolist()
            return [*header, "novelty", "unfamiliar"], [
                [*row, value, int(value > 1)] for row, value in zip(rows, novelty, strict=True)
            ]

        tables = (tabulate(*batch) for batch in self._answer(clouds, None, batch_size))
        header, first = next(tables)
        return header, chain(first, chain.from_iterable(rows for _, rows in tables))

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint["pointurrl"]["familiarity"] = self.familiarity and self.familiarity.to_stored()

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        if (stored := checkpoint["pointurrl"].get("familiarity")) and self._trainer is None:  # Training outdates it.
            self.familiarity = Familiarity.from_stored(stored)
