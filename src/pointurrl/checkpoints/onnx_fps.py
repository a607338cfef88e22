"""Farthest point sampling as an ONNX loop. onnxscript compiles it from this source, by the types in its annotations."""

# mypy: ignore-errors
from onnxscript import FLOAT, INT64, script
from onnxscript import opset18 as op


@script()
def _sample(points: FLOAT[...], steps: INT64, start: INT64[...]) -> INT64[...]:
    latest = op.Unsqueeze(start, [1])
    slot = latest * 0
    chosen = op.Expand(latest, op.Unsqueeze(steps + 1, [0]))
    to_chosen = op.ReduceSumSquare(points, [2], keepdims=0) * 0.0 + 1e30
    below_any = op.Cast(latest, to=1) * 0.0 - 1.0
    for _step in range(steps):
        place = op.GatherND(points, op.Unsqueeze(latest, [2]), batch_dims=1)
        nearest = op.Min(to_chosen, op.ReduceSumSquare(points - place, [2], keepdims=0))
        to_chosen = op.ScatterElements(nearest, latest, below_any, axis=1)
        latest = op.ArgMax(to_chosen, axis=1)
        slot = slot + 1
        chosen = op.ScatterElements(chosen, slot, latest, axis=1)
    return chosen


def translate_fps(points: FLOAT, count: int, start: INT64) -> INT64:
    """Do what `pointurrl.ops.builtin.farthest_indices` does."""
    return op.Reshape(_sample(points, op.Constant(value_int=count - 1), start), op.Constant(value_ints=[-1, count]))
