"""What a finished run leaves for people: metrics.json, pictures and report.html."""

import json

import numpy as np
import torch
from matplotlib.figure import Figure

from pointurrl import plots
from pointurrl.data import ObjectDataModule, PointDataModule
from pointurrl.io import write_bytes, write_csv, write_text
from pointurrl.models import Classifier, Pretrainer
from pointurrl.training.config import Config
from pointurrl.training.job import Run
from pointurrl.training.loggers import read_history

_HEADINGS = {
    "curves": "Training",
    "reconstruction": "Masked-patch reconstruction",
    "confusion_matrix": "Confusion matrix",
    "tsne": "t-SNE of the test shapes",
}
_PICTURED_SHAPES = 8


def write_results(run: Run, config: Config, data: PointDataModule | None) -> None:
    """Without `data`, only the scores are written: they are not those of `run.model` alone."""
    write_text(run.folder / "metrics.json", json.dumps(run.metrics, indent=2) + "\n")
    model, figures = run.model, {}
    history = read_history(run.folder)
    if courses := {key: values for key, values in history.items() if len(values) > 1 and not key.startswith("test/")}:
        figures["curves"] = plots.curves(courses)
    if data is not None and any(key.startswith("test/") for key in run.metrics):
        if isinstance(model, Pretrainer) and isinstance(data, ObjectDataModule):
            figures["reconstruction"] = _reconstructions(model, data)
        if model.confusion is not None:
            names, counts = model.class_names or range(len(model.confusion)), model.confusion.numpy()
            figures["confusion_matrix"] = plots.confusion_matrix(counts, list(map(str, names)))
            rows = [[name, *row] for name, row in zip(names, counts.tolist(), strict=True)]
            write_csv(run.folder / "confusion_matrix.csv", [["true / predicted", *names], *rows])
        if isinstance(model, Classifier) and sum(map(len, model.scored_labels)) > 3:
            features, labels = (torch.cat(part).numpy() for part in (model.scored_features, model.scored_labels))
            figures["tsne"] = plots.tsne(features, labels, data.class_names)
    pictures = {}
    for name, figure in figures.items():
        pictures[_HEADINGS[name]] = plots.png(figure)
        write_bytes(run.folder / f"{name}.png", pictures[_HEADINGS[name]])
    write_text(run.folder / "report.html", plots.report(run.folder.name, config, run.metrics, pictures))


def _reconstructions(model: Pretrainer, data: ObjectDataModule) -> Figure:
    """The first test shape of each of the commonest classes."""
    test = data.splits["test"]
    labels, firsts, counts = np.unique(test.labels, return_index=True, return_counts=True)
    chosen = np.argsort(-counts, kind="stable")[:_PICTURED_SHAPES]
    results = model.reconstruct(
        [test.store[test.indices[firsts[i]]].points for i in chosen], model.eval_mask_ratio, up="y"
    )
    assert isinstance(results, list)
    return plots.reconstructions(results, [data.class_names[labels[i]] for i in chosen])
