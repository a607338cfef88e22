"""Nothing is lost: what a command may replace, and how an index grows."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import scans
from support import STORED, run_main, shape

import pointurrl
from pointurrl import Index, InputError

MODEL = STORED / "classifier.ckpt"


def save_many(folder, numbers):
    return [scans.save(f"{folder}/{number}.npy", shape(number)) for number in numbers]


def test_embed_adds_to_an_index_and_embeds_only_new_and_changed_files(capsys):
    old, new = save_many("old", range(6)), save_many("new", range(6, 8))
    pointurrl.embed("old", MODEL, "index.npz", up="z")
    assert run_main("embed", "new", "-o", "index.npz") == 0
    scans.save(old[2], shape(20))
    assert run_main("embed", "old", Path("new").resolve(), "-o", "index.npz") == 0
    assert capsys.readouterr().out.endswith("Passed over: 7 files that the index has already.\n")
    index = Index.read("index.npz")
    assert index.paths == list(map(str, old + new))
    np.testing.assert_allclose(index.embeddings, pointurrl.load(MODEL).embed(old + new, up="z"), atol=1e-5)
    assert pointurrl.embed("new", output="index.npz").num_embedded == 0
    assert len(pointurrl.embed("new", output="index.npz", overwrite=True).paths) == 2


def test_an_index_is_not_mixed_or_stripped_and_a_broken_file_keeps_its_row():
    (path, _) = save_many("d", range(2))
    before = pointurrl.embed("d", MODEL, "index.npz").embeddings
    for options, cause in [({"model": "default"}, "another model.*--overwrite"), ({"up": "z"}, "up axis 'y'")]:
        with pytest.raises(InputError, match=cause):
            pointurrl.embed("d", output="index.npz", **options)
    path.write_text("broken")
    assert run_main("embed", "d", "-o", "index.npz") == 1
    np.testing.assert_array_equal(Index.read("index.npz").embeddings, before)
    np.savez("index.npz", **dict(np.load("index.npz")), mine=[1, 2])
    with pytest.raises(InputError, match="added array mine"):
        pointurrl.embed(save_many("e", [3]), output="index.npz")


def test_moved_files_keep_their_rows_and_our_results_get_none(stored):
    save_many("d", range(3))
    pointurrl.embed("d", MODEL, "index.npz")
    pointurrl.reconstruct(Path("d").rename("e"), stored("pretrainer"), "e/out")
    assert pointurrl.embed("e", output="index.npz").paths == [f"e/{number}.npy" for number in range(3)]


def test_an_index_of_format_1_keeps_its_rows():
    shutil.copy(STORED / "index_default.npz", "index.npz")
    scans.save("cloud.npy", shape(9))  # Another file with the stored one's path.
    assert pointurrl.embed("cloud.npy", output="index.npz").paths == ["cloud.npy", "cloud.npy"]
    shutil.copy(STORED / "index_default.npz", "index.npz")
    shutil.copy(STORED / "cloud.npy", "cloud.npy")
    assert pointurrl.embed("cloud.npy", output="index.npz").paths == ["cloud.npy"]


def test_paths_open_from_any_folder_and_after_a_move(tmp_path, monkeypatch):
    for site, numbers in {"a": [0, 1], "b": [2]}.items():
        for name, number in enumerate(numbers):
            scans.save(tmp_path / f"project/{site}/scans/{name}.npy", shape(number))
        monkeypatch.chdir(tmp_path / "project" / site)
        pointurrl.embed("scans", MODEL, "../index.npz")
    monkeypatch.chdir(tmp_path)
    for folder in ("project", "moved"):
        found = [pointurrl.search(shape(number), Path("project").rename(folder) / "index.npz")[0] for number in (0,)]
        np.testing.assert_array_equal(np.load(found[0].path), shape(0))
    assert len(Index.read("moved/index.npz").paths) == 3


@pytest.mark.parametrize(
    ("verb", "task", "output"),
    [
        ("predict", "classifier", "out.csv"),
        *(("predict", "semantic_segmenter", f"out{suffix}") for suffix in (".laz", ".npz", ".xyz")),
        ("reconstruct", "pretrainer", "out.ply"),
        ("complete", "completer", "out.csv"),
    ],
)
def test_only_the_same_unchanged_result_is_replaced(stored, capsys, verb, task, output):
    first, other = (scans.save(f"{site}/scan.las", shape(number)) for number, site in enumerate("ab"))
    words = "--model", stored(task), "-o", output
    assert [run_main(verb, first, *words) for _ in range(2)] == [0, 0]
    result = Path(output).read_bytes()
    assert (run_main(verb, other, *words), Path(output).read_bytes()) == (2, result)
    Path(output).write_bytes(edited := result + b"checked\n")
    assert (run_main(verb, first, *words), Path(output).read_bytes()) == (2, edited)
    assert capsys.readouterr().err.count("--overwrite") == 2
    assert (run_main(verb, first, *words, "--overwrite"), Path(output).read_bytes()) == (0, result)


def test_a_clash_in_a_folder_is_found_before_anything_is_written(stored):
    (
        scans.save("siteA/scan1.ply", shape(0)),
        scans.save("siteB/scan0.ply", shape(1)),
        scans.save("siteB/scan1.ply", shape(2)),
    )
    pointurrl.reconstruct("siteA", stored("pretrainer"), "out")
    with pytest.raises(InputError, match=r"scan1\.ply exists"):
        pointurrl.reconstruct("siteB", stored("pretrainer"), "out")
    assert [path.name for path in Path("out").iterdir()] == ["scan1.ply"]


@pytest.mark.parametrize("suffix", [".safetensors", pytest.param(".onnx", marks=pytest.mark.slow)])
def test_one_models_export_does_not_replace_anothers(stored, suffix):
    assert [run_main("export", model, "-o", f"m{suffix}") for model in (MODEL, MODEL, stored("pretrainer"))] == [
        0,
        0,
        2,
    ]
