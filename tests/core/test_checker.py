"""Nodes that onnx's own inference trips over: the valid ones are recorded, and the others refused."""

import numpy as np
import pytest
from support import checked, run

import oxtrace
from oxtrace import op

F = np.float32
X = np.arange(6, dtype=F).reshape(2, 3) ** 2
LIKE_AN_EXPRESSION = -0x5A3C69A5FFFFFFFF  # to the core


def unranked(g, x):
    return op.Reshape(x, g.input("shape", np.int64, [None]))


def test_pad_takes_int32_axes():
    with oxtrace.trace() as g:
        g.output("y", op.Pad(g.input("x", F, [2, 3]), [1, 0], None, np.int32([-1])))
    np.testing.assert_array_equal(run(g, x=X), np.pad(X, [(0, 0), (1, 0)]))


def test_top_k_takes_nothing():
    with oxtrace.trace() as g:
        values, indices = op.TopK(g.input("x", F, [2, 3]), 0)
        g.output("values", values), g.output("indices", indices)
    assert [values.shape, *(y.shape for y in run(g, x=X))] == [(2, 0)] * 3


def test_string_normalizer_takes_a_symbolic_batch():
    with oxtrace.trace() as g:
        g.output("y", op.StringNormalizer(g.input("x", str, ["n", "m"]), stopwords=["a"], locale="C"))
    assert run(g, x=np.array([["a", "b"]], object)).tolist() == [["b"]]


@pytest.mark.parametrize("opset", [9, 13, 21])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float16, 1e-3), (np.float64, 1e-9)])
def test_mean_variance_normalization_takes_any_float(opset, dtype, tolerance):
    with oxtrace.trace(opset=opset) as g:
        g.output("y", op.MeanVarianceNormalization(g.input("x", dtype, [2, 3]), axes=[1]))
    x, y = X.astype(np.float64), run(g, x=X.astype(dtype))
    assert y.dtype == dtype
    np.testing.assert_allclose(y, (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True), rtol=tolerance)


@pytest.mark.parametrize("axis", [0, -1])
def test_one_hot_takes_a_scalar(axis):
    with oxtrace.trace() as g:
        g.output("y", op.OneHot(g.input("i", np.int64, []), 3, F([0, 1]), axis=axis))
    assert run(g, i=1).tolist() == [0, 1, 0]


def test_resize_takes_sizes_of_a_symbolic_length():
    with oxtrace.trace() as g:
        g.output("y", op.Resize(g.input("x", F, [2, 3]), sizes=g.input("sizes", np.int64, ["n"])))
    np.testing.assert_array_equal(run(g, x=X, sizes=[4, 3]), X.repeat(2, 0))


def test_resize_and_one_hot_take_lists_of_unknown_rank():
    with oxtrace.trace() as g:
        x, pair = g.input("x", F, [2, 3]), unranked(g, np.int64([2, 3]))
        g.output("resized", op.Resize(x, None, op.Slice(x[0], [0], [0]), pair))
        g.output("hot", op.OneHot([1], 2, pair))
    resized, hot = run(g, x=X, shape=[2])
    assert (resized.tolist(), hot.tolist()) == (X.tolist(), [[2, 3]])


def test_stft_takes_a_window_of_unknown_rank():
    with oxtrace.trace() as g:
        g.output("y", op.STFT(g.input("x", F, [1, 6, 1]), 2, unranked(g, np.ones(4, F))))
    assert run(g, x=X.reshape(1, 6, 1), shape=[4])[0, :, 0, 0].tolist() == [14, 54]


def test_attention_takes_a_query_of_unknown_rank():
    with oxtrace.trace(opset=23) as g:
        x = g.input("x", F, [1, 1, 2, 3])
        g.output("scores", op.Attention(unranked(g, x), x, x, None, x, x, scale=1.0, _outputs=4)[3])
    scores = run(g, x=X[None, None], shape=[1, 1, 2, 3])
    np.testing.assert_allclose(scores[0, 0], np.tile(X @ X.T, 2))


def test_a_huge_axis_is_cut():
    with oxtrace.trace() as g:
        x = g.input("x", F, [2**62])
        assert g.output("even", op.Split(x, _outputs=2)[0]).shape == (2**61,)
        assert g.output("uneven", op.Split(x, [2**62 - 1, 1])[0]).shape == (2**62 - 1,)
        assert g.output("slice", x[1:]).shape == (2**62 - 1,)
    checked(g)


def test_a_static_size_stays_when_it_is_expanded_to_a_symbol():
    with oxtrace.trace() as g:
        x = g.input("x", F, ["n"])
        with pytest.raises(oxtrace.ShapeError):
            oxtrace.ones(2).expand_as(x) + oxtrace.ones(3)


@pytest.mark.parametrize("batch", [1, "n"])
def test_a_size_that_onnx_gets_wrong_may_be_relied_on(batch):
    with oxtrace.trace() as g:
        x = g.input("x", F, [batch, 1, 5])
        y = op.MaxPool(x, kernel_shape=[3], strides=[3], pads=[1, 1], ceil_mode=1)
        g.output("sum", y + F([1, 2])), g.output("shape", op.Shape(y))
        g.output("places", op.Squeeze(op.NonZero(x.sum()), [0]))
    results = run(g, x=F([[[1, 2, 3, 4, 5]]]))
    assert [result.tolist() for result in results] == [[[[3, 7]]], [1, 1, 2], [0]]


def test_an_empty_list_keeps_its_dtype_in_a_newer_opset():
    with oxtrace.trace() as g:
        g.output("y", oxtrace.opset("", 11).Unsqueeze(g.input("x", F, [2, 3]), axes=[]))
    np.testing.assert_array_equal(run(g, x=X), X)


def test_a_loop_may_fill_an_optional():
    with oxtrace.trace() as g:
        start = op.Optional(g.input("x", F, []))
        g.output("y", oxtrace.fori_loop(0, 2, lambda i, c: op.OptionalGetElement(c) * 2, start))
    assert run(g, x=F(3)) == 12


TREE = {
    **dict.fromkeys(["nodes_featureids", "nodes_truenodeids", "nodes_falsenodeids", "tree_roots"], (0,)),
    **{"nodes_trueleafs": [1], "nodes_falseleafs": [1], "leaf_targetids": [0], "n_targets": 1},
    **{"nodes_modes": np.uint8([0]), "nodes_splits": F([1]), "leaf_weights": F([1])},
}


@pytest.mark.parametrize(
    ("mistake", "complaint"),
    [
        (lambda: op.CategoryMapper([1]), "cats_int64s"),
        (lambda: op.CategoryMapper([1], cats_int64s=[1], cats_strings=["a", "b"]), "one length"),
        (lambda: op.OneHotEncoder(["a"], cats_int64s=[], cats_strings=["a"]), "only one"),
        (lambda: op.LabelEncoder([1], keys_int64s=[1], values_int64s=[2], default_tensor=F([1])), "int64"),
        (lambda: op.TreeEnsemble(X.astype(np.float64), **TREE), "vector of float64"),
        (lambda: op.TreeEnsemble(X, **TREE | {"nodes_trueleafs": []}), "lengths"),
        (lambda: op.TreeEnsembleRegressor(X, nodes_values=[1], nodes_values_as_tensor=F([1])), "either"),
        (lambda: op.OneHot([0], -2.0, [0, 1]), "depth"),
        (lambda: op.HannWindow(LIKE_AN_EXPRESSION), "positive"),
        (lambda: op.Resize(X[0], None, np.ones((0, 2), F), [4]), "rank 1"),
        (lambda: oxtrace.opset("", 29).ScatterND(["a"], [[0]], ["b"], reduction="mean"), "no mean"),
        (lambda: op.LayerNormalization(X, X[0], stash_type=0, _outputs=3), "stash_type"),
        (lambda: op.TreeEnsemble(X, **TREE, nodes_hitrates=np.ones(1)), "vector of float32"),
        (lambda: op.TopK(X, -1), "negative"),
        (lambda: op.STFT(X.reshape(1, 6, 1), 2, F([])), "empty"),
        (lambda: op.SplitToSequence(X[:0], np.int64([])), "empty"),
        (lambda: op.Split(X, [2**63 - 1, 4]), "overflows"),
        (lambda: op.Reshape(X, [4, 2**63 - 1]), "overflows"),
        (lambda: op.ReduceSum(X, [LIKE_AN_EXPRESSION]), "out of range"),
        (lambda: op.RandomNormal(shape=[LIKE_AN_EXPRESSION]), "negative"),
    ],
)
def test_what_no_runtime_loads_is_refused(mistake, complaint):
    with oxtrace.trace(opset=22), pytest.raises(oxtrace.TraceError, match=complaint):
        mistake()


def test_one_hot_takes_no_negative_float_before_opset_11():
    with oxtrace.trace(opset=10), pytest.raises(oxtrace.TraceError, match="negative index"):
        op.OneHot([-1.0], 2, [0, 1])


def test_one_hot_refuses_a_negative_depth_whatever_the_rank():
    with oxtrace.trace() as g, pytest.raises(oxtrace.TraceError, match="'depth' cannot be -1"):
        op.OneHot(unranked(g, g.input("x", F, [2, 3])), -1, F([0, 1]))


@pytest.mark.parametrize("opset", [7, 10, 11, 12, 13])
@pytest.mark.parametrize("then", ["scalar", "unranked", "vector", "symbolic"])
@pytest.mark.parametrize("otherwise", ["scalar", "unranked", "vector"])
def test_the_shape_of_one_branch_is_not_taken_for_the_other(opset, then, otherwise):
    shapes = {"scalar": [], "unranked": [3, 2], "vector": [6], "symbolic": [4]}
    with oxtrace.trace(opset=opset) as g:
        x, p = g.input("x", F, [2, 3]), g.input("p", bool, [])
        values = {
            "scalar": op.ReduceSum(x, keepdims=0),
            "unranked": unranked(g, x),
            "vector": op.Reshape(x, [6]),
            "symbolic": g.input("v", F, ["n"]),
        }
        branches = {"then_branch": lambda: values[then], "else_branch": lambda: values[otherwise]}
        if opset < 11 and then != otherwise:
            with pytest.raises(oxtrace.TraceError, match="need opset 11"):
                op.If(p, **branches)
            return
        g.output("y", op.Shape(op.If(p, **branches)))
    found = [run(g, x=X, v=X[0, :1].repeat(4), shape=[3, 2], p=p).tolist() for p in (True, False)]
    assert found == [shapes[then], shapes[otherwise]]


@pytest.mark.parametrize(
    "call",
    [
        lambda x, n: op.Flatten(x),
        lambda x, n: op.Reshape(x, [-1]),
        lambda x, n: op.Reshape(n, [2, 2**63 - 1, -1]),
        lambda x, n: op.Concat(n, x, x, axis=1),
    ],
)
def test_fixed_sizes_that_overflow_are_refused_beside_symbolic_ones(call):
    with oxtrace.trace() as g, pytest.raises(oxtrace.ShapeError, match="overflows"):
        call(g.input("x", F, ["b", 2**62, 3]), g.input("n", F, ["b", "n", 3]))


def test_what_no_form_gets_past_the_checker_is_refused():
    with oxtrace.trace(opset=11) as g:
        with pytest.raises(oxtrace.TraceError, match="needs opset 13"):
            op.Split(g.input("x", F, [2**31 + 1]), split=[2**31, 1])
        with pytest.raises(oxtrace.TraceError, match="no keys"):
            op.LabelEncoder([1], keys_int64s=[], values_floats=[])


def test_batch_statistics_have_the_size_of_the_scale():
    with oxtrace.trace() as g:
        x = unranked(g, g.input("x", F, [2, 3]))
        assert op.BatchNormalization(x, X[0], X[0], x, x, training_mode=1)[1].shape == (3,)


def test_pad_takes_axes_of_unknown_rank():
    with oxtrace.trace() as g:
        g.output("y", op.Pad(g.input("x", F, [2, 3]), [1, 0], None, unranked(g, np.int64([1]))))
    np.testing.assert_array_equal(run(g, x=X, shape=[1]), np.pad(X, [(0, 0), (1, 0)]))


@pytest.mark.parametrize("order", [(1, 0, 2), (1, 2, 0), (1, 2, 0, 3), (1, 2, 3, 0)])
@pytest.mark.parametrize("rank", range(1, 6))
def test_a_float16_product_after_a_moved_batch_axis_loads(order, rank):
    rng = np.random.default_rng(0)
    x, w = (rng.integers(-3, 4, [2] * count).astype(np.float16) for count in (len(order), rank))
    with oxtrace.trace() as g:
        moved = op.Transpose(g.input("x", x.dtype, ["n", *x.shape[1:]]), perm=order)
        g.output("left", op.MatMul(moved, w))
        g.output("right", op.MatMul(w, moved))
    left, right = run(g, x=x)
    np.testing.assert_array_equal(left, x.transpose(order) @ w, strict=True)
    np.testing.assert_array_equal(right, w @ x.transpose(order), strict=True)
