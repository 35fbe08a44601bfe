"""`Graph.replace` by op, by name and by pattern."""

import numpy as np
import pytest
from models import floats, function, load
from support import op_types, run

import oxtrace
from oxtrace import op

X = floats([-1.5, 0, 2], [0.5, -3, 1])


def traced(body, dtype=np.float32, shape=("n", 3), opset=21):
    with oxtrace.trace(opset=opset) as g:
        results = body(g.input("x", dtype, shape))
        for i, result in enumerate(results if isinstance(results, tuple) else [results]):
            g.output(f"y{i}", result)
    return g


def model(body, **options):
    return load(f"main (float[n, 3] x) => (y) {{ {body} }}", **options)


def silu(x):
    return x * op.Sigmoid(x)


def test_an_op_is_replaced_and_its_value_keeps_its_name():
    source = model("a = Relu(x) y = Neg(a)")
    before = source.to_bytes()
    g = source.replace(op.Relu, lambda x: x * x + 1)
    np.testing.assert_array_equal(run(g, x=X), -(X * X + 1))
    assert g.values["a"].producer.op_type == "Add" and source.to_bytes() == before


def test_attributes_come_by_keyword_with_the_defaults_that_are_asked_for():
    source, seen = model("a = LeakyRelu(x) y = LeakyRelu<alpha=0.5>(a)"), []
    source.replace(op.LeakyRelu, lambda x, alpha=9: seen.append(alpha))
    source.replace(op.LeakyRelu, lambda x, **attributes: seen.append(attributes))
    assert seen == [pytest.approx(0.01), 0.5, {}, {"alpha": 0.5}]
    with pytest.raises(TypeError, match=r"alpha=0\.5"):
        source.replace(op.LeakyRelu, lambda x: x)
    assert op_types(model("y = Softmax<axis=-1>(x)").replace(op.Softmax, lambda x: -x)) == ["Neg"]


def test_an_op_stands_for_another():
    g = model("y = Softmax<axis=0>(x)").replace(op.Softmax, op.LogSoftmax)
    assert [(node.op_type, dict(node.attributes)) for node in g.nodes] == [("LogSoftmax", {"axis": 0})]


def test_none_keeps_a_match():
    g = model("a = Elu(x) y = Elu<alpha=2.0>(a)").replace(op.Elu, lambda x, alpha: -x if alpha == 2 else None)
    assert op_types(g) == ["Elu", "Neg"]


def test_absent_inputs_and_several_outputs():
    g = model("y = Clip(x, , top)", top=np.float32(1)).replace(op.Clip, lambda x, low, high: low or x - high)
    np.testing.assert_array_equal(run(g, x=X), X - 1)
    source = model("a, b = Split<axis=1>(x, parts) y = Add(a, b)", parts=[1, 2])
    g = source.replace(op.Split, lambda x, parts, axis: (x[:, 2:], x[:, :2]))
    np.testing.assert_array_equal(run(g, x=X), X[:, 2:] + X[:, :2])
    with pytest.raises(ValueError, match="output 1, which is used"):
        source.replace(op.Split, lambda x, parts, axis: x)


def test_a_custom_op_is_replaced_by_standard_ones():
    source = model("a = mine.Scale<by=3.0>(x) y = Relu(a)", domains=["mine"])
    g = source.replace(oxtrace.opset("mine", 1).Scale, lambda x, by: x * by)
    np.testing.assert_array_equal(run(g, x=X), np.maximum(3 * X, 0))
    assert [entry.domain for entry in g.to_proto().opset_import] == [""]


@pytest.mark.parametrize(
    ("name", "expected"), [("a", -(X * 2 + 1)), ("y", 1 - X * 2), ("x", -(X + 1) * 2), ("w", -X * 3)]
)
def test_a_value_is_replaced_by_name(name, expected):
    source = model("a = Mul(x, w) y = Neg(a)", w=floats(2, 2, 2))
    for what in name, source.values[name]:
        g = source.replace(what, lambda value: value + 1)
        np.testing.assert_array_equal(run(g, x=X), expected)
        assert list(g.inputs) == ["x"] and list(g.outputs) == ["y"]


def test_an_array_in_place_of_a_weight_keeps_its_name():
    g = model("y = Mul(x, w)", w=floats(2, 2, 2)).replace("w", lambda w: floats(1, 2, 3))
    assert {name: w.tolist() for name, w in g.state_dict().items()} == {"w": [1, 2, 3]}


@pytest.mark.parametrize(
    ("what", "error", "message"),
    [
        ("hiden", KeyError, "did you mean 'hidden'"),
        ("Relu", KeyError, r"pass op\.Relu"),
        (op.Gelu, ValueError, "no Gelu node"),
        (silu, ValueError, "pattern of Sigmoid, Mul"),
        (lambda x: x, ValueError, "must compute something"),
        (lambda x, y: op.Relu(x), ValueError, "argument 'y'"),
        (lambda x: x.no_such_method(), AttributeError, "no_such_method"),
        (3, TypeError, "not int"),
    ],
)
def test_what_matches_nothing_raises(what, error, message):
    with pytest.raises(error, match=message):
        model("hidden = Relu(x) y = Neg(hidden)").replace(what, lambda x: x)


def test_the_functions_own_error_comes_through():
    with pytest.raises(ZeroDivisionError):
        model("y = Relu(x)").replace(op.Relu, lambda x: 1 / 0)
    assert oxtrace._core.active_graph() is None


def test_a_replacement_of_another_type_is_checked_by_later_nodes():
    source = model("a = Relu(x) y = MatMul(a, w)", w=X.T)
    with pytest.raises(oxtrace.ShapeError, match="MatMul"):
        source.replace(op.Relu, lambda x: x[:, :2])
    with pytest.raises(oxtrace.DTypeError, match="MatMul"):
        source.replace("a", lambda a: a.double())
    g = source.replace(op.Relu, lambda x: x[None])
    assert run(g, x=X).shape == (1, 2, 2) and len(g.outputs["y"].shape) == 3


@pytest.mark.parametrize(
    ("body", "pattern", "matches"),
    [
        ("s = Sigmoid(x) y = Mul(s, x)", silu, True),
        ("a = Neg(x) s = Sigmoid(a) y = Mul(s, x)", silu, False),
        ("y = Mul(half, x)", lambda x: x * 0.5, True),
        ("y = Mul(row, x)", lambda x: x * 0.5, True),
        ("y = Mul(deep, x)", lambda x: x * 0.5, False),  # it adds an axis
        ("c = Constant<value_float=0.25>() r = Sqrt(c) y = Mul(x, r)", lambda x: x * 0.5, True),
        ("y = Mul(half, x)", lambda x: x * 0.5001, False),
        ("y = Div(half, x)", lambda x: x / 0.5, False),
        ("y = Add(x, zero)", lambda x: op.Add(x, -0.0), False),
        ("y = Softmax<axis=1>(x)", lambda x: op.Softmax(x), True),
        ("y = Softmax(x)", lambda x: op.Softmax(x, axis=-1), True),
        ("y = Softmax<axis=0>(x)", lambda x: op.Softmax(x), False),
        ("y = Elu(x)", lambda x: op.Elu(x, alpha=2.0), False),
        ("y = ReduceSum<keepdims=1>(x, one)", lambda x: op.ReduceSum(x, [-1]), True),
        ("y = ReduceSum(x)", lambda x: op.ReduceSum(x, [-1]), False),
        ("y = ReduceSum(x, one)", lambda x: op.ReduceSum(x), False),
        ("y = Transpose<perm=[1, 0]>(x)", lambda x: x.transpose(-1, -2), True),
        ("y = Div(x, three)", lambda x: x / x.shape[-1], True),
        ("a = Gather(x, one) y = Mul(a, half)", lambda x, i: op.Gather(x, i) * 0.5, True),
        (
            "a = Mul(x, half) b = Add(x, a) y = Add(a, b)",
            lambda p, q: (p + q) + q,
            True,
        ),  # after backtracking
    ],
)
def test_what_a_pattern_matches(body, pattern, matches):
    numbers = {"half": 0.5, "row": [0.5], "deep": [[[0.5]]], "zero": 0, "three": 3}
    source = model(body, one=[1], **{name: np.float32(number) for name, number in numbers.items()})
    if matches:
        assert op_types(source.replace(pattern, lambda x, *_: op.Tanh(x)))[-1] == "Tanh"
    else:
        with pytest.raises(ValueError, match="nothing in the graph matches"):
            source.replace(pattern, lambda x: x)


def test_a_pattern_matches_in_each_dtype():
    source = traced(lambda x: (x * 0.1, x.half() * 0.1, x.double() * 0.1))
    assert op_types(source.replace(lambda x: x * 0.1, op.Tanh)).count("Tanh") == 3


def test_a_formula_is_matched_whole_and_a_graph_is_a_pattern():
    source = traced(lambda x: x.amax(-1))
    for pattern in source, lambda x: x.amax(-1):
        assert op_types(source.replace(pattern, op.Tanh)) == ["Tanh"]


def test_inner_values_that_are_used_elsewhere_stay():
    source = traced(lambda x: (x * (gate := op.Sigmoid(x)), gate))
    product, gate = run(source.replace(silu, op.Relu), x=X)
    np.testing.assert_array_equal(product, np.maximum(X, 0))
    np.testing.assert_array_equal(gate, run(source, x=X)[1])


def test_a_replacement_is_not_matched_again():
    source = traced(lambda x: op.Neg(op.Neg(op.Neg(x))))
    assert op_types(source.replace(lambda x: op.Neg(op.Neg(x)), lambda x: op.Neg(op.Abs(x)))) == [
        "Abs",
        "Neg",
        "Neg",
    ]
    assert op_types(source.replace(op.Neg, lambda x: op.Neg(op.Neg(x)))) == ["Neg"] * 6


def test_a_match_that_is_kept_is_offered_once():
    calls = []
    traced(lambda x: x + op.Relu(x)).replace(lambda a, b: a + b, lambda a, b: calls.append(1))
    assert calls == [1]


@pytest.mark.parametrize("is_loaded", [False, True])
@pytest.mark.parametrize("what", [op.Sigmoid, lambda x: op.Sigmoid(x)])
def test_bodies_and_functions_are_searched(what, is_loaded):
    def body(x):
        x = oxtrace.cond(x.sum() < 0, op.Sigmoid, op.Neg, (x,))
        x = oxtrace.fori_loop(0, 2, lambda i, x: op.Sigmoid(x), x)
        return twice(twice(x))

    twice = oxtrace.function(lambda x: op.Sigmoid(x) * 2)
    source = traced(body)
    g = (oxtrace.load(source.to_bytes()) if is_loaded else source).replace(what, lambda x: x + 1)
    np.testing.assert_array_equal(run(g, x=X), ((X + 4) * 2 + 1) * 2)
    assert len(g.to_proto().functions) == 1


def test_a_local_function_is_replaced_by_its_name():
    text = "main (float[n, 3] x) => (y) { y = local.Scale<by=2.0>(x) }"
    scale = function("Scale<by>(x) => (y) { c = Constant<value_float: float = @by>() y = Mul(x, c) }")
    g = load(text + scale, domains=["local"]).replace(oxtrace.opset("local", 1).Scale, lambda x, by: x + by)
    np.testing.assert_array_equal(run(g, x=X), X + 2)


def test_a_replacement_may_bring_weights_and_is_in_the_scope_of_its_match():
    with oxtrace.trace() as source:
        x = source.input("x", np.float32, ["n", 3])
        with oxtrace.scope("block"):
            source.output("y", op.Relu(x))
    g = source.replace(op.Relu, lambda x: x @ x.graph.parameter("w", X.T))
    np.testing.assert_array_equal(run(g, x=X), X @ X.T)
    assert list(g.state_dict()) == ["w"] and g.nodes[0].scope == "block"


def test_an_op_that_is_too_new_for_the_model_gets_advice():
    with oxtrace.trace(opset=17) as g:
        g.output("y", op.Relu(g.input("x", "float32", [2])))
    with pytest.raises(oxtrace.TraceError, match=r"has opset 17.*nn\.functional"):
        g.replace(op.Relu, op.Gelu)
