"""Charts of numbers."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from pointurrl.plots.colors import label_colors


def curves(history: Mapping[str, Mapping[int, float]]) -> Figure:
    """Draw one panel for each named series of values by step."""
    rows = max(1, math.ceil(len(history) / 3))
    figure = Figure(figsize=(11, 2.6 * rows), layout="constrained")
    for index, (name, values) in enumerate(sorted(history.items())):
        axes = figure.add_subplot(rows, 3, index + 1, xlabel="step")
        axes.plot(*zip(*sorted(values.items()), strict=True), marker="." if len(values) < 50 else "")
        axes.set_title(name, parse_math=False)
        axes.grid(alpha=0.3)
    return figure


def confusion_matrix(counts: np.ndarray, names: Sequence[str]) -> Figure:
    """Draw counts (true class, predicted class), coloured by their share of the true class."""
    side = 4 + 0.16 * len(names)
    figure = Figure(figsize=(side + 1, side), layout="constrained")
    axes = figure.add_subplot(xlabel="predicted", ylabel="true")
    image = axes.imshow(shares := counts / counts.sum(axis=1, keepdims=True).clip(1), cmap="Blues", vmin=0, vmax=1)
    for true, predicted in np.argwhere(counts):
        count, color = counts[true, predicted], "white" if shares[true, predicted] > 0.5 else "black"
        text = str(count) if count < 10_000 else f"{count / 1000:.0f}k"
        axes.text(predicted, true, text, ha="center", va="center", color=color, size=np.clip(200 / len(names), 5, 10))
    axes.set_xticks(range(len(names)), names, rotation=90, size="small", parse_math=False)
    axes.set_yticks(range(len(names)), names, size="small", parse_math=False)
    figure.colorbar(image, label="share of the true class", shrink=0.6)
    return figure


def agreement(truth: np.ndarray, predicted: np.ndarray, name: str) -> Figure:
    """Draw predicted against true numbers (n,)."""
    figure = Figure(figsize=(6, 6), layout="constrained")
    axes = figure.add_subplot(xlabel="true", ylabel="predicted")
    axes.axline((truth[0], truth[0]), slope=1, color="grey", linewidth=1)
    axes.scatter(truth, predicted, s=14)
    axes.set_title(name, parse_math=False)
    axes.grid(alpha=0.3)
    return figure


def tsne(
    features: np.ndarray, labels: ArrayLike | None = None, names: Sequence[str] = (), max_points: int = 3000
) -> Figure:
    """Draw a seeded t-SNE map of features (n, D). Each class is named at its median.

    Args:
        labels: (n,): indices into `names`, or the names themselves.
    """
    from sklearn.manifold import TSNE

    labels = np.zeros(len(features), dtype=int) if labels is None else np.asarray(labels)
    if labels.dtype.kind not in "iu":
        values, labels = np.unique(labels, return_inverse=True)
        names = [names[int(value)] if len(names) and values.dtype.kind == "f" else str(value) for value in values]
    kept = np.random.default_rng(0).permutation(len(labels))[:max_points]
    mapping = TSNE(perplexity=min(30, (len(kept) - 1) / 3), init="random", random_state=0)
    places, labels = mapping.fit_transform(np.asarray(features)[kept]), labels[kept]
    figure = Figure(figsize=(9, 8), layout="constrained")
    axes = figure.add_subplot(xticks=[], yticks=[])
    axes.scatter(
        places[:, 0], places[:, 1], s=12 if len(kept) > 200 else 50, c=label_colors(labels) / 255, linewidths=0
    )
    for label in np.unique(labels) if len(names) else ():
        x, y = np.median(places[labels == label], axis=0)
        axes.text(x, y, names[label], size="small", ha="center", va="bottom", parse_math=False)
    return figure


def comparison(labels: Sequence[str], scores: Mapping[str, Sequence[tuple[float | None, float | None]]]) -> Figure:
    """Draw one panel for each score, with the mean and the standard deviation of each of `labels`."""
    margin = 0.08 * max(map(len, labels))
    figure = Figure(figsize=(margin + 3 * len(scores), 1.3 + 0.4 * len(labels)), layout="constrained")
    panels = figure.subplots(1, len(scores), sharey=True, squeeze=False)[0]
    for axes, (name, values) in zip(panels, scores.items(), strict=True):
        means, spreads = np.array(values, dtype=float).T
        axes.errorbar(means, range(len(labels)), xerr=np.nan_to_num(spreads), fmt="o", capsize=3)
        axes.set_title(name, parse_math=False)
        axes.locator_params(axis="x", nbins=4)
        axes.grid(alpha=0.3)
    panels[0].set_yticks(range(len(labels)), labels, parse_math=False)
    panels[0].set_ylim(len(labels) - 0.5, -0.5)
    return figure
