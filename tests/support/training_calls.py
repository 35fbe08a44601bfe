"""Random calls over the options that change an op's values, where random_calls.py varies its shapes."""

import numpy as np
from random_calls import Call, Fed, floats, ints, numbers, shape, some, some_axes, window

HALF_PIXEL = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel"]


def drawn(r, size, low, high, dtype=np.int64):
    return np.random.default_rng(r.getrandbits(32)).integers(low, high + 1, size).astype(dtype)


def resize_modes(r):
    x, mode = (1, 2, *numbers(r, 2, 1, 9)), r.choice(["nearest", "linear", "cubic"])
    coordinates = r.choice([*HALF_PIXEL, "align_corners", "asymmetric", "tf_crop_and_resize"])
    attrs = {"mode": mode, "coordinate_transformation_mode": coordinates}
    attrs |= some(r, nearest_mode=r.choice(["round_prefer_ceil", "floor", "ceil"]), extrapolation_value=9.0)
    attrs |= some(r, cubic_coeff_a=-0.5, exclude_outside=1) if mode == "cubic" else {}
    if mode != "nearest" and coordinates in HALF_PIXEL and r.random() < 0.5:
        attrs |= {"antialias": 1, "exclude_outside": r.randint(0, 1)}
    roi = floats([0, 0, 0.113, -0.231, 1, 1, 0.817, 1.313]) if coordinates == "tf_crop_and_resize" else None
    if roi is None and r.random() < 0.6:
        return Call(
            "Resize", 19, [x, roi, floats([1, 1, *r.choices([0.5, 0.7, 1, 1.1, 1.5, 2, 3], k=2)])], attrs
        )
    return Call("Resize", 19, [x, roi, None, ints([1, 2, *numbers(r, 2, 1, 12)])], attrs)


def sampling(r):
    count, corners = r.randint(2, 3), {"align_corners": r.randint(0, 1)}
    x, mode = (2, 2, *numbers(r, count, 2, 5)), r.choice(["linear", "nearest", "cubic"][: 5 - count])
    padding = r.choice(["zeros", "border", "reflection"])
    boxes = np.sort(drawn(r, (3, 2, 2), -4, 30, np.float32) / 4.1, 1).reshape(3, 4)
    bins = some(r, output_height=2, output_width=3, sampling_ratio=2, spatial_scale=0.5)
    bins |= some(r, coordinate_transformation_mode="output_half_pixel")
    return r.choice(
        [
            Call(
                "GridSample", 20, [x, (2, *x[2:], count)], corners | {"mode": mode, "padding_mode": padding}
            ),
            Call("AffineGrid", 20, [(2, count, count + 1), ints(x)], corners),
            Call("RoiAlign", 16, [(2, 2, 6, 7), boxes, ints([1, 0, 1])], bins),
        ]
    )


def suppression(r):
    limits = [ints([r.randint(0, 5)]), floats([r.random()]), r.choice([None, floats([0])])]
    centered = r.randint(0, 1)
    boxes = drawn(r, (2, 8, 4), 1, 50, np.float32)
    return Call("NonMaxSuppression", 11, [boxes, (2, 2, 8), *limits], {"center_point_box": centered})


def pool_options(r):
    count = r.randint(1, 3)
    x, size = (2, 2, *numbers(r, count, 5, 8)), numbers(r, count, 2, 3)
    attrs = {"kernel_shape": size, "ceil_mode": r.randint(0, 1), "pads": numbers(r, count, 0, 1) * 2}
    attrs |= some(r, strides=numbers(r, count, 1, 3)) | some(r, **some(r, dilations=numbers(r, count, 1, 2)))
    attrs |= some(r, **some(r, pads=numbers(r, 2 * count, 0, 1)))
    return r.choice(
        [
            Call("AveragePool", 22, [x], attrs | some(r, count_include_pad=1)),
            Call("MaxPool", 22, [x], attrs | some(r, storage_order=1), r.randint(1, 2)),
            Call("MaxPool", 22, [Fed(drawn(r, x, -128, 127, np.int8))], attrs),
            Call("LpPool", 18, [x], attrs | some(r, p=r.randint(1, 3))),
        ]
    )


def padding(r):
    x, mode = shape(r, 1, 3, (1, 2, 3, 5)), r.choice(["constant", "edge", "reflect", "wrap"])
    value = r.choice([None, floats(7), ()]) if mode == "constant" else None
    return Call("Pad", 19, [x, ints(numbers(r, 2 * len(x), 0, 6)), value], {"mode": mode})


def indexed(r):
    """Now and then an index is out of range."""
    x = shape(r, 1, 3, (1, 2, 3, 4))
    axis, depth, slack = r.randrange(-len(x), len(x)), r.randint(1, len(x)), r.random() < 0.2

    def places(size, count):
        return drawn(r, size, -count - slack, count - 1 + slack, r.choice([np.int32, np.int64]))

    tuples = Fed(np.stack([places(3, size) for size in x[:depth]], -1).astype(np.int64))
    reduction = {"reduction": r.choice(["add", "mul", "max", "min"])}
    return r.choice(
        [
            Call(
                "Gather", 13, [x, r.choice([Fed, np.array])(places(shape(r, 0, 2), x[axis]))], {"axis": axis}
            ),
            Call("GatherElements", 13, [x, Fed(places(x, x[axis]))], {"axis": axis}),
            Call("GatherND", 13, [x, tuples]),
            Call("ScatterElements", 18, [x, Fed(places(x, x[axis])), x], reduction | {"axis": axis}),
            Call("ScatterND", 18, [x, tuples, (3, *x[depth:])], reduction),
            Call("OneHot", 11, [Fed(drawn(r, x, -5, 5)), ints(3), (2,)], {"axis": axis}),
            Call("Compress", 11, [x, Fed(drawn(r, r.randint(0, 4), 0, 1, bool))], some(r, axis=axis)),
            Call("Unique", 11, [Fed(drawn(r, x, 0, 2, np.float32))], some(r, axis=axis, sorted=0), 4),
            Call("CumSum", 14, [x, ints(axis)], some(r, exclusive=1, reverse=1)),
            Call("TopK", 11, [Fed(drawn(r, x, 0, 2)), ints([1])], some(r, axis=axis, largest=0), 2),
        ]
    )


def integers(r):
    dtype, x = r.choice([np.int32, np.int64]), shape(r, 1, 3, (1, 2, 3))
    a, b = Fed(drawn(r, x, -9, 9, dtype)), Fed(drawn(r, x, 1, 4, dtype) * r.choice([-1, 1]))
    name = r.choice(["Mean", "Sum", "Prod", "L1", "L2", "SumSquare", "Min"])
    return r.choice(
        [
            Call(r.choice(["Div", "Max", "BitwiseXor"]), 18, [a, b]),
            Call("Mod", 13, [a, b], some(r, fmod=1)),
            Call("Pow", 15, [a, r.choice([ints(2), floats(3), Fed(np.abs(b.array))])]),
            Call(f"Reduce{name}", 18, [a, ints(some_axes(r, len(x)))], some(r, keepdims=0)),
            Call(
                "BitShift",
                11,
                [Fed(a.array.astype(np.uint64)), Fed(np.abs(b.array * 9).astype(np.uint64))],
                {"direction": r.choice(["LEFT", "RIGHT"])},
            ),
        ]
    )


def recurrent_options(r):
    name, gates, count, states = r.choice([("RNN", 1, 1, 1), ("GRU", 3, 2, 1), ("LSTM", 4, 3, 2)])
    direction = r.choice(["forward", "reverse", "bidirectional"])
    ways = 1 + (direction == "bidirectional")
    lengths = r.choice([None, Fed(drawn(r, 3, 0, 4, np.int32))])
    inputs = [
        (4, 3, 2),
        (ways, gates * 2, 2),
        (ways, gates * 2, 2),
        r.choice([None, (ways, gates * 4)]),
        lengths,
    ]
    inputs += [r.choice([None, (ways, 3, 2)]) for _ in range(states)]
    rare = {"clip": 0.7, "activations": r.choices(["Sigmoid", "Tanh", "Softsign"], k=count * ways)}
    attrs = {"hidden_size": 2, "direction": direction} | some(r, **some(r, **rare))
    if name == "LSTM":
        inputs.append(r.choice([None, None, (ways, 6)]))
        attrs |= some(r, **some(r, input_forget=1))
    return Call(
        name, 14, inputs, attrs | (some(r, linear_before_reset=1) if name == "GRU" else {}), 1 + states
    )


def masked_attention(r):
    length, past = r.randint(1, 3), r.choice([0, 2])
    new = length if past else r.randint(1, 3)
    size = (*r.choice([(), (2, 1), (1, 4)]), length, new + past)
    is_seen = drawn(r, size, 0, 1, bool)
    hidden = r.choice([-np.inf, -5, np.finfo(np.float32).min])
    mask = r.choice([None, Fed(is_seen), Fed(np.where(is_seen, 0, hidden).astype(np.float32))])
    inputs = [(2, 4, length, 4), (2, 2, new, 4), (2, 2, new, 4), mask, *[(2, 2, past, 4)] * past]
    attrs = some(r, is_causal=1, scale=0.3) | some(r, **some(r, softcap=1.5))
    return Call("Attention", r.choice([23, 24]), inputs, attrs, 3 if past else 1)


def runtime_attention(r):
    length, past = r.randint(1, 3), r.choice([0, 2])
    total = length + past
    if r.random() < 0.5:
        mask = r.choice(
            [None, drawn(r, 2, 1, total, np.int32), drawn(r, (2, total), 0, 3, np.int32).clip(0, 1)]
        )
        inputs = [
            *[(2, length, 8)] * 3,
            r.choice([None, (24,)]),
            mask,
            r.choice([None, (1, 2, length, total)]),
        ]
        attrs = {"num_heads": 2, "mask_filter_value": -20.0} | some(r, unidirectional=1, scale=0.3)
        return Call("MultiHeadAttention", 21, inputs + [(2, 2, past, 4)] * past, attrs, 3, "com.microsoft")
    batch = 2 if length == 1 or not past else 1
    last = drawn(r, batch, 1, past, np.int32) if batch == 2 and past else np.full(batch, total - 1, np.int32)
    cache = (batch, 2, past, 16) if past else None
    inputs = [
        (batch, length, 64),
        *[(batch, length, 32)] * 2,
        cache,
        cache,
        Fed(last),
        np.array(total, np.int32),
    ]
    attrs = some(r, softcap=1.5, scale=0.3, local_window_size=2, do_rotary=1, rotary_interleaved=1)
    inputs += [(8, 8)] * 2 if "do_rotary" in attrs else []
    return Call(
        "GroupQueryAttention", 21, inputs, attrs | {"num_heads": 4, "kv_num_heads": 2}, 3, "com.microsoft"
    )


def fused_encoder(r):
    ids, lengths = drawn(r, (2, 3), 0, 4, np.int32), drawn(r, 2, 1, 3, np.int32)
    mask = np.int32(np.arange(3) < lengths[:, None])
    if r.random() < 0.5:
        inputs = [
            ids,
            ids % 2,
            (5, 4),
            (5, 4),
            (2, 4),
            (4,),
            (4,),
            r.choice([None, mask]),
            r.choice([None, ids]),
        ]
        return Call("EmbedLayerNormalization", 21, inputs, {}, 3, "com.microsoft")
    inputs = [
        (2, 3, 4),
        (4, 12),
        (12,),
        r.choice([None, lengths, mask]),
        None,
        r.choice([None, (2, 2, 3, 3)]),
    ]
    attrs = {"num_heads": 2} | some(r, unidirectional=1, scale=0.3, qkv_hidden_sizes=[2, 2, 8])
    return Call("Attention", 21, inputs, attrs, 1, "com.microsoft")


def deformed(r):
    groups, offset_groups, stride, dilation, pad = *numbers(r, 4, 1, 2), r.randint(0, 1)
    counts = [(size + 2 * pad - (taps - 1) * dilation - 1) // stride + 1 for size, taps in ((5, 2), (6, 3))]
    inputs = [(2, 4, 5, 6), (2, 4 // groups, 2, 3), (2, 12 * offset_groups, *counts), (2,)]
    attrs = {"strides": [stride] * 2, "dilations": [dilation] * 2, "pads": [pad] * 4}
    inputs.append(r.choice([None, (2, 6 * offset_groups, *counts)]))
    return Call("DeformConv", 19, inputs, attrs | {"group": groups, "offset_group": offset_groups})


def quantized(r):
    dtype, low = r.choice([(np.uint8, 0), (np.int8, -128)])

    def steps(*size):  # small, as onnxruntime's products of pairs saturate on some processors
        return drawn(r, size, low // 4, 31, dtype)

    scale, scales, bits = floats(0.037), floats([0.011, 0.023, 0.041]), r.choice([4, 8])
    image, filters, geometry = Fed(steps(1, 2, 7, 7)), steps(3, 2, 2, 2), window(r, 2, dilates=False)
    packed = [drawn(r, (3, 3, 2 * bits), 0, 255, np.uint8), floats(np.arange(9) / 50).reshape(3, 3)]
    packed += [
        r.choice([None, drawn(r, (3, 2 if bits == 4 else 3), 0, 255, np.uint8)]),
        None,
        r.choice([None, scales]),
    ]
    return r.choice(
        [
            Call("QuantizeLinear", 21, [(2, 3), scales, steps(3)]),
            Call("QuantizeLinear", 21, [(1, 5), scales[None], steps(1, 3)], {"block_size": 2}),
            Call("DequantizeLinear", 21, [Fed(steps(3, 2)), scales, steps(3)], {"axis": 0}),
            Call("DynamicQuantizeLinear", 11, [r.choice([(4, 3), Fed(floats([0, 0]))])], {}, 3),
            Call("MatMulInteger", 10, [Fed(steps(2, 4)), steps(4, 3), steps(), steps(3)]),
            Call(
                "QLinearMatMul",
                10,
                [Fed(steps(2, 4)), scale, steps(), steps(4, 3), scales, steps(3), scale, steps()],
            ),
            Call("ConvInteger", 10, [image, filters, steps(), steps()], geometry),
            Call(
                "QLinearConv",
                10,
                [image, scale, steps(), filters, scales, steps(), scale, steps(), np.int32([5, -9, 70])],
                geometry,
            ),
            Call(
                "MatMulNBits",
                21,
                [(2, 40), *packed],
                {"K": 40, "N": 3, "block_size": 16, "bits": bits},
                1,
                "com.microsoft",
            ),
        ]
    )


MAKERS = [
    *(resize_modes, sampling, suppression, pool_options, padding, indexed, integers, recurrent_options),
    *(masked_attention, runtime_attention, fused_encoder, deformed, quantized),
]
