"""How time and memory grow from a large usual size to ten times that. Linear growth gives a ratio of 1."""

from __future__ import annotations

import contextvars
import gc
import importlib
import os
import time
import timeit
from collections.abc import Callable
from typing import Any

import numpy as np
import timing

import oxtrace
from oxtrace import Graph, Tensor, nn, op

F = np.float32


def chain(x: Tensor, count: int, step: Callable[[Tensor, int], Any]) -> Tensor:
    for i in range(count):
        x = step(x, i)
    return x


def in_scope(x: Tensor, i: int) -> Tensor:
    with oxtrace.scope(f"layer{i}"):
        return op.Relu(x)


def with_function(x: Tensor, i: int) -> Tensor:
    return oxtrace.function(lambda v: v + i, name="block")(x)


def inputs_as_outputs(g: Graph, x: Tensor, count: int) -> Tensor:
    for i in range(count):
        g.output(f"x{i}", g.input(f"x{i}", F, [4]))
    return x


def solved_symbols(g: Graph, x: Tensor, count: int) -> list[Tensor]:
    """Each size has to be worked out from the sum that an input has in its shape."""
    for i in range(count):
        g.input(f"x{i}", F, [f"past{i} + n"])
    return [op.Neg(oxtrace.Dim(f"past{i}")) for i in range(count)]


def in_domains(g: Graph, x: Tensor, count: int) -> Tensor:
    return chain(x, count, lambda v, i: oxtrace.annotate(oxtrace.opset(f"d{i}", 1).Op(v), F, ["n", 4]))


def called(g: Graph, x: Tensor, count: int) -> Tensor:
    with oxtrace.trace() as callee:
        callee.output("y", callee.input("x", F, ["n", 4]) * callee.parameter("w", F([1, 2, 3, 4])))
    return chain(x, count, lambda v, _: callee(v))


def written_in_place(g: Graph, x: Tensor, count: int) -> Tensor:
    y = x.clone()
    column = y[:, 0]
    for i in range(count):
        column += i
    return y


def alternating(*views: Callable[[Tensor], Tensor]) -> Callable[[Graph, Tensor, int], Any]:
    def program(g: Graph, x: Tensor, count: int) -> Any:
        base = g.input("rows", F, [count + 1, 4]).clone()
        return base, chain(base, count, lambda v, i: views[i % len(views)](v).add_(i))

    return program


def by_rows(write: Callable[[Any, int], Any], is_filled: bool = True) -> Callable[[Graph, Tensor, int], Any]:
    """Writes to each row of a parameter, outside the trace."""

    def made(count: int) -> nn.Parameter:
        layer = nn.Linear(256, count, bias=False)
        if is_filled:
            layer.load_state_dict({"weight": np.ones((count, 256), F)})
        for i in range(count):
            write(layer.weight, i)
        return layer.weight

    return lambda g, x, count: contextvars.Context().run(made, count) + 1


def wide_function(g: Graph, x: Tensor, count: int) -> Any:
    parts = [g.input(f"x{i}", F, [f"n{i}"]) for i in range(count)]
    return oxtrace.function(lambda *items: [item * item.shape[0] for item in items])(*parts)


# Each takes a graph, an input and a count, and returns the outputs.
PROGRAMS: dict[str, tuple[int, Callable[[Graph, Tensor, int], Any]]] = {
    "nodes": (100_000, lambda g, x, n: chain(x, n, lambda v, _: op.Relu(v))),
    "outputs": (10_000, lambda g, x, n: [x] * n),
    "inputs that are outputs": (10_000, inputs_as_outputs),
    "weights": (10_000, lambda g, x, n: chain(x, n, lambda v, i: v + g.parameter(f"w{i}", F([i])))),
    "scopes": (10_000, lambda g, x, n: chain(x, n, in_scope)),
    "constants": (10_000, lambda g, x, n: chain(x, n, lambda v, i: v + i)),
    "shapes": (10_000, lambda g, x, n: chain(x, n, lambda v, _: op.Pad(v, [0, 0, 0, 1]))),
    "symbols": (10_000, lambda g, x, n: [g.input(f"x{i}", F, [f"n{i}"])[1:] for i in range(n)]),
    "symbols inside sums": (1_000, solved_symbols),
    "sizes that depend on data": (10_000, lambda g, x, n: chain(x, n, lambda v, _: op.Unique(v))),
    "domains": (100, in_domains),
    "branches": (1_000, lambda g, x, n: chain(x, n, lambda v, _: oxtrace.cond(v.sum() > 0, v.neg, v.abs))),
    "loops": (1_000, lambda g, x, n: chain(x, n, lambda v, _: oxtrace.fori_loop(0, 2, lambda _, c: -c, v))),
    "carried values": (1_000, lambda g, x, n: oxtrace.fori_loop(0, 2, lambda _, c: c, [x] * n)),
    "function definitions": (1_000, lambda g, x, n: chain(x, n, with_function)),
    "function arguments": (1_000, wide_function),
    "calls of a graph": (10_000, called),
    "writes through a view": (1_000, written_in_place),
    "views and writes in turn": (1_000, alternating(lambda v: v.view(-1), lambda v: v.view(-1, 2))),
    "transposes and writes in turn": (1_000, alternating(Tensor.t, lambda v: v[None].mT[0])),
    "slices and writes in turn": (1_000, alternating(lambda v: v[1:])),
    "rows of a parameter, set": (1_000, by_rows(lambda p, i: p.data.__setitem__(i, i))),
    "rows of an unfilled parameter, set": (1_000, by_rows(lambda p, i: p.data.__setitem__(i, i), False)),
    "rows of a parameter, by a list": (1_000, by_rows(lambda p, i: p.data.__setitem__([i], i))),
    "rows of a parameter, updated": (300, by_rows(lambda p, i: p.data[i].add_(p[i - 1]))),
    "rows of a parameter, read": (1_000, by_rows(lambda p, i: p[i].tolist())),
    "inputs of a Concat": (10_000, lambda g, x, n: op.Concat(*[x] * n, axis=1)),
    "symbolic parts of a cat": (
        1_000,
        lambda g, x, n: oxtrace.cat([g.input(f"x{i}", F, [f"n{i}"]) for i in range(n)]),
    ),
    "outputs of a Split": (10_000, lambda g, x, n: g.input("rows", F, [n, 4]).unbind()),
    "items of a sequence": (
        10_000,
        lambda g, x, n: chain(op.SequenceConstruct(x), n, lambda s, _: op.SequenceInsert(s, x)),
    ),
    "items of a list": (100_000, lambda g, x, n: op.Neg([[0.5, float(i)] for i in range(n)])),
    "attributes": (
        1_000,
        lambda g, x, n: oxtrace.annotate(
            oxtrace.opset("my", 1).Op(x, **{f"a{n - i:06}": i for i in range(n)}), F, []
        ),
    ),
}


def masked_layer(x: Tensor, i: int) -> Tensor:
    with oxtrace.scope(f"layer{i}"):
        return op.Relu(x @ x.graph.parameter(f"w{i}", np.eye(4, dtype=F)) + x.graph.inputs["x"])


def to_module(g: Graph) -> object:
    return importlib.import_module("oxtrace.torch").to_module(g)


# Each takes a finished graph, whose layers all read its input.
USES: dict[str, tuple[int, Callable[[Graph], object]]] = {
    "to_module": (200, to_module),
    "to_svg(depth=2)": (60, lambda g: g.to_svg(depth=2)),
    "summary(depth=2)": (1_000, lambda g: g.summary(depth=2)),
    "str": (1_000, str),
}


def build(name: str, factor: int) -> None:
    """Traces and writes the program, then loads the model and writes it again."""
    count, program = PROGRAMS[name]
    with oxtrace.trace() as g:
        results = program(g, g.input("x", F, ["n", 4]), count * factor)
        for i, result in enumerate(results if isinstance(results, list | tuple) else [results]):
            g.output(f"y{i}", result)
    oxtrace.load(g.to_bytes()).to_bytes()


def seconds(name: str, factor: int) -> float:
    times = []
    for _ in range(3):
        gc.collect()
        start = time.thread_time()  # the process's time would count NumPy's threads starting up
        build(name, factor)
        times.append(time.thread_time() - start)
    return min(times)


def seconds_of_use(name: str, factor: int) -> float:
    def clock() -> float:
        return time.thread_time() + os.times().children_user  # Graphviz is a child

    count, use = USES[name]
    with oxtrace.trace() as g:
        g.output("y", chain(g.input("x", F, ["n", 4]), count * factor, masked_layer))
    return min(timeit.repeat(lambda: use(g), "import gc; gc.enable()", clock, repeat=3, number=1))


def peak(name: str, factor: int) -> float:
    return timing.peak_growth(lambda: build(name, factor))


def main() -> None:
    timing.heading("Cost per item at ten times the size")
    for name, (count, _) in PROGRAMS.items():
        small, large = (timing.in_new_process(seconds, name, factor) for factor in (1, 10))
        detail = f"{timing.duration(small)}, then {timing.duration(large)}"
        timing.row(f"{count:,} {name}: time", large / small / 10, at_most=2, detail=detail)
        small, large = (timing.in_new_process(peak, name, factor) for factor in (1, 10))
        detail = f"{small / 2**20:.1f} MiB, then {large / 2**20:.1f} MiB"
        timing.row(f"{count:,} {name}: memory", large / max(small, 1) / 10, at_most=2, detail=detail)
    for name, (count, _) in USES.items():
        small, large = (timing.in_new_process(seconds_of_use, name, factor) for factor in (1, 10))
        detail = f"{timing.duration(small)}, then {timing.duration(large)}"
        timing.row(f"{name} of {count:,} layers: time", large / small / 10, at_most=2, detail=detail)


if __name__ == "__main__":
    main()
