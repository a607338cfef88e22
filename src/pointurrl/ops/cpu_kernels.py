"""The searches as loops that Numba turns into vector code, on first use and once for each installation.

Clouds are planes (B, 3, N). Squared distances are compared as their bits, in which non-negative floats keep their
order: a minimum of integers vectorises, and one of floats does not. Ties go to the lower index.
"""

from typing import Any

import numpy as np
from numba import njit

_FARTHEST = np.int32(2**31 - 1)
_BLOCK = 256
_inlined = njit(inline="always")


def _kernel(function: Any) -> Any:
    try:
        return njit(cache=True, nogil=True)(function)
    except RuntimeError:  # No folder can be written, so each process compiles anew.
        return njit(nogil=True)(function)


@_inlined
def _bits(x: np.float32, y: np.float32, z: np.float32) -> np.int32:
    return np.int32(np.float32(x * x + y * y + z * z).view(np.int32) & _FARTHEST)  # A NaN may have its sign set.


@_kernel
def spatial_order(cloud: np.ndarray) -> np.ndarray:
    """Order the points of (3, N) along a Z-curve through 32³ cells, so that runs of them lie close together."""
    cells = np.zeros(cloud.shape[1], np.int32)
    for axis in range(3):
        plane, low, high = cloud[axis], cloud[axis, 0], cloud[axis, 0]
        for value in plane:
            low, high = min(low, value), max(high, value)
        scale = np.float32(31.99 / max(high - low, 1e-30))
        for point in range(len(plane)):
            at = np.int32((plane[point] - low) * scale)
            cells[point] |= ((at & 1) | (at & 2) << 2 | (at & 4) << 4 | (at & 8) << 6 | (at & 16) << 8) << axis
    starts, order = np.zeros(2**15 + 1, np.int64), np.empty(len(cells), np.int64)
    for cell in cells:
        starts[cell + 1] += 1
    starts = starts.cumsum()
    for point, cell in enumerate(cells):
        order[starts[cell]] = point
        starts[cell] += 1
    return order


@_kernel
def farthest(clouds: np.ndarray, chosen: np.ndarray, prunes: bool) -> None:
    """Fill `chosen` (B, count) from its first column. With `prunes`, blocks out of a new point's reach are skipped."""
    size = clouds.shape[2]
    blocks = -(-size // _BLOCK)
    for index in range(len(clouds)):
        cloud, order, boxes = clouds[index], np.arange(size), np.zeros((blocks, 2, 3), np.float32)
        if prunes:
            order, cloud = spatial_order(cloud), np.empty_like(cloud)
            for axis in range(3):
                for point in range(size):
                    cloud[axis, point] = clouds[index, axis, order[point]]
                for block in range(blocks):
                    values = cloud[axis, block * _BLOCK : (block + 1) * _BLOCK]
                    boxes[block, 0, axis], boxes[block, 1, axis] = values.min(), values.max()
        to_chosen, maxima = np.full(size, _FARTHEST), np.full(blocks, _FARTHEST)
        latest = (order == chosen[index, 0]).argmax()
        for turn in range(1, chosen.shape[1]):
            x, y, z = cloud[0, latest], cloud[1, latest], cloud[2, latest]
            to_chosen[latest] = -1  # Below any repeated point's 0, so no index is chosen twice.
            largest = np.int32(-1)
            for block in range(blocks):
                zero = np.float32(0)
                reach = _bits(
                    max(zero, boxes[block, 0, 0] - x, x - boxes[block, 1, 0]),
                    max(zero, boxes[block, 0, 1] - y, y - boxes[block, 1, 1]),
                    max(zero, boxes[block, 0, 2] - z, z - boxes[block, 1, 2]),
                )
                if not prunes or reach <= maxima[block] or block == latest // _BLOCK:
                    most = np.int32(-1)
                    for point in range(np.uint64(block * _BLOCK), np.uint64(min(size, (block + 1) * _BLOCK))):
                        near = min(
                            to_chosen[point], _bits(cloud[0, point] - x, cloud[1, point] - y, cloud[2, point] - z)
                        )
                        to_chosen[point], most = near, max(most, near)
                    maxima[block] = most
                largest = max(largest, maxima[block])
            best = size
            for block in range(blocks):
                if maxima[block] == largest and (prunes or best == size):
                    for point in range(block * _BLOCK, min(size, (block + 1) * _BLOCK)):
                        if to_chosen[point] == largest and order[point] < best:
                            best, latest = order[point], point
            chosen[index, turn] = best


@_kernel
def nearest_one(queries: np.ndarray, clouds: np.ndarray, found: np.ndarray) -> None:
    """Fill `found` (B, Q, 1). Each point is offered to many queries at once."""
    best, winners = np.empty(4 * _BLOCK, np.int32), np.empty(4 * _BLOCK, np.int32)
    for index in range(len(clouds)):
        for start in range(0, queries.shape[2], len(best)):
            some = slice(start, start + len(best))
            xs, ys, zs = queries[index, 0][some], queries[index, 1][some], queries[index, 2][some]
            best[:], winners[:] = _FARTHEST, 0
            for point in range(clouds.shape[2]):
                x, y, z = clouds[index, 0, point], clouds[index, 1, point], clouds[index, 2, point]
                for query in range(len(xs)):
                    distance, before = _bits(xs[query] - x, ys[query] - y, zs[query] - z), best[query]
                    winners[query] = np.int32(point) if distance < before else winners[query]
                    best[query] = min(distance, before)
            for query in range(len(xs)):
                found[index, start + query, 0] = winners[query]


@_inlined
def _bound(minima: np.ndarray, count: int) -> np.int32:
    """Find a value that at least `count` of `minima`, and not many more, do not exceed."""
    low, high = np.int32(0), _FARTHEST
    while high - low > 2**18:
        middle, below = np.int32(low + (high - low) // 2), np.int32(0)
        for value in range(len(minima)):
            below = np.int32(below + (minima[value] <= middle))
        low, high = (low, middle) if below >= count else (middle, high)
    return high


@_kernel
def nearest(queries: np.ndarray, clouds: np.ndarray, found: np.ndarray) -> None:
    """Fill `found` (B, Q, count). The minima of interleaved lanes of points bound the farthest neighbour's distance."""
    size, count = clouds.shape[2], found.shape[2]
    lanes = max(64, 4 * count)
    distances, minima, keys = np.empty(size, np.int32), np.empty(lanes, np.int32), np.empty(size + 1, np.int64)
    for index in range(len(clouds)):
        xs, ys, zs = clouds[index, 0], clouds[index, 1], clouds[index, 2]
        for query in range(queries.shape[2]):
            x, y, z = queries[index, 0, query], queries[index, 1, query], queries[index, 2, query]
            minima[:] = _FARTHEST
            for start in range(0, size, lanes):
                for lane in range(np.uint64(min(lanes, size - start))):
                    point = np.uint64(start) + lane
                    distances[point] = distance = _bits(xs[point] - x, ys[point] - y, zs[point] - z)
                    minima[lane] = min(minima[lane], distance)
            bound, kept = _bound(minima, count), np.uint64(0)
            for start in range(0, size, 64):
                first, end, least = np.uint64(start), np.uint64(min(size, start + 64)), _FARTHEST
                for at in range(first, end):
                    least = min(least, distances[at])
                for at in range(first, end if least <= bound else first):
                    keys[kept] = np.int64(distances[at]) << 32 | np.int64(at)
                    kept += np.uint64(distances[at] <= bound)
            if kept > _BLOCK:  # Many ties, or many neighbours.
                keys[:kept].sort()
                kept = np.uint64(count)
            for candidate in range(kept):
                key, rank = keys[candidate], 0
                for other in range(kept):
                    rank += keys[other] < key
                if rank < count:
                    found[index, query, rank] = key & 0xFFFFFFFF
