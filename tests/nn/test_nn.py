from copy import deepcopy

import pytest
import torch
from scipy import stats
from support import ENCODER
from torch import nn
from torch.testing import assert_close

from pointurrl import InputError, PointEncoder, Pretrainer
from pointurrl.nn import Masking, PatchEmbedder, embedder
from pointurrl.nn.masking import count_hidden
from pointurrl.nn.transformer import Block, Transformer
from pointurrl.training.settings.requests import load_settings


def count_parameters(module):
    return sum(parameter.numel() for parameter in module.parameters())


class PlainEmbedder(nn.Module):
    """The embedder written out layer by layer."""

    def __init__(self, fast):
        super().__init__()
        for name, child in fast.named_children():
            setattr(self, name, nn.BatchNorm1d(len(child.weight)).double() if "norm" in name else deepcopy(child))
        self.load_state_dict(fast.state_dict())

    def forward(self, patches):
        def per_point(norm, features):
            return norm(features.flatten(0, 2)).view_as(features).relu()

        local = self.widen(per_point(self.lift_norm, self.lift(patches)))
        joined = torch.cat([local.amax(2, keepdim=True).expand_as(local), local], dim=3)
        return self.project(per_point(self.mix_norm, self.mix(joined))).amax(2)


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("block", [2**20, 1000])
def test_the_fast_embedder_is_the_plain_one(device, training, block, monkeypatch):
    monkeypatch.setattr(embedder, "_CPU_BLOCK", block)
    fast = PatchEmbedder(12, 8).double()
    for norm in (fast.lift_norm, fast.mix_norm):
        nn.init.normal_(norm.weight)
        nn.init.normal_(norm.bias)
        norm.num_batches_tracked += 100
    plain = PlainEmbedder(fast).to(device).train(training)
    fast.to(device).train(training)
    patches = torch.randn(3, 5, 7, 3, dtype=torch.float64, device=device) + 0.5
    weights = torch.randn(3, 5, 12, device=device)
    outputs = [model(patches) for model in (fast, plain)]
    assert_close(*outputs)
    for output in outputs:
        (output * weights).sum().backward()
    assert_close(*({name: value.grad for name, value in model.named_parameters()} for model in (fast, plain)))
    assert_close(fast.state_dict(), plain.state_dict())
    with torch.no_grad():
        assert_close(fast(patches), plain(patches))


def test_one_step_gives_usable_running_statistics():
    model, patches = PointEncoder(**ENCODER).embedder, 0.1 * torch.randn(8, 16, 32, 3)
    assert_close(model(patches), model.eval()(patches), atol=1e-3, rtol=1e-2)


def test_skipped_tokens_only_leave_outputs_out():
    transformer, (tokens, positions) = Transformer(16, 3, 2, 0.0), torch.randn(2, 4, 9, 16)
    assert_close(transformer(tokens, positions, skip=4), transformer(tokens, positions)[:, 4:])


def test_both_attention_paths_agree():
    block, tokens = Block(16, 2, 0.0).double(), torch.randn(2, 5, 16, dtype=torch.float64)
    with torch.no_grad():
        fused = block(tokens)
    assert_close(block(tokens), fused)


def test_stochastic_depth_drops_whole_clouds_and_keeps_the_mean():
    block, update = Block(4, 1, drop_path=0.25), torch.ones(4000, 3, 4)
    added = block._add(torch.zeros_like(update), lambda tokens, skip: tokens + 1, 0)
    assert (added.flatten(1).std(dim=1) == 0).all()
    assert (added == 0).float().mean() == pytest.approx(0.25, abs=0.03)
    assert added.mean() == pytest.approx(1, abs=0.04)


def test_sizes_are_the_published_ones():
    model = Pretrainer({"class_token": False}, mask_token="shared")
    assert count_parameters(model.encoder.embedder) == 494_464
    assert count_parameters(model.encoder) == 21_825_024
    assert count_parameters(model.encoder) + count_parameters(model.decoder) == 29_006_432
    assert count_parameters(model.objectives["contrastive"].head) == 459_776
    base, tiny = (
        load_settings(["experiment=pretrain_synthetic", f"encoder={name}"])["encoder"] for name in ("base", "tiny")
    )
    assert Pretrainer(base).encoder.arguments == PointEncoder().arguments
    assert sum(value.numel() for value in Pretrainer(tiny).parameters() if value.requires_grad) <= 2_000_000


def test_a_small_cloud_is_padded_with_a_warning():
    with pytest.warns(UserWarning, match="10 points.* 16 .*padded"):
        assert PointEncoder(**ENCODER)(torch.randn(2, 10, 3)).tokens.isfinite().all()


def test_added_features_start_without_effect():
    encoder, points = PointEncoder(**ENCODER).eval(), torch.randn(2, 64, 6)
    assert_close(encoder.copy_with(num_features=3).eval()(points), encoder(points[..., :3]))


@pytest.mark.parametrize(
    ("masking", "distribution"),
    [
        (Masking(), stats.truncnorm(-0.6, 1.8, loc=0.55, scale=0.25)),
        (Masking(mean=0.3, std=0.1, high=0.9), stats.truncnorm(1, 6, loc=0.3, scale=0.1)),
        (Masking("uniform", low=0.2, high=0.7), stats.uniform(0.2, 0.5)),
    ],
)
def test_ratios_follow_the_distribution(masking, distribution):
    assert stats.kstest([masking.sample_ratio() for _ in range(5000)], distribution.cdf).pvalue > 0.01


def test_no_spread_means_a_fixed_ratio_also_outside_the_bounds():
    assert {Masking(mean=0.3, std=0).sample_ratio() for _ in range(9)} == {0.3}
    assert (count_hidden(0.6, 64), count_hidden(0.29, 100), count_hidden(1, 64)) == (38, 29, 64)


@pytest.mark.parametrize("pattern", ["random", "block"])
def test_each_cloud_has_its_own_mask(pattern):
    centers = torch.randn(1, 64, 3).expand(32, -1, -1)
    visible, hidden = Masking(pattern=pattern).split(centers, 38)
    assert hidden.shape == (32, 38)
    assert (torch.cat([visible, hidden], 1).sort().values == torch.arange(64)).all()
    assert len(hidden.sort().values.unique(dim=0)) > 16
    distances = torch.cdist(centers[0], centers[0])[hidden[:, 0]]
    is_block = distances.gather(1, hidden).amax(1) <= distances.gather(1, visible).amin(1)
    assert is_block.all() if pattern == "block" else not is_block.any()


@pytest.mark.parametrize("wrong", [{"mean": 55}, {"std": -1}, {"low": 0.9, "high": 0.5}, {"mean": 0.1, "std": 0.01}])
def test_impossible_masking_is_refused(wrong):
    with pytest.raises(InputError, match=f"^{next(iter(wrong))} must"):
        Masking(**wrong)
