"""Quantized tensors. No gradient passes through their integers."""

from collections.abc import Sequence
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from oxtrace.torch.training.kernel_table import MICROSOFT, kernel
from oxtrace.torch.training.kernels.layout import along
from oxtrace.torch.training.kernels.windows import AutoPad, conv
from oxtrace.torch.training.torch_dtypes import HELD, limits

_UINT8 = 2


def _spread(parameter: Tensor, x: Tensor, axis: int, block_size: int) -> Tensor:
    """A scale or zero point, for the whole of `x`, for each slice or for each block."""
    if parameter.numel() == 1:
        return parameter.reshape(())
    if block_size:
        return parameter.repeat_interleave(block_size, axis).narrow(axis, 0, x.shape[axis])
    return along(axis, parameter, x.ndim)


@kernel("QuantizeLinear", any_dtype=True)
def quantize(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    result: int,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: Literal[1] = 1,
) -> Tensor:
    dtype = HELD.get(precision, scale.dtype if scale.is_floating_point() else torch.float64)
    steps = (x.detach().to(dtype) / _spread(scale.detach(), x, axis, block_size).to(dtype)).float()
    steps = steps if HELD[result].is_floating_point else steps.round()
    if zero is not None:
        steps = steps + _spread(zero.float(), x, axis, block_size)
    return steps.clamp(*limits(result)).to(HELD[result])


@kernel("DequantizeLinear", any_dtype=True)
def dequantize(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    steps = x.float() if zero is None else x.float() - _spread(zero.float(), x, axis, block_size)
    return (steps * _spread(scale, x, axis, block_size)).to(HELD.get(output_dtype, scale.dtype))


@kernel("DynamicQuantizeLinear", outputs=3)
def dynamic_quantize(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    low, high = F.pad(x.detach().flatten(), [0, 1]).aminmax()  # the range includes 0
    scale = torch.where(high == low, 1, (high - low) / 255)
    zero = (-low / scale).round().clamp(0, 255).byte()
    return quantize(x, scale, zero, result=_UINT8), scale, zero


def _centered(x: Tensor, zero: Tensor | None, axis: int) -> Tensor:
    """In float64, whose sums of such products are exact."""
    return x.double() if zero is None else x.double() - _per(zero, x, axis)


def _per(parameter: Tensor, x: Tensor, axis: int) -> Tensor:
    return parameter if parameter.ndim > 1 else _spread(parameter, x, axis, 0)


@kernel("MatMulInteger")
def matmul_integer(
    a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Tensor:
    return (_centered(a, a_zero, -2) @ _centered(b, b_zero, -1)).long().int()


@kernel("ConvInteger")
def conv_integer(
    x: Tensor,
    w: Tensor,
    x_zero: Tensor | None = None,
    w_zero: Tensor | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Tensor:
    x, w = _centered(x, x_zero, 1), _centered(w, w_zero, 0)
    return (
        conv(x, w, auto_pad=auto_pad, dilations=dilations, group=group, pads=pads, strides=strides)
        .long()
        .int()
    )


def _requantized(sums: Tensor, factor: Tensor, zero: Tensor, dtype: int) -> Tensor:
    return ((sums.float() * factor).round() + zero).clamp(*limits(dtype)).to(zero.dtype)


@kernel("QLinearMatMul")
def qlinear_matmul(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
    *,
    result: int,
) -> Tensor:
    factor = _per(a_scale.float(), a, -2) * _per(b_scale.float(), b, -1) / scale.float()
    return _requantized(matmul_integer(a, b, a_zero, b_zero), factor, zero, result)


@kernel("QLinearConv")
def qlinear_conv(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
    bias: Tensor | None = None,
    *,
    result: int,
    auto_pad: AutoPad = "NOTSET",
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Tensor:
    sums = conv_integer(
        x, w, x_zero, w_zero, auto_pad=auto_pad, dilations=dilations, group=group, pads=pads, strides=strides
    )
    sums = sums if bias is None else sums + along(1, bias, x.ndim)
    return _requantized(sums, x_scale * _per(w_scale, x, 1) / scale, zero, result)


def _unpacked(packed: Tensor, rows: int, bits: int) -> Tensor:
    shifts = torch.arange(0, 8, bits, dtype=torch.uint8, device=packed.device)
    return torch.bitwise_and(packed[..., None] >> shifts, 2**bits - 1).reshape(rows, -1)


# `accuracy_level` is the least precision that will do.
@kernel(MICROSOFT + "MatMulNBits")
def matmul_n_bits(
    x: Tensor,
    packed: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    g_idx: None = None,
    bias: Tensor | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    accuracy_level: int = 0,
    bits: Literal[2, 4, 8] = 4,
) -> Tensor:
    steps = _unpacked(packed, N, bits).reshape(N, -1, block_size).to(scales.dtype)
    if zeros is None:
        steps = steps - 2 ** (bits - 1)
    else:
        zeros = zeros.reshape(N, -1) if zeros.is_floating_point() else _unpacked(zeros, N, bits)
        steps = steps - zeros[:, : steps.shape[1], None]
    return F.linear(x, (steps * scales.reshape(N, -1, 1)).flatten(1)[:, :K], bias)
