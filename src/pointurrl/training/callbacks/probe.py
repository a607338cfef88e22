"""The linear probe as a callback."""

import math
from collections.abc import Iterable

import numpy as np
import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from torch import Tensor

from pointurrl.data import ObjectDataModule
from pointurrl.data.objects import Objects, stratified_split
from pointurrl.errors import require, require_positive
from pointurrl.io.progress import show_progress
from pointurrl.models import PointModel
from pointurrl.models.probe import knn_accuracy, probe_accuracy


class LinearProbe(Callback):
    """Logs `val/probe_accuracy` during training and `test/probe_accuracy` in testing, where the data has labels.

    `knn_accuracy` is logged beside each.

    During training it never sees the test split. It scores the validation split or, without one, a fifth of the
    training shapes, whose labels are kept from the probe. The trainer's validation and test limits bound the shapes
    that it is fitted on and those that it scores.

    Args:
        c: The SVM's inverse regularisation.
        every_n_epochs: By default four times in a run; 0 for never.
        max_samples: The most shapes to fit on during training.
    """

    def __init__(self, c: float = 0.01, every_n_epochs: int | None = None, max_samples: int = 2000) -> None:
        require_positive(c=c, max_samples=max_samples)
        require((every_n_epochs or 0) >= 0, "every_n_epochs", every_n_epochs, "at least 0")
        self.c, self.every_n_epochs, self.max_samples = c, every_n_epochs, max_samples

    def on_train_epoch_end(self, trainer: Trainer, model: LightningModule) -> None:
        data = getattr(trainer, "datamodule", None)
        period = math.ceil((trainer.max_epochs or 1) / 4) if self.every_n_epochs is None else self.every_n_epochs
        due = period > 0 and (
            (trainer.current_epoch + 1) % period == 0 or trainer.current_epoch + 1 == trainer.max_epochs
        )
        if not (due and trainer.is_global_zero and isinstance(data, ObjectDataModule) and data.class_names):
            return
        fitted, scored = data.splits["train"], data.splits.get("val")
        if scored is None:
            kept, held_out = stratified_split(fitted.labels, 0.2)
            fitted, scored = fitted.subset(kept), _sample(fitted.subset(held_out), math.ceil(self.max_samples / 4))
        self._probe("val", model, data, _sample(fitted, self.max_samples), scored, trainer.limit_val_batches)

    def on_test_epoch_end(self, trainer: Trainer, model: LightningModule) -> None:
        data = getattr(trainer, "datamodule", None)
        if isinstance(data, ObjectDataModule) and data.class_names:
            self._probe("test", model, data, data.splits["train"], data.splits["test"], trainer.limit_test_batches)

    def _probe(
        self, split: str, model: LightningModule, data: ObjectDataModule, fitted: Objects, scored: Objects, limit: float
    ) -> None:
        fitted, scored = (
            _sample(part, limit * data.batch_size if isinstance(limit, int) else math.ceil(limit * len(part)))
            for part in (fitted, scored)
        )
        if len(scored) and len(set(fitted.labels)) > 1 and isinstance(model, PointModel):
            features = *compute_features(model, data, fitted), *compute_features(model, data, scored)
            accuracy = probe_accuracy(*features, c=self.c)
            model.log(f"{split}/probe_accuracy", accuracy, prog_bar=True, rank_zero_only=True)
            model.log(f"{split}/knn_accuracy", knn_accuracy(*features), rank_zero_only=True)


def _sample(objects: Objects, count: int) -> Objects:
    """Take at most `count` shapes, with fixed points. Not the first ones, since files are sorted by class."""
    return objects.subset(np.sort(np.random.default_rng(0).permutation(len(objects))[:count]))


def compute_features(model: PointModel, data: ObjectDataModule, objects: Objects) -> tuple[Tensor, Tensor]:
    """Compute what `model.embed` gives for the shapes, (n, 2D), and their labels."""
    features = []
    batches: Iterable[dict[str, Tensor]] = data.loader(objects)
    with model.evaluating():
        for batch in show_progress(batches, "Probing", "step") if model.trainer.progress_bar_callback else batches:
            points = data.finish_batch({"points": batch["points"].to(model.device)}, random=False)["points"]
            with model.trainer.precision_plugin.forward_context():
                features.append(model.encoder(points).pooled().float().cpu())
    return torch.cat(features), torch.from_numpy(objects.labels)
