"""Each fact of csrc/target/facts.def, shown on a bare model. When one fails, its work-arounds can go."""

import sys

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from bare_models import (
    build,
    crashes,
    error,
    execute,
    inferred,
    ops_that_run,
    optimized,
    optimizer_changes,
    optimizer_fails,
    run,
)
from packaging.specifiers import SpecifierSet
from support import PROCESSOR

from oxtrace import _core

# `make test-consumers` shows the others.
FACTS = {name: fact for name, fact in _core.FACTS.items() if fact[0] in ("onnx", "onnxruntime")}

pytestmark = pytest.mark.onnxruntime

f16, f32, f64, i32, i64 = np.float16, np.float32, np.float64, np.int32, np.int64
LOWEST = np.finfo(f32).min
ODD = 2**53 + 1  # the first integer that float64 lacks


def ramp(*shape, dtype=f32):
    return np.arange(1, np.prod(shape) + 1).reshape(shape).astype(dtype)


def lacks(nodes, **arguments):
    return "NOT_IMPLEMENTED" in error(run, nodes, **arguments)


SHOWS, PROCESSORS = {}, {}


def shows(function):
    SHOWS[function.__name__] = function


def shows_on(processor):
    def note(function):
        shows(function)
        PROCESSORS[function.__name__] = processor

    return note


HEADS = ramp(1, 1, 2, 2)

# ---- What onnx's checker gets wrong


@shows
def attention_needs_query_rank():
    nodes = 'r = Reshape(k, s) z, a, b, y = Attention(r, k, k, "", k, k)'
    assert inferred(nodes, opset=23, k=HEADS, s=[1, 1, 2, 2], shapes={"s": ["n"]}) == ()


@shows
def external_data_unread():
    model, _ = build("y = Reshape(x, S)", x=ramp(2), S=[1, 2])
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], "data")
    with pytest.raises(onnx.shape_inference.InferenceError, match="external"):
        onnx.shape_inference.infer_shapes(model, strict_mode=True)


@shows
def if_takes_shape_of_one_branch():
    nodes = """y = If <then_branch = t () => (float a) { a = Identity(s) },
                       else_branch = e () => (b) { b = Identity(x) }> (c)"""
    assert inferred(nodes, opset=11, c=False, s=f32(1), x=ramp(2), shapes={"x": None}) == ()


@shows
def mean_variance_norm_is_float32():
    nodes = "y = MeanVarianceNormalization <axes = [0]> (x)"
    assert error(inferred, nodes, x=ramp(2, dtype=f64)) and not error(inferred, nodes, x=ramp(2))


@shows
def mean_variance_norm_needs_axes():
    assert error(inferred, "y = MeanVarianceNormalization(x)", x=HEADS)


@shows
def one_hot_refuses_scalar():
    assert error(inferred, "y = OneHot(i, D, v)", i=1, D=3, v=ramp(2))


@shows
def pad_misreads_axes():
    assert error(inferred, 'y = Pad(x, P, "", A)', x=ramp(2, 2), P=[1, 1], A=i32([0]))
    assert error(inferred, 'y = Pad(x, P, "", a)', x=ramp(2, 2), P=[1, 1], a=[0], shapes={"a": None})


@shows
def resize_misreads_lengths():
    assert error(inferred, 'y = Resize(x, "", "", s)', x=ramp(2), s=[4], shapes={"s": ["n"]})
    assert error(inferred, 'y = Resize(x, "", e, S)', x=ramp(2), e=f32([]), S=[4])


@shows
def split_truncates_size():
    assert error(inferred, "y, z = Split(x, S)", x=ramp(1), S=[2**32, 1], shapes={"x": [2**32 + 1]})


@shows
def stft_needs_window_rank():
    assert error(inferred, "y = STFT(x, S, w, L)", x=ramp(1, 8, 1), S=2, w=ramp(4), L=4, shapes={"w": None})


@shows
def string_normalizer_needs_fixed_batch():
    assert error(inferred, "y = StringNormalizer(x)", x=np.array([["a"]], object), shapes={"x": ["n", 1]})


@shows
def top_k_refuses_zero():
    assert error(inferred, "y, i = TopK(x, K)", x=ramp(2), K=[0])


@shows
def sizes_misinferred():
    nodes, operands = 'y = Resize(x, "", S)', {"x": ramp(10), "S": f32([0.7])}
    assert (inferred(nodes, **operands), run(nodes, **operands).shape) == ((6,), (7,))


# ---- What onnxruntime computes wrongly


@shows
def attention_hides_lowest_float():
    assert not run("y = Attention(x, x, x, m)", opset=23, x=HEADS, m=np.full((2, 2), LOWEST)).any()


@shows
def bernoulli_inverted():
    assert not run("y = Bernoulli(x)", x=np.ones(9, f32)).any()


@shows
def bool_bytes_misread():
    x = np.uint8([255]).view(bool)
    assert not run("y = Equal(x, t)", x=x, t=np.array([True]))
    # The Windows build gets this one right.
    assert run("y = Not(x)", x=x).view(np.uint8).any() == (sys.platform != "win32")


@shows
def concat_skips_empty_inputs():
    shapes = {"a": ["m", "n"], "b": ["p", "q"]}
    assert not error(run, "y = Concat <axis = 0> (a, b)", a=ramp(1, 2), b=ramp(1, 0), shapes=shapes)


@shows_on("x86")
def division_overflow_crashes():
    assert crashes("y = Div(a, b)", a=i32([-(2**31)]), b=i32([-1]))


@shows
def elu_loses_small_results():
    for op in ("Elu", "Selu", "Celu"):
        assert run(f"y = {op}(x)", x=f32([-1e-10])) == 0, op


@shows_on("x86")
def empty_einsum_crashes():
    assert crashes('y = Einsum <equation = "btc,bsc->bts"> (a, b)', a=ramp(2, 3, 0), b=ramp(2, 4, 0))


@shows
def empty_reduction_skips_negative_axis():
    assert run("y = ReduceSum(x, A)", x=ramp(0, 3), A=[-1]).shape == (0, 3)


@shows
def float16_exp_overflows():
    assert run("y = Softplus(x)", opset=18, x=f16([100])) == np.inf


@shows
def float16_scatter_lacks_arithmetic():
    nodes = 'y = ScatterElements <reduction = "add"> (x, i, x)'
    assert "not supported" in error(run, nodes, opset=18, x=f16([1]), i=[0])


@shows_on("x86")
def float64_log_softmax_confines_nan():
    assert not np.isnan(run("y = LogSoftmax(x)", x=f64([1, np.nan, 2]))).all()


@shows
def integers_go_through_float64():
    assert run("y = ReduceSum(x)", x=[ODD, 0]) != ODD
    assert run("y = ReduceProd(x)", x=[ODD, 1]) != ODD
    assert run("y = Pow(x, p)", x=[3], p=[39]) != 3**39


@shows
def int8_products_saturate():
    y = run("y = MatMulInteger(x, W)", x=np.full((2, 4), 255, np.uint8), W=np.full((4, 16), 127, np.int8))
    if (y == 4 * 255 * 127).all():
        pytest.skip("this processor adds products in 32 bits")
    assert (y == 2 * 32767).all()


def with_own_ops(nodes, **operands):
    model, feeds = build(nodes, **operands)
    model.opset_import.add(domain="com.microsoft", version=1)
    return execute(model, feeds)


@shows
def row_scales_follow_bias():
    nodes = 'y = com.microsoft.MatMulIntegerToFloat(x, W, s, T, "", "", B)'
    ones = np.ones((2, 1), np.uint8), np.ones((1, 1), np.int8)
    y = with_own_ops(nodes, x=ones[0], W=ones[1], s=f32([[2], [3]]), T=f32([1]), B=f32([10]))
    assert y.tolist() == [[22], [33]]


@shows
def blocked_product_skips_nan():
    nodes = "y = com.microsoft.MatMulNBits <K = 32, N = 1, block_size = 32, accuracy_level = 4> (x, W, S)"
    x = f32([[np.nan] + [1] * 31])
    if np.isnan(with_own_ops(nodes, x=x, W=np.zeros((1, 1, 16), np.uint8), S=f32([[1]]))):
        pytest.skip("this processor's kernel keeps a NaN")


@shows_on("Arm")
def int4_product_drops_nan_rows():
    nodes = "y = com.microsoft.MatMulNBits <K = 32, N = 1, block_size = 32, accuracy_level = 4> (x, W, S{})"
    operands = dict(x=np.full((1, 32), np.nan, f32), W=np.zeros((1, 1, 16), np.uint8), S=f32([[1]]))
    assert with_own_ops(nodes.format(""), **operands) == 0
    assert np.isnan(with_own_ops(nodes.format(", Z"), **operands, Z=np.uint8([[0x88]])))


@shows
def prepacking_loses_computed_scales():
    nodes = "y = com.microsoft.MatMulNBits <K = 32, N = 1, block_size = 32, accuracy_level = 4> (x, W, s)"
    if y := with_own_ops(
        nodes, x=np.ones((1, 32), f32), W=np.zeros((1, 1, 16), np.uint8), s=f32([[1]])
    ).item():
        assert y == pytest.approx(-256)
        pytest.skip("this processor's kernel reads the scales when it runs")


@shows
def fmod_goes_through_float64():
    assert run("y = Mod <fmod = 1> (x, d)", x=[ODD], d=[2]) == 0


@shows
def long_sums_drift():
    assert abs(run("y = ReduceSum(x, A)", x=np.full((2**20, 2), 0.1, f32), A=[0])[0, 0] / 2**20 - 0.1) > 1e-4


@shows
def max_pool_skips_nan_and_infinity():
    nodes = "y = MaxPool <kernel_shape = [2]> (x)"
    assert not np.isnan(run(nodes, x=f32([[[1, np.nan, 1]]]))).all()
    assert run(nodes, x=f32([[[-np.inf, -np.inf]]])) == LOWEST


@shows
def nonzero_of_scalar_has_a_row():
    assert run("y = NonZero(x)", x=f32(1)).shape == (1, 1)


@shows
def resize_ignores_negative_axes():
    nodes = 'y = Resize <axes = [{}], keep_aspect_ratio_policy = "not_smaller"> (x, "", "", s)'
    shapes = [run(nodes.format(axes), x=ramp(2, 4), s=[4, 4]).shape for axes in ("0, 1", "-2, -1")]
    assert shapes == [(4, 8), (2, 4)]


@shows
def resize_skips_equal_sizes():
    assert run('y = Resize <mode = "linear"> (x, "", S)', x=ramp(1, 3), S=f32([1, 1.3])).tolist() == [
        [1, 2, 3]
    ]


@shows
def same_padding_ignores_dilations():
    window = '<auto_pad = "SAME_UPPER", dilations = [2], kernel_shape = [3]>'
    assert "Dilation" in error(run, f"y = Conv {window} (x, W)", x=ramp(1, 1, 7), W=ramp(1, 1, 3))
    assert run(f"y = MaxPool {window} (x)", x=ramp(1, 1, 7)).shape != (1, 1, 7)


@shows
def sigmoid_and_tanh_inexact():
    assert run("y = Sigmoid(x)", x=f32([-20])) == 0
    assert run("y = Tanh(x)", x=np.linspace(5, 10, 100_000, dtype=f32)).max() > 1


@shows
def slice_takes_largest_end_as_open():
    for end in (2**31 - 1, 2**63 - 1):
        assert run("y = Slice(x, S, E, A, T)", x=ramp(3), S=[2], E=[end], A=[0], T=[-1]).size == 3


@shows
def tree_transforms_swapped():
    softmax = """y = ai.onnx.ml.TreeEnsemble <n_targets = 2, post_transform = 1, tree_roots = [0],
        nodes_featureids = [0], nodes_modes = uint8[1] {0}, nodes_splits = float[1] {5},
        nodes_truenodeids = [0], nodes_trueleafs = [1], nodes_falsenodeids = [1], nodes_falseleafs = [1],
        leaf_targetids = [0, 1], leaf_weights = float[2] {3, 3}> (x)"""
    assert run(softmax, ml=5, x=ramp(1, 1)).sum() > 1.4


# ---- What its optimizer gets wrong


@shows_on("x86")
def batch_transpose_cast_crashes():
    nodes = "t = Transpose <perm = [1, 2, 0]> (a) c = Cast <to = 1> (t) y = MatMul(c, b)"
    assert crashes(nodes, a=ramp(2, 3, 4, dtype=f16), b=ramp(2, 5))


@shows_on("x86")
def batch_transpose_float16_crashes():
    nodes = "t = Transpose <perm = [1, 0, 2]> (a) y = MatMul(t, B)"
    assert crashes(nodes, a=ramp(2, 2, 2, dtype=f16), B=ramp(2, 2, dtype=f16), shapes={"a": ["n", 2, 2]})


@shows
def computed_size_becomes_minus_one():
    nodes = "s = Concat <axis = 0> (T, n) y = Reshape(x, s)"
    operands = {"x": ramp(6), "T": [2], "n": [4], "shapes": {"x": ["m"]}}
    assert error(run, nodes, **operands) and optimized(nodes, **operands).shape == (2, 3)


@shows
def double_scaling_loses_node():
    nodes = "a = Mul(x, S) b = Mul(a, T) q = MatMul(b, W) y = MatMul(a, q)"
    assert optimizer_fails(nodes, x=ramp(2, 2), W=ramp(2, 2), S=f32(2), T=f32(3))


@shows
def expand_to_zero_dropped():
    assert optimizer_changes("n = Neg(x) e = Expand(n, S) y = Neg(e)", x=ramp(1, 2), S=[0, 2])


@shows
def false_norm_fused():
    nodes = """u = ReduceMean <axes = [-1]> (x) c = Sub(x, u) p = Pow(c, P) m = ReduceMean <axes = [-1]> (p)
               a = Add(m, E) r = Sqrt(a) q = Div(c, r) z = Mul(q, W) y = Add(z, W)"""
    assert optimizer_changes(nodes, opset=17, x=ramp(2, 3) ** 2, P=f32(4), E=f32(1e-5), W=ramp(3))


@shows
def float64_relu_clip_fails():
    assert optimizer_fails("r = Relu(x) y = Clip(r, L, H)", x=ramp(2, dtype=f64), L=-1.0, H=1.0)


@shows_on("x86")
def int8_dequantize_moved():
    nodes = "d = DequantizeLinear(x, S, Z) t = Transpose(d) y = Neg(t)"
    assert optimizer_fails(nodes, x=ramp(2, 3, dtype=np.int8), S=f32(2), Z=np.int8(1))


@shows
def inverse_product_loses_shape():
    nodes = "q = Div(O, a) p = Mul(q, b) y = Neg(p)"
    assert optimizer_changes(nodes, O=ramp(1, 1), a=ramp(2), b=ramp(2))


@shows
def outer_blocks_fail_to_fuse():
    branch = (
        "g () => (float[1, 2] r) { d = DequantizeLinear <axis = 0, block_size = 16> (W, S) r = MatMul(x, d) }"
    )
    nodes = f"y = If(c) <then_branch = {branch}, else_branch = {branch}>"
    assert optimizer_fails(nodes, c=True, x=ramp(1, 16), W=ramp(16, 2, dtype=np.int8), S=ramp(1, 2))


@shows
def range_gather_becomes_slice():
    assert optimizer_changes("r = Range(S, e, D) y = Gather(x, r)", x=ramp(4), S=-2, e=1, D=1)


@shows
def transpose_breaks_partial_pad():
    nodes = 't = Transpose <perm = [1, 2, 0]> (x) p = Pad(t, P, "", A) y = Transpose <perm = [2, 0, 1]> (p)'
    assert optimizer_fails(nodes, x=ramp(2, 3, 4), P=[1, 0], A=[0])


@shows
def transpose_times_vector_wrong():
    assert optimizer_changes("t = Transpose(a) y = MatMul(t, v)", a=ramp(3, 3), v=ramp(3))


# ---- What it lacks


@shows
def attention_needs_full_operands():
    nodes = "y = Attention(q, k, k, m)"
    assert error(run, nodes, opset=23, q=HEADS, k=HEADS, m=ramp(1, 2))
    assert error(run, nodes, opset=23, q=ramp(1, 1, 0, 2), k=HEADS, m=ramp(0, 2))


GROUPED = """y, keys, values = com.microsoft.GroupQueryAttention <num_heads = 1, kv_num_heads = 1>
    (q, q, q, p, p, last, total)"""


def grouped(batch, queries, width):
    last, total = np.full(batch, queries, np.int32), i32(queries + 1)
    return {"q": ramp(batch, queries, width), "p": ramp(batch, 1, 1, width), "last": last, "total": total}


@shows
def grouped_attention_is_narrow():
    assert not error(run, GROUPED, **grouped(1, 2, 8))
    assert "multiple of 8" in error(run, GROUPED, **grouped(1, 2, 6))
    assert "batch_size must be 1" in error(run, GROUPED, **grouped(2, 2, 8))


@shows
def grouped_rotary_is_narrow():
    nodes = GROUPED.replace("<", "<do_rotary = 1, ").replace("total)", "total, c, c, at)")

    def failure(width, rows, pairs):
        return error(run, nodes, c=ramp(rows, pairs), at=np.zeros((1, 1), np.int64), **grouped(1, 1, width))

    assert not failure(32, 2, 8)
    assert failure(24, 2, 8) and failure(32, 2, 4) and "total_sequence_length" in failure(32, 1, 8)


@shows
def grouped_attention_spoils_blind_rows():
    nodes = GROUPED.replace("= 1>", "= 1, softcap = 30.0>").replace("total)", 'total, "", "", "", bias)')
    assert np.isnan(run(nodes, **grouped(1, 1, 8), bias=np.full((1, 1, 1, 2), -np.inf, np.float32))).all()


@shows
def grouped_attention_clears_nan_rows():
    nodes = GROUPED.replace("total)", 'total, "", "", "", bias)')
    y = run(nodes, **grouped(1, 2, 8), bias=np.full((1, 1, 2, 3), np.nan, np.float32))
    assert not y[0, 0].any()


@shows_on("x86")
def grouped_attention_crashes_on_no_batch():
    assert crashes(GROUPED, **grouped(0, 1, 8))


@shows
def bias_gelu_is_slow():
    nodes = "s = Add(x, B) y = Gelu(s)"
    assert ops_that_run(nodes, x=ramp(2, 4), B=ramp(4)) == ["BiasGelu"]
    assert ops_that_run(nodes, x=ramp(2, 4), B=ramp(1, 4)) == ["Add", "Gelu"]


@shows
def skip_norm_is_slow():
    nodes, operands = "s = {}(a, b) y = LayerNormalization(s, W, W)", {"a": ramp(1, 2, 4), "b": ramp(1, 2, 4)}
    assert ops_that_run(nodes.format("Add"), W=ramp(4), **operands) == ["SkipLayerNormalization"]
    assert "Sum" in ops_that_run(nodes.format("Sum"), W=ramp(4), **operands)


@shows
def body_outputs_need_nodes():
    branch = "b () => (float x) {}"
    assert "Identity" in error(
        run, f"y = If <then_branch = {branch}, else_branch = {branch}> (c)", c=True, x=f32(1)
    )


@shows
def clip_needs_ordered_bounds():
    assert "min_ <= max_" in error(run, "y = Clip <min = 3.0, max = 1.0> (x)", opset=10, x=ramp(2))


@shows
def einsum_needs_plain_equation():
    assert error(run, 'y = Einsum <equation = "...i->i"> (x)', x=ramp(2, 3))


@shows
def empty_bool_reduction_refused():
    assert error(run, "y = ReduceMax(x)", x=np.zeros(0, bool)) and run("y = ReduceMax(x)", x=[True])


@shows
def float64_kernels_missing():
    for op in [
        "Tan",
        "Asin",
        "Acos",
        "Atan",
        "Sinh",
        "Cosh",
        "Asinh",
        "Acosh",
        "Atanh",
        "Erf",
        "HardSigmoid",
        "GlobalMaxPool",
    ]:
        assert lacks(f"y = {op}(x)", x=ramp(1, 1, 2, dtype=f64)), op
    assert lacks('y = Resize(x, "", S)', x=ramp(2, dtype=f64), S=f32([2]))


@shows
def fusions_need_exact_forms():
    def fuses(square, last):
        nodes = f"""u = ReduceMean <axes = [-1]> (x) c = Sub(x, u) p = {square}
                    m = ReduceMean <axes = [-1]> (p)
                    a = Add(m, E) r = Sqrt(a) q = Div(c, r) z = Mul(q, W) y = {last}"""
        ops = ops_that_run(nodes, opset=17, x=ramp(2, 3), P=f32(2), E=f32(1e-5), W=ramp(3))
        return "LayerNormalization" in ops

    assert fuses("Pow(c, P)", "Add(z, W)")
    assert not fuses("Mul(c, c)", "Add(z, W)") and not fuses("Pow(c, P)", "Neg(z)")


@shows
def kernels_end_at_opset_21():
    for nodes in "y = RandomNormalLike(x)", "y = GlobalLpPool(x)":
        assert lacks(nodes, opset=22, x=HEADS) and not error(run, nodes, opset=21, x=HEADS)


@shows
def kernels_missing():
    assert lacks("y = Expand(X, s)", X=ramp(1, dtype=ml_dtypes.bfloat16), s=[2])
    assert lacks("y = Where(c, c, c)", c=[True])
    for nodes in ("y = Max(x, x)", "y = Clip(x, L, L)", "y = Relu(x)", "y = Trilu(x)"):
        assert lacks(nodes, x=ramp(2, 2, dtype=np.int16), L=np.int16(1)), nodes


@shows
def lrn_needs_odd_size_on_images():
    assert error(run, "y = LRN <size = 2> (x)", x=HEADS)
    assert error(run, "y = LRN <size = 3> (x)", x=ramp(1, 2, 2))


@shows
def output_padding_below_stride():
    nodes = "y = ConvTranspose <dilations = [2], output_padding = [1]> (x, x)"
    assert error(run, nodes, x=ramp(1, 1, 2))


@shows
def pool_pads_below_kernel():
    nodes = "y = MaxPool <kernel_shape = [2], dilations = [3], pads = [0, 2]> (x)"
    assert "smaller than kernel" in error(run, nodes, x=ramp(1, 1, 5))


@shows
def swish_kernel_missing():
    nodes, x = "y = Swish(x)", ramp(2)
    assert any(
        error(run, nodes, opset=n, x=x) or ops_that_run(nodes, opset=n, x=x) != ["Swish"] for n in (24, 25)
    )


# ---- What it decides where the specification is silent


@shows
def auto_pad_overrides_pads():
    nodes = 'y = MaxPool <kernel_shape = [3], auto_pad = "SAME_UPPER", pads = [0, 0]> (x)'
    assert run(nodes, x=ramp(1, 1, 5)).shape == (1, 1, 5) != inferred(nodes, x=ramp(1, 1, 5))


@shows
def empty_axes_squeeze_all():
    assert run("y = Squeeze(x, A)", x=ramp(1, 2), A=i64([])).shape == (2,)


@shows
def extremes_skip_nan():
    assert run("y = ReduceMax(x)", x=f32([1, np.nan, 2])) == 2
    assert run("y = Clip(x, n)", x=ramp(1), n=f32(np.nan)) == 1
    assert run('y = ScatterElements <reduction = "max"> (n, i, x)', x=ramp(1), i=[0], n=f32([np.nan])) == 1


@shows
def last_initializer_counts():
    model, feeds = build("y = Neg(W)", W=f32(1))
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.array(2, f32), "W"))
    assert execute(model, feeds) == -2


@shows
def loss_wraps_negative_class():
    assert run("y = NegativeLogLikelihoodLoss(x, t)", x=ramp(1, 3), t=[-1]) == -3


@shows
def mean_of_nothing_is_zero():
    assert run("y = ReduceMean(x)", x=f32([])) == 0


@shows
def nan_key_found_from_version_4():
    nodes = "y = ai.onnx.ml.LabelEncoder <keys_floats: floats = [nan], values_int64s = [7]> (x)"
    assert [run(nodes, ml=ml, x=f32([np.nan])).item() for ml in (2, 4)] == [-1, 7]


@shows
def old_dropout_mask_is_false():
    assert not run("d, y = Dropout(x)", opset=10, x=ramp(3)).any()


@shows
def reshape_leaves_zeros_out():
    found = run("y = Reshape <allowzero = 1> (x, shape)", x=ramp(0, 6), shape=np.int64([0, 2, -1]))
    assert found.shape == (0, 2, 3)


@shows
def resize_ties_are_approximate():
    nodes = 'y = Resize <coordinate_transformation_mode = "asymmetric"> (x, "", S)'
    assert run(nodes, x=ramp(2), S=f32([1.999999]))[1] == 1  # at 0.5000002, which is nearer to the 2


@shows
def resize_truncates_integers():
    nodes = 'y = Resize <mode = "linear"> (x, "", S)'
    assert run(nodes, x=np.uint8([[0, 1]]), S=f32([1, 2])).tolist() == [[0, 0, 0, 1]]


@shows
def shapes_are_folded():
    nodes, operands = "g = Gather(x, i) y = Shape(g)", {"x": ramp(2), "i": [5]}
    assert error(run, nodes, **operands) and optimized(nodes, **operands) == 1


# ---- What it takes beyond the specification


@shows
def declared_shapes_are_loose():
    assert run("y = Neg(x)", x=ramp(2), shapes={"x": []}).shape == (2,)
    assert run("y = Neg(x)", x=ramp(2, 3), shapes={"x": ["n", "n"]}).shape == (2, 3)


@shows
def early_layer_norm():
    assert run("y = LayerNormalization(x, x)", opset=13, x=ramp(2)).shape == (2,)


@shows
def einsum_broadcasts_letters():
    assert run('y = Einsum <equation = "i,i->i"> (a, b)', a=ramp(1), b=ramp(3)).shape == (3,)


@shows
def extractor_batches_a_row():
    assert run("y = ai.onnx.ml.ArrayFeatureExtractor(x, i)", ml=1, x=ramp(3), i=[0, 1]).shape == (1, 2)


@shows
def missing_opset_is_newest():
    assert run("y = ai.onnx.ml.Binarizer(x)", x=ramp(1)) == 1


@shows
def own_ops_grow_unversioned():
    schemas = onnxruntime.capi._pybind_state.get_all_operator_schema()
    (schema,) = (schema for schema in schemas if schema.name == "GroupQueryAttention")
    assert schema.since_version == 1 and "head_sink" in [operand.name for operand in schema.inputs]


@shows
def pool_takes_short_input():
    nodes = "y = MaxPool <kernel_shape = [3], strides = [2]> (x)"
    assert run(nodes, x=ramp(1, 1, 2), shapes={"x": [1, 1, "n"]}).shape == (1, 1, 1)


@shows
def ranks_are_loose():
    assert run("y = Unsqueeze(x, a)", x=ramp(2), a=0).shape == (1, 2)
    assert run("y = Range(a, b, a)", a=[1], b=[3]).tolist() == [1, 2]
    assert run('y = STFT(x, s, "", n)', x=ramp(1, 8), s=4, n=4, shapes={"x": None}).shape == (1, 2, 3, 2)


@shows
def retired_modes_run():
    nodes = 'y = Resize <coordinate_transformation_mode = "tf_half_pixel_for_nn"> (x, "", S)'
    assert run(nodes, opset=18, x=ramp(2), S=f32([2])).shape == (4,)


@pytest.mark.parametrize("name", sorted(FACTS.keys() | SHOWS.keys()))
def test_a_fact_holds(name):
    assert name in FACTS, "this is no longer a fact, so its test can go"
    assert name in SHOWS, "each fact needs a model that shows it"
    if PROCESSORS.get(name, PROCESSOR) != PROCESSOR:
        pytest.skip(f"shows only on {PROCESSORS[name]}")
    who, versions, _ = FACTS[name]
    installed = {"onnx": onnx, "onnxruntime": onnxruntime}[who].__version__
    if versions == "all" or installed in SpecifierSet(versions):
        SHOWS[name]()
    else:
        with pytest.raises(AssertionError):
            SHOWS[name]()
