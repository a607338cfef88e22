"""Showing progress: a bar on a screen, and a line now and then in a pipe or a log file."""

import sys
import time
from collections.abc import Iterable, Iterator, Sized
from typing import TypeVar

T = TypeVar("T")
_FIRST_SECONDS, _SECONDS_BETWEEN = 3, 30


def can_redraw() -> bool:
    """Tell whether output goes to a terminal or a notebook."""
    return (sys.stdout.isatty() and sys.stderr.isatty()) or "ipykernel" in sys.modules


class Ticker:
    """Prints the lines that it is given, but only after a few seconds and then twice a minute."""

    def __init__(self) -> None:
        self._due = time.monotonic() + _FIRST_SECONDS

    def is_due(self) -> bool:
        return time.monotonic() >= self._due

    def print(self, line: str) -> None:
        print(line, file=sys.stderr, flush=True)
        self._due = time.monotonic() + _SECONDS_BETWEEN


def show_progress(items: Iterable[T], action: str, unit: str, total: int | None = None) -> Iterator[T]:
    """Go through `items`, and show how far that has come if it takes a while."""
    total = len(items) if isinstance(items, Sized) else total
    if can_redraw():
        from tqdm.auto import tqdm

        yield from tqdm(items, action, total, leave=False, unit=unit, delay=1)
        return
    ticker = Ticker()
    for done, item in enumerate(items):
        if ticker.is_due():
            ticker.print(f"{action}: {done:,}{f' of {total:,}' if total else ''} {unit}s")
        yield item
