import collections
import contextvars
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import checked, dims, op_types, run

import oxtrace
from oxtrace import op

F = np.float32


def total(x):
    return op.ReduceSum(x, keepdims=0)


@pytest.mark.parametrize("opset", [13, 21, 28])
def test_cond_captures_outer_values_and_returns_nests(opset):
    with oxtrace.trace(opset=opset) as g:
        x = g.input("x", F, ["n"])
        out = oxtrace.cond(
            op.Greater(total(x), 0),
            lambda v: {"a": op.Mul(v, 2), "b": (x, 1)},
            lambda v: {"b": [op.Neg(x), total(v)], "a": x},
            (x,),
        )
        assert dims(out["a"]) == ("n",)
        for name, value in zip("abc", (out["a"], *out["b"]), strict=True):
            g.output(name, value)
    assert [v.tolist() for v in run(g, x=F([1, 2]))] == [[2, 4], [1, 2], 1]
    assert [v.tolist() for v in run(g, x=F([1, -3]))] == [[1, -3], [-1, 3], -2]


def test_a_python_bool_calls_one_side():
    with oxtrace.trace() as g:
        x = g.input("x", F, [2])
        g.output("y", oxtrace.cond(x.shape[0] > 1, lambda: op.Neg(x), lambda: 1 / 0))
    assert op_types(g) == ["Neg"]


def test_cond_on_a_size_with_branches_of_different_shapes():
    with oxtrace.trace() as g:
        x = g.input("x", F, ["n"])
        y = oxtrace.cond(x.shape[0] > 2, lambda: op.Slice(x, [0], [2]), lambda: op.Concat(x, x, axis=0))
        g.output("y", op.Mul(y, y.shape[0]))
    assert run(g, x=F([1, 2, 3])).tolist() == [2, 4]
    assert run(g, x=F([1, 2])).tolist() == [4, 8, 4, 8]


def test_a_weight_first_used_in_a_body_is_one_initializer_of_the_root():
    with oxtrace.trace() as g:
        x = g.input("x", F, [2])
        y = oxtrace.fori_loop(0, 3, lambda i, v: op.Mul(v, g.parameter("w", F([2, 3]))), x)
        g.output("y", op.Add(y, g.parameter("w", F([2, 3]))))
    model = checked(g)
    assert [t.name for t in model.graph.initializer].count("w") == 1
    assert not model.graph.node[0].attribute[0].g.initializer
    assert run(g, x=F([1, 1])).tolist() == [10, 30]


@pytest.mark.parametrize("n", [0, 1, 5])
def test_a_carried_value_may_grow(n):
    with oxtrace.trace() as g:
        limit = g.input("n", np.int64, [])

        def body(i, rows):
            assert rows.shape[1] == 3
            return op.Add(i, 1), op.Concat(rows, op.Expand(op.Cast(i, to=F), [1, 3]), axis=0)

        _, rows = oxtrace.while_loop(lambda i, rows: op.Less(i, limit), body, (0, np.zeros((0, 3), F)))
        assert isinstance(rows.shape[0], oxtrace.Dim) and rows.shape[1] == 3
        g.output("rows", rows)
    np.testing.assert_array_equal(run(g, n=n), np.arange(n, dtype=F)[:, None].repeat(3, 1))


@pytest.mark.parametrize(("lower", "upper"), [(0, 4), (2, 4), (3, 1)])
def test_fori_loop_takes_tensor_bounds_and_types_a_number_by_its_body(lower, upper):
    with oxtrace.trace() as g:
        x = g.input("x", np.float64, [4])
        bounds = g.input("lower", np.int32, []), g.input("upper", np.int64, [1])
        g.output(
            "y",
            oxtrace.fori_loop(
                *bounds,
                lambda i, acc: op.Gather(x, i) if acc.dtype != x.dtype else op.Add(acc, op.Gather(x, i)),
                0,
            ),
        )
    x = np.array([1.0, 2, 4, 8])
    assert run(g, x=x, lower=np.int32(lower), upper=[upper]) == x[lower:upper].sum()


def test_loops_and_branches_nest():
    def program(x, n):
        def inner(i, v):
            is_even = op.Equal(op.Mod(i, 2), 0)
            return oxtrace.cond(is_even, lambda: op.Add(v, x), lambda: op.Mul(v, 2))

        return oxtrace.fori_loop(1, n, lambda i, v: oxtrace.fori_loop(0, i, inner, v), x)

    with oxtrace.trace() as g:
        x = g.input("x", F, ["n"])
        g.output("y", program(x, x.shape[0]))
    assert run(g, x=F([1, 2, 3])).tolist() == [6, 12, 18]


@pytest.mark.parametrize("length", [1, 4])
def test_scan(length):
    with oxtrace.trace() as g:
        xs = g.input("xs", F, ["t", 2])
        carry, ys = oxtrace.scan(lambda c, x: (op.Add(c, x), {"y": op.Mul(c, x)}), np.ones(2, F), xs)
        assert dims(ys["y"]) == ("t", 2)
        g.output("carry", carry)
        g.output("ys", ys["y"])
    assert op_types(g) == ["Scan"]
    xs = np.arange(2 * length, dtype=F).reshape(-1, 2)
    carry, ys = run(g, xs=xs)
    np.testing.assert_array_equal(carry, 1 + xs.sum(0))
    np.testing.assert_array_equal(ys, (1 + xs.cumsum(0) - xs) * xs)


def test_scan_with_a_carry_that_grows():
    with oxtrace.trace() as g:
        xs = g.input("xs", F, ["t", 2])
        carry, ys = oxtrace.scan(lambda c, x: (op.Concat(c, x, axis=0), total(c)), F([5]), xs)
        g.output("carry", carry)
        g.output("ys", ys)
    assert [v.tolist() for v in run(g, xs=F([[1, 2], [3, 4]]))] == [[5, 1, 2, 3, 4], [5, 8]]


def test_outside_a_trace_they_just_run():
    assert oxtrace.cond(np.array(False), lambda: 1, lambda: 2) == 2
    assert oxtrace.while_loop(lambda i: i < 3, lambda i: (i + 1,), (0,)) == (3,)
    assert oxtrace.fori_loop(1, 4, lambda i, acc: acc + i, 0) == 6
    carry, ys = oxtrace.scan(lambda c, x: (c + x, c), 0, np.arange(4))
    assert (carry, ys.tolist()) == (6, [0, 0, 1, 3])


def test_graph_attributes_take_callables():
    with oxtrace.trace() as g:
        x = g.input("x", F, [3, 2])
        g.output("if", op.If(True, then_branch=lambda: x, else_branch=lambda: op.Neg(x)))
        last, steps = op.Loop(M=2, v_initial=[x], body=lambda i, go, v: (go, op.Add(v, v), i))
        g.output("last", last)
        g.output("steps", steps)
        g.output("scan", op.Scan(x, body=total, num_scan_inputs=1, scan_input_axes=[1]))
        mapped = op.SequenceMap(op.SplitToSequence(x), body=op.Neg)
        g.output("map", op.ConcatFromSequence(mapped, axis=0))
    x = np.arange(6, dtype=F).reshape(3, 2)
    for result, expected in zip(run(g, x=x), [x, 4 * x, [0, 1], x.sum(0), -x], strict=True):
        np.testing.assert_array_equal(result, expected)


def test_a_sequence_is_carried():
    with oxtrace.trace() as g:
        x = g.input("x", F, ["n"])
        grow = lambda i, seq: op.SequenceInsert(seq, op.Slice(x, [0], [i]))  # noqa: E731
        g.output("y", op.ConcatFromSequence(oxtrace.fori_loop(1, 4, grow, op.SequenceEmpty()), axis=0))
    assert run(g, x=F([1, 2, 3])).tolist() == [1, 1, 2, 1, 2, 3]


def test_a_sequence_passes_through_before_identity_takes_one():
    with oxtrace.trace(opset=13) as g:
        rows = op.SplitToSequence(g.input("x", F, [2, 3]))
        kept = oxtrace.cond(g.input("p", bool, []), lambda: rows, lambda: op.SequenceErase(rows))
        g.output("a", kept)
        g.output("b", kept)
    assert [len(rows) for rows in run(g, x=np.ones((2, 3), F), p=True)] == [2, 2]


def test_a_value_that_escapes_raises_where_it_is_used():
    with oxtrace.trace() as g:
        x = g.input("x", F, [2])
        kept = []
        oxtrace.cond(g.input("p", bool, []), lambda: kept.append(op.Neg(x)) or x, lambda: x)
        for use in (lambda: op.Relu(kept[0]), lambda: g.output("y", kept[0])):
            with pytest.raises(oxtrace.TraceError, match="escaped"):
                use()


@pytest.mark.parametrize(
    ("error", "words", "mistake"),
    [
        (ZeroDivisionError, "zero", lambda p, x: oxtrace.cond(p, lambda: op.Neg(x), lambda: 1 / 0)),
        (oxtrace.DTypeError, "bool", lambda p, x: oxtrace.cond(total(x), lambda: x, lambda: x)),
        (oxtrace.ShapeError, "one element", lambda p, x: oxtrace.cond(op.IsNaN(x), lambda: x, lambda: x)),
        (TypeError, "structures", lambda p, x: oxtrace.cond(p, lambda: (x, x), lambda: x)),
        (oxtrace.DTypeError, "branches", lambda p, x: oxtrace.cond(p, lambda: x, lambda: p)),
        (oxtrace.DTypeError, "carried", lambda p, x: oxtrace.fori_loop(0, 2, lambda i, v: i, x)),
        (TypeError, "structure", lambda p, x: oxtrace.while_loop(lambda v: p, lambda v: (v, v), (x,))),
        (TypeError, "pair", lambda p, x: oxtrace.scan(lambda c, v: v, x, x)),
        (oxtrace.ShapeError, "lengths", lambda p, x: oxtrace.scan(lambda c, v: (c, c), x, (x, F([1])))),
        (
            oxtrace.TraceError,
            "inside",
            lambda p, x: oxtrace.cond(p, lambda: x.graph.output("z", x), lambda: x),
        ),
    ],
)
def test_a_mistake_in_a_body_leaves_the_trace_usable(error, words, mistake):
    with oxtrace.trace() as g:
        p, x = g.input("p", bool, []), g.input("x", F, [2])
        with pytest.raises(error, match=words):
            mistake(p, x)
        g.output("y", op.Neg(x))
    assert op_types(g) == ["Neg"]
    assert run(g, p=True, x=F([1, 2])).tolist() == [-1, -2]


def test_the_deepest_nesting_can_be_read_back_and_a_deeper_one_is_refused():
    def nested(p, x, depth):
        return oxtrace.cond(p, lambda: nested(p, x, depth - 1), lambda: x) if depth else op.Neg(x)

    with oxtrace.trace() as g:
        p, x = g.input("p", bool, []), g.input("x", F, [1])
        with pytest.raises(oxtrace.TraceError, match="nested"):
            nested(p, x, 31)
        g.output("y", nested(p, x, 30))
    assert checked(g).graph.node[0].op_type == "If"


def test_a_nest_that_grows_in_its_loop_is_refused():
    with oxtrace.trace() as g:
        carry = [g.input("x", F, [2])]

        def body(i, items):
            carry.append(items[0])
            return items * 2

        with pytest.raises(oxtrace.TraceError, match="carries 1 values"):
            oxtrace.fori_loop(0, 2, body, carry)


def test_nests_keep_their_classes():
    Pair = collections.namedtuple("Pair", "first second")
    with oxtrace.trace() as g:
        x = g.input("x", F, [2])
        init = collections.OrderedDict(b=Pair(x, None), a=[x + 1])
        last = oxtrace.fori_loop(0, 3, lambda i, c: {"a": [c["a"][0] * 2], "b": (-c["b"].first, None)}, init)
        assert (type(last), list(last), type(last["b"])) == (collections.OrderedDict, ["b", "a"], Pair)
        g.output("a", last["a"][0])
        g.output("b", last["b"].first)
    assert [y.tolist() for y in run(g, x=F([1, 2]))] == [[16, 24], [-1, -2]]


def test_threads_that_trace_bodies_of_one_graph_get_trace_errors():
    both_inside = threading.Barrier(2, timeout=60)
    first_is_done = threading.Event()

    def inner():
        both_inside.wait()
        first_is_done.wait(60)
        return -x

    def outer():
        second.append(pool.submit(contextvars.copy_context().run, oxtrace.function(inner)))
        both_inside.wait()
        return abs(x)

    with oxtrace.trace() as g, ThreadPoolExecutor(1) as pool:
        x, second = g.input("x", F, [2]), []
        with pytest.raises(oxtrace.TraceError, match="two threads"):
            oxtrace.function(outer)()
        first_is_done.set()
        with pytest.raises(oxtrace.TraceError, match="two threads"):
            second[0].result()
        g.output("y", x + 1)
    assert run(g, x=F([1, 2])).tolist() == [2, 3]
