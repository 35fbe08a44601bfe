"""Random calls, run by onnxruntime in their own opset and from traces of others."""

import contextlib
import dataclasses
import functools
import itertools
import os
import random

import numpy as np
import pytest
from opset_cases import CASES
from random_calls import MAKERS, Fed
from support import session, with_each_allocation_failing
from test_opsets import FORMS, RUNTIME_LAGS, assert_same, traced
from test_shapes_random import feeds_of, plain_model, trace, true_results

import oxtrace
from oxtrace import _core

CALLS = int(os.environ.get("OXTRACE_RANDOM_CALLS", "30"))


def moved(call, opset, r):
    feeds = feeds_of(call)
    with oxtrace.trace(opset=opset) as g:
        inputs = {
            name: g.input(name, x.dtype, [None if x.size and r.random() < 0.3 else size for size in x.shape])
            for name, x in feeds.items()
        }
        results = oxtrace.load(plain_model(call))(**inputs)
        for i, result in enumerate(results if call.outputs > 1 else [results]):
            g.output(f"y{i}", result)
    return g


def is_sound(call):
    try:
        trace(call, lambda: False)
    except (oxtrace.TraceError, ValueError):
        return False
    return True


def has_negative_padding(call):
    """Which onnxruntime's AveragePool refuses before opset 19."""
    is_same = call.op == "AveragePool" and call.attrs.get("auto_pad", "").startswith("SAME")
    return is_same and np.greater(call.attrs.get("strides", 1), call.attrs["kernel_shape"]).any()


@pytest.mark.parametrize("maker", MAKERS)
def test_results_stay_the_same(maker):
    compared = 0
    for seed in range(CALLS):
        r, rng = random.Random(seed), np.random.default_rng(seed)
        call = maker(r)
        call.inputs = [Fed(rng.random(x, np.float32)) if isinstance(x, tuple) else x for x in call.inputs]
        expected = true_results(call) if not call.domain and is_sound(call) else None
        if expected is None or has_negative_padding(call):
            continue
        opset = r.randint(7, RUNTIME_LAGS.get(call.op, 27))
        try:
            g = moved(call, opset, r)
        except oxtrace.TraceError as error:
            if opset > call.opset or "use oxtrace.trace(opset=" not in str(error):
                raise
            continue
        assert_same(session(g).run(None, feeds_of(call)), expected, f"{call} in opset {opset}")
        compared += 1
    assert compared or call.domain


ODD_NUMBERS = [0, 1, -1, 3, -5, 64, 65, -65, 2**31, 2**62, 2**63 - 1, -(2**63), -0x5A3C69A5FFFFFFFF]


def spoiled(value, r):
    if r.random() < 0.6:
        return value
    if isinstance(value, int):
        return r.choice(ODD_NUMBERS)
    if isinstance(value, list):
        return r.choices(ODD_NUMBERS, k=r.choice([0, 1, len(value), 200]))
    if isinstance(value, np.ndarray):
        shape = r.choices([0, 1, 2], k=r.randint(0, 5)) if r.random() < 0.7 else value.shape
        return np.zeros(shape, r.choice([value.dtype, value.dtype, np.float16, np.int8, bool]))
    return None


def test_a_spoiled_node_is_refused_or_written():
    written = 0
    for seed, case in itertools.product(range(CALLS), CASES):
        r = random.Random(f"{seed} {case.op} {case.version} {len(case.attributes)}")
        attributes = {name: spoiled(value, r) for name, value in case.attributes.items()}
        inputs = [spoiled(value, r) for value in case.inputs]
        with contextlib.suppress(oxtrace.TraceError):
            odd = dataclasses.replace(case, inputs=inputs, attributes=attributes)
            written += bool(traced(odd, r.randint(7, 29), r.choice(list(FORMS))).to_bytes())
    assert written > CALLS * len(CASES) / 5


@pytest.mark.skipif(not hasattr(_core, "_fail_allocation"), reason="needs the sanitized build")
def test_each_allocation_may_fail():
    for case in CASES:
        for opset in (case.oldest, case.newest):
            expected = traced(case, opset, "static").to_bytes()
            _, graphs = with_each_allocation_failing(functools.partial(traced, case, opset, "static"))
            assert {g.to_bytes() for g in graphs.values()} == {expected}
