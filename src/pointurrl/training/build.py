"""Building a run's objects from its settings, and checking them, before anything is written."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, get_type_hints

import torch
from lightning.pytorch import Callback

from pointurrl import ops
from pointurrl.checkpoints.loading import (
    build_stored_model,
    import_modules,
    load_encoder,
    read_checkpoint,
)
from pointurrl.data import FewShotDataModule, PointDataModule
from pointurrl.data.objects import Objects
from pointurrl.errors import InputError, require
from pointurrl.models import PointModel
from pointurrl.nn import Encoder, Masking
from pointurrl.objectives import Objective
from pointurrl.rebuilding import TARGET, describe, takes_argument
from pointurrl.training import cluster
from pointurrl.training.callbacks.probe import LinearProbe
from pointurrl.training.callbacks.robustness import Robustness
from pointurrl.training.callbacks.voting import Voting
from pointurrl.training.loggers import check_logger_settings
from pointurrl.training.poses import choose_pose
from pointurrl.training.pretrained import ADJUSTABLE, inherit_data_settings, load_pretrained, make_absolute
from pointurrl.training.run_folder import RunFolder
from pointurrl.training.settings import Section, Settings, change
from pointurrl.training.settings.arguments import (
    PASS_OPTIONS_ON,
    check_type,
    construct,
    construct_foreign,
    find_target,
    naming_section,
)
from pointurrl.training.settings.effects import check_training_effects
from pointurrl.training.trainer import check_limits, check_trainer_settings, choose_hardware, count_devices
from pointurrl.transforms import Augmentation


@dataclass(frozen=True)
class Job:
    """A run whose settings and data have passed their checks."""

    settings: Settings
    """As they turned out"""
    folder: RunFolder
    model: PointModel
    data: PointDataModule
    callbacks: list[Callback]
    steps_done: int
    """Those of the last.ckpt that it goes on from"""


def build_job(settings: Settings) -> Job:
    settings, folder = _check_settings(settings), RunFolder(settings["output_dir"])
    typed, task = settings.pop("typed", {}), find_target("model", settings["model"], PointModel)
    _import_named_classes(settings)
    stored = _read_last_checkpoint(settings, folder)
    if stored:  # It also knows what came from `pretrained`.
        settings["encoder"], pretrained = stored["pointurrl"]["encoder"], None
    else:
        settings["pretrained"], pretrained, start = load_pretrained(settings)
        settings["data"] = inherit_data_settings(settings["data"], start)
    resumed = build_stored_model(stored, folder.last) if stored else None

    torch.manual_seed(settings["seed"])
    data = build_data(settings, task, resumed, stored.get("split"), pretrained)
    # The encoder's errors come before the data's long loading.
    encoder = _build_encoder(settings["encoder"], data, pretrained, typed)
    data.prepare_for(encoder.is_invariant)
    _check_encoder(data, encoder, is_new=not (stored or (pretrained and pretrained.preprocessing.up_axis == "any")))
    if data.chooses_pose:
        settings["data"], data = _settle_pose(settings, task, data, encoder if pretrained else None, pretrained)
    task.check_data(data.describe())
    data.setup()
    if stored and not settings["allow_changed_data"]:
        _check_same_data(stored, data, folder)
    model = _build_model(settings, task, encoder, data, pretrained)
    model.trained_on |= data.seen
    _check_together(settings, model, data)
    check_training_effects(typed, settings, model, data)
    callbacks = build_scoring_callbacks(settings, model) + _build_extra_callbacks(settings["callbacks"])
    return Job(_settle(settings, model), folder, model, data, callbacks, stored.get("global_step", 0))


def _check_settings(settings: Settings) -> Settings:
    values: Mapping[str, Any] = settings
    for key, annotation in get_type_hints(Settings).items():
        if key in values:
            check_type(key, values[key], annotation)
    for key in ("seed", "save_every_minutes"):
        require(values[key] >= 0, key, values[key], "at least 0")
    ops.backend_name()
    import_modules(settings["imports"])
    if not settings["resume"] and cluster.is_first_rank():
        RunFolder(settings["output_dir"]).check_free()
    trainer = check_trainer_settings(settings["trainer"])
    return change(
        settings, trainer=trainer, logger=check_logger_settings(settings["logger"]) if cluster.is_first_rank() else {}
    )


def _import_named_classes(settings: Settings) -> None:
    """Import the config's classes before any checkpoint is read. It may need them, and must not import them itself."""
    find_target("encoder", settings["encoder"], Encoder)
    find_target("mask", settings["mask"], Masking)
    _build_objectives(settings["objective"])


def _read_last_checkpoint(settings: Settings, folder: RunFolder) -> dict[str, Any]:
    """Read the checkpoint that a resumed run goes on from. It is empty for any other run."""
    if not settings["resume"]:
        return {}
    if folder.is_finished and not folder.last.exists():
        raise InputError(
            f"resume: {folder.path} is finished, and its last.ckpt is gone. Start anew with pretrained={folder.path}"
        )
    return read_checkpoint(folder.last) if folder.last.exists() else {}


def _check_encoder(data: PointDataModule, encoder: Encoder, is_new: bool) -> None:
    if encoder.sees_whole_scenes != (data.preprocessing.voxel_size is not None):
        remedy = (
            "data=lidar, or another encoder"
            if encoder.sees_whole_scenes
            else "encoder=scene, and no pretrained= of another kind"
        )
        raise InputError(f"A {type(encoder).__name__} does not fit this data. Choose {remedy}.")
    if is_new and data.preprocessing.up_axis == "any" and not encoder.is_invariant:
        raise InputError(
            f"data.up_axis=any needs a rotation-invariant encoder, which a {type(encoder).__name__} is not. "
            "Choose encoder=invariant, or teach this one every pose with data.augmentation=tumble."
        )


def _settle_pose(
    settings: Settings,
    task: type[PointModel],
    data: PointDataModule,
    encoder: Encoder | None,
    pretrained: PointModel | None,
) -> tuple[Section, PointDataModule]:
    """Resolve data.up_axis=auto with a trained `encoder`, or the bundled one. Give the section and the data for it."""
    up, aligned = ("any", False) if task.takes_any_pose else ("y", False)
    if task.labels != "auto":
        data.setup()
        up, aligned = choose_pose(data, encoder or load_encoder("default").encoder)
    section = settings["data"] | {"up_axis": up, "aligned": aligned}
    if up != "any":
        data = build_data(change(settings, data=section), task, pretrained=pretrained)
        data.prepare_for(is_invariant=True)
    return section, data


def build_data(
    settings: Mapping[str, Any],
    task: type[PointModel],
    trained: PointModel | None = None,
    split: dict[str, Any] | None = None,
    pretrained: PointModel | None = None,
) -> PointDataModule:
    """Build the data, not yet set up, or refuse it if it lacks what `task` needs.

    Args:
        trained, split: The stored model that is resumed or scored, and its split. The data keeps to them.
        pretrained: A model that the run starts from. Nothing that either was trained on is scored.
    """
    section = settings["data"] | ({"split": None} if split and "split" in settings["data"] else {})
    if isinstance(steps := section.get("augmentation"), list):
        built = [construct("data.augmentation", one, Augmentation) if isinstance(one, dict) else one for one in steps]
        section = section | {"augmentation": built}
    supplied = {"seed": settings["seed"], "labels": task.labels}
    data = construct("data", section, PointDataModule, **supplied)
    vars(data).update({key: value for key, value in supplied.items() if not takes_argument(type(data), key)})
    if trained is not None:
        data.continue_from(trained.preprocessing_for(None), trained.class_names, split)
        data.prepare_for(trained.encoder.is_invariant)
    if episode := settings.get("fewshot"):
        arguments = {key: value for key, value in episode.items() if key != "folds"}
        data = construct("fewshot", arguments, FewShotDataModule, source=data)
    data.seen = dict(getattr(trained or pretrained, "trained_on", {}))
    task.check_data(data.describe())
    data.check_labels()
    return data


def _build_encoder(
    section: Section, data: PointDataModule, pretrained: PointModel | None, typed: Mapping[str, Any]
) -> Encoder:
    features = data.features
    arguments = {key: value for key, value in section.items() if key != "num_features"}
    encoder = construct("encoder", arguments, Encoder, num_features=features.count)
    if encoder.num_features != features.count:
        raise InputError(f"A {type(encoder).__name__} takes no num_features, so it cannot use data.features.")
    if pretrained is None:
        return encoder
    if (theirs := tuple(pretrained.preprocessing_for(None).features.names)) != features.names[: len(theirs)]:
        raise InputError(f"pretrained: The encoder takes the features {list(theirs)}. Begin data.features with those.")
    is_alike = (
        encoder.is_invariant == pretrained.encoder.is_invariant
    )  # Otherwise the experiment's values are for another.
    adjusted = {key: section[key] for key in ADJUSTABLE if key in section and (is_alike or f"encoder.{key}" in typed)}
    return pretrained.encoder.copy_with(**{"mixes_poses": False} | adjusted, num_features=features.count)


def _build_objectives(sections: dict[str, Section]) -> dict[str, Objective]:
    for name, section in sections.items():
        require(
            isinstance(section, dict) and TARGET in section, f"objective.{name}", section, "a section with a _target_"
        )
    return {name: construct(f"objective.{name}", section, Objective) for name, section in sections.items()}


def _build_model(
    settings: Settings, task: type[PointModel], encoder: Encoder, data: PointDataModule, pretrained: PointModel | None
) -> PointModel:
    parts: dict[str, Any] = {"mask": construct("mask", settings["mask"], Masking)} if "mask" in task.reads else {}
    if settings["objective"]:
        require("objective" in task.reads, "objective", list(settings["objective"]), "left out except in pretraining")
        if not takes_argument(task, "objectives"):
            raise InputError(f"objective: {task.__name__} takes no objectives. {PASS_OPTIONS_ON}")
        parts["objectives"] = _build_objectives(settings["objective"])
    derived = task.derive_arguments(data.describe(), encoder, pretrained)
    section = {key: value for key, value in settings["model"].items() if value is not None or key not in derived}
    with naming_section("model", section, task, parts) as arguments:
        return task.from_data(encoder, data.describe(), pretrained, **arguments)


def build_scoring_callbacks(settings: Mapping[str, Any], model: PointModel) -> list[Callback]:
    votes = 0 if "finetune_data" in settings else settings["votes"]  # An ablation's votes are for its classifier.
    ratios = settings["mask_ratios"]
    check_type("votes", votes, int)
    check_type("mask_ratios", ratios, Sequence)
    require(votes == 0 or (votes > 0 and "votes" in model.reads), "votes", votes, "0, or more for a classifier")
    are_ratios = all(type(ratio) in (int, float) and 1 / model.encoder.num_patches <= ratio <= 1 for ratio in ratios)
    require(are_ratios, "mask_ratios", ratios, "shares that hide at least one patch, such as [0.4,0.9]")
    require(not ratios or "mask_ratios" in model.reads, "mask_ratios", ratios, "[] except in pretraining")
    callbacks: list[Callback] = [construct("probe", settings["probe"], LinearProbe)] if "probe" in model.reads else []
    check_type("robustness", settings["robustness"], bool)
    callbacks += [Robustness()] if settings["robustness"] else []
    return callbacks + ([Voting(votes, settings["seed"])] if votes else [])


def _build_extra_callbacks(sections: dict[str, Section]) -> list[Callback]:
    for name, section in sections.items():
        require(isinstance(section, dict), f"callbacks.{name}", section, "a section with a _target_")
    return [construct_foreign(f"callbacks.{name}", section, Callback) for name, section in sections.items()]


def _check_same_data(stored: dict[str, Any], data: PointDataModule, folder: RunFolder) -> None:
    # Before format 3, runs were trained on stray points too, so their fingerprints are of other points.
    is_comparable = stored["pointurrl"]["format_version"] >= 3 or not data.passed_over.points
    if is_comparable and stored.get("data_fingerprint") != data.fingerprints["train"]:
        raise InputError(
            f"The training data in {data.root} is not what {folder.path} began with. "
            "Restore it, or go on all the same with allow_changed_data=true"
        )


def _check_together(settings: Settings, model: PointModel, data: PointDataModule) -> None:
    """Refuse settings that are wrong only in combination."""
    trainer, points, needed = settings["trainer"], model.preprocessing.num_points, model.encoder.enough_points
    require(points >= needed, "data.num_points", points, f"at least {needed}, to cut the encoder's patches")
    if len(data.splits["train"]) == 0:
        raise InputError(f"None of the split's training files is in {data.root}. Check data.root and data.split.")
    check_limits(trainer, data)
    least = model.min_batch_size
    require(
        data.batch_size >= least, "data.batch_size", data.batch_size, f"at least {least} for a {type(model).__name__}"
    )
    model.check_trainer(choose_hardware(trainer)["precision"], count_devices(trainer))
    has_objects = isinstance(data.splits["test"], Objects)
    require(has_objects or not settings["robustness"], "robustness", True, "false for scenes")
    if settings["select"] == "best":
        require(bool(model.scores), "select", "best", "last for a model without a score of its own")
        validates = trainer["limit_val_batches"] and trainer["check_val_every_n_epoch"] <= trainer["max_epochs"]
        if not ("val" in data.splits and validates):
            raise InputError(
                "select=best chooses on validation data, never on the test split. Set data.val_fraction, as in 0.1, "
                "and let validation run (trainer.limit_val_batches, trainer.check_val_every_n_epoch)."
            )


def _settle(settings: Settings, model: PointModel) -> Settings:
    """Record the settings as they turned out, and so that the run can be resumed from any working directory."""
    values: Mapping[str, Any] = settings
    arguments = describe(model.arguments)  # It also refuses one that cannot be stored, long before the first save.
    sections = {
        name: values[name]
        | {key: make_absolute(values[name][key]) for key in ("root", "split", "table") if key in values[name]}
        for name in {"data", "finetune_data"} & set(values)
    }
    sections["data"] |= {"voxel_size": model.preprocessing.voxel_size} if "voxel_size" in settings["data"] else {}
    sections["model"] = {key: arguments.get(key, value) for key, value in settings["model"].items()}
    return change(settings, encoder=describe(model.encoder), **sections)
