"""A run's report: one HTML file that opens offline."""

from base64 import b64encode
from collections.abc import Mapping
from io import BytesIO
from typing import Any

import yaml
from matplotlib.figure import Figure

from pointurrl.plots.gallery import Gallery
from pointurrl.plots.templates import TEMPLATES
from pointurrl.plots.thumbnails import Thumbnails


def png(figure: Figure) -> bytes:
    buffer = BytesIO()
    figure.savefig(buffer, format="png", dpi=100)
    return buffer.getvalue()


def report(
    title: str,
    config: Mapping[str, Any],
    metrics: Mapping[str, float],
    pictures: Mapping[str, bytes],
    galleries: Mapping[str, Gallery] | None = None,
    passed_over: str = "",
    sheets: Mapping[str, Thumbnails] | None = None,
    intervals: Mapping[str, tuple[float, float]] | None = None,
) -> str:
    """Make the page, with `pictures` as PNG files, `galleries` and `sheets`, each by their headings."""
    return TEMPLATES.get_template("report.html").render(
        galleries=galleries or {},
        sheets=sheets or {},
        intervals=intervals or {},
        title=title,
        passed_over=passed_over,
        settings=yaml.safe_dump(dict(config), sort_keys=False, allow_unicode=True),
        scores={key: value for key, value in metrics.items() if key.count("/") < 2},
        class_scores={
            key: value for key, value in metrics.items() if key.count("/") >= 2 and not key.startswith("interval/")
        },
        pictures={heading: b64encode(picture).decode() for heading, picture in pictures.items()},
    )
