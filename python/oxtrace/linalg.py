"""The part of `torch.linalg` that needs no factorization into eigenvalues or singular values."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import oxtrace
from oxtrace import _core
from oxtrace._compute import eager
from oxtrace._core import Tensor
from oxtrace._errors import BadValueError, DTypeError, ShapeError
from oxtrace._tensor import elimination, lowering

__all__ = ["cross", "diagonal", "inv", "matmul", "matrix_norm", "norm", "solve", "solve_triangular"]
__all__ += ["vecdot", "vector_norm"]

matmul = oxtrace.matmul


def vector_norm(x: Any, ord: float = 2, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Any:
    """The `ord`-norm over `dim`, or over all elements. `keepdim` keeps those dims, with the size 1."""
    return oxtrace.norm(x, ord, dim, keepdim, dtype=dtype)


def matrix_norm(
    A: Any, ord: Any = "fro", dim: Sequence[int] = (-2, -1), keepdim: bool = False, *, dtype: Any = None
) -> Any:
    """The norm of the matrices in `dim`. `ord` is "fro", ±1 or ±inf; the others need singular values."""
    if ord == "fro":
        return vector_norm(A, 2, dim, keepdim, dtype=dtype)
    if ord not in (1, -1, math.inf, -math.inf):
        raise BadValueError(f"the matrix norm {ord!r} needs singular values, for which ONNX has no op")
    sums = vector_norm(A, 1, dim[math.isinf(ord)], True, dtype=dtype)
    return (oxtrace.amax if ord > 0 else oxtrace.amin)(sums, dim, keepdim)


def norm(A: Any, ord: Any = None, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Any:
    """`vector_norm` over one dim or without an `ord`, and `matrix_norm` over two."""
    if ord is None:
        return vector_norm(A, 2, dim, keepdim, dtype=dtype)
    dims = tuple(range(np.ndim(A))) if dim is None else dim if isinstance(dim, list | tuple) else (dim,)
    if len(dims) not in (1, 2):
        raise BadValueError(f"with an `ord`, norm works on 1 or 2 dims, not {len(dims)}")
    return (vector_norm if len(dims) == 1 else matrix_norm)(A, ord, dims, keepdim, dtype=dtype)


def vecdot(x: Any, y: Any, *, dim: int = -1) -> Any:
    """The dot products of `x` and `y` along `dim`, after broadcasting."""
    return oxtrace.sum(oxtrace.mul(x, y), dim)


def cross(input: Any, other: Any, *, dim: int = -1) -> Any:
    """The cross product of the vectors of 3 elements along `dim`."""
    return oxtrace.cross(input, other, dim)


def diagonal(A: Any, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Any:
    """A view of the diagonal of `dim1` and `dim2` that lies `offset` above the main one."""
    return oxtrace.diagonal(A, offset, dim1, dim2)


def _square(name: str, A: Any) -> Tensor:
    matrix = lowering.tensor_of(A)
    if not lowering.is_float(matrix.dtype):
        raise DTypeError(f"{name} takes floats, not {matrix!r}")
    if matrix.dim() < 2:
        raise ShapeError(f"{name} takes matrices, not {matrix!r}")
    lowering.needs(matrix.size(-2) == matrix.size(-1), f"{name}, which takes square matrices")
    return matrix


def _right_side(name: str, A: Tensor, B: Tensor) -> Tensor:
    if B.dtype != A.dtype:
        raise DTypeError(f"{name} takes one dtype, not {A!r} and {B!r}")
    lowering.needs(B.size(-2) == A.size(-1), name)
    return B


def inv(A: Any) -> Any:
    """The inverse of each square matrix in `A`. A singular one fails the run."""
    if _core.active_graph() is None:
        return eager.call_traced(inv, A)
    A = _square("inv", A)
    return elimination.solved(A, oxtrace.eye(A.size(-1), dtype=A.dtype))


def solve(A: Any, B: Any, *, left: bool = True) -> Any:
    """The X for which `A @ X` is `B`, or `X @ A` unless `left`. A singular `A` fails the run.

    `B` holds vectors if it has one dim, or the shape of `A` without the last.
    """
    if _core.active_graph() is None:
        return eager.call_traced(solve, A, B, left=left)
    A, B = _square("solve", A), lowering.tensor_of(B)
    sizes = list(zip(A.shape, B.shape, strict=False))
    may_be_vectors = B.dim() == A.dim() - 1 and not any(lowering.differ(*pair) for pair in sizes)
    if B.dim() > 1 and may_be_vectors and not all(lowering.same(*pair) for pair in sizes):
        # The sizes decide only when the model runs, so it is made for the likelier case.
        may_be_vectors = not lowering.same(B.size(-2 if left else -1), A.size(-1))
        is_alike = oxtrace.stack([lowering.tensor_of(a == b) for a, b in sizes]).all()
        _core.guard(
            is_alike == may_be_vectors, f"solve's B holds {'vectors' if may_be_vectors else 'matrices'}"
        )
    if B.dim() == 1 or may_be_vectors:
        if not left:
            raise ShapeError("solve takes vectors only with left=True")
        return elimination.solved(A, _right_side("solve", A, B[..., None]))[..., 0]
    return (
        elimination.solved(A, _right_side("solve", A, B))
        if left
        else elimination.solved(A.mT, _right_side("solve", A, B.mT)).mT
    )


def solve_triangular(A: Any, B: Any, *, upper: bool, left: bool = True, unitriangular: bool = False) -> Any:
    """`solve` of matrices, which reads only the `upper` or else the lower triangle of `A`.

    With `unitriangular`, the diagonal counts as ones. Otherwise a zero there fails the run.
    """
    if _core.active_graph() is None:
        return eager.call_traced(solve_triangular, A, B, upper=upper, left=left, unitriangular=unitriangular)
    A, B = _square("solve_triangular", A), lowering.tensor_of(B)
    _right_side("solve_triangular", A, B if left else B.mT)
    inverse = elimination.triangular_inverse(A, upper, unitriangular)
    return inverse @ B if left else B @ inverse
