"""What embeddings tell about a collection: a map, groups, duplicates, outliers, and which objects to label."""

from collections.abc import Collection, Sequence
from functools import lru_cache

import numpy as np
import torch
import torch.nn.functional as F
from scipy.cluster.hierarchy import DisjointSet
from sklearn.cluster import KMeans
from sklearn.manifold import TSNE
from sklearn.metrics import silhouette_score
from torch import Tensor

from pointurrl.io.progress import show_progress
from pointurrl.models.size import SAME_SIZE
from pointurrl.workflows.duplicates import LEAST_COSINE, Surface

# Steps that compare all with all see a sample of this many objects.
_SAMPLE = 2500
_MOST_TO_LABEL, _DUPLICATE_CANDIDATES = 200, 3


def _draw_sample(count: int) -> np.ndarray:
    return np.sort(np.random.default_rng(0).permutation(count)[:_SAMPLE])


def find_neighbors(queries: Tensor, vectors: Tensor, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Find the cosines and rows (Q, count) of the nearest unit `vectors` (n, F) to unit `queries`, in blocks."""
    blocks = [(block @ vectors.T).topk(min(count, len(vectors))) for block in queries.split(1 + 2**24 // len(vectors))]
    return torch.cat([block.values for block in blocks]).numpy(), torch.cat([block.indices for block in blocks]).numpy()


def find_others(vectors: Tensor, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Find each vector's nearest others, as `find_neighbors` does."""
    cosines, rows = find_neighbors(vectors, vectors, count + 1)
    order = (rows == np.arange(len(rows))[:, None]).argsort(axis=1, kind="stable")[:, :-1]
    return np.take_along_axis(cosines, order, axis=1), np.take_along_axis(rows, order, axis=1)


def center(vectors: Tensor) -> Tensor:
    """Remove what all the objects share, so that cosines tell of their differences."""
    return F.normalize(vectors - vectors.mean(dim=0))


def lay_out(vectors: Tensor) -> np.ndarray:
    """Place the objects (n, 2) between 0 and 1: a sample by t-SNE, and the rest among their nearest in it."""
    if len(vectors) < 4:
        return np.linspace(0, 1, len(vectors) + 2)[1:-1, None].repeat(2, axis=1)
    sample = _draw_sample(len(vectors))
    distances = (2 - 2 * vectors[sample] @ vectors[sample].T).clamp_min(0).sqrt().numpy()
    mapping = TSNE(
        perplexity=min(25, (len(sample) - 1) / 5), metric="precomputed", init="random", random_state=0, max_iter=600
    )
    known = mapping.fit_transform(distances)
    cosines, nearest = find_neighbors(vectors, vectors[sample], 4)
    # Neighbours on another island of the map would pull an object into the sea between them.
    apart = np.linalg.norm(known[nearest] - known[nearest[:, :1]], axis=2) / (known.std() + 1e-9)
    weights = np.exp(10 * cosines - (5 * apart) ** 2)[..., None]
    places = (weights * known[nearest]).sum(axis=1) / weights.sum(axis=1)
    places[sample] = known
    return (places - places.min(axis=0)) / np.ptp(places, axis=0).clip(1e-9)


def find_groups(vectors: Tensor) -> np.ndarray:
    """Number the objects' groups (n,) from 1, the largest first. k-means finds them, and their silhouette how many."""
    rows = vectors[_draw_sample(len(vectors))]
    distinct = len((rows * 1e3).round().unique(dim=0))
    if distinct < 4:
        return np.ones(len(vectors), int)
    axes = torch.linalg.svd(rows, full_matrices=False).Vh[:48].T
    reduced, fitted = F.normalize(rows @ axes).numpy(), []
    most = min(distinct - 1, 2 * len(rows) ** 0.5, len(rows) / 2)
    for count in np.unique(np.geomspace(2, most, 10).round().astype(int)):
        means = KMeans(count, n_init=2, random_state=0).fit(reduced)
        fitted.append((silhouette_score(reduced, means.labels_), means))
    groups = max(fitted, key=lambda pair: pair[0])[1].predict(F.normalize(vectors @ axes).numpy())
    return 1 + (-np.bincount(groups)).argsort(kind="stable").argsort()[groups]


def find_duplicates(outlines: np.ndarray, vectors: Tensor, digests: Sequence[str], sizes: Tensor | None) -> np.ndarray:
    """Give each object the row (n,) of the first that has its surface, which is its own row for most.

    Only objects that are among each other's few nearest, by their shapes' embeddings, are candidates.

    Args:
        sizes: The embeddings' unit vectors of size. With them, a scaled copy is another object.
    """
    sets, first_with = DisjointSet(range(len(vectors))), dict[str, int]()
    for row, digest in enumerate(digests):
        sets.merge(row, first_with.setdefault(digest or str(row), row))
    cosines, others = find_others(vectors, _DUPLICATE_CANDIDATES)
    is_mutual = (others[others] == np.arange(len(others))[:, None, None]).any(axis=2)
    is_mutual[:, :1] |= cosines[:, :1] > 0.95  # A further copy of a much copied object is no one's nearest.
    rows, ranks = np.nonzero((cosines > LEAST_COSINE) & is_mutual)
    pairs = np.unique(np.sort(np.stack([rows, others[rows, ranks]], axis=1)), axis=0)
    if sizes is not None:
        pairs = pairs[((sizes[pairs[:, 0]] * sizes[pairs[:, 1]]).sum(dim=1) > SAME_SIZE).numpy()]
    describe = lru_cache(2**14)(lambda row: Surface(outlines[row]))
    for first, second in show_progress(pairs.tolist(), "Comparing", "pair"):
        if not sets.connected(first, second) and describe(first).is_same_as(describe(second)):
            sets.merge(first, second)
    originals = np.arange(len(vectors))
    for members in sets.subsets():
        originals[list(members)] = min(members)
    return originals


def score_outliers(vectors: Tensor, originals: np.ndarray) -> np.ndarray:
    """Measure each object's mean cosine distance (n,) to its five nearest others. Duplicates count as one object."""
    distinct, positions = np.unique(originals, return_inverse=True)
    if len(distinct) < 2:
        return np.zeros(len(vectors))
    return (1 - find_others(vectors[distinct], 5)[0].mean(axis=1))[positions]


def choose_to_label(vectors: Tensor, originals: np.ndarray, labelled: Collection[int]) -> list[int]:
    """List the objects to label next, each the one that brings the rest nearest to a label (facility location)."""
    distinct = np.setdiff1d(originals, originals[list(labelled)])
    rows = distinct[_draw_sample(len(distinct))]
    if len(rows) == 0:
        return []
    likeness, covered = (vectors[rows] @ vectors[rows].T).clamp_min(0), torch.zeros(len(rows))
    if labelled:
        covered = torch.from_numpy(find_neighbors(vectors[rows], vectors[list(labelled)], 1)[0][:, 0]).clamp_min(0)
    chosen: list[int] = []
    for _ in range(min(len(rows), _MOST_TO_LABEL)):
        gains = likeness.maximum(covered).sum(dim=1)
        gains[chosen] = -1
        chosen.append(int(gains.argmax()))
        covered = covered.maximum(likeness[chosen[-1]])
    return rows[chosen].tolist()
