"""Products of vectors, matrices and tensors."""

from __future__ import annotations

import math
import re
from typing import Any

from oxtrace import _core
from oxtrace._core import Tensor
from oxtrace._errors import BadValueError, ShapeError
from oxtrace._tensor.lowering import (
    axis_of,
    differ,
    is_float,
    listed,
    needs,
    needs_shape,
    new,
    own_tensor,
    precise,
    promoted,
    same,
    stack,
    tensor_of,
)
from oxtrace._tensor.shapes import broadcast_tensors

_TERM = r"([a-zA-Z]*(?:\.\.\.[a-zA-Z]*)?)"
_ONE_OPERAND = re.compile(f"{_TERM}(?:->{_TERM})?")
# For each `compute_mode` of cdist, up to how many rows PyTorch subtracts each pair.
_FEW_ROWS = {
    "use_mm_for_euclid_dist_if_necessary": 25,
    "use_mm_for_euclid_dist": -1,
    "donot_use_mm_for_euclid_dist": None,
}


def einsum_of_one(einsum: Any, equation: Any, operand: Any, /, **ignored: Any) -> Any:
    operands = operand if isinstance(operand, list | tuple) else [operand]
    if len(operands) == 1:
        (x,) = operands
        x = own_tensor(x)
        if (view := einsum_view(equation, x)) is not None:
            return view
    return einsum(equation, operands=operands, **ignored)


def einsum_view(equation: Any, x: Any) -> Any:
    """Where nothing is summed, PyTorch gives a view. Otherwise this gives None."""
    parts = _ONE_OPERAND.fullmatch(equation.replace(" ", "")) if isinstance(equation, str) else None
    if not parts or x.shape is None:
        return None
    term, output = parts[1], parts[2]
    if output is None:
        letters = term.replace("...", "")
        output = ("..." if "..." in term else "") + "".join(
            sorted(c for c in letters if letters.count(c) == 1)
        )
    # Each axis of an ellipsis gets a character that is no letter of an equation.
    dots = "".join(chr(256 + i) for i in range(len(x.shape) - len(term) + 3)) * ("..." in term)
    have, wanted = list(term.replace("...", dots)), list(output.replace("...", dots))
    if len(have) != len(x.shape) or sorted(set(have)) != sorted(wanted):
        return None
    sizes = dict(zip(have, x.shape, strict=True))
    is_square = all(same(sizes[letter], size) for letter, size in zip(have, x.shape, strict=True))
    return _rearranged(x, have, wanted) if is_square else None


def _rearranged(x: Any, have: list[str], wanted: list[str]) -> Any:
    for letter in wanted:
        while len(axes := [axis for axis, own in enumerate(have) if own == letter][:2]) == 2:
            x = x.diagonal(0, *axes)
            have = [*(own for axis, own in enumerate(have) if axis not in axes), letter]
    return x.permute([have.index(letter) for letter in wanted])


@new
def outer(input: Tensor, vec2: Any) -> Tensor:
    other = tensor_of(vec2)
    if input.dim() != 1 or other.dim() != 1:
        raise ShapeError(f"outer takes two vectors, not {input!r} and {other!r}")
    return input[:, None] * other


def _added(input: Tensor, product: Tensor, beta: Any, alpha: Any) -> Tensor:
    if not is_float(product.dtype):  # PyTorch truncates the factors
        beta, alpha = (int(factor) if isinstance(factor, float) else factor for factor in (beta, alpha))
    # With a beta of 0, PyTorch ignores even a NaN in the input.
    result = product.mul(alpha) if same(beta, 0) else product.mul(alpha) + input.mul(beta)
    needs_shape(result.shape, product.shape, "what is added to a product")
    return result


@new
def addmm(input: Tensor, mat1: Any, mat2: Any, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
    return _added(input, tensor_of(mat1).mm(mat2), beta, alpha)


@new
def addmv(input: Tensor, mat: Any, vec: Any, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
    return _added(input, tensor_of(mat).mv(vec), beta, alpha)


@new
def baddbmm(input: Tensor, batch1: Any, batch2: Any, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
    return _added(input, tensor_of(batch1).bmm(batch2), beta, alpha)


@new
def tensordot(input: Tensor, other: Any, dims: Any = 2) -> Tensor:
    a, b = input, tensor_of(other)
    if isinstance(dims, int):
        dims = range(-dims, 0), range(dims)
    left, right = (
        [axis_of(dim, x.dim()) for dim in listed(own)] for x, own in zip((a, b), dims, strict=True)
    )
    if len(left) != len(right) or any(differ(a.size(i), b.size(j)) for i, j in zip(left, right, strict=True)):
        raise ShapeError(f"the dims {dims} of {a!r} and {b!r} do not match")
    for i, j in zip(left, right, strict=True):
        needs(a.size(i) == b.size(j), "tensordot")
    kept_left = [axis for axis in range(a.dim()) if axis not in left]
    kept_right = [axis for axis in range(b.dim()) if axis not in right]
    rows, columns = [a.size(axis) for axis in kept_left], [b.size(axis) for axis in kept_right]
    inner = math.prod(a.size(axis) for axis in left)
    matrix = b.permute(right + kept_right).reshape(inner, math.prod(columns))
    return a.permute(kept_left + left).reshape(*rows, inner).matmul(matrix).reshape([*rows, *columns])


@new
def inner(input: Tensor, other: Any) -> Tensor:
    other = tensor_of(other)
    return tensordot(input, other, ([-1], [-1])) if input.dim() and other.dim() else input.mul(other)


@new
def kron(input: Tensor, other: Any) -> Tensor:
    other = tensor_of(other)
    rank = max(input.dim(), other.dim())
    left, right = ((1,) * (rank - x.dim()) + x.shape for x in (input, other))
    blocks = input.view([n for size in left for n in (size, 1)])
    product = blocks.mul(other.view([n for size in right for n in (1, size)]))
    return product.view([a * b for a, b in zip(left, right, strict=True)])


@new
def cross(input: Tensor, other: Any, dim: int | None = None) -> Tensor:
    if dim is None:
        dim = next((axis for axis, size in enumerate(input.size()) if same(size, 3)), -1)
    if not (same(input.size(dim), 3) and same(tensor_of(other).size(dim), 3)):
        raise ShapeError(f"cross needs a dim of size 3, not dim {dim} of {input!r}")
    a, b = input.unbind(dim), tensor_of(other).unbind(dim)
    return stack([a[i - 2] * b[i - 1] - a[i - 1] * b[i - 2] for i in range(3)], dim)


@new
def cdist(
    x1: Any, x2: Any, p: float = 2.0, compute_mode: str = "use_mm_for_euclid_dist_if_necessary"
) -> Tensor:
    if compute_mode not in _FEW_ROWS:
        raise BadValueError(f"`compute_mode` must be one of {', '.join(_FEW_ROWS)}, not {compute_mode!r}")
    a, b = tensor_of(x1), tensor_of(x2)
    needs(a.size(-1) == b.size(-1), "cdist")
    most = _FEW_ROWS[compute_mode]
    are_few = [most is None or x.size(-2) <= most for x in (a, b)]
    if p != 2 or all(is_few is True for is_few in are_few):
        return (a.unsqueeze(-2) - b.unsqueeze(-3)).norm(p, -1)
    # A product spares the memory for all the differences. It loses digits, which few rows keep in PyTorch.
    dtype = _core.result_type(a, b)
    a, b = (precise(x) if any(is_few is False for is_few in are_few) else x.double() for x in (a, b))
    squares = a.square().sum(-1, keepdim=True) + b.square().sum(-1).unsqueeze(-2) - 2 * a @ b.mT
    return squares.clamp(min=0).sqrt().to(dtype)


@new
def _trace(input: Tensor) -> Tensor:
    if input.dim() != 2:
        raise ShapeError(f"trace takes a matrix, not {input!r}")
    return input.diagonal().sum()


@new
def cosine_similarity(x1: Any, x2: Any, dim: int = 1, eps: float = 1e-8) -> Tensor:
    a, b = (x / x.norm(2, dim, True).clamp(min=eps) for x in broadcast_tensors(*promoted(x1, x2)))
    return (a * b).sum(dim)
