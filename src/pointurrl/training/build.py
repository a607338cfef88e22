"""The config's `data` and `model` sections -> objects."""

from lightning.pytorch import Callback

from pointurrl.checkpoints import load
from pointurrl.data import PointDataModule
from pointurrl.errors import InputError
from pointurrl.models import PointModel, Pretrainer
from pointurrl.nn import Masking, PointEncoder
from pointurrl.training.arguments import construct, target_of
from pointurrl.training.config import Config
from pointurrl.training.probe import LinearProbe


def build_data(config: Config) -> PointDataModule:
    return construct("data", config["data"], PointDataModule, seed=config["seed"])


def build_model(config: Config, data: PointDataModule, pretrained: str | None) -> PointModel:
    """A new model for `data`, whose encoder is taken from the checkpoint `pretrained` if there is one."""
    encoder = construct("encoder", config["encoder"], PointEncoder)
    if pretrained:
        try:
            encoder = load(pretrained).encoder.adapted(encoder.num_patches, encoder.drop_path, encoder.num_features)
        except InputError as error:
            raise InputError(f"pretrained: {error}") from error
    model = construct(
        "model", config["model"], PointModel, encoder=encoder, mask=construct("mask", config["mask"], Masking)
    )
    model.adopt(data)
    return model


def scoring_callbacks(config: Config, model: PointModel) -> list[Callback]:
    return [construct("probe", config["probe"], LinearProbe)] if isinstance(model, Pretrainer) else []


def extra_callbacks(config: Config) -> list[Callback]:
    return [
        target_of(f"callbacks.{name}", settings, Callback)(**{k: v for k, v in settings.items() if k != "_target_"})
        for name, settings in config["callbacks"].items()
    ]
