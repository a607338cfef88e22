"""S3DIS (Armeni et al., 2016)."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from pointurrl.data.base import PointDataModule, Split
from pointurrl.data.cache import Cloud, Source, cached
from pointurrl.data.objects import stratified_split
from pointurrl.data.rooms import make_room_splits, sort_cloud
from pointurrl.data.sources import as_cloud, check_labels
from pointurrl.errors import InputError, require
from pointurrl.io import find_files, read_npy, read_table
from pointurrl.transforms import Preprocessing

CLASS_NAMES = (
    "ceiling", "floor", "wall", "beam", "column", "window", "door", "table", "chair", "sofa", "bookcase", "board",
    "clutter",
)  # fmt: skip

RoomReader = Callable[[list[Path]], tuple[np.ndarray, np.ndarray]]
"""A room's files -> points with colours (N, 6) and labels (N,)."""


class S3DISDataModule(PointDataModule):
    """S3DIS as raw annotations, room arrays or in Pointcept's layout. All rooms that are not held out are trained on.

    Args:
        test, val: Areas ("Area_5" or 5) and rooms ("Area_6/office_1", or "office_1" for that room of every area).
        block_size: The width of a block in metres.
        options: Those of `PointDataModule`. `val_fraction` is a share of the rooms. With the `labels` "points",
            whole rooms are scored, and otherwise fixed blocks, as pretraining needs.
    """

    point_class_names = CLASS_NAMES
    available_features = ("color",)
    layout_help = """\
S3DIS needs an agreement (https://goo.gl/forms/4SoGp4KtH1jfRqEj2), so it is not downloaded for you.
Any of these layouts is read:
  <root>/Area_1/<room>/Annotations/<class>_1.txt    Stanford3dDataset_v1.2_Aligned_Version
  <root>/Area_1_<room>.npy                          rows of x y z r g b label
  <root>/Area_1/<room>/{coord,color,segment}.npy    Pointcept"""

    def __init__(
        self,
        root: str | Path | None = None,
        test: Sequence[str | int] | str | int = ("Area_5",),
        val: Sequence[str | int] | str | int = (),
        num_points: int = 2048,
        block_size: float = 1.0,
        **options: Any,
    ) -> None:
        super().__init__(root, **{"batch_size": 32, "augmentation": "scale", "labels": "points", **options})
        self.held_out = {
            split: [names] if isinstance(names, str | int) else list(names)
            for split, names in (("test", test), ("val", val))
        }
        require(bool(self.held_out["test"]), "test", test, "at least one area or room")
        require(not (val and self.val_fraction), "val_fraction", self.val_fraction, "0 where data.val names rooms")
        self.preprocessing = Preprocessing(
            num_points, normalize=False, up_axis="z", block_size=block_size, unit=1.0, features=self.features
        )

    def _find_rooms(self) -> dict[str, tuple[RoomReader, list[Path]]]:
        """Find each room's reader and files, by "Area_1/office_1"."""
        root = self.check_root()
        rooms: dict[str, tuple[RoomReader, list[Path]]] = {}
        for path in find_files(root, "Area_*/*/coord.npy"):
            names = ["coord.npy", "segment.npy", *(["color.npy"] if self.features.names else [])]
            rooms["/".join(path.parts[-3:-1])] = _read_pointcept, [path.with_name(name) for name in names]
        for path in [] if rooms else find_files(root, "Area_*_*.npy") or find_files(root, "raw/Area_*_*.npy"):
            rooms[re.sub(r"^(Area_\d+)_", r"\1/", path.stem)] = _read_room_array, [path]
        for path in [] if rooms else find_files(root, "Area_*/*/Annotations/*.txt"):
            # The archive has a second copy of one file, named "wall_3 (1).txt".
            original = path.with_stem(re.sub(r" \(\d+\)$", "", path.stem))
            if original == path or not original.exists():
                rooms.setdefault("/".join(path.parts[-4:-2]), (_read_annotations, []))[1].append(path)
        if not rooms:
            raise self.explain_layout(f"data.root: {root} does not hold S3DIS.")
        return dict(sorted(rooms.items()))

    def _matching(self, split: str, rooms: list[str]) -> np.ndarray:
        """Mark the rooms that the list for `split` names."""
        chosen = np.zeros(len(rooms), dtype=bool)
        for entry in map(str, self.held_out[split]):
            wanted = f"area_{entry}" if entry.isdigit() else entry.lower()
            matches = [wanted in (room, room.replace("/", "_"), *room.split("/")) for room in map(str.lower, rooms)]
            if not any(matches):
                areas = ", ".join(sorted({room.partition("/")[0] for room in rooms}))
                raise InputError(
                    f"data.{split} names {entry}, which {self.root} lacks: it has {areas}. "
                    f"List other areas or rooms, as in data.{split}=[{rooms[-1]}]"
                )
            chosen |= matches
        return chosen

    def make_splits(self) -> dict[Split, Any]:
        found = self._find_rooms()
        names = list(found)
        test, val = self._matching("test", names), self._matching("val", names)
        if (test & val).any():
            raise InputError(f"data.test and data.val both hold {names[(test & val).argmax()]}. Take it out of one.")
        train = np.flatnonzero(~test & ~val)
        if len(train) == 0:
            raise InputError(f"The train split in {self.root} is empty: data.test and data.val hold every room.")
        kept, spared = stratified_split(np.zeros(len(train)), self.val_fraction)
        require(len(spared) > 0 or not self.val_fraction, "data.val_fraction", self.val_fraction, "enough for a room")
        held_out: dict[Split, np.ndarray] = {
            "test": np.flatnonzero(test),
            "val": np.append(np.flatnonzero(val), train[spared]),
        }

        keys = np.char.add("S3DIS/", names)
        for split, rooms in held_out.items():
            for key in (key for key in keys[rooms] if key in self.seen and (split == "test" or self.seen[key])):
                raise InputError(
                    f"The model was trained on {key.removeprefix('S3DIS/')}, so that room cannot be scored. "
                    f"Give data.{split} the rooms that its own run held out."
                )
        self.trained_on = dict.fromkeys(keys[~test].tolist(), False)
        self.trained_on |= dict.fromkeys(keys[train[kept]].tolist(), self.labels == "points")
        sources = [
            Source(files, partial(_read_room, read, files, self.preprocessing)) for read, files in found.values()
        ]
        settings = {"root": self.root, "classes": CLASS_NAMES, "color": self.features.count}
        store = cached("S3DIS", settings | {"block_size": self.preprocessing.block_size}, sources)
        held_out["train"] = train[kept]
        return make_room_splits(store, held_out, self.preprocessing, self.seed, whole_rooms=self.labels == "points")


def _read_room(read: RoomReader, files: list[Path], preprocessing: Preprocessing) -> list[Cloud]:
    points, labels = read(files)
    name = files[0] if len(files) == 1 else files[0].parent
    labels = check_labels(labels, len(points), range(len(CLASS_NAMES)), name)
    return [sort_cloud(as_cloud(points, 0, preprocessing, name, labels))]


def _columns(path: Path, count: int) -> np.ndarray:
    table = read_npy(path)
    if table.ndim != 2 or table.shape[1] != count:
        raise InputError(f"{path} has shape {table.shape}, not (N, {count}). Replace it with an intact copy.")
    return table


def _read_pointcept(files: list[Path]) -> tuple[np.ndarray, np.ndarray]:
    parts = [_columns(path, 3) for path in (files[0], *files[2:])]
    if len(parts[-1]) != len(parts[0]):
        raise InputError(f"{files[2]} has {len(parts[-1])} colours for {len(parts[0])} points. Replace it.")
    return np.hstack(parts), read_npy(files[1])


def _read_room_array(files: list[Path]) -> tuple[np.ndarray, np.ndarray]:
    table = _columns(files[0], 7)
    return table[:, :6], table[:, 6]


def _read_annotations(files: list[Path]) -> tuple[np.ndarray, np.ndarray]:
    tables = [read_table(path, columns=6, drop_stray_lines=True)[:, :6] for path in files]
    kinds = (path.stem.partition("_")[0].lower() for path in files)
    labels = [CLASS_NAMES.index(kind if kind in CLASS_NAMES else "clutter") for kind in kinds]
    return np.concatenate(tables), np.repeat(labels, list(map(len, tables)))
