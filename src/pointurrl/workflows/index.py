"""Files' embeddings, stored and searched."""

import hashlib
import json
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pointurrl.checkpoints.loading import as_model, source_files
from pointurrl.errors import InputError, reading, require_positive
from pointurrl.io.outputs import MARK, check_output, writing
from pointurrl.models import PointModel
from pointurrl.models.base import EmbedPrecision
from pointurrl.models.inputs import Inputs, is_single
from pointurrl.transforms import UpAxis
from pointurrl.workflows.stream import Outcome, Sources, list_inputs, readable

FORMAT_VERSION = 1
"""Of embedding files"""


class Match(NamedTuple):
    path: str
    similarity: float
    """The cosine of the two embeddings"""


@dataclass(frozen=True)
class Index:
    embeddings: np.ndarray = field(repr=False)
    """(B, D), float32"""
    paths: Sequence[str] = field(repr=False)
    model: str
    """Where the model was loaded from; empty for one that was given as an object"""
    fingerprint: str
    """Of its encoder and preprocessing"""
    up: UpAxis
    failures: Mapping[Path, str] = field(default_factory=dict)
    """Why a file has no embedding. It is not stored"""

    @classmethod
    def read(cls, path: str | Path) -> "Index":
        path = Path(path).expanduser()
        if not path.is_file():
            raise InputError(f"There is no index {path}. Make one with: pointurrl embed FOLDER --output {path}")
        with reading(path, "embeddings"), np.lib.npyio.NpzFile(path.open("rb"), own_fid=True) as stored:
            if "format_version" not in stored or "embeddings" not in stored:
                raise InputError(f"{path} is not an index of embeddings. Make one with pointurrl embed.")
            if (version := int(stored["format_version"])) > FORMAT_VERSION:
                raise InputError(
                    f"{path} has format {version}, and this release reads {FORMAT_VERSION}. Upgrade pointurrl."
                )
            described: list[Any] = [str(stored[key]) for key in ("model", "fingerprint", "up")]
            return cls(stored["embeddings"], stored["paths"].tolist(), *described)


def _fingerprint(model: PointModel) -> str:
    """The same for two models if they embed alike."""
    shape = [asdict(model.preprocessing) | {"up_axis": None}, model.encoder.settings | {"drop_path": None}]
    digest = hashlib.sha256(json.dumps(shape, sort_keys=True).encode())
    for _, tensor in sorted(model.encoder.state_dict().items()):
        digest.update(tensor.cpu().numpy().tobytes())
    return digest.hexdigest()[:16]


def embed(
    sources: Sources,
    model: PointModel | str | Path,
    output: str | Path | None = None,
    *,
    up: UpAxis | None = None,
    device: str | None = None,
    batch_size: int = 32,
    precision: EmbedPrecision = "auto",
    overwrite: bool = False,
) -> Index:
    """Embed files and the files in folders. With `output`, the index is also written to that .npz file."""
    files, outcome = list_inputs(sources, output), Outcome()
    path = None if output is None else check_output(output, (".npz",), [*files, *source_files(model)], overwrite)
    network = as_model(model, device)
    # The vectors wait on disk, so that memory does not grow with their number.
    with writing(path) if path else nullcontext() as partial, tempfile.TemporaryFile(dir=path and path.parent) as spool:
        inputs = (placed for _, placed in readable(network, files, up, outcome, "Embedding"))
        for vectors in network.embed_batches(inputs, batch_size=batch_size, precision=precision):
            spool.write(vectors.tobytes())
        spool.flush()
        embeddings = np.asarray(np.memmap(spool, np.float32, "c")).reshape(len(outcome.done), -1)
        described: dict[str, Any] = {
            "paths": list(map(str, outcome.done)),
            "model": "" if isinstance(model, PointModel) else str(next(iter(source_files(model)), model)),
            "fingerprint": _fingerprint(network),
            "up": up or network.preprocessing.up_axis,
        }
        if partial:
            with partial.open("wb") as file:
                np.savez(file, **{MARK: True}, format_version=FORMAT_VERSION, embeddings=embeddings, **described)
    return Index(embeddings, **described, failures=outcome.failures)


def search(
    query: Inputs,
    index: Index | str | Path,
    model: PointModel | str | Path | None = None,
    *,
    top: int = 5,
    up: UpAxis | None = None,
    device: str | None = None,
) -> list[Match] | list[list[Match]]:
    """The `top` files most like a file or cloud, the best first; for several queries, a list of those.

    The model and the up axis are by default those of the index.
    """
    require_positive(top=top)
    stored = index if isinstance(index, Index) else Index.read(index)
    if model is None and not stored.model:
        raise InputError("The index does not say where its model is. Give it with --model.")
    try:
        network = as_model(stored.model if model is None else model, device)
    except InputError as error:
        if model is not None:
            raise
        raise InputError(
            f"The index was made with {stored.model}, which does not open. Give it with --model."
        ) from error
    if _fingerprint(network) != stored.fingerprint:
        raise InputError(
            f"The index was made with another model than this one (then at {stored.model or 'no path'}). "
            "Give that with --model, or embed the files again."
        )
    lengths, results = np.sqrt(np.einsum("ij,ij->i", stored.embeddings, stored.embeddings)), []
    for vector in network.embed(query, up=up or stored.up):
        cosines = stored.embeddings @ vector / (lengths * np.linalg.norm(vector))
        results.append(
            [Match(stored.paths[row], float(cosines[row])) for row in (-cosines).argsort(kind="stable")[:top]]
        )
    return results[0] if is_single(query) else results
