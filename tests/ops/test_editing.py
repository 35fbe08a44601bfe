"""`rename`, `state_dict` and `load_state_dict`."""

import numpy as np
import onnx
import pytest
from models import floats, function, linear, load, parse, weight_names, wrapped
from support import checked, run

import oxtrace
from oxtrace import DTypeError, ShapeError, op

BRANCHING = """f (float[1] a, float[1] b, bool c) => (float[1] y) <float[1] t> {
    t = local.F(a, w)
    y = If(c) <then_branch = p () => (float[1] r) { inner = Sub(a, b) r = Add(inner, t) },
               else_branch = q () => (float[1] r) { r = Identity(b) }> }""" + function(
    "F (a, b) => (y) { y = Mul(a, b) }"
)


@pytest.fixture(params=["loaded", "traced"])
def graph(request):
    f = load(BRANCHING, domains=["local"], w=floats(100))
    return f if request.param == "loaded" else wrapped(f).rename({"result.0": "y"})


@pytest.mark.parametrize(
    "steps",
    [
        [{"a": "first", "y": "é"}],
        [{"a": "b", "b": "a"}],
        [{"a": "y", "y": "c", "c": "a"}],
        [{"a": "t", "b": "inner", "y": "r"}],
        [{"a": "a"}, {}],
        [{"a": "t"}, {"t": "t__2", "b": "a"}, {"y": "b"}],
    ],
)
def test_renaming(graph, steps):
    names = {name: name for name in "abcy"}
    for step in steps:
        graph.rename(step)
        names = {original: step.get(name, name) for original, name in names.items()}
    a, b, c, y = names.values()
    assert (list(graph.inputs), list(graph.outputs)) == ([a, b, c], [y])
    assert [output.name for output in checked(graph).graph.output] == [y]
    feeds = {a: floats(5), b: floats(2), c: np.array(True)}
    assert graph.run(feeds)[y].item() == run(wrapped(graph), **feeds).item() == 503


@pytest.mark.parametrize(
    ("names", "error", "message"),
    [
        ({"a": "z", "t": "u"}, KeyError, "no input or output 't'"),
        ({"a": "b"}, ValueError, "'b' is already taken"),
        ({"a": "z", "b": "z"}, ValueError, "both be named 'z'"),
        ({"a": ""}, ValueError, "empty"),
        ({"a": 1}, TypeError, "str"),
    ],
)
def test_a_refused_renaming_changes_nothing(graph, names, error, message):
    before = graph.to_bytes()
    with pytest.raises(error, match=message):
        graph.rename(names)
    assert graph.to_bytes() == before


def test_renaming_reaches_annotations_and_defaults_and_is_undone_exactly():
    model = parse("f (float[1] x, float[1] w) => (float[1] y) { y = Add(x, w) }", w=floats(1))
    model.graph.quantization_annotation.add(tensor_name="x").quant_parameter_tensor_names.add(
        key="SCALE", value="w"
    )
    f = oxtrace.load(model).rename({"x": "input", "w": "bias"})
    (annotation,) = checked(f).graph.quantization_annotation
    assert (annotation.tensor_name, annotation.quant_parameter_tensor_names[0].value) == ("input", "bias")
    assert list(f.state_dict()) == ["bias"] and f(floats(2)).item() == 3
    assert f.rename({"input": "x", "bias": "w"}).to_proto() == model


def test_examples_follow_a_renaming():
    with oxtrace.trace() as g:
        y = g.output("y", op.Sub(g.input("a", example=floats(5)), g.input("b", example=floats(2))))
    g.rename({"a": "b", "b": "a"})
    assert y.numpy().item() == 3


@pytest.mark.parametrize("size", [2, 100])
@pytest.mark.parametrize("is_traced", [False, True])
def test_replacing_weights(size, is_traced):
    eye = np.eye(size, dtype=np.float32)
    g = wrapped(oxtrace.load(linear(eye))) if is_traced else oxtrace.load(linear(eye))
    assert g(eye)[0, 0] == 1
    for k in (2, 3):
        g.load_state_dict({"w": k * eye})
        assert g(eye)[0, 0] == run(g, x=eye)[0, 0] == g.state_dict()["w"][0, 0] == k


def test_replacing_keeps_the_rest_of_a_tensor():
    model = parse('f () => (float[2] w, string[1] s) <float[2] w = {1, 2}, string[1] s = {"a"}> {}')
    model.graph.initializer[0].doc_string = "kept"
    g = oxtrace.load(model)
    g.load_state_dict({"w": floats(3, 4), "s": np.array(["longer"])})
    w, s = checked(g).graph.initializer
    assert (w.doc_string, onnx.numpy_helper.to_array(w).tolist(), list(s.string_data)) == (
        "kept",
        [3, 4],
        [b"longer"],
    )


def test_a_call_takes_the_weights_of_its_moment():
    f = oxtrace.load(linear(floats([2])))
    with oxtrace.trace() as g:
        x = f(g.input("x", np.float32, [1, 1]))
        f.load_state_dict({"w": floats([3])})
        g.output("y", f(f(x)))
    f.load_state_dict({"w": floats([100])})
    assert weight_names(g) == ["w", "w__2"] and g(floats([1])).item() == 18
    g.load_state_dict({"w": floats([1])})
    assert (g(floats([1])).item(), f(floats([1])).item()) == (9, 100)


@pytest.mark.parametrize(
    ("state", "error", "message"),
    [
        ({"w": floats(1, 2)}, ShapeError, r"'w' must be float32\[1\], not float32\[2\]"),
        ({"w": np.ones(1)}, DTypeError, r"'w' must be float32\[1\], not float64\[1\]"),
        ({"w": floats(7), "W": floats(1)}, KeyError, "no weight 'W'; did you mean 'w'"),
        ([floats(1)], TypeError, "mapping"),
    ],
)
def test_a_refused_state_changes_nothing(graph, state, error, message):
    before = graph.to_bytes()
    with pytest.raises(error, match=message):
        graph.load_state_dict(state)
    assert graph.to_bytes() == before


@pytest.mark.parametrize("is_traced", [False, True])
def test_values_that_shapes_came_from_cannot_change(is_traced):
    g = load(
        """f (float[6] x) => (float[2, 3] y, float[2] picked) {
        s = Cast<to = 7>(sizes)  y = Reshape(x, s)  picked = Gather(x, indices) }""",
        sizes=floats(2, 3),
        indices=np.array([0, 1]),
    )
    g = wrapped(g) if is_traced else g
    with pytest.raises(ValueError, match="'sizes' cannot be given other values"):
        g.load_state_dict({"indices": np.array([2, 3]), "sizes": floats(3, 2)})
    g.load_state_dict(g.state_dict())
    x = np.arange(6, dtype=np.float32)
    assert g(x)[1].tolist() == [0, 1]
    g.load_state_dict({"indices": np.array([5, 4])})
    assert g(x)[1].tolist() == [5, 4]


def test_later_shapes_come_from_the_new_values():
    with oxtrace.trace() as g:
        count = op.Add(g.parameter("count", np.array([2])), 1)
        g.load_state_dict({"count": np.array([4])})
        assert op.ConstantOfShape(count).shape == (5,)


def test_values_that_chose_a_branch_cannot_change():
    text = """f (float[1] x) => (float[1] y) {
        y = If(flag) <then_branch = t () => (float[1] r) { r = Neg(x) },
                      else_branch = e () => (float[1] r) { r = Abs(x) }> }"""
    with pytest.raises(ValueError, match="'flag'"):
        wrapped(load(text, flag=True)).load_state_dict({"flag": np.array(False)})


def test_values_that_became_an_attribute_cannot_change():
    f = load("f (float[1] x) => (float[1] y) { y = Clip(x, low) }", low=np.float32(0))
    with pytest.raises(ValueError, match="'low'"):
        wrapped(f, opset=10).load_state_dict({"low": np.float32(5)})


def test_small_weights_that_go_into_a_function():
    scale, reshape = (
        oxtrace.function(lambda x, w: op.Mul(x, w)),
        oxtrace.function(lambda x, s: op.Reshape(x, s)),
    )
    with oxtrace.trace() as g:
        x = scale(g.input("x", np.float32, [2]), g.parameter("w", floats(2)))
        g.output("y", reshape(x, g.parameter("shape", np.array([1, 2]))))
    g.load_state_dict({"w": floats(3)})
    assert g(floats(1, 2)).tolist() == [[3, 6]]
    with pytest.raises(ValueError, match="'shape'"):
        g.load_state_dict({"shape": np.array([2, 1])})


@pytest.mark.parametrize(
    "use",
    [lambda x, k: x[:k], lambda x, k: x * int(k), lambda x, k: x.argmax() // k, lambda x, k: x.roll(k + 1)],
)
def test_values_that_a_lowering_or_python_has_read_cannot_change(use):
    with oxtrace.trace() as g:
        g.output("y", use(g.input("x", np.float32, [4]), g.parameter("k", np.array(2))))
    with pytest.raises(ValueError, match="'k'"):
        g.load_state_dict({"k": np.array(-1)})


def test_a_literal_is_still_no_weight_after_saving_and_loading():
    with oxtrace.trace() as g:
        g.output("y", g.input("x", np.float32, [2]) * g.parameter("const.0", np.ones(2, np.float32)) + 0.5)
    loaded = oxtrace.load(g.to_bytes())
    with oxtrace.trace() as caller:
        caller.output("y", loaded(caller.input("x", np.float32, [2])) + 0.5)
    assert list(loaded.state_dict()) == list(caller.state_dict()) == ["const.0"]
    assert len(caller.to_proto().graph.initializer) == 2


def test_a_weight_whose_name_only_begins_like_a_literals_is_still_a_weight():
    with oxtrace.trace() as g:
        g.output("y", g.input("x", np.float32, [2]) * g.parameter("const@w", np.float32([1, 2])) + 3)
    assert list(oxtrace.load(g.to_bytes()).state_dict()) == ["const@w"]
