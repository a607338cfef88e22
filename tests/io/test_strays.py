"""A few far points change nothing."""

import h5py
import layouts
import numpy as np
import pytest
import scans
from hypothesis import given
from hypothesis import strategies as st
from support import TASKS, ready, shape

import pointurrl
from pointurrl.data import FolderDataModule
from pointurrl.io.strays import find_object_strays, find_scene_strays
from pointurrl.transforms import Preprocessing


def spoil(xyz, seed=0, count=5, nearest=2, farthest=4):
    """Put strays before a cloud, at some of its radii from its centre."""
    rng, center = np.random.default_rng(seed), xyz.mean(axis=0, dtype=float)
    directions = rng.normal(size=(count, 3))
    lengths = rng.uniform(nearest, farthest, (count, 1)) * np.linalg.norm(xyz - center, axis=1).max()
    return np.vstack([center + directions / np.linalg.norm(directions, axis=1, keepdims=True) * lengths, xyz])


@given(st.integers(0, 1000), st.integers(1, 10), st.sampled_from([4, 1e9]))
def test_just_the_strays_are_found(seed, count, farthest):
    xyz = shape(seed, 1024)
    assert find_object_strays(xyz) is None
    found = find_object_strays(spoil(xyz, seed, count, 2, farthest) + scans.MAP_OFFSET)
    assert np.flatnonzero(found).tolist() == list(range(count))


@pytest.mark.parametrize("count", [8, 20, 100])
def test_a_lamps_cord_stays(count):
    shade = np.random.default_rng(0).normal(size=(1000, 3))
    lamp = np.vstack([shade / np.linalg.norm(shade, axis=1, keepdims=True), np.linspace([0, 1, 0], [0, 4, 0], count)])
    assert find_object_strays(lamp) is None


@pytest.mark.parametrize("task", [*TASKS, "default"])
def test_every_stored_model_gives_what_it_gives_without_them_and_keeps_every_point(stored, task):
    model, clean = pointurrl.load(task if task == "default" else stored(task)), shape(5).astype(float)
    spoiled = spoil(clean)
    np.testing.assert_array_equal(model.embed(spoiled), model.embed(clean))
    if "segmenter" in task:
        arguments = ["chair"] * (task == "part_segmenter")
        labels = model.predict(spoiled, *arguments)
        np.testing.assert_array_equal(labels[5:], model.predict(clean, *arguments))
        nearest = np.linalg.norm(spoiled[:5, None] - clean, axis=2).argmin(axis=1)
        np.testing.assert_array_equal(labels[:5], labels[5:][nearest])
    elif task == "completer":
        np.testing.assert_array_equal(model.complete(spoiled), np.vstack([spoiled[:5], model.complete(clean)]))
        assert len(model.complete(spoiled, 100)) == 100


def test_training_sees_the_same_points_and_counts_the_strays():
    for folder, change in {"clean": lambda xyz: xyz, "spoiled": spoil}.items():
        for number in range(5):
            scans.save(f"{folder}/{number}.npy", change(shape(number).astype(float)))
    clean, spoiled = ready(FolderDataModule("clean")), ready(FolderDataModule("spoiled"))
    assert clean.fingerprints == spoiled.fingerprints
    assert str(spoiled.passed_over) == "Passed over: 25 points far from all the rest."


@pytest.mark.parametrize("offset", [[0, 0, -20], [0, 0, -0.5], [0, 0, 30], [500, 0, 0]])
def test_a_stray_sets_neither_a_scenes_floor_nor_its_columns(stored, offset):
    model, room = pointurrl.load(stored("semantic_segmenter")), layouts.room(0)[:, :3]
    model.preprocessing = Preprocessing(64, False, up_axis="z", block_size=1)
    labels = model.predict(np.vstack([room, room[room[:, 2].argmin()] + offset]))
    np.testing.assert_array_equal(labels[:-1], model.predict(room))
    assert labels[-1] >= 0


def test_real_tiles_have_no_strays_until_one_is_added(shared):
    for path in pointurrl.find_point_files([shared / "data/lidar_hd/train", shared / "data/lidar_hd/test"]):
        xyz = pointurrl.read_points(path).xyz
        assert find_scene_strays(xyz, 2, 10) is None
        assert np.flatnonzero(find_scene_strays(np.vstack([xyz[0] - [0, 0, 40], xyz]), 2, 10)).tolist() == [0]
        ladder = xyz[:: len(xyz) // 10][:10] * [1, 1, 0] + np.outer(xyz[:, 2].min() - np.arange(2, 21, 2), [0, 0, 1])
        assert find_scene_strays(np.vstack([ladder, xyz]), 2, 50)[:10].all()


def test_real_shapes_seldom_have_strays_and_added_ones_are_found(shared):
    with h5py.File(shared / "data/modelnet40_hdf5_1024/ply_data_test0.h5") as file:
        clouds = file["data"][:]
    assert np.mean([find_object_strays(xyz) is not None for xyz in clouds]) < 0.003
    assert all(find_object_strays(spoil(xyz, seed))[:5].all() for seed, xyz in enumerate(clouds[::8]))
