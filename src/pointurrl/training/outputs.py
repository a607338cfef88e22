"""The pictures of a finished run, and its report."""

from pathlib import Path

from pointurrl import plots
from pointurrl.data import PointDataModule
from pointurrl.models import PointModel
from pointurrl.training.config import Config
from pointurrl.training.folder import write_text


def write_report(
    folder: Path,
    config: Config,
    metrics: dict[str, float],
    history: dict[str, dict[int, float]],
    model: PointModel,
    data: PointDataModule,
) -> None:
    figures = {"Training": plots.png(plots.curves({key: values for key, values in history.items() if len(values) > 1}))}
    write_text(folder / "report.html", plots.report(folder.name, config, metrics, figures))
