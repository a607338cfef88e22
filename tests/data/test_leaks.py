"""Nothing is scored that was trained on, and nothing that we predicted is truth."""

import json
import shutil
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
from pointurrl.data import FolderDataModule
from pointurrl.io import write_points
from pointurrl.io.digests import digest_ends

pytestmark = pytest.mark.filterwarnings("ignore:Some files in", "ignore:.*hold predictions")
CLASSIFY = ("experiment=classify_folder", "encoder=tiny", *SMALL)


def folder(root, **options):
    return ready(FolderDataModule(root, **{"num_points": 64} | options))


def contents(run, root, split):
    return {Path(root, name).read_bytes() for name in json.loads((run.folder / "split.json").read_text())[split]}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    root = scans.objects(tmp_path_factory.mktemp("scans"), counts=(10, 10, 10))
    return pointurrl.train(*CLASSIFY, f"data.root={root}", f"output_dir={tmp_path_factory.mktemp('run')}"), root


def test_frames_that_begin_and_end_alike_are_distinct():
    border = np.full((3000, 3), np.nan)
    for number in range(20):
        scans.save(f"frames/{number}.npy", np.vstack([border, shape(number), border]))
    assert len(folder("frames").split["test"]) == 4


def test_copies_and_twins_are_one_object_through_any_chain():
    for number in range(10):
        shutil.copy(scans.save(f"d/a{number}.ply", shape(number)), f"d/b{number}.ply")
        scans.save(f"d/b{number}.npy", other := shape(number, 300))
        scans.save(f"d/c{number}.npz", other[::-1])
    tested = folder("d").split["test"]
    assert (len(tested), len({name[1] for name in tested})) == (8, 2)


def test_a_test_file_with_a_copy_among_the_training_files_is_not_scored():
    root = scans.objects(Path("scans"), "{split}/{name}")
    original = next(root.glob("train/bowl/*"))
    shutil.copy(original, root / f"test/shelf/copy{original.suffix}")
    with pytest.warns(UserWarning, match="1 file with a copy among the training files"):
        assert len(folder(root, labels="classes").split["test"]) == 6


def test_a_copy_with_rounded_coordinates_or_in_another_mesh_format_is_known():
    for number in range(6):
        scans.save(f"d/train/{number}.npy", shape(number))
        scans.save_box(f"d/train/box{number}.obj", (1, 2.123456789, 3 + number))
    np.savetxt(scans.save("d/test/a.xyz", shape(0)), shape(0)[::-1], "%.3f")
    scans.save_box("d/test/b.stl", (1, 2.123456789, 3)), scans.save_box("d/test/c.stl", (1, 2.2, 3))
    scans.save("d/test/d.npy", shape(0) + np.random.default_rng(0).normal(0, 0.02, (500, 3)))
    assert folder("d").split["test"] == ["test/c.stl", "test/d.npy"]


def test_one_classs_test_folder_is_not_the_test_split():
    scans.save(scans.objects(Path("scans")) / "bowl/test/try.ply", shape(1))
    with pytest.raises(InputError, match=r"try\.ply is in a test folder, but .*airplane has none"):
        folder("scans", labels="classes")


def as_format_2(run, root):
    checkpoint = torch.load(run.checkpoint)
    del checkpoint["pointurrl"]["trained_on"], checkpoint["pointurrl"]["encoder"]
    checkpoint["pointurrl"] |= {"format_version": 2, "task": "Classifier"}
    checkpoint["split"]["digests"] = {name: digest_ends(root / name) for name in checkpoint["split"]["digests"]}
    torch.save(checkpoint, "old.ckpt")
    return "old.ckpt"


@pytest.mark.parametrize(
    "source", [lambda run, _: run.folder, lambda run, _: pointurrl.export(run.model, "m.safetensors"), as_format_2]
)
def test_what_a_pretrained_model_knows_is_not_tested_under_other_names(trained, source):
    run, root = trained
    for number, path in enumerate(pointurrl.find_point_files(shutil.copytree(root, "renamed"))):
        path.rename(path.with_stem(f"scan{number}"))
    model = source(run, root)
    tuned = pointurrl.train(*CLASSIFY, "data.root=renamed", f"pretrained={model}")
    assert contents(tuned, "renamed", "test") == contents(run, root, "test")
    assert pointurrl.evaluate(model, "data=folder", "data.root=renamed").metrics["test/num_samples"] == 6


def test_a_model_remembers_its_ancestors_files(trained):
    run, root = trained
    for name, label in scans.CLASSES.items():
        for number in range(5):
            scans.save(f"new/{name}/{number}.npy", shape(320 + 16 * number + label))
    child = pointurrl.train(*CLASSIFY, "data.root=new", f"pretrained={run.folder}")
    scored = pointurrl.evaluate(child.folder, f"data.root={root}")
    assert scored.metrics["test/num_samples"] == 6
    assert "24 files that the model was trained on" in str(scored.passed_over)
    for name in json.loads((run.folder / "split.json").read_text())["train"]:
        Path("known", name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(root / name, Path("known", name))
    with pytest.raises(InputError, match="no file for the test split: the model was trained on each"):
        pointurrl.train(*CLASSIFY, "data.root=known", f"pretrained={child.folder}")


def test_a_test_file_that_has_become_a_training_files_copy_is_not_scored(trained):
    run, root = trained
    split = json.loads((run.folder / "split.json").read_text())
    shutil.copytree(root, "scans")
    target = next(name for name in split["test"] if not name.endswith(".las"))
    shutil.copy(next(root / name for name in split["train"] if name[-4:] == target[-4:]), Path("scans", target))
    assert pointurrl.evaluate(run.folder, "data.root=scans").metrics["test/num_samples"] == 5


def test_a_room_that_was_trained_on_is_not_scored():
    words = f"data.root={layouts.s3dis_arrays(Path('rooms'))}", *SMALL
    run = pointurrl.train("experiment=segment_s3dis", *words)
    with pytest.raises(InputError, match="was trained on Area_1"):
        pointurrl.evaluate(run.folder, "data.test=[Area_1]")
    with pytest.raises(InputError, match="was trained on Area_1"):
        pointurrl.train("experiment=segment_s3dis", *words, "data.test=[Area_1]", f"pretrained={run.folder}")


def test_predictions_beside_the_data_are_passed_over(stored):
    root = scans.labelled_objects(Path("d"))
    before = folder(root, labels="points")
    pointurrl.predict(root, stored("semantic_segmenter"), root / "predicted")
    for suffix in (".csv", ".npz", ".xyz"):
        pointurrl.predict(root / "table0.ply", stored("semantic_segmenter"), root / f"one{suffix}")
    pointurrl.reconstruct(root / "table0.ply", stored("pretrainer"), root / "rebuilt.txt")
    after = folder(root, labels="points")
    assert (after.split, after.fingerprints) == (before.split, before.fingerprints)
    assert str(after.passed_over) == "Passed over: 9 files that pointurrl predicted."
    with pytest.raises(InputError, match=r"only labels that pointurrl predicted.*data\.label_field=label"):
        folder(root / "predicted", labels="points")


def test_a_predicted_las_file_keeps_its_truth_unless_the_field_is_named(stored):
    for number in range(3):
        scans.save(f"tiles/{number}.las", shape(number), labels=np.arange(500) % 3 * 100)
    pointurrl.predict("tiles", stored("semantic_segmenter"), "out")
    assert folder("out", labels="points").point_class_names == ("100", "200")
    for path in Path("out").iterdir():
        scan = laspy.read(path)
        scan.header.generating_software = "an editor"
        scan.label = np.arange(500) % 2
        scan.write(path)
    assert folder("out", labels="points").point_class_names == ("100", "200")
    assert folder("out", labels="points", label_field="label").point_class_names == ("0", "1")


def test_labels_that_the_user_writes_with_our_writer_are_truth():
    for number in range(3):
        write_points(f"d/{number}.ply", shape(number), {"label": np.arange(500) % 2})
    assert folder("d", labels="points").point_class_names == ("0", "1")


def test_our_runs_and_tables_inside_the_datas_folder_are_not_data(monkeypatch):
    monkeypatch.chdir(scans.objects(Path("scans")))
    run = pointurrl.train(*CLASSIFY, "data.root=.")
    pointurrl.predict(".", run.model, "classes.csv")
    pointurrl.embed(".", run.model, "index.npz")
    for _ in range(2):
        assert pointurrl.evaluate(run.folder).metrics["test/num_samples"] == 3
    assert len(pointurrl.find_point_files(".")) == 15


@pytest.mark.parametrize(
    ("ignored", "classes"), [(None, ("1", "2", "255")), ([255], ("1", "2")), ([], ("0", "1", "2", "255"))]
)
def test_labels_that_mean_none_are_no_classes(ignored, classes):
    for number in range(3):
        scans.save(f"d/{number}.las", shape(number), labels=np.resize([0, 1, 2, 255], 500))
    data = folder("d", labels="points", ignore_labels=ignored)
    assert (data.point_class_names, set(data.point_class_counts)) == (classes, {250})


def test_an_ignored_class_leaves_the_list_of_names_and_case_makes_no_class():
    for number in range(3):
        scans.save(f"d/{number}.ply", shape(number), labels=np.resize([0, 1, 2, 2], 500))
    layouts.write(Path("d/classes.txt"), "void\nleg\ntop\n")
    data = folder("d", labels="points", ignore_labels=["void"])
    again = folder("d", labels="points", ignore_labels=[0], classes=data.point_class_names)
    assert (data.point_class_names, data.point_class_counts) == (("leg", "top"), [250, 500])
    assert again.point_class_counts == [250, 500]
    Path("d/classes.txt").unlink()
    layouts.write(Path("d/0.labels"), "Leg\nleg\n" * 250)
    with pytest.raises(InputError, match="Leg and leg, which differ only in their case"):
        folder("d", labels="points")
