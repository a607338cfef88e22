from copy import deepcopy
from functools import partial

import numpy as np
import pytest
import torch
from lightning.pytorch import Callback
from scipy import stats
from scipy.spatial import KDTree
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from support import ENCODER, bare_trainer, shape, small_data
from torch.testing import assert_close
from torch.utils.data import DataLoader

import pointurrl
from pointurrl import InputError, Pretrainer
from pointurrl.models import schedule
from pointurrl.models.probe import probe_accuracy

small_model = partial(Pretrainer, ENCODER, queue_size=64)


class Record(Callback):
    def __init__(self, read):
        self.read, self.values = read, []

    def on_train_batch_end(self, trainer, model, *_):
        self.values.append(self.read(trainer, model))


@pytest.fixture(scope="module")
def trained():
    model = small_model()
    bare_trainer(max_epochs=3).fit(model, small_data())
    return model


@pytest.mark.parametrize("mask_token", ["class", "shared"])
def test_permuting_patches_permutes_predictions(mask_token):
    model = small_model(mask_token=mask_token).eval()
    patches = model.encoder.patchify(torch.randn(2, 64, 3))
    visible, hidden = model.masking.split(patches.centers, 10)
    predicted, order, stored = model(patches, visible, hidden), torch.randperm(10), torch.randperm(16)
    assert_close(model(patches, visible[:, torch.randperm(6)], hidden[:, order]), predicted[:, order])
    moved = patches.select(stored.expand(2, -1))
    assert_close(model(moved, stored.argsort()[visible], stored.argsort()[hidden]), predicted)
    assert not torch.allclose(predicted[:, 0], predicted[:, 1], atol=1e-3)


def test_hidden_points_do_not_reach_the_prediction_in_training():
    model = Pretrainer(ENCODER | {"drop_path": 0})
    patches = model.encoder.patchify(torch.randn(2, 64, 3))
    visible, hidden = torch.arange(16).expand(2, -1).split([6, 10], dim=1)
    before = model(patches, visible, hidden)
    patches.points[:, 6:] = torch.randn(2, 10, 8, 3)
    assert_close(model(patches, visible, hidden), before)


@pytest.mark.parametrize("contrastive_weight", [0, 0.1])
@pytest.mark.parametrize("mask_token", ["class", "shared"])
def test_models_a_to_d(contrastive_weight, mask_token):
    model, seen = small_model(contrastive_weight=contrastive_weight, mask_token=mask_token), {}
    model.encoder.transformer.register_forward_hook(lambda _, inputs, output: seen.update(encoded=output))
    model.decoder.transformer.register_forward_pre_hook(lambda _, inputs: seen.update(slots=inputs[0]))
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    model.on_after_backward = lambda: seen.update(unused=sum(parameter.grad is None for parameter in trained))
    trainer = bare_trainer(limit_train_batches=1)
    trainer.fit(model, small_data())
    if mask_token == "class":
        assert torch.equal(seen["slots"][:, -1], seen["encoded"][:, 0])
    else:
        assert len(seen["slots"][:, -1].unique(dim=0)) == 1
    logged = trainer.callback_metrics
    assert (
        ("contrastive" not in model.objectives) == ("train/contrastive_loss" not in logged) == (contrastive_weight == 0)
    )
    expected = logged["train/reconstruction_loss"] + contrastive_weight * logged.get("train/contrastive_loss", 0)
    assert_close(logged["train/loss"], expected)
    assert seen["unused"] == 0


def test_training_draws_a_ratio_for_each_batch():
    ratios = Record(lambda _, model: model.mask_ratio)
    model = Pretrainer(ENCODER | {"num_patches": 64, "depth": 1}, contrastive_weight=0)
    bare_trainer(max_epochs=6, callbacks=[ratios]).fit(model, small_data(batch_size=2))
    paper = stats.truncnorm(-0.6, 1.8, loc=0.55, scale=0.25)
    assert stats.kstest(np.array(ratios.values) + 0.5 / 64, paper.cdf).pvalue > 0.01


@pytest.mark.parametrize(("ratio", "hidden"), [(0, 1), (1, 15)])
def test_training_keeps_a_patch_on_each_side(ratio, hidden):
    trainer = bare_trainer(limit_train_batches=1, log_every_n_steps=1)
    trainer.fit(small_model(mask={"mean": ratio, "std": 0}), small_data())
    assert trainer.callback_metrics["train/mask_ratio"] == hidden / 16
    assert trainer.callback_metrics["train/loss"].isfinite()


def test_the_queue_fills_and_validation_leaves_moco_alone():
    model, data = small_model(), small_data(val_fraction=0.3)
    initial = model.objectives["contrastive"].queue.clone()
    bare_trainer().fit(model, data)
    assert model.objectives["contrastive"].active_size == 16
    assert (model.objectives["contrastive"].queue[:16] != initial[:16]).any(dim=1).all()
    before = deepcopy(model.state_dict())
    assert bare_trainer().validate(model, data, verbose=False)[0]["val/patch_chamfer_l2"] > 0
    assert_close(model.state_dict(), before, atol=0, rtol=0)


def test_the_key_encoder_moves_once_per_optimiser_step():
    keys = Record(lambda _, model: model.objectives["contrastive"].key_encoder.class_token.sum().item())
    bare_trainer(accumulate_grad_batches=3, callbacks=[keys]).fit(small_model(), small_data())
    assert (np.diff(keys.values) != 0).tolist() == [False, True, False, False, True]


@pytest.mark.parametrize("precision", ["bf16-mixed", "16-mixed"])
@pytest.mark.filterwarnings("ignore:You passed `Trainer")
def test_mixed_precision_trains(device, precision):
    trainer, model = bare_trainer(accelerator=device, precision=precision, gradient_clip_val=10), small_model()
    trainer.fit(model, small_data())
    assert all(value.isfinite().all() for value in model.state_dict().values())
    assert trainer.callback_metrics["train/reconstruction_loss"].dtype == torch.float32


def test_the_rate_warms_up_then_decays():
    rates = Record(lambda trainer, _: trainer.optimizers[0].param_groups[0]["lr"])
    bare_trainer(max_epochs=10, callbacks=[rates]).fit(small_model(contrastive_weight=0), small_data())
    # Read after each step, so value i is the rate of step i + 1.
    assert rates.values[:5] == pytest.approx(np.arange(2, 7) / 6 * 1e-3, abs=1e-6)
    assert rates.values[32] == pytest.approx(0.5e-3, abs=1e-6)
    assert rates.values[-1] == pytest.approx(1e-6)


@pytest.mark.parametrize(("epochs", "steps"), [(0, 0), (0.5, 3)])
def test_a_short_warm_up_lasts_its_epochs(epochs, steps):
    rates = Record(lambda trainer, _: trainer.optimizers[0].param_groups[0]["lr"])
    model = small_model(contrastive_weight=0, warmup_epochs=epochs)
    bare_trainer(max_epochs=10, callbacks=[rates]).fit(model, small_data())
    assert np.argmax(rates.values) == max(0, steps - 2)


def test_scaling_changes_nothing_at_the_papers_size():
    steps = 41952 // 64
    assert schedule.warmup_steps(10, steps, 300 * steps) == 10 * steps
    contrast = Pretrainer(ENCODER).objectives["contrastive"]
    contrast.start_training(300 * steps, 41952)
    assert (contrast.momentum, contrast.active_size) == (0.999, 16384)
    contrast.start_training(1500, 9843)
    assert (contrast.momentum, schedule.warmup_steps(10, 150, 1500)) == (0.99, 150)


def test_a_bare_trainer_with_a_plain_loader_gives_a_checkpoint_that_loads():
    model, trainer = Pretrainer(ENCODER, queue_size=np.int64(32)), bare_trainer()
    trainer.fit(model, DataLoader([{"points": torch.randn(64, 3)} for _ in range(10)], batch_size=4))
    trainer.save_checkpoint("model.ckpt")
    for loaded in (pointurrl.load("model.ckpt"), Pretrainer.load_from_checkpoint("model.ckpt", weights_only=True)):
        assert_close(loaded.state_dict(), model.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize("hidden", range(17))
def test_reconstruct_at_every_ratio(trained, hidden):
    cloud = shape(5) * 100 + 5000
    result = trained.reconstruct(cloud, mask_ratio=hidden / 16)
    assert result.points.shape == (16 * 8, 3)
    assert result.is_predicted.sum() == len(result.hidden) == hidden * 8
    assert np.isfinite(result.points).all()
    assert KDTree(cloud).query(np.concatenate([result.visible, result.hidden]))[0].max() < 1e-3
    assert (result.patch_chamfer_l2 > 0) == (hidden > 0)


@pytest.mark.parametrize("batch", [1, 2, 3])
def test_reconstruction_does_not_depend_on_the_batch(trained, batch):
    clouds = [shape(index) for index in range(batch)]
    for together, cloud in zip(trained.reconstruct(clouds, 0.7), clouds, strict=True):
        np.testing.assert_allclose(together.points, trained.reconstruct(cloud, 0.7).points, atol=1e-5)


def test_test_scores_do_not_depend_on_the_batch_size(trained):
    first, second = (bare_trainer().test(trained, small_data(batch_size=size), verbose=False)[0] for size in (3, 16))
    assert first == pytest.approx(second, rel=1e-5)
    assert first["test/num_samples"] == 16
    by_class = [value for key, value in first.items() if key.startswith("test/patch_chamfer_l2/")]
    assert np.mean(by_class) == pytest.approx(first["test/patch_chamfer_l2"], rel=1e-5)


def test_embed_ignores_order_scale_offset_and_company(trained):
    clouds = [shape(index, size) for index, size in enumerate([40, 64, 300, 5000])]
    expected = trained.embed(clouds)
    assert (expected.shape, expected.dtype) == ((4, 32), np.float32)
    assert expected.std(axis=0).mean() > 0.01
    moved = [np.random.default_rng(0).permutation(cloud) * 37 + [512695.12, 5648349.89, 310] for cloud in clouds]
    np.testing.assert_allclose(trained.embed(moved), expected, atol=1e-4)
    np.testing.assert_allclose(trained.embed(clouds, batch_size=1), expected, atol=1e-5)
    assert trained.training, "embed leaves the mode as it found it"


def test_embed_takes_each_form_of_input(trained):
    cloud = shape(0)
    x, y, z = cloud.T
    expected = trained.embed([cloud])
    with_gaps, with_colour = np.vstack([cloud, [np.nan, 0, 0]]), np.hstack([cloud, cloud**2])
    for form in (cloud, cloud[None], torch.tensor(cloud), cloud.tolist(), iter([cloud]), with_gaps, with_colour):
        np.testing.assert_allclose(trained.embed(form), expected, atol=1e-5)
    np.testing.assert_allclose(trained.embed(np.stack([x, -z, y], 1), up="z"), expected, atol=1e-5)
    np.testing.assert_allclose(trained.embed(np.stack([y, -x, z], 1), up="x"), expected, atol=1e-5)
    assert trained.embed([]).shape == (0, 32)
    with pytest.warns(UserWarning, match="Input 1 has 10 points.*padded"):
        trained.embed([cloud, cloud[:10]])


@pytest.mark.parametrize(
    "wrong", [np.zeros((0, 3)), np.ones((50, 3)), np.full((50, 3), np.nan), shape(0).T, shape(0)[:, :2], [["a"] * 3]]
)
def test_embed_names_a_bad_input(trained, wrong):
    with pytest.raises(InputError, match="Input 1"):
        trained.embed([shape(0), wrong])


def test_the_probe_is_scikit_learns_linear_svm():
    labels = torch.arange(1600) % 6 * 2
    features = (torch.randn(12, 20)[labels] + 2.5 * torch.randn(1600, 20)) @ torch.randn(20, 30) + 5
    svm = make_pipeline(StandardScaler(), LinearSVC(C=0.01)).fit(features[:600], labels[:600])
    theirs = torch.from_numpy(svm.predict(features[600:]))
    assert probe_accuracy(features[:600], labels[:600], features[600:], theirs) > 0.995
    assert probe_accuracy(features[:600], labels[:600], features[600:], labels[600:]) < 0.9
