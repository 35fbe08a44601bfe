"""The headline workload: transformer blocks on symbolic dims, written once for each builder."""

from __future__ import annotations

from typing import Any

import numpy as np

import oxtrace

WIDTH, HEADS = 16, 2
NODES_PER_BLOCK = 25
SHAPE = ["batch", "seq", WIDTH]
OPSET = 21

_rng = np.random.default_rng(0)
WEIGHTS = {
    name: _rng.standard_normal((WIDTH, WIDTH), np.float32) / 4 for name in ("q", "k", "v", "o", "up", "down")
}
WEIGHTS |= {name: _rng.standard_normal(WIDTH, np.float32) for name in ("scale", "bias")}


def blocks(op: Any, x: Any, weights: list[Any], count: int) -> Any:
    """For a builder that takes literals. The blocks share their weights, so that nodes are what is timed."""
    wq, wk, wv, wo, up, down, scale, bias = weights
    for _ in range(count):
        h = op.LayerNormalization(x, scale, bias, axis=-1, epsilon=1e-5)
        q = op.Transpose(op.Reshape(op.MatMul(h, wq), [0, 0, HEADS, WIDTH // HEADS]), perm=[0, 2, 1, 3])
        k = op.Transpose(op.Reshape(op.MatMul(h, wk), [0, 0, HEADS, WIDTH // HEADS]), perm=[0, 2, 3, 1])
        v = op.Transpose(op.Reshape(op.MatMul(h, wv), [0, 0, HEADS, WIDTH // HEADS]), perm=[0, 2, 1, 3])
        scores = op.Softmax(op.Mul(op.MatMul(q, k), 0.35), axis=-1)
        h = op.Reshape(op.Transpose(op.MatMul(scores, v), perm=[0, 2, 1, 3]), [0, 0, WIDTH])
        x = op.Add(x, op.Add(op.MatMul(h, wo), bias))
        h = op.MatMul(op.LayerNormalization(x, scale, bias, axis=-1, epsilon=1e-5), up)
        x = op.Add(x, op.MatMul(op.Mul(op.Relu(h), 0.35), down))
    return x


def record(count: int) -> oxtrace.Graph:
    with oxtrace.trace(opset=OPSET) as g:
        weights = [g.parameter(name, array) for name, array in WEIGHTS.items()]
        g.output("y", blocks(oxtrace.op, g.input("x", np.float32, SHAPE), weights, count))
    return g


def with_oxtrace(count: int) -> bytes:
    return record(count).to_bytes()


def with_helper(count: int) -> bytes:
    """As written by hand: one make_node a node, each literal stored once, nothing checked or inferred."""
    from onnx import TensorProto, helper, numpy_helper

    nodes = []

    def node(op_type: str, *inputs: str, **attributes: Any) -> str:
        output = f"v{len(nodes)}"
        nodes.append(helper.make_node(op_type, inputs, [output], **attributes))
        return output

    x = "x"
    for _ in range(count):
        h = node("LayerNormalization", x, "scale", "bias", axis=-1, epsilon=1e-5)
        q = node("Transpose", node("Reshape", node("MatMul", h, "q"), "split"), perm=[0, 2, 1, 3])
        k = node("Transpose", node("Reshape", node("MatMul", h, "k"), "split"), perm=[0, 2, 3, 1])
        v = node("Transpose", node("Reshape", node("MatMul", h, "v"), "split"), perm=[0, 2, 1, 3])
        scores = node("Softmax", node("Mul", node("MatMul", q, k), "factor"), axis=-1)
        h = node("Reshape", node("Transpose", node("MatMul", scores, v), perm=[0, 2, 1, 3]), "merge")
        x = node("Add", x, node("Add", node("MatMul", h, "o"), "bias"))
        h = node("MatMul", node("LayerNormalization", x, "scale", "bias", axis=-1, epsilon=1e-5), "up")
        x = node("Add", x, node("MatMul", node("Mul", node("Relu", h), "factor"), "down"))
    literals = {
        "split": np.array([0, 0, HEADS, WIDTH // HEADS]),
        "merge": np.array([0, 0, WIDTH]),
        "factor": np.array(0.35, np.float32),
    }
    initializers = [numpy_helper.from_array(array, name) for name, array in (WEIGHTS | literals).items()]
    inputs, outputs = ([helper.make_tensor_value_info(name, TensorProto.FLOAT, SHAPE)] for name in ("x", x))
    graph = helper.make_graph(nodes, "main", inputs, outputs, initializers)
    return helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=10
    ).SerializeToString()


def with_graph_builder(count: int) -> bytes:
    import onnx_ir as ir
    from onnxscript import GraphBuilder

    x = ir.val("x", ir.DataType.FLOAT, SHAPE)
    graph = ir.Graph([x], [], nodes=[], opset_imports={"": OPSET}, name="main")
    builder = GraphBuilder(graph)
    weights = [builder.initializer(ir.tensor(array), name) for name, array in WEIGHTS.items()]
    graph.outputs.append(blocks(builder.op, x, weights, count))
    return ir.to_proto(ir.Model(graph, ir_version=10)).SerializeToString()


def with_spox(count: int) -> bytes:
    import sys
    import types

    import spox
    import spox.opset.ai.onnx.v21 as op

    sys.setrecursionlimit(100_000)  # it walks the graph recursively
    adapter = types.SimpleNamespace(
        LayerNormalization=lambda *inputs, **attributes: op.layer_normalization(*inputs, **attributes)[0],
        Reshape=lambda x, shape: op.reshape(x, op.const(shape)),
        Mul=lambda x, factor: op.mul(x, op.const(factor, np.float32)),
        MatMul=op.matmul,
        Transpose=op.transpose,
        Softmax=op.softmax,
        Add=op.add,
        Relu=op.relu,
    )
    x = spox.argument(spox.Tensor(np.float32, tuple(SHAPE)))
    y = blocks(adapter, x, [op.const(array) for array in WEIGHTS.values()], count)
    return spox.build({"x": x}, {"y": y}).SerializeToString()
