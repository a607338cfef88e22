"""Config sections as constructor arguments, checked against the constructor's own annotations."""

import inspect
from collections.abc import Sequence
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from hydra.utils import get_object

from pointurrl.errors import InputError, SettingError, require

T = TypeVar("T")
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


def parameters_of(cls: type) -> dict[str, Any]:
    """The constructor's parameters and their annotations, with those that it passes on to its bases."""
    parameters: dict[str, Any] = {}
    for base in cls.__mro__[:-1]:
        if constructor := vars(base).get("__init__"):
            signature, hints = inspect.signature(constructor).parameters, get_type_hints(constructor)
            named = [name for name, parameter in signature.items() if parameter.kind != parameter.VAR_KEYWORD][1:]
            parameters = {name: hints.get(name, Any) for name in named} | parameters
            if len(named) == len(signature) - 1:
                break
    return parameters


def target_of(section: str, settings: dict[str, Any], base: type[T]) -> type[T]:
    """The class that `_target_` names, or else `base`. A config cannot have anything but such a class called."""
    if "_target_" not in settings:
        return base
    try:
        target = get_object(settings["_target_"])
    except (ImportError, ValueError) as error:
        raise InputError(
            f"{section}._target_: {settings['_target_']!r} cannot be imported. Install it, or add it to PYTHONPATH."
        ) from error
    if not (isinstance(target, type) and issubclass(target, base)):
        raise InputError(f"{section}._target_ must name a subclass of {base.__name__}, got {settings['_target_']!r}.")
    return target


def check_arguments(section: str, arguments: dict[str, Any], target: type) -> None:
    parameters = parameters_of(target)
    for key, value in arguments.items():
        if key not in parameters:
            raise InputError(f"There is no key {section}.{key}: {target.__name__} takes {', '.join(parameters)}.")
        check_type(f"{section}.{key}", value, parameters[key])


def construct_foreign(section: str, settings: dict[str, Any], base: type[T], **supplied: Any) -> T:
    """`construct` for another library's class, whose annotations need not resolve."""
    target = target_of(section, settings, base)
    try:
        return target(**_arguments(settings) | supplied)
    except TypeError as error:
        raise InputError(f"{section}: {error}.") from error


def _arguments(settings: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if key != "_target_"}


def construct(section: str, settings: dict[str, Any], base: type[T], **supplied: Any) -> T:
    """Build the section's class from its keys. Of the `supplied` arguments, it gets those that it takes."""
    target = target_of(section, settings, base)
    parameters = parameters_of(target)
    arguments = _arguments(settings)
    check_arguments(section, arguments, target)
    try:
        return target(**{key: value for key, value in supplied.items() if key in parameters} | arguments)
    except SettingError as error:
        raise InputError(f"{section}.{error}") from error
