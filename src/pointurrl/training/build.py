"""The config's sections -> objects."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback

from pointurrl.checkpoints.loading import BUNDLED, model_from, read_checkpoint
from pointurrl.data import FewShotDataModule, FolderDataModule, ObjectDataModule, PointDataModule
from pointurrl.errors import InputError, require
from pointurrl.models import Classifier, Completer, PartSegmenter, PointModel, Pretrainer, SemanticSegmenter
from pointurrl.models.supervised import SupervisedModel
from pointurrl.nn import Masking, PointEncoder
from pointurrl.training.arguments import check_type, construct, construct_foreign, target_of
from pointurrl.training.config import Config
from pointurrl.training.probe import LinearProbe
from pointurrl.training.voting import Voting


def read_pretrained(source: str | None) -> dict[str, Any]:
    """Read the checkpoint that a run starts from. It is empty for a run from scratch."""
    try:
        return read_checkpoint(source) if source else {}
    except InputError as error:
        raise InputError(f"pretrained: {error}") from error


def inherit_data_settings(settings: Config, pretrained: dict[str, Any]) -> Config:
    """Fill in what the user said about their files when they trained the `pretrained` model, and has not said again."""
    if "up_axis" not in settings or not any(not key.startswith("S3DIS/") for key in _list_trained_on(pretrained)):
        return settings
    earlier = pretrained["pointurrl"]["preprocessing"]
    root = pretrained.get("config", {}).get("data", {}).get("root")
    is_same_folder = root is not None and Path(str(settings["root"])).expanduser().resolve() == Path(root)
    inherited = {key: earlier.get(key) for key in ("columns", "block_size") if is_same_folder and settings[key] is None}
    is_scene = (settings | inherited)["block_size"] is not None
    if settings["up_axis"] is None and is_scene == (earlier["block_size"] is not None):
        inherited["up_axis"] = earlier["up_axis"]
    return settings | inherited


def _list_trained_on(checkpoint: dict[str, Any]) -> dict[str, bool]:
    return checkpoint.get("pointurrl", {}).get("trained_on", {})


def build_data(
    config: Config, task: type[PointModel], stored: dict[str, Any], pretrained: dict[str, Any] | None = None
) -> PointDataModule:
    """The data, not yet set up, or an error if it lacks what `task` needs.

    A folder keeps the split and the classes of the `stored` checkpoint, which is empty for a new model.
    Nothing is scored that it, or a `pretrained` one, was trained on.
    """
    split = stored.get("split")
    is_semantic = issubclass(task, SemanticSegmenter)
    labels = "points" if is_semantic else "classes" if issubclass(task, Classifier) else "auto"
    settings = config["data"] | ({"split": None} if split and "split" in config["data"] else {})
    data = construct("data", settings, PointDataModule, seed=config["seed"], whole_rooms=is_semantic, labels=labels)
    data.seen = _list_trained_on(stored or pretrained or {})
    if is_folder := isinstance(data, FolderDataModule):
        if stored:
            data.preprocessing = replace(data.preprocessing, unit=stored["pointurrl"]["preprocessing"].get("unit"))
        data.split = split or data.split
        data.classes = stored["pointurrl"]["class_names"] if stored and issubclass(task, SupervisedModel) else None
    needs = {
        Classifier: ("a label for each object", data.class_names or is_folder),
        PartSegmenter: ("objects with parts", getattr(data, "part_names", None)),
        SemanticSegmenter: ("a label for each point", data.point_class_names or is_folder),
        Completer: ("whole objects on the unit sphere", data.preprocessing.normalize),
    }
    # A partial scan's principal axes are not those of its whole.
    is_posed = data.preprocessing.up_axis != "any" or not issubclass(task, Completer)
    require(is_posed, "data.up_axis", "any", "x, y or z in completion; data.augmentation=tumble teaches every pose")
    for kind, (description, is_met) in needs.items():
        if issubclass(task, kind) and not is_met:
            raise InputError(f"A {kind.__name__} needs {description}, which {type(data).__name__} lacks. Change data=.")
    if episode := config.get("fewshot"):
        assert isinstance(data, ObjectDataModule)
        settings = {key: value for key, value in episode.items() if key != "folds"}
        return construct("fewshot", settings, FewShotDataModule, source=data)
    return data


def resolved_pretrained(config: Config) -> str | None:
    """With pretrained=auto, the bundled model, unless its weights do not fit the config's encoder."""
    if config["pretrained"] != "auto":
        return config["pretrained"]
    bundled = read_checkpoint(BUNDLED)["hyper_parameters"]["encoder"]
    asked = {key: value for key, value in config["encoder"].items() if key not in ("num_patches", "drop_path")}
    if misfits := [key for key, value in asked.items() if bundled.get(key) != value]:
        warnings.warn(f"Training from scratch: the bundled model has another encoder.{misfits[0]}.", stacklevel=2)
    return None if misfits else BUNDLED


def build_parts(config: Config, data: PointDataModule, pretrained: dict[str, Any]) -> dict[str, Any]:
    """The model's encoder, and any pretrained decoder. They need none of the data, so their errors come before it."""
    encoder = construct("encoder", config["encoder"] | {"num_features": data.num_features}, PointEncoder)
    if not pretrained:
        return {"encoder": encoder}
    try:
        stored = model_from(pretrained, config["pretrained"])
        encoder = stored.encoder.adapted(encoder.num_patches, encoder.drop_path, encoder.num_features)
    except InputError as error:
        raise InputError(f"pretrained: {error}") from error
    return {"encoder": encoder, "pretrained": stored}


def build_model(config: Config, parts: dict[str, Any], data: PointDataModule) -> PointModel:
    """A new model for `data`, which is set up."""
    task, encoder, stored = target_of("model", config["model"], PointModel), parts["encoder"], parts.get("pretrained")
    settings = config["model"]
    supplied: dict[str, Any] = {"mask": construct("mask", config["mask"], Masking)}
    if issubclass(task, Classifier):
        supplied = {"num_classes": len(data.class_names)}
    elif issubclass(task, PartSegmenter) and isinstance(data, ObjectDataModule):
        supplied = {"parts_per_category": list(map(len, data.part_names.values()))}
    elif issubclass(task, SemanticSegmenter):
        supplied = {"num_classes": len(data.point_class_names), "class_counts": data.point_class_counts()}
    elif issubclass(task, Completer):
        decoder = getattr(stored, "decoder", None)
        fits = decoder is not None and settings["decoder_depth"] in (None, len(decoder.transformer.blocks))
        supplied = {"decoder": decoder if fits or isinstance(stored, Completer) else None}
        if settings["num_queries"] is None:
            settings = settings | {"num_queries": math.ceil(0.75 * data.preprocessing.num_points / encoder.patch_size)}
    model = construct("model", settings, PointModel, encoder=encoder, **supplied)
    if isinstance(model, Completer) and isinstance(stored, Completer):
        model.take_heads(stored)
    if isinstance(model, Pretrainer) and isinstance(stored, Pretrainer):
        weights = stored.decoder.state_dict()
        if weights.keys() == model.decoder.state_dict().keys():  # The same depth and kind of mask token.
            model.decoder.load_state_dict(weights)
    model.trained_on = dict(getattr(data, "source", data).seen)
    model.adopt(data)
    return model


def scoring_callbacks(config: Config, model: PointModel) -> list[Callback]:
    votes = 0 if "finetune_data" in config else config["votes"]  # An ablation's votes are for its classifier.
    check_type("votes", votes, int)
    require(votes == 0 or (votes > 0 and isinstance(model, Classifier)), "votes", votes, "0, or more for a classifier")
    ratios = config["mask_ratios"]
    check_type("mask_ratios", ratios, Sequence)
    are_ratios = all(type(ratio) in (int, float) and 1 / model.encoder.num_patches <= ratio <= 1 for ratio in ratios)
    require(are_ratios, "mask_ratios", ratios, "shares that hide at least one patch, such as [0.4,0.9]")
    require(not ratios or isinstance(model, Pretrainer), "mask_ratios", ratios, "[] except in pretraining")
    if isinstance(model, Pretrainer):
        return [construct("probe", config["probe"], LinearProbe)]
    return [Voting(votes, config["seed"])] if votes else []


def extra_callbacks(config: Config) -> list[Callback]:
    for name, settings in config["callbacks"].items():
        require(isinstance(settings, dict), f"callbacks.{name}", settings, "a section with a _target_")
    return [construct_foreign(f"callbacks.{name}", one, Callback) for name, one in config["callbacks"].items()]
