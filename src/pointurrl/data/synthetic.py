"""Generated shapes as datasets: no download and no terms of use."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from pointurrl.data import assemblies, machines, organisms, shapes, surfaces
from pointurrl.data.base import Split
from pointurrl.data.cache import Cloud, Source
from pointurrl.data.objects import ObjectDataModule
from pointurrl.data.sources import as_cloud
from pointurrl.errors import require, require_positive
from pointurrl.transforms import Preprocessing

_SHAPES_PER_SOURCE = 256
_ORGANISMS = (
    organisms.generate_creature,
    organisms.generate_tubes,
    organisms.generate_lump,
    organisms.generate_tubes,
    organisms.generate_plant,
)
_Shape = tuple[np.ndarray, int, np.ndarray | None]
"""Points (N, 3), the class, and any parts (N,)"""


class SyntheticDataModule(ObjectDataModule):
    """Objects of 16 classes, with part labels. The shapes are the same for every seed, and are generated once.

    Args:
        num_train, num_test: The number of shapes in each split.
        any_pose: Give each shape its own rotation. Otherwise they stand upright.
    """

    class_names: Sequence[str] = shapes.CLASS_NAMES
    part_names: Mapping[str, Sequence[str]] = shapes.PART_NAMES

    def __init__(self, num_train: int = 8192, num_test: int = 1024, any_pose: bool = False, **options: Any) -> None:
        super().__init__(**options)
        require_positive(num_train=num_train, num_test=num_test)
        require(
            self.root is None, "root", str(self.root), "left out for generated shapes (choose a dataset with data=)"
        )
        self.sizes: dict[Split, int] = {"train": num_train, "test": num_test}
        self.any_pose = any_pose

    @staticmethod
    def _shape(index: int, num_points: int, rng: np.random.Generator) -> _Shape:
        label = index % len(shapes.CLASS_NAMES)
        points, parts = shapes.generate_shape(label, num_points, rng)
        return points, label, parts

    def list_cache_settings(self) -> dict[str, Any]:
        return super().list_cache_settings() | {
            "generator": shapes.__file__,
            "sizes": self.sizes,
            "any_pose": self.any_pose,
            "num_points": self.preprocessing.num_points,
        }

    def list_sources(self) -> dict[Split, list[Source]]:
        generator_code = [Path(str(module.__file__)) for module in (assemblies, machines, organisms, shapes, surfaces)]
        generate = partial(_generate, self._shape, self.preprocessing, self.any_pose)
        return {
            split: [
                Source(generator_code, partial(generate, stream, range(size)[first:][:_SHAPES_PER_SOURCE]))
                for first in range(0, size, _SHAPES_PER_SOURCE)
            ]
            for stream, (split, size) in enumerate(self.sizes.items())
        }


class AssortedDataModule(SyntheticDataModule):
    """Generated objects of every kind, upright, along the axes and without labels.

    A quarter each are objects of the 16 classes, random assemblies, built things and grown things.
    """

    class_names = ()
    part_names: Mapping[str, Sequence[str]] = {}

    @staticmethod
    def _shape(index: int, num_points: int, rng: np.random.Generator) -> _Shape:
        if index % 4 == 0:
            points = shapes.generate_shape(index // 4 % len(shapes.CLASS_NAMES), num_points, rng, aligned=True)[0]
        elif index % 4 == 3:  # They lose the points that lie inside them.
            points = _ORGANISMS[index // 4 % len(_ORGANISMS)](2 * num_points, rng)
        else:
            points = (assemblies.generate_assembly, machines.generate_machine)[index % 4 - 1](num_points, rng)
        return rng.permutation(points)[:num_points], 0, None


def _generate(
    shape: Callable[..., _Shape], preprocessing: Preprocessing, any_pose: bool, stream: int, indices: range
) -> Iterator[Cloud]:
    for index in indices:
        # Twice the points that a step takes, so that each epoch sees another sample of the surface.
        points, label, parts = shape(index, 2 * preprocessing.num_points, rng := np.random.default_rng([stream, index]))
        if any_pose:
            points = Rotation.from_quat(rng.normal(size=4)).apply(points)
        yield as_cloud(points, label, preprocessing, f"Generated shape {index}", parts)
