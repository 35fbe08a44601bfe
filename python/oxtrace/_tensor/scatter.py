"""Scattering along one axis, and the rarer forms of gathering."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from oxtrace._core import FACTS, Tensor
from oxtrace._errors import BadValueError, ShapeError
from oxtrace._ops import pure
from oxtrace._tensor.lowering import (
    arange,
    axis_of,
    cat,
    convert,
    element_index,
    full,
    full_like,
    index_vector,
    is_float,
    needs,
    needs_shape,
    new,
    opset,
    positions,
    runnable,
    same,
    tensor_of,
    where,
)
from oxtrace._tensor.shapes import broadcast_shapes


@new
def index_add(input: Tensor, dim: int, index: Any, source: Any, *, alpha: Any = 1) -> Tensor:
    axis, vector = axis_of(dim, input.dim()), index_vector(index)
    shape = (*input.shape[:axis], vector.size(0), *input.shape[axis + 1 :])
    spread = vector[(..., *[None] * (input.dim() - axis - 1))].expand(shape)
    source = tensor_of(source)
    if source.dim() == len(shape):
        needs_shape(source.shape, shape, "index_add")
    source = source.view(shape)
    return scatter_add(input, axis, spread, source if same(alpha, 1) else source * alpha)


@new
def take(input: Tensor, index: Any) -> Tensor:
    return tensor_of(pure.Gather(input.flatten(), positions(index)))


@new
def take_along_dim(input: Tensor, indices: Any, dim: int | None = None) -> Tensor:
    index = positions(indices)
    if dim is None:
        return input.flatten().gather(0, index.flatten())
    axis = axis_of(dim, input.dim())
    shape = broadcast_shapes(*((*x.shape[:axis], 1, *x.shape[axis + 1 :]) for x in (input, index)))
    kept = (*shape[:axis], -1, *shape[axis + 1 :])
    # Unlike `gather`, this counts a negative index from the end.
    return tensor_of(pure.GatherElements(input.expand(kept), index.expand(kept), axis=axis))


# By PyTorch's name: ONNX's name, the first opset that has it, and the elementwise function.
_REDUCTIONS = {
    "sum": ("add", 16, "add"),
    "prod": ("mul", 16, "mul"),
    "amax": ("max", 18, "maximum"),
    "amin": ("min", 18, "minimum"),
}


def _neutral(reduce: str, dtype: np.dtype[Any]) -> Any:
    if reduce in ("sum", "prod") or dtype == np.bool_:
        return reduce in ("prod", "amin")
    low, high = (-math.inf, math.inf) if is_float(dtype) else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return low if reduce == "amax" else high


def _scatter(input: Tensor, dim: int, index: Any, src: Any, reduce: str | None) -> Tensor:
    if input.dim() == 0:
        return _scatter(input.view(1), dim, positions(index).atleast_1d(), src, reduce).view(())
    axis, values = axis_of(dim, input.dim()), convert(src, input.dtype)
    index = element_index(input, axis, index).atleast_1d()
    if values.dim() == 0:
        values = full_like(index, values, input.dtype)
    elif not all(map(same, values.shape, index.shape)) or values.dim() != index.dim():
        if values.dim() != index.dim() or any(
            (a < b) is True for a, b in zip(values.shape, index.shape, strict=True)
        ):
            raise ShapeError(f"the source {values!r} is smaller than the index {index!r}")
        values = values[tuple(map(slice, index.shape))]
    if reduce is None:
        return tensor_of(pure.ScatterElements(input, index, values, axis=axis))
    reduction, since, combine = _REDUCTIONS[reduce]
    if opset() >= since:
        wide = input.float() if is_float(input.dtype) and input.dtype.itemsize < 4 else runnable(input, "Max")
        result = pure.ScatterElements(wide, index, values.to(wide.dtype), axis=axis, reduction=reduction)
        if reduce in ("amax", "amin") and is_float(wide.dtype) and wide.graph.guards:
            assert FACTS["extremes_skip_nan"]
            own, sent = (where(x.isnan(), x, 0) for x in (wide, values.to(wide.dtype)))
            result = result - pure.ScatterElements(own, index, sent, axis=axis, reduction="add")
        return tensor_of(result).to(input.dtype)
    # Older opsets have no such scatter, so each value is compared with each position that it could go to.
    size = input.size(axis)
    hits = pure.Gather(arange(size), index)[..., None] == arange(size)
    spread = where(hits, values[..., None], convert(_neutral(reduce, input.dtype), input.dtype))
    if reduce in ("amax", "amin") and (index.size(axis) > 0) is not True:  # these need an element
        sizes = (*spread.shape[:axis], 1, *spread.shape[axis + 1 :])
        spread = cat([spread, full(sizes, _neutral(reduce, input.dtype), input.dtype)], axis)
    result = input.clone()
    if not same(index.size(axis), 0):
        reached = result[tuple(slice(None) if i == axis else slice(n) for i, n in enumerate(index.shape))]
        reached.copy_(getattr(reached, combine)(getattr(spread, reduce)(axis).movedim(-1, axis)))
    return result


@new
def scatter(
    input: Tensor, dim: int, index: Any, src: Any = None, *, value: Any = None, reduce: str | None = None
) -> Tensor:
    reductions = {None: None, "add": "sum", "multiply": "prod"}
    if reduce not in reductions:
        raise BadValueError(f"reduce is 'add' or 'multiply', not {reduce!r}")
    return _scatter(input, dim, index, value if src is None else src, reductions[reduce])


@new
def scatter_add(input: Tensor, dim: int, index: Any, src: Any) -> Tensor:
    return _scatter(input, dim, index, src, "sum")


@new
def scatter_reduce(
    input: Tensor, dim: int, index: Any, src: Any, reduce: str, *, include_self: bool = True
) -> Tensor:
    if reduce == "mean":
        counts = _scatter(full_like(input, include_self, np.int64), dim, index, 1, "sum").clamp(min=1)
        total = scatter_reduce(input, dim, index, src, "sum", include_self=include_self)
        return total / counts if is_float(input.dtype) else total // counts.to(input.dtype)
    if reduce not in _REDUCTIONS:
        raise BadValueError(f"reduce is 'sum', 'prod', 'mean', 'amax' or 'amin', not {reduce!r}")
    if not include_self:
        input = _scatter(input, dim, index, _neutral(reduce, input.dtype), None)
    return _scatter(input, dim, index, src, reduce)


@new
def bincount(input: Tensor, weights: Any = None, minlength: Any = 0) -> Tensor:
    index = index_vector(input).long()
    size = pure.Concat(index + 1, [minlength], axis=0).amax()
    values = 1 if weights is None else tensor_of(weights)
    if isinstance(values, Tensor):
        needs(values.numel() == index.size(0), "bincount's weights")
    if isinstance(values, Tensor) and values.dtype != np.float32:
        values = values.double()
    return scatter_add(full([size], 0, getattr(values, "dtype", np.int64)), 0, index, values)
