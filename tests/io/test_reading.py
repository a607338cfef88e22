import json
import struct
import sys
from pathlib import Path

import laspy
import numpy as np
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from scans import MAP_OFFSET, ply_text, save, save_box
from support import Intruder, refused

from pointurrl import find_point_files, read_points
from pointurrl.io import cloud, write_points
from pointurrl.transforms.preprocessing import ORDERING_DIRECTION, sample_evenly

RNG = np.random.default_rng(0)
XYZ, COLORS, LABELS = RNG.normal(size=(40, 3)).round(3), RNG.integers(0, 256, (40, 3)), RNG.integers(0, 5, 40)
CLOUDS = (".ply", ".pcd", ".las", ".laz", ".e57", ".npy", ".npz", ".xyz", ".csv", ".TXT")
MESHES = (".ply", ".obj", ".off", ".stl", ".glb")


def test_other_programs_files_give_what_is_expected(shared):
    for name, expected in json.loads((shared / "formats/expected.json").read_text()).items():
        if "error" in expected:
            refused(shared / "formats" / name, expected["error"])
            continue
        found, box = read_points(shared / "formats" / name, 50_000), np.array([expected["min"], expected["max"]])
        assert found.is_mesh if "mesh" in expected else len(found) == expected["points"], name
        slack = 0.03 * np.ptp(box, axis=0).max() if found.is_mesh else 2e-5
        np.testing.assert_allclose([found.xyz.min(axis=0), found.xyz.max(axis=0)], box, 0, slack, err_msg=name)


@pytest.mark.parametrize("suffix", CLOUDS)
def test_each_format_keeps_coordinates_colours_and_labels(suffix):
    xyz = XYZ if suffix == ".e57" else XYZ + MAP_OFFSET  # pye57 writes float32.
    found = read_points(save(f"scan{suffix}", xyz, COLORS, LABELS))
    assert found.xyz.dtype == np.float64
    np.testing.assert_allclose(found.xyz, xyz, 0, 1e-6)
    np.testing.assert_array_equal(found.colors, COLORS)
    np.testing.assert_array_equal(found.labels, None if suffix == ".e57" else LABELS)


@pytest.mark.parametrize("suffix", MESHES)
def test_a_mesh_is_sampled_by_area_and_by_seed(suffix):
    found = read_points(path := save_box(f"box{suffix}"))
    on_face = np.isclose(np.abs(found.xyz), [0.5, 1, 1.5])
    np.testing.assert_allclose(on_face.mean(axis=0), np.array([6, 3, 2]) / 11, atol=0.002)
    np.testing.assert_array_equal(np.abs(found.normals).argmax(axis=1), on_face.argmax(axis=1))
    np.testing.assert_array_equal(read_points(path).xyz, found.xyz)
    assert len(other := read_points(path, 100, seed=1)) == 100
    assert not np.array_equal(other.xyz, read_points(path, 100).xyz)


def test_a_meshs_sample_ignores_the_order_of_its_faces_and_corners():
    mesh = trimesh.creation.icosphere(1)
    mesh.export("a.off")
    trimesh.Trimesh(mesh.vertices, np.roll(RNG.permutation(mesh.faces), 1, axis=1), process=False).export("b.off")
    np.testing.assert_allclose(read_points("a.off").xyz, read_points("b.off").xyz, atol=1e-9)


def test_an_objs_negative_indices_count_from_their_own_line():
    triangles = (f"usemtl m{z}\nv 0 0 {z}\nv 1 0 {z}\nv 0 1 {z}\nvt 0 0\nf -3/1 -2/1 -1/1\n" for z in (0, 5))
    Path("two.obj").write_text("".join(triangles))
    found = read_points("two.obj")
    assert (found.xyz[:, 2].mean(), found.num_rows) == (pytest.approx(2.5, abs=0.01), 6)


def test_an_off_file_with_colours_and_any_polygons():
    corners = "".join(f"{x} {y} 0 255 0 0 255\n" for x, y in [(0, 0), (1, 0), (1, 1), (0.5, 2), (0, 1), (-1, 0)])
    Path("a.off").write_text(f"COFF\n6 2 0\n{corners}5 0 1 2 3 4\n3 0 4 5\n")
    found = read_points("a.off")
    assert (np.mean(found.xyz[:, 0] < 0), found.colors[0].tolist()) == (pytest.approx(0.25, abs=0.002), [255, 0, 0])


def test_a_scenes_parts_are_put_in_their_places():
    scene = trimesh.Scene()
    for x in (0, 10):
        scene.add_geometry(trimesh.creation.box(), transform=trimesh.transformations.translation_matrix([x, 0, 0]))
    scene.export("scene.glb")
    assert np.ptp(read_points("scene.glb").xyz[:, 0]) == pytest.approx(11)


def lines(separator=",", order=(0, 1, 2), form="{}", before=""):
    return [before.format(n) + separator.join(form.format(row[i]) for i in order) for n, row in enumerate(XYZ.tolist())]


def with_commas(rows):
    return [row.replace(".", ",") for row in rows]


TEXTS = {
    "header": ["X,Y,Z", *lines()],
    "title": ["Scan 12 of 3 4 2024", "", "x y z", *lines(" ")],
    "padded title": ["Site A;;", ";;", "x;y;z", *lines(";"), ";;"],
    "count": ["40", *lines(" ")],
    "decimal commas": ["x;y;z", *with_commas(lines(";"))],
    "decimal commas and spaces": with_commas(lines(" ")),
    "quoted decimal commas": [row.replace(";", ",") for row in with_commas(lines(";", form='"{}"'))],
    "byte-order mark": ["\ufeffx,y,z", *lines()],
    "blank rows": ["", *lines()[:9], "", "  ", ",,", "# moved the tripod", *lines()[9:], "", ""],
    "another order": ["Z (m)\tEasting\tpos_y", *lines("\t", (2, 0, 1))],
    "CloudCompare": ["//Y X Z", "40", *lines(" ", (1, 0, 2))],
    "pandas": [",x,y,z", *lines(before="{},")],
    "pandas without names": [",0,1,2", *lines(before="{},")],
    "point names": lines(before="P{},"),
    "trailing separators": ["x,y,z", *(f"{row}," for row in lines())],
    "numbered with gaps": [f"{3 * number},{row}" for number, row in enumerate(lines())],
    "a named first point": ["name,x,y,z", f"BM1,{lines()[0]}", *lines(before="{},")[1:]],
    "units": ["x;y;z", "m;m;m", *lines(";")],
    "tabs between groups": [f"{row}\t255\t0\t0" for row in lines(" ")],
    "minus signs": [row.replace("-", "\N{MINUS SIGN}") for row in lines()],
    "aligned": lines("", form="{:>12}"),
    "totals": ["name,x,y,z", *lines(before="P{},"), "Total,1,2,3"],
    "fenced": ["```", *lines(), "```"],
    "full-width digits": [lines()[0].translate({ord(c): ord(c) + 0xFEE0 for c in "0123456789."}), *lines()[1:]],
    "non-finite": [*lines()[:3], "nan,1,2", "1,inf,2", "1,,2", *lines()[3:]],
}


@pytest.mark.parametrize("name", TEXTS)
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_text_as_people_save_it(name, ending):
    Path("scan.csv").write_bytes(ending.join(TEXTS[name]).encode())
    np.testing.assert_array_equal(read_points("scan.csv").xyz, XYZ)


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (["x,y,z", *with_commas(lines())], "decimal commas"),
        (["1,234;0.5;2.5", *lines(";")], "decimal mark is unclear"),
        ([*lines(), "1.5,2"], "line 41, has 2 values"),
        ([*lines(), "1.5,2,3 m"], "line 41, has '3 m'"),
        (["about 1.5,2,3", *lines()], "line 1, has 'about 1.5'"),
        (["50", *lines(" ")], "cut off"),
        (["a,b,c,d", *lines(order=(0, 0, 1, 2))], "no x, y, z coordinates"),
        (["id lon lat alt", *lines(" ", before="7 ")], "no x, y, z coordinates"),
        (["file,width,depth,mass", *lines(before="a.ply,")], "no x, y, z coordinates"),
        (["x;y;z;n", "1.234,5;2;3;4", "1.234,5;2;3;4"], "line 2, has '1.234,5'"),
        (["x,y,speed", *lines()], "no x, y, z coordinates"),
        (["Dear colleagues,", "here are the scans."], "no points"),
        (["nan nan nan"], "no points that are finite"),
    ],
)
def test_unclear_text_is_refused_with_its_cause(rows, cause):
    Path("scan.txt").write_text("\n".join(rows))
    refused("scan.txt", cause)


def test_columns_without_names_are_known_by_their_values():
    normals = XYZ / np.linalg.norm(XYZ, axis=1, keepdims=True)
    np.savetxt("a.txt", np.column_stack([XYZ, normals, COLORS / 255, LABELS]), "%.6f")
    found = read_points("a.txt")
    np.testing.assert_allclose(found.normals, normals, atol=1e-5)
    np.testing.assert_array_equal(np.column_stack([found.colors, found.labels]), np.column_stack([COLORS, LABELS]))
    np.savetxt("a.txt", np.column_stack([XYZ, -10 * COLORS[:, 0], COLORS]))
    assert (read_points("a.txt").labels, read_points("a.txt").colors.tolist()) == (None, COLORS.tolist())
    scan = "\n".join(" ".join(map(str, row)) for row in np.column_stack([XYZ, LABELS, COLORS]))
    Path("two scans.pts").write_text(f"40\n{scan}\n40\n{scan}\n")
    found = read_points("two scans.pts")
    assert (len(found), found.labels, found.colors[40:].tolist()) == (80, None, COLORS.tolist())


def test_non_finite_points_are_dropped_with_their_labels():
    spoiled = np.where(np.arange(40)[:, None] % 4 == 0, [np.nan, 0, np.inf], XYZ)
    found = read_points(save("scan.npz", spoiled, labels=LABELS))
    np.testing.assert_array_equal(found.labels, LABELS[np.arange(40) % 4 > 0])
    np.testing.assert_array_equal(found.xyz, XYZ[found.rows])


@pytest.mark.parametrize("suffix", sorted({*CLOUDS, *MESHES}))
def test_an_empty_foreign_or_cut_off_file_is_refused_in_one_line(suffix):
    path = Path(f"bad{suffix}")
    for content in (b"", b"<html>Not found</html>", b"\x89PNG\r\n\x1a\n" + bytes(range(256)), "1 2 3".encode("utf-16")):
        path.write_bytes(content)
        refused(path, ".")
    wholes = [save(f"a{suffix}", XYZ)] if suffix in CLOUDS and suffix not in (".xyz", ".csv", ".TXT") else []
    wholes += [save_box(f"b{suffix}")] if suffix in MESHES and suffix != ".obj" else []  # Those have no counts.
    for whole in wholes:
        for share in (0.1, 0.6, 0.9):
            path.write_bytes(whole.read_bytes()[: int(share * whole.stat().st_size)])
            refused(path, ".")


def test_a_header_that_promises_too_much_is_not_believed():
    Path("a.ply").write_text(ply_text(XYZ).replace("vertex 40", "vertex 40000000000"))
    Path("a.off").write_text("OFF\n90000000000 1 0\n0 0 0\n")
    Path("a.stl").write_bytes(bytes(80) + struct.pack("<I", 2**32 - 1) + bytes(50))
    Path("a.pts").write_text("99999999999\n1 2 3\n")
    save("a.pcd", XYZ).write_bytes(Path("a.pcd").read_bytes().replace(b"POINTS 40", b"POINTS 4000000000"))
    save("a.npy", XYZ).write_bytes(Path("a.npy").read_bytes().replace(b"(40, 3), }        ", b"(4000000000, 3), }"))
    for name in ("a.las", "a.laz"):
        content = bytearray(save(name, XYZ).read_bytes())
        struct.pack_into("<Q", content, 247, 150_000_000)
        Path(name).write_bytes(content)
    for path in Path().iterdir():
        refused(path, "cannot be read" if path.suffix == ".laz" else "cut off")


def test_the_limits(monkeypatch):
    with Path("huge.xyz").open("wb") as file:
        file.truncate(2**34 + 1)
    refused("huge.xyz", "limit of 16 GiB")
    monkeypatch.setattr(cloud, "MAX_POINTS", 39)
    for suffix in (".ply", ".laz", ".e57", ".pcd", ".npy", ".xyz"):
        refused(save(f"a{suffix}", XYZ), "limit is 39")


def test_arrays_that_are_no_cloud_are_refused_and_nothing_is_unpickled():
    np.save("a.npy", np.array([Intruder()]))
    np.savez("a.npz", points=np.array([Intruder()]))
    np.save("turned.npy", XYZ.T)
    for name, cause in {"a.npy": "pickled", "a.npz": "pickled", "turned.npy": "rows of x, y and z"}.items():
        refused(name, cause)
    assert not Path("intruded").exists()


@pytest.mark.parametrize(
    ("suffix", "module", "extra"), [("laz", "lazrs", "las"), ("pcd", "pypcd4", "pcd"), ("e57", "pye57", "e57")]
)
def test_a_missing_extra_is_named_with_its_install_line(monkeypatch, suffix, module, extra):
    path = save(f"scan.{suffix}", XYZ)
    monkeypatch.setitem(sys.modules, module, None)
    refused(path, rf'needs {module}.*pip install "pointurrl\[{extra}\]"')


def test_a_folders_clutter_is_passed_over():
    kept = [save("scans/b/1.PLY", XYZ), save("scans/c.xyz", XYZ)]
    for name in ("README.txt", ".DS_Store", "._c.xyz", "__MACOSX/c.xyz", "c_labels.txt", "photo.jpg", "classes.txt"):
        Path("scans", name).parent.mkdir(exist_ok=True)
        Path("scans", name).write_text("\0")
    Path("scans/b/loop").symlink_to(Path("scans").resolve())
    assert find_point_files(["scans", kept[0]]) == kept


@pytest.mark.parametrize("suffix", [".ply", ".npz", ".csv", ".xyz"])
def test_written_points_come_back_exactly(suffix):
    xyz = RNG.normal(size=(40, 3)) + MAP_OFFSET
    write_points(Path(f"out{suffix}"), xyz, {"label": LABELS.astype(np.int32)}, {0: "a\nend_header"})
    found = read_points(f"out{suffix}")
    assert (found.xyz.tolist(), found.labels.tolist()) == (xyz.tolist(), LABELS.tolist())
    if suffix == ".ply":
        np.testing.assert_array_equal(trimesh.load("out.ply").vertices, xyz)


def test_a_las_file_of_many_chunks_is_laspys():
    scan = laspy.read(save("a.las", RNG.random((70_000, 3)) + MAP_OFFSET, labels=RNG.integers(0, 20, 70_000)))
    found = read_points("a.las")
    np.testing.assert_array_equal(np.column_stack([found.xyz, found.labels]), np.c_[scan.xyz, scan.classification])


@given(st.integers(0, 1000), st.sampled_from([1, 1e-9]))
def test_the_sample_of_a_large_cloud_is_that_of_argsort(seed, spread):
    xyz = np.random.default_rng(seed).random((20_000, 3)) * spread + np.arange(20_000)[:, None] % 2
    along = xyz @ ORDERING_DIRECTION
    np.testing.assert_array_equal(along[sample_evenly(xyz, 100)], np.sort(along)[::200])


@pytest.mark.parametrize("values", [np.arange(4), np.arange(4) * 2**40, np.arange(4) > 1, np.float16([0.5, 1, 2, 3])])
def test_ply_is_written_with_types_that_it_lacks(values):
    write_points("scan.ply", np.eye(4, 3), {"value": values})
    np.testing.assert_array_equal(read_points("scan.ply").fields["value"], values)
