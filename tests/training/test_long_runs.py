"""Runs repeat, survive and lose nothing."""

import csv
import json
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import layouts
import pytest
import scans
import torch
from faults import fault, finish, start
from filelock import FileLock
from support import PRETRAIN, SMALL, shape
from torch.testing import assert_close

import pointurrl
from pointurrl import InputError
from pointurrl.objectives import MomentumContrast

GENERATED = ["data=synthetic", *SMALL, "data.num_train=48", "data.num_test=8", "trainer.max_epochs=3"]
LOGGED = ["trainer.log_every_n_steps=2", "trainer.limit_test_batches=0"]
LONG = [*PRETRAIN, "trainer.max_epochs=3", *LOGGED]


@pytest.fixture(scope="module", autouse=True)
def _one_thread():
    """As in the processes that the tests start: sums depend on the number of threads."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(scope="module")
def straight(tmp_path_factory, _one_thread):
    return pointurrl.train(*LONG, f"output_dir={tmp_path_factory.mktemp('straight')}").folder


def assert_same_run(folder, other):
    def record(run):
        with Path(run, "log.csv").open() as file:
            rows = [row | {"clouds_per_second": None} for row in csv.DictReader(file)]
        return rows, json.loads(Path(run, "metrics.json").read_text())

    ours, theirs = (torch.load(Path(run, "last.ckpt"), weights_only=True) for run in (folder, other))
    assert_close(ours["state_dict"], theirs["state_dict"], atol=0, rtol=0)
    assert ours["lr_schedulers"] == theirs["lr_schedulers"]
    assert record(folder) == record(other)


def test_a_seed_gives_the_same_run_with_any_number_of_workers(straight):
    assert_same_run(pointurrl.train(*LONG, "seed=0", "data.num_workers=2").folder, straight)
    with pytest.raises(AssertionError):
        assert_same_run(pointurrl.train(*LONG, "seed=1").folder, straight)
    recorded = json.loads((straight / "environment.json").read_text())
    assert (recorded["versions"]["torch"].partition("+")[0], set(recorded["data"])) == (
        torch.__version__.partition("+")[0],
        {"train", "test"},
    )


@pytest.mark.parametrize(
    ("step", "words"),
    [
        (1, LONG),
        (6, LONG),
        (7, [*LONG, "data.num_workers=1"]),
        (12, [*LONG, "data.val_fraction=0.3", "select=best"]),
        (8, [*LONG, "recipe=tuned"]),
        (4, [*LONG, "trainer.accumulate_grad_batches=4"]),
        (9, ["experiment=classify_modelnet40", *GENERATED, *LOGGED, "data.val_fraction=0.3"]),
        (9, ["experiment=segment_shapenetpart", *GENERATED, *LOGGED]),
        (9, ["experiment=segment_s3dis", *SMALL, "data.root=rooms", "trainer.max_epochs=4", *LOGGED]),
        (9, ["experiment=complete_modelnet40", *GENERATED, *LOGGED, "encoder.width=64"]),
    ],
)
def test_every_task_resumes_exactly_at_any_step(step, words):
    layouts.s3dis_arrays(Path("rooms"))
    with pytest.raises(RuntimeError, match="power cut"):
        pointurrl.train(*words, *fault("Crash", step=step), "save_every_minutes=0", "output_dir=a")
    assert step == 1 or torch.load("a/last.ckpt")["global_step"] == step - 1
    pointurrl.train(*words, "output_dir=b")
    for _ in range(2):  # The second time there is nothing left to train.
        assert_same_run(pointurrl.train("resume=a").folder, "b")


@pytest.mark.parametrize("limit", ["trainer.max_epochs=1", "trainer.max_steps=8"])
def test_a_finished_run_can_be_extended(limit):
    pointurrl.train(*PRETRAIN, "trainer.max_epochs=3", limit, "output_dir=a")
    pointurrl.train("resume=a", "trainer.max_epochs=3", "trainer.max_steps=-1")
    history = pointurrl.training.read_history("a")
    assert ({5, 11, 17} - set(history["train/loss"]), list(history["test/probe_accuracy"])) == (set(), [18])
    for word in ("trainer.accumulate_grad_batches=2", "trainer.limit_train_batches=2"):
        with pytest.raises(InputError, match="cannot be set when resuming"):
            pointurrl.train("resume=a", word)
    Path("a/last.ckpt").unlink()
    with pytest.raises(InputError, match="is gone"):
        pointurrl.train("resume=a")


@pytest.mark.parametrize(
    ("words", "status", "saved", "message"),
    [
        (fault("Signal", name="SIGTERM"), 143, 9, "Go on with: pointurrl-train resume='a b'"),
        ([*fault("Signal", name="SIGINT"), "data.num_workers=1"], 130, 9, "Go on with: pointurrl-train resume='a b'"),
        ([*fault("KillWhileSaving"), "save_every_minutes=0"], -9, 8, ""),
        ([*fault("FillDisk"), "save_every_minutes=0"], 2, 8, "File too large. What the run had saved is whole"),
    ],
    ids=["SIGTERM", "Ctrl-C", "SIGKILL in a save", "full disk"],
)
def test_a_stopped_process_leaves_a_run_that_resumes(straight, words, status, saved, message):
    found, output = finish(start(*LONG, *words, "output_dir=a b"))
    assert (found, message in output, "Traceback" in output) == (status, True, False), output
    assert torch.load("a b/last.ckpt")["global_step"] == saved
    assert_same_run(pointurrl.train("resume=a b").folder, straight)


@pytest.mark.slow
def test_twenty_kills_at_random_moments_lose_nothing():
    words = *PRETRAIN, "trainer.max_epochs=80", "data.val_fraction=0.3", "trainer.log_every_n_steps=3"
    pointurrl.train(*words, "output_dir=straight")
    rng, steps = random.Random(0), []
    process = start(*words, *fault("Dawdle"), "save_every_minutes=0", "output_dir=a")
    for _ in range(20):
        began = time.time()
        # From when it has claimed its folder: a kill among the imports would test nothing.
        while not (Path("a/config.yaml").exists() and Path("a/config.yaml").stat().st_mtime > began):
            assert process.poll() is None, finish(process)
            time.sleep(0.01)
        time.sleep(rng.uniform(0, 2))
        os.killpg(process.pid, signal.SIGKILL)
        assert finish(process)[0] == -9
        steps.append(torch.load("a/last.ckpt")["global_step"] if Path("a/last.ckpt").exists() else 0)
        process = start("resume=a")
    assert finish(process)[0] == 0
    assert steps == sorted(steps)
    assert len(set(steps)) > 5
    assert_same_run("a", "straight")


def test_a_non_finite_loss_names_its_step_and_keeps_the_last_checkpoint():
    with pytest.raises(InputError, match=r"finite at step 9\. last\.ckpt is from before"):
        pointurrl.train(*LONG, *fault("Diverge"), "output_dir=a")
    assert torch.load("a/last.ckpt")["global_step"] == 6
    assert all(parameter.abs().max() < 10 for parameter in pointurrl.load("a").parameters())


def test_out_of_memory_names_the_batch_size_and_accumulation():
    with pytest.raises(InputError, match=r"Out of memory.*data\.batch_size=4 trainer\.accumulate_grad_batches=2"):
        pointurrl.train(*LONG, *fault("Exhaust", step=1))


def test_accumulation_keeps_the_schedule_and_the_momentum(monkeypatch):
    updates, rates = [], []
    monkeypatch.setattr(
        MomentumContrast, "after_optimizer_step", lambda moco, encoder: updates[-1].append(moco.momentum)
    )
    for words in ([], ["data.batch_size=4", "trainer.accumulate_grad_batches=2"]):
        updates.append([])
        rates.append(pointurrl.training.read_history(pointurrl.train(*LONG, *words).folder)["lr"])
    assert updates[0] == updates[1] == [1 - 15 / 18] * 18
    assert rates[0] == rates[1]


def test_a_run_in_progress_cannot_be_resumed_beside_itself(straight):
    with FileLock(straight / ".lock"), pytest.raises(InputError, match="Another job is running"):
        pointurrl.train(f"resume={straight}")


def test_moved_data_resumes_and_changed_data_does_not():
    root = scans.objects(Path("scans"))
    run = pointurrl.train("experiment=pretrain_folder", "data.root=scans", *SMALL, *LOGGED)
    words = f"resume={run.folder}", f"data.root={root.rename('moved')}", "trainer.max_epochs=2"
    pointurrl.train(*words)
    scans.save(Path("moved", json.loads((run.folder / "split.json").read_text())["train"][0]), shape(7))
    with pytest.raises(InputError, match=r"not what .* began with.*allow_changed_data=true"):
        pointurrl.train(*words)
    pointurrl.train(*words, "allow_changed_data=true")
    assert len(json.loads((run.folder / "environment.json").read_text())["resumed_with"]) == 1


def test_two_jobs_that_build_one_cache_at_once_both_succeed(tmp_path):
    script = (
        "import sys; from pointurrl.data import SyntheticDataModule; print(flush=True); input();"
        "data = SyntheticDataModule(600, 8); data.setup(); print(data.fingerprints)"
    )
    options = {
        "env": os.environ | {"POINTURRL_CACHE": str(tmp_path)},
        "stdin": subprocess.PIPE,
        "stdout": subprocess.PIPE,
    }
    jobs = [subprocess.Popen([sys.executable, "-c", script], text=True, **options) for _ in range(2)]
    for job in jobs:
        job.stdout.readline()
    for job in jobs:
        print(file=job.stdin, flush=True)
    first, second = map(finish, jobs)
    assert first == second == (0, first[1])
    assert len(list(tmp_path.glob("datasets/*/index.json"))) == 2
