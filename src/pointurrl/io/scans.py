"""The formats of scanners, each through an optional library: LAS and LAZ, E57, and PCD."""

import struct
from io import TextIOWrapper
from pathlib import Path

import numpy as np

from pointurrl.errors import InputError, needing
from pointurrl.io.cloud import COLORS, XYZ, Fields, PointCloud, check_count, field_name, from_fields
from pointurrl.io.delimited import Layout, read_rows

# Few enough to stay in a CPU's cache, and enough for several threads to decompress.
_LAS_POINTS_AT_ONCE = {False: 2**15, True: 2**20}


def read_las(path: Path) -> PointCloud:
    with needing("las", f"Reading {path}"):
        import laspy
        import lazrs  # noqa: F401  laspy would only say later that it has no back end.

    with laspy.open(path, read_evlrs=False) as reader:
        header, size = reader.header, reader.header.point_count
        room = path.stat().st_size - header.offset_to_point_data
        check_count(path, size, np.inf if header.are_points_compressed else room // header.point_format.size)
        wanted = {"intensity", "classification", *COLORS, *header.point_format.extra_dimension_names}
        # Pages are taken only as they are filled, so a compressed file's false count costs nothing.
        planes, filled = np.empty((3, size)), 0
        fields: Fields = {}
        for points in reader.chunk_iterator(_LAS_POINTS_AT_ONCE[header.are_points_compressed]):
            rows = slice(filled, filled := filled + len(points))
            for plane, name, scale, offset in zip(planes, "XYZ", header.scales, header.offsets, strict=True):
                np.add(points.array[name] * scale, offset, out=plane[rows])
            for name in wanted.intersection(header.point_format.dimension_names):
                if (values := np.asarray(points[name])).ndim == 1:
                    if name not in fields:
                        fields[name] = np.empty(size, values.dtype)
                    fields[name][rows] = values
    check_count(path, size, filled)
    return PointCloud(path, planes.T, {field_name(name): fields[name] for name in sorted(fields)}, size)


def read_e57(path: Path) -> PointCloud:
    """All the scans, each moved by its pose."""
    with needing("e57", f"Reading {path}"):
        import pye57

    with path.open("rb") as file:
        signature, length = struct.unpack("<8s8xQ", file.read(24).ljust(24))
    if signature != b"ASTM-E57":
        raise InputError(f"{path} is not an E57 file: it does not begin with 'ASTM-E57'. Check its suffix.")
    if length > path.stat().st_size:
        raise InputError(f"{path} is cut off: its header promises {length:,} bytes. Replace it with an intact copy.")
    pye57.libe57.ImageFile(str(path), "r").close()  # pye57's own handler hides why a file does not open.
    with pye57.E57(str(path)) as e57:
        sizes = [e57.get_header(index).point_count for index in range(e57.scan_count)]
        check_count(path, sum(sizes), 8 * length)
        scans = [
            e57.read_scan(index, intensity=True, colors=True, ignore_missing_fields=True)
            for index in np.flatnonzero(sizes).tolist()
        ]
    if not scans:
        raise InputError(f"{path} has no points. Replace it or leave it out.")
    shared = [name for name in scans[0] if all(name in scan for scan in scans)]
    joined = {name: np.concatenate([scan[name] for scan in scans]) for name in shared}
    return from_fields(path, {name.removeprefix("cartesian").removeprefix("color"): joined[name] for name in shared})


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
        if header.data == pypcd4.Encoding.ASCII:  # pypcd4 takes only single spaces between the values.
            check_count(path, header.points, (room + 1) / (2 * len(names)))
            with TextIOWrapper(file, errors="replace") as text:
                columns = read_rows(path, text, Layout(None, (True,) * len(names)), len(lines) + 1)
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
        fields |= _unpacked(fields.pop(name), dtype[name])
    return from_fields(path, fields if header.points else dict.fromkeys(XYZ, np.empty(0)))


def _unpacked(colors: np.ndarray, dtype: np.dtype) -> Fields:
    """PCL packs a colour into the 32 bits of an integer or a float. In ASCII it writes both as integers."""
    is_integer = dtype.kind != "f" or (colors.dtype == np.float64 and (colors == colors.round()).all())
    packed = colors.astype(np.int64) if is_integer else colors.astype(np.float32).view(np.uint32)
    return {name: (packed >> shift).astype(np.uint8) for name, shift in zip(COLORS, (16, 8, 0), strict=True)}
