"""Solving linear systems, for which ONNX has no op."""

from __future__ import annotations

from typing import Any

from oxtrace._core import Tensor
from oxtrace._ops.control import fori_loop, while_loop
from oxtrace._tensor.lowering import arange, cat, full, guarded, tensor_of, where, with_shape
from oxtrace._tensor.shapes import broadcast_tensors

_MOST_UNROLLED = 8  # columns; a larger matrix gets a Loop


def solved(a: Tensor, b: Tensor) -> Tensor:
    """The x for which `a @ x` is `b`, by Gauss-Jordan elimination with partial pivoting, in float64."""
    size = a.shape[-1]
    batch = broadcast_tensors(a[..., :1, :1], b[..., :1, :1])[0].shape[:-2]
    system = cat([x.double().expand(*batch, *x.shape[-2:]) for x in (a, b)], -1)
    rows = arange(size)[:, None]

    def eliminate(j: Any, state: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        matrix, is_regular = state
        largest = where(rows >= j, matrix[..., j, None].abs(), -1).argmax(-2, keepdim=True)
        order = where(rows == j, largest, where(rows == largest, j, rows))
        matrix = matrix.gather(-2, order.expand_as(matrix))
        pivot = matrix[..., j, j]
        row = matrix[..., j, None, :] / pivot[..., None, None]
        matrix = where(rows == j, row, matrix - matrix[..., j, None] * row)
        return with_shape(matrix, system.shape), is_regular & (pivot != 0).all()

    state = system, full((), True)
    if type(size) is int and size <= _MOST_UNROLLED:
        for j in range(size):
            state = eliminate(j, state)
    else:
        state = fori_loop(0, size, eliminate, state)
    return guarded(state[0][..., size:], lambda: state[1], "the matrix is not singular").to(a.dtype)


def triangular_inverse(a: Tensor, is_upper: bool, has_unit_diagonal: bool) -> Tensor:
    """Each step joins the inverses of two neighbouring blocks on the diagonal, so 64 rows take six steps."""
    size = a.shape[-1]
    columns = arange(size)
    rows = columns[:, None]
    triangle = a.triu(1) if is_upper else a.tril(-1)
    inverse = (rows == columns).to(a.dtype)
    if not has_unit_diagonal:
        diagonal = a.diagonal(0, -2, -1)
        inverse = inverse / guarded(diagonal, lambda: diagonal != 0, "the matrix is not singular")[..., None]

    def join(block: Any, inverse: Tensor) -> tuple[Any, Tensor]:
        is_corner = (rows // (2 * block) == columns // (2 * block)) & (rows // block != columns // block)
        return 2 * block, with_shape(inverse - inverse @ where(is_corner, triangle, 0) @ inverse, a.shape)

    block, inverse = 1, inverse.expand(a.shape)
    if type(size) is not int:
        return tensor_of(while_loop(lambda block, _: block < size, join, (full((), 1), inverse))[1])
    while block < size:
        block, inverse = join(block, inverse)
    return inverse
