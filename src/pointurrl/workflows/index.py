"""Files' embeddings, stored and searched."""

import hashlib
import json
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from pointurrl.checkpoints.loading import BUNDLED, as_model, source_files
from pointurrl.errors import InputError, reading, require_positive
from pointurrl.io.outputs import MARK, check_output, writing
from pointurrl.io.points import Sources
from pointurrl.models import PointModel
from pointurrl.models.base import EmbedPrecision
from pointurrl.models.inputs import Inputs, Placed, is_single
from pointurrl.transforms import UpAxis
from pointurrl.transforms.pose import axis_turns, check_same_poses
from pointurrl.workflows.outlines import outline, same_surface
from pointurrl.workflows.stream import Outcome, list_inputs, readable

FORMAT_VERSION = 1
"""Of embedding files"""
# The nearest embeddings, whose outlines are compared with the query.
_CANDIDATES = 64


class Match(NamedTuple):
    path: str
    similarity: float
    """The cosine of the two embeddings"""
    is_same_surface: bool = False
    """Whether the query fits the file's points as another sample of them would"""


@dataclass(frozen=True)
class Index:
    embeddings: np.ndarray = field(repr=False)
    """(B, D), float32"""
    outlines: np.ndarray = field(repr=False)
    """(B, 256, 3), float16: a few points of each file, in the model's frame"""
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
            return cls(stored["embeddings"], stored["outlines"], stored["paths"].tolist(), *described)


def _fingerprint(model: PointModel) -> str:
    """The same for two models if they embed alike."""
    # Stored indexes hold it, so no key may join these. The weights tell the kinds of positions apart.
    settings = {key: value for key, value in model.encoder.settings.items() if key != "positions"}
    shape = [asdict(model.preprocessing) | {"up_axis": None}, settings | {"drop_path": None}]
    digest = hashlib.sha256(json.dumps(shape, sort_keys=True).encode())
    for _, tensor in sorted(model.encoder.state_dict().items()):
        digest.update(tensor.cpu().numpy().tobytes())
    return digest.hexdigest()[:16]


def _mapped(file: IO[bytes], dtype: type) -> np.ndarray:
    file.flush()
    return np.asarray(np.memmap(file, dtype, "c"))


def embed(
    sources: Sources,
    model: PointModel | str | Path = BUNDLED,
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
    with ExitStack() as stack:
        partial = stack.enter_context(writing(path)) if path else None
        # The results wait on disk, so that memory does not grow with their number.
        vectors, outlines = (stack.enter_context(tempfile.TemporaryFile(dir=path and path.parent)) for _ in range(2))

        def inputs() -> Iterator[Placed]:
            for _, placed in readable(network, files, up, outcome, "Embedding"):
                outlines.write(outline(placed).tobytes())
                yield placed

        for batch in network.embed_batches(inputs(), batch_size=batch_size, precision=precision):
            vectors.write(batch.tobytes())
        described: dict[str, Any] = {
            "embeddings": _mapped(vectors, np.float32).reshape(len(outcome.done), -1),
            "outlines": _mapped(outlines, np.float16).reshape(len(outcome.done), -1, 3),
            "paths": list(map(str, outcome.done)),
            "model": "" if isinstance(model, PointModel) else str(next(iter(source_files(model)), model)),
            "fingerprint": _fingerprint(network),
            "up": up or network.preprocessing.up_axis,
        }
        if partial:
            with partial.open("wb") as file:
                np.savez(file, **{MARK: True}, format_version=FORMAT_VERSION, **described)
    return Index(**described, failures=outcome.failures)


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

    They are ranked by the cosine of the embeddings, but one that has the query's own surface comes first.
    The model and the up axis are by default those of the index. With "any", each file meets the query's best turn.
    """
    require_positive(top=top)
    stored = index if isinstance(index, Index) else Index.read(index)
    check_same_poses(up or stored.up, stored.up, "The index was made", "embed")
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
    turns = axis_turns() if stored.up == "any" else np.eye(3)[None]
    for placed in network.place_all(query, up or stored.up):
        frame = placed.frame
        vectors = network.embed(replace(placed, frame=replace(frame, rotation=frame.rotation @ one)) for one in turns)
        by_turn = stored.embeddings @ (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).T
        cosines = by_turn.max(axis=1) / lengths
        rows = (-cosines).argsort(kind="stable")[: max(top, _CANDIDATES)].tolist()
        nearest = rows[:_CANDIDATES]
        outlines = stored.outlines[nearest] @ turns[by_turn[nearest].argmax(axis=1)].mT
        if (same := same_surface(placed, outlines)) is not None:
            rows.insert(0, rows.pop(same))
        is_same = [same is not None, *[False] * (top - 1)]
        results.append(
            [Match(stored.paths[row], float(cosines[row]), flag) for row, flag in zip(rows, is_same, strict=False)]
        )
    return results[0] if is_single(query) else results
