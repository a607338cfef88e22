"""The config's sections -> objects."""

import math
import warnings
from typing import Any

from lightning.pytorch import Callback

from pointurrl.checkpoints.loading import BUNDLED, load, read_checkpoint
from pointurrl.data import FewShotDataModule, FolderDataModule, ObjectDataModule, PointDataModule
from pointurrl.errors import InputError, require
from pointurrl.models import Classifier, Completer, PartSegmenter, PointModel, Pretrainer, SemanticSegmenter
from pointurrl.models.supervised import SupervisedModel
from pointurrl.nn import Masking, PointEncoder
from pointurrl.training.arguments import check_type, construct, construct_foreign, target_of
from pointurrl.training.config import Config
from pointurrl.training.probe import LinearProbe
from pointurrl.training.voting import Voting


def build_data(config: Config, task: type[PointModel], stored: dict[str, Any]) -> PointDataModule:
    """The data, not yet set up, or an error if it lacks what `task` needs.

    A folder keeps the split and the classes of the `stored` checkpoint, which is empty for a new model.
    """
    split = stored.get("split")
    is_semantic = issubclass(task, SemanticSegmenter)
    labels = "points" if is_semantic else "classes" if issubclass(task, Classifier) else "auto"
    settings = config["data"] | ({"split": None} if split and "split" in config["data"] else {})
    data = construct("data", settings, PointDataModule, seed=config["seed"], whole_rooms=is_semantic, labels=labels)
    if is_folder := isinstance(data, FolderDataModule):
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


def build_parts(config: Config, data: PointDataModule, pretrained: str | None) -> dict[str, Any]:
    """The model's encoder, and any pretrained decoder. They need none of the data, so their errors come before it."""
    encoder = construct("encoder", config["encoder"] | {"num_features": data.num_features}, PointEncoder)
    if not pretrained:
        return {"encoder": encoder}
    try:
        stored = load(pretrained)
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
    model.adopt(data)
    return model


def scoring_callbacks(config: Config, model: PointModel) -> list[Callback]:
    votes = 0 if "finetune_data" in config else config["votes"]  # An ablation's votes are for its classifier.
    check_type("votes", votes, int)
    require(votes == 0 or (votes > 0 and isinstance(model, Classifier)), "votes", votes, "0, or more for a classifier")
    if isinstance(model, Pretrainer):
        return [construct("probe", config["probe"], LinearProbe)]
    return [Voting(votes, config["seed"])] if votes else []


def extra_callbacks(config: Config) -> list[Callback]:
    for name, settings in config["callbacks"].items():
        require(isinstance(settings, dict), f"callbacks.{name}", settings, "a section with a _target_")
    return [construct_foreign(f"callbacks.{name}", one, Callback) for name, one in config["callbacks"].items()]
