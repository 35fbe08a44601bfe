"""Indexing with lists, masks and tensors, and the functions that gather and scatter."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from oxtrace import _core, _lower
from oxtrace._arrays import as_array
from oxtrace._core import Tensor
from oxtrace._errors import BadValueError, DTypeError, OutOfRangeError, ShapeError
from oxtrace._tensor.factories import arange, full, full_like
from oxtrace._tensor.lowering import (
    along,
    axis_of,
    convert,
    differ,
    is_float,
    new,
    opset,
    positions,
    runnable,
    same,
    stack,
    tensor_of,
    where,
)
from oxtrace._tensor.shapes import broadcast_shapes, broadcast_tensors, movedim

_ALL = slice(None)


def _read_item(item: Any) -> Any:
    """A basic item as it is; else an index tensor, or a mask, which is an array if it is known now."""
    if item is None or item is ... or type(item) in (slice, int, _core.Dim):
        return item
    if isinstance(item, list | tuple | range) and not item:
        return convert([], np.int64)
    if isinstance(item, float | str | np.floating):
        raise OutOfRangeError(
            f"an index is an int, a slice, None, a mask or a tensor of integers, not {item!r}"
        )
    tensor = tensor_of(item)
    if tensor.dtype not in (np.bool_, np.uint8):
        return positions(tensor) if tensor.dim() else _core.as_integer(tensor)
    elements = _core.followed_elements(tensor)
    if elements is not None and all(isinstance(element, int) for element in elements):
        return np.array(elements, bool).reshape(tensor.shape)
    return as_array(item).astype(bool) if isinstance(item, np.ndarray) else tensor.bool()


def _is_mask(item: Any) -> bool:
    return isinstance(item, Tensor | np.ndarray) and item.dtype == np.bool_


def _separate(x: Tensor, key: Any) -> tuple[Tensor, dict[int, Any]]:
    """The view that the basic items give, and the other items by the first axis of it that each indexes."""
    if isinstance(key, list) and any(item is None or item is ... or type(item) is slice for item in key):
        key = tuple(key)
    items = list(map(_read_item, key if isinstance(key, tuple) else [key]))
    used = sum(len(item.shape) if _is_mask(item) else item is not None and item is not ... for item in items)
    basic: list[Any] = []
    advanced = {}
    axis = 0
    for item in items:
        if isinstance(item, Tensor | np.ndarray):
            count = len(item.shape) if _is_mask(item) else 1
            basic += [_ALL] * count or [None]
            advanced[axis] = item if count else item.reshape(1)
            axis += count or 1
        else:
            basic.append(item)
            axis += x.dim() - used if item is ... else item is None or type(item) is slice
    view = x[tuple(basic)]
    for axis, item in advanced.items():
        if _is_mask(item) and any(map(differ, item.shape, view.shape[axis:])):
            raise OutOfRangeError(f"a mask of shape {item.shape} does not fit dim {axis} of {view!r}")
    return view, advanced


def _true_positions(mask: Any) -> Tensor:
    """One row for each axis of the mask."""
    return tensor_of(np.stack(mask.nonzero()) if isinstance(mask, np.ndarray) else _lower.NonZero(mask))


def _coordinates(advanced: dict[int, Any]) -> tuple[list[int], Tensor]:
    """The indexed axes, and the positions along them in a last axis."""
    axes: list[int] = []
    indices: list[Tensor] = []
    for axis, item in advanced.items():
        if _is_mask(item) and len(advanced) == 1:
            return list(range(axis, axis + item.ndim)), _true_positions(item).t()
        indices += _true_positions(item).unbind() if _is_mask(item) else [item.long()]
        axes += range(axis, axis + (item.ndim if _is_mask(item) else 1))
    try:
        return axes, stack(broadcast_tensors(*indices), -1)
    except ShapeError as error:
        raise OutOfRangeError(f"the indices do not fit each other: {error}") from None


def _result_axes(axes: list[int], count: int) -> list[int]:
    """Where the indices' own axes go: in place of the indexed ones if those are adjacent, else in front."""
    first = axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0
    return list(range(first, first + count))


def _move(x: Tensor, source: Any, destination: Any) -> Tensor:
    return movedim(x, list(source), list(destination))


def get_item(x: Tensor, key: Any) -> Tensor:
    view, advanced = _separate(x, key)
    if not advanced:
        return view
    (axis, first), *others = advanced.items()
    if not others and not (_is_mask(first) and first.ndim > 1):
        index = _true_positions(first).squeeze(0) if _is_mask(first) else first
        return tensor_of(_lower.Gather(view, index, axis=axis)).clone()
    axes, coordinates = _coordinates(advanced)
    count = coordinates.dim() - 1
    picked = _lower.GatherND(_move(view, axes, range(len(axes))), coordinates)
    return _move(picked, range(count), _result_axes(axes, count)).clone()


def _put(view: Tensor, advanced: dict[int, Any], value: Any, accumulate: bool) -> Tensor:
    values = convert(value, view.dtype)
    (axis, first), *others = advanced.items()
    if not others and not accumulate and _is_mask(first):
        trailing = view.dim() - axis - first.ndim
        shape = values.size()
        split = max(len(shape) - trailing, 0)
        if all(same(size, 1) for size in shape[:split]):  # the same values go wherever the mask is true
            mask = tensor_of(first)[(..., *[None] * trailing)]
            return where(mask, values.view(shape[split:]), view)
    axes, coordinates = _coordinates(advanced)
    count = coordinates.dim() - 1
    front = _move(view, axes, range(len(axes)))
    places = _result_axes(axes, count)
    rest = front.shape[len(axes) :]
    updates = full((*rest[: places[0]], *coordinates.shape[:-1], *rest[places[0] :]), 0, view.dtype).clone()
    updates = _move(updates.copy_(values), places, range(count))
    if accumulate:
        sizes = front.shape[: len(axes)]
        rows = _lower.GatherND(arange(math.prod(sizes)).view(sizes), coordinates).flatten()
        flat = index_add(front.flatten(0, len(axes) - 1), 0, rows, updates.flatten(0, count - 1))
        return _move(flat.view(front.shape), range(len(axes)), axes)
    return _move(_lower.ScatterND(front, coordinates, updates), range(len(axes)), axes)


def set_item(x: Tensor, key: Any, value: Any, accumulate: bool = False) -> None:
    view, advanced = _separate(x, key)
    if advanced:
        value = _put(view, advanced, value, accumulate)
    view.copy_(view + value if accumulate and not advanced else value)


@new
def index_put(input: Tensor, indices: Any, values: Any, accumulate: bool = False) -> Tensor:
    result = input.clone()
    set_item(result, tuple(_ALL if index is None else index for index in indices), values, accumulate)
    return result


def _vector(index: Any) -> Tensor:
    tensor = positions(index)
    if tensor.dim() > 1:
        raise ShapeError(f"the index must be a vector, not {tensor!r}")
    return tensor.flatten()


@new
def index_select(input: Tensor, dim: int, index: Any) -> Tensor:
    picked: Tensor = _lower.Gather(input.atleast_1d(), _vector(index), axis=axis_of(dim, input.dim()))
    return picked if input.dim() else picked.view(())


@new
def index_copy(input: Tensor, dim: int, index: Any, source: Any) -> Tensor:
    return index_put(input, along(axis_of(dim, input.dim()), _vector(index)), source)


@new
def index_fill(input: Tensor, dim: int, index: Any, value: Any) -> Tensor:
    return index_copy(input, dim, index, value)


@new
def index_add(input: Tensor, dim: int, index: Any, source: Any, *, alpha: Any = 1) -> Tensor:
    axis, vector = axis_of(dim, input.dim()), _vector(index)
    shape = (*input.shape[:axis], vector.size(0), *input.shape[axis + 1 :])
    spread = vector[(..., *[None] * (input.dim() - axis - 1))].expand(shape)
    source = tensor_of(source).view(shape)
    return scatter_add(input, axis, spread, source if same(alpha, 1) else source * alpha)


@new
def take(input: Tensor, index: Any) -> Tensor:
    return tensor_of(_lower.Gather(input.flatten(), positions(index)))


@new
def masked_select(input: Tensor, mask: Any) -> Tensor:
    values, chosen = broadcast_tensors(input, mask)
    if chosen.dtype != np.bool_:
        raise DTypeError(f"a mask must be a bool tensor, not {chosen!r}")
    return values[chosen]


@new
def masked_scatter(input: Tensor, mask: Any, source: Any) -> Tensor:
    values, chosen = broadcast_tensors(input, mask)
    coordinates = _true_positions(chosen.bool().atleast_1d()).t()
    updates = convert(source, input.dtype).flatten().narrow(0, 0, coordinates.size(0))
    return tensor_of(_lower.ScatterND(values.atleast_1d(), coordinates, updates)).view(values.shape)


def _check_index(input: Tensor, axis: int, index: Tensor) -> None:
    is_larger = [(own > size) is True for own, size in zip(index.shape, input.shape, strict=False)]
    if index.dim() != input.dim() or any(is_larger[:axis] + is_larger[axis + 1 :]):
        raise ShapeError(f"the index {index!r} does not fit {input!r} along dim {axis}")


@new
def gather(input: Tensor, dim: int, index: Any) -> Tensor:
    axis, index = axis_of(dim, input.dim()), positions(index)
    _check_index(input.atleast_1d(), axis, index.atleast_1d())
    return tensor_of(_lower.GatherElements(input.atleast_1d(), index.atleast_1d(), axis=axis)).view(
        index.shape
    )


@new
def take_along_dim(input: Tensor, indices: Any, dim: int | None = None) -> Tensor:
    index = positions(indices)
    if dim is None:
        return gather(input.flatten(), 0, index.flatten())
    axis = axis_of(dim, input.dim())
    shape = broadcast_shapes(*((*x.shape[:axis], 1, *x.shape[axis + 1 :]) for x in (input, index)))
    kept = (*shape[:axis], -1, *shape[axis + 1 :])
    return gather(input.expand(kept), axis, index.expand(kept))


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
    axis, index, values = axis_of(dim, input.dim()), positions(index), convert(src, input.dtype)
    _check_index(input, axis, index)
    if values.dim() == 0:
        values = full_like(index, values, input.dtype)
    elif values.dim() != index.dim() or any(
        (a < b) is True for a, b in zip(values.shape, index.shape, strict=True)
    ):
        raise ShapeError(f"the source {values!r} is smaller than the index {index!r}")
    values = values[tuple(map(slice, index.shape))]
    if reduce is None:
        return tensor_of(_lower.ScatterElements(input, index, values, axis=axis))
    reduction, since, combine = _REDUCTIONS[reduce]
    if opset() >= since:
        wide = input.float() if is_float(input.dtype) and input.dtype.itemsize < 4 else runnable("Max", input)
        result = _lower.ScatterElements(wide, index, values.to(wide.dtype), axis=axis, reduction=reduction)
        return tensor_of(result).to(input.dtype)
    # Older opsets have no such scatter, so each value is compared with each position that it could go to.
    size = input.size(axis)
    hits = _lower.Gather(arange(size), index)[..., None] == arange(size)
    spread = where(hits, values[..., None], convert(_neutral(reduce, input.dtype), input.dtype))
    result = input.clone()
    if not same(index.size(axis), 0):
        reached = result[tuple(_ALL if i == axis else slice(n) for i, n in enumerate(index.shape))]
        reached.copy_(getattr(reached, combine)(movedim(getattr(spread, reduce)(axis), -1, axis)))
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
def select_scatter(input: Tensor, src: Any, dim: int, index: Any) -> Tensor:
    return index_put(input, along(axis_of(dim, input.dim()), index), src)


@new
def slice_scatter(
    input: Tensor, src: Any, dim: int = 0, start: Any = None, end: Any = None, step: Any = 1
) -> Tensor:
    return index_put(input, along(axis_of(dim, input.dim()), slice(start, end, step)), src)


@new
def bincount(input: Tensor, weights: Any = None, minlength: Any = 0) -> Tensor:
    index = _vector(input).long()
    size = _lower.Concat(index + 1, [minlength], axis=0).amax()
    values = 1 if weights is None else tensor_of(weights)
    if isinstance(values, Tensor) and values.dtype != np.float32:
        values = values.double()
    return scatter_add(full([size], 0, getattr(values, "dtype", np.int64)), 0, index, values)


@new
def fill_diagonal(input: Tensor, fill_value: Any) -> Tensor:
    if input.dim() != 2:
        raise ShapeError(f"fill_diagonal_ takes a matrix, not {input!r}")
    return input.masked_fill(arange(input.size(0))[:, None] == arange(input.size(1)), fill_value)
