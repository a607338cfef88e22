"""PLY files.

They are read here: trimesh rounds ASCII map coordinates to float32, takes a cut-off file as it finds it, and fails on
binary faces with different numbers of corners.
"""

from collections.abc import Iterator
from io import TextIOWrapper
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from pointurrl.errors import InputError
from pointurrl.io.cloud import PointCloud, check_count, from_fields
from pointurrl.io.meshes import refuse_wireframe
from pointurrl.io.rows import Layout, read_rows
from pointurrl.io.surface import Faces, Mesh, unroll_strip

_TYPES = {
    **{"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4"},
    **{"float": "f4", "double": "f8"},
}
_MAX_HEADER_LINES = 10_000
_FACE_ELEMENTS = ("face", "faces", "polygon", "polygons", "triangle", "triangles", "quad", "quads", "tristrips")
_CORNER_LISTS = ("vertex_indices", "vertex_index")
_Values = dict[str, Any]
"""Each property of an element: an array (N,), or for a list an array (N, length) or N arrays"""


class _Property(NamedTuple):
    name: str
    dtype: np.dtype
    length_dtype: np.dtype | None
    """Of the number that begins a list"""


class _Element(NamedTuple):
    name: str
    size: int
    properties: list[_Property]

    @property
    def items(self) -> str:
        return "points" if self.name == "vertex" else "faces"


def _read_header(path: Path, file: BinaryIO) -> tuple[bool, list[_Element], int]:
    """Read whether the file is text, its elements, and the number of the header's lines."""
    if file.readline(64).decode("utf-8-sig", errors="replace").strip().lower() != "ply":
        raise InputError(f"{path} is not a PLY file: it does not begin with 'ply'. Check its suffix.")
    encoding = ""
    elements: list[_Element] = []

    def parse(kind: str) -> np.dtype:
        return np.dtype(_TYPES.get(kind, kind)).newbyteorder(">" if "big" in encoding else "<")

    for number in range(2, _MAX_HEADER_LINES):
        match file.readline(2**16).decode(errors="replace").split():
            case ["format", encoding, *_]:
                pass
            case ["element", name, size]:
                elements.append(_Element(name.lower(), max(0, int(size)), []))
            case ["property", "list", length, kind, name]:
                elements[-1].properties.append(_Property(name, parse(kind), parse(length)))
            case ["property", kind, *words]:
                elements[-1].properties.append(_Property(" ".join(words), parse(kind), None))
            case ["end_header"]:
                return encoding == "ascii", [one for one in elements if one.size and one.properties], number
    raise InputError(f"{path} is cut off: its header does not end. Replace it with an intact copy.")


def _read_text_element(path: Path, lines: Iterator[str], element: _Element, first_number: int) -> _Values:
    properties = element.properties
    if not any(one.length_dtype for one in properties):
        columns = read_rows(path, islice(lines, element.size), Layout(None, (True,) * len(properties)), first_number)
        check_count(path, element.size, len(columns[0]), element.items)
        pairs = zip(properties, columns, strict=True)
        return {one.name: values if one.dtype.kind == "f" else values.astype(one.dtype) for one, values in pairs}
    rows = list(islice(lines, element.size))
    check_count(path, element.size, len(rows), element.items)
    if len(properties) == 1 and all(row.startswith("3 ") for row in rows):  # Most meshes, and quickly.
        return {properties[0].name: np.loadtxt(rows, properties[0].dtype, usecols=(1, 2, 3), ndmin=2)}
    values: _Values = {one.name: [] for one in properties}
    for row in rows:
        cells = map(float, row.split())
        for one in properties:
            first = next(cells)
            values[one.name].append([next(cells) for _ in range(int(first))] if one.length_dtype else first)
    return {one.name: values[one.name] if one.length_dtype else np.array(values[one.name]) for one in properties}


def _read_binary_row(file: BinaryIO, properties: list[_Property], room: int) -> list[np.ndarray]:
    row = []
    for _, dtype, length_dtype in properties:
        length = 1 if length_dtype is None else int(np.frombuffer(file.read(length_dtype.itemsize), length_dtype, 1)[0])
        row.append(np.frombuffer(file.read(min(max(length, 0) * dtype.itemsize, room)), dtype, length))
    return row


def _read_binary_element(path: Path, file: BinaryIO, element: _Element) -> _Values:
    start, properties = file.tell(), element.properties
    room = path.stat().st_size - start
    check_count(
        path, element.size, room // sum((one.length_dtype or one.dtype).itemsize for one in properties), element.items
    )
    try:
        # Lists nearly always have the lengths of those in the first row, which makes the element one array.
        lengths = list(map(len, _read_binary_row(file, properties, room)))
        parts: list[Any] = []
        for at, (one, length) in enumerate(zip(properties, lengths, strict=True)):
            parts += (
                [(f"n{at}", one.length_dtype), (f"{at}", one.dtype, (length,))]
                if one.length_dtype
                else [(f"{at}", one.dtype)]
            )
        file.seek(start)
        table = np.fromfile(file, np.dtype(parts), min(element.size, room // np.dtype(parts).itemsize))
        are_even = ((table[f"n{at}"] == lengths[at]).all() for at, one in enumerate(properties) if one.length_dtype)
        if len(table) == element.size and all(are_even):
            return {one.name: table[f"{at}"] for at, one in enumerate(properties)}
        file.seek(start)
        columns = zip(*(_read_binary_row(file, properties, room) for _ in range(element.size)), strict=True)
    except ValueError as error:
        raise InputError(f"{path} is cut off within its {element.items}. Replace it with an intact copy.") from error
    pairs = zip(properties, columns, strict=True)
    return {one.name: list(column) if one.length_dtype else np.concatenate(column) for one, column in pairs}


def _find_faces(path: Path, element: _Element, values: _Values) -> Faces:
    lists = [one.name for one in element.properties if one.length_dtype and one.dtype.kind in "iu"]
    named = [name for name in lists if name.lower() in _CORNER_LISTS] or lists
    if len(named) != 1:
        raise InputError(f"{path} has faces without a list vertex_indices. Save it again, as a plain PLY mesh.")
    if element.name != "tristrips":
        return values[named[0]]
    rows = (np.asarray(row, np.int64) for row in values[named[0]])
    strips = (strip[strip >= 0] for row in rows for strip in np.split(row, np.flatnonzero(row < 0)))  # -1 ends one.
    return np.concatenate(list(map(unroll_strip, strips)))


def read_ply(path: Path) -> PointCloud | Mesh:
    with path.open("rb") as file:
        is_text, elements, number = _read_header(path, file)
        if "vertex" not in (names := [element.name for element in elements]):
            raise InputError(f"{path} has no points. Replace it or leave it out.")
        needed = elements[: 1 + max(at for at, name in enumerate(names) if name in ("vertex", *_FACE_ELEMENTS))]
        room, contents = path.stat().st_size - file.tell(), []
        lines = filter(str.strip, text := TextIOWrapper(file, errors="replace"))
        for element in needed:
            if is_text:
                check_count(path, element.size, (room + 1) / (2 * len(element.properties)), element.items)
                contents.append(_read_text_element(path, lines, element, number + 1))
                number += element.size
            else:
                contents.append(_read_binary_element(path, file, element))
        text.detach()
    at = names.index("vertex")
    scalars = {one.name: contents[at][one.name] for one in elements[at].properties if one.length_dtype is None}
    vertices = from_fields(path, scalars)
    faces = [_find_faces(path, *pair) for pair in zip(needed, contents, strict=True) if pair[0].name in _FACE_ELEMENTS]
    if faces:
        return vertices, faces[0] if len(faces) == 1 else [face for some in faces for face in some]
    for element in elements:
        if element.name == "edge":
            raise refuse_wireframe(path)
        # A range grid only says which pixel each point of a scan came from.
        if element.name != "range_grid" and any(one.name.lower() in _CORNER_LISTS for one in element.properties):
            raise InputError(f"{path} joins its vertices in {element.name!r}, which is not read. Save it with faces.")
    return vertices


def _storable(values: np.ndarray) -> np.ndarray:
    """Convert values of a type that PLY lacks, such as NumPy's usual int64."""
    fits = values.dtype.kind in "biu" and np.array_equal(values.astype(np.int32), values)
    return values.astype(np.int32 if fits else np.float64)


def encode_ply(fields: dict[str, np.ndarray], comments: list[str]) -> tuple[bytes, np.ndarray]:
    """Make the header and the body of a binary file of points with these fields."""
    names = {np.dtype(code): name for name, code in _TYPES.items()}
    fields = {name: values if values.dtype in names else _storable(values) for name, values in fields.items()}
    lines = ["ply", "format binary_little_endian 1.0", *(f"comment {comment}" for comment in comments)]
    lines.append(f"element vertex {len(fields['x'])}")
    lines += [f"property {names[values.dtype]} {name}" for name, values in fields.items()]
    dtype = [(name, values.dtype.newbyteorder("<")) for name, values in fields.items()]
    return "\n".join([*lines, "end_header\n"]).encode(), np.rec.fromarrays(list(fields.values()), dtype)
