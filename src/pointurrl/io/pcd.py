"""PCD files, through pypcd4.

VIEWPOINT says where the sensor stood. As in PCL itself, it does not move the points.
"""

import struct
from io import TextIOWrapper
from itertools import chain
from pathlib import Path

import numpy as np

from pointurrl.errors import InputError, needing
from pointurrl.io.cloud import COLORS, XYZ, Fields, PointCloud, check_count, from_fields
from pointurrl.io.rows import Layout, read_rows


def read_pcd(path: Path) -> PointCloud:
    with needing("pcd", f"Reading {path}"):
        import pypcd4

    with path.open("rb") as file:
        lines: list[str] = []
        while len(lines) < 1000 and not (lines and lines[-1].startswith("DATA")):
            lines.append(file.readline(2**16).decode("utf-8-sig", errors="replace").strip())
        if not lines[-1].startswith("DATA"):
            raise InputError(f"{path} is cut off or is not a PCD file: its header has no DATA line. Replace it.")
        # pypcd4 refuses versions before 0.7, which differ only in what they leave out.
        given = [line for line in lines if not line.startswith("VERSION")]
        ones = " 1" * (len(next((line for line in lines if line.startswith("FIELDS")), "").split()) - 1)
        header = pypcd4.MetaData.parse_header([f"COUNT{ones}", *given])
        dtype, room = header.build_dtype(), path.stat().st_size - file.tell()
        names = dtype.names or ()
        first_row: dict[str, str] = {}
        if header.data == pypcd4.Encoding.ASCII:  # pypcd4 takes only single spaces between the values.
            check_count(path, header.points, (room + 1) / (2 * len(names)))
            with TextIOWrapper(file, errors="replace") as text:
                first = text.readline()
                first_row = dict(zip(names, first.split(), strict=False))
                columns = read_rows(path, chain([first], text), Layout(None, (True,) * len(names)), len(lines) + 1)
            check_count(path, header.points, len(columns[0]))
        else:
            is_packed = header.data != pypcd4.Encoding.BINARY
            packed_size, size = struct.unpack("<II", file.read(8).ljust(8, b"\0")) if is_packed else (0, room)
            check_count(path, header.points, size // dtype.itemsize if packed_size <= room else 0)
            file.seek(-room, 2)
            table = pypcd4.pypcd4._parse_pc_data(file, header)
            columns = [table[name] for name in names]
    fields = {name: values for name, values in zip(names, columns, strict=True) if not name.startswith("#")}
    for name in {"rgb", "rgba"} & set(fields):
        fields |= _unpack_colors(fields.pop(name), dtype[name], first_row.get(name, "").isdecimal())
    return from_fields(path, fields if header.points else dict.fromkeys(XYZ, np.empty(0)))


def _unpack_colors(colors: np.ndarray, dtype: np.dtype, has_plain_digits: bool) -> Fields:
    """PCL packs a colour into the 32 bits of an integer or a float. In text, a float's may be an integer."""
    is_integer = dtype.kind != "f" or (has_plain_digits and bool((colors == colors.round().clip(0, 2**32)).all()))
    packed = colors.astype(np.int64) if is_integer else colors.astype(np.float32).view(np.uint32)
    return {name: (packed >> shift).astype(np.uint8) for name, shift in zip(COLORS, (16, 8, 0), strict=True)}
