"""Finding out from the training labels how much of their pose a dataset's objects share."""

import sys
from dataclasses import replace
from typing import cast

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pointurrl import ops
from pointurrl.data import PointDataModule
from pointurrl.data.objects import Objects
from pointurrl.models import Backbone
from pointurrl.nn import Encoder
from pointurrl.transforms import UpAxis
from pointurrl.transforms.pose import TO_Y_UP

_MOST_OBJECTS, _POINTS_PER_OBJECT, _FOLDS = 500, 16, 10
# In standard errors. A model that wrongly assumes a pose fails on turned files, so chance alone must not suggest one.
_MARGIN = 3.5


def choose_pose(data: PointDataModule, encoder: Encoder) -> tuple[UpAxis, bool]:
    """Choose the up axis, and whether objects are aligned, for data that is set up in its files' own axes.

    Each candidate's features are scored by a cross-validated ridge regression on training objects alone. One that
    assumes more is chosen only if it is clearly better.
    """
    train: Objects = data.splits["train"].sample_distinct(_MOST_OBJECTS)
    batches = [data.finish_batch(batch, random=False) for batch in data.loader(train, batch_size=32)]
    backbone = Backbone(encoder)

    def measure(up: UpAxis, aligned: bool = False) -> Tensor:
        """Give each object's held-out error (n,)."""
        rotation, pairs = torch.tensor(TO_Y_UP.get(up, np.eye(3)), dtype=torch.float32), []
        with backbone.evaluating(replace(data.preprocessing, up_axis=up, aligned=aligned).pose):
            for batch in batches:
                points = batch["points"][..., : 3 + encoder.num_features]
                pairs.append(
                    _pair_with_labels(encoder, torch.cat([points[..., :3] @ rotation, points[..., 3:]], 2), batch, data)
                )
        return _cross_validate(*map(torch.cat, zip(*pairs, strict=True)))

    def is_clearly_lower(errors: Tensor, others: Tensor) -> bool:
        return bool((gains := others - errors).mean() > _MARGIN * gains.std() / len(gains) ** 0.5)

    up, aligned = "any", False
    if len(train) >= _FOLDS:
        errors: dict[str, Tensor] = {axis: measure(axis) for axis in ("any", "x", "y", "z")}
        best = min("xyz", key=lambda axis: errors[axis].mean().item())
        errors[f"-{best}"] = measure(cast(UpAxis, f"-{best}"))
        best = min((best, f"-{best}"), key=lambda axis: errors[axis].mean().item())
        up = best if is_clearly_lower(errors[best], errors["any"]) else up
        aligned = is_clearly_lower(measure(cast(UpAxis, best), aligned=True), errors[up])
        up = best if aligned else up
    found = "no shared pose clearly helps" if up == "any" else "files to predict must be posed like these"
    choice = f"data.up_axis={up}{' data.aligned=true' * aligned}"
    print(f"Chose {choice} on {len(train)} training objects: {found}.", file=sys.stderr)
    return cast(UpAxis, up), aligned


def _pair_with_labels(
    encoder: Encoder, points: Tensor, batch: dict[str, Tensor], data: PointDataModule
) -> tuple[Tensor, Tensor]:
    """Give features (B, R, F) and what they are to predict (B, R, T), for each object or for R of its points."""
    encoding = encoder(points)
    if data.labels == "points":
        rows = slice(None, None, max(1, points.shape[1] // _POINTS_PER_OBJECT))
        features = ops.interpolate(points[:, rows, :3], encoding.centers, encoding.tokens)
        return features, F.one_hot(batch["point_labels"][:, rows] + 1, len(data.point_class_names) + 1)[..., 1:].float()
    targets = batch["targets"] if "targets" in batch else F.one_hot(batch["labels"], len(data.class_names))
    return encoding.pooled()[:, None], targets[:, None].float()


def _cross_validate(features: Tensor, targets: Tensor) -> Tensor:
    """Compute each object's mean squared error (n,) under a ridge regression that was fitted on the other folds."""
    features, targets = (values.double() - values.double().mean(dim=(0, 1)) for values in (features, targets))
    features = features / features.square().mean(dim=(0, 1)).sqrt().clamp_min(1e-6)
    rows, errors = features.flatten(0, 1), targets.new_zeros(len(targets))
    gram, products = rows.T @ rows + 0.3 * rows.shape[1] * torch.eye(rows.shape[1]), rows.T @ targets.flatten(0, 1)
    for fold in range(_FOLDS):
        held, truth = features[fold::_FOLDS], targets[fold::_FOLDS]
        flat = held.flatten(0, 1)
        weights = torch.linalg.solve(gram - flat.T @ flat, products - flat.T @ truth.flatten(0, 1))
        errors[fold::_FOLDS] = (held @ weights - truth).square().mean(dim=(1, 2))
    return errors
