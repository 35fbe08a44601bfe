"""Fused attention hides the NaN that the written-out nodes hid, and no other."""

import itertools
import math

import numpy as np
from rewriting import fires, normal

import oxtrace
from oxtrace import op

LOWEST = float(np.finfo(np.float32).min)
SHAPE = ["b", 2, "s", 8]
WEIGHTS = normal(3, 8, 8)


def filled(number):
    return lambda q, k, v, seen: (q @ k.mT).masked_fill(~seen, number).softmax(-1) @ v


def zeroed(q, k, v, seen):
    weights = (q @ k.mT + oxtrace.where(seen, 0.0, -math.inf)).softmax(-1)
    return op.Where(op.IsNaN(weights), 0.0, weights) @ v


def model(attend, operands):
    def traced():
        with oxtrace.trace(opset=23, guards=False) as g:
            inputs = [g.input(name, "float32", SHAPE) for name in "qkv"]
            g.output("y", attend(*operands(*inputs), g.input("seen", "bool", ["b", 1, "s", "s"])))
        return g

    return traced


def feeds(number=np.nan):
    seen = np.tril(np.ones((2, 1, 4, 4), bool))
    seen[..., 0] = False  # padding, so the first query sees no key
    for name, place in itertools.product("qkv", (0, 2)):
        arrays = {name: normal(2, 2, 4, 8) for name in "qkv"}
        arrays[name][0, 1, place, 3] = number
        yield arrays | {"seen": seen}


def projections(*inputs):
    return [x @ weight / 3 for x, weight in zip(inputs, WEIGHTS, strict=True)]


OPTIONS = {"feeds": list(feeds()), "tolerance": 1e-5}
for attend, operands in itertools.product(
    [filled(-math.inf), filled(LOWEST), zeroed],
    [
        lambda q, k, v: (q, k, v),
        lambda q, k, v: (q, k, k),
        lambda q, k, v: projections(q, k, k),
        lambda q, k, v: projections(k, k, k),
        lambda q, k, v: projections(k, k.log(), k),
    ],
):
    fires("written_attention", model(attend, operands), **OPTIONS)

HIDDEN_INFINITY = [arrays for arrays in feeds(np.inf) if np.isinf(arrays["k"][:, :, 0]).any()]
fires(
    "written_attention", model(filled(LOWEST), lambda *inputs: inputs), feeds=HIDDEN_INFINITY, tolerance=1e-5
)

# Projections of one tensor need no further node.
fires(
    "written_attention",
    model(filled(LOWEST), lambda q, k, v: [k @ weight for weight in WEIGHTS / 3]),
    "MatMul MatMul MatMul Not Where Attention",
    **OPTIONS,
)


def blind_rows_zeroed(q, k, v, seen):
    y = (q @ k.mT + oxtrace.where(seen, 0.0, -math.inf)).softmax(-1) @ v
    return oxtrace.where(seen.any(-1, True), y, 0)


FINITE_VALUES = [arrays for arrays in feeds() if np.isfinite(arrays["v"]).all()]
fires(
    "zeros_for_blind_rows",
    model(blind_rows_zeroed, lambda *inputs: inputs),
    feeds=FINITE_VALUES,
    tolerance=1e-5,
)
