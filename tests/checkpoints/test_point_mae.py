import hashlib
import re
import runpy
import shutil
from pathlib import Path

import layouts
import numpy as np
import pytest
import torch
from support import SMALL, serving
from torch.testing import assert_close

import pointurrl
from pointurrl import Classifier, InputError, PartSegmenter, Pretrainer
from pointurrl.checkpoints import point_mae


@pytest.fixture(scope="module")
def oracle(shared):
    return {key: torch.from_numpy(value) for key, value in np.load(shared / "oracles/point_mae.npz").items()}


@pytest.fixture
def their_file(shared):
    def write(kind):
        torch.save(runpy.run_path(shared / "oracles/make_checkpoint.py")["checkpoint"](kind), f"{kind}.pth")
        return f"{kind}.pth"

    yield write
    for path in Path().glob("*.pth"):
        path.unlink()


@torch.no_grad()
def test_the_pretraining_file_matches_the_oracle(oracle, their_file):
    model = pointurrl.load(their_file("pretrain"))
    encoding = model.encoder(oracle["points"])
    assert isinstance(model, Pretrainer)
    assert torch.equal(encoding.centers, oracle["centers"])
    assert_close(encoding.tokens, oracle["pretrain_tokens"], atol=1e-3, rtol=0)
    assert np.isfinite(model.reconstruct(oracle["points"][0], 1.0).points).all()


@torch.no_grad()
def test_the_classifier_matches_the_oracle(oracle, their_file):
    model = pointurrl.load(their_file("classifier"))
    assert isinstance(model, Classifier)
    assert model.class_names[-1] == "xbox"
    assert_close(model(oracle["points"]), oracle["classifier_logits"], atol=1e-3, rtol=0)


@torch.no_grad()
def test_the_part_segmenter_matches_the_oracle(oracle, their_file):
    model = pointurrl.load(their_file("part_seg"))
    assert isinstance(model, PartSegmenter)
    logits = model(oracle["part_points"], oracle["part_category"])
    assert_close(logits.log_softmax(dim=2)[:, ::8], oracle["part_log_probs"], atol=1e-3, rtol=0)


def test_their_files_are_rescored(their_file, tmp_path):
    run = pointurrl.evaluate(their_file("part_seg"), f"data.root={layouts.shapenetpart_text(tmp_path / 'parts')}")
    assert run.metrics["test/num_samples"] == 4


def backbone(prefix=""):
    """Point-MAE's 156 encoder tensors by their published names and shapes. Expanded, they take no room in a file."""
    layers = {
        "encoder.first_conv.0": (128, 3, 1),
        "encoder.first_conv.1": (128,),
        "encoder.first_conv.3": (256, 128, 1),
        "encoder.second_conv.0": (512, 512, 1),
        "encoder.second_conv.1": (512,),
        "encoder.second_conv.3": (384, 512, 1),
        "pos_embed.0": (128, 3),
        "pos_embed.2": (384, 128),
        "norm": (384,),
    }
    block = {"norm1": (384,), "norm2": (384,), "attn.qkv": (1152, 384), "attn.proj": (384, 384)}
    block |= {"mlp.fc1": (1536, 384), "mlp.fc2": (384, 1536)}
    layers |= {f"blocks.blocks.{index}.{name}": size for index in range(12) for name, size in block.items()}
    return with_layers(layers, prefix)


def with_layers(layers, prefix=""):
    tensors = {}
    for name, size in layers.items():
        sizes = {"weight": size} | ({} if name.endswith("qkv") else {"bias": size[:1]})
        if len(size) == 1 and "norm" not in name:
            sizes |= {"running_mean": size, "running_var": size, "num_batches_tracked": ()}
        tensors |= {f"{prefix}{name}.{part}": (torch.rand(()) / 100).expand(shape) for part, shape in sizes.items()}
    return tensors


def saved(weights, name="theirs.pth"):
    torch.save({"base_model": weights, "epoch": 300, "score": np.float64(0.86)}, name)
    return name


@pytest.mark.parametrize("prefix", ["", "module.", "module.MAE_encoder.", "module.MAGE_encoder.", "ACT_encoder."])
def test_known_prefixes_are_mapped(prefix):
    weights = backbone(prefix)
    assert len(weights) == 156
    block = pointurrl.load(saved(weights)).encoder.transformer.blocks[11]
    assert torch.equal(block.fc2.weight, weights[f"{prefix}blocks.blocks.11.mlp.fc2.weight"])


@pytest.mark.parametrize(
    ("name", "tensor", "message"),
    [
        ("MAE_encoder.blocks.blocks.7.attn.proj.bias", None, "lacks the tensor {}"),
        ("MAE_encoder.pos_embed.0.weight", torch.zeros(384, 384), r"{} has shape \(384, 384\)"),
        ("MAE_encoder.blocks.blocks.12.norm1.bias", torch.zeros(384), "unknown encoder tensor {}"),
    ],
)
def test_a_wrong_encoder_tensor_is_named(name, tensor, message):
    weights = {key: value for key, value in (backbone("MAE_encoder.") | {name: tensor}).items() if value is not None}
    with pytest.raises(InputError, match=message.format(re.escape(name))):
        pointurrl.load(saved(weights))


def test_a_scanobjectnn_classifier_gets_its_presets():
    head = with_layers(
        {"0": (256, 768), "1": (256,), "4": (256, 256), "5": (256,), "8": (15, 256)}, "cls_head_finetune."
    )
    path = saved(backbone() | head | {"cls_token": torch.ones(1, 1, 384), "cls_pos": torch.zeros(1, 1, 384)})
    model = pointurrl.load(path)
    assert (model.preprocessing.num_points, model.encoder.num_patches, model.preprocessing.normalize) == (
        2048,
        128,
        False,
    )
    assert (model.class_names[1], model.encoder.class_token.sum()) == ("bin", 384)
    told = pointurrl.load(path, num_points=512, num_patches=32)
    assert (told.preprocessing.num_points, told.encoder.num_patches) == (512, 32)
    with pytest.raises(InputError, match="40 classes are not the model's 15"):
        pointurrl.evaluate(path)


def test_a_released_file_by_name_as_pretrained(tmp_path, monkeypatch):
    weights = backbone("module.MAE_encoder.")
    shutil.move(saved(weights), layouts.write(tmp_path / "served" / "pretrain.pth", ""))
    with serving(tmp_path / "served") as (url, requests):
        monkeypatch.setattr(point_mae, "RELEASE_URL", url)
        with pytest.raises(InputError, match="checksum is wrong"):
            pointurrl.load("point-mae/pretrain")
        monkeypatch.setitem(
            point_mae.SHA256, "pretrain", hashlib.sha256(Path("served/pretrain.pth").read_bytes()).hexdigest()
        )
        words = (
            "experiment=classify_modelnet40",
            *SMALL[6:],
            "encoder.num_patches=16",
            f"data.root={layouts.modelnet_hdf5(tmp_path / 'data')}",
        )
        run = pointurrl.train(*words, "pretrained=point-mae/pretrain", "model.freeze_encoder=true")
        assert pointurrl.load("point-mae/pretrain").encoder.class_token is None
    assert len(requests) == 2
    assert torch.equal(run.model.encoder.transformer.norm.bias, weights["module.MAE_encoder.norm.bias"])
    with pytest.raises(InputError, match="one of point-mae/pretrain, "):
        pointurrl.load("point-mae/modelnet_1k")
