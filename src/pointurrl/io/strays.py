"""Finding the few far points that scanners add to a cloud: reflections, dust, birds.

The `find_` functions give a mask (N,) that is True for a stray point, or None for a cloud that has none.
"""

import numpy as np

STRAYS = "far from all the rest"
"""Why they are passed over"""
# At most this share of an object is stray, but five points may always be, if that is no more than a twelfth.
OBJECT_SHARE = 0.02
# In radii of the object: a stray lies this far from its centre, and this far from all its points.
FAR, GAP = 1.2, 0.5
# A scene's stray cluster has at most this many points, and all such clusters at most this share of the scene.
_CLUSTER_POINTS, _SCENE_SHARE = 100, 0.002
# Rows worked on at once, so that a large cloud's intermediate values stay in the CPU's cache.
_BLOCK = 2**14


def distances_from(center: np.ndarray, xyz: np.ndarray) -> np.ndarray:
    """Measure how far each of the points (N, 3) is from `center`, as float64 (N,)."""
    blocks = (xyz[start : start + _BLOCK] - center for start in range(0, len(xyz), _BLOCK))
    squares = np.concatenate([np.einsum("ij,ij->i", block, block) for block in blocks])
    return np.sqrt(squares, out=squares)


def measure_radii(xyz: np.ndarray) -> np.ndarray:
    """Measure how far each of the points (N, 3) is from their mean, as float64 (N,)."""
    return distances_from(xyz.mean(axis=0, dtype=np.float64), xyz)


def _most_strays(size: int, share: float) -> int:
    return max(int(share * size), min(5, size // 12))


def find_object_strays(xyz: np.ndarray, radii: np.ndarray | None = None) -> np.ndarray | None:
    """Find the points of an object (N, 3) that are far from its centre and cut off from it by a wide gap.

    The object grows outwards from its inner points, and its radius with it. So a thin part such as a cord stays,
    however long it is. `radii` are those of `measure_radii`, for a caller that has them.
    """
    inner = len(xyz) - _most_strays(len(xyz), OBJECT_SHARE)
    radii = measure_radii(xyz) if radii is None else radii
    if np.count_nonzero(radii < radii.max() / FAR) < inner:
        return None  # Most clouds, at little cost.
    core = distances_from(np.median(xyz, axis=0).astype(np.float64), xyz).argpartition(inner - 1)[:inner]
    distances = distances_from(xyz[core].mean(axis=0, dtype=np.float64), xyz)
    radius = distances[core].max()
    if radius == 0:
        return None
    outer = np.flatnonzero(distances > radius)
    while len(outer):
        joins = distances[outer] <= FAR * radius
        if not joins.any():
            from scipy.spatial import KDTree

            rim = (distances > (FAR - GAP) * radius) & (distances <= radius)
            joins = np.isfinite(KDTree(xyz[rim]).query(xyz[outer], distance_upper_bound=GAP * radius)[0])
        if not joins.any():
            return distances > radius
        radius = distances[outer[joins]].max()
        outer = outer[distances[outer] > radius]
    return None


def find_scene_strays(xyz: np.ndarray, up: int, block_size: float) -> np.ndarray | None:
    """Find the points of a scene (N, 3) that lie well below its floor, or in small clusters away from everything else.

    Args:
        up: The column of the heights.
        block_size: The width of the columns that the model sees, which says what counts as far.
    """
    most = _most_strays(len(xyz), _SCENE_SHARE)
    few = min(most, _CLUSTER_POINTS)
    lowest = np.sort(np.partition(xyz[:, up], few)[: few + 1])
    floor = lowest[1:][np.diff(lowest) > block_size / 10].max(initial=lowest[0])
    strays = xyz[:, up] < floor
    if lowest[-1] - floor > block_size / 100:
        strays |= _find_sunken(xyz, up, xyz[:, up] < lowest[-1])
    strays[~strays] = _find_isolated(xyz[~strays], block_size / 2, few, most)
    return strays if strays.any() else None


def _find_sunken(xyz: np.ndarray, up: int, is_low: np.ndarray) -> np.ndarray:
    """Mark those of the lowest points that lie well below the surface: twice as far as its 8 neighbours reach."""
    from scipy.spatial import KDTree

    low, rest = xyz[is_low], xyz[~is_low]
    tree = KDTree(rest, balanced_tree=False, compact_nodes=False)
    distances, nearest = tree.query(low)
    above = rest.take(nearest, axis=0, mode="clip")  # A distance may overflow.
    depths = above[:, up] - low[:, up]
    is_sunken = np.zeros_like(is_low)
    is_sunken[is_low] = (depths > 0.5 * distances) & (distances > 2 * tree.query(above, [9])[0][:, 0])
    return is_sunken


def _find_isolated(xyz: np.ndarray, gap: float, cluster_size: int, most: int) -> np.ndarray:
    """Mark the clusters of at most `cluster_size` points that are more than `gap` from the rest.

    In a scene so sparse that those hold more than `most` points, the gap is doubled until they do not.
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components
    from scipy.spatial import KDTree

    # Cells of side `gap`, laid out from the median, which neither an offset nor a stray moves.
    cells, cell_of_point = _occupied(np.floor((xyz - np.median(xyz, axis=0)) / gap).clip(-(2**20), 2**20 - 1))
    while True:
        touching = KDTree(cells).query_pairs(1, p=np.inf, output_type="ndarray")
        _, clusters = connected_components(coo_array((np.ones(len(touching), bool), touching.T), (len(cells),) * 2))
        cluster_of_point = clusters[cell_of_point]
        strays = (np.bincount(cluster_of_point) <= cluster_size)[cluster_of_point]
        if strays.sum() <= most:
            return strays
        cells, coarser = _occupied(cells // 2)
        cell_of_point = coarser[cell_of_point]


def _occupied(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """List the distinct rows (M, 3) of cell coordinates (N, 3), and give each row's index (N,) among them."""
    cells = cells.astype(np.int64)
    _, first, inverse = np.unique(cells @ [2**42, 2**21, 1], return_index=True, return_inverse=True)
    return cells[first], inverse
