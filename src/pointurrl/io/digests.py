"""Knowing a file again by its content, under any name."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from pointurrl.io.points import list_parts

_DIGITS = 16
# Four directions that no symmetry of a shape is likely to share.
_WAVES = np.array([[0.91, -0.37, 0.53, -0.71], [0.29, 0.83, -0.67, -0.43], [-0.47, 0.59, 0.73, -0.61]])
# How far rounding may move a point, as a share of its cloud's spread.
_ROUNDING = 0.005


def digest_file(path: Path) -> str:
    """Hash all the bytes of a file, and of those that belong to it."""
    digest = hashlib.sha256()
    for part in list_parts(path):
        with part.open("rb") as file:
            while block := file.read(2**20):
                digest.update(block)
    return digest.hexdigest()[:_DIGITS]


def digest_points(xyz: np.ndarray) -> str:
    """Hash points (N, 3) to float32's precision and in any order, so that a copy in another format gives the same."""
    with np.errstate(over="ignore"):
        x, y, z = (xyz.astype(np.float32) + np.float32(0)).view(np.uint32).T  # Adding 0 turns -0 into 0.
    rows = np.zeros(len(xyz), np.uint64)
    for bits in (x, y, z):  # The mixing step of SplitMix64.
        rows = (rows + bits) * np.uint64(0xBF58476D1CE4E5B9)
        rows ^= rows >> np.uint64(31)
    return f"{rows.sum():0{_DIGITS}x}"


def sketch_points(xyz: np.ndarray) -> str:
    """Sum points (N, 3) up in their count and eight numbers, which rounding the coordinates barely moves."""
    center = xyz.mean(axis=0)
    spread = np.sqrt(np.square(xyz - center).mean()) or 1.0
    waves = np.sin((xyz - center) @ (_WAVES / spread) + 1).mean(axis=0)
    return f"{len(xyz)}:{np.array([*waves, *center, spread], '<f8').tobytes().hex()}"


def match_sketches(sketches: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Find the pairs of sketches whose clouds are copies but for rounding, such as that of text with few decimals."""
    from scipy.spatial import KDTree

    by_count = defaultdict(list)
    for sketch in sorted(set(sketches)):
        by_count[int(sketch.partition(":")[0])].append(sketch)
    for count, some in by_count.items():
        values = np.array([np.frombuffer(bytes.fromhex(sketch.partition(":")[2]), "<f8") for sketch in some])
        tolerance = _ROUNDING / count**0.5 + 1e-6  # The points' errors average out.
        for first, second in KDTree(np.nan_to_num(values[:, :4])).query_pairs(tolerance, p=np.inf):
            if np.abs(values[first, 4:] - values[second, 4:]).max() <= tolerance * values[first, 7]:
                yield some[first], some[second]


def digest_ends(path: Path) -> str:
    """Hash a file's size, beginning and end, which is all that the splits of checkpoint formats 1 and 2 know it by."""
    size = path.stat().st_size
    with path.open("rb") as file:
        start = file.read(2**16)
        file.seek(max(len(start), size - 2**16))
        return hashlib.sha256(b"%d %b %b" % (size, start, file.read())).hexdigest()[:_DIGITS]
