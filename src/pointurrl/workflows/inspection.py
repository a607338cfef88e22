"""Showing what was read from files, before any model sees them. Nothing here imports torch."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from pointurrl.errors import InputError
from pointurrl.io import PointCloud
from pointurrl.io.cloud import NORMALS
from pointurrl.io.columns import Columns
from pointurrl.io.labels import find_label_file, read_point_labels
from pointurrl.io.listing import Sources
from pointurrl.io.outputs import check_output, writing
from pointurrl.io.results import is_result
from pointurrl.io.strays import find_object_strays
from pointurrl.io.text import printable
from pointurrl.workflows.stream import Outcome, list_inputs, read_each

_LISTED_CLASSES = 12
# A page stays quick to open with this many thumbnails. They are spread evenly over the files.
_MOST_THUMBNAILS = 300


@dataclass(frozen=True)
class FileSummary:
    path: Path
    num_points: int
    low: np.ndarray
    """(3,): the least x, y and z, without stray points"""
    high: np.ndarray
    facts: dict[str, str]
    """What is printed about the file, by heading"""
    views: list[bytes] = field(default_factory=list, repr=False)
    """PNG pictures along each axis, for a page"""

    def __str__(self) -> str:
        return printable("\n".join([str(self.path), *(f"  {key + ':':<9}{text}" for key, text in self.facts.items())]))


@dataclass
class Inspection(Outcome):
    files: list[FileSummary] = field(default_factory=list)


def inspect(
    sources: Sources, output: str | Path | None = None, *, columns: Columns | None = None, overwrite: bool = False
) -> Inspection:
    """Describe what is read from files and folders. With `output`, also write an .html page of thumbnails."""
    result = Inspection()
    files = list_inputs(sources, None, columns, result)
    path = None if output is None else check_output(output, (".html",), files, overwrite)
    result.passed_over.files.pop(path or Path(), None)
    shown = set(files[:: -(-len(files) // _MOST_THUMBNAILS)] if path else ())
    result.files += read_each(files, columns, result, "Reading", lambda cloud: _summarize(cloud, cloud.path in shown))
    for summary in result.files:
        result.passed_over.files.pop(find_label_file(summary.path) or Path(), None)
    if path is not None:
        from pointurrl.plots.sheet import render_sheet

        with writing(path, overwrite) as partial:
            partial.write_text(printable(render_sheet(result.files, result.failures, result.passed_over)), "utf-8")
        result.written.append(path)
    return result


def _summarize(cloud: PointCloud, with_views: bool) -> FileSummary:
    is_stray = find_object_strays(cloud.xyz)
    xyz = cloud.xyz if is_stray is None else cloud.xyz[~is_stray]
    low, high = xyz.min(axis=0), xyz.max(axis=0)
    spans = (
        f"{axis} {start:.9g} to {end:.9g} ({end - start:.4g})"
        for axis, start, end in zip("xyz", *np.round([low, high], 6), strict=True)
    )
    further = [name for name in cloud.fields if not (cloud.is_mesh and name in NORMALS)]
    dropped = [f"{count:,} {reason}" for reason, count in cloud.dropped.items()]
    facts = {
        "points": f"{len(cloud):,}"
        + (f", sampled from a mesh of {cloud.num_rows:,} vertices" if cloud.is_mesh else ""),
        "extent": ", ".join(spans),
        "columns": ", ".join(cloud.columns) + (f"; also {', '.join(further[:_LISTED_CLASSES])}" if further else ""),
        "units": ", ".join(f"{unit:g} m" for unit in cloud.units or ()),
        "labels": _describe_labels(cloud),
        "dropped": "; ".join(dropped),
        "strays": ""
        if is_stray is None
        else f"{is_stray.sum():,} far from the rest, which a model of objects does not see",
    }
    views = []
    if with_views:
        from pointurrl.plots.sheet import draw_views

        views = draw_views(xyz)
    return FileSummary(cloud.path, len(cloud), low, high, {key: text for key, text in facts.items() if text}, views)


def _describe_labels(cloud: PointCloud) -> str:
    """Describe the labels that training would take."""
    label_file = find_label_file(cloud.path)
    if label_file is None and cloud.label_field is None:
        return "none"
    try:
        values, counts = np.unique(read_point_labels(cloud, None, label_file), return_counts=True)
    except InputError as error:
        return f"none to train on: {error}"

    def describe() -> Iterator[str]:
        is_missing = values == "" if values.dtype.kind == "U" else values < 0
        pairs = list(zip(values[~is_missing], counts[~is_missing], strict=True))
        yield from (f"{value} ({count:,})" for value, count in pairs[:_LISTED_CLASSES])
        yield from [f"{len(pairs) - _LISTED_CLASSES:,} more classes"] * (len(pairs) > _LISTED_CLASSES)
        yield from [f"no label ({counts[is_missing].sum():,})"] * bool(is_missing.any())

    source = label_file.name if label_file else "the true ones" if is_result(cloud.path) else cloud.label_field
    return f"from {source}: {', '.join(describe())}"
