"""The first trace of a process, beside `onnx.helper`. The layers differ in width, attributes and weights."""

from __future__ import annotations

import compileall
import functools
import itertools
import statistics
import time
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import timing

import oxtrace

LAYERS, PROCESSES, OPSET = 1000, 11, 21


def dense(op: Any, x: Any, number: float, width: int, w: Any, bias: Any, scale: Any) -> Any:
    h = op.LayerNormalization(op.Add(op.MatMul(x, w), bias), scale, epsilon=number)
    return op.Mul(op.LeakyRelu(h, alpha=number), op.Sigmoid(h))


def gemm(op: Any, x: Any, number: float, width: int, w: Any, bias: Any) -> Any:
    return op.Elu(op.Gemm(x, w, bias, alpha=1 + number, transB=1), alpha=number)


def convolution(op: Any, x: Any, number: float, width: int, w: Any, *moments: Any) -> Any:
    reach = 1 + width % 3
    h = op.Conv(x, w, dilations=[reach, 1], pads=[reach, 0, reach, 0])
    return op.Add(op.HardSigmoid(op.BatchNormalization(h, *moments, epsilon=number), alpha=number), h)


def attention(op: Any, x: Any, number: float, width: int, wq: Any, wk: Any, scale: Any) -> Any:
    q, k = op.MatMul(x, wq), op.MatMul(x, wk)
    scores = op.Mul(op.MatMul(q, op.Transpose(k, perm=[0, 2, 1])), number)
    h = op.Reshape(op.MatMul(op.Softmax(scores, axis=-1), k), [0, 0, width])
    return op.LayerNormalization(op.Add(h, q), scale, epsilon=number)


def padding(op: Any, x: Any, number: float, width: int, bias: Any) -> Any:
    h = op.Pad(op.ReduceMean(x, [-1]), [0, 0, 0, 0, 0, width - 1])
    h = op.Transpose(op.Selu(op.Add(h, bias), alpha=number), perm=[1, 0, 2])
    return op.Transpose(op.Softmax(h, axis=-1), perm=[1, 0, 2])


class Model(NamedTuple):
    layer: Callable[..., Any]
    shape: list[Any]  # of the input and the output, whose width is 8
    widest: int
    weights: Callable[[int, int], list[tuple[int, ...]]]  # their shapes, from the widths before and after


MODELS = {
    "dense": Model(dense, ["batch", "seq", 8], 32, lambda a, b: [(a, b), (b,), (b,)]),
    "Gemm": Model(gemm, ["batch", 8], 32, lambda a, b: [(b, a), (b,)]),
    "convolution": Model(convolution, ["batch", 8, "h", "w"], 16, lambda a, b: [(b, a, 3, 1), *[(b,)] * 4]),
    "attention": Model(attention, ["batch", "seq", 8], 24, lambda a, b: [(a, b), (a, b), (b,)]),
    "padding": Model(padding, ["batch", "seq", 8], 1000, lambda a, b: [(b,)]),
}
Layers = list[tuple[float, int, list[tuple[str, np.ndarray]]]]


def layers_of(model: Model, count: int) -> Layers:
    """For each: a number of its own, its width, and its named weights."""
    rng = np.random.default_rng(0)
    widths = [8, *rng.integers(4, model.widest + 1, count - 1).tolist(), 8]
    return [
        (
            (i + 1) / count / 8,
            after,
            [
                (f"layer{i}.w{j}", rng.random(x, np.float32))
                for j, x in enumerate(model.weights(before, after))
            ],
        )
        for i, (before, after) in enumerate(itertools.pairwise(widths))
    ]


def with_oxtrace(model: Model, layers: Layers) -> bytes:
    with oxtrace.trace(opset=OPSET) as g:
        x = g.input("x", np.float32, model.shape)
        for number, width, weights in layers:
            x = model.layer(oxtrace.op, x, number, width, *itertools.starmap(g.parameter, weights))
        g.output("y", x)
    return g.to_bytes()


def with_helper(model: Model, layers: Layers) -> bytes:
    """One make_node a node and one from_array a weight or literal. Nothing is checked or inferred."""
    from onnx import TensorProto, helper, numpy_helper

    nodes, initializers = [], []

    def weight(name: str, array: np.ndarray) -> str:
        initializers.append(numpy_helper.from_array(array, name))
        return name

    def node(op_type: str, *inputs: Any, **attributes: Any) -> str:
        output = f"v{len(nodes)}"
        if type(last := inputs[-1]) is not str:
            literal = np.array(last, np.float32 if type(last) is float else np.int64)
            inputs = (*inputs[:-1], weight(f"{output}.literal", literal))
        nodes.append(helper.make_node(op_type, inputs, [output], **attributes))
        return output

    op = types.SimpleNamespace(
        **{name: functools.partial(node, name) for name in model.layer.__code__.co_names}
    )
    x = "x"
    for number, width, weights in layers:
        x = model.layer(op, x, number, width, *itertools.starmap(weight, weights))
    inputs, outputs = ([helper.make_tensor_value_info(x, TensorProto.FLOAT, model.shape)] for x in ("x", x))
    graph = helper.make_graph(nodes, "main", inputs, outputs, initializers)
    opsets = [helper.make_opsetid("", OPSET)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()


def first_build(name: str, is_ours: bool) -> float:
    """Seconds for the first model of a process that has done its imports."""
    if is_ours:
        from oxtrace import trace  # noqa: F401
    else:
        from onnx import helper  # noqa: F401
    layers = layers_of(MODELS[name], LAYERS)
    start = time.perf_counter()
    (with_oxtrace if is_ours else with_helper)(MODELS[name], layers)
    return time.perf_counter() - start


def check_that_both_build_one_model(model: Model) -> None:
    import onnxruntime

    shape = [3 if isinstance(size, str) else size for size in model.shape]
    feeds, layers = {"x": np.random.default_rng(0).standard_normal(shape, np.float32)}, layers_of(model, 3)
    ours, theirs = (
        onnxruntime.InferenceSession(build(model, layers)).run(None, feeds)
        for build in (with_oxtrace, with_helper)
    )
    np.testing.assert_allclose(ours, theirs, atol=1e-5)


def main() -> None:
    compileall.compile_dir(Path(oxtrace.__file__).parent, quiet=1)  # as an install does
    timing.heading(f"The first trace of a process: {LAYERS:,} layers that all differ (times are per layer)")
    for name, model in MODELS.items():
        check_that_both_build_one_model(model)
        pairs = [
            [timing.in_new_process(first_build, name, x) for x in (True, False)] for _ in range(PROCESSES)
        ]
        ours, theirs = (statistics.median(times) / LAYERS for times in zip(*pairs, strict=True))
        timing.faster(f"{name} layers, faster than onnx.helper", ours, theirs, 12)


if __name__ == "__main__":
    main()
