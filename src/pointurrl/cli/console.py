"""What the commands print."""

import gc
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from io import TextIOWrapper
from types import ModuleType

from pointurrl.errors import InputError
from pointurrl.training import NOT_SCORES, find_intervals


def import_quickly(module: str) -> ModuleType:
    """Import a module with the garbage collector off, since searching libraries' objects would take seconds."""
    if module not in sys.modules:
        gc.disable()
        import_module(module)
        gc.freeze()
        gc.enable()
    return sys.modules[module]


@contextmanager
def short_errors() -> Iterator[None]:
    """End the command without a traceback where the user can fix the cause."""
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A name may have letters that the terminal lacks.
    try:
        yield
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        print("\nStopped.", file=sys.stderr)
        sys.exit(130)


def print_scores(metrics: Mapping[str, float], by_class: bool = False) -> None:
    """Print the scores, each beside the untrained model's where that was scored."""
    shown = {
        key: value
        for key, value in metrics.items()
        if (by_class or key.count("/") == 1 or key.startswith("test/robust/"))
        and not key.startswith(("untrained/", "interval/"))
    }
    intervals = find_intervals(metrics)
    print()
    for key, value in shown.items():
        before = (
            metrics.get(key.replace("test/", "untrained/"))
            if key.startswith("test/") and key not in NOT_SCORES
            else None
        )
        change = (
            f"{value:.{10 if key in NOT_SCORES and value >= 1 else 5}g}"
            if before is None
            else f"{before:.5g} before training, {value:.5g} after"
        )
        change += "  (95% interval: {:.3g} to {:.3g})".format(*intervals[key]) if key in intervals else ""
        print(f"  {key:<{max(map(len, shown))}}  {change}")
