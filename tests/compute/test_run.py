"""`g.run`, calls outside a trace, and the engines behind both."""

import inspect
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
from models import load
from numpy.testing import assert_allclose, assert_array_equal
from support import run

import oxtrace
from oxtrace import ValueType, op
from oxtrace._compute import eager, engine
from oxtrace._compute import run as _run

X = np.arange(6, dtype=np.float32).reshape(2, 3) - 2
NARROW = ["bfloat16", "float8_e4m3fn", "float8_e5m2", "int4", "uint4"]


def lookup():
    with oxtrace.trace() as g:
        table, index = g.input("table", np.float32, ["n", 3]), g.input("index", np.int64, ["n"])
        line = inspect.currentframe().f_lineno + 1
        rows = op.Gather(op.Relu(table), index)
        g.output("rows", op.Neg(rows))
        g.output("same", table)
    return g, line


def test_run_gives_a_dict_in_order():
    results = lookup()[0].run({"index": [1, 0], "table": X})
    assert list(results) == ["rows", "same"]
    assert_array_equal(results["rows"], -np.maximum(X, 0)[::-1], strict=True)
    assert not np.shares_memory(results["same"], X)


@pytest.mark.parametrize(
    ("feeds", "error", "message"),
    [
        ({"table": X}, TypeError, "no feed for the input 'index'"),
        ({"table": X, "indx": [0, 1]}, TypeError, "did you mean 'index'"),
        ([X, X], TypeError, "a dict"),
        ({"table": X.astype(float), "index": [0, 1]}, oxtrace.DTypeError, "'table' must be float32"),
        ({"table": X, "index": [0.5, 1]}, oxtrace.DTypeError, "0.5"),
        ({"table": X.T, "index": [0, 1, 2]}, oxtrace.ShapeError, "size 2, not 3"),
        ({"table": X, "index": [0]}, oxtrace.ShapeError, "not n, which is 2"),
    ],
)
def test_run_checks_the_feeds(feeds, error, message):
    with pytest.raises(error, match=message) as info:
        lookup()[0].run(feeds)
    assert isinstance(info.value, oxtrace.TraceError)


@pytest.mark.onnxruntime
def test_a_failure_names_the_line_that_recorded_the_node(capfd):
    g, line = lookup()
    with pytest.raises(oxtrace.TraceError, match=r"^Gather.*out of data bounds") as info:
        g.run({"table": X, "index": [0, 9]})
    assert f'File "{__file__}", line {line}, in lookup\n    rows = op.Gather(' in str(info.value)
    assert capfd.readouterr().err == ""


def test_sessions_are_reused_and_bounded(monkeypatch):
    made = []
    new_session = _run._new_session
    monkeypatch.setattr(_run, "_new_session", lambda *args: made.append(1) or new_session(*args))
    graphs = [lookup()[0] for _ in range(_run.MOST_GRAPHS + 2)]
    for g in graphs:
        for _ in range(2):
            g.run({"table": X, "index": [0, 1]})
    assert (len(made), len(_run._sessions)) == (len(graphs), _run.MOST_GRAPHS)


def test_run_follows_a_trace_that_goes_on():
    with oxtrace.trace() as g:
        x = g.input("x", np.float32, [2, 3])
        g.output("a", op.Neg(x))
        assert list(g.run({"x": X})) == ["a"]
        g.output("b", op.Abs(x))
        assert_array_equal(g.run({"x": X})["b"], abs(X))


@pytest.mark.onnxruntime
def test_run_goes_through_external_data_past_the_limit(monkeypatch):
    monkeypatch.setattr(_run, "LARGEST_MODEL", 1000)
    monkeypatch.setattr(_run.steps, "compute", None)
    weight = np.random.default_rng(0).standard_normal((3, 20_000), np.float32)
    with oxtrace.trace() as g:
        g.output("y", op.MatMul(g.input("x", np.float32, [2, 3]), g.parameter("w", weight)))
    assert_allclose(g.run({"x": X})["y"], X @ weight, atol=1e-5)


@pytest.mark.onnxruntime
def test_the_reference_serves_only_for_the_node_without_a_kernel():
    with oxtrace.trace() as g:
        doubled = op.Mul(g.input("x", "bfloat16", [2, 3]), 2.0)
        g.output("y", oxtrace.opset("com.microsoft", 1).QuickGelu(op.Cast(doubled, to=np.float32), alpha=1.0))
    assert_allclose(g.run({"x": X.astype(ml_dtypes.bfloat16)})["y"], 2 * X / (1 + np.exp(-2 * X)), rtol=1e-5)


@pytest.mark.parametrize("name", NARROW)
@pytest.mark.parametrize("shape", [(), (0, 2), (3,), (3, 3)])
def test_narrow_dtypes_go_in_and_out(name, shape):
    numbers = (
        (np.arange(np.prod(shape), dtype=np.float32) % 5 - (0 if name == "uint4" else 2)).reshape(shape).T
    )
    narrow = numbers.astype(getattr(ml_dtypes, name))
    assert_array_equal(op.Cast(narrow, to=np.float32), numbers, strict=True)
    cast = op.Cast(numbers, to=name)
    assert (cast.dtype, cast.shape, cast.tobytes()) == (narrow.dtype, narrow.shape, narrow.tobytes())


def test_strings_sequences_optionals_and_complex_numbers():
    assert op.Concat(np.array(["é"]), np.array([b"b"]), axis=0).tolist() == ["é", "b"]
    rows = op.SplitToSequence(X, keepdims=0)
    assert_array_equal(op.SequenceAt(rows, -1), X[1], strict=True)
    assert_array_equal(op.ConcatFromSequence(rows, axis=0), X.ravel(), strict=True)
    assert op.SequenceLength([X, X[0]]) == 2
    assert op.SequenceInsert(op.SequenceEmpty(dtype=np.int8), np.int8([1]))[0].dtype == np.int8
    assert_array_equal(op.Transpose(X + 1j), (X + 1j).T, strict=True)
    assert op.Optional(type=ValueType.tensor(np.int32, [])) is None
    with oxtrace.trace() as g:
        maybe = g.input("maybe", ValueType.optional(ValueType.tensor(np.float32, [2, 3])))
        g.output("has", op.OptionalHasElement(maybe))
    assert [g.run({"maybe": value})["has"] for value in (X, None)] == [True, False]


def test_one_function_both_runs_and_traces():
    def block(x):
        values, indices = op.TopK(op.Softmax(op.Mul(x, 2)), k=2)
        return op.Add(op.Reshape(values, [-1]), op.Cast(op.Reshape(indices, [-1]), to=np.float32))

    with oxtrace.trace() as g:
        g.output("y", block(g.input("x", np.float32, [2, 3])))
    assert_allclose(block(X), g.run({"x": X})["y"], strict=True)


def test_literals_outside_a_trace_follow_the_rules_inside():
    assert op.Add(np.uint8([1]), 2).dtype == np.uint8
    assert op.Add(1, 2).dtype == np.int64
    assert [part.shape for part in op.Split(X, np.array([1, 2]), axis=1)] == [(2, 1), (2, 2)]
    with pytest.raises(oxtrace.DTypeError):
        op.Mul(np.int64([1]), 0.5)
    with pytest.raises(oxtrace.ShapeError):
        op.MatMul(X, X)


@pytest.mark.parametrize("name", ["Softmax", "LogSoftmax", "Hardmax"])
def test_the_reference_gives_an_old_op_its_old_meaning(name):
    x = np.random.default_rng(0).standard_normal((2, 3, 4), np.float32)
    with oxtrace.trace(opset=11) as g:
        g.output("y", getattr(op, name)(g.input("x", np.float32, x.shape), axis=1))
    (result,) = engine._Reference(g.to_bytes(), "not asked")([x])
    assert_allclose(result, run(g, x=x), rtol=1e-5)


def test_ops_of_other_opsets_outside_a_trace():
    assert_allclose(op.Swish(X), X / (1 + np.exp(-X)), rtol=1e-5)
    assert_allclose(oxtrace.opset("", 11).Softmax(np.zeros((1, 2, 2), np.float32), axis=1), 0.25)


def test_ops_that_onnxruntime_takes_only_with_fixed_sizes():
    for sizes in [2, 6], [4, 3]:
        assert op.Resize(X, sizes=sizes).shape == tuple(sizes)


def test_results_are_the_callers_own():
    large = np.ones((100, 100), np.float32)
    for result in op.Identity(large), op.Constant(value=large), oxtrace.clone(large):
        result[...] = 0
    assert large.all()


def test_draws_differ_unless_seeded():
    assert not np.array_equal(op.RandomUniform(shape=[4]), op.RandomUniform(shape=[4]))
    assert_array_equal(op.RandomUniform(shape=[4], seed=1.0), op.RandomUniform(shape=[4], seed=1.0))


def test_call_traced_keeps_structure():
    import torch

    def function(a, *, named):
        return {"sum": op.Add(a, named["b"][0]), "rest": [None, (a.shape[0], a)]}

    result = eager.call_traced(function, X, named={"b": [torch.ones(3)]})
    assert_array_equal(result["sum"], X + 1, strict=True)
    assert result["rest"][0] is None
    assert result["rest"][1][0] == 2


def test_an_escaped_tensor_is_never_computed():
    with oxtrace.trace() as g:
        x = g.input("x", example=X)
        g.output("y", op.Neg(x))
    calls = (
        lambda: op.Neg(x),
        lambda: op.Neg(X=x),
        lambda: g.run({"x": x}),
        lambda: eager.call_traced(lambda: x),
    )
    for call in calls:
        with pytest.raises(oxtrace.TraceError, match="escaped"):
            call()


def test_custom_op_libraries_and_providers():
    from onnxruntime_extensions import get_library_path

    upper = oxtrace.opset("ai.onnx.contrib", 1).StringUpper
    with oxtrace.trace() as g:
        twice = upper(upper(g.input("x", example=np.array(["a"]))))
        untyped = upper(twice)
        g.output("y", oxtrace.annotate(upper(twice), str, [1]))
    with pytest.raises(oxtrace.TraceError, match="custom_op_libraries"):
        g.run({"x": ["b"]})
    assert g.run({"x": ["b"]}, custom_op_libraries=[get_library_path()])["y"].tolist() == ["B"]
    with oxtrace.set_engine(providers=["CPUExecutionProvider"], custom_op_libraries=[get_library_path()]):
        assert untyped.numpy().tolist() == upper(np.array(["a"])).tolist() == ["A"]
    assert engine.settings == engine.Settings()
    with pytest.raises(ValueError, match="no provider 'Missing'"):
        oxtrace.set_engine(providers=["Missing"])


@pytest.mark.parametrize(
    ("hidden", "expected"),
    [(["onnxruntime"], "[2.]"), (["onnx"], "[2.]"), (["onnx", "onnxruntime"], "oxtrace[run]")],
)
@pytest.mark.onnxruntime
def test_either_engine_serves_alone(hidden, expected):
    code = f"""
import sys
sys.modules.update(dict.fromkeys({hidden}))
import oxtrace
with oxtrace.trace() as g:
    g.output("y", oxtrace.op.Add(g.input("x", "float32", [1]), oxtrace.op.Abs(-1.0)))
print(g.run({{"x": [1.0]}})["y"])
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=120)
    assert expected in done.stdout + done.stderr


def test_a_loaded_model_runs_as_onnxruntime_would_run_it():
    g = load("g (float[N] a, float[N] b, float[1] c = {10}) => (float[?] y) { y = Concat<axis=0>(a, b, c) }")
    assert g.run({"a": [1], "b": [2, 3]})["y"].tolist() == [1, 2, 3, 10]
    assert g([1], [2], c=[3]).tolist() == [1, 2, 3]
    assert g.rename({"y": "z"}).run({"a": [], "b": []})["z"].tolist() == [10]


@pytest.mark.onnxruntime
def test_a_loaded_model_without_a_kernel_or_with_a_failure():
    g = load("g (bfloat16[2] x, int64 i = {1}) => (bfloat16 y) { t = Mul(x, x)\n y = Gather(t, i) }")
    x = np.array([2, 3], ml_dtypes.bfloat16)
    assert (g(x), g(x, 0)) == (9, 4)
    with pytest.raises(oxtrace.TraceError, match=r"^Gather\(bfloat16\[2\].*out of data bounds"):
        g(x, 5)
    g = load("g (float[2] x, int64 i) => (float y) { [pick] y = Gather(x, i) }")
    with pytest.raises(oxtrace.TraceError, match="node 'pick'"):
        g([1, 2], 5)


def test_the_reference_runs_a_loop_that_has_no_condition():
    with oxtrace.trace() as g:
        g.output("y", op.Loop(3, None, g.input("x", "float32", [1]), body=lambda i, go, x: (go, x + x)))
    assert engine._Reference(g.to_bytes(), "not asked")([np.float32([1])])[0].tolist() == [8]


@pytest.mark.onnxruntime
def test_a_node_of_bfloat16_is_rounded_only_at_its_end():
    with oxtrace.trace() as g:
        g.output("y", op.ReduceSum(op.Cast(g.input("x", "float32", [1024]), to="bfloat16")))
    assert g.run({"x": np.ones(1024, np.float32)})["y"].item() == 1024


def test_a_default_serves_when_a_derived_graph_runs_node_by_node():
    source = load("m (float[3] x, float[3] w) => (float[3] y) { y = Mul(x, w) }", w=np.float32([1, 2, 3]))
    narrow, x = source.to("bfloat16"), np.ones(3, np.float32)
    assert narrow.run({"x": x})["y"].tolist() == [1, 2, 3]
    assert narrow.run({"x": x, "w": x.astype(ml_dtypes.bfloat16)})["y"].tolist() == [1, 1, 1]
