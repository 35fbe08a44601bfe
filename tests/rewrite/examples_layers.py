"""Examples for the rules that fold batch norms, scales and pads into layers."""

import numpy as np
from rewriting import fires, normal, spares

f32 = np.float32
ROUNDS = {"tolerance": 1e-5}
NORM = {"s": normal(6), "t": normal(6), "mean": normal(6), "var": abs(normal(6))}
BN = "y = BatchNormalization<epsilon=0.01>(a, s, t, mean, var)"


def image(body, outputs="y"):
    return f"(float[n, 4, 5, 6] x) => ({outputs}) {{ {body} }}"


def rows(body, shape="n, 4"):
    return f"(float[{shape}] x) => (y) {{ {body} }}"


CONV = {"w": normal(6, 4, 3, 3), "b": normal(6)}
LINEAR = {"w": normal(4, 6), "b": normal(6)}
for layer, left, weights in [
    ("Conv(x, w)", "Conv", CONV),
    ("Conv(x, w, b)", "Conv", CONV),
    ("Conv<group=2>(x, w)", "Conv", {"w": normal(6, 2, 1, 1)}),
    ("ConvTranspose<group=2>(x, w, b)", "ConvTranspose", CONV | {"w": normal(4, 3, 2, 2)}),
    ("ConvTranspose<group=2>(x, w)", "ConvTranspose", {"w": normal(4, 3, 1, 1)}),
]:
    fires("batch_norm_into_layer", image(f"a = {layer} {BN}"), left, **weights, **NORM, **ROUNDS)
for layer, weights in [
    ("a = Gemm<alpha=2.0>(x, w, b)", LINEAR),
    ("a = Gemm<transB=1>(x, w)", {"w": normal(6, 4)}),
    ("a = MatMul(x, w)", LINEAR),
    ("p = MatMul(x, w) a = Add(b, p)", LINEAR),
]:
    fires("batch_norm_into_layer", rows(f"{layer} {BN}"), "Gemm", **weights, **NORM, **ROUNDS)
spares("batch_norm_into_layer", image(f"a = Conv(x, w) {BN}", "y, a"), **CONV, **NORM)
spares("batch_norm_into_layer", rows(f"a = MatMul(x, w) {BN}", "n, 6, 4"), **LINEAR, **NORM)
spares("batch_norm_into_layer", rows(f"a = Gemm<beta=2.0>(x, w, b) {BN}"), **LINEAR, **NORM)
spares("batch_norm_into_layer", image(f"a = Conv(x, w) {BN}"), **CONV, **NORM | {"var": -NORM["var"]})
TRAINING = "y, m, v = BatchNormalization<training_mode=1>(a, s, t, mean, var)"
spares("batch_norm_into_layer", image(f"a = Conv(x, w) {TRAINING}"), **CONV, **NORM)

for name in ("Mul", "Div", "Add", "Sub"):
    fires(
        "arithmetic_into_layer",
        image(f"a = Conv(x, w, b) y = {name}(a, c)"),
        "Conv",
        c=abs(normal(6, 1, 1)),
        **CONV,
        **ROUNDS,
    )
fires(
    "arithmetic_into_layer",
    rows(f"{BN.replace('y =', 'z =').replace('(a', '(x')} y = Mul(z, var)", "n, 6"),
    "BatchNormalization",
    **NORM,
    **ROUNDS,
)
fires(
    "arithmetic_into_layer",
    rows("p = MatMul(x, w) a = Add(p, b) r = Reshape(a, s) t = Transpose(r) y = Mul(t, c)", "n, 3, 4"),
    "MatMul Add Reshape Transpose",
    **{"s": [0, 0, 2, 3], "c": f32(0.3)},
    **LINEAR,
    **ROUNDS,
)
# Times a negative number, a sum of 0 is -0.0. That may be lost only where it cannot show.
SIGNED = {"c": f32([1, -1, 2, -2, 3, -3]), "w": normal(4, 6), "v": normal(6, 2), "b": normal(6)}
ZEROS = [{"x": np.zeros((2, 4), f32)}]
for example, body in [
    (spares, "y = Identity(s)"),
    (spares, "r = Reciprocal(s) y = MatMul(r, v)"),
    (spares, "y = Add(s, s)"),
    (fires, "r = Tanh(s) y = MatMul(r, v)"),
    (fires, "r = Tanh(s) y = Add(r, b)"),
]:
    example("arithmetic_into_layer", rows(f"a = MatMul(x, w) s = Mul(a, c) {body}"), feeds=ZEROS, **SIGNED)
for body, c in [
    ("Mul(a, c)", normal(4)),
    ("Div(c, a)", f32(2)),
    ("Mul(a, c)", f32(-2)),
    ("Mul(a, c)", f32(1e30)),
]:
    spares("arithmetic_into_layer", image(f"a = Conv(x, w) y = {body}"), c=c, **CONV)
spares("arithmetic_into_layer", rows("a = MatMul(x, w) y = Mul(a, c)"), w=normal(4, 1), c=normal(6))

for body, left in [
    ("a = Div(x, c) y = Conv<pads=[1, 1, 1, 1]>(a, w, b)", "Conv"),
    ("a = Mul(c, x) y = MatMul(a, v)", "MatMul"),
]:
    fires("scale_before_layer", image(body), left, c=f32(255), v=normal(6, 2), **CONV, **ROUNDS)
spares("scale_before_layer", image("a = Div(c, x) y = Conv(a, w)"), c=f32(2), **CONV)
spares("scale_before_layer", image("a = Mul(x, c) y = Conv(a, w)"), c=normal(6), **CONV)

fires("bias_into_gemm", rows("p = MatMul(x, w) y = Add(p, b)"), "Gemm", **LINEAR, **ROUNDS)
spares("bias_into_gemm", rows("p = MatMul(x, w) y = Add(p, b)", "n, 2, 4"), **LINEAR)

PADS = {"p": [0, 0, 1, 0, 0, 0, 2, 1]}
POOL = "kernel_shape=[3, 3], strides=[2, 1]"
fires(
    "pad_into_window",
    image("a = Pad(x, p) y = Conv<pads=[1, 1, 0, 0]>(a, w)"),
    "Conv",
    **PADS,
    **CONV,
    **ROUNDS,
)
fires(
    "pad_into_window", image("a = Pad(x, p, , i) y = Conv(a, w)"), "Conv", p=[1, 2], i=[-1], **CONV, **ROUNDS
)
fires(
    "pad_into_window",
    image(f"a = Pad<pads={PADS['p']}>(x) y = Conv(a, w)"),
    "Conv",
    opset=9,
    **CONV,
    **ROUNDS,
)
fires("pad_into_window", image(f"a = Pad(x, p) y = AveragePool<{POOL}>(a)"), "AveragePool", **PADS, **ROUNDS)
fires("pad_into_window", image(f"a = Pad(x, p, c) y = MaxPool<{POOL}>(a)"), "MaxPool", c=f32(-np.inf), **PADS)
for body in [
    f"a = Pad(x, p) y = MaxPool<{POOL}>(a)",
    f"a = Pad(x, p) y = AveragePool<{POOL}, pads=[1, 1, 0, 0]>(a)",
    f"a = Pad(x, p) y = AveragePool<{POOL}, ceil_mode=1>(a)",
    'a = Pad<mode="edge">(x, p) y = Conv(a, w)',
    "a = Pad(x, p, c) y = Conv(a, w)",
    'a = Pad(x, p) y = Conv<auto_pad="SAME_UPPER">(a, w)',
    "a = Pad(x, crop) y = Conv(a, w)",
]:
    spares("pad_into_window", image(body), c=f32(1), crop=[0, 0, -1, 0, 0, 0, 0, 0], **PADS, **CONV)
