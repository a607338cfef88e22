"""The model that ships with the package, and objects in any pose."""

from pathlib import Path

import numpy as np
import pytest
import scans
import torch
import yaml
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation
from support import SMALL, ready, run_main, shape
from torch.testing import assert_close

import pointurrl
from pointurrl import InputError
from pointurrl.checkpoints import locate
from pointurrl.data import ModelNetDataModule
from pointurrl.data.assemblies import generate_assembly
from pointurrl.models.probe import probe_accuracy
from pointurrl.transforms import Preprocessing
from pointurrl.transforms.augmentation import NAMED, augment

FROZEN = ["model.freeze_encoder=true", "data.num_points=64", "trainer.max_epochs=1", "trainer.accelerator=cpu"]


def turned(cloud, seed):
    return Rotation.random(random_state=seed).apply(cloud)


def test_it_is_small_and_knows_unseen_objects_apart():
    assert locate("default").stat().st_size <= 8_000_000
    features = torch.from_numpy(pointurrl.load("default").embed(shape(index, 1024) for index in range(160)))
    labels = torch.arange(160) % 16
    assert probe_accuracy(features[:96], labels[:96], features[96:], labels[96:]) > 0.7


@pytest.mark.slow
def test_its_probe_on_modelnet40_is_the_model_cards(shared):
    model, data = pointurrl.load("default"), ready(ModelNetDataModule(shared / "data/modelnet40_hdf5_1024"))
    arguments = []
    for objects in (data.splits["train"], data.splits["test"]):
        clouds = (objects.store[index].points for index in objects.indices)
        arguments += [torch.from_numpy(model.embed(clouds)), torch.from_numpy(objects.labels)]
    assert probe_accuracy(*arguments) >= 0.83


def test_embed_and_search_need_no_model_and_no_folder_shadows_it(capsys):
    for index in range(6):
        scans.save(f"default/{index}.ply", shape(index, 2000))
    assert run_main("embed", "default", "--output", "index.npz") == 0
    assert np.load("index.npz")["model"] == "shapes-v2"
    np.testing.assert_allclose(pointurrl.embed("default").embeddings, np.load("index.npz")["embeddings"], atol=1e-5)
    capsys.readouterr()
    assert run_main("search", "default/4.ply", "--index", "index.npz") == 0
    assert capsys.readouterr().out.startswith("1.0000  default/4.ply")
    with pytest.raises(InputError, match=r"no checkpoint default.last\.ckpt"):
        pointurrl.load("./default")


@pytest.mark.parametrize(
    ("words", "source"),
    [
        ([], "shapes-v2"),
        (["encoder=tiny"], "shapes-v1"),
        (["encoder.num_patches=16"], "shapes-v2"),
        (["pretrained=null"], None),
        (["encoder.depth=2"], None),
        (["encoder=tiny", "recipe=paper"], None),
    ],
)
def test_a_folder_starts_from_it_where_it_fits(words, source, recwarn):
    scans.objects(Path("default"))
    run = pointurrl.train("experiment=classify_folder", "data.root=default", *FROZEN, *words)
    assert yaml.safe_load((run.folder / "config.yaml").read_text())["pretrained"] == source
    theirs, ours = (next(model.encoder.parameters()) for model in (pointurrl.load(source or "default"), run.model))
    assert torch.equal(ours, theirs) == bool(source)
    is_told = any("from scratch" in str(warning.message) for warning in recwarn)
    assert is_told == (not source and "pretrained=null" not in words)


def test_search_finds_an_object_in_another_pose():
    for index in range(16):
        scans.save(f"scans/{index}.ply", turned(shape(index, 3000), index))
    assert run_main("embed", "scans", "--up", "any", "--output", "index.npz") == 0
    for index in range(16):
        (match,) = pointurrl.search(turned(shape(index, 3000), 100 + index) * 9 + 40, "index.npz", top=1)
        assert match == (str(Path(f"scans/{index}.ply")), pytest.approx(1, abs=1e-3), True)
    assert pointurrl.search(shape(0), "index.npz", up="z") == pointurrl.search(shape(0), "index.npz")
    with pytest.raises(InputError, match="index was made with the up axis 'any'"):
        pointurrl.search(shape(0), pointurrl.embed("scans", "shapes-v1", up="any"), up="z")


@pytest.mark.parametrize("model", ["default", "shapes-v1"])
def test_search_knows_another_sample_of_a_turned_surface(model):
    halves = [np.split(shape(index, 8000), 2) for index in range(16)]
    files = [scans.save(f"{index}.ply", half) for index, (half, _) in enumerate(halves)]
    index = pointurrl.embed(files, model, up="any")
    found = pointurrl.search([turned(half, seed) for seed, (_, half) in enumerate(halves)], index, top=1)
    assert [match.path for (match,) in found] == list(map(str, files))
    assert sum(match.is_same_surface for (match,) in found) >= 12


@given(st.integers(0, 10**6))
def test_the_principal_frame_is_a_rotation_that_no_pose_changes(seed):
    cloud = generate_assembly(300, np.random.default_rng(seed))
    moved = turned(cloud, seed) * 30 + 5e5
    first, second = (Preprocessing(up_axis="any").frame(one, "A cloud") for one in (cloud, moved))
    assert np.linalg.det(second.rotation) == pytest.approx(1)
    np.testing.assert_allclose(first.to_model(cloud), second.to_model(moved), atol=1e-5)
    np.testing.assert_allclose(second.to_input(second.to_model(moved)), moved)


def test_a_flat_cloud_has_a_principal_frame():
    cloud = np.random.default_rng(0).random((50, 3)) * [1, 2, 0]
    np.testing.assert_allclose(Preprocessing(up_axis="any").frame(cloud, "").to_model(cloud)[:, 1], 0, atol=1e-12)


def test_a_classifier_of_objects_in_any_pose_ignores_the_pose():
    words = "experiment=classify_folder", f"data.root={scans.objects(Path('scans'))}", "data.up_axis=any"
    model = pointurrl.load(pointurrl.train(*words, *SMALL).folder)
    first, second = model.predict_proba([shape(5), turned(shape(5), 1)])
    np.testing.assert_allclose(first, second, atol=1e-5)
    np.testing.assert_allclose(model.predict_proba(shape(5), up="z")[0], first)


@pytest.mark.parametrize("task", ["classifier", "completer"])
def test_a_model_of_upright_objects_refuses_any_pose_once(stored, task):
    with pytest.raises(InputError, match=r"^The model was trained .* cannot take 'any'"):
        pointurrl.embed(scans.objects(Path("scans")), stored(task), up="any")


def test_pretraining_on_a_folder_goes_on_from_its_decoder_too():
    data = f"data.root={scans.objects(Path('scans'))}", "trainer.accelerator=cpu"
    run = pointurrl.train("experiment=pretrain_folder", *data, "trainer.max_epochs=1", "score_untrained=true")
    bundled = pointurrl.evaluate("default", "data=folder", *data).metrics["test/patch_chamfer_l2"]
    assert run.metrics["untrained/patch_chamfer_l2"] == pytest.approx(bundled, rel=1e-4)
    with pytest.raises(InputError, match=r"no test split.*data=folder"):
        pointurrl.evaluate("default", *data)


def test_a_completer_gets_the_decoder_depth_that_is_asked_for():
    words = "experiment=complete_folder", f"data.root={scans.objects(Path('scans'))}", "model.decoder_depth=1"
    run = pointurrl.train(*words, *FROZEN[1:], "data.num_points=256", "trainer.limit_test_batches=0")
    assert len(run.model.decoder.transformer.blocks) == 1


@pytest.mark.parametrize("words", [["experiment=complete_folder"], ["experiment=segment_folder", "data.block_size=1"]])
def test_parts_of_objects_and_scenes_need_a_real_up_axis(words):
    with pytest.raises(InputError, match=r"data\.up_axis must be x, y or z"):
        pointurrl.train(*words, "data.root=.", "data.up_axis=any")


def test_tumbling_is_a_stretch_and_an_even_rotation():
    points = torch.cat([torch.zeros(1, 3), torch.eye(3)]).expand(4000, -1, -1)
    edges = augment({"points": points}, NAMED["tumble"])["points"].diff(dim=1).cumsum(dim=1)
    assert 2 / 3 - 1e-5 < edges.norm(dim=2).min() < edges.norm(dim=2).max() < 3 / 2 + 1e-5
    rotations = torch.nn.functional.normalize(edges, dim=2)
    assert_close(rotations.det(), torch.ones(4000))
    assert rotations.mean(dim=0).abs().max() < 0.05
    assert (rotations.square().mean(dim=0) - 1 / 3).abs().max() < 0.03
