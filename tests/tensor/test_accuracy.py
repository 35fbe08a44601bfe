"""Tails, tiny arguments, special values and whole ranges of integers, as plain onnxruntime computes them."""

import math

import numpy as np
import pytest
import torch
from support import checked, session

import oxtrace

POINTWISE = """
    sqrt rsqrt exp exp2 expm1 log log2 log10 log1p erf erfc sigmoid logit asin acos atan sinh cosh tanh asinh
    acosh atanh frac reciprocal
"""
ACTIVATIONS = "relu6 leaky_relu elu selu celu mish softplus softsign logsigmoid softshrink"
UNARY = [
    *(f"x.{name}()" for name in POINTWISE.split()),
    *(f"F.{name}(x)" for name in ACTIVATIONS.split()),
    *("x.sigmoid().log()", "x ** -0.5", "x // 2", "F.celu(x, -2.0)", "F.elu(x, 0.3)", "F.softplus(x, 2, 5)"),
    "T.stack([x, T.zeros_like(x)], -1).clamp(-1e4, 1e4).softmax(-1)",
]
BINARY = ["x.hypot(y)", "x.atan2(y)", "x.logaddexp(y)", "x.xlogy(y)", "x.lerp(y, 1.0)", "x.lerp(y, 0.25)"]


def results(source, inputs, is_wrapped=False, opset=21):
    """What torch gives, and what the model gives with the optimizer on and off."""

    def call(module, *tensors):
        return eval(
            source, {"T": module, "F": module.nn.functional, **dict(zip("xyz", tensors, strict=False))}
        )

    with oxtrace.trace(opset=opset) as g:
        values = [g.input(f"x{i}", x.dtype, x.shape) for i, x in enumerate(inputs)]
        wrapped = oxtrace.torch.wrap(lambda *tensors: call(torch, *tensors))
        g.output("out", wrapped(*values) if is_wrapped else call(oxtrace, *values))
    both = session(checked(g)).run_both({f"x{i}": x for i, x in enumerate(inputs)})
    return call(torch, *map(torch.tensor, inputs)).numpy(), [result for (result,) in both]


def assert_accurate(source, *inputs, **options):
    expected, both = results(source, inputs, **options)
    for actual in both:
        if expected.dtype.kind != "f":
            np.testing.assert_array_equal(actual, expected, source, strict=True)
            continue
        limits = np.finfo(expected.dtype)
        relative = {2: 4e-3, 4: 1e-5, 8: 1e-12}[expected.itemsize]
        np.testing.assert_allclose(actual, expected, relative, limits.tiny * 8, err_msg=source, strict=True)


def signed(sizes, dtype):
    return np.r_[sizes, np.negative(sizes), math.nan].astype(dtype)


@pytest.mark.parametrize("source", UNARY)
def test_a_function_is_accurate_relative_to_its_result(source):
    for dtype in (np.float32, np.float64):
        limits = np.finfo(dtype)
        whole = np.geomspace(float(limits.tiny) * 16, float(limits.max) / 4, 200)
        x = signed(np.r_[0, 1, 1 - limits.eps, whole, np.geomspace(1e-3, 80, 300), math.inf], dtype)
        assert_accurate(source, x)
        assert_accurate(source, x, is_wrapped=True)


@pytest.mark.parametrize("source", BINARY)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_function_of_two_is_accurate_relative_to_its_result(source, dtype):
    limits = np.finfo(dtype)
    sizes = signed([0, limits.tiny * 16, 1e-3, 1, 20.5, limits.max / 4, math.inf], dtype)
    assert_accurate(source, *(grid.ravel() for grid in np.meshgrid(sizes, sizes)))


@pytest.mark.parametrize(("source", "least"), [("x.sigmoid()", 0), ("x.tanh()", -1), ("x.erf()", -1)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_bounded_function_keeps_to_its_range(source, least, dtype):
    _, both = results(source, [np.r_[-800, np.linspace(-20, 40, 60_001)].astype(dtype)])
    assert [(y.min(), y.max()) for y in both] == [(least, 1)] * 2


@pytest.mark.parametrize("source", ["F.softplus(x)", "F.logsigmoid(x)", "F.mish(x)", "x.logsumexp(-1)"])
def test_float16_has_no_overflow_on_the_way(source):
    for opset in range(17, 24):
        assert_accurate(source, np.float16([[-200, 1], [100, 3000]]), opset=opset)


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int32", "int64"])
@pytest.mark.parametrize(
    "source",
    ["x ** y", "2 ** y", "3 ** y", "x ** T.arange(0, 90, 9)[:, None]", "x[:, None] ** y", "x.pow_(y)"],
)
def test_integer_powers_wrap_around(source, dtype):
    x = np.array([2, 2, 2, 3, -3, 7, 0, 0, 1, -1, -1, 5, 100, 3]).astype(dtype)
    y = np.array([62, 63, 64, 39, 41, 127, 0, 9, -3, -3, -4, -1, 11, 2**62 + 1]).astype(dtype)
    assert_accurate(source, x, y, opset=13)
    assert_accurate(source, x, y, is_wrapped=True)


@pytest.mark.parametrize(
    "source",
    [
        *("x.clamp(min=0)", "x.clamp(-(2**33), 2**61)", "x.minimum(y)", "x.amax()", "x.sign()", "x.argmin()"),
        *("x.sort()[0]", "x // y", "x // -1", "x % y", "x @ y", "x.sum()", "T.arange(x[1], x[1] + 3)"),
    ],
)
def test_large_integers_are_exact(source):
    x = np.array([3_000_000_000, 2**60 + 1, -(2**31) - 1, -(2**63), 2**32])
    assert_accurate(source, x, np.array([7, -1, 2**40 + 1, -1, -3]))


@pytest.mark.parametrize("opset", [13, 21, 23])
@pytest.mark.parametrize("is_wrapped", [False, True])
@pytest.mark.parametrize("options", ["", "is_causal=True", "T.full((2, 2), -65504.0, dtype=T.half)"])
def test_float16_attention_has_float32_scores(opset, is_wrapped, options):
    x = np.full([1, 1, 2, 64], 100, np.float16)
    source = f"F.scaled_dot_product_attention(x, x, x, {options})"
    assert_accurate(source, x, opset=opset, is_wrapped=is_wrapped)


def test_any_nonzero_byte_of_a_bool_is_true():
    mask = np.uint8([255, 0, 255]).view(bool)
    with oxtrace.trace() as g:
        x = g.input("x", bool, [3], example=mask)
        count = g.output("count", x.sum() + 10 * (~x).sum() + 100 * oxtrace.tensor(mask).sum())
    assert g(mask) == g(torch.from_numpy(mask)) == count.numpy() == 212
    assert oxtrace.sum(mask) == 2
    assert oxtrace.op.Not(mask).tolist() == [False, True, False]


@pytest.mark.parametrize(
    "source",
    ["T.selu(x)", "T.celu(x, 2)", "T.ops.aten.elu(x, 0.5, 2, 3)", "T.ops.aten.glu(T.stack([x, x], -1))"],
)
def test_an_aten_activation_is_accurate_relative_to_its_result(source):
    assert_accurate(source, signed(np.geomspace(1e-30, 80, 200), np.float32), is_wrapped=True)


def test_the_gradient_of_a_sigmoid_is_finite():
    with oxtrace.trace() as g:
        g.output("y", g.input("x", np.float32, [5]).sigmoid())
    x = torch.tensor([-1e9, -100, -3, 0, 100], requires_grad=True)
    ours, theirs = (torch.autograd.grad(f(x).sum(), x) for f in (oxtrace.torch.to_module(g), torch.sigmoid))
    torch.testing.assert_close(ours, theirs)


@pytest.mark.filterwarnings("ignore:.*nested")
@pytest.mark.parametrize("options", [{}, {"norm_first": True}, {"nhead": 1}, {"activation": "gelu"}])
@pytest.mark.parametrize("has_norm", [False, True])
@pytest.mark.parametrize("is_wrapped", [False, True])
def test_an_encoder_gives_padded_positions_as_torch_does_in_inference(options, has_norm, is_wrapped):
    def encoder(nn):
        layer = nn.TransformerEncoderLayer(8, **{"nhead": 2} | options, dim_feedforward=8, batch_first=True)
        return nn.TransformerEncoder(layer, 2, nn.LayerNorm(8) if has_norm else None)

    torch.manual_seed(0)
    reference, port, x = encoder(torch.nn).eval(), encoder(oxtrace.nn), torch.randn(2, 3, 8)
    for parameter in reference.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    port.load_state_dict(reference.state_dict())
    with oxtrace.trace() as g:
        inputs = g.input("x", np.float32, ["b", "n", 8]), None, g.input("padding", bool, ["b", "n"])
        g.output("y", (oxtrace.torch.wrap(reference) if is_wrapped else port)(*inputs))
    for padding in torch.tensor([[[0, 0, 0], [0, 1, 1]], [[0, 0, 1], [1, 0, 0]]]).bool():
        with torch.no_grad():
            expected = reference(x, None, padding)
        (actual,) = session(g).run(None, {"x": x.numpy(), "padding": padding.numpy()})
        np.testing.assert_allclose(actual, expected, atol=1e-4)
        assert oxtrace.torch.compare(port, reference, x, None, padding).ok
