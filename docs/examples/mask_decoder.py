"""Config-dependent blocks from factories: each block keeps its own body and its own weights.

The first residual block narrows 256 channels to 128, so it needs a 1x1 convolution on its shortcut. The
second comes from the same factory and does not. That choice is plain Python, made while tracing.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import onnxruntime
from numpy.typing import NDArray

import oxtrace
from oxtrace import Graph, Tensor, op

Array = NDArray[np.float32]
Weights = dict[str, Array]
Block = Callable[[Tensor], Tensor]

WIDTHS = {"block1": (256, 128), "block2": (128, 128)}


def make_conv(g: Graph, weights: Weights, name: str) -> Block:
    weight, bias = (g.parameter(key, weights[key]) for key in (f"{name}.weight", f"{name}.bias"))
    return lambda x: op.Conv(x, weight, bias, pads=[weight.shape[-1] // 2] * 4)


def make_residual_block(g: Graph, weights: Weights, name: str, in_width: int, out_width: int) -> Block:
    conv1, conv2 = make_conv(g, weights, f"{name}.conv1"), make_conv(g, weights, f"{name}.conv2")
    downsample = make_conv(g, weights, f"{name}.downsample") if in_width != out_width else None

    def block(x: Tensor) -> Tensor:
        with oxtrace.scope(name):
            residual = conv2(op.Relu(conv1(op.Relu(x))))
            return op.Add(downsample(x) if downsample else x, residual)

    return block


def build(weights: Weights) -> Graph:
    with oxtrace.trace("mask_decoder") as g:
        x = g.input("features", np.float32, ["batch", 256, "height", "width"])
        for name, widths in WIDTHS.items():
            x = make_residual_block(g, weights, name, *widths)(x)
        g.output("mask_features", x)
    return g


def random_weights(rng: np.random.Generator) -> Weights:
    weights = {}
    for block, (in_width, out_width) in WIDTHS.items():
        layers = {"conv1": (in_width, 3), "conv2": (out_width, 3)}
        if in_width != out_width:
            layers["downsample"] = (in_width, 1)
        for layer, (width, size) in layers.items():
            weight = rng.standard_normal((out_width, width, size, size), np.float32)
            weights[f"{block}.{layer}.weight"] = weight / (size * width**0.5)
            weights[f"{block}.{layer}.bias"] = rng.standard_normal(out_width, np.float32)
    return weights


def in_numpy(weights: Weights, x: Array) -> Array:
    """The same network, to check the model against."""

    def conv(x: Array, name: str) -> Array:
        weight, bias = weights[f"{name}.weight"], weights[f"{name}.bias"]
        padded = np.pad(x, [(0, 0)] * 2 + [(weight.shape[-1] // 2,) * 2] * 2)
        windows = np.lib.stride_tricks.sliding_window_view(padded, weight.shape[2:], (2, 3))
        return np.einsum("nchwij,ocij->nohw", windows, weight, optimize=True) + bias[:, None, None]

    for name in WIDTHS:
        shortcut = conv(x, f"{name}.downsample") if f"{name}.downsample.weight" in weights else x
        x = shortcut + conv(np.maximum(conv(np.maximum(x, 0), f"{name}.conv1"), 0), f"{name}.conv2")
    return x


def main() -> None:
    rng = np.random.default_rng(0)
    weights = random_weights(rng)
    g = build(weights)
    for name, tensor in (g.inputs | g.outputs).items():
        print(f"{name}: {tensor.dtype} {tensor.shape}")

    features = rng.standard_normal((2, 256, 12, 16), np.float32)
    (result,) = onnxruntime.InferenceSession(g.to_bytes()).run(None, {"features": features})
    expected = in_numpy(weights, features)
    np.testing.assert_allclose(result, expected, atol=1e-4)
    print(f"onnxruntime gives {result.shape}, within {np.abs(result - expected).max():.1e} of NumPy")


if __name__ == "__main__":
    main()
