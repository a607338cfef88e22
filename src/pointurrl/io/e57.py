"""E57 files, through pye57's binding of libE57Format.

pye57's own reader takes colours for bytes, and applies a pose whatever its values and their order.
"""

import struct
from pathlib import Path
from typing import Any

import numpy as np

from pointurrl.errors import InputError, needing
from pointurrl.io.cloud import COLORS, Fields, PointCloud, check_count, color_bytes, find_empty_returns
from pointurrl.io.poses import rotation_matrix

_CARTESIAN = ("cartesianX", "cartesianY", "cartesianZ")
_SPHERICAL = ("sphericalRange", "sphericalAzimuth", "sphericalElevation")


def read_e57(path: Path) -> PointCloud:
    """Read the valid points of all the scans, each moved by its pose."""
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
        headers = [header for header in map(e57.get_header, range(e57.scan_count)) if header.point_count]
        check_count(path, sum(header.point_count for header in headers), 8 * length)
        scans = [_read_scan(path, e57.image_file, header, is_alone=len(headers) == 1) for header in headers]
    if not scans:
        raise InputError(f"{path} has no points. Replace it or leave it out.")
    shared = [name for name in scans[0] if all(name in scan for scan in scans)]
    fields = {name: np.concatenate([scan[name] for scan in scans]) for name in shared}
    xyz, is_invalid = fields.pop("xyz"), fields.pop("invalid")
    valid = PointCloud(path, xyz, fields, len(xyz)).without(is_invalid, "flagged as invalid")
    # A file of labels lists the valid points, as scanners' programs export them.
    return PointCloud(path, valid.xyz, valid.fields, len(valid), units=(1.0, 1.0, 1.0), dropped=valid.dropped)


def _read_number(node: Any, name: str, default: float) -> float:
    if not node.isDefined(name):
        return default
    for part in name.split("/"):
        node = node[part]
    return node.scaledValue() if hasattr(node, "scaledValue") else node.value()


def _read_scan(path: Path, image_file: Any, header: Any, is_alone: bool) -> Fields:
    """Read one scan's `xyz` (N, 3), which of its points are `invalid`, and any colours and intensity."""
    from pye57 import libe57

    is_cartesian = set(_CARTESIAN) <= set(header.point_fields)
    axes, flag = (_CARTESIAN, "cartesianInvalidState") if is_cartesian else (_SPHERICAL, "sphericalInvalidState")
    further = {flag, "intensity", *(f"color{color.title()}" for color in COLORS)} & set(header.point_fields)
    values = {name: np.empty(header.point_count) for name in (*axes, *sorted(further))}
    buffers = libe57.VectorSourceDestBuffer()
    for name, array in values.items():
        buffers.append(libe57.SourceDestBuffer(image_file, name, array, len(array), True, True))
    reader = header.points.reader(buffers)
    reader.read()
    reader.close()

    xyz = np.stack([values[axis] for axis in axes], axis=1)
    if not is_cartesian:
        distance, azimuth, elevation = xyz.T
        level = distance * np.cos(elevation)
        xyz = np.stack([level * np.cos(azimuth), level * np.sin(azimuth), distance * np.sin(elevation)], axis=1)
    fields: Fields = {"invalid": find_empty_returns(xyz) | (values.get(flag, 0) != 0)}
    quaternion = [_read_number(header.node, f"pose/rotation/{part}", float(part == "w")) for part in "xyzw"]
    if any(quaternion) or not is_alone:  # Some programs write zeros for no pose, which a lone scan does not need.
        xyz = xyz @ rotation_matrix(path, quaternion).T
    fields["xyz"] = xyz + [_read_number(header.node, f"pose/translation/{axis}", 0.0) for axis in "xyz"]
    if "intensity" in values:
        fields["intensity"] = values["intensity"].astype(np.float32)
    for color in COLORS:
        if (name := f"color{color.title()}") in values:
            fields[color] = color_bytes(values[name], *_find_color_range(header, name, values))
    return fields


def _find_color_range(header: Any, name: str, values: Fields) -> tuple[float, float]:
    """Take the scan's own limits, or else those of the field's type, or else the usual range that holds the values."""
    from pye57 import libe57

    field = libe57.StructureNode(header.points.prototype())[name]
    largest = max(array.max() for key, array in values.items() if key.startswith("color"))
    usual = next((top for top in (1, 255) if largest <= top), 65535)
    top = field.maximum() if isinstance(field, libe57.IntegerNode) and field.maximum() <= 65535 else usual
    low, high = (_read_number(header.node, f"colorLimits/{name}{end}", 0) for end in ("Minimum", "Maximum"))
    return (low, high) if low < high and values[name].max() <= high else (0, top)
