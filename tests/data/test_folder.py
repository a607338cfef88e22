import json
import shutil
from pathlib import Path

import layouts
import numpy as np
import pytest
import scans
from support import SMALL, ready, shape

import pointurrl
from pointurrl import InputError
from pointurrl.data import FolderDataModule


def folder(root, **options):
    return ready(FolderDataModule(root, **{"num_points": 64} | options))


@pytest.mark.parametrize(("layout", "tested"), [("{name}", 1), ("{name}/{split}", 2), ("{split}/{name}/2024", 2)])
def test_each_layout_gives_the_classes_and_a_stratified_split(layout, tested):
    data = folder(scans.objects(Path("scans"), layout), labels="classes")
    assert data.class_names == tuple(scans.CLASSES)
    assert np.bincount(data.splits["test"].labels).tolist() == [tested] * 3
    assert len({*data.split["train"], *data.split["test"]}) == 15
    assert folder("scans", seed=5).split == data.split
    for name, label in zip(data.split["train"], data.splits["train"].labels, strict=True):
        assert data.class_names[label] in name


def test_training_and_inference_see_the_same_points_of_a_file():
    data = folder(scans.objects(Path("scans")), up_axis="z")
    model = pointurrl.Pretrainer({"width": 16, "depth": 1, "heads": 2, "num_patches": 8})
    model.use_data(data.describe())
    seen = model.preprocess(Path("scans", name) for name in data.split["test"])
    np.testing.assert_allclose(next(iter(data.test_dataloader()))["points"], seen, atol=1e-5)


def test_any_tree_will_do_for_pretraining_but_not_for_classes():
    for number, name in enumerate(["a.xyz", "2023/b.ply", "2023/may/c.npy"]):
        scans.save(Path("scans", name), shape(number))
    scans.save_box("scans/d.stl")
    run = pointurrl.train("experiment=pretrain_folder", "data.root=scans", *SMALL)
    assert run.metrics["test/num_samples"] == 2
    assert "test/probe_accuracy" not in run.metrics
    with pytest.raises(InputError, match=r"a\.xyz is not in the folder of a class"):
        folder("scans", labels="classes")


def test_railway_trains_are_a_class():
    shutil.move(scans.objects(Path("scans")) / "bowl", "scans/train")
    assert folder("scans", labels="classes").class_names == ("airplane", "shelf", "train")


def test_small_classes_are_repeated_and_a_single_file_is_trained_on():
    data = folder(scans.objects(Path("scans"), counts=(11, 2, 1)), labels="classes", balance=0.5)
    assert np.bincount(data.splits["train"].labels).tolist() == [9, 4, 3]
    assert np.bincount(data.splits["test"].labels).tolist() == [2]


def test_all_unreadable_files_are_listed_before_training():
    root = scans.objects(Path("scans"))
    layouts.write(root / "bowl/empty.ply", "")
    layouts.write(root / "shelf/point.xyz", "1 2 3\n")
    (root / "shelf/zlink.ply").symlink_to("gone.ply")
    words = "experiment=classify_folder", "data.root=scans", *SMALL
    for _ in range(2):  # The second time from the cache.
        with pytest.raises(InputError, match=r"(?s)3 of 18 files.*empty\.ply is empty.*point\.xyz has no extent"):
            pointurrl.train(*words)
    assert not Path("runs").exists()
    with pytest.warns(UserWarning, match="3 of 18 files"):
        run = pointurrl.train(*words, "data.skip_unreadable=true")
    assert len(json.loads((run.folder / "split.json").read_text())["digests"]) == 15


def test_a_model_is_never_tested_on_a_file_that_it_was_trained_on():
    root = scans.objects(Path("scans"))
    before = sorted(root.rglob("*"))
    run = pointurrl.train("experiment=classify_folder", "data.root=scans", *SMALL, "data.batch_size=64")
    assert sorted(root.rglob("*")) == before
    saved = json.loads((run.folder / "split.json").read_text())
    scans.save(root / "bowl/a new one.xyz", shape(3, 90))
    shutil.copy(root / saved["train"][0], root / f"shelf/a copy{Path(saved['train'][0]).suffix}")
    assert pointurrl.evaluate(run.folder).metrics["test/num_samples"] == 3 + 1
    assert folder(root, split=run.folder / "split.json").split["train"] == saved["train"]
    assert pointurrl.train(f"resume={run.folder}", "trainer.max_epochs=2").metrics["test/num_samples"] == 4
    scans.save(Path("others", saved["train"][0]), shape(11))  # The same name, but another object.
    assert pointurrl.evaluate(run.folder, "data.root=others").metrics["test/num_samples"] == 1
    scans.save("others/vase/1.xyz", shape(15))
    with pytest.raises(InputError, match="class vase, which the model lacks"):
        pointurrl.evaluate(run.folder, "data.root=others")


def test_point_labels_come_from_a_field_or_a_side_file():
    data = folder(root := scans.labelled_objects(Path("scans")), labels="points")
    assert data.point_class_names == ("2", "6")
    for cloud in map(data.splits["train"].store.__getitem__, range(5)):
        assert cloud.points[cloud.point_labels == 1, 1].mean() > cloud.points[cloud.point_labels == 0, 1].mean()
    layouts.write(root / "classes.txt", "\n".join("ab") + "\nleg\nc\nd\ne\ntop\n")
    assert np.flatnonzero(folder(root, labels="points").point_class_counts).tolist() == [2, 6]
    layouts.write(root / "table1.labels", "2\n6\n")
    (root / "table3.labels").unlink()
    with pytest.raises(InputError, match=r"(?s)2 labels for the 300 points.*table3\.xyz has no labels"):
        folder(root, labels="points")


def test_labels_can_be_words_or_missing_and_follow_their_rows():
    rows = [f"{x},{y},{z},{'top' if y > 0 else 'bottom' if x > 0 else ''}" for x, y, z in shape(0) - shape(0).mean(0)]
    for name in "12":
        layouts.write(Path(f"scans/{name}.csv"), "\n".join(["x,y,z,Region", "nan,0,0,", f"0,{name},0,top", *rows]))
    data = folder("scans", labels="points", label_field="region")
    cloud = data.splits["train"].store[0]
    assert (data.point_class_names, set(cloud.point_labels)) == (("bottom", "top"), {-1, 0, 1})
    assert cloud.points[cloud.point_labels == 1, 1].min() >= cloud.points[cloud.point_labels < 1, 1].max()
    words = "experiment=segment_folder", "data.root=scans", "data.label_field=Region", *SMALL
    assert pointurrl.train(*words).metrics["test/num_points"] == (cloud.point_labels >= 0).sum()


def test_scenes_with_colour_in_map_coordinates():
    for seed in range(3):
        room = layouts.room(seed)
        scans.save(
            f"rooms/{seed}.laz", room[:, :3] + scans.MAP_OFFSET, room[:, 3:6].astype(int), room[:, 6].astype(int) + 1
        )
    words = "data.root=rooms", "data.block_size=1", "data.color=true", *SMALL
    pretrained = pointurrl.train("experiment=pretrain_folder", *words).folder
    run = pointurrl.train(
        "experiment=segment_folder", *words, "model.lr=1e-2", "trainer.max_epochs=15", f"pretrained={pretrained}"
    )
    assert (run.metrics["test/num_points"], run.model.preprocessing.up_axis) == (600, "z")
    assert np.mean(run.model.predict("rooms/2.laz") == room[:, 6]) > 0.8
    with pytest.raises(InputError, match="has no colours"):
        run.model.predict(scans.save("bare.xyz", room[:, :3]))


def test_twins_stay_together_and_every_task_holds_out_the_same_files():
    for name in ("a", "b"):
        scans.labelled_objects(Path("scans", name), 10)
    for path in Path("scans/a").glob("*.xyz"):
        scans.save(path.with_suffix(".npy"), np.loadtxt(path))
    tested, *others = (folder("scans", labels=labels).split["test"] for labels in ("auto", "classes", "points"))
    assert others == [tested, tested]
    stems = [{Path(name).stem for name in folder("scans").split[split]} for split in ("train", "test")]
    assert (len(stems[1]), stems[0] & stems[1]) == (2, set())


def test_test_folders_count_at_any_depth_and_odd_names_reach_the_report():
    root = scans.objects(Path("scans"), "2024/may/{name}/{split}")
    (root / "2024").rename(root / "caf\udce9")  # As an archive from Windows unpacks.
    run = pointurrl.train("experiment=pretrain_folder", "data.root=scans", *SMALL)
    assert run.metrics["test/num_samples"] == 6
