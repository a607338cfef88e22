import csv
import json
from pathlib import Path
from statistics import mean, stdev

import layouts
import numpy as np
import pytest
import scans
import torch
import yaml
from lightning.pytorch import Callback
from support import PRETRAIN, SMALL, command
from torch.testing import assert_close

import pointurrl
from pointurrl import InputError, plots
from pointurrl.training import read_history, summarize
from pointurrl.training.settings import composing
from pointurrl.training.sweep import sweep

GENERATED = ["data.num_train=48", "data.num_test=16"]
FINETUNE_GENERATED = ["finetune_data=synthetic", "finetune_data.num_train=48", "finetune_data.num_test=16"]
FEW = ["fewshot.ways=2", "fewshot.shots=3", "fewshot.queries=2", "fewshot.folds=3"]
PRETRAINING, ACCURACY = ["test/patch_chamfer_l2", "test/probe_accuracy"], ["test/accuracy", "test/mean_accuracy"]
COMPLETION = ["test/chamfer_l2", "test/f_score"]
CLASSIFY = ["experiment=classify_modelnet40", "data=synthetic", *SMALL, *GENERATED]
# The layout, further words and headline scores of each.
EXPERIMENTS = {
    "demo": (None, GENERATED, PRETRAINING),
    "pretrain_synthetic": (None, GENERATED, PRETRAINING),
    "pretrain_default": (None, [*GENERATED, "data.up_axis=y"], PRETRAINING[:1]),
    "finish_default": (None, [*GENERATED, "data.up_axis=y"], PRETRAINING[:1]),
    "pretrain_shapenet": (layouts.shapenet55, [], [*PRETRAINING, "test/patch_chamfer_l2/table"]),
    "pretrain_modelnet40": (layouts.modelnet_resampled, [], PRETRAINING),
    "classify_modelnet40": (layouts.modelnet_hdf5, ["votes=2"], [*ACCURACY, "test/voted_accuracy"]),
    "classify_modelnet10": (layouts.modelnet_meshes, [], ACCURACY),
    "classify_scanobjectnn_objbg": (layouts.scanobjectnn, [], ACCURACY),
    "classify_scanobjectnn_objonly": (layouts.scanobjectnn, [], ACCURACY),
    "classify_scanobjectnn_hardest": (layouts.scanobjectnn, [], ACCURACY),
    "fewshot_modelnet40": (layouts.modelnet_hdf5, [*FEW, "fewshot.folds=1"], ["test/accuracy"]),
    "segment_shapenetpart": (layouts.shapenetpart_text, [], ["test/instance_miou", "test/class_miou", "test/miou/mug"]),
    "segment_s3dis": (layouts.s3dis_raw, [], ["test/miou", "test/mean_accuracy", "test/iou/wall"]),
    "complete_modelnet40": (layouts.modelnet_hdf5, [], COMPLETION),
    "complete_shapenet55": (layouts.shapenet55, [], [*COMPLETION, "test/chamfer_l2/table"]),
    "complete_folder": (scans.objects, [], COMPLETION),
    "pretrain_folder": (scans.objects, [], PRETRAINING),
    "classify_folder": (scans.objects, [], ACCURACY),
    "regress_folder": (scans.measured_objects, ["data.table=data/sizes.csv"], ["test/mae", "test/r2"]),
    "pretrain_lidar": (scans.tiles, ["data.crops_per_epoch=8", "trainer.limit_test_batches=1"], PRETRAINING[:1]),
    "segment_lidar": (scans.tiles, ["data.crops_per_epoch=8"], ["test/miou", "test/iou/6"]),
    "segment_folder": (scans.labelled_objects, [], ["test/miou", "test/mean_accuracy", "test/iou/6"]),
    "ablate_pretraining": (
        layouts.modelnet_hdf5,
        [],
        [*PRETRAINING, "test/patch_chamfer_l2_mask40", "test/patch_chamfer_l2_mask90"],
    ),
    "ablate_mask": (layouts.shapenet55, ["finetune_data.root=modelnet"], [*PRETRAINING, *ACCURACY]),
    "ablate_components": (layouts.shapenet_meshes, ["finetune_data.root=modelnet"], [*PRETRAINING, *ACCURACY]),
}


@pytest.fixture(scope="module")
def pretrained(tmp_path_factory):
    return pointurrl.train(*PRETRAIN, f"output_dir={tmp_path_factory.mktemp('pretrained')}")


def recount(run):
    """The headline scores, worked out again from the run's confusion matrix or from its scores by class."""
    if (path := run.folder / "confusion_matrix.csv").exists():
        with path.open() as file:
            counts = np.array([row[1:] for row in csv.reader(file)][1:], dtype=int)
        hits, true, predicted = counts.diagonal(), counts.sum(axis=1), counts.sum(axis=0)
        scores = {
            "test/accuracy": hits.sum() / true.sum(),
            "test/mean_accuracy": np.mean(hits[true > 0] / true[true > 0]),
        }
        scores["test/miou"] = np.mean(hits / (true + predicted - hits).clip(1))
    else:
        means = {
            "test/class_miou": "test/miou/",
            "test/chamfer_l2": "test/chamfer_l2/",
            "test/f_score": "test/f_score/",
        }
        by_class = {
            key: [v for name, v in run.metrics.items() if name.startswith(prefix)] for key, prefix in means.items()
        }
        scores = {key: mean(values) for key, values in by_class.items() if values}
    return {key: value for key, value in scores.items() if key in run.metrics}


@pytest.mark.parametrize("name", composing.list_options("experiment"))
def test_every_experiment_trains_and_is_rescored_alike(name, pretrained):
    layout, words, headlines = EXPERIMENTS[name]
    layouts.modelnet_hdf5(Path("modelnet"))
    root = [f"data.root={layout(Path('data'))}"] if layout else []
    small = SMALL
    if name.endswith("lidar"):  # Their encoder is of another kind.
        small = [word for word in SMALL if word.startswith("trainer.")]
        pretrained = pointurrl.train("experiment=pretrain_lidar", *small, *root, *EXPERIMENTS["pretrain_lidar"][1])
    run = pointurrl.train(f"experiment={name}", *small, *root, *words, f"pretrained={pretrained.checkpoint}")
    assert {"config.yaml", "last.ckpt", "metrics.json", "report.html"} <= {path.name for path in run.folder.iterdir()}
    stored = json.loads((run.folder / "metrics.json").read_text())
    # Shares lie within 0 and 1, and so do squared distances between parts of a unit sphere that lie together.
    assert all(
        0 < stored[key] < 1 if "chamfer" in key else 0 <= stored[key] <= 1
        for key in headlines
        if name != "regress_folder"
    )
    for key, expected in recount(run).items():
        assert stored[key] == pytest.approx(expected, abs=1e-6), key
    start, trained = ([*model.encoder.parameters()][-1] for model in (pretrained.model, run.model))
    assert 0 < (trained - start).abs().max() < 0.05, "it starts from the pretrained encoder, and trains it"
    rescored = pointurrl.evaluate(run.checkpoint, "trainer.accelerator=cpu").metrics
    own_scores = PRETRAINING if name.startswith("ablate") else headlines
    assert {key: rescored[key] for key in own_scores} == {key: stored[key] for key in own_scores}


@pytest.mark.parametrize(
    ("experiment", "data", "layout", "headline"),
    [
        ("pretrain_shapenet", "s3dis", layouts.s3dis_arrays, "test/patch_chamfer_l2"),
        ("classify_modelnet40", "shapenetpart", layouts.shapenetpart_hdf5, "test/accuracy"),
        ("segment_s3dis", "shapenetpart", layouts.shapenetpart_text, "test/miou"),
    ],
)
def test_any_dataset_goes_with_any_task_that_it_has_labels_for(experiment, data, layout, headline):
    words = f"experiment={experiment}", f"data={data}", f"data.root={layout(Path('data'))}"
    assert headline in pointurrl.train(*words, *SMALL).metrics


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["experiment=segment_shapenetpart", "data=modelnet40"], "needs objects with parts"),
        (["experiment=segment_s3dis", "data=shapenet55"], "needs a label for each point"),
        ([*CLASSIFY, "select=best"], "never on the test split.*data.val_fraction"),
        ([*CLASSIFY, "data.batch_size=1"], "data.batch_size must be at least 2"),
        ([*PRETRAIN, "votes=3"], "votes must be"),
        (["experiment=fewshot_modelnet40", "data=synthetic", "fewshot.ways=1"], "fewshot.ways must be"),
        (
            ["experiment=ablate_mask", "data=synthetic", *SMALL, *GENERATED, "finetune_data.root=x"],
            "finetune_data.root",
        ),
        (["experiment=ablate_mask", "cell=none"], "cells.none"),
    ],
)
def test_a_wrong_combination_is_refused_before_training(words, message):
    with pytest.raises(InputError, match=message):
        pointurrl.train(*words)
    assert not Path("runs").exists()


def test_scenes_with_colour_from_an_encoder_without(pretrained):
    root = layouts.s3dis_pointcept(Path("rooms"))
    words = "data.color=true", "model.lr=1e-2", "trainer.max_epochs=8", f"pretrained={pretrained.checkpoint}"
    run = pointurrl.train("experiment=segment_s3dis", *SMALL, f"data.root={root}", *words)
    assert run.metrics["test/num_points"] == 600
    assert run.metrics["test/accuracy"] > 0.9
    room, order = layouts.room(3), np.random.default_rng(0).permutation(600)
    labels = run.model.predict(room[:, :6])
    assert np.mean(labels == room[:, 6]) == pytest.approx(run.metrics["test/accuracy"], abs=0.01)
    elsewhere = room[order, :6] / [1, 1, 1, 255, 255, 255] + [512695.12, 5648349.89, 310, 0, 0, 0]
    assert np.mean(run.model.predict(elsewhere) == labels[order]) > 0.98
    with pytest.raises(InputError, match="row of 6 values"):
        run.model.predict(room[:, :3])
    with pytest.raises(InputError, match="colours from"):
        run.model.predict(room[:, :6] * 257)


def test_voting_is_seeded_and_reported_apart():
    run = pointurrl.train(*CLASSIFY, "trainer.max_epochs=8", "model.lr=1e-2", "data.num_test=160")
    assert {"confusion_matrix.csv", "confusion_matrix.png", "tsne.png"} <= {path.name for path in run.folder.iterdir()}
    with (run.folder / "confusion_matrix.csv").open() as file:
        counts = np.array([row[1:] for row in csv.reader(file)][1:], dtype=int)
    assert (counts.sum(axis=1) == 10).all()
    assert counts.trace() / 160 == pytest.approx(run.metrics["test/accuracy"])
    first, again, other = (pointurrl.evaluate(run.folder, "votes=3", f"seed={seed}").metrics for seed in (0, 0, 1))
    assert first == again != other
    assert first["test/accuracy"] == other["test/accuracy"] == run.metrics["test/accuracy"]
    assert "test/voted_accuracy" not in run.metrics


class Spoil(Callback):
    """Makes the epochs from the third on far worse than the first two."""

    def on_train_epoch_start(self, trainer, model):
        if trainer.current_epoch >= 2:
            model.decoder.to_points.bias.data += 10


def test_the_epoch_is_selected_on_validation_data():
    words = "data.val_fraction=0.3", "select=best", "trainer.max_epochs=4", "trainer.num_sanity_val_steps=1"
    run = pointurrl.train(*PRETRAIN, *words, "+callbacks.spoil._target_=test_experiments.Spoil")
    by_epoch = list(read_history(run.folder)["val/patch_chamfer_l2"].values())
    assert run.metrics["val/selected_epoch"] == np.argmin(by_epoch) < 2
    assert run.checkpoint.name == "best.ckpt"
    assert_close(run.model.state_dict(), torch.load(run.checkpoint)["state_dict"])
    assert torch.load(run.folder / "last.ckpt")["epoch"] == 4
    assert run.metrics["val/patch_chamfer_l2"] == min(by_epoch)
    assert_close(pointurrl.load(run.folder).state_dict(), run.model.state_dict())
    # A moved run still knows the score to beat.
    moved = pointurrl.train(f"resume={run.folder.rename('moved')}", "trainer.max_epochs=5")
    assert moved.metrics["val/selected_epoch"] == run.metrics["val/selected_epoch"]


def test_few_shot_gives_the_mean_and_spread_of_its_folds_and_resumes():
    words = "experiment=fewshot_modelnet40", "data=synthetic", *SMALL, "data.num_train=48", "data.num_test=32", *FEW
    run = pointurrl.train(*words, "output_dir=a")
    folds = [json.loads(Path(f"a/fold_{fold}/metrics.json").read_text()) for fold in range(3)]
    scores = [fold["test/accuracy"] for fold in folds]
    assert (run.metrics["test/accuracy"], run.metrics["test/accuracy_std"]) == (mean(scores), stdev(scores))
    assert len({tuple(fold) for fold in folds}) == 3, "each fold has its own classes"
    for name in ("metrics.json", "fold_2/metrics.json", "fold_2/last.ckpt"):
        Path("a", name).unlink()
    assert pointurrl.train("resume=a").metrics == run.metrics


def test_evaluate_changes_ratio_and_data_and_leaves_the_run_alone(pretrained):
    before = {path: path.stat().st_mtime_ns for path in pretrained.folder.rglob("*")}
    words = "data=shapenet55", f"data.root={layouts.shapenet55(Path('data'))}", "model.eval_mask_ratio=0.9"
    result = command("pointurrl", "evaluate", pretrained.checkpoint, *words, "output_dir=scored")
    assert "test/patch_chamfer_l2/airplane" in result.stdout, result.stderr
    assert json.loads(Path("scored/metrics.json").read_text())["test/mask_ratio"] == pytest.approx(0.9)
    assert yaml.safe_load(Path("scored/config.yaml").read_text())["data"]["num_points"] == 64
    assert Path("scored/reconstruction.png").is_file()
    for word, message in {
        f"output_dir={pretrained.folder}": "already holds",
        "model.eval_mask_ratio=2": "must be",
    }.items():
        with pytest.raises(InputError, match=message):
            pointurrl.evaluate(pretrained.checkpoint, word)
    assert {path: path.stat().st_mtime_ns for path in pretrained.folder.rglob("*")} == before


def test_evaluate_keeps_a_models_own_test_rooms():
    root = f"data.root={layouts.s3dis_arrays(Path('rooms'))}"
    run = pointurrl.train("experiment=segment_s3dis", *SMALL, root, "data.test=[Area_1]")
    assert pointurrl.evaluate(run.folder, "data=s3dis", root).metrics["test/num_points"] == 1200
    assert pointurrl.evaluate(run.folder, "data.block_size=2").model.preprocessing.block_size == 2


def test_an_ablation_votes_with_its_classifier_and_keeps_its_stages_together():
    words = "experiment=ablate_mask", "data=synthetic", *SMALL, *GENERATED, *FINETUNE_GENERATED
    run = pointurrl.train(*words, "votes=2", "output_dir=a")
    assert "test/voted_accuracy" in run.metrics
    assert pointurrl.train("resume=a").metrics == run.metrics
    assert "test/patch_chamfer_l2" in pointurrl.evaluate("a").metrics
    with pytest.raises(InputError, match=r"trainer\.max_epochs cannot be set"):
        pointurrl.train("resume=a", "trainer.max_epochs=3")


def test_a_checkpoint_does_not_choose_what_evaluate_imports(pretrained):
    stored = torch.load(pretrained.checkpoint)
    stored["config"]["data"]["_target_"] = "this.Zen"
    torch.save(stored, "theirs.ckpt")
    with pytest.raises(InputError, match="not built in and has not been imported"):
        pointurrl.evaluate("theirs.ckpt")


def swept(*words):
    jobs = []
    sweep(["data=synthetic", *SMALL, *GENERATED, *FINETUNE_GENERATED, *words], jobs.append)
    return jobs


def test_the_ablations_sweep_the_papers_cells_unless_told_otherwise():
    table_6 = [(0.4, 0), (0.55, 0), (0.6, 0), (0.8, 0), (0.55, 0.1), (0.55, 0.25), (0.55, 0.5)]
    assert [(job["mask"]["mean"], job["mask"]["std"]) for job in swept("experiment=ablate_mask")] == table_6
    assert [job["mask"]["mean"] for job in swept("experiment=ablate_mask", "mask.mean=0.5,0.7")] == [0.5, 0.7]


def test_table_7_from_two_commands():
    words = "experiment=ablate_components", "data=synthetic", *SMALL, *GENERATED, *FINETUNE_GENERATED
    result = command("pointurrl-train", "-m", *words, "output_dir=table")
    assert result.returncode == 0, result.stderr
    assert "| A | 0 | shared | 1 |" in command("pointurrl", "summarize", "table").stdout
    with Path("table/summary.csv").open() as file:
        rows = list(csv.DictReader(file))
    cells = [(row["cell"], row["model.contrastive_weight"], row["model.mask_token"]) for row in rows]
    assert cells == [("A", "0", "shared"), ("B", "0", "class"), ("C", "0.1", "shared"), ("D", "0.1", "class")]
    tuned = Path("table/cell=D/finetune")
    assert float(rows[3]["test/accuracy mean"]) == json.loads((tuned / "metrics.json").read_text())["test/accuracy"]
    assert yaml.safe_load((tuned / "config.yaml").read_text())["pretrained"].endswith("cell=D/last.ckpt")


def test_summarize_averages_over_seeds_and_keeps_text_as_text():
    runs = [("=1+1", 0, 0.90, 0.002), ("=1+1", 1, 0.94, 0.004), ("a|<b>", 0, 0.5, 0.01), ("late", 0, None, None)]
    for index, (name, seed, accuracy, chamfer) in enumerate(runs):
        layouts.write(Path(f"s/{index}/config.yaml"), yaml.safe_dump({"seed": seed, "data": {"name": name, "size": 1}}))
        if accuracy:
            scores = {
                "test/accuracy": accuracy,
                "test/patch_chamfer_l2": chamfer,
                "test/accuracy/cup": 1,
                "train/loss": 1,
            }
            layouts.write(Path(f"s/{index}/metrics.json"), json.dumps(scores))
    assert summarize("s").splitlines() == [
        "| data.name | runs | test/accuracy (%) | test/patch_chamfer_l2 (x 1000) |",
        "| --- | --- | --- | --- |",
        "| =1+1 | 2 | 92.00 ± 2.83 | 3.00 ± 1.41 |",
        r"| a\|\<b\> | 1 | 50.00 | 10.00 |",
        "",
        "Not finished, and left out: 3",
    ]
    assert Path("s/summary.csv").read_text().splitlines()[1].startswith("'=1+1,2,0.9")
    assert Path("s/summary.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(InputError, match="no finished run"):
        summarize("s/0")


def test_names_stay_text_in_pictures_and_the_report():
    names = ["<script>", r"$\broken$"]
    picture = plots.png(plots.confusion_matrix(np.eye(2), names))
    page = plots.report(names[0], {"root": names[0]}, {f"test/accuracy/{names[0]}": 1}, {"Matrix": picture})
    assert page.count("&lt;script&gt;") == 4
    assert "<script>" not in page
