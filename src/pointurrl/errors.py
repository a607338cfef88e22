"""Errors that the user can fix. The commands print them without a traceback."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """A bad file, path, array or setting. The message names it, the cause and the remedy."""


class SettingError(InputError):
    """A bad argument. The message starts with its name, so that a caller can put the config section before it."""


class MissingExtraError(InputError):
    """An optional dependency is not installed. No file is at fault."""


def require(condition: bool, name: str, value: object, expected: str) -> None:
    """Refuse the argument `name` unless `condition` holds."""
    if not condition:
        raise SettingError(f"{name} must be {expected}, got {value!r}.")


def require_positive(**values: float) -> None:
    for name, value in values.items():
        require(0 < value < float("inf"), name, value, "above 0")


def require_choice(name: str, value: object, choices: Collection[object]) -> None:
    require(value in choices, name, value, "one of " + ", ".join(map(str, choices)))


def first_line(error: BaseException) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0]


@contextmanager
def reading(path: object, kind: str) -> Iterator[None]:
    """Name the file in whatever a third-party parser raises: each has its own set of exceptions."""
    try:
        yield
    except (InputError, ImportError, MemoryError):
        raise
    except Exception as error:
        cause = first_line(error).rstrip(".")
        raise InputError(f"{path} cannot be read as {kind}: {cause}. Replace it with an intact copy.") from error


@contextmanager
def needing(extra: str, purpose: str) -> Iterator[None]:
    """Give the install line where an import of an optional dependency fails."""
    try:
        yield
    except ImportError as error:
        remedy = f'pip install "pointurrl[{extra}]"'
        raise MissingExtraError(f"{purpose} needs {error.name}. Install it with: {remedy}") from error
