"""OBJ, OFF and STL files.

They are read here, since trimesh takes a cut-off file as it finds it, cuts concave faces wrongly, and repeats an OBJ
file's vertices for each material.
"""

import re
from pathlib import Path

import numpy as np

from pointurrl.errors import InputError
from pointurrl.io.cloud import COLORS, XYZ, PointCloud, check_count, from_fields
from pointurrl.io.surface import Faces, Mesh

_STL_FACE = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attributes", "<u2")])
_STL_HEADER = 84


def refuse_wireframe(path: Path) -> InputError:
    return InputError(f"{path} has lines but no faces, so it has no surface. Save it as a mesh, or as points alone.")


def _read_text(path: Path) -> str:
    """Read a file without its comments, and without any padding at its end."""
    return re.sub("#.*", "", path.read_text("utf-8-sig", errors="replace")).rstrip("\0\x1a")


def _parse_faces(lines: list[str]) -> Faces:
    try:
        return np.loadtxt(lines, np.int64, ndmin=2)
    except ValueError:  # They differ in their number of corners.
        return [list(map(int, line.split())) for line in lines]


def read_obj(path: Path) -> PointCloud | Mesh:
    text = _read_text(path).replace("\\\n", " ").replace("\t", " ")
    if curved := re.search(r"(?m)^ *(surf|curv) ", text):
        raise InputError(f"{path} has free-form geometry ({curved[1]}), which is not read. Save it as polygons.")
    statements = re.findall(r"(?m)^ *(v|f|fo) +(.*)", re.sub(r"/\S*", "", text))
    corners: list[str] = []
    faces = []
    for kind, values in statements:
        if kind == "v":
            corners.append(values)
        elif "-" in values:  # Negative numbers count back from the vertices so far.
            faces.append(" ".join(str(len(corners) + 1 + at if at < 0 else at) for at in map(int, values.split())))
        else:
            faces.append(values)
    if not corners:
        raise InputError(f"{path} has no points. Replace it or leave it out.")
    names = (*XYZ, *COLORS) if all(len(line.split()) >= 6 for line in corners) else XYZ
    table = np.loadtxt(corners, usecols=range(len(names)), ndmin=2)
    vertices = from_fields(path, dict(zip(names, table.T, strict=True)))
    if not faces:
        if re.search(r"(?m)^ *l ", text):
            raise refuse_wireframe(path)
        return vertices
    parsed = _parse_faces(faces)
    return vertices, parsed - 1 if isinstance(parsed, np.ndarray) else [np.subtract(face, 1) for face in parsed]


def read_off(path: Path) -> PointCloud | Mesh:
    text = _read_text(path)
    if unread := re.match(r"\s*([A-Z]{0,4}(4n?|n)OFF|[A-Z]{0,4}OFF\s+BINARY)", text):
        raise InputError(f"{path} is of the kind {unread[1]!r}, which is not read. Save it as a plain OFF file.")
    if (header := re.match(r"\s*[A-Z]{0,4}OFF\s*(\d+)\s+(\d+).*", text)) is None:
        raise InputError(f"{path} is not an OFF file: it does not begin with 'OFF' and its counts. Check its suffix.")
    lines, size, num_faces = list(filter(str.strip, text[header.end() :].splitlines())), int(header[1]), int(header[2])
    check_count(path, size, len(lines))
    check_count(path, num_faces, len(lines) - size, "faces")
    x, y, z, *rest = np.loadtxt(lines[:size], ndmin=2).T if size else np.empty((3, 0))
    colors = rest[3 * ("N" in header[0]) :] if "C" in header[0] else []
    vertices = from_fields(path, dict(zip((*XYZ, *COLORS), (x, y, z, *colors), strict=False)))
    if len(lines) > size and not num_faces:
        raise InputError(f"{path} has lines after its vertices, but its header counts no faces. Correct the header.")
    if not (faces := lines[size : size + num_faces]):
        return vertices
    if all(face.startswith("3 ") for face in faces):
        return vertices, np.loadtxt(faces, np.int64, usecols=(1, 2, 3), ndmin=2)
    return vertices, [[int(row[at + 1]) for at in range(int(row[0]))] for row in map(str.split, faces)]


def read_stl(path: Path) -> Mesh:
    content = path.read_bytes()
    count = int.from_bytes(content[_STL_HEADER - 4 : _STL_HEADER], "little")
    surplus = len(content) - _STL_HEADER - count * _STL_FACE.itemsize
    # A binary file may begin with "solid" too.
    if surplus != 0 and b"solid" in content[:80].lower() and b"endsolid" in content.rstrip(b"\0")[-4096:].lower():
        corners = re.findall(r"(?im)^\s*vertex\s+(.*)", content.decode(errors="replace").replace("\r", "\n"))
        xyz = np.loadtxt(corners, ndmin=2) if corners else np.empty((0, 3))
        if len(xyz) != 3 * content.lower().count(b"endloop"):
            raise InputError(f"{path} has facets that are not triangles. Save it again, as triangles.")
    elif surplus >= 0 and not content[_STL_HEADER + count * _STL_FACE.itemsize :].strip(b"\0")[_STL_HEADER:]:
        check_count(path, count, items="faces")
        xyz = np.frombuffer(content, _STL_FACE, count, _STL_HEADER)["corners"].reshape(-1, 3).astype(np.float64)
    else:  # More than padding after the faces would be further faces, which the header does not count.
        raise InputError(
            f"{path} is cut off, miscounts its faces, or is not an STL file. Replace it with an intact copy."
        )
    return PointCloud(path, xyz, {}, len(xyz)), np.arange(len(xyz)).reshape(-1, 3)
