"""From files and arrays to an encoder's input, and to embeddings. Nothing here needs Lightning."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from itertools import islice
from typing import Any, Literal, get_args

import numpy as np
import torch
from torch import Tensor, nn

from pointurrl.errors import InputError, require_choice, require_positive
from pointurrl.models.inputs import Input, Inputs, NormalizedCloud, is_single, normalize_input
from pointurrl.nn import Encoder, Encoding
from pointurrl.ops.devices import has_native_bf16
from pointurrl.transforms import Frame, Preprocessing, UpAxis
from pointurrl.transforms.pose import check_same_poses

EmbedPrecision = Literal["auto", "32", "bf16"]


class EncoderUser(nn.Module):
    """What a module with an `encoder` and its `preprocessing` can do with files and arrays.

    Attributes:
        needs_its_poses: Whether inputs must be upright, or on their principal axes, as they were in training.
    """

    encoder: Encoder
    preprocessing: Preprocessing
    needs_its_poses = False

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Switch to evaluation mode without gradients, for the time being."""
        modes = {module: module.training for module in self.modules()}
        self.eval()
        try:
            with torch.no_grad():
                yield
        finally:
            for module, mode in modes.items():
                module.training = mode

    def preprocessing_for(self, up: UpAxis | None) -> Preprocessing:
        """Return this model's preprocessing, for inputs whose up axis is `up`."""
        if up and self.needs_its_poses:
            check_same_poses(up, self.preprocessing.up_axis, "The model was trained", "train")
        steps = self.preprocessing.with_channels(self.encoder.num_features)
        return replace(steps, up_axis=up) if up else steps

    @property
    def forward_preprocessing(self) -> Preprocessing:
        """The preprocessing of the points that `forward` takes."""
        return self.preprocessing

    def normalize(self, item: Input, up: UpAxis | None = None, name: str = "The input") -> NormalizedCloud:
        """Read and check one input. The verbs take the result in its place, so a caller can set bad ones aside."""
        cloud = normalize_input(item, self.preprocessing_for(up), name)
        self.check_input(cloud)
        return cloud

    def check_input(self, cloud: NormalizedCloud) -> None:
        """Refuse, or warn of, an input that this model cannot do justice to."""
        self.encoder.warn_if_too_few(len(cloud.points), cloud.name)

    def normalize_each(self, inputs: Inputs, up: UpAxis | None = None) -> Iterator[NormalizedCloud]:
        """Go through the inputs, reading each only when it is needed."""
        items: Any = [inputs] if is_single(inputs) else inputs
        for index, item in enumerate(items):
            yield item if isinstance(item, NormalizedCloud) else self.normalize(item, up, f"Input {index}")

    def make_batches(
        self, inputs: Inputs, up: UpAxis | None, batch_size: int, steps: Preprocessing | None = None
    ) -> Iterator[tuple[Tensor, list[Frame]]]:
        """Give preprocessed points (B, num_points, 3 + features) on the model's device, and their inputs' frames."""
        require_positive(batch_size=batch_size)
        steps, device = steps or self.preprocessing, next(self.parameters()).device
        # Each is reduced at once, so that a batch of large scans is never in memory.
        reduced = (
            (steps.select_candidates(one.points, one.frame), one.frame) for one in self.normalize_each(inputs, up)
        )
        while batch := list(islice(reduced, batch_size)):
            yield steps.sample([cloud for cloud, _ in batch], device), [frame for _, frame in batch]

    def map_batches(
        self, function: Callable[[Tensor], Tensor], inputs: Inputs, up: UpAxis | None = None, batch_size: int = 32
    ) -> Iterator[np.ndarray]:
        """Apply `function` in evaluation mode to each batch of preprocessed points."""
        for points, _ in self.make_batches(inputs, up, batch_size):
            with self.evaluating():  # Not round the yield: the caller's own code would run without gradients.
                result = function(points)
            yield result.float().cpu().numpy()

    def preprocess(self, inputs: Inputs, *, up: UpAxis | None = None) -> np.ndarray:
        """Give what the network takes for `inputs`, also in an ONNX export: float32 (B, N, 3 + features)."""
        steps = self.forward_preprocessing
        if steps.block_size is not None:
            raise InputError(
                "This model sees scenes in columns. Cut them with pointurrl.transforms.blocks, or predict."
            )
        nothing = torch.empty(0, steps.num_points, 3 + self.encoder.num_features)
        return torch.cat([nothing, *(points.cpu() for points, _ in self.make_batches(inputs, up, 32, steps))]).numpy()

    def embed(
        self, inputs: Inputs, *, up: UpAxis | None = None, batch_size: int = 32, precision: EmbedPrecision = "auto"
    ) -> np.ndarray:
        """Compute one vector for each cloud: float32 (B, 2D), the maximum and the mean of its patch tokens.

        Args:
            inputs: Files or clouds of any size, scale and offset. Non-finite and stray points are left out.
            up: The inputs' up axis; by default that of the training data.
            precision: "auto" is "bf16" for an encoder at least 256 wide on a CPU that computes in it, and else "32".
        """
        nothing = np.empty((0, 2 * self.encoder.width), np.float32)
        return np.concatenate([nothing, *self.embed_batches(inputs, up=up, batch_size=batch_size, precision=precision)])

    def embed_batches(
        self, inputs: Inputs, *, up: UpAxis | None = None, batch_size: int = 32, precision: EmbedPrecision = "auto"
    ) -> Iterator[np.ndarray]:
        """Compute what `embed` gives, a batch at a time."""
        require_choice("precision", precision, get_args(EmbedPrecision))

        def pool(points: Tensor) -> Tensor:
            pays_off = points.is_cpu and self.encoder.width >= 256 and has_native_bf16("cpu")
            is_bf16 = precision == "bf16" or (precision == "auto" and pays_off)
            with torch.autocast(points.device.type, torch.bfloat16) if is_bf16 else nullcontext():
                return self.encoder(points).pooled()

        return self.map_batches(pool, inputs, up, batch_size)


class Backbone(EncoderUser):
    """An encoder with its preprocessing, as a plain PyTorch module."""

    def __init__(self, encoder: Encoder, preprocessing: Preprocessing | None = None) -> None:
        super().__init__()
        self.encoder, self.preprocessing = encoder, preprocessing or Preprocessing()

    def forward(self, points: Tensor, mask: Tensor | None = None) -> Encoding:
        """Encode points that `preprocess` gave."""
        return self.encoder(points, mask)
