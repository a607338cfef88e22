"""Config sections as constructor arguments, checked against the constructor's own annotations."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from hydra.utils import get_object

from pointurrl.errors import InputError, SettingError, first_line, require
from pointurrl.rebuilding import TARGET, is_built_in, list_constructors, takes_argument

T = TypeVar("T")
PASS_OPTIONS_ON = "Give its constructor **options, and pass them on to its base class."
_KINDS = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text",
    NoneType: "null",
    Sequence: "a list such as [a,b]",
}


def check_type(key: str, value: object, annotation: Any) -> None:
    choices = get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)
    expected = []
    for choice in choices:
        kind = get_origin(choice) or choice
        if kind is Literal:
            if value in get_args(choice):
                return
            expected.append("one of " + ", ".join(map(str, get_args(choice))))
        elif kind in _KINDS:
            if type(value) is {Sequence: list}.get(kind, kind) or (kind is float and type(value) is int):
                return
            expected.append(_KINDS[kind])
    require(not expected, key, value, " or ".join(expected))


def list_parameters(cls: type) -> dict[str, Any]:
    """Give a constructor's parameters with their annotations, and those that it passes on."""
    parameters: dict[str, Any] = {}
    for function in list_constructors(cls):
        hints, signature = get_type_hints(function), inspect.signature(function).parameters
        named = [name for name, one in signature.items() if one.kind not in (one.VAR_KEYWORD, one.VAR_POSITIONAL)]
        parameters = {name: hints.get(name, Any) for name in named if name != "self"} | parameters
    return parameters


def find_target(name: str, section: Mapping[str, Any], base: type[T]) -> type[T]:
    """Import the class that a section's `_target_` names, or else give `base`. A config cannot call anything else."""
    if TARGET not in section:
        return base
    try:
        target = get_object(section[TARGET])
    except (ImportError, ValueError) as error:
        cause = f" ({first_line(error.__cause__)})" if error.__cause__ else ""
        raise InputError(
            f"{name}._target_: {section[TARGET]!r} cannot be imported{cause}. "
            "Install it, or name its folder with --config-dir."
        ) from error
    if not (isinstance(target, type) and issubclass(target, base)):
        raise InputError(f"{name}._target_ must name a subclass of {base.__name__}, got {section[TARGET]!r}.")
    return target


def check_arguments(name: str, section: Mapping[str, Any], target: type) -> dict[str, Any]:
    """Check a section's keys against the constructor of `target`, and give them as its arguments."""
    parameters, arguments = list_parameters(target), {key: value for key, value in section.items() if key != TARGET}
    for key, value in arguments.items():
        if key not in parameters:
            message = f"There is no key {name}.{key}: {target.__name__} takes {', '.join(parameters) or 'none'}."
            if not is_built_in(target) and takes_argument(target.__mro__[1], key):  # The experiment may set it.
                message += f" {PASS_OPTIONS_ON}"
            raise InputError(message)
        check_type(f"{name}.{key}", value, parameters[key])
    return arguments


@contextmanager
def naming_section(
    name: str, section: Mapping[str, Any], target: type, supplied: Mapping[str, Any]
) -> Iterator[dict[str, Any]]:
    """Give the arguments for `target`, with those `supplied` that it takes. A refused one is named by its whole key."""
    parameters, arguments = list_parameters(target), check_arguments(name, section, target)
    try:
        yield {key: value for key, value in supplied.items() if key in parameters} | arguments
    except SettingError as error:
        raise InputError(f"{name}.{error}") from error


def construct(name: str, section: Mapping[str, Any], base: type[T], /, **supplied: Any) -> T:
    """Build a section's class from its keys."""
    target = find_target(name, section, base)
    with naming_section(name, section, target, supplied) as arguments:
        return target(**arguments)


def construct_foreign(name: str, section: Mapping[str, Any], base: type[T], /, **supplied: Any) -> T:
    """Build a section's class from another library, whose annotations need not resolve."""
    target = find_target(name, section, base)
    try:
        return target(**{key: value for key, value in section.items() if key != TARGET} | supplied)
    except TypeError as error:
        raise InputError(f"{name}: {error}.") from error
