"""What `optimize` keeps, and what it reads."""

import numpy as np
import onnx
import pytest
from models import floats, function, load, parse, weight_names
from rewriting import assert_equivalent, normal, random_feeds
from support import dims, op_types, run, with_each_allocation_failing

import oxtrace
from oxtrace import op

X = floats([-1.5, 0, 2], [0.5, -3, 1])


def model(body, outputs="y", **options):
    return load(f"main (float[n, 3] x) => ({outputs}) {{ {body} }}", **options)


def test_equal_nodes_merge_whatever_their_order_and_defaults():
    g = model(
        "a = Add(x, w) b = Add(w, x) c = Softmax(a) d = Softmax<axis=-1>(b) y = Sub(c, d)", w=X[0]
    ).optimize()
    assert op_types(g) == ["Add", "Softmax", "Sub"] and {"a", "c", "y"} <= g.values.keys()


@pytest.mark.parametrize(
    "node", ["RandomNormalLike(x)", "RandomUniform<shape=[2, 3]>()", "Dropout(x, p, on)", "mine.Draw(w)"]
)
def test_random_draws_and_unknown_ops_are_neither_merged_nor_folded(node):
    body = f"a = {node} b = {node} y = Sub(a, b)"
    source = model(body, "float[n, 3] y", domains=["mine"], w=X, p=np.float32(0.5), on=True)
    assert op_types(source.optimize()) == op_types(source)


@pytest.mark.parametrize("size", [3, 300])
@pytest.mark.parametrize("origin", ["traced", "bytes", "file"])
def test_equal_weights_merge(size, origin, tmp_path):
    w = normal(size, size)
    other = w.copy()
    other[0, 0], w[0, 0] = -0.0, 0.0
    with oxtrace.trace() as g:
        x = g.input("x", np.float32, ["n", size])
        g.output("y", x @ g.parameter("a", w) @ g.parameter("b", w.copy()) @ g.parameter("c", other))
    g.save(tmp_path / "m.onnx", external_data=True)
    source = {"traced": g, "bytes": oxtrace.load(g.to_bytes()), "file": oxtrace.load(tmp_path / "m.onnx")}[
        origin
    ]
    optimized = source.optimize()
    assert weight_names(optimized) == ["a", "c"]
    with pytest.raises(ValueError, match="cannot be given other values"):  # that would change `b` too
        optimized.load_state_dict({"a": other})


def test_a_weight_that_no_rule_used_can_be_replaced():
    g = model("a = Mul(x, w) b = Identity(a) y = Add(b, v)", w=X[0], v=X[1]).optimize()
    g.load_state_dict({"w": X[1], "v": X[0]})
    np.testing.assert_array_equal(run(g, x=X), X * X[1] + X[0])


def test_a_weight_that_is_an_input_stays_one():
    text = "main (float[n, 3] x, float[1] w, float[1] v) => (y) { a = Mul(w, v) y = Mul(x, a) }"
    g = load(text, w=floats(1), v=floats(1)).optimize()
    np.testing.assert_array_equal(run(g, x=X), X)
    np.testing.assert_array_equal(run(g, x=X, w=floats(2), v=floats(3)), 6 * X)


def test_large_weights_are_read_only_when_they_are_written():
    text = (
        "main (float[n, 200] x) => (y) { t = Transpose(w) a = MatMul(x, t) b = Mul(a, s) y = MatMul(b, v) }"
    )
    weights = {"w": normal(200, 200), "v": normal(200, 200), "s": normal(200)}
    original, reads = parse(text, **weights), []

    class Provider:
        def __init__(self, name):
            self.name = name

        def pieces(self):
            reads.append(self.name)
            yield from np.array_split(weights[self.name].ravel(), 7)

    with oxtrace.trace(opset=18) as source:
        w, v, s = (
            oxtrace._core.deferred_weight(name, np.float32, array.shape, Provider(name), 0)
            for name, array in weights.items()
        )
        source.output("y", (source.input("x", np.float32, ["n", 200]) @ op.Transpose(w) * s) @ v)
    g = source.optimize()
    assert set(reads) == {"s"}
    assert op_types(g) == ["MatMul", "MatMul"] and weight_names(g) == ["v", "w"]
    assert_equivalent(original, g, random_feeds(original, []), 1e-5)


def test_guards_stay():
    with oxtrace.trace() as source:
        x = source.input("x", np.float32, [oxtrace.Dim("n", max=2), 3])
        z = source.input("z", np.int64, ["n"])
        source.output("y", x[:2] * z.shape[0] + oxtrace.nn.functional.embedding(z, X))
    for graph in source, oxtrace.load(source.to_bytes()):
        g = graph.optimize().optimize()
        np.testing.assert_array_equal(run(g, x=X, z=[0, 1]), 3 * X)
        for x, z in (normal(3, 3), [0, 1, 1]), (X, [0]), (X, [0, -1]):
            with pytest.raises(Exception, match=r"guard|out of data bounds"):
                run(g, x=x, z=z)


def test_inputs_may_go_on_giving_one_name_to_two_sizes():
    text = """main (float[n] a, float[n] b) => (y) {
        s = Shape(a) t = Shape(b) same = Equal(s, t) e = Expand(b, s)
        y = If(same) <then_branch = one () => (p) { p = Neg(e) },
                else_branch = other () => (q) { q = Abs(e) }>
    }"""
    g = load(text).optimize()
    np.testing.assert_array_equal(run(g, a=floats(1, 2, 3), b=floats(5)), [5, 5, 5])


def test_what_cleaning_leaves_in_a_branch_does_not_hinder_a_fusion():
    def attend(x):
        weights = op.Identity(op.Softmax(x @ x.mT))
        return op.Cast(weights, to=np.float32) @ x

    with oxtrace.trace(opset=23) as g:
        x = g.input("x", np.float32, [2, 3, 5, 8])
        g.output("y", oxtrace.cond(x.sum() > 0, attend, lambda x: -x, (x,)))
    fused, x = g.optimize("onnxruntime"), np.linspace(-1, 2, 240, dtype=np.float32).reshape(2, 3, 5, 8)
    assert "Attention" in [node.op_type for node in fused.nodes[-1].attributes["then_branch"]]
    np.testing.assert_allclose(run(fused, x=x), run(g, x=x), atol=1e-5)


def test_decided_branches_functions_and_bodies_are_cleaned():
    text = """main (float[n, 3] x, int64 count) => (y) {
        s = Shape<start=1>(x) wide = Greater(s, two)
        a = If(wide) <then_branch = one () => (p) { p = local.Twice(x) },
                else_branch = other () => (q) { q = Abs(x) }>
        y = Loop(count, , a) <body = step (int64 i, bool go, float[n, 3] v) => (bool on, w) {
            on = Identity(go) t = Transpose(v) u = Transpose(t) w = Add(u, x) }>
    }"""
    source = load(
        text + function("Twice(x) => (y) { a = Identity(x) y = Add(a, a) }"), domains=["local"], two=2
    )
    g = source.optimize()
    assert op_types(g) == ["Add", "Loop"] and not g.to_proto().functions
    assert "Transpose" not in [node.op_type for node in g.nodes[1].attributes["body"]]
    np.testing.assert_array_equal(run(g, x=X, count=3), 5 * X)


def test_names_of_outputs_and_sizes_and_metadata_stay():
    proto = parse(
        "main (float[n, 3] x, float[n, 3] z) => (float[n, 3] y, float[n, 3] copy, int64[2, found] where) "
        "{ y = Add(x, z) copy = Identity(x) where = NonZero(y) }"
    )
    onnx.helper.set_model_props(proto, {"author": "me"})
    g = oxtrace.load(proto).optimize()
    assert {name: dims(t) for name, t in g.outputs.items()} == {
        "y": ("n", 3),
        "copy": ("n", 3),
        "where": (2, "found"),
    }
    assert [dims(t) for t in g.inputs.values()] == [("n", 3)] * 2 and g.metadata == {"author": "me"}


def test_a_traces_declared_sizes_stay():
    with oxtrace.trace() as source:
        x = source.input("x", np.float32, ["n", 3])
        y = oxtrace.opset("custom.domain", 1).Gelu(x + source.input("z", np.float32, ["n", 3]))
        source.output("y", -oxtrace.annotate(y, np.float32, ["n", 3]))
    g = source.optimize()
    assert dims(g.outputs["y"]) == ("n", 3)
    assert run(g, x=X, z=X).shape == (2, 3)


def test_the_guard_of_a_declared_output_stays():
    with oxtrace.trace() as source:
        y = oxtrace.opset("custom.domain", 1).Gelu(source.input("x", np.float32, ["n", "m"]))
        source.output("y", oxtrace.annotate(y, np.float32, [2, 3]))
    for graph in source, oxtrace.load(source.to_bytes()):
        assert run(graph.optimize(), x=X).shape == (2, 3)
        with pytest.raises(Exception, match="as declared"):
            run(graph.optimize(), x=X.T)


def test_a_long_chain_is_no_trouble():
    with oxtrace.trace() as g:
        x = g.input("x", np.float32, ["n", 3, 4])
        for _ in range(20_001):
            x = op.Transpose(x, perm=[0, 2, 1])
        g.output("y", x)
    assert op_types(g.optimize()) == ["Transpose"]


@pytest.mark.skipif(not hasattr(oxtrace._core, "_fail_allocation"), reason="needs the debug build")
def test_each_allocation_may_fail():
    body = "s = Shape(x) t = Transpose(w) r = Reshape(x, s) a = MatMul(r, t) "
    body += "e = Exp(v) b = Mul(a, e) y = Relu(b)"
    source = model(body, w=normal(20, 3), v=normal(20))
    for derive in source.optimize, lambda: source.replace(op.Relu, op.Tanh):
        count, results = with_each_allocation_failing(derive)
        assert count > 50 and {g.to_bytes() for g in results.values()} == {derive().to_bytes()}


def test_a_wrong_target_is_refused():
    with pytest.raises(ValueError, match="did you mean 'onnxruntime'"):
        model("y = Neg(x)").optimize("onnxrutime")


def test_the_opset_rises_only_as_far_as_random_draws_have_kernels():
    gelu = "d = Div(x, root) e = Erf(d) a = Add(e, one) m = Mul(x, a) h = Mul(m, half)"
    numbers = {"root": np.float32(2**0.5), "one": np.float32(1), "half": np.float32(0.5)}
    source = model(f"{gelu} r = RandomNormalLike<scale = 1e-9>(x) y = Add(h, r)", opset=15, **numbers)
    optimized = source.optimize("onnxruntime")
    assert optimized.opset == 21 and "Gelu" in op_types(optimized)
    np.testing.assert_allclose(run(optimized, x=X), run(source.optimize(), x=X), atol=1e-6)
    assert model(f"{gelu} y = Neg(h)", opset=15, **numbers).optimize("onnxruntime").opset == 23


@pytest.mark.parametrize(("queries", "memories"), [(3, 1), (1, 3), (2, 2)])
def test_attention_still_broadcasts_a_batch_of_another_name(queries, memories):
    with oxtrace.trace(opset=23) as g:
        q, k = g.input("q", "float32", ["b", 2, "n", 4]), g.input("k", "float32", ["c", 2, "m", 4])
        g.output("y", (q @ k.transpose(2, 3)).softmax(-1) @ k)
    feeds, optimized = {"q": normal(queries, 2, 3, 4), "k": normal(memories, 2, 5, 4)}, g.optimize()
    assert "Attention" in op_types(optimized)
    np.testing.assert_allclose(run(optimized, **feeds), run(g, **feeds), atol=1e-5)


@pytest.mark.parametrize("pads", ["known", "fed"])
def test_a_pad_of_some_axes_runs_between_transposes(pads):
    text = f"""m (float[2, 3, 4] x, int64[4] fed) => (y) {{
        t = Transpose<perm = [1, 2, 0]>(x) r = Relu(t) p = Pad(r, {pads}, fill, axes)
        y = Transpose<perm = [2, 0, 1]>(p) }}"""
    amounts, x = np.array([1, 0, 3, 2]), normal(2, 3, 4)
    source = load(text, known=amounts, fill=np.float32(7), axes=np.array([-1, 0]))
    expected = np.pad(np.maximum(x, 0), [(1, 3), (0, 2), (0, 0)], constant_values=7)
    np.testing.assert_array_equal(run(source.optimize(), x=x, fed=amounts), expected)


def test_a_mask_still_hides_padding_that_was_divided_by_its_length():
    with oxtrace.trace(opset=23) as g:
        x, seen = g.input("x", "float32", [1, 2, 3, 4]), g.input("seen", "bool", [3])
        scores = x @ (x / op.ReduceL2(x, axes=[-1])).transpose(2, 3)
        g.output("y", op.Where(seen, scores, np.float32(-np.inf)).softmax(-1) @ x)
    seen = np.array([True, True, False])
    feeds = {"x": normal(1, 2, 3, 4) * seen[:, None], "seen": seen}
    np.testing.assert_allclose(run(g.optimize(), **feeds), run(g, **feeds), atol=1e-6, equal_nan=False)
