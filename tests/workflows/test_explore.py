"""The map of a collection, searches with several queries, and scikit-learn's pipelines."""

import csv
from pathlib import Path

import numpy as np
import pytest
import scans
import trimesh
from scipy.spatial.transform import Rotation
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from support import ready, run_main, shape

import pointurrl
from pointurrl import InputError
from pointurrl.data import FolderDataModule
from pointurrl.sklearn import Embedder
from pointurrl.workflows.duplicates import Surface

NAME = "<img src=x onerror=alert(1)>"
KINDS = (0, 2, 3)


def read_rows(path):
    with Path(path).open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def moved(cloud, seed):
    return 25.4 * Rotation.random(random_state=seed).apply(cloud) + 100


def save_collection(count=8):
    return [
        scans.save(f"scans/{kind}/{at}.npy", moved(shape(kind + 16 * at, 900), at))
        for kind in KINDS
        for at in range(count)
    ]


def sample_box(sides, seed):
    return trimesh.sample.sample_surface(trimesh.creation.box(sides), 1024, seed=seed)[0]


def test_another_sample_in_another_pose_is_the_same_surface_and_another_object_is_not():
    halves = [np.split(shape(index, 2048), 2) for index in range(32)]
    firsts, seconds = (
        [Surface(one) for one, _ in halves],
        [Surface(moved(two, at)) for at, (_, two) in enumerate(halves)],
    )
    assert sum(map(Surface.is_same_as, firsts, seconds)) >= 30
    assert not any(map(Surface.is_same_as, firsts[:16], seconds[16:]))


@pytest.mark.parametrize("sides", [(1, 1, 1), (1, 2, 3), (3, 1, 2), (2, 3, 1)])
def test_a_box_that_is_a_tenth_taller_is_no_duplicate(sides):
    box = Surface(sample_box(sides, 0))
    assert box.is_same_as(Surface(moved(sample_box(sides, 1), 0)))
    assert not box.is_same_as(Surface(moved(sample_box(np.multiply(sides, (1, 1.1, 1)), 1), 0)))


def test_it_finds_groups_duplicates_an_outlier_and_what_to_label():
    save_collection()
    first, second = np.split(shape(160, 4000), 2)
    scans.save("scans/0/x.npy", first), scans.save("scans/0/y.ply", moved(second, 1))
    scans.save("scans/noise.xyz", np.random.default_rng(0).normal(size=(900, 3)))
    assert run_main("explore", "scans", "--output", "map.html") == 0
    rows = read_rows("map.csv")
    assert list(rows[0]) == ["path", "x", "y", "group", "duplicate_of", "outlier_score", "label_next"]
    assert {Path(row["path"]).name: Path(row["duplicate_of"]).name for row in rows if row["duplicate_of"]} == {
        "y.ply": "x.npy"
    }
    assert max(rows, key=lambda row: float(row["outlier_score"])) is rows[-1]
    kinds = [Path(row["path"]).parent.name for row in rows[:-1]]
    assert adjusted_rand_score(kinds, [row["group"] for row in rows[:-1]]) > 0.8
    assert len({kind for kind, row in zip(kinds, rows, strict=False) if row["label_next"] in ("1", "2", "3")}) == 3
    pointurrl.embed("scans", output="index.npz")
    assert run_main("explore", "index.npz", "--output", "again.html") == 0
    assert read_rows("again.csv") == rows


@pytest.mark.parametrize("count", [1, 2, 4])
def test_a_tiny_collection_of_copies(count):
    found = pointurrl.explore([scans.save(f"{at}.npy", shape(0)) for at in range(count)], "map.html")
    assert (found.duplicate_of.tolist(), found.label_next) == ([-1] + [0] * (count - 1), [0])
    assert np.isfinite(found.places).all()


def test_the_table_beside_the_page_never_replaces_the_users():
    save_collection(2)
    Path("map.csv").write_text("file,label\n0/0,a\n")
    for options in ({}, {"table": "map.csv", "overwrite": True}):
        with pytest.raises(InputError, match=r"map\.csv (exists|is one of the inputs)"):
            pointurrl.explore("scans", "map.html", **options)
    assert not Path("map.html").exists()


def test_labels_given_on_the_page_survive_a_reload_and_are_trained_on(page):
    save_collection(4)
    Path("scans/0/0.npy").rename(f"scans/0/{NAME}.npy")
    Path("scans/t.csv").write_text(f"file,label,</script>{NAME}\n2/0,bottle,a\n2/1,,{NAME}\n")
    with pytest.warns(UserWarning, match="10 file.s. have no row"):
        found = pointurrl.explore("scans", "map.html", table="scans/t.csv")
    assert 4 not in found.label_next
    page.goto(Path("map.html").resolve().as_uri())
    assert page.locator("#status").inner_text() == "12 of 12 shown, 1 labelled."
    page.select_option("#color", index=3)
    assert NAME in page.locator("#legend").inner_text()
    page.fill("#search", "ONERROR")
    page.get_by_role("button", name="Outliers").click()
    page.locator("#list .cards button").click()
    assert page.locator("#name").inner_text() == f"0/{NAME}.npy"
    assert page.locator("#neighbors button").count() == 8
    page.fill("#search", "")
    page.select_option("#color", "folder")
    page.select_option("#filter", "3")
    box = page.locator("#map").bounding_box()
    page.keyboard.down("Shift")
    page.mouse.move(box["x"] + 2, box["y"] + 2), page.mouse.down()
    page.mouse.move(box["x"] + box["width"] - 2, box["y"] + box["height"] - 2), page.mouse.up()
    page.keyboard.up("Shift")
    page.fill("#label", '=bowl, "é"')
    page.get_by_role("button", name="Label 5 selected").click()
    page.reload()
    with page.expect_download() as download:
        page.click("#save")
    download.value.save_as("labels.csv")
    Path("scans/t.csv").unlink()
    with pytest.warns(UserWarning, match="6 file.s. have no row"):
        data = ready(FolderDataModule("scans", table="labels.csv", labels="classes"))
    assert (data.class_names, len(data.unlabelled)) == (('=bowl, "é"', "bottle"), 6)


def test_search_takes_several_queries_and_says_when_nothing_is_close(capsys, page):
    files = save_collection()
    pointurrl.embed("scans", output="index.npz")
    (
        scans.save("queries/bowl.npy", shape(3 + 16 * 50, 900)),
        scans.save("queries/noise.npy", np.random.default_rng(0).normal(size=(900, 3))),
    )
    assert run_main("search", "queries", files[0], "--index", "index.npz", "--top", "2", "--output", "found.csv") == 0
    assert capsys.readouterr().err.splitlines()[:-1] == [
        f"Nothing in the index is close to {Path('queries/noise.npy')}."
    ]
    best = [
        (Path(row["path"]).parent.name, row["is_same_surface"], row["is_close"]) for row in read_rows("found.csv")[::2]
    ]
    assert (best[0], best[1][1:], best[2]) == (("3", "0", "1"), ("0", "0"), ("0", "1", "1"))
    pointurrl.search("queries", "index.npz", output="found.html")
    page.goto(Path("found.html").resolve().as_uri())
    assert [image.evaluate("image => image.naturalWidth") for image in page.locator("img").all()] == [128] * 12


def test_the_embedder_is_a_step_of_a_pipeline():
    files, labels = save_collection(4), np.repeat(KINDS, 4)
    pipeline = make_pipeline(Embedder(size=True), LogisticRegression())
    assert cross_val_score(pipeline, files, labels, cv=2).mean() > 0.9
    embedder = clone(pipeline).set_params(embedder__up="z")[0].fit()
    expected = pointurrl.load("default").embed(files, up="z", size=True)
    for inputs in (np.array(files)[:, None], np.stack(list(map(np.load, files)))):
        np.testing.assert_allclose(embedder.transform(inputs), expected, atol=1e-4)
    assert len(embedder.get_feature_names_out()) == expected.shape[1]
