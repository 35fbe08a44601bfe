"""Random calls of single operators, valid or not. Each maker takes a `Random` and returns a `Call`."""

from dataclasses import dataclass, field

import numpy as np

INT64_MAX = 2**63 - 1


@dataclass
class Call:
    """An input is a constant (an array), absent (None), or fed (a `Fed`, or a shape for float32 ones)."""

    op: str
    opset: int
    inputs: list
    attrs: dict = field(default_factory=dict)
    outputs: int = 1
    domain: str = ""


@dataclass
class Fed:
    array: np.ndarray


def ints(values):
    return np.array(values, np.int64)


def floats(values):
    return np.array(values, np.float32)


def shape(r, low=1, high=4, sizes=(0, 1, 1, 2, 3, 4, 6)):
    return tuple(r.choices(sizes, k=r.randint(low, high)))


def some(r, **attrs):
    return {name: value for name, value in attrs.items() if r.random() < 0.6}


def numbers(r, count, low, high):
    return [r.randint(low, high) for _ in range(count)]


def some_axes(r, rank, negative=True):
    return [a - rank * (negative and r.random() < 0.3) for a in r.sample(range(rank), r.randint(1, rank))]


def window(r, count, dilates=True):
    attrs = some(r, strides=numbers(r, count, 1, 3))
    if dilates and r.random() < 0.4:
        attrs["dilations"] = numbers(r, count, 1, 3)
    if r.random() < 0.3:
        return attrs | {"auto_pad": r.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])}
    return attrs | some(r, pads=numbers(r, 2 * count, 0, 2))


def conv(r):
    count, groups = r.randint(1, 2), r.randint(1, 2)
    x = (r.randint(0, 2), 2 * groups, *numbers(r, count, 1, 9))
    w = (3 * groups, 2, *numbers(r, count, 1, 4))
    return Call(
        "Conv", r.choice([7, 11, 22]), [x, w, r.choice([None, w[:1]])], window(r, count) | {"group": groups}
    )


def conv_transpose(r):
    count, groups = r.randint(1, 2), r.randint(1, 2)
    x = (r.randint(1, 2), 2 * groups, *numbers(r, count, 1, 5))
    attrs = window(r, count) | some(r, output_padding=numbers(r, count, 0, 1)) | {"group": groups}
    if r.random() < 0.2:
        attrs["output_shape"] = [size + r.randint(0, 3) for size in x[2:]]
    return Call("ConvTranspose", r.choice([7, 11, 22]), [x, (x[1], 3, *numbers(r, count, 1, 4))], attrs)


def pool(r):
    name, dilates_from, rounds_from = r.choice(
        [("MaxPool", 10, 10), ("AveragePool", 19, 10), ("LpPool", 18, 18)]
    )
    count, opset = r.randint(1, 2), r.choice([7, 10, 12, 19, 21, 22])
    attrs = window(r, count, opset >= dilates_from) | {"kernel_shape": numbers(r, count, 1, 4)}
    if opset >= rounds_from:
        attrs["ceil_mode"] = r.randint(0, 1)
    outputs = r.randint(1, 2) if name == "MaxPool" and opset >= 8 else 1
    return Call(name, opset, [(r.randint(0, 2), 2, *numbers(r, count, 1, 9))], attrs, outputs)


def slice_(r):
    x, opset = shape(r, high=3), r.choice([9, 10, 11, 13])
    axes = some_axes(r, len(x), opset >= 11)
    bounds = [*range(-7, 8), INT64_MAX, -INT64_MAX, -INT64_MAX - 1, 2**31 - 1, 10**9]
    starts, ends = r.choices(bounds, k=len(axes)), r.choices(bounds, k=len(axes))
    if opset < 10:
        return Call("Slice", opset, [x], {"starts": starts, "ends": ends} | some(r, axes=axes))
    steps = ints(r.choices([1, 1, 2, 3, -1, -1, -2, -3, 100], k=len(axes)))
    return Call(
        "Slice", opset, [x, ints(starts), ints(ends), r.choice([None, ints(axes)]), r.choice([None, steps])]
    )


def resize(r):
    x, opset = shape(r, 2, 4, (1, 2, 3, 5, 10, 30)), r.choice([7, 9, 10, 11, 13, 18, 19])
    axes = some_axes(r, len(x)) if opset >= 18 and r.random() < 0.5 else None
    count = len(axes or x)
    scales = r.choices(
        [1.0, 1.0, 2.0, 1.5, 1.1] + [0.5, 0.7, 0.6, 1 / 3, 0.1, 0.9, 0.123] * (opset >= 10), k=count
    )
    if opset == 7:
        return Call("Upsample", opset, [x], {"scales": scales})
    if opset < 11:
        return Call("Upsample" if opset == 9 else "Resize", opset, [x, floats(scales)])
    absent = floats([]) if opset < 13 else None
    attrs = {"axes": axes} if axes else {}
    if r.random() < 0.5:
        return Call("Resize", opset, [x, absent, floats(scales)], attrs)
    if opset >= 18:
        attrs["keep_aspect_ratio_policy"] = r.choice(["stretch", "not_larger", "not_smaller"])
    return Call("Resize", opset, [x, absent, absent, ints(numbers(r, count, 1, 9))], attrs)


def pad(r):
    x, opset = shape(r), r.choice([7, 11, 18, 19])
    axes = some_axes(r, len(x)) if opset >= 18 and r.random() < 0.5 else None
    pads = numbers(r, 2 * len(axes or x), -1, 3)
    attrs = some(r, mode=r.choice(["constant", "edge", "reflect"]))
    if opset < 11:
        return Call("Pad", opset, [x], attrs | {"pads": pads})
    return Call("Pad", opset, [x, ints(pads), None, axes and ints(axes)], attrs)


def reshape(r):
    x, opset = shape(r, 0), r.choice([7, 14, 21])
    target = r.sample(x, len(x))
    if len(target) > 1 and r.random() < 0.5:
        target.append(target.pop() * target.pop())
    target += [1] * r.randint(0, 1)
    target = [r.choice([size] * 4 + [0, -1]) for size in target]
    return Call("Reshape", opset, [x, ints(target)], some(r, allowzero=1) if opset >= 14 else {})


def squeeze(r):
    x, opset, name = (
        shape(r, sizes=(0, 1, 1, 1, 3)),
        r.choice([7, 11, 13, 21]),
        r.choice(["Squeeze", "Unsqueeze"]),
    )
    axes = some_axes(r, len(x), opset >= 11)[: r.randint(opset < 13, 2)]
    if name == "Squeeze" and r.random() < 0.2:
        return Call(name, opset, [x])
    return Call(name, opset, [x], {"axes": axes}) if opset < 13 else Call(name, opset, [x, ints(axes)])


def split(r):
    x, opset, count = list(shape(r, sizes=range(9))), r.choice([7, 11, 13, 18]), r.randint(1, 4)
    axis = r.randrange(-len(x) * (opset >= 11), len(x))
    if r.random() < 0.5:
        return Call(
            "Split",
            opset,
            [tuple(x)],
            {"axis": axis} | ({"num_outputs": count} if opset >= 18 else {}),
            count,
        )
    sizes = numbers(r, count, 0, 3)
    x[axis] = sum(sizes) + (r.random() < 0.1)
    if opset < 13:
        return Call("Split", opset, [tuple(x)], {"axis": axis, "split": sizes}, count)
    return Call("Split", opset, [tuple(x), ints(sizes)], {"axis": axis}, count)


def reduction(r):
    x, opset = shape(r), r.choice([7, 11, 13, 18, 20])
    name = r.choice(["ReduceSum", "ReduceMax", "ReduceMean", "ReduceProd", "ReduceL2", "ArgMax"])
    axes, attrs = some_axes(r, len(x), opset >= 11), some(r, keepdims=r.randint(0, 1))
    if name == "ArgMax":
        return Call(name, opset, [tuple(size or 5 for size in x)], attrs | some(r, axis=axes[0]))
    if opset < (13 if name == "ReduceSum" else 18):
        return Call(name, opset, [x], attrs | some(r, axes=axes))
    return Call(
        name, opset, [x, r.choice([None, ints([]), ints(axes)])], attrs | some(r, noop_with_empty_axes=1)
    )


def broadcast(r):
    name, count = r.choice(
        [("Add", 2), ("Max", 3), ("MatMul", 2), ("PRelu", 2), ("Expand", 1), ("Concat", 2)]
    )
    inputs = [shape(r, name in ("MatMul", "Concat"), 3, (0, 1, 1, 3, 3, 3)) for _ in range(count)]
    if name == "PRelu":
        inputs[1] = tuple(r.choice([1, size]) for size in inputs[0][r.randint(0, 3) :])
    if name == "Concat":
        inputs[1] = (r.randint(0, 3), *inputs[0][1:])
    if name == "Expand":
        inputs.append(ints(shape(r, 0, 3, (0, 1, 1, 3, 3))))
    return Call(name, r.choice([8, 13]), inputs, {"axis": 0} if name == "Concat" else {})


def einsum(r):
    sizes = {letter: r.randint(1, 3) for letter in "abCd"}
    batch = shape(r, 0, 2, (1, 2))
    terms, inputs = [], []
    for _ in range(r.randint(1, 3)):
        letters, at = r.choices("abCd", k=r.randint(1, 3)), r.randint(0, 1)
        own = {letter: size if r.random() < 0.9 else 1 for letter, size in sizes.items()}
        dims = [own[letter] for letter in letters]
        terms.append("".join([*letters[:at], "..." * bool(batch), *letters[at:]]))
        inputs.append((*dims[:at], *[r.choice([1, size]) for size in batch[r.random() < 0.1 :]], *dims[at:]))
    used = sorted(set("".join(terms)) - {"."})
    output = " -> " + "..." * bool(batch) + "".join(r.sample(used, r.randint(0, len(used))))
    return Call("Einsum", 12, inputs, {"equation": ", ".join(terms) + r.choice(["", output])})


def recurrent(r):
    name, gates, outputs = r.choice([("RNN", 1, 2), ("GRU", 3, 2), ("LSTM", 4, 3)])
    steps, batch, width, hidden = numbers(r, 4, 1, 3)
    direction = r.choice(["forward", "reverse", "bidirectional"])
    count = 2 if direction == "bidirectional" else 1
    inputs = [(steps, batch, width), (count, gates * hidden, width), (count, gates * hidden, hidden)]
    inputs += [r.choice([None, (count, 2 * gates * hidden)]), None, r.choice([None, (count, batch, hidden)])]
    attrs = {"hidden_size": hidden, "direction": direction}
    return Call(name, r.choice([7, 14, 22]), inputs, attrs, r.randint(1, outputs))


def gather(r):
    x = shape(r, sizes=(1, 2, 3))
    axis, batch = r.randrange(-len(x), len(x)), r.randrange(len(x))
    tuples = np.zeros((*x[:batch], *shape(r, 0, 1), r.randint(1, len(x) - batch)), np.int64)
    return r.choice(
        [
            Call("Gather", 13, [x, ints(r.randint(-4, 3))], {"axis": axis}),
            Call("Gather", 11, [x, Fed(np.zeros(shape(r, 0, 2), np.int64))], {"axis": axis}),
            Call(
                "GatherElements",
                13,
                [x, Fed(np.zeros(shape(r, len(x), len(x), (1, 2)), np.int64))],
                {"axis": axis},
            ),
            Call("GatherND", 13, [x, Fed(tuples)], {"batch_dims": batch}),
            Call("OneHot", 11, [x, floats(r.randint(1, 4)), floats([0, 1])], {"axis": axis}),
            Call("TopK", 11, [x, ints([r.randint(0, 3)])], {"axis": axis}, 2),
            Call("Tile", 13, [x, ints(numbers(r, len(x), 0, 2))]),
            Call("Flatten", 13, [x], {"axis": r.randint(-len(x), len(x))}),
            Call("Shape", 15, [x], some(r, start=r.randint(-5, 5), end=r.randint(-5, 5))),
        ]
    )


def range_(r):
    if r.random() < 0.5:
        return Call("Range", 11, [ints(value) for value in numbers(r, 3, -9, 9)])
    return Call("Range", 11, [floats(value / 10) for value in numbers(r, 3, -30, 30)])


def signal(r):
    batch, length, frame, parts = r.randint(1, 2), r.randint(2, 12), r.randint(1, 6), r.randint(1, 2)
    attrs = {"onesided": r.randint(0, 1)}
    if r.random() < 0.5:
        framing = r.choice([[(frame,)], [None, ints(frame)]])
        return Call("STFT", 17, [(batch, length, parts), ints(r.randint(1, 4)), *framing], attrs)
    inputs = [(batch, length, 3, parts), r.choice([None, ints(frame)])]
    return Call("DFT", r.choice([17, 20]), inputs, attrs | some(r, inverse=1))


def attention(r):
    batch, length, new, past, groups = *numbers(r, 3, 1, 3), r.randint(0, 3), r.randint(1, 2)
    count, width, value_width = groups * r.randint(1, 2), 4, r.choice([4, 6])
    inputs = [(batch, count, length, width), (batch, groups, new, width), (batch, groups, new, value_width)]
    attrs = {}
    if r.random() < 0.5:
        inputs = [(b, n, h * w) for b, h, n, w in inputs]
        attrs = {"q_num_heads": count, "kv_num_heads": groups}
    if r.random() < 0.5:
        return Call("Attention", 23, inputs, attrs)
    inputs += [None, (batch, groups, past, width), (batch, groups, past, value_width)]
    return Call("Attention", r.choice([23, 24]), inputs, attrs, r.randint(3, 4))


def microsoft_attention(r):
    batch, length, past, groups, width = 1, r.randint(1, 3), r.randint(0, 3), r.randint(1, 2), 8
    count, total = groups * r.randint(1, 2), past + length
    if r.random() < 0.5:
        new, value_width = r.randint(1, 3), r.choice([8, 4])
        inputs = [
            (batch, length, count * width),
            (batch, new, count * width),
            (batch, new, count * value_width),
        ]
        if r.random() < 0.6:
            inputs += [None, None, None, (batch, count, past, width), (batch, count, past, value_width)]
        return Call("MultiHeadAttention", 21, inputs, {"num_heads": count}, r.choice([1, 3]), "com.microsoft")
    key, cache = (batch, length, groups * width), (batch, groups, r.choice([past, total + 2]), width)
    inputs = r.choice(
        [
            [(batch, length, count * width), key, key],
            [(batch, length, (count + 2 * groups) * width), None, None],
        ]
    )
    inputs += [cache, cache] if past else [None, None]
    inputs += [Fed(np.int32([total - 1])), np.array(total, np.int32)]
    attrs = {"num_heads": count, "kv_num_heads": groups}
    return Call("GroupQueryAttention", 21, inputs, attrs, 3, "com.microsoft")


def microsoft(r):
    x, columns = (*shape(r, 1, 2, (1, 2, 3)), 32), r.randint(1, 4)
    packed = [np.zeros((columns, 2, 8), np.uint8), np.ones((columns, 2), np.float32)]
    positions = Fed(np.zeros(x[:2], np.int64))
    name, inputs, attrs, outputs = r.choice(
        [
            ("BiasGelu", [x, (32,)], {}, 1),
            ("FastGelu", [x, r.choice([None, (32,)])], {}, 1),
            ("QuickGelu", [x], {}, 1),
            ("MatMulNBits", [x, *packed], {"K": 32, "N": columns, "block_size": 16}, 1),
            ("RotaryEmbedding", [x, positions, (8, 4), (8, 4)], {}, 1),
            ("SkipLayerNormalization", [x, r.choice([x, x[-2:]]), (32,), (32,)], {}, r.choice([1, 4])),
            ("SkipSimplifiedLayerNormalization", [x, x, (32,)], {}, r.choice([1, 4])),
        ]
    )
    return Call(name, 21, inputs, attrs, outputs, "com.microsoft")


def microsoft_products(r):
    batch, (m, k, n) = shape(r, 0, 2, (1, 2, 3)), numbers(r, 3, 1, 3)
    weight, scale = np.ones((k, n), np.int8), floats(r.choice([1, [1] * n]))
    bias, bits, rows = r.choice([None, (n,)]), r.choice([4, 8]), Fed(np.zeros(batch, np.int64))
    flips = {name: r.randint(0, 1) for name in ["transA", "transB", "transBatchA", "transBatchB"]}
    square = [r.choice([2, 2, 2, 3]) for _ in range(r.randint(1, 4))]
    name, inputs, attrs = r.choice(
        [
            ("DynamicQuantizeMatMul", [(*batch, m, k), weight, scale, None, bias], {}),
            (
                "MatMulIntegerToFloat",
                [Fed(np.ones((*batch, m, k), np.uint8)), weight, floats(1), scale, None, None, bias],
                {},
            ),
            ("FusedMatMul", [tuple(square), tuple(r.sample(square, len(square)))], flips),
            ("FusedMatMul", [(m, 4, 5, k), (4, 5, n, k)], {"transBatchA": 1, "transB": 1}),
            ("TransposeMatMul", [(*batch, k, m), (k, n)], {"transA": 1}),
            ("FusedGemm", [(m, k), (n, k), bias], {"transB": 1, "activation": "Relu"}),
            ("FusedConv", [(m, k, 5, 4), (n, k, 3, 2), bias], {"activation": "Relu"}),
            (
                "GatherBlockQuantized",
                [np.ones((m, k * 2 * bits), np.uint8), rows, np.ones((m, k), np.float32)],
                {"bits": bits, "block_size": 16},
            ),
        ]
    )
    return Call(name, 21, inputs, attrs, 1, "com.microsoft")


def machine_learning(r):
    x, classes = r.choice([(2,), (1, 2), (3, 2)]), r.randint(2, 4)
    labels = r.choice(
        [{"classlabels_ints": list(range(classes))}, {"classlabels_strings": list("abcd"[:classes])}]
    )
    rows, pairs = r.choice([classes, 1 if classes == 2 else classes]), classes * (classes - 1) // 2
    linear = {"coefficients": [1.0] * 2 * rows, "intercepts": [0.0] * rows}
    svm = {"kernel_params": [1.0, 0.0, 1.0], "vectors_per_class": [1] * classes, "rho": [0.0] * pairs}
    svm |= {"support_vectors": [1.0] * 2 * classes, "coefficients": [1.0] * classes * (classes - 1)}
    svm |= r.choice([{}, {"prob_a": [1.0] * pairs, "prob_b": [1.0] * pairs}])
    name, inputs, attrs, outputs = r.choice(
        [
            ("ArrayFeatureExtractor", [x, ints([0] * classes)], {}, 1),
            ("FeatureVectorizer", [x, x], {"inputdimensions": [2, classes]}, 1),
            ("LabelEncoder", [x], {"keys_floats": [1.0], "values_int64s": [2]}, 1),
            ("LinearClassifier", [x], linear | labels, 2),
            ("LinearRegressor", [x], linear | {"targets": rows}, 1),
            ("Normalizer", [x], {"norm": "L1"}, 1),
            ("OneHotEncoder", [x], {"cats_int64s": list(range(classes))}, 1),
            ("Scaler", [x], {"scale": [2.0], "offset": [1.0]}, 1),
            ("SVMClassifier", [x], svm | labels, 2),
            (
                "SVMRegressor",
                [x],
                {"coefficients": [1.0, 1.0], "rho": [0.0], "kernel_params": [1.0, 0.0, 1.0]},
                1,
            ),
        ]
    )
    return Call(name, 18, inputs, attrs, outputs, "ai.onnx.ml")


MAKERS = [
    *(conv, conv_transpose, pool, slice_, resize, pad, reshape, squeeze, split, reduction, broadcast, einsum),
    *(recurrent, gather, range_, signal, attention, microsoft_attention, microsoft, machine_learning),
    microsoft_products,
]
