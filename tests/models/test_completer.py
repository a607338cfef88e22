from pathlib import Path

import numpy as np
import pytest
import scans
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import KDTree
from support import ENCODER, PRETRAIN, SMALL, bare_trainer, ready, run_main, shape, small_data
from torch.testing import assert_close

import pointurrl
from pointurrl import Completer, InputError, read_points
from pointurrl.models import completer
from pointurrl.models.metrics import completion_scores
from pointurrl.models.optimizers import Muon
from pointurrl.transforms.density import upsample_points
from pointurrl.transforms.partial import order_by_visibility, sample_partial_view

HALF = (lambda whole: whole[whole[:, 0] < np.median(whole[:, 0])])(shape(5, 400))
COMPLETE = ["experiment=complete_modelnet40", "data=synthetic", *SMALL, "data.num_train=48", "data.num_test=8"]


@pytest.fixture(scope="module")
def model(stored):
    return pointurrl.load(stored("completer"))


def sphere(size):
    return torch.nn.functional.normalize(torch.randn(1, size, 3), dim=2)


@given(st.integers(201, 5000))
def test_the_given_points_come_first_and_the_count_is_as_asked(model, count):
    (result,) = model.completions(HALF, count)
    assert result.points.shape == (count, 3)
    np.testing.assert_array_equal(result.points[~result.is_predicted], HALF)
    assert len(np.unique(result.points, axis=0)) == count


def test_a_foreign_frame_order_and_company_change_nothing(model):
    plain = model.complete(HALF, 400)[200:]
    foreign = model.complete([shape(1), HALF[::-1] * 100 + 5000], 900)[1], model.complete(HALF * 100 + 5000, 400)
    np.testing.assert_allclose((foreign[1][200:] - 5000) / 100, plain, atol=1e-4)
    np.testing.assert_allclose((foreign[0][200:210] - 5000) / 100, plain[:10], atol=1e-4)
    z_up = model.complete(HALF[:, [0, 2, 1]] * [1, -1, 1], 400, up="z")
    np.testing.assert_allclose(z_up[200:, [0, 2, 1]] * [1, 1, -1], plain, atol=1e-4)


def test_a_result_smaller_than_the_input_still_has_predictions(model):
    with pytest.warns(UserWarning, match="has 200 points, and only"):
        (result,) = model.completions(HALF, 100)
    assert len(result.points) == 100 > len(result.given) > 0
    assert set(map(tuple, result.given)) <= set(map(tuple, HALF))


@pytest.mark.parametrize(
    ("cloud", "cause"),
    [
        (HALF[:10], "only 10 different points"),
        (np.tile(HALF[:5], (50, 1)), "only 5 different points"),
        (np.ones((100, 3)), "no extent"),
        (np.outer(np.arange(100), [1, 2, 3]), "on one line"),
    ],
)
def test_too_little_of_a_shape_is_refused(model, cloud, cause):
    with pytest.raises(InputError, match=f"Input 0 .*{cause}"):
        model.complete(cloud)


def test_the_command_marks_its_points_and_sets_bad_files_aside(model, stored):
    scans.save("scans/half.las", HALF + scans.MAP_OFFSET), scans.save("scans/speck.xyz", HALF[:10])
    with pytest.warns(UserWarning, match="speck.xyz has only 10"):
        assert run_main("complete", "scans", "--model", stored("completer"), "--num-points", 500, "-o", "out") == 1
    found = read_points("out/half.ply")
    np.testing.assert_array_equal(found.xyz, model.complete("scans/half.las", 500))
    assert found.fields["predicted"].tolist() == [0] * 200 + [1] * 300


def test_training_shows_the_network_nothing_of_the_missing_part(monkeypatch):
    model, whole, seen = Completer(ENCODER), sphere(64), []
    monkeypatch.setattr(completer, "sample_partial_view", lambda *_: (torch.arange(64)[None], torch.tensor([30])))
    model.register_forward_hook(lambda module, inputs, missing: seen.append(missing.points))
    for factor in (1, 5):
        torch.manual_seed(0)
        model.training_step({"points": torch.cat([whole[:, :30], factor * whole[:, 30:]], dim=1)}, 0)
    assert torch.equal(*seen)


def test_a_scanner_sees_the_near_side_and_a_cut_takes_one_region():
    points, direction = sphere(4096), torch.tensor([[0.6, 0.0, 0.8]])
    order, seen = order_by_visibility(points, direction)
    facing = points[0, order[0]] @ direction[0]
    assert 0.35 < seen / 4096 < 0.6
    assert (facing[:seen] > -0.1).float().mean() > 0.97
    assert (facing[seen:] < 0.4).float().mean() > 0.97
    order, kept = sample_partial_view(points.expand(50, -1, -1), 0.25, 0.75, scan_share=0)
    assert 1024 <= kept.min() < 1400 < 2700 < kept.max() <= 3072
    assert points[0, order[0, kept[0] :]].mean(dim=0).norm() > 0.2


def test_new_points_lie_on_the_surface():
    between = upsample_points(sphere(2000)[0].numpy(), 5000)
    assert np.abs(np.linalg.norm(between, axis=1) - 1).max() < 0.01


def test_the_scores_are_pointrs(monkeypatch):
    """Worked out again with SciPy, from the completions that scoring made."""
    data, model, calls = ready(small_data(num_test=17, batch_size=17)), Completer(ENCODER, num_queries=6), []
    model.use_data(data.describe())
    monkeypatch.setattr(completer, "completion_scores", lambda *pair: calls.append(pair) or completion_scores(*pair))
    (scores,) = bare_trainer().test(model, data, verbose=False)
    expected = np.zeros((8, 3, 17, 3))
    for case, (completed, whole) in zip(np.ndindex(8, 3), calls, strict=True):
        viewpoint, removed = 1 - 2 * np.array(np.unravel_index(case[0], (2, 2, 2))), 16 * (case[1] + 1)
        for index, (ours, truth) in enumerate(zip(completed.numpy(), whole.numpy(), strict=True)):
            (forth, nearest), (back, _) = KDTree(truth).query(ours), KDTree(ours).query(truth)
            cut = np.linalg.norm(truth - viewpoint, axis=1).argsort()[:removed]
            assert (len(ours), forth[:16].max(), set(nearest[:16]) & set(cut)) == (64, 0, set())
            precision, recall = np.mean(forth < 0.01), np.mean(back < 0.01)
            l2, l1 = np.mean(forth**2) + np.mean(back**2), (forth.mean() + back.mean()) / 2
            expected[case][index] = l2, l1, 2 * precision * recall / (precision + recall)
    weights = np.array([0.5, *[1] * 15, 0.5]) / 16  # The first class has two shapes.
    for column, name in enumerate(["chamfer_l2", "chamfer_l1", "f_score"]):
        assert scores[f"test/{name}"] == pytest.approx(expected[..., column].mean(axis=(0, 1)) @ weights, rel=1e-4)
    assert scores["test/chamfer_l2_hard"] == pytest.approx(expected[:, 2, :, 0].mean(axis=0) @ weights, rel=1e-4)
    assert scores["test/chamfer_l2/bed"] == pytest.approx(expected[:, :, 1, 0].mean(), rel=1e-4)


def test_it_starts_from_the_pretrained_encoder_and_decoder_or_from_a_whole_completer():
    pretrained = pointurrl.train(*PRETRAIN, "model.mask_token=shared")
    words = *COMPLETE, "model.lr=1e-12", "trainer.limit_test_batches=0"
    first = pointurrl.train(*words, f"pretrained={pretrained.folder}")
    for name, parameter in first.model.named_parameters():
        if name.startswith(("encoder.", "decoder.")):
            assert_close(parameter, pretrained.model.get_parameter(name))
    second = pointurrl.train(*words, f"pretrained={first.folder}", "seed=1")
    assert_close(list(second.model.parameters()), list(first.model.parameters()))


def test_training_completes_better_than_leaving_the_input_alone():
    run = pointurrl.train(*COMPLETE, "trainer.max_epochs=20", "model.lr=5e-3", "score_untrained=true")
    assert run.metrics["test/chamfer_l2"] < 0.85 * run.metrics["test/input_chamfer_l2"]
    assert run.metrics["test/chamfer_l2"] < 0.65 * run.metrics["untrained/chamfer_l2"]
    assert all(f"<figcaption>{view}<" in Path(run.folder, "report.html").read_text() for view in ("before", "after"))


def test_muon_steps_like_pytorchs():
    ours = [torch.nn.Parameter(torch.randn(size)) for size in [(64, 96), (96, 64), (5,)]]
    theirs, start = ([torch.nn.Parameter(one.detach().clone()) for one in ours] for _ in range(2))
    options = {"lr": 0.01, "weight_decay": 0.1}
    optimizers = (
        Muon([{"params": ours[:2], "muon": True}, {"params": ours[2:]}], **options),
        torch.optim.Muon(theirs[:2], adjust_lr_fn="match_rms_adamw", **options),
        torch.optim.AdamW(theirs[2:], **options),
    )
    for _ in range(3):
        for one, other in zip(ours, theirs, strict=True):
            one.grad = torch.randn_like(one)
            other.grad = one.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    for one, other, first in zip(ours, theirs, start, strict=True):
        assert (one - other).norm() < 0.05 * (other - first).norm()  # PyTorch's rounds to bf16.
