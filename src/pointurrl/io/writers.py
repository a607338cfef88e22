"""Points out, in float64."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from pointurrl.errors import InputError
from pointurrl.io.cloud import XYZ
from pointurrl.io.outputs import MARK, writing
from pointurrl.io.ply import ply_bytes

CLOUD_SUFFIXES = (".ply", ".npz", ".csv", ".xyz", ".txt")
LAS_SUFFIXES = (".las", ".laz")
_ROWS_AT_ONCE = 2**16


def write_points(
    path: str | Path, xyz: np.ndarray, fields: Mapping[str, np.ndarray], label_names: Mapping[int, str] | None = None
) -> None:
    """Write points (N, 3) with numeric `fields` (N,), in the format of one of `CLOUD_SUFFIXES`."""
    path = Path(path)
    suffix, names = path.suffix.lower(), label_names or {}
    columns = dict(zip(XYZ, np.asarray(xyz, np.float64).T, strict=True)) | dict(fields)
    if suffix not in CLOUD_SUFFIXES:
        raise InputError(f"{path}: points are written as {', '.join(CLOUD_SUFFIXES)}. Change the suffix.")
    with writing(path) as partial, partial.open("wb") as file:
        if suffix == ".ply":
            header, body = ply_bytes(columns, [MARK, *(f"label {key} {json.dumps(names[key])}" for key in names)])
            file.write(header)
            body.tofile(file)
        elif suffix == ".npz":
            legend = {"label_values": list(names), "label_names": list(names.values())} if names else {}
            np.savez(file, **{MARK: True}, points=xyz, **fields, **legend)  # type: ignore[arg-type]
        else:
            separator = "," if suffix == ".csv" else " "
            file.write(f"{separator.join(columns)}\n".encode())
            for start in range(0, len(xyz), _ROWS_AT_ONCE):
                cells = (map(repr, values[start : start + _ROWS_AT_ONCE].tolist()) for values in columns.values())
                file.write("".join(f"{separator.join(row)}\n" for row in zip(*cells, strict=True)).encode())


def write_labelled_las(path: Path, source: Path, labels: Sequence[int] | np.ndarray) -> None:
    """A copy of a LAS or LAZ file, with all its fields and its coordinate system, and `labels` as a further field."""
    import laspy

    scan = laspy.read(source)
    scan.header.generating_software = MARK
    if "label" in scan.point_format.extra_dimension_names:
        scan.remove_extra_dim("label")
    scan.add_extra_dim(laspy.ExtraBytesParams("label", np.int32))
    scan["label"] = labels
    # A COPC index says where chunks lie in the original, and laspy cannot write one.
    for records in filter(None, (scan.vlrs, scan.evlrs)):
        records[:] = [record for record in records if record.user_id != "copc"]
    with writing(path) as partial, partial.open("wb") as file:
        scan.write(file, do_compress=path.suffix.lower() == ".laz")
