"""Nodes whose spelling or meaning depends on the opset, each with the opsets that it must reach."""

from dataclasses import dataclass

import numpy as np
from onnx import TensorProto, numpy_helper

rng = np.random.default_rng(0)


@dataclass
class Case:
    """Arrays among the inputs are fed at run time. Lists and NumPy scalars are constants."""

    op: str
    version: int
    inputs: tuple
    attributes: dict
    outputs: int = 1
    oldest: int = 7
    newest: int = 29
    needs_sizes: bool = False  # going down, it needs static shapes


CASES = []


def case(op, version, *inputs, outputs=1, oldest=7, newest=29, needs_sizes=False, **attributes):
    CASES.append(Case(op, version, inputs, attributes, outputs, oldest, newest, needs_sizes))


def f(*shape, dtype=np.float32):
    return rng.standard_normal(shape).astype(dtype)


def positive(*shape):
    return np.abs(f(*shape)) + np.float32(0.5)


def floats(*items, dtype=np.float32):
    return np.array(items, dtype)


def ints(*items, dtype=np.int64):
    return np.array(items, dtype)


def flags(*shape):
    return rng.random(shape) < 0.6


EXTREMES = floats(-np.inf, -3, -0.5, 0, 0.5, 3, np.inf, np.nan)

for name in ("Softmax", "LogSoftmax", "Hardmax"):
    case(name, 11, f(2, 3, 4))
    case(name, 13, f(2, 3, 4))
    case(name, 13, f(2, 3, 4), axis=0)
for axis in (0, 2, -1, -2):
    case("Softmax", 11, f(2, 3, 4), axis=axis)
case("Softmax", 9, f(2, 5, 1, 1))
case("Softmax", 11, f(2, 3, 0, 4))
case("Softmax", 13, f(2, 3, 4), axis=-2)

for name in ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"):
    case(f"Reduce{name}", 11, positive(2, 3, 4), axes=[0, -1], keepdims=0)
    case(f"Reduce{name}", 18, positive(2, 3, 4), [-2])
    case(f"Reduce{name}", 18, (positive if name == "LogSum" else f)(2, 3), noop_with_empty_axes=1)
case("ReduceSum", 11, f(2, 3), axes=[])
case("ReduceMean", 13, f(2, 3), axes=[])
case("ReduceSum", 13, f(2, 3), [])
case("ReduceSum", 13, f(2, 3), [], noop_with_empty_axes=1)
case("ReduceSum", 13, f(2, 3), [1], noop_with_empty_axes=1)
case("ReduceMean", 18, f(2, 3), ints(1), oldest=18)
case("ReduceLogSum", 18, ints([10, 12], [1, 200]), [1])
case("ReduceLogSumExp", 13, ints([1, 2], [30, 5], dtype=np.int32), axes=[1])
for name in ("ReduceMax", "ReduceMin"):
    case(name, 20, flags(6, 2), [1], oldest=9)
    case(name, 12, ints([-7, 3], [100, 9], dtype=np.int8), axes=[1])

for name in ("ArgMax", "ArgMin"):
    case(name, 13, f(3, 4), axis=-1, select_last_index=0)
    case(name, 13, floats(1, 1, 0, 0), select_last_index=1, oldest=12)
case("Concat", 13, f(2, 3), f(2, 1), axis=-1)
case("Compress", 11, f(2, 3), flags(3), axis=-1, oldest=9)
case("Flatten", 13, f(2, 3, 4), axis=-1)
case("Squeeze", 11, f(1, 3, 1), axes=[-1])
case("Squeeze", 13, f(1, 3, 1), [-1])
case("Squeeze", 13, f(1, 3, 1))
case("Unsqueeze", 11, f(2, 3), axes=[-1, 0])
case("Unsqueeze", 21, f(2, 3), [-2, 0])
case("Unsqueeze", 13, f(2, 3), ints(1), oldest=13)
case("Split", 11, f(2, 6), axis=-1, outputs=3)
case("Split", 13, f(0, 6), outputs=2)
case("Split", 11, f(2, 6), axis=1, split=[1, 5], outputs=2)
case("Split", 13, f(6), [2, 4], outputs=2)
case("Split", 18, f(6), num_outputs=3, outputs=3, needs_sizes=True)
case("Split", 18, f(2, 7), axis=-1, num_outputs=3, outputs=3, needs_sizes=True)
case("Split", 18, f(2, 7), axis=1, num_outputs=2, outputs=2, oldest=13)
case("Slice", 9, f(4, 5), starts=[1, -3], ends=[2**63 - 1, -1])
case("Slice", 9, f(4, 5), starts=[1], ends=[3], axes=[1])
case("Slice", 13, f(4, 5), [1], [3], [-1], [1])
case("Slice", 13, f(4, 5), [4], [0], [-1], [-2], oldest=10)
case("Slice", 13, f(4, 5), ints(1), [3], oldest=10)
case("TopK", 9, f(3, 5), k=2, outputs=2)
case("TopK", 11, f(3, 5), [2], axis=0, largest=1, sorted=1, outputs=2)
case("TopK", 11, f(3, 5), [2], largest=0, outputs=2, oldest=11)
case("Pad", 10, f(2, 3), pads=[0, 1, 2, 0], value=1.5)
case("Pad", 10, f(2, 3, dtype=np.float64), pads=[0, 1, 1, 0], value=0.1)
case("Pad", 10, f(3, 3), pads=[0, 1, 2, 0], mode="reflect")
case("Pad", 18, f(2, 3, 2), [1, 2, 3, 0], np.float32(2), [-1, 0])
case("Pad", 18, f(2, 3), ints(1, 2), None, [1], oldest=11)
case("Pad", 13, f(2, dtype=np.float64), [1, 0], np.float64(0.1), oldest=11)
case("Pad", 19, f(2, 3), [0, 1, 0, 1], mode="wrap", oldest=19)
case("Shape", 15, f(2, 3, 4), start=1)
case("Shape", 15, f(2, 3, 4), start=-9, end=-1)
case("Shape", 15, f(2, 3, 4), start=0)
case("Reshape", 13, f(2, 3, 4), [0, -1])
case("Reshape", 14, f(2, 3, 4), [4, -1], allowzero=1)
case("Reshape", 14, f(0, 3, 4), [3, 4, 0], allowzero=1)
case("Reshape", 14, f(2, 0), ints(0, 5, 0), allowzero=1)
case("Reshape", 14, f(2, 6), ints(3, -1, 2), allowzero=1)
case("Scatter", 9, f(2, 3), ints([1, 2]), f(1, 2), axis=1, oldest=9)
case("ScatterElements", 18, f(2, 3), ints([1, 2]), f(1, 2), axis=1, reduction="none", oldest=9)
case("ScatterElements", 18, f(3), ints(1, 1), f(2), reduction="add", oldest=16)
case("ScatterND", 18, f(3), ints([1], [1]), f(2), reduction="max", oldest=18)
case("ScatterND", 29, f(3), ints([1], [1]), f(2), reduction="mean", oldest=29)
case("GatherND", 29, f(2, 3), ints([1, 2], dtype=np.int32), batch_dims=0, oldest=11)
case("GatherND", 13, f(2, 3), ints([1], [2]), batch_dims=1, oldest=12)
case("Gather", 13, f(2, 3), ints(-1, 0), axis=-1)
case("OneHot", 9, ints(0, -1, 5), np.int64(3), [0.0, 1.0], oldest=9)
case("Trilu", 14, f(2, 3, 4), oldest=11)
case("Trilu", 14, f(4, 3), np.array(-1), upper=0, oldest=11)
case("Trilu", 14, flags(3, 3), np.int64(1), oldest=11)
case("DepthToSpace", 13, f(1, 8, 2, 2), blocksize=2, mode="DCR")
case("DepthToSpace", 13, f(1, 8, 2, 2), blocksize=2, mode="CRD", oldest=11)
case("SpaceToDepth", 28, f(1, 2, 4, 4), blocksize=2, mode="DCR")
case("SpaceToDepth", 28, f(1, 2, 4, 4), blocksize=2, mode="CRD", oldest=28)
case("Constant", 13, value_ints=[1, 2])
case("Constant", 13, value_float=1.5)
case("Constant", 9, value=numpy_helper.from_array(ints(1, 2)))
case("OptionalHasElement", 18, f(2), oldest=15)
case("OptionalGetElement", 18, f(2), oldest=15)

IMAGE = f(1, 2, 5, 7)
for mode in ("nearest", "linear"):
    case("Upsample", 7, IMAGE, scales=[1.0, 1.0, 2.0, 1.5], mode=mode)
    case("Upsample", 9, IMAGE, floats(1, 1, 1.7, 3), mode=mode, oldest=9)
    case("Resize", 10, IMAGE, [1.0, 1.0, 2.0, 1.3], mode=mode)
    case("Resize", 10, IMAGE, [1.0, 1.0, 0.6, 0.45], mode=mode, oldest=10)
    case("Resize", 10, IMAGE, [1.0, 1.0, 0.7, 2.5], mode=mode, oldest=10)
    case("Resize", 10, IMAGE, floats(1, 1, 2.3, 0.6), mode=mode, oldest=10)
    case("Resize", 11, IMAGE, floats(), floats(), [1, 2, 8, 3], mode=mode, oldest=11)
    case("Resize", 13, IMAGE, None, [1.0, 1.0, 2.0, 0.6], mode=mode, oldest=11)
case("Resize", 10, IMAGE, [1.0, 1.1, 0.5, 1.0], oldest=10)
case("Resize", 10, IMAGE, floats(1, 1.1, 0.5, 1), oldest=10)
case("Resize", 10, IMAGE, floats(1, 1.1, 1, 1), oldest=10)
for rounding, newest in [("floor", 29), ("round_prefer_floor", 29), ("ceil", 12), ("round_prefer_ceil", 12)]:
    for scales in ([1.0, 1.0, 2.0, 3.0], [1.0, 1.0, 0.5, 1.7], [1.0, 1.0, 1.0, 0.25]):
        tf = {"coordinate_transformation_mode": "tf_half_pixel_for_nn", "nearest_mode": rounding}
        case("Resize", 11, f(1, 2, 8, 12), floats(), scales, **tf, oldest=11, newest=newest)
ASYMMETRIC = {"coordinate_transformation_mode": "asymmetric"}
CROP = {"coordinate_transformation_mode": "tf_crop_and_resize", "mode": "linear"}
case("Resize", 19, IMAGE, None, [1.0, 1.0, 2.0, 1.5], nearest_mode="floor", **ASYMMETRIC)
case("Resize", 19, IMAGE, None, [1.0, 1.0, 2.0, 1.5], **ASYMMETRIC, oldest=11)
case("Resize", 18, IMAGE, None, [2.0, 1.5], axes=[3, 2], oldest=11)
case("Resize", 18, IMAGE, None, None, ints(4), axes=[2], antialias=0, oldest=11)
case("Resize", 18, IMAGE, [0.1, 0.2, 0.8, 0.9], None, [3, 4], axes=[2, 3], **CROP, oldest=11)
case("Resize", 18, IMAGE, None, None, [1, 2, 2, 3], mode="linear", antialias=1, oldest=18)
case("Resize", 18, IMAGE, None, None, [4, 4], axes=[2, 3], keep_aspect_ratio_policy="not_larger", oldest=18)
REGIONS = IMAGE, floats([0.5, 1, 4, 3]), ints(0)
case("RoiAlign", 10, *REGIONS, output_height=2, output_width=2, oldest=10)
case("RoiAlign", 16, *REGIONS, output_height=2, oldest=16)
case("RoiAlign", 16, *REGIONS, coordinate_transformation_mode="output_half_pixel", oldest=10)
for old, new in [("bilinear", "linear"), ("bicubic", "cubic"), ("nearest", "nearest")]:
    case("GridSample", 16, IMAGE, f(1, 3, 3, 2), mode=old, oldest=16)
    case("GridSample", 20, IMAGE, f(1, 3, 3, 2), mode=new, oldest=16)
case("GridSample", 20, f(1, 1, 3, 3, 3), f(1, 2, 2, 2, 3), oldest=20)
WINDOW = {"kernel_shape": [3], "strides": [3], "pads": [1, 1]}
case("MaxPool", 10, f(1, 2, 5), **WINDOW, ceil_mode=1, oldest=10)
case("MaxPool", 22, f(1, 2, 5), **WINDOW, ceil_mode=1, oldest=10)
case("MaxPool", 22, f(1, 2, 5), **WINDOW, ceil_mode=0, dilations=[1], storage_order=0)
case("MaxPool", 12, f(1, 2, 5), **WINDOW, outputs=2, oldest=8)
case("AveragePool", 10, f(1, 2, 6), **WINDOW, ceil_mode=1, count_include_pad=1, oldest=10)
case("AveragePool", 22, f(1, 2, 6), **WINDOW, dilations=[1])
case("AveragePool", 22, f(1, 2, 9), **WINDOW, dilations=[2], oldest=19)
case("LpPool", 18, f(1, 2, 6), **WINDOW, ceil_mode=0)
for padding in ({"auto_pad": "SAME_UPPER"}, {"auto_pad": "SAME_LOWER"}, {"output_shape": [8]}):
    case("ConvTranspose", 10, f(1, 2, 4), f(2, 1, 3), strides=[2], **padding)

case("BatchNormalization", 7, f(2, 3, 4), f(3), f(3), f(3), positive(3), spatial=1)
case("BatchNormalization", 7, f(2, 3, 4), f(3, 4), f(3, 4), f(3, 4), positive(3, 4), spatial=0)
case("BatchNormalization", 9, f(2, 3, 4), f(3), f(3), f(3), positive(3), momentum=0.8, outputs=5)
case("BatchNormalization", 15, f(2, 3, 4), f(3), f(3), f(3), positive(3), training_mode=0)
case("BatchNormalization", 15, f(2, 3, 4), f(3), f(3), f(3), positive(3), training_mode=1, outputs=3)
case("GroupNormalization", 18, f(2, 6, 3), f(2), f(2), num_groups=2)
case("GroupNormalization", 21, f(2, 6, 3, 2), f(6), f(6), num_groups=3, epsilon=0.01)
case("LayerNormalization", 17, f(2, 3, 4), f(4), f(4))
case("LayerNormalization", 17, f(2, 3, 4), f(3, 4), axis=1, epsilon=0.1, outputs=3)
case("LayerNormalization", 17, f(2, 8, dtype=np.float16) * 300, f(8, dtype=np.float16))
case("RMSNormalization", 23, f(2, 3, 4), f(4))
case("RMSNormalization", 23, f(2, 3, 4), f(3, 4), axis=-2, epsilon=0.1)
case("MeanVarianceNormalization", 29, f(2, 3, 4, 2), axes=[0, 2], epsilon=1e-9, oldest=9)
case("MeanVarianceNormalization", 29, f(2, 3, 4, 2), axes=[0, 2], epsilon=0.1, oldest=29)
case("Dropout", 7, f(2, 3), ratio=0.3)
case("Dropout", 7, f(2, 3), outputs=2)
case("Dropout", 10, f(2, 3), outputs=2)
case("Dropout", 13, f(2, 3), np.array(0.2, np.float32), np.bool_(False), seed=1)
case("Dropout", 13, f(2, 3), outputs=2, oldest=8)
case("Dropout", 13, f(2, 3), np.float32(0), np.bool_(True), oldest=12)

case("Clip", 7, EXTREMES)
case("Clip", 7, EXTREMES, min=-1.0)
case("Clip", 7, EXTREMES.astype(np.float16), min=0.0, max=3.4e38)
case("Clip", 13, EXTREMES, None, np.float32(1))
case("Clip", 13, f(8), np.array(-0.5, np.float32), np.array(0.2, np.float32), oldest=8)
for name in ("Max", "Min", "Sum", "Mean"):
    case(name, 13, f(2, 3), f(2, 3), needs_sizes=True)
    case(name, 13, f(2, 3), f(1, 3), oldest=8)
for name in ("Add", "Sub", "Mul", "Div"):
    case(name, 14, ints(200, 7, 3, dtype=np.uint8), ints(100, 2, 9, dtype=np.uint8))
case("Mod", 28, floats(-5.5, 5.5, 4, -1e-30, 3), floats(2, -2, -2, 1e-20, 5), oldest=10)
case("Mod", 28, ints(-5, 5), ints(3, -3), oldest=10)
case("BitShift", 28, *[ints(5, 33, dtype=np.uint32)] * 2, direction="LEFT", oldest=11)
case("Gemm", 13, f(2, 3), f(3, 4), alpha=2.0)
case("Gemm", 29, f(2, 3), f(3, 4), floats(np.nan), beta=0.0)
case("Gemm", 29, f(2, 2, 3), f(3, 4), oldest=29)
case("DFT", 17, f(1, 4, 3, 1), oldest=17)
case("DFT", 17, f(1, 4, 3, 2), np.int64(5), axis=2, oldest=17)
case("DFT", 20, f(1, 4, 3, 1), oldest=17)
case("DFT", 20, f(1, 4, 3, 1), None, np.int64(1), oldest=17)
case("HammingWindow", 17, np.array(9), oldest=17)
case("HammingWindow", 29, np.array(9), oldest=29)
case("HammingWindow", 29, np.array(9), alpha=25 / 46, beta=21 / 46, oldest=17)
case("Range", 27, np.int64(1), np.array(9), np.int64(2), stash_type=1, oldest=11)
case("Cast", 24, f(3) * 9, to=TensorProto.INT32, saturate=1, round_mode="up")
case("CastLike", 19, f(3) * 9, ints(1), saturate=1)
case("LSTM", 14, f(3, 1, 2), f(1, 8, 2), f(1, 8, 2), hidden_size=2, layout=0, outputs=3)
case("GRU", 14, f(3, 1, 2), f(1, 6, 2), f(1, 6, 2), hidden_size=2, layout=0, outputs=2)
case("RNN", 14, f(3, 1, 2), f(1, 2, 2), f(1, 2, 2), hidden_size=2, layout=0, outputs=2)
BYTES = ints([1, 200, 7], [9, 0, 77], dtype=np.uint8)
case("QuantizeLinear", 10, f(2, 3), np.float32(0.02), np.int8(3), oldest=10)
case("QuantizeLinear", 23, f(2, 3), np.float32(0.02), axis=0, block_size=0, precision=1, oldest=10)
case("QuantizeLinear", 21, f(2, 3), np.float32(0.02), output_dtype=TensorProto.INT8, oldest=10)
case("QuantizeLinear", 21, f(2, 3), positive(3) / 50, output_dtype=TensorProto.INT8, oldest=13)
case("DequantizeLinear", 10, BYTES, np.float32(0.5), np.uint8(3), oldest=10)
case("DequantizeLinear", 23, BYTES, np.float32(0.5), axis=1, output_dtype=1, oldest=10)
case("DequantizeLinear", 21, BYTES, positive(2), axis=0, oldest=13)
case("DequantizeLinear", 21, BYTES, positive(2, 2), block_size=2, oldest=21)

case("Gelu", 20, f(9) * 3, oldest=9)
case("Gelu", 20, f(9, dtype=np.float16) * 3, oldest=9)
case("Gelu", 20, f(9) * 3, approximate="tanh")
case("GeGLU", 29, f(9) * 3, f(9), oldest=9)
case("Swish", 24, f(9) * 3, alpha=1.5)
case("SwiGLU", 28, f(9) * 3, f(9))
case("HardSwish", 14, f(9) * 4)
case("Mish", 18, f(9) * 3)
case("Celu", 12, f(9) * 3, alpha=2.0)
case("ThresholdedRelu", 10, EXTREMES, alpha=0.5, oldest=9)
for name in ("GreaterOrEqual", "LessOrEqual"):
    case(name, 16, EXTREMES[:, None], EXTREMES, oldest=9)
    case(name, 16, ints([1], [2]), ints(1, 2, 3), oldest=9)

HEADS = f(2, 4, 3, 8), f(2, 2, 5, 8), f(2, 2, 5, 6)
PACKED = f(2, 3, 32), f(2, 5, 16), f(2, 5, 12)
PAST = f(2, 2, 2, 8), f(2, 2, 2, 6)
case("Attention", 23, *HEADS, oldest=8)
case("Attention", 23, *HEADS, f(3, 5), scale=0.3, softcap=2.0, oldest=9)
case("Attention", 23, *HEADS, flags(3, 5) & [[True], [False], [True]], is_causal=1, oldest=11)
case("Attention", 24, *PACKED, None, *PAST, q_num_heads=4, kv_num_heads=2, is_causal=1, outputs=3, oldest=11)
for shown in range(4):
    case(
        "Attention",
        25,
        *HEADS,
        f(3, 7),
        *PAST,
        qk_matmul_output_mode=shown,
        softcap=3.0,
        outputs=4,
        oldest=11,
    )
case("Attention", 24, *HEADS, None, None, None, ints(2, 5), is_causal=1, oldest=11)
case("Attention", 25, *HEADS, left_window_size=1, right_window_size=2, oldest=11)
case("Identity", 16, f(2))
case("Celu", 28, f(9, dtype=np.float16))
case("IsInf", 20, EXTREMES.astype(np.float16), oldest=10)
for interleaved in (0, 1):
    tables = f(9, 4), f(9, 4), ints([0, 3, 8], [2, 2, 1])
    case("RotaryEmbedding", 23, f(2, 4, 3, 8), *tables, interleaved=interleaved, oldest=10)
    partial = {"num_heads": 2, "rotary_embedding_dim": 4, "interleaved": interleaved}
    case("RotaryEmbedding", 23, f(2, 3, 16), f(2, 3, 2), f(2, 3, 2), **partial, oldest=10)
