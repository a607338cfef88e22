"""Scoring a stored model."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import Override

from pointurrl.checkpoints.loading import (
    build_stored_model,
    import_modules,
    is_bundled,
    locate,
    name_encoder_argument,
    read_checkpoint,
)
from pointurrl.data.objects import Objects
from pointurrl.errors import InputError, require
from pointurrl.io import PassedOver
from pointurrl.io.features import SIZE
from pointurrl.models import PointModel
from pointurrl.rebuilding import TARGET, describe, find_class
from pointurrl.training.build import build_data, build_scoring_callbacks
from pointurrl.training.held_out import HeldOut
from pointurrl.training.report import Run, record_environment, write_results
from pointurrl.training.run import score
from pointurrl.training.run_folder import RunFolder
from pointurrl.training.settings import Section, flatten
from pointurrl.training.settings.arguments import check_arguments, check_type
from pointurrl.training.settings.composing import apply_overrides, compose_settings, get_value, name_new_folder, parse
from pointurrl.training.settings.effects import check_scoring_effects
from pointurrl.training.trainer import check_limits, check_trainer_settings, quiet_lightning

_SCORING_KEYS = ("seed", "votes", "mask_ratios", "robustness", "probe", "data", "fewshot")


def evaluate(checkpoint: str | Path, *overrides: str) -> Run:
    """Score a checkpoint on the test split of its run, or of the `data=` or `experiment=` among `overrides`.

    The results go into a new folder, `output_dir`. The checkpoint's own folder is not touched.
    """
    parsed = parse(overrides)
    import_modules(get_value("imports", parsed) or ())
    stored = read_checkpoint(path := locate(checkpoint))
    model = build_stored_model(stored, path)
    groups = [one for one in parsed if one.key_or_group in ("experiment", "data", "hydra.searchpath")]
    if is_bundled(checkpoint) and not groups:
        raise InputError("The bundled model has no test split. Choose one, as in: data=folder data.root=DIR")
    usual = _find_usual_settings(stored, model, groups, path)
    settings = apply_overrides(
        usual, changes := [one for one in parsed if one not in groups and one.key_or_group != "imports"]
    )
    before, after = dict(flatten(usual)), dict(flatten(settings))
    typed = {key: after[key] for key in (one.key_or_group for one in changes) if after.get(key) != before.get(key)}
    if any(key.startswith(("model.", "encoder.")) for key in typed):
        check_arguments("model", settings["model"], type(model))
        check_arguments("encoder", settings["encoder"], type(model.encoder))
        arguments = (
            stored["hyper_parameters"] | settings["model"] | {name_encoder_argument(stored): settings["encoder"]}
        )
        model = build_stored_model(stored | {"hyper_parameters": arguments}, path)
    check_type("output_dir", settings["output_dir"], str | None)
    folder = RunFolder(settings["output_dir"] or name_new_folder("evaluate"))
    folder.check_free()

    with quiet_lightning():
        settings |= {"trainer": check_trainer_settings(settings["trainer"]), "checkpoint": str(path.resolve())}
        build_scoring_callbacks(settings, model)
        data = build_data(
            settings, type(model), model, None if get_value("data.split", parsed) else stored.get("split")
        )
        model.check_scorable(data.describe())  # Before the data loads, or is downloaded.
        data.setup()
        check_scoring_effects(typed, settings, model, data)
        check_limits(settings["trainer"], data)
        require(
            isinstance(data.splits["test"], Objects) or not settings["robustness"],
            "robustness",
            True,
            "false for scenes",
        )
        model.preprocessing = data.preprocessing  # Rooms are cut into blocks by the model.
        unscored = data.passed_over.files | dict.fromkeys(data.list_unscored_files(), "outside the test split")
        scores, passed_over = score(settings, model, data), PassedOver(unscored, data.passed_over.points)
        run = Run(model, scores, path, folder.path, passed_over, HeldOut.collect(model, data))
        with folder.claim(settings):
            record_environment(folder, data, "32-true")
            write_results(run, settings, data)
    return run


def _find_usual_settings(stored: dict[str, Any], model: PointModel, groups: Sequence[Override], path: Path) -> Section:
    """Give the keys that bear on scoring, with the values of the checkpoint's run or of the chosen groups."""
    if type(model).score_batch is PointModel.score_batch:
        raise InputError(f"{path} holds only an encoder. Train a head on it, with pretrained={path}")
    chosen = [one for one in groups if one.key_or_group != "hydra.searchpath"]
    benchmark = [f"experiment={model.benchmark}"] if model.benchmark and not get_value("experiment", groups) else []
    source: Section = compose_settings([*parse(benchmark), *groups])
    trainer, own = source["trainer"], stored.get("config", {})
    if own and not chosen:
        source |= own | ({"votes": 0} if "finetune_data" in own else {})
        trainer |= {"limit_test_batches": own["trainer"]["limit_test_batches"] or 1.0}
        for name in _list_targets([source.get(key) for key in _SCORING_KEYS]):
            try:  # A checkpoint may come from anyone, so it does not get to choose what is imported.
                find_class(name, object)
            except InputError as error:
                raise InputError(f"{path} {error}") from error
        if "skip_unreadable" in source["data"]:  # A folder's keys that came after format 2.
            source["data"] = dict.fromkeys(("columns", "ignore_labels", "table", "target", "group")) | source["data"]
    elif not (chosen or benchmark):
        raise InputError(f"{path} does not know its data. Choose some, as in: data=folder data.root=DIR")
    elif "fewshot" in source:
        raise InputError("A few-shot checkpoint knows its own episode. Leave experiment= out.")
    else:
        steps = model.preprocessing_for(None)
        trained_with = describe(asdict(steps) | {"features": [name for name in steps.features.names if name != SIZE]})
        trained_with["size"] = SIZE in steps.features.names
        if "skip_unreadable" not in source["data"] and not (steps.invariant and steps.up_axis == "any"):
            del trained_with["up_axis"]  # A benchmark knows its own.
        if own.get("data", {}).get(TARGET) == source["data"][TARGET]:
            # The default test rooms may be ones that this model was trained on.
            trained_with |= {
                key: own["data"].get(key) for key in ("test", "val", "label_field", "ignore_labels", "label_map")
            }
        source["data"] |= {
            key: value for key, value in trained_with.items() if key in source["data"] and value is not None
        }
    arguments = {key: value for key, value in stored["hyper_parameters"].items() if key not in ("encoder", "mask")}
    settings = {key: source[key] for key in _SCORING_KEYS if key in source}
    return settings | {"output_dir": None, "trainer": trainer, "model": arguments, "encoder": describe(model.encoder)}


def _list_targets(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        yield from [str(value[TARGET])] if TARGET in value else []
        yield from _list_targets(list(value.values()))
    elif isinstance(value, list):
        for item in value:
            yield from _list_targets(item)
