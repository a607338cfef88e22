"""Columns are taken as coordinates or labels only where a table leaves no doubt."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import refused

from pointurrl import InputError, find_point_files, read_points
from pointurrl.io import PassedOver
from pointurrl.io.labels import read_point_labels

RNG, SIZE = np.random.default_rng(0), 200
XYZ = RNG.normal(size=(SIZE, 3)).round(4)
PARTS = {
    "xyz": XYZ,
    "voxels": RNG.integers(-50, 50, (SIZE, 3)),
    "grid": np.column_stack([np.arange(SIZE) // 20, np.arange(SIZE) % 20, XYZ[:, 2]]),
    "number": np.arange(SIZE) + 1,
    "time": 1.7e9 + np.arange(SIZE) // 4 / 8,
    "laser": RNG.integers(0, 64, SIZE),
    "intensity": RNG.random(SIZE).round(3),
    "counts": RNG.integers(0, 60000, SIZE),
    "label": RNG.integers(0, 5, SIZE),
    "percent": RNG.integers(90, 100, SIZE),
    "rgb": RNG.integers(0, 256, (SIZE, 3)),
    "normal": (XYZ[::-1] / np.linalg.norm(XYZ[::-1], axis=1, keepdims=True)).round(4),
}


def table(parts, name="scan.txt", header=""):
    values = np.column_stack([PARTS[part] for part in parts.split()])
    np.save(name, values) if name.endswith(".npy") else np.savetxt(name, values, "%.15g", header=header, comments="")
    return name


@pytest.mark.parametrize("name", ["scan.txt", "scan.npy"])
@pytest.mark.parametrize(
    "parts",
    [
        *("xyz intensity", "xyz counts", "xyz label", "xyz rgb", "xyz normal", "xyz rgb label", "xyz counts rgb"),
        *("xyz normal rgb label", "xyz intensity label", "number xyz", "number xyz rgb", "voxels rgb", "voxels label"),
        *("grid label", "voxels normal"),
    ],
)
def test_ordinary_tables_need_no_option(parts, name):
    found = read_points(table(parts, name))
    np.testing.assert_array_equal(found.xyz, PARTS[parts.removeprefix("number ").split()[0]])
    np.testing.assert_array_equal(found.labels, PARTS["label"] if "label" in parts else None)
    np.testing.assert_array_equal(found.colors, PARTS["rgb"] if "rgb" in parts else None)


@pytest.mark.parametrize("name", ["scan.txt", "scan.npy"])
@pytest.mark.parametrize(
    ("parts", "first"),
    [
        ("counts laser xyz", 3),
        ("time xyz", 2),
        ("label xyz", 2),
        ("rgb xyz", 4),
        ("normal xyz", 4),
        ("number time xyz", 3),
    ],
)
def test_doubtful_tables_are_refused_and_read_with_the_option(parts, first, name):
    refused(table(parts, name), r"first row is: .*--columns.*columns=.*data\.columns")
    np.testing.assert_array_equal(read_points(name, columns=range(first, first + 3)).xyz, XYZ)


def test_whole_numbers_of_which_the_first_rise_are_doubtful():
    refused(table("number voxels"), "--columns")


@pytest.mark.parametrize("header", ["a b c d", "# t u v w", "Scan 1\nt u v w\ns m m m", "a (m) b (m) c (m) d"])
def test_a_header_without_the_axes_is_refused(header):
    refused(table("xyz intensity", header=header), "no x, y, z coordinates.*--columns")
    np.testing.assert_array_equal(read_points("scan.txt", columns=(1, 2, 3)).xyz, XYZ)


def test_three_columns_are_the_axes_unless_their_names_say_otherwise():
    np.testing.assert_array_equal(read_points(table("xyz", header="a b c")).xyz, XYZ)
    refused(table("xyz", header="range azimuth elevation"), "--columns")
    refused(table("xyz xyz", header="x y z x y z"), "--columns")


@pytest.mark.parametrize("header", ["Range_m Azimuth_deg Elevation_deg", "r az el", "lat_deg lon_deg alt", "x y speed"])
def test_three_columns_of_something_else_are_refused(header):
    refused(table("xyz", header=header), "--columns")


@pytest.mark.parametrize("title", ["Scan of the bridge", "# exported by MyScanner v2", "# Leica RTC360 raw export"])
def test_a_title_with_as_many_words_as_columns_is_no_header(title):
    np.testing.assert_array_equal(read_points(table("xyz intensity", header=title)).xyz, XYZ)


def test_unusual_names_of_the_axes_and_rs_row_numbers():
    np.testing.assert_array_equal(read_points(table("xyz", header="Z_world Y_world X_world")).xyz, XYZ[:, ::-1])
    Path("r.csv").write_text('"","V1","V2","V3"\n' + "".join(f'"{n}",{x},{y},{z}\n' for n, (x, y, z) in enumerate(XYZ)))
    np.testing.assert_array_equal(read_points("r.csv").xyz, XYZ)


def test_images_poses_and_grids_are_no_clouds():
    np.save("depth.npy", RNG.random((64, 48)))
    np.savetxt("pose.txt", np.vstack([RNG.random((3, 4)), [0, 0, 0, 1]]))
    np.savetxt("heights.asc", RNG.random((20, 5)), header="ncols 5\nnrows 20", comments="")
    for name, cause in {"depth.npy": "--columns", "pose.txt": "--columns", "heights.asc": "ESRI grid"}.items():
        refused(name, cause)


@pytest.mark.parametrize("value", [-9999, 3.4028235e38])
def test_values_that_mean_no_data_are_dropped(value):
    np.savetxt("a.xyz", np.vstack([XYZ, XYZ[:50] * [1, 1, 0] + [0, 0, value]]))
    assert (len(found := read_points("a.xyz")), found.dropped) == (SIZE, {"with a value that means no data": 50})


def test_columns_go_by_name_and_a_fourth_holds_the_labels():
    found = read_points(table("label xyz", header="Catégorie a B c"), columns=("c", "b", 2, "catégorie"))
    np.testing.assert_array_equal(np.column_stack([found.xyz, found.labels]), np.c_[XYZ[:, ::-1], PARTS["label"]])
    refused("scan.txt", "the columns Catégorie, a, B, c, so 'd' does not name one", columns=("a", "b", "d"))
    refused("scan.txt", "9 does not name one", columns=(1, 2, 9))
    for columns in [(0, 1, 2), (1, 2), (1, 1, 2), (-1, 2, 3)]:
        with pytest.raises(InputError, match="columns must be three different"):
            read_points("scan.txt", columns=columns)


def test_one_of_several_columns_of_labels_is_never_guessed():
    found = read_points(table("xyz label percent"))
    assert found.labels is None
    with pytest.raises(InputError, match=r"column4 = \d, column5 = 9\d.*data\.label_field.*data\.columns"):
        read_point_labels(found, None, None)
    np.testing.assert_array_equal(read_point_labels(found, "column4", None), PARTS["label"])


def test_sydneys_files_are_refused_and_read_with_the_option(shared):
    for path in find_point_files(shared / "data/sydney/objects")[::10]:
        refused(path, "--columns")
        expected = np.loadtxt(path, delimiter=",", usecols=(3, 4, 5))
        np.testing.assert_array_equal(read_points(path, columns=(4, 5, 6)).xyz, expected)


@pytest.mark.parametrize("header", ["", "x,y,z\n"])
@pytest.mark.parametrize(
    "rows",
    [
        '334,"1,500","1,169"\n12,"2,001","1,020"',
        '"1,334","1,500","1,169"\n"7,012","2,001","1,020"',
        "334\t1,500\t1,169\n12\t2,001\t1,020",
        "334;1.500;1.169\n1.012;201;1.020",
        "1,2,3\n" * 1500 + '334,"1,500",169',
    ],
    ids=range(5),
)
def test_thousands_separators_are_never_taken_for_decimal_marks(header, rows):
    Path("scan.csv").write_text(header + rows)
    refused("scan.csv", "thousands")


@given(st.lists(st.booleans(), min_size=6, max_size=6), st.sampled_from(["", "x,y,z\n", "x,y,z,\n"]))
def test_a_separator_at_the_end_of_some_rows_and_padding_are_harmless(ends, header):
    rows = (",".join(map(str, row)) + "," * end for row, end in zip(XYZ.tolist(), ends, strict=False))
    Path("scan.csv").write_text(header + "\n".join(rows) + "\n\0\0\0")
    np.testing.assert_array_equal(read_points("scan.csv").xyz, XYZ[:6])


@pytest.mark.parametrize(
    "comment", ["", "#   POINT3D_ID, X, Y, Z, R, G, B, ERROR, TRACK[] as (IMAGE_ID, POINT2D_IDX)\n"]
)
def test_colmaps_rows_differ_in_length(comment):
    rows = (f"{900 - n} {x} {y} {z} 9 8 7 0.5{' 4 11' * (2 + n % 3)}" for n, (x, y, z) in enumerate(XYZ))
    Path("points3D.txt").write_text(f"# 3D point list\n{comment}# Number of points: 200\n" + "\n".join(rows))
    found = read_points("points3D.txt")
    assert (found.xyz.tolist(), found.colors[0].tolist(), found.labels) == (XYZ.tolist(), [9, 8, 7], None)


@pytest.mark.parametrize("header", ["", "x,y,z,label\n"])
@pytest.mark.parametrize(
    ("cells", "expected"),
    [(["0.0", "1.0", "1", "01"], [0, 1, 1, 1]), (["2.0", "2", "tree", " tree "], ["2", "2", "tree", "tree"])],
)
def test_a_column_of_labels_has_one_type_and_missing_is_missing_in_every_spelling(header, cells, expected):
    missing = [""] * 1200 + ["NA", "N/A", "#N/A", "nan", "NaN", "null", "None", "-", "?", "<NA>"]
    Path("scan.csv").write_text(
        header + "".join(f"{n / 7},{n % 9 / 7},1.5,{cell}\n" for n, cell in enumerate(missing + cells))
    )
    none = "" if isinstance(expected[0], str) else -1
    assert read_points("scan.csv").labels.tolist() == [none] * len(missing) + expected


def test_a_blank_line_in_a_file_of_labels_is_a_missing_label():
    np.savetxt("scan.xyz", XYZ[:4])
    Path("scan.labels").write_text("class\n3\n\nNA\n4.0\n")
    assert read_point_labels(read_points("scan.xyz"), None, Path("scan.labels")).tolist() == [3, -1, -1, 4]


def test_a_name_like_that_of_notes_hides_no_points_and_all_else_is_counted():
    Path("d").mkdir()
    kept = [Path(table("xyz", f"d/{name}")) for name in ("license_plate_1.csv", "note_001.txt", "with_labels.txt")]
    Path("d/notes.txt").write_text("Scanned on 3 4 2024\nby day\n")
    Path("d/metadata.csv").write_text("file,width,depth,mass\n" + "a.ply,1,2,3\n" * 5)
    for name in ("1.bin", "2.BIN", "3.ptx", ".DS_Store"):
        Path("d", name).write_text("1")
    assert find_point_files("d", passed_over := PassedOver()) == kept
    assert str(passed_over) == (
        "Passed over: 2 files with the suffix .bin; 2 files of notes; 1 file with a hidden name; "
        "1 file with the suffix .ptx."
    )


def test_a_folder_of_arrays_is_one_scene():
    Path("room").mkdir()
    for name, part in {"coord": "xyz", "color": "rgb", "normal": "normal", "segment": "label"}.items():
        np.save(f"room/{name}.npy", PARTS[part])
    (path,) = find_point_files(".", passed_over := PassedOver())
    found = read_points(path)
    np.testing.assert_array_equal(np.column_stack([found.colors, found.labels]), np.c_[PARTS["rgb"], PARTS["label"]])
    assert (found.normals.shape, passed_over.files) == ((SIZE, 3), {})
    np.save("room/color.npy", PARTS["rgb"][1:])
    refused(path, "color.npy")


def test_too_many_points_are_refused_from_an_arrays_header(monkeypatch):
    np.lib.format.open_memmap("huge.npy", "w+", np.float16, (201_000_000, 3))  # A file with a hole.
    monkeypatch.setattr(np, "empty", None)
    refused("huge.npy", "limit is 200,000,000")
