"""LiDAR tiles: the scene encoder, its data, and whole surveys."""

from pathlib import Path

import laspy
import numpy as np
import pytest
import scans
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from support import ready, run_main

import pointurrl
from pointurrl import InputError
from pointurrl.data import TileDataModule
from pointurrl.nn import SceneEncoder, voxels
from pointurrl.training.settings.requests import load_settings
from pointurrl.transforms import parts

QUICK = [
    "trainer.precision=32",
    "trainer.accelerator=cpu",
    "trainer.enable_progress_bar=false",
    "trainer.max_epochs=1",
    "data.crops_per_epoch=4",
]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    root = tmp_path_factory.mktemp("survey")
    words = f"data.root={scans.tiles(root / 'tiles')}", f"output_dir={root / 'run'}", *QUICK[:4]
    return pointurrl.train("experiment=segment_folder", *words)


def accuracy(model, xyz, classes):
    return (np.array(model.class_names, int)[model.predict(xyz)[: len(classes)]] == classes).mean()


def test_tiles_need_no_settings_even_in_segment_folder(run):
    assert (type(run.model).__name__, run.model.preprocessing.up_axis) == ("TileSegmenter", "z")
    assert run.metrics["test/miou"] > 0.85


def test_a_slope_a_low_point_and_thinning_do_little_harm(run):
    xyz, classes = scans.tile(9)
    level = accuracy(run.model, xyz, classes)
    assert accuracy(run.model, xyz + 0.1 * xyz[:, :1] * (0, 0, 1), classes) > level - 0.02
    assert accuracy(run.model, np.vstack([xyz, xyz[0] - (0, 0, 20)]), classes) > level - 0.005
    assert accuracy(run.model, xyz[::4], classes[::4]) > level - 0.1


def test_no_seam_shows_between_parts(run, monkeypatch):
    xyz, _ = scans.tile(3, side=120, density=3)
    whole = run.model.predict(xyz)
    monkeypatch.setattr(parts, "_MOST_POINTS", 8000)
    assert (run.model.predict(xyz) == whole).mean() > 0.998


@given(st.integers(1, 3000), st.floats(0.1, 100))
def test_parts_own_each_point_once_and_see_all_within_a_unit(count, side):
    xyz = np.random.default_rng(count).uniform(-side, side, (count, 3))
    owned = []
    for plan in parts.divide_into_parts(count, xyz.__getitem__):
        rows, size = plan()
        owned += rows[:size].tolist()
        near = (abs(xyz - xyz[rows[0]])[:, [0, 2]] < 1).all(axis=1)
        assert set(np.flatnonzero(near)) <= set(rows)
    assert sorted(owned) == list(range(count))


def test_the_ground_is_scipys_opening():
    heights = np.random.default_rng(0).random((12, 9))
    x, z = np.indices(heights.shape).reshape(2, -1)
    found = voxels.measure_heights(torch.tensor(np.c_[x, heights.ravel(), z], dtype=torch.float32))[:, 1]
    expected = heights - ndimage.grey_opening(heights, 3, mode="nearest")
    np.testing.assert_allclose(found, 0.6 * np.log1p(4 * expected.ravel()) - 1, atol=1e-5)


def test_the_scenes_of_a_batch_do_not_meet(device):
    encoder, points = (
        SceneEncoder().to(device).eval(),
        torch.rand(2, 3000, 3, device=device) * torch.tensor([1, 0.1, 1], device=device),
    )
    torch.testing.assert_close(
        encoder.encode_points(points)[1], encoder.encode_points(points[1:])[0], atol=1e-4, rtol=0
    )


def test_the_scale_follows_density_and_unit():
    xyz, _ = scans.tile(0, density=30)
    size = parts.choose_voxel_size(xyz, 1.0)
    assert 0.3 < size < 0.7
    assert parts.choose_voxel_size(xyz * 100, None) == pytest.approx(100 * size, rel=0.05)
    assert parts.choose_voxel_size(xyz[::4], 1.0) > 1.5 * size


def test_classes_are_merged_ignored_and_counted_in_points():
    for seed in range(3):
        xyz, classes = scans.tile(seed)
        classes[:50], classes[50:90], classes[90:200] = 7, 3, 0
        scans.save(f"tiles/{'test' if seed == 2 else 'train'}/{seed}.las", xyz, labels=classes * (seed > 0))
    data = ready(TileDataModule("tiles", labels="points", ignore_labels=[7], label_map={3: 5}, labels_per_class=20))
    assert (data.point_class_names, data.describe().point_class_counts) == (("2", "5", "6"), [20, 20, 20])
    for batch in data.train_dataloader():
        counts = [np.bincount(row[row >= 0], minlength=3) for row in batch["point_labels"].numpy()]
        assert (
            0 < np.sum(counts, axis=1).min() <= np.max(counts) <= 20
            or np.max(counts) <= 20 < np.sum(counts, axis=1).min()
        )


def test_the_correction_for_few_labels_favours_the_common_class_and_loses_none():
    words = f"data.root={scans.tiles(Path('tiles'))}", "data.labels_per_class=300", *QUICK[:4]
    run = pointurrl.train("experiment=segment_lidar", *words)
    assert np.argmax(run.model.class_offsets) == 0 < np.ptp(run.model.class_offsets)
    assert min(run.metrics[f"test/iou/{name}"] for name in "256") > 0.3


def test_only_labelled_tiles_are_split():
    for seed in range(8):
        xyz, classes = scans.tile(seed, side=20)
        scans.save(f"tiles/{seed}.las", xyz, labels=classes * (seed in (2, 5)))
    data = ready(TileDataModule("tiles", labels="points"))
    assert sorted([data.split["train"], data.split["test"]]) == [["2.las"], ["5.las"]]
    assert "6 files without a label" in str(data.passed_over)


def test_pretraining_needs_no_labels_and_starts_a_segmenter_with_further_inputs():
    for seed in range(3):
        scans.save(f"plain/{seed}.laz", scans.tile(20 + seed)[0])
    pretraining = pointurrl.train(
        "experiment=pretrain_lidar", "data.root=plain", *QUICK, "trainer.limit_test_batches=1"
    )
    assert {
        "train/reconstruction_loss",
        "train/contrastive_loss",
        "test/patch_chamfer_l2",
    } <= pretraining.metrics.keys()
    for path in scans.tiles(Path("tiles"), 2).iterdir():
        scan = laspy.read(path)
        scan.return_number = 1 + (np.array(scan.classification) == 5)
        scan.write(path)
    words = (
        "data.root=tiles",
        f"pretrained={pretraining.folder}",
        "data.features=[return_number]",
        "model.freeze_encoder=true",
    )
    model = pointurrl.train("experiment=segment_lidar", *words, *QUICK).model
    assert torch.equal(model.encoder.lift.weight[:, :-1], pretraining.model.encoder.lift.weight)
    assert pointurrl.predict("tiles/tile0.laz", model, "out.laz").written


def test_the_loop_of_predicting_correcting_and_training_again(run):
    scans.tiles(Path("tiles"), 2)
    assert run_main("predict", "tiles", "--model", run.folder, "--output", "out", "--field", "classification") == 0
    before, after = laspy.read("tiles/tile0.laz"), laspy.read("out/tile0.laz")
    assert np.array_equal(before.xyz, after.xyz)
    assert np.array_equal(before.classification, after["original_classification"])
    assert np.equal(before.classification, after.classification).mean() > 0.95
    assert 1 / 3 < after["confidence"].min() < after["confidence"].mean() <= 1
    with pytest.raises(InputError, match=r"predicted.*data\.label_field=classification"):
        pointurrl.train("experiment=segment_lidar", "data.root=out", *QUICK)
    with pytest.warns(UserWarning, match="hold predictions"):
        again = pointurrl.train("experiment=segment_lidar", "data.root=out", "data.label_field=classification", *QUICK)
    pointurrl.predict("out/tile0.laz", again.model, "twice.laz", field="classification")
    assert np.array_equal(before.classification, laspy.read("twice.laz")["original_classification"])


def test_a_stopped_survey_goes_on_and_processes_share_it(run, monkeypatch):
    scans.tiles(Path("tiles"), 3)
    with monkeypatch.context() as patch:
        patch.setenv("SLURM_PROCID", "1"), patch.setenv("SLURM_STEP_NUM_TASKS", "2")
        assert run_main("predict", "tiles", "--model", run.folder, "--output", "out") == 0
    assert [path.name for path in Path("out").iterdir()] == ["tile1.laz"]
    outcome = pointurrl.predict("tiles", run.folder, "out")
    assert [path.name for path in outcome.written] == ["tile0.laz", "tile2.laz"]
    assert pointurrl.predict("tiles", run.folder, "out").written == []
    scans.save("tiles/tile1.laz", scans.tile(7)[0])
    with pytest.raises(InputError, match="other inputs or settings"):
        pointurrl.predict("tiles", run.folder, "out")


def test_a_tile_is_never_an_object_and_an_object_never_a_tile():
    for seed in range(2):
        xyz, classes = scans.tile(seed)
        scans.save(f"tiles/{seed}.npz", xyz, labels=classes)
    with pytest.raises(InputError, match=r"georeferenced tile.*segment_lidar"):
        pointurrl.train("experiment=segment_folder", "data.root=tiles")
    for words, task in {(): "TileSegmenter", ("encoder=tiny",): "SemanticSegmenter"}.items():
        settings = load_settings(["experiment=segment_folder", "data.root=tiles", "data.block_size=1", *words])
        assert settings["model"]["_target_"].endswith(task)
    with pytest.raises(InputError, match="does not fit this data"):
        pointurrl.train("experiment=segment_lidar", "data.root=tiles", "pretrained=default")
