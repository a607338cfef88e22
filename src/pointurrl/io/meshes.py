"""Meshes, and points from their surfaces."""

import re
import struct
from io import BytesIO
from pathlib import Path

import numpy as np

from pointurrl.errors import InputError
from pointurrl.io.cloud import COLORS, NORMALS, XYZ, PointCloud, check_count, from_fields

ORDERING_DIRECTION = np.sqrt([2.0, 3.0, 5.0])
"""Irrational proportions, so that even the points of a grid or of a symmetric shape differ along it"""


def read_mesh(path: Path) -> tuple[PointCloud, np.ndarray | None]:
    """The vertices of an OBJ, STL or GLB file, and any triangles (F, 3). No other file is opened."""
    import trimesh

    kind = path.suffix.lower()[1:]
    if kind == "stl":
        _check_stl(path)
    content = _plain_obj(path.read_bytes()) if kind == "obj" else path.read_bytes()
    scene = trimesh.load_scene(BytesIO(content), kind, {}, process=False, skip_materials=True, maintain_order=True)
    vertices, faces, colors = [np.empty((0, 3))], [np.empty((0, 3), np.int64)], []
    for node in scene.graph.nodes_geometry:
        transform, name = scene.graph[node]
        part = scene.geometry[name]
        if isinstance(part, trimesh.Trimesh):
            faces.append(np.asarray(part.faces).reshape(-1, 3) + sum(map(len, vertices)))
        if isinstance(part, trimesh.Trimesh | trimesh.PointCloud):
            vertices.append(np.asarray(part.vertices).reshape(-1, 3) @ transform[:3, :3].T + transform[:3, 3])
            if part.visual is not None and part.visual.kind == "vertex":
                colors.append(np.asarray(part.visual.vertex_colors).reshape(-1, 4)[:, :3])  # type: ignore[union-attr]
    xyz, triangles = np.concatenate(vertices), np.concatenate(faces)
    has_colors = colors and sum(map(len, colors)) == len(xyz)
    fields = dict(zip(COLORS, np.concatenate(colors).T, strict=True)) if has_colors else {}
    return PointCloud(path, xyz, fields, len(xyz)), triangles if len(triangles) else None


def _plain_obj(content: bytes) -> bytes:
    """Only the vertices and faces, with absolute indices.

    trimesh repeats vertices for each material and texture seam, and counts negative indices from the file's end.
    """
    joined = re.sub(rb"\\\r?\n", b" ", content.removeprefix(b"\xef\xbb\xbf")).replace(b"\t", b" ")
    lines = re.findall(rb"(?m)^ *([vf] [^#\r\n]*)", re.sub(rb"/\S*", b"", joined))
    seen = 0
    for number, line in enumerate(lines):
        if line.startswith(b"v"):
            seen += 1
        elif b"-" in line:
            corners = map(int, line.split()[1:])
            lines[number] = b"f " + b" ".join(b"%d" % (seen + 1 + index if index < 0 else index) for index in corners)
    return b"\n".join(lines)


def read_off(path: Path) -> tuple[PointCloud, np.ndarray | None]:
    """Read here: trimesh takes a cut-off file as it finds it, and fails on faces with different numbers of corners."""
    text = re.sub("#.*", "", path.read_text("utf-8-sig", errors="replace"))
    if (header := re.match(r"\s*[A-Z]{0,4}OFF\s*(\d+)\s+(\d+).*", text)) is None:
        raise InputError(f"{path} is not an OFF file: it does not begin with 'OFF' and its counts. Check its suffix.")
    lines, size, num_faces = list(filter(str.strip, text[header.end() :].splitlines())), int(header[1]), int(header[2])
    check_count(path, size, len(lines))
    check_count(path, num_faces, len(lines) - size, "faces")
    x, y, z, *rest = np.loadtxt(lines[:size], ndmin=2).T if size else np.empty((3, 0))
    colors = rest[3 * ("N" in header[0]) :] if "C" in header[0] else []
    vertices = from_fields(path, dict(zip((*XYZ, *COLORS), (x, y, z, *colors), strict=False)))
    faces = lines[size : size + num_faces]
    if faces and all(face.startswith("3 ") for face in faces):
        return vertices, np.loadtxt(faces, np.int64, usecols=(1, 2, 3), ndmin=2)
    fans = [(row[1], row[at], row[at + 1]) for row in map(str.split, faces) for at in range(2, int(row[0]))]
    return vertices, np.array(fans, dtype=np.int64) if fans else None


def _check_stl(path: Path) -> None:
    """trimesh reads a binary file of the wrong length as text, and finds nothing."""
    size = path.stat().st_size
    with path.open("rb") as file:
        start, count = struct.unpack("<80sI", file.read(84).ljust(84))
        file.seek(max(0, size - 4096))
        is_text = b"solid" in start.lower() and b"endsolid" in file.read().lower()
    if size != 84 + 50 * count and not is_text:
        raise InputError(f"{path} is cut off or is not an STL file. Replace it with an intact copy.")


def sample_surface(vertices: PointCloud, triangles: np.ndarray, count: int, seed: int) -> PointCloud:
    """`count` points spread by area. They do not depend on the order of the faces or of their corners."""
    if triangles.min() < 0 or triangles.max() >= len(vertices):
        raise InputError(f"{vertices.path} has a face with a corner that it lacks. Replace it with an intact copy.")
    triangles = triangles[np.isfinite(vertices.xyz).all(axis=1)[triangles].all(axis=1)]
    first, second, third = (vertices.xyz[corner] for corner in triangles.T)
    normals = np.cross(second - first, third - first)
    areas = np.sqrt(np.einsum("ij,ij->i", normals, normals))
    if not areas.sum() > 0:
        raise InputError(f"{vertices.path} has no surface to sample. Replace it with a mesh whose faces have an area.")
    along = vertices.xyz @ ORDERING_DIRECTION
    order, rng = along[triangles].sum(axis=1).argsort(), np.random.default_rng(seed)
    ends = areas[order].cumsum()
    # One point in each equal share of the area, which leaves fewer gaps than independent draws.
    shares = (rng.permutation(count) + rng.random(count)) / count
    chosen = order[ends.searchsorted(shares * ends[-1]).clip(max=len(order) - 1)]
    corners = np.take_along_axis(triangles[chosen], along[triangles[chosen]].argsort(axis=1), axis=1)
    weights = rng.dirichlet(np.ones(3), count)
    rows = corners[np.arange(count), weights.argmax(axis=1)]
    fields = {name: values[rows] for name, values in vertices.fields.items()}
    fields |= dict(zip(NORMALS, (normals[chosen] / areas[chosen, None]).T, strict=True))
    xyz = np.einsum("ij,ijk->ik", weights, vertices.xyz[corners])
    return PointCloud(vertices.path, xyz, fields, len(vertices), rows, is_mesh=True)
