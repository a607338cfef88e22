"""What a run leaves for people: its environment, pictures, report.html and metrics.json."""

import platform
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch.loggers import Logger

from pointurrl import __version__, ops, plots
from pointurrl.data import PointDataModule
from pointurrl.data.objects import Objects
from pointurrl.io import PassedOver, write_bytes, write_csv, write_text
from pointurrl.models import Example, Plot, PointModel
from pointurrl.models.inputs import NormalizedCloud
from pointurrl.ops.devices import has_usable_gpu
from pointurrl.training import find_intervals
from pointurrl.training.held_out import HeldOut
from pointurrl.training.loggers import WeightsAndBiases
from pointurrl.training.run_folder import RunFolder, read_history, read_json, write_json

_LIBRARIES = ("torch", "lightning", "torchmetrics", "hydra-core", "numpy", "scipy")
_EXAMPLES, _MAPPED = 8, 500


@dataclass(frozen=True)
class Run:
    model: Any
    """The model that was scored, in evaluation mode. Under torchrun only the first rank scores it"""
    metrics: dict[str, float]
    checkpoint: Path
    folder: Path
    passed_over: PassedOver = field(default_factory=PassedOver)
    held_out: HeldOut | None = field(default=None, repr=False)
    """The answers for the test objects, where the task keeps them"""


def record_environment(folder: RunFolder, data: PointDataModule, precision: str) -> None:
    """Write environment.json, and any split. A resume under other versions or on other hardware adds to the former."""
    has_gpu = has_usable_gpu()
    setting: dict[str, Any] = {
        "versions": {"pointurrl": __version__, "python": platform.python_version()}
        | {name: version(name) for name in _LIBRARIES},
        "platform": platform.platform(),
        "cpu": torch.backends.cpu.get_cpu_capability(),
        "threads": torch.get_num_threads(),
        "gpu": torch.cuda.get_device_name() if has_gpu else None,
        "precision": precision,
        "geometry": ops.backend_name("cuda" if has_gpu else "cpu"),
        "data": data.fingerprints,
    }
    stored = read_json(folder.environment) or setting
    later = stored.pop("resumed_with", [])
    later += [] if setting in (stored, *later) else [setting]
    write_json(folder.environment, stored | ({"resumed_with": later} if later else {}))
    if data.split is not None:
        write_json(folder.split, data.split)


def write_results(
    run: Run, settings: Mapping[str, Any], data: PointDataModule | None, loggers: Sequence[Logger] = ()
) -> None:
    """Write a run's pictures, report and scores. Without `data` there are no pictures of the model."""
    folder, model, listed = RunFolder(run.folder), run.model, []
    history = read_history(run.folder)
    if courses := {key: values for key, values in history.items() if len(values) > 1 and not key.startswith("test/")}:
        listed.append(Plot("curves", "Training", plots.curves, (courses,)))
    if data is not None and any(key.startswith("test/") for key in run.metrics):
        listed += model.list_plots(_pick_examples(data)) + _list_map(model, data)
        for name, rows in model.list_tables().items():
            write_csv(run.folder / f"{name}.csv", rows)
    if (held_out := run.held_out) is not None:
        run.metrics.update(held_out.estimate_intervals(model))
        listed += model.plot_answers(held_out.answers, held_out.names, held_out.clouds)
        write_csv(run.folder / "test_predictions.csv", held_out.tabulate(model))
    if data is not None and data.unlabelled:
        header, rows = model.predict_table((_wrap(points, data) for points in data.unlabelled.values()), 32)
        named = ([name, *row] for name, row in zip(data.unlabelled, rows, strict=True))
        write_csv(folder.predictions, [["path", *header], *named])
    pictures, galleries, sheets = {}, {}, {}
    for plot in listed:
        drawn = (getattr(plots, plot.draw) if isinstance(plot.draw, str) else plot.draw)(*plot.arguments)
        if isinstance(drawn, plots.Gallery):
            galleries[plot.name, plot.heading] = drawn
        elif isinstance(drawn, plots.Thumbnails):
            sheets[plot.heading] = drawn
        else:
            pictures[plot.name, plot.heading] = plots.png(drawn)
            write_bytes(run.folder / f"{plot.name}.png", pictures[plot.name, plot.heading])
    flat = {heading: picture for (name, heading), picture in pictures.items() if (name, heading) not in galleries}
    turning = {heading: gallery for (_, heading), gallery in galleries.items()}
    write_text(
        folder.report,
        plots.report(
            run.folder.name,
            settings,
            run.metrics,
            flat,
            turning,
            str(run.passed_over),
            sheets,
            find_intervals(run.metrics),
        ),
    )
    for logger in loggers:
        if isinstance(logger, WeightsAndBiases):
            files = {name: run.folder / f"{name}.png" for name, _ in pictures if name != "curves"}
            logger.log_pictures(files, {name: gallery for (name, _), gallery in galleries.items()})
    write_json(folder.units, {name: [score.factor, score.unit] for name, score in model.scores.items()})
    write_json(folder.metrics, run.metrics)  # Last: it is what marks a run as finished.


def _wrap(points: np.ndarray, data: PointDataModule) -> NormalizedCloud:
    return NormalizedCloud.from_model_frame(data.preprocessing.features.standardize(points))


def _pick_examples(data: PointDataModule) -> list[Example]:
    return [
        Example(data.name_test_cloud(position, cloud), _wrap(cloud.points, data), cloud.label, cloud.point_labels)
        for position, cloud in data.splits["test"].pick_examples(_EXAMPLES)
    ]


def _list_map(model: PointModel, data: PointDataModule) -> list[Plot]:
    """Describe a t-SNE map of the test split, if that has more than three whole objects."""
    if not isinstance(test := data.splits["test"], Objects) or len(test) <= 3:
        return []
    if (features := model.get_scored_features()) is None:
        some = test.subset(np.random.default_rng(0).permutation(len(test))[:_MAPPED])
        features = model.embed(_wrap(test.store.points(index), data) for index in some.indices.tolist()), some.labels
    return [Plot("tsne", "Embedding map (t-SNE of the test shapes)", plots.tsne, (*features, data.class_names))]
