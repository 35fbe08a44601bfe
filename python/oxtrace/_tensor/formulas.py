"""What the core lowers by a formula, because its kernel computes in a dtype that is too narrow.

All but `integer_power` take float64.
"""

from __future__ import annotations

import math
from typing import Any

from oxtrace._core import FACTS, Tensor, tracked_elements
from oxtrace._ops.pure import converted
from oxtrace._tensor.lowering import tensor_of, where, with_shape


def tan(x: Tensor) -> Tensor:
    return x.sin() / x.cos()


def atan(x: Tensor) -> Tensor:
    # The tangent of what float32 has missed is that small angle itself.
    rough, slope = x.float().atan().double(), x.clamp(-1e300, 1e300)
    return rough + (slope * rough.cos() - rough.sin()) / (rough.cos() + slope * rough.sin())


def asin(x: Tensor) -> Tensor:
    return atan(x / ((1 - x) * (1 + x)).sqrt())


def acos(x: Tensor) -> Tensor:
    return atan(((1 - x) / (1 + x)).sqrt()) * 2


def cosh(x: Tensor) -> Tensor:
    root = (x.abs() * 0.5).exp()  # its square may overflow where the result does not
    return root * 0.5 * root + 0.5 / root / root


def sinh(x: Tensor) -> Tensor:
    return x.tanh() * cosh(x)


def _unless_huge(x: Tensor, result: Tensor) -> Tensor:
    """Both asinh and acosh tend to log(2x), where 2x may overflow."""
    return where(x > 1e300, x.log() + math.log(2), result)


def asinh(x: Tensor) -> Tensor:
    size = x.abs()
    inverse = size.reciprocal()
    result = (size + size / (inverse + (inverse * inverse + 1).sqrt())).log1p()
    return _unless_huge(size, result) * x.sign()


def acosh(x: Tensor) -> Tensor:
    return _unless_huge(x, (x - 1 + (x - 1).sqrt() * (x + 1).sqrt()).log1p())


def atanh(x: Tensor) -> Tensor:
    return (x.abs() * 2 / (1 - x.abs())).log1p() * 0.5 * x.sign()


def erf(x: Tensor) -> Tensor:
    return tensor_of(converted("Erf", 9, as_formula=True)(x))


def integer_power(base: Tensor, exponent: Tensor) -> Tensor:
    """Of two int64 tensors, wrapped around as in PyTorch."""
    assert FACTS["integers_go_through_float64"]
    if base.shape == () and list(tracked_elements(base) or ()) == [2]:
        return base.new_ones(()) << exponent

    def step(product: Tensor, square: Tensor, bits: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return product * where(bits % 2 == 1, square, 1), square * square, bits // 2

    # A negative power is 0, but for those of 1 and -1, which depend on the last bit alone.
    is_negative = exponent < 0
    first = where(is_negative & (base.abs() != 1), 0, 1)
    carried: Any = first, base, where(is_negative, exponent % 2, exponent)
    known = tracked_elements(exponent)
    if known is not None and all(type(power) is int for power in known):
        for _ in range(max([1, *known]).bit_length()):
            carried = step(*carried)
    else:
        from oxtrace._ops.control import while_loop

        carried = while_loop(lambda _, __, bits: bits.any(), step, carried)
    return with_shape(carried[0], first.shape)


def by_formula(name: str, *operands: Tensor) -> Tensor:
    """The core asks for each of this file's functions by its name."""
    result: Tensor = globals()[name](*operands)
    return result
