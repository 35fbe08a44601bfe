"""How the time to inspect, edit and compare a loaded model grows at ten times its size, whatever its form."""

from __future__ import annotations

import contextlib
import functools
import io
import tempfile
import time
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import timing
from scaling import chain

import oxtrace
from oxtrace import Graph, Tensor, op
from oxtrace._cli.main import main as command

F = np.float32
WIDTH = 32


def weight(x: Tensor, name: str, *shape: int) -> Tensor:
    return x.graph.parameter(name, np.random.default_rng(list(name.encode())).random(shape, F) / WIDTH)


def dense(x: Tensor, i: int) -> Tensor:
    with oxtrace.scope(f"layers.{i}"):
        return op.Relu(x @ weight(x, f"w{i}", WIDTH, WIDTH) + weight(x, f"b{i}", WIDTH))


def attention(x: Tensor, i: int, mask: Tensor) -> Tensor:
    h = (x - x.mean(-1, keepdim=True)) * (x.square().mean(-1, keepdim=True) + 1e-5).rsqrt()
    q, k, v = ((h @ weight(x, f"{n}{i}", WIDTH, WIDTH)).unflatten(2, (4, -1)).transpose(1, 2) for n in "qkv")
    return x + ((q @ k.mT / 3 + mask).softmax(-1) @ v).transpose(1, 2).flatten(2)


def fan(x: Tensor, count: int) -> list[Tensor]:
    return [dense(x, i) for i in range(count)]


def with_weight(x: Tensor, step: Callable[[Tensor, Tensor], Tensor], count: int) -> Tensor:
    w = weight(x, "shared", WIDTH, WIDTH)
    return chain(x, count, lambda v, _: step(v, w))


def in_branch(x: Tensor, i: int) -> Tensor:
    return oxtrace.cond(x.shape[1] > i, lambda: dense(x, i), x.neg)


def in_function(x: Tensor, i: int) -> Tensor:
    return oxtrace.function(lambda v: op.Sigmoid(v + i), name="block")(x)


def masked(x: Tensor, count: int) -> Tensor:
    mask = oxtrace.full((x.shape[1], x.shape[1]), -1e9).triu(1)
    return chain(x, count, lambda v, i: attention(v, i, mask))


# Each takes an input and a count, and returns the outputs.
FORMS: dict[str, tuple[int, Callable[[Tensor, int], Any]]] = {
    "nodes in a chain": (2_000, lambda x, n: chain(x, n, lambda v, _: op.Sin(v))),
    "layers": (500, lambda x, n: chain(x, n, dense)),
    "layers with one weight": (500, lambda x, n: with_weight(x, lambda v, w: op.Relu(v @ w), n)),
    "attention layers": (50, masked),
    "layers side by side": (500, fan),
    "layers into one Concat": (500, lambda x, n: op.Concat(*fan(x, n), axis=2)),
    "layers into a sum": (500, lambda x, n: sum(fan(x, n))),
    "equal nodes": (1_000, lambda x, n: [op.Sin(x) for _ in range(n)]),
    "transposes": (1_000, lambda x, n: chain(x, n, lambda v, _: op.Sin(op.Transpose(v, perm=[1, 0, 2])))),
    "reshapes": (500, lambda x, n: chain(x, n, lambda v, _: op.Reshape(op.Sin(v), op.Shape(v)))),
    "pads": (1_000, lambda x, n: chain(x, n, lambda v, _: op.Pad(v, [0, 0, 0, 0, 1, 0]))),
    "scalings": (1_000, lambda x, n: chain(x, n, lambda v, i: v * (1 + i / n / n) + 1)),
    "steps on a constant": (500, lambda x, n: x + chain(weight(x, "c", WIDTH), n, lambda v, _: -v + 1)),
    "steps on a weight": (100, lambda x, n: x @ chain(weight(x, "c", WIDTH, 999), n, lambda v, _: v * 0.99)),
    "branches": (200, lambda x, n: chain(x, n, in_branch)),
    "loops": (
        200,
        lambda x, n: chain(x, n, lambda v, i: oxtrace.fori_loop(0, 2, lambda _, c: dense(c, i), v)),
    ),
    "carried values": (200, lambda x, n: oxtrace.fori_loop(0, 2, lambda _, c: [-v for v in c], fan(x, n))),
    "functions": (200, lambda x, n: chain(x, n, in_function)),
}


def model(form: str, factor: int) -> Graph:
    count, program = FORMS[form]
    with oxtrace.trace() as g:
        results = program(dense(op.Tanh(g.input("x", F, [1, "n", WIDTH])), -1), count * factor)
        for i, result in enumerate(results if isinstance(results, list | tuple) else [results]):
            g.output(f"y{i}", result)
    return g


def run(*arguments: object) -> None:
    with contextlib.redirect_stdout(io.StringIO()):
        command([str(x) for x in arguments])


def derived(step: Callable[[Graph], Graph]) -> Callable[[Path], object]:
    return lambda path: step(oxtrace.load(path)).to_bytes()


def compared(path: Path) -> object:
    return oxtrace.load(path).compare(oxtrace.load(path), {"x": np.ones((1, 2, WIDTH), F)})


# Each takes the model's file.
STEPS: dict[str, Callable[[Path], object]] = {
    "nodes": lambda path: [(x.name, x.scope, x.inputs, dict(x.attributes)) for x in oxtrace.load(path).nodes],
    "values": lambda path: [(x.shape, x.producer, x.users) for x in oxtrace.load(path).values.values()],
    "extract": derived(lambda g: g.extract(list(g.outputs), [g.nodes[0].outputs[0]])),
    "with_shapes": derived(lambda g: g.with_shapes({"x": ["batch", "n", WIDTH]})),
    "replace an op": derived(lambda g: g.replace(op.MatMul, lambda a, b: -(a @ -b))),
    "replace a pattern": derived(
        lambda g: g.replace(lambda a, b: op.Relu(a + b), lambda a, b: op.Elu(a + b))
    ),
    "optimize": derived(lambda g: g.optimize("onnxruntime")),
    "to": derived(lambda g: g.to("float16")),
    "quantize": derived(lambda g: g.quantize("int8")),
    "quantize in blocks, optimize": derived(lambda g: g.quantize("int4").optimize("onnxruntime")),
    "compare": compared,
    "oxtrace show": lambda path: run("show", path),
    "oxtrace diff": lambda path: run("diff", path, path.with_stem("other")),
    "oxtrace optimize": lambda path: run("optimize", path, path.with_stem("out")),
}


def seconds(form: str, factor: int, steps: list[str]) -> list[float]:
    with tempfile.TemporaryDirectory() as folder:
        path, g = Path(folder, "model.onnx"), model(form, factor)
        g.save(path)
        g.replace(op.Tanh, op.Cos).save(path.with_stem("other"))
        calls = [functools.partial(STEPS[step], path) for step in steps]
        return [min(timeit.repeat(x, timer=time.process_time, repeat=2, number=1)) for x in calls]


def main() -> None:
    for form, (count, _) in FORMS.items():
        timing.heading(f"{count:,} {form}: cost per item at ten times the size")
        times = (seconds(form, factor, list(STEPS)) for factor in (1, 10))
        for step, small, large in zip(STEPS, *times, strict=True):
            detail = f"{timing.duration(small)}, then {timing.duration(large)}"
            timing.row(step, large / small / 10, at_most=2, detail=detail)


if __name__ == "__main__":
    main()
