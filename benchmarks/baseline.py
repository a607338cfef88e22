"""Point-MAE's models, computed the plain way, as the yardstick for speed.

They have its layers and layout: every patch embedded by channels-first convolutions, unfused attention, 60% of
the patches masked, default AdamW. Point-MAE's FPS, kNN and Chamfer exist only for CUDA, so they are lent ours.
"""

import argparse
from functools import partial

import torch
import torch.nn.functional as F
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

    def levels(self, tokens, positions):
        for layer in self.layers:
            tokens = layer(tokens + positions)
            yield tokens

    def forward(self, tokens, centers, last):
        *_, tokens = self.levels(tokens, self.position(centers))
        return self.norm(tokens[:, -last:])


class PlainEncoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.local, self.joint, self.encoder = pointwise(3, 128, 256), pointwise(512, 512, WIDTH), Stack(12)

    def embed(self, points, count=PATCHES):
        """Centres, patches and their tokens."""
        centers = ops.gather(points, ops.farthest_point_sample(points, count))
        patches, _ = ops.group(centers, points, PATCH_SIZE)
        features = self.local(patches.flatten(0, 1).mT)
        features = torch.cat([features.max(2, keepdim=True).values.expand_as(features), features], dim=1)
        return centers, patches, self.joint(features).max(2).values.unflatten(0, patches.shape[:2])

    def forward(self, points):
        centers, _, tokens = self.embed(points)
        tokens = self.encoder(tokens, centers, PATCHES)
        return torch.cat([tokens.max(1).values, tokens.mean(1)], dim=1)


class PlainMaskedAutoencoder(PlainEncoder):
    def __init__(self):
        super().__init__()
        self.decoder, self.to_points = Stack(4), nn.Linear(WIDTH, 3 * PATCH_SIZE)
        self.mask_token = nn.Parameter(0.02 * torch.randn(WIDTH))

    def forward(self, points):
        centers, patches, tokens = self.embed(points)
        order = torch.rand(len(points), PATCHES, device=points.device).argsort(1)
        visible, hidden = order[:, :-HIDDEN], order[:, -HIDDEN:]
        tokens = self.encoder(ops.gather(tokens, visible), ops.gather(centers, visible), PATCHES - HIDDEN)
        tokens = torch.cat([tokens, self.mask_token.expand(len(points), HIDDEN, -1)], dim=1)
        predicted = self.to_points(self.decoder(tokens, ops.gather(centers, order), HIDDEN))
        return ops.chamfer_distance(predicted.view(-1, PATCH_SIZE, 3), ops.gather(patches, hidden).flatten(0, 1)).mean()


class PlainClassifier(PlainEncoder):
    def __init__(self):
        super().__init__()
        self.token, self.place = (nn.Parameter(0.02 * torch.randn(1, 1, WIDTH)) for _ in range(2))
        stages = [(nn.Linear(inputs, 256), nn.BatchNorm1d(256), nn.ReLU(), nn.Dropout()) for inputs in (2 * WIDTH, 256)]
        self.head = nn.Sequential(*stages[0], *stages[1], nn.Linear(256, 40))

    def forward(self, points):
        centers, _, tokens = self.embed(points)
        first, place = (extra.expand(len(points), -1, -1) for extra in (self.token, self.place))
        positions = torch.cat([place, self.encoder.position(centers)], dim=1)
        *_, tokens = self.encoder.levels(torch.cat([first, tokens], dim=1), positions)
        tokens = self.encoder.norm(tokens)
        logits = self.head(torch.cat([tokens[:, 0], tokens[:, 1:].max(1).values], dim=1))
        return F.cross_entropy(logits, torch.zeros(len(points), dtype=torch.long, device=points.device))


def stage(inputs, outputs):
    return nn.Sequential(nn.Conv1d(inputs, outputs, 1), nn.BatchNorm1d(outputs), nn.ReLU())


class PlainSegmenter(PlainEncoder):
    """With a category's 64 values it labels parts, and without them scenes."""

    def __init__(self, context, classes):
        super().__init__()
        self.context = nn.Parameter(torch.zeros(context))
        self.spread = nn.Sequential(stage(3 + 3 * WIDTH, 4 * WIDTH), stage(4 * WIDTH, 1024))
        self.head = nn.Sequential(
            stage(1024 + 6 * WIDTH + context, 512), nn.Dropout(), stage(512, 256), nn.Conv1d(256, classes, 1)
        )

    def forward(self, points):
        centers, _, tokens = self.embed(points, 2 * PATCHES)
        levels = list(self.encoder.levels(tokens, self.encoder.position(centers)))[3::4]
        tokens = torch.cat([self.encoder.norm(level) for level in levels], dim=2)
        shared = torch.cat([tokens.max(1).values, tokens.mean(1), self.context.expand(len(points), -1)], dim=1)
        distances, nearest = ops.knn(points, centers, 3)
        weights = F.normalize(1 / (distances + 1e-8), p=1, dim=2)
        carried = (tokens[torch.arange(len(points))[:, None, None], nearest] * weights[..., None]).sum(2)
        features = self.spread(torch.cat([points, carried], dim=2).mT)
        logits = self.head(torch.cat([features, shared[..., None].repeat(1, 1, points.shape[1])], dim=1))
        return F.cross_entropy(logits, torch.zeros(points.shape[:2], dtype=torch.long, device=points.device))


MODELS = {
    "pretrain": (PlainMaskedAutoencoder, 1024),
    "classify": (PlainClassifier, 1024),
    "parts": (partial(PlainSegmenter, 64, 50), 2048),
    "scenes": (partial(PlainSegmenter, 0, 13), 2048),
}


def take_turns(task, batch_size, precision, device):
    """Train the task's model, which maps points to a loss, on one batch that is already in memory."""
    make, num_points = MODELS[task]
    model = make().to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3, weight_decay=0.05)
    points, turns = torch.rand(batch_size, num_points, 3, device=device) * 2 - 1, Turns()
    while True:
        with torch.autocast(device, torch.bfloat16, enabled=precision == "bf16-mixed"):
            loss = model(points)
        loss.backward()
        if task != "pretrain":
            nn.utils.clip_grad_norm_(model.parameters(), 10)
        optimizer.step()
        optimizer.zero_grad()
        turns.report_and_wait(mask_ratio=HIDDEN / PATCHES)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=MODELS)
    parser.add_argument("batch_size", type=int)
    parser.add_argument("precision")
    parser.add_argument("device")
    take_turns(**vars(parser.parse_args()))
