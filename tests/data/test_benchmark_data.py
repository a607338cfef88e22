"""The labelled benchmarks: ScanObjectNN, ShapeNetPart, S3DIS and few-shot episodes."""

import pickle
import shutil
from functools import partial

import h5py
import layouts
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import Intruder, ready, small_data
from torch.testing import assert_close

from pointurrl import InputError
from pointurrl.data import (
    FewShotDataModule,
    ModelNetDataModule,
    S3DISDataModule,
    ScanObjectNNDataModule,
    ShapeNetPartDataModule,
)
from pointurrl.transforms import blocks

S3DIS_LAYOUTS = [layouts.s3dis_raw, layouts.s3dis_arrays, layouts.s3dis_pointcept]


def whole_rooms(data):
    return list(ready(data).test_dataloader())


@pytest.mark.parametrize(("variant", "count"), [("objbg", 6), ("objonly", 9), ("hardest", 12)])
def test_scanobjectnn_variants(tmp_path, variant, count):
    for root in (layouts.scanobjectnn(tmp_path / "h5_files"), tmp_path):
        data = ready(ScanObjectNNDataModule(root, variant))
        assert len(data.splits["train"]) == len(data.splits["test"]) == count
        assert {data.class_names[label] for label in data.splits["test"].labels} == {"bag", "chair", "toilet"}


@pytest.mark.parametrize(
    ("layout", "sizes"),
    [
        (layouts.shapenetpart_text, [50, 80]),
        (layouts.shapenetpart_hdf5, [100, 100]),
        (partial(layouts.shapenetpart_hdf5, key="seg"), [100, 100]),
    ],
)
@pytest.mark.parametrize("sampling", ["random", "fps"])
def test_shapenetpart_layouts(tmp_path, layout, sizes, sampling):
    data = ready(
        ShapeNetPartDataModule(layout(tmp_path / "data"), num_points=64, sampling=sampling, augmentation="none")
    )
    assert len(data.splits["train"]) == 10
    test = next(iter(data.test_dataloader()))
    assert (test["all_point_labels"] >= 0).sum(dim=1).tolist() == 2 * sizes
    assert [data.class_names[label] for label in test["labels"]] == ["bag", "bag", "mug", "mug"]
    batch = data.finish_batch(next(iter(data.train_dataloader())), random=True)
    for points, parts in zip(batch["points"], batch["point_labels"], strict=True):
        assert points[parts == parts.min(), 1].max() <= points[parts == parts.max(), 1].min()


def test_shapenetpart_passes_over_an_empty_file(tmp_path):
    root = layouts.shapenetpart_text(tmp_path / "data")
    layouts.write(root / "02773838/train0.txt", "")
    with pytest.warns(UserWarning, match=r"train0\.txt is empty"):
        assert len(ready(ShapeNetPartDataModule(root)).splits["train"]) == 9


@pytest.mark.parametrize("layout", S3DIS_LAYOUTS)
def test_s3dis_layouts_give_the_same_room(tmp_path, layout):
    data = S3DISDataModule(layout(tmp_path / "data"), color=True, num_points=100)
    (batch,) = whole_rooms(data)
    x, y, z, *colors, labels = layouts.room(3).T
    upright = [x - (x.min() + x.max()) / 2, z, (y.min() + y.max()) / 2 - y, *(np.array(colors) / 255 - 0.5)]
    expected = np.stack(upright, axis=1).astype(np.float32)
    order = blocks.sort_room(expected)
    assert_close(batch["all_points"][0], torch.from_numpy(expected[order]))
    assert batch["all_point_labels"][0].tolist() == labels[order].tolist()
    assert len(data.splits["train"]) == 3 * 600 // 100
    assert data.point_class_counts == [600] * 3 + [0] * 10


def test_training_blocks_are_centred_columns_of_training_rooms(tmp_path):
    root = layouts.s3dis_arrays(tmp_path / "data")
    np.save(root / "Area_5_office_3.npy", np.column_stack([layouts.room(3)[:, :6], np.full(600, 12)]))
    batch = next(iter(ready(S3DISDataModule(root, num_points=64)).train_dataloader()))
    heights, labels = batch["points"][..., 1], batch["point_labels"]
    assert batch["points"].shape == (27, 64, 3)
    assert 0.49 < batch["points"][..., [0, 2]].abs().max() < 0.502
    assert set(labels.unique().tolist()) == {0, 1, 2}
    assert (heights[labels == 0].unique().tolist(), heights[labels == 1].unique().tolist()) == ([3], [0])


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"test": 1}, {"test": 2}),
        ({"test": ["office_1"], "val": "area_5"}, {"test": 2, "val": 1}),
        ({"test": ["Area_2/office_1", "Area_1_hallway_2", 5]}, {"test": 3}),
        ({"val_fraction": 0.3}, {"test": 1, "val": 1}),
    ],
)
def test_areas_and_rooms_are_held_out_by_name(tmp_path, options, expected):
    splits = ready(S3DISDataModule(layouts.s3dis_arrays(tmp_path / "data"), **options)).splits
    rooms = {split: set(splits[split].indices) for split in splits if split != "train"}
    assert {split: len(found) for split, found in rooms.items()} == expected
    assert sorted([*set(splits["train"].room_of_block), *rooms["test"], *rooms.get("val", ())]) == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"test": ["office_9"]}, "data.test names office_9.*Area_1, Area_2, Area_5"),
        ({"test": [1, 2, 5]}, "train split .* is empty"),
        ({"val": ["office_3"]}, "both hold Area_5/office_3"),
    ],
)
def test_impossible_s3dis_splits_are_refused(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        ready(S3DISDataModule(layouts.s3dis_arrays(tmp_path / "data"), **options))


@pytest.mark.parametrize("stray", [b"1 2 3 185\x00187 182", b"1 2 3 1\x1003 4 5", b"1 2 3 4 5 \xff6", b"1 2 3"])
def test_the_defects_of_the_s3dis_archive(tmp_path, stray):
    folder = layouts.s3dis_raw(tmp_path / "data") / "Area_5/office_3/Annotations"
    shutil.copy(folder / "wall_1.txt", folder / "wall_1 (1).txt")
    (folder / "floor_1.txt").rename(folder / "stairs_1.txt")
    (folder / "ceiling_1.txt").write_bytes(
        (folder / "ceiling_1.txt").read_bytes().replace(b"\n", b"\n" + stray + b"\n", 1)
    )
    with pytest.warns(UserWarning, match=r"ceiling_1\.txt: dropped 1 "):
        (room,) = whole_rooms(S3DISDataModule(tmp_path / "data"))
    assert room["all_point_labels"][0].bincount().tolist() == [200, 0, 200, *[0] * 9, 200]


def spoil_hdf5(path, key, value):
    with h5py.File(path, "r+") as file:
        file[key][0] = value


@pytest.mark.parametrize(
    ("module", "layout", "file", "spoil", "message"),
    [
        (ScanObjectNNDataModule, layouts.modelnet_hdf5, "", None, r"(?s)training_obj.* is missing.*https://"),
        (ShapeNetPartDataModule, layouts.s3dis_raw, "", None, "does not hold ShapeNetPart"),
        (ShapeNetPartDataModule, layouts.modelnet_hdf5, "", None, r"train0\.h5 has no array pid or seg"),
        (ModelNetDataModule, layouts.shapenetpart_hdf5, "", None, "another dataset than ModelNet"),
        (S3DISDataModule, layouts.shapenet55, "", None, "does not hold S3DIS"),
        (
            partial(ScanObjectNNDataModule, variant="objbg"),
            layouts.scanobjectnn,
            "main_split/test_objectdataset.h5",
            partial(spoil_hdf5, key="label", value=15),
            r"test_objectdataset\.h5 has the label 15, outside 0 to 14",
        ),
        (
            ShapeNetPartDataModule,
            layouts.shapenetpart_hdf5,
            "ply_data_val0.h5",
            partial(spoil_hdf5, key="pid", value=7),
            r"val0\.h5, shape 0, has the label 7, outside 4 to 5",
        ),
        (
            ShapeNetPartDataModule,
            layouts.shapenetpart_text,
            "train_test_split/shuffled_test_file_list.json",
            lambda path: path.write_text("[]"),
            "test split .* is empty",
        ),
        (
            S3DISDataModule,
            layouts.s3dis_pointcept,
            "Area_1/office_1/segment.npy",
            lambda path: np.save(path, np.full(600, 13)),
            "office_1 has the label 13",
        ),
        (
            S3DISDataModule,
            layouts.s3dis_pointcept,
            "Area_1/office_1/segment.npy",
            lambda path: np.save(path, np.zeros(5)),
            "office_1 has 5 labels where 600",
        ),
        (
            S3DISDataModule,
            layouts.s3dis_raw,
            "Area_1/office_1/Annotations/wall_1.txt",
            lambda path: path.write_text(path.read_text().replace(".", ",", 30)),
            r"wall_1\.txt cannot be read",
        ),
    ],
)
def test_a_wrong_dataset_is_named(tmp_path, module, layout, file, spoil, message):
    root = layout(tmp_path / "data")
    if spoil:
        spoil(root / file)
    with pytest.raises(InputError, match=message):
        ready(module(root))


def test_real_part_and_room_data(shared, tmp_path):
    splits = ready(ShapeNetPartDataModule(shared / "data/shapenet_part_seg_hdf5_data")).splits
    assert (len(splits["train"]), len(splits["test"])) == (130, 45)
    raw = shared / "data/Stanford3dDataset_v1.2_Aligned_Version"
    shutil.copytree(raw / "Area_6", tmp_path / "with_training_room" / "Area_1")
    shutil.copytree(raw / "Area_6", tmp_path / "with_training_room" / "Area_6")
    (from_text,) = whole_rooms(S3DISDataModule(tmp_path / "with_training_room", test=6))
    (from_arrays,) = whole_rooms(S3DISDataModule(shared / "data/s3dis", test="hallway_4"))
    assert_close(*(room["all_point_labels"][0].bincount() for room in (from_text, from_arrays)))
    assert_close(*(room["all_points"].std(dim=1) for room in (from_text, from_arrays)), atol=1e-3, rtol=0)


@given(st.floats(0, 4), st.floats(0, 4), st.integers(1, 300), st.sampled_from([0, 500]))
def test_blocks_cover_any_room(width, depth, count, outlier):
    rng = np.random.default_rng(count)
    room = (rng.random((count, 3)) * (width, 3, depth)).astype(np.float32)
    room[0] += outlier
    room, seen = room[blocks.sort_room(room)], set()
    for rows, center in [*blocks.cover_with_blocks(room, 1.0, 16, rng), blocks.sample_block(room, 1.0, 16, rng)]:
        assert len(rows) == 16
        assert np.abs(blocks.cut_block(room, rows, center)[:, [0, 2]]).max() < 0.502
        seen |= set(rows)
    assert len(seen) == count


def test_windows_are_half_a_block_apart_with_the_last_moved_back():
    room = np.column_stack([np.linspace(0, 2.2, 50), np.zeros((50, 2))])
    centers = {center[0] for _, center in blocks.cover_with_blocks(room, 1.0, 64, np.random.default_rng(0))}
    assert sorted(centers) == pytest.approx([0.5, 1, 1.5, 1.7])


def test_few_shot_episodes():
    def episode(seed=0, **options):
        return ready(
            FewShotDataModule(small_data(num_train=96, num_test=64, seed=seed), **{"shots": 2, "queries": 3} | options)
        )

    first = episode()
    for split, count in {"train": 2, "test": 3}.items():
        objects = first.splits[split]
        assert np.bincount(objects.labels).tolist() == [count] * 5
        true_names = [first.source.class_names[objects.store[index].label] for index in set(objects.indices)]
        assert sorted(true_names) == [first.class_names[label] for label in objects.labels]
        assert objects.store.folder == first.source.splits[split].store.folder
    assert (episode(seed=1).splits["train"].indices == first.splits["train"].indices).all()
    assert (episode(shots=4).splits["test"].indices == first.splits["test"].indices).all()
    assert episode(fold=1).class_names != first.class_names
    with pytest.raises(InputError, match="Only 0 classes have 7 training"):
        episode(shots=7)


def test_published_few_shot_folds_are_read_without_running_code(tmp_path):
    def fold(number):
        return ready(FewShotDataModule(ModelNetDataModule(tmp_path / "data"), ways=3, shots=4, fold=number))

    layouts.modelnet_fewshot(tmp_path / "data")
    assert fold(0).class_names == layouts.MODELNET_CLASSES
    assert next(iter(fold(0).test_dataloader()))["labels"].tolist() == [0, 0, 1, 1, 2, 2]
    with pytest.raises(InputError, match=r"1\.pkl is missing"):
        fold(1)
    (tmp_path / "data/3way_4shot/1.pkl").write_bytes(pickle.dumps(Intruder()))
    with pytest.raises(InputError, match=r"1\.pkl .*only arrays"):
        fold(1)
    assert not (tmp_path / "intruded").exists()
