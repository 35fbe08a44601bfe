"""Callees with subgraphs and local functions."""

import numpy as np
import pytest
from models import assert_called_alike, floats, function, load, parse, wrapped
from onnx.parser import parse_model
from support import checked, dims, op_types, run, session

import oxtrace
from oxtrace import ModelError, ShapeError, op

YES, NO = np.array(True), np.array(False)


def test_what_only_a_branch_reads_is_rewired_at_every_depth():
    f = load(
        """f (float[N] x, bool c) => (float[N] y) {
        y = If(c) <then_branch = t () => (float[N] r) {
                       r = If(c) <then_branch = u () => (float[N] k) <float[1] v = {10}>
                                    { j = Mul(x, w) k = Add(j, v) },
                                  else_branch = v () => (float[N] k) { k = Neg(x) }> },
                   else_branch = e () => (float[N] r) <float[1] v = {100}> { r = Add(x, v) }> }""",
        w=floats(2),
    )
    with oxtrace.trace() as g:
        x, c = g.input("r", np.float32, ["n"]), g.input("k", bool, [])
        assert dims(g.output("j", f(f(x, c), c))) == ("n",)
    assert (run(g, r=floats(1), k=YES).item(), run(g, r=floats(1), k=NO).item()) == (34, 201)
    assert sorted(array.item() for array in g.state_dict().values()) == [2, 10, 100]
    assert {key: array.item() for key, array in f.state_dict().items()} == {"w": 2, "v": 10, "v__2": 100}


SQUEEZE_IF_ONE = """f (float[N, M] x) => (float[?] y) {
    s = Shape<start = 1>(x)  one = Constant<value_ints = [1]>()  c = Equal(s, one)
    y = If(c) <then_branch = t () => (r) { r = Squeeze(x, one) },
               else_branch = e () => (r) { r = ReduceSum<keepdims = 0>(x, one) }> }"""


@pytest.mark.parametrize("width", [1, 3, "m"])
def test_a_branch_that_the_shapes_rule_out(width):
    x = np.ones((2, 3 if width == "m" else width), np.float32)
    g = assert_called_alike(parse(SQUEEZE_IF_ONE), {"x": x}, x=[2, width])
    assert ("If" in op_types(g)) == (width == "m")


def test_a_branch_that_does_not_fit_fails_only_if_it_is_taken():
    f = load(
        """f (float[N] x, bool c) => (float[?] y) {
        y = If(c) <then_branch = t () => (float[?] r) { r = Add(x, two) },
                   else_branch = e () => (float[?] r) { r = Add(x, three) }> }""",
        two=floats(1, 2),
        three=floats(1, 2, 3),
    )
    called = session(checked(wrapped(f, x=[3])))
    assert called.run(None, {"x": floats(1, 1, 1), "c": NO})[0].tolist() == [2, 3, 4]
    with pytest.raises(Exception, match="broadcast"):
        called.run(None, {"x": floats(1, 1, 1), "c": YES})
    with pytest.raises(ShapeError, match="neither branch fits"):
        wrapped(f, x=[5])


def test_a_loop_whose_values_grow_or_keep_their_size():
    model = parse("""f (float[N] x, int64 n) => (float[?] long, float[N] same, int64[?, 1] sizes) {
        long, same, sizes = Loop(n, "", x, x)
          <body = b (int64 i, bool go, float[N] a, float[N] s)
            => (bool on, float[N] a2, float[N] s2, int64[1] size) {
            on = Identity(go)  a2 = Concat<axis = 0>(a, x)  s2 = Add(s, x)  size = Shape(a) }> }""")
    g = assert_called_alike(model, *({"x": floats(1, 2), "n": np.array(n)} for n in (1, 3)), x=[2])
    assert g.outputs["result.1"].shape == (2,)


def test_a_size_that_changes_only_in_a_later_pass():
    model = parse("""f (float[1] x, int64 n) => (float[?] a3, float[?] b3) {
        a3, b3 = Loop(n, "", x, x)
          <body = b (int64 i, bool go, float[?] a, float[?] b) => (bool on, float[?] a2, float[?] b2) {
            on = Identity(go)  a2 = Concat<axis = 0>(a, x)  b2 = Identity(a) }> }""")
    assert_called_alike(model, {"x": floats(1), "n": np.array(4)})


def test_deeply_nested_growing_loops_take_few_passes():
    text = "v25 = Concat<axis = 0>(a24, x)"
    for i in reversed(range(25)):
        text = f"""v{i} = Loop(n, "", x)
          <body = b (int64 i{i}, bool go{i}, float[?] a{i}) => (bool on{i}, float[?] v{i + 1}) {{
            on{i} = Identity(go{i})  {text} }}>"""
    g = wrapped(load(f"f (float[1] x, int64 n) => (float[?] v0) {{ {text} }}"))
    assert not isinstance(g.outputs["result.0"].shape[0], int)


def test_scan_and_sequence_map():
    model = parse("""f (float[2, T] x, float[2] h) => (float[2] last, float[T, 2] all, float[?] joined) {
        last, all = Scan<num_scan_inputs = 1, scan_input_axes = [-1], body = b (float[?] s, float[?] e)
            => (float[?] s2, float[?] o) {
            s2 = Add(s, e)  o = Neg(s2) }>(h, x)
        parts = SequenceConstruct(h, last)
        mapped = SequenceMap<body = m (float[?] p, float[?] q) => (float[?] r) { r = Mul(p, q) }>(parts, h)
        joined = ConcatFromSequence<axis = 0>(mapped) }""")
    g = assert_called_alike(model, {"x": floats([1, 2, 3], [4, 5, 6]), "h": floats(1, 2)}, x=[2, "time"])
    assert dims(g.outputs["result.1"]) == ("time", 2)


def with_functions(body, *functions, **options):
    return parse(
        f"f (float[N] x) => (float[N] y) {{ {body} }}" + "".join(functions), domains=["local"], **options
    )


def test_two_callees_define_one_function_differently():
    square, double = (
        oxtrace.load(with_functions("y = local.F(x)", function(f"F (a) => (b) {{ b = {name}(a, a) }}")))
        for name in ("Mul", "Add")
    )
    with oxtrace.trace() as g:
        x = g.input("x", np.float32, [1])
        g.output("y", op.Concat(square(x), double(x), axis=0))
    assert run(g, x=floats(3)).tolist() == [9, 6] and not g.to_proto().functions


def test_overloads_references_defaults_and_absent_inputs():
    model = with_functions(
        "a = local.Outer<slope = 0.5>(x)  b = local.Outer(a) "
        "c = local.Inner(b)  d = local.Inner(c)  y = local.Floor(d)",
        function("Outer <slope> (a) => (b) { b = local.Inner<k: float = @slope>(a) }"),
        function("Inner <k: float = 0.25> (a) => (b) { b = LeakyRelu<alpha: float = @k>(a) }"),
        function("Inner (a) => (b) { b = Add(a, a) }"),
        function("Floor (a, low) => (b) { b = Clip(a, low) }"),
    )
    model.functions[2].overload = model.graph.node[3].overload = "doubling"
    assert run(wrapped(oxtrace.load(model)), x=floats(-64, 1)).tolist() == [-4, 2]


def test_references_inside_subgraphs_and_graphs_as_references():
    model = with_functions(
        "t = Neg(x) y = local.Choose<k = 3.0, other = o () => (r) { r = Identity(t) }>(x)",
        function("""Choose <k, other> (a) => (b) {
            zero = Constant<value_float = 0.0>()  sum = ReduceSum<keepdims = 0>(a)  c = Greater(sum, zero)
            b = If(c) <then_branch = t () => (r) { s = Constant<value_float: float = @k>() r = Mul(a, s) },
                       else_branch: graph = @other> }"""),
    )
    g = wrapped(oxtrace.load(model))
    assert (run(g, x=floats(2)).item(), run(g, x=floats(-2)).item()) == (6, 2)


def test_a_function_has_its_own_opset():
    model = with_functions(
        "y = local.F(x)", function("F (a) => (b) { b = Clip<min = 0.0, max = 1.0>(a) }", opset=9)
    )
    assert run(wrapped(oxtrace.load(model)), x=floats(-1, 2)).tolist() == [0, 1]


def chain(count, calls):
    body = "t = local.F{0}(a) b = local.F{0}(t)" if calls == 2 else "b = local.F{0}(a)"
    levels = [function(f"F{i} (a) => (b) {{ {body.format(i + 1)} }}") for i in range(count)]
    return with_functions("y = local.F0(x)", *levels, function(f"F{count} (a) => (b) {{ b = Neg(a) }}"))


def test_limits_of_functions():
    assert op_types(wrapped(oxtrace.load(chain(10, 2)))) == ["Neg"] * 1024
    assert op_types(wrapped(oxtrace.load(chain(90, 1)))) == ["Neg"]
    huge = oxtrace.load(chain(60, 2))
    assert huge.to_proto() == chain(60, 2)
    with pytest.raises(ModelError, match="expand past the limit"):
        wrapped(huge)
    with pytest.raises(ModelError, match="depth limit of 100"):
        oxtrace.load(chain(3000, 1))
    with pytest.raises(ModelError, match="recursive"):
        oxtrace.load(
            with_functions(
                "y = local.F(x)",
                function("F (a) => (b) { b = local.G(a) }"),
                function("G (a) => (b) { b = local.F(a) }"),
            )
        )


def test_a_function_may_be_called_in_a_graph_that_it_was_given():
    model = parse_model("""
        <ir_version: 8, opset_import: ["": 18, "local": 1]>
        g (float[1] x, bool c) => (float[1] y) {
            y = local.Less <b = outer () => (float[1] r) {
                k = Constant <value = float[1] {100}> ()
                r = local.Less <b = inner () => (float[1] q) { q = Add (k, k) }> (c, k)
            }> (c, x)
        }
        <domain: "local", opset_import: ["": 18]>
        Less <b> (c, x) => (y) {
            a = Neg (x)
            i = If <then_branch: graph = @b, else_branch: graph = @b> (c)
            y = Add (i, a)
        }""")
    with oxtrace.trace() as g:
        x = g.input("x", np.float32, [1])
        g.output("known", oxtrace.load(model)(x, True))
        g.output("open", oxtrace.load(model)(x, g.input("c", bool, [])))
    assert [y.tolist() for y in run(g, x=np.float32([1]), c=True)] == [[99], [99]]
