"""Scoring damaged and turned test objects, as a callback."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from lightning.pytorch import Callback, LightningModule, Trainer

from pointurrl.data import PointDataModule
from pointurrl.data.objects import Objects
from pointurrl.io.features import NORMALS
from pointurrl.io.progress import show_progress
from pointurrl.models import PointModel
from pointurrl.models.inputs import NormalizedCloud
from pointurrl.models.probe import knn_accuracy
from pointurrl.transforms import Preprocessing
from pointurrl.transforms.damage import DAMAGES, TURNS
from pointurrl.transforms.features import Features


class Robustness(Callback):
    """Logs `test/robust/<kind>` for each kind of damage and turn, with the same draws for every model.

    It is the accuracy of a model that predicts classes. For any other, it is the share of test objects whose nearest
    clean training object has their class; on data without classes, the share whose nearest clean test object is
    their own.
    """

    def on_test_epoch_end(self, trainer: Trainer, model: LightningModule) -> None:
        assert isinstance(model, PointModel)
        data: PointDataModule = trainer.datamodule  # type: ignore[attr-defined]
        test: Objects = data.splits["test"]
        if (count := int(trainer.num_test_batches[0]) * data.batch_size) < len(test):
            test = test.subset(np.random.default_rng(0).permutation(len(test))[:count])
        known: Objects = data.splits["train"] if data.class_names and len(data.splits["train"]) else test
        known_labels, labels = (np.arange(len(test)),) * 2 if known is test else (known.labels, test.labels)
        if model.labels != "classes":
            references = torch.from_numpy(model.embed(_damage(known, "clean", data.preprocessing)))
        for kind in show_progress([*DAMAGES, *TURNS], "Damaging", "kind"):
            clouds = _damage(test, kind, data.preprocessing)
            if model.labels == "classes":
                logits = np.concatenate(list(model.map_batches(model, clouds)))
                accuracy = (logits.argmax(axis=1) == test.labels).mean()
            else:
                features = torch.from_numpy(model.embed(clouds))
                accuracy = knn_accuracy(references, torch.tensor(known_labels), features, torch.tensor(labels), 1)
            model.log(f"test/robust/{kind}", accuracy)


def _damage(objects: Objects, kind: str, steps: Preprocessing) -> Iterator[NormalizedCloud]:
    """Damage stored objects, and find each one's frame and strays anew, as for a file."""
    # They are y up already, and their features are converted.
    plain = replace(steps, up_axis="any" if steps.up_axis == "any" else "y", features=Features())
    for index in objects.indices.tolist():
        cloud, rng = steps.features.standardize(objects.store.points(index)).copy(), np.random.default_rng(index)
        if kind in TURNS:
            rotation = TURNS[kind](rng)
            for at in {0, steps.features.locate(NORMALS) or 0}:
                cloud[:, at : at + 3] = cloud[:, at : at + 3] @ rotation
        else:
            cloud = DAMAGES[kind](cloud, rng)
        frame, is_stray = plain.fit_frame(cloud, "A damaged object")
        yield NormalizedCloud("A damaged object", cloud if is_stray is None else cloud[~is_stray], frame)
