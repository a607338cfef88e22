"""LAS and LAZ files, through laspy."""

from contextlib import suppress
from copy import deepcopy
from pathlib import Path
from types import ModuleType

import numpy as np

from pointurrl.errors import InputError, needing, reading
from pointurrl.io.cloud import COLORS, Fields, PointCloud, Units, check_count, field_name
from pointurrl.io.results import MARK, is_result
from pointurrl.io.units import parse_las_units

LAS_SUFFIXES = (".las", ".laz")
_USER = "pointurrl"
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


def read_stamp(path: Path) -> str | None:
    """Read what `write_labelled_las` noted of a result's making, if `path` is such a result."""
    with suppress(InputError), reading(path, "LAS"), _import_laspy(path).open(path, read_evlrs=False) as reader:
        return next((record.record_data.decode() for record in reader.header.vlrs if record.user_id == _USER), None)
    return None


def write_labelled_las(path: Path, source: Path, fields: Fields, compress: bool, stamp: str) -> None:
    """Copy a LAS or LAZ file, with all its fields and its coordinate system, and with further `fields` (N,).

    A field of the user's that has one of their names stays as `original_<name>`.
    """
    laspy = _import_laspy(source)
    with reading(source, "LAS"), laspy.open(source) as reader:
        header = deepcopy(reader.header)
        header.generating_software = MARK
        if header.version.minor == 0:  # laspy writes no LAS 1.0, whose records are those of 1.1.
            header.version = laspy.header.Version(1, 1)
        if "classification" in fields and fields["classification"].max() > (
            most := 255 if header.point_format.id >= 6 else 31
        ):
            raise InputError(f"{source} has room only for the classes up to {most}. Leave --field out.")
        dimensions = {one.name: one for one in reader.header.point_format.dimensions}
        is_ours = {name: one.description == MARK for name, one in dimensions.items()}
        is_ours["classification"] = "original_classification" in dimensions and is_result(source)
        is_ours |= {"label": True} if is_result(source) else {}
        kept = {name: f"original_{name}" for name in fields if name in dimensions and not is_ours[name]}
        added = {new: dimensions[old].dtype or np.uint8 for old, new in kept.items()}
        header.add_extra_dims([laspy.ExtraBytesParams(name, dtype) for name, dtype in added.items()])
        for name in [name for name in fields if name != "classification"]:
            header.remove_extra_dims([name] if name in dimensions else [])
            header.add_extra_dim(
                laspy.ExtraBytesParams(name, fields[name].dtype, MARK)
            )  # Programs keep that description.
        # A COPC index says where chunks lie in the original, and laspy cannot write one.
        for records in filter(None, (header.vlrs, header.evlrs)):
            records[:] = [record for record in records if record.user_id not in ("copc", _USER)]
        header.vlrs.append(laspy.VLR(_USER, 1, "Its input and its model", stamp.encode()))
        with path.open("wb") as file, laspy.LasWriter(file, header, do_compress=compress, closefd=False) as writer:
            done = 0
            for points in reader.chunk_iterator(2**20):
                rows, copy = (
                    slice(done, done := done + len(points)),
                    laspy.ScaleAwarePointRecord.zeros(len(points), header=header),
                )
                for name in set(points.array.dtype.names) - (set(fields) - {"classification"}):
                    copy.array[name] = points.array[name]
                for old, new in kept.items():
                    copy[new] = points[old]
                for name, values in fields.items():
                    # A point that was left out keeps its class.
                    copy[name] = (
                        np.where(values[rows] < 0, points[name], values[rows])
                        if name == "classification"
                        else values[rows]
                    )
                writer.write_points(copy)
            if header.evlrs:
                writer.write_evlrs(header.evlrs)
