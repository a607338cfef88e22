"""What a dataset tells a model about itself."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from pointurrl.transforms.preprocessing import Preprocessing


@dataclass(frozen=True)
class DataDescription:
    """All that a task needs to know to be built for a dataset. What the data lacks is empty."""

    preprocessing: Preprocessing
    """With the input channels, as its `features`"""
    class_names: Sequence[str] = ()
    """Of a batch's `labels`"""
    point_class_names: Sequence[str] = ()
    """Of a batch's `point_labels`"""
    point_class_counts: Sequence[int] = ()
    """The training points of each of those"""
    part_names: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """For each class, the parts that its objects have"""
    target_names: Sequence[str] = ()
    """Of the columns of a batch's `targets`"""
    trained_on: Mapping[str, bool] = field(default_factory=dict)
    """Digests of the training and validation files or rooms, each with whether its labels are trained on"""
    target_means: Sequence[float] = ()
    target_spreads: Sequence[float] = ()
    """The training targets' means and standard deviations"""
