"""An experiment is one run, one run for each few-shot fold, or a pretraining run and then a fine-tuning one."""

import re
import shutil
from pathlib import Path
from statistics import mean, stdev
from typing import cast

from pointurrl.errors import InputError, require
from pointurrl.io import atomic_write
from pointurrl.training import cluster
from pointurrl.training.build import Job, build_job
from pointurrl.training.loggers import log_scores, open_loggers
from pointurrl.training.report import Run, write_results
from pointurrl.training.run import run_training
from pointurrl.training.run_folder import RunFolder
from pointurrl.training.settings import Section, Settings, change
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
    job = build_job(settings)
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
    """Run each fold in a subfolder. The folder itself gets their mean scores and the last fold's checkpoint."""
    folder = RunFolder(settings["output_dir"])
    with folder.claim(settings), open_loggers(settings, folder) as loggers:
        scores: dict[str, list[float]] = {}
        for fold in range(settings["fewshot"]["folds"]):
            run = run_experiment(_move_to_stage(_choose_fold(settings, fold), f"fold_{fold}"))
            for key in sorted({f"test/{name}" for name in run.model.scores} & set(run.metrics)):
                scores.setdefault(key, []).append(run.metrics[key])
        metrics = {}
        for key, values in scores.items():
            metrics[key] = mean(values)
            metrics |= {f"{key}_std": stdev(values)} if len(values) > 1 else {}
            metrics |= {f"{key}/fold_{fold}": value for fold, value in enumerate(values)}
        with atomic_write(folder.last) as partial:
            shutil.copyfile(run.checkpoint, partial)
        log_scores(loggers[1:], metrics, 0)
        run = Run(run.model, metrics, folder.last, folder.path, run.passed_over)
        write_results(run, settings, None)
    return run
