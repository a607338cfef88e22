"""Generated shapes as a dataset: no download and no terms of use."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from pointurrl.data import shapes, surfaces
from pointurrl.data.base import Split
from pointurrl.data.cache import Cloud, Source
from pointurrl.data.objects import ObjectDataModule
from pointurrl.data.sources import as_cloud
from pointurrl.errors import require, require_positive
from pointurrl.transforms import Preprocessing

_SHAPES_PER_SOURCE = 256


class SyntheticDataModule(ObjectDataModule):
    """Objects of 16 classes, with part labels. The shapes are the same for every seed, and are generated once.

    Args:
        num_train, num_test: The number of shapes in each split.
    """

    class_names = shapes.CLASS_NAMES
    part_names = shapes.PART_NAMES

    def __init__(self, num_train: int = 8192, num_test: int = 1024, **options: Any) -> None:
        super().__init__(**options)
        require_positive(num_train=num_train, num_test=num_test)
        require(
            self.root is None, "root", str(self.root), "left out for generated shapes (choose a dataset with data=)"
        )
        self.sizes: dict[Split, int] = {"train": num_train, "test": num_test}

    def _cache_settings(self) -> dict[str, Any]:
        return super()._cache_settings() | {
            "generator": shapes.__file__,
            "sizes": self.sizes,
            "num_points": self.preprocessing.num_points,
        }

    def _sources(self) -> dict[Split, list[Source]]:
        generator_code = [Path(shapes.__file__), Path(surfaces.__file__)]
        return {
            split: [
                Source(
                    generator_code,
                    partial(_generate, stream, range(size)[first:][:_SHAPES_PER_SOURCE], self.preprocessing),
                )
                for first in range(0, size, _SHAPES_PER_SOURCE)
            ]
            for stream, (split, size) in enumerate(self.sizes.items())
        }


def _generate(stream: int, indices: range, preprocessing: Preprocessing) -> Iterator[Cloud]:
    for index in indices:
        label = index % len(shapes.CLASS_NAMES)
        # Twice the points that a step takes, so that each epoch sees another sample of the surface.
        rng = np.random.default_rng([stream, index])
        points, parts = shapes.generate_shape(label, 2 * preprocessing.num_points, rng)
        yield as_cloud(points, label, preprocessing, f"Generated shape {index}", parts)
