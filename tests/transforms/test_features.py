"""Input channels go one way for all tasks."""

from pathlib import Path

import laspy
import layouts
import numpy as np
import pytest
import scans
import torch
from support import SMALL, ready, shape

import pointurrl
from pointurrl import InputError
from pointurrl.data import FolderDataModule, ModelNetDataModule


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """Two classes that only their intensity tells apart. It gives the points' labels too."""
    folder, rng = tmp_path_factory.mktemp("scans"), np.random.default_rng(0)
    for number in range(40):
        labels = rng.random(300) < (0.1, 0.9)[number % 2]
        normals = np.tile([0.0, 0, 1], (300, 1))
        fields = {"intensity": 30000 + 2000 * labels + rng.normal(0, 100, 300), "label": labels, "normals": normals}
        (folder / "ab"[number % 2]).mkdir(exist_ok=True)
        np.savez(folder / f"{'ab'[number % 2]}/{number}.npz", points=shape(number // 2, 300) + 1e-2 * number, **fields)
    return folder


@pytest.mark.parametrize("experiment", ["classify_folder", "segment_folder"])
def test_a_named_field_is_learned_from_and_used_alike_afterwards(root, experiment):
    words = f"data.root={root}", "data.features=[Intensity]", "trainer.max_epochs=12", "model.lr=1e-2"
    # An epoch is only a few steps here, and this classifier starts from scratch on damaged scans.
    longer = ["trainer.max_epochs=48"] * (experiment == "classify_folder")
    run = pointurrl.train(f"experiment={experiment}", *SMALL, *words, *longer)
    assert run.metrics["test/accuracy"] > 0.95
    model, cloud = pointurrl.load(run.folder), pointurrl.read_points(root / "b/1.npz")
    predicted = model.predict(cloud)
    assert np.mean(predicted == (1 if experiment == "classify_folder" else cloud.labels)) > 0.95
    np.testing.assert_array_equal(model.predict(np.column_stack([cloud.xyz, cloud.fields["intensity"]])), predicted)
    assert pointurrl.evaluate(run.folder).metrics["test/accuracy"] == run.metrics["test/accuracy"]
    with pytest.raises(InputError, match=r"bare\.xyz has no intensity"):
        model.predict(scans.save("bare.xyz", cloud.xyz))
    with pytest.raises(InputError, match=r"takes the features \['intensity'\]"):
        pointurrl.evaluate(run.folder, "data.features=[normals]")


def test_pretraining_and_completion_take_them_too_and_the_bundled_encoder_is_widened(root):
    words = f"data.root={root}", "data.features=[normals,intensity]", "trainer.max_epochs=1", "data.num_points=128"
    start = pointurrl.train("experiment=pretrain_folder", *words)
    completer = pointurrl.train("experiment=complete_folder", *words, f"pretrained={start.folder}").model
    assert (completer.encoder.num_features, completer.complete(root / "a/0.npz", 500).shape) == (4, (500, 3))
    with pytest.raises(InputError, match=r"Begin data\.features with those"):
        pointurrl.train(
            "experiment=classify_folder", words[0], "data.features=[intensity]", f"pretrained={start.folder}"
        )


def test_training_and_inference_see_the_same_channels(root):
    data = ready(FolderDataModule(root, features=["normals", "intensity"], up_axis="z", num_points=64))
    model = pointurrl.Pretrainer({"width": 16, "depth": 1, "heads": 2, "num_patches": 8, "num_features": 4})
    model.use_data(data.describe())
    batch = data.finish_batch(next(iter(data.test_dataloader())), random=False)["points"]
    np.testing.assert_allclose(batch, model.preprocess(root / name for name in data.split["test"]), atol=1e-4)
    torch.testing.assert_close(batch[0, 0, 3:6], torch.tensor([0.0, 1, 0]))  # z up has become y up.
    assert 0.9 < batch[..., 6].std() < 1.1


def test_any_field_of_a_las_file_and_the_benchmarks_normals():
    for number in range(3):
        scan = laspy.read(scans.save(f"d/{number}.las", shape(number)))
        scan.return_number = np.arange(500) % 3 + 1
        scan.write(f"d/{number}.las")
    assert ready(FolderDataModule("d", features=["return_number"])).preprocessing.features.means == pytest.approx(
        [2], abs=0.01
    )
    with pytest.raises(InputError, match="intensity is 0 throughout"):
        ready(FolderDataModule("d", features=["intensity"]))
    data = ready(ModelNetDataModule(layouts.modelnet_meshes(Path("meshes")), 10, features=["normals"]))
    np.testing.assert_allclose(np.linalg.norm(data.splits["train"].store.points(0)[:, 3:], axis=1), 1, atol=1e-5)
    with pytest.raises(InputError, match="has no normals"):
        ready(ModelNetDataModule(layouts.modelnet_hdf5(Path("hdf5")), features=["normals"]))
    with pytest.raises(InputError, match="features must be among those of this dataset"):
        ModelNetDataModule(features=["color"])
