"""Values on examples: `t.numpy()`, `repr`, and eager mode."""

import gc
import inspect
import weakref

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import dims, op_types, run, with_each_allocation_failing

import oxtrace
from oxtrace import ValueType, op
from oxtrace._compute import engine, examples
from oxtrace._compute import steps as _steps

X = np.arange(6, dtype=np.float32).reshape(2, 3) - 2


@pytest.fixture
def steps(monkeypatch):
    """The op types that get computed."""
    seen = []
    run_step = _steps.run_step

    def counting(graph, step, *rest):
        seen.append(oxtrace._core.node_facts(graph, step.nodes[-1])[0])
        return run_step(graph, step, *rest)

    monkeypatch.setattr(_steps, "run_step", counting)
    return seen


def next_line():
    frame = inspect.currentframe().f_back
    return f'File "{__file__}", line {frame.f_lineno + 1}, in {frame.f_code.co_name}'


def test_values_during_and_after_the_trace():
    with oxtrace.trace() as g:
        x = g.input("x", shape=["n", 3], example=X)
        y = op.Relu(x)
        assert_array_equal(y.numpy(), np.maximum(X, 0), strict=True)
        z = op.Reshape(op.Add(y, g.parameter("b", X[0])), [3, x.shape[0]])
    assert_array_equal(z.numpy(), (np.maximum(X, 0) + X[0]).reshape(3, 2), strict=True)
    assert_array_equal(x.numpy(), X)


@pytest.mark.parametrize("eager", [False, True])
def test_examples_leave_no_mark_on_the_model(eager):
    def build(**options):
        with oxtrace.trace(eager=eager and bool(options)) as g:
            y = op.Relu(g.input("x", np.float32, ["n", 3], **options))
            if options:
                y.numpy()
            assert dims(y) == ("n", 3)
            with pytest.raises(oxtrace.TraceError):
                bool(op.ReduceSum(y, keepdims=0))
            g.output("y", y)
        return g.to_bytes()

    assert build(example=X) == build()
    assert b"test_values" not in build(example=X)


def test_only_what_is_needed_and_unknown_is_computed(steps):
    with oxtrace.trace() as g:
        x = g.input("x", example=X)
        a = op.Neg(x)
        op.Exp(g.input("other", np.float32, [1]))
        b = op.Abs(a)
        c = op.Sqrt(b)
    assert steps == []
    b.numpy(), c.numpy(), a.numpy()
    assert steps == ["Neg", "Abs", "Sqrt"]


@pytest.mark.parametrize("order", [1, -1])
def test_a_long_chain_takes_one_step_a_node_and_one_session(steps, order):
    engine.cached_program.cache_clear()
    with oxtrace.trace() as g:
        chain = [g.input("x", example=np.zeros(2, np.int64))]
        chain += (op.Add(chain[-1], i) for i in range(2000))
    assert [t.numpy()[0] for t in chain[::order]][::order] == [0, *np.cumsum(range(2000))]
    assert len(steps) == 2000
    assert engine.cached_program.cache_info().misses == 1


def test_a_missing_example_is_named():
    with oxtrace.trace() as g:
        y = op.Add(g.input("x", example=X), g.input("mask", np.float32, [3]))
    with pytest.raises(oxtrace.TraceError, match="'mask', which has no example"):
        y.numpy()


def test_neither_examples_nor_results_can_be_changed_from_outside():
    example = np.ones((300, 300), np.float32)
    with oxtrace.trace() as g:
        y = op.Neg(g.input("x", example=example))
    example[:] = 5
    y.numpy()[:] = 7
    assert (y.numpy() == -1).all()


@pytest.mark.parametrize(
    ("dtype", "shape", "error", "message"),
    [
        (np.float64, None, oxtrace.DTypeError, r"must be float64\[2, 3\], but it is float32"),
        (None, [2], oxtrace.ShapeError, "rank is 2, not 1"),
        (None, [2, 4], oxtrace.ShapeError, "axis 1 has the size 3, not 4"),
        (None, ["m", "m"], oxtrace.ShapeError, "not m, which is 2"),
        (None, ["n", 3], oxtrace.ShapeError, "not n, which is 5"),
        (None, [2, oxtrace.Dim("n") + 1], oxtrace.ShapeError, r"not n \+ 1, which is 6"),
        (None, [oxtrace.Dim("k", min=4), 3], oxtrace.ShapeError, "at least 4"),
    ],
)
def test_a_wrong_example_is_refused_and_declares_nothing(dtype, shape, error, message):
    with oxtrace.trace() as g:
        g.input("first", shape=["n"], example=np.zeros(5))
        with pytest.raises(error, match=message):
            g.input("x", dtype, shape, example=X)
        x = g.input("x", shape=[2, "m"], example=X)
        g.output("y", op.ConstantOfShape([x.shape[1]]))
    assert list(g.inputs) == ["first", "x"]
    assert run(g, first=np.zeros(5), x=X).shape == (3,)


def test_examples_of_every_kind():
    with oxtrace.trace(eager=True) as g:
        ids = g.input("ids", np.int32, example=[[1, 2]])
        words = g.input("words", example=np.array(["é", ""]))
        items = g.input("items", ValueType.sequence(ValueType.tensor(np.float32)), example=[X, X[0]])
        half = g.input("half", example=X.astype(ml_dtypes.bfloat16))
        swapped = g.input("swapped", example=X.astype(">f4"))
        assert_array_equal(op.Neg(ids).numpy(), np.int32([[-1, -2]]), strict=True)
        assert op.StringConcat(words, words).numpy().tolist() == ["éé", ""]
        assert [a.shape for a in op.SequenceInsert(items, swapped).numpy()] == [(2, 3), (3,), (2, 3)]
        assert_array_equal(op.Add(half, 1.0).numpy(), (X + 1).astype(ml_dtypes.bfloat16), strict=True)
        assert_array_equal(op.Neg(swapped).numpy(), -X)


def test_random_values_stay_as_first_seen_when_others_are_dropped(monkeypatch, steps):
    monkeypatch.setattr(examples, "MOST_KEPT_BYTES", 0)
    with oxtrace.trace():
        noise, other = op.RandomNormal(shape=[8]), op.RandomNormal(shape=[8])
        negated = op.Neg(noise)
        total = op.Add(op.Abs(negated), op.Mul(negated, 2.0))
    seen = total.numpy()
    assert_allclose(seen, abs(noise.numpy()) - 2 * noise.numpy(), rtol=1e-6)
    assert_array_equal(negated.numpy(), -noise.numpy())
    assert (steps.count("Neg"), steps.count("RandomNormal")) == (2, 1)
    assert not np.array_equal(noise.numpy(), other.numpy())


def test_values_behind_control_flow_and_functions():
    @oxtrace.function
    def scaled(a):
        return op.Mul(a, 3.0)

    with oxtrace.trace(eager=True) as g:
        x = g.input("x", example=X)
        flag = g.input("flag", example=np.array(False))
        picked = oxtrace.cond(flag, lambda: op.Neg(x), lambda: scaled(scaled(x)))
        looped = oxtrace.fori_loop(0, 3, lambda i, total: op.Add(total, scaled(picked)), x)
    assert_array_equal(looped.numpy(), X * 82)


def test_what_can_be_seen_inside_a_body():
    def body(i, total):
        assert_array_equal(op.Neg(x).numpy(), -X)
        with pytest.raises(oxtrace.TraceError, match="argument of a loop"):
            op.Neg(total).numpy()
        with pytest.raises(oxtrace.TraceError, match="at random"):
            op.RandomUniformLike(x).numpy()
        return op.Add(total, x)

    with oxtrace.trace() as g:
        x = g.input("x", example=X)
        assert_array_equal(oxtrace.fori_loop(0, 2, body, x).numpy(), 3 * X)


def test_repr_shows_only_what_is_known(steps):
    with oxtrace.trace() as g:
        x = g.input("x", shape=["n"], example=np.float32([1, -2]))
        y = op.Relu(x)
        assert repr(x) == "Tensor('x', float32[n], [ 1., -2.])"
        assert repr(g.parameter("w", np.int32([4]))) == "Tensor('w', int32[1], [4])"
        assert repr(y) == "Tensor('Relu_1', float32[n])"
        assert steps == []
        y.numpy()
        assert repr(y) == "Tensor('Relu_1', float32[n], [1., 0.])"


def test_eager_raises_at_the_line_and_leaves_the_graph_usable():
    with oxtrace.trace(eager=True) as g, oxtrace.scope("embed"):
        x, index = g.input("x", example=X), g.input("index", example=np.array([7]))
        with pytest.raises(
            oxtrace.TraceError, match=r"Gather\(float32\[2, 3\], int64\[1\]\).*'embed'"
        ) as info:
            line = next_line()
            op.Gather(x, index)
        assert line in str(info.value)
        y = g.output("y", op.Neg(x))
    assert (y.name, op_types(g)) == ("y", ["Neg"])
    assert g.to_proto().graph.node[0].name == "embed/Neg_1"


@pytest.mark.onnxruntime
def test_a_failure_in_a_body_names_the_line_in_the_body():
    lines = []

    def body(i, total):
        lines.append(next_line())
        row = op.Gather(x, i)
        return op.Add(total, row)

    with oxtrace.trace(eager=True) as g:
        x = g.input("x", example=X)
        with pytest.raises(oxtrace.TraceError, match=r"^Gather") as info:
            oxtrace.fori_loop(0, 5, body, op.Neg(x))
    assert lines[0] in str(info.value)


@pytest.mark.onnxruntime
def test_eager_checks_declared_shapes():
    with oxtrace.trace(eager=True) as g:
        found = op.NonZero(g.input("x", example=X))
        with pytest.raises(oxtrace.ShapeError, match=r"traced as int64\[2, 4\].*size 5, not 4"):
            oxtrace.annotate(found, shape=[2, 4])
        assert oxtrace.annotate(found, shape=[2, 5]).shape == (2, 5)


@pytest.mark.onnxruntime
def test_eager_checks_a_custom_rule():
    oxtrace.register_op("com.microsoft", "ExpandDims", lambda x, axis: x)
    with oxtrace.trace(eager=True) as g, pytest.raises(oxtrace.ShapeError, match="rank is 3, not 2"):
        oxtrace.opset("com.microsoft", 1).ExpandDims(g.input("x", example=X), np.array(0, np.int32))


def test_check_finite_stops_where_it_starts_but_lets_a_mask_pass():
    with oxtrace.trace(check_finite=True) as g:
        x = g.input("x", example=X)
        masked = op.Where(op.Greater(x, 0.0), x, -np.inf)
        with pytest.raises(oxtrace.TraceError, match=r"^Div.*an infinity at \[0, 2\]"):
            op.Div(1.0, x)
        with pytest.raises(oxtrace.TraceError, match=r"^Softmax.*NaN at \[0, 0\]"):
            op.Softmax(masked)
        with pytest.raises(oxtrace.TraceError, match="'bad' has NaN"):
            g.input("bad", example=np.float32([np.nan]))


def test_a_graph_with_values_is_freed_without_the_collector():
    gc.disable()
    try:
        with oxtrace.trace(eager=True) as g:
            g.output("y", op.Neg(g.input("x", example=X)))
        g.run({"x": X})
        alive = weakref.ref(g)
        del g
        assert alive() is None
    finally:
        gc.enable()


def test_a_view_shows_a_later_write_to_its_base():
    with oxtrace.trace() as g:
        base = g.input("x", example=X) * 1
        row = base[0]
        row.numpy()
        base += 1
        assert repr(row).endswith("float32[3])")
        assert_array_equal(row.numpy(), X[0] + 1)


def test_eager_sees_operators_methods_and_called_graphs():
    with oxtrace.trace("table") as table:
        table.output("row", table.input("t", np.float32, [2, 3])[table.input("i", np.int64, [1])])
    with oxtrace.trace(eager=True) as g:
        x, index = g.input("x", example=X) + 0.5, g.input("index", example=np.array([7]))
        for call in lambda: x[index], lambda: x.index_select(0, index), lambda: table(x, index):
            with pytest.raises(oxtrace.TraceError, match=r"(?s)^Gather.*in <lambda>"):
                call()
        with pytest.raises(oxtrace.TraceError, match="ScatterND"):
            x[index] = 0
        g.output("y", x)
    assert op_types(g) == ["Add"]


def test_check_finite_looks_at_what_a_call_returns():
    with oxtrace.trace() as guarded:
        a = guarded.input("a", np.float32, [2, 3])
        guarded.output("b", oxtrace.where(a > 0, a.log(), 0))
    with oxtrace.trace() as unguarded:
        unguarded.output("b", unguarded.input("a", np.float32, [2, 3]).sqrt() + 1)
    with oxtrace.trace(check_finite=True) as g:
        x = g.input("x", example=X)
        guarded(x)
        with pytest.raises(oxtrace.TraceError, match=r"^Sqrt"):
            unguarded(x)


def test_new_weights_give_new_values():
    with oxtrace.trace() as g:
        y = g.output("y", g.input("x", example=X) * g.parameter("w", np.float32([2])))
    assert_array_equal([y.numpy(), g(X)], [2 * X] * 2)
    g.load_state_dict({"w": np.float32([3])})
    assert_array_equal([y.numpy(), g(X)], [3 * X] * 2)


def test_lines_and_values_behind_modules_and_torch_code():
    import torch

    embedding = oxtrace.nn.Embedding(2, 3)
    with oxtrace.trace():
        assert repr(oxtrace.as_tensor(embedding.weight)).endswith("float32[2, 3])")
    embedding.load_state_dict({"weight": X})
    theirs = torch.nn.Embedding.from_pretrained(torch.tensor(X))
    with oxtrace.trace(eager=True) as g:
        ids = g.input("ids", example=np.array([1, 0]))
        for module in embedding, oxtrace.torch.wrap(theirs):
            assert_array_equal(module(ids).numpy(), X[::-1])
            with pytest.raises(oxtrace.TraceError) as info:
                line = next_line()
                module(ids + 1)
            assert line in str(info.value)


@pytest.mark.skipif(not hasattr(oxtrace._core, "_fail_allocation"), reason="needs the debug build")
def test_each_allocation_may_fail_while_a_value_is_computed():
    doubled = oxtrace.function(lambda a: a * 2)

    def attempt():
        with oxtrace.trace(eager=True) as g:
            x = g.input("x", shape=["n", 3], example=X)
            return oxtrace.cond(x.sum() > 0, lambda: doubled(x), lambda: x + op.RandomUniformLike(x)).numpy()

    attempt()
    count, results = with_each_allocation_failing(attempt)
    assert_array_equal(list(results.values()), [2 * X] * len(results))
    assert count > 100
