"""Point-MAE's pretraining step, computed the plain way, as the yardstick for speed.

It has that model's layers and layout: every patch embedded by channels-first convolutions, unfused attention, 60% of
the patches masked, default AdamW. Point-MAE's FPS, kNN and Chamfer exist only for CUDA, so it is lent ours.
"""

import argparse

import torch
from torch import nn
from turns import Turns

from pointurrl import ops

WIDTH, HEADS, PATCHES, PATCH_SIZE, HIDDEN = 384, 6, 64, 32, 38


def pointwise(inputs, middle, outputs):
    layers = nn.Conv1d(inputs, middle, 1), nn.BatchNorm1d(middle), nn.ReLU(inplace=True), nn.Conv1d(middle, outputs, 1)
    return nn.Sequential(*layers)


def perceptron(inputs, middle):
    return nn.Sequential(nn.Linear(inputs, middle), nn.GELU(), nn.Linear(middle, WIDTH))


class Layer(nn.Module):
    def __init__(self, drop):
        super().__init__()
        self.keep = 1 - drop
        self.to_qkv = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH, bias=False))
        self.merge = nn.Linear(WIDTH, WIDTH)
        self.feed_forward = nn.Sequential(nn.LayerNorm(WIDTH), perceptron(WIDTH, 4 * WIDTH))

    def dropped(self, update):
        return (
            update
            if self.keep == 1
            else update * (update.new_empty(len(update), 1, 1).bernoulli_(self.keep) / self.keep)
        )

    def forward(self, tokens):
        query, key, value = self.to_qkv(tokens).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        weights = (query @ key.mT / 8).softmax(-1)
        tokens = tokens + self.dropped(self.merge((weights @ value).transpose(1, 2).flatten(2)))
        return tokens + self.dropped(self.feed_forward(tokens))


class Stack(nn.Module):
    def __init__(self, depth):
        super().__init__()
        self.position = perceptron(3, 128)
        self.layers = nn.ModuleList(Layer(drop) for drop in torch.linspace(0, 0.1, depth).tolist())
        self.norm = nn.LayerNorm(WIDTH)

    def forward(self, tokens, centers, last):
        positions = self.position(centers)
        for layer in self.layers:
            tokens = layer(tokens + positions)
        return self.norm(tokens[:, -last:])


class PlainMaskedAutoencoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.local, self.joint = pointwise(3, 128, 256), pointwise(512, 512, WIDTH)
        self.encoder, self.decoder = Stack(12), Stack(4)
        self.mask_token = nn.Parameter(0.02 * torch.randn(WIDTH))
        self.to_points = nn.Linear(WIDTH, 3 * PATCH_SIZE)

    def embed(self, patches):
        features = self.local(patches.flatten(0, 1).mT)
        features = torch.cat([features.max(2, keepdim=True).values.expand_as(features), features], dim=1)
        return self.joint(features).max(2).values.unflatten(0, patches.shape[:2])

    def forward(self, points):
        centers = ops.gather(points, ops.farthest_point_sample(points, PATCHES))
        patches, _ = ops.group(centers, points, PATCH_SIZE)
        order = torch.rand(len(points), PATCHES, device=points.device).argsort(1)
        visible, hidden = order[:, :-HIDDEN], order[:, -HIDDEN:]
        tokens = self.encoder(ops.gather(self.embed(patches), visible), ops.gather(centers, visible), PATCHES - HIDDEN)
        tokens = torch.cat([tokens, self.mask_token.expand(len(points), HIDDEN, -1)], dim=1)
        predicted = self.to_points(self.decoder(tokens, ops.gather(centers, order), HIDDEN))
        return ops.chamfer_distance(predicted.view(-1, PATCH_SIZE, 3), ops.gather(patches, hidden).flatten(0, 1)).mean()


def take_turns(model, batch_size, precision, device):
    """Train `model`, which maps points to a loss, on one batch that is already in memory."""
    optimizer = torch.optim.AdamW(model.to(device).parameters(), lr=1e-3, weight_decay=0.05)
    points, turns = torch.rand(batch_size, 1024, 3, device=device) * 2 - 1, Turns()
    while True:
        with torch.autocast(device, torch.bfloat16, enabled=precision == "bf16-mixed"):
            loss = model(points)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        turns.report_and_wait(mask_ratio=HIDDEN / PATCHES)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("batch_size", type=int)
    parser.add_argument("precision")
    parser.add_argument("device")
    take_turns(PlainMaskedAutoencoder(), **vars(parser.parse_args()))
