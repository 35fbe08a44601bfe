"""What Python's ints can do beyond a size's arithmetic, for Dims and for the numbers of wrapped code."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from oxtrace import _core
from oxtrace._core import Tensor


def require_fit(function: Callable[[Any, Any], Any], a: Any, b: Any) -> None:
    """Python's ints grow without end, and the model's wrap around."""
    x, y = (_core.as_tensor(number, np.int64).double() for number in (a, b))
    _core.guard(abs(function(x, y)) < 2.0**63, "an int fits 64 bits")


def _power_of_two(count: Tensor) -> Any:
    _core.guard((count >= 0) & (count < 63), "a shift is by 0 to 62 bits")
    return 2**count


def bit_length(number: Tensor) -> Tensor:
    return (abs(number) >= _core.as_tensor(1 << np.arange(63), None)).sum()


AS_IN_PYTHON: dict[Any, Any] = {_power_of_two: lambda count: 2**count, bit_length: int.bit_length}


def _on_tensors(function: Callable[..., Any], *numbers: Any) -> Any:
    return _core.as_integer(function(*(_core.as_tensor(number, np.int64) for number in numbers)))


def _masked(number: Any, mask: int) -> Any:
    """`number & mask` by remainders, so that it stays an expression: `n & 6` is `n % 8 - n % 2`."""
    if mask < 0:
        return number - _masked(number, ~mask)
    runs = re.finditer("1+", f"{mask:b}"[::-1])
    return sum(number % (1 << run.end()) - number % (1 << run.start()) for run in runs)


def on_bits(sign: str, a: Any, b: Any, compute: Callable[..., Any] = _on_tensors) -> Any:
    """`&`, `|`, `^`, `<<` or `>>`. `compute` calls a function of int64 scalars on numbers."""
    a, b = (int(x) if issubclass(type(x), int | np.integer) else x for x in (a, b))
    if sign in ("<<", ">>"):
        factor = 1 << b if type(b) is int else compute(_power_of_two, b)
        return a * factor if sign == "<<" else a // factor
    if type(a) is int:
        a, b = b, a
    common = _masked(a, b) if type(b) is int else compute(operator.and_, a, b)
    return common if sign == "&" else a + b - common if sign == "|" else a + b - 2 * common


def dim_bit_length(size: Any) -> Any:
    return _core.sym_max(_on_tensors(bit_length, size), 0)
