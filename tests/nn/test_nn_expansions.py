"""A function of `nn.functional` and the newer op that it stands for become the same nodes."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from support import checked, op_types, run

import oxtrace
import oxtrace.nn.functional as F

NEW = oxtrace.opset("", 24)
RANDOM = np.random.default_rng(0)
WEIGHT, BIAS = RANDOM.normal(size=(2, 8)).astype(np.float32)
COS, SIN = RANDOM.normal(size=(2, 2, 3, 4)).astype(np.float32)
X = RANDOM.normal(size=(2, 4, 3, 8)).astype(np.float32)
ATTEND = F.scaled_dot_product_attention

# The function, the op, an opset that lacks the op, and the nodes left after onnxruntime's optimizer.
CASES = {
    "gelu": (F.gelu, NEW.Gelu, 19, 1),
    "tanh gelu": (lambda x: F.gelu(x, "tanh"), lambda x: NEW.Gelu(x, approximate="tanh"), 19, 1),
    "silu": (F.silu, NEW.Swish, 21, 1),
    "mish": (F.mish, NEW.Mish, 17, 3),
    "hardswish": (F.hardswish, NEW.HardSwish, 13, 2),
    "layer norm": (
        lambda x: F.layer_norm(x, [8], WEIGHT, BIAS),
        lambda x: NEW.LayerNormalization(x, WEIGHT, BIAS),
        16,
        1,
    ),
    "layer norm without bias": (
        lambda x: F.layer_norm(x, [8], WEIGHT),
        lambda x: NEW.LayerNormalization(x, WEIGHT),
        16,
        1,
    ),
    "rms norm": (
        lambda x: F.rms_norm(x, [8], WEIGHT, 1e-5),
        lambda x: NEW.RMSNormalization(x, WEIGHT),
        21,
        1,
    ),
    "group norm": (
        lambda x: F.group_norm(x, 2, WEIGHT[:4], BIAS[:4]),
        lambda x: NEW.GroupNormalization(x, WEIGHT[:4], BIAS[:4], num_groups=2),
        17,
        5,
    ),
    "rotary": (lambda x: F.rotary_embedding(x, COS, SIN), lambda x: NEW.RotaryEmbedding(x, COS, SIN), 21, 5),
    "interleaved rotary": (
        lambda x: F.rotary_embedding(x, COS, SIN, interleaved=True),
        lambda x: NEW.RotaryEmbedding(x, COS, SIN, interleaved=1),
        21,
        4,
    ),
    "attention": (lambda x: ATTEND(x, x, x), lambda x: NEW.Attention(x, x, x), 21, 3),
    "causal attention": (
        lambda x: ATTEND(x, x, x, is_causal=True),
        lambda x: NEW.Attention(x, x, x, is_causal=1),
        21,
        4,
    ),
    "masked attention": (
        lambda x: ATTEND(x, x, x, x[..., :3] > 0),
        lambda x: NEW.Attention(x, x, x, x[..., :3] > 0),
        21,
        11,
    ),
    "grouped attention": (
        lambda x: ATTEND(x, x[:, :2], x[:, :2], enable_gqa=True),
        lambda x: NEW.Attention(x, x[:, :2], x[:, :2]),
        21,
        7,
    ),
}


def traced(function, opset):
    with oxtrace.trace(opset=opset) as g:
        g.output("y", -function(-g.input("x", np.float32, X.shape)))  # no fusion takes in a model's edge
    return g


@pytest.mark.parametrize("name", CASES)
def test_both_routes_give_the_nodes_that_fuse(name, tmp_path):
    function, node, opset, fused_count = CASES[name]
    converted = traced(node, opset)
    assert op_types(converted) == op_types(traced(function, opset))
    np.testing.assert_allclose(run(converted, x=X), run(traced(node, 24), x=X), atol=1e-5)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "optimized.onnx")
    onnxruntime.InferenceSession(checked(converted).SerializeToString(), options)
    assert len(onnx.load(tmp_path / "optimized.onnx").graph.node) - 2 == fused_count


@pytest.mark.parametrize("shape", [X.shape, ("batch", 4, "seq", 8)])
def test_a_norm_that_multiplies_by_rsqrt_fuses(shape, tmp_path):
    weight = torch.nn.Parameter(torch.tensor(WEIGHT))

    def norm(x):
        x = -x
        return -(weight * (x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)))

    with oxtrace.trace() as g:
        g.output("y", oxtrace.torch.wrap(norm)(g.input("x", np.float32, shape)))
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "optimized.onnx")
    (y,) = onnxruntime.InferenceSession(g.to_bytes(), options).run(None, {"x": X})
    np.testing.assert_allclose(y, norm(torch.tensor(X)).detach(), atol=1e-5)
    fused = [node.op_type for node in onnx.load(tmp_path / "optimized.onnx").graph.node]
    assert fused == ["Neg", "SimplifiedLayerNormalization", "Neg"]


@pytest.mark.parametrize("name", ["LayerNormalization", "RMSNormalization"])
@pytest.mark.parametrize("axis", [-1, 2])
@pytest.mark.parametrize("shape", [(), (1,), (8,), (3, 1), (3, 8), (4, 1, 8), (2, 4, 3, 8)])
def test_a_fused_norm_still_broadcasts_its_scale(name, axis, shape):
    scale = RANDOM.normal(size=shape).astype(np.float32)

    def norm(x):
        return getattr(NEW, name)(x, scale, axis=axis)

    np.testing.assert_allclose(run(traced(norm, 16), x=X), run(traced(norm, 24), x=X), atol=1e-5)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("scale_dtype", ["float16", "float32", "float64"])
def test_a_fused_rms_norm_keeps_both_dtypes(dtype, scale_dtype):
    x, scale = (X * 300).astype(dtype), WEIGHT.astype(scale_dtype)
    g = traced(lambda x: NEW.RMSNormalization((x * 300).to(np.dtype(dtype)), scale), 21)
    expected = x / np.sqrt(np.mean(np.square(x, dtype=np.float64), -1, keepdims=True)) * scale
    np.testing.assert_allclose(run(g, x=X), expected.astype(scale_dtype), atol=1e-2, strict=True)


@pytest.mark.parametrize("function", [F.cosine_similarity, oxtrace.cosine_similarity])
@pytest.mark.parametrize("dtypes", [("float16", "float32"), ("float32", "float64"), ("int64", "float32")])
def test_cosine_similarity_promotes_as_torch_does(function, dtypes):
    a, b = (X[0] * 9).astype(dtypes[0]), X[1].astype(dtypes[1])
    expected = torch.cosine_similarity(torch.tensor(a), torch.tensor(b)).numpy()
    tolerance = 1e-3 if "float16" in dtypes else 1e-6  # torch takes each norm before it promotes
    np.testing.assert_allclose(function(a, b), expected, atol=tolerance, strict=True)


ACTIVATIONS = "silu", "mish", "hardswish", "hardsigmoid", "softplus", "logsigmoid"
IN_FLOAT64 = {
    **{name: lambda F, x, name=name: getattr(F, name)(x * 40) for name in ACTIVATIONS},
    "gelu": lambda F, x: F.gelu(x),
    "erf": lambda F, x: (x * 3).erf(),
    # The variance is near epsilon, so that each digit of that counts.
    "layer norm": lambda F, x: F.layer_norm(x / 300, [8]),
    "rms norm": lambda F, x: F.rms_norm(x / 300, [8], eps=1e-5),
    "group norm": lambda F, x: F.group_norm(x / 300, 2),
    "instance norm": lambda F, x: F.instance_norm(x / 300, weight=x[0, :, 0, 0], bias=x[0, :, 0, 1]),
    "batch norm": lambda F, x: F.batch_norm(x, x[0, :, 0, 0], x[0, :, 0, 1].square() / 1e5),
}


@pytest.mark.parametrize("opset", [13, 23])
@pytest.mark.parametrize("name", IN_FLOAT64)
def test_a_formula_keeps_the_precision_of_float64(name, opset):
    x = X.astype(np.float64)
    with oxtrace.trace(opset=opset) as g:
        g.output("y", IN_FLOAT64[name](F, g.input("x", x.dtype, x.shape)))
    expected = IN_FLOAT64[name](torch.nn.functional, torch.from_numpy(x))
    np.testing.assert_allclose(run(g, x=x), expected, rtol=1e-12)
