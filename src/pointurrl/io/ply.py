"""PLY files.

The vertices are read here: trimesh rounds ASCII map coordinates to float32, takes a cut-off file as it finds it, and
parses one line at a time. It does read the faces.
"""

from io import TextIOWrapper
from itertools import islice
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from pointurrl.errors import InputError
from pointurrl.io.cloud import PointCloud, check_count, from_fields
from pointurrl.io.delimited import Layout, read_rows

_TYPES = {
    **{"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4"},
    **{"float": "f4", "double": "f8"},
}
_MAX_HEADER_LINES = 10_000


class _Element(NamedTuple):
    size: int
    properties: list[list[str]]
    """The words after "property" """


def _header(path: Path, file: BinaryIO) -> tuple[str, dict[str, _Element], int]:
    """The encoding, the elements and the number of lines."""
    if file.readline(64).decode("utf-8-sig", errors="replace").strip().lower() != "ply":
        raise InputError(f"{path} is not a PLY file: it does not begin with 'ply'. Check its suffix.")
    encoding, elements = "", {}
    properties: list[list[str]] = []
    for number in range(2, _MAX_HEADER_LINES):
        match file.readline(2**16).decode(errors="replace").split():
            case ["format", encoding, *_]:
                pass
            case ["element", name, size]:
                properties = []
                elements[name] = _Element(int(size), properties)
            case ["property", *words]:
                properties.append(words)
            case ["end_header"]:
                return encoding, elements, number
    raise InputError(f"{path} is cut off: its header does not end. Replace it with an intact copy.")


def read_ply(path: Path) -> tuple[PointCloud, np.ndarray | None]:
    """The vertices, and any triangles (F, 3)."""
    with path.open("rb") as file:
        encoding, elements, header_lines = _header(path, file)
        size, properties = elements.get("vertex", _Element(0, []))
        if size <= 0:
            raise InputError(f"{path} has no points. Replace it or leave it out.")
        if next(iter(elements)) != "vertex" or any(words[0] == "list" for words in properties):
            raise InputError(
                f"{path} must begin with its vertices, without lists in them. Save it as a plain PLY file."
            )
        dtype = np.dtype([(name, _TYPES.get(kind, kind)) for kind, name in properties])
        dtype, room = dtype.newbyteorder(">" if "big" in encoding else "<"), path.stat().st_size - file.tell()
        num_faces = elements.get("face", _Element(0, [])).size
        check_count(path, num_faces, room / 4, "faces")
        if encoding == "ascii":
            check_count(path, size, (room + 1) / (2 * len(properties)))
            with TextIOWrapper(file, errors="replace") as text:
                lines = filter(str.strip, text)
                columns = read_rows(
                    path, islice(lines, size), Layout(None, (True,) * len(properties)), header_lines + 1
                )
                check_count(path, size, len(columns[0]))
                check_count(path, num_faces, sum(1 for _ in islice(lines, num_faces)), "faces")
            columns = [values if dtype[i].kind == "f" else values.astype(dtype[i]) for i, values in enumerate(columns)]
        else:
            check_count(path, size, room // dtype.itemsize)
            check_count(path, num_faces, (room - size * dtype.itemsize) // 4, "faces")
            table = np.fromfile(file, dtype, size)
            columns = [table[name] for _, name in properties]
    vertices = from_fields(path, {name: values for (_, name), values in zip(properties, columns, strict=True)})
    return vertices, _triangles(path) if num_faces else None


def _triangles(path: Path) -> np.ndarray:
    from trimesh.exchange.ply import load_ply
    from trimesh.geometry import triangulate_quads

    with path.open("rb") as file:
        try:
            return triangulate_quads(load_ply(file, fix_texture=False, skip_materials=True)["faces"])
        except ValueError as error:
            if "unexpected length" not in str(error):
                raise
            raise InputError(
                f"{path} is cut off, or its faces differ in their number of corners. Save it again, as triangles."
            ) from error


def _storable(values: np.ndarray) -> np.ndarray:
    """In place of a type that PLY lacks, such as NumPy's usual int64."""
    fits = values.dtype.kind in "biu" and np.array_equal(values.astype(np.int32), values)
    return values.astype(np.int32 if fits else np.float64)


def ply_bytes(fields: dict[str, np.ndarray], comments: list[str]) -> tuple[bytes, np.ndarray]:
    """The header and the body of a binary file of points with these fields."""
    names = {np.dtype(code): name for name, code in _TYPES.items()}
    fields = {name: values if values.dtype in names else _storable(values) for name, values in fields.items()}
    lines = ["ply", "format binary_little_endian 1.0", *(f"comment {comment}" for comment in comments)]
    lines.append(f"element vertex {len(fields['x'])}")
    lines += [f"property {names[values.dtype]} {name}" for name, values in fields.items()]
    dtype = [(name, values.dtype.newbyteorder("<")) for name, values in fields.items()]
    return "\n".join([*lines, "end_header\n"]).encode(), np.rec.fromarrays(list(fields.values()), dtype)
