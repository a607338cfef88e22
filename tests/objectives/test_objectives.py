from copy import deepcopy
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy.spatial import KDTree
from support import ENCODER, PRETRAIN, bare_trainer, shape, small_data
from torch import nn
from torch.testing import assert_close

import pointurrl
from pointurrl import InputError, PointEncoder, Pretrainer
from pointurrl.objectives import MomentumContrast, Objective, PatchReconstruction, Redundancy, ShapeField, Step

TUNED = {"contrastive_weight": 0, "field_weight": 2.0, "redundancy_weight": 0.01, "max_decoded": 3}


def built(objective, encoder=None):
    objective.build(encoder or PointEncoder(**ENCODER))
    return objective


def test_the_field_is_the_nearness_of_the_cloud_on_the_unit_sphere():
    field, cloud = built(ShapeField()), shape(3)
    centered = cloud - cloud.mean(axis=0)
    distances, _ = KDTree(centered / np.linalg.norm(centered, axis=1).max()).query(field.sites)
    found = field.compute_nearness(torch.tensor(cloud * 7 + 3).float()[None])[0]
    np.testing.assert_allclose(found, np.exp(-6 * distances), atol=1e-4)


def test_redundancy_is_the_log_determinant_of_the_blended_correlations():
    features = torch.randn(20, 6) @ torch.randn(6, 6) + 5
    loss, blended = built(Redundancy(), SimpleNamespace(width=3))(SimpleNamespace(pooled=features)).values()
    expected = 0.9 * np.eye(6) + 0.1 * np.corrcoef(features.T)
    np.testing.assert_allclose(blended, expected, atol=1e-5)
    assert loss.item() == pytest.approx(-10 * np.linalg.slogdet(expected + 0.1 * np.eye(6))[1] / 6, abs=1e-4)


def test_descending_redundancy_decorrelates_features():
    features = (torch.randn(64, 1) + 0.3 * torch.randn(64, 4)).requires_grad_()
    redundancy, optimizer = built(Redundancy(), SimpleNamespace(width=2)), torch.optim.Adam([features], 0.05)
    assert torch.corrcoef(features.T).min() > 0.8
    for _ in range(150):
        loss, redundancy.correlations = redundancy(SimpleNamespace(pooled=features)).values()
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
    assert not torch.equal(model.objectives["redundancy"].correlations.cpu(), torch.eye(32))


def test_an_export_leaves_out_what_only_these_losses_need():
    whole = pointurrl.train(*PRETRAIN, "recipe=tuned")
    exported = pointurrl.load(pointurrl.export(whole.folder, "model.safetensors"))
    assert (list(exported.objectives), exported.encoder.positions) == (["reconstruction"], "fourier")
    np.testing.assert_array_equal(exported.embed(shape(0)), whole.model.embed(shape(0)))


@pytest.mark.parametrize("key", ["field_weight", "redundancy_weight", "max_decoded"])
def test_a_negative_setting_is_named(key):
    with pytest.raises(InputError, match=f"model.{key} must be at least"):
        pointurrl.train(*PRETRAIN, f"model.{key}=-1")


def test_the_queue_wraps_round():
    moco = built(MomentumContrast(projection_width=1, queue_size=16))
    for keys in torch.arange(22.0)[:, None].split(6):
        moco.enqueue(keys)
    assert moco.queue[:, 0].tolist() == [*range(16, 22), *range(6, 16)]
    moco.enqueue(torch.arange(100.0, 120)[:, None])
    assert sorted(moco.queue[:, 0].tolist()) == list(range(104, 120))


def test_the_key_encoder_starts_as_a_copy_and_follows():
    encoder = PointEncoder(**ENCODER)
    moco = built(MomentumContrast(momentum=0.9), encoder)
    assert_close(moco.key_encoder.state_dict(), encoder.state_dict(), atol=0, rtol=0)
    assert_close(moco.key_head.state_dict(), moco.head.state_dict(), atol=0, rtol=0)
    with torch.no_grad():
        for parameter in [*encoder.parameters(), *moco.head.parameters()]:
            parameter += 1
    moco.after_optimizer_step(encoder)
    for key, query in [(moco.key_encoder, encoder), (moco.key_head, moco.head)]:
        assert_close(list(key.parameters()), [parameter - 0.9 for parameter in query.parameters()])
        assert not any(parameter.requires_grad for parameter in key.parameters())


def test_infonce_is_equation_7():
    encoder = PointEncoder(**ENCODER)
    moco = built(MomentumContrast(projection_width=8, queue_size=5, temperature=0.5), encoder)
    loss, accuracy, keys = moco(step := Step(encoder, torch.randn(3, 64, 3), 9)).values()
    encoding = step.encoding
    queries = nn.functional.normalize(moco.head(encoding.tokens.mean(1))).detach().numpy()
    positive, negative = np.exp((queries * keys.numpy()).sum(1) / 0.5), np.exp(queries @ moco.queue.numpy().T / 0.5)
    assert loss.item() == pytest.approx(-np.log(positive / (positive + negative.sum(1))).mean(), rel=1e-5)
    assert accuracy.item() == pytest.approx((positive > negative.max(1)).mean())


def test_a_key_does_not_depend_on_its_batch():
    encoder = PointEncoder(**ENCODER, drop_path=0)
    moco, points = built(MomentumContrast(), encoder), torch.randn(4, 64, 3)
    for _ in range(3):
        moco.compute_keys(encoder.patchify(torch.randn(4, 64, 3)))
    batches = [encoder.patchify(batch) for batch in (points, torch.cat([points[:1], 5 * points[1:]]))]
    assert_close(*(deepcopy(moco).compute_keys(patches)[0] for patches in batches))
    # The query encoder does depend on it, so the shortcut would be there for the taking.
    assert not torch.allclose(*(encoder.encode(patches).tokens[0] for patches in batches), atol=0.01)


class Spread(Objective):
    def forward(self, step):
        return step.pooled.std(dim=0).mean().neg()


@pytest.mark.parametrize(
    ("objectives", "passes"),
    [
        ({"mine": Spread()}, 1),
        ({"reconstruction": PatchReconstruction(), "contrast": MomentumContrast(weight=0.1), "mine": Spread(2)}, 1),
    ],
)
def test_any_objectives_share_one_pass_and_come_back_from_a_checkpoint(objectives, passes):
    model, calls, trainer = Pretrainer(PointEncoder(**ENCODER), objectives=objectives), [], bare_trainer()
    with model.encoder.transformer.register_forward_hook(lambda *_: calls.append(1)):
        trainer.fit(model, small_data(num_train=8))
    logged = trainer.callback_metrics
    assert_close(
        logged["train/loss"], sum(one.weight * logged[f"train/{name}_loss"] for name, one in objectives.items())
    )
    assert len(calls) == passes
    trainer.save_checkpoint("model.ckpt")
    loaded = pointurrl.load("model.ckpt")
    assert {name: type(one) for name, one in loaded.objectives.items()} == {k: type(v) for k, v in objectives.items()}
    assert_close(loaded.state_dict(), model.state_dict())


def test_pretraining_without_reconstruction_is_scored_by_its_probe():
    run = pointurrl.train(*PRETRAIN, "model.reconstruction_weight=0")
    assert {key for key in run.metrics if key.startswith("test/")} == {
        "test/num_samples",
        "test/probe_accuracy",
        "test/knn_accuracy",
    }
    with pytest.raises(InputError, match="no decoder"):
        run.model.reconstruct(shape(0))
    with pytest.raises(InputError, match="no other objective"):
        pointurrl.train(*PRETRAIN, "model.reconstruction_weight=0", "model.contrastive_weight=0")
