"""A collection as a map to browse and to label, and as a table."""

import hashlib
import os
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

from pointurrl.errors import InputError
from pointurrl.io.columns import Columns
from pointurrl.io.listing import Sources, as_paths
from pointurrl.io.outputs import check_output, writing
from pointurrl.io.results import is_table_of_ours
from pointurrl.io.spreadsheet import read_spreadsheet
from pointurrl.io.text import printable, stream_csv
from pointurrl.models.backbone import EncoderUser
from pointurrl.models.size import SIZE_WIDTH
from pointurrl.plots.collection_map import render_map
from pointurrl.transforms import UpAxis
from pointurrl.workflows import collection
from pointurrl.workflows.index import check_same_options, embed
from pointurrl.workflows.index_file import Index

_SHOWN_NEIGHBORS = 8


@dataclass(frozen=True, repr=False)
class Exploration:
    """What `explore` found. Each array has a row for each of the index's paths."""

    index: Index
    places: np.ndarray
    """(n, 2), on the map"""
    groups: np.ndarray
    """From 1, the largest first"""
    duplicate_of: np.ndarray
    """The row of the first object with the same surface, or -1"""
    outlier_scores: np.ndarray
    label_next: list[int]
    """Rows, the most useful first"""


def explore(
    sources: Sources | Index,
    output: str | Path | None = None,
    *,
    table: str | Path | None = None,
    model: EncoderUser | str | Path | None = None,
    up: UpAxis | None = None,
    aligned: bool | None = None,
    size: bool | None = None,
    columns: Columns | None = None,
    device: str | None = None,
    overwrite: bool = False,
) -> Exploration:
    """Map files or an index, and write any `output`, an .html page, with a .csv table of the same name.

    Args:
        table: A CSV or XLSX file about the objects, by whose columns the map can be coloured. Its column "label"
            holds the labels given so far.
        model, up, aligned, size, columns, device: As in `embed`.
    """
    named = [] if isinstance(sources, Index) else as_paths(sources)
    table = None if table is None else Path(table).expanduser()
    inputs = [*named, *filter(None, [table])]
    page = None if output is None else check_output(output, (".html",), inputs, overwrite)
    listing = None if page is None else check_output(page.with_suffix(".csv"), (".csv",), inputs, overwrite)
    if table is not None and not table.is_file():
        raise InputError(f"There is no table {table}. Give a .csv or .xlsx file.")
    if isinstance(sources, Index) or (
        len(named) == 1 and named[0].suffix.lower() == ".npz" and is_table_of_ours(named[0])
    ):
        index = sources if isinstance(sources, Index) else Index.read(named[0])
        if model is not None or columns is not None or device is not None:
            raise InputError("An index is embedded already. Leave the model, the columns and the device out.")
        check_same_options(index, "The index", up=up, aligned=aligned, size=size)
    else:
        index = embed(named, model, up=up, aligned=aligned, size=size, columns=columns, device=device, besides=table)
    files = [Path(location or path) for path, location in zip(index.paths, index.locations, strict=True)]
    facts = _read_facts(table, files) if table else {}
    labels = next((facts.pop(name) for name in list(facts) if name.casefold() == "label"), [""] * len(files))

    embeddings = torch.tensor(index.embeddings)
    vectors, shapes = F.normalize(embeddings), F.normalize(embeddings[:, :-SIZE_WIDTH] if index.size else embeddings)
    centered, rows = collection.center(vectors), np.arange(len(files))
    sizes = F.normalize(embeddings[:, -SIZE_WIDTH:]) if index.size else None
    originals = collection.find_duplicates(index.outlines, shapes, index.digests, sizes)
    result = Exploration(
        index,
        collection.lay_out(centered),
        collection.find_groups(centered),
        np.where(originals == rows, -1, originals),
        collection.score_outliers(vectors, originals),
        collection.choose_to_label(centered, originals, [row for row, label in enumerate(labels) if label]),
    )
    if page is not None and listing is not None:
        names = _shorten(files)
        text = render_map(
            result,
            names,
            {"folder": [name.rpartition("/")[0] for name in names]} | facts,
            labels,
            collection.find_others(vectors, _SHOWN_NEIGHBORS),
            key=hashlib.sha256(os.fsencode(os.path.commonpath(files))).hexdigest()[:16],
        )
        with writing(page, overwrite) as partial_page, writing(listing, overwrite) as partial_listing:
            partial_page.write_text(text, encoding="utf-8")
            stream_csv(partial_listing, _tabulate(result))
    return result


def _read_facts(path: Path, files: list[Path]) -> dict[str, list[str]]:
    table = read_spreadsheet(path, files)
    if gaps := table.describe_gaps(files):
        warnings.warn(gaps, stacklevel=3)
    return {name: table.get_column(name, "--table") for name in table.header if name}


def _shorten(files: list[Path]) -> list[str]:
    """Name the files from the folder that they share."""
    top = os.path.commonpath([path.absolute().parent for path in files])
    return [printable(path.absolute().relative_to(top).as_posix()) for path in files]


def _tabulate(result: Exploration) -> list[list[object]]:
    paths, ranks = result.index.paths, {row: rank for rank, row in enumerate(result.label_next, 1)}
    rows: list[list[object]] = [["path", "x", "y", "group", "duplicate_of", "outlier_score", "label_next"]]
    for row, (path, (x, y), original) in enumerate(
        zip(paths, result.places.tolist(), result.duplicate_of, strict=True)
    ):
        twin, score = paths[original] if original >= 0 else "", float(result.outlier_scores[row])
        rows.append([path, round(x, 5), round(y, 5), result.groups[row], twin, round(score, 4), ranks.get(row, "")])
    return rows
