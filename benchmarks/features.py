"""Each public feature, small and large, on inputs that differ from the headline's.

The yardstick is one node of the headline workload written with `onnx.helper`, timed in the same run.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np
import onnx_ir
import timing
import workload

import oxtrace
from oxtrace import Graph, Tensor, op

F = np.float32
SIZES = (100, 10_000)
Step = Callable[[Graph, Tensor, int], Tensor]


def in_deep_scopes(g: Graph, x: Tensor, i: int, depth: int = 10) -> Tensor:
    with oxtrace.scope(f"level{i % (depth + 1)}"):
        return in_deep_scopes(g, x, i, depth - 1) if depth > 1 else op.Neg(x)


def nested_bodies(g: Graph, x: Tensor, i: int) -> Tensor:
    return oxtrace.fori_loop(0, 2, lambda _, v: oxtrace.cond(g.inputs["p"], lambda: -v, lambda: v), x)


def widening_layer(g: Graph, x: Tensor, i: int) -> Tensor:
    return op.Pad(x, [0, 0, 0, 1]) + g.parameter(f"layers.{i}.bias", np.ones(9 + i, F))


@oxtrace.function
def residual(x: Tensor) -> Tensor:
    return x + x.relu()


WEIGHT = np.ones((8, 8), F)
STEPS: dict[str, Step] = {
    "a node with a new constant": lambda g, x, i: op.Add(x, i + 0.5),
    "two nodes with a new shape": lambda g, x, i: op.ReduceSum(op.Tile(x, [i + 1, 1]), axes=[0]),
    "a node with a new weight": lambda g, x, i: op.MatMul(x, g.parameter(f"layers.{i}.weight", WEIGHT)),
    "a node in ten scopes": in_deep_scopes,
    "x[:, ::-1][None][0]": lambda g, x, i: x[:, ::-1][None][0] + 1,
    "x[:, [7, ..., 0]]": lambda g, x, i: x[:, [7, 6, 5, 4, 3, 2, 1, 0]],
    "x[:, i] = 0": lambda g, x, i: x.__setitem__((slice(None), i % 8), 0) or x,
    "a cond in a loop": nested_bodies,
    "a call of a local function": lambda g, x, i: residual(x),
}


def chain(step: Step, count: int) -> Graph:
    with oxtrace.trace() as g:
        x = g.input("x", F, ["n", 8])
        g.input("p", bool, [])
        for i in range(count):
            x = step(g, x, i)
        g.output("y", x)
    return g


def wide_concat(count: int) -> bytes:
    with oxtrace.trace() as g:
        g.output("y", op.Concat(*(g.input(f"x{i}", F, ["n", i]) for i in range(count)), axis=1))
    return g.to_bytes()


def cases(count: int) -> dict[str, Callable[[], object]]:
    """Each does `count` of what it is named for."""
    blocks = workload.record(count // workload.NODES_PER_BLOCK)
    weighted = chain(STEPS["a node with a new weight"], count)
    state = weighted.state_dict()
    return {
        **{name: lambda step=step: chain(step, count).to_bytes() for name, step in STEPS.items()},
        "an input of a wide Concat": functools.partial(wide_concat, count),
        "a whole trace of one node": lambda: [chain(lambda g, x, i: -x, 1).to_bytes() for _ in range(count)],
        "to_proto, a node": blocks.to_proto,
        "str(g), a node": blocks.__str__,
        "summary, a node": blocks.summary,
        "state_dict, a weight": weighted.state_dict,
        "load_state_dict, a weight": lambda: weighted.load_state_dict(state),
    }


def main() -> None:
    for count in SIZES:
        timing.heading(f"{count:,} of each, recorded and serialized, in units of one onnx.helper node")
        contestants = cases(count)
        times = timing.best_times({"yardstick": lambda: workload.with_helper(40), **contestants}, 0.2)
        for name in contestants:
            timing.costs(name, times[name] / count, times["yardstick"] / 40 / workload.NODES_PER_BLOCK)
        blocks = workload.record(count // workload.NODES_PER_BLOCK)
        for name, g in {"blocks": blocks, "all shapes new": chain(widening_layer, count // 2)}.items():
            theirs = functools.partial(onnx_ir.from_proto, g.to_proto())
            times = timing.best_times({"ours": g.to_ir, "theirs": theirs})
            timing.faster(f"to_ir against onnx_ir.from_proto, {name}", times["ours"], times["theirs"], 1.5)


if __name__ == "__main__":
    main()
