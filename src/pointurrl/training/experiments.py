"""An experiment is one job, one job for each few-shot fold, or a pretraining job and then a fine-tuning one."""

import re
import shutil
from dataclasses import replace
from pathlib import Path
from statistics import mean, stdev

from pointurrl.errors import InputError, require
from pointurrl.io import atomic_write
from pointurrl.training import cluster
from pointurrl.training.config import Config
from pointurrl.training.fitting import fit, fit_and_score, log_scores, logging_to
from pointurrl.training.folder import claimed
from pointurrl.training.job import Job, Run, prepare
from pointurrl.training.loggers import open_loggers
from pointurrl.training.outputs import write_results
from pointurrl.training.resuming import continued, load_config
from pointurrl.training.trainer import quiet_lightning


def train(*words: str) -> Run:
    """Do what `pointurrl-train` does with the same words, as in `train("experiment=demo", "seed=1")`."""
    return run_experiment(load_config(words))


def run_experiment(config: Config) -> Run:
    with quiet_lightning():
        # torchrun does not tell every machine that it has started the command again.
        is_unfinished = not Path(config["output_dir"], "metrics.json").expanduser().exists()
        may_be_restart = cluster.is_requeued() or (cluster.is_torchrun() and is_unfinished)
        job = check_experiment(continued(config) if may_be_restart and not config["resume"] else config)
        if not cluster.is_first_rank():
            fit(job, [])
            return Run(job.model.eval(), {}, job.folder / "last.ckpt", job.folder)
        if _has_folds(config):
            return _run_folds(job.config | {"fewshot": config["fewshot"]}, job.folder)
        with claimed(job.folder, job.config), logging_to(job) as loggers:
            run = fit_and_score(job, loggers)
            if "finetune_data" in config:
                tuned = _run_stage(
                    _finetuning(job.config) | {"pretrained": str(run.checkpoint)}, job.folder / "finetune"
                )
                scores = {key: value for key, value in tuned.metrics.items() if re.fullmatch(r"test/\w*accuracy", key)}
                run = replace(run, metrics=run.metrics | scores)
                log_scores(loggers[1:], scores, 0)
            write_results(run, job.config, job.data, loggers)
        return run


def check_experiment(config: Config) -> Job:
    """Check all the stages before the first trains. Gives the first."""
    if cluster.is_torchrun() and (_has_folds(config) or "finetune_data" in config):
        raise InputError("Few-shot and ablation experiments have several stages. Start them without torchrun.")
    if _has_folds(config):
        folds = config["fewshot"]["folds"]
        require(type(folds) is int and folds > 0, "fewshot.folds", folds, "a whole number above 0")
        # The folder's own last.ckpt is another fold's, with other data.
        job = prepare(_fold(config, 0) | {"allow_changed_data": True})
        return replace(job, config=job.config | {"allow_changed_data": config["allow_changed_data"]})
    job = prepare(config)
    if "finetune_data" in config:
        try:
            prepare(_stage(_finetuning(config) | {"typed": {}} | {"pretrained": None}, job.folder / "finetune"))
        except InputError as error:
            raise InputError(
                re.sub(r"(?<![\w/.-])(data|model|trainer)\.(?=\w)", r"finetune_\1.", str(error))
            ) from error
    return job


def _stage(config: Config, folder: Path) -> Config:
    """The config for a stage in `folder`, which goes on from where an earlier attempt stopped."""
    return config | {"output_dir": str(folder), "resume": str(folder) if (folder / "config.yaml").exists() else None}


def _run_stage(config: Config, folder: Path) -> Run:
    return run_experiment(_stage(config, folder))


def _finetuning(config: Config) -> Config:
    stage = {key: value for key, value in config.items() if not key.startswith("finetune_")}
    return stage | {
        "mask_ratios": [],
        "data": config["finetune_data"],
        "model": config["finetune_model"],
        "trainer": config["trainer"] | config["finetune_trainer"],
        "logger": _within(config["logger"], "finetune"),
    }


def _within(logger: Config, stage: str) -> Config:
    """A stage logs to its job's W&B run, under its own name."""
    return logger | {"prefix": stage} if "id" in logger else logger


def _has_folds(config: Config) -> bool:
    return "fewshot" in config and config["fewshot"]["fold"] is None


def _fold(config: Config, fold: int) -> Config:
    return config | {"fewshot": config["fewshot"] | {"fold": fold}}


def _run_folds(config: Config, folder: Path) -> Run:
    """Each fold is a run in a subfolder. The folder itself gets their mean scores and the last fold's checkpoint."""
    with claimed(folder, config), open_loggers(config, folder) as loggers:
        scores: dict[str, list[float]] = {}
        for fold in range(config["fewshot"]["folds"]):
            stage = _fold(config, fold) | {"logger": _within(config["logger"], f"fold_{fold}")}
            run = _run_stage(stage, folder / f"fold_{fold}")
            for key in sorted({"test/accuracy", "test/voted_accuracy"} & set(run.metrics)):
                scores.setdefault(key, []).append(run.metrics[key])
        metrics = {}
        for key, values in scores.items():
            metrics[key] = mean(values)
            metrics |= {f"{key}_std": stdev(values)} if len(values) > 1 else {}
            metrics |= {f"{key}/fold_{fold}": value for fold, value in enumerate(values)}
        with atomic_write(folder / "last.ckpt") as partial:
            shutil.copyfile(run.checkpoint, partial)
        log_scores(loggers[1:], metrics, 0)
        run = Run(run.model, metrics, folder / "last.ckpt", folder, run.passed_over)
        write_results(run, config, None)
    return run
