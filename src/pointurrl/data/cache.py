"""Datasets converted once into flat arrays, which training maps into memory."""

import hashlib
import json
import shutil
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from filelock import FileLock

from pointurrl.errors import InputError, MissingExtraError
from pointurrl.io import cache_root
from pointurrl.io.progress import show_progress

# Raise this when the files' layout, or what a reader makes of a source, changes.
FORMAT_VERSION = 3
# Below this many bytes of source, starting worker processes takes longer than they save.
_PARALLEL_BYTES = 2**28

Report = Callable[[Sequence[str]], None]


class Cloud(NamedTuple):
    points: np.ndarray
    """(N, 3 + features)"""
    label: int = 0
    point_labels: np.ndarray | None = None
    """(N,)"""
    point_names: Sequence[str] | None = None
    """What `point_labels` stand for, where each file has its own"""
    digest: str = ""
    """What its file is known by, under any name"""
    dropped: Mapping[str, int] = {}
    """How many of its points were left out, for each reason"""
    targets: Sequence[float] = ()
    """Numbers to predict for the whole cloud"""


@dataclass(frozen=True)
class Source:
    """Files that are read together, and how: `read` gives their clouds and must be picklable."""

    files: Sequence[Path]
    read: Callable[[], Iterable[Cloud]]
    labels: Sequence[float] = ()
    """Any that `read` was given from elsewhere, so that the cache notices when they change"""


class CloudStore:
    """The clouds of one cache entry. It pickles as its path, so that worker processes map the files themselves.

    Attributes:
        point_names: What the stored point labels stand for, where the clouds have said.
        relabel: What to give in the place of each stored point label.
        digests: Of each cloud's file, where its reader gave one.
        dropped: How many points of all the clouds were left out, for each reason.
        problems: Why a source gave no clouds, by its position.
    """

    def __init__(self, folder: Path, relabel: np.ndarray | None = None) -> None:
        self.folder, self.relabel = folder, relabel
        index = json.loads((folder / "index.json").read_text())
        self.point_names: list[str] = index["point_names"]
        self.targets = np.array(index["targets"], dtype=np.float32)
        self.digests: list[str] = index["digests"]
        self.dropped: dict[str, int] = index["dropped"]
        self.problems = {int(position): problem for position, problem in index["problems"].items()}
        self._checksums = np.array(index["checksums"], dtype=np.int64)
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
        return CloudStore, (self.folder, self.relabel)

    def __len__(self) -> int:
        return len(self.sizes)

    def _rows(self, index: int) -> slice:
        return slice(self._ends[index] - self.sizes[index], self._ends[index])

    def points(self, index: int) -> np.ndarray:
        return self._points[self._rows(index)]

    def point_labels(self, index: int, rows: np.ndarray | slice = slice(None)) -> np.ndarray | None:
        if len(self._point_labels) == 0:
            return None
        stored = self._point_labels[self._rows(index)][rows]
        return stored if self.relabel is None else self.relabel[stored]

    def __getitem__(self, index: int) -> Cloud:
        return Cloud(self.points(index), int(self.labels[index]), self.point_labels(index))

    def fingerprint(self, indices: np.ndarray, labels: np.ndarray | None = None) -> str:
        """Digest the clouds at `indices`, and any `labels` that stand in for their own."""
        return _digest(
            [self._checksums[indices].tolist(), (self.labels[indices] if labels is None else labels).tolist()]
        )

    def count_point_labels(self, indices: np.ndarray, num_classes: int) -> list[int]:
        labels = (self[index].point_labels for index in indices)
        counts = [np.bincount(some[some >= 0], minlength=num_classes) for some in labels if some is not None]
        return np.sum(counts, axis=0).tolist()


def _mapped(path: Path, dtype: type) -> np.ndarray:
    return np.asarray(np.memmap(path, dtype, "r")) if path.stat().st_size else np.empty(0, dtype)


def cached(name: str, settings: dict[str, Any], sources: Sequence[Source], report: Report | None = None) -> CloudStore:
    """Give the clouds of `sources`, converted now unless the cache has them from the same files and `settings`.

    Args:
        report: With it, a source that cannot be read does not stop the others. It gets all their errors, and may raise.
    """
    family = f"{name}-{_digest([FORMAT_VERSION, settings])}"
    try:
        stamps = [_stamp(file, may_be_missing=report is not None) for source in sources for file in source.files]
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}. Restore the file or take it off its list.") from error
    root = cache_root() / "datasets"
    folder = root / f"{family}-{_digest([stamps, [source.labels for source in sources]])}"
    if not _is_whole(folder):
        try:
            root.mkdir(parents=True, exist_ok=True)
            with FileLock(root / f"{family}.lock"):
                if not _is_whole(folder):  # Else another job built it while this one waited.
                    size = sum(stamp[1] for stamp in stamps)
                    _convert(name, sources, root / f"{family}.partial", folder, size, is_tolerant=report is not None)
                    for outdated in set(root.glob(f"{family}-*")) - {folder}:
                        shutil.rmtree(outdated, ignore_errors=True)
        except OSError as error:
            raise InputError(
                f"Cannot write to {root}: {error.strerror}. Set POINTURRL_CACHE to another folder."
            ) from error
    store = CloudStore(folder)
    if store.problems and report:
        report(list(store.problems.values()))
    return store


def _stamp(file: Path, may_be_missing: bool) -> tuple[str, int, int, int]:
    """Describe a file's state, with its permissions: one that could not be read may be readable now."""
    stat = file.lstat() if may_be_missing and not file.exists() else file.stat()
    return str(file), stat.st_size, stat.st_mtime_ns, stat.st_mode


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:12]


def _is_whole(folder: Path) -> bool:
    try:
        lengths = json.loads((folder / "index.json").read_text())["bytes"]
        return all((folder / name).stat().st_size == length for name, length in lengths.items())
    except (OSError, ValueError):
        return False


def _read_all(source: Source, is_tolerant: bool) -> list[Cloud] | str:
    """Read a source's clouds, or say why there are none."""
    try:
        return list(source.read())
    except InputError as error:
        if not is_tolerant or isinstance(error, MissingExtraError):  # That must not be stored as the file's fault.
            raise
        return str(error)


def _convert(name: str, sources: Sequence[Source], partial: Path, folder: Path, size: int, is_tolerant: bool) -> None:
    """Stream the clouds of `size` bytes of sources into `partial`, which becomes `folder` when complete."""
    groups: Iterable[list[Cloud] | str] = (_read_all(source, is_tolerant) for source in sources)
    if size > _PARALLEL_BYTES:
        from joblib import Parallel, delayed

        groups = Parallel(n_jobs=-1, return_as="generator")(delayed(_read_all)(one, is_tolerant) for one in sources)
    partial.mkdir(exist_ok=True)
    with ExitStack() as stack:
        stack.callback(shutil.rmtree, partial, ignore_errors=True)
        index = _write_clouds(show_progress(groups, f"Preparing {name}", "file", len(sources)), partial)
        index["bytes"] = {file.name: file.stat().st_size for file in partial.glob("*.bin")}
        (partial / "index.json").write_text(json.dumps(index))
        shutil.rmtree(folder, ignore_errors=True)
        partial.rename(folder)


def _write_clouds(groups: Iterable[list[Cloud] | str], folder: Path) -> dict[str, Any]:
    """Write the flat arrays, and give their index."""
    labels, sizes, checksums, digests, targets, problems = [], [], [], [], [], {}
    dropped: Counter[str] = Counter()
    numbers: dict[str, int] = {}
    with (folder / "points.bin").open("wb") as points_file, (folder / "point_labels.bin").open("wb") as labels_file:
        for position, group in enumerate(groups):
            if isinstance(group, str):
                problems[position] = group
                continue
            for points, label, point_labels, point_names, digest, counts, numbers_to_predict in group:
                targets.append(list(map(float, numbers_to_predict)))
                digests.append(digest)
                dropped.update(counts)
                if point_names is not None:
                    point_labels = np.array([numbers.setdefault(name, len(numbers)) for name in point_names])[
                        point_labels
                    ]
                checksums.append(zlib.crc32(np.array(targets[-1]).tobytes()))
                for file, values, dtype in ((points_file, points, np.float32), (labels_file, point_labels, np.int16)):
                    if values is not None:
                        file.write(stored := values.astype(dtype).tobytes())
                        checksums[-1] = zlib.crc32(stored, checksums[-1])
                labels.append(int(label))
                sizes.append(len(points))
    return {
        "labels": labels,
        "sizes": sizes,
        "checksums": checksums,
        "point_names": list(numbers),
        "problems": problems,
        "digests": digests,
        "targets": targets,
        "dropped": dropped,
    }
