"""A graph as a function: arguments, weights, names and declared types."""

import numpy as np
import onnx
import pytest
from models import assert_called_alike, floats, linear, load, parse, weight_names, wrapped
from onnx import helper, numpy_helper
from support import checked, dims, op_types, run, session

import oxtrace
from oxtrace import DTypeError, ModelError, ShapeError, op

SUBTRACT = "sub (float[N] a, float[N] b) => (float[N] y) { y = Sub(a, b) }"


def test_arguments_by_position_and_by_name_with_sizes_bound_per_call():
    sub = load(SUBTRACT)
    with oxtrace.trace() as g:
        two, many = g.input("two", np.float32, [2]), g.input("many", np.float32, ["N2"])
        g.input("unrelated", np.float32, ["N"])
        assert (dims(sub(two, two)), dims(sub(many, b=many))) == ((2,), ("N2",))
        g.output("y", sub(b=two, a=[1, 2]))
    assert run(g, two=floats(5, 5), many=floats(), unrelated=floats()).tolist() == [-4, -3]
    assert g.to_proto().graph.node[0].name.startswith("sub/")
    assert sub(floats(3), b=floats(1)).tolist() == [2]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda f, x: f(), TypeError, r"missing the input 'x' \(float32\[N, 2\]\)"),
        (lambda f, x: f(x, x), TypeError, r"takes the inputs \['x'\]"),
        (lambda f, x: f(x, x=x), TypeError, "two values"),
        (lambda f, x: f(X=x), TypeError, "did you mean 'x'"),
        (lambda f, x: f(op.Cast(x, to=7)), DTypeError, r"'x' must be float32\[N, 2\], not int64\[3, 2\]$"),
        (lambda f, x: f(op.Transpose(x)), ShapeError, r"'x' must be float32\[N, 2\], not float32\[2, 3\]"),
        (lambda f, x: f(op.Unsqueeze(x, [0])), ShapeError, r"'x' must be float32\[N, 2\]"),
        (lambda f, x: f(op.SequenceConstruct(x)), DTypeError, r"'x' must be float32\[N, 2\]"),
        (lambda f, x: f(object()), DTypeError, "'x'.*object"),
    ],
)
def test_a_wrong_argument(call, error, message):
    f = oxtrace.load(linear(np.eye(2, dtype=np.float32)))
    with oxtrace.trace() as g, pytest.raises(error, match=message):
        call(f, g.input("input", np.float32, [3, 2]))


def test_a_failed_call_leaves_no_trace():
    broken = load(
        "broken (float[N] x) => (float[N] y) { t = Mul(x, w) y = Add(t, v) }", w=floats(2), v=floats(1, 2)
    )
    fine = load("fine (float[N] x) => (float[N] y) { y = Mul(x, w) }", w=floats(3))
    with oxtrace.trace() as g:
        x = g.input("x", np.float32, [3])
        with pytest.raises(ShapeError, match=r"calling 'broken'.*'y'.*Add\(float32\[3\], float32\[2\]"):
            broken(x)
        with pytest.raises(oxtrace.TraceError, match="after its `with` block"):
            g(x)
        g.output("y", fine(x))
    assert list(g.state_dict()) == ["w"] and g.to_proto().graph.node[0].name == "fine/Mul_1"


@pytest.mark.parametrize("ir", [3, 8])
def test_an_input_with_an_initializer_is_optional(ir):
    f = load("f (float[1] w, float[1] x) => (float[1] y) { y = Sub(x, w) }", ir=ir, opset=8, w=floats(1))
    assert list(f.inputs) == ["x"]
    with oxtrace.trace() as g:
        x = g.input("x", np.float32, [1])
        g.output("y", op.Concat(f(x), f(x=x), f(x, w=[3]), f([4], x), f(None, x), axis=0))
    assert run(g, x=floats(10)).tolist() == [9, 9, 7, 6, 9]
    assert f(floats(10)).tolist() == f.run({"x": floats(10)})["y"].tolist() == [9]
    assert f(floats(10), w=floats(3)).tolist() == [7]


@pytest.mark.parametrize("size", [2, 100])
def test_weights_are_stored_once_through_any_number_of_graphs(size):
    f = oxtrace.load(linear(2 * np.eye(size, dtype=np.float32)))
    a, b = wrapped(f), wrapped(wrapped(f))
    with oxtrace.trace() as g:
        x = a(b(f(f(g.input("x", np.float32, [1, size])))))
        g.output("y", oxtrace.fori_loop(0, 2, lambda i, carry: f(carry), x))
    assert list(g.state_dict()) == ["w"]
    assert run(g, x=np.ones((1, size), np.float32))[0, 0] == 64


def test_weights_give_way_to_every_name_that_the_user_asks_for():
    double, triple = (oxtrace.load(linear(np.full((1, 1), k, np.float32))) for k in (2, 3))
    with oxtrace.trace() as g:
        y = triple(double(g.input("x", np.float32, [1, 1])))
        assert list(g.state_dict()) == ["w", "w__2"]
        y = op.Add(y, g.input("w", np.float32, [1, 1]))
        y = op.Add(y, g.parameter("w__2", floats(100)))
        g.output("w__3", double(y))
    assert (list(g.inputs), list(g.outputs), g.state_dict()["w__2"].tolist()) == (["x", "w"], ["w__3"], [100])
    assert run(g, x=floats([1]), w=floats([10])).item() == 232


def test_outputs_that_are_inputs_weights_and_repeats():
    model = parse(
        "f (float[1] x) => (float[1] x, float[1] w, float[1] y, float[1] y) { y = Neg(x) }",
        w=floats(5),
    )
    assert_called_alike(model, {"x": floats(2)})


def test_constant_nodes_become_constants():
    model = parse("""f (float[6] x) => (float[2, 3] y, float a, float[2] b, int64 c, string d, string[2] e) {
        shape = Constant<value_ints = [2, 3]>()  y = Reshape(x, shape)
        a = Constant<value_float = 1.5>()
        b = Constant<value_floats = [1.0, -0.0]>()  c = Constant<value_int = -7>()
        d = Constant<value_string = "é">()  e = Constant<value_strings = ["", "b"]>() }""")
    assert "Constant" not in op_types(assert_called_alike(model, {"x": np.arange(6, dtype=np.float32)}))


def test_outputs_that_are_left_out():
    model = parse(
        'f (float[3, 1, 2] x) => (float[1, 1, 2] h) { "", h, "" = LSTM<hidden_size = 2>(x, w, w, "", "") }',
        w=np.full((1, 8, 2), 0.5, np.float32),
    )
    g = assert_called_alike(model, {"x": np.ones((3, 1, 2), np.float32)})
    assert list(g.to_proto().graph.node[0].output) == ["", "result.0"]


def test_a_sparse_initializer_is_stored_once():
    model = parse("f (float[4] x) => (float[4] y) { y = Add(x, s) }")
    values, indices = numpy_helper.from_array(floats(5, 7), "s"), numpy_helper.from_array(np.array([1, 3]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [4]))
    f = oxtrace.load(model)
    with oxtrace.trace() as g:
        g.output("y", f(f(g.input("x", np.float32, [4]))))
    assert op_types(g).count("Constant") == 1
    assert run(g, x=floats(1, 1, 1, 1)).tolist() == [1, 11, 1, 15]


def test_sequences_optionals_and_maps():
    join = load("f (seq(float[?]) s) => (float[?] y) { y = ConcatFromSequence<axis = 0>(s) }")
    has = load("f (optional(float[?]) o) => (bool y) { y = OptionalHasElement(o) }")
    label = load(
        """f (float[N, 2] x) => (seq(map(string, float)) y) {
        y = ai.onnx.ml.ZipMap<classlabels_strings = ["a", "b"]>(x) }""",
        domains=["ai.onnx.ml"],
    )
    with oxtrace.trace() as g:
        x = g.input("x", np.float32, [1])
        g.output("labels", label(op.Reshape(join([x, [2]]), [1, 2])))
        g.output("given", has(x))
        g.output("not given", has())
    assert run(g, x=floats(1)) == [[{"a": 1, "b": 2}], True, False]


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("Concat(x, x)", "'axis' is required"),
        ("Concat<axis = 0.0>(x, x)", "'axis' is of the wrong kind"),
        ("Relu<slope = 1>(x)", "no attribute 'slope'"),
        ("If(x) <then_branch = 1>", "'then_branch' must be a graph"),
    ],
)
def test_attributes_are_checked(node, message):
    with pytest.raises(ModelError, match=message):
        wrapped(load(f"f (float[2] x) => (float[2] y) {{ y = {node} }}"))


def custom(signature, body="y = custom.domain.MurmurHash3(x)"):
    return parse(f"f {signature} {{ {body} }}", domains=["custom.domain"])


@pytest.mark.parametrize(
    "body", ["y = custom.domain.MurmurHash3(x)", "t = custom.domain.MurmurHash3(x) y = Identity(t)"]
)
def test_declared_types_stand_in_after_a_custom_op(body):
    model = custom("(float[N, 3] x) => (uint32[N, 3] y)", body)
    g = assert_called_alike(model, {"x": np.ones((2, 3), np.float32)}, x=["batch", 3])
    assert dims(g.outputs["result.0"]) == ("batch", 3)


def test_a_declared_name_never_becomes_one_of_the_callers():
    f = oxtrace.load(custom("(float[N] x) => (uint32[M] y)"))
    with oxtrace.trace() as g:
        x = g.input("x", np.float32, ["M"])
        sizes = [dims(tensor)[0] for tensor in (x, f(x), f(x))]
    assert len(set(sizes)) == 3 and "N" not in sizes


@pytest.mark.parametrize(
    "model",
    [
        parse("f (float[N] x) => (int64[1, N] y) { y = NonZero(x) }"),
        parse("f (float[N] x) => (int64[1, 3] y) { y = NonZero(x) }"),
        parse("f (float[N] x) => (float[N] y) <float[1] t> { t = Neg(x) y = Concat<axis = 0>(t, t) }"),
        parse("f (float[-1] x) => (float[-1] y) { y = Concat<axis = 0>(x, x) }"),
        custom("(float[N] x) => (uint32[1] y)"),
        custom("(float[N] x) => (uint32[7] y) <float[7] t>", "t = Neg(x) y = custom.domain.MurmurHash3(t)"),
    ],
)
def test_stale_declarations_make_no_size_wrong(model):
    g = assert_called_alike(model, {"x": floats(1, 0, 2, 0)}, {"x": floats(1, 2, 3)}, x=["n"])
    if model.graph.node[0].op_type == "NonZero":
        assert dims(g.outputs["result.0"])[1] != "n"


def test_one_name_for_two_sizes():
    model = parse("f (float[N] a, float[N] b) => (float[N] y) { y = Concat<axis = 0>(a, b) }")
    feeds = {"a": floats(1, 2), "b": floats(3, 4, 5)}
    assert assert_called_alike(model, feeds, a=[2], b=[3]).outputs["result.0"].shape == (5,)
    assert oxtrace.load(model).run(feeds)["y"].tolist() == [1, 2, 3, 4, 5]


def test_an_argument_of_unknown_type_takes_the_declared_one():
    with oxtrace.trace() as g:
        x = oxtrace.opset("custom.domain", 1).Inverse(g.input("x", np.float32, [2, 2]))
        y = g.output("y", oxtrace.load(linear(floats([2, 0], [0, 2])))(x))
    assert (y.dtype, y.ndim) == (np.float32, 2)
    assert run(g, x=floats([2, 0], [0, 4])).tolist() == [[1, 0], [0, 0.5]]


def test_a_trace_as_the_callee():
    @oxtrace.function
    def twice(x):
        return op.Add(x, x)

    with oxtrace.trace("inner", opset=13) as f:
        x = f.input("x", np.float32, [oxtrace.Dim("n", min=2), 2])
        f.parameter("unused", floats(1))
        with oxtrace.scope("block"):
            flat = op.Reshape(twice(twice(x)), [x.shape[0] * 2])
        f.output(
            "y", oxtrace.annotate(oxtrace.opset("custom.domain", 1).MurmurHash3(flat), np.uint32, flat.shape)
        )
    g = wrapped(f, x=["batch", 2])
    assert dims(g.outputs["result.0"]) == ("2*batch",) and not g.state_dict()
    assert any(node.name.startswith("inner/block/") for node in g.to_proto().graph.node)
    x = np.ones((3, 2), np.float32)
    np.testing.assert_array_equal(run(g, x=x), run(f, x=x))
    with pytest.raises(ShapeError, match="outside the bounds of 'n'"):
        wrapped(f, x=[1, 2])


def test_what_a_trace_assumed_of_its_sizes_is_checked():
    with oxtrace.trace() as mean:
        x = mean.input("x", np.float32, [4])
        mean.output("y", op.Div(op.ReduceSum(x), x.shape[0]))
    called = session(checked(wrapped(mean, x=["n"])))
    assert called.run(None, {"x": floats(1, 2, 3, 6)})[0].item() == 3
    with pytest.raises(Exception, match="Reshape"):
        called.run(None, {"x": floats(1, 2)})
    with oxtrace.trace() as pair:
        pair.input("a", np.float32, ["n"])
        pair.output("y", pair.input("b", np.float32, ["n"]))
    with pytest.raises(ShapeError, match=r"'b'.*'n' is 2 already"):
        wrapped(pair, a=[2], b=[3])


def test_calling_gives_the_same_bytes_each_time():
    model = linear(np.eye(100, dtype=np.float32))
    first, second = (wrapped(oxtrace.load(model)) for _ in range(2))
    assert first.to_bytes() == second.to_bytes() and weight_names(first) == ["w"]
    onnx.checker.check_model(first.to_bytes(), full_check=True)


def test_a_loaded_graph_is_run_also_without_onnxruntimes_help():
    f = load("f (bfloat16[2] x) => (bfloat16[2] y) { y = Softplus(x) }", opset=22)
    x = np.zeros(2, f.inputs["x"].dtype)
    np.testing.assert_allclose(f(x).astype(np.float32), np.log(2), rtol=0.01)
    with pytest.raises(oxtrace.TraceError, match="'axis' is required"):
        load("f (float[2] x) => (float[4] y) { y = Concat(x, x) }")(floats(1, 2))


def test_ranks_that_only_onnxruntime_takes():
    model = parse(
        """f (float[1, 16] x, int64[1] n) => (float[1, ?, 3, 2] y, int64[?] r) {
        y = STFT(x, step, "", step)  r = Range(zero, n, one) }""",
        step=np.array(4),
        zero=np.array([0]),
        one=np.array([1]),
    )
    assert_called_alike(model, {"x": np.arange(16, dtype=np.float32)[None], "n": np.array([3])})


def test_calls_in_eager_mode_and_inside_a_function():
    f = oxtrace.load(linear(floats([2])))
    twice = oxtrace.function(lambda x: f(f(x)))
    with oxtrace.trace(eager=True) as g:
        y = g.output("y", twice(twice(f(g.input("x", example=floats([1]))))))
        assert y.numpy().item() == 32
    assert len(checked(g).functions) == 1 and weight_names(g) == ["w"]


@pytest.mark.parametrize("moving", ["Transpose(d)", "Reshape(d, shape)", "Unsqueeze(d, axes)"])
def test_a_quantized_embedding_survives_the_optimizer_of_a_newer_opset(moving):
    model = parse(
        f"""f (int64[2] ids) => (y) {{
        q = Gather(table, ids)  d = DequantizeLinear(q, scale, zero)  m = {moving}  y = Neg(m) }}""",
        table=np.arange(-128, 128, dtype=np.int8).reshape(2, 128),
        scale=np.float32(0.37),
        zero=np.int8(-3),
        shape=np.array([-1]),
        axes=np.array([0]),
    )
    assert_called_alike(model, {"ids": np.array([1, 0])})


@pytest.mark.parametrize("tail", ["y = Neg(m)", "r = QuantizeLinear(m, s, z)  y = DequantizeLinear(r, s, z)"])
def test_quantized_activations_keep_their_pairs_where_the_optimizer_allows(tail):
    model = parse(
        f"""f (float[2, 2] x) => (y) {{
        q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)  m = Transpose(d)  {tail} }}""",
        s=np.float32(0.3),
        z=np.int8(1),
    )
    g = assert_called_alike(model, {"x": floats([1, -2], [3, 50])})
    assert op_types(g).count("DequantizeLinear") == (0 if "Neg" in tail else 2)


RULED = """f (float[N, 2] x) => (float[] y) {
    a, b = ruled.Tile <times = 3, gain = 0.5, tags = ["p", "q"], table = int64[2] {4, 5}> (x, , x)
    y = Concat <axis = 0> (a, a)
}"""


def test_a_registered_rule_types_a_called_model():
    def rule(x, absent, _, *, times, table, **rest):
        assert (absent, table.tolist(), rest) == (None, [4, 5], {"gain": 0.5, "tags": ["p", "q"]})
        return [(x.dtype, [x.shape[0] * times, op.Neg(x).shape[1]]), (bool, [])]

    oxtrace.register_op("ruled", "Tile", rule)
    f = load(RULED, domains=["ruled"])
    assert dims(wrapped(f, x=["m", 2]).outputs["result.0"]) == ("6*m", 2)
    assert "float32[6*N, 2]" in f.summary()


@pytest.mark.parametrize(
    ("rule", "error"), [(lambda *_, **__: 1 / 0, ZeroDivisionError), (lambda *_, **__: 1, TypeError)]
)
def test_a_rule_that_fails_leaves_the_trace_as_it_was(rule, error):
    oxtrace.register_op("ruled", "Tile", rule)
    with oxtrace.trace() as g:
        x = g.input("x", np.float32, [1, 2])
        with pytest.raises(error):
            load(RULED, domains=["ruled"])(x)
        assert "Tile" not in str(g)


def test_an_output_that_is_listed_twice_is_returned_twice_on_arrays():
    f = load("f (float[1] x) => (float[1] y, float[1] x, float[1] y) { y = Neg(x) }")
    x = floats(1)
    results = f(x)
    assert [y.tolist() for y in results] == [[-1], [1], [-1]]
    assert not np.shares_memory(results[1], x)


def test_a_failed_call_leaves_no_rank_on_its_arguments():
    with oxtrace.trace() as g:
        x = op.Reshape(g.input("x", np.float32, [4]), g.input("shape", np.int64, [None]))
        with pytest.raises(DTypeError):
            load(SUBTRACT)(x, g.input("p", bool, [4]))
        assert x.shape is None
        assert load(SUBTRACT)(x, x).ndim == 1
