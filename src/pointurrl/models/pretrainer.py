"""PointUR-RL's pretraining: a masked autoencoder with a variable mask ratio, plus momentum contrast."""

import math
from dataclasses import asdict, dataclass
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from pointurrl import ops
from pointurrl.errors import require, require_choice, require_positive
from pointurrl.models import schedule
from pointurrl.models.base import Batch, PointModel
from pointurrl.models.early_backward import in_parts
from pointurrl.models.inputs import Inputs, is_single
from pointurrl.models.marked import MarkedCloud
from pointurrl.models.metrics import ClassMean
from pointurrl.models.replay import Replayer
from pointurrl.nn import Masking, MoCo, PatchDecoder, Patches, PointEncoder
from pointurrl.nn.decoder import default_depth
from pointurrl.nn.masking import hidden_count
from pointurrl.nn.pooled_losses import Redundancy, ShapeField
from pointurrl.transforms import UpAxis

# Of the blocks' inputs, on a CPU. Each keeps 16 values for the backward pass, and smaller parts slow the products down.
_VALUES_AT_ONCE = 5_000_000


@dataclass(frozen=True)
class Reconstruction(MarkedCloud):
    """One cloud's patches after masking and decoding, as float64 in the input's own frame."""

    visible: np.ndarray
    """(V * K, 3): the points of the patches that the encoder saw"""
    predicted: np.ndarray
    """(M * K, 3): the decoder's points for the hidden patches"""
    hidden: np.ndarray
    """(M * K, 3): the true points of the hidden patches"""
    patch_chamfer_l2: float
    """The mean over the hidden patches, in the model's frame; 0 if there are none"""

    @property
    def given(self) -> np.ndarray:  # type: ignore[override]
        return self.visible


class Pretrainer(PointModel):
    """Learns an encoder without labels. The defaults are the paper's model D.

    Args:
        encoder: A `PointEncoder` or its arguments.
        mask: A `Masking` or its arguments.
        decoder_depth: By default a third of the encoder's, and at least 2.
        mask_token: What fills the decoder's hidden slots: the cloud's encoded "class" token, or one "shared" token.
        contrastive_weight: Of the InfoNCE loss. At 0 there is no momentum encoder and no queue.
        field_weight, redundancy_weight: Of two losses that the paper lacks; see `pointurrl.nn.pooled_losses`.
        max_decoded: In training, rebuild at most this many of each cloud's hidden patches.
        projection_width: By default that of the embedder's widest layer.
        queue_size, momentum, warmup_epochs: Upper limits; `pointurrl.models.schedule` lowers them for short runs.
        eval_mask_ratio: The share of patches hidden in validation and testing, at random whatever `mask` is.
        cuda_graphs: On a GPU, replay each step as one graph; see `pointurrl.models.replay`.

    Attributes:
        mask_ratio: That of the latest training step.
    """

    headline = ("patch_chamfer_l2", "min")
    _replayer: Replayer | None = None

    def __init__(
        self,
        encoder: PointEncoder | dict[str, Any] | None = None,
        mask: Masking | dict[str, Any] | None = None,
        *,
        decoder_depth: int | None = None,
        mask_token: Literal["class", "shared"] = "class",
        contrastive_weight: float = 0.1,
        field_weight: float = 0.0,
        redundancy_weight: float = 0.0,
        max_decoded: int | None = None,
        projection_width: int | None = None,
        queue_size: int = 16384,
        momentum: float = 0.999,
        temperature: float = 0.07,
        eval_mask_ratio: float = 0.6,
        cuda_graphs: bool = False,
        lr: float = 1e-3,
        weight_decay: float = 0.05,
        warmup_epochs: float = 10,
        optimizer: Literal["adamw", "muon"] = "adamw",
    ) -> None:
        super().__init__(encoder, lr, weight_decay, warmup_epochs, optimizer)
        encoder = self.encoder
        decoder_depth = default_depth(encoder) if decoder_depth is None else decoder_depth
        projection_width = 4 * encoder.embedder_width if projection_width is None else projection_width
        require_positive(
            decoder_depth=decoder_depth,
            projection_width=projection_width,
            queue_size=queue_size,
            temperature=temperature,
        )
        require_choice("mask_token", mask_token, ("class", "shared"))
        require(contrastive_weight >= 0, "contrastive_weight", contrastive_weight, "at least 0")
        require(field_weight >= 0, "field_weight", field_weight, "at least 0")
        require(redundancy_weight >= 0, "redundancy_weight", redundancy_weight, "at least 0")
        require(max_decoded is None or max_decoded > 0, "max_decoded", max_decoded, "at least 1, or null for all")
        require(0 <= momentum <= 1, "momentum", momentum, "between 0 and 1")
        hides_some = 0 < eval_mask_ratio <= 1 and hidden_count(eval_mask_ratio, encoder.num_patches) > 0
        require(hides_some, "eval_mask_ratio", eval_mask_ratio, "at most 1, and enough to hide a patch")
        if mask_token == "class":
            encoder.add_class_token()

        self.masking = mask if isinstance(mask, Masking) else Masking(**mask or {})
        self.contrastive_weight = contrastive_weight
        self.field_weight, self.redundancy_weight = field_weight, redundancy_weight
        self.max_decoded, self.eval_mask_ratio = max_decoded, eval_mask_ratio
        self.decoder = PatchDecoder.matching(encoder, decoder_depth, mask_token == "shared")
        self.moco = MoCo(encoder, projection_width, queue_size, momentum, temperature) if contrastive_weight else None
        self.field = ShapeField(2 * encoder.width) if field_weight else None
        self.redundancy = Redundancy(2 * encoder.width) if redundancy_weight else None
        # Every rank adds the same keys, so DistributedDataParallel need not send the queue at each step.
        self._ddp_params_and_buffers_to_ignore = ["moco.queue"]
        self._remember(
            mask=asdict(self.masking),
            decoder_depth=decoder_depth,
            mask_token=mask_token,
            contrastive_weight=contrastive_weight,
            field_weight=field_weight,
            redundancy_weight=redundancy_weight,
            max_decoded=max_decoded,
            projection_width=projection_width,
            queue_size=queue_size,
            momentum=momentum,
            temperature=temperature,
            eval_mask_ratio=eval_mask_ratio,
            cuda_graphs=cuda_graphs,
        )

    def forward(self, patches: Patches, visible: Tensor, hidden: Tensor) -> Tensor:
        """Predict the patches at indices `hidden` (B, M) from those at `visible` (B, V), as (B, M, K, 3)."""
        return self.decoder(self.encoder.encode(patches.select(visible)), ops.gather(patches.centers, hidden))

    def _sample_ratio(self, batch_index: int) -> float:
        """The same on all ranks, without a message: one with fewer hidden patches would hold up the rest."""
        if self._trainer is None:
            return self.masking.sample_ratio()
        return self.masking.sample_ratio(
            np.random.default_rng([self._ratio_seed, self.current_epoch, batch_index]).random()
        )

    def on_train_start(self) -> None:
        if self.hparams["cuda_graphs"] and self.device.type == "cuda":
            # The gradients are taken inside the graph, where float16's would not be scaled.
            require(self.trainer.precision != "16-mixed", "model.cuda_graphs", True, "false with float16; use bf16")
            # DDP keeps the gradients' nodes on a stream of its own, which a graph cannot record.
            require(self.trainer.world_size == 1, "model.cuda_graphs", True, "false on several devices")
            self._replayer = Replayer(self.losses, [one for one in self.parameters() if one.requires_grad])
        self._ratio_seed = self.trainer.strategy.broadcast(
            torch.initial_seed() if self.run_seed is None else self.run_seed
        )
        if self.moco is not None:
            if self.trainer.world_size > 1:
                torch.distributed.broadcast(self.moco.queue, 0)
            self.moco.momentum = schedule.limited_momentum(self.hparams["momentum"], self._total_steps)
            dataset = getattr(self.trainer.train_dataloader, "dataset", None)
            if dataset is not None and hasattr(dataset, "__len__"):
                self.moco.active_size = schedule.limited_queue_size(len(self.moco.queue), len(dataset))

    def losses(self, points: Tensor, num_hidden: int) -> dict[str, Tensor]:
        """The "loss", its parts, and any "keys" and "correlations" to keep. Nothing in here waits for the device."""
        patches = self.encoder.patchify(points, random_start=True)
        if self.moco is not None:
            # First, so that its memory is free again before the rest is built up.
            keys = self.moco.keys(patches.select(self.masking.split(patches.centers, num_hidden)[0]))
        visible, hidden = self.masking.split(patches.centers, num_hidden)
        if self.max_decoded and self.masking.pattern == "block":  # Those come nearest first.
            hidden = hidden.gather(1, torch.rand(hidden.shape, device=hidden.device).argsort(dim=1))
        seen, unseen = patches.select(visible), patches.select(hidden[:, : self.max_decoded])

        def means(tokens: Tensor, rows: slice) -> dict[str, Tensor]:
            encoding = self.encoder.encode_tokens(tokens, seen.centers[rows])
            targets = Patches(unseen.centers[rows], unseen.points[rows])
            loss = _patch_chamfer(self.decoder(encoding, targets.centers), targets).mean()
            parts = {"reconstruction_loss": loss}
            if self.moco is not None:
                parts["contrastive_loss"], parts["contrastive_accuracy"] = self.moco(encoding, keys[rows])
                loss = loss + self.contrastive_weight * parts["contrastive_loss"]
            if self.field is not None:
                parts["field_loss"] = self.field(encoding.pooled(), points[rows, :, :3])
                loss = loss + self.field_weight * parts["field_loss"]
            if self.redundancy is not None:
                parts["redundancy_loss"], parts["correlations"] = self.redundancy(encoding.pooled())
                loss = loss + self.redundancy_weight * parts["redundancy_loss"]
            return {"loss": loss, **parts}

        tokens = self.encoder.embedder(seen.points)
        block_inputs = self.encoder.depth * tokens.shape[1] + self.hparams["decoder_depth"] * self.encoder.num_patches
        is_divisible = points.is_cpu and self.redundancy is None  # That loss is of the batch as a whole.
        count = math.ceil(len(points) * block_inputs * self.encoder.width / _VALUES_AT_ONCE) if is_divisible else 1
        named = self.named_parameters() if count > 1 else ()
        later = [one for name, one in named if one.requires_grad and not name.startswith("encoder.embedder.")]
        return in_parts(means, tokens, later, count) | ({} if self.moco is None else {"keys": keys})

    def training_step(self, batch: Batch, batch_index: int) -> Tensor:
        num_patches = self.encoder.num_patches
        num_hidden = min(max(hidden_count(self._sample_ratio(batch_index), num_patches), 1), num_patches - 1)
        results = (self._replayer or self.losses)(batch["points"], num_hidden)
        if self.moco is not None:
            keys = results.pop("keys")
            self.moco.enqueue(self.trainer.strategy.all_gather(keys).flatten(0, -2) if self._trainer else keys)
        if self.redundancy is not None:
            latest = results.pop("correlations")
            self.redundancy.correlations.copy_(self.trainer.strategy.reduce(latest) if self._trainer else latest)
        self._log_step(**results)
        self.mask_ratio = num_hidden / num_patches
        if self._is_logged_step:
            self.log("train/mask_ratio", torch.tensor(self.mask_ratio))
        return results["loss"]

    def on_train_end(self) -> None:
        self._replayer = None

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        super().optimizer_step(*args, **kwargs)
        if self.moco is not None:
            self.moco.follow(self.encoder)

    def exported_state(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        """Without what only the training losses need."""
        kept = {name: one for name, one in self.state_dict().items() if name.startswith(("encoder.", "decoder."))}
        return {"contrastive_weight": 0.0, "field_weight": 0.0, "redundancy_weight": 0.0}, kept

    def _rebuild(self, points: Tensor, ratio: float, seeds: list[int]) -> tuple[Patches, Patches, Tensor]:
        """Mask each cloud by its own seed. Gives the visible patches, the hidden ones and their prediction."""
        patches = self.encoder.patchify(points)
        num_patches = self.encoder.num_patches
        noise = torch.stack([torch.rand(num_patches, generator=torch.Generator().manual_seed(seed)) for seed in seeds])
        visible, hidden = Masking().split(patches.centers, hidden_count(ratio, num_patches), noise.to(points.device))
        return patches.select(visible), patches.select(hidden), self(patches, visible, hidden)

    def _start_scoring(self) -> None:
        self._chamfer = ClassMean(max(1, len(self._scored_classes))).to(self.device)

    def _score(self, batch: Batch, batch_index: int) -> None:
        points = batch["points"]
        positions = torch.arange(len(points), device=points.device)
        seeds = batch.get("indices", positions + batch_index * len(points)).tolist()
        _, targets, predicted = self._rebuild(points, self.eval_mask_ratio, seeds)
        labels = batch["labels"] if self._scored_classes else torch.zeros_like(positions)
        self._chamfer.update(_patch_chamfer(predicted, targets), labels)

    def _finish_scoring(self, split: str) -> None:
        scores = self._chamfer.compute()
        self.log(f"{split}/patch_chamfer_l2", scores["overall"])
        if split == "test":
            self.log_dict({"test/mask_ratio": self.eval_mask_ratio, "test/num_samples": scores["count"].float()})
            self._log_per_class("test/patch_chamfer_l2", self._scored_classes, scores["per_class"])

    def reconstruct(
        self, inputs: Inputs, mask_ratio: float = 0.6, *, seed: int = 0, up: UpAxis | None = None, batch_size: int = 32
    ) -> Reconstruction | list[Reconstruction]:
        """Hide floor(`mask_ratio` * G) random patches of each cloud and rebuild them.

        The decoder is told the hidden patches' centres, so this does not complete a partial scan.

        Returns:
            One `Reconstruction` for a single cloud, and else a list of them.
        """
        require(0 <= mask_ratio <= 1, "mask_ratio", mask_ratio, "between 0 and 1")
        results = []
        with self.evaluating():
            for points, frames in self._batches(inputs, up, batch_size):
                visible, hidden, predicted = self._rebuild(points, mask_ratio, [seed] * len(points))
                distances = _patch_chamfer(predicted, hidden).tolist()
                clouds = [_at_centers(patches) for patches in (visible, Patches(hidden.centers, predicted), hidden)]
                for index, frame in enumerate(frames):
                    seen, rebuilt, truth = (frame.to_input(cloud[index]) for cloud in clouds)
                    results.append(Reconstruction(seen, rebuilt, truth, distances[index]))
        return results[0] if is_single(inputs) else results


def _at_centers(patches: Patches) -> np.ndarray:
    """All the patches' points at their centres, (B, G * K, 3)."""
    return (patches.points[..., :3] + patches.centers[:, :, None]).flatten(1, 2).cpu().numpy()


def _patch_chamfer(predicted: Tensor, targets: Patches) -> Tensor:
    """Eq. 6 for each predicted patch (B, M, K, 3), averaged within each cloud: (B,)."""
    batch, num_hidden = predicted.shape[:2]
    if num_hidden == 0:
        return predicted.new_zeros(batch)
    distances = ops.chamfer_distance(predicted.flatten(0, 1), targets.points[..., :3].flatten(0, 1))
    return distances.view(batch, num_hidden).mean(dim=1)
