"""Single ops that onnxruntime refuses or gets wrong, which are recorded in a form that it gets right."""

import itertools
import tomllib
from pathlib import Path

import numpy as np
import pytest
from support import op_types, run

import oxtrace
from oxtrace import op
from oxtrace._compute import engine


def traced(function, *inputs, opset=21, is_symbolic=False):
    with oxtrace.trace(opset=opset) as g:
        shapes = [[*x.shape[:-1], "n"] if is_symbolic else x.shape for x in inputs]
        g.output("y", function(*(g.input(f"x{i}", x.dtype, shapes[i]) for i, x in enumerate(inputs))))
    return g


def computed(function, *inputs, **options):
    return run(traced(function, *inputs, **options), **{f"x{i}": x for i, x in enumerate(inputs)})


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_bernoulli_draws_one_with_its_probability(dtype):
    p = np.repeat(np.array([[0], [0.1], [1]], dtype), 20_000, 1)
    draws = computed(lambda p: op.Bernoulli(p, seed=1.0, dtype=np.int32), p)
    assert draws.dtype == np.int32
    assert draws.mean(1).tolist() == [0, pytest.approx(0.1, abs=0.01), 1]
    assert computed(op.Bernoulli, p).dtype == dtype


def windows(x, width, stride, dilation, mode):
    """Of the last axis, by the specification, with NaN for the padding."""
    count, reach = -(-x.shape[-1] // stride), (width - 1) * dilation + 1
    total = max((count - 1) * stride + reach - x.shape[-1], 0)
    before = total // 2 if mode == "SAME_UPPER" else total - total // 2
    padded = np.pad(x.astype(float), [(0, 0), (0, 0), (before, total - before)], constant_values=np.nan)
    return padded[..., np.arange(count)[:, None] * stride + np.arange(width) * dilation]


WEIGHT = np.float32([[[1, 2, 3]]])
WINDOWED = {
    "Conv": (lambda x, **a: op.Conv(x, WEIGHT, **a), lambda w: np.nansum(w * WEIGHT[0], -1)),
    "ConvInteger": (
        lambda x, **a: op.ConvInteger((x + 20).byte(), WEIGHT.astype(np.uint8), np.uint8(20), **a),
        lambda w: np.nansum(w * WEIGHT[0], -1),
    ),
    "MaxPool": (lambda x, **a: op.MaxPool(x, kernel_shape=[3], **a), lambda w: np.nanmax(w, -1)),
    "AveragePool": (lambda x, **a: op.AveragePool(x, kernel_shape=[3], **a), lambda w: np.nanmean(w, -1)),
    "AveragePool with pads": (
        lambda x, **a: op.AveragePool(x, kernel_shape=[3], count_include_pad=1, **a),
        lambda w: np.nansum(w, -1) / 3,
    ),
    "LpPool": (lambda x, **a: op.LpPool(x, kernel_shape=[3], **a), lambda w: np.nansum(w * w, -1) ** 0.5),
}


@pytest.mark.parametrize("name", WINDOWED)
@pytest.mark.parametrize("mode", ["SAME_UPPER", "SAME_LOWER"])
@pytest.mark.parametrize("is_symbolic", [False, True])
def test_a_dilated_window_is_padded_as_specified(name, mode, is_symbolic):
    function, reduce = WINDOWED[name]
    for size, stride, dilation in itertools.product([7, 8], [1, 2, 6], [2, 3]):
        x = -np.random.default_rng(size).permutation(size).astype(np.float32).reshape(1, 1, size) - 1
        attributes = {"auto_pad": mode, "strides": [stride], "dilations": [dilation]}
        actual = computed(lambda x, a=attributes: function(x, **a), x, is_symbolic=is_symbolic)
        np.testing.assert_allclose(actual, reduce(windows(x, 3, stride, dilation, mode)), 1e-6)


def test_a_dilated_convolution_stays_one_node_where_its_pads_are_known():
    x = np.ones((1, 1, 7), np.float32)
    g = traced(lambda x: op.Conv(x, WEIGHT, auto_pad="SAME_UPPER", dilations=[2]), x, is_symbolic=True)
    assert op_types(g) == ["Conv"]
    assert str(g.outputs["y"].shape) == "(1, 1, n)"


@pytest.mark.parametrize("source", [10, 13])
@pytest.mark.parametrize("opset", [7, 10, 11])
def test_clip_with_min_above_max_gives_max(source, opset):
    result = computed(
        lambda x: oxtrace.opset("", source).Clip(x, min=3.0, max=1.0), np.float32([0, 2, 5]), opset=opset
    )
    assert result.tolist() == [1, 1, 1]


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_a_converted_clip_keeps_its_default_bound(dtype):
    x = np.array([-np.inf, 1, np.inf], dtype)
    result = computed(lambda x, low: oxtrace.opset("", 13).Clip(x, low), x, np.zeros((), dtype), opset=10)
    assert result.tolist() == [0, 1, np.finfo(dtype).max]


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("attributes", [{}, {"is_causal": 1}, {"softcap": 2.0}, {"scale": 0.3}])
def test_converted_attention_keeps_the_rows_that_the_lowest_float_masks(dtype, attributes):
    x = np.random.default_rng(0).standard_normal((1, 2, 4, 2)).astype(dtype)
    low, inf = np.finfo(dtype).min, np.inf
    mask = np.array([[low] * 4, [-inf] * 4, [low, -inf, low, -inf], [0, low, 0, 0]], dtype)

    def attend(x, mask):
        return oxtrace.opset("", 23).Attention(x, x, x, mask, **attributes)

    np.testing.assert_allclose(computed(attend, x, mask), computed(attend, x, mask, opset=23), atol=4e-3)


@pytest.mark.parametrize("pool", ["max_pool2d", "avg_pool2d"])
def test_a_pool_over_the_whole_input_checks_its_stride(pool):
    with pytest.raises(ValueError, match="stride"):
        traced(lambda x: getattr(oxtrace.nn.functional, pool)(x, 2, 0), np.ones((1, 1, 2, 2), np.float32))


@pytest.mark.onnxruntime
def test_the_reference_does_not_stand_in_where_it_differs():
    x = np.arange(30.0).reshape(1, 1, 30)  # onnxruntime has neither op for float64
    with pytest.raises(oxtrace.TraceError, match="unreliable for LpPool with ceil_mode"):
        op.LpPool(x, kernel_shape=[4], strides=[4], ceil_mode=1)
    with pytest.raises(oxtrace.TraceError, match=r"only onnx\.reference can compute it"):
        op.Resize(x, scales=[1, 1, 0.9], mode="linear")
    assert op.Resize(x, scales=[1, 1, 2], mode="linear").shape == (1, 1, 60)


@pytest.mark.onnxruntime
def test_an_onnxruntime_below_the_floor_is_refused(monkeypatch):
    extras = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]
    assert extras["run"] == ["onnxruntime>={}.{}".format(*engine.OLDEST_ONNXRUNTIME)]
    monkeypatch.setattr("onnxruntime.__version__", "1.31.1")
    with pytest.raises(ImportError, match=r"1\.31\.1 gets some results wrong"):
        traced(op.Neg, np.float32([1]))(np.float32([1]))
