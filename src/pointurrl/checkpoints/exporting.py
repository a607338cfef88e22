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
from pointurrl.io.features import SIZE
from pointurrl.io.outputs import check_output, writing
from pointurrl.io.results import MARK
from pointurrl.rebuilding import describe
from pointurrl.transforms.traced import can_be_traced, prepare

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
        self.model, self.steps = model, model.forward_preprocessing.with_channels(model.encoder.num_features)

    def compute(self, points: Tensor, *others: Tensor) -> dict[str, Tensor]:
        if can_be_traced(self.steps):
            return self.model.compute_raw_outputs(prepare(points, self.steps), *others)
        return self.model.compute_exported_outputs(points, *others)

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.compute(*inputs).values())


def _remove_traces(graph: Any) -> None:
    """Remove the tracer's stack traces, with this machine's paths, from a graph and from its loops."""
    for part in (*graph.node, *graph.value_info, *graph.input, *graph.output, graph):
        del part.metadata_props[:]
        part.ClearField("doc_string")
    for attribute in (attribute for node in graph.node for attribute in node.attribute if attribute.HasField("g")):
        _remove_traces(attribute.g)


def _serialize_onnx(model: PointModel) -> bytes:
    with needing("onnx", "Writing ONNX"):
        import onnx

        from pointurrl.checkpoints.onnx_fps import translate_fps
    from pointurrl.ops.traced import farthest_indices  # noqa: F401  It registers the operator.

    encoder, auto = model.encoder, torch.export.Dim.AUTO
    graph = _Graph(model if model.device.type == "cpu" else deepcopy(model).cpu())
    # Sizes that no layer has, so that the tracer cannot take one for another.
    channels, is_raw = 3 + encoder.num_features - (SIZE in graph.steps.features.names), can_be_traced(graph.steps)
    inputs = model.make_example_inputs(torch.linspace(0, 1, 7 * 8191 * channels).view(7, 8191, -1).sin())
    free = tuple({0: "batch", 1: "points"} if name == "points" else {0: auto} for name in inputs)
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    with graph.model.evaluating(), warnings.catch_warnings(action="ignore"):
        logger.setLevel(logging.ERROR)  # It lists the operators of packages that are not installed.
        try:
            program = torch.onnx.export(
                graph.eval(),
                tuple(inputs.values()),
                # Under another name, raw points are an error, and not a wrong result.
                input_names=["preprocessed_points" if name == "points" and not is_raw else name for name in inputs],
                output_names=list(graph.compute(*(value[:1] for value in inputs.values()))),
                dynamic_shapes=(free,),
                opset_version=18,
                custom_translation_table={torch.ops.pointurrl.farthest_indices.default: translate_fps},
                verbose=False,
            )
        finally:
            logger.setLevel(level)
    assert program is not None
    proto = program.model_proto
    proto.producer_name = MARK
    _remove_traces(proto.graph)
    description = _description(model)["pointurrl"] | {"min_points": 8 if is_raw else encoder.min_points}
    for key in ("trained_on", "encoder", "needs_its_poses", "familiarity"):
        description.pop(key, None)
    description["task"] = type(model).__name__
    description["preprocessing"] = asdict(model.forward_preprocessing)
    onnx.helper.set_model_props(proto, {key: json.dumps(value) for key, value in description.items()})
    return proto.SerializeToString()
