"""Results go only where nothing of the user's is lost."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from pointurrl.errors import InputError
from pointurrl.io.files import atomic_write

MARK = "written by pointurrl"
"""Near the start of our files, where their format has a place for it"""
PREDICTIONS_HEADER = ("path", "class", "probability")
Identities = frozenset[tuple[int, int]]


def identities(paths: Iterable[Path]) -> Identities:
    """What tells the existing files among `paths` apart, under any link or spelling."""
    return frozenset((stat.st_dev, stat.st_ino) for stat in (path.stat() for path in paths if path.exists()))


def is_ours(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(512)
    return MARK.encode() in start or start.startswith(",".join(PREDICTIONS_HEADER).encode())


def check_output(
    output: str | Path, suffixes: Sequence[str], inputs: Iterable[Path] | Identities, overwrite: bool
) -> Path:
    """Refuse, before any work, an output that would replace an input or, unless `overwrite`, another's file."""
    path = Path(output).expanduser()
    if path.suffix.lower() not in suffixes or path.is_dir():
        raise InputError(f"The output {path} must be a file that ends in {' or '.join(suffixes)}.")
    if path.exists():
        if identities([path]) & (inputs if isinstance(inputs, frozenset) else identities(inputs)):
            raise InputError(f"The output {path} is one of the inputs, which are never overwritten. Choose another.")
        if not (overwrite or path.stat().st_size == 0 or is_ours(path)):
            raise InputError(f"The output {path} exists. Choose another, or replace it with --overwrite.")
    return path


@contextmanager
def writing(path: Path) -> Iterator[Path]:
    """`atomic_write`, into folders that it makes, and with a short error."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(path) as partial:
            partial.touch()
            yield partial
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}. Choose another place.") from error
