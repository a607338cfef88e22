"""Results go only where nothing of the user's is lost."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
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


def _start(path: Path) -> str:
    with suppress(OSError), path.open("rb") as file:
        return file.read(512).decode("latin-1")
    return ""


def is_table_of_ours(path: Path) -> bool:
    """Whether it is an index of embeddings or a table of predictions, which have the suffixes of clouds."""
    start = _start(path) if path.suffix.lower() in (".npz", ".csv") and path.is_file() else ""
    return (MARK in start and "format_version" in start) or start.startswith(",".join(PREDICTIONS_HEADER))


def is_ours(path: Path) -> bool:
    return MARK in _start(path) or is_table_of_ours(path)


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
