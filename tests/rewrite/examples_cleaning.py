"""Examples for the rules that remove and merge nodes."""

import numpy as np
from rewriting import fires, normal, spares

f32, i64 = np.float32, np.int64


def on(types, body):
    """A graph that reads `y` in a last node, so that no output needs an Identity."""
    return f"({types}) => (out) {{ {body} out = Concat<axis=0>(y, y) }}"


X, X3, X4 = "float[n, 3] x", "float[n, m, 6] x", "float[n, 2, m, 3] x"

# ---- No-ops

fires("identity", on(X, "y = Identity(x)"), "Concat")
fires("one_operand", on(X, "a = Concat<axis=1>(x) y = Max(a)"), "Concat")
fires("one_part", on(X, "y = Split<num_outputs=1>(x)"), "Concat")
spares("one_part", on(X, "y, z = Split<axis=1>(x, parts)"), parts=[1, 2])
fires("idle_dropout", on(X, "y = Dropout(x, p, off)"), "Concat", p=f32(0.5), off=False)
fires("idle_dropout", on(X, "y = Dropout<ratio=0.5>(x)"), "Concat", opset=10)
spares("idle_dropout", on(X, "y = Dropout(x, p, train)"), p=f32(0), train=True)
for body, c in [("Mul(c, x)", 1), ("Div(x, c)", 1), ("Pow(x, c)", 1), ("Sub(x, c)", 0), ("Add(x, c)", -0.0)]:
    fires("neutral_operand", on(X, f"y = {body}"), "Concat", c=f32(c))
fires("neutral_operand", on(X, "y = Mul(x, c)"), "Concat", c=np.ones(3, f32))
fires("neutral_operand", on("int64[n] x", "y = Add(c, x)"), "Concat", c=0)
fires("neutral_operand", on("bool[n] x", "y = And(c, x)"), "Concat", c=True)
for body, c in [
    ("Add(x, c)", 0),
    ("Sub(x, c)", -0.0),
    ("Div(c, x)", 1),
    ("Mul(x, c)", 0),
    ("Mul(x, c)", [[[1]]]),
]:
    spares("neutral_operand", on(X, f"y = {body}"), c=f32(c))
spares("neutral_operand", on("float[n] x", "y = Mul(x, c)"), c=np.ones(2, f32))
fires(
    "no_padding_or_repeat", on(X, "a = Pad(x, none) y = Tile(a, once)"), "Concat", none=[0] * 4, once=[1, 1]
)
spares("no_padding_or_repeat", on(X, "y = Pad(x, shift)"), shift=[0, 1, 0, -1])
fires("undone", on(X, "a = Neg(x) y = Neg(a)"), "Concat")
fires("done_twice", on(X, "a = Relu(x) b = Relu(a) c = Floor(b) y = Ceil(c)"), "Relu Floor Concat")
fires(
    "item_of_sequence",
    on(X, "a = Neg(x) s = SequenceConstruct(x, a) y = SequenceAt(s, i)"),
    "Neg Concat",
    i=-1,
)

STATE = "s = Shape<start=1, end=2>(x) t = Concat<axis=0>(two, s, two) z = ConstantOfShape{}(t) "
STATE += "h = Slice(z, first, one) a, y = GRU<hidden_size=2>(x, w, r, , , h)"
GRU = {"two": [2], "first": [0], "one": [1], "w": normal(1, 6, 3), "r": normal(1, 6, 2)}
STEPS = [{"x": normal(4, 5, 3)}]
fires("zero_state", on("float[4, n, 3] x", STATE.format("")), "GRU Concat", feeds=STEPS, **GRU)
spares("zero_state", on("float[4, n, 3] x", STATE.format("<value=float[1] {1}>")), feeds=STEPS, **GRU)

# ---- Sizes

SIZES = {"zero": 0, "one": 1, "first": [0], "rest": [-1]}
N = "s = Shape(x) g = Gather(s, zero) n = Unsqueeze(g, first) "
M = "h = Gather(s, one) m = Unsqueeze(h, first) "
fires(
    "known_numbers",
    on(X, "s = Shape(x) g = Gather(s, one) c = Cast<to=1>(g) y = Mul(x, c)"),
    "Mul Concat",
    **SIZES,
)
spares("known_numbers", on(X, "c = Relu(z) y = Mul(x, c)"), "Relu Mul Concat", z=f32(-0.0))
fires("known_sizes", on(X, f"{N} r = Relu(x) t = Shape<end=1>(r) y = Add(n, t)"), "Shape Mul Concat", **SIZES)
fires(
    "known_sizes",
    f"({X3}) => (y) {{ {N} {M} y = Concat<axis=0>(n, m, six) }}",
    "Shape",
    six=[6],
    opset=13,
    **SIZES,
)
spares(
    "known_numbers",
    on("float[n] x, float[n] z", "s = Shape(x) t = Shape(z) y = Equal(s, t)"),
    feeds=[{"x": normal(2), "z": normal(size)} for size in (2, 3)],
)
spares(
    "known_sizes",
    on(X, "s = Size(x) a = Cast<to=6>(s) b = Mul(a, big) y = Cast<to=7>(b)"),
    big=np.int32([2**30]),
)
fires(
    "one_size_of_shape",
    on(
        "float[1, 1, n] x",
        "p = MaxPool<kernel_shape=[2], strides=[2]>(x) s = Shape(p) "
        "g = Gather(s, two) y = Unsqueeze(g, first)",
    ),
    "MaxPool Shape Concat",
    two=2,
    first=[0],
)

# A size that inference only takes for granted: a 0 copies a size.
spares(
    "known_numbers",
    on(
        "float[n, m] x",
        f"{N} {M} t = Concat<axis=0>(m, rest) r = Reshape(x, t) a = Shape<end=1>(r) y = Equal(a, m)",
    ),
    **SIZES,
)

# ---- Reshapes

fires("same_shape", on(X, "s = Shape(x) a = Reshape(x, s) b = Expand(a, s) y = Flatten(b)"), "Concat")
fires("two_reshapes", on(X, "a = Unsqueeze(x, first) y = Unsqueeze(a, rest)"), "Unsqueeze Concat", **SIZES)
fires("two_reshapes", on(X, "a = Unsqueeze<axes=[1]>(x) y = Squeeze<axes=[1]>(a)"), "Concat", opset=9)
fires(
    "two_reshapes", on(X3, "a = Reshape(x, s) y = Reshape(a, t)"), "Reshape Concat", s=[0, 0, 2, 3], t=[-1, 3]
)
fires("two_reshapes", on(X3, "a = Reshape(x, s) y = Reshape(a, t)"), "Reshape Concat", s=[-1, 6], t=[0, 2, 3])
spares(  # beside a 0, what a -1 gives depends on the input's shape
    "two_reshapes",
    on(f"{X}, int64[2] t", "a = Flatten<axis=0>(x) y = Reshape<allowzero=1>(a, t)"),
    feeds=[{"x": normal(2, 3), "t": i64([3, 2])}, {"x": normal(0, 3), "t": i64([0, -1])}],
)
for width in (2, 6):
    JOINED = f"{N} a = Reshape(x, rows) t = Concat<axis=0>(n, tail) y = Reshape<allowzero=1>(a, t)"
    spares("two_reshapes", on(X3, JOINED), rows=[-1, 6], tail=[-1, width], **SIZES)
spares("two_reshapes", on("float[n, m, k] x", "a = Flatten<axis=2>(x) y = Unsqueeze(a, first)"), **SIZES)
for allowed in (0, 1):
    RESHAPE = f"y = Reshape<allowzero={allowed}>(x, t)"
    fires(
        "computed_target",
        on(X3, f"{N} {M} t = Concat<axis=0>(n, m, c) {RESHAPE}"),
        "Reshape Concat",
        c=[2, 3],
        **SIZES,
    )
    (spares if allowed else fires)(
        "computed_target", on(X3, f"{N} t = Concat<axis=0>(n, rest) {RESHAPE}"), **SIZES
    )
    fires(
        "computed_target", on(X3, f"{N} {M} p = Mul(n, m) t = Concat<axis=0>(p, c) {RESHAPE}"), c=[6], **SIZES
    )
    # [0, -1] would fail on an empty batch.
    spares(
        "computed_target", on(X3, f"{N} {M} p = Mul(m, c) t = Concat<axis=0>(n, p) {RESHAPE}"), c=[6], **SIZES
    )
    spares("computed_target", on(X3, f"{N} {M} t = Concat<axis=0>(m, n, c) {RESHAPE}"), c=[6], **SIZES)
fires(
    "computed_expansion",
    on("float[n, 1] x", f"{N} t = Concat<axis=0>(n, c) y = Expand(x, t)"),
    "Expand Concat",
    c=[4],
    **SIZES,
)
fires(
    "expansion_before_broadcast",
    on(f"{X}, float[3] z", "s = Shape(x) e = Expand(z, s) y = Sub(e, x)"),
    "Sub Concat",
)
spares("expansion_before_broadcast", on(f"{X}, float[3] z", "s = Shape(x) e = Expand(z, s) y = Sub(e, z)"))
fires("decided_choice", on(X, "y = Where(no, c, x)"), "Concat", no=False, c=f32(1), oddities=[np.nan, np.inf])
spares("decided_choice", on(X, "y = Where(yes, c, x)"), yes=True, c=f32(1))
fires("whole_slice", on(X, f"{N} y = Slice(x, first, n, first)"), "Concat", **SIZES)
spares("whole_slice", on(X, "y = Slice(x, rest, far, rest, rest)"), far=[-9], **SIZES)
fires(
    "flattened_product",
    on(
        X3,
        f"{N} {M} r = Reshape(x, rows) p = Gemm(r, w, b) t = Concat<axis=0>(n, m, c) "
        "y = Reshape<allowzero=1>(p, t)",
    ),
    "MatMul Add Concat",
    tolerance=1e-6,
    **{"rows": [-1, 6], "w": normal(6, 4), "b": normal(4), "c": [4]},
    **SIZES,
)
FLIPPED = "s = Shape(x) a = Shape<start=2>(x) b = Concat<axis=0>(rest, a) f = Reshape(x, b) "
FLIPPED += "t = Transpose<perm=[0, 2, 1]>(f)"
fires(
    "flattened_transpose",
    on(X4, f"{FLIPPED} u = Gather(s, i) y = Reshape(t, u)"),
    "Transpose Concat",
    i=[0, 1, 3, 2],
    **SIZES,
)
spares("flattened_transpose", on(X4, f"{FLIPPED} y = Reshape(t, s)"), **SIZES)

# ---- Transposes, slices and concatenations

fires("axes_in_order", on(X, "a = Transpose(x) y = Transpose<perm=[1, 0]>(a)"), "Concat")
fires(
    "two_transposes",
    on(X3, "a = Transpose<perm=[1, 2, 0]>(x) y = Transpose<perm=[0, 2, 1]>(a)"),
    "Transpose Concat",
)
fires("transposes_around_elementwise", on(X, "a = Transpose(x) b = Neg(a) y = Transpose(b)"), "Neg Concat")
fires(
    "transposes_around_elementwise",
    on(X, "a = Transpose(x) b = Mul(c, a) y = Transpose(b)"),
    "Mul Concat",
    c=f32([3]),
)
spares(
    "transposes_around_elementwise", on(X, "a = Transpose(x) b = Mul(a, c) y = Transpose(b)"), c=normal(3, 1)
)
fires(
    "transpose_into_gemm", on(X, "a = Transpose(x) y = Gemm<transB=1>(a, a)"), "Gemm Concat", tolerance=1e-6
)
BOUNDS = {"a": [1], "b": [9], "c": [-1], "d": [-9], "first": [0]}
fires("slices_of_other_axes", on(X, "s = Slice(x, a, b) y = Slice(s, c, d, c, c)"), "Slice Concat", **BOUNDS)
spares("slices_of_other_axes", on(X, "s = Slice(x, a, b, a) y = Slice(s, a, b, c)"), **BOUNDS)
fires("concat_of_concats", on(X, "y = Concat<axis=-2>(x, none, x)"), "Concat Concat", none=normal(0, 3))
fires("concat_of_concats", on(X, "a = Concat<axis=1>(x, x) y = Concat<axis=-1>(x, a)"), "Concat Concat")
spares("concat_of_concats", on(X, "y = Concat<axis=1>(x, x)"))

# ---- Casts and arithmetic

fires("cast_to_own_dtype", on(X, "y = Cast<to=1>(x)"), "Concat")
fires("cast_like_known_dtype", on(X, "s = Shape(x) y = CastLike(x, s)"), "Cast Concat", oddities=[])
for source, middle, end in [
    ("float", 11, 1),
    ("float16", 1, 11),
    ("int8", 1, 7),
    ("uint8", 6, 3),
    ("bool", 7, 1),
]:
    fires("cast_through_wider", on(f"{source}[n, 3] x", f"a = Cast<to={middle}>(x) y = Cast<to={end}>(a)"))
for source, middle, end in [
    ("double", 1, 11),
    ("float", 7, 1),
    ("int8", 2, 6),
    ("int32", 1, 6),
    ("int32", 9, 6),
]:
    spares(
        "cast_through_wider",
        on(f"{source}[n, 3] x", f"a = Cast<to={middle}>(x) y = Cast<to={end}>(a)"),
        oddities=[],
    )
ROOT = "a = Abs(x) r = Sqrt(a) "
fires(
    "times_inverse_root",
    on(X, ROOT + "i = Div(one, r) y = Mul(i, x)"),
    "Abs Sqrt Div Concat",
    one=f32(1),
    tolerance=1e-6,
)
spares("times_inverse_root", on(X, ROOT + "i = Reciprocal(r) p = Mul(r, i) y = Floor(p)"))

for example, second in (fires, "1, 2, 0"), (spares, "2, 1, 0"):
    example(
        "transposes_around_pair",
        "(float[n, 3, 3] x, float[n, 3, 3] z) => (y) { a = Transpose<perm=[1, 2, 0]>(x) "
        f"b = Transpose<perm=[{second}]>(z) s = Sub(a, b) y = Transpose<perm=[2, 0, 1]>(s) }}",
    )
for example, target in (fires, [0, 0, -1]), (spares, [0, -1, 3]):
    example(
        "joined_directions",
        '(float[n, m, 2] x) => (y) { h = GRU<hidden_size=3, direction="bidirectional">(x, w, r) '
        "a = Transpose<perm=[0, 2, 1, 3]>(h) b = Reshape(a, t) y = Transpose<perm=[1, 0, 2]>(b) }",
        feeds=[{"x": normal(4, 5, 2)}],
        w=normal(2, 9, 2),
        r=normal(2, 9, 3),
        t=target,
    )
