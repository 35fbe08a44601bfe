"""`quantize`, against NumPy's product of the float weights, in plain onnxruntime."""

import itertools

import ml_dtypes
import numpy as np
import onnx
import pytest
from models import function, load, parse
from rewriting import start
from support import checked, op_types, run, session, with_each_allocation_failing

import oxtrace
from oxtrace import nn, op

# The options, and the error that they may make, as a share of the result's norm.
MODES = {
    "channels": (dict(dtype="int8"), 0.02),
    "int8": (dict(dtype="int8", block_size=32), 0.015),
    "int4": (dict(dtype="int4"), 0.13),
}
each_mode = pytest.mark.parametrize("mode", MODES)
rng = np.random.default_rng(0)


def normal(*shape, dtype=np.float32):
    return rng.standard_normal(shape).astype(dtype)


SQUARE = normal(64, 64)


def quantized(graph, mode, **options):
    return graph.quantize(**MODES[mode][0] | options)


def traced(compute, opset=21, guards=True, **inputs):
    """Arrays whose names are capitals become weights."""
    with oxtrace.trace(opset=opset, guards=guards) as g:
        values = [
            g.parameter(name, x)
            if name.isupper()
            else g.input(name, x.dtype, [None] * (x.ndim > 1) + [*x.shape[x.ndim > 1 :]])
            for name, x in inputs.items()
        ]
        g.output("y", compute(*values))
    return g


def error(result, expected):
    assert result.shape == expected.shape
    expected = expected.astype(np.float64)
    return np.linalg.norm(result.astype(np.float64) - expected) / np.linalg.norm(expected)


def assert_close(graph, mode, expected, **feeds):
    """With the runtime's optimizer and without, and for both targets."""
    for variant in graph, graph.optimize(), graph.optimize("onnxruntime"):
        for (result,) in session(checked(variant)).run_both(feeds):
            assert result.dtype == expected.dtype
            assert error(result, expected) < MODES[mode][1]


def stored_bits(graph, count):
    """For each of `count` numbers."""
    return 8 * sum(len(tensor.raw_data) for tensor in graph.to_proto().graph.initializer) / count


def float_matrices(graph):
    return [name for name, x in graph.state_dict().items() if x.ndim > 1 and x.dtype == np.float32]


@each_mode
@pytest.mark.parametrize("shape", [(64, 128), (33, 67), (301, 5), (8, 1)])
def test_a_product_of_any_size(mode, shape):
    x, w = normal(2, 40, shape[0]), normal(*shape)
    g = quantized(traced(op.MatMul, x=x, W=w), mode)
    assert {node.domain for node in g.nodes} == {""} and not float_matrices(g)
    assert_close(g, mode, x @ w, x=x)
    assert run(g, x=x[:0]).shape == run(g.optimize("onnxruntime"), x=x[:0]).shape == (0, 40, shape[1])


@pytest.mark.parametrize("block_size", [2, 16, 24, 256, 300, 512])
@pytest.mark.parametrize("mode", ["int8", "int4"])
def test_any_block_size(mode, block_size):
    x, w = normal(20, 700), normal(700, 9)
    for g in traced(op.MatMul, x=x, W=w), traced(lambda x, w: x @ w.T, x=x, W=w.T.copy()):
        g = quantized(g, mode, block_size=block_size)
        assert g.state_dict()["W_scale"].shape == (-(-700 // block_size), 9)
        assert (
            error(session(g.optimize("onnxruntime")).run_both({"x": x})[0][0], x @ w) < 1.3 * MODES[mode][1]
        )


@each_mode
@pytest.mark.parametrize(("left", "turns_x", "turns_w"), list(itertools.product([0, 1], repeat=3)))
def test_gemm_and_weights_on_the_left(mode, left, turns_x, turns_w):
    def gemm(x, w):
        a, b, turns_a, turns_b = (w, x, turns_w, turns_x) if left else (x, w, turns_x, turns_w)
        return op.Gemm(a, b, normal(24), alpha=0.5, beta=3.0, transA=turns_a, transB=turns_b)

    x = normal(40, 24) if turns_x != left else normal(24, 40)
    g = traced(gemm, x=x, W=normal(24, 40) if turns_w != left else normal(40, 24))
    assert not float_matrices(quantized(g, mode))
    assert_close(quantized(g, mode), mode, run(g, x=x), x=x)


@each_mode
def test_vectors_and_stacks(mode):
    v, x, w, stack = normal(40), normal(3, 40, 40), normal(40, 40), normal(3, 40, 40)
    for compute, a, b in [
        (lambda x, w: x @ w, v, w),
        (lambda x, w: w @ x, v, w),
        (lambda x, w: w @ x, x, w),
        (lambda x, w: x @ w, x, stack),
        (lambda x, w: x @ w.swapaxes(1, 2), x[0], stack),
        (lambda x, w: w @ x, x, stack),
    ]:
        g = quantized(traced(compute, x=a, W=b), mode)
        assert "W" in g.state_dict() and g.state_dict()["W"].dtype != np.float32
        assert_close(g, mode, compute(a, b), x=a)


@each_mode
@pytest.mark.parametrize("shape", [(50, 64), (50, 40), (51, 33), (9, 20), (5, 6, 32)])
def test_an_embedding(mode, shape):
    table = normal(*shape)
    for ids in np.array([[1, 4, -1], [0, 2, 3]]), np.array(3):
        g = quantized(traced(op.Gather, W=table, ids=ids), mode)
        assert not float_matrices(g) or shape[1] == 6
        assert_close(g, mode, table[ids], ids=ids)
    floats = [x.shape for x in g.values.values() if x.dtype == np.float32 and x.producer]
    assert floats and all(len(x) < len(shape) for x in floats)  # only the rows that were asked for


@each_mode
@pytest.mark.parametrize("width", [128, 144, 131])
def test_a_tied_embedding_and_head_are_stored_once(mode, width):
    table, ids = normal(400, width), np.array([[1, 399, 7]])
    g = quantized(traced(lambda w, ids: op.Gather(w, ids).sin() @ w.T, W=table, ids=ids), mode)
    assert_close(g, mode, np.sin(table[ids]) @ table.T, ids=ids)
    for variant in g, g.optimize(), oxtrace.load(g.to_bytes()).optimize("onnxruntime"):
        assert stored_bits(variant, table.size) < (6 if mode == "int4" else 10)


@each_mode
def test_a_table_that_must_stay_is_not_stored_again(mode):
    table, ids = normal(30, 32), np.array([1, 2])
    g = traced(lambda w, ids: op.Gather(w, ids) + w.mean(0), W=table, ids=ids)
    assert op_types(quantized(g, mode)) == op_types(g)


@each_mode
def test_a_head_keeps_small_differences_on_a_large_mean(mode):
    table, ids, x = normal(16400, 64), np.array([1, 2]), normal(2, 64)
    table[:, 7], x[:, 7] = 2 + table[:, 7] / 100, 100
    tied = traced(lambda w, x, ids: (op.Gather(w, ids) / 100 + x) @ w.T, W=table[:300], x=x, ids=ids)
    for g, feeds in (tied, {"x": x, "ids": ids}), (traced(op.MatMul, x=x, W=table.T.copy()), {"x": x}):
        expected = run(g, **feeds)
        for (result,) in session(quantized(g, mode).optimize("onnxruntime")).run_both(feeds):
            assert error(result - 200, expected - 200) < 1.5 * MODES[mode][1]


def test_geometry_and_rotary_tables_stay():
    x, ids, table = normal(2, 16), np.array([1, 2]), normal(30, 16)
    rotary = traced(
        lambda x, i, c, s: x * op.Gather(c, i) + x.flip(1) * op.Gather(s, i), x=x, i=ids, C=table, S=-table
    )
    for g in rotary, traced(op.MatMul, x=normal(5, 3), W=normal(3, 100)):
        assert op_types(g.quantize("int4")) == op_types(g)


@each_mode
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float64])
def test_other_floats(mode, dtype):
    x, w = normal(9, 70), normal(70, 20, dtype=dtype)
    g = quantized(traced(lambda x, w: x @ w.float(), x=x, W=w), mode)
    assert g.state_dict()["W"].dtype.name.startswith("int")
    assert_close(g, mode, x @ w.astype(np.float32), x=x)
    g = quantized(traced(op.MatMul, x=x.astype(dtype), W=w), mode)
    assert checked(g) and g.outputs["y"].dtype == dtype
    if dtype != ml_dtypes.bfloat16:  # which the runtime has no MatMul for
        assert_close(g, mode, x.astype(dtype) @ w, x=x.astype(dtype))


@pytest.mark.onnxruntime
@each_mode
@pytest.mark.parametrize("level", ["DISABLE_ALL", "ENABLE_BASIC", "ENABLE_EXTENDED", "ENABLE_ALL"])
def test_a_float16_product_between_other_nodes_at_each_level_of_the_runtime(mode, level):
    import onnxruntime

    x, w = normal(9, 64, dtype=np.float16), SQUARE.astype(np.float16)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, f"ORT_{level}")
    for guards in False, True:
        g = quantized(traced(lambda x, w: (x * x) @ w * x, guards=guards, x=x, W=w), mode)
        for variant in g, g.optimize("onnxruntime"):
            (y,) = onnxruntime.InferenceSession(variant.to_bytes(), options).run(None, {"x": x})
            assert error(y, (x * x) @ w * x) < MODES[mode][1]


@pytest.mark.parametrize("product", [op.MatMul, op.Gemm])
def test_a_float16_product_with_blocks_by_hand_in_a_body(product):
    x, codes = normal(9, 64, dtype=np.float16), (SQUARE * 2).clip(-8, 7).astype(ml_dtypes.int4)

    def compute(x, codes, scales):
        def branch():
            return product(x * x, op.DequantizeLinear(codes, scales, axis=0, block_size=32)) * x

        return oxtrace.cond(x[0, 0] < 99, branch, lambda: x)

    g = traced(compute, x=x, W=codes, S=np.full((2, 64), 0.25, np.float16))
    for (y,) in session(g).run_both({"x": x}):
        assert error(y, (x * x) @ codes.astype(np.float32) / 4 * x) < 0.02


@each_mode
@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_zero_tiny_and_huge_numbers(mode, dtype):
    info = ml_dtypes.finfo(dtype)
    sizes = np.array([0, 1, float(info.smallest_normal) * 2, float(info.max), -float(info.max)])
    table = (rng.uniform(-1, 1, (5, 64)) * sizes[:, None]).astype(dtype)
    table[:, 0], table[:, 32:] = sizes, 0
    g = quantized(traced(lambda w, ids: op.Gather(w.float(), ids), W=table, ids=np.arange(5)), mode)
    rows = run(g, ids=np.arange(5)).astype(np.float64)
    assert not rows[0].any() and not rows[:, 32:].any()
    for row, expected in zip(rows[1:], table[1:], strict=True):
        assert error(row, expected) < MODES[mode][1]
    x, w = np.eye(64, dtype=np.float32) / 2**20, table[[0, 1, 3]].T.copy()
    w[1] /= 64  # which asks for a factor
    g = quantized(
        traced(lambda x, w: x @ w.float(), x=x, W=w / dtype(256) if mode == "channels" else w), mode
    )
    result = start(g.to_bytes()).run(None, {"x": x})[0] * (256 if mode == "channels" else 1)
    assert error(result, x @ w.astype(np.float32)) < MODES[mode][1]


@each_mode
@pytest.mark.parametrize("flaw", [np.nan, -np.inf])
def test_a_number_that_is_not_finite_raises_and_leaves_the_file(mode, flaw, tmp_path):
    w = normal(300, 70)
    w[299, 69] = flaw
    (path := tmp_path / "model.onnx").write_bytes(b"earlier")
    with pytest.raises(oxtrace.TraceError, match="'WEIGHT' holds a NaN or an infinity"):
        quantized(traced(op.MatMul, x=normal(1, 300), WEIGHT=w), mode).optimize("onnxruntime").save(path)
    assert path.read_bytes() == b"earlier" and list(tmp_path.iterdir()) == [path]


def test_no_pair_of_products_saturates():
    w = np.where(rng.random((64, 1)) < 0.9, 1, rng.random((64, 40))).astype(np.float32) * np.sign(normal(40))
    g = traced(op.MatMul, x=np.ones((3, 64), np.float32), W=w).quantize("int8")
    codes = g.state_dict()["W"].astype(int)
    assert 126 <= np.abs(codes[::2] + codes[1::2]).max() <= 128
    assert_close(g, "channels", np.ones((3, 64), np.float32) @ w, x=np.ones((3, 64), np.float32))


def test_each_row_of_activations_is_rounded_alone():
    x, w = normal(6, 64) * np.float32([[1], [1e6], [1e-20], [0], [1], [1]]), normal(64, 16)
    x[4, 9], x[5, 3] = np.nan, np.inf
    g = traced(op.MatMul, x=x, W=w).quantize("int8")
    for variant in g, g.optimize("onnxruntime"):
        y = run(variant, x=x)
        assert all(error(y[i], x[i] @ w) < 0.02 for i in range(3))
        assert not y[3].any() and np.isnan(y[4:]).all()
        np.testing.assert_allclose(run(variant, x=x[:1])[0], y[0], rtol=1e-6)


@each_mode
@pytest.mark.parametrize(
    "before",
    [
        lambda x: x,
        lambda x: x.exp() + 1,
        lambda x: (x @ SQUARE).tanh(),
        lambda x: (x @ SQUARE).swapaxes(1, 2),
        lambda x: (x @ SQUARE[:, :16]).reshape(-1, 1024),
        lambda x: (x @ SQUARE[:, :32]).reshape(-1, 2048),
        lambda x: (x @ SQUARE).chunk(2, -1)[1],
        lambda x: nn.functional.rms_norm(x, [64]),
        lambda x: nn.functional.layer_norm(x, [64]),
    ],
)
def test_a_nan_in_the_activations_is_not_lost(mode, before):
    x = normal(2, 64, 64)
    x[0, 3, 5] = np.nan
    g = traced(lambda x: (y := before(x)) @ normal(y.shape[-1], 8), x=x)
    expected, small = np.isnan(run(g, x=x)), quantized(g, mode)
    assert expected.any() and not expected.all()
    for variant in small, small.optimize("onnxruntime"):
        np.testing.assert_array_equal(np.isnan(session(variant).optimized.run(None, {"x": x})[0]), expected)


@pytest.mark.onnxruntime
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("in_body", [False, True])
@pytest.mark.parametrize(("length", "block"), [(128, 16), (128, 32), (96, 32), (128, 128), (80, 32)])
def test_a_row_of_nan_stays_so_in_each_int4_kernel(length, block, in_body, dtype):
    x, w = normal(3, length, dtype=dtype), normal(length, 9, dtype=dtype)
    x[1, 5] = np.nan

    def compute(x):
        def product():
            return nn.functional.layer_norm(x, [length]) @ w

        return oxtrace.cond(x[0].sum() < 99, product, lambda: x[:, :9]) if in_body else product()

    small = traced(compute, x=x).quantize("int4", block_size=block)
    if not in_body:  # what Arm needs, seen from any processor
        fused = oxtrace.load(small.to_bytes()).optimize("onnxruntime")
        (kernel,) = (node for node in fused.to_proto().graph.node if node.op_type == "MatMulNBits")
        has_zeros = block % 32 == length % block == 0
        assert (len(kernel.input) == 4) == has_zeros == ("ReduceSum" not in op_types(fused))
    for variant in (
        small,
        oxtrace.load(small.to_bytes()).optimize(),
        oxtrace.load(small.to_bytes()).optimize("onnxruntime"),
    ):
        (y,) = session(variant).optimized.run(None, {"x": x})
        assert np.isnan(y).all(1).tolist() == np.isnan(y).any(1).tolist() == [False, True, False]


ONE = np.arange(64) == 3


@each_mode
@pytest.mark.parametrize(
    "between",
    [
        lambda h, x: op.Pow(h * ONE - ONE * np.float32(99), np.float32(0.5)),
        lambda h, x: h * ~ONE / np.float32(~ONE),
        lambda h, x: h + np.where(ONE, np.nan, 0).astype(np.float32),
        lambda h, x: nn.functional.layer_norm(h, [64], np.where(ONE, np.nan, 1).astype(np.float32)),
        lambda h, x: nn.functional.silu(h + np.where(ONE, -np.inf, 0).astype(np.float32)),
        lambda h, x: h[:, :3].softmax(-1) @ (x.abs() * ~ONE - np.float32(ONE)).log().abs().clamp(max=9),
        lambda h, x: nn.functional.silu(  # doubled, since Arm's int4 product stops at the largest float
            (h := (x.abs() * 1e30).abs() @ np.where(ONE, -1e8, SQUARE).astype(np.float32)) + h
        ),
    ],
)
def test_nor_is_one_that_arises_between_two_products(mode, between):
    x = normal(3, 64)
    g = traced(lambda x: between(nn.functional.layer_norm(x, [64]) @ SQUARE, x) @ SQUARE, x=x)
    small = quantized(g, mode)
    assert np.isnan(run(g, x=x)).all()
    for variant in small, small.optimize("onnxruntime"):
        assert np.isnan(session(variant).optimized.run(None, {"x": x})[0]).all()


@each_mode
def test_a_nan_in_a_bias_that_is_read_later_raises_by_name(mode):
    net = nn.Sequential(nn.LayerNorm(64), nn.Linear(64, 4096), nn.GELU(), nn.Linear(4096, 8))
    small = quantized(traced(net, x=normal(2, 64)), mode)
    state = {name: normal(*x.shape) for name, x in net.named_parameters()}
    state["1.bias"][5] = np.nan
    net.load_state_dict(state)
    with pytest.raises(oxtrace.TraceError, match=r"'1\.bias' holds a NaN"):
        small.to_bytes()


@each_mode
def test_a_table_that_is_next_to_nothing_of_the_model_stays(mode):
    for rows, stays in (4, True), (40, False):
        g = traced(
            lambda t, w, ids: op.Gather(t, ids) @ w, T=normal(rows, 32), W=normal(32, 1000), ids=IDS % 4
        )
        assert float_matrices(quantized(g, mode)) == ["T"] * stays


@each_mode
def test_that_costs_no_node_after_a_norm_or_without_guards(mode):
    x = normal(2, 64)
    for g in (
        traced(lambda x: nn.functional.silu(nn.functional.rms_norm(x, [64]) @ SQUARE) @ SQUARE, x=x),
        traced(lambda x: x @ SQUARE, guards=False, x=x),
    ):
        assert "ReduceSum" not in op_types(quantized(g, mode))


@pytest.mark.onnxruntime
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("fed", ["scales", "zeros", "factor", None])
def test_a_blocked_product_of_ones_own_reads_what_is_fed(fed, dtype):
    codes, zeros = rng.integers(0, 16, (8, 2, 32), np.uint8), rng.integers(0, 16, (8, 2), np.uint8)
    x, scales = normal(3, 64, dtype=dtype), normal(8, 2, dtype=dtype)
    expected = x @ ((codes - zeros[..., None].astype(dtype)) * scales[..., None]).reshape(8, 64).T
    codes, zeros = (array[..., ::2] | array[..., 1::2] << 4 for array in (codes, zeros))
    arrays = {"x": x, "scales": scales, "zeros": zeros, "factor": np.ones(2, dtype)}
    feeds = {name: array for name, array in arrays.items() if name in ("x", fed)}

    def product(x, scales, zeros, factor):
        return oxtrace.opset("com.microsoft", 1).MatMulNBits(
            x,
            codes,
            scales * factor if fed in ("factor", None) else scales,
            zeros,
            K=64,
            N=8,
            block_size=32,
            accuracy_level=4,
        )

    g = traced(product, **{name if name in feeds else name.upper(): array for name, array in arrays.items()})
    assert_close(g, "int8", expected, **feeds)


def test_small_weights_of_large_inputs_keep_their_precision():
    x, w = normal(50, 64), normal(64, 48)
    x[:, ::16], w[::16] = x[:, ::16] * 12, w[::16] / 12
    assert_close(traced(op.MatMul, x=x, W=w).quantize("int4"), "int4", x @ w, x=x)


@each_mode
def test_bodies_and_functions(mode):
    x, w, v = normal(7, 32), normal(32, 32) / 6, normal(32, 32) / 6
    text = """main (float[N, 32] x, bool c) => (float[N, 32] y) {
        f = local.layer(x, w)
        y = If(c) <then_branch = a () => (float[N, 32] t) { t = local.layer(f, v) },
                   else_branch = b () => (float[N, 32] e) { s = Shape(v) z = Reshape(v, s) e = Identity(f) }>
    }"""
    layer = function("layer (a, b) => (r) { t = Transpose(b) p = MatMul(a, t) r = Add(a, p) }")
    model = parse(text + layer, domains=["local"], w=w, v=v)
    g = quantized(oxtrace.load(model), mode)
    assert not float_matrices(g)
    for c in np.array(True), np.array(False):
        assert_close(g, mode, session(model).run(None, {"x": x, "c": c})[0], x=x, c=c)


@each_mode
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_a_loop(mode, dtype):
    def twice(x, w):
        return oxtrace.while_loop(lambda i, h: i < 2, lambda i, h: (i + 1, h + h @ w), (np.int64(0), x))[1]

    x, w = normal(1, 5, 64, dtype=dtype), normal(64, 64, dtype=dtype) / 16
    g = quantized(traced(twice, x=x, W=w), mode)
    assert_close(g, mode, (x + x @ w) + (x + x @ w) @ w, x=x)
    assert b"com.microsoft" in g.optimize("onnxruntime").to_bytes()


@each_mode
@pytest.mark.parametrize(
    "compute",
    [
        lambda x, w: sum(x @ part.T for part in w.chunk(3)),
        lambda x, w: x @ w[-64:] + x @ w[5:69].T,
        lambda x, w: x @ w.reshape(64, 96),
        lambda x, w: x @ w.reshape(3, 32, 64)[1:].swapaxes(1, 2),
    ],
)
def test_pieces_of_a_weight(mode, compute):
    x = normal(9, 64)
    g = traced(compute, x=x, W=normal(96, 64))
    assert quantized(g, mode).state_dict()["W"].dtype != np.float32
    assert_close(quantized(g, mode), mode, run(g, x=x), x=x)


def test_other_cuts_of_a_weight_stay():
    for cut in lambda w: w[::2], lambda w: w[:64].flip(0), lambda w: w.T[:, :64], lambda w: w[:64, 32:]:
        g = traced(lambda x, w, cut=cut: x @ cut(w), x=normal(9, 64), W=normal(128, 64))
        assert op_types(g.quantize("int8")) == op_types(g)


@each_mode
@pytest.mark.parametrize("opset", [7, 11, 13, 23])
def test_any_opset(mode, opset):
    x, table, w, ids = normal(4, 16), normal(9, 16), normal(20, 16), np.array([1, 2, 3, 4])
    text = """main (float[N, 16] x, int64[N] ids) => (float[N, 20] y) {
        e = Gather(table, ids) s = Add(x, e) n = Shape(w) i = Cast<to=1>(n) m = ReduceMax<keepdims=0>(i)
        y = Gemm<transB=1>(s, w, m) }"""
    g = quantized(load(text, opset=opset, table=table, w=w), mode)
    assert g.opset == max(opset, 11 if mode == "channels" else 21) and not float_matrices(g)
    assert_close(g, mode, (x + table[ids]) @ w.T + 20, x=x, ids=ids)


class Net(nn.Module):
    def __init__(self, width=64):
        super().__init__()
        self.embed, self.body, self.head = nn.Embedding(300, width), nn.Linear(width, 512), nn.Linear(512, 96)
        state = {name: normal(*x.shape) / 4 for name, x in self.named_parameters()}
        self.load_state_dict(state)

    def forward(self, ids):
        return self.head(self.body(self.embed(ids)).relu())


IDS = rng.integers(0, 300, (2, 9))
NET = traced(Net(), ids=IDS)


def test_keep():
    assert float_matrices(NET.quantize("int8", keep=["head"])) == ["head.weight"]
    assert float_matrices(NET.quantize("int4", keep=[op.Gather, "body"])) == ["embed.weight", "body.weight"]
    mixed = NET.quantize("int4", keep="head").quantize("int8", block_size=32).state_dict()
    assert (mixed["body.weight"].dtype, mixed["head.weight"].dtype) == (ml_dtypes.int4, np.int8)
    with pytest.raises(KeyError, match="did you mean 'head'"):
        NET.quantize("int8", keep=["haed"])


@pytest.mark.parametrize(
    ("dtype", "block_size", "message"),
    [
        ("float16", None, "use to"),
        (np.uint8, None, "not 'uint8'"),
        ("int4", 0, "from 2"),
        ("int4", 32.0, "an int"),
    ],
)
def test_wrong_arguments(dtype, block_size, message):
    with pytest.raises(oxtrace.TraceError, match=message):
        NET.quantize(dtype, block_size=block_size)


@each_mode
def test_the_steps_compose_in_any_order(mode):
    expected, count = run(NET, ids=IDS), sum(x.size for x in NET.state_dict().values())
    steps = [lambda g: quantized(g, mode), lambda g: g.to("float16"), lambda g: g.optimize("onnxruntime")]
    for order, reloads in itertools.product(itertools.permutations(steps), [False, True]):
        g = NET
        for step in order:
            g = oxtrace.load(step(g).to_bytes()) if reloads else step(g)
        assert (
            error(start(checked(g), optimizes=True).run(None, {"ids": IDS})[0], expected)
            < 1.8 * MODES[mode][1]
        )
        if order[-1] is steps[-1]:
            assert not {"MatMul", "MatMulInteger"} & {*op_types(g)}
        assert stored_bits(g, count) < (5.3 if mode == "int4" else 9.2)


@each_mode
def test_threads_and_layouts_give_the_same_bytes(mode, monkeypatch):
    x, w = normal(1, 1100), np.random.default_rng(1).integers(-999, 999, (1100, 1000)).astype(np.float32)
    results = []
    for threads, compute, weight in (
        ("1", op.MatMul, w),
        ("3", op.MatMul, w),
        ("4", lambda x, w: x @ w.T, w.T.copy()),
    ):
        monkeypatch.setenv("OMP_NUM_THREADS", threads)
        state = quantized(traced(compute, x=x, W=weight), mode).state_dict()
        results.append(b"".join(state[name].tobytes() for name in sorted(state)))
    assert results[0] == results[1] == results[2]


@each_mode
def test_no_weight_is_read_before_it_is_written(mode):
    with oxtrace.trace() as g:
        layer = nn.Linear(512, 600, bias=False)
        g.output("y", layer(g.input("x", "float32", ["n", 512])))
    small = quantized(g, mode).to("float16").optimize("onnxruntime")
    with pytest.raises(oxtrace.TraceError, match="has no values"):
        small.to_bytes()
    layer.load_state_dict({"weight": normal(600, 512)})
    onnx.checker.check_model(small.to_bytes())


@pytest.mark.skipif(not hasattr(oxtrace._core, "_fail_allocation"), reason="needs the debug build")
@pytest.mark.parametrize("mode", ["channels", "int4"])
def test_each_allocation_may_fail(mode):
    g = traced(lambda t, w, ids: op.Gather(t, ids) @ w @ t.T, T=normal(9, 32), W=normal(32, 32), ids=IDS % 9)

    def write():
        return quantized(g, mode).optimize("onnxruntime").to_bytes()

    count, results = with_each_allocation_failing(write)
    assert count > 50 and set(results.values()) == {write()}
