"""What a finished run leaves for people: pictures, report.html and metrics.json."""

from collections.abc import Sequence

from lightning.pytorch.loggers import Logger

from pointurrl import plots
from pointurrl.data import PointDataModule
from pointurrl.io import write_bytes, write_csv, write_text
from pointurrl.training.config import Config
from pointurrl.training.folder import write_json
from pointurrl.training.history import read_history
from pointurrl.training.job import Run
from pointurrl.training.loggers import WeightsAndBiases
from pointurrl.training.pictures import Pictures, draw

_HEADINGS = {
    "curves": "Training",
    "reconstruction": "Masked-patch reconstruction",
    "completion": "Completion",
    "classification": "Test shapes",
    "segmentation": "Segmentation",
    "confusion_matrix": "Confusion matrix",
    "tsne": "Embedding map (t-SNE of the test shapes)",
}


def write_results(run: Run, config: Config, data: PointDataModule | None, loggers: Sequence[Logger] = ()) -> None:
    """Without `data`, only the scores are written: they are not those of `run.model` alone."""
    is_scored = data is not None and any(key.startswith("test/") for key in run.metrics)
    figures, galleries = draw(run.model, data) if data is not None and is_scored else Pictures({}, {})
    history = read_history(run.folder)
    if courses := {key: values for key, values in history.items() if len(values) > 1 and not key.startswith("test/")}:
        figures = {"curves": plots.curves(courses)} | figures
    if "confusion_matrix" in figures:
        names = run.model.label_names
        rows = [[name, *row] for name, row in zip(names, run.model.confusion.tolist(), strict=True)]
        write_csv(run.folder / "confusion_matrix.csv", [["true / predicted", *names], *rows])
    pictures = {name: plots.png(figure) for name, figure in figures.items()}
    for name, picture in pictures.items():
        write_bytes(run.folder / f"{name}.png", picture)
    flat = {_HEADINGS[name]: picture for name, picture in pictures.items() if name not in galleries}
    turning = {_HEADINGS[name]: gallery for name, gallery in galleries.items()}
    write_text(
        run.folder / "report.html",
        plots.report(run.folder.name, config, run.metrics, flat, turning, str(run.passed_over)),
    )
    for logger in loggers:
        if isinstance(logger, WeightsAndBiases):
            logger.log_pictures({name: run.folder / f"{name}.png" for name in pictures if name != "curves"}, galleries)
    write_json(run.folder / "metrics.json", run.metrics)  # Last: it is what marks a run as finished.
