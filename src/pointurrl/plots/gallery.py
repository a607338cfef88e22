"""Clouds that can be turned, in a report or a notebook. They need no network, WebGL or extension."""

import html
from base64 import b64encode
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pointurrl.io import write_text
from pointurrl.plots.colors import GIVEN, PREDICTED, UNLABELLED, label_colors
from pointurrl.plots.templates import TEMPLATES
from pointurrl.transforms import Frame, UpAxis
from pointurrl.transforms.pose import TO_Y_UP

if TYPE_CHECKING:
    from pointurrl.models import Completion, Reconstruction

_MAX_POINTS = 20_000


class View(NamedTuple):
    xyz: np.ndarray
    """(N, 3)"""
    colors: np.ndarray = GIVEN
    """(N, 3) or (3,), from 0 to 255"""


@dataclass(frozen=True, repr=False)
class Gallery:
    """Titled rows of captioned views. A row's views share a frame and turn together. A notebook shows it as it is."""

    rows: Sequence[tuple[str, Mapping[str, View]]]
    legend: Mapping[str, np.ndarray] = field(default_factory=dict)
    up: UpAxis = "y"

    def upright(self) -> Iterator[tuple[str, dict[str, View]]]:
        """Give the rows with y up and within the unit sphere, thinned, and with a colour for each point."""
        rotation = TO_Y_UP["y" if self.up == "any" else self.up]
        for title, row in self.rows:
            thinned = {}
            for caption, (xyz, colors) in row.items():
                finite = np.flatnonzero(np.isfinite(xyz[:, :3]).all(axis=1))
                rows = np.random.default_rng(0).choice(finite, min(len(finite), _MAX_POINTS), replace=False)
                thinned[caption] = View(xyz[rows, :3], np.broadcast_to(colors, (len(xyz), 3))[rows])
            every = np.concatenate([view.xyz for view in thinned.values()])
            center = (every.min(axis=0) + every.max(axis=0)) / 2
            frame = Frame(center, np.linalg.norm(every - center, axis=1).max() or 1, rotation)
            yield title, {caption: View(frame.to_model(xyz), colors) for caption, (xyz, colors) in thinned.items()}

    def encoded(self) -> Iterator[tuple[str, list[tuple[str, str, str]]]]:
        """Give the template each view's caption, and its coordinates and colours in base 64."""

        def text(values: np.ndarray, dtype: str) -> str:
            return b64encode(values.astype(dtype).tobytes()).decode()

        for title, row in self.upright():
            yield title, [(name, text(32767 * view.xyz, "<i2"), text(view.colors, "u1")) for name, view in row.items()]

    def save(self, path: str | Path) -> None:
        """Write one HTML file that opens offline."""
        write_text(Path(path), self._page())

    def _page(self) -> str:
        return TEMPLATES.get_template("gallery.html").render(gallery=self).strip()

    def _repr_html_(self) -> str:
        # In a frame, since notebooks differ in whether they run an output's script.
        lines = -(-sum(len(row) for _, row in self.rows) // 3)
        style = f"width: 100%; height: {min(900, 90 + 320 * lines)}px; border: 0; background: #fff"
        return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{html.escape(self._page())}"></iframe>'


def _titled(rows: Sequence[Mapping[str, View]], names: Sequence[object] | None) -> list[tuple[str, Mapping[str, View]]]:
    return list(zip([""] * len(rows) if names is None else map(str, names), rows, strict=True))


def _marked(result: "Reconstruction | Completion") -> View:
    return View(result.points, np.where(result.is_predicted[:, None], PREDICTED, GIVEN))


def clouds_3d(clouds: Sequence[np.ndarray], names: Sequence[object] | None = None, up: UpAxis = "y") -> Gallery:
    """Show each of `clouds` (N, 3) by itself."""
    return Gallery(_titled([{"": View(np.asarray(cloud))} for cloud in clouds], names), up=up)


def point_features_3d(
    clouds: Sequence[np.ndarray],
    features: Sequence[np.ndarray],
    names: Sequence[object] | None = None,
    up: UpAxis = "y",
) -> Gallery:
    """Colour clouds (N, 3) by three principal components of their `embed_points` (N, D), the same for all."""
    from sklearn.decomposition import PCA

    finite = [rows[np.isfinite(rows[:, 0])] for rows in features]
    sample = np.concatenate([rows[:: 1 + len(rows) // 2000] for rows in finite])
    pca = PCA(3, whiten=True, random_state=0).fit(sample)
    colors = ((128 + 60 * pca.transform(np.nan_to_num(rows))).clip(0, 255) for rows in features)
    return Gallery(
        _titled([{"": View(np.asarray(xyz), some)} for xyz, some in zip(clouds, colors, strict=True)], names), up=up
    )


def reconstructions_3d(
    results: "Sequence[Reconstruction]", names: Sequence[object] | None = None, up: UpAxis = "y"
) -> Gallery:
    rows = [{"input": View(np.concatenate([one.visible, one.hidden])), "rebuilt": _marked(one)} for one in results]
    return Gallery(_titled(rows, names), {"given": GIVEN, "predicted": PREDICTED}, up)


def completions_3d(
    results: "Sequence[Completion]",
    names: Sequence[object] | None = None,
    truths: Sequence[np.ndarray] | None = None,
    up: UpAxis = "y",
) -> Gallery:
    rows = [{"before": View(one.given), "after": _marked(one)} for one in results]
    for row, truth in zip(rows, () if truths is None else truths, strict=False):
        row["truth"] = View(truth, UNLABELLED)
    return Gallery(_titled(rows, names), {"given": GIVEN, "predicted": PREDICTED}, up)


def segmentations_3d(
    clouds: Sequence[np.ndarray],
    labels: Sequence[np.ndarray],
    class_names: Sequence[str],
    names: Sequence[object] | None = None,
    truths: Sequence[np.ndarray] | None = None,
    up: UpAxis = "y",
) -> Gallery:
    """Show clouds (N, 3) in the colours of their predicted `labels` (N,), beside any true ones."""
    kinds = {"predicted": labels} if truths is None else {"predicted": labels, "truth": truths}
    rows = [
        {caption: View(cloud, label_colors(some[index])) for caption, some in kinds.items()}
        for index, cloud in enumerate(clouds)
    ]
    shown = np.unique(np.concatenate([np.unique(one) for some in kinds.values() for one in some]))
    legend = {class_names[label] if label >= 0 else "no label": label_colors(label) for label in shown}
    return Gallery(_titled(rows, names), legend, up)
