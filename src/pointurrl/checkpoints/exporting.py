"""A model as one file for others: weights alone, or an ONNX graph."""

from __future__ import annotations

import json
import logging
import warnings
from copy import deepcopy
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from pointurrl.checkpoints.loading import SAFETENSORS_KEY, as_model, source_files
from pointurrl.errors import needing
from pointurrl.io.outputs import check_output, writing
from pointurrl.io.results import MARK
from pointurrl.rebuilding import describe

if TYPE_CHECKING:
    from pointurrl.models import PointModel


def export(model: PointModel | str | Path, output: str | Path, *, overwrite: bool = False) -> Path:
    """Write a model, or that of a checkpoint, as a .safetensors file that `load` opens or as an .onnx graph."""
    output = check_output(output, (".onnx", ".safetensors"), source_files(model), overwrite)
    serialize = _serialize_onnx if output.suffix.lower() == ".onnx" else _serialize_safetensors
    content = serialize(as_model(model))
    with writing(output, overwrite) as partial:
        partial.write_bytes(content)
    return output


def _description(model: PointModel) -> dict[str, Any]:
    stored: dict[str, Any] = {}
    model.on_save_checkpoint(stored)
    return stored


def _serialize_safetensors(model: PointModel) -> bytes:
    """Write it without the optimiser, or the run's settings and file names."""
    from safetensors.torch import save

    stored = _description(model)
    arguments, state = model.prepare_export()
    stored["hyper_parameters"] = describe(arguments)
    weights = {name: tensor.contiguous().clone() for name, tensor in state.items()}
    return save(weights, {SAFETENSORS_KEY: json.dumps({MARK: True} | stored)})


class _Graph(nn.Module):
    def __init__(self, model: PointModel) -> None:
        super().__init__()
        self.model = model

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.model.compute_exported_outputs(*inputs).values())


def _serialize_onnx(model: PointModel) -> bytes:
    with needing("onnx", "Writing ONNX"):
        import onnx
        import onnxscript  # noqa: F401  PyTorch's exporter runs on it.

    encoder, auto = model.encoder, torch.export.Dim.AUTO
    graph = _Graph(model if model.device.type == "cpu" else deepcopy(model).cpu())
    # Sizes that no layer has, so that the tracer cannot take one for another.
    inputs = model.make_example_inputs(
        torch.linspace(0, 1, 7 * 8191 * (3 + encoder.num_features)).view(7, 8191, -1).sin()
    )
    free = tuple({0: "batch", 1: "points"} if name == "points" else {0: auto} for name in inputs)
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    with graph.model.evaluating(), warnings.catch_warnings(action="ignore"):
        logger.setLevel(logging.ERROR)  # It lists the operators of packages that are not installed.
        try:
            program = torch.onnx.export(
                graph.eval(),
                tuple(inputs.values()),
                input_names=list(inputs),
                output_names=list(graph.model.compute_exported_outputs(*(value[:1] for value in inputs.values()))),
                dynamic_shapes=(free,),
                opset_version=18,
                verbose=False,
            )
        finally:
            logger.setLevel(level)
    assert program is not None
    proto = program.model_proto
    proto.producer_name = MARK
    for part in (*proto.graph.node, *proto.graph.value_info, *proto.graph.input, *proto.graph.output, proto.graph):
        del part.metadata_props[:]  # The tracer's stack traces, with this machine's paths.
    description = _description(model)["pointurrl"] | {"min_points": encoder.min_points}
    for key in ("trained_on", "encoder", "needs_its_poses"):
        del description[key]
    description["task"] = type(model).__name__
    description["preprocessing"] = asdict(model.forward_preprocessing)
    onnx.helper.set_model_props(proto, {key: json.dumps(value) for key, value in description.items()})
    return proto.SerializeToString()
