"""Files' embeddings, stored in an index."""

import hashlib
import json
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from pointurrl.checkpoints.loading import as_embedder, make_portable, source_files
from pointurrl.errors import InputError
from pointurrl.io import PointCloud
from pointurrl.io.columns import Columns, check_columns
from pointurrl.io.digests import digest_file
from pointurrl.io.listing import Sources
from pointurrl.io.outputs import check_output, has_content, reporting_write_errors
from pointurrl.io.points import check_unguessed, is_table
from pointurrl.io.progress import show_progress
from pointurrl.models.backbone import EmbedPrecision, EncoderUser
from pointurrl.models.inputs import Inputs, NormalizedCloud
from pointurrl.nn import PointEncoder
from pointurrl.rebuilding import TARGET, describe
from pointurrl.transforms import UpAxis
from pointurrl.workflows.index_file import Index, locate_file
from pointurrl.workflows.outlines import OUTLINE_POINTS, sample_outline
from pointurrl.workflows.stream import Outcome, list_inputs, normalize_files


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


def load_model_of(index: Index, model: EncoderUser | str | Path | None, device: str | None, remedy: str) -> EncoderUser:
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


def check_same_options(index: Index, name: object, **options: object) -> None:
    for key, value in options.items():
        if value is not None and value != getattr(index, key):
            raise InputError(
                f"{name} was made with {key}={getattr(index, key)}, not {value}. Leave that out, or embed the files "
                "anew with it."
            )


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
    aligned: bool | None = None,
    size: bool | None = None,
    columns: Columns | None = None,
    device: str | None = None,
    batch_size: int = 32,
    precision: EmbedPrecision = "auto",
    overwrite: bool = False,
    besides: Path | None = None,
) -> Index:
    """Embed files and the files in folders, and write the index to any `output`, an .npz file.

    An index that is there already keeps its files, and gets the new and changed ones. With `overwrite` it starts anew.

    Args:
        model: By default that of that index, and else the bundled one.
        up, aligned, size: As in a model's `embed`. By default those of that index.
        besides: A table that may lie among the files, and is none of them.
    """
    columns, outcome = check_columns(columns), Outcome()
    listed = list_inputs(sources, output, columns, outcome)
    locations = {path: locate_file(path) for path in listed}
    listed = [path for path in listed if besides is None or locations[path] != locate_file(besides)]
    files = list({locations[path]: path for path in listed}.values())
    outcome.passed_over.files |= dict.fromkeys(set(listed) - set(files), "named twice")
    used = [] if model is None else source_files(model)
    path = None if output is None else check_output(output, (".npz",), [*files, *used], overwrite)
    if path is None or overwrite or not has_content(path):
        earlier, network = None, as_embedder(model := "default" if model is None else model, device)
    else:
        outcome.passed_over.files.pop(path, None)
        earlier = Index.read(path, to_extend=True)
        network = load_model_of(earlier, model, device, f"choose another output than {path}, or add --overwrite")
        if (up := network.preprocessing_for(up or earlier.up).up_axis) != earlier.up:
            raise InputError(f"{path} has the up axis {earlier.up!r}, not {up!r}. Choose another, or add --overwrite.")
        check_same_options(earlier, path, aligned=aligned, size=size)
        aligned, size = earlier.aligned, earlier.size
        files = _select_changed(files, earlier, columns, outcome)
    steps = network.preprocessing_for(up, aligned)
    settings: dict[str, Any] = {
        "model": "" if isinstance(model, EncoderUser | None) else str(next(iter(used), make_portable(model))),
        "fingerprint": _fingerprint(network),
        "up": steps.up_axis,
        "aligned": steps.aligned,
        "size": bool(size),
        "columns": columns,
    }

    def check(cloud: PointCloud) -> None:
        check_unguessed(cloud, earlier.columns if earlier else None, "the index was made")

    stream = (normalized for _, normalized in normalize_files(network, files, up, columns, outcome, "Embedding", check))
    first = len(outcome.done)
    options: dict[str, Any] = {key: settings[key] for key in ("up", "aligned", "size")} | {
        "batch_size": batch_size,
        "precision": precision,
    }
    outline_size = OUTLINE_POINTS if earlier is None else earlier.outlines.shape[1]
    arrays = _embed_to_disk(partial(network.embed_batches, **options), stream, path, outline_size)
    if added := outcome.done[first:]:
        described = list(map(str, added)), [locations[one] for one in added], [_digest(one, columns) for one in added]
        index = Index(*arrays, *described, **settings)
        if path is not None:
            # Read again, since another command may have added to it meanwhile.
            if not overwrite and has_content(path):
                latest = Index.read(path, to_extend=True)
                load_model_of(latest, network, None, f"choose another output than {path}")
                check_same_options(latest, path, up=index.up, aligned=index.aligned, size=index.size)
                index = latest.extend(index)
            index.write(path)
    else:
        assert earlier is not None
        index = earlier
    return replace(index, failures=outcome.failures, passed_over=outcome.passed_over, num_embedded=len(added))


def _embed_to_disk(
    embed_batches: Callable[[Inputs], Iterator[np.ndarray]],
    inputs: Iterator[NormalizedCloud],
    output: Path | None,
    outline_size: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Give the embeddings and outlines of `inputs`. They wait beside `output`, so that memory does not grow."""
    with reporting_write_errors(output or Path(tempfile.gettempdir(), "embeddings")) as folder:
        vectors, outlines = (tempfile.TemporaryFile(dir=folder) for _ in range(2))  # noqa: SIM115

    def note_outlines() -> Iterator[NormalizedCloud]:
        for normalized in inputs:
            outlines.write(sample_outline(normalized, outline_size).tobytes())
            yield normalized

    with vectors, outlines:
        count = 0
        for batch in embed_batches(note_outlines()):
            vectors.write(batch.tobytes())
            count += len(batch)
        if count == 0:
            return np.empty(0), np.empty(0)
        return _mapped(vectors, np.float32).reshape(count, -1), _mapped(outlines, np.float16).reshape(count, -1, 3)
