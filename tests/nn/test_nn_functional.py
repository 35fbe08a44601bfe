"""What the table of `test_nn_layers.py` cannot say: helpers of our own, the nodes chosen, and refusals."""

import collections
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import checked, op_types, run, session
from test_nn_layers import OURS, THEIRS

import oxtrace
import oxtrace.nn.functional as F
from oxtrace import TraceError, nn, op
from oxtrace._tree import leaves

QUICK = settings(max_examples=150, derandomize=True, deadline=None, database=None)


def noise(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def traced(function, *arrays, opset=21, free=()):
    """`free` lists the axes that are symbolic in each input."""
    with oxtrace.trace(opset=opset) as g:
        shapes = [[None if axis in free else size for axis, size in enumerate(x.shape)] for x in arrays]
        inputs = [g.input(f"x{i}", arrays[i].dtype, shape) for i, shape in enumerate(shapes)]
        for i, result in enumerate(leaves(function(*inputs))):
            g.output(f"y{i}", result)
    return g


def agrees(source, *arrays, tolerance=1e-4, **options):
    expected = eval(source, THEIRS)(*map(torch.tensor, arrays))
    g = traced(eval(source, OURS), *arrays, **options)
    result = run(g, **dict(zip(g.inputs, arrays, strict=True)))
    np.testing.assert_allclose(result, expected.numpy(), rtol=tolerance, atol=tolerance, strict=True)
    return g


@QUICK
@given(st.data(), st.booleans())
def test_pooling_with_any_window(data, is_symbolic):
    kernel, stride, dilation = (data.draw(st.integers(1, 4)) for _ in range(3))
    pad, length = data.draw(st.integers(0, kernel // 2)), data.draw(st.integers(dilation * kernel, 20))
    options = data.draw(st.sampled_from([f"max_pool1d(x, *a, {dilation}, True)", "avg_pool1d(x, *a, True)"]))
    source = f"lambda x, a=({kernel}, {stride}, {pad}): F.{options}"
    g = agrees(source, noise(1, 2, length), free=[2] * is_symbolic)
    assert not [a for node in g.to_proto().graph.node for a in node.attribute if a.name == "ceil_mode"]


@QUICK
@given(st.data(), st.sampled_from(["nearest", "nearest-exact", "linear", "area"]), st.booleans())
def test_resizing_to_any_size(data, mode, is_symbolic):
    length = data.draw(st.integers(10, 120))
    factors = st.integers(11, 400).map(lambda percent: f"scale_factor={percent / 100}")
    target = data.draw(st.integers(1, 150).map(str) | factors)
    agrees(
        f"lambda x: F.interpolate(x, {target}, mode='{mode}')", noise(1, 1, length), free=[2] * is_symbolic
    )


@pytest.mark.parametrize("free", [[], [2], [2, 3]])
@pytest.mark.parametrize("factors", [(1.02, 1.02), (1.0, 1.1), (1.125, 1.0), (1.5, 1.5), (1.65, 1.02)])
@pytest.mark.parametrize("size", [(4, 7), (1, 1), (1, 4), (30, 60)])
def test_bicubic_resamples_an_image_that_keeps_its_size(size, factors, free):
    source = f"lambda x: F.interpolate(x, scale_factor={factors}, mode='bicubic')"
    agrees(source, noise(1, 2, *size), free=free)


@pytest.mark.skipif(
    torch.backends.cpu.get_cpu_capability() == "DEFAULT", reason="torch may not fuse its multiply-add"
)
@pytest.mark.parametrize("free", [[], [2, 3]])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
@pytest.mark.parametrize("height", [[], [2], [140]])
def test_nearest_breaks_ties_as_torch_does(height, mode, dtype, free):
    for length, count in [(2, 109), (2, 41), (2, 82), (14, 46), (26, 22), (6, 123)]:
        x = noise(1, 1, *height, length, dtype=dtype)
        for target in ([*height, count], f"scale_factor={[*[1.0] * len(height), count / length]}"):
            agrees(f"lambda x: F.interpolate(x, {target}, mode='{mode}')", x, free=free)


@QUICK
@given(st.data(), st.booleans())
def test_same_pads_are_onnxruntimes_auto_pads(data, lower):
    kernel, stride, length = (data.draw(st.integers(1, most)) for most in (5, 4, 12))
    x, w = noise(1, 1, length), noise(1, 1, kernel)

    def both(x):
        before, after = F.same_pads(x.shape[2:], kernel, stride, lower=lower)
        own = op.Conv(op.Pad(x, F.onnx_pads((before, after), 3)), w, strides=[stride])
        return own, op.Conv(x, w, strides=[stride], auto_pad="SAME_LOWER" if lower else "SAME_UPPER")

    own, automatic = run(traced(both, x, free=[2]), x0=x)
    assert own.shape == automatic.shape
    if kernel >= stride:  # otherwise onnxruntime crops, where the specification does not pad
        np.testing.assert_allclose(own, automatic, atol=1e-5)


def test_pad_helpers():
    assert F.same_pads([8, 8], (3, 4), dilation=(2, 1)) == [2, 1, 2, 2]
    assert F.onnx_pads((1, 2, 3, 4), 3) == [0, 3, 1, 0, 4, 2]


# onnxruntime's Attention raises on a symbolic length that turns out to be 0.
@pytest.mark.parametrize(("opset", "free"), [(13, (2,)), (18, ()), (18, (2,)), (21, (2,)), (23, ())])
@pytest.mark.parametrize(("queries", "keys"), [(2, 0), (0, 3), (0, 0)])
@pytest.mark.parametrize(
    "options", ["", "is_causal=True", "attn_mask=torch.ones(q.shape[2], k.shape[2]) > 0"]
)
def test_attention_over_nothing(opset, free, queries, keys, options):
    source = f"lambda q, k: F.scaled_dot_product_attention(q, k, k, enable_gqa=True, {options})"
    agrees(source, noise(1, 4, queries, 8), noise(1, 2, keys, 8), opset=opset, free=free)


@pytest.mark.parametrize("opset", [13, 21, 23])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float16, 1e-2), (np.float64, 1e-6)])
@pytest.mark.parametrize(
    "expression",
    [
        "F.linear(x, x[0, 0], x[0, 0, :, 0])",
        "F.linear(x[0, 0], x[0, 0])",
        "F.layer_norm(x * 300, [8], x[0, 0, 0])",
        "F.rms_norm(x * 300, [8], x[0, 0, 0])",
        "F.normalize(x * 300, dim=-1)",
        "F.batch_norm(x, x[0, :, 0, 0], x[0, :, 0, 0].exp())",
        "F.group_norm(x, 2)",
        "F.batch_norm(x.half() * 300, x[0, :, 0, 0].float(), x[0, :, 0, 0].float().exp() * 1e5)",
        "F.layer_norm(x.half(), [8], x[0, 0, 0].float(), x[0, 0, 1].float())",
        "F.scaled_dot_product_attention(x, x, x, is_causal=True)",
        "F.scaled_dot_product_attention(x, x, x, x[..., :3] > 0)",
        "F.scaled_dot_product_attention(x, x, x, x[..., :3])",
        "F.pad(x, (1, 1), value=0.1)",
        "F.max_pool2d(x, 2)",
        "F.softmax(x, -1)",
        *(f"F.{name}(x)" for name in ["relu", "silu", "gelu", "celu", "relu6", "hardshrink", "leaky_relu"]),
    ],
)
def test_other_float_types(expression, dtype, tolerance, opset):
    if dtype == np.float64 and "half" in expression:
        pytest.skip("the case is about float16")
    agrees(f"lambda x: {expression}", noise(2, 4, 3, 8, dtype=dtype), tolerance=tolerance, opset=opset)


@pytest.mark.parametrize("opset", [13, 21, 23])
@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize("pairs", [4, 2])
@pytest.mark.parametrize("form", ["shared", "batched", "table"])
def test_rotary_embedding_multiplies_complex_numbers(opset, interleaved, pairs, form):
    x, ids = noise(2, 3, 5, 8), np.array([[4, 0, 6, 1, 1], [2, 3, 4, 5, 6]])
    angles = noise(*{"shared": [5], "batched": [2, 5], "table": [7]}[form], pairs)
    turns = np.exp(1j * (angles[ids] if form == "table" else angles))[..., None, :, :]
    first, second = (np.s_[0 : 2 * pairs : 2], np.s_[1 : 2 * pairs : 2])
    if not interleaved:
        first, second = np.s_[:pairs], np.s_[pairs : 2 * pairs]
    expected, turned = x.copy(), (x[..., first] + 1j * x[..., second]) * turns
    expected[..., first], expected[..., second] = turned.real, turned.imag
    positions = ids if form == "table" else None
    g = traced(
        lambda x: F.rotary_embedding(x, np.cos(angles), np.sin(angles), positions, interleaved),
        x,
        opset=opset,
        free=[0, 2],
    )
    np.testing.assert_allclose(run(g, x0=x), expected, atol=1e-5)
    assert ("RotaryEmbedding" in op_types(g)) == (opset == 23)


@pytest.mark.parametrize(
    ("function", "node", "since", "fused_by_onnxruntime"),
    [
        (F.gelu, "Gelu", 20, "Gelu"),
        (lambda x: F.gelu(x, "tanh"), "Gelu", 20, "FastGelu"),
        (
            lambda x: F.layer_norm(x, [8], noise(8), noise(8) + 1),
            "LayerNormalization",
            17,
            "LayerNormalization",
        ),
        (lambda x: F.rms_norm(x, [8], noise(8)), "RMSNormalization", 23, "SimplifiedLayerNormalization"),
        (lambda x: F.scaled_dot_product_attention(x, x, x), "Attention", 23, "FusedMatMul"),
    ],
)
def test_the_fused_op_is_used_or_onnxruntime_fuses(function, node, since, fused_by_onnxruntime, tmp_path):
    x = noise(2, 2, 3, 8)
    assert op_types(traced(function, x, opset=since)) == [node]
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "optimized.onnx")
    before = checked(traced(lambda x: -function(-x), x, opset=since - 1))
    onnxruntime.InferenceSession(before.SerializeToString(), options, providers=["CPUExecutionProvider"])
    assert fused_by_onnxruntime in [
        node.op_type for node in onnx.load(tmp_path / "optimized.onnx").graph.node
    ]


def test_layers_share_the_nodes_of_a_mask():
    def counts(layers):
        def stack(x, mask):
            for _ in range(layers):
                x = F.scaled_dot_product_attention(x, x, x, mask)
                x = F.scaled_dot_product_attention(x, x, x, is_causal=True)
            return x

        with oxtrace.trace() as g:
            g.output(
                "y", stack(g.input("x", np.float32, ["b", 2, "l", 8]), g.input("mask", bool, ["l", "l"]))
            )
        return collections.Counter(op_types(g))

    assert set(counts(3) - counts(1)) == {"Transpose", "Mul", "MatMul", "Add", "Softmax", "Where"}


def test_a_one_way_lstm_has_plain_initializers():
    lstm = nn.LSTM(3, 4, bias=False)
    g = traced(lambda x: lstm(x)[0], noise(5, 2, 3))
    reference = torch.nn.LSTM(3, 4, bias=False).requires_grad_(False)
    g.load_state_dict(reference.state_dict())
    assert op_types(g) == ["LSTM", "Squeeze"]
    result = session(g).run(None, {"x0": noise(5, 2, 3)})[0]
    np.testing.assert_allclose(result, reference(torch.tensor(noise(5, 2, 3)))[0], atol=1e-5)


@pytest.mark.parametrize(
    "expression",
    [
        "nn.Linear(7, 2)(x)",
        "nn.Linear(8, 2).half()(x)",
        "nn.Conv2d(3, 2, 1)(x)",
        "nn.Conv2d(4, 2, 3, 2, 'same')(x)",
        "nn.Conv2d(4, 2, 9)(x)",
        "nn.Conv1d(4, 2, 1)(x)",
        "nn.Conv2d(4, 2, 1, padding_mode='mirror')",
        "nn.Conv2d(4, 3, 1, groups=2)",
        "nn.ConvTranspose2d(4, 2, 3, 2, output_padding=2)(x)",
        "nn.BatchNorm2d(3)(x)",
        "nn.BatchNorm1d(4)(x)",
        "nn.LayerNorm(3)(x)",
        "nn.LayerNorm(1)(x)",
        "nn.GroupNorm(3, 3)(x)",
        "nn.PReLU(3)(x)",
        "nn.MultiheadAttention(8, 3)",
        "nn.MultiheadAttention(8, 2)(x[0], x[0], x[0], is_causal=True)",
        "nn.MultiheadAttention(8, 2)(x[0], x[0], x[0], attn_mask=x[0, 0])",
        "nn.LSTM(8, 4)(x[0], (x[0], x[0]))",
        "nn.LSTM(7, 4)(x[0])",
        "F.max_pool2d(x, 2, padding=2)",
        "F.max_pool2d(x, (2, 2, 2))",
        "F.max_pool2d(x, 9)",
        "F.pad(x, (1, 2, 3))",
        "F.pad(x, (8, 0, 0, 0), 'reflect')",
        "F.pad(x, (1, 1, 1, 1), 'reflect', 2.0)",
        "F.interpolate(x)",
        "F.interpolate(x, 4, mode='linear')",
        "F.interpolate(x, 4, align_corners=True)",
        "F.interpolate(x, scale_factor=0.01)",
        "F.gelu(x, approximate='fast')",
        "F.glu(x, 2)",
        "F.pixel_shuffle(x, 3)",
        "F.one_hot(x)",
        "F.embedding(x, x[0, 0])",
        "F.dropout(x, 2)",
        "F.scaled_dot_product_attention(x, x[:, :2], x[:, :2])",
        "F.scaled_dot_product_attention(x, x[:, :3], x[:, :3], enable_gqa=True)",
        "F.scaled_dot_product_attention(x, x, x, x[..., :3].long())",
        "F.scaled_dot_product_attention(x, x, x, x[..., :2] > 0)",
    ],
)
@pytest.mark.parametrize("opset", [13, 23])
def test_what_torch_refuses_is_refused(expression, opset):
    x = noise(2, 4, 3, 8)
    with pytest.raises((RuntimeError, ValueError, AssertionError, NotImplementedError)):
        eval(f"lambda x: {expression}", THEIRS)(torch.tensor(x))
    with pytest.raises(TraceError):
        traced(eval(f"lambda x: {expression}", OURS), x, opset=opset)


@pytest.mark.parametrize(
    "expression",
    [
        "nn.LSTM(8, 4, proj_size=2)",
        "nn.Embedding(3, 3, max_norm=1)(x.long())",
        "nn.AdaptiveMaxPool2d(2, return_indices=True)(x)",
        "F.batch_norm(x, x[0, :, 0, 0], x[0, :, 0, 0], training=True)",
        "F.rrelu(x, training=True)",
    ],
)
def test_what_cannot_be_honoured_is_refused(expression):
    with pytest.raises(TraceError):
        traced(eval(f"lambda x: {expression}", OURS), noise(2, 4, 3, 8))


@pytest.mark.unsanitized
def test_a_spoiled_argument_is_refused_or_gives_a_valid_model():
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}  # each thread takes address space
    command = [sys.executable, Path(__file__).parents[1] / "support" / "nn_misuse.py", "0.1"]
    printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, env=environment).stdout
    *faults, counts = printed.splitlines()
    assert not faults
    assert min(json.loads(counts)[outcome] for outcome in ("valid", "refused")) > 1000


@pytest.mark.parametrize(
    ("expression", "complaint"),
    [
        ("F.max_pool2d(x, 2.5)", "max_pool2d: `kernel_size` must be an int or one for each dim, not 2.5"),
        ("F.linear(x, None)", "linear: `weight` must be a tensor, not None"),
        ("F.interpolate(x, 2**63)", "interpolate: `size` is too large"),
        ("nn.Linear('8', 2)", "Linear: `in_features` must be an int, not '8'"),
        ("nn.LSTM(8, 2, 10**9)", "from 1 to 4096"),
        ("nn.Transformer(8, 2, 10**9)", "from 0 to 4096"),
    ],
)
def test_an_error_names_the_argument(expression, complaint):
    with pytest.raises(TraceError, match=re.escape(complaint)):
        traced(eval(f"lambda x: {expression}", OURS), noise(2, 4, 3, 8))


@pytest.mark.parametrize(
    "expression",
    [
        "nn.Unfold(__import__('collections').UserList([2, 3]))(x)",
        "nn.InstanceNorm2d(8 / 2)(x)",
        "nn.GroupNorm(2, 8 / 2, affine=False)(x)",
        "nn.ConstantPad2d(1, None)(x)",
        "F.normalize(x, None)",
        "x + nn.MultiheadAttention(8, 2, dropout=None).head_dim",
    ],
)
def test_odd_arguments_that_torch_takes(expression):
    agrees(f"lambda x: {expression}", noise(2, 4, 3, 8))


@pytest.mark.parametrize("name", ["pixel_shuffle", "pixel_unshuffle", "channel_shuffle"])
def test_a_shuffle_that_moves_nothing_is_still_a_copy(name):
    agrees(f"lambda x: F.{name}(x, 1).add_(1) + x", noise(2, 4, 3))


def test_narrow_numpy_integers_do_not_overflow():
    assert nn.LSTM(1, np.int8(100)).weight_hh_l0.shape == (400, 100)


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_an_image_of_bytes_is_rounded(mode):
    x = np.random.default_rng(0).integers(50, 200, (1, 3, 9, 11), np.uint8)
    result = run(traced(lambda x: F.interpolate(x, (14, 20), mode=mode), x), x0=x)
    expected = torch.nn.functional.interpolate(torch.tensor(x), (14, 20), mode=mode).numpy()
    differences = result.astype(int) - expected
    assert result.dtype == np.uint8 and abs(differences).max() <= 1 and abs(differences.mean()) < 0.1


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_max_pooling_of_integers_may_cover_the_whole_input(dtype):
    x = np.random.default_rng(0).integers(0, 100, (2, 3, 4, 4)).astype(dtype)
    with oxtrace.trace() as g:
        g.output("y", oxtrace.nn.functional.max_pool2d(g.input("x", dtype, x.shape), 4))
    expected = torch.nn.functional.max_pool2d(torch.from_numpy(x), 4).numpy()
    np.testing.assert_array_equal(g(x), expected, strict=True)
