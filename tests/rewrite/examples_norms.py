"""Examples for the rules that fuse written-out norms and GELU."""

import numpy as np
from rewriting import fires, normal, spares

f32, f16 = np.float32, np.float16
NUMBERS = {"two": 2, "one": 1, "half": 0.5, "eps": 1e-5, "three": 3, "six": 6, "minus_half": -0.5}
NUMBERS |= {"root2": 2**0.5, "over_root2": 0.70711, "k": 0.7978845608, "c": 0.044715, "kc": 0.0356774}


def graph(body, dtype="float", shape="n, 4, 6", outputs="y"):
    return f"({dtype}[{shape}] x) => ({outputs}) {{ {body} }}"


def options(opset=23, dtype=f32, tolerance=1e-5, **more):
    numbers = {name: dtype(number) for name, number in NUMBERS.items()}
    weights = {"w": normal(6, dtype=dtype), "b": normal(6, dtype=dtype), "last": [-1]}
    return {"opset": opset, "tolerance": tolerance} | numbers | weights | more


def root_of(x, square="Pow({0}, two)", axes="last"):
    return f"s = {square.format(x)}  v = ReduceMean(s, {axes})  p = Add(v, eps)  r = Sqrt(p)"


RMS = root_of("x")
CENTRED = "mean = ReduceMean(x, last)  d = Sub(x, mean)  " + root_of("d", "Mul({0}, {0})")
for body in [
    f"{RMS}  y = Div(x, r)",
    f"{RMS}  i = Reciprocal(r)  h = Mul(x, i)  y = Mul(w, h)",
    f"{RMS}  i = Pow(p, minus_half)  h = Mul(i, x)  g = Add(w, one)  y = Mul(h, g)",
    f"{RMS}  h = Mul(w, x)  y = Div(h, r)",
    "s = Mul(x, x)  t = ReduceSum(s, last)  v = Div(t, six)  p = Add(eps, v)  r = Sqrt(p)  y = Div(x, r)",
]:
    fires("written_norm", graph(body), "RMSNormalization", **options())
fires("written_norm", graph(f"{root_of('x', axes='both')}  y = Div(x, r)"), **options(both=[2, -2]))
LAYER_NORM = f"{CENTRED}  h = Div(d, r)  g = Mul(h, w)  y = Add(g, b)"
fires("bias_into_norm", graph(LAYER_NORM), "LayerNormalization", **options(18))
fires("scale_into_norm", graph(LAYER_NORM), "LayerNormalization", **options(18, w=normal(1, 1, 6)))
fires("written_norm", graph(LAYER_NORM, "float16"), "LayerNormalization", **options(18, f16, 1e-2))
spares("scale_into_norm", graph(LAYER_NORM), **options(18, w=normal(4, 1)))
spares("scale_into_norm", graph(LAYER_NORM, outputs="y, h"), **options(18))
spares("bias_into_norm", graph(LAYER_NORM), **options(18, b=normal(4, 6)))
spares("written_norm", graph(f"{RMS}  y = Div(x, r)"), **options(21))
spares("written_norm", graph(f"{RMS}  y = Div(x, r)"), **options(last=[1]))
spares("written_norm", graph(f"{RMS}  y = Div(x, r)"), **options(eps=abs(normal(6))))
spares("written_norm", graph(f"{RMS}  y = Div(x, r)", shape="4, n"), **options())
spares("written_norm", graph(f"{RMS}  y = Div(x, r)", "double"), **options(dtype=np.float64))
spares("written_norm", graph("s = Mul(x, x)  t = ReduceSum(s, last)  v = Div(t, three)  p = Add(eps, v)"
       "  r = Sqrt(p)  y = Div(x, r)"), **options())  # fmt: skip
# A mean over another axis leaves an RMS norm.
fires(
    "written_norm",
    graph(f"mean = ReduceMean(x, middle)  d = Sub(x, mean)  {root_of('d')}  y = Div(d, r)"),
    "ReduceMean Sub RMSNormalization",
    **options(middle=[1]),
)
WIDENED = f"a = Cast<to=1>(x)  {root_of('a')}  h = Div(a, r)  g = Cast<to=10>(h)  y = Mul(w, g)"
fires(
    "casts_into_norm",
    graph(WIDENED, "float16"),
    "RMSNormalization",
    **options(tolerance=2e-3, w=normal(6, dtype=f16)),
)

ERF = "u = Div(x, root2)  t = Erf(u)  gate = Add(t, one)"
TANH = "q = Pow(x, three)  s = Mul(c, q)  p = Add(x, s)  u = Mul(p, k)  t = Tanh(u)  gate = Add(one, t)"
for body in [
    f"{ERF}  a = Mul(x, gate)  y = Mul(a, half)",
    f"{ERF}  a = Mul(x, gate)  y = Div(a, two)",
    f"{ERF}  a = Mul(half, gate)  y = Mul(x, a)",
    "u = Mul(x, over_root2)  t = Erf(u)  a = Mul(t, half)  gate = Add(half, a)  y = Mul(gate, x)",
    f"{TANH}  a = Mul(x, half)  y = Mul(a, gate)",
    "a = Mul(x, k)  q = Mul(c, x)  r = Mul(q, x)  s = Add(one, r)  u = Mul(a, s)  t = Tanh(u)"
    "  gate = Add(t, one)  h = Mul(x, half)  y = Mul(h, gate)",
    "q = Mul(x, x)  r = Mul(q, kc)  s = Add(r, k)  u = Mul(x, s)  t = Tanh(u)  gate = Add(t, one)"
    "  h = Mul(gate, half)  y = Mul(x, h)",
]:
    fires("written_gelu", graph(body), "Gelu", **options(20))
CLIPPED = TANH.replace("t = Tanh(u)", "h = Tanh(u)  low = Neg(one)  t = Clip(h, low, one)")
fires("written_gelu", graph(f"{CLIPPED}  a = Mul(x, half)  y = Mul(a, gate)"), "Gelu", **options(20))
GELU = f"{ERF}  a = Mul(x, gate)  y = Mul(a, half)"
fires("written_gelu", graph(GELU, "float16"), "Gelu", **options(20, f16, 2e-3))
fires("written_gelu", graph("z = Mul(x, three)  " + GELU.replace("(x", "(z")), "Mul Gelu", **options(20))
spares("written_gelu", graph(GELU), **options(19))
spares("written_gelu", graph(GELU), **options(20, root2=f32(1.41)))
spares("written_gelu", graph(GELU), **options(20, half=f32(0.25)))
spares("written_gelu", graph(GELU), **options(20, half=np.full((1, 1, 1, 1), 0.5, f32)))
spares("written_gelu", graph(f"{TANH}  a = Mul(x, half)  y = Mul(a, gate)"), **options(20, c=f32(0.04)))
spares("written_gelu", graph(f"{ERF}  z = Neg(x)  a = Mul(z, gate)  y = Mul(a, half)"), **options(20))
