"""Floats that are quotients of sizes, and so round to sizes: `ceil(h / 32.0)` is `(h + 31) // 32`.

Such a float is the one nearest to the true quotient, and so lies on the same side of each whole number. It is
the quotient itself if the divisor is a power of two, and only then is a sum or a product a quotient again.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from oxtrace._core import Dim, sym_max, sym_min

# With constants up to these, the products of any real sizes fit a float's 53 bits.
_LARGEST_DIVIDEND, _LARGEST_DIVISOR = 1 << 20, 1 << 10


class Quotient(NamedTuple):
    dividend: Any
    divisor: Any  # positive

    @property
    def is_exact(self) -> bool:
        return (
            type(self.divisor) is int and self.divisor.bit_count() == 1 and self.divisor <= _LARGEST_DIVISOR
        )


def of_number(value: Any) -> Quotient | None:
    if isinstance(value, Dim):
        return Quotient(value, 1)
    if not isinstance(value, int | float) or abs(value) > _LARGEST_DIVIDEND or math.isnan(value):
        return None
    quotient = Quotient(*value.as_integer_ratio())
    return quotient if quotient.is_exact else None


def over_one_divisor(a: Quotient | None, b: Quotient | None) -> tuple[Any, Any] | None:
    """Two sizes that compare as the floats do."""
    if a is None or b is None or not (a.is_exact or b.is_exact):
        return None
    return a.dividend * b.divisor, b.dividend * a.divisor


def combined(operation: str, a: Quotient | None, b: Quotient | None) -> Quotient | None:
    """The result of Python's operator of that name, or of `min` or `max`. A divisor is not zero."""
    if a is None or b is None or not (a.is_exact and b.is_exact):
        return None
    if operation == "mul":
        return Quotient(a.dividend * b.dividend, a.divisor * b.divisor)
    divisor = max(a.divisor, b.divisor)
    left, right = (x.dividend * (divisor // x.divisor) for x in (a, b))
    if operation == "truediv":
        return Quotient(left, right) if (right >= 0) is True else None
    if operation == "floordiv":
        return Quotient(left // right, 1)
    function = {"add": lambda x, y: x + y, "sub": lambda x, y: x - y, "min": sym_min, "max": sym_max}
    return Quotient(function[operation](left, right), divisor) if operation in function else None


def rounded(quotient: Quotient, how: str) -> Any:
    """`how` is "floor", "ceil", "trunc" or "round"."""
    a, b = quotient
    if how == "floor":
        return a // b
    if how == "ceil":
        return -(-a // b)
    if how == "trunc":
        return sym_max(a, 0) // b - sym_max(-a, 0) // b
    # A half goes up from an odd number, and down from an even one.
    return a if b.__class__ is int and b == 1 else (2 * a + b - 1 + a // b % 2) // (2 * b)
