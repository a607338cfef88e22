"""A run's settings: their type, how overrides become them, and their checks."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NotRequired, TypedDict

Section = dict[str, Any]
"""The arguments of one class, which `_target_` may name. They are checked against its own annotations"""


class Settings(TypedDict):
    """The resolved config. conf/train.yaml explains the keys."""

    seed: int
    output_dir: str
    pretrained: str | None
    resume: str | None
    imports: Sequence[str]
    save_every_minutes: float
    allow_changed_data: bool
    compile: bool
    select: Literal["last", "best"]
    folds: int | None
    votes: int
    mask_ratios: Sequence[float]
    robustness: bool
    score_untrained: bool
    model: Section
    encoder: Section
    mask: Section
    data: Section
    trainer: Section
    logger: Section
    probe: Section
    objective: dict[str, Section]
    callbacks: dict[str, Section]
    request: str
    """A digest of what the command asked for, by which it knows its own run later"""
    typed: NotRequired[dict[str, Any]]
    """What the user set, by dotted keys, until it has been checked for its effect"""
    fewshot: NotRequired[Section]
    finetune_data: NotRequired[Section]
    finetune_model: NotRequired[Section]
    finetune_trainer: NotRequired[Section]


def change(settings: Settings, **changes: Any) -> Settings:
    """Copy `settings` with some top-level keys changed."""
    return {**settings, **changes}  # type: ignore[typeddict-item]


def flatten(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Give each setting's dotted key and its value as text, in which 0 and 0.0 are the same."""
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", str(value).removesuffix(".0") if isinstance(value, float) else str(value)
