"""Files' embeddings, stored and searched."""

import hashlib
import json
import os
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from pointurrl.checkpoints.loading import BUNDLED, as_embedder, source_files
from pointurrl.errors import InputError, require_positive
from pointurrl.io import PassedOver, PointCloud, read_points
from pointurrl.io.columns import Columns, check_columns
from pointurrl.io.digests import digest_file
from pointurrl.io.listing import Sources
from pointurrl.io.outputs import check_output, has_content, reporting_write_errors
from pointurrl.io.points import check_unguessed, is_table
from pointurrl.io.progress import show_progress
from pointurrl.models.backbone import EmbedPrecision, EncoderUser
from pointurrl.models.inputs import Inputs, NormalizedCloud, is_single
from pointurrl.nn import PointEncoder
from pointurrl.rebuilding import TARGET, describe
from pointurrl.transforms import UpAxis
from pointurrl.transforms.pose import check_same_poses, list_axis_rotations
from pointurrl.workflows.index_file import Index, locate_file
from pointurrl.workflows.outlines import find_same_surface, sample_outline
from pointurrl.workflows.stream import Outcome, list_inputs, normalize_files

# The nearest embeddings, whose outlines are compared with the query.
_CANDIDATES = 64


class Match(NamedTuple):
    path: str
    similarity: float
    """The cosine of the two embeddings"""
    is_same_surface: bool = False
    """Whether the query fits the file's points as another sample of them would"""


def _fingerprint(model: EncoderUser) -> str:
    """Digest a model, so that two which embed alike give the same."""
    # Stored indexes hold it, so no key may join these. The weights tell the kinds of positions apart.
    settings = {key: value for key, value in describe(model.encoder).items() if key not in ("positions", "init")}
    if type(model.encoder) is PointEncoder:
        settings = {key: value for key, value in settings.items() if key != TARGET}
        settings["class_token"] = model.encoder.class_token is not None
    steps = {key: getattr(model.preprocessing, key) for key in ("num_points", "normalize", "sampling", "block_size")}
    shape = [steps | {"up_axis": None}, settings | {"drop_path": None}]
    digest = hashlib.sha256(json.dumps(shape, sort_keys=True).encode())
    for _, tensor in sorted(model.encoder.state_dict().items()):
        digest.update(tensor.cpu().numpy().tobytes())
    return digest.hexdigest()[:16]


def _mapped(file: IO[bytes], dtype: type) -> np.ndarray:
    file.flush()
    return np.asarray(np.memmap(file, dtype, "c"))


def _load_model_of(
    index: Index, model: EncoderUser | str | Path | None, device: str | None, remedy: str
) -> EncoderUser:
    """Load the model that made an index, from `model` or from where the index says, and refuse any other."""
    if model is None and not index.model:
        raise InputError("The index does not say where its model is. Give it with --model.")
    try:
        network = as_embedder(index.model if model is None else model, device)
    except InputError as error:
        if model is not None:
            raise
        raise InputError(
            f"The index was made with {index.model}, which does not open. Give it with --model."
        ) from error
    if _fingerprint(network) != index.fingerprint:
        raise InputError(
            f"The index was made with another model than this one (then at {index.model or 'no path'}). "
            f"Give that with --model, or {remedy}."
        )
    return network


def _digest(path: Path, columns: Columns | None) -> str:
    """Give all that a file's embedding depends on, within one index. It is empty for a file that does not open."""
    try:
        return f"{digest_file(path)} {','.join(map(str, columns if columns and is_table(path) else ()))}".strip()
    except OSError:
        return ""


def _select_changed(files: Sequence[Path], index: Index, columns: Columns | None, outcome: Outcome) -> list[Path]:
    """List the files that the index lacks, or has with other content. The rest count as done."""
    known, changed = dict(zip(index.locations, index.digests, strict=True)), []
    for path in show_progress(files, "Comparing", "file"):
        if (digest := known.get(locate_file(path))) and path.is_file() and digest == _digest(path, columns):
            outcome.done.append(path)
            outcome.passed_over.files[path] = "that the index has already"
        else:
            changed.append(path)
    return changed


def embed(
    sources: Sources,
    model: EncoderUser | str | Path | None = None,
    output: str | Path | None = None,
    *,
    up: UpAxis | None = None,
    columns: Columns | None = None,
    device: str | None = None,
    batch_size: int = 32,
    precision: EmbedPrecision = "auto",
    overwrite: bool = False,
) -> Index:
    """Embed files and the files in folders, and write the index to any `output`, an .npz file.

    An index that is there already keeps its files, and gets the new and changed ones. With `overwrite` it starts anew.

    Args:
        model, up: By default those of that index, and else the bundled model with its own up axis.
    """
    columns, outcome = check_columns(columns), Outcome()
    listed = list_inputs(sources, output, columns, outcome)
    locations = {path: locate_file(path) for path in listed}
    files = list({locations[path]: path for path in listed}.values())
    outcome.passed_over.files |= dict.fromkeys(set(listed) - set(files), "named twice")
    used = [] if model is None else source_files(model)
    path = None if output is None else check_output(output, (".npz",), [*files, *used], overwrite)
    if path is None or overwrite or not has_content(path):
        earlier, network = None, as_embedder(model := BUNDLED if model is None else model, device)
    else:
        outcome.passed_over.files.pop(path, None)
        earlier = Index.read(path, to_extend=True)
        network = _load_model_of(earlier, model, device, f"choose another output than {path}, or add --overwrite")
        if (up := up or earlier.up) != earlier.up:
            raise InputError(f"{path} has the up axis {earlier.up!r}, not {up!r}. Choose another, or add --overwrite.")
        files = _select_changed(files, earlier, columns, outcome)
    settings: dict[str, Any] = {
        "model": "" if isinstance(model, EncoderUser | None) else str(next(iter(used), model)),
        "fingerprint": _fingerprint(network),
        "up": up or network.preprocessing.up_axis,
        "columns": columns,
    }

    def check(cloud: PointCloud) -> None:
        check_unguessed(cloud, earlier.columns if earlier else None, "the index was made")

    stream = (normalized for _, normalized in normalize_files(network, files, up, columns, outcome, "Embedding", check))
    first = len(outcome.done)
    arrays = _embed_to_disk(network, stream, path, batch_size, precision)
    if added := outcome.done[first:]:
        described = list(map(str, added)), [locations[one] for one in added], [_digest(one, columns) for one in added]
        index = Index(*arrays, *described, **settings)
        if path is not None:
            # Read again, since another command may have added to it meanwhile.
            if not overwrite and has_content(path):
                latest = Index.read(path, to_extend=True)
                _load_model_of(latest, network, None, f"choose another output than {path}")
                index = latest.extend(index)
            index.write(path)
    else:
        assert earlier is not None
        index = earlier
    return replace(index, failures=outcome.failures, passed_over=outcome.passed_over, num_embedded=len(added))


def _embed_to_disk(
    model: EncoderUser,
    inputs: Iterator[NormalizedCloud],
    output: Path | None,
    batch_size: int,
    precision: EmbedPrecision,
) -> tuple[np.ndarray, np.ndarray]:
    """Give the embeddings and outlines of `inputs`. They wait beside `output`, so that memory does not grow."""
    with reporting_write_errors(output or Path(tempfile.gettempdir(), "embeddings")) as folder:
        vectors, outlines = (tempfile.TemporaryFile(dir=folder) for _ in range(2))  # noqa: SIM115

    def note_outlines() -> Iterator[NormalizedCloud]:
        for normalized in inputs:
            outlines.write(sample_outline(normalized).tobytes())
            yield normalized

    with vectors, outlines:
        count = 0
        for batch in model.embed_batches(note_outlines(), batch_size=batch_size, precision=precision):
            vectors.write(batch.tobytes())
            count += len(batch)
        if count == 0:
            return np.empty(0), np.empty(0)
        return _mapped(vectors, np.float32).reshape(count, -1), _mapped(outlines, np.float16).reshape(count, -1, 3)


def search(
    query: Inputs,
    index: Index | str | Path,
    model: EncoderUser | str | Path | None = None,
    *,
    top: int = 5,
    up: UpAxis | None = None,
    columns: Columns | None = None,
    device: str | None = None,
    passed_over: PassedOver | None = None,
) -> list[Match] | list[list[Match]]:
    """Find the `top` files most like a file or cloud, the best first; for several queries, a list of those.

    They are ranked by the cosine of the embeddings, but one that has the query's own surface comes first.
    The model and the up axis are by default those of the index. With "any", each file is scored against the query's
    24 rotations, and keeps its best score.

    Args:
        passed_over: Gets the count of the queries' points that were left out.
    """
    require_positive(top=top)
    stored = index if isinstance(index, Index) else Index.read(index)
    check_same_poses(up or stored.up, stored.up, "The index was made", "embed")
    network, passed_over = _load_model_of(stored, model, device, "embed the files again"), passed_over or PassedOver()

    def read(item: Any) -> Any:
        if isinstance(item, str | os.PathLike):
            item = read_points(item, columns=columns)
        elif columns is not None:
            raise InputError("columns are those of a file. Give an array with x, y and z first, and leave them out.")
        if isinstance(item, PointCloud):
            check_unguessed(item, stored.columns, "the index was made")
            passed_over.count_points(item.dropped)
        return item

    queries: Any = [query] if is_single(query) else query
    lengths, results = np.sqrt(np.einsum("ij,ij->i", stored.embeddings, stored.embeddings)), []
    turns = list_axis_rotations() if stored.up == "any" else np.eye(3)[None]
    for normalized in network.normalize_each(map(read, queries), up or stored.up):
        passed_over.count_points(normalized.count_strays())
        frame = normalized.frame
        vectors = network.embed(
            replace(normalized, frame=replace(frame, rotation=frame.rotation @ one)) for one in turns
        )
        by_turn = stored.embeddings @ (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).T
        cosines = by_turn.max(axis=1) / lengths
        rows = (-cosines).argsort(kind="stable")[: max(top, _CANDIDATES)].tolist()
        nearest = rows[:_CANDIDATES]
        outlines = stored.outlines[nearest] @ turns[by_turn[nearest].argmax(axis=1)].mT
        if (same := find_same_surface(normalized, outlines)) is not None:
            rows.insert(0, rows.pop(same))
        is_same = [same is not None, *[False] * (top - 1)]
        results.append(
            [Match(stored.paths[row], float(cosines[row]), flag) for row, flag in zip(rows, is_same, strict=False)]
        )
    return results[0] if is_single(query) else results
