"""Describing an object by its class and arguments, and building it again without importing anything."""

import inspect
import sys
from collections.abc import Iterable, Iterator, Mapping
from importlib import import_module
from typing import Any, ClassVar, Self, TypeVar

from pointurrl.errors import InputError

T = TypeVar("T")
TARGET = "_target_"
"""The key that names a class, in a checkpoint as in a config"""
_PUBLIC_PACKAGES = {f"pointurrl.{name}" for name in ("data", "models", "nn", "objectives", "transforms")}


class UnknownClassError(InputError):
    """A file names a class that is not at hand. The message follows the file's name."""


class Rebuildable:
    """Records the arguments that an object is made with, so that a checkpoint can store them.

    They must be numbers, text, lists and dictionaries of those, or other `Rebuildable` objects.
    """

    _arguments: dict[str, Any]
    _settled: ClassVar[tuple[str, ...]] = ()
    """Arguments that, if left at None, are stored as their attribute turned out: a later default cannot change them"""

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        instance = super().__new__(cls)
        defaults = {one.name: one.default for one in _list_parameters(cls) if one.default is not one.empty}
        given = defaults | dict(zip(_list_positional_names(cls), args, strict=False)) | kwargs
        vars(instance)["_arguments"] = _copy_containers(given)  # The constructor may change a list that it is given.
        return instance

    @property
    def arguments(self) -> dict[str, Any]:
        """The constructor's arguments."""
        left = [name for name in self._settled if self._arguments.get(name, 0) is None]
        return self._arguments | {name: getattr(self, name) for name in left}


def _copy_containers(value: Any) -> Any:
    if type(value) is dict:
        return {key: _copy_containers(item) for key, item in value.items()}
    return list(map(_copy_containers, value)) if type(value) is list else value


def _list_parameters(cls: type) -> list[inspect.Parameter]:
    return list(inspect.signature(cls.__init__).parameters.values())[1:]  # type: ignore[misc]


def _list_positional_names(cls: type) -> list[str]:
    """Name a constructor's positional arguments. One that takes *args passes them on to its base."""
    names: list[str] = []
    for parameters in map(_list_parameters, cls.__mro__):
        names += [one.name for one in parameters if one.kind is one.POSITIONAL_OR_KEYWORD and one.name not in names]
        if not any(one.kind is one.VAR_POSITIONAL for one in parameters):
            break
    return names


def list_constructors(cls: type) -> Iterator[Any]:
    """Give a class's constructor, and the functions that it passes its further keywords on to."""
    for base in cls.__mro__[:-1]:
        if constructor := vars(base).get("__init__"):
            yield constructor
            yield from filter(None, [vars(base).get("passes_options_to")])
            if not any(one.kind is one.VAR_KEYWORD for one in _list_parameters(base)):
                return


def takes_argument(cls: type, name: str) -> bool:
    return any(name in inspect.signature(constructor).parameters for constructor in list_constructors(cls))


def is_built_in(cls: type) -> bool:
    return cls.__module__.startswith("pointurrl.")


def name_class(cls: type) -> str:
    """Name a class as a file stores it. A built-in one goes by its subpackage, so that its module may change."""
    return f"{'.'.join(cls.__module__.split('.')[:2]) if is_built_in(cls) else cls.__module__}.{cls.__qualname__}"


def find_class(name: str, base: type[T], given: Iterable[type] = ()) -> type[T]:
    """Find the subclass of `base` that a file names: among those `given`, the built-in ones, or those imported."""
    module, _, short = name.rpartition(".")
    if module in _PUBLIC_PACKAGES:
        found = [getattr(import_module(module), short, None)]
    else:
        # A package may offer a class of one of its modules under its own name.
        found = [cls for cls in given if cls.__name__ == short] + [
            getattr(sys.modules.get(module), "__dict__", {}).get(short)
        ]
        found += [cls for cls in _list_subclasses(Rebuildable) if name_class(cls) == name][::-1]
    for cls in found:
        if isinstance(cls, type) and issubclass(cls, base):
            return cls
    if name.startswith("pointurrl."):
        raise UnknownClassError(f"needs the class {name}, which this release does not have. Upgrade pointurrl.")
    raise UnknownClassError(
        f"needs the class {name}, which is not built in and has not been imported. No file chooses what is imported: "
        f"add --import {module} to the command (in training, imports=[{module}]), "
        "or in Python import it or give classes=."
    )


def _list_subclasses(base: type) -> Iterator[type]:
    subclasses: list[type] = base.__subclasses__()
    for cls in subclasses:
        yield cls
        yield from _list_subclasses(cls)


def describe(value: Any) -> Any:
    """Turn a value into the built-in types that restricted loading accepts."""
    if isinstance(value, Rebuildable):
        return {TARGET: name_class(type(value))} | describe(value.arguments)
    if isinstance(value, Mapping):
        if not all(isinstance(key, str) for key in value):  # An export is JSON, which would turn them into text.
            raise InputError(f"A checkpoint cannot store the argument {value!r:.60}. Use text as keys, or a list.")
        return {str(key): describe(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return list(map(describe, value))
    if hasattr(value, "tolist"):  # NumPy's and torch's arrays and scalars.
        return value.tolist()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    raise InputError(
        f"A checkpoint cannot store the argument {value!r:.60}. Pass numbers, text or lists, and build it from those."
    )


def rebuild(value: Any, classes: Iterable[type] = ()) -> Any:
    """Undo `describe`."""
    if isinstance(value, list):
        return [rebuild(item, classes) for item in value]
    if not isinstance(value, dict):
        return value
    arguments = {key: rebuild(item, classes) for key, item in value.items() if key != TARGET}
    return find_class(value[TARGET], Rebuildable, classes)(**arguments) if TARGET in value else arguments
