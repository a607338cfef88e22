"""The encoder that no pose disturbs, and what is built on it."""

from pathlib import Path

import numpy as np
import pytest
import scans
import torch
import yaml
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation
from sklearn.neighbors import KNeighborsClassifier
from support import SMALL, run_main, shape
from torch.testing import assert_close

import pointurrl
from pointurrl import InputError, plots
from pointurrl.data import AssortedDataModule
from pointurrl.data.shapes import generate_shape
from pointurrl.models.probe import knn_accuracy
from pointurrl.nn import InvariantEncoder
from pointurrl.nn.moments import project_on_normal
from pointurrl.transforms import Scan

MODEL = pointurrl.load_encoder("default")
QUICK = ["trainer.precision=32", "trainer.max_epochs=1", "trainer.accelerator=cpu", "trainer.enable_progress_bar=false"]


def cosine(first, second):
    return (first * second).sum(-1) / np.linalg.norm(first, axis=-1) / np.linalg.norm(second, axis=-1)


def turned(cloud, seed):
    return Rotation.random(random_state=seed).apply(cloud)


@given(st.integers(0, 10**6), st.sampled_from([100, 700, 1024, 5000, 30_000]))
def test_a_turned_moved_and_shuffled_copy_has_the_same_embedding(seed, size):
    cloud = AssortedDataModule._shape(seed, size, rng := np.random.default_rng(seed))[0]
    assert cosine(*MODEL.embed([cloud, rng.permutation(turned(cloud, seed)) * 30 + 5e5])) >= 0.999


def test_an_untrained_one_knows_just_as_much_of_the_pose_as_it_is_told(device):
    encoder, cloud = InvariantEncoder(32, 2).to(device).eval(), shape(5, 600)
    about_up = Rotation.from_euler("y", 1).apply(cloud)
    points = torch.tensor(np.stack([cloud, about_up, turned(cloud, 0)]), dtype=torch.float32, device=device)
    for pose, expected in {"any": [True, True], "upright": [True, False], "aligned": [False, False]}.items():
        encoder.pose = pose
        first, *others = encoder(points).tokens
        assert [torch.allclose(first, other, atol=2e-3) for other in others] == expected


def test_the_adjugate_of_a_plane_projects_on_its_normal():
    axes = torch.tensor(Rotation.random(random_state=0).as_matrix(), dtype=torch.float32)
    found = project_on_normal(axes @ torch.tensor([0.6, 0.4, 0]).diag() @ axes.T)
    assert_close(found, axes[:, 2:] @ axes[:, 2:].T, atol=0.04, rtol=0)


@pytest.mark.parametrize("up", ["x", "z", "-x", "-y", "-z"])
def test_each_signed_axis_is_brought_up(up):
    cloud, direction = shape(5, 900), np.eye(3)["xyz".index(up[-1])] * (-1 if up[0] == "-" else 1)
    lying = Rotation.align_vectors([direction], [[0, 1, 0]])[0].apply(cloud)
    upright = MODEL.embed(cloud, up="y")
    assert cosine(upright, MODEL.embed(lying, up=up)) > 0.999 > 0.9 > cosine(upright, MODEL.embed(lying, up="y"))


def test_an_index_keeps_its_pose_and_its_sizes(capsys):
    for name, (index, scale) in {"ball": (3, 1), "big_ball": (3, 5), "chair": (5, 1)}.items():
        scans.save(f"scans/{name}.ply", scale * shape(index, 900))
    assert run_main("embed", "scans", "--up=-z", "--aligned", "--size", "--output", "index.npz") == 0
    same, bigger, _ = pointurrl.search("scans/ball.ply", "index.npz")
    assert (same.similarity, bigger.similarity) == pytest.approx((1, 2 / 3), abs=0.03)
    scans.save("more/table.ply", shape(13, 900))
    index = pointurrl.embed("more", output="index.npz")
    assert (index.up, index.aligned, index.size, len(index.paths)) == ("-z", True, True, 4)
    pointurrl.embed("scans", output="plain.npz")
    assert run_main("search", "scans/ball.ply", "--index", "plain.npz", "--size") == 2
    assert run_main("embed", "scans", "--aligned", "--output", "other.npz") == 2
    assert "size=False" in (errors := capsys.readouterr().err)
    assert "unless an up axis is named" in errors


def test_every_point_gets_a_vector_that_tells_its_part():
    (xyz, parts), (other, other_parts) = (generate_shape(13, 2000, np.random.default_rng(seed)) for seed in (1, 4))
    given = np.vstack([turned(xyz, 0), [[np.nan] * 3, [90, 0, 0]]])
    vectors, others = MODEL.embed_points([given, other])
    assert vectors.shape == (2002, MODEL.encoder.width)
    assert np.isnan(vectors).any(axis=1).nonzero()[0].tolist() == [2000]
    assert KNeighborsClassifier().fit(others, other_parts).score(vectors[:2000], parts) > 0.85
    ((_, row), _) = plots.point_features_3d([given, other], [vectors, others]).upright()
    assert row[""].colors.std(axis=0).min() > 10


def test_the_neighbours_vote_is_scikit_learns():
    labels = torch.arange(300) % 4
    features = torch.randn(300, 8) + torch.eye(8)[labels]
    theirs = KNeighborsClassifier(20, metric="cosine", weights=lambda distances: np.exp(-distances / 0.07))
    expected = theirs.fit(features[:200], labels[:200]).score(features[200:], labels[200:])
    assert knn_accuracy(features[:200], labels[:200], features[200:], labels[200:]) == expected


def test_a_scan_keeps_each_points_label_and_gives_clutter_none():
    points = torch.tensor(np.stack([shape(index, 512) for index in range(64)]), dtype=torch.float32)
    scanned = Scan(2.0)({"points": points, "point_labels": torch.arange(512).expand(64, -1)})
    rows = scanned["point_labels"]
    moved = (scanned["points"] - points.gather(1, rows.clamp_min(0)[..., None].expand(-1, -1, 3))).norm(dim=2)
    assert moved[rows >= 0].max() < 0.3 < moved[rows < 0].max()
    counts = [len(row.unique()) for row in rows]
    assert 30 < min(counts) < 150 < 400 < max(counts)


def save_classes(make, count=24):
    for number in range(count):
        for name, cloud in make(number).items():
            scans.save(f"scans/{name}/{number}.npy", cloud)


def train_on_scans(*words):
    run = pointurrl.train("experiment=classify_folder", "data.root=scans", *QUICK, "trainer.max_steps=1", *words)
    return yaml.safe_load((run.folder / "config.yaml").read_text())["data"], run


def test_auto_finds_the_axis_that_the_labels_depend_on(capsys):
    def make(number):
        bottle = shape(2 + 16 * number, 300)[:, [0, 2, 1]]  # Standing along z, or upside down.
        return {"standing": bottle, "hanging": shape(2 + 16 * (99 + number), 300)[:, [0, 2, 1]] * (1, -1, -1)}

    save_classes(make)
    data, run = train_on_scans()
    assert data["up_axis"] in ("z", "-z")
    assert run.model.preprocessing.up_axis == data["up_axis"]
    assert f"Chose data.up_axis={data['up_axis']}" in capsys.readouterr().err


def test_auto_assumes_nothing_of_objects_that_lie_any_way():
    save_classes(
        lambda number: {str(kind): turned(shape(kind + 16 * number, 300), 99 * kind + number) for kind in (2, 5)}
    )
    data, run = train_on_scans()
    assert (data["up_axis"], data["aligned"]) == ("any", False)
    np.testing.assert_allclose(*run.model.predict_proba([shape(5), turned(shape(5), 1)]), atol=1e-3)


def test_size_is_learned_only_if_it_is_asked_for():
    save_classes(lambda number: {"small": shape(3 + 16 * number, 200), "large": 3 * shape(3 + 16 * (99 + number), 200)})
    words = "experiment=classify_folder", "data.root=scans", "data.up_axis=any", "data.num_points=200", *QUICK
    model = pointurrl.load(pointurrl.train(*words, "data.size=true", "trainer.max_epochs=10").folder)
    new = [shape(3 + 16 * number, 200) for number in range(200, 205)]
    assert [model.class_names[at] for at in model.predict([*new, *(3 * one for one in new)])] == ["small"] * 5 + [
        "large"
    ] * 5
    np.testing.assert_allclose(*pointurrl.train(*words).model.predict_proba([new[0], 3 * new[0]]), atol=1e-3)


def test_a_segmenter_on_it_labels_a_turned_object_alike():
    words = "experiment=segment_folder", f"data.root={scans.labelled_objects(Path('scans'))}", "data.up_axis=any"
    model = pointurrl.train(*words, "encoder=invariant", *QUICK, "data.num_points=256", "trainer.max_epochs=12").model
    xyz, parts = generate_shape(13, 300, np.random.default_rng(0))
    labels, others = model.predict([xyz, turned(xyz, 1)])
    assert (labels == others).mean() > 0.99
    assert (labels == (parts == parts.min())).mean() > 0.8
    with pytest.raises(InputError, match="Choose encoder=invariant"):
        pointurrl.train(*words)


@pytest.mark.parametrize("words", [["experiment=complete_folder"], ["experiment=classify_folder", "data.color=true"]])
def test_it_works_under_the_other_heads(words):
    for number in range(8):
        scans.save(f"scans/{number % 2}/{number}.ply", shape(number, 300), np.full((300, 3), 9 + 30 * number))
    run = pointurrl.train(*words, "data.root=scans", "pretrained=default", "data.num_points=512", *QUICK)
    assert isinstance(run.model.encoder, InvariantEncoder)
    assert np.isfinite(list(run.metrics.values())).all()


@pytest.mark.parametrize("name", ["default", "shapes-v1"])
def test_robustness_shows_which_model_a_turn_disturbs(name):
    metrics = pointurrl.evaluate(name, "data=demo", "data.num_train=96", "data.num_test=32", "robustness=true").metrics
    scores = {key.rpartition("/")[2]: value for key, value in metrics.items() if key.startswith("test/robust/")}
    assert scores.keys() == {"clean", "strays", "noise", "cut", "sparse", "uneven", "heading", "pose"}
    assert scores["clean"] == scores["strays"] > 0.4
    assert (scores["pose"] == scores["clean"]) == (name == "default")
    assert metrics["test/knn_accuracy"] > 0.4


def test_robustness_of_a_classifier_is_its_accuracy():
    run = pointurrl.train(
        "experiment=classify_folder", f"data.root={scans.objects(Path('scans'))}", *SMALL, "robustness=true"
    )
    assert run.metrics["test/robust/clean"] == pytest.approx(run.metrics["test/accuracy"])
