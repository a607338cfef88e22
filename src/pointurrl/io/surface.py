"""From the faces of a mesh to triangles, and from those to points on its surface."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from pointurrl.errors import InputError
from pointurrl.io.cloud import NORMALS, PointCloud

ORDERING_DIRECTION = np.sqrt([2.0, 3.0, 5.0])
"""Irrational proportions, so that even the points of a grid or of a symmetric shape differ along it"""
Faces = np.ndarray | Sequence[Sequence[int] | np.ndarray]
"""The vertex numbers of each polygon: an array (F, corners), or lists of any lengths"""
Mesh = tuple[PointCloud, Faces]


def unroll_strip(corners: np.ndarray) -> np.ndarray:
    """Give the triangles (F, 3) of a strip, all facing one way."""
    triangles = np.stack([corners[:-2], corners[1:-1], corners[2:]], axis=1)
    triangles[1::2] = triangles[1::2, ::-1]
    return triangles


def unroll_fans(polygons: np.ndarray) -> np.ndarray:
    """Cut polygons (F, corners) into the triangles that share their first corner."""
    first = np.broadcast_to(polygons[:, :1], polygons[:, 2:].shape)
    return np.stack([first, polygons[:, 1:-1], polygons[:, 2:]], axis=2).reshape(-1, 3)


def _group_by_corners(faces: Faces) -> Iterator[np.ndarray]:
    if isinstance(faces, np.ndarray):
        yield faces.astype(np.int64, copy=False)
    else:
        sizes = np.array([len(face) for face in faces])
        yield from (
            np.array([faces[at] for at in np.flatnonzero(sizes == size).tolist()], np.int64)
            for size in np.unique(sizes)
        )


def _cut_polygons(xyz: np.ndarray, polygons: np.ndarray) -> Iterator[np.ndarray]:
    """Cut polygons (F, corners) into triangles: by a fan where that stays inside them, and else by ear clipping."""
    spokes = xyz[polygons[:, 1:]] - xyz[polygons[:, :1]]
    blades = np.cross(spokes[:, :-1], spokes[:, 1:])
    normals = blades.sum(axis=1)
    # A blade that faces backwards lies outside its polygon.
    is_concave = np.einsum("fcx,fx->fc", blades, normals).min(axis=1) < -1e-9 * np.square(normals).sum(axis=1)
    yield unroll_fans(polygons[~is_concave])
    for polygon, normal in zip(polygons[is_concave], normals[is_concave], strict=True):
        from mapbox_earcut import triangulate_float64

        flat = np.delete(xyz[polygon] - xyz[polygon[0]], abs(normal).argmax(), axis=1)
        ears = polygon[triangulate_float64(np.ascontiguousarray(flat), np.array([len(flat)], np.uint32)).reshape(-1, 3)]
        is_reversed = np.cross(xyz[ears[:, 1]] - xyz[ears[:, 0]], xyz[ears[:, 2]] - xyz[ears[:, 0]]) @ normal < 0
        yield np.where(is_reversed[:, None], ears[:, ::-1], ears)


def triangulate(vertices: PointCloud, faces: Faces) -> np.ndarray:
    """Give the triangles (F, 3) of the faces that have at least three corners, all of them finite."""
    triangles, is_finite = [np.empty((0, 3), np.int64)], np.isfinite(vertices.xyz).all(axis=1)
    for polygons in _group_by_corners(faces):
        if polygons.size == 0 or polygons.shape[1] < 3:
            continue
        if polygons.min() < 0 or polygons.max() >= len(vertices):
            raise InputError(f"{vertices.path} has a face with a corner that it lacks. Replace it with an intact copy.")
        polygons = polygons[is_finite[polygons].all(axis=1)]
        triangles += [polygons] if polygons.shape[1] == 3 else _cut_polygons(vertices.xyz, polygons)
    return np.concatenate(triangles)


def sample_surface(vertices: PointCloud, triangles: np.ndarray, count: int, seed: int) -> PointCloud:
    """Spread `count` points by area. They do not depend on the order of the faces or of their corners."""
    first, second, third = (vertices.xyz[corner] for corner in triangles.T)
    normals = np.cross(second - first, third - first)
    areas = np.sqrt(np.einsum("ij,ij->i", normals, normals))
    if not areas.sum() > 0:
        raise InputError(f"{vertices.path} has no surface to sample. Replace it with a mesh whose faces have an area.")
    along = vertices.xyz @ ORDERING_DIRECTION
    order, rng = along[triangles].sum(axis=1).argsort(), np.random.default_rng(seed)
    ends = areas[order].cumsum()
    # One point in each equal share of the area, which leaves fewer gaps than independent draws.
    shares = (rng.permutation(count) + rng.random(count)) / count
    chosen = order[ends.searchsorted(shares * ends[-1]).clip(max=len(order) - 1)]
    corners = np.take_along_axis(triangles[chosen], along[triangles[chosen]].argsort(axis=1), axis=1)
    weights = rng.dirichlet(np.ones(3), count)
    rows = corners[np.arange(count), weights.argmax(axis=1)]
    fields = {name: values[rows] for name, values in vertices.fields.items()}
    fields |= dict(zip(NORMALS, (normals[chosen] / areas[chosen, None]).T, strict=True))
    xyz = np.einsum("ij,ijk->ik", weights, vertices.xyz[corners])
    return replace(vertices, xyz=xyz, fields=fields, rows=rows, is_mesh=True, vertices=vertices.xyz)
