"""Calling a model of another opset, against calling one of the trace's own and onnx's version converter."""

from __future__ import annotations

import numpy as np
import onnx
import onnx.version_converter
import timing

import oxtrace
from oxtrace import op

BLOCKS = 1000


def model_at(opset: int) -> onnx.ModelProto:
    """Ten nodes a block, of which four are spelt differently in opsets 11 and 21."""
    with oxtrace.trace(opset=opset) as g:
        h = g.input("x", np.float32, ["batch", 16, 16])
        for _ in range(BLOCKS):
            h = op.Sub(h, op.ReduceMean(h, axes=[-1]))
            scores = op.Softmax(op.MatMul(h, op.Transpose(h, perm=[0, 2, 1])), axis=-1)
            h = op.Squeeze(op.Unsqueeze(op.Relu(op.Add(h, op.Mul(scores, h))), axes=[1]), axes=[1])
        g.output("y", h)
    return g.to_proto()


def call(model: oxtrace.Graph, opset: int) -> None:
    with oxtrace.trace(opset=opset) as g:
        g.output("y", model(g.input("x", np.float32, ["batch", 16, 16])))


def main() -> None:
    protos = {opset: model_at(opset) for opset in (11, 18, 21)}
    models = {opset: oxtrace.load(proto) for opset, proto in protos.items()}
    times = timing.best_times(
        {
            "same": lambda: call(models[21], 21),
            "near": lambda: call(models[18], 21),
            "up": lambda: call(models[11], 21),
            "down": lambda: call(models[21], 11),
            "converter": lambda: onnx.version_converter.convert_version(protos[11], 21),
        }
    )
    timing.heading(f"Calling a model of {10 * BLOCKS:,} nodes from another opset")
    timing.costs("opset 18 in 21, against 21 in 21", times["near"], times["same"])
    timing.costs("opset 11 in 21, against 21 in 21", times["up"], times["same"])
    timing.costs("opset 21 in 11, against 21 in 21", times["down"], times["same"])
    timing.faster("opset 11 in 21, against onnx.version_converter", times["up"], times["converter"])


if __name__ == "__main__":
    main()
