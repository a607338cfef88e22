"""Geometry operators: one signature each, whatever the back end. They compute in float32 under any autocast."""

from pointurrl.ops.backend import backend_name
from pointurrl.ops.chamfer import chamfer_distance, nearest_offsets
from pointurrl.ops.neighbors import gather, group, interpolate, knn
from pointurrl.ops.sampling import farthest_point_sample

__all__ = [
    "backend_name",
    "chamfer_distance",
    "farthest_point_sample",
    "gather",
    "group",
    "interpolate",
    "knn",
    "nearest_offsets",
]
