"""Extremes, sorting and searching."""

from __future__ import annotations

import collections
import math
from typing import Any

import numpy as np

from oxtrace import _core
from oxtrace._core import Tensor
from oxtrace._errors import BadValueError, DTypeError
from oxtrace._ops import pure
from oxtrace._tensor.lowering import (
    arange,
    as_returned,
    axes_of,
    axis_of,
    cat,
    convert,
    full,
    guarded,
    is_float,
    needs_shape,
    new,
    precise,
    promoted,
    runnable,
    same,
    tensor_of,
    where,
)
from oxtrace._tensor.reductions import running

ValuesAndIndices = collections.namedtuple("ValuesAndIndices", ["values", "indices"])
MinAndMax = collections.namedtuple("MinAndMax", ["min", "max"])


def _is_dim(value: Any) -> bool:
    return value is None or isinstance(value, (int, np.integer))


@as_returned
def _max(input: Tensor, dim: Any = None, keepdim: bool = False, *, other: Any = None) -> Any:
    if other is not None or not _is_dim(dim):
        return input.maximum(dim if other is None else other)
    values = input.amax(dim, keepdim)
    return values if dim is None else ValuesAndIndices(values, input.argmax(dim, keepdim))


@as_returned
def _min(input: Tensor, dim: Any = None, keepdim: bool = False, *, other: Any = None) -> Any:
    if other is not None or not _is_dim(dim):
        return input.minimum(dim if other is None else other)
    values = input.amin(dim, keepdim)
    return values if dim is None else ValuesAndIndices(values, input.argmin(dim, keepdim))


@as_returned
def aminmax(input: Tensor, *, dim: int | None = None, keepdim: bool = False) -> MinAndMax:
    return MinAndMax(input.amin(dim, keepdim), input.amax(dim, keepdim))


@as_returned
def topk(input: Tensor, k: Any, dim: int = -1, largest: bool = True, sorted: bool = True) -> ValuesAndIndices:
    if input.dim() == 0:
        return ValuesAndIndices(*(part.view(()) for part in topk(input.view(1), k, dim)))
    axis, count = axis_of(dim, input.dim()), _core.as_shape(k)
    if len(count) == 1 and same(count[0], 0):  # TopK must pick something
        nothing = input.narrow(axis, 0, 0).clone()
        return ValuesAndIndices(nothing, nothing.long().clone())
    values, indices = pure.TopK(runnable(input, "TopK"), count, axis=axis, largest=int(largest))
    return ValuesAndIndices(values.type_as(input), indices)


@as_returned
def sort(input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = False) -> ValuesAndIndices:
    """It is always stable."""
    return topk(input, input.size(dim) if input.dim() else 1, dim, descending)


@new
def argsort(input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = False) -> Tensor:
    return tensor_of(sort(input, dim, descending).indices)


@as_returned
def kthvalue(input: Tensor, k: Any, dim: int = -1, keepdim: bool = False) -> ValuesAndIndices:
    last = (part.select(dim, -1) for part in topk(input.atleast_1d(), k, dim, largest=False))
    return ValuesAndIndices(*(part.unsqueeze(dim) if keepdim and input.dim() else part for part in last))


def _middle(input: Tensor, dim: int | None, keepdim: bool, skips_nan: bool) -> Any:
    if dim is None:
        x = input.flatten()
        missing = _core.sym_max(1 - x.size(0), 0)
        if is_float(x.dtype) and not same(missing, 0):  # the median of nothing is NaN
            x = cat([x, x.new_full((missing,), math.nan)])
        return _middle(x, 0, False, skips_nan).values
    x = input.atleast_1d()
    if not is_float(x.dtype):
        return kthvalue(input, (x.size(dim) + 1) // 2, dim, keepdim)
    numbers = (~x.isnan()).sum(dim, True)  # they are sorted before any NaN
    place = (numbers - 1).relu() // 2
    place = place if skips_nan else where(numbers < x.size(dim), numbers, place)
    picked = (part.gather(dim, place) for part in sort(x, dim))
    return ValuesAndIndices(*(part if keepdim and input.dim() else part.squeeze(dim) for part in picked))


@as_returned
def median(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    return _middle(input, dim, keepdim, skips_nan=False)


@as_returned
def nanmedian(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    return _middle(input, dim, keepdim, skips_nan=True)


@new
def quantile(
    input: Tensor, q: Any, dim: int | None = None, keepdim: bool = False, *, interpolation: str = "linear"
) -> Tensor:
    if not is_float(input.dtype):
        raise DTypeError(f"quantile takes floats, not {input!r}; cast with `.float()`")
    if isinstance(q, int | float) and not 0 <= q <= 1:
        raise BadValueError(f"q must be from 0 to 1, not {q}")
    axes = axes_of(dim, input.dim())
    ordered = sort(input.flatten() if dim is None else input.atleast_1d().movedim(dim, -1)).values.movedim(
        -1, 0
    )
    shares = convert(q, input.dtype)
    shares = guarded(shares, lambda: (shares >= 0) & (shares <= 1), "q is from 0 to 1")
    places = shares * (ordered.size(0) - 1)
    roundings = {"lower": Tensor.floor, "higher": Tensor.ceil, "nearest": Tensor.round}
    if interpolation in roundings:
        result = ordered[roundings[interpolation](places).long()]
    elif interpolation in ("linear", "midpoint"):
        share = (places - places.floor())[(..., *[None] * (ordered.dim() - 1))]
        below, above = ordered[places.floor().long()], ordered[places.ceil().long()]
        result = below.lerp(above, share if interpolation == "linear" else 0.5)
    else:
        raise BadValueError(
            f"interpolation is linear, lower, higher, midpoint or nearest, not {interpolation!r}"
        )
    result = where(ordered[-1].isnan(), math.nan, result)
    kept = [1 if axis in axes else size for axis, size in enumerate(input.shape)]
    return result.view([*places.shape, *kept]) if keepdim else result


def _running_extreme(input: Tensor, dim: int, pick: str) -> ValuesAndIndices:
    values = running(input, dim, lambda a, b: getattr(a, pick)(b)).clone()
    if input.dim() == 0:
        return ValuesAndIndices(values, tensor_of(0))
    places = arange(input.size(dim))[(..., *[None] * (input.dim() - axis_of(dim, input.dim()) - 1))]
    records = where((values == input) | input.isnan(), places, 0)
    return ValuesAndIndices(values, running(records, dim, lambda a, b: a.maximum(b)))


@as_returned
def cummax(input: Tensor, dim: int) -> ValuesAndIndices:
    return _running_extreme(input, dim, "maximum")


@as_returned
def cummin(input: Tensor, dim: int) -> ValuesAndIndices:
    return _running_extreme(input, dim, "minimum")


@as_returned
def nonzero(input: Tensor, *, as_tuple: bool = False) -> Any:
    rows = pure.NonZero(input.bool().atleast_1d())
    return rows.unbind() if as_tuple else rows.t()[:, : input.dim()]


@as_returned
def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    x = precise(input) if is_float(input.dtype) else input.long()
    axis = None if dim is None else axis_of(dim, input.dim())
    if dim is None and is_float(x.dtype) and x.graph.guards:  # Unique is lost if there is a NaN
        ordered, order = sort(x.flatten())
        values, groups, counts = unique_consecutive(ordered, True, True)
        inverse = groups.scatter(0, order, groups)
    else:
        if is_float(x.dtype):
            x = guarded(x, lambda: ~input.isnan(), "there is no NaN, for unique along a dim")
        values, _, inverse, counts = pure.Unique(x.flatten() if dim is None else x, axis=axis, _outputs=4)
    inverse = inverse.view(input.shape) if dim is None else inverse
    return _with_requested(values.to(input.dtype), (inverse, return_inverse), (counts, return_counts))


def _with_requested(values: Tensor, *extras: tuple[Tensor, bool]) -> Any:
    requested = [extra for extra, is_requested in extras if is_requested]
    return (values, *requested) if requested else values


@new
def searchsorted(
    sorted_sequence: Any,
    values: Any,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
) -> Tensor:
    """Each value is compared with the whole sequence."""
    if side not in (None, "left", "right"):
        raise BadValueError(f"side is 'left' or 'right', not {side!r}")
    sequence, x = promoted(sorted_sequence, values)
    if sequence.dim() > 1:
        needs_shape(x.shape[:-1], sequence.shape[:-1], "searchsorted")
    sequence, x = sequence.unsqueeze(-2) if sequence.dim() > 1 else sequence, x.unsqueeze(-1)
    is_after = x < sequence if right or side == "right" else x <= sequence
    return (~is_after).sum(-1).to(np.int32 if out_int32 else np.int64)


@new
def bucketize(input: Tensor, boundaries: Any, *, out_int32: bool = False, right: bool = False) -> Tensor:
    return searchsorted(boundaries, input, out_int32=out_int32, right=right)


@new
def isin(elements: Any, test_elements: Any, *, assume_unique: bool = False, invert: bool = False) -> Tensor:
    x, candidates = promoted(elements, test_elements)
    found = (x.unsqueeze(-1) == candidates.flatten()).any(-1)
    return ~found if invert else found


@new
def equal(input: Tensor, other: Any) -> Tensor:
    """The answer is a bool tensor."""
    other = tensor_of(other)
    pairs = list(zip(input.size(), other.size(), strict=False))
    if input.dim() != other.dim() or any((a == b) is False for a, b in pairs):
        return full((), False)
    shared = tuple(slice(_core.sym_min(a, b)) for a, b in pairs)
    result = (input[shared] == other[shared]).all()
    for a, b in pairs:
        result = result if same(a, b) else result & (a == b)
    return tensor_of(result)


@as_returned
def unique_consecutive(input: Tensor, return_inverse: bool = False, return_counts: bool = False) -> Any:
    x = input.flatten()
    places = arange(x.size(0))
    is_first = (x != x.roll(1, 0)) | (places == 0)
    values, inverse = x[is_first], is_first.cumsum(0) - 1
    counts = values.new_zeros(values.shape, dtype=np.int64).scatter_add(0, inverse, 1)
    return _with_requested(values, (inverse.view(input.shape), return_inverse), (counts, return_counts))


@new
def histc(input: Tensor, bins: Any = 100, min: Any = 0, max: Any = 0) -> Tensor:
    x = input.flatten().double()
    if same(min, max):
        x = guarded(x, x.isfinite, "all elements are finite, for histc without a range")
        min, max = x.amin(), x.amax()
        min, max = min - (min == max).double(), max + (min == max).double()
    is_inside = (x >= min) & (x <= max)
    places = where(is_inside, (x - min) * bins / (max - min), 0).long().clamp(max=bins - 1)
    return full([bins], 0).scatter_add(0, places, is_inside).to(input.dtype)


@as_returned
def unravel_index(indices: Any, shape: Any) -> tuple[Tensor, ...]:
    sizes = _core.as_shape(shape)
    return tuple(tensor_of(indices) // math.prod(sizes[i + 1 :]) % size for i, size in enumerate(sizes))
