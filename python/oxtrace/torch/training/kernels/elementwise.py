"""Arithmetic, logic, activations and casts."""

import functools
from collections.abc import Callable
from typing import Literal

import onnx_ir as ir
import torch
import torch.nn.functional as F
from torch import Tensor

from oxtrace.torch.training.kernel_table import MICROSOFT, TensorOrNumber, kernel
from oxtrace.torch.training.torch_dtypes import HELD, SUB_BYTE, limits

_AS_IN_TORCH = """Abs Acos Acosh Add Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Expm1 Floor Greater
IsNaN Less Log Log1p Mul Neg Reciprocal Relu Round Sigmoid Sin Sinh Sqrt Sub Tan Tanh"""
_RENAMED: dict[str, Callable[..., Tensor]] = {
    "And": torch.logical_and,
    "BitwiseAnd": torch.bitwise_and,
    "BitwiseNot": torch.bitwise_not,
    "BitwiseOr": torch.bitwise_or,
    "BitwiseXor": torch.bitwise_xor,
    "Equal": torch.eq,
    "GreaterOrEqual": torch.ge,
    "LessOrEqual": torch.le,
    "Not": torch.logical_not,
    "Or": torch.logical_or,
    "Xor": torch.logical_xor,
}
for _op in _AS_IN_TORCH.split():
    kernel(_op, pointwise=True)(getattr(torch, _op.lower()))
for _op, _function in _RENAMED.items():
    kernel(_op)(_function)
kernel("Where")(torch.where)

_SIGNED = {
    torch.uint8: torch.int8,
    torch.uint16: torch.int16,
    torch.uint32: torch.int32,
    torch.uint64: torch.int64,
}
Approximation = Literal["none", "tanh"]


@kernel("Div", pointwise=True)
def div(a: Tensor, b: Tensor) -> Tensor:
    return a / b if a.is_floating_point() else torch.div(a, b, rounding_mode="trunc")


@kernel("Mod", pointwise=True)
def mod(a: Tensor, b: Tensor, *, fmod: int = 0) -> Tensor:
    return torch.fmod(a, b) if fmod else torch.remainder(a, b)


@kernel("Pow", pointwise=True)
def power(x: Tensor, y: TensorOrNumber) -> Tensor:
    if x.is_floating_point():
        return torch.pow(x, y).to(x.dtype)
    y = torch.as_tensor(y, dtype=torch.float64 if isinstance(y, float) else None, device=x.device)
    return torch.pow(x.double() if y.is_floating_point() else x, y).to(x.dtype)


@kernel("Sign")
def sign(x: Tensor) -> Tensor:
    return torch.where(x.isnan(), x.detach(), x.sign())


@kernel("IsInf")
def is_inf(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    return (x.isneginf() & bool(detect_negative)) | (x.isposinf() & bool(detect_positive))


@kernel("BitShift", any_dtype=True)
def bit_shift(x: Tensor, y: Tensor, *, direction: Literal["LEFT", "RIGHT"]) -> Tensor:
    signed = _SIGNED.get(x.dtype, x.dtype)
    bits, count = x.view(signed), y.view(signed)
    if direction == "LEFT":
        return (bits << count).view(x.dtype)
    if signed == x.dtype:
        return bits >> count
    # Clears the copies of the sign bit that a signed shift brings in.
    kept = ~(torch.full_like(count, -1) << (8 * x.itemsize - count))
    return torch.where((count < 0) | (count >= 8 * x.itemsize), 0, (bits >> count) & kept).view(x.dtype)


@kernel("Max", pointwise=True)
def maximum(*inputs: Tensor) -> Tensor:
    return functools.reduce(torch.maximum, inputs)


@kernel("Min", pointwise=True)
def minimum(*inputs: Tensor) -> Tensor:
    return functools.reduce(torch.minimum, inputs)


@kernel("Sum", pointwise=True)
def total(*inputs: Tensor) -> Tensor:
    return functools.reduce(torch.add, inputs)


@kernel("Mean", pointwise=True)
def mean(*inputs: Tensor) -> Tensor:
    return total(*inputs) / len(inputs)


@kernel("Clip", pointwise=True)
def clip(x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    return x if low is None and high is None else torch.clamp(x, low, high)


@kernel("Celu", pointwise=True)
def celu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return F.celu(x, alpha)


@kernel("Elu", pointwise=True)
def elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return F.elu(x, alpha)


@kernel("Selu", pointwise=True)
def selu(
    x: Tensor, *, alpha: float = 1.67326319217681884765625, gamma: float = 1.05070102214813232
) -> Tensor:
    return gamma * F.elu(x, alpha)


@kernel("LeakyRelu", pointwise=True)
def leaky_relu(x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return F.leaky_relu(x, alpha)


@kernel("PRelu", pointwise=True)
def prelu(x: Tensor, slope: Tensor) -> Tensor:
    return torch.where(x > 0, x, x * slope)


@kernel("ThresholdedRelu")
def thresholded_relu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return torch.where(x > alpha, x, 0)


@kernel("Shrink")
def shrink(x: Tensor, *, bias: float = 0.0, lambd: float = 0.5) -> Tensor:
    return torch.where(x < -lambd, x + bias, torch.where(x > lambd, x - bias, 0)).to(x.dtype)


@kernel("HardSigmoid", pointwise=True)
def hard_sigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return (x * alpha + beta).clamp(0, 1)


@kernel("HardSwish", pointwise=True)
def hard_swish(x: Tensor) -> Tensor:
    return F.hardswish(x)


@kernel("Mish", pointwise=True)
def mish(x: Tensor) -> Tensor:
    return F.mish(x)


@kernel("Softplus", pointwise=True)
def softplus(x: Tensor) -> Tensor:
    return F.softplus(x, threshold=40)  # from there on it is x in float64 too


@kernel("Softsign", pointwise=True)
def softsign(x: Tensor) -> Tensor:
    return x / (1 + x.abs())


@kernel("Swish", pointwise=True)
def swish(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return F.silu(x) if alpha == 1 else x * torch.sigmoid(alpha * x)


@kernel("SwiGLU", pointwise=True)
def swiglu(a: Tensor, b: Tensor, *, alpha: float = 1.0) -> Tensor:
    return swish(a, alpha=alpha) * b


@kernel("Gelu", MICROSOFT + "Gelu", pointwise=True)
def gelu(x: Tensor, *, approximate: Approximation = "none") -> Tensor:
    return F.gelu(x, approximate=approximate)


@kernel("GeGLU", pointwise=True)
def geglu(a: Tensor, b: Tensor, *, approximate: Approximation = "none") -> Tensor:
    return F.gelu(a, approximate=approximate) * b


@kernel(MICROSOFT + "BiasGelu", pointwise=True)
def bias_gelu(x: Tensor, bias: Tensor) -> Tensor:
    return F.gelu(x + bias)


@kernel(MICROSOFT + "BiasSplitGelu")
def bias_split_gelu(x: Tensor, bias: Tensor) -> Tensor:
    value, gate = (x + bias).chunk(2, -1)
    return value * F.gelu(gate)


@kernel(MICROSOFT + "FastGelu", pointwise=True)
def fast_gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    return F.gelu(x if bias is None else x + bias, approximate="tanh")


@kernel(MICROSOFT + "QuickGelu", pointwise=True)
def quick_gelu(x: Tensor, *, alpha: float = 1.702) -> Tensor:
    return swish(x, alpha=alpha)


def _to_sub_byte(node: ir.Node) -> str | None:
    return "a result of less than a byte" if node.outputs[0].dtype in SUB_BYTE else None


# `round_mode` is only for float8e8m0, which is refused.
@kernel("Cast", any_dtype=True, refuses=_to_sub_byte)
def cast(x: Tensor, *, to: int, saturate: Literal[1] = 1, round_mode: str = "up") -> Tensor:
    dtype = HELD[to]
    if dtype.is_floating_point and dtype.itemsize == 1:
        x = x.float().clamp(*limits(to))
    return x.to(dtype)


@kernel("CastLike", any_dtype=True, refuses=_to_sub_byte)
def cast_like(
    x: Tensor, like: Tensor, *, result: int, saturate: Literal[1] = 1, round_mode: str = "up"
) -> Tensor:
    return cast(x, to=result) if like.itemsize == 1 else x.to(like.dtype)


@kernel("BitCast", any_dtype=True)
def bit_cast(x: Tensor, *, to: Literal[1, 2, 3, 4, 5, 6, 7, 9, 10, 11, 12, 13, 16]) -> Tensor:
    if x.itemsize != HELD[to].itemsize:  # after `module.to(dtype)`
        raise TypeError(f"the bits of {x.dtype} are not those of {HELD[to]}")
    return x.view(HELD[to])
