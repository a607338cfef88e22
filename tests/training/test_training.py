import json
import pickle
import shutil
from pathlib import Path

import layouts
import numpy as np
import pytest
import torch
import yaml
from hydra import compose, initialize_config_dir
from hypothesis import given
from hypothesis import strategies as st
from support import PRETRAIN, SMALL, Intruder, command, shape
from torch.testing import assert_close

import pointurrl
from pointurrl import InputError
from pointurrl.training import read_history, trainer
from pointurrl.training.callbacks import probe
from pointurrl.training.settings import composing
from pointurrl.training.settings.requests import load_settings


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return pointurrl.train(*PRETRAIN, "trainer.max_epochs=3", f"output_dir={tmp_path_factory.mktemp('run')}")


def test_the_run_folder(run):
    assert {path.name for path in run.folder.glob("[!.]*")} == {
        "config.yaml",
        "last.ckpt",
        "metrics.json",
        "report.html",
        "log.csv",
        "environment.json",
        "tsne.png",
        "curves.png",
        "reconstruction.png",
    }
    assert json.loads((run.folder / "metrics.json").read_text()) == run.metrics
    assert {"test/patch_chamfer_l2", "test/probe_accuracy", "val/probe_accuracy", "train/loss"} <= set(run.metrics)
    assert yaml.safe_load((run.folder / "config.yaml").read_text())["model"]["contrastive_weight"] == 0.1
    assert "test/probe_accuracy" in (run.folder / "report.html").read_text()
    assert len(read_history(run.folder)["train/contrastive_loss"]) == 3
    assert torch.load(run.checkpoint, weights_only=True)["epoch"] == 3


def test_a_checkpoint_is_all_that_is_needed(run):
    model = pointurrl.load(shutil.copy(run.checkpoint, "moved.ckpt"))
    assert not model.training
    assert (model.preprocessing.num_points, model.class_names[0]) == (64, "airplane")
    np.testing.assert_array_equal(model.embed(shape(0)), run.model.embed(shape(0)))
    larger = pointurrl.load(run.folder, num_points=256, num_patches=32)
    assert len(larger.reconstruct(shape(0)).points) == 32 * 8


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda stored: stored | {"extra": Intruder()}, "no code in it ran"),
        (lambda stored: {"weights": torch.zeros(1)}, "not a checkpoint of"),
        (lambda stored: stored | {"pointurrl": {"format_version": 99}}, "format 99.*Upgrade"),
        (lambda stored: stored | {"state_dict": {}}, r"lacks the tensor encoder\."),
        (lambda stored: stored | {"hyper_parameters": {"mask": None}}, "has shape"),
    ],
)
def test_a_bad_checkpoint_is_refused(run, spoil, message):
    torch.save(spoil(torch.load(run.checkpoint)), "bad.ckpt")
    with pytest.raises(InputError, match=rf"bad\.ckpt.*{message}"):
        pointurrl.load("bad.ckpt")
    assert not Path("intruded").exists()


def test_a_cut_off_or_foreign_file_is_refused_in_one_line(run):
    for content in (run.checkpoint.read_bytes()[:5000], b"", b"hello", pickle.dumps(Intruder(), 2)):
        Path("bad.ckpt").write_bytes(content)
        with pytest.raises(InputError, match=r"^bad\.ckpt[^\n]*$"):
            pointurrl.load("bad.ckpt")


def test_resuming_refuses_what_it_could_not_apply_and_keeps_the_untrained_scores():
    first = pointurrl.train(*PRETRAIN, "score_untrained=true", "output_dir=a")
    stored = Path("a/config.yaml").read_text()
    for word in ("model.lr=1e-5", "data.num_points=128", "encoder=base", "seed=1"):
        with pytest.raises(InputError, match=f"{word.partition('=')[0]} cannot be set when resuming"):
            pointurrl.train("resume=a", word)
    assert Path("a/config.yaml").read_text() == stored
    longer = pointurrl.train("resume=a", "seed=0", "trainer.max_epochs=2")
    assert longer.metrics["untrained/patch_chamfer_l2"] == first.metrics["untrained/patch_chamfer_l2"]
    assert torch.load(longer.checkpoint)["epoch"] == 2


def test_a_run_is_never_overwritten(run):
    before = run.checkpoint.read_bytes()
    with pytest.raises(InputError, match=r"already holds a run.*resume="):
        pointurrl.train(*PRETRAIN, f"output_dir={run.folder}")
    assert run.checkpoint.read_bytes() == before
    assert pointurrl.train(*PRETRAIN).folder != pointurrl.train(*PRETRAIN).folder


def test_a_run_that_ends_within_an_epoch_keeps_its_last_step():
    run = pointurrl.train(*PRETRAIN, "trainer.max_epochs=5", "trainer.max_steps=8")
    assert torch.load(run.checkpoint)["global_step"] == 8


def test_a_diverged_run_stops_before_it_saves():
    with pytest.raises(InputError, match="stopped being finite"):
        pointurrl.train(*PRETRAIN, "model.lr=1e30", "output_dir=a")
    assert not Path("a/last.ckpt").exists()


def test_pretrained_gives_the_encoder_and_its_size(run):
    words = [word for word in PRETRAIN if not word.startswith("encoder.width")]
    model = pointurrl.train(*words, f"pretrained={run.checkpoint}", "model.lr=1e-12", "output_dir=a").model
    assert_close(dict(model.encoder.named_parameters()), dict(run.model.encoder.named_parameters()))
    assert yaml.safe_load(Path("a/config.yaml").read_text())["encoder"]["width"] == 16


@pytest.mark.parametrize(
    ("words", "layout"),
    [
        (["experiment=pretrain_modelnet40", "mask=uniform", "mask.pattern=block"], layouts.modelnet_resampled),
        (["experiment=pretrain_shapenet", "data=modelnet10", "data.val_fraction=0.25"], layouts.modelnet_meshes),
        (["experiment=demo", "data=modelnet40", "recipe=paper"], layouts.modelnet_hdf5),
    ],
)
def test_experiments_train_on_real_layouts(words, layout):
    run = pointurrl.train(*words, *SMALL, f"data.root={layout(Path('my scans (Zürich), 2024'))}")
    assert run.metrics["test/patch_chamfer_l2"] > 0
    assert 0 <= run.metrics["test/probe_accuracy"] <= 1


def test_limits_bound_the_probe_and_training_never_shows_it_the_test_split(monkeypatch):
    seen, features = [], probe.compute_features

    def spy(model, data, objects):
        seen.append((len(objects), objects.store is data.splits["test"].store))
        return features(model, data, objects)

    monkeypatch.setattr(probe, "compute_features", spy)
    pointurrl.train(*PRETRAIN, "trainer.limit_val_batches=2", "trainer.limit_test_batches=1")
    assert seen == [(16, False), (16, False), (8, False), (8, True)]
    metrics = pointurrl.train(*PRETRAIN, "trainer.limit_val_batches=0", "trainer.limit_test_batches=0").metrics
    assert len(seen) == 4
    assert not any(key.startswith(("val/", "test/")) for key in metrics)


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("trainer.max_epoch=3", "no key trainer.max_epoch. Did you mean trainer.max_epochs"),
        ("batch_size=3", "Did you mean data.batch_size"),
        ("+model.colour=red", "no key model.colour"),
        ("+trainer.colour=red", "no key trainer.colour"),
        ("+epochs=3", "no key epochs"),
        ("encoder=huge", "encoder=huge does not exist. Choose from: base, invariant, scene, tiny"),
        ("data.batch_size=0", "data.batch_size must be above 0"),
        ("data.batch_size=many", "data.batch_size must be a whole number"),
        ("data.num_points=4", "data.num_points must be at least 16"),
        ("mask.mean=55", "mask.mean must be between 0 and 1"),
        ("mask.pattern=dots", "mask.pattern must be one of random, block"),
        ("mask.mean=0.4,0.5", "-m"),
        ("model.lr=-1", "model.lr must be above 0"),
        ("model.lr=${nowhere}", "model.lr"),
        ("model._target_=os.system", "model._target_ must name a subclass"),
        ("encoder.heads=5", "encoder.heads must be a divisor"),
        ("seed=abc", "seed must be a whole number"),
        ("trainer.max_epochs=-1", "trainer.max_epochs must be"),
        ("trainer.precision=8", "trainer.precision must be"),
        ("trainer.devices=0", "trainer.devices=0"),
        ("trainer.accelerator=abacus", "trainer.accelerator=abacus"),
        ("trainer.limit_test_batches=1.5", "trainer.limit_test_batches must be"),
        ("trainer.limit_train_batches=0.01", "trainer.limit_train_batches must be"),
        ("trainer.limit_test_batches=0.1", "trainer.limit_test_batches must be"),
        ("trainer.max_steps=0", "trainer.max_steps must be"),
        ("+trainer.num_nodes=2", "torchrun --nnodes"),
        ("probe=null", "probe must be changed by its keys"),
        ("~seed", "cannot be deleted"),
        ("+callbacks.a._target_=lightning.pytorch.callbacks.EarlyStopping", "callbacks.a: .*monitor"),
        ("data.root=somewhere", "data.root must be left out"),
        ("pretrained=gone.ckpt", "pretrained: There is no checkpoint gone.ckpt"),
        ("resume=gone", "resume: gone has no config.yaml"),
        ("max epochs", "Cannot read 'max epochs'"),
    ],
)
def test_a_wrong_setting_is_named_before_anything_is_written(word, message):
    with pytest.raises(InputError, match=message) as caught:
        pointurrl.train(*PRETRAIN, word)
    assert "\n" not in str(caught.value)
    assert not list(Path().iterdir())


@given(st.text("a '\"\\,=()[é", max_size=8))
def test_any_path_survives_the_override_grammar(text):
    assert composing.get_value("data.root", composing.parse([f"data.root=/{text}"])) == f"/{text}"


def test_train_works_inside_another_hydra_application(tmp_path):
    layouts.write(tmp_path / "theirs.yaml", "answer: 42")
    with initialize_config_dir(str(tmp_path), version_base="1.3"):
        assert load_settings(["experiment=demo"])["score_untrained"]
        assert compose("theirs").answer == 42


@pytest.mark.parametrize(("native", "expected"), [(True, "bf16-mixed"), (False, "32-true")])
def test_the_default_precision_follows_the_hardware(monkeypatch, native, expected):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: native)
    settings = load_settings(["experiment=demo", "trainer.accelerator=cpu"])["trainer"]
    assert trainer.choose_hardware(settings)["precision"] == expected


def test_wandb_without_a_key_fails_before_the_data_loads(monkeypatch, tmp_path):
    monkeypatch.delenv("WANDB_MODE")
    monkeypatch.delenv("WANDB_API_KEY", raising=False)
    monkeypatch.setenv("NETRC", str(tmp_path / "none"))
    result = command("pointurrl-train", "experiment=pretrain_shapenet", "logger=wandb")
    assert (result.returncode, "needs a key" in result.stderr) == (2, True), result.stderr
