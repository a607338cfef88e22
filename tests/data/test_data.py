import hashlib
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import layouts
import numpy as np
import pytest
import torch
from scipy import stats
from support import ENCODER, bare_trainer, ready, serving, shape, small_data
from torch.testing import assert_close

from pointurrl import InputError, Pretrainer
from pointurrl.data import ModelNetDataModule, ShapeNet55DataModule, cache, modelnet, shapes, surfaces
from pointurrl.data.assemblies import generate_assembly
from pointurrl.data.cache import Cloud, Source, cached
from pointurrl.transforms import Preprocessing
from pointurrl.transforms.augmentation import NAMED, augment


@pytest.fixture(autouse=True)
def cache_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("POINTURRL_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "datasets"


def first_test_batch(data):
    return next(iter(ready(data).test_dataloader()))


def sizes(data):
    return [len(ready(data).splits[split]) for split in ("train", "test")]


@pytest.mark.parametrize("layout", [layouts.modelnet_meshes, layouts.modelnet_resampled, layouts.modelnet_hdf5])
@pytest.mark.parametrize(("num_classes", "names"), [(40, layouts.MODELNET_CLASSES), (10, ("bed", "chair"))])
def test_modelnet_layouts_are_recognised(tmp_path, layout, num_classes, names):
    root = layout(tmp_path / "my data [1]")
    files = set(root.rglob("*"))
    data = ModelNetDataModule(root, num_classes, num_points=128)
    batch = first_test_batch(data)
    assert [data.class_names[label] for label in batch["labels"]] == sorted(2 * names)
    assert sizes(data) == [4 * len(names), 2 * len(names)]
    assert batch["points"].shape == (2 * len(names), 128, 3)
    assert (batch["points"].norm(dim=2).amax(1) - 0.9).abs().max() <= 0.10001
    assert set(root.rglob("*")) == files


def test_text_and_hdf5_give_the_same_clouds(tmp_path):
    roots = layouts.modelnet_resampled(tmp_path / "text"), layouts.modelnet_hdf5(tmp_path / "hdf5")
    assert_close(*(first_test_batch(ModelNetDataModule(root, num_points=100)) for root in roots))


def test_off_meshes_are_turned_upright(tmp_path):
    data = ModelNetDataModule(layouts.modelnet_meshes(tmp_path / "meshes"))
    assert (first_test_batch(data)["points"].std(dim=1).argmax(dim=1) == 1).all()
    assert data.preprocessing.up_axis == "z"


def test_shapenet_layouts(tmp_path):
    data = ShapeNet55DataModule(layouts.shapenet55(tmp_path / "clouds"))
    assert sizes(data) == [8, 4]
    assert [data.class_names[label] for label in first_test_batch(data)["labels"]] == ["airplane"] * 2 + ["table"] * 2
    root = layouts.shapenet_meshes(tmp_path / "meshes")
    assert sum(sizes(ShapeNet55DataModule(root))) == 20
    layouts.write(root / "train.txt", "02691156-shape0.npy\n04379243-shape1.npy\n")
    layouts.write(root / "test.txt", "04379243-shape2.npy\n")
    assert sizes(ShapeNet55DataModule(root)) == [2, 1]


@pytest.mark.parametrize(
    ("module", "folder", "expected"),
    [
        (ModelNetDataModule, "modelnet40_hdf5_1024", [9843, 2468]),
        (partial(ModelNetDataModule, num_classes=10), "modelnet10_meshes", [50, 20]),
        (ModelNetDataModule, "modelnet40_normal_resampled", [2, 2]),
        (ShapeNet55DataModule, "ShapeNet55-34", [29, 10]),
    ],
)
def test_real_datasets(shared, module, folder, expected):
    assert sizes(module(shared / "data" / folder)) == expected


@pytest.mark.parametrize(
    ("layout", "file", "content", "message"),
    [
        (layouts.shapenet55, "ShapeNet-55/train.txt", None, r"(?s)train\.txt is missing.*github\.com/yuxumin/PoinTr"),
        (layouts.shapenet55, "ShapeNet-55/test.txt", "\n", "test split .* is empty"),
        (layouts.shapenet55, "ShapeNet-55/test.txt", "123-a.npy", r"test\.txt names '123'"),
        (layouts.shapenet55, "shapenet_pc/02691156-train-1.npy", None, r"train-1\.npy: No such file"),
        (layouts.shapenet55, "shapenet_pc/02691156-train-1.npy", "", r"train-1\.npy cannot be read"),
        (layouts.modelnet_hdf5, "ply_data_test0.h5", "text", r"test0\.h5 cannot be read"),
        (layouts.modelnet_hdf5, "shape_names.txt", "airplane\nbed", r"train0\.h5 has the label 2, outside 0 to 1"),
        (layouts.modelnet_resampled, "bed/bed_0001.txt", "0,5\t1,5\t2,5\n", r"bed_0001\.txt cannot be read"),
        (layouts.modelnet_resampled, "bed/bed_0001.txt", "", r"bed_0001\.txt needs rows"),
        (layouts.modelnet_resampled, "bed/bed_0001.txt", "1,2,3\n1,2,3\n", r"bed_0001\.txt has no extent"),
        (layouts.modelnet_meshes, "bed/test/bed_0100.off", "OFF\n8 12 0\n0 0 0\n", r"bed_0100\.off"),
        (layouts.modelnet_meshes, "bed/test/bed_0100.off", layouts.off_box((1, 2, 3))[:-24], r"bed_0100\.off"),
    ],
)
def test_a_broken_dataset_is_named(tmp_path, cache_folder, layout, file, content, message):
    root = layout(tmp_path / "data")
    (root / file).unlink() if content is None else (root / file).write_text(content)
    with pytest.raises(InputError, match=message):
        ready((ShapeNet55DataModule if layout is layouts.shapenet55 else ModelNetDataModule)(root))
    assert not list(cache_folder.glob("*.partial"))


@pytest.mark.parametrize("root", [None, "missing", "."])
def test_a_missing_gated_dataset_says_where_to_get_it(root):
    with pytest.raises(InputError, match=r"(?s)data\.root.*shapenet_pc/.*https://"):
        ready(ShapeNet55DataModule(root))


def test_text_as_windows_saves_it(tmp_path):
    root = layouts.modelnet_resampled(tmp_path / "text")
    expected = first_test_batch(ModelNetDataModule(root))
    for path in root.rglob("*.txt"):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b" \r\n\r\n"))
    assert_close(first_test_batch(ModelNetDataModule(root)), expected)


@pytest.fixture
def served_modelnet(tmp_path):
    """A local server with ModelNet10.zip. Gives the URL, its checksum and the list of requests."""
    layouts.modelnet_meshes(tmp_path / "source" / "ModelNet10")
    archive = tmp_path / shutil.make_archive("served/ModelNet10", "zip", tmp_path / "source")
    with serving(archive.parent) as (url, requests):
        yield url + archive.name, f"md5:{hashlib.md5(archive.read_bytes()).hexdigest()}", requests


def test_modelnet_downloads_itself_once(served_modelnet, monkeypatch):
    url, checksum, requests = served_modelnet
    monkeypatch.setitem(modelnet.DOWNLOADS, 10, (url, checksum))
    assert sizes(ModelNetDataModule(num_classes=10)) == sizes(ModelNetDataModule(num_classes=10)) == [8, 4]
    assert len(requests) == 1


@pytest.mark.parametrize(("suffix", "message"), [("", "checksum is wrong"), (".gone", "404")])
def test_a_bad_download_is_refused(served_modelnet, monkeypatch, tmp_path, suffix, message):
    monkeypatch.setitem(modelnet.DOWNLOADS, 10, (served_modelnet[0] + suffix, "md5:" + "0" * 32))
    with pytest.raises(InputError, match=f"{message}.*data.root"):
        ready(ModelNetDataModule(num_classes=10))
    assert not list((tmp_path / "cache").rglob("ModelNet10*"))


def test_the_cache_is_rebuilt_when_and_only_when_it_must_be(tmp_path, cache_folder):
    path, reads = layouts.write(tmp_path / "value.txt", "1"), []

    def read():
        reads.append(1)
        return [Cloud(np.full((4, 3), float(path.read_text())))]

    def value(setting=0):
        return cached("a", {"setting": setting}, [Source([path], read)])[0].points[0, 0], len(reads)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(value, [0] * 4)) == [(1, 1)] * 4
    in_use = cached("a", {"setting": 0}, [Source([path], read)])
    path.write_text("22")
    assert value() == (22, 2)
    assert in_use[0].points[0, 0] == 1
    (entry,) = cache_folder.glob("*/points.bin")
    entry.write_bytes(b"cut")
    assert value() == (22, 3)
    assert value(setting=1) == (22, 4)
    assert value() == (22, 4)


def test_conversion_in_worker_processes_gives_the_same(tmp_path, monkeypatch):
    expected = first_test_batch(ModelNetDataModule(layouts.modelnet_meshes(tmp_path / "a")))
    monkeypatch.setattr(cache, "_PARALLEL_BYTES", 0)
    assert_close(first_test_batch(ModelNetDataModule(layouts.modelnet_meshes(tmp_path / "b"))), expected)
    with pytest.raises(InputError, match=r"bed_0100\.off"):
        ready(ModelNetDataModule(layouts.write(tmp_path / "b/bed/test/bed_0100.off", "").parents[2]))


def test_batches_follow_from_seed_and_epoch_alone():
    def epoch(number, **options):
        loader = ready(small_data(**options)).train_dataloader()
        loader.sampler.set_epoch(number)
        batches = list(loader)
        order = torch.cat([batch["indices"] for batch in batches])
        return order, torch.cat([batch["points"] for batch in batches])[order.argsort()]

    first = epoch(0)
    assert sorted(first[0].tolist()) == list(range(48))
    assert_close(epoch(0, num_workers=2), first)
    for other in (epoch(1), epoch(0, seed=1)):
        assert not any(map(torch.equal, other, first))


def test_validation_is_a_stratified_part_of_the_training_data():
    data = ready(small_data(num_train=160, val_fraction=0.2))
    train, val = data.splits["train"], data.splits["val"]
    assert sorted([*train.indices, *val.indices]) == list(range(160))
    assert np.bincount(val.labels).tolist() == [2] * 16
    assert (ready(small_data(num_train=160, val_fraction=0.2, seed=5)).splits["val"].indices == val.indices).all()


@pytest.mark.parametrize("sampling", ["random", "fps"])
def test_evaluation_and_inference_share_their_preprocessing(tmp_path, sampling):
    data = ModelNetDataModule(layouts.modelnet_hdf5(tmp_path / "data"), num_points=64, sampling=sampling)
    model = Pretrainer(ENCODER, queue_size=8)
    bare_trainer().fit(model, data)
    expected = model.eval().encoder(data.finish_batch(first_test_batch(data), random=False)["points"]).pooled()
    raw = [points.astype(np.float32) for _, _, points in layouts.modelnet_items("test")]
    assert_close(torch.from_numpy(model.embed(raw)), expected.detach())


def test_fps_sampling_evens_out_the_density():
    cloud = np.concatenate([shape(0, 400), 0.01 * shape(1, 400)])
    in_clump = {
        sampling: (Preprocessing(100, sampling=sampling).sample([cloud], "cpu").norm(dim=2) < 0.03).sum()
        for sampling in ("random", "fps")
    }
    assert in_clump["fps"] <= 2 < 40 <= in_clump["random"]


@pytest.mark.parametrize(("kind", "scales", "shift"), [("stretch", (2 / 3, 1.5), 0.2), ("scale", (0.8, 1.25), 0.1)])
def test_augmentation_ranges(kind, scales, shift):
    origin, corner = augment({"points": torch.tensor([[0.0, 0, 0, 7], [1, 1, 1, 7]]).expand(3000, 2, 4)}, NAMED[kind])[
        "points"
    ].unbind(1)
    scale = (corner - origin)[:, :3]
    assert (scale.min(), scale.max()) == pytest.approx(scales, abs=0.01)
    assert origin[:, :3].abs().max() == pytest.approx(shift, abs=0.01)
    assert (scale.std(dim=1).max() < 1e-5) == (kind == "scale")
    assert (corner[:, 3] == 7).all()


def test_only_training_batches_are_augmented():
    data, model, radii = small_data(), Pretrainer(ENCODER, queue_size=8), {}
    model.on_train_batch_start = lambda batch, _: radii.update(train=batch["points"].norm(dim=2).max())
    model.on_test_batch_start = lambda batch, *_: radii.update(test=batch["points"].norm(dim=2).max())
    trainer = bare_trainer()
    trainer.fit(model, data)
    trainer.test(model, data, verbose=False)
    assert radii["test"] < 1.001 < 1.1 < radii["train"]


def test_generated_shapes_vary_and_carry_their_own_parts():
    first_part = 0
    for label, parts in enumerate(shapes.PART_NAMES.values()):
        made = [shapes.generate_shape(label, 1000, np.random.default_rng(seed)) for seed in range(12)]
        assert all(points.shape == (1000, 3) and np.isfinite(points).all() for points, _ in made)
        assert np.std([np.ptp(points[:, 1]) for points, _ in made]) > 0.02
        assert set(np.concatenate([labels for _, labels in made])) == set(range(first_part, first_part + len(parts)))
        first_part += len(parts)


def test_surfaces_are_sampled_by_area():
    rng = np.random.default_rng(0)
    cone = surfaces.lathe([0, 1], [0, 1])
    assert cone.area == pytest.approx(np.pi * 2**0.5)
    assert stats.kstest(cone.sample(rng, 3000)[:, 1] ** 2, "uniform").pvalue > 0.01
    assert (np.abs(surfaces.box((1, 2, 3)).sample(rng, 9000)[:, 0]) == 0.5).mean() == pytest.approx(6 / 11, abs=0.02)
    np.testing.assert_allclose(
        surfaces.rod((1, 0, 0), (3, -2, 4), 0.01).sample(rng, 9000).mean(0), (2, -1, 2), atol=0.05
    )


def test_a_prism_of_a_rectangle_is_a_box():
    rng = np.random.default_rng(0)
    prism = surfaces.prism(np.array([[1, 3], [-1, 3], [-1, -3], [1, -3]]) / 4, 1).scaled(2)
    box = surfaces.box((1, 2, 3))
    assert prism.area == pytest.approx(box.area)
    assert stats.ks_2samp(prism.sample(rng, 4000), box.sample(rng, 4000)).pvalue.min() > 0.001


def test_assemblies_follow_from_their_seed_and_take_all_proportions():
    made = np.stack([generate_assembly(200, np.random.default_rng(seed)) for seed in [*range(150), 0]])
    assert np.array_equal(made[0], made[-1])
    sizes = np.sort(np.ptp(made, axis=1), axis=1)
    flatness = sizes[:, 0] / sizes[:, 2]
    assert 0 < flatness.min() < 0.1 < 0.8 < flatness.max()


@pytest.mark.parametrize(
    ("options", "count"),
    [
        ({"label_fraction": 0.5}, 4),
        ({"label_fraction": 0.01}, 1),
        ({"labels_per_class": 3}, 3),
        ({"labels_per_class": 99}, 8),
    ],
)
def test_fewer_labels_are_taken_from_each_class_by_the_seed(options, count):
    runs = [ready(small_data(num_train=160, val_fraction=0.2, seed=seed, **options)).splits for seed in (0, 0, 1)]
    first, again, other = (splits["train"].indices.tolist() for splits in runs)
    assert np.bincount(runs[0]["train"].labels).tolist() == [count] * 16
    assert (first == again, first == other) == (True, count == 8)
    assert len(runs[2]["val"]) == 32
    assert not set(other) & set(runs[0]["val"].indices)
