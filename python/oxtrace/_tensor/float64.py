"""Functions that onnxruntime has for float32 only, as formulas that keep float64's precision."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray

from oxtrace._cache import cached
from oxtrace._core import Tensor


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


def asinh(x: Tensor) -> Tensor:
    size = x.abs()
    inverse = size.reciprocal()
    return (size + size / (inverse + (inverse * inverse + 1).sqrt())).log1p() * x.sign()


def acosh(x: Tensor) -> Tensor:
    return (x - 1 + (x - 1).sqrt() * (x + 1).sqrt()).log1p()


def atanh(x: Tensor) -> Tensor:
    return (x.abs() * 2 / (1 - x.abs())).log1p() * 0.5 * x.sign()


@cached()
def _gauss_rule() -> list[NDArray[np.float64]]:
    """The points above 0, and their weights."""
    return [half[20:] for half in np.polynomial.legendre.leggauss(40)]


def erf(x: Tensor) -> Tensor:
    # The defining integral by Gauss's rule. From 6 on, erf rounds to 1.
    points, weights = _gauss_rule()
    end = x.clamp(-6, 6)
    heights = ((end * end).unsqueeze(-1) * -(points**2)).exp()
    return ((heights * (weights * 2 / math.sqrt(math.pi))).sum(-1) * end).clamp(-1, 1)
