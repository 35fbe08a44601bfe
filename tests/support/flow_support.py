"""Runs one program as a script, as a module and as wrapped code, beside plain Python on torch."""

import types

import numpy as np
import torch
from support import checked, session

import oxtrace

WAYS = ["script", "module", "wrap"]
SIZES = [0, 1, 2, 3, 5, 8]


def ported(function):
    """The function, and those of its file, after the change of imports."""
    names = dict(function.__globals__, torch=oxtrace, F=oxtrace.nn.functional)
    for name, value in function.__globals__.items():
        if type(value) is types.FunctionType and value.__globals__ is function.__globals__:
            names[name] = types.FunctionType(
                value.__code__, names, name, value.__defaults__, value.__closure__
            )
    return types.FunctionType(function.__code__, names, None, function.__defaults__, function.__closure__)


def entry(way, function):
    if way == "wrap":
        return oxtrace.torch.wrap(function)
    if way == "script":
        return oxtrace.script(ported(function))
    return type("Block", (oxtrace.nn.Module,), {"forward": staticmethod(ported(function))})()


def as_tuple(results):
    return tuple(results) if isinstance(results, tuple | list) else (results,)


def traced(way, function, shape=("n", 3), **options):
    with oxtrace.trace(**options) as g:
        for index, result in enumerate(as_tuple(entry(way, function)(g.input("x", np.float32, shape)))):
            g.output(f"out{index}", result)
    return g


def outcome(compute, *arguments):
    try:
        return compute(*arguments)
    except Exception as error:
        return error


def assert_agrees(g, function, sizes=SIZES, may_fail=lambda x, error: False):
    """The model gives torch's results, and fails where torch does."""
    runner = session(checked(g))
    for size in sizes:
        for seed, scale in enumerate((0.3, 4, -4)):
            x = np.random.default_rng([size, seed]).standard_normal((size, 3)).astype(np.float32) * scale
            expected = outcome(function, torch.tensor(x))
            actual = outcome(runner.run, None, {"x": x})
            if isinstance(expected, Exception):
                assert isinstance(actual, Exception), f"torch fails for {x}: {expected!r}"
            elif isinstance(actual, Exception):
                assert may_fail(x, actual), f"the model fails for {x}: {actual}"
            else:
                for ours, theirs in zip(actual, as_tuple(expected), strict=True):
                    theirs = np.asarray(theirs)
                    np.testing.assert_allclose(
                        ours, theirs, rtol=1e-4, atol=1e-4, strict=True, err_msg=str(x)
                    )


def agrees(way, function, sizes=SIZES, **options):
    g = traced(way, function, **options)
    assert_agrees(g, function, sizes)
    return g


def count_ops(g, op_type=None):
    def count(graph):
        inner = [a.g for node in graph.node for a in node.attribute if a.HasField("g")]
        return sum(op_type in (None, node.op_type) for node in graph.node) + sum(map(count, inner))

    return count(g.to_proto().graph)
