"""An experiment is one job, one job for each few-shot fold, or a pretraining job and then a fine-tuning one."""

import re
import shutil
from dataclasses import replace
from pathlib import Path
from statistics import mean, stdev

from pointurrl.errors import InputError, require
from pointurrl.io import atomic_write
from pointurrl.training.config import Config, load_config
from pointurrl.training.folder import write_config
from pointurrl.training.job import Job, Run, fit_and_score, prepare
from pointurrl.training.outputs import write_results
from pointurrl.training.trainer import quiet_lightning


def train(*words: str) -> Run:
    """Do what `pointurrl-train` does with the same words, as in `train("experiment=demo", "seed=1")`."""
    return run_experiment(load_config(words))


def run_experiment(config: Config) -> Run:
    with quiet_lightning():
        job = check_experiment(config)
        if _has_folds(config):
            return _run_folds(job.config | {"fewshot": config["fewshot"]}, job.folder)
        run = fit_and_score(job)
        if "finetune_data" in config:
            tuned = _run_stage(_finetuning(job.config) | {"pretrained": str(run.checkpoint)}, job.folder / "finetune")
            accuracies = {key: value for key, value in tuned.metrics.items() if re.fullmatch(r"test/\w*accuracy", key)}
            run = replace(run, metrics=run.metrics | accuracies)
        write_results(run, job.config, job.data)
        return run


def check_experiment(config: Config) -> Job:
    """Check all the stages before the first trains. Gives the first."""
    if _has_folds(config):
        folds = config["fewshot"]["folds"]
        require(type(folds) is int and folds > 0, "fewshot.folds", folds, "a whole number above 0")
        return prepare(_fold(config, 0))
    if "finetune_data" not in config:
        return prepare(config)
    job = prepare(config)
    try:
        prepare(_stage(_finetuning(config) | {"pretrained": None}, job.folder / "finetune"))
    except InputError as error:
        raise InputError(re.sub(r"(?<![\w/.-])(data|model|trainer)\.(?=\w)", r"finetune_\1.", str(error))) from error
    return job


def _stage(config: Config, folder: Path) -> Config:
    """The config for a stage in `folder`, which goes on from where an earlier attempt stopped."""
    return config | {"output_dir": str(folder), "resume": str(folder) if (folder / "config.yaml").exists() else None}


def _run_stage(config: Config, folder: Path) -> Run:
    return run_experiment(_stage(config, folder))


def _finetuning(config: Config) -> Config:
    stage = {key: value for key, value in config.items() if not key.startswith("finetune_")}
    return stage | {
        "data": config["finetune_data"],
        "model": config["finetune_model"],
        "trainer": config["trainer"] | config["finetune_trainer"],
    }


def _has_folds(config: Config) -> bool:
    return "fewshot" in config and config["fewshot"]["fold"] is None


def _fold(config: Config, fold: int) -> Config:
    return config | {"fewshot": config["fewshot"] | {"fold": fold}}


def _run_folds(config: Config, folder: Path) -> Run:
    """Each fold is a run in a subfolder. The folder itself gets their mean scores and the last fold's checkpoint."""
    write_config(folder, config)
    scores: dict[str, list[float]] = {}
    for fold in range(config["fewshot"]["folds"]):
        run = _run_stage(_fold(config, fold), folder / f"fold_{fold}")
        for key in sorted({"test/accuracy", "test/voted_accuracy"} & set(run.metrics)):
            scores.setdefault(key, []).append(run.metrics[key])
    metrics = {}
    for key, values in scores.items():
        metrics[key] = mean(values)
        metrics |= {f"{key}_std": stdev(values)} if len(values) > 1 else {}
        metrics |= {f"{key}/fold_{fold}": value for fold, value in enumerate(values)}
    with atomic_write(folder / "last.ckpt") as partial:
        shutil.copyfile(run.checkpoint, partial)
    run = Run(run.model, metrics, folder / "last.ckpt", folder)
    write_results(run, config, None)
    return run
