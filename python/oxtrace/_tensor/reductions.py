"""Reductions and running totals that are made of the common ones."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from oxtrace import _core
from oxtrace._core import Tensor
from oxtrace._errors import BadValueError, DTypeError
from oxtrace._tensor.lowering import (
    Dims,
    along,
    arange,
    as_returned,
    axes_of,
    axis_of,
    cat,
    floating,
    is_float,
    new,
    opset,
    precise,
    tensor_of,
    where,
)

_MOST_DIFFERENCES = 10_000  # each takes nodes of its own
_MOST_FACTORS = 8  # that are multiplied one by one

# Single ops, in the input's dtype.
_prod: Callable[..., Tensor] = _core.LOWERED["_prod"]
_cumprod: Callable[..., Tensor] = _core.LOWERED["_cumprod"]


@new
def allclose(
    input: Tensor, other: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    """The answer is a bool tensor."""
    return input.isclose(other, rtol, atol, equal_nan).all()


@new
def count_nonzero(input: Tensor, dim: Dims = None) -> Tensor:
    return input.bool().sum(dim)


@new
def nansum(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    return input.masked_fill(input.isnan(), 0).sum(dim, keepdim, dtype)


@new
def nanmean(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    return nansum(input, dim, keepdim, dtype=dtype) / (~input.isnan()).sum(dim, keepdim)


def _floats(name: str, input: Tensor) -> Tensor:
    if not is_float(input.dtype):
        raise DTypeError(f"{name} takes floats, not {input!r}; cast with `.float()`")
    return precise(input)


def _variance(
    input: Tensor, dim: Any, unbiased: bool, keepdim: bool, correction: Any
) -> tuple[Tensor, Tensor]:
    if isinstance(dim, bool):
        dim, unbiased = None, dim
    x = _floats("var", input)
    if x.graph.guards and input.dtype != np.float16:  # as in PyTorch: squares may leave float32's range
        x = x.double()
    correction = int(unbiased) if correction is None else correction
    mean = x.mean(dim, True)
    deviation = x - mean
    squares = deviation * deviation
    axes = axes_of(dim, x.dim())
    count = math.prod(x.shape[axis] for axis in axes)
    if correction == 0:
        variance = squares.mean(dim, keepdim)
    else:
        freedom = count - correction
        freedom = freedom.relu() if isinstance(freedom, Tensor) else _core.sym_max(freedom, 0)
        variance = squares.sum(dim, keepdim) / freedom
    return variance, (mean if keepdim else mean.squeeze(axes)).to(input.dtype)


@new
def var(
    input: Tensor, dim: Dims = None, unbiased: bool = True, keepdim: bool = False, *, correction: Any = None
) -> Tensor:
    return _variance(input, dim, unbiased, keepdim, correction)[0].to(input.dtype)


def _length(squares: Tensor) -> Tensor:
    with _core.scope("root_of_squares"):  # for `to_module`
        return squares.sqrt()


@new
def std(
    input: Tensor, dim: Dims = None, unbiased: bool = True, keepdim: bool = False, *, correction: Any = None
) -> Tensor:
    return _length(_variance(input, dim, unbiased, keepdim, correction)[0]).to(input.dtype)


@as_returned
def var_mean(
    input: Tensor, dim: Dims = None, unbiased: bool = True, keepdim: bool = False, *, correction: Any = None
) -> tuple[Tensor, Tensor]:
    variance, mean = _variance(input, dim, unbiased, keepdim, correction)
    return variance.to(input.dtype), mean


@as_returned
def std_mean(
    input: Tensor, dim: Dims = None, unbiased: bool = True, keepdim: bool = False, *, correction: Any = None
) -> tuple[Tensor, Tensor]:
    variance, mean = _variance(input, dim, unbiased, keepdim, correction)
    return _length(variance).to(input.dtype), mean


@new
def norm(input: Tensor, p: Any = 2, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    input = input if dtype is None else input.to(dtype)
    x, p = _floats("norm", input), 2 if p is None or p == "fro" else p
    if isinstance(p, str):
        raise BadValueError(f"the norm {p!r} needs singular values, for which ONNX has no op")
    if p in (1, 2):
        assert _core.FACTS["norms_ignore_axes"]  # so these are no ReduceL1 and ReduceL2
        result = x.abs().sum(dim, keepdim) if p == 1 else _length((x * x).sum(dim, keepdim))
    elif math.isinf(p):
        result = x.abs().amax(dim, keepdim) if p > 0 else x.abs().amin(dim, keepdim)
    elif p == 0:
        result = (x != 0).sum(dim, keepdim)
    else:
        result = (x.abs() ** p).sum(dim, keepdim) ** (1 / p)
    return result.to(input.dtype)


@new
def dist(input: Tensor, other: Any, p: Any = 2) -> Tensor:
    return norm(input - other, p)


def _accumulated(input: Tensor, dtype: Any) -> Tensor:
    return input.to(dtype) if dtype is not None else input if is_float(input.dtype) else input.long()


def running(x: Tensor, dim: int, combine: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """The running result of an associative function, in as many steps as the length has bits."""
    axis = axis_of(dim, x.dim())
    if x.dim() == 0:
        return x
    size = x.size(axis)
    places = arange(size)

    def step(totals: Tensor, reach: Any) -> tuple[Tensor, Any]:
        earlier = totals.index_select(axis, (places - reach).relu())
        has_earlier = (places >= reach)[(..., *[None] * (x.dim() - axis - 1))]
        return where(has_earlier, combine(earlier, totals), totals), reach * 2

    if isinstance(size, int):
        for bit in range(max(size - 1, 0).bit_length()):
            x, _ = step(x, 1 << bit)
        return x
    from oxtrace._ops.control import while_loop

    return tensor_of(while_loop(lambda _, reach: reach < size, step, (x, tensor_of(1)))[0])


@new
def cumprod(input: Tensor, dim: int, dtype: Any = None) -> Tensor:
    x = _accumulated(input, dtype)
    return _cumprod(x, dim) if opset() >= 26 else running(x, dim, lambda a, b: a * b)


@new
def prod(input: Tensor, dim: Dims = None, keepdim: bool = False, dtype: Any = None) -> Tensor:
    x = _accumulated(input, dtype)
    if is_float(x.dtype) or input.dtype == np.bool_:
        return _prod(x, dim, keepdim)
    assert _core.FACTS["integers_go_through_float64"]
    for axis in sorted(axes_of(dim, x.dim()), reverse=True):
        if isinstance(x.size(axis), int) and 0 < x.size(axis) <= _MOST_FACTORS:
            x = functools.reduce(Tensor.mul, x.unbind(axis))
        else:
            one = x.new_ones((*x.shape[:axis], 1, *x.shape[axis + 1 :]))
            x = cumprod(cat([one, x], axis), axis, x.dtype).select(axis, -1)
        x = x.unsqueeze(axis) if keepdim else x
    return x


@new
def logcumsumexp(input: Tensor, dim: int) -> Tensor:
    return running(floating(input), dim, lambda a, b: a.logaddexp(b))


@new
def diff(input: Tensor, n: int = 1, dim: int = -1, prepend: Any = None, append: Any = None) -> Tensor:
    if not 0 <= n <= _MOST_DIFFERENCES:
        raise BadValueError(f"n must be from 0 to {_MOST_DIFFERENCES}, not {n}")
    axis = axis_of(dim, input.dim())
    x = cat([part for part in (prepend, input, append) if part is not None], axis) if n else input
    for _ in range(n):
        later, earlier = x[along(axis, slice(1, None))], x[along(axis, slice(-1))]
        x = later ^ earlier if x.dtype == np.bool_ else later - earlier
    return x
