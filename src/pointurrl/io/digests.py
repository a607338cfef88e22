"""Knowing a file again by its content, under any name."""

import hashlib
from pathlib import Path

import numpy as np

from pointurrl.io.points import list_parts

_DIGITS = 16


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


def digest_ends(path: Path) -> str:
    """Hash a file's size, beginning and end, which is all that the splits of checkpoint formats 1 and 2 know it by."""
    size = path.stat().st_size
    with path.open("rb") as file:
        start = file.read(2**16)
        file.seek(max(len(start), size - 2**16))
        return hashlib.sha256(b"%d %b %b" % (size, start, file.read())).hexdigest()[:_DIGITS]
