"""What every run needs round its training loop."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.plugins import TorchCheckpointIO

from pointurrl.errors import InputError
from pointurrl.io import atomic_write


class SeedEachEpoch(Callback):
    """Masks and augmentations follow from seed, epoch and rank, so a resumed run goes on as it would have."""

    def __init__(self, seed: int) -> None:
        self.seed = seed

    def on_train_epoch_start(self, trainer: Trainer, model: LightningModule) -> None:
        entropy = [self.seed, trainer.current_epoch, trainer.global_rank]
        torch.manual_seed(int(np.random.SeedSequence(entropy).generate_state(1)[0]))


class StopWhenDiverged(Callback):
    """Looks once an epoch, before the checkpoint is replaced: a look at each step would make a GPU wait."""

    def on_train_epoch_end(self, trainer: Trainer, model: LightningModule) -> None:
        if not trainer.callback_metrics.get("train/loss", torch.zeros(())).isfinite():
            raise InputError(f"The loss stopped being finite in epoch {trainer.current_epoch}. Lower model.lr.")


class StoreConfig(Callback):
    """Puts the run's settings in its checkpoints."""

    def __init__(self, config: dict[str, Any]) -> None:
        self.config = config

    def on_save_checkpoint(self, trainer: Trainer, model: LightningModule, checkpoint: dict[str, Any]) -> None:
        checkpoint["config"] = self.config


class SaveBest(ModelCheckpoint):
    """Keeps best.ckpt, and its score also in a folder that has been moved, where Lightning's starts afresh."""

    def __init__(self, folder: Path, score: str, mode: str) -> None:
        super().__init__(
            folder, "best", f"val/{score}", mode=mode, enable_version_counter=False, save_on_train_epoch_end=False
        )

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if (score := state_dict["best_model_score"]) is not None:
            path = str(Path(str(self.dirpath), "best.ckpt"))
            here = {"dirpath": self.dirpath, "best_model_path": path, "kth_best_model_path": path}
            super().load_state_dict(state_dict | here | {"best_k_models": {path: score}})


class AtomicCheckpointIO(TorchCheckpointIO):
    """Lightning writes to the temporary folder and then moves the file, which is a copy across file systems."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        with atomic_write(Path(path)) as partial:
            torch.save(checkpoint, partial)
