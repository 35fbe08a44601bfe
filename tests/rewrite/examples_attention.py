"""Examples for the rules that fuse rotary embeddings and attention, traced as users write them."""

import itertools
import math

import numpy as np
from rewriting import fires, normal, spares

import oxtrace
from oxtrace import op
from oxtrace.nn import functional as F

f32 = np.float32
LOWEST = float(np.finfo(f32).min)
RATES = abs(normal(4))


def traced(function, opset=23, dtype=f32, **shapes):
    """An input named `seen` holds bools."""

    def model():
        with oxtrace.trace(opset=opset) as g:
            inputs = {n: g.input(n, bool if n == "seen" else dtype, shape) for n, shape in shapes.items()}
            results = function(**inputs)
            for i, result in enumerate(results if isinstance(results, tuple) else [results]):
                g.output(f"y{i}", result)
        return g

    def feeds(batch, length, past):
        sizes = {"b": batch, "s": length, "p": past, "p + s": past + length}
        arrays = {n: normal(*(sizes.get(d, d) for d in shape), dtype=dtype) for n, shape in shapes.items()}
        if "seen" in arrays:  # padding on the left, so that some queries see no key, and holes
            arrays["seen"] = arrays["seen"] > -0.5
            arrays["seen"][0, ..., : past + length // 2] = False
        return arrays

    sizes = [(2, 3, 0), (1, 1, 4), (3, 4, 2), (2, 1, 1)]
    return {
        "model": model,
        "feeds": [feeds(*row) for row in sizes],
        "tolerance": 1e-5 if dtype == f32 else 1e-2,
    }


# ---- Rotary embeddings


def halves(x):
    return oxtrace.cat([-x[..., x.shape[-1] // 2 :], x[..., : x.shape[-1] // 2]], -1)


def neighbours(x):
    return oxtrace.stack([-x[..., 1::2], x[..., ::2]], -1).flatten(-2)


def twice(angles):
    return oxtrace.cat([angles, angles], -1)


def each_twice(angles):
    return angles.repeat_interleave(2, -1)


def turned(x, positions, partners=halves, widen=twice, sign=1, heads=1):
    angles = widen(positions[..., None] * oxtrace.tensor(RATES).to(x.dtype))
    return x * angles.cos().unsqueeze(heads) + partners(x) * (sign * angles).sin().unsqueeze(heads)


def by_halves(x, positions):
    angles = (positions[..., None] * RATES)[:, None]
    first, second = x.chunk(2, -1)
    cos, sin = angles.cos(), angles.sin()
    return oxtrace.cat([first * cos - second * sin, second * cos + first * sin], -1)


def rotary(function, x=("b", 2, "s", 8), positions=("b", "s"), **options):
    return traced(lambda x, positions: function(x, positions), x=x, positions=positions, **options)


def backwards(x):
    first, second = x.chunk(2, -1)
    return oxtrace.cat([second, -first], -1)


for function in [
    turned,
    lambda x, p: turned(x, p, backwards),
    lambda x, p: turned(x, p, neighbours, each_twice),
    lambda x, p: turned(x, p, neighbours, lambda a: oxtrace.stack([a, a], -1).flatten(-2)),
    lambda x, p: turned(x, p, widen=lambda a: a.repeat(1, 1, 2)),
    lambda x, p: turned(x, p[:1]),
    lambda x, p: turned(x.transpose(1, 2), p, heads=2),
]:
    fires("rotation_as_sum", **rotary(function))
fires("rotation_as_sum", **rotary(turned, dtype=np.float16))
fires(
    "rotation_as_sum",
    **rotary(lambda x, p: turned(x.unflatten(2, (2, 8)).transpose(1, 2), p), ("b", "s", 16)),
)
for interleaved in (False, True):  # as oxtrace itself writes it before opset 23

    def written(x, p, interleaved=interleaved):
        angles = p[..., None] * RATES
        return F.rotary_embedding(x, angles.cos(), angles.sin(), interleaved=interleaved)

    fires("rotation_as_sum", **rotary(written, opset=21), target="onnxruntime")
fires("rotation_by_halves", **rotary(by_halves))
fires(
    "rotation_of_a_part",
    **rotary(lambda x, p: oxtrace.cat([turned(x[..., :8], p), x[..., 8:]], -1), ("b", 2, "s", 12)),
)
spares(
    "rotation_of_a_part",
    **rotary(lambda x, p: oxtrace.cat([turned(x[..., 4:], p), x[..., 8:]], -1), ("b", 2, "s", 12)),
)
for function in [
    lambda x, p: turned(x, p, neighbours),
    lambda x, p: turned(x, p, widen=each_twice),
    lambda x, p: turned(x, p, widen=lambda a: oxtrace.cat([a, a + 1], -1)),
    lambda x, p: turned(x, p, lambda x: oxtrace.cat([x[..., 4:], x[..., :4]], -1)),
    lambda x, p: turned(x, p, lambda x: halves(x.flip(1))),
    lambda x, p: turned(x, p, widen=lambda a: twice(a) * np.arange(8, dtype=f32)),
    lambda x, p: x * x.cos() + halves(x) * x.sin(),
]:
    spares("rotation_as_sum", **rotary(function))
spares("rotation_as_sum", **rotary(turned, opset=21))

# ---- Attention

HEADS = ["b", 2, "s", 8]


def attend(q, k, v, change=lambda scores: scores):
    return change(q @ k.mT / math.sqrt(8)).softmax(-1) @ v


def attention(change, seen=("b", 1, "s", "s"), shape=HEADS, **options):
    return traced(
        lambda q, k, v, seen: attend(q, k, v, lambda scores: change(scores, seen)),
        **dict.fromkeys("qkv", shape),
        seen=seen,
        **options,
    )


CHANGES = [
    lambda scores, seen: scores,
    lambda scores, seen: scores.masked_fill(~seen, -math.inf),
    lambda scores, seen: scores.masked_fill(~seen, LOWEST),
    lambda scores, seen: oxtrace.where(seen, scores, LOWEST) / 2,
    lambda scores, seen: scores + (1 - seen.float()) * LOWEST,
    lambda scores, seen: scores + seen.float().log(),
    lambda scores, seen: (scores + seen.float()).masked_fill(~seen, -math.inf),
    lambda scores, seen: (scores / 0.7).tanh() * 0.7 + seen.float(),
    lambda scores, seen: scores.tanh() * 3,
]
for change, seen in itertools.product(CHANGES, [("b", 1, "s", "s"), ("b", 1, 1, "s")]):
    fires("written_attention", **attention(change, seen))
fires("written_attention", **attention(CHANGES[1], ("s", "s")))
fires("written_attention", **attention(CHANGES[1], (2, "s", "s")))
fires("written_attention", **attention(CHANGES[2], ("b", 1, "s"), ["b", "s", 8]))
fires("written_attention", **attention(CHANGES[1], dtype=np.float16))
for change in [
    lambda scores, seen: scores.masked_fill(~seen, -1e4),
    lambda scores, seen: scores * seen,
    lambda scores, seen: -2 * scores,
    lambda scores, seen: (scores + seen.float()).tanh(),
    lambda scores, seen: scores.mT,
]:
    spares("written_attention", **attention(change))
spares("written_attention", **attention(CHANGES[0], opset=21))
spares("written_attention", **attention(CHANGES[0], dtype=np.float64))
spares("written_attention", **traced(lambda q, k: (q @ k.mT).softmax(2) @ k, q=HEADS, k=HEADS))
spares("written_attention", **traced(lambda q, k: attend(q, k, k), q=HEADS, k=[1, 2, "s", 8]))
spares("written_attention", **traced(lambda q, k: ((w := (q @ k.mT).softmax(-1)) @ k, w), q=HEADS, k=HEADS))
for function in [  # the op would not broadcast these
    lambda q, k: attend(q[:1], k, k),
    lambda q, k: attend(q, k[:1], k[:1]),
    lambda q, k: attend(q[:1], k[:1], k[:1], lambda scores: scores + k[..., None, :, 0]),
    lambda q, k: attend(q[:, :, :1], k, k, lambda scores: scores + q[..., :1]),
    lambda q, k: attend(
        q[:, 0], k[:, 0], k.flatten(0, 1), lambda scores: (scores[:, None] + k[..., None, :, 0]).flatten(0, 1)
    ),
]:
    spares("written_attention", **traced(function, q=HEADS, k=HEADS))


def with_wide_mask(q, k, seen):
    scores = (q @ k.mT / 3).float() + oxtrace.where(seen, 0.0, LOWEST)
    return scores.softmax(-1).to(k.dtype) @ k


WIDE = traced(with_wide_mask, dtype=np.float16, q=HEADS, k=HEADS, seen=["b", 1, 1, "s"])
fires("written_attention", **WIDE, target="onnxruntime")
spares("written_attention", **WIDE)


def parted(scores, seen):
    masked = scores.unflatten(0, (-1, 2)) + oxtrace.where(seen, 0.0, -math.inf)
    return masked.maximum(oxtrace.tensor(LOWEST))


def with_joined_heads(weigh):
    def function(q, k, seen):
        q, k = q.flatten(0, 1), k.flatten(0, 1)
        return weigh(parted(q @ k.mT + k[:, None, :, 0], seen)) @ k

    return traced(function, q=HEADS, k=HEADS, seen=["b", 1, 1, "s"])


fires("written_attention", **with_joined_heads(lambda scores: scores.flatten(0, 1).softmax(-1)))
fires("written_attention", **with_joined_heads(lambda scores: scores.softmax(-1).flatten(0, 1)))


def as_exported(q, k, seen):
    weights = ((q * 0.6) @ (k.mT * 0.6) + oxtrace.where(seen, 0.0, -math.inf)).softmax(-1)
    return op.Where(op.IsNaN(weights), 0.0, weights) @ k


MASKED = {"q": HEADS, "k": HEADS, "seen": ["b", 1, "s", "s"]}
fires("written_attention", **traced(as_exported, **MASKED))
for function in [
    lambda q, k, seen: F.scaled_dot_product_attention(q, k, k, seen),
    lambda q, k, seen: F.scaled_dot_product_attention(q, k, k, seen.float().log()),
]:
    fires("zeros_for_blind_rows", **traced(function, 21, **MASKED), target="onnxruntime")
spares(
    "zeros_for_blind_rows",
    **traced(
        lambda q, k, seen: oxtrace.where(
            seen.any(-2)[..., None], attend(q, k, k, lambda s: s.masked_fill(~seen, -math.inf)), 0
        ),
        **MASKED,
    ),
)


def grouped(repeat):
    return traced(lambda q, k, v: attend(q, repeat(k), repeat(v)), q=["b", 4, "s", 8], k=HEADS, v=HEADS)


fires("shared_heads", **grouped(lambda x: x[:, :, None].expand(-1, -1, 2, -1, -1).flatten(1, 2)))
fires("shared_heads", **grouped(lambda x: x[:, :1].expand(-1, 4, -1, -1)))
fires("shared_heads", **grouped(lambda x: x[:, :1, None].expand(-1, -1, 4, -1, -1).flatten(1, 2)))
spares("shared_heads", **grouped(lambda x: x[:, None].expand(-1, 2, -1, -1, -1).flatten(1, 2)))
spares("shared_heads", **grouped(lambda x: x.repeat(1, 2, 1, 1)))


def decoder(
    visible=lambda rows, columns: columns <= rows,
    width=8,
    hidden=None,
    opset=21,
    softcap=None,
    turn=None,
    is_written=False,
):
    def step(x, past_keys, past_values, seen):
        q, k, v = (
            part.unflatten(2, (-1, width)).transpose(1, 2)
            for part in x.split([4 * width, 2 * width, 2 * width], 2)
        )
        if turn:
            q, k = turn(q, x), turn(k, x)
        keys, values = oxtrace.cat([past_keys, k], 2), oxtrace.cat([past_values, v], 2)
        rows = oxtrace.arange(x.shape[1])[:, None] + past_keys.shape[2]
        mask = visible(rows, oxtrace.arange(keys.shape[2])) & seen[:, None, None]
        mask = mask if hidden is None else oxtrace.where(mask, 0.0, hidden)
        if softcap:
            y = op.Attention(q, keys, values, mask, softcap=softcap)
        elif is_written:  # so a query that sees no key gives NaN
            y = attend(q[:, :2], keys, values, lambda scores: scores + mask)
        else:
            y = F.scaled_dot_product_attention(q, keys, values, mask, enable_gqa=True)
        return y.transpose(1, 2).flatten(2), keys, values

    past = ["b", 2, "p", width]
    options = traced(
        step, opset, x=["b", "s", 8 * width], past_keys=past, past_values=past, seen=["b", "p + s"]
    )
    return options | {"target": "onnxruntime"}


for opset in (21, 23):
    fires("group_query_attention", **decoder(opset=opset))
fires("group_query_attention", **decoder(lambda rows, columns: ~(columns > rows) & (rows - columns < 2)))
fires("group_query_attention", **decoder(lambda rows, columns: columns - 1 < rows))
fires("group_query_attention", **decoder(hidden=-np.inf, is_written=True))
CAPPED = {"hidden": -np.inf, "opset": 23, "softcap": 30.0}  # for which the op's own blind rows are NaN
WINDOWS = np.array([1, 2, 3, 9])[:, None, None]  # one for each head
fires("group_query_attention", **decoder(**CAPPED))
fires(
    "group_query_attention",
    **decoder(lambda rows, columns: (columns <= rows) & (rows - columns < WINDOWS), **CAPPED),
)


def turning(pairs, interleaved=0):
    """By angles that differ for each sequence and token."""

    def turn(heads, x):
        angles = x[..., :pairs]
        options = {"interleaved": interleaved, "rotary_embedding_dim": 2 * pairs}
        by_position = heads.transpose(1, 2).flatten(2)
        turned = op.RotaryEmbedding(
            by_position, angles.cos(), angles.sin(), num_heads=heads.shape[1], **options
        )
        return turned.unflatten(2, (heads.shape[1], -1)).transpose(1, 2)

    return turn


for width, *how in (16, 8), (16, 8, 1), (48, 8), (32, 8, 1), (16, 4), (24, 8), (8, 4):
    fires("group_query_attention", **decoder(width=width, opset=23, turn=turning(*how)))
for options in [
    decoder(lambda rows, columns: columns <= rows + 1),
    decoder(lambda rows, columns: columns >= rows),
    decoder(lambda rows, columns: (columns <= rows) | (columns == 4)),
    decoder(width=6),
    decoder(hidden=LOWEST),  # a query that sees no key then averages all, the later ones too
]:
    spares("group_query_attention", **options)
    fires("layout_into_attention", **options)


def on_one_axis(q, k, v, bias):
    """The scores of all heads and sequences are computed on one axis."""
    scores = (q.flatten(0, 1) @ k.flatten(0, 1).mT / 3).unflatten(0, (q.shape[0], 2))
    return (scores + bias).softmax(-1) @ v


KEYS = ["b", 2, "s", 8]
fires("written_attention", **traced(on_one_axis, q=["b", 2, "s", 8], k=KEYS, v=KEYS, bias=["b", 1, "s", "s"]))


def encoder(x):
    heads = x.unflatten(2, (2, 8)).transpose(1, 2)
    return attend(heads, heads, heads).transpose(1, 2).flatten(2)


fires("zeros_for_blind_rows", **decoder())
fires("heads_joined_again", **traced(encoder, x=["b", "s", 16]), left="Attention")
fires("heads_joined_again", **decoder())
fires(
    "residual_as_sum",
    **traced(lambda x: F.layer_norm(x + x.relu(), [4]), x=["b", "s", 4]),
    left="Relu Sum LayerNormalization",
    target="onnxruntime",
)
spares("residual_as_sum", **traced(lambda x: F.layer_norm(x + x.relu(), [4]), x=["b", "s", 4]))
spares("residual_as_sum", **traced(lambda x: x + x.relu(), x=["b", "s", 4]), target="onnxruntime")
