"""The back end of a model that is being exported. FPS is one operator there, and not thousands of unrolled steps."""

import torch
from torch import Tensor

from pointurrl.ops import builtin

nearest_indices, mutual_nearest = builtin.nearest_indices, builtin.mutual_nearest
farthest_indices = torch.library.custom_op("pointurrl::farthest_indices", builtin.farthest_indices, mutates_args=())


@farthest_indices.register_fake
def _give_shape(points: Tensor, count: int, start: Tensor) -> Tensor:
    return start.new_empty(start.shape[0], count)
