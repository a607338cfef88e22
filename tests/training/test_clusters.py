"""Several devices, machines and jobs, and what they tell Weights & Biases."""

import json
import socket
from pathlib import Path

import pytest
import torch
import yaml
from faults import fault, finish, start
from support import PRETRAIN, SMALL
from torch.testing import assert_close
from wandb_files import read_wandb

import pointurrl
from pointurrl import InputError
from pointurrl.training.stages import run_experiment
from pointurrl.training.sweep import sweep

TWO_RANKS = [*PRETRAIN, "data.num_test=7", "data.batch_size=5", "trainer.max_epochs=2"]
QUICK = [*PRETRAIN, "trainer.max_epochs=2", "trainer.limit_test_batches=0"]
GENERATED = ["data=synthetic", *SMALL, "data.num_train=48", "data.num_test=16"]


def assert_ranks_agreed(folder):
    first, second = (json.loads(Path(f"rank{rank}.json").read_text()) for rank in (0, 1))
    assert first == second
    assert len(set(first["ratios"])) > 2
    # Eight steps with five keys from each rank, in a queue of half the 48 shapes.
    assert torch.load(f"{folder}/last.ckpt")["state_dict"]["objectives.contrastive.queue_position"] == 8 * 10 % 24
    scores, alone = json.loads(Path(folder, "metrics.json").read_text()), pointurrl.evaluate(folder).metrics
    assert {key: scores[key] for key in alone} == pytest.approx(alone, rel=1e-5)
    assert scores["test/num_samples"] == 7


def test_a_sweep_on_two_devices_has_one_folder_and_one_wandb_run_for_each_job():
    words = "-m", *TWO_RANKS, "trainer.devices=2", "seed=0,1", "logger=wandb", *fault("Witness"), "output_dir=grid"
    status, output = finish(start(*words))
    assert status == 0, output
    assert_ranks_agreed("grid/seed=1")
    logs = [read_wandb(path) for path in sorted(Path().rglob("*.wandb"))]
    assert [(log.name, log.group) for log in logs] == [("seed=0", "grid"), ("seed=1", "grid")]
    assert logs[0].id != logs[1].id
    assert all(len(log.values("train/loss")) == 2 and log.values("test/probe_accuracy") for log in logs)


def test_two_machines_through_torchrun():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        cluster = (
            "--nnodes=2",
            "--nproc-per-node=1",
            "--master-addr=127.0.0.1",
            f"--master-port={probe.getsockname()[1]}",
        )
    words = "-m", "pointurrl.cli.train", *TWO_RANKS, *fault("Witness"), "output_dir=a"
    results = list(map(finish, [start(*cluster, f"--node-rank={node}", *words, program="torchrun") for node in (0, 1)]))
    assert [(status, "The checkpoint is" in output) for status, output in results] == [(0, True), (0, False)], results
    assert_ranks_agreed("a")


@pytest.mark.slow
@pytest.mark.parametrize("recipe", ["paper", "tuned"])
def test_two_devices_resume_exactly_and_their_errors_are_short(recipe):
    words = *TWO_RANKS, f"recipe={recipe}", "trainer.devices=2", "trainer.max_epochs=4"
    assert finish(start(*words, *fault("Signal", name="SIGTERM", step=6), "output_dir=a"))[0] == 143
    assert torch.load("a/last.ckpt")["global_step"] == 4
    with pytest.raises(InputError, match="began on 2 device"):
        pointurrl.train("resume=a", "trainer.devices=1")
    assert [finish(start("resume=a", "trainer.devices=2"))[0], finish(start(*words, "output_dir=b"))[0]] == [0, 0]
    assert_close(*(torch.load(f"{run}/last.ckpt")["state_dict"] for run in "ab"), atol=0, rtol=0)
    status, output = finish(start(*words, *fault("Diverge")))
    assert (status, "error: The loss stopped being finite at step 9" in output) == (2, True), output


def test_a_failed_job_spares_the_others_and_the_sweep_finishes_only_what_is_missing():
    words = [*QUICK, "seed=0,1,2", *fault("Crash", seed=1), "output_dir=grid"]
    with pytest.raises(InputError, match=r"1 of 3 jobs failed.*\n  seed=1: power cut\n.*output_dir=grid"):
        sweep(words, run_experiment)
    assert sorted(path.parent.name for path in Path().glob("grid/*/metrics.json")) == ["seed=0", "seed=2"]
    again = []
    sweep([*words, "seed=0,1,2,3"], lambda config: again.append(config) or run_experiment(config))
    assert [(config["seed"], bool(config["resume"])) for config in again] == [(1, True), (3, False)]
    assert not list(Path().glob("grid/*/error.txt"))
    sweep([*words, "seed=2", "mask.mean=0.55,0.7"], lambda config: again.append(config["mask"]["mean"]))
    assert again[2:] == [0.7], "the other job is there already, under another name"
    with pytest.raises(InputError, match="already holds a run with other settings"):
        sweep([*words, "model.lr=0.1"], run_experiment)


def test_submitit_requeues_a_job_from_its_checkpoint():
    status, output = finish(
        start("-m", *QUICK, "hydra/launcher=submitit_local", *fault("Signal", name="SIGUSR2"), "output_dir=grid")
    )
    assert status == 0, output
    (errors,), (scores,) = Path("grid/.submitit").rglob("*.err"), Path("grid").glob("*/metrics.json")
    assert "Stopped. Go on with" in errors.read_text()
    assert list(pointurrl.training.read_history(scores.parent)["train/loss"]) == [5, 11]


def test_a_restart_by_the_scheduler_goes_on_with_its_own_run(monkeypatch):
    words = *QUICK, *fault("Crash"), "output_dir=a"
    with pytest.raises(RuntimeError, match="power cut"):
        pointurrl.train(*words)
    for name, value in {"RESTART_COUNT": "1", "NTASKS": "4", "JOB_NAME": "job", "PROCID": "0"}.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    assert torch.load(pointurrl.train(*words).checkpoint)["global_step"] == 12


def test_wandb_gets_the_whole_story_in_one_run_across_a_resume():
    words = *PRETRAIN, "trainer.max_epochs=3", "trainer.log_every_n_steps=2", "logger=wandb", *fault("Crash", step=15)
    with pytest.raises(RuntimeError, match="power cut"):
        pointurrl.train(*words, "output_dir=a")
    run = pointurrl.train("resume=a")
    first, second = map(read_wandb, sorted(Path("a").rglob("*.wandb"), key=lambda path: path.stat().st_mtime))
    assert first.id == second.id == yaml.safe_load(Path("a/config.yaml").read_text())["logger"]["id"]
    assert (first.exit_code, second.exit_code, second.config["model"]["queue_size"]) == (1, 0, 64)
    for key in ("train/mask_ratio", "lr", "clouds_per_second", "train/step_loss"):
        assert [step for step, _ in first.values(key) + second.values(key)] == list(range(1, 18, 2)), key
    assert [step for step, _ in first.values("train/loss") + second.values("train/loss")] == [5, 11, 17]
    for key in ("train/reconstruction_loss", "train/contrastive_loss", "val/probe_accuracy", "test/probe_accuracy"):
        assert second.values(key)[-1][1] == pytest.approx(run.metrics[key])
    assert second.values("clouds/reconstruction/count")[0][1] == 16
    assert len(list(Path("a").glob("wandb/offline-*/files/media/object3D/**/*.pts.json"))) == 16


def test_wandb_gets_segmentations_and_the_confusion_matrix():
    pointurrl.train("experiment=segment_s3dis", *GENERATED, "logger=wandb", "output_dir=a")
    (log,) = map(read_wandb, Path("a").rglob("*.wandb"))
    assert log.values("clouds/segmentation/_type")[0][1] == "object3D"
    assert log.values("pictures/confusion_matrix/_type")[0][1] == "image-file"


def test_a_job_of_several_stages_is_one_wandb_run():
    few = "fewshot.ways=2", "fewshot.shots=2", "fewshot.queries=1", "fewshot.folds=2"
    run = pointurrl.train("experiment=fewshot_modelnet40", *GENERATED, *few, "logger=wandb", "output_dir=a")
    (log,) = map(read_wandb, Path().rglob("*.wandb"))
    assert log.values("fold_1/test/accuracy")[0][1] == run.metrics["test/accuracy/fold_1"]
    assert log.values("test/accuracy")[0][1] == run.metrics["test/accuracy"]


def test_without_a_logger_no_connection_is_made(monkeypatch):
    monkeypatch.delenv("WANDB_MODE")
    monkeypatch.setattr(socket.socket, "connect", lambda *address: pytest.fail(f"connected to {address}"))
    assert not (pointurrl.train(*PRETRAIN).folder / "wandb").exists()
