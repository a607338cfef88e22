"""The units that files declare for their coordinates."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pointurrl.errors import InputError
from pointurrl.io.cloud import Units

_FOOT = 0.3048  # The US survey foot differs by two parts in a million.
_METRES = {
    **{"nm": 1e-9, "um": 1e-6, "\N{MICRO SIGN}m": 1e-6, "mm": 0.001, "cm": 0.01, "dm": 0.1, "km": 1000.0, "in": 0.0254},
    **dict.fromkeys(("m", "metre", "meter"), 1.0),
    **dict.fromkeys(("ft", "foot", "feet", "ftus"), _FOOT),
}
# GeoTIFF's keys, which LAS files use, and its codes for the metre and the two feet.
_MODEL_KEY, _HORIZONTAL_KEY, _VERTICAL_KEY, _GEOGRAPHIC = 1024, 3076, 4099, 2
_UNIT_CODES = {9001: 1.0, 9002: _FOOT, 9003: _FOOT}


def parse_header_units(path: Path, lines: Sequence[str], names: Sequence[str]) -> Units | None:
    """Read the units of the coordinates' `names` from a header, such as "x (m), y (m), z (ft)" or "z_mm"."""
    text = "".join(lines)
    found = [
        re.search(rf"(?<!\w){re.escape(name)}\s*[(\[]\s*(\w+)\s*[)\]]", text) or re.search(r"_([cmk]?m|ft)$", name)
        for name in names
    ]
    declared = [match[1].lower() for match in found if match]
    if len(declared) < 3:
        return None
    x, y, z = (_METRES.get(unit) or _METRES.get(unit.removesuffix("s")) for unit in declared)
    if x and y and z:
        return x, y, z
    if len(set(declared)) > 1:
        raise InputError(f"{path} has its coordinates in different units, {', '.join(declared)}. Give them one unit.")
    return None


def _parse_wkt_unit(wkt: str) -> float | None:
    """Go by the name of the last unit of length: writers get its factor wrong more often."""
    names = [name for name in re.findall(r'UNIT\s*\[\s*"([^"]*)"', wkt.lower(), re.I) if re.search("met|f[oe]*t", name)]
    return None if not names else 1.0 if names[-1].startswith("met") else _FOOT if "met" not in names[-1] else None


def parse_las_units(path: Path, header: Any) -> Units | None:
    """Read the units of the coordinate system in a laspy header, and refuse one in degrees."""
    records = [*header.vlrs, *(header.evlrs or ())]
    keys = {key.id: key.value_offset for record in records for key in getattr(record, "geo_keys", ())}
    wkt = next(
        (record.string.upper() for record in records if record.record_id == 2112 and hasattr(record, "string")), ""
    )
    if wkt:
        plane, *height = re.split(r"VERT_?CS|VERTCRS", wkt, maxsplit=1)
        is_geographic = "PROJ" not in plane and bool(re.search(r"GEOGC|ELLIPSOIDAL", plane))
        horizontal, vertical = _parse_wkt_unit(plane), _parse_wkt_unit("".join(height))
    else:
        is_geographic = keys.get(_MODEL_KEY) == _GEOGRAPHIC
        horizontal, vertical = (_UNIT_CODES.get(keys.get(key, 0)) for key in (_HORIZONTAL_KEY, _VERTICAL_KEY))
    if is_geographic and np.abs([header.mins[:2], header.maxs[:2]]).max() <= 360:
        raise _in_degrees(path, "has its coordinate system in degrees")
    return None if horizontal is None else (horizontal, horizontal, vertical or horizontal)


def check_not_degrees(path: Path, xyz: np.ndarray) -> None:
    """Refuse longitudes and latitudes that no header declares: beside heights in metres they make a needle."""
    sample = xyz[:: 1 + len(xyz) // 64]
    low, high = sample.min(axis=0), sample.max(axis=0)
    width = max(high[0] - low[0], high[1] - low[1])
    if 0 < 200 * width < min(high[2] - low[2], 6) and 10 * width < max(abs(low[0]), abs(low[1])) <= 360:
        low, high = np.quantile(xyz[:: 1 + len(xyz) // 4096], [0.1, 0.9], axis=0)  # A stray height is no evidence.
        if 50 * (high - low)[:2].max() < high[2] - low[2]:
            raise _in_degrees(path, "seems to have x and y in degrees")


def _in_degrees(path: Path, problem: str) -> InputError:
    return InputError(f"{path} {problem}, which are no lengths. Project it to metres first, for example to UTM.")
