"""What a file says about its geometry is applied, or refused by name."""

import json
import struct
from base64 import b64encode
from pathlib import Path

import laspy
import numpy as np
import pye57
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from laspy.vlrs.known import GeoKeyDirectoryVlr, GeoKeyEntryStruct, WktCoordinateSystemVlr
from pye57 import libe57
from scans import MAP_OFFSET, save, save_box
from scipy.spatial.transform import Rotation
from support import refused, shape

import pointurrl
from pointurrl import find_point_files, read_points
from pointurrl.io import PassedOver
from pointurrl.io.surface import triangulate

XYZ = np.random.default_rng(0).normal(size=(60, 3)).round(3)
# An L of area 3, from a corner whose fan leaves it, and a triangle of area 1 above it.
CORNERS = np.array(
    [[2, 0, 0], [2, 1, 0], [1, 1, 0], [1, 2, 0], [0, 2, 0], [0, 0, 0], [0, 0, 1], [2, 0, 1], [0, 1, 1.0]]
)
FACES = [[0, 1, 2, 3, 4, 5], [6, 7, 8]]


def text_rows(rows, start=""):
    return "".join(start + " ".join(map(str, row)) + "\n" for row in rows)


def ply(encoding, order, face="face", faces=FACES):
    counted, end = [[len(one), *one] for one in faces], ">" if "big" in encoding else "<"
    heads = {
        "vertex": f"element vertex {len(CORNERS)}\nproperty float x\nproperty float y\nproperty float z\n",
        "face": f"element {face} {len(faces)}\nproperty list uchar int vertex_indices\n",
        "other": "element camera 1\nproperty short k\n",
    }
    bodies = {
        "vertex": CORNERS.astype(f"{end}f4").tobytes(),
        "face": b"".join(struct.pack(f"{end}B{len(row) - 1}i", *row) for row in counted),
        "other": b"\1\1",
    }
    if encoding == "ascii":
        bodies = {"vertex": text_rows(CORNERS).encode(), "face": text_rows(counted).encode(), "other": b"7\n"}
    header = f"ply\nformat {encoding} 1.0\n{''.join(map(heads.get, order.split()))}end_header\n"
    return header.encode() + b"".join(map(bodies.get, order.split()))


MESHES = {
    "l.obj": (text_rows(CORNERS, "v ") + text_rows([np.add(face, 1) for face in FACES], "f ")).encode(),
    "l.off": ("OFF\n9 2 0\n" + text_rows(CORNERS) + text_rows([len(face), *face] for face in FACES)).encode(),
    **{
        f"{encoding} {order}.ply": ply(encoding, order)
        for encoding in ("ascii", "binary_little_endian", "binary_big_endian")
        for order in ("vertex face", "other face vertex")
    },
}


@pytest.mark.parametrize("name", MESHES)
def test_points_lie_on_concave_and_mixed_faces_in_any_order_of_elements(name):
    Path(name).write_bytes(MESHES[name] + b"\0" * 7)
    found = read_points(name)
    assert not ((found.xyz[:, 0] > 1.0001) & (found.xyz[:, 1] > 1.0001)).any()
    assert found.xyz[:, 2].mean() == pytest.approx(0.25, abs=0.002)
    np.testing.assert_allclose(found.normals[:, 2], 1)


@given(st.integers(0, 1000), st.integers(4, 12))
def test_the_triangles_of_a_polygon_have_its_area(seed, size):
    rng = np.random.default_rng(seed)
    angles = (np.arange(size) + 0.9 * rng.random(size)) * 2 * np.pi / size
    x, y = rng.uniform(0.1, 1, size) * [np.cos(angles), np.sin(angles)]
    xyz = Rotation.random(random_state=seed).apply(np.column_stack([x, y, 0 * x]))
    triangles = triangulate(pointurrl.PointCloud(Path(), xyz, {}, size), np.arange(size)[None])
    area = (x @ np.roll(y, -1) - y @ np.roll(x, -1)) / 2
    assert trimesh.triangles.area(xyz[triangles]).sum() == pytest.approx(area)


def test_a_mesh_is_never_read_as_bare_vertices():
    Path("strips.ply").write_bytes(ply("binary_little_endian", "vertex face", "tristrips", [[5, 0, 4, -1, 6, 7, 8]]))
    np.savez("arrays.npz", vertices=CORNERS, faces=[[5, 0, 4], [6, 7, 8]])
    for name in ("strips.ply", "arrays.npz"):
        assert read_points(name).xyz[:, 2].mean() == pytest.approx(1 / 3, abs=0.002)
    for name, content, cause in [
        ("cells.ply", ply("ascii", "vertex face", "tetra"), "'tetra'"),
        ("wire.obj", (text_rows(CORNERS, "v ") + "l 1 2 3\n").encode(), "lines but no faces"),
        ("nurbs.obj", (text_rows(CORNERS, "v ") + "surf 0 1 0 1 1 2 3 4\n").encode(), "free-form"),
        ("none.off", MESHES["l.off"].replace(b"9 2 0", b"9 0 0"), "counts no faces"),
        ("four.off", b"4" + MESHES["l.off"], "4OFF"),
    ]:
        Path(name).write_bytes(content)
        refused(name, cause)


@pytest.mark.parametrize("suffix", [".stl", ".ply", ".glb"])
def test_a_few_bytes_after_the_data_are_harmless(suffix):
    expected = read_points(path := save_box(f"box{suffix}")).xyz
    path.write_bytes(path.read_bytes() + b"\r\nend\0")
    np.testing.assert_array_equal(read_points(path).xyz, expected)


def test_an_stl_file_that_counts_too_few_faces_is_refused():
    content = save_box("box.stl").read_bytes()
    Path("box.stl").write_bytes(content[:80] + struct.pack("<I", 6) + content[84:])
    refused("box.stl", "miscounts")


def gltf(node=None, primitive=None, **extras):
    """A square as a strip, in normalised 16-bit coordinates and colours."""
    data = np.array([[x, y, 0, 0, 65535, 32896, 0, 0] for x in (0, 32767) for y in (0, 32767)], "<u2").tobytes()
    common = {"bufferView": 0, "count": 4, "type": "VEC3", "normalized": True}
    document = {
        "extensionsRequired": ["KHR_mesh_quantization"],
        "buffers": [{"uri": f"data:application/octet-stream;base64,{b64encode(data).decode()}"}],
        "bufferViews": [{"buffer": 0, "byteStride": 16}],
        "accessors": [common | {"componentType": 5122}, common | {"componentType": 5123, "byteOffset": 8}],
        "meshes": [{"primitives": [{"attributes": {"POSITION": 0, "COLOR_0": 1}, "mode": 5} | (primitive or {})]}],
        "nodes": [{"children": [1], "translation": [0, 0, 7]}, {"mesh": 0, "scale": [2, 3, 1]} | (node or {})],
        "scenes": [{"nodes": [0]}],
    }
    Path("a.gltf").write_text(json.dumps(document | extras))
    return Path("a.gltf"), data


def test_gltf_with_quantised_strips_poses_and_its_data_beside_it():
    path, data = gltf({"rotation": [0, 0, 0.5**0.5, 0.5**0.5]}, buffers=[{"uri": "my%20data.bin"}])
    refused(path, "my data.bin, which is missing")
    Path("my data.bin").write_bytes(data)
    found = read_points(path)
    np.testing.assert_allclose([found.xyz.min(axis=0), found.xyz.max(axis=0)], [[-3, 0, 7], [0, 2, 7]], atol=0.01)
    assert found.colors[0].tolist() == [255, 128, 0]
    assert (find_point_files(".", passed_over := PassedOver()), passed_over.files) == ([path], {})


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"extensionsUsed": ["EXT_mesh_gpu_instancing"]}, "EXT_mesh_gpu_instancing"),
        ({"extensionsRequired": ["KHR_draco_mesh_compression"]}, "KHR_draco_mesh_compression"),
        ({"extensionsRequired": ["EXT_meshopt_compression"]}, "EXT_meshopt_compression"),
        ({"node": {"skin": 0}}, "a skin"),
        ({"node": {"weights": [0.5]}}, "morph targets"),
        ({"node": {"rotation": [0, 0, 0, 0]}}, "no rotation"),
        ({"node": {"children": [0]}}, "several parents"),
        ({"primitive": {"mode": 1}}, "lines but no faces"),
        ({"buffers": [{"uri": "../data.bin"}]}, "outside its folder"),
    ],
)
def test_gltf_that_is_not_applied_is_refused_by_name(changes, cause):
    refused(gltf(**changes)[0], cause)


def e57(scans, color_node=None, limits=None):
    """`scans` has the fields of each scan and its quaternion by name."""
    with pye57.E57("scan.e57", "w") as file:
        image = file.image_file
        for number, (fields, quaternion) in enumerate(scans):
            scan, prototype, pose, rotation = (libe57.StructureNode(image) for _ in range(4))
            scan.set("guid", libe57.StringNode(image, str(number)))
            for name, value in quaternion.items():
                rotation.set(name, libe57.FloatNode(image, float(value)))
            pose.set("rotation", rotation)
            scan.set("pose", pose)
            if limits:
                scan.set("colorLimits", bounds := libe57.StructureNode(image))
                for color in ("Red", "Green", "Blue"):
                    bounds.set(f"color{color}Minimum", libe57.FloatNode(image, 0.0))
                    bounds.set(f"color{color}Maximum", libe57.FloatNode(image, limits))
            buffers, arrays = libe57.VectorSourceDestBuffer(), [np.array(one, float) for one in fields.values()]
            for name, array in zip(fields, arrays, strict=True):
                prototype.set(name, color_node(image) if "color" in name else libe57.FloatNode(image, 0.0))
                buffers.append(libe57.SourceDestBuffer(image, name, array, len(array), True, True))
            scan.set("points", points := libe57.CompressedVectorNode(image, prototype, libe57.VectorNode(image, True)))
            file.data3d.append(scan)
            (writer := points.writer(buffers)).write(len(XYZ))
            writer.close()
    return "scan.e57"


CARTESIAN = {f"cartesian{axis}": values for axis, values in zip("XYZ", XYZ.T, strict=True)}
UNTURNED = {"w": 1, "x": 0, "y": 0, "z": 0}


@pytest.mark.parametrize(
    ("top", "node", "limits"),
    [
        (65535, lambda image: libe57.IntegerNode(image, 0, 0, 65535), None),
        (1, lambda image: libe57.FloatNode(image, 0.0), 1.0),
        (4095, lambda image: libe57.IntegerNode(image, 0, 0, 65535), 4095.0),
    ],
)
def test_e57_colours_follow_their_declared_range(top, node, limits):
    colors = {f"color{name}": np.full(60, top * share) for name, share in {"Red": 1, "Green": 0.2, "Blue": 0}.items()}
    assert read_points(e57([(CARTESIAN | colors, UNTURNED)], node, limits)).colors[0].tolist() == [255, 51, 0]


def test_e57_poses_go_by_their_names_and_flags_are_followed():
    flags = {"cartesianInvalidState": np.arange(60) < 5}
    found = read_points(e57([(CARTESIAN | flags, {"x": 0, "y": 0, "z": 1, "w": 0})]))
    np.testing.assert_allclose(found.xyz, XYZ[5:] * [-1, -1, 1], atol=1e-9)
    assert found.dropped == {"flagged as invalid": 5}
    zeros = dict.fromkeys("wxyz", 0)
    np.testing.assert_array_equal(read_points(e57([(CARTESIAN, zeros)])).xyz, XYZ)
    refused(e57([(CARTESIAN, UNTURNED), (CARTESIAN, zeros)]), "no rotation")
    refused(e57([(CARTESIAN, UNTURNED | {"x": 1})]), "no rotation")


@pytest.mark.parametrize("alpha", [0, 0x4A, 0xFE])
def test_colours_as_packed_floats_and_as_bytes_in_text(alpha):
    packed = np.uint32(alpha << 24 | 0xC86432).view(np.float32)
    header = "FIELDS x y z rgb\nSIZE 4 4 4 4\nTYPE F F F F\nWIDTH 60\nHEIGHT 1\nPOINTS 60\nDATA ascii\n"
    Path("a.pcd").write_text(header + text_rows([*row, f"{packed:.9e}"] for row in XYZ))
    Path("a.obj").write_text(text_rows(([*row, 200, 100, 50] for row in XYZ), "v "))
    assert read_points("a.pcd").colors[0].tolist() == read_points("a.obj").colors[0].tolist() == [200, 100, 50]


def test_a_depth_frames_zeros_are_dropped_and_counted(stored):
    frame = np.where(np.arange(500)[:, None] % 5 < 2, 0, shape(0) + 0.5)
    found, model = read_points(save("frame.ply", frame)), pointurrl.load(stored("semantic_segmenter"))
    assert (len(found), sum(found.dropped.values())) == (300, 200)
    np.testing.assert_array_equal(model.embed(frame), model.embed(frame[frame.any(axis=1)]))
    assert len(read_points(save("origin.ply", np.vstack([XYZ, [0, 0, 0]])))) == 61
    pointurrl.predict("frame.ply", model, "out.ply")
    labels = trimesh.load("out.ply", process=False).metadata["_ply_raw"]["vertex"]["data"]["label"]
    np.testing.assert_array_equal(labels < 0, ~frame.any(axis=1))


def las(xyz, wkt=None, keys=None, name="scan.las"):
    scan = laspy.read(save(name, xyz, labels=np.ones(len(xyz), int)))
    if wkt:
        scan.vlrs.append(WktCoordinateSystemVlr(wkt))
    if keys:
        scan.vlrs.append(directory := GeoKeyDirectoryVlr())
        directory.geo_keys = [GeoKeyEntryStruct(key, 0, 1, value) for key, value in keys.items()]
        directory.geo_keys_header.number_of_keys = len(keys)
    scan.write(name)
    return name


def test_withheld_points_are_left_out_of_the_input_and_kept_in_the_output(stored):
    scan = laspy.read(las(shape(0)))
    scan.withheld[::10] = 1
    scan.write("scan.las")
    assert read_points("scan.las").dropped == {"flagged as withheld": 50}
    outcome = pointurrl.predict("scan.las", stored("semantic_segmenter"), "out.las")
    result = laspy.read("out.las")
    np.testing.assert_array_equal(np.c_[result.xyz, result.label < 0], np.c_[scan.xyz, scan.withheld])
    assert "50 points flagged as withheld" in str(outcome.passed_over)


def test_degrees_are_refused_whether_declared_or_not():
    degrees = XYZ * [1e-3, 1e-3, 10] + [5.7, 45.2, 300]
    refused(las(degrees, 'GEOGCS["WGS 84",UNIT["degree",0.01745]]'), "system in degrees")
    refused(las(degrees, keys={1024: 2}), "system in degrees")
    refused(save("scan.xyz", degrees), "in degrees")


def test_heights_in_another_unit_are_converted_for_the_model_and_back(stored):
    model, xyz = pointurrl.load(stored("pretrainer")), shape(5) * 10
    feet = xyz / [1, 1, 0.3048]
    wkt = (
        'COMPD_CS["",PROJCS["",GEOGCS["",UNIT["degree",0.01]],UNIT["metre",1]],VERT_CS["",UNIT["US survey foot",0.3]]]'
    )
    np.savetxt("scan.csv", feet, delimiter=",", header="x (m),y (m),z (ft)", comments="")
    for name in (las(feet, wkt), las(feet, keys={1024: 1, 3076: 9001, 4099: 9002}, name="keys.las"), "scan.csv"):
        np.testing.assert_allclose(np.ptp(model.preprocess(name), axis=1), np.ptp(model.preprocess(xyz), axis=1), 0.1)
        visible = model.reconstruct(name).visible
        assert np.linalg.norm(visible[:, None] - feet, axis=2).min(axis=1).max() < 1e-4


def test_a_scene_in_feet_is_seen_in_the_unit_of_the_training_scenes():
    steps = pointurrl.transforms.Preprocessing(normalize=False, up_axis="z", block_size=1, unit=1.0)
    scene = read_points(las(XYZ / 0.3048, keys={3076: 9002}))
    frame, _ = steps.fit_frame(scene.xyz, "scene", scene.units)
    np.testing.assert_allclose(np.ptp(frame.to_model(scene.xyz), axis=0), np.ptp(XYZ, axis=0)[[0, 2, 1]], 1e-4)


@pytest.mark.parametrize("kind", ["version 1.0", "undescribed bytes", "own labels"])
def test_old_and_odd_las_files_are_kept_whole(stored, kind):
    scan = laspy.LasData(laspy.LasHeader(point_format=1, version="1.1" if kind == "version 1.0" else "1.2"))
    scan.header.offsets, scan.xyz = MAP_OFFSET, 100 * shape(0) + MAP_OFFSET
    scan.intensity = np.arange(500)
    if kind != "version 1.0":
        scan.add_extra_dim(laspy.ExtraBytesParams("label", np.uint16))
        scan.label = np.arange(500) + 1000
    scan.write("scan.las")
    content = bytearray(Path("scan.las").read_bytes())
    if kind == "version 1.0":
        content[25] = 0
    Path("scan.las").write_bytes(content.replace(b"LASF_Spec", b"Some_Firm") if "bytes" in kind else content)
    for source, output in (("scan.las", "out.las"), ("out.las", "again.laz")):
        pointurrl.predict(source, stored("semantic_segmenter"), output)
        result, original = laspy.read(output), laspy.read("scan.las")
        for name in original.points.array.dtype.names:
            kept = "original_label" if name == "label" else name
            np.testing.assert_array_equal(result.points.array[kept], original.points.array[name])
        assert result.label.max() < 1000
