import pytest
import torch
from support import PRETRAIN
from torch.testing import assert_close

import pointurrl
from pointurrl import InputError
from pointurrl.training.settings.requests import load_settings
from pointurrl.transforms import Crop, Jitter, PointDropout
from pointurrl.transforms.augmentation import NAMED, Flip, augment


def make_batch():
    """Points on a tilted plane, with an intensity that equals their label, and the plane's normal."""
    normal = torch.nn.functional.normalize(torch.tensor([1.0, 2, 3]), dim=0)
    xyz, labels = torch.randn(50, 200, 3), torch.arange(200).expand(50, -1)
    xyz -= (xyz @ normal)[..., None] * normal
    return {"points": torch.cat([xyz, labels[..., None], normal.expand_as(xyz)], dim=2), "point_labels": labels}


@pytest.mark.parametrize("steps", [*(NAMED[name] for name in NAMED if name not in ("jitter", "scan")), [Flip()]])
def test_normals_labels_and_other_features_follow_their_points(steps):
    batch = augment(make_batch(), steps, normals_at=4)
    xyz, intensity, normals = batch["points"].split([3, 1, 3], dim=2)
    assert torch.equal(intensity[..., 0].long(), batch["point_labels"])
    assert_close(normals.norm(dim=2), torch.ones(50, 200))
    assert ((xyz - xyz[:, :1]) * normals).sum(dim=2).abs().max() < 1e-4


@pytest.mark.parametrize("step", [PointDropout(0.5), Crop(0.5)])
def test_dropout_and_cropping_keep_at_least_their_share(step):
    line = torch.linspace(0, 1, 200)[None, :, None].expand(50, -1, 3)
    kept = [
        row.unique() for row in step({"points": line, "point_labels": torch.arange(200).expand(50, -1)})["point_labels"]
    ]
    assert 100 <= min(map(len, kept)) < 120 < 180 < max(map(len, kept))
    is_whole = [bool((rows.diff() == 1).all()) for rows in kept if len(rows) < 190]
    assert all(is_whole) if type(step) is Crop else not any(is_whole)


def test_jitter_has_its_spread():
    assert Jitter(0.03)({"points": torch.zeros(9, 999, 3)})["points"].std() == pytest.approx(0.03, rel=0.03)


def test_a_list_comes_from_a_key_or_a_file():
    assert load_settings(["experiment=demo", "augmentation=scanned"])["data"]["augmentation"][:2] == ["turn", "crop"]
    losses = [
        pointurrl.train(*PRETRAIN, word).metrics["train/loss"]
        for word in ("data.augmentation=stretch", "data.augmentation=[stretch]", "augmentation=scanned")
    ]
    assert losses[0] == losses[1] != losses[2]
    with pytest.raises(InputError, match=r"data\.augmentation must be one of none, .*jitter"):
        pointurrl.train(*PRETRAIN, "data.augmentation=[turn,shake]")
