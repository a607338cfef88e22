"""Test-time voting as a callback."""

import torch
from lightning.pytorch import Callback, LightningModule, Trainer

from pointurrl.data import PointDataModule
from pointurrl.data.objects import Objects


class Voting(Callback):
    """Logs `test/voted_accuracy`: that of the logits summed over `votes` passes, sampled and augmented as in training.

    It votes once, from `seed`. It is not the best of many tries, and it never replaces `test/accuracy`.
    """

    def __init__(self, votes: int, seed: int) -> None:
        self.votes, self.seed = votes, seed

    def on_test_epoch_end(self, trainer: Trainer, model: LightningModule) -> None:
        data: PointDataModule = trainer.datamodule  # type: ignore[attr-defined]
        shapes: Objects = data.splits["test"].subset(
            slice(int(trainer.num_test_batches[0]) * data.batch_size), self.seed
        )
        total = torch.zeros(())
        with torch.random.fork_rng(devices=[model.device] if model.device.type == "cuda" else []):
            torch.manual_seed(self.seed)
            for vote in range(self.votes):
                batches = data.loader(shapes, sampler=range(vote * len(shapes), (vote + 1) * len(shapes)))
                on_device = ({"points": batch["points"].to(model.device)} for batch in batches)
                total = total + torch.cat(
                    [model(data.finish_batch(batch, True)["points"]).cpu() for batch in on_device]
                )
        model.log("test/voted_accuracy", (total.argmax(dim=1) == torch.from_numpy(shapes.labels)).float().mean())
