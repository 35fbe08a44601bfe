"""Examples for the folding of constants. They are too large for inference to follow their elements."""

import numpy as np
from rewriting import fires, normal, spares
from support import PROCESSOR

f32, i64 = np.float32, np.int64
W = normal(4, 5, 15)
ODD = np.resize(f32([np.nan, np.inf, -np.inf, -0.0, 0.0, 1.5, -2.5, 1e-40]), (20, 15))
WHOLE = (W * 50).astype(i64)


def of(body, outputs="y"):
    return f"(float[1] x) => ({outputs}) {{ {body} }}"


fires("reshaped_constant", of("y = Reshape(w, s)"), "Identity", w=normal(100, 300), s=[0, 2, -1])
fires("transposed_weight", of("y = Transpose<perm=[2, 0, 1]>(w)"), "Identity", w=normal(17, 31, 40))
fires("transposed_weight", of("y = Transpose(w)"), "Identity", w=WHOLE.astype(np.int8))
spares("transposed_weight", of("y = Transpose(w) z = Softmax(w)", "y, z"), w=normal(100, 300))

for body, operands in [
    ("Concat<axis=-2>(w, v, w)", {"v": normal(4, 2, 15)}),
    ("ConstantOfShape<value=float[1] {-0.0}>(s)", {"s": [5, 7]}),
    ("ConstantOfShape(s)", {"s": [5, 7]}),
    ("Expand(w, s)", {"s": [2, 1, 1, 1]}),
    ("Gather<axis=1>(w, i)", {"i": [[0, -1], [3, 3]]}),
    ("GatherElements<axis=1>(w, i)", {"i": WHOLE[:3, :2] % 10 - 5}),
    ("Pad(w, p, c)", {"p": [1, 0, -2, 0, 2, 1], "c": f32(7)}),
    ("ScatterND(w, i, v)", {"i": [[0, 1], [-1, 2]], "v": normal(2, 15)}),
    ("Slice(w, a, b, c, d)", {"a": [99, 1], "b": [-99, 4], "c": [-1, 0], "d": [-2, 1]}),
    ("Tile(w, r)", {"r": [2, 1, 3]}),
    ("Trilu<upper=0>(w, k)", {"k": 2}),
    ("Where(c, w, v)", {"c": WHOLE[0] > 0, "v": f32(3)}),
]:
    fires("moved_constants", of(f"y = {body}"), "Identity", w=W, **operands)
fires("moved_constants", of("y, z = Split<axis=2, num_outputs=2>(w)", "y, z"), "Identity Identity", w=W)
spares("moved_constants", of("y = Expand(w, s)"), "Expand", w=W, s=[20, 1, 1, 1])
spares("moved_constants", of("y = ConstantOfShape(s)"), "ConstantOfShape", s=[100, 100])

for name in [
    "Abs",
    "Ceil",
    "Floor",
    "IsNaN",
    "Neg",
    "Round",
    "Sqrt",
    "Cast<to=9>",
    "Cast<to=11>",
]:
    fires("computed_constants", of(f"y = {name}(w)"), "Identity", w=ODD[:, :7])
# On Arm the runtime refines an estimate, and so misses the nearest float by one.
fires(
    "computed_constants",
    of("y = Reciprocal(w)"),
    "Identity",
    w=W,
    tolerance=2e-7 if PROCESSOR == "Arm" else 0,
)
for name in [
    "Add",
    "Sub",
    "Mul",
    "Div",
    "Equal",
    "Less",
    "LessOrEqual",
    "Greater",
    "GreaterOrEqual",
    "Max",
    "Min",
]:
    fires("computed_constants", of(f"y = {name}(w, v)"), "Identity", w=W, v=W[0, 0])
    fires(
        "computed_constants", of(f"y = {name}(w, v)"), "Identity", w=WHOLE, v=WHOLE[0, 0] * 4 + 1
    )  # never 0 or -1
for name in ["Add", "Mul", "Equal", "LessOrEqual"]:
    fires("computed_constants", of(f"y = {name}(w, v)"), "Identity", w=ODD, v=ODD[1])
for name in ["And", "Or", "Xor"]:
    fires("computed_constants", of(f"n = Not(w) y = {name}(n, v)"), "Identity", w=W > 0, v=W[0] > 0.5)
for body in [
    "Cos(w)",
    "Sin(w)",
    "Erf(w)",
    "Exp(w)",
    "Log(p)",
    "Pow(p, w)",
    "Sigmoid(w)",
    "Tanh(w)",
    "MatMul(w, v)",
]:
    fires("computed_constants", of(f"y = {body}"), "Identity", w=W, p=abs(W), v=normal(15, 3), tolerance=1e-6)
for name in ["L2", "Max", "Mean", "Min", "Prod", "Sum"]:
    fires("computed_constants", of(f"y = Reduce{name}(w, a)"), "Identity", w=W, a=[-1, 0], tolerance=1e-5)
for body in [
    "Mod(i, c)",
    "Cast<to=3>(i)",
    "Cast<to=10>(w)",
    "Cast<to=6>(w)",
    "Relu(w)",
    "Clip(i, , c)",
    "Range(c, e, c)",
]:
    fires("computed_constants", of(f"y = {body}"), "Identity", w=W * 9, i=WHOLE * 3, c=-7, e=-3000)
for body in ["Max(w, v)", "Relu(w)", "Cast<to=6>(w)", "ReduceMax(w)"]:
    spares("computed_constants", of(f"y = {body}"), w=ODD, v=f32(0))
spares("computed_constants", of("y = Cast<to=1>(w)"), "Cast", w=normal(100, 100, dtype=np.float16))
spares("computed_constants", of("y = Range(a, b, c)"), a=f32(0), b=f32(9), c=f32(0.1))
# Buckets of relative positions: the last bit of the logarithm decides.
spares(
    "computed_constants",
    of("a = Log(w) b = Div(a, c) y = Cast<to=7>(b)"),
    w=f32(range(1, 99)),
    c=f32(np.log(2)),
)
