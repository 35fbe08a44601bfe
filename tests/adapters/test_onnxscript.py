import threading

import numpy as np
import onnxscript
import pytest
from onnxscript import FLOAT, INT64, evaluator, graph, script
from onnxscript import opset15 as op15
from onnxscript import opset18 as op
from onnxscript.function_libs.torch_lib.ops import core
from onnxscript.function_libs.torch_lib.ops import nn as torchlib_nn
from support import checked, dims, op_types, run

import oxtrace
from oxtrace.onnxscript import wrap

X = np.float32([[1, -2, 3], [-4, 5, -6]])


def traced(build, dtype=np.float32, opset=21):
    with oxtrace.trace(opset=opset) as g:
        results = build(g.input("x", dtype, ["n", 3]))
        for index, result in enumerate(results if isinstance(results, tuple | list) else [results]):
            assert type(result) is oxtrace.Tensor
            g.output(f"y{index}", result)
    assert not checked(g).functions
    return g


@script()
def leaky(x, slope: float = 0.5):
    return op.Where(x > 0, x, x * slope)


@script()
def twice_leaky(x, slope: float):
    return leaky(leaky(x, slope=slope))


def adder(amount):
    @script(default_opset=op)
    def block(x):
        return x + amount

    return block


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16])
def test_literals_and_attributes_follow_the_input(dtype):
    g = traced(lambda x: (wrap(leaky)(x), wrap(twice_leaky)(x, slope=0.25)), dtype)
    once, twice = run(g, x=X.astype(dtype))
    np.testing.assert_array_equal(once, np.where(X > 0, X, X / 2).astype(dtype), strict=True)
    np.testing.assert_array_equal(twice, np.where(X > 0, X, X / 8).astype(dtype), strict=True)
    assert set(op_types(g)) == {"Greater", "Mul", "Where"}
    assert dims(g.outputs["y0"]) == ("n", 3)


def test_scripts_with_one_name_stay_distinct():
    ten, hundred = adder(10.0), adder(100.0)

    @script(default_opset=op)
    def both(x):
        return hundred(ten(x))

    for result in run(traced(lambda x: (wrap(hundred)(wrap(ten)(x)), wrap(both)(x))), x=X):
        np.testing.assert_array_equal(result, X + 110)


def test_a_script_keeps_the_constants_that_it_was_compiled_with():
    scripts = []
    for amount in (1.0, 2.0):

        @script(default_opset=op)
        def block(x):
            return x + amount  # noqa: B023

        scripts.append(block)
    np.testing.assert_array_equal(run(traced(wrap(scripts[0])), x=X), X + 1)


@script()
def flip_if_negative(x):
    if op.ReduceSum(x, keepdims=0) < 0:  # noqa: SIM108
        y = -x
    else:
        y = x * 2
    return y


@script(default_opset=op)
def power(x, n: INT64):
    y = x
    for _ in range(n):
        y = y * x
    return y


@script()
def grow(x):
    small = op.ReduceMax(x, keepdims=0) < 100
    while small:
        x = x * 2
        small = op.ReduceMax(x, keepdims=0) < 100
    return x


@script()
def running_sum(x):
    @graph()
    def step(total, row):
        total_after = total + row
        return total_after, op.Identity(total_after)

    last, sums = op.Scan(op.Constant(value_floats=[0.0, 0.0, 0.0]), x, body=step, num_scan_inputs=1)
    return last, sums


def test_tensor_control_flow():
    g = traced(lambda x: (wrap(flip_if_negative)(x), wrap(power)(x, x.shape[0]), wrap(grow)(x)))
    for x, sign, scale in ((X, -1, 32), (X[:1], 2, 64)):
        np.testing.assert_array_equal(run(g, x=x), [x * sign, x ** (len(x) + 1), x * scale])
    np.testing.assert_array_equal(run(traced(wrap(running_sum)), x=X)[1], X.cumsum(0))


@pytest.mark.parametrize("opset", [15, 18, 23])
def test_another_opset_is_converted(opset):
    @script()
    def old(x: FLOAT[...]):
        a, b = op15.Split(op15.Concat(x, x * 2.0, axis=0), axis=0)
        return op15.ReduceMean(b - a, axes=[1]), x[0, 1:]

    mean, part = run(traced(wrap(old), opset=opset), x=X)
    np.testing.assert_allclose(mean, X.mean(1, keepdims=True), 1e-6)
    np.testing.assert_array_equal(part, X[0, 1:])


def test_torchlib_takes_sizes_lists_and_arrays():
    def build(x):
        joined = wrap(core.aten_cat)([x, X], dim=0)
        return (
            wrap(core.aten_view)(x, [3, x.shape[0]]),
            wrap(core.aten_add)(joined, 1.0, alpha=2.0),
            wrap(torchlib_nn.aten_linear)(x, X),
            wrap(core.aten_arange)(x.shape[0]),
        )

    expected = X.reshape(3, 2), np.concatenate([X, X]) + 2, X @ X.T, np.arange(2)
    for actual, wanted in zip(run(traced(build), x=X), expected, strict=True):
        np.testing.assert_array_equal(actual, wanted, strict=True)


def test_errors_name_the_cause_and_restore_the_evaluator():
    before = evaluator.default()
    with pytest.raises(oxtrace.TraceError, match="inside `with oxtrace"):
        wrap(leaky)(X)
    with pytest.raises(TypeError, match=r"twice_leaky.*slope"):
        traced(wrap(twice_leaky))
    with pytest.raises(oxtrace.ShapeError, match="MatMul"):
        traced(wrap(lambda x: x @ x[:1]))
    assert evaluator.default() is before


def test_other_threads_keep_their_evaluator():
    seen = []

    def meanwhile():
        seen.append(leaky(X))
        seen.append(run(traced(wrap(adder(1.0))), x=X))

    def function(x):
        thread = threading.Thread(target=meanwhile)
        thread.start()
        thread.join()
        return onnxscript.opset18.Neg(x)

    np.testing.assert_array_equal(run(traced(wrap(function)), x=X), -X)
    np.testing.assert_array_equal(seen, [np.where(X > 0, X, X / 2), X + 1])


def test_a_result_is_never_the_argument_itself():
    @script()
    def same(x):
        return op.Cast(op.Identity(x), to=FLOAT.dtype)

    before, after = run(traced(lambda x: (x, wrap(same)(x).add_(1))), x=X)
    np.testing.assert_array_equal([before, after], [X, X + 1])


def catching(question):
    def function(x):
        try:
            is_so = question(x)
        except Exception:
            is_so = False
        return x + 1.0 if is_so else x

    return function


@pytest.mark.parametrize(
    "question",
    [
        lambda x: x.shape == (2, 3),
        lambda x: bool(x.shape[0] == 2),
        lambda x: bool(x.shape[0] % 2 == 0),
        lambda x: 2 in x.shape,
        lambda x: bool(x.shape[0]),
        lambda x: int(x.shape[0]),
        lambda x: len(x),
        lambda x: float(op.ReduceMax(x, keepdims=0)),
        lambda x: bool(op.ReduceMax(x) > 0.0),
        lambda x: x.value.any(),
    ],
)
def test_plain_python_cannot_decide_what_only_the_run_knows(question):
    assert catching(question)(onnxscript.tensor.Tensor(X)).value.tolist() == (X + 1).tolist()
    for function in (lambda x: x + 1.0 if question(x) else x, catching(question)):
        with pytest.raises(oxtrace.TraceError):
            traced(wrap(function))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + 1.0 if x.dtype == np.float32 and x.dtype != np.dtype("int8") else x,
        lambda x: x + 1.0 if x.shape[1:] == (3,) and x.onnx_dtype == FLOAT.dtype and not x.is_scalar else x,
        lambda x: op.Reshape(x, [x.shape[1], x.shape[0]]),
        lambda x: x[op.Constant(value_ints=[1, 0]), op.Constant(value_ints=[2, 0])],
    ],
)
def test_plain_python_computes_what_it_does_in_onnxscript(function):
    expected = function(onnxscript.tensor.Tensor(X)).value
    np.testing.assert_array_equal(run(traced(wrap(function)), x=X), expected, strict=True)


def test_plain_python_iterates_over_a_fixed_size_only():
    assert run(traced(wrap(lambda x: sum(x[0]))), x=X) == 2
    for function in (list, np.asarray):
        with pytest.raises(oxtrace.TraceError):
            traced(wrap(catching(function)))


def test_a_dtype_is_also_the_exporters():
    def function(x):
        assert x.dtype == FLOAT.dtype and x.dtype != INT64.dtype and x.dtype.is_floating_point()
        return op.Cast(op.Shape(x), to=x.dtype)

    assert run(traced(wrap(function)), x=X).dtype == np.float32
