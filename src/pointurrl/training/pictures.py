"""Views of what a model makes of some test shapes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from matplotlib.figure import Figure

from pointurrl import plots
from pointurrl.data import FolderDataModule, PointDataModule
from pointurrl.data.cache import Cloud
from pointurrl.data.objects import Objects
from pointurrl.data.rooms import Blocks
from pointurrl.errors import InputError
from pointurrl.io.text import printable
from pointurrl.models import Classifier, Completer, PartSegmenter, PointModel, Pretrainer, SemanticSegmenter
from pointurrl.models.inputs import Placed
from pointurrl.models.supervised import SupervisedModel
from pointurrl.transforms import Frame
from pointurrl.transforms.partial import TEST_VIEWPOINTS, crop_order

_SHAPES, _SCENES, _MAPPED = 8, 2, 500


class Pictures(NamedTuple):
    figures: dict[str, Figure]
    galleries: dict[str, plots.Gallery]


class _Example(NamedTuple):
    name: str
    cloud: Cloud


class _AsStored(Frame):
    """The frame of a cloud from the cache, which is in the model's already."""

    def to_model(self, cloud: np.ndarray) -> np.ndarray:
        return cloud


def _placed(points: np.ndarray) -> Placed:
    return Placed("A test shape", points, _AsStored(np.zeros(3), 1.0, np.eye(3)), None)


def _examples(data: PointDataModule) -> list[_Example]:
    """A few blocks or scenes; or one object of each of the commonest classes, then a second of each, and so on."""
    test = data.splits["test"]
    files = list(map(printable, data.split["test"])) if isinstance(data, FolderDataModule) and data.split else None
    if isinstance(test, Blocks):
        blocks = test.__getitems__(np.unique(np.linspace(0, len(test) - 1, _SHAPES).astype(int)).tolist())["points"]
        return [_Example(f"block {index + 1}", Cloud(block.numpy())) for index, block in enumerate(blocks)]
    if not isinstance(test, Objects):
        smallest = test.store.sizes[test.rooms].argsort(kind="stable")[len(test) // 4 :][:_SCENES]  # Not the tiniest.
        return [_Example(files[at] if files else f"test scene {at + 1}", test.store[test.rooms[at]]) for at in smallest]
    counts, turns = np.bincount(test.labels), np.empty(len(test), dtype=int)
    for label in np.flatnonzero(counts):
        turns[test.labels == label] = np.arange(counts[label])
    return [
        _Example(
            files[at] if files else (data.class_names or ["test shape"])[test.labels[at]],
            test.store[test.indices[at]]._replace(label=int(test.labels[at])),
        )
        for at in np.lexsort((-counts[test.labels], turns))[:_SHAPES]
    ]


def draw(model: PointModel, data: PointDataModule) -> Pictures:
    """The pictures that the task has, by name. `model` has just been scored on `data`."""
    figures: dict[str, Figure] = {}
    examples = _examples(data)
    names = [example.name for example in examples]
    inputs = [_placed(example.cloud.points[:, : 3 + data.num_features]) for example in examples]
    galleries = {}
    if isinstance(model, Pretrainer):
        results = list(model.reconstruct(inputs, model.eval_mask_ratio))  # type: ignore[arg-type]
        figures["reconstruction"] = plots.reconstructions(results, names)
        galleries["reconstruction"] = plots.reconstructions_3d(results, names)
    elif isinstance(model, Completer):
        galleries["completion"] = _completions(model, examples)
    elif isinstance(model, Classifier):
        verdicts = (model.label_names[label] for label in model.predict(inputs))
        titles = [f"{name}: predicted {verdict}" for name, verdict in zip(names, verdicts, strict=True)]
        galleries["classification"] = plots.clouds_3d([placed.points for placed in inputs], titles)
    elif isinstance(model, PartSegmenter | SemanticSegmenter):
        categories = [[example.cloud.label for example in examples]] if isinstance(model, PartSegmenter) else []
        truths = [np.asarray(example.cloud.point_labels) for example in examples]
        predicted = list(model.predict(inputs, *categories))
        clouds = [placed.points for placed in inputs]
        galleries["segmentation"] = plots.segmentations_3d(clouds, predicted, model.label_names, names, truths)
    if isinstance(model, SupervisedModel) and model.confusion is not None:
        figures["confusion_matrix"] = plots.confusion_matrix(model.confusion.numpy(), model.label_names)
    if isinstance(test := data.splits["test"], Objects) and len(test) > 3:
        figures["tsne"] = plots.tsne(*_features(model, test), data.class_names)
    return Pictures(figures, galleries)


def _features(model: PointModel, test: Objects) -> tuple[np.ndarray, np.ndarray]:
    if isinstance(model, Classifier) and sum(map(len, model.scored_labels)) > 3:
        return torch.cat(model.scored_features).numpy(), torch.cat(model.scored_labels).numpy()
    some = test.subset(np.random.default_rng(0).permutation(len(test))[:_MAPPED])
    return model.embed(_placed(test.store.points(index)) for index in some.indices.tolist()), some.labels


def _completions(model: Completer, examples: Sequence[_Example]) -> plots.Gallery:
    """Each shape without the half that is nearest one of the test viewpoints."""
    results, names, truths = [], [], []
    for (name, cloud), viewpoint in zip(examples, TEST_VIEWPOINTS, strict=False):
        whole = model.preprocessing.sample([cloud.points], torch.device("cpu"))
        kept = crop_order(whole, torch.tensor([viewpoint]))[0, : whole.shape[1] // 2]
        try:
            results += model.completions(whole[0, kept], whole.shape[1], up="y")
        except InputError:  # Too few points are left of it.
            continue
        names.append(name)
        truths.append(whole[0].numpy())
    return plots.completions_3d(results, names, truths)
