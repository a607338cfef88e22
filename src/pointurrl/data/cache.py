"""Datasets converted once into flat arrays, which training maps into memory."""

import hashlib
import json
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from filelock import FileLock
from tqdm.auto import tqdm

from pointurrl.errors import InputError
from pointurrl.io import cache_root

# Raise this when the files' layout, or what a reader makes of a source, changes.
FORMAT_VERSION = 1
# Below this many bytes of source, starting worker processes takes longer than they save.
_PARALLEL_BYTES = 2**28


class Cloud(NamedTuple):
    points: np.ndarray
    """(N, 3 + features)"""
    label: int = 0
    point_labels: np.ndarray | None = None
    """(N,)"""


@dataclass(frozen=True)
class Source:
    """Files that are read together, and how: `read` gives their clouds and must be picklable."""

    files: Sequence[Path]
    read: Callable[[], Iterable[Cloud]]


class CloudStore:
    """The clouds of one cache entry. It pickles as its path, so that worker processes map the files themselves."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        index = json.loads((folder / "index.json").read_text())
        self.labels = np.array(index["labels"], dtype=np.int64)
        self.sizes = np.array(index["sizes"], dtype=np.int64)
        self._ends = self.sizes.cumsum()
        # Mapped now: the files then outlive their deletion by a job that finds the source changed.
        points, self._point_labels = (
            _mapped(folder / "points.bin", np.float32),
            _mapped(folder / "point_labels.bin", np.int16),
        )
        self._points = points.reshape(self.sizes.sum(), -1) if len(points) else points

    def __reduce__(self) -> tuple[Any, ...]:
        return CloudStore, (self.folder,)

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, index: int) -> Cloud:
        rows = slice(self._ends[index] - self.sizes[index], self._ends[index])
        point_labels = self._point_labels[rows] if len(self._point_labels) else None
        return Cloud(self._points[rows], int(self.labels[index]), point_labels)

    def count_point_labels(self, indices: np.ndarray, num_classes: int) -> list[int]:
        labels = (self[index].point_labels for index in indices)
        counts = [np.bincount(some, minlength=num_classes) for some in labels if some is not None]
        return np.sum(counts, axis=0).tolist()


def _mapped(path: Path, dtype: type) -> np.ndarray:
    return np.asarray(np.memmap(path, dtype, "r")) if path.stat().st_size else np.empty(0, dtype)


def cached(name: str, settings: dict[str, Any], sources: Sequence[Source]) -> CloudStore:
    """The clouds of `sources`, converted now unless the cache has them from the same files and `settings`."""
    family = f"{name}-{_digest([FORMAT_VERSION, settings])}"
    try:
        stamps = [(str(file), stat.st_size, stat.st_mtime_ns) for file, stat in _stats(sources)]
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}. Restore the file or take it off its list.") from error
    root = cache_root() / "datasets"
    folder = root / f"{family}-{_digest(stamps)}"
    if not _is_whole(folder):
        try:
            root.mkdir(parents=True, exist_ok=True)
            with FileLock(root / f"{family}.lock"):
                if not _is_whole(folder):  # Else another job built it while this one waited.
                    _convert(name, sources, root / f"{family}.partial", folder, sum(stamp[1] for stamp in stamps))
                    for outdated in set(root.glob(f"{family}-*")) - {folder}:
                        shutil.rmtree(outdated, ignore_errors=True)
        except OSError as error:
            raise InputError(
                f"Cannot write to {root}: {error.strerror}. Set POINTURRL_CACHE to another folder."
            ) from error
    return CloudStore(folder)


def _stats(sources: Sequence[Source]) -> Iterator[tuple[Path, Any]]:
    return ((file, file.stat()) for source in sources for file in source.files)


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:12]


def _is_whole(folder: Path) -> bool:
    try:
        lengths = json.loads((folder / "index.json").read_text())["bytes"]
        return all((folder / name).stat().st_size == length for name, length in lengths.items())
    except (OSError, ValueError):
        return False


def _read_all(source: Source) -> list[Cloud]:
    return list(source.read())


def _convert(name: str, sources: Sequence[Source], partial: Path, folder: Path, source_bytes: int) -> None:
    """Stream the clouds into `partial`, which becomes `folder` when complete."""
    groups: Iterable[list[Cloud]] = map(_read_all, sources)
    if source_bytes > _PARALLEL_BYTES:
        from joblib import Parallel, delayed

        groups = Parallel(n_jobs=-1, return_as="generator")(delayed(_read_all)(source) for source in sources)
    partial.mkdir(exist_ok=True)
    labels, sizes = [], []
    with ExitStack() as stack:
        stack.callback(shutil.rmtree, partial, ignore_errors=True)
        progress = stack.enter_context(tqdm(groups, f"Preparing {name}", len(sources), leave=False, mininterval=1))
        with (partial / "points.bin").open("wb") as points, (partial / "point_labels.bin").open("wb") as point_labels:
            for cloud in chain.from_iterable(progress):
                points.write(cloud.points.astype(np.float32).tobytes())
                if cloud.point_labels is not None:
                    point_labels.write(cloud.point_labels.astype(np.int16).tobytes())
                labels.append(int(cloud.label))
                sizes.append(len(cloud.points))
        lengths = {file.name: file.stat().st_size for file in partial.glob("*.bin")}
        (partial / "index.json").write_text(json.dumps({"labels": labels, "sizes": sizes, "bytes": lengths}))
        shutil.rmtree(folder, ignore_errors=True)
        partial.rename(folder)
