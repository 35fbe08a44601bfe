"""Views and rearrangements that are made of the common ones."""

from __future__ import annotations

import itertools
from typing import Any

from oxtrace import _core
from oxtrace._core import Tensor
from oxtrace._errors import BadValueError, ShapeError
from oxtrace._tensor.lowering import (
    Dims,
    along,
    arange,
    as_returned,
    axis_of,
    cat,
    collected,
    differ,
    elementwise,
    guarded,
    listed,
    needs,
    new,
    own_tensor,
    same,
    stack,
    tensor_of,
    view,
    with_shape,
)


@view
def view_as(input: Tensor, other: Any) -> Tensor:
    return input.view(tensor_of(other).size())


@view
def reshape_as(input: Tensor, other: Any) -> Tensor:
    return input.reshape(tensor_of(other).size())


@view
def expand_as(input: Tensor, other: Any) -> Tensor:
    return input.expand(tensor_of(other).size())


@view
def ravel(input: Tensor) -> Tensor:
    return input.contiguous().flatten()


@view
def diagonal(input: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    matrices = input.movedim((dim1, dim2), (-2, -1))
    *batch, rows, columns = matrices.shape
    size = _core.sym_min(rows + min(offset, 0), columns - max(offset, 0))
    size, start = _core.sym_max(size, 0), offset if offset >= 0 else -offset * columns
    flat = matrices.view(*batch, rows * columns)
    return flat[..., start : start + size * (columns + 1) : columns + 1].view(*batch, size)


@view
def unfold(input: Tensor, dimension: int, size: int, step: int) -> Tensor:
    if input.dim() == 0:
        return input.view(1)[:size]
    axis, length = axis_of(dimension, input.dim()), input.size(dimension)
    if (size > length) is True or (step < 1) is True:
        raise ShapeError(f"windows of {size} with a step of {step} do not fit dim {dimension} of {input!r}")
    needs(size <= length, "unfold")
    index = arange((length - size) // step + 1)[:, None] * step + arange(size)
    windows = _core.possible_alias(input[along(axis, index)].movedim(axis + 1, -1), input)
    if (place := _core.place_in_memory(input)[1]) and type(size) is type(step) is int:
        offset, strides = place
        _core.place_possible_alias(
            windows, offset, (*strides[:axis], strides[axis] * step, *strides[axis + 1 :], strides[axis])
        )
    return windows


@as_returned
def tensor_split(input: Tensor, indices_or_sections: Any, dim: int = 0) -> tuple[Tensor, ...]:
    if isinstance(indices_or_sections, int):
        count, size = indices_or_sections, input.size(dim)
        if not 1 <= count <= _core.MAX_OUTPUTS:
            raise BadValueError(f"the number of parts must be from 1 to {_core.MAX_OUTPUTS}, not {count}")
        cuts = [i * (size // count) + _core.sym_min(i, size % count) for i in range(1, count)]
    else:
        cuts = list(indices_or_sections)
    axis = axis_of(dim, input.dim())
    return tuple(input[along(axis, slice(*ends))] for ends in itertools.pairwise([None, *cuts, None]))


def _split_evenly(input: Tensor, parts: Any, dim: int) -> tuple[Tensor, ...]:
    if isinstance(parts, int) and parts > 0 and differ(input.size(dim) % parts, 0):
        raise ShapeError(f"dim {dim} of {input!r} does not divide into {parts} equal parts")
    if isinstance(parts, int) and parts > 0:
        needs(input.size(dim) % parts == 0, "equal parts")
    return tensor_split(input, parts, dim)


@as_returned
def vsplit(input: Tensor, indices_or_sections: Any) -> tuple[Tensor, ...]:
    return _split_evenly(input, indices_or_sections, 0)


@as_returned
def hsplit(input: Tensor, indices_or_sections: Any) -> tuple[Tensor, ...]:
    return _split_evenly(input, indices_or_sections, int(input.dim() > 1))


@as_returned
def dsplit(input: Tensor, indices_or_sections: Any) -> tuple[Tensor, ...]:
    return _split_evenly(input, indices_or_sections, 2)


def _broadcast_size(a: Any, b: Any) -> Any:
    """None if they do not broadcast."""
    if same(a, 1):
        return b
    if same(a, b) or same(b, 1):
        return a
    if differ(a, 1):
        return None if differ(b, 1) and differ(a, b) else a
    return b if differ(b, 1) else _core.sym_max(a, b) * _core.sym_min(_core.sym_min(a, b), 1)


def broadcast_shapes(*shapes: Any) -> tuple[Any, ...]:
    """The shape that tensors of these shapes broadcast to. A size may be a Dim."""
    result = []
    for sizes in itertools.zip_longest(*(reversed(listed(shape)) for shape in shapes), fillvalue=1):
        size = 1
        for other in sizes:
            size = _broadcast_size(size, other)
            if size is None:
                raise ShapeError(f"the shapes {shapes} do not broadcast")
        result.append(size)
    return tuple(reversed(result))


@as_returned
def broadcast_tensors(*tensors: Any) -> tuple[Tensor, ...]:
    operands = list(map(own_tensor, tensors))
    shape = broadcast_shapes(*(operand.size() for operand in operands))
    return tuple(operand.expand(shape) for operand in operands)


@as_returned
def meshgrid(*tensors: Any, indexing: str | None = "ij") -> tuple[Tensor, ...]:
    if indexing not in (None, "ij", "xy"):
        raise BadValueError(f"indexing is 'ij' or 'xy', not {indexing!r}")
    items = tensors[0] if len(tensors) == 1 and isinstance(tensors[0], list | tuple) else tensors
    vectors = [_at_least(1, item) for item in items]
    if any(vector.dim() > 1 for vector in vectors):
        raise ShapeError("meshgrid takes scalars and vectors")
    axes = list(range(len(vectors)))
    if indexing == "xy":
        axes[:2] = reversed(axes[:2])
    shape = [vectors[axis].size(0) for axis in axes]
    return tuple(
        vector[(..., *[None] * (len(axes) - 1 - axis))].expand(shape)
        for vector, axis in zip(vectors, axes, strict=True)
    )


@as_returned
def cartesian_prod(*tensors: Any) -> Tensor:
    grids = meshgrid(*tensors)
    return stack(grids, -1).flatten(0, -2) if len(grids) > 1 else grids[0]


def _at_least(rank: int, value: Any) -> Tensor:
    tensor = own_tensor(value)
    return tensor[(None,) * (rank - tensor.dim())] if tensor.dim() < rank else tensor


@view
def atleast_1d(input: Tensor) -> Tensor:
    return _at_least(1, input)


@view
def atleast_2d(input: Tensor) -> Tensor:
    return _at_least(2, input)


@view
def atleast_3d(input: Tensor) -> Tensor:
    return input if input.dim() > 2 else _at_least(2, input)[..., None]


@new
def hstack(tensors: Any) -> Tensor:
    parts = [_at_least(1, part) for part in tensors]
    return cat(parts, int(bool(parts) and parts[0].dim() > 1))


@new
def vstack(tensors: Any) -> Tensor:
    return cat([_at_least(2, part) for part in tensors])


@new
def dstack(tensors: Any) -> Tensor:
    return cat([atleast_3d(tensor_of(part)) for part in tensors], 2)


@new
def column_stack(tensors: Any) -> Tensor:
    return cat([part if part.dim() > 1 else part.view(-1, 1) for part in map(tensor_of, tensors)], 1)


@elementwise
def fliplr(input: Tensor) -> Tensor:
    return input[:, ::-1]


@elementwise
def flipud(input: Tensor) -> Tensor:
    return input[::-1]


@elementwise
def rot90(input: Tensor, k: int = 1, dims: tuple[int, int] = (0, 1)) -> Tensor:
    first, second = dims
    flipped = input.flip([[], [second], [first, second], [first]][k % 4])
    return flipped.transpose(first, second) if k % 2 else flipped


@new
def roll(input: Tensor, shifts: Any, dims: Dims = None) -> Tensor:
    shifts, dims = listed(shifts), [] if dims is None else listed(dims)
    if not dims:
        return roll(input.flatten(), shifts, 0).view(input.size())
    if len(shifts) != len(dims):
        raise BadValueError("roll needs as many shifts as dims")
    for shift, dim in zip(map(_core.as_integer, shifts), dims, strict=True):
        axis, size = axis_of(dim, input.dim()), input.size(dim)
        is_within = same(abs(shift), 1) or (abs(shift) <= size) is True
        cut = -shift if is_within else -shift % _core.sym_max(size, 1)
        if not same(cut, 0):
            parts = input[along(axis, slice(cut, None))], input[along(axis, slice(cut))]
            input = with_shape(cat(parts, axis), input.shape)
    return input


@new
def tile(input: Tensor, *counts: Any, dims: Any = None) -> Tensor:
    times = _core.as_shape(collected(counts) if dims is None else dims)
    return input.repeat((1,) * (input.dim() - len(times)) + times)


@new
def repeat_interleave(
    input: Tensor, repeats: Any = None, dim: int | None = None, *, output_size: Any = None
) -> Tensor:
    if repeats is None:
        input, repeats = arange(input.size(0), dtype=input.dtype), input
    if dim is None:
        input, dim = input.flatten(), 0
    axis, shape = axis_of(dim, input.dim()), input.size()
    if isinstance(repeats, int | _core.Dim) or same(tensor_of(repeats).numel(), 1):
        (count,) = _core.as_shape(repeats)
        if same(count, 1):
            return input
        spread = input.unsqueeze(axis + 1).expand(*shape[: axis + 1], count, *shape[axis + 1 :])
        return spread.flatten(axis, axis + 1)
    counts = _core.natural(tensor_of(repeats).long(), "no count of repeats is negative").expand(shape[axis])
    if output_size is not None:
        counts = guarded(counts, lambda: counts.sum() == output_size, "the repeats add up to output_size")
    total = counts.sum() if output_size is None else output_size
    return input.index_select(axis, (arange(total)[:, None] >= counts.cumsum(0)).sum(1))


@new
def diag_embed(input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    size = input.size(-1) + abs(offset)
    matrices = input.new_zeros(*input.shape[:-1], size, size)
    diagonal(matrices, offset, -2, -1).copy_(input)
    return matrices.movedim((-2, -1), (dim1, dim2))


@new
def diag(input: Tensor, diagonal: int = 0) -> Tensor:
    if input.dim() not in (1, 2):
        raise ShapeError(f"diag takes a vector or a matrix, not {input!r}")
    return diag_embed(input, diagonal) if input.dim() == 1 else input.diagonal(diagonal)


@new
def block_diag(*tensors: Any) -> Tensor:
    blocks = [_at_least(2, block) for block in tensors]
    if any(block.dim() > 2 for block in blocks):
        raise ShapeError("block_diag takes scalars, vectors and matrices")
    rows, before, after = [], 0, sum(block.size(1) for block in blocks)
    for block in blocks:
        height, width = block.shape
        after -= width
        rows.append(cat([block.new_zeros(height, before), block, block.new_zeros(height, after)], 1))
        before += width
    return cat(rows)
