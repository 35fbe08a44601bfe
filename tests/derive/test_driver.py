"""The re-trace behind every derived graph keeps the model as it is."""

import gc

import numpy as np
import onnx
import pytest
from guard_support import fails, gives
from models import floats, function, load, parse
from support import checked, run, session

import oxtrace
from oxtrace import op
from oxtrace._derive.driver import copy

X = np.array([[1, -2], [3, 4]], np.float32)


def nodes(graph):
    return [(n.name, n.op_type, list(n.input), list(n.output)) for n in graph.to_proto().graph.node]


def documented():
    model = parse(
        "net (float[N, 2] x, float[2] b) => (float[rows, 2] y, float[N, 2] r) "
        "{ m = MatMul(x, w) r = Relu(m) y = Add(r, b) }",
        w=X,
        b=floats(1, 2),
    )
    model.doc_string, model.domain, model.model_version = "the model", "org.example", 7
    onnx.helper.set_model_props(model, {"licence": "none"})
    graph = model.graph
    for i, part in enumerate([graph, *graph.node, *graph.input, *graph.output, *graph.initializer]):
        part.doc_string = f"part {i}"
        part.metadata_props.add(key="number", value=str(i))
    for node in graph.node:
        node.ClearField("domain")
        node.name = f"/block/{node.op_type}"
    return model


def test_a_loaded_model_keeps_its_names_defaults_and_notes():
    model = documented()
    again = checked(copy(copy(oxtrace.load(model))))
    for field in "doc_string", "domain", "model_version", "metadata_props", "opset_import", "ir_version":
        assert getattr(again, field) == getattr(model, field)
    for field in "name", "doc_string", "metadata_props", "node", "input", "output":
        assert getattr(again.graph, field) == getattr(model.graph, field)
    assert sorted(map(str, again.graph.initializer)) == sorted(map(str, model.graph.initializer))


def test_a_default_can_be_left_out_or_given():
    g = copy(oxtrace.load(documented()))
    assert list(g.inputs) == ["x"]
    product = np.maximum(X @ X, 0)
    np.testing.assert_array_equal(run(g, x=X)[0], product + floats(1, 2))
    np.testing.assert_array_equal(run(g, x=X, b=floats(5, 5))[0], product + 5)
    with oxtrace.trace() as caller:
        caller.output("y", g(caller.input("x", "float32", [2, 2]))[0])
    np.testing.assert_array_equal(run(caller, x=X), product + floats(1, 2))


def test_the_weights_of_an_old_model_are_not_inputs():
    g = copy(load("old (float[2] x, float[2] w) => (float[2] y) { y = Add(x, w) }", opset=8, ir=3, w=X[0]))
    assert [value.name for value in checked(g).graph.input] == ["x"] and g.opset == 8


def test_a_trace_keeps_the_names_that_it_is_written_under():
    with oxtrace.trace() as g:
        x = g.input("x", "float32", ["n", 2])
        x.exp()  # unused, so the later nodes move up
        with oxtrace.scope("block"):
            y = op.Relu(op.Relu(op.Relu(x @ g.parameter("w", X))))
        g.output("y", y + 1)
    assert copy(g).to_bytes() == g.to_bytes()


def test_weights_are_its_own_and_outlive_the_source(tmp_path):
    weight = np.arange(128 * 128, dtype=np.float32).reshape(128, 128)
    load("m (float[N, 128] x) => (float[N, 128] y) { y = MatMul(x, w) }", w=weight).save(
        tmp_path / "m.onnx", external_data=True
    )
    source = oxtrace.load(tmp_path / "m.onnx")
    changed, kept = copy(source), copy(source)
    changed.load_state_dict({"w": weight * 2})
    np.testing.assert_array_equal(source.state_dict()["w"], weight)
    del source
    gc.collect()
    np.testing.assert_array_equal(kept.state_dict()["w"], weight)
    np.testing.assert_array_equal(changed.state_dict()["w"], weight * 2)


def test_local_functions_stay_functions():
    model = parse(
        "m (float[2] x) => (float[2] y) { a = local.Leaky<slope = 0.5>(x) b = local.Leaky<slope = 0.5>(a) "
        "y = local.Leaky<slope = 0.25>(b) }"
        + function("Leaky <slope> (v) => (r) { r = LeakyRelu<alpha: float = @slope>(v) }"),
        domains=["local"],
    )
    g = copy(copy(oxtrace.load(model)))
    assert [(f.domain, f.name) for f in checked(g).functions] == [("local", "Leaky"), ("local", "Leaky_1")]
    np.testing.assert_array_equal(run(g, x=floats(-16, 1)), [-1, 1])


def test_bodies_keep_their_names():
    model = parse(
        """m (float[2] x, int64 n, bool c) => (float[2] y) {
            y = Loop(n, "", x) <body = step (int64 i, bool go, float[2] v) => (bool on, float[2] next) {
                on = Identity(go)
                next = If(c) <then_branch = t () => (float[2] up) { up = Add(v, x) },
                              else_branch = e () => (float[2] down) { down = Sub(v, x) }>
            }>
        }"""
    )
    g = copy(oxtrace.load(model))
    body = checked(g).graph.node[0].attribute[0].g
    assert [value.name for value in (*body.input, *body.output)] == ["i", "go", "v", "on", "next"]
    np.testing.assert_array_equal(run(g, x=X[0], n=2, c=True), 3 * X[0])


def test_an_unknown_op_is_carried_along_with_what_was_declared():
    model = parse(
        "m (float[N, 2] x) => (float[N, 53] y) <float[N, 53] t> { t = other.Thing<k = 3>(x) y = Relu(t) }",
        domains=["other"],
    )
    again = copy(copy(oxtrace.load(model))).to_proto().graph
    assert [(n.op_type, n.domain, n.attribute) for n in again.node] == [
        (n.op_type, n.domain, n.attribute) for n in model.graph.node
    ]
    assert again.output == model.graph.output


@pytest.mark.parametrize("is_loaded", [False, True])
def test_guards_stay_and_do_not_multiply(is_loaded):
    with oxtrace.trace() as g:
        n = oxtrace.Dim("n", max=2)
        a, b = g.input("a", "float32", [n]), g.input("b", "float32", [n])
        g.output("y", a[:2] + b / b.shape[0])
    derived = g
    for _ in range(3):
        derived = copy(oxtrace.load(derived.to_bytes()) if is_loaded else derived)
    assert len(nodes(derived)) == len(nodes(g))
    gives(derived, {"a": floats(1, 2), "b": floats(2, 4)}, floats(2, 4))
    fails(derived, {"a": floats(1, 2, 3), "b": floats(1, 2, 3)}, "n <= 2")
    fails(derived, {"a": floats(1, 2), "b": floats(1)}, "agree on n")


def test_the_opset_can_be_raised():
    model = parse("m (float[2, 2] x) => (float[2] y) { y = ReduceSum<axes = [1], keepdims = 0>(x) }", 11, 6)
    g = copy(oxtrace.load(model), opset=21)
    assert g.opset == 21
    np.testing.assert_array_equal(run(g, x=X), session(model).run(None, {"x": X})[0])


def test_a_trace_must_have_ended():
    with oxtrace.trace() as g, pytest.raises(oxtrace.TraceError, match="block has ended"):
        copy(g)


def test_a_branch_that_names_alone_decide_is_guarded():
    source = load(
        """m (float[N] a, float[N] b) => (float[N] y) {
            n = Size(a)  k = Size(b)  same = Equal(n, k)
            y = If(same) <then_branch = t () => (float[N] p) { p = Relu(a) },
                          else_branch = e () => (float[N] q) { q = Neg(a) }>
        }"""
    )
    fails(copy(source), {"a": floats(1, 2), "b": floats(1)}, "agree on N")
