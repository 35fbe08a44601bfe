"""A size that is only usually what was inferred is checked by the saved model, if the trace has used it."""

import numpy as np
import pytest
from guard_support import fails, gives
from models import parse
from support import op_types

import oxtrace
from oxtrace import op


def model(function, shape):
    with oxtrace.trace() as g:
        g.output("result", function(g.input("x", np.float32, shape)))
    return g


def feed(*shape):
    return {"x": np.ones(shape, np.float32)}


def count(y, axis):
    """Uses a size as a number."""
    return y.sum() + y.shape[axis]


def test_a_reshape_that_copies_a_dim_for_a_zero():
    def swapped(x):
        return op.Reshape(x, [x.shape[1], x.shape[0], x.shape[2]])

    g = model(lambda x: count(swapped(x), 1), ["n", "m", "k"])
    gives(g, feed(2, 3, 1), np.float32(8))
    gives(g, feed(2, 3, 0), np.float32(2))
    fails(g, feed(0, 3, 0), "a 0 would copy a dim")
    assert "Less" not in op_types(model(swapped, ["n", "m", "k"]))
    g = model(lambda x: count(op.Reshape(x, [x.shape[1], -1]), 1), ["n", "m", 4])
    fails(g, feed(3, 0, 4), "a 0 would copy a dim")


def test_a_loop_that_makes_no_pass():
    def stacked(x):
        return op.Loop(x.shape[0], True, body=lambda i, goes_on: (goes_on, x.sum(0)))

    g = model(lambda x: count(stacked(x), 1), ["n", "m"])
    gives(g, feed(1, 3), np.float32(6))
    fails(g, feed(0, 3), "Loop gives the size m")
    gives(model(lambda x: stacked(x).sum(0), ["n", 3]), feed(0, 3), np.zeros(3, np.float32))
    assert "Equal" not in op_types(model(stacked, ["n", "m"]))


def test_a_scan_as_a_loop_needs_a_step_to_learn_its_sizes():
    def doubled(x):
        return oxtrace.scan(lambda seen, row: (oxtrace.cat([seen, row]), row * 2), x.sum(0), x)[1].sum(0)

    g = model(doubled, ["n", "m"])
    gives(g, feed(1, 3), np.full(3, 2, np.float32))
    fails(g, feed(0, 3), "scan makes a step")


@pytest.mark.parametrize("end", [2**31 - 1, 2**31, 2**40])
@pytest.mark.parametrize("start", [1, -(2**31), 2**31 - 1])
def test_a_slice_of_a_huge_axis(start, end):
    def error(x):
        y = op.Slice(x, [start], [end], [1])
        return op.Shape(y)[1] - y.shape[1]

    g = model(error, ["n", "m"])
    for size in 5, 2**31 + 5:
        gives(g, feed(0, size), np.int64(0))


def test_a_size_that_comes_back_from_int32():
    def ranged(x):
        return op.Range(np.int32(0), op.Cast(op.Shape(x)[1], to=np.int32), np.int32(1))

    g = model(lambda x: count(ranged(x), 0), ["n", "m"])
    gives(g, feed(0, 3), np.int64(6))
    fails(g, feed(0, 2**32 + 3), "a size in int32")
    assert "Less" not in op_types(model(ranged, ["n", "m"]))


def pooled(x):
    return op.MaxPool(x, kernel_shape=[3], strides=[2])


def in_branch(function):
    return lambda x: oxtrace.cond(x.sum() > 0, lambda: function(x), lambda: -function(x))


@pytest.mark.parametrize("enclose", [oxtrace.function, in_branch])
def test_a_pool_inside_a_body(enclose):
    for function in enclose(lambda x: count(pooled(x), 2)), lambda x: count(enclose(pooled)(x), 2):
        g = model(function, [1, 1, "n"])
        gives(g, feed(1, 1, 5), np.float32(4))
        fails(g, feed(1, 1, 2), "gives the size")
    assert b"guard" not in model(enclose(pooled), [1, 1, "n"]).to_bytes()


def test_a_pool_whose_size_is_used_in_a_sum():
    g = model(lambda x: (y := pooled(x)).sum() + (2 * y.shape[2] + 1), [1, 1, "n"])
    gives(g, feed(1, 1, 5), np.float32(7))
    fails(g, feed(1, 1, 2), "MaxPool gives the size")


@pytest.mark.parametrize("half", [lambda y: y.shape[2] // 2, lambda y: op.Div(op.Shape(y)[2], 2).item()])
def test_a_pool_whose_size_is_simplified_away(half):
    g = model(lambda x: (y := pooled(x)).sum() + half(y), [1, 1, "n"])
    gives(g, feed(1, 1, 5), np.float32(3))
    fails(g, feed(1, 1, 2), "MaxPool gives the size")


def test_a_size_in_int32_that_is_only_compared():
    g = model(lambda x: x.sum() + bool(op.Cast(op.Shape(x)[1], to=np.int32) >= 0), ["n", "m"])
    gives(g, feed(0, 3), np.float32(1))
    fails(g, feed(0, 2**31), "a size in int32")


def test_a_size_that_comes_back_from_int32_and_is_only_compared():
    g = model(lambda x: x.sum() + bool(op.Shape(x)[1].int().long() >= 0), ["n", "m"])
    gives(g, feed(0, 3), np.float32(1))
    fails(g, feed(0, 2**31), "a size in int32")


def test_the_place_of_a_minimum_needs_elements_even_without_rows():
    g = model(lambda x: x.argmin(1).sum(), ["n", "m"])
    gives(g, feed(0, 3), np.int64(0))
    fails(g, feed(0, 0), "a minimum")


def test_a_size_from_a_rule():
    oxtrace.register_op("custom.domain", "Unique", lambda x: [x, (np.int64, x.shape), (np.int64, x.shape)])
    unique = oxtrace.opset("custom.domain", 1).Unique
    g = model(lambda x: count(unique(x)[0], 0), ["n"])
    gives(g, feed(1), np.float32(2))
    fails(g, feed(3), "as declared")


@pytest.mark.parametrize("is_loaded", [False, True])
def test_the_rank_and_the_numbers_from_a_rule(is_loaded):
    def counted(shape):
        oxtrace.register_op(
            "custom.domain", "Unique", lambda x: [(x.dtype, shape), *[(np.int64, [None])] * 2]
        )
        text = "f (float[N] x) => (float[M] y) { z, a, b = custom.domain.Unique(x)  y = Sum(z) }"
        if is_loaded:
            return model(oxtrace.load(parse(text, domains=["custom.domain"])), ["n"])
        return model(lambda x: oxtrace.opset("custom.domain", 1).Unique(x)[0].sum()[None], ["n"])

    gives(counted([1]), feed(3), np.float32([1]))
    fails(counted([3]), feed(3), "as declared")
    fails(counted([None, None]), feed(3), "as declared")


def test_a_rank_declared_after_a_custom_op():
    def summed(declared):
        text = f"f (float[N] x, int32 a) => (float[{declared}] y) {{ y = custom.domain.ExpandDims(x, a) }}"
        callee = oxtrace.load(parse(text, domains=["custom.domain"]))
        return model(lambda x: callee(x, (x.sum() * 0).to(oxtrace.int32)).sum(-1), ["n"])

    gives(summed("J, K"), feed(3), np.float32([3]))
    fails(summed("K"), feed(3), "the rank 1, as declared")


def test_another_exporters_fixed_sizes_are_guarded():
    callee = oxtrace.load(parse("f (float[4] x) => (float[8] y) { y = Concat<axis = 0>(x, x) }"))
    g = model(lambda x: count(callee(x), 0), ["n"])
    gives(g, feed(4), np.float32(16))
    fails(g, feed(3), "n == 4")
