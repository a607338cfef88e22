"""Point-MAE's checkpoints (Pang et al., 2022), translated into ours."""

import re
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from pointurrl import models
from pointurrl.errors import InputError, require_choice
from pointurrl.io import download
from pointurrl.transforms import Preprocessing

NAME_PREFIX = "point-mae/"
RELEASE_URL = "https://github.com/Pang-Yatian/Point-MAE/releases/download/main/"
SHA256 = {
    "pretrain": "27ded932bb0a2625d5a8eb006df199b2578598c774aee6d86b985300b6a5fd20",
    "scan_hardest": "1977b4dcbbafe45a61c42d5f676194fceb5cbc3aabb7ef3623b7f11f0a930a9f",
    "scan_objbg": "150a4cb82fa91f21e3654c68d2d16f9755dec69e63bb99858197dcfe9e74f388",
    "scan_objonly": "d861f8b8caa612f29c5eb26ef8d2a613a36d57b35670efaa029f9d624b040925",
    "part_seg": "0a479fabb504d39462611943489de277aeb4513b3485ef194ce4eca896e95a9f",
}
# Of the backbone: in Point-MAE's pretraining, the PointUR-RL authors', ACT's, Point-BERT's, and after fine-tuning.
_PREFIXES = ("MAE_encoder.", "MAGE_encoder.", "ACT_encoder.", "transformer_q.", "")
_BACKBONE_PARTS = ("encoder.", "pos_embed.", "blocks.", "norm.", "reduce_dim.")
_DECODER = "objectives.reconstruction.decoder."
# The start of one of our names -> theirs. {} is the backbone's prefix. The first that fits is taken.
_NAMES = {
    "encoder.embedder.lift.": "{}encoder.first_conv.0.",
    "encoder.embedder.lift_norm.": "{}encoder.first_conv.1.",
    "encoder.embedder.widen.": "{}encoder.first_conv.3.",
    "encoder.embedder.mix.": "{}encoder.second_conv.0.",
    "encoder.embedder.mix_norm.": "{}encoder.second_conv.1.",
    "encoder.embedder.project.": "{}encoder.second_conv.3.",
    "encoder.position.": "{}pos_embed.",
    "encoder.transformer.blocks.": "{}blocks.blocks.",
    "encoder.transformer.norm.": "{}norm.",
    "encoder.class_position": "{}cls_pos",
    f"{_DECODER}mask_token": "mask_token",
    f"{_DECODER}position.": "decoder_pos_embed.",
    f"{_DECODER}transformer.": "MAE_decoder.",
    f"{_DECODER}to_points.": "increase_dim.0.",
    "category.": "label_conv.0.",
    "category_norm.": "label_conv.1.",
    "head.first.": "propagation_0.mlp_convs.0.",
    "head.first_norm.": "propagation_0.mlp_bns.0.",
    "head.second.": "propagation_0.mlp_convs.1.",
    "head.second_norm.": "propagation_0.mlp_bns.1.",
    "head.fuse.": "convs1.",
    "head.fuse_norm.": "bns1.",
    "head.refine.": "convs2.",
    "head.refine_norm.": "bns2.",
    "head.to_logits.": "convs3.",
    "head.": "cls_head_finetune.",
}


def fetch(name: str) -> Path:
    """Download a released file, such as "point-mae/pretrain". The two for ModelNet have no published checksum."""
    require_choice("The name", name, [NAME_PREFIX + release for release in SHA256])
    release = name.removeprefix(NAME_PREFIX)
    return download(
        f"{RELEASE_URL}{release}.pth", f"sha256:{SHA256[release]}", "Try again, or give the path of a copy."
    )


def find_weights(stored: Mapping[str, Any]) -> dict[str, Tensor] | None:
    """Give the tensors of a file in one of Point-MAE's layouts, or None for another file."""
    weights = stored.get("base_model", stored.get("model_state_dict", stored))
    if not weights or not all(isinstance(tensor, Tensor) for tensor in weights.values()):
        return None
    named = {name.removeprefix("module."): tensor for name, tensor in weights.items()}
    return named if weights is not stored or any("first_conv" in name for name in named) else None


def convert(weights: dict[str, Tensor], path: Path) -> dict[str, Any]:
    """Make a checkpoint of ours from their `weights`. A file whose head we do not have gives its encoder alone."""
    prefix = next(prefix for prefix in _PREFIXES if any(name.startswith(prefix) for name in weights))
    tokens = (prefix + name for name in ("cls_token", "class_fake_token", "cls_fake_token"))
    class_token = next((name for name in tokens if name in weights), None)
    task, arguments, description = _describe(weights, path)
    arguments["encoder"] |= {"class_token": class_token is not None}
    with torch.device("meta"):
        expected = getattr(models, task)(**arguments).state_dict()

    names = {"encoder.class_token": class_token or "{}cls_token"} | _NAMES
    state, unused = {}, set(weights)
    for ours, like in expected.items():
        start = next(start for start in names if ours.startswith(start))
        theirs = re.sub(r"\.(fc\d)\.", r".mlp.\1.", names[start].format(prefix) + ours.removeprefix(start))
        if theirs not in weights:
            raise InputError(
                f"{path} lacks the tensor {theirs}. Give a complete checkpoint of Point-MAE's architecture."
            )
        # Their layers are convolutions with a kernel of 1, and their tokens have a batch and a sequence axis.
        if weights[theirs].squeeze().shape != like.squeeze().shape:
            shapes = f"{tuple(weights[theirs].shape)}, where {tuple(like.shape)} is needed"
            raise InputError(f"{path}: the tensor {theirs} has shape {shapes}. It belongs to another architecture.")
        state[ours] = weights[theirs].reshape(like.shape)
        unused.remove(theirs)
    if surplus := sorted(name for name in unused if name.startswith(tuple(prefix + part for part in _BACKBONE_PARTS))):
        raise InputError(f"{path} has the unknown encoder tensor {surplus[0]}. It belongs to another architecture.")
    description |= {"format_version": 2, "task": task}  # Its migration fills in the rest.
    return {"pointurrl": description, "hyper_parameters": arguments, "state_dict": state}


def _describe(weights: dict[str, Tensor], path: Path) -> tuple[str, dict[str, Any], dict[str, Any]]:
    """Give the task, its arguments, and what the file does not store, as it was for the released files."""
    from pointurrl.data import ScanObjectNNDataModule, ShapeNetPartDataModule, modelnet  # They need Lightning.

    task, num_points, normalize = "PointModel", 1024, True
    arguments: dict[str, Any] = {}
    description: dict[str, Any] = {"class_names": ()}
    if any(name.startswith("MAE_decoder.") for name in weights):
        task, arguments = (
            "Pretrainer",
            {"mask_token": "shared", "contrastive_weight": 0.0, "mask": {"mean": 0.6, "std": 0}},
        )
    elif "cls_head_finetune.8.weight" in weights:
        task, arguments = "Classifier", {"num_classes": len(weights["cls_head_finetune.8.weight"])}
        description["class_names"] = modelnet.CLASS_NAMES.get(arguments["num_classes"], ())
        if arguments["num_classes"] == len(ScanObjectNNDataModule.class_names):
            description["class_names"], num_points, normalize = ScanObjectNNDataModule.class_names, 2048, False
        elif path.stem == "modelnet_8k":
            num_points = 8192
    elif "label_conv.0.weight" in weights:
        task, num_points, data = "PartSegmenter", 2048, ShapeNetPartDataModule()
        description = {"class_names": data.point_class_names, "category_names": data.class_names}
    preprocessing = Preprocessing(num_points, normalize, "fps" if task == "Classifier" else "random")
    arguments["encoder"] = {"num_patches": num_points // 16}
    return task, arguments, description | {"preprocessing": asdict(preprocessing)}
