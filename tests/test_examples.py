"""The package is extended from outside, with public names alone."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scans
import torch
from support import ENCODER, PRETRAIN, REPOSITORY, SMALL, bare_trainer, command, run_main, shape, small_data

import pointurrl
from pointurrl import Classifier, InputError, PointEncoder
from pointurrl.data import ObjectDataModule, file_source
from pointurrl.data.shapes import CLASS_NAMES
from pointurrl.models import PointModel
from pointurrl.training import summarize

EXAMPLES = REPOSITORY / "examples"
GENERATED = ["data.num_train=48", "data.num_test=16"]
OWN_ENCODER = [word for word in SMALL if not word.startswith(("encoder.depth", "encoder.heads", "encoder.embedder"))]
# Each example's further overrides, and a value that only it logs or scores.
CASES = {
    "view_agreement": ([*SMALL, *GENERATED], "train/view_agreement_accuracy"),
    "pointnet": ([*OWN_ENCODER, *GENERATED], "test/probe_accuracy"),
    "slenderness": ([*SMALL, *GENERATED], "test/error"),
    "finds": (SMALL, "test/accuracy/mug"),
    "mirror": ([*SMALL, *GENERATED], "test/probe_accuracy"),
}
# All the later steps in one new process, which knows the example only by --import.
LATER = """
import sys, pointurrl
from pointurrl.cli.main import main
def run(*arguments):
    sys.argv = ["pointurrl", *arguments]
    try: main()
    except SystemExit as stop: return stop.code
assert run("evaluate", "run") == 2
module = "--import", f"examples/{NAME}.py"
assert run("evaluate", "run", "output_dir=scored", *module) == 0
for suffix in SUFFIXES:
    assert run("export", "run", "-o", f"model.{suffix}", *module) == 0
assert run("embed", "FOLDER", "--model", "model.safetensors", "-o", "index.npz", *module) == 0
model = pointurrl.load("run")
index = pointurrl.Index.read("index.npz")
assert abs(model.embed(index.paths) - index.embeddings).max() < 1e-5
print(type(model).__name__, type(model.encoder).__name__, *getattr(model, "objectives", ()))
pointurrl.train("--config-dir", "examples", "resume=run", "trainer.max_epochs=2")
"""
LOADED = {
    "view_agreement": "Pretrainer PointEncoder reconstruction field redundancy view_agreement",
    "pointnet": "Pretrainer PointNet",
    "slenderness": "Slenderness PointEncoder",
    "finds": "Classifier PointEncoder",
    "mirror": "Pretrainer PointEncoder",
}


def test_the_examples_are_short_and_use_only_public_names():
    assert {path.stem for path in EXAMPLES.glob("*.py")} == set(CASES)
    for name in CASES:
        text = "".join(path.read_text() for path in EXAMPLES.rglob(f"{name}*.*") if path.suffix in (".py", ".yaml"))
        assert len(text.splitlines()) <= 60
        assert set(re.findall(r"(?<![\w])_\w+", text)) <= {"__init__", "__call__", "_target_", "_global_"}


@pytest.mark.parametrize("name", CASES)
def test_an_example_trains_resumes_loads_evaluates_and_exports_outside_the_checkout(name):
    shutil.copytree(EXAMPLES, "examples")
    for number in range(12):
        kind = ("bottle", "bowl", "mug")[number % 3]
        scans.save(f"FOLDER/{kind}-trench{number % 4}-{number}.ply", shape(16 * number + CLASS_NAMES.index(kind)))
    program, *words = shlex.split(re.search("^pointurrl-train.*", (EXAMPLES / f"{name}.py").read_text(), re.M)[0])
    result = command(program, *words, *CASES[name][0], "output_dir=run")
    assert result.returncode == 0, result.stderr
    first = json.loads(Path("run/metrics.json").read_text())
    assert CASES[name][1] in first

    suffixes = ["safetensors", *["onnx"] * (name in ("pointnet", "slenderness"))]
    script = f"NAME, SUFFIXES = {name!r}, {suffixes}\n{LATER}"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert f"needs the class {name}." in result.stderr
    assert LOADED[name] in result.stdout
    scored = json.loads(Path("scored/metrics.json").read_text())
    assert scored == {key: value for key, value in first.items() if key.startswith(("test/", "interval/"))}
    assert torch.load("run/last.ckpt")["epoch"] == 2


@pytest.mark.parametrize(
    "words",
    [
        ["experiment=classify_modelnet40"],
        ["experiment=segment_shapenetpart"],
        ["experiment=segment_s3dis"],
        ["experiment=complete_modelnet40", "data.num_test=4"],
        ["experiment=slenderness"],
    ],
)
def test_a_new_encoder_is_pretrained_with_contrast_and_works_under_every_head(words, tmp_path_factory):
    shared = f"--config-dir={EXAMPLES}", "encoder=pointnet", "data=synthetic", *OWN_ENCODER, *GENERATED
    if not (start := tmp_path_factory.getbasetemp() / "pointnet").exists():
        pointurrl.train("experiment=pretrain_synthetic", *shared, f"output_dir={start}")
    run = pointurrl.train(*shared, *words, f"pretrained={start}", "model.lr=1e-12")
    torch.testing.assert_close(run.model.encoder.state_dict(), pointurrl.load(start).encoder.state_dict())


def test_a_regression_is_selected_shown_and_written_in_its_own_unit():
    words = f"--config-dir={EXAMPLES}", "experiment=slenderness", *SMALL, *GENERATED, "score_untrained=true"
    run = pointurrl.train(*words, "data.val_fraction=0.3", "select=best", "trainer.max_epochs=10", "output_dir=s/a")
    assert run.metrics["val/error"] == min(pointurrl.training.read_history("s/a")["val/error"].values())
    assert f"| test/error (widths) |\n| --- | --- |\n| 1 | {run.metrics['test/error']:.4g} |" in summarize("s")
    assert [run_main("predict", scans.save("a.ply", shape(0)), "--model", "s/a", "-o", "a.csv") for _ in "ab"] == [0, 0]
    header, row = Path("a.csv").read_text().splitlines()
    expected = run.model(torch.from_numpy(run.model.preprocess("a.ply"))).item()
    assert (header, float(row.split(",")[1])) == ("path,predicted 1", pytest.approx(expected, abs=1e-6))


class Doubled(PointEncoder):
    def __init__(self, factor=2.0, **options):
        super().__init__(**options)
        self.factor = factor

    def encode(self, patches):
        encoding = super().encode(patches)
        return encoding._replace(tokens=self.factor * encoding.tokens)


class Stubborn(Classifier):
    def forward(self, points):
        return super().forward(points) + 100 * (torch.arange(self.num_classes) == 3)


def test_subclasses_come_back_as_themselves_and_are_what_is_scored():
    words = "model._target_=test_examples.Stubborn", "encoder._target_=test_examples.Doubled", "+encoder.factor=3"
    run = pointurrl.train("experiment=classify_modelnet40", "data=synthetic", *SMALL, *GENERATED, *words)
    assert run.metrics[f"test/accuracy/{CLASS_NAMES[3]}"] == 16 * run.metrics["test/accuracy"] == 1
    for model in (pointurrl.load(run.folder), pointurrl.load(pointurrl.export(run.folder, "a.safetensors"))):
        assert (type(model), type(model.encoder), model.encoder.factor) == (Stubborn, Doubled, 3)
    assert type(pointurrl.load_encoder(run.folder).encoder) is Doubled


def test_a_file_never_has_a_module_imported_and_a_class_can_be_passed_in():
    model, trainer = Stubborn(ENCODER, 16), bare_trainer(limit_train_batches=1)
    trainer.fit(model, small_data())
    trainer.save_checkpoint("a.ckpt")
    stored = torch.load("a.ckpt")
    stored["pointurrl"]["task"] = "this.Stubborn"
    torch.save(stored, "a.ckpt")
    with pytest.raises(InputError, match=r"^a\.ckpt needs the class this\.Stubborn.*--import this"):
        pointurrl.load("a.ckpt")
    assert (type(pointurrl.load("a.ckpt", classes=[Stubborn])), "this" in sys.modules) == (Stubborn, False)


def test_an_encoder_is_used_without_lightning_and_takes_a_mask():
    script = """
import sys, numpy, pointurrl, torch
backbone = pointurrl.load_encoder("default")
points = torch.from_numpy(backbone.preprocess(cloud := numpy.random.default_rng(0).random((2000, 3))))
assert numpy.allclose(backbone(points).pooled().detach(), backbone.embed(cloud), atol=1e-5)
mask = torch.arange(backbone.encoder.num_patches)[None] % 2 == 1
assert torch.equal(backbone(points, mask).centers, backbone(points).centers[:, ::2])
numpy.save("a.npy", cloud)
pointurrl.search("a.npy", pointurrl.embed("a.npy"))
print({"lightning", "torchmetrics", "hydra"} & set(sys.modules))
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout == "set()\n", result.stderr


class Sizes(ObjectDataModule):
    target_names = ("size",)

    def __init__(self, factor=1.0, **options):
        super().__init__(**options)
        self.factor = factor

    def list_sources(self):
        paths = sorted(self.check_root().iterdir())
        sources = [file_source(path, np.load, 0, self.preprocessing, [self.factor * int(path.stem)]) for path in paths]
        return {"train": sources[2:], "test": sources[:2]}


def test_a_dataset_gives_targets_and_its_cache_follows_its_arguments():
    for number in range(6):
        scans.save(f"d/{number}.npy", shape(number))
    for factor in (1, 5):
        (data := Sizes(factor, root="d", num_points=64)).setup()
        assert next(iter(data.test_dataloader()))["targets"].tolist() == [[0], [factor]]
    assert data.describe().target_names == ("size",)


class Odd(PointModel):
    def __init__(self, encoder, **options):
        super().__init__(encoder, **options)
        self.scale, self.kernel = torch.nn.Parameter(torch.ones(())), torch.nn.Parameter(torch.ones(64, 64, 64))

    def training_step(self, batch, batch_index):
        return self.scale * self.kernel.mean()


def test_muon_takes_parameters_of_any_shape():
    model = Odd(ENCODER, optimizer="muon")
    bare_trainer(limit_val_batches=0).fit(model, small_data())
    assert max(model.scale, model.kernel.max()) < 1


def test_an_objective_is_refused_outside_pretraining_and_names_its_wrong_key():
    words = f"--config-dir={EXAMPLES}", "+objective=view_agreement"
    with pytest.raises(InputError, match="objective must be left out except in pretraining"):
        pointurrl.train("experiment=classify_modelnet40", "data=synthetic", *SMALL, *GENERATED, *words)
    with pytest.raises(InputError, match=r"objective\.view_agreement\.weight must be at least 0"):
        pointurrl.train(*PRETRAIN, *words, "objective.weight=-1")
