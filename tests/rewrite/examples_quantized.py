from functools import partial

import ml_dtypes
import numpy as np
from rewriting import fires, normal, spares

import oxtrace
from oxtrace import op

RUNTIME = dict(target="onnxruntime", oddities=[])
IDS = [{"ids": np.array([[1, -1], [0, 2]])}, {"ids": np.zeros((0, 2), np.int64)}]


def quantized(compute, shape, dtype, block_size=None, ids=False):
    def build():
        with oxtrace.trace() as g:
            x = g.input("ids", "int64", ["n", 2]) if ids else g.input("x", "float32", ["b", "n", shape[0]])
            g.output("y", compute(x, g.parameter("w", normal(*shape))))
        return g.quantize(dtype, block_size=block_size)

    return build


def lookup(ids, w):
    return op.Gather(w, ids)


def tied(ids, w):
    return op.Gather(w, ids) @ w.T


fires("integer_product", quantized(op.MatMul, (40, 9), "int8"), tolerance=1e-6, target="onnxruntime")
spares(
    "integer_product",
    "(uint8[n, 4] x, float[n, 3] step) => (float[n, 3] y) "
    "{ p = MatMulInteger(x, w, zero) f = Cast<to=1>(p) s = Mul(f, scales) y = Mul(s, step) }",
    w=np.ones((4, 3), np.int8),
    zero=np.uint8(128),
    scales=normal(3),
    **RUNTIME,
)

# The runtime rounds the inputs to 8 bits.
for dtype in "int4", "int8":
    for shape in (64, 10), (45, 7):
        fires("blocked_product", quantized(op.MatMul, shape, dtype, 32), tolerance=0.02, **RUNTIME)
    for shape in (600, 64), (600, 40):
        fires(
            "blocked_product", quantized(tied, shape, dtype, 32, True), tolerance=0.02, feeds=IDS, **RUNTIME
        )
spares("blocked_product", quantized(op.MatMul, (48, 10), "int4", 24), tolerance=0.02, **RUNTIME)
spares(
    "blocked_product",
    "(float[n, 16] x) => (float[n, 16] y) "
    "{ f = DequantizeLinear<axis=1, block_size=16>(w, s) y = MatMul(x, f) }",
    opset=21,
    w=normal(16, 16).astype(ml_dtypes.int4),
    s=normal(16, 1),
    tolerance=1e-6,
    **RUNTIME,
)

for width in 64, 40:
    fires(
        "blocked_lookup",
        quantized(lookup, (9, width), "int4", ids=True),
        feeds=IDS,
        tolerance=1e-7,
        **RUNTIME,
    )
spares("blocked_lookup", quantized(lookup, (9, 33), "int4", ids=True), feeds=IDS, **RUNTIME)


def layers(compute):
    def build():
        # The runtime's rounding depends on the weights, so these do not depend on other examples.
        normal = partial(np.random.default_rng(0).standard_normal, dtype=np.float32)
        with oxtrace.trace() as g:
            x = g.input("x", "float32", ["b", "n", 64])
            # Uneven rows, so that the factors are not all 1.
            weights = (g.parameter(name, normal((64, 64)) * abs(normal((64, 1)))) for name in "uvw")
            g.output("y", compute(x, *weights))
        return g.quantize("int4")

    return build


def rms(x):
    return F.rms_norm(x, [64], SCALE)


def centred(x):
    return F.layer_norm(x, [64], SCALE, -SCALE)


F, SCALE, ROUNDED = (
    oxtrace.nn.functional,
    np.linspace(-2, 2, 64, dtype=np.float32),
    dict(tolerance=0.03, **RUNTIME),
)
fires("factors_into_norm", layers(lambda x, u, v, w: (h := rms(x)) @ u + h @ v + h), **ROUNDED)
fires("factors_into_norm", layers(lambda x, u, v, w: centred(x) @ u), **ROUNDED)
spares("factors_into_norm", layers(lambda x, u, v, w: (h := centred(x)) @ u + h), **ROUNDED)
fires(
    "factors_into_gated_product",
    layers(lambda x, u, v, w: (F.silu((h := rms(x)) @ u) * (h @ v)) @ w),
    **ROUNDED,
)
spares(
    "factors_into_gated_product",
    layers(lambda x, u, v, w: (F.silu((h := rms(x)) @ u) * (up := h @ v)) @ w + up),
    **ROUNDED,
)

fires(
    "bias_as_row", quantized(lambda x, w: op.Gelu(x @ w + SCALE), (40, 64), "int8"), tolerance=1e-6, **RUNTIME
)
spares(
    "bias_as_row",
    quantized(lambda x, w: op.Gelu(h := x @ w + SCALE) * h, (40, 64), "int8"),
    tolerance=1e-6,
    **RUNTIME,
)
