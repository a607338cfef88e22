"""An experiment is one run, one run for each fold, or a pretraining run and then a fine-tuning one."""

import re
import shutil
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import mean, stdev
from typing import cast

from pointurrl.data import FolderDataModule
from pointurrl.errors import InputError, require
from pointurrl.io import atomic_write
from pointurrl.models import PointModel
from pointurrl.training import cluster
from pointurrl.training.build import Job, build_job
from pointurrl.training.held_out import HeldOut
from pointurrl.training.loggers import log_scores, open_loggers
from pointurrl.training.report import Run, write_results
from pointurrl.training.run import run_training
from pointurrl.training.run_folder import RunFolder
from pointurrl.training.settings import Section, Settings, change
from pointurrl.training.settings.arguments import find_target
from pointurrl.training.settings.requests import continue_if_begun, load_settings
from pointurrl.training.trainer import quiet_lightning


def train(*overrides: str) -> Run:
    """Do what `pointurrl-train` does with the same arguments, as in `train("experiment=demo", "seed=1")`."""
    return run_experiment(load_settings(overrides))


def run_experiment(settings: Settings) -> Run:
    # torchrun does not tell every machine that it has started the command again.
    is_unfinished = not RunFolder(settings["output_dir"]).is_finished
    if not settings["resume"] and (cluster.is_requeued() or (cluster.is_torchrun() and is_unfinished)):
        settings = continue_if_begun(settings)
    with quiet_lightning():
        if _has_folds(settings):
            return _run_folds(check_experiment(settings))
        if _cross_validates(settings):
            return _cross_validate(settings)
        if "finetune_data" in settings:
            check_experiment(settings)
            return run_training(settings, next_stage=_finetune)
        return run_training(settings)


def check_experiment(settings: Settings) -> Settings:
    """Check all the stages before the first trains. Give the settings as they turned out."""
    if cluster.is_torchrun() and (_has_folds(settings) or "finetune_data" in settings):
        raise InputError("Few-shot and ablation experiments have several stages. Start them without torchrun.")
    if _has_folds(settings):
        folds = settings["fewshot"]["folds"]
        require(type(folds) is int and folds > 0, "fewshot.folds", folds, "a whole number above 0")
        # The folder's own last.ckpt is another fold's, with other data.
        job = build_job(change(_choose_fold(settings, 0), allow_changed_data=True))
        return change(job.settings, allow_changed_data=settings["allow_changed_data"], fewshot=settings["fewshot"])
    job = build_job(_choose_test_fold(settings, 0) if _cross_validates(settings) else settings)
    if "finetune_data" in settings:
        try:
            build_job(_make_finetuning_settings(settings, pretrained=None))
        except InputError as error:
            raise InputError(
                re.sub(r"(?<![\w/.-])(data|model|trainer)\.(?=\w)", r"finetune_\1.", str(error))
            ) from error
    return job.settings


def _move_to_stage(settings: Settings, name: str) -> Settings:
    """Give the settings of a stage in a subfolder. It resumes any earlier attempt, and shares the W&B run."""
    folder, logger = RunFolder(Path(settings["output_dir"], name)), settings["logger"]
    prefix: Section = {"prefix": name} if "id" in logger else {}
    resume = str(folder.path) if folder.has_begun else None
    return change(settings, output_dir=str(folder.path), resume=resume, logger=logger | prefix, typed={})


def _make_finetuning_settings(settings: Settings, pretrained: str | None) -> Settings:
    stage = cast(Settings, {key: value for key, value in settings.items() if not key.startswith("finetune_")})
    sections = {"data": settings["finetune_data"], "model": settings["finetune_model"]}
    trainer = settings["trainer"] | settings["finetune_trainer"]
    return _move_to_stage(
        change(stage, **sections, trainer=trainer, pretrained=pretrained, mask_ratios=[], objective={}), "finetune"
    )


def _finetune(job: Job, pretraining: Run) -> dict[str, float]:
    run = run_experiment(_make_finetuning_settings(job.settings, str(pretraining.checkpoint)))
    return {key: value for key, value in run.metrics.items() if key.removeprefix("test/") in run.model.scores}


def _has_folds(settings: Settings) -> bool:
    return "fewshot" in settings and settings["fewshot"]["fold"] is None


def _choose_fold(settings: Settings, fold: int) -> Settings:
    return change(settings, fewshot=settings["fewshot"] | {"fold": fold})


def _run_folds(settings: Settings) -> Run:
    """Run each few-shot episode, and give the mean of their scores."""

    def average(runs: Sequence[Run]) -> tuple[dict[str, float], None]:
        metrics: dict[str, float] = {}
        for key, values in _gather_scores(runs).items():
            metrics |= {key: mean(values)} | ({f"{key}_std": stdev(values)} if len(values) > 1 else {})
        return metrics, None

    return _run_stages(
        settings, [_choose_fold(settings, fold) for fold in range(settings["fewshot"]["folds"])], average
    )


def _cross_validates(settings: Settings) -> bool:
    is_asked = settings["folds"] is not None or settings["data"].get("fold") is not None
    return is_asked and "test_fold" not in settings["data"]


def _choose_test_fold(settings: Settings, fold: int) -> Settings:
    folds, data = settings["folds"], settings["data"]
    require(folds is None or (type(folds) is int and folds >= 2), "folds", folds, "a whole number of at least 2")
    require(folds is None or data.get("fold") is None, "folds", folds, "left out where data.fold names the folds")
    task = find_target("model", settings["model"], PointModel)
    if "fold" not in data or task.score_answers is PointModel.score_answers or cluster.is_torchrun() or data["split"]:
        raise InputError("Cross-validation is for classify_folder and regress_folder, without torchrun or data.split.")
    return change(settings, data=data | {"test_fold": fold, "num_folds": folds})


def _cross_validate(settings: Settings) -> Run:
    """Run each fold, and score all their held-out answers together."""
    if not settings["resume"]:
        RunFolder(settings["output_dir"]).check_free()
    # Checked as a new run elsewhere, since the folder's own last.ckpt is the last fold's. Nothing is written there.
    job = build_job(
        change(_choose_test_fold(settings, 0), resume=None, output_dir=str(Path(settings["output_dir"], "check")))
    )
    # Each fold chooses its pose on its own training files, so only that stays as it was asked for.
    data = {key: value for key, value in job.settings["data"].items() if key in settings["data"]}
    data |= {key: settings["data"][key] for key in ("up_axis", "aligned")}
    settings = change(settings, data=data, pretrained=job.settings["pretrained"])
    settings.pop("typed", None)
    count = settings["folds"] or len(cast(FolderDataModule, job.data).fold_names)

    def pool(runs: Sequence[Run]) -> tuple[dict[str, float], HeldOut | None]:
        if not (folds := [run.held_out for run in runs if run.held_out]):
            return {}, None
        held_out = HeldOut.pool(folds)
        scores = runs[-1].model.score_answers(held_out.answers) | {"num_samples": len(held_out.names)}
        return {f"test/{name}": float(value) for name, value in sorted(scores.items())}, held_out

    return _run_stages(settings, [_choose_test_fold(settings, fold) for fold in range(count)], pool)


def _gather_scores(runs: Sequence[Run]) -> dict[str, list[float]]:
    keys = [f"test/{name}" for name in sorted(runs[-1].model.scores)]
    return {key: [run.metrics[key] for run in runs] for key in keys if all(key in run.metrics for run in runs)}


def _run_stages(
    settings: Settings,
    folds: Sequence[Settings],
    combine: Callable[[Sequence[Run]], tuple[dict[str, float], HeldOut | None]],
) -> Run:
    """Run each fold in a subfolder. The folder itself gets their combined scores, and the last fold's model."""
    folder, runs = RunFolder(settings["output_dir"]), []
    with folder.claim(settings), open_loggers(settings, folder) as loggers:
        for number, fold in enumerate(folds):
            runs.append(run_experiment(_move_to_stage(fold, f"fold_{number}")))
            if number:  # Of the earlier folds only the scores are needed, and there may be many.
                runs[-2] = replace(runs[-2], model=None)
        metrics, held_out = combine(runs)
        for key, values in _gather_scores(runs).items():
            metrics |= {f"{key}/fold_{number}": value for number, value in enumerate(values)}
        last = runs[-1]
        for source, target in (
            (last.checkpoint, folder.last),
            (RunFolder(last.folder).predictions, folder.predictions),
        ):
            if source.exists():
                with atomic_write(target) as partial:
                    shutil.copyfile(source, partial)
        log_scores(loggers[1:], metrics, 0)
        run = Run(last.model, metrics, folder.last, folder.path, last.passed_over, held_out)
        write_results(run, settings, None)
    return run
