"""A guard makes the saved model fail where its condition is false, in onnxruntime and after any pruning."""

import numpy as np
import onnx
import onnx.reference
import pytest
from guard_support import fails, gives, sessions
from support import op_types

import oxtrace
from oxtrace import _core, op

EVEN, ODD = np.float32([1, -0.0]), np.float32([1, 2, 3])


def even_model(opset=21, **options):
    with oxtrace.trace(opset=opset, **options) as g:
        x = g.input("x", np.float32, ["n"])
        g.output("y", op.Neg(x))
        g.output("z", op.Abs(x))
        _core.guard(x.shape[0] // 2 * 2 >= x.shape[0], "n // 2 leaves nothing over")
    return g


@pytest.mark.parametrize("opset", [7, 8, 9, 10, 11, 12, 13, 17, 18, 21, 23])
def test_a_guard_holds_at_every_opset(opset):
    with oxtrace.trace(opset=opset) as g:
        x = g.input("x", np.float32, ["n"])
        _core.guard(x.shape[0] <= 2, "n is small")
        _core.guard(op.Less(x, np.float32(5)), "x is small")
        g.output("y", op.Neg(x))
    gives(g, {"x": EVEN}, -EVEN)
    gives(g, {"x": EVEN[:0]}, EVEN[:0])
    fails(g, {"x": ODD}, "n is small")
    fails(g, {"x": np.float32([1, 7])}, "x is small")


def test_the_graph_is_left_as_it_was_by_writing_it():
    g = even_model()
    assert g.to_bytes() == g.to_bytes()
    assert [t.name for t in g.outputs.values()] == ["y", "z"]
    gives(g, {"x": EVEN}, -EVEN, abs(EVEN))
    fails(g, {"x": ODD}, "leaves nothing over")
    with pytest.raises(oxtrace.TraceError, match="needs that n // 2 leaves nothing over"):
        g(ODD)


def test_what_is_known_or_vouched_for_costs_no_node():
    assert op_types(even_model(guards=False)) == ["Neg", "Abs"]
    with oxtrace.trace() as g:
        x = g.input("x", np.float32, ["n", 3])
        _core.guard(True, "nothing")
        _core.guard(x.shape[0] >= 0, "nothing")
        _core.guard(op.Equal(op.Shape(x)[1], 3), "nothing")
        for false in False, op.Equal(op.Shape(x)[1], 4):
            with pytest.raises(oxtrace.TraceError, match="needs that it is 4"):
                _core.guard(false, "it is 4")
        with pytest.raises(oxtrace.DTypeError):
            _core.guard(x, "it is a bool")
        g.output("y", op.Neg(x))
    assert op_types(g) == ["Neg"]


def test_equal_guards_are_recorded_once_and_failed_calls_take_theirs_back():
    def failing(x):
        _core.guard(x > 0, "x is positive")
        raise KeyError

    with oxtrace.trace() as g:
        x = g.input("x", np.float32, ["n"])
        with pytest.raises(KeyError):
            _core.atomically(failing, x)
        for _ in range(3):
            _core.guard(x.shape[0] % 2 == 0, "n is even")
        g.output("y", -x)
    assert [node.name.partition("/")[0] for node in g.to_proto().graph.node if "guard:" in node.name] == [
        "guard: n is even"
    ]


@pytest.mark.parametrize("dtype", [np.float16, np.float64, np.int8, np.int32, np.uint64, np.bool_, np.str_])
@pytest.mark.parametrize("shape", [(), (0,), (2, 0, 3), (2, 3)])
def test_outputs_of_any_type_wait_for_it(dtype, shape):
    data = np.ones(shape).astype(dtype)
    with oxtrace.trace() as g:
        x, ok = g.input("x", dtype, [None] * len(shape)), g.input("ok", np.bool_, [])
        g.output("y", op.Identity(x))
        _core.guard(ok, "it is ok")
    data = data.astype(object) if dtype is np.str_ else data
    gives(g, {"x": data, "ok": np.array(True)}, data)
    fails(g, {"x": data, "ok": np.array(False)}, "it is ok")


def test_large_outputs_are_not_copied():
    with oxtrace.trace() as g:
        ids = g.input("ids", np.int64, ["n"])
        hidden = op.Gather(np.ones((9, 8), np.float32), ids)
        g.output("logits", op.MatMul(hidden, np.ones((8, 5000), np.float32)))
        _core.guard(ids.shape[0] < 3, "n is small")
        _core.guard(hidden > 0, "it is positive")
    assert g.to_proto().graph.node[-1].op_type == "MatMul"
    fails(g, {"ids": np.int64([1, 2, 3])}, "n is small")


def positive(x):
    _core.guard(x > 0, "x is positive")
    return x * 2


BODIES = {
    "cond": lambda x, n: oxtrace.cond(n > 0, lambda: positive(x), lambda: x * 2),
    "loop": lambda x, n: oxtrace.fori_loop(0, n, lambda _, y: positive(x), x * 2),
    "scan": lambda x, n: oxtrace.scan(lambda y, _: (positive(x), y), x * 2, oxtrace.arange(n + 1))[0],
    "function": lambda x, n: oxtrace.cond(n > 0, lambda: oxtrace.function(positive)(x), lambda: x * 2),
    "unused": lambda x, n: (oxtrace.cond(n > 0, lambda: positive(x), lambda: x), x * 2)[1],
    "no result": lambda x, n: (
        oxtrace.cond(n > 0, lambda: _core.guard(x > 0, "x is positive"), lambda: None) or x * 2
    ),
    "unused within": lambda x, n: oxtrace.cond(
        n > 0, lambda: (oxtrace.function(positive)(x), x * 2)[1], lambda: x * 2
    ),
}


@pytest.mark.parametrize("name", BODIES)
@pytest.mark.parametrize("way", ["traced", "called", "loaded"])
def test_a_guard_in_a_body_holds_when_that_runs(name, way):
    def model(function):
        with oxtrace.trace() as g:
            g.output("y", function(g.input("x", np.float32, ["k"]), g.input("n", np.int64, [])))
        return g

    g = model(BODIES[name])
    if way != "traced":
        g = model(g if way == "called" else oxtrace.load(g.to_bytes()))
    gives(g, {"x": ODD, "n": np.array(2)}, ODD * 2)
    fails(g, {"x": -ODD, "n": np.array(2)}, "x is positive")
    if name != "scan":
        gives(g, {"x": -ODD, "n": np.array(0)}, ODD * -2)


@pytest.mark.parametrize("opsets", [(21, 21), (11, 23), (23, 13)])
@pytest.mark.parametrize("is_saved", [False, True])
def test_a_called_model_keeps_its_guards(opsets, is_saved):
    callee = even_model(opsets[0])
    callee = oxtrace.load(callee.to_bytes()) if is_saved else callee

    def caller(size, **options):
        with oxtrace.trace(opset=opsets[1], **options) as g:
            g.output("second", callee(g.input("x", np.float32, [size]))[1])
        return g

    gives(caller("m"), {"x": EVEN}, abs(EVEN))
    fails(caller("m"), {"x": ODD}, "leaves nothing over")
    assert op_types(caller("m")).count("Div") == op_types(callee).count("Div") - 1  # one output fewer
    assert op_types(caller(4)) == op_types(caller("m", guards=False)) == ["Abs"]
    with pytest.raises(oxtrace.ShapeError, match="leaves nothing over"):
        caller(3)


def test_a_callee_may_have_a_false_guard_in_a_branch():
    def checked(x):
        _core.guard(x.shape[0] == 2, "n is 2")
        return -x

    with oxtrace.trace() as callee:
        x, flag = callee.input("x", np.float32, ["n"]), callee.input("flag", np.bool_, [])
        callee.output("y", oxtrace.cond(flag, lambda: checked(x), lambda: x))
    with oxtrace.trace() as g:
        g.output("y", callee(g.input("x", np.float32, [3]), g.input("flag", np.bool_, [])))
    gives(g, {"x": ODD, "flag": np.array(False)}, ODD)
    fails(g, {"x": ODD, "flag": np.array(True)}, "n is 2")


def test_examples_meet_the_guards():
    with oxtrace.trace(eager=True) as g:
        x = g.input("x", example=ODD)
        with pytest.raises(oxtrace.TraceError, match=r"(?s)needs that x < 3.*test_guards\.py"):
            _core.guard(x < 3, "x < 3")
    with oxtrace.trace() as g:
        x = g.input("x", example=ODD)
        _core.guard(g.input("other", np.bool_, []), "it has no example")
        assert (-x).numpy().tolist() == [-1, -2, -3]
        _core.guard(x < 3, "x < 3")
        with pytest.raises(oxtrace.TraceError, match="needs that x < 3"):
            (-x).numpy()


def test_the_reference_runtime_fails_too():
    evaluator = onnx.reference.ReferenceEvaluator(even_model().to_proto())
    assert evaluator.run(None, {"x": EVEN})[0].tolist() == [-1, 0]
    with pytest.raises(IndexError):
        evaluator.run(None, {"x": ODD})


@pytest.mark.parametrize(
    "outputs",
    [
        lambda x, guarded: [op.Shape(guarded())],
        lambda x, guarded: [guarded(), x + 1],
        lambda x, guarded: [oxtrace.function(lambda a, b: a + b.shape[0])(x, guarded())],
        lambda x, guarded: [op.SequenceConstruct(x, guarded()), op.SequenceConstruct(x)],
    ],
)
def test_a_guard_in_a_branch_holds_for_outputs_that_do_not_read_its_result(outputs):
    with oxtrace.trace() as g:
        x = g.input("x", np.float32, ["n"])
        branches = lambda: oxtrace.annotate(x, np.float32, [2]).sum()[None], lambda: x.sum()[None]
        for i, output in enumerate(outputs(x, lambda: oxtrace.cond(x.sum() > 0, *branches))):
            g.output(f"y{i}", output)
    for session in sessions(g.to_proto()):
        session.run(None, {"x": np.ones(2, np.float32)})
    fails(g, {"x": np.ones(3, np.float32)}, "as declared")
