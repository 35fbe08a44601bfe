"""Indexing with lists, masks and tensors, and the functions that are forms of it."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from oxtrace import _core
from oxtrace._core import Tensor
from oxtrace._data.arrays import as_array
from oxtrace._errors import DTypeError, OutOfRangeError, ShapeError
from oxtrace._ops import pure
from oxtrace._tensor.lowering import (
    SEQUENCES,
    along,
    arange,
    axis_of,
    convert,
    differ,
    full,
    index_vector,
    needs,
    needs_shape,
    new,
    positions,
    same,
    stack,
    tensor_of,
    where,
)
from oxtrace._tensor.scatter import index_add
from oxtrace._tensor.shapes import broadcast_tensors

_ALL = slice(None)
_BASIC = {type(None), type(...), slice, int, _core.Dim}


class _Mask(NamedTuple):
    flags: Any  # an array if it is known now, else a Tensor


def _read_item(item: Any) -> Any:
    """A basic item as it is; else a Tensor of positions, or a _Mask."""
    if type(item) in _BASIC:
        return item
    if type(item) is not Tensor:
        if isinstance(item, SEQUENCES) and not item:
            return positions([])
        if isinstance(item, (float, str, np.floating)):
            raise OutOfRangeError(
                f"an index is an int, a slice, None, a mask or a tensor of integers, not {item!r}"
            )
    tensor = tensor_of(item)
    if tensor.dtype.char not in "?B":  # bool and uint8
        return positions(tensor) if tensor.dim() else _core.as_integer(tensor)
    elements = _core.tracked_elements(tensor)
    if elements is not None and all(isinstance(element, int) for element in elements):
        return _Mask(np.array(elements, bool).reshape(tensor.shape))
    return _Mask(as_array(item).astype(bool) if isinstance(item, np.ndarray) else tensor.bool())


def _axes_taken(item: Any) -> int:
    return len(item.flags.shape) if type(item) is _Mask else item is not None and item is not ...


def _separate(x: Tensor, key: Any) -> tuple[Tensor, dict[int, Any]]:
    """The view that the basic items give, and the other items by the first axis of it that each indexes."""
    if isinstance(key, list) and any(item is None or item is ... or type(item) is slice for item in key):
        key = tuple(key)
    items = list(map(_read_item, key if isinstance(key, tuple) else [key]))
    basic: list[Any] = []
    advanced = {}
    axis = 0
    for item in items:
        if type(item) in _BASIC:
            basic.append(item)
            axis += (
                x.dim() - sum(map(_axes_taken, items)) if item is ... else item is None or type(item) is slice
            )
        elif count := _axes_taken(item):
            basic += [_ALL] * count
            advanced[axis] = item
            axis += count
        else:  # True or False
            basic.append(None)
            advanced[axis] = _Mask(item.flags.reshape(1))
            axis += 1
    view = x[tuple(basic)]
    for axis, item in advanced.items():
        if type(item) is _Mask and any(map(differ, item.flags.shape, view.shape[axis:])):
            raise OutOfRangeError(f"a mask of shape {item.flags.shape} does not fit dim {axis} of {view!r}")
        if type(item) is _Mask:
            for size, own in zip(item.flags.shape, view.shape[axis:], strict=False):
                needs(size == own, "indexing with a mask")
    return view, advanced


def _true_positions(flags: Any) -> Tensor:
    """One row for each axis of the mask."""
    return tensor_of(np.stack(flags.nonzero()) if isinstance(flags, np.ndarray) else pure.NonZero(flags))


def _coordinates(advanced: dict[int, Any]) -> tuple[list[int], Tensor]:
    """The indexed axes, and the positions along them in a last axis."""
    axes: list[int] = []
    indices: list[Tensor] = []
    for axis, item in advanced.items():
        axes += range(axis, axis + _axes_taken(item))
        if len(advanced) == 1:
            return axes, _true_positions(item.flags).t() if type(item) is _Mask else item.long().unsqueeze(-1)
        indices += _true_positions(item.flags).unbind() if type(item) is _Mask else [item.long()]
    try:
        return axes, stack(broadcast_tensors(*indices), -1)
    except ShapeError as error:
        raise OutOfRangeError(f"the indices do not fit each other: {error}") from None


def _result_axes(axes: list[int], count: int) -> list[int]:
    """Where the indices' own axes go: in place of the indexed ones if those are adjacent, else in front."""
    first = axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0
    return list(range(first, first + count))


def _first(count: int) -> list[int]:
    return list(range(count))


def get_item(x: Tensor, key: Any) -> Tensor:
    view, advanced = _separate(x, key)
    if not advanced:
        return view
    (axis, first), *others = advanced.items()
    if not others and _axes_taken(first) == 1:
        index = _true_positions(first.flags).squeeze(0) if type(first) is _Mask else first
        return view[along(axis, index)]
    axes, coordinates = _coordinates(advanced)
    count = coordinates.dim() - 1
    picked = tensor_of(pure.GatherND(view.movedim(axes, _first(len(axes))), coordinates))
    return picked.movedim(_first(count), _result_axes(axes, count)).clone()


def _put(view: Tensor, advanced: dict[int, Any], value: Any, accumulate: bool) -> Tensor:
    values = convert(value, view.dtype)
    (axis, first), *others = advanced.items()
    if not others and not accumulate and type(first) is _Mask:
        trailing = view.dim() - axis - _axes_taken(first)
        shape = values.size()
        split = max(len(shape) - trailing, 0)
        if all(same(size, 1) for size in shape[:split]):  # the same values go wherever the mask is true
            mask = tensor_of(first.flags)[(..., *[None] * trailing)]
            return where(mask, values.view(shape[split:]), view)
    axes, coordinates = _coordinates(advanced)
    count = coordinates.dim() - 1
    front = view.movedim(axes, _first(len(axes)))
    places = _result_axes(axes, count)
    rest = front.shape[len(axes) :]
    updates = full((*rest[: places[0]], *coordinates.shape[:-1], *rest[places[0] :]), 0, view.dtype)
    updates = updates.copy_(values).movedim(places, _first(count))
    if accumulate:
        sizes = front.shape[: len(axes)]
        rows = pure.GatherND(arange(math.prod(sizes)).view(sizes), coordinates).flatten()
        flat = index_add(front.flatten(0, len(axes) - 1), 0, rows, updates.flatten(0, count - 1))
        return flat.view(front.shape).movedim(_first(len(axes)), axes)
    return tensor_of(pure.ScatterND(front, coordinates, updates)).movedim(_first(len(axes)), axes)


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


@new
def index_copy(input: Tensor, dim: int, index: Any, source: Any) -> Tensor:
    axis, vector, source = axis_of(dim, input.dim()), index_vector(index), tensor_of(source)
    if input.dim() and source.dim():
        needs_shape(
            source.shape, (*input.shape[:axis], vector.size(0), *input.shape[axis + 1 :]), "index_copy"
        )
    return index_put(input, along(axis, vector), source)


@new
def index_fill(input: Tensor, dim: int, index: Any, value: Any) -> Tensor:
    places = positions(index)  # which here may count from the end
    if places.dim() > 1:
        raise ShapeError(f"the index must be a vector, not {places!r}")
    return index_put(input, along(axis_of(dim, input.dim()), places.atleast_1d()), value)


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
    return tensor_of(pure.ScatterND(values.atleast_1d(), coordinates, updates)).view(values.shape)


def _with_part(input: Tensor, key: tuple[Any, ...], src: Any) -> Tensor:
    needs_shape(tensor_of(src).shape, input[key].shape, "scattering into a part")
    return index_put(input, key, src)


@new
def select_scatter(input: Tensor, src: Any, dim: int, index: Any) -> Tensor:
    return _with_part(input, along(axis_of(dim, input.dim()), index), src)


@new
def slice_scatter(
    input: Tensor, src: Any, dim: int = 0, start: Any = None, end: Any = None, step: Any = 1
) -> Tensor:
    return _with_part(input, along(axis_of(dim, input.dim()), slice(start, end, step)), src)


@new
def fill_diagonal(input: Tensor, fill_value: Any) -> Tensor:
    if input.dim() != 2:
        raise ShapeError(f"fill_diagonal_ takes a matrix, not {input!r}")
    return input.masked_fill(arange(input.size(0))[:, None] == arange(input.size(1)), fill_value)
