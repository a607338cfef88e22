"""Completion of partial clouds: our extension of the paper, whose own decoder is told where the missing patches are."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pointurrl import ops
from pointurrl.errors import InputError, require, require_positive
from pointurrl.io.cloud import MAX_POINTS
from pointurrl.models.base import Batch, PointModel
from pointurrl.models.inputs import Inputs, Placed, is_single
from pointurrl.models.marked import MarkedCloud
from pointurrl.models.metrics import ClassMean, completion_scores
from pointurrl.nn import PatchDecoder, PointEncoder
from pointurrl.nn.decoder import default_depth
from pointurrl.nn.position import FourierPosition
from pointurrl.nn.proposer import PatchProposer
from pointurrl.transforms import Preprocessing, UpAxis
from pointurrl.transforms.density import points_between
from pointurrl.transforms.partial import TEST_DIFFICULTIES, TEST_VIEWPOINTS, crop_order, random_partial
from pointurrl.transforms.preprocessing import even_sample

MIN_POINTS = 32
_SCORES = ("chamfer_l2", "chamfer_l1", "f_score", "input_chamfer_l2")


@dataclass(frozen=True)
class Completion(MarkedCloud):
    """One completed cloud, as float64 in the input's own frame."""

    given: np.ndarray
    """(n, 3): points of the input, unchanged and in their order"""
    predicted: np.ndarray
    """(m, 3)"""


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
        decoder: A pretrained one to start from. It is copied, and decides `decoder_depth`.
        num_queries: The patches that are predicted. Their points should be about as many as can be missing.
        least_missing, most_missing: Bounds of the share that a training cloud loses.
        scan_share: Of the training clouds, those that keep what one viewpoint sees. The others have a region cut away.
    """

    headline = ("chamfer_l2", "min")
    needs_its_poses = True

    def __init__(
        self,
        encoder: PointEncoder | dict[str, Any] | None = None,
        decoder: PatchDecoder | None = None,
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
        decoder_depth = default_depth(encoder) if decoder_depth is None else decoder_depth
        decoder_depth = decoder_depth if decoder is None else len(decoder.transformer.blocks)
        require_positive(decoder_depth=decoder_depth, num_queries=num_queries)
        require(0 < least_missing <= most_missing, "least_missing", least_missing, "above 0 and at most most_missing")
        require(most_missing < 1, "most_missing", most_missing, "below 1")
        require(0 <= scan_share <= 1, "scan_share", scan_share, "between 0 and 1")
        if encoder.num_features:
            raise InputError("A Completer takes no colours. Set data.color=false, and use an encoder without them.")
        self.least_missing, self.most_missing, self.scan_share = least_missing, most_missing, scan_share
        self.position = FourierPosition(encoder.width, gain=0.3)
        self.proposer = PatchProposer(encoder.width, decoder_depth, encoder.heads, num_queries)
        self.decoder = PatchDecoder.matching(encoder, decoder_depth)
        self.to_shift = nn.Linear(encoder.width, 3)
        if decoder is not None:
            self.decoder.load_state_dict({k: v for k, v in decoder.state_dict().items() if k != "mask_token"})
        self._remember(
            decoder_depth=decoder_depth,
            num_queries=num_queries,
            least_missing=least_missing,
            most_missing=most_missing,
            scan_share=scan_share,
        )

    def take_heads(self, other: "Completer") -> None:
        """Go on from all of another Completer, and not only from its encoder and decoder."""
        if (theirs := other.hparams["num_queries"]) != self.hparams["num_queries"]:
            raise InputError(f"The pretrained Completer predicts {theirs} patches. Set model.num_queries={theirs}")
        for name in ("position", "proposer", "to_shift"):
            self.get_submodule(name).load_state_dict(other.get_submodule(name).state_dict())

    @property
    def forward_preprocessing(self) -> Preprocessing:
        count = max(self.preprocessing.num_points // 4, self.encoder.min_points)
        return replace(self.preprocessing, num_points=count, sampling="fps")

    def forward(self, points: Tensor) -> Missing:
        """Evenly spread points (B, P, 3) of partial clouds, y up. They are normalised here, by themselves alone."""
        origin = points.mean(dim=1, keepdim=True)
        scale = (points - origin).square().sum(dim=2, keepdim=True).amax(dim=1, keepdim=True).sqrt().clamp_min(1e-6)
        patches = self.encoder.patchify((points - origin) / scale, random_start=self.training)
        tokens = self.encoder.embedder(patches.points) + self.position(patches.centers)
        proposal = self.proposer(self.encoder.encode_tokens(tokens, patches.centers))
        decoded = self.decoder.decode(proposal.seen, proposal.queries, proposal.centers)
        centers = proposal.centers + 0.1 * self.to_shift(decoded).float()
        predicted = (self.decoder.points_of(decoded) + centers[:, :, None]).flatten(1, 2)
        rough, refined = (origin + scale * some for some in (proposal.rough_centers, proposal.centers))
        return Missing(origin + scale * predicted, proposal.missing_share, (rough, refined))

    def exported_outputs(self, *inputs: Tensor) -> dict[str, Tensor]:
        missing = self(*inputs)
        return {"missing_points": missing.points, "missing_share": missing.share}

    def _thinned(self, partial: Tensor) -> Tensor:
        count = self.forward_preprocessing.num_points
        if partial.shape[1] < count:
            return partial[:, torch.arange(count, device=partial.device) % partial.shape[1]]
        return ops.gather(partial, ops.farthest_point_sample(partial, count))

    def training_step(self, batch: Batch, batch_index: int) -> Tensor:
        whole = batch["points"]
        size = whole.shape[1]
        order, kept = random_partial(whole, self.least_missing, self.most_missing, self.scan_share)
        # Clouds keep different numbers of points. Repeats fill them up, and FPS passes over those.
        slots = torch.arange(max(2, round(size * (1 - self.least_missing))), device=whole.device)
        missing = self(self._thinned(ops.gather(whole, order.gather(1, slots % kept[:, None]))))
        slots = torch.arange(size // 2, device=whole.device)
        truth = ops.gather(whole, order.gather(1, kept[:, None] + slots * (size - kept[:, None]) // len(slots)))

        point_loss = _distance(missing.points, truth)
        center_loss = sum(_distance(centers, truth) for centers in missing.centers) / len(missing.centers)
        loss = point_loss + 0.5 * center_loss + 0.1 * F.l1_loss(missing.share, 1 - kept / size)
        self._log_step(loss, point_loss=point_loss)
        return loss

    def _predict(self, points: Tensor) -> Iterator[tuple[np.ndarray, float]]:
        """Each cloud's missing points, in an order of which every beginning is spread evenly, and their share."""
        missing = self(points)
        spread = ops.gather(missing.points, ops.farthest_point_sample(missing.points, missing.points.shape[1]))
        return zip(spread.cpu().numpy(), missing.share.clamp(0.02, 0.95).tolist(), strict=True)

    def _start_scoring(self) -> None:
        classes = max(1, len(self._scored_classes))
        self._scores = {
            (name, level): ClassMean(classes).to(self.device) for name in _SCORES for level in TEST_DIFFICULTIES
        }

    def _score(self, batch: Batch, batch_index: int) -> None:
        """PoinTr's protocol. Validation takes one of its eight viewpoints for each batch."""
        whole, size = batch["points"], batch["points"].shape[1]
        labels = batch["labels"] if self._scored_classes else whole.new_zeros(len(whole), dtype=torch.long)
        for viewpoint in TEST_VIEWPOINTS if self.trainer.testing else [TEST_VIEWPOINTS[batch_index % 8]]:
            order = crop_order(whole, whole.new_tensor(viewpoint).expand(len(whole), 3))
            for level, share in TEST_DIFFICULTIES.items():
                partial = ops.gather(whole, order[:, : size - int(share * size)])
                given = self._thinned(partial)
                clouds = [
                    np.concatenate([cloud, _added(cloud, *prediction, size)])
                    for cloud, prediction in zip(given.cpu().numpy(), self._predict(given), strict=True)
                ]
                scores = completion_scores(whole.new_tensor(np.stack(clouds)), whole)
                for name, values in (scores | {"input_chamfer_l2": ops.chamfer_distance(given, whole)}).items():
                    self._scores[name, level].update(values, labels)

    def _finish_scoring(self, split: str) -> None:
        for name in _SCORES:
            levels = {level: self._scores[name, level].compute() for level in TEST_DIFFICULTIES}
            self.log(f"{split}/{name}", torch.stack([scores["class_mean"] for scores in levels.values()]).mean())
            if split == "test" and not name.startswith("input"):
                self.log_dict({f"test/{name}_{level}": scores["class_mean"] for level, scores in levels.items()})
                by_class = torch.stack([scores["per_class"].reshape(-1) for scores in levels.values()]).mean(dim=0)
                self._log_per_class(f"test/{name}", self._scored_classes, by_class)
        if split == "test":
            self.log("test/num_samples", levels["easy"]["count"] / len(TEST_VIEWPOINTS))

    def _check_input(self, placed: Placed) -> None:
        """Refuse points that say too little about a shape."""
        candidates = self.forward_preprocessing.candidates(placed.points, placed.frame)
        if (distinct := len(np.unique(candidates, axis=0))) < MIN_POINTS:
            raise InputError(
                f"{placed.name} has only {distinct} different points. Completion needs {MIN_POINTS} or more."
            )
        longest, second, _ = np.linalg.svd(candidates - candidates.mean(axis=0), compute_uv=False)
        if second < 1e-3 * longest:
            raise InputError(f"{placed.name} has all its points on one line. Completion needs a piece of surface.")

    def completions(
        self, inputs: Inputs, num_points: int | None = None, *, up: UpAxis | None = None, batch_size: int = 32
    ) -> list[Completion]:
        """What `complete` gives, with the given and the predicted points apart. Always a list."""
        require_positive(batch_size=batch_size)
        is_possible = num_points is None or (isinstance(num_points, int | np.integer) and 2 <= num_points <= MAX_POINTS)
        require(is_possible, "num_points", num_points, f"a whole number from 2 to {MAX_POINTS:,}")
        results, stream = [], self.place_all(inputs, up)
        while batch := list(islice(stream, batch_size)):
            points, _ = next(self._batches(batch, None, batch_size, self.forward_preprocessing))
            with self.evaluating():
                predictions = self._predict(points)
            for placed, (missing, share) in zip(batch, predictions, strict=True):
                results.append(self._join(placed, placed.frame.to_input(missing), share, num_points))
        return results

    def _join(self, placed: Placed, missing: np.ndarray, share: float, total: int | None) -> Completion:
        """Make `total` points of an input and its `missing` part. Strays are kept, but no new point lies near them."""
        surface, num_strays = placed.points, len(placed.strays)
        given = placed.with_strays(surface, placed.strays)
        total = total or num_strays + max(
            round(len(surface) / (1 - share)), len(surface) + 1, self.preprocessing.num_points
        )
        if total <= len(given):
            kept = min(max(1, round(total * (1 - share))), total - 1, len(surface))
            message = f"{placed.name} has {len(given)} points, and only {kept} fit into a result of {total}."
            warnings.warn(f"{message} Ask for more to keep them all.", stacklevel=3)
            given = surface = surface[np.sort(even_sample(surface, kept))]
            num_strays = 0
        return Completion(given, _added(surface, missing, share, total - num_strays))

    def complete(
        self, inputs: Inputs, num_points: int | None = None, *, up: UpAxis | None = None, batch_size: int = 32
    ) -> np.ndarray | list[np.ndarray]:
        """Each input's own points followed by predicted ones: float64 (num_points, 3), in its frame and units.

        Args:
            num_points: By default as many as give the missing part the input's density. Unless they are more than the
                input's, that is thinned to make room.

        Returns:
            One array for a single cloud, and else a list of them.
        """
        results = [result.points for result in self.completions(inputs, num_points, up=up, batch_size=batch_size)]
        return results[0] if is_single(inputs) else results


def _distance(predicted: Tensor, truth: Tensor) -> Tensor:
    """The mean distance to the nearest point, which keeps shapes sharp, and its root mean square, which covers them."""
    forth, back = (offsets.norm(dim=2) for offsets in ops.nearest_offsets(predicted, truth))
    squares = forth.square().mean(dim=1) + back.square().mean(dim=1)
    return (forth.mean() + back.mean() + squares.sqrt().mean()) / 2


def _added(given: np.ndarray, missing: np.ndarray, share: float, total: int) -> np.ndarray:
    """The points that bring `given` to `total`: the `missing` part's `share` of them, and any rest among the given."""
    needed = total - len(given)
    count = min(needed, max(1, round(share * total)))
    more = points_between(missing, max(0, count - len(missing)))
    return np.concatenate([missing[:count], more, points_between(given, needed - count)])
