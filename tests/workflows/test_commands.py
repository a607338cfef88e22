"""`pointurrl embed`, `search`, `predict`, `reconstruct` and `export`, and the same from Python."""

import csv
import shutil
import subprocess
import sys
import tracemalloc
from pathlib import Path

import laspy
import numpy as np
import pytest
import scans
from support import SMALL, command, run_main, shape

import pointurrl
from pointurrl import Index, InputError, read_points


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    root = scans.objects(tmp_path_factory.mktemp("scans"))
    (root / "bowl").rename(root / "=1+1")
    words = f"data.root={root}", "trainer.max_epochs=3", f"output_dir={tmp_path_factory.mktemp('classifier')}"
    return pointurrl.train("experiment=classify_folder", "encoder=tiny", *SMALL, *words)


@pytest.fixture(scope="module")
def segmenter(tmp_path_factory):
    words = f"data.root={scans.labelled_objects(tmp_path_factory.mktemp('tables'))}", "trainer.max_epochs=3"
    return pointurrl.train("experiment=segment_folder", *SMALL, *words, f"output_dir={tmp_path_factory.mktemp('run')}")


def test_help_imports_no_large_library():
    script = "import sys; from pointurrl.cli.main import _parser; _parser().format_help(); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True).stdout.split()
    assert not {"torch", "numpy", "hydra"} & set(modules)


@pytest.mark.parametrize(
    "words", [("train", "experiment=demo", "sead=1"), ("main", "embed", "none.ply", "-o", "i.npz")]
)
def test_a_mistake_is_refused_before_torch_is_imported(words):
    script = (
        f"import atexit, sys, pointurrl.cli.{words[0]} as cli; atexit.register(lambda: print(*sys.modules)); cli.main()"
    )
    result = subprocess.run([sys.executable, "-c", script, *words[1:]], capture_output=True, text=True)
    assert (result.returncode, "pointurrl.errors" in result.stdout, "torch" in result.stdout.split()) == (
        2,
        True,
        False,
    )


def test_one_bad_file_costs_no_other_its_embedding(classifier):
    root = scans.objects(Path("scans"))
    (root / "broken.ply").write_text("ply\n")
    result = command("pointurrl", "embed", root, "gone.xyz", "--model", classifier.folder, "--output", "out/index.npz")
    assert result.returncode == 1, result.stderr
    assert all(text in result.stderr for text in ("2 of 17", "broken.ply is cut off", "gone.xyz cannot be opened"))
    with np.load("out/index.npz") as stored:
        assert len(stored["paths"]) == 15
        np.testing.assert_allclose(stored["embeddings"], classifier.model.embed(stored["paths"].tolist()), atol=1e-5)


def test_search_finds_the_file_with_the_indexs_own_model(classifier, segmenter, capsys):
    root, model = scans.objects(Path("scans")), shutil.copy(classifier.checkpoint, "model.ckpt")
    for _ in range(2):  # An earlier index among the files is replaced, and is not taken for one of them.
        assert run_main("embed", root, "--model", model, "-o", root / "index.npz", "--up", "z") == 0
    wanted = next(root.glob("shelf/shelf 3*"))
    query = scans.save("query.xyz", read_points(wanted).xyz[::-1] * 37 + scans.MAP_OFFSET)
    capsys.readouterr()
    assert run_main("search", query, "--index", root / "index.npz", "--top", 3) == 0
    assert capsys.readouterr().out.splitlines()[::3] == [f"1.0000  {wanted}  (the same surface)"]
    assert [found[0].path for found in pointurrl.search([query, query], root / "index.npz")] == 2 * [str(wanted)]
    Path(model).unlink()
    for options, message in [
        ({}, "does not open. Give it with --model"),
        ({"model": segmenter.model}, "another model"),
    ]:
        with pytest.raises(InputError, match=message):
            pointurrl.search(query, root / "index.npz", **options)
    assert pointurrl.search(query, root / "index.npz", pointurrl.export(classifier.model, "m.safetensors"))


def test_another_sampling_of_a_surface_finds_it_first(classifier):
    for number in range(12):  # Too alike for this small model to tell apart.
        scans.save_box(f"boxes/{number}.stl", (1, 1.3 ** (number % 4), 1.3 ** (number // 4)))
    index = pointurrl.embed("boxes", classifier.model)
    found = pointurrl.search([read_points(path, 1500, seed=1) for path in index.paths], index, classifier.model, top=1)
    assert [(match.path, match.is_same_surface) for (match,) in found] == [(path, True) for path in index.paths]
    matches = pointurrl.search(shape(0), index, classifier.model, top=20)
    assert (len(matches), matches[0].is_same_surface) == (12, False)
    assert matches == sorted(matches, key=lambda match: -match.similarity)


def test_an_index_of_a_later_release_or_of_nothing_is_refused():
    np.savez("later.npz", format_version=99, embeddings=np.zeros((1, 2)))
    for path, message in {"later.npz": "format 99.*Upgrade", scans.save("a.npz", shape(0)): "not an index"}.items():
        with pytest.raises(InputError, match=message):
            Index.read(path)


def test_memory_does_not_grow_with_the_number_of_files(classifier):
    first, peaks = scans.save("scans/0.npy", shape(0, 50_000)), []
    for count in (4, 4, 40):
        for number in range(1, count):
            shutil.copy(first, f"scans/{number}.npy")
        tracemalloc.start()
        pointurrl.embed("scans", classifier.model, "index.npz", overwrite=True)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + first.stat().st_size


def test_classes_go_into_a_table_in_which_names_stay_text(classifier):
    paths = [scans.save("=cmd().xyz", shape(0)), scans.save_box("b\udce9.stl")]
    assert run_main("predict", *paths, "--model", classifier.folder, "--output", "out.csv") == 0
    with Path("out.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [row["path"] for row in rows] == ["'=cmd().xyz", r"b\udce9.stl"]
    for row, expected in zip(rows, classifier.model.predict_proba(paths), strict=True):
        assert row["class"] == ["'=1+1", "airplane", "shelf"][expected.argmax()]
        assert float(row["probability of shelf"]) == pytest.approx(expected[2], abs=1e-5)


@pytest.mark.parametrize("suffix", [".ply", ".csv", ".npz", ".laz"])
def test_segmentation_labels_every_point_at_full_precision(segmenter, suffix):
    source = scans.save("scan.las", shape(13, 40_000) + scans.MAP_OFFSET, labels=np.full(40_000, 9))
    assert run_main("predict", source, "--model", segmenter.folder, "--output", f"out{suffix}") == 0
    found = read_points(f"out{suffix}")
    np.testing.assert_array_equal(found.xyz, read_points(source).xyz)
    np.testing.assert_array_equal(found.labels, np.array([2, 6])[segmenter.model.predict(source)])
    if suffix == ".laz":
        assert set(laspy.read("out.laz").classification) == {9}


def test_many_files_get_a_folder_in_which_none_replaces_another(segmenter):
    for name in ("a/x.xyz", "a/x.npy", "a/x.npy.ply", "b/x.xyz", "b/y.las"):
        scans.save(Path("scans", name), shape(13))
    for _ in range(2):
        written = pointurrl.predict("scans", segmenter.model, "scans/out").written
        assert [str(path.relative_to("scans/out")) for path in written] == [
            "a/x.npy.2.ply",
            "a/x.npy.ply",
            "a/x.xyz.ply",
            "b/x.ply",
            "b/y.las",
        ]


def test_no_file_of_the_users_is_overwritten(classifier, segmenter, capsys):
    scan, table = scans.save("scans/a.ply", shape(0)), scans.save("table.csv", shape(1))
    Path("link.ply").symlink_to(scan)
    model = pointurrl.export(classifier.model, "model.safetensors")
    before = {path: path.read_bytes() for path in (scan, table, model)}
    for words, message in [
        (["predict", scan, "--model", segmenter.folder, "-o", "link.ply", "--overwrite"], "one of the inputs"),
        (["predict", "scans", "--model", segmenter.folder, "-o", "scans", "--overwrite"], "one of the inputs"),
        (["predict", table, "--model", model, "-o", table], "one of the inputs"),
        (["predict", scan, "--model", model, "-o", table], "replace it with --overwrite"),
        (["predict", "gone.ply", "--model", model, "-o", table, "--overwrite"], "gone.ply cannot be opened"),
        (["export", model, "-o", model], "one of the inputs"),
        (["embed", scan, "--model", model, "-o", "index.txt"], "ends in .npz"),
        (["embed", scan, "--model", model, "-o", "table.csv/index.npz"], "Cannot write"),
        (["embed", scan, "--model", model, "-o", "a.npz", "--device", "abacus"], "device abacus"),
        (["reconstruct", scan, "--model", model, "-o", "a.ply"], "has no reconstruct"),
    ]:
        assert run_main(*words) == 2
        assert message in capsys.readouterr().err
    assert {path: path.read_bytes() for path in before} == before
    assert run_main("predict", scan, "--model", model, "-o", table, "--overwrite") == 0


def test_a_reconstruction_is_marked_and_in_the_inputs_frame(stored):
    xyz = shape(5) * 100 + scans.MAP_OFFSET
    words = "--model", stored("pretrainer"), "--mask-ratio", 0.75, "--output", "out.ply"
    assert run_main("reconstruct", scans.save("scan.ply", xyz), *words) == 0
    found = read_points("out.ply")
    assert found.fields["predicted"].tolist() == [0] * 4 * 8 + [1] * 12 * 8
    assert np.linalg.norm(found.xyz[:32, None] - xyz, axis=2).min(axis=1).max() < 1e-4


def test_a_part_segmenter_needs_its_category(stored, capsys):
    words = "predict", scans.save("scan.ply", shape(5)), "--model", stored("part_segmenter"), "--output", "out.npz"
    assert run_main(*words) == 2
    assert "category must be one of airplane" in capsys.readouterr().err
    assert run_main(*words, "--category", "Chair") == 0
    with np.load("out.npz") as result:
        assert all(name.startswith("chair_") for name in result["label_names"][result["label"]])


def test_unit_offset_and_order_leave_an_embedding_of_real_meshes_alone(shared, stored):
    model, rng = pointurrl.load(stored("pretrainer"), num_points=1024), np.random.default_rng(0)
    clouds = [
        read_points(path, 20_000).xyz for path in pointurrl.find_point_files(shared / "data/modelnet10_meshes")[::7]
    ]
    plain, moved = model.embed(clouds), model.embed(rng.permutation(one) * 37 + scans.MAP_OFFSET for one in clouds)
    assert (
        np.linalg.norm(plain - moved, axis=1).max() < 0.05 * np.linalg.norm(plain - plain.mean(axis=0), axis=1).mean()
    )
