import numpy as np
import pytest
import torch
from scipy.spatial import KDTree
from support import ENCODER, PRETRAIN, bare_trainer, shape, small_data
from torch.testing import assert_close

import pointurrl
from pointurrl import InputError, Pretrainer
from pointurrl.nn.pooled_losses import Redundancy, ShapeField

TUNED = {"contrastive_weight": 0, "field_weight": 2.0, "redundancy_weight": 0.01, "max_decoded": 3}


def test_the_field_is_the_nearness_of_the_cloud_on_the_unit_sphere():
    field, cloud = ShapeField(8), shape(3)
    centered = cloud - cloud.mean(axis=0)
    distances, _ = KDTree(centered / np.linalg.norm(centered, axis=1).max()).query(field.sites)
    found = field.nearness(torch.tensor(cloud * 7 + 3).float()[None])[0]
    np.testing.assert_allclose(found, np.exp(-6 * distances), atol=1e-4)


def test_redundancy_is_the_log_determinant_of_the_blended_correlations():
    features = torch.randn(20, 6) @ torch.randn(6, 6) + 5
    loss, blended = Redundancy(6)(features)
    expected = 0.9 * np.eye(6) + 0.1 * np.corrcoef(features.T)
    np.testing.assert_allclose(blended, expected, atol=1e-5)
    assert loss.item() == pytest.approx(-10 * np.linalg.slogdet(expected + 0.1 * np.eye(6))[1] / 6, abs=1e-4)


def test_descending_redundancy_decorrelates_features():
    features = (torch.randn(64, 1) + 0.3 * torch.randn(64, 4)).requires_grad_()
    redundancy, optimizer = Redundancy(4), torch.optim.Adam([features], 0.05)
    assert torch.corrcoef(features.T).min() > 0.8
    for _ in range(150):
        loss, redundancy.correlations = redundancy(features)
        optimizer.zero_grad(), loss.backward(), optimizer.step()
    assert (torch.corrcoef(features.T) - torch.eye(4)).abs().max() < 0.2


@pytest.mark.parametrize(("precision", "batch_size"), [("32", 8), ("32", 1), ("bf16-mixed", 8)])
def test_the_losses_add_up_and_reach_every_weight(device, precision, batch_size):
    model, unused, decoded = Pretrainer(ENCODER | {"positions": "fourier"}, **TUNED), [], []
    model.on_after_backward = lambda: unused.extend(name for name, one in model.named_parameters() if one.grad is None)
    model.decoder.register_forward_hook(lambda _, inputs, output: decoded.append(output.shape[1]))
    trainer = bare_trainer(accelerator=device, precision=precision, limit_train_batches=3)
    trainer.fit(model, small_data(batch_size=batch_size))
    logged = {key.removeprefix("train/"): value for key, value in trainer.callback_metrics.items()}
    expected = logged["reconstruction_loss"] + 2 * logged["field_loss"] + 0.01 * logged["redundancy_loss"]
    assert_close(logged["loss"], expected)
    assert (unused, decoded) == ([], [3, 3, 3])
    assert all(value.isfinite().all() for value in model.state_dict().values())
    assert not torch.equal(model.redundancy.correlations.cpu(), torch.eye(32))


def test_an_export_leaves_out_what_only_these_losses_need():
    whole = pointurrl.train(*PRETRAIN, "recipe=tuned")
    exported = pointurrl.load(pointurrl.export(whole.folder, "model.safetensors"))
    assert (exported.field, exported.redundancy, exported.encoder.positions) == (None, None, "fourier")
    np.testing.assert_array_equal(exported.embed(shape(0)), whole.model.embed(shape(0)))


@pytest.mark.parametrize("key", ["field_weight", "redundancy_weight", "max_decoded"])
def test_a_negative_setting_is_named(key):
    with pytest.raises(InputError, match=f"model.{key} must be at least"):
        pointurrl.train(*PRETRAIN, f"model.{key}=-1")
