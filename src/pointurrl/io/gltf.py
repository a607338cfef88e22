"""glTF and GLB files.

They are read here, since trimesh passes over, in silence, several things that change the geometry.
"""

import json
import re
import struct
from base64 import b64decode
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from pointurrl.errors import InputError
from pointurrl.io.cloud import COLORS, PointCloud, check_count, color_bytes
from pointurrl.io.meshes import refuse_wireframe
from pointurrl.io.poses import rotation_matrix
from pointurrl.io.surface import Mesh, unroll_fans, unroll_strip

_TYPES = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}
_WIDTHS = {"SCALAR": 1, "VEC2": 2, "VEC3": 3, "VEC4": 4}
_POINTS, _TRIANGLES, _STRIP, _FAN = 0, 4, 5, 6
# Extensions that are applied, or that change only the look.
_HARMLESS = re.compile(r"KHR_mesh_quantization|\w+_(materials|texture|lights|techniques)_\w+")
# These move or multiply the geometry even where a file does not call them required.
_UNREAD = ("EXT_mesh_gpu_instancing", "CESIUM_RTC")


def _read_document(path: Path) -> tuple[dict[str, Any], bytes]:
    """Read a file's JSON, and the binary part of a GLB file."""
    content = path.read_bytes()
    if not content.startswith(b"glTF"):
        return json.loads(content), b""
    total, length = struct.unpack_from("<II", content, 8)
    if len(content) < total:
        raise InputError(f"{path} is cut off: its header promises {total:,} bytes. Replace it with an intact copy.")
    return json.loads(content[20 : 20 + length].rstrip(b"\0")), content[28 + length : total]


def _locate_buffer(path: Path, uri: str) -> Path:
    """Allow only files in and below the model's own folder: a file must not choose what else is opened."""
    name = Path(unquote(uri))
    if name.is_absolute() or ".." in name.parts or ":" in uri:
        raise InputError(f"{path} keeps its data outside its folder, in {uri[:60]!r}. Save it as one .glb file.")
    return path.parent / name


def list_buffers(path: Path) -> list[Path]:
    """List the files that hold the data of a .gltf file. Give none for one that cannot be read."""
    try:
        uris = [buffer["uri"] for buffer in _read_document(path)[0]["buffers"]]
        return [_locate_buffer(path, uri) for uri in uris if not uri.startswith("data:")]
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return []


class _Gltf:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.document, binary = _read_document(path)
        used, required = (self.document.get(key, ()) for key in ("extensionsUsed", "extensionsRequired"))
        for name in [name for name in used if name in _UNREAD] + [one for one in required if not _HARMLESS.match(one)]:
            raise self.refuse(f"the extension {name}")
        self.buffers = [self._read_buffer(one["uri"]) if "uri" in one else binary for one in self.document["buffers"]]

    def refuse(self, feature: str) -> InputError:
        return InputError(f"{self.path} uses {feature}, which is not read. Export it as a plain mesh, without that.")

    def _read_buffer(self, uri: str) -> bytes:
        if uri.startswith("data:"):
            return b64decode(uri.partition(",")[2])
        if not (file := _locate_buffer(self.path, uri)).is_file():
            raise InputError(f"{self.path} keeps its data in {file}, which is missing. Copy that too.")
        return file.read_bytes()

    def read_accessor(self, index: int) -> np.ndarray:
        """Read an array (count, width). Normalised integers become floats from 0 or -1 to 1."""
        accessor = self.document["accessors"][index]
        if "sparse" in accessor or "bufferView" not in accessor:
            is_compressed = "KHR_draco_mesh_compression" in self.document.get("extensionsUsed", ())
            raise self.refuse("the extension KHR_draco_mesh_compression" if is_compressed else "a sparse accessor")
        view, dtype = self.document["bufferViews"][accessor["bufferView"]], np.dtype(_TYPES[accessor["componentType"]])
        shape = accessor["count"], _WIDTHS[accessor["type"]]
        check_count(self.path, shape[0])
        offset = view.get("byteOffset", 0) + accessor.get("byteOffset", 0)
        strides = view.get("byteStride") or shape[1] * dtype.itemsize, dtype.itemsize
        values: np.ndarray = np.ndarray(shape, dtype, self.buffers[view["buffer"]], offset, strides)
        return np.maximum(values / np.iinfo(dtype).max, -1) if accessor.get("normalized") else values

    def walk(self) -> Iterator[tuple[dict[str, Any], np.ndarray]]:
        """Give each primitive of the scene, with its pose (4, 4)."""
        nodes = self.document.get("nodes", [])
        if scenes := self.document.get("scenes"):
            roots = scenes[self.document.get("scene", 0)].get("nodes", [])
        else:
            roots = sorted(set(range(len(nodes))) - {child for node in nodes for child in node.get("children", ())})
        waiting, seen = [(root, np.eye(4)) for root in roots], set()
        for index, above in waiting:
            if index in seen:
                raise self.refuse("a node with several parents")
            seen.add(index)
            node = nodes[index]
            pose = above @ self._compute_pose(node)
            waiting += [(child, pose) for child in node.get("children", ())]
            if "mesh" in node:
                mesh = self.document["meshes"][node["mesh"]]
                if "skin" in node or any(node.get("weights", mesh.get("weights", ()))):
                    raise self.refuse("a skin" if "skin" in node else "morph targets")
                yield from ((primitive, pose) for primitive in mesh["primitives"])

    def _compute_pose(self, node: dict[str, Any]) -> np.ndarray:
        if "matrix" in node:
            pose = np.reshape(node["matrix"], (4, 4)).T
            if not np.allclose(pose[3], [0, 0, 0, 1], atol=1e-5):
                raise self.refuse("a matrix that is no pose")
            return pose
        pose = np.diag([*node.get("scale", (1, 1, 1)), 1.0])
        if "rotation" in node:
            pose[:3, :3] = rotation_matrix(self.path, node["rotation"]) @ pose[:3, :3]
        pose[:3, 3] = node.get("translation", 0)
        return pose


def read_gltf(path: Path) -> PointCloud | Mesh:
    """Read all the parts of the scene, each at its pose. Beside faces, loose points and lines are no surface."""
    file, size, modes = _Gltf(path), 0, set()
    parts, colors, faces = [np.empty((0, 3))], [], []
    for primitive, pose in file.walk():
        attributes, mode = primitive["attributes"], primitive.get("mode", _TRIANGLES)
        parts.append(file.read_accessor(attributes["POSITION"]) @ pose[:3, :3].T + pose[:3, 3])
        if "COLOR_0" in attributes:
            values = file.read_accessor(attributes["COLOR_0"])[:, :3]
            colors.append(color_bytes(values, 0, 1 if values.dtype.kind == "f" else np.iinfo(values.dtype).max))
        indices = (
            file.read_accessor(primitive["indices"])[:, 0] if "indices" in primitive else np.arange(len(parts[-1]))
        )
        corners = indices.astype(np.int64) + size
        if mode == _TRIANGLES:
            faces.append(corners.reshape(-1, 3))
        elif mode in (_STRIP, _FAN):
            faces.append(unroll_strip(corners) if mode == _STRIP else unroll_fans(corners[None]))
        modes.add(mode)
        check_count(path, size := size + len(parts[-1]))
    has_colors = colors and sum(map(len, colors)) == size
    fields = dict(zip(COLORS, np.concatenate(colors).T, strict=True)) if has_colors else {}
    vertices = PointCloud(path, np.concatenate(parts), fields, size)
    if not faces and modes - {_POINTS}:
        raise refuse_wireframe(path)
    return (vertices, np.concatenate(faces)) if faces else vertices
