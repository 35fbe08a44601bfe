"""The part of `torch.linalg` that ONNX has ops for."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import oxtrace
from oxtrace._errors import BadValueError

__all__ = ["cross", "diagonal", "matmul", "matrix_norm", "norm", "vecdot", "vector_norm"]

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
    dims = tuple(range(len(A.shape))) if dim is None else dim if isinstance(dim, list | tuple) else (dim,)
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
