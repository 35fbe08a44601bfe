"""Random shape code on symbolic sizes: what is inferred must be what onnxruntime computes, at every size."""

import itertools
import os
import random

import numpy as np
import onnx
import pytest
from remote_runtime import local_session
from shape_accuracy import evaluate, judge

import oxtrace
from oxtrace import op

PROGRAMS = int(os.environ.get("OXTRACE_RANDOM_CALLS", "150"))
OFFSET = 10**6  # makes any followed number a size that ConstantOfShape accepts
INT64_MAX = 2**63 - 1


def number(r, x, depth):
    """An int64 tensor of shape [1], computed from the shape of x."""
    if depth == 0:
        constant = op.Constant(value_ints=[r.randint(-4, 4)])
        return constant if r.random() < 0.4 else op.Gather(op.Shape(x), [r.randint(-2, 1)])
    a, b, c = (number(r, x, r.randrange(depth)) for _ in range(3))
    divisor = r.choice([[2], [-3], op.Add(op.Abs(b), 1)])
    compare = r.choice([op.Less, op.Equal, op.GreaterOrEqual])
    return r.choice(
        [
            lambda: r.choice([op.Add, op.Sub, op.Mul, op.Min, op.Max])(a, b),
            lambda: r.choice([op.Add, op.Sub, op.Div])(a, divisor),
            lambda: op.Mod(a, divisor, fmod=r.randint(0, 1)),
            lambda: r.choice([op.Neg, op.Abs, op.Sign])(a),
            lambda: op.Where(compare(a, b), b, c),
            lambda: op.Cast(op.Cast(a, to=r.choice([2, 6, 9, 1])), to=onnx.TensorProto.INT64),
            lambda: r.choice([op.ReduceProd, op.ReduceSum, op.ReduceMax])(op.Concat(a, b, c, axis=0)),
            lambda: op.Slice(op.Concat(a, b, c, axis=0), [r.randint(-3, 2)], [-INT64_MAX], [0], [-3]),
        ]
    )()


def followed(r, x):
    value = number(r, x, 3)
    return value, op.ConstantOfShape(op.Add(value, OFFSET)).shape[0] - OFFSET


def sliced(r, x):
    start, end = (r.choice([number(r, x, 1)] * 4 + [[INT64_MAX], [-INT64_MAX]]) for _ in range(2))
    y = op.Slice(x, start, end, [0], [r.choice([1, 1, 2, -1, -2])])
    return y, y.shape


def ranged(r, x):
    y = op.Range(*(op.Squeeze(number(r, x, 1)) for _ in range(2)), r.choice([1, 2, -1, -3]))
    return y, y.shape


def reshaped(r, x):
    n, m = (op.Gather(op.Shape(x), [axis]) for axis in range(2))
    entries = [n, m, n, m, op.Mul(n, m), op.Div(m, 2), [2], [-1], [-1], [0], number(r, x, 1)]
    y = op.Reshape(x, op.Concat(*r.choices(entries, k=r.randint(1, 3)), axis=0), allowzero=r.randint(0, 1))
    return y, y.shape


def expanded(r, x):
    y = op.Expand(op.Slice(x, [0], [r.randint(1, 3)], [1]), op.Abs(number(r, x, 1)))
    return y, y.shape


@pytest.mark.parametrize("program", [followed, sliced, ranged, reshaped, expanded])
def test_against_onnxruntime(program):
    verdicts = []
    for seed in range(PROGRAMS):
        with oxtrace.trace() as g:
            try:
                result, inferred = program(random.Random(seed), g.input("x", np.float32, ["n", "m"]))
            except oxtrace.ShapeError:
                assert program is reshaped
                continue
            g.output("y", result)
        model = g.to_proto()
        del model.graph.value_info[:]
        model.graph.output[0].type.tensor_type.ClearField("shape")
        session = local_session(model.SerializeToString(), optimizes=False)
        for n, m in itertools.product([0, 1, 2, 3, 6][program is reshaped :], repeat=2):
            try:
                (truth,) = session.run(None, {"x": np.ones((n, m), np.float32)})
            except Exception:
                assert program in (reshaped, expanded)
                continue
            if program is followed:
                value = evaluate(inferred, {"n": n, "m": m})
                verdicts.append("partial" if value is None else "exact" if value == truth[0] else "wrong")
            else:
                verdicts.append(judge(result.dtype, [evaluate(d, {"n": n, "m": m}) for d in inferred], truth))
            assert verdicts[-1] != "wrong", f"seed {seed}: {inferred} at n={n}, m={m}: {truth.shape}"
    assert verdicts.count("exact") >= len(verdicts) / 3 >= PROGRAMS
