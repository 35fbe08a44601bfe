"""Elementwise functions that are made of the common ones."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from oxtrace import _core
from oxtrace._core import Tensor
from oxtrace._errors import DTypeError
from oxtrace._ops import pure
from oxtrace._tensor.lowering import (
    convert,
    elementwise,
    floating,
    full_like,
    is_float,
    precise,
    promoted,
    runnable,
    tensor_of,
    where,
)
from oxtrace._tensor.placement import finfo


@elementwise
def _where_self(input: Tensor, condition: Any, other: Any) -> Tensor:
    return where(condition, input, other)


@elementwise
def rsub(input: Tensor, other: Any, *, alpha: Any = None) -> Tensor:
    return convert(other, _core.result_type(input, other)).sub(input, alpha)


@elementwise
def square(input: Tensor) -> Tensor:
    return input**2


@elementwise
def float_power(input: Tensor, exponent: Any) -> Tensor:
    return input.double() ** convert(exponent, np.float64)


@elementwise
def trunc(input: Tensor) -> Tensor:
    return where(input < 0, input.ceil(), input.floor()) if is_float(input.dtype) else input


@elementwise
def frac(input: Tensor) -> Tensor:
    return input - trunc(input)


def round_to_decimals(input: Tensor, decimals: int) -> Tensor:
    x, scale = precise(input), 10.0 ** abs(decimals)
    return ((x * scale).round() / scale if decimals >= 0 else (x / scale).round() * scale).to(input.dtype)


@elementwise
def log2(input: Tensor) -> Tensor:
    # In float64, so that a power of two gives a whole number, which `floor` or `long` may be waiting for.
    return (input.double().log() / math.log(2)).to(floating(input).dtype)


@elementwise
def log10(input: Tensor) -> Tensor:
    return (input.double().log() / math.log(10)).to(floating(input).dtype)


@elementwise
def log1p(input: Tensor) -> Tensor:
    x = precise(input)
    total = x + 1
    kept = total - 1  # what the sum has kept of x; the quotient makes up for the rest
    return where(kept == 0, x, total.log() * where(kept == x, 1, x / kept)).to(floating(input).dtype)


@elementwise
def expm1(input: Tensor) -> Tensor:
    x = precise(input)
    return ((x * 0.5).tanh() * (x.exp() + 1)).to(floating(input).dtype)


@elementwise
def exp2(input: Tensor) -> Tensor:
    return 2.0 ** floating(input)


@elementwise
def ldexp(input: Tensor, other: Any) -> Tensor:
    x, exponent = map(floating, promoted(input, other))
    return x * exp2(exponent)


@elementwise
def erfc(input: Tensor) -> Tensor:
    # 1 - erf(x) would lose the tail. The midpoint rule gives the integral in
    #     erfc(x) = 2x / pi * exp(-x^2) * integral from 0 of exp(-t^2) / (t^2 + x^2) dt
    # to float64's precision, with a term for the poles at t = ix while they are near.
    x, step = input.double(), 0.5
    size = x.abs().clamp(max=30)  # from where it is 0
    squares = ((np.arange(13) + 0.5) * step) ** 2
    weights = tensor_of(np.exp(-squares) * (2 * step / math.pi))
    integral = (weights / ((size * size).unsqueeze(-1) + squares)).sum(-1)
    poles = where(size < math.pi / step, 2 / ((size * (math.tau / step)).exp() + 1), 0)
    tail = size * integral * (-size * size).exp() + poles
    return where(x < 0, 2 - tail, tail).to(floating(input).dtype)


@elementwise
def erfinv(input: Tensor) -> Tensor:
    """The inverse of the error function, for elements from -1 to 1."""
    x = precise(input)
    size = x.abs()
    # Winitzki's approximation has three digits, and each step of Halley's method triples them.
    spread = -((1 - size) * (1 + size)).log()
    middle = 2 / (math.pi * 0.147) - spread / 2
    y = ((middle * middle + spread / 0.147).sqrt() - middle).clamp(min=0).sqrt()
    for _ in range(3 if x.dtype == np.float64 else 2):
        excess = where(size < 0.5, y.erf() - size, (1 - size) - erfc(y))
        y = y - excess / ((-y * y).exp() * (2 / math.sqrt(math.pi)) + y * excess)
    y = where(size < 1, y, where(size == 1, math.inf, math.nan))
    return (y * x.sign()).to(floating(input).dtype)


@elementwise
def logit(input: Tensor, eps: float | None = None) -> Tensor:
    x = precise(input) if eps is None else precise(input).clamp(eps, 1 - eps)
    return (x / (1 - x)).log().to(floating(input).dtype)


@elementwise
def sinc(input: Tensor) -> Tensor:
    angle = precise(input) * math.pi
    return where(angle == 0, 1, angle.sin() / angle).to(floating(input).dtype)


@elementwise
def deg2rad(input: Tensor) -> Tensor:
    return input * (math.pi / 180)


@elementwise
def rad2deg(input: Tensor) -> Tensor:
    return input * (180 / math.pi)


@elementwise
def signbit(input: Tensor) -> Tensor:
    return (input < 0) | (input.reciprocal() < 0) if is_float(input.dtype) else input < 0


@elementwise
def copysign(input: Tensor, other: Any) -> Tensor:
    x, sign = map(floating, promoted(input, other))
    return x.abs() * (1 - 2 * signbit(sign).to(x.dtype))


@elementwise
def atan2(input: Tensor, other: Any) -> Tensor:
    y, x = map(floating, promoted(input, other))
    slope = where(y.abs() == x.abs(), y.sign() * x.sign(), y / x)  # also for two zeros or two infinities
    return slope.atan() + signbit(x).to(x.dtype) * copysign(convert(math.pi, x.dtype), y)


@elementwise
def hypot(input: Tensor, other: Any) -> Tensor:
    a, b = map(floating, promoted(input, other))
    x, y = precise(a).abs(), precise(b).abs()
    longer = x.maximum(y)
    ratio = where(longer == 0, 0, x.minimum(y) / longer)  # the squares themselves may overflow
    return where(isinf(x) | isinf(y), math.inf, longer * (ratio * ratio + 1).sqrt()).to(a.dtype)


@elementwise
def logaddexp(input: Tensor, other: Any) -> Tensor:
    a, b = map(floating, promoted(input, other))
    return a.maximum(b) + log1p(where(a == b, 0, -(a - b).abs()).exp())


@elementwise
def xlogy(input: Tensor, other: Any) -> Tensor:
    x, y = map(floating, promoted(input, other))
    return where((x == 0) & ~isnan(y), 0, x * y.log())


@elementwise
def heaviside(input: Tensor, values: Any) -> Tensor:
    return where(input == 0, values, (input > 0).to(input.dtype))


@elementwise
def lerp(input: Tensor, end: Any, weight: Any) -> Tensor:
    # From the nearer end, as in PyTorch, so that a weight of 1 gives `end` itself.
    dtype = _core.result_type(input, end, weight)
    start, stop = (precise(convert(x, dtype)) for x in (input, end))
    span = stop - start
    if isinstance(weight, int | float):
        return (start + span * weight if abs(weight) < 0.5 else stop - span * (1 - weight)).to(dtype)
    share = convert(weight, span.dtype)
    return where(share.abs() < 0.5, start + span * share, stop - span * (1 - share)).to(dtype)


@elementwise
def addcmul(input: Tensor, tensor1: Any, tensor2: Any, *, value: Any = 1) -> Tensor:
    return input.add(tensor_of(tensor1).mul(value).mul(tensor2))


@elementwise
def addcdiv(input: Tensor, tensor1: Any, tensor2: Any, *, value: Any = 1) -> Tensor:
    return input.add(tensor_of(tensor1).mul(value) / tensor2)


@elementwise
def isnan(input: Tensor) -> Tensor:
    if not is_float(input.dtype):
        return full_like(input, False, np.bool_)
    return tensor_of(pure.IsNaN(runnable(input, "IsNaN")))


def _is_infinite(input: Tensor, **signs: int) -> Tensor:
    if not is_float(input.dtype):
        return full_like(input, False, np.bool_)
    return tensor_of(pure.IsInf(runnable(input, "IsInf"), **signs))


@elementwise
def isinf(input: Tensor) -> Tensor:
    return _is_infinite(input)


@elementwise
def isposinf(input: Tensor) -> Tensor:
    return _is_infinite(input, detect_negative=0)


@elementwise
def isneginf(input: Tensor) -> Tensor:
    return _is_infinite(input, detect_positive=0)


@elementwise
def isfinite(input: Tensor) -> Tensor:
    return input.abs() < math.inf if is_float(input.dtype) else full_like(input, True, np.bool_)


@elementwise
def isclose(
    input: Tensor, other: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    a, b = promoted(input, other)
    error = (floating(a) - floating(b)).abs()
    close = (a == b) | ((error <= atol + rtol * floating(b).abs()) & isfinite(error))
    return close | (isnan(a) & isnan(b)) if equal_nan else close


@elementwise
def nan_to_num(input: Tensor, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Tensor:
    if not is_float(input.dtype):
        return input
    limits = finfo(input.dtype)
    result = input.masked_fill(isnan(input), 0.0 if nan is None else nan)
    result = result.masked_fill(isposinf(input), limits.max if posinf is None else posinf)
    return result.masked_fill(isneginf(input), limits.min if neginf is None else neginf)


@elementwise
def fmax(input: Tensor, other: Any) -> Tensor:
    a, b = promoted(input, other)
    return where((a > b) | isnan(b), a, b)


@elementwise
def fmin(input: Tensor, other: Any) -> Tensor:
    a, b = promoted(input, other)
    return where((a < b) | isnan(b), a, b)


@elementwise
def logical_not(input: Tensor) -> Tensor:
    return ~input.bool()


@elementwise
def logical_and(input: Tensor, other: Any) -> Tensor:
    return input.bool() & convert(other, np.bool_)


@elementwise
def logical_or(input: Tensor, other: Any) -> Tensor:
    return input.bool() | convert(other, np.bool_)


@elementwise
def logical_xor(input: Tensor, other: Any) -> Tensor:
    return input.bool() ^ convert(other, np.bool_)


def _shifted(value: Any, count: Any) -> tuple[Tensor, Any]:
    """The value in the result's dtype, and the count, with 64 for one that is out of range, as in PyTorch."""
    x = convert(value, _core.result_type(value, count))
    if x.dtype.kind not in "iu":
        raise DTypeError(f"shifts take integers, not {x.dtype}")
    if isinstance(count, int):
        return x, count if 0 <= count < 64 else 64
    counts = tensor_of(count).long()
    return x, where((counts < 0) | (counts > 64), 64, counts)


def _power_of_two(exponent: Any) -> Any:
    """As an int64, wrapped."""
    powers = [*(1 << i for i in range(63)), -(1 << 63), 0]
    return powers[exponent] if isinstance(exponent, int) else tensor_of(powers)[exponent]


@elementwise
def bitwise_left_shift(value: Any, other: Any) -> Tensor:
    x, count = _shifted(value, other)
    return tensor_of(x.long() * _power_of_two(count)).to(x.dtype)


@elementwise
def bitwise_right_shift(value: Any, other: Any) -> Tensor:
    x, count = _shifted(value, other)
    wide = x if x.dtype == np.uint64 else x.long()
    # No int64 holds 2**63, so a count that may be so large is taken in two steps.
    for step in [count] if isinstance(count, int) and count < 63 else [count // 2, count - count // 2]:
        wide = wide // (1 << step if isinstance(step, int) else _power_of_two(step).to(wide.dtype))
    return wide.to(x.dtype)
