"""From files and arrays to an encoder's input, and to embeddings. Nothing here needs Lightning."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from itertools import islice, starmap
from typing import Any, Literal, get_args

import numpy as np
import torch
from torch import Tensor, nn

from pointurrl.errors import InputError, require, require_choice, require_positive
from pointurrl.models.inputs import Input, Inputs, NormalizedCloud, is_single, normalize_input
from pointurrl.models.size import SIZE_WIDTH, append_size
from pointurrl.nn import Encoder, Encoding
from pointurrl.ops.devices import has_native_bf16
from pointurrl.transforms import Frame, Preprocessing, UpAxis
from pointurrl.transforms.pose import Pose, check_same_poses

EmbedPrecision = Literal["auto", "32", "bf16"]


class EncoderUser(nn.Module):
    """What a module with an `encoder` and its `preprocessing` can do with files and arrays.

    Attributes:
        needs_its_poses: Whether inputs must share as much of their pose as they did in training.
    """

    encoder: Encoder
    needs_its_poses = False

    @property
    def preprocessing(self) -> Preprocessing:
        return self._preprocessing

    @preprocessing.setter
    def preprocessing(self, steps: Preprocessing) -> None:
        self._preprocessing = replace(steps, invariant=self.encoder.is_invariant)
        for module in self.modules():  # A momentum encoder too.
            if isinstance(module, Encoder):
                module.pose = steps.pose

    @contextmanager
    def evaluating(self, pose: Pose | None = None) -> Iterator[None]:
        """Switch to evaluation mode without gradients for the time being, and to inputs of another `pose`."""
        modes, usual = {module: module.training for module in self.modules()}, self.encoder.pose
        self.eval()
        self.encoder.pose = pose or self.preprocessing.pose
        try:
            with torch.no_grad():
                yield
        finally:
            self.encoder.pose = usual
            for module, mode in modes.items():
                module.training = mode

    def preprocessing_for(self, up: UpAxis | None, aligned: bool | None = None) -> Preprocessing:
        """Return this model's preprocessing, for inputs whose up axis is `up` and that may be `aligned`."""
        if self.needs_its_poses and self.preprocessing.invariant and self.preprocessing.up_axis == "any":
            up = None  # Whichever way is up, its answer is the same.
        if up and self.needs_its_poses:
            check_same_poses(up, self.preprocessing.up_axis, "The model was trained", "train")
        steps = self.preprocessing.with_channels(self.encoder.num_features)
        if aligned is None:
            aligned = steps.aligned and up != "any"
        elif aligned != steps.aligned and steps.invariant and self.needs_its_poses:
            raise InputError(
                f"The model was trained with data.aligned={str(steps.aligned).lower()}. Leave aligned out."
            )
        return replace(steps, up_axis=up or steps.up_axis, aligned=aligned)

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
        pose = self.preprocessing_for(up).pose
        for points, _ in self.make_batches(inputs, up, batch_size):
            with self.evaluating(pose):  # Not round the yield: the caller's own code would run without gradients.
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
        self,
        inputs: Inputs,
        *,
        up: UpAxis | None = None,
        aligned: bool | None = None,
        size: bool = False,
        batch_size: int = 32,
        precision: EmbedPrecision = "auto",
    ) -> np.ndarray:
        """Compute one vector for each cloud: float32 (B, 2D), the maximum and the mean of its patch tokens.

        Args:
            inputs: Files or clouds of any size, scale and offset. Non-finite and stray points are left out.
            up, aligned: The inputs' up axis, and whether they face the same way. By default as in the training data.
            size: Append values for each object's real size, so that a cosine compares sizes as well as shapes.
            precision: "auto" is "bf16" for a wide encoder on a CPU that computes in it, and else "32".
        """
        nothing = np.empty((0, 2 * self.encoder.width + size * SIZE_WIDTH), np.float32)
        batches = self.embed_batches(
            inputs, up=up, aligned=aligned, size=size, batch_size=batch_size, precision=precision
        )
        return np.concatenate([nothing, *batches])

    def embed_batches(
        self,
        inputs: Inputs,
        *,
        up: UpAxis | None = None,
        aligned: bool | None = None,
        size: bool = False,
        batch_size: int = 32,
        precision: EmbedPrecision = "auto",
    ) -> Iterator[np.ndarray]:
        """Compute what `embed` gives, a batch at a time."""
        require_choice("precision", precision, get_args(EmbedPrecision))
        pose = self.preprocessing_for(up, aligned).pose
        require(
            self.preprocessing.normalize or not size, "size", size, "left out for a model that keeps its inputs' scale"
        )

        def pool(points: Tensor, frames: list[Frame]) -> np.ndarray:
            pays_off = points.is_cpu and self.encoder.decoder_width >= 256 and has_native_bf16("cpu")
            is_bf16 = precision == "bf16" or (precision == "auto" and pays_off)
            with (
                self.evaluating(pose),
                torch.autocast(points.device.type, torch.bfloat16) if is_bf16 else nullcontext(),
            ):
                vectors = self.encoder(points).pooled().float().cpu().numpy()
            return append_size(vectors, np.array([frame.scale for frame in frames])) if size else vectors

        return starmap(pool, self.make_batches(inputs, up, batch_size))

    def embed_points(
        self, inputs: Inputs, *, up: UpAxis | None = None, aligned: bool | None = None
    ) -> np.ndarray | list[np.ndarray]:
        """Compute a vector for every point. The arguments are `embed`'s.

        Returns:
            float32 (N, D) for a single cloud, and else a list of those. A point that is not finite gets NaN.
        """
        pose, results = self.preprocessing_for(up, aligned).pose, []
        for cloud in self.normalize_each(inputs, up):
            sample, _ = next(self.make_batches(cloud, None, 1))
            points = torch.from_numpy(cloud.in_model_frame()[None]).to(sample.device)
            with self.evaluating(pose):
                vectors = self.encoder.encode_points(points, sample=sample)[0].float().cpu().numpy()
            results.append(cloud.extend_to_input(vectors, np.nan))
        return results[0] if is_single(inputs) else results


class Backbone(EncoderUser):
    """An encoder with its preprocessing, as a plain PyTorch module."""

    def __init__(self, encoder: Encoder, preprocessing: Preprocessing | None = None) -> None:
        super().__init__()
        self.encoder, self.preprocessing = encoder, preprocessing or Preprocessing()

    def forward(self, points: Tensor, mask: Tensor | None = None) -> Encoding:
        """Encode points that `preprocess` gave."""
        return self.encoder(points, mask)
