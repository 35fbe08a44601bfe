import numpy as np
import pytest
from guard_support import fails, gives
from models import floats, function, load, parse
from support import checked, dims, op_types, run

import oxtrace
from oxtrace import op

X = np.array([[1, -2], [3, 4]], np.float32)
TWO_HEADS = """net (float[N, 2] x, float[N, 2] other) => (float[N, 2] y, float[N, 2] z) {
    m = MatMul(x, w)  r = Relu(m)  y = Add(r, b)  z = Mul(r, other)
}"""


@pytest.fixture(params=["loaded", "traced"])
def saved(request):
    return (lambda g: oxtrace.load(g.to_bytes())) if request.param == "loaded" else (lambda g: g)


def two_heads():
    return load(TWO_HEADS, w=X, b=floats(1, 2))


def test_it_keeps_only_what_the_outputs_need():
    source = two_heads()
    before = source.to_bytes()
    part = source.extract(["r"])
    assert (list(part.inputs), op_types(part), list(part.state_dict())) == (["x"], ["MatMul", "Relu"], ["w"])
    assert dims(part.outputs["r"]) == ("N", 2) and source.to_bytes() == before
    np.testing.assert_array_equal(run(part, x=X), np.maximum(X @ X, 0))


def test_inner_values_become_inputs_of_their_inferred_types():
    part = two_heads().extract(["z", "y"], inputs=["m"])
    assert list(part.inputs) == ["m", "other"] and dims(part.inputs["m"]) == ("N", 2)
    np.testing.assert_array_equal(run(part, m=X, other=X)[0], np.maximum(X, 0) * X)


def test_a_stale_declaration_does_not_become_an_input_type():
    source = load("m (float[N, 2] x) => (float[N, 2] y) <float[1, 2] r> { r = Relu(x) y = Neg(r) }")
    assert dims(source.extract(["y"], ["r"]).inputs["r"]) == ("N", 2)


def test_values_may_be_tensors_weights_inputs_or_both_ends(saved):
    with oxtrace.trace() as traced:
        x = traced.input("x", "float32", [2, 2])
        hidden = op.Relu(x @ traced.parameter("w", X))
        unused = op.Neg(hidden)
        traced.output("y", hidden + 1)
    g = saved(traced)
    part = g.extract([g.values[hidden.name], "x", "w"], inputs=["w"])
    assert list(part.inputs) == ["w", "x"] and not part.state_dict()
    gives(part, {"x": X, "w": -X}, np.maximum(X @ -X, 0), X, -X)
    gives(traced.extract([unused], [hidden]), {hidden.name: X}, -X)
    gives(g.extract("const@0"), {}, np.float32(1))


def test_one_result_of_a_node_is_cut_and_another_is_computed():
    source = load("m (float[4] x) => (float[2] y) { a, b = Split<num_outputs = 2>(x) y = Sub(a, b) }")
    gives(source.extract(["y"], ["a"]), {"a": floats(10, 20), "x": floats(1, 2, 3, 4)}, floats(7, 16))


BRANCHING = """m (float[2] x) => (float[2] y) {
    c = Constant<value = bool {1}>()  r = local.Twice(x)
    [choice] y = If(c) <then_branch = t () => (float[2] a) { inner = Neg(r) a = Abs(inner) },
                        else_branch = e () => (float[2] b) { b = Neg(r) }>
}""" + function("Twice (v) => (w) { w = Add(v, v) }")


def test_a_cut_reaches_into_bodies_and_leaves_their_condition_open():
    source = load(BRANCHING, domains=["local"])
    part = source.extract(["y"], ["r", "c"])
    assert not checked(part).functions
    gives(part, {"r": floats(1, 2), "c": np.array(False)}, floats(-1, -2))
    assert len(checked(source.extract(["r"])).functions) == 1


def test_impossible_cuts_are_named():
    source = load(BRANCHING, domains=["local"])
    with pytest.raises(ValueError, match=r"'inner'.* inside the body of the node 'choice'"):
        source.extract(["inner"])
    with pytest.raises(KeyError, match="did you mean 'inner'"):
        source.extract(["y"], ["iner"])
    with pytest.raises(ValueError, match="another graph"):
        source.extract([two_heads().outputs["y"]])
    with pytest.raises(ValueError, match="at least one"):
        source.extract([])
    with pytest.raises(TypeError, match="not as int"):
        source.extract([3])
    custom = parse("m (float[2] x) => (float[2] y) { t = other.Op(x) y = other.Op(t) }", domains=["other"])
    with pytest.raises(oxtrace.TraceError, match=r"'t' is not known"):
        oxtrace.load(custom).extract(["y"], ["t"])


def test_guards_stay_with_the_part_that_they_protect(saved):
    with oxtrace.trace() as traced:
        n = oxtrace.Dim("n", max=2)
        a, b, c = (traced.input(name, "float32", [n]) for name in "abc")
        hidden = op.Relu(a)
        traced.output("y", hidden[:2] + b / b.shape[0])
        traced.output("z", c * 2)
    g, three = saved(traced), floats(1, 2, 3)
    tail = g.extract(["y"], [hidden.name])
    assert list(tail.inputs) == [hidden.name, "b"] and "Relu" not in op_types(tail)
    gives(tail, {hidden.name: floats(1, 2), "b": floats(2, 4)}, floats(2, 4))
    fails(tail, {hidden.name: three, "b": three}, "n <= 2")
    fails(tail, {hidden.name: floats(1, 2), "b": floats(1)}, "agree on n")
    assert list(g.extract([hidden.name]).inputs) == ["a"]


@pytest.mark.parametrize("is_derived", [False, True])
def test_a_size_is_not_read_from_an_input_that_only_has_its_name(is_derived):
    source = load(
        "m (float[N] a, float[N] b) => (float[N] y) "
        "{ r = Relu(a) s = Shape(b) n = Cast<to = 1>(s) y = Div(r, n) }"
    )
    source = source.to("float32") if is_derived else source
    gives(source.extract(["y"], ["r"]), {"r": floats(4, 8), "b": floats(0, 0, 0, 0)}, floats(1, 2))
    assert list(source.extract(["y"]).inputs) == ["a", "b"]
