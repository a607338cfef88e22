"""The config's sections -> objects."""

from typing import Any

from lightning.pytorch import Callback

from pointurrl.checkpoints import load
from pointurrl.data import FewShotDataModule, ObjectDataModule, PointDataModule
from pointurrl.errors import InputError, require
from pointurrl.models import Classifier, PartSegmenter, PointModel, Pretrainer, SemanticSegmenter
from pointurrl.nn import Masking, PointEncoder
from pointurrl.training.arguments import check_type, construct, target_of
from pointurrl.training.config import Config
from pointurrl.training.probe import LinearProbe
from pointurrl.training.voting import Voting


def build_data(config: Config, task: type[PointModel]) -> PointDataModule:
    """The data, not yet set up, or an error if it lacks the labels that `task` needs."""
    data = construct(
        "data", config["data"], PointDataModule, seed=config["seed"], whole_rooms=issubclass(task, SemanticSegmenter)
    )
    needs = {
        Classifier: ("a label for each object", data.class_names),
        PartSegmenter: ("objects with parts", getattr(data, "part_names", None)),
        SemanticSegmenter: ("a label for each point", data.point_class_names),
    }
    for kind, (description, labels) in needs.items():
        if issubclass(task, kind) and not labels:
            raise InputError(f"A {kind.__name__} needs {description}, which {type(data).__name__} lacks. Change data=.")
    if episode := config.get("fewshot"):
        assert isinstance(data, ObjectDataModule)
        settings = {key: value for key, value in episode.items() if key != "folds"}
        return construct("fewshot", settings, FewShotDataModule, source=data)
    return data


def build_encoder(config: Config, data: PointDataModule, pretrained: str | None) -> PointEncoder:
    encoder = construct("encoder", config["encoder"] | {"num_features": data.num_features}, PointEncoder)
    if not pretrained:
        return encoder
    try:
        stored: PointEncoder = load(pretrained).encoder
        return stored.adapted(encoder.num_patches, encoder.drop_path, encoder.num_features)
    except InputError as error:
        raise InputError(f"pretrained: {error}") from error


def build_model(config: Config, encoder: PointEncoder, data: PointDataModule) -> PointModel:
    """A new model for `data`, which is set up."""
    task = target_of("model", config["model"], PointModel)
    supplied: dict[str, Any] = {"mask": construct("mask", config["mask"], Masking)}
    if issubclass(task, Classifier):
        supplied = {"num_classes": len(data.class_names)}
    elif issubclass(task, PartSegmenter) and isinstance(data, ObjectDataModule):
        supplied = {"parts_per_category": list(map(len, data.part_names.values()))}
    elif issubclass(task, SemanticSegmenter):
        supplied = {"num_classes": len(data.point_class_names), "class_counts": data.point_class_counts()}
    model = construct("model", config["model"], PointModel, encoder=encoder, **supplied)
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
    callbacks = []
    for name, settings in config["callbacks"].items():
        require(isinstance(settings, dict), f"callbacks.{name}", settings, "a section with a _target_")
        target = target_of(f"callbacks.{name}", settings, Callback)
        try:  # Not `construct`: other libraries' annotations need not resolve.
            callbacks.append(target(**{key: value for key, value in settings.items() if key != "_target_"}))
        except TypeError as error:
            raise InputError(f"callbacks.{name}: {error}.") from error
    return callbacks
