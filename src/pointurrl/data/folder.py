"""A folder of the user's own files as a dataset."""

import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, cast

import numpy as np

from pointurrl.data.base import Split
from pointurrl.data.cache import Cloud, CloudStore, Source, cached
from pointurrl.data.folder_files import FileReader, name_point_classes
from pointurrl.data.folder_layout import Entry, list_files, parse_layout
from pointurrl.data.folder_split import SPLITS, SavedSplit, assign_splits, list_folds, read_split
from pointurrl.data.folder_table import read_labels
from pointurrl.data.objects import ObjectDataModule, Objects
from pointurrl.data.rooms import make_room_splits
from pointurrl.data.sources import mesh_points
from pointurrl.errors import InputError, require
from pointurrl.io import PassedOver
from pointurrl.io.columns import Columns
from pointurrl.io.features import SIZE
from pointurrl.io.labels import find_label_file
from pointurrl.io.las import LAS_SUFFIXES, read_las_units
from pointurrl.io.points import check_takes_columns, list_parts
from pointurrl.io.results import is_result
from pointurrl.io.text import printable
from pointurrl.transforms import Preprocessing, UpAxis

# Of an object whose points have labels, this many are kept and scored.
_LABELLED_POINTS = 2**16
_RESULT, _UNLABELLED = "that pointurrl predicted", "without a label"
_VAL_FRACTION, _FEWEST_TO_VALIDATE = 0.15, 30


class FolderDataModule(ObjectDataModule):
    """Files of any readable format and size, in `<class>/`, `<class>/<split>/`, `<split>/<class>/` or any other tree.

    Args:
        test_fraction: Of each class, held out where there is no test folder. It is the same for every seed.
        split: An earlier run's split.json, or its content, to use in place of a new split.
        classes: Those of a trained model, in place of the ones that the files have.
        up_axis: As in `ObjectDataModule`, but for scenes "auto" is z.
        block_size: Makes the files scenes, which keep their scale and are seen in columns this wide.
        columns: Those of x, y, z and any labels in the tables among the files: numbers from 1, or names.
        label_field: The field, or a column's number, that holds the points' labels. By default a side file, or a field
            such as "label".
        ignore_labels: Labels that mean no label. So does the class 0 of LAS files, unless this is an empty list.
        label_map: The label that takes the place of each of these, to merge classes.
        balance: An epoch repeats each file (largest class / its class) to this power times. None is 0.5 for "classes".
        table: A CSV or XLSX file with a row for each file. Its labels take the place of the folders' names.
        target: The table's column with the classes or numbers to predict.
        group: Its column whose equal values, such as a patient's name, keep files on one side of a split.
        fold: Its column with the folds of a cross-validation.
        test_fold, num_folds: The fold to test, from 0; and how many to draw, unless `fold` names them.
        val_fraction: None holds out 15% of at least 30 training objects, where the task needs their classes or numbers.
        skip_unreadable: Go on without the files that cannot be read. Either way, they are all listed first.
        options: Those of `ObjectDataModule`. The `labels` "classes" are the folders' names, and "auto" takes those
            where all files have one.

    Attributes:
        split: After `setup`, the names of each split's files.
    """

    available_features = None
    is_aligned = False
    fold_names: Sequence[str] = ()
    layout_help = """\
Any tree of point or mesh files will do for pretraining. For classes, use one of these:
  <root>/<class>/scan.ply
  <root>/<class>/{train,test}/scan.ply
  <root>/{train,test}/<class>/scan.ply"""

    def __init__(
        self,
        root: str | Path | None = None,
        *,
        test_fraction: float = 0.2,
        split: str | Path | SavedSplit | None = None,
        classes: Sequence[str] | None = None,
        up_axis: UpAxis | Literal["auto"] | None = "auto",
        block_size: float | None = None,
        columns: Columns | None = None,
        label_field: str | int | None = None,
        ignore_labels: Sequence[str | int] | None = None,
        label_map: Mapping[Any, Any] | None = None,
        balance: float | None = 0.0,
        table: str | Path | None = None,
        target: str | int | None = None,
        group: str | int | None = None,
        fold: str | int | None = None,
        test_fold: int | None = None,
        num_folds: int | None = None,
        val_fraction: float | None = 0.0,
        skip_unreadable: bool = False,
        **options: Any,
    ) -> None:
        self.guesses_objects = block_size is None and up_axis in ("auto", None)
        up_axis = "z" if block_size is not None and up_axis in ("auto", None) else up_axis
        super().__init__(root, up_axis=up_axis, val_fraction=val_fraction or 0.0, **{"batch_size": 16, **options})
        labels = self.labels
        require(0 < test_fraction < 1, "test_fraction", test_fraction, "above 0 and below 1")
        balance = 0.5 * (labels == "classes") if balance is None else balance
        require(0 <= balance <= 1, "balance", balance, "between 0 and 1")
        require(
            block_size is None or labels in ("auto", "points"),
            "block_size",
            block_size,
            "null for labels of whole objects",
        )
        given, is_scene = self.preprocessing, block_size is not None
        require(not (is_scene and self.labels_per_class), "labels_per_class", self.labels_per_class, "null for scenes")
        require(
            not (is_scene and SIZE in self.features.names), "size", True, "false for scenes, which keep their scale"
        )
        scene: dict[str, Any] = {"normalize": False, "sampling": "random"} if is_scene else {}
        self.preprocessing = replace(given, block_size=block_size, columns=columns, **scene)
        self.label_field = f"column{label_field}" if isinstance(label_field, int) else label_field
        self.ignore_labels = (
            None if ignore_labels is None else [str(label).removesuffix(".0") for label in ignore_labels]
        )
        is_map = label_map is None or isinstance(label_map, Mapping)
        require(is_map, "label_map", label_map, "pairs of labels, such as {3:5,4:5}")
        self.label_map = {str(old): str(new) for old, new in (label_map or {}).items()}
        self.test_fraction, self.balance, self.classes = test_fraction, balance, classes
        self.skip_unreadable, self.chooses_validation = skip_unreadable, val_fraction is None
        self.table = None if table is None else Path(table).expanduser()
        self.table_columns = {
            key: None if name is None else str(name)
            for key, name in {"target": target, "group": group, "fold": fold}.items()
        }
        for key, name in self.table_columns.items():
            require(table is not None or name is None, key, name, "a column of data.table, which is not set")
        require(table is not None or labels != "targets", "table", None, "a table with each file's number")
        require(target is None or labels != "points", "target", target, "left out in segmentation")
        self.test_fold, self.num_folds = test_fold, num_folds
        self.split = read_split(Path(split).expanduser()) if isinstance(split, str | Path) else split

    def check_labels(self) -> None:
        """Refuse nothing yet: a folder's labels are known only once its files are read."""

    def continue_from(self, preprocessing: Preprocessing, class_names: Sequence[str], split: SavedSplit | None) -> None:
        super().continue_from(preprocessing, class_names, split)
        self.preprocessing = replace(self.preprocessing, unit=preprocessing.unit)
        self.split, self.classes = split or self.split, None if self.labels in ("auto", "targets") else class_names

    def name_test_cloud(self, position: int, cloud: Cloud) -> str:
        assert self.split is not None
        return printable(self.split["test"][position])

    def list_unscored_files(self) -> list[Path]:
        return [self.check_root() / name for part in ("train", "val") for name in (self.split or {}).get(part, ())]

    def list_unused_settings(self) -> dict[str, str]:
        unused = dict(self._unused_fractions)
        if self.labels != "points":
            unused |= dict.fromkeys(
                ("label_field", "ignore_labels", "label_map"), "only segmentation reads the labels of points"
            )
        if not self.class_names:
            unused["balance"] = "it repeats the files of small classes, and these files have no classes"
        if self.preprocessing.block_size is not None:
            unused |= dict.fromkeys(("sampling", "normalize", "on_device"), "scenes are seen in columns, as they are")
        return unused

    def make_splits(self) -> dict[Split, Any]:
        root = self.check_root()
        entries = self._list_entries(root)
        if (
            self.labels == "classes"
            and self.table is None
            and (loose := [entry.name for entry in entries if entry.class_name is None])
        ):
            raise self.explain_layout(f"{root / loose[0]} is not in the folder of a class. Move it into one.")
        store, entries = self._read(root, entries)
        if self.labels == "points":
            self.point_class_names, numbers = name_point_classes(
                root, store.point_names, self.classes, self.ignore_labels or (), self.label_map
            )
            store.relabel = np.array(numbers, dtype=np.int16)
        needs_label = self.table is not None and self.labels in ("classes", "targets")
        has_label = np.array([not needs_label or (entry.class_name, entry.target) != (None, None) for entry in entries])
        self.unlabelled = {printable(entries[at].name): store.points(at) for at in np.flatnonzero(~has_label).tolist()}
        if self.labels == "points" and self.preprocessing.voxel_size:  # Or the test split could be an unlabelled tile.
            has_label = np.array([np.max(cast(np.ndarray, store.point_labels(at))) >= 0 for at in range(len(entries))])
        self.passed_over.files |= {root / entries[at].name: _UNLABELLED for at in np.flatnonzero(~has_label).tolist()}
        rows, labels = np.flatnonzero(has_label), np.zeros(len(entries), np.int64)
        labelled = [entries[at] for at in rows.tolist()]
        labels[rows] = self._name_classes(root, labelled)
        divided = self._divide(root, labelled, [store.digests[at] for at in rows.tolist()])
        positions = {split: rows[some] for split, some in divided.items()}
        self.test_groups = [entries[at].subject or f"/{entries[at].stem}" for at in positions["test"].tolist()]
        positions["train"] = positions["train"][self._choose_labelled(labels[positions["train"]])]
        train = positions["train"]
        if self.preprocessing.block_size is not None:
            return self.make_scene_splits(store, positions)
        whole = Objects(store, self.preprocessing, self.score_all_points)
        whole.labels = labels
        if self.labels == "targets":
            whole.targets = np.array([[entry.target or 0.0] for entry in entries])
        splits: dict[Split, Any] = {split: whole.subset(some) for split, some in positions.items() if len(some)}
        counts = np.bincount(labels[train])[labels[train]]
        repeats = ((counts.max(initial=1) / counts) ** self.balance).round().astype(int)
        return splits | {"train": whole.subset(train.repeat(repeats), self.seed)}

    def measure_scenes(self, paths: Sequence[Path]) -> None:
        """Settle those steps of the preprocessing that follow from the files."""
        self.preprocessing = replace(self.preprocessing, unit=self.preprocessing.unit or _find_unit(paths))

    def make_scene_splits(self, store: CloudStore, scenes: Mapping[Split, np.ndarray]) -> dict[Split, Any]:
        return make_room_splits(store, scenes, self.preprocessing, self.seed, self.labels == "points")

    def _list_entries(self, root: Path) -> list[Entry]:
        entries = parse_layout(self._list_files(root))
        if self.table is None:
            return entries
        needs_target = self.labels in ("classes", "targets")
        entries, target = read_labels(
            self.table, root, entries, self.table_columns, self.labels == "targets", needs_target
        )
        self.target_names = (target,) if self.labels == "targets" else ()
        self.fold_names = list_folds(entries)
        return entries

    def _list_files(self, root: Path) -> list[Path]:
        """List the files without our own results, unless there are no others or the user has named a field."""
        files = list_files(root, self.passed_over)
        if self.table is not None:
            table = self.table.resolve()
            files = [path for path in files if path.name != table.name or (root / path).resolve() != table]
            self.passed_over.files.pop(table, None)
            if not files:
                raise self.explain_layout(f"{root} holds no point files.")
        check_takes_columns(files, self.preprocessing.columns)
        results = {path for path in files if is_result(root / path)} if self.label_field is None else set()
        if len(results) == len(files):
            return files
        self.passed_over.files |= {root / path: _RESULT for path in results}
        return [path for path in files if path not in results]

    def _read(self, root: Path, entries: list[Entry]) -> tuple[CloudStore, list[Entry]]:
        """Give the clouds of the files that can be read, and those files."""
        paths, is_labelled = [root / entry.name for entry in entries], self.labels == "points"
        if self.preprocessing.block_size is not None:
            self.measure_scenes(paths)
        reader = FileReader(
            self.preprocessing,
            max(mesh_points(self.preprocessing), _LABELLED_POINTS * is_labelled),
            is_labelled,
            self.label_field,
            may_be_tile=is_labelled and self.guesses_objects,
            keep_class_zero=self.ignore_labels == [] or "0" in (self.classes or ()),
        )
        sides = [find_label_file(path) if is_labelled and self.label_field is None else None for path in paths]
        sources = [
            Source([*list_parts(path), *filter(None, [side])], partial(reader, path, side))
            for path, side in zip(paths, sides, strict=True)
        ]
        settings: dict[str, Any] = asdict(reader) | {"root": root}
        settings["preprocessing"] |= {"num_points": mesh_points(self.preprocessing), "sampling": None, "aligned": None}
        store = cached("Folder", settings, sources, partial(self._report, len(entries)))
        for used in [*sides, *[root / "classes.txt"] * is_labelled]:
            self.passed_over.files.pop(used or root, None)
        self.passed_over.files |= {paths[position]: "that cannot be used" for position in store.problems}
        return store, [entry for position, entry in enumerate(entries) if position not in store.problems]

    def _divide(self, root: Path, entries: list[Entry], digests: Sequence[str]) -> dict[Split, np.ndarray]:
        """Give the positions of each split's files, and set `split` and `trained_on`."""
        saved, fractions = self.split, {"test": self.test_fraction, "val": self.val_fraction}
        fold = None if self.test_fold is None else (self.test_fold, self.num_folds)
        if self.chooses_validation and self.labels in ("classes", "targets") and len(entries) >= _FEWEST_TO_VALIDATE:
            fractions["val"] = _VAL_FRACTION
        self._unused_fractions = {
            f"{split}_fraction": "the saved split decides" if saved else f"{root} has {split} folders"
            for split in fractions
            if saved or any(entry.split == split for entry in entries)
        }
        self._unused_fractions |= {"test_fraction": "each fold is tested in turn"} if fold else {}
        splits = assign_splits(root, entries, digests, fractions, saved, self.seen, fold)  # type: ignore[arg-type]
        if self.label_field is not None:  # A result beside its own input is still a prediction.
            is_ours = [is_result(root / entry.name) for entry in entries]
            originals = {digest.split("-")[1] for digest, ours in zip(digests, is_ours, strict=True) if not ours}
            for at in np.flatnonzero(is_ours).tolist():
                splits[at] = _RESULT if digests[at].split("-")[1] in originals else splits[at]
            if used := sum(ours and split in SPLITS for ours, split in zip(is_ours, splits, strict=True)):
                warnings.warn(
                    f"{used} files in {root} hold predictions of pointurrl, and are used as data.", stacklevel=2
                )
        left_out = {root / entry.name: why for entry, why in zip(entries, splits, strict=True) if why not in SPLITS}
        self.passed_over.files |= left_out
        if left_out:
            warnings.warn(f"Some files in {root} are in no split. {PassedOver(left_out)}", stacklevel=2)
        positions = {split: np.flatnonzero(np.equal(splits, split)) for split in SPLITS}
        needed = ["test"] if saved else ["test", "train", *["val"] * bool(self.val_fraction and self.seen)]
        for split in (split for split in needed if split not in splits):  # Scoring needs no training files.
            if split != "train" and (self.seen or left_out):
                raise InputError(
                    f"{root} has no file for the {split} split: the model was trained on each, or on a copy of it. "
                    "Add files that it has not met, or start from another model."
                )
            raise self.explain_layout(f"{root} has too few files to fill the {split} split. Add some.")
        self.split = {split: [entries[at].name for at in some.tolist()] for split, some in positions.items()}
        self.split["digests"] = {entry.name: digest for entry, digest in zip(entries, digests, strict=True)}
        self.trained_on = {digests[at]: False for at in positions["val"].tolist()}
        self.trained_on |= {digests[at]: self.labels != "auto" for at in positions["train"].tolist()}
        return positions

    def _report(self, total: int, problems: Sequence[str]) -> None:
        listing = f"{len(problems)} of {total} files cannot be used:\n" + "\n".join(f"  {line}" for line in problems)
        if not self.skip_unreadable or len(problems) == total:
            raise InputError(f"{listing}\nMend or remove them, or go on without them with data.skip_unreadable=true.")
        warnings.warn(listing, stacklevel=2)

    def _name_classes(self, root: Path, entries: list[Entry]) -> np.ndarray:
        """Set `class_names`, and give each file's label: 0 where there are no classes."""
        spellings = {name.casefold(): name for name in self.classes or ()} if self.table else {}
        groups = [spellings.get((entry.class_name or "").casefold(), entry.class_name or "") for entry in entries]
        names = list(self.classes or ()) or sorted(set(groups))
        has_classes = len(names) > 1 and set(groups) <= set(names) - {""} and not self.preprocessing.block_size
        if self.table and self.labels == "classes" and not self.classes and len(names) > max(20, len(groups) / 2):
            raise InputError(
                f"data.target has {len(names)} different values for {len(groups)} files, too many for classes. "
                "Choose another column, or for numbers experiment=regress_folder."
            )
        if self.labels == "classes" and not has_classes:
            if unknown := sorted(set(groups) - set(names)):
                raise InputError(f"{root} has the class {unknown[0]}, which the model lacks. Remove it, or train anew.")
            if self.table is not None:
                raise InputError(f"{self.table} gives the files only the class {names[0]}. Label some of another.")
            raise self.explain_layout(f"{root} has only the class {names[0]}. Give the folder above two or more.")
        if self.labels in ("points", "targets") or not has_classes:
            return np.zeros(len(entries), dtype=np.int64)
        self.class_names, numbers = tuple(names), {name: label for label, name in enumerate(names)}
        return np.array([numbers[group] for group in groups])


def _find_unit(paths: Sequence[Path]) -> float | None:
    """Find the unit, in metres, of the first LAS file that declares one."""
    for path in (path for path in paths if path.suffix.lower() in LAS_SUFFIXES):
        with suppress(InputError):  # It is reported with the other files that cannot be read.
            if units := read_las_units(path):
                return units[0]
    return None
