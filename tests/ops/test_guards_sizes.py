"""What a trace was told about sizes, and relied on, is checked by the saved model."""

import random

import numpy as np
import pytest
from guard_support import fails, gives
from models import parse
from support import op_types, session

import oxtrace
from oxtrace import Dim, op


def ones(*shape):
    return np.ones(shape, np.float32)


def model(function, *shapes, **options):
    with oxtrace.trace(**options) as g:
        g.output(
            "result", function(*(g.input(name, np.float32, s) for name, s in zip("xy", shapes, strict=False)))
        )
    return g


def saved(graph):
    return oxtrace.load(graph.to_bytes())


@pytest.mark.parametrize("opset", [10, 13, 21])
def test_a_bound_that_was_relied_on_is_checked(opset):
    g = model(lambda x: x[:2], [Dim("n", max=2)], opset=opset)
    gives(g, {"x": ones(2)}, ones(2))
    fails(g, {"x": ones(3)}, "n <= 2")
    g = model(lambda x: x * 2 if x.shape[0] + 1 > 3 else x, [Dim("n", min=3)], opset=opset)
    gives(g, {"x": ones(3)}, ones(3) * 2)
    fails(g, {"x": ones(2)}, "n >= 3")


def test_a_model_that_is_written_inside_its_trace_has_the_guards():
    with oxtrace.trace() as g:
        g.output("y", g.input("x", np.float32, [Dim("n", max=2)])[:2])
        fails(g, {"x": ones(3)}, "n <= 2")
    fails(g, {"x": ones(3)}, "n <= 2")


def test_a_dim_may_be_asked_apart_from_its_tensor():
    for ask in (lambda n: n <= 2), (lambda n: n.max), (lambda n: oxtrace.sym_max(n, 2) == 2):
        n = Dim("n", max=2)
        fails(model(lambda x: -x if ask(n) else x, [n]), {"x": ones(3)}, "n <= 2")  # noqa: B023
    n = Dim("n", max=2)
    is_small = n <= 2
    fails(model(lambda x: -x if is_small else x, [n]), {"x": ones(3)}, "n <= 2")


@pytest.mark.parametrize(
    "function",
    [lambda x, y: x * 2, lambda x, y: x + y, lambda x, y: (x @ ones(4, 3)).softmax(-1), lambda x, y: x.t()],
)
def test_what_was_never_relied_on_costs_no_node(function):
    shape = [Dim("n", min=2, max=8), 4]
    assert op_types(model(function, shape, shape)) == op_types(model(function, shape, shape, guards=False))


def test_any_program_is_right_or_fails_outside_the_bounds():
    steps = [
        lambda x, n, k: x[:k],
        lambda x, n, k: x[k:],
        lambda x, n, k: x[-k:],
        lambda x, n, k: x[: n - k],
        lambda x, n, k: x[: n // k],
        lambda x, n, k: x + n % k,
        lambda x, n, k: x + (2 * n + 1) // (k + 4),
        lambda x, n, k: x * oxtrace.sym_min(n * n, 3 * k),
        lambda x, n, k: x - oxtrace.sym_max(k - n, 1),
        lambda x, n, k: oxtrace.cond(n > k, lambda: x * 2, lambda: x + 1),
        lambda x, n, k: x.roll(k),
    ]
    choose, failures = random.Random(0), 0
    for _ in range(150):
        program = [(choose.choice(steps), choose.randint(1, 6)) for _ in range(choose.randint(1, 3))]
        least = choose.randint(0, 4)
        most = least + choose.randint(1, 4)

        def run(x, program=program):
            for step, k in program:
                x = step(x, x.shape[0], k)
            return x

        bounded, free = (session(model(run, [size])) for size in (Dim("n", min=least, max=most), "n"))
        for size in range(11):
            feeds = {"x": np.arange(size, dtype=np.float32)}
            try:
                result = bounded.run(None, feeds)[0]
            except Exception as error:
                assert not least <= size <= most
                failures += "as its Dim declares" in str(error)
            else:
                np.testing.assert_array_equal(result, free.run(None, feeds)[0], strict=True)
    assert failures > 100


def test_inputs_agree_on_a_size_that_is_used():
    g = model(lambda x, y: y.sum() / y.shape[0], ["n"], ["n"])
    gives(g, {"x": ones(2), "y": ones(2)}, np.float32(1))
    fails(g, {"x": ones(2), "y": ones(4)}, "the inputs agree on n")
    fails(model(lambda x, y: y[: x.shape[0]], ["n"], ["n"]), {"x": ones(2), "y": ones(4)}, "agree on n")
    fails(model(lambda x: x.sum() / x.shape[1], ["n", "n"]), {"x": ones(2, 3)}, "agree on n")
    g = model(lambda x, y: y[: x.shape[0] + 1], ["n"], ["n + 1"])
    gives(g, {"x": ones(2), "y": ones(3)}, ones(3))
    fails(g, {"x": ones(2), "y": ones(4)}, "the input 'y' has the size n + 1")


@pytest.mark.parametrize("prepare", [lambda g: g, saved])
def test_a_call_checks_the_sizes_that_its_graph_needs(prepare):
    callee = prepare(model(lambda x, y: y.sum() / y.shape[0], ["n"], ["n"]))
    gives(model(callee, ["p"], ["q"]), {"x": ones(3), "y": ones(3)}, np.float32(1))
    fails(model(callee, ["p"], ["q"]), {"x": ones(2), "y": ones(4)}, "guard: ")
    assert "Equal" not in op_types(model(callee, [3], [3]))
    callee = prepare(model(lambda x: x.sum(0) / 2, [2, 3]))
    gives(model(callee, ["p", "q"]), {"x": ones(2, 3)}, ones(3))
    fails(model(callee, ["p", "q"]), {"x": ones(3, 2)}, "guard: ")
    callee = prepare(model(lambda x: x[:2], [Dim("n", max=2)]))
    fails(model(callee, ["p"]), {"x": ones(3)}, "n <= 2")
    fails(model(callee, [Dim("p", max=2)]), {"x": ones(3)}, "p <= 2")


def test_a_callee_without_guards_gets_them_from_its_caller():
    callee = model(lambda x: x[:2], [Dim("n", max=2)], guards=False)
    assert op_types(callee) == ["Identity"]
    fails(model(callee, ["p"]), {"x": ones(3)}, "the bounds of 'n'")


def test_a_declared_shape_is_checked():
    g = model(lambda x: oxtrace.annotate(x[x > 0], None, [2])[:2], ["n"])
    gives(g, {"x": np.float32([1, 0, 1])}, ones(2))
    fails(g, {"x": ones(3)}, "a value is float32[2], as declared")
    g = model(lambda x: oxtrace.annotate(x[x > 0], None, [Dim("k", max=2)])[:2], ["n"])
    fails(g, {"x": ones(3)}, "k <= 2")
    g = model(lambda x: oxtrace.annotate(op.Squeeze(x), None, [2, 2]).sum(), ["n", 2])
    fails(g, {"x": ones(1, 2)})
    named = model(lambda x: oxtrace.annotate(op.NonZero(x), None, [1, "k"]), ["n"])
    assert op_types(named) == ["NonZero"]


def test_sizes_declared_after_a_custom_op_are_symbols_or_checked():
    def unique(signature):
        text = f"f {signature} {{ y, i, c = custom.domain.Unique(x) }}"
        return oxtrace.load(parse(text, domains=["custom.domain"]))

    g = model(lambda x: unique("(float[N] x) => (float[53] y)")(x)[:60], ["n"])
    assert isinstance(g.outputs["result"].shape[0], Dim)
    gives(g, {"x": np.arange(70, dtype=np.float32)}, np.arange(60, dtype=np.float32))
    g = model(lambda x: (y := unique("(float[N] x) => (float[N] y)")(x)).sum() / y.shape[0], ["n"])
    fails(g, {"x": ones(3)}, "as declared")


def test_a_size_that_inference_had_to_assume_is_checked_if_it_is_used():
    def mean(y):
        return y.sum() / y.shape[2]

    g = model(lambda x: mean(op.MaxPool(x, kernel_shape=[3], strides=[2])), [1, 1, "n"])
    gives(g, {"x": ones(1, 1, 5)}, np.float32(1))
    fails(g, {"x": ones(1, 1, 2)}, "MaxPool gives the size")
    g = model(lambda x: op.Resize(x, None, [1, 1, 1.5])[..., : x.shape[2] * 3 // 2][..., -1], [1, 1, "n"])
    gives(g, {"x": ones(1, 1, 7)}, ones(1, 1))
    fails(g, {"x": ones(1, 1, 5_592_409)}, "Resize gives the size")


def test_scan_checks_its_lengths_also_as_a_loop():
    def grow(carry, items):
        return oxtrace.cat([carry, (items[0] + items[1])[None]]), ()

    g = model(lambda x, y: oxtrace.scan(grow, x[:0], (x, y))[0], ["p"], ["q"])
    gives(g, {"x": ones(2), "y": ones(2)}, ones(2) * 2)
    fails(g, {"x": ones(2), "y": ones(3)}, "one length")


@pytest.mark.parametrize("extra", [0, 1])
def test_a_bound_is_read_from_an_input_whose_dtype_has_a_shape_op(extra):
    with oxtrace.trace(opset=7) as g:
        n = Dim("n", max=4)
        g.input("narrow", oxtrace.bfloat16, [n + extra])
        x = g.input("x", np.float32, [n])
        assert x.shape[0] < 9
        g.output("y", op.Neg(x))
    assert [node.input[0] for node in g.to_proto().graph.node if node.op_type == "Shape"] == ["x"]


@pytest.mark.parametrize(("opset", "dtype"), [(7, str), (21, np.complex64), (21, "float8_e4m3fn")])
def test_a_guarded_branch_may_give_any_dtype(opset, dtype):
    with oxtrace.trace(opset=opset) as g:
        x, other = g.input("x", np.float32, ["n"]), g.input("other", np.dtype(dtype), [2])
        branches = lambda: (oxtrace.annotate(x, np.float32, [2]), other)[1], lambda: other
        oxtrace.cond(g.input("p", bool, []), *branches)
        g.output("y", op.Neg(x))
    assert "If" in op_types(g)


@pytest.mark.parametrize("opset", [7, 9])
def test_an_old_opset_computes_the_smaller_and_the_larger_of_sizes(opset):
    with oxtrace.trace(opset=opset) as g:
        (n,) = g.input("x", np.float32, ["n"]).shape
        g.output("y", op.Identity(10 * oxtrace.sym_min(n, 3) + oxtrace.sym_max(n, 3)))
    gives(g, {"x": np.ones(2, np.float32)}, 23)
    gives(g, {"x": np.ones(5, np.float32)}, 35)
