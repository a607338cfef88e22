"""Finding the files of an index that are most like a query."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F

from pointurrl.errors import InputError, require_positive
from pointurrl.io import PassedOver, PointCloud, find_point_files, read_points
from pointurrl.io.columns import Columns
from pointurrl.io.outputs import check_output, writing
from pointurrl.io.points import check_unguessed
from pointurrl.io.results import MARK
from pointurrl.io.text import printable, stream_csv
from pointurrl.models.backbone import EncoderUser
from pointurrl.models.inputs import Inputs, NormalizedCloud, is_single
from pointurrl.transforms import UpAxis
from pointurrl.transforms.pose import check_same_poses, list_axis_rotations
from pointurrl.workflows.index import check_same_options, load_model_of
from pointurrl.workflows.index_file import Index
from pointurrl.workflows.outlines import find_same_surface, sample_outline

# The nearest embeddings, whose outlines are compared with the query. In any pose each comparison takes longer.
_CANDIDATES, _CANDIDATES_IN_ANY_POSE = 64, 5
_SAMPLED_FILES, _LEAST_CLOSE = 200, 0.35


class _Fields(NamedTuple):
    path: str
    similarity: float
    """The cosine of the two embeddings"""
    is_same_surface: bool = False
    """Whether the query fits the file's points as another sample of them would"""


class Match(_Fields):
    """A file that `search` found. It unpacks into its path, its similarity and whether it is the same surface."""

    is_close = True
    """Whether it is about as near to the query as the index's own files are to their nearest"""

    def describe(self) -> str:
        note = "  (the same surface)" if self.is_same_surface else "" if self.is_close else "  (not close)"
        return f"{self.similarity:.4f}  {printable(self.path)}{note}"


class _Result(NamedTuple):
    query: str
    outline: np.ndarray
    rows: list[int]
    matches: list[Match]


def search(
    query: Inputs,
    index: Index | str | Path,
    model: EncoderUser | str | Path | None = None,
    *,
    top: int = 5,
    output: str | Path | None = None,
    up: UpAxis | None = None,
    aligned: bool | None = None,
    size: bool | None = None,
    columns: Columns | None = None,
    device: str | None = None,
    overwrite: bool = False,
    passed_over: PassedOver | None = None,
) -> list[Match] | list[list[Match]]:
    """Find the `top` files most like a file or cloud, the best first; for several queries or a folder, a list of those.

    They are ranked by the cosine of the embeddings, but one that has the query's own surface comes first.
    The model, `aligned` and `size` are those of the index, and by default so is the up axis.

    Args:
        output: A .csv table or an .html page of pictures to write as well.
        passed_over: Gets the count of the queries' points that were left out.
    """
    require_positive(top=top)
    passed_over = passed_over or PassedOver()
    if isinstance(query, str | os.PathLike) and Path(query).expanduser().is_dir():
        query = find_point_files(query, passed_over)
    queries: list[Any] = [query] if is_single(query) else list(query)  # type: ignore[arg-type]
    inputs = [Path(item) for item in (*queries, index) if isinstance(item, str | os.PathLike)]
    path = None if output is None else check_output(output, (".csv", ".html"), inputs, overwrite)
    stored = index if isinstance(index, Index) else Index.read(index)
    check_same_options(stored, "The index", aligned=aligned, size=size)
    network = load_model_of(stored, model, device, "embed the files again")
    up = None if stored.up == "any" and network.encoder.is_invariant else up  # No axis changes the matches then.
    check_same_poses(up or stored.up, stored.up, "The index was made", "embed")

    def read(item: Any) -> Any:
        if isinstance(item, str | os.PathLike):
            item = read_points(item, columns=columns)
        elif columns is not None:
            raise InputError("columns are those of a file. Give an array with x, y and z first, and leave them out.")
        if isinstance(item, PointCloud):
            check_unguessed(item, stored.columns, "the index was made")
            passed_over.count_points(item.dropped)
        return item

    vectors, results = F.normalize(torch.tensor(stored.embeddings)).numpy(), []
    least = _find_least_close(vectors)
    for normalized in network.normalize_each(map(read, queries), up or stored.up):
        passed_over.count_points(normalized.count_strays())
        results.append(_match(normalized, stored, vectors, network, top, least))
    if path is not None:
        with writing(path, overwrite) as partial:
            if path.suffix.lower() == ".csv":
                stream_csv(partial, _tabulate(results))
            else:
                partial.write_text(_render(results, stored), encoding="utf-8")
    return results[0].matches if is_single(query) else [result.matches for result in results]


def _find_least_close(vectors: np.ndarray) -> float:
    """Find the cosine below which a match is not close: 95% of the index's own files have a nearer one."""
    if len(vectors) < 2:
        return _LEAST_CLOSE
    cosines = vectors[:: 1 + len(vectors) // _SAMPLED_FILES] @ vectors.T
    # Copies say nothing of how far similar objects lie apart.
    nearest = np.where(cosines > 0.999, -1, cosines).max(axis=1)
    return max(_LEAST_CLOSE, float(np.quantile(nearest, 0.05)))


def _match(
    query: NormalizedCloud, index: Index, vectors: np.ndarray, model: EncoderUser, top: int, least: float
) -> _Result:
    # Principal axes may come out swapped or reversed, so each file keeps its best score against the query's 24 turns.
    turns = list_axis_rotations() if index.up == "any" and not model.encoder.is_invariant else np.eye(3)[None]
    turned = (replace(query, frame=replace(query.frame, rotation=query.frame.rotation @ one)) for one in turns)
    embeddings = model.embed(turned, up=index.up, aligned=index.aligned, size=index.size)
    by_turn = vectors @ (embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True)).T
    cosines, outline = by_turn.max(axis=1), sample_outline(query, index.outlines.shape[1])
    rows = (-cosines).argsort(kind="stable")[: max(top, _CANDIDATES)].tolist()
    if model.encoder.is_invariant:
        from pointurrl.workflows.duplicates import LEAST_COSINE, Surface

        surface, candidates = (
            Surface(outline),
            [row for row in rows[:_CANDIDATES_IN_ANY_POSE] if cosines[row] > LEAST_COSINE],
        )
        same = next((at for at, row in enumerate(candidates) if surface.is_same_as(Surface(index.outlines[row]))), None)
    else:
        nearest = rows[:_CANDIDATES]
        same = find_same_surface(query, index.outlines[nearest] @ turns[by_turn[nearest].argmax(axis=1)].mT)
    if same is not None:
        rows.insert(0, rows.pop(same))
    matches = [
        Match(index.paths[row], float(cosines[row]), at == 0 and same is not None) for at, row in enumerate(rows[:top])
    ]
    for match in matches:
        match.is_close = match.is_same_surface or match.similarity >= least
    return _Result(query.name, outline, rows[:top], matches)


def _tabulate(results: Sequence[_Result]) -> Iterator[list[object]]:
    yield ["query", "rank", "path", "similarity", "is_same_surface", "is_close"]
    for result in results:
        for rank, one in enumerate(result.matches, 1):
            yield [result.query, rank, one.path, round(one.similarity, 4), int(one.is_same_surface), int(one.is_close)]


def _render(results: Sequence[_Result], index: Index) -> str:
    from pointurrl.plots import thumbnails
    from pointurrl.plots.templates import TEMPLATES

    rows = (
        thumbnails([one.outline, *index.outlines[one.rows]], [printable(one.query), *map(Match.describe, one.matches)])
        for one in results
    )
    return TEMPLATES.get_template("matches.html").render(mark=MARK, rows=rows)
