"""Self-supervised pretraining: an encoder, a variable mask ratio, and any objectives."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from lightning.pytorch.strategies import SingleDeviceStrategy
from torch import Tensor, nn

from pointurrl import ops
from pointurrl.errors import InputError, require
from pointurrl.models.base import Batch, EncoderLike, PointModel
from pointurrl.models.inputs import Inputs, is_single
from pointurrl.models.metrics import ClassMean
from pointurrl.models.replay import Replayer
from pointurrl.models.results import CHAMFER, PERCENT, Example, Plot, Reconstruction
from pointurrl.nn import Masking, PatchDecoder, Patches
from pointurrl.nn.masking import count_hidden
from pointurrl.objectives import Objective, PatchReconstruction, Step, build_objectives
from pointurrl.objectives.reconstruction import patch_chamfer
from pointurrl.rebuilding import TARGET, name_class, rebuild
from pointurrl.transforms import UpAxis

_BUILT_IN_OPTIONS = set(inspect.signature(build_objectives).parameters)


class Pretrainer(PointModel):
    """Learns an encoder without labels, from the weighted sum of its objectives. The default is the paper's model D.

    Args:
        mask: A `Masking` or its arguments.
        objectives: By the names that their losses are logged under.
        eval_mask_ratio: The share of patches hidden in validation and testing, at random whatever `mask` is.
        scan_strength: Above 0, each view is a simulated scan; see `Step`.
        cuda_graphs: On a GPU, replay each step as one graph; see `pointurrl.models.replay`.
        options: Those of `PointModel`, and those of `build_objectives`, such as `contrastive_weight`. `objectives` take
            the place of the built-in ones, unless one of those is given a weight: then they come on top.

    Attributes:
        mask_ratio: That of the latest training step.
    """

    scores = {"patch_chamfer_l2": CHAMFER, "probe_accuracy": PERCENT, "knn_accuracy": PERCENT}  # noqa: RUF012
    reads = frozenset({"mask", "objective", "probe", "mask_ratios"})
    benchmark = "pretrain_shapenet"
    passes_options_to = build_objectives
    _settled = ("decoder_depth",)
    objectives: Any
    _replayer: Replayer | None = None

    def __init__(
        self,
        encoder: EncoderLike = None,
        mask: Masking | dict[str, Any] | None = None,
        *,
        objectives: Mapping[str, Objective] | None = None,
        eval_mask_ratio: float = 0.6,
        scan_strength: float = 0.0,
        cuda_graphs: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(encoder, **{key: value for key, value in options.items() if key not in _BUILT_IN_OPTIONS})
        hides_some = 0 < eval_mask_ratio <= 1 and count_hidden(eval_mask_ratio, self.encoder.num_patches) > 0
        require(hides_some, "eval_mask_ratio", eval_mask_ratio, "at most 1, and enough to hide a patch")
        self.masking = mask if isinstance(mask, Masking) else rebuild({TARGET: name_class(Masking)} | (mask or {}))
        require(0 <= scan_strength <= 2, "scan_strength", scan_strength, "between 0 and 2")
        self.eval_mask_ratio, self.scan_strength, self.cuda_graphs = eval_mask_ratio, scan_strength, cuda_graphs

        chosen = {key: value for key, value in options.items() if key in _BUILT_IN_OPTIONS}
        has_built_in = objectives is None or any(key.endswith("_weight") for key in chosen)
        for key, value in chosen.items():
            require(has_built_in, key, value, "given to its objective, where objectives replace the built-in ones")
        built_in = build_objectives(**chosen) if has_built_in else {}
        self.objectives = nn.ModuleDict(built_in | rebuild(dict(objectives or {})))
        for objective in self.objectives.values():
            objective.build(self.encoder)
        if self.decoder is None:
            self.scores = {}  # It has only the probe, which no epoch is selected by.
        self._ddp_params_and_buffers_to_ignore = [
            f"objectives.{name}.{buffer}" for name, one in self.objectives.items() for buffer in one.unsent_buffers
        ]

    @property
    def decoder(self) -> PatchDecoder | None:
        """That of its `PatchReconstruction`, if it has that objective."""
        return next((one.decoder for one in self.objectives.values() if isinstance(one, PatchReconstruction)), None)

    @property
    def decoder_depth(self) -> int | None:
        return None if self.decoder is None else self.decoder.depth

    def load_pretrained(self, pretrained: PointModel) -> None:
        """Go on from a pretraining's decoder, if it has the same depth and the same kind of mask token."""
        theirs = pretrained.decoder if isinstance(pretrained, Pretrainer) else None
        if self.decoder and theirs and theirs.state_dict().keys() == self.decoder.state_dict().keys():
            self.decoder.load_state_dict(theirs.state_dict())

    def list_unused_settings(self) -> dict[str, str]:
        settings = {
            "contrastive": ("temperature", "momentum", "projection_width"),
            "reconstruction": ("decoder_depth", "mask_token", "max_decoded"),
        }
        absent = settings.keys() - self.objectives.keys()
        return {key: f"there is no such loss at model.{name}_weight=0" for name in absent for key in settings[name]}

    def check_trainer(self, precision: str, devices: int) -> None:
        require(len(self.objectives) > 0, "model.reconstruction_weight", 0, "above 0 where there is no other objective")
        # The gradients are taken inside the graph, where float16's would not be scaled.
        require(
            not self.cuda_graphs or precision != "16-mixed", "model.cuda_graphs", True, "false with float16; use bf16"
        )
        # DDP keeps the gradients' nodes on a stream of its own, which a graph cannot record.
        require(not self.cuda_graphs or devices == 1, "model.cuda_graphs", True, "false on several devices")

    def on_train_start(self) -> None:
        trainer = self.trainer
        self.check_trainer(trainer.precision, trainer.world_size)
        if self.cuda_graphs and self.device.type == "cuda":
            self._replayer = Replayer(self.compute_losses, [one for one in self.parameters() if one.requires_grad])
        self._ratio_seed = trainer.strategy.broadcast(torch.initial_seed() if self.run_seed is None else self.run_seed)
        for name in self._ddp_params_and_buffers_to_ignore if trainer.world_size > 1 else ():
            torch.distributed.broadcast(self.get_buffer(name), 0)
        dataset: Any = getattr(trainer.train_dataloader, "dataset", None)
        for objective in self.objectives.values():
            objective.start_training(self.total_steps, len(dataset) if hasattr(dataset, "__len__") else None)

    def on_train_end(self) -> None:
        self._replayer = None

    def _sample_ratio(self, batch_index: int) -> float:
        """Draw the same ratio on all ranks, without a message: one with fewer hidden patches would hold up the rest."""
        if self._trainer is None:
            return self.masking.sample_ratio()
        quantile = np.random.default_rng([self._ratio_seed, self.current_epoch, batch_index]).random()
        return self.masking.sample_ratio(quantile)

    def compute_losses(self, points: Tensor, num_hidden: int) -> dict[str, Tensor]:
        """Compute the total "loss", and each objective's outputs as "name/output". It never waits for the device."""
        step = Step(self.encoder, points, num_hidden, self.masking, self.scan_strength)
        results: dict[str, Tensor] = {}
        for objective in self.objectives.values():
            objective.prepare(step)
        for name, objective in self.objectives.items():
            outputs = objective(step)
            results |= {
                f"{name}/{key}": value
                for key, value in (outputs if isinstance(outputs, dict) else {"loss": outputs}).items()
            }
        terms = [objective.weight * results[f"{name}/loss"] for name, objective in self.objectives.items()]
        return {"loss": sum(terms[1:], terms[0]), **results}

    def training_step(self, batch: Batch, batch_index: int) -> Tensor:
        num_patches = self.encoder.num_patches
        num_hidden = min(max(count_hidden(self._sample_ratio(batch_index), num_patches), 1), num_patches - 1)
        results = (self._replayer or self.compute_losses)(batch["points"], num_hidden)
        ranks = SingleDeviceStrategy() if self._trainer is None else self.trainer.strategy
        for name, objective in self.objectives.items():
            own = {key.partition("/")[2]: value for key, value in results.items() if key.startswith(f"{name}/")}
            objective.update_state(own, ranks)
        self.mask_ratio = num_hidden / num_patches
        if self.is_logged_step:
            self.log("train/mask_ratio", torch.tensor(self.mask_ratio))
        return self.log_step(**{key.replace("/", "_"): value for key, value in results.items() if value.ndim == 0})

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        super().optimizer_step(*args, **kwargs)
        for objective in self.objectives.values():
            objective.after_optimizer_step(self.encoder)

    def prepare_export(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        """Leave out every objective but the reconstruction, since only training needs them."""
        if type(self) is not Pretrainer:  # A subclass may choose its objectives itself.
            return super().prepare_export()
        kept = {name: one for name, one in self.objectives.items() if isinstance(one, PatchReconstruction)}
        arguments = {key: value for key, value in self.arguments.items() if key not in _BUILT_IN_OPTIONS}
        prefixes = ("encoder.", *(f"objectives.{name}." for name in kept))
        weights = {name: tensor for name, tensor in self.state_dict().items() if name.startswith(prefixes)}
        return arguments | {"objectives": kept}, weights

    def compute_exported_outputs(self, *inputs: Tensor) -> dict[str, Tensor]:
        return {"embeddings": self.encoder(*inputs).pooled()}

    def forward(self, patches: Patches, visible: Tensor, hidden: Tensor) -> Tensor:
        """Predict the patches at indices `hidden` (B, M) from those at `visible` (B, V), as (B, M, K, 3)."""
        if self.decoder is None:
            raise InputError("This model was pretrained without reconstruction, so it has no decoder. Use embed.")
        return self.decoder(self.encoder.encode(patches.select(visible)), ops.gather(patches.centers, hidden))

    def _mask_and_decode(self, points: Tensor, ratio: float, seeds: list[int]) -> tuple[Patches, Patches, Tensor]:
        """Mask each cloud by its own seed. Give the visible patches, the hidden ones and their prediction."""
        patches, num_patches = self.encoder.patchify(points), self.encoder.num_patches
        noise = torch.stack([torch.rand(num_patches, generator=torch.Generator().manual_seed(seed)) for seed in seeds])
        visible, hidden = Masking().split(patches.centers, count_hidden(ratio, num_patches), noise.to(points.device))
        return patches.select(visible), patches.select(hidden), self(patches, visible, hidden)

    def start_scoring(self) -> None:
        self._scored_classes = self.current_data.class_names if self.current_data else ()
        self._chamfer = ClassMean(max(1, len(self._scored_classes))).to(self.device)

    def score_batch(self, batch: Batch, batch_index: int) -> None:
        points = batch["points"]
        positions = torch.arange(len(points), device=points.device)
        distances = points.new_zeros(len(points))
        if self.decoder is not None:
            seeds = batch.get("indices", positions + batch_index * len(points)).tolist()
            _, targets, predicted = self._mask_and_decode(points, self.eval_mask_ratio, seeds)
            distances = patch_chamfer(predicted, targets)
        self._chamfer.update(distances, batch["labels"] if self._scored_classes else torch.zeros_like(positions))

    def finish_scoring(self, split: str) -> None:
        scores = self._chamfer.compute()
        if split == "test":
            self.log("test/num_samples", scores["count"].float())
        if self.decoder is not None:
            self.log(f"{split}/patch_chamfer_l2", scores["overall"])
            if split == "test":
                self.log("test/mask_ratio", self.eval_mask_ratio)
                self.log_per_class("test/patch_chamfer_l2", self._scored_classes, scores["per_class"])

    def list_plots(self, examples: Sequence[Example]) -> list[Plot]:
        if self.decoder is None:
            return []
        results = self.reconstruct([one.cloud for one in examples], self.eval_mask_ratio)
        arguments = results, [one.name for one in examples]
        return [
            Plot("reconstruction", "Masked-patch reconstruction", draw, arguments)
            for draw in ("reconstructions", "reconstructions_3d")
        ]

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
        with self.evaluating(self.preprocessing_for(up).pose):
            for points, frames in self.make_batches(inputs, up, batch_size):
                visible, hidden, predicted = self._mask_and_decode(points, mask_ratio, [seed] * len(points))
                distances = patch_chamfer(predicted, hidden).tolist()
                clouds = [
                    _place_at_centers(patches) for patches in (visible, Patches(hidden.centers, predicted), hidden)
                ]
                for index, frame in enumerate(frames):
                    seen, rebuilt, truth = (frame.to_input(cloud[index]) for cloud in clouds)
                    results.append(Reconstruction(seen, rebuilt, truth, distances[index]))
        return results[0] if is_single(inputs) else results


def _place_at_centers(patches: Patches) -> np.ndarray:
    """Move all the patches' points to their centres, (B, G * K, 3)."""
    return (patches.points[..., :3] + patches.centers[:, :, None]).flatten(1, 2).cpu().numpy()
