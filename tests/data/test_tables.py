"""Labels from a table, groups, cross-validation, regression and calibration."""

import csv
import json
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import openpyxl
import pytest
import scans
import torch
from sklearn.metrics import f1_score, r2_score
from support import SMALL, ready, run_main, shape

import pointurrl
from pointurrl import InputError
from pointurrl.data import FolderDataModule
from pointurrl.data.folder_layout import Entry
from pointurrl.data.folder_table import read_labels
from pointurrl.io.spreadsheet import read_spreadsheet
from pointurrl.models.trust import fit_temperature, measure_calibration_error

FILES = [Path("scans/a/007.ply"), Path("scans/a/Tête 1.ply"), Path("scans/b/x.y.stl")]
CLEAN = "file,kind\n007.ply,pot\nTête 1.ply,é\nx.y.stl,lid\n"
QUICK = [
    "trainer.precision=32",
    "data.num_points=256",
    "data.up_axis=any",
    "trainer.accelerator=cpu",
    "trainer.enable_progress_bar=false",
]


def read_rows(path):
    with Path(path).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace(",", ";").replace("\n", "\r\n").encode("cp1252"),
        f"Finds of 2024, by site\n,\n\n{CLEAN},\n".replace("2024, by", "2024 by").encode(),
        f"sep=;\n{CLEAN}".replace(",", ";").encode(),
        'no, KIND , File\n1,"pot",7\n2,é,TÊTE 1\n3,lid,x.y\n'.encode(),
        "kind,path\npot,C:\\data\\a\\007.ply\né,./scans/a/Te\u0302te 1.PLY\nlid,b/x.y.obj\nlid,b/x.y.obj\n".encode(),
    ],
)
def test_a_table_as_people_save_it_reads_like_a_clean_one(content):
    Path("t.csv").write_bytes(content)
    table = read_spreadsheet(Path("t.csv"), FILES)
    assert (table.get_column("kind", "data.target"), table.describe_gaps(FILES)) == (["pot", "é", "lid"], "")


def test_a_workbook_with_notes_on_its_first_sheet():
    book = openpyxl.Workbook()
    book.active.append(["Notes", "none"])
    for row in [["Finds"], [], [None, "id", "mass"], [None, "gone", 1], [None, 7, 2.5], [None, "x.y", None]]:
        (book.worksheets[1] if len(book.worksheets) > 1 else book.create_sheet()).append(row)
    book.save("t.xlsx")
    table = read_spreadsheet(Path("t.xlsx"), FILES)
    assert table.get_column("Mass", "data.target") == ["2.5", "", ""]
    assert table.describe_gaps(FILES).endswith("1 row(s) name no file: gone; 1 file(s) have no row: Tête 1.ply")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("file,kind\n007,pot\n7,lid\n", "gives 007 both 'pot' and 'lid'"),
        ("file,kind\nx.y,pot\n", "x.y could be .* Add its folder"),
        ("007,pot\n", "has no header"),
        ("file,kind\nother,pot\n", "needs a column with the files' names"),
        ("file,sort\n007,pot\n", "has no column 'kind'. Choose from: sort"),
        ("", "needs a column"),
    ],
)
def test_a_table_in_doubt_is_refused(text, cause):
    Path("t.csv").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_spreadsheet(Path("t.csv"), [*FILES, Path("scans/c/x.y.stl")]).get_column("kind", "data.target")


@pytest.mark.parametrize(
    "cells", [("1200", "2.5"), ("1,200", "2.5"), ("1.200", "2,5"), ("1 200,0", "2,500"), ("1,200", "2")]
)
def test_thousands_are_read_as_the_column_shows_or_refused(cells):
    Path("t.csv").write_text("file;mass\na;{}\nb;{}\n".format(*cells))
    entries, columns = (
        [Entry(name, None, None) for name in ("a.ply", "b.ply")],
        dict.fromkeys(("target", "group", "fold")),
    )
    with pytest.raises(InputError, match="thousands or decimals") if cells[1] == "2" else nullcontext():
        assert [one.target for one in read_labels(Path("t.csv"), Path(), entries, columns, True, True)[0]] == [
            1200,
            2.5,
        ]


def save_collection(count=36, blank=()):
    """Bottles and chairs in one folder, three of each patient, with a table among them."""
    lines = ["file;Kind of thing;patient;fold;height"]
    for number in range(count):
        cloud = shape((2, 5)[number % 2] + 16 * number, 256) * (1 + number % 5)
        scans.save(f"scans/{number}.npy", cloud)
        kind = "" if number in blank else ("bottle", "chair", "Bottle", "chair", "bottle", "chair")[number % 6]
        height = "n/a" if number in blank else f"{1000 + np.ptp(cloud[:, 1]):.2f}".replace(".", ",")
        lines.append(f"{number};{kind};P{number // 3};{'ABC'[number // 3 % 3]};{height}")
    Path("scans/table.csv").write_text("\n".join(lines))
    return "data.root=scans", "data.table=scans/table.csv"


@pytest.mark.parametrize("options", [{}, *({"test_fold": fold, "num_folds": 4} for fold in range(4))])
def test_a_group_stays_on_one_side(options):
    save_collection()
    columns = {"table": "scans/table.csv", "target": "kind of thing", "group": "patient"}
    data = ready(FolderDataModule("scans", labels="classes", val_fraction=None, **columns, **options))
    patients = [{int(Path(name).stem) // 3 for name in data.split[part]} for part in ("train", "val", "test")]
    assert all(patients)
    assert sum(map(len, patients)) == len(set.union(*patients)) == 12
    assert data.class_names == ("bottle", "chair")


@pytest.mark.parametrize("words", [["folds=3"], ["data.fold=fold", "data.group=patient"]])
def test_cross_validation_tests_each_labelled_file_once_and_predicts_the_rest(words):
    words = "experiment=classify_folder", *save_collection(blank=(4, 9)), "data.target=Kind of thing", *words
    run = pointurrl.train(*words, *SMALL, "output_dir=run")
    rows = read_rows("run/test_predictions.csv")
    assert sorted(int(Path(row["path"]).stem) for row in rows) == sorted(set(range(36)) - {4, 9})
    truth, predicted = ([row[key] for row in rows] for key in ("true class", "class"))
    assert run.metrics["test/weighted_f1"] == pytest.approx(f1_score(truth, predicted, average="weighted"))
    assert run.metrics["test/f1/chair"] == pytest.approx(f1_score(truth, predicted, pos_label="chair"))
    assert run.metrics["interval/accuracy/low"] < run.metrics["test/accuracy"] <= run.metrics["interval/accuracy/high"]
    assert [row["path"] for row in read_rows("run/predictions.csv")] == ["4.npy", "9.npy"]
    assert f"All {np.not_equal(truth, predicted).sum()} mistakes" in Path("run/report.html").read_text()
    for fold in range(3):
        split = json.loads(Path(f"run/fold_{fold}/split.json").read_text())
        assert set(split["test"]).isdisjoint(split["train"] + split["val"])
        assert "folds=3" in words or {int(Path(name).stem) // 3 % 3 for name in split["test"]} == {fold}
    Path("run/metrics.json").unlink()
    assert pointurrl.train("resume=run").metrics == pytest.approx(run.metrics)
    again = pointurrl.evaluate("run").metrics["test/accuracy"]
    assert again == pytest.approx(run.metrics["test/accuracy/fold_2"])


def test_a_number_is_predicted_in_its_own_unit():
    words = "experiment=regress_folder", *save_collection(60, blank=[0]), "data.target=height", "data.size=true"
    run = pointurrl.train(*words, *QUICK, "trainer.max_epochs=15")
    rows = read_rows(run.folder / "test_predictions.csv")
    truth, predicted = (np.array([float(row[f"{key} height"]) for row in rows]) for key in ("true", "predicted"))
    assert run.metrics["test/mae"] == pytest.approx(abs(truth - predicted).mean(), abs=1e-4)
    assert run.metrics["test/r2"] == pytest.approx(r2_score(truth, predicted), abs=1e-4)
    assert run.metrics["test/r2"] > 0.5
    assert run_main("predict", f"scans/{rows[0]['path']}", "--model", run.folder, "--output", "out.csv") == 0
    assert float(read_rows("out.csv")[0]["predicted height"]) == pytest.approx(predicted[0], abs=0.01)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["experiment=regress_folder", "data.target=patient"], "'P0', which is no number"),
        (["experiment=classify_folder", "data.target=height"], "too many for classes.*regress_folder"),
        (["experiment=classify_folder"], "data.target must name"),
        (["experiment=classify_folder", "data.target=fold", "folds=1"], "folds must be"),
        (["experiment=classify_folder", "data.target=fold", "folds=20", "data.group=patient"], "there are 12"),
        (["experiment=pretrain_folder", "folds=2"], "is for classify_folder"),
        (["experiment=classify_folder", "data.table=null", "data.group=patient"], "data.table, which is not set"),
    ],
)
def test_wrong_columns_and_folds_are_refused(words, cause):
    with pytest.raises(InputError, match=cause):
        pointurrl.train(words[0], *save_collection(), *words[1:], *SMALL, "output_dir=run")
    assert not Path("run").exists()


def test_the_temperature_undoes_a_known_distortion():
    logits = 2 * torch.randn(4000, 5)
    labels = torch.multinomial(logits.softmax(dim=1), 1)[:, 0]
    assert fit_temperature(0.3 * logits, labels) == pytest.approx(0.3, rel=0.06)
    right, flat = (measure_calibration_error((one * logits).softmax(dim=1).numpy(), labels.numpy()) for one in (1, 0.3))
    assert right < 0.03 < 0.2 < flat


def test_a_trained_classifier_is_calibrated_and_knows_strangers_also_after_an_export():
    words = "experiment=classify_folder", *save_collection(60), "data.target=Kind of thing", *QUICK
    run = pointurrl.train(*words, "trainer.max_epochs=4")
    assert "val/accuracy" in pointurrl.training.read_history(run.folder)
    model = pointurrl.load(pointurrl.export(run.folder, "model.safetensors"))
    assert model.temperature == run.model.temperature != 1
    familiar, strange = ([shape(kind + 16 * number, 256) for number in range(99, 109)] for kind in (2, 0))
    assert np.median(model.measure_novelty(familiar)) < 1 < np.median(model.measure_novelty(strange))
    files = [scans.save("new/noise.npy", np.random.default_rng(0).normal(size=(256, 3))), "scans/0.npy"]
    pointurrl.predict(files, model, "out.csv")
    assert [row["unfamiliar"] for row in read_rows("out.csv")] == ["1", "0"]
    with pytest.raises(InputError, match="never truth"):
        pointurrl.train(*words, "data.table=out.csv", "data.target=class")
