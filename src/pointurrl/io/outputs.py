"""Results go only where nothing of the user's is lost.

Without `overwrite`, an existing file gives way only to a result with the very same bytes. That needs no record of
earlier commands, and notices any edit.
"""

import filecmp
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from pointurrl.errors import InputError
from pointurrl.io.files import atomic_write
from pointurrl.io.results import is_ours

Identities = frozenset[tuple[int, int]]


def identities(paths: Iterable[Path]) -> Identities:
    """Give what tells the existing files among `paths` apart, under any link or spelling."""
    return frozenset((stat.st_dev, stat.st_ino) for stat in (path.stat() for path in paths if path.exists()))


def has_content(path: Path) -> bool:
    return path.exists() and path.stat().st_size > 0


def check_output(
    output: str | Path, suffixes: Sequence[str], inputs: Iterable[Path] | Identities, overwrite: bool
) -> Path:
    """Refuse, before any work, an output that would replace an input or, unless `overwrite`, another's file."""
    path = Path(output).expanduser()
    if path.suffix.lower() not in suffixes or path.is_dir():
        raise InputError(f"The output {path} must be a file that ends in {' or '.join(suffixes)}.")
    if path.exists() and identities([path]) & (inputs if isinstance(inputs, frozenset) else identities(inputs)):
        raise InputError(f"The output {path} is one of the inputs, which are never overwritten. Choose another.")
    if not overwrite and has_content(path) and not is_ours(path):
        raise InputError(f"The output {path} exists. Choose another, or replace it with --overwrite.")
    return path


@contextmanager
def reporting_write_errors(path: Path) -> Iterator[Path]:
    """Make and give the folder of `path`, and turn a failure to write there into a short error."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield path.parent
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}. Choose another place.") from error


@contextmanager
def writing(path: Path, overwrite: bool) -> Iterator[Path]:
    """Give a path to write to, which becomes `path` once it is complete."""
    with reporting_write_errors(path), atomic_write(path) as partial:
        partial.touch()
        yield partial
        filecmp.clear_cache()
        if not overwrite and has_content(path) and not filecmp.cmp(partial, path, shallow=False):
            raise InputError(
                f"The output {path} exists, and has been edited or comes from other inputs or settings. "
                "Choose another, or replace it with --overwrite."
            )
