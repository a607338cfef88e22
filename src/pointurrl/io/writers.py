"""Points out, in float64."""

import json
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from pointurrl.errors import InputError
from pointurrl.io.cloud import XYZ
from pointurrl.io.outputs import writing
from pointurrl.io.ply import encode_ply
from pointurrl.io.results import MARK

CLOUD_SUFFIXES = (".ply", ".npz", ".csv", ".xyz", ".txt")
_ROWS_AT_ONCE = 2**16


def write_points(
    path: str | Path,
    xyz: np.ndarray,
    fields: Mapping[str, np.ndarray],
    label_names: Mapping[int, str] | None = None,
    *,
    overwrite: bool = True,
) -> None:
    """Write points (N, 3) with numeric `fields` (N,), in the format of one of `CLOUD_SUFFIXES`.

    Args:
        label_names: What the values of a predicted field "label" stand for. They mark the file as a model's result.
        overwrite: Replace an existing file even if it has other content.
    """
    path = Path(path)
    suffix, names = path.suffix.lower(), label_names or {}
    columns = dict(zip(XYZ, np.asarray(xyz, np.float64).T, strict=True)) | dict(fields)
    if suffix not in CLOUD_SUFFIXES:
        raise InputError(f"{path}: points are written as {', '.join(CLOUD_SUFFIXES)}. Change the suffix.")
    with writing(path, overwrite) as partial, partial.open("wb") as file:
        if suffix == ".ply":
            header, body = encode_ply(columns, [MARK, *(f"label {key} {json.dumps(names[key])}" for key in names)])
            file.write(header)
            body.tofile(file)
        elif suffix == ".npz":
            legend = {"label_values": list(names), "label_names": list(names.values())} if names else {}
            np.savez(file, **{MARK: True}, points=xyz, **fields, **legend)  # type: ignore[arg-type]
        else:
            columns |= {"predicted": np.ones(len(xyz), np.uint8)} if names else {}
            separator = "," if suffix == ".csv" else " "
            file.write(f"{separator.join(columns)}\n".encode())
            for start in range(0, len(xyz), _ROWS_AT_ONCE):
                cells = (map(repr, values[start : start + _ROWS_AT_ONCE].tolist()) for values in columns.values())
                file.write("".join(f"{separator.join(row)}\n" for row in zip(*cells, strict=True)).encode())
