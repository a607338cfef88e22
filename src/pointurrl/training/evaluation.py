"""Scoring a stored model."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import Override

from pointurrl import data as datasets
from pointurrl.checkpoints import locate, model_from, read_checkpoint
from pointurrl.checkpoints.loading import BUNDLED
from pointurrl.errors import InputError
from pointurrl.io import PassedOver
from pointurrl.models import PointModel
from pointurrl.models.supervised import SupervisedModel
from pointurrl.training import flattened
from pointurrl.training.arguments import check_arguments, check_type
from pointurrl.training.build import build_data, scoring_callbacks
from pointurrl.training.config import Config, as_words, composed, new_folder, overridden, parse, plain, value_of
from pointurrl.training.effects import check_scoring_effects
from pointurrl.training.fitting import score
from pointurrl.training.folder import check_free, claimed, record_environment
from pointurrl.training.job import Run
from pointurrl.training.outputs import write_results
from pointurrl.training.trainer import check_limits, checked_trainer_settings, quiet_lightning

# Where a checkpoint that does not know its data is scored.
_BENCHMARKS = {
    "Pretrainer": "pretrain_shapenet",
    "Classifier": "classify_modelnet40",
    "PartSegmenter": "segment_shapenetpart",
    "Completer": "complete_shapenet55",
    "SemanticSegmenter": "segment_s3dis",
}
_SCORING_KEYS = ("seed", "votes", "mask_ratios", "probe", "data", "fewshot")


def evaluate(checkpoint: str | Path, *words: str) -> Run:
    """Score a checkpoint on the test split of its run, or of the `data=` or `experiment=` in `words`.

    The results go into a new folder, `output_dir`. The checkpoint's own folder is not touched.
    """
    path, overrides = locate(checkpoint), parse(words)
    stored = read_checkpoint(path)
    model = model_from(stored, path)
    groups = [override for override in overrides if override.key_or_group in ("experiment", "data")]
    if checkpoint == BUNDLED and not groups:
        raise InputError("The bundled model has no test split. Choose one, as in: data=folder data.root=DIR")
    usual, changes = _settings(stored, model, groups, path), [item for item in overrides if item not in groups]
    config = overridden(usual, changes)
    before, after = dict(flattened(usual)), dict(flattened(config))
    typed = {key: after[key] for key in (item.key_or_group for item in changes) if after.get(key) != before.get(key)}
    if any(override.key_or_group.startswith(("model.", "encoder.")) for override in overrides):
        check_arguments("model", config["model"], type(model))
        check_arguments("encoder", config["encoder"], type(model.encoder))
        arguments = stored["hyper_parameters"] | config["model"] | {"encoder": config["encoder"]}
        model = model_from(stored | {"hyper_parameters": arguments}, path)
    check_type("output_dir", config["output_dir"], str | None)
    folder = Path(config["output_dir"] or new_folder("evaluate")).expanduser()
    check_free(folder)

    with quiet_lightning():
        config |= {"trainer": checked_trainer_settings(config["trainer"]), "checkpoint": str(path.resolve())}
        scoring_callbacks(config, model)
        data = build_data(
            config, type(model), stored | {"split": None} if value_of("data.split", overrides) else stored
        )
        if data.num_features != model.encoder.num_features:
            raise InputError(
                f"{path} was trained {'with' if model.encoder.num_features else 'without'} colour. Match data.color."
            )
        if (
            isinstance(model, SupervisedModel)
            and "fewshot" not in config
            and not isinstance(data, datasets.FolderDataModule)
        ):
            model.check_classes(data)  # Before the data loads, or is downloaded.
        data.setup()
        check_scoring_effects(typed, config, model, data)
        check_limits(config["trainer"], data)
        model.preprocessing = data.preprocessing  # Rooms are cut into blocks by the model.
        run = Run(model, score(config, model, data), path, folder, _count_unscored(data))
        with claimed(folder, config):
            record_environment(folder, data.fingerprints)
            write_results(run, config, data)
    return run


def _count_unscored(data: datasets.PointDataModule) -> PassedOver:
    """Count what the data passed over, and a folder's files that are outside its test split."""
    files = dict(data.passed_over.files)
    if isinstance(data, datasets.FolderDataModule) and data.split and data.root:
        files |= {data.root / name: "outside the test split" for name in (*data.split["train"], *data.split["val"])}
    return PassedOver(files, data.passed_over.points)


def _settings(stored: dict[str, Any], model: PointModel, groups: list[Override], path: Path) -> Config:
    """The keys that bear on scoring, with the values of the checkpoint's run or of the chosen groups."""
    if (benchmark := _BENCHMARKS.get(stored["pointurrl"]["task"])) is None:
        raise InputError(f"{path} holds only an encoder. Train a head on it, with pretrained={path}")
    chosen = [] if value_of("experiment", groups) else [f"experiment={benchmark}"]
    defaults = plain(composed([*chosen, *as_words(groups)]))
    trainer = defaults["trainer"]
    if "config" in stored and not groups:
        source = defaults | stored["config"]
        if source["data"]["_target_"] == "pointurrl.data.FolderDataModule":  # Keys that came after format 2.
            source["data"] = {"columns": None, "ignore_labels": None} | source["data"]
        # A checkpoint may come from anyone, so it does not get to choose what is imported.
        if source["data"]["_target_"] not in [f"pointurrl.data.{name}" for name in datasets.__all__]:
            raise InputError(f"{path} was trained on a dataset that is not built in. Choose one with data=.")
        trainer |= {"limit_test_batches": source["trainer"]["limit_test_batches"] or 1.0}
        source |= {"votes": 0} if "finetune_data" in source else {}
    else:
        source = defaults
        trained_with = asdict(model.preprocessing) | {"color": model.encoder.num_features > 0}
        source["data"] |= {
            key: value for key, value in trained_with.items() if key in source["data"] and value is not None
        }
        trained_on = stored.get("config", {}).get("data", {})
        if trained_on.get("_target_") == source["data"]["_target_"]:
            # The default test rooms may be ones that this model was trained on.
            source["data"] |= {
                key: trained_on[key] for key in ("test", "val", "label_field", "ignore_labels") if key in trained_on
            }
        if "fewshot" in source:
            raise InputError("A few-shot checkpoint knows its own episode. Leave experiment= out.")
    arguments = {key: value for key, value in model.hparams.items() if key not in ("encoder", "mask")}
    settings = {key: source[key] for key in _SCORING_KEYS if key in source}
    return settings | {"output_dir": None, "trainer": trainer, "model": arguments, "encoder": model.encoder.settings}
