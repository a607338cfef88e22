import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from pointurrl import InputError, ops
from pointurrl.ops import backend, builtin, cpu

with_fixtures = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
MAP_OFFSET = torch.tensor([512695.12, 5648349.89, 310.0], dtype=torch.float64)


@pytest.fixture(params=["builtin", "torch", "pytorch3d"], autouse=True)
def chosen_backend(request, monkeypatch):
    if request.param == "pytorch3d":
        pytest.importorskip("pytorch3d")
    monkeypatch.setenv("POINTURRL_OPS", request.param)
    assert ops.backend_name() == {"torch": "builtin"}.get(request.param, request.param)


@pytest.fixture
def oracle(shared, device):
    return {key: torch.from_numpy(value).to(device) for key, value in np.load(shared / "oracles/pytorch3d.npz").items()}


def all_pairs(a, b):
    return (a.double()[:, :, None] - b.double()[:, None]).square().sum(-1)


def slow_fps(cloud, count, start):
    chosen, distances = [start], all_pairs(cloud[None], cloud[None])[0]
    while len(chosen) < count:
        chosen.append(int(distances[chosen].amin(0).argmax()))
    return chosen


def test_fps_matches_the_oracle(oracle):
    assert torch.equal(ops.farthest_point_sample(oracle["points"], 64), oracle["fps_indices"])


def test_knn_matches_the_oracle(oracle):
    distances, indices = ops.knn(ops.gather(oracle["points"], oracle["fps_indices"]), oracle["points"], 32)
    assert_close(distances, oracle["knn_squared_distances"], atol=1e-7, rtol=1e-5)
    # Equally distant points may come in either order.
    steps = torch.nn.functional.pad(distances.diff(dim=-1), (1, 1), value=1.0)
    untied = (steps[..., 1:] > 1e-7) & (steps[..., :-1] > 1e-7)
    assert untied.float().mean() > 0.9
    assert torch.equal(indices[..., :-1][untied[..., :-1]], oracle["knn_indices"][..., :-1][untied[..., :-1]])


def test_chamfer_and_its_gradient_match_the_oracle(oracle):
    a = oracle["chamfer_a"].requires_grad_()
    distance = ops.chamfer_distance(a, oracle["chamfer_b"])
    assert_close(distance, oracle["chamfer_l2"], atol=0, rtol=1e-5)
    assert_close(torch.autograd.grad(distance.sum(), a)[0], oracle["chamfer_grad_a"], atol=1e-7, rtol=1e-4)


@with_fixtures
@given(st.integers(1, 3), st.integers(1, 40), st.data())
def test_fps_matches_a_slow_version_from_any_start(device, batch, size, data):
    points, count = torch.randn(batch, size, 3), data.draw(st.integers(1, size))
    start = torch.randint(size, (batch,))
    expected = [slow_fps(cloud, count, int(first)) for cloud, first in zip(points, start, strict=True)]
    assert ops.farthest_point_sample(points.to(device), count, start).tolist() == expected


@pytest.mark.parametrize(("queries", "points"), [(1, 1), (7, 33), (300, 2500), (600, 700)])
def test_knn_and_chamfer_match_slow_versions_on_every_path(device, queries, points):
    a, b = torch.randn(3, queries, 3, device=device, requires_grad=True), torch.randn(3, points, 3, device=device)
    pairs, count = all_pairs(a, b), min(points, 5)
    distances, indices = ops.knn(a, b, count)
    assert_close(distances.double(), pairs.topk(count, largest=False).values, atol=1e-6, rtol=1e-5)
    assert_close(pairs.gather(2, indices).float(), distances)
    l2 = pairs.amin(2).mean(1) + pairs.amin(1).mean(1)
    l1 = (pairs.amin(2).sqrt().mean(1) + pairs.amin(1).sqrt().mean(1)) / 2
    for norm, expected in {"l2": l2, "l1": l1}.items():
        found = ops.chamfer_distance(a, b, norm)
        assert_close(found, expected.float())
        assert_close(torch.autograd.grad(found.sum(), a), torch.autograd.grad(expected.sum(), a, retain_graph=True))


def test_patches_are_relative_to_their_centres():
    points = torch.randn(2, 50, 3)
    patches, indices = ops.group(points[:, :4], points, 6)
    assert indices[..., 0].tolist() == [[0, 1, 2, 3]] * 2
    assert_close(patches[1, 2], points[1, indices[1, 2]] - points[1, 2])


@with_fixtures
@given(st.lists(st.integers(0, 4), min_size=1, max_size=20), st.data())
def test_fps_of_all_points_is_a_permutation_despite_repeats(picks, data):
    points = torch.randn(5, 3)[picks][None]
    chosen = ops.farthest_point_sample(points, len(picks), data.draw(st.integers(0, len(picks) - 1)))[0].tolist()
    assert sorted(chosen) == list(range(len(picks)))
    assert {picks[index] for index in chosen[: len(set(picks))]} == set(picks)


def test_too_few_points_are_an_error_with_both_numbers():
    points = torch.randn(1, 10, 3)
    with pytest.raises(InputError, match=r"64 points.* 10\b"):
        ops.farthest_point_sample(points, 64)
    with pytest.raises(InputError, match=r"32 neighbours.* 10\b"):
        ops.knn(points, points, 32)


@pytest.mark.parametrize("wrong", [(10, 3), (1, 3, 10), (1, 0, 3), (2, 10, 3)])
def test_wrong_shapes_are_refused(wrong):
    with pytest.raises(InputError, match="must"):
        ops.chamfer_distance(torch.zeros(wrong), torch.zeros(1, 10, 3))


@pytest.mark.parametrize(("scale", "shift"), [(0.01, 0), (1e-4, 0), (1, 50)])
def test_coverage_of_a_plane_does_not_depend_on_position_or_scale(scale, shift):
    plane = (torch.rand(1, 5000, 3) * 2 - 1) * torch.tensor([1, 1, 0])

    def widest_gap(points):
        return ops.knn(plane, ops.gather(plane, ops.farthest_point_sample(points, 64)), 1)[0].max().item()

    assert widest_gap(plane * scale + shift) == pytest.approx(widest_gap(plane), rel=0.1)
    assert widest_gap(plane) < 0.25**2


def test_three_million_points():
    points = torch.rand(1, 3_000_000, 3)
    chosen = ops.farthest_point_sample(points, 16)
    assert len(chosen.unique()) == 16
    distances, indices = ops.knn(ops.gather(points, chosen), points, 32)
    assert torch.equal(indices[..., 0], chosen)
    assert_close(distances[0, 3], (points[0] - points[0, chosen[0, 3]]).square().sum(1).topk(32, largest=False).values)
    assert ops.chamfer_distance(points, ops.gather(points, chosen)) < 0.15


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_changes_nothing(device, dtype):
    def everything(points):
        return ops.farthest_point_sample(points, 9), ops.knn(points, points, 4), ops.chamfer_distance(points, -points)

    points = torch.randn(2, 200, 3, device=device)
    with torch.autocast(device, dtype):
        found = everything(points)
    assert_close(found, everything(points), atol=0, rtol=0)
    assert everything(points.to(dtype))[2].dtype == torch.float32


def test_map_coordinates_give_the_unshifted_result():
    a, b = torch.rand(2, 2, 300, 3, dtype=torch.float64)
    assert torch.equal(ops.farthest_point_sample(a + MAP_OFFSET, 32), ops.farthest_point_sample(a.float(), 32))
    assert_close(ops.knn(a + MAP_OFFSET, b + MAP_OFFSET, 8), ops.knn(a.float(), b.float(), 8))
    assert_close(ops.chamfer_distance(a + MAP_OFFSET, b + MAP_OFFSET), ops.chamfer_distance(a.float(), b.float()))


def test_l1_chamfer_of_a_cloud_with_itself_has_a_finite_gradient():
    points = torch.randn(2, 20, 3, requires_grad=True)
    distance = ops.chamfer_distance(points, points.detach(), "l1").sum()
    distance.backward()
    assert distance == 0
    assert points.grad.isfinite().all()


@pytest.mark.parametrize("batch", [1, 2, 3, 600])
def test_chamfer_of_a_batch_is_that_of_its_clouds(batch):
    a, b = torch.randn(batch, 32, 3), torch.randn(batch, 40, 3)
    assert_close(ops.chamfer_distance(a, b), torch.cat([ops.chamfer_distance(a[[i]], b[[i]]) for i in range(batch)]))


def test_the_choice_of_back_end(monkeypatch):
    monkeypatch.setenv("POINTURRL_OPS", "auto")
    assert ops.backend_name("cpu") == "builtin"
    monkeypatch.setattr(backend, "_imported", lambda name: ImportError("undefined symbol"))
    assert ops.backend_name("cuda") == "builtin"
    for choice, message in {"pytorch3d": "undefined symbol", "fast": "POINTURRL_OPS must be one of"}.items():
        monkeypatch.setenv("POINTURRL_OPS", choice)
        with pytest.raises(InputError, match=message):
            ops.backend_name()


@with_fixtures
@given(st.integers(0, 100), st.sampled_from([(4096, 128), (9001, 300)]), st.booleans())
def test_large_clouds_take_shortcuts_to_the_plain_result(seed, sizes, on_grid):
    (size, count), generator = sizes, torch.Generator().manual_seed(seed)
    points = torch.randint(12 if on_grid else 1000, (2, size, 3), generator=generator).float()  # Exact, with ties.
    chosen = cpu.farthest_indices(points, count, start := torch.tensor([0, size - 1]))
    assert torch.equal(chosen, builtin.farthest_indices(points, count, start))
    queries = points[:, :20] + 1
    distances = builtin.squared_distances(queries, points)
    assert torch.equal(cpu.nearest_indices(queries, points, count), distances.argsort(stable=True)[..., :count])
