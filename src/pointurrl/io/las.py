"""LAS and LAZ files, through laspy."""

from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

import numpy as np

from pointurrl.errors import needing, reading
from pointurrl.io.cloud import COLORS, Fields, PointCloud, Units, check_count, field_name
from pointurrl.io.results import MARK, is_result
from pointurrl.io.units import parse_las_units

LAS_SUFFIXES = (".las", ".laz")
# Few enough to stay in a CPU's cache, and enough for several threads to decompress.
_POINTS_AT_ONCE = {False: 2**15, True: 2**20}


def _import_laspy(path: Path) -> ModuleType:
    with needing("las", f"Reading {path}"):
        import laspy
        import lazrs  # noqa: F401  laspy would only say later that it has no back end.
    return laspy


def read_las_units(path: Path) -> Units | None:
    """Read the units of a file's coordinates from its header alone."""
    with reading(path, "LAS"), _import_laspy(path).open(path) as reader:
        return parse_las_units(path, reader.header)


def read_las(path: Path) -> PointCloud:
    """Read the points that are not flagged as withheld, which the format defines as deleted."""
    with _import_laspy(path).open(path, read_evlrs=False) as reader:
        header, size = reader.header, reader.header.point_count
        room = path.stat().st_size - header.offset_to_point_data
        check_count(path, size, np.inf if header.are_points_compressed else room // header.point_format.size)
        units = read_las_units(path) if getattr(header, "number_of_evlrs", 0) else parse_las_units(path, header)
        wanted = {"intensity", "classification", "withheld", *COLORS, *header.point_format.extra_dimension_names}
        # Pages are taken only as they are filled, so a compressed file's false count costs nothing.
        planes, filled = np.empty((3, size)), 0
        fields: Fields = {"withheld": np.empty(size, bool)}
        for points in reader.chunk_iterator(_POINTS_AT_ONCE[header.are_points_compressed]):
            rows = slice(filled, filled := filled + len(points))
            for plane, name, scale, offset in zip(planes, "XYZ", header.scales, header.offsets, strict=True):
                np.add(points.array[name] * scale, offset, out=plane[rows])
            for name in wanted.intersection(header.point_format.dimension_names):
                if (values := np.array(points[name])).ndim == 1:
                    if name not in fields:
                        fields[name] = np.empty(size, values.dtype)
                    fields[name][rows] = values
    check_count(path, size, filled)
    withheld = fields.pop("withheld")
    cloud = PointCloud(path, planes.T, {field_name(name): fields[name] for name in sorted(fields)}, size, units=units)
    return cloud.without(withheld, "flagged as withheld")


def read_las_field(cloud: PointCloud, name: str) -> np.ndarray | None:
    """Read one of the fields that `read_las` leaves out, such as the return number, for the points of `cloud`."""
    with reading(cloud.path, "LAS"), _import_laspy(cloud.path).open(cloud.path) as reader:
        own = next((own for own in reader.header.point_format.dimension_names if field_name(own) == name), None)
        if own is None:
            return None
        values = np.concatenate([np.array(points[own]) for points in reader.chunk_iterator(2**20)])
    return values if cloud.rows is None else values[cloud.rows]


def write_labelled_las(path: Path, source: Path, labels: Sequence[int] | np.ndarray, compress: bool) -> None:
    """Copy a LAS or LAZ file, with all its fields and its coordinate system, and with `labels` as a further field."""
    laspy = _import_laspy(source)
    with reading(source, "LAS"):
        scan = laspy.read(source)
        scan.header.generating_software = MARK
        if scan.header.version.minor == 0:  # laspy writes no LAS 1.0, whose records are those of 1.1.
            scan.header.version = laspy.header.Version(1, 1)
        if "label" in scan.point_format.extra_dimension_names:
            # A file's own labels are the user's, and stay under another name.
            if not is_result(source):
                own = scan.point_format.dimension_by_name("label")
                scan.add_extra_dim(laspy.ExtraBytesParams("original_label", own.dtype))
                scan["original_label"] = scan["label"]
            scan.remove_extra_dim("label")
        scan.add_extra_dim(laspy.ExtraBytesParams("label", np.int32, MARK))  # Other programs keep that description.
    scan["label"] = labels
    # A COPC index says where chunks lie in the original, and laspy cannot write one.
    for records in filter(None, (scan.vlrs, scan.evlrs)):
        records[:] = [record for record in records if record.user_id != "copc"]
    with path.open("wb") as file:
        scan.write(file, do_compress=compress)
