import json
import subprocess
import sys
import zipfile
from pathlib import Path

import layouts
import pytest
import yaml
from support import PRETRAIN, REPOSITORY, SMALL, command


def test_importing_the_package_does_not_import_torch():
    subprocess.run([sys.executable, "-c", "import sys, pointurrl; assert 'torch' not in sys.modules"], check=True)


def test_the_demo_shows_scores_before_and_after():
    sizes = "data.num_train=48", "data.num_test=16", "trainer.enable_progress_bar=true"
    result = command("pointurrl-train", "experiment=demo", *SMALL, *sizes)
    assert result.returncode == 0, result.stderr
    assert "Warning" not in result.stderr
    for key in ("test/patch_chamfer_l2", "test/probe_accuracy"):
        assert any(key in line and "before training" in line for line in result.stdout.splitlines())
    assert [path.name for path in Path().iterdir()] == ["runs"]


@pytest.mark.parametrize(
    ("words", "message"),
    [([], "Choose an experiment"), (["-m", *PRETRAIN, "mask.mean=0.5,50"], "mask.mean must be")],
)
def test_an_error_is_one_line_and_leaves_nothing(words, message):
    result = command("pointurrl-train", *words)
    assert result.returncode == 2
    assert result.stderr.splitlines()[-1].strip().startswith(f"error: {message}")
    assert "Traceback" not in result.stderr
    assert not list(Path().iterdir())


def test_help_lists_experiments_and_keys():
    result = command("pointurrl-train", "--help")
    assert "pretrain_shapenet" in result.stdout
    assert "max_epochs" in result.stdout


def test_a_sweep_of_the_users_own_experiment():
    layouts.write(Path("mine/experiment/own.yaml"), "# @package _global_\ndefaults: [pretrain_synthetic]\nseed: 7\n")
    words = "--config-dir", "mine", "experiment=own", *PRETRAIN[1:], "mask.mean=0.4,0.8", "mask.std=0", "output_dir=a b"
    result = command("pointurrl-train", "-m", *words)
    assert result.returncode == 0, result.stderr
    for mean in (0.4, 0.8):
        stored = yaml.safe_load(Path(f"a b/mask.mean={mean}/config.yaml").read_text())
        assert (stored["mask"]["mean"], stored["seed"]) == (mean, 7)
    assert len(list(Path("a b").glob("*/metrics.json"))) == 2


def test_the_wheel_holds_the_whole_tree_and_runs_outside_it(tmp_path):
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path / "dist", REPOSITORY]
    subprocess.run(build, check=True, capture_output=True)
    (wheel,) = tmp_path.glob("dist/*-py3-none-any.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall("site")
    for source, packaged in {"src/pointurrl": "site/pointurrl", "conf": "site/pointurrl/conf"}.items():
        for path in (REPOSITORY / source).rglob("*.*"):
            assert "__pycache__" in path.parts or (packaged / path.relative_to(REPOSITORY / source)).is_file(), path
    script = (
        "import sys; sys.path.insert(0, 'site'); import pointurrl.conf; pointurrl.train(*sys.argv[1:]);"
        "print(pointurrl.__file__, pointurrl.conf.__file__, {'wandb', 'trimesh', 'h5py', 'pooch'} & set(sys.modules))"
    )
    result = subprocess.run([sys.executable, "-c", script, *PRETRAIN], check=True, capture_output=True, text=True)
    assert result.stdout.count(str(tmp_path / "site")) == 2
    assert result.stdout.endswith("set()\n")


@pytest.mark.slow
def test_the_whole_demo_learns():
    assert command("pointurrl-train", "experiment=demo", "output_dir=a").returncode == 0
    metrics = json.loads(Path("a/metrics.json").read_text())
    assert metrics["test/probe_accuracy"] > metrics["untrained/probe_accuracy"] + 0.1
    assert metrics["test/patch_chamfer_l2"] < metrics["untrained/patch_chamfer_l2"] / 10


@pytest.mark.slow
def test_installing_from_a_git_url(tmp_path):
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-build-isolation", "--target", "site"]
    subprocess.run([*pip, f"git+{REPOSITORY.as_uri()}"], check=True)
    subprocess.run(["env", f"PYTHONPATH={tmp_path / 'site'}", "site/bin/pointurrl-train", *PRETRAIN], check=True)
    assert Path("site/pointurrl/conf/experiment/demo.yaml").is_file()


@pytest.mark.slow
def test_the_training_benchmark_runs():
    words = "--steps=1", "--batch-size=2", "--set", "data.num_train=64", "data.num_test=8"
    result = command("python", REPOSITORY / "benchmarks/training.py", *words)
    assert result.stdout.count(": pointurrl-train |") == 4, result.stderr
