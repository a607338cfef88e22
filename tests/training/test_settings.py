"""A setting takes effect or is refused, and odd surroundings stop nothing."""

import os
import subprocess
import sys
import types
from pathlib import Path

import layouts
import numpy as np
import pytest
import scans
import torch
import yaml
from support import PRETRAIN, SMALL, command, run_main, shape

import pointurrl
from pointurrl import InputError, plots
from pointurrl.io import progress
from pointurrl.models.metrics import ClassScores
from pointurrl.ops import backend, devices
from pointurrl.training import read_history, run_folder
from pointurrl.training.settings.requests import load_settings
from pointurrl.training.trainer import choose_hardware

CLASSIFY = ("experiment=classify_folder", *SMALL)


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    """Objects with z up, in tables that begin with an intensity."""
    root = tmp_path_factory.mktemp("tables")
    for name, label in scans.CLASSES.items():
        for number in range(5):
            xyz = shape(16 * number + label)
            scans.save(root / f"{name}/{number}.txt", np.column_stack([np.random.default_rng(0).random(500), xyz]))
    return root


@pytest.fixture(scope="module")
def trained(tables, tmp_path_factory):
    words = (
        f"data.root={tables}",
        "data.columns=[2,3,4]",
        "data.up_axis=z",
        f"output_dir={tmp_path_factory.mktemp('run')}",
    )
    return pointurrl.train(*CLASSIFY, *words)


def test_a_model_and_an_index_remember_that_columns_were_chosen(tables, trained, capsys):
    path = tables / "bowl/0.txt"
    assert run_main("predict", path, "--model", trained.folder, "-o", "a.csv") == 2
    assert "trained with the columns 2,3,4" in capsys.readouterr().err
    assert run_main("predict", path, "--model", trained.folder, "-o", "a.csv", "--columns", "2,3,4") == 0
    index = pointurrl.embed(tables, output="index.npz", columns=(2, 3, 4))
    with pytest.raises(InputError, match="index was made with the columns 2,3,4"):
        pointurrl.search(path, "index.npz")
    for query, columns in [(path, (2, 3, 4)), (scans.save("plain.xyz", shape(3)), None)]:
        assert pointurrl.search(query, index, columns=columns)[0].path == str(path)
    assert run_main("embed", scans.save("a.ply", shape(0)), "--columns", "1,2,3", "-o", "b.npz") == 2


def test_a_choice_among_named_columns_is_not_forgotten():
    np.savetxt("a.csv", np.hstack([shape(0), shape(1)]), delimiter=",", header="x,y,z,X2,Y2,Z2", comments="")
    index = pointurrl.embed("a.csv", output="index.npz", columns=("X2", "Y2", "Z2"))
    for use in (lambda: pointurrl.embed("a.csv", output="index.npz"), lambda: pointurrl.search("a.csv", index)):
        with pytest.raises(InputError, match="index was made with the columns X2,Y2,Z2"):
            use()


def test_fine_tuning_keeps_what_was_said_about_the_files(tables, trained):
    words = *CLASSIFY, f"data.root={tables}", f"pretrained={trained.folder}"
    steps = pointurrl.train(*words).model.preprocessing
    assert (steps.up_axis, steps.columns) == ("z", (2, 3, 4))
    assert pointurrl.train(*words, "data.up_axis=y").model.preprocessing.up_axis == "y"


@pytest.mark.parametrize(
    "word",
    [
        *("data.augmentation=tumble", "model.lr=0.5", "trainer.max_epochs=7", "trainer.precision=bf16", "probe.c=1"),
        *("data.test_fraction=0.5", "data.labels_per_class=1", "encoder.drop_path=0.5", "data.label_field=a"),
    ],
)
def test_evaluate_refuses_what_it_would_not_read(trained, word):
    with pytest.raises(InputError, match=f"{word.partition('=')[0]}=.* would have no effect"):
        pointurrl.evaluate(trained.folder, word)
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("+encoder.num_features=3", "encoder.num_features=3 would have no effect"),
        ("mask.mean=0.7", "only pretraining has masks"),
        ("mask=uniform", "only pretraining has masks"),
        ("probe.c=1", "only pretraining"),
        ("mask_ratios=[0.5]", "except in pretraining"),
        ("recipe.name=paper", "recipe.name would have no effect"),
        ("data.ignore_labels=[3]", "only segmentation"),
        ("pretrained=default", "encoder.width=16 would have no effect: it is 384"),
        ("epochs=5", r"Did you mean trainer\.max_epochs"),
        ("lr=0.1", r"Did you mean model\.lr"),
    ],
)
def test_training_refuses_what_it_would_not_read(words, message):
    with pytest.raises(InputError, match=message):
        pointurrl.train(*CLASSIFY, f"data.root={scans.objects(Path('scans'))}", *words.split())
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("data.labels_per_class=5", "null for scenes"),
        ("data.color=true", "but black"),
        ("data.sampling=fps", "no effect"),
    ],
)
def test_scenes_refuse_what_is_useless_for_them(word, message):
    for seed in range(3):
        room = layouts.room(seed)
        scans.save(f"rooms/{seed}.las", room[:, :3], np.zeros((len(room), 3), int), room[:, 6].astype(int) + 1)
    with pytest.raises(InputError, match=message):
        pointurrl.train("experiment=segment_folder", "data.root=rooms", "data.block_size=1", *SMALL, word)


def test_names_in_any_language_reach_the_config():
    words = "data.label_field=Catégorie (2024)", "data.columns=[Länge,2,Höhe]", "data.ignore_labels=[255,inconnu]"
    data = load_settings(["experiment=segment_folder", *words])["data"]
    assert [data[key] for key in ("label_field", "columns", "ignore_labels")] == [
        "Catégorie (2024)",
        ["Länge", 2, "Höhe"],
        [255, "inconnu"],
    ]


def test_words_as_labels_and_a_verb_of_another_task():
    figure = plots.tsne(np.random.default_rng(0).random((8, 4)), ["cup", "bowl"] * 4)
    assert [text.get_text() for text in figure.axes[0].texts] == ["bowl", "cup"]
    with pytest.raises(InputError, match=r"Pretrainer has no predict.*classify_folder"):
        pointurrl.load("default").predict(shape(0))
    assert not hasattr(pointurrl.load("default"), "complete")


def test_geometry_runs_where_numba_can_write_nowhere():
    script = """
import numba.core.caching, torch
def refuse(self): raise PermissionError
numba.core.caching._CacheLocator.ensure_cache_path = refuse
from pointurrl import ops
print(ops.knn(torch.eye(3)[None], torch.eye(3)[None], 1)[1].flatten().tolist())
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "[0, 1, 2]\n"


def test_a_gpu_without_kernels_gives_way_to_the_cpu(monkeypatch, request):
    def fail(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    devices.has_usable_gpu.cache_clear()
    request.addfinalizer(devices.has_usable_gpu.cache_clear)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    with monkeypatch.context() as patch, pytest.warns(UserWarning, match="Using the CPU.*no kernel image"):  # noqa: PT031
        patch.setattr(torch, "ones", fail)
        assert choose_hardware({"accelerator": "auto", "precision": "auto"})["accelerator"] == "cpu"
    assert pointurrl.embed(scans.save("a.npy", shape(0))).embeddings.shape == (1, 1280)


def test_scoring_in_deterministic_mode_needs_no_array_of_points_by_classes(request):
    request.addfinalizer(lambda: torch.use_deterministic_algorithms(False))
    torch.use_deterministic_algorithms(True)
    truth, scores = torch.arange(1_000_000) % 1001 - 1, ClassScores(1000)  # N x C x C would be a terabyte.
    scores.update(truth.clamp_min(0), truth)
    assert scores.confusion.trace() == scores.confusion.sum() == (truth >= 0).sum()


def test_a_log_that_a_spreadsheet_holds_open_stops_nothing(monkeypatch):
    write = run_folder.write_csv

    def refuse_the_log(path, rows):
        if path.name == "log.csv":
            raise PermissionError(13, "Access is denied")
        write(path, rows)

    with monkeypatch.context() as patch:
        patch.setattr(run_folder, "write_csv", refuse_the_log)
        assert "train/loss" in pointurrl.train(*PRETRAIN, "output_dir=a").metrics
    pointurrl.train("resume=a", "trainer.max_epochs=2")
    assert (len(read_history("a")["train/loss"]), [path.name for path in Path("a").glob("log*")]) == (2, ["log.csv"])


def test_a_recorded_step_keeps_away_from_pytorch3d(monkeypatch):
    theirs, imported = types.ModuleType("theirs"), backend._imported
    monkeypatch.setattr(backend, "_imported", lambda name: theirs if "pytorch3d" in name else imported(name))
    monkeypatch.setenv("POINTURRL_OPS", "pytorch3d")
    with backend.recordable():
        assert backend.backend(torch.device("cuda")) is backend.builtin
    assert backend.backend(torch.device("cuda")) is theirs


def test_an_automatic_precision_is_chosen_anew_on_other_hardware(monkeypatch):
    for is_native, words in {True: [*PRETRAIN, "trainer.precision=auto", "output_dir=a"], False: ["resume=a"]}.items():
        monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda is_native=is_native: is_native)
        pointurrl.train(*words, "trainer.max_epochs=1" if is_native else "trainer.max_epochs=2")
    environment = yaml.safe_load(Path("a/environment.json").read_text())
    assert (environment["precision"], environment["resumed_with"][0]["precision"]) == ("bf16-mixed", "32-true")


def test_several_devices_are_refused_in_a_notebook(monkeypatch):
    monkeypatch.setattr(sys, "ps1", ">>> ", raising=False)
    with pytest.raises(InputError, match="a notebook cannot"):
        pointurrl.train(*PRETRAIN, "trainer.devices=2")
    assert not Path("runs").exists()


def test_any_slurm_task_logs_and_a_pipe_gets_few_lines():
    words = *PRETRAIN, "trainer.enable_progress_bar=true", "trainer.max_epochs=3", "output_dir=a"
    result = command("pointurrl-train", *words, env=os.environ | {"SLURM_PROCID": "3", "SLURM_NTASKS": "4"})
    assert result.stdout.endswith("Passed over: nothing.\n"), result.stderr
    assert len((result.stdout + result.stderr).splitlines()) < 25
    assert len(read_history("a")["train/loss"]) == 3


@pytest.mark.parametrize(
    ("is_screen", "text"), [(True, "Epoch 0: 100%"), (False, "Training: epoch 1 of 1, step 1 of 6")]
)
def test_training_shows_its_progress(monkeypatch, capsys, is_screen, text):
    monkeypatch.setattr("pointurrl.training.trainer.can_redraw", lambda: is_screen)
    monkeypatch.setattr(progress, "_FIRST_SECONDS", 0)
    pointurrl.train(*PRETRAIN, "trainer.enable_progress_bar=true")
    assert "".join(capsys.readouterr()).count(text) >= 1


def test_long_work_prints_a_line_now_and_then_into_a_pipe(monkeypatch, capsys):
    clock = [0]
    monkeypatch.setattr(progress, "time", types.SimpleNamespace(monotonic=lambda: clock[0]))
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    for second in progress.show_progress(range(70), "Predicting", "file"):
        clock[0] = second + 1
    assert capsys.readouterr().err.splitlines() == [f"Predicting: {done} of 70 files" for done in (3, 33, 63)]
