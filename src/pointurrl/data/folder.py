"""A folder of the user's own files as a dataset."""

import warnings
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np

from pointurrl.data.base import Split
from pointurrl.data.cache import Cloud, CloudStore, Source, cached
from pointurrl.data.folder_layout import Entry, SavedSplit, divide, list_entries, read_split
from pointurrl.data.objects import ObjectDataModule, Objects
from pointurrl.data.rooms import room_splits, sorted_room
from pointurrl.data.sources import mesh_points
from pointurrl.errors import InputError, require, require_choice
from pointurrl.io import read_names, read_points
from pointurrl.io.labels import find_label_file, point_labels
from pointurrl.transforms import Preprocessing, UpAxis
from pointurrl.transforms.preprocessing import even_sample

# Of an object whose points have labels, this many are kept and scored.
_LABELLED_POINTS = 2**16
_MAX_POINT_CLASSES = 1000


class FolderDataModule(ObjectDataModule):
    """Files of any readable format and size, in `<class>/`, `<class>/<split>/`, `<split>/<class>/` or any other tree.

    Args:
        labels: Of "classes", from the folders' names, or of "points". "auto" takes classes where all files have one.
        test_fraction: Of each class, held out where there is no test folder. It is the same for every seed.
        split: An earlier run's split.json, or its content, to use in place of a new split.
        classes: Those of a trained model, in place of the ones that the files have.
        up_axis: Of the files. By default y for objects and z for scenes.
        block_size: Makes the files scenes, which keep their scale and are seen in columns this wide.
        color: Give the model each point's colour too.
        label_field: The field that holds the points' labels. By default a side file, or a field such as "label".
        balance: An epoch repeats each file (largest class / its class) to this power times. None is 0.5 for "classes".
        skip_unreadable: Go on without the files that cannot be read. Either way, they are all listed first.
        whole_rooms: Score whole scenes. Otherwise fixed blocks are scored, as pretraining needs.
        options: Those of `ObjectDataModule`.

    Attributes:
        split: After `setup`, the names of each split's files.
    """

    layout_help = """\
Any tree of point or mesh files will do for pretraining. For classes, use one of these:
  <root>/<class>/scan.ply
  <root>/<class>/{train,test}/scan.ply
  <root>/{train,test}/<class>/scan.ply"""

    def __init__(
        self,
        root: str | Path | None = None,
        *,
        labels: Literal["auto", "classes", "points"] = "auto",
        test_fraction: float = 0.2,
        split: str | Path | SavedSplit | None = None,
        classes: Sequence[str] | None = None,
        up_axis: UpAxis | None = None,
        block_size: float | None = None,
        color: bool = False,
        label_field: str | None = None,
        balance: float | None = 0.0,
        skip_unreadable: bool = False,
        whole_rooms: bool = True,
        **options: Any,
    ) -> None:
        super().__init__(root, **{"batch_size": 16, **options})
        require_choice("labels", labels, ("auto", "classes", "points"))
        require(0 < test_fraction < 1, "test_fraction", test_fraction, "above 0 and below 1")
        balance = 0.5 * (labels == "classes") if balance is None else balance
        require(0 <= balance <= 1, "balance", balance, "between 0 and 1")
        require(
            block_size is None or labels != "classes", "block_size", block_size, "null for classes of whole objects"
        )
        given, is_scene = self.preprocessing, block_size is not None
        self.preprocessing = Preprocessing(
            given.num_points,
            given.normalize and not is_scene,
            "random" if is_scene else given.sampling,
            up_axis or ("z" if is_scene else "y"),
            block_size,
        )
        self.labels, self.label_field, self.num_features = labels, label_field, 3 * color
        self.test_fraction, self.balance, self.classes = test_fraction, balance, classes
        self.skip_unreadable, self.whole_rooms = skip_unreadable, whole_rooms
        self.split = read_split(Path(split).expanduser()) if isinstance(split, str | Path) else split

    def _make_splits(self) -> dict[Split, Any]:
        root = self._existing_root()
        entries = list_entries(root)
        if self.labels == "classes" and (loose := [entry.name for entry in entries if entry.group is None]):
            raise self._wrong_layout(f"{root / loose[0]} is not in the folder of a class. Move it into one.")
        store, entries = self._read(root, entries)
        if self.labels == "points":
            self._name_point_classes(root, store)
        labels = self._name_classes(root, entries)
        positions, record = divide(root, entries, {"test": self.test_fraction, "val": self.val_fraction}, self.split)
        for split in ("test", "train"):
            if len(positions[split]) == 0 and not (self.split and split == "train"):  # Scoring needs no training files.
                raise self._wrong_layout(f"{root} has too few files to fill the {split} split. Add some.")
        positions["train"] = positions["train"][self._labelled(labels[positions["train"]])]
        self.split, self._store, self._training = record, store, positions["train"]
        if self.preprocessing.block_size is not None:
            return room_splits(store, positions, self.preprocessing, 3 + self.num_features, self.seed, self.whole_rooms)
        whole = Objects(store, self.preprocessing, self.score_all_points)
        whole.labels = labels
        splits: dict[Split, Any] = {split: whole.subset(some) for split, some in positions.items() if len(some)}
        counts = np.bincount(labels[self._training])[labels[self._training]]
        repeats = ((counts.max(initial=1) / counts) ** self.balance).round().astype(int)
        return splits | {"train": whole.subset(self._training.repeat(repeats), self.seed)}

    def _read(self, root: Path, entries: list[Entry]) -> tuple[CloudStore, list[Entry]]:
        """The clouds of the files that can be read, and those files."""
        is_labelled = self.labels == "points"
        kept = max(mesh_points(self.preprocessing), _LABELLED_POINTS * is_labelled)
        options = {"has_color": bool(self.num_features), "is_labelled": is_labelled, "field": self.label_field}
        sources = []
        for entry in entries:
            path = root / entry.name
            side = find_label_file(path) if is_labelled else None
            read = partial(_read_file, path, side, self.preprocessing, kept, **options)  # type: ignore[arg-type]
            sources.append(Source([path, side] if side else [path], read))
        settings = self._cache_settings() | options | {"kept": kept, "is_scene": bool(self.preprocessing.block_size)}
        store = cached("Folder", settings | {"classes": None}, sources, partial(self._report, len(entries)))
        return store, [entry for position, entry in enumerate(entries) if position not in store.problems]

    def _report(self, total: int, problems: Sequence[str]) -> None:
        listing = f"{len(problems)} of {total} files cannot be used:\n" + "\n".join(f"  {line}" for line in problems)
        if not self.skip_unreadable or len(problems) == total:
            raise InputError(f"{listing}\nMend or remove them, or go on without them with data.skip_unreadable=true.")
        warnings.warn(listing, stacklevel=2)

    def _name_classes(self, root: Path, entries: list[Entry]) -> np.ndarray:
        """Set `class_names`, and give each file's label: 0 where there are no classes."""
        groups = [entry.group or "" for entry in entries]
        names = list(self.classes or ()) or sorted(set(groups))
        has_classes = len(names) > 1 and set(groups) <= set(names) - {""} and not self.preprocessing.block_size
        if self.labels == "classes" and not has_classes:
            if unknown := sorted(set(groups) - set(names)):
                raise InputError(f"{root} has the class {unknown[0]}, which the model lacks. Remove it, or train anew.")
            raise self._wrong_layout(f"{root} has only the class {names[0]}. Give the folder above two or more.")
        if self.labels == "points" or not has_classes:
            return np.zeros(len(entries), dtype=np.int64)
        self.class_names, numbers = tuple(names), {name: label for label, name in enumerate(names)}
        return np.array([numbers[group] for group in groups])

    def _name_point_classes(self, root: Path, store: CloudStore) -> None:
        """Set `point_class_names`, and have the store give their indices, with -1 for a point without a label."""
        found = {name for name in store.point_names if name and not (name[0] == "-" and name[1:].isdecimal())}
        names = sorted(found, key=lambda name: (int(name) if name.isdecimal() else np.inf, name))
        if self.classes:
            names = list(self.classes)
        elif (root / "classes.txt").is_file():
            names = read_names(root / "classes.txt")
        numbers = {name: label for label, name in enumerate(names)}
        if not any(name.isdecimal() for name in names):
            numbers |= {str(label): label for label in range(len(names))}
        if unknown := sorted(found - set(numbers)):
            source = "the model's classes" if self.classes else root / "classes.txt"
            raise InputError(f"The files in {root} have the label {unknown[0]}, which is not among {source}. Add it.")
        if not 2 <= len(names) <= _MAX_POINT_CLASSES:
            raise InputError(
                f"The points in {root} have {len(names)} different labels, not 2 to {_MAX_POINT_CLASSES}. "
                "Name the field that holds them with data.label_field."
            )
        self.point_class_names = tuple(names)
        store.relabel = np.array([numbers.get(name, -1) for name in store.point_names], dtype=np.int16)

    def point_class_counts(self) -> list[int]:
        return self._store.count_point_labels(self._training, len(self.point_class_names))


def _read_file(
    path: Path,
    label_file: Path | None,
    preprocessing: Preprocessing,
    kept: int,
    has_color: bool,
    is_labelled: bool,
    field: str | None,
) -> list[Cloud]:
    scan = read_points(path)
    if scan.is_mesh and len(scan) < preprocessing.num_points:
        scan = read_points(path, preprocessing.num_points)
    points, names, labels = scan.as_array(has_color), None, None
    frame = preprocessing.frame(points, str(path))
    if is_labelled:
        values, labels = np.unique(point_labels(scan, field, label_file), return_inverse=True)
        if len(values) > _MAX_POINT_CLASSES:
            raise InputError(f"{path} has {len(values):,} different labels. Name their field with data.label_field.")
        names = list(map(str, values.tolist()))
    if preprocessing.block_size is not None:
        return [sorted_room(Cloud(frame.to_model(points).astype(np.float32), 0, labels, names))]
    rows = even_sample(points[:, :3], kept, frame.rotation) if len(points) > kept else slice(None)
    return [Cloud(frame.to_model(points[rows]), 0, None if labels is None else labels[rows], names)]
