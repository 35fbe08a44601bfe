"""Operators, methods and indexing against plain op calls, and a Llama block against onnxscript's builder."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

import numpy as np
import timing

import oxtrace
from oxtrace import op

CALLS = 1000
# Each is timed on inputs of its own, so that no call finds its node recorded already.
EXPRESSIONS = """
x + y; x * 2.0; 1 - x; x / y; x > 0; -x; x @ w; x ** 2; x % 3; x.add_(y); x.exp(); x.rsqrt(); x.half()
x.to(half); x.view(b, t, 8, 8); x.reshape(b * t, 64); x.view(-1, 64); x.reshape(t, b, 64); x.flatten(1)
x.unsqueeze(1); x.transpose(1, 2); x.permute(2, 0, 1); x.transpose(0, 1).contiguous()
x.transpose(1, 2).reshape(b, 8, 8, t); x[:, None].expand(b, 4, t, 64); x[:, None].squeeze(1)
x.mean(-1, keepdim=True); x.sum(1); x.softmax(dim=-1); x.masked_fill(mask, 0); cat((x, y), -1)
x.split(32, -1); x.chunk(2, dim=-1); x[0]; x[:, -1]; x[..., :32]; x[:, 1:-1]; x[:, None, ::2]; x[:, :t - 1]
x[:, [0, 2]]; x.repeat(1, 2, 1); x.tril(); x.flip(1); x.movedim(1, 2); x.unflatten(-1, (8, 8)); x.argmax(-1)
x.cumsum(1); x.clamp_min(0); x.bmm(y.transpose(1, 2)); x.to(device=x.device, dtype=half); zeros_like(x)
"""
SIZES = "t + 1; b * t; (t + 1) // 2; x.size(1); x.shape"


def cost(expression: str) -> tuple[float, int]:
    """The best time of one call, and the nodes that it records."""
    names: dict[str, Any] = {
        "op": op,
        "cat": oxtrace.cat,
        "half": oxtrace.half,
        "zeros_like": oxtrace.zeros_like,
    }
    exec(f"def loop(xs, y, w, mask, b, t):\n    for x in xs:\n        {expression}", names)
    best = float("inf")
    for _ in range(40):
        with oxtrace.trace() as g:
            y = g.input("y", np.float32, ["batch", "seq", 64])
            fixed = y, g.input("w", np.float32, [64, 64]), g.input("mask", bool, ["seq", 1]), *y.shape[:2]
            xs = [op.Relu(y) for _ in range(CALLS + 1)]
            names["loop"](xs[:1], *fixed)  # sizes are computed once for all calls
            first, xs = node_number(y), xs[1:]
            start = time.perf_counter()
            names["loop"](xs, *fixed)
            best = min(best, time.perf_counter() - start)
            nodes = (node_number(y) - first) // CALLS
    return best / CALLS, nodes


def node_number(x: oxtrace.Tensor) -> int:
    return int(op.Relu(x).name.rpartition("_")[2])


HIDDEN, HEADS, LAYERS = 128, 4, 12
HEAD = HIDDEN // HEADS
SHAPES = dict.fromkeys("qkvo", (HIDDEN, HIDDEN)) | {
    "gate": (HIDDEN, 256),
    "up": (HIDDEN, 256),
    "down": (256, HIDDEN),
    "norm1": (HIDDEN,),
    "norm2": (HIDDEN,),
}
INPUTS = {"x": ["batch", "seq", HIDDEN], "cos": ["seq", HEAD], "sin": ["seq", HEAD], "mask": ["seq", "seq"]}
INPUTS |= {f"{name}{layer}": list(shape) for layer in range(LAYERS) for name, shape in SHAPES.items()}


def ours() -> oxtrace.Graph:
    def norm(x: Any, weight: Any) -> Any:
        return x * (x.pow(2).mean(-1, keepdim=True) + 1e-6).rsqrt() * weight

    def rotate(x: Any) -> Any:
        return x * given["cos"] + oxtrace.cat((-x[..., HEAD // 2 :], x[..., : HEAD // 2]), -1) * given["sin"]

    with oxtrace.trace() as g:
        given = {name: g.input(name, np.float32, shape) for name, shape in INPUTS.items()}
        x = given["x"]
        for layer in range(LAYERS):
            w = {name: given[f"{name}{layer}"] for name in SHAPES}
            b, t, c = x.shape
            h = norm(x, w["norm1"])
            q, k, v = ((h @ w[name]).view(b, t, HEADS, c // HEADS).transpose(1, 2) for name in "qkv")
            scores = (rotate(q) @ rotate(k).transpose(2, 3) * HEAD**-0.5 + given["mask"]).softmax(-1)
            x = x + (scores @ v).transpose(1, 2).reshape(b, t, c) @ w["o"]
            h = norm(x, w["norm2"])
            gate = h @ w["gate"]
            x = x + (gate * gate.sigmoid() * (h @ w["up"])) @ w["down"]
        g.output("y", x)
    return g


def with_graph_builder() -> Any:
    """The same nodes."""
    import onnx_ir as ir
    from onnxscript import GraphBuilder

    def norm(x: Any, weight: Any) -> Any:
        mean = o.ReduceMean(o.Pow(x, 2.0), [2], keepdims=1)
        return o.Mul(o.Div(x, o.Sqrt(o.Add(mean, 1e-6))), weight)

    def rotate(x: Any) -> Any:
        halves = o.Neg(o.Slice(x, [HEAD // 2], [HEAD], [3])), o.Slice(x, [0], [HEAD // 2], [3])
        return o.Add(o.Mul(x, given["cos"]), o.Mul(o.Concat(*halves, axis=3), given["sin"]))

    given = {name: ir.val(name, ir.DataType.FLOAT, shape) for name, shape in INPUTS.items()}
    graph = ir.Graph(list(given.values()), [], nodes=[], opset_imports={"": 21}, name="main")
    o = GraphBuilder(graph).op
    x = given["x"]
    for layer in range(LAYERS):
        w = {name: given[f"{name}{layer}"] for name in SHAPES}
        h = norm(x, w["norm1"])
        q, k, v = (
            o.Transpose(o.Reshape(o.MatMul(h, w[name]), [0, 0, HEADS, HEAD]), perm=[0, 2, 1, 3])
            for name in "qkv"
        )
        scores = o.Mul(o.MatMul(rotate(q), o.Transpose(rotate(k), perm=[0, 1, 3, 2])), HEAD**-0.5)
        mixed = o.MatMul(o.Softmax(o.Add(scores, given["mask"]), axis=3), v)
        x = o.Add(x, o.MatMul(o.Reshape(o.Transpose(mixed, perm=[0, 2, 1, 3]), [0, 0, HIDDEN]), w["o"]))
        h = norm(x, w["norm2"])
        gate = o.MatMul(h, w["gate"])
        x = o.Add(x, o.MatMul(o.Mul(o.Mul(gate, o.Sigmoid(gate)), o.MatMul(h, w["up"])), w["down"]))
    graph.outputs.append(x)
    return graph


def main() -> None:
    timing.heading("Tensor syntax: the cost of each recorded node, in calls of op.Add(x, y)")
    for expression in filter(None, map(str.strip, f"{EXPRESSIONS};{SIZES}".replace("\n", ";").split(";"))):
        (seconds, nodes), (plain, _) = cost(expression), cost("op.Add(x, y)")
        timing.costs(f"{expression} ({nodes} nodes)", seconds / max(nodes, 1), plain, at_most=2)

    timing.heading(f"{LAYERS} Llama blocks, written with operators and methods")
    assert len(ours().to_proto().graph.node) == len(with_graph_builder())
    builders: dict[str, Callable[[], object]] = {"ours": ours, "theirs": with_graph_builder}
    times = timing.best_times(builders)
    timing.faster("against onnxscript's GraphBuilder", times["ours"], times["theirs"], at_least=100)


if __name__ == "__main__":
    main()
