"""What a GPU runs. Without one, its logic is tested on the CPU, on the meta device and in Triton's interpreter."""

import os
import subprocess
import sys
from contextlib import nullcontext
from copy import deepcopy
from importlib.util import find_spec

import numpy as np
import pytest
import torch
from support import ENCODER, PRETRAIN, ready, small_data
from torch._dynamo.testing import CompileCounter
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import pointurrl
from pointurrl import Classifier, Completer, PartSegmenter, Pretrainer, SemanticSegmenter
from pointurrl.data.resident import Resident
from pointurrl.models.replay import Replayer
from pointurrl.nn.transformer import compile_blocks

needs_triton = pytest.mark.skipif(not find_spec("triton"), reason="needs Triton")


class StaysOnDevice(TorchDispatchMode):
    """Fails on a copy from the host. Reading a value, or a shape that depends on one, fails on the meta device."""

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        tensors = [leaf for leaf in tree_leaves((arguments, options)) if isinstance(leaf, torch.Tensor)]
        assert not any(tensor.is_cpu and tensor.ndim for tensor in tensors), operator
        return operator(*arguments, **options or {})


@pytest.mark.parametrize("task", [Pretrainer, Classifier, PartSegmenter, SemanticSegmenter, Completer])
def test_a_step_never_waits_for_its_device(task, monkeypatch):
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())  # The meta device has none.
    data = ready(small_data(sampling="fps"))
    train, meta = data.splits["train"], torch.device("meta")
    data._resident = Resident(train.store, train.indices, train.labels, meta)
    model = task(ENCODER).to(meta)
    model.use_data(data.describe())
    with StaysOnDevice():
        batch = data.finish_batch({"positions": torch.arange(8, device=meta)}, random=True)
        model.training_step(batch, 0).backward()
        if task is Pretrainer:
            model.objectives["contrastive"].after_optimizer_step(model.encoder)
        with pytest.raises(RuntimeError, match="meta"):
            batch["points"].sum().item()
    assert model.encoder.position[0].weight.grad is not None


def test_resident_batches_are_random_points_of_their_own_clouds(device):
    data = ready(small_data())
    train = data.splits["train"]
    train.store.sizes[0] = 40  # Fewer than a batch takes.
    batch = Resident(train.store, train.indices, train.labels, torch.device(device)).sample_batch(
        torch.tensor([0, 5, 5], device=device), data.preprocessing
    )
    assert not torch.equal(batch["points"][1], batch["points"][2])
    for row, (index, distinct) in enumerate([(0, 40), (5, 64)]):
        cloud = train.store[index]
        rows = (batch["points"][row, :, None].cpu().numpy() == cloud.points).all(axis=2).nonzero()[1]
        assert (len(rows), len(set(rows)), batch["labels"][row]) == (64, distinct, cloud.label)
        np.testing.assert_array_equal(batch["point_labels"][row].cpu(), cloud.point_labels[rows])


def test_replayed_steps_have_the_plain_steps_losses_and_gradients(device):
    """On a CPU the work is run again in place of a graph, which tests all but the recording."""
    plain = Pretrainer(ENCODER, queue_size=32).to(device)
    model, recorded = deepcopy(plain), []
    record = None if device == "cuda" else lambda work: recorded.append(work) or work
    replayer = Replayer(model.compute_losses, [one for one in model.parameters() if one.requires_grad], record)
    for step, num_hidden in enumerate([5, 9, 5, 5, 9, 5]):
        points, results = torch.randn(4, 64, 3, device=device), []
        for network, losses in [(plain, plain.compute_losses), (model, replayer)]:
            torch.manual_seed(step)
            outputs = losses(points, num_hidden)
            (outputs["loss"] / 2).backward()  # Gradients gather over the steps, as in accumulation.
            network.objectives["contrastive"].enqueue(outputs["contrastive/keys"])
            results.append((outputs, [one.grad for one in network.parameters()], network.state_dict()))
        assert_close(*results, atol=1e-4, rtol=1e-3)
    assert len(replayer.replays) == 2
    assert device == "cuda" or len(recorded) == 2


def test_all_mask_ratios_share_a_few_compiled_graphs():
    torch.compiler.reset()
    plain, counter = Pretrainer(ENCODER | {"num_patches": 64}, queue_size=32), CompileCounter()
    compile_blocks(model := deepcopy(plain), backend=counter, fullgraph=True)
    points = torch.randn(3, 64, 3)
    for num_hidden in range(25, 64):
        losses = [
            torch.manual_seed(0) and network.compute_losses(points, num_hidden)["loss"] for network in (plain, model)
        ]
        assert_close(*losses)
    assert 0 < counter.frame_count <= 10


def test_all_the_options_together_train(device):
    on_gpu = ["trainer.accelerator=cuda", "trainer.precision=bf16", "compile=true"] if device == "cuda" else []
    words = "data.on_device=true", "model.cuda_graphs=true", "data.num_workers=1", "score_untrained=true"
    metrics = pointurrl.train(*PRETRAIN, *words, "trainer.max_epochs=5", *on_gpu).metrics
    assert metrics["test/patch_chamfer_l2"] < 0.9 * metrics["untrained/patch_chamfer_l2"]


@pytest.mark.slow
def test_a_compiled_step_has_the_plain_steps_loss_and_gradients():
    """One step, since AdamW soon magnifies the rounding of gradients that should be zero."""
    plain, points, results = Pretrainer(ENCODER, queue_size=32), torch.randn(8, 64, 3), []
    compile_blocks(compiled := deepcopy(plain))
    for model in (plain, compiled):
        torch.manual_seed(0)
        (loss := model.compute_losses(points, 9)["loss"]).backward()
        results.append((loss, [parameter.grad for parameter in model.parameters()]))
    assert_close(*results, atol=1e-4, rtol=1e-3)
    assert pointurrl.train(*PRETRAIN, "compile=true").metrics["test/patch_chamfer_l2"] < 1


@needs_triton
def test_the_triton_kernel_chooses_the_same_points(device):
    script = f"""if True:
        import torch
        from pointurrl import ops
        assert ops.backend_name("{device}") == "triton"
        torch.manual_seed(0)
        for size, count in [(1, 1), (33, 33), (1000, 64)]:
            points, start = torch.randn(3, size, 3), torch.randint(size, (3,))
            points[:, size // 2 :] = points[:, : size - size // 2].clone()  # Repeats, and so ties.
            found = ops.farthest_point_sample(points.to("{device}"), count, start)
            assert torch.equal(found.cpu(), ops.builtin.farthest_indices(points, count, start))
    """
    environment = os.environ | {"POINTURRL_OPS": "triton", "TRITON_INTERPRET": str(int(device == "cpu"))}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)


@needs_triton
def test_the_triton_kernel_compiles_for_an_h100(monkeypatch, tmp_path):
    import triton

    from pointurrl.ops.with_triton import farthest_kernel

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    signature = {"points": "*fp32", "chosen": "*i64", "size": "i32", "count": "constexpr", "BLOCK": "constexpr"}
    source = triton.compiler.ASTSource(farthest_kernel, signature, {"count": 2048, "BLOCK": 8192})
    target = triton.backends.compiler.GPUTarget("cuda", 90, 32)
    assert triton.compile(source, target, {"num_warps": 16}).asm["cubin"]
