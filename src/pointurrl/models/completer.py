"""Completion of partial clouds: our extension of the paper, whose own decoder is told where the missing patches are."""

import math
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any, Literal, NamedTuple, cast

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pointurrl import ops
from pointurrl.errors import InputError, require, require_positive
from pointurrl.io.cloud import MAX_POINTS
from pointurrl.models.base import Batch, EncoderLike, PointModel
from pointurrl.models.inputs import Inputs, NormalizedCloud, is_single
from pointurrl.models.metrics import ClassMean, completion_scores
from pointurrl.models.results import CHAMFER, PERCENT, Completion, Example, Plot
from pointurrl.nn import Encoder, PatchDecoder
from pointurrl.nn.decoder import choose_depth
from pointurrl.nn.position import FourierPosition
from pointurrl.nn.proposer import PatchProposer
from pointurrl.transforms import DataDescription, Preprocessing, UpAxis
from pointurrl.transforms.density import upsample_points
from pointurrl.transforms.partial import TEST_DIFFICULTIES, TEST_VIEWPOINTS, order_by_distance, sample_partial_view
from pointurrl.transforms.preprocessing import sample_evenly
from pointurrl.transforms.traced import Prepared

MIN_POINTS = 32


class Missing(NamedTuple):
    """What the network expects to be missing, in the frame of the points that it was given."""

    points: Tensor
    """(B, M * K, 3)"""
    share: Tensor
    """(B,), of the whole surface"""
    centers: tuple[Tensor, Tensor]
    """The patches' rough and refined centres, each (B, M, 3)"""


class Completer(PointModel):
    """Predicts the part of an object that a cloud lacks, from that cloud alone. It trains on whole shapes.

    The network sees a quarter as many points as the training data's `num_points`, chosen by FPS, as in PoinTr.

    Args:
        decoder_depth: By default that of a pretrained decoder, or else a third of the encoder's and at least 2.
        num_queries: The patches that are predicted. Their points should be about as many as can be missing.
        least_missing, most_missing: Bounds of the share that a training cloud loses.
        scan_share: Of the training clouds, those that keep what one viewpoint sees. The others have a region cut away.
    """

    scores = {"chamfer_l2": CHAMFER, "chamfer_l1": CHAMFER, "f_score": PERCENT, "input_chamfer_l2": CHAMFER}  # noqa: RUF012
    benchmark = "complete_shapenet55"
    needs_its_poses = True
    takes_any_pose = False
    _settled = ("decoder_depth",)

    def __init__(
        self,
        encoder: EncoderLike = None,
        *,
        decoder_depth: int | None = None,
        num_queries: int = 24,
        least_missing: float = 0.25,
        most_missing: float = 0.75,
        scan_share: float = 0.25,
        optimizer: Literal["adamw", "muon"] = "muon",
        lr: float = 1e-3,
        weight_decay: float = 0.05,
        warmup_epochs: float = 1,
    ) -> None:
        super().__init__(encoder, lr, weight_decay, warmup_epochs, optimizer)
        encoder = self.encoder
        require_positive(num_queries=num_queries)
        require(0 < least_missing <= most_missing, "least_missing", least_missing, "above 0 and at most most_missing")
        require(most_missing < 1, "most_missing", most_missing, "below 1")
        require(0 <= scan_share <= 1, "scan_share", scan_share, "between 0 and 1")
        self.least_missing, self.most_missing, self.scan_share = least_missing, most_missing, scan_share
        self.num_queries = num_queries
        self.decoder_depth = choose_depth(encoder, decoder_depth)
        self.position = FourierPosition(encoder.decoder_width, gain=0.3)
        self.proposer = PatchProposer(encoder.decoder_width, self.decoder_depth, encoder.heads, num_queries)
        self.decoder = PatchDecoder.for_encoder(encoder, self.decoder_depth)
        self.to_shift = nn.Linear(encoder.decoder_width, 3)

    @classmethod
    def check_data(cls, data: DataDescription) -> None:
        # The missing part is predicted in coordinates, whatever the encoder.
        expected = "x, y or z in completion; data.augmentation=tumble teaches every pose"
        require(data.preprocessing.up_axis != "any", "data.up_axis", "any", expected)
        if not data.preprocessing.normalize:
            raise InputError(
                f"A {cls.__name__} needs whole objects on the unit sphere, which this dataset lacks. Change data=."
            )

    @classmethod
    def derive_arguments(cls, data: DataDescription, encoder: Encoder, pretrained: PointModel | None) -> dict[str, Any]:
        num_queries = math.ceil(0.75 * data.preprocessing.num_points / encoder.patch_size)
        return {"num_queries": num_queries, "decoder_depth": getattr(pretrained, "decoder_depth", None)}

    def load_pretrained(self, pretrained: PointModel) -> None:
        """Go on from a pretraining's decoder if it is as deep, or from all of another Completer."""
        if isinstance(pretrained, Completer):
            for name in ("num_queries", "decoder_depth"):
                if (theirs := getattr(pretrained, name)) != getattr(self, name):
                    raise InputError(f"The pretrained Completer has another {name}. Set model.{name}={theirs}")
            for name in ("position", "proposer", "to_shift"):
                self.get_submodule(name).load_state_dict(pretrained.get_submodule(name).state_dict())
        if getattr(pretrained, "decoder_depth", None) == self.decoder_depth:
            weights = cast(PatchDecoder, pretrained.decoder).state_dict()
            self.decoder.load_state_dict({name: tensor for name, tensor in weights.items() if name != "mask_token"})

    @property
    def forward_preprocessing(self) -> Preprocessing:
        count = max(self.preprocessing.num_points // 4, self.encoder.min_points)
        return replace(self.preprocessing, num_points=count, sampling="fps")

    def forward(self, points: Tensor) -> Missing:
        """Predict what partial clouds (B, P, 3 + features) lack. They are y up and evenly spread, at any scale."""
        points, features = points[..., :3], points[..., 3:]
        origin = points.mean(dim=1, keepdim=True)
        scale = (points - origin).square().sum(dim=2, keepdim=True).amax(dim=1, keepdim=True).sqrt().clamp_min(1e-6)
        patches = self.encoder.patchify(
            torch.cat([(points - origin) / scale, features], dim=2), random_start=self.training
        )
        proposal = self.proposer(self.decoder.take(self.encoder.encode_with(patches, self.position(patches.centers))))
        decoded = self.decoder.decode(proposal.seen, proposal.queries, proposal.centers)
        centers = proposal.centers + 0.1 * self.to_shift(decoded).float()
        predicted = (self.decoder.points_of(decoded) + centers[:, :, None]).flatten(1, 2)
        rough, refined = (origin + scale * some for some in (proposal.rough_centers, proposal.centers))
        return Missing(origin + scale * predicted, proposal.missing_share, (rough, refined))

    def compute_exported_outputs(self, *inputs: Tensor) -> dict[str, Tensor]:
        missing = self(*inputs)
        return {"missing_points": missing.points, "missing_share": missing.share}

    def compute_raw_outputs(self, prepared: Prepared, *others: Tensor) -> dict[str, Tensor]:
        outputs = super().compute_raw_outputs(prepared)
        return outputs | {"missing_points": prepared.to_input(outputs["missing_points"])}

    def _subsample(self, partial: Tensor) -> Tensor:
        count = self.forward_preprocessing.num_points
        if partial.shape[1] < count:
            return partial[:, torch.arange(count, device=partial.device) % partial.shape[1]]
        return ops.gather(partial, ops.farthest_point_sample(partial[..., :3], count))

    def training_step(self, batch: Batch, batch_index: int) -> Tensor:
        whole = batch["points"][..., :3]
        size = whole.shape[1]
        order, kept = sample_partial_view(whole, self.least_missing, self.most_missing, self.scan_share)
        # Clouds keep different numbers of points. Repeats fill them up, and FPS passes over those.
        slots = torch.arange(max(2, round(size * (1 - self.least_missing))), device=whole.device)
        missing = self(self._subsample(ops.gather(batch["points"], order.gather(1, slots % kept[:, None]))))
        slots = torch.arange(size // 2, device=whole.device)
        truth = ops.gather(whole, order.gather(1, kept[:, None] + slots * (size - kept[:, None]) // len(slots)))

        point_loss = _compute_loss(missing.points, truth)
        center_loss = sum(_compute_loss(centers, truth) for centers in missing.centers) / len(missing.centers)
        loss = point_loss + 0.5 * center_loss + 0.1 * F.l1_loss(missing.share, 1 - kept / size)
        return self.log_step(loss, point_loss=point_loss)

    def _predict(self, points: Tensor) -> Iterator[tuple[np.ndarray, float]]:
        """Give each cloud's missing points, in an order whose every beginning is spread evenly, and their share."""
        missing = self(points)
        spread = ops.gather(missing.points, ops.farthest_point_sample(missing.points, missing.points.shape[1]))
        return zip(spread.cpu().numpy(), missing.share.clamp(0.02, 0.95).tolist(), strict=True)

    def start_scoring(self) -> None:
        self._scored_classes = self.current_data.class_names if self.current_data else ()
        classes = max(1, len(self._scored_classes))
        self._scores = {
            (name, level): ClassMean(classes).to(self.device)
            for name in Completer.scores
            for level in TEST_DIFFICULTIES
        }

    def score_batch(self, batch: Batch, batch_index: int) -> None:
        """Score by PoinTr's protocol. Validation takes one of its eight viewpoints for each batch."""
        whole, size = batch["points"][..., :3], batch["points"].shape[1]
        labels = batch["labels"] if self._scored_classes else whole.new_zeros(len(whole), dtype=torch.long)
        for viewpoint in TEST_VIEWPOINTS if self.trainer.testing else [TEST_VIEWPOINTS[batch_index % 8]]:
            order = order_by_distance(whole, whole.new_tensor(viewpoint).expand(len(whole), 3))
            for level, share in TEST_DIFFICULTIES.items():
                inputs = self._subsample(ops.gather(batch["points"], order[:, : size - int(share * size)]))
                given = inputs[..., :3]
                clouds = [
                    np.concatenate([cloud, _fill_up(cloud, *prediction, size)])
                    for cloud, prediction in zip(given.cpu().numpy(), self._predict(inputs), strict=True)
                ]
                scores = completion_scores(whole.new_tensor(np.stack(clouds)), whole)
                for name, values in (scores | {"input_chamfer_l2": ops.chamfer_distance(given, whole)}).items():
                    self._scores[name, level].update(values, labels)

    def finish_scoring(self, split: str) -> None:
        for name in Completer.scores:
            levels = {level: self._scores[name, level].compute() for level in TEST_DIFFICULTIES}
            self.log(f"{split}/{name}", torch.stack([scores["class_mean"] for scores in levels.values()]).mean())
            if split == "test" and not name.startswith("input"):
                self.log_dict({f"test/{name}_{level}": scores["class_mean"] for level, scores in levels.items()})
                by_class = torch.stack([scores["per_class"].reshape(-1) for scores in levels.values()]).mean(dim=0)
                self.log_per_class(f"test/{name}", self._scored_classes, by_class)
        if split == "test":
            self.log("test/num_samples", levels["easy"]["count"] / len(TEST_VIEWPOINTS))

    def list_plots(self, examples: Sequence[Example]) -> list[Plot]:
        """Show each shape without the half that is nearest one of the test viewpoints."""
        wholes, halves = [], []
        for example, viewpoint in zip(examples, TEST_VIEWPOINTS, strict=False):
            whole = self.preprocessing.sample([example.cloud.points], torch.device("cpu"))
            kept = order_by_distance(whole[..., :3], torch.tensor([viewpoint]))[0, : whole.shape[1] // 2]
            wholes.append(whole[0, :, :3].numpy())
            halves.append(NormalizedCloud.from_model_frame(whole[0, kept].numpy()))
        results, names = self.completions(halves, len(wholes[0])), [one.name for one in examples]
        return [Plot("completion", "Completion", "completions_3d", (results, names[: len(results)], wholes))]

    def check_input(self, cloud: NormalizedCloud) -> None:
        """Refuse points that say too little about a shape."""
        candidates = self.forward_preprocessing.select_candidates(cloud.points[:, :3], cloud.frame)
        if (distinct := len(np.unique(candidates, axis=0))) < MIN_POINTS:
            raise InputError(
                f"{cloud.name} has only {distinct} different points. Completion needs {MIN_POINTS} or more."
            )
        longest, second, _ = np.linalg.svd(candidates - candidates.mean(axis=0), compute_uv=False)
        if second < 1e-3 * longest:
            raise InputError(f"{cloud.name} has all its points on one line. Completion needs a piece of surface.")

    def completions(
        self, inputs: Inputs, num_points: int | None = None, *, up: UpAxis | None = None, batch_size: int = 32
    ) -> list[Completion]:
        """Complete each input as `complete` does, but keep the given and the predicted points apart. Give a list."""
        require_positive(batch_size=batch_size)
        is_possible = num_points is None or (isinstance(num_points, int | np.integer) and 2 <= num_points <= MAX_POINTS)
        require(is_possible, "num_points", num_points, f"a whole number from 2 to {MAX_POINTS:,}")
        results, stream = [], self.normalize_each(inputs, up)
        while batch := list(islice(stream, batch_size)):
            points, _ = next(self.make_batches(batch, None, batch_size, self.forward_preprocessing))
            with self.evaluating():
                predictions = self._predict(points)
            for cloud, (missing, share) in zip(batch, predictions, strict=True):
                results.append(self._join(cloud, cloud.frame.to_input(missing), share, num_points))
        return results

    def _join(self, cloud: NormalizedCloud, missing: np.ndarray, share: float, total: int | None) -> Completion:
        """Make `total` points of an input and its `missing` part. Strays are kept, but no new point lies near them."""
        surface, num_strays = cloud.points[:, :3], len(cloud.strays)
        given = cloud.with_strays(surface, cloud.strays)
        total = total or num_strays + max(
            round(len(surface) / (1 - share)), len(surface) + 1, self.preprocessing.num_points
        )
        if total <= len(given):
            kept = min(max(1, round(total * (1 - share))), total - 1, len(surface))
            message = f"{cloud.name} has {len(given)} points, and only {kept} fit into a result of {total}."
            warnings.warn(f"{message} Ask for more to keep them all.", stacklevel=3)
            given = surface = surface[np.sort(sample_evenly(surface, kept))]
            num_strays = 0
        return Completion(given, _fill_up(surface, missing, share, total - num_strays))

    def complete(
        self, inputs: Inputs, num_points: int | None = None, *, up: UpAxis | None = None, batch_size: int = 32
    ) -> np.ndarray | list[np.ndarray]:
        """Give each input's own points followed by predicted ones: float64 (num_points, 3), in its frame and units.

        Args:
            num_points: By default as many as give the missing part the input's density. Unless they are more than the
                input's, that is thinned to make room.

        Returns:
            One array for a single cloud, and else a list of them.
        """
        results = [result.points for result in self.completions(inputs, num_points, up=up, batch_size=batch_size)]
        return results[0] if is_single(inputs) else results


def _compute_loss(predicted: Tensor, truth: Tensor) -> Tensor:
    """Add the mean distance to the nearest point, for sharp shapes, and its root mean square, for coverage."""
    forth, back = (offsets.norm(dim=2) for offsets in ops.nearest_offsets(predicted, truth))
    squares = forth.square().mean(dim=1) + back.square().mean(dim=1)
    return (forth.mean() + back.mean() + squares.sqrt().mean()) / 2


def _fill_up(given: np.ndarray, missing: np.ndarray, share: float, total: int) -> np.ndarray:
    """Make the points that bring `given` to `total`: a `share` in the `missing` part, and any rest among the given."""
    needed = total - len(given)
    count = min(needed, max(1, round(share * total)))
    more = upsample_points(missing, max(0, count - len(missing)))
    return np.concatenate([missing[:count], more, upsample_points(given, needed - count)])
