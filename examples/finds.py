"""A new dataset: files in one folder, named like `bowl-trench2-017.ply`. One trench is held out for testing.

pointurrl-train --config-dir examples experiment=classify_modelnet40 encoder=tiny data=finds data.root=FOLDER
"""

from typing import Any

from pointurrl.data import ObjectDataModule, file_source


class Finds(ObjectDataModule):
    class_names = ("bottle", "bowl", "mug")
    layout_help = "Finds are named <class>-<trench>-<number>.ply"

    def __init__(self, test_trench: str = "trench2", **options: Any) -> None:
        super().__init__(**options)
        self.test_trench = test_trench

    def list_sources(self) -> dict[Any, list[Any]]:
        sources: dict[Any, list[Any]] = {"train": [], "test": []}
        for path in sorted(self.check_root().glob("*-*-*.ply")):
            name, trench, _ = path.stem.split("-", 2)
            if name not in self.class_names:
                raise self.explain_layout(f"{path} has none of the classes {', '.join(self.class_names)}.")
            # None reads any supported format. For another, give a function from a path to points (N, 3).
            source = file_source(path, None, self.class_names.index(name), self.preprocessing)
            sources["test" if trench == self.test_trench else "train"].append(source)
        return sources
