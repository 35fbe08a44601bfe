"""Products with a weight, look-ups, and distances."""

from __future__ import annotations

from typing import Any

import numpy as np

import oxtrace
from oxtrace import _core
from oxtrace._core import Tensor
from oxtrace._errors import ArgumentError, BadValueError, DTypeError
from oxtrace._tensor.lowering import guarded, needs, tensor_of
from oxtrace._weights.layouts import TRANSPOSED
from oxtrace.nn._arguments import Operand, Size, Sizes
from oxtrace.nn._parameter import in_layout, is_table, turned_table
from oxtrace.nn.functional._common import (
    lowering,
    one_of,
    op,
    rank,
    unsupported,
)

_FLOAT32 = np.dtype(np.float32)


@lowering
def linear(input: Operand, weight: Operand, bias: Operand | None = None) -> Tensor:
    """`input @ weight.T + bias`. A parameter for `weight` is stored transposed."""
    is_matrix = rank("linear's `weight`", weight, 1, 2) == 2
    is_gemm = is_matrix and input.ndim == 2 and input.dtype.kind == "f" and (bias is None or bias.ndim == 1)
    if is_gemm and not is_table(weight):  # which is stored as a MatMul reads it
        return op.Gemm(input, weight, bias, transB=1)
    matrix = in_layout(weight, TRANSPOSED)
    product = input @ matrix if input.dtype == matrix.dtype == _FLOAT32 else op.MatMul(input, matrix)
    return product if bias is None else op.Add(product, bias)


@lowering
def bilinear(input1: Operand, input2: Operand, weight: Operand, bias: Operand | None = None) -> Tensor:
    """`input1 @ weight[i] @ input2 + bias[i]` for each output feature i."""
    for x, axis in (input1, 1), (input2, 2):  # Einsum would broadcast a 1
        if x.ndim and weight.ndim == 3:
            needs(x.shape[-1] == weight.shape[axis], "bilinear")
    result = op.Einsum(input1, weight, input2, equation="...i,oij,...j->...o")
    return result if bias is None else op.Add(result, bias)


@lowering
def embedding(
    input: Operand,
    weight: Operand,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float | None = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """The rows of `weight` at the indices in `input`. `max_norm` raises."""
    if max_norm is not None:
        raise unsupported("embedding's `max_norm`, which rewrites the weight on each call,")
    if _core.FACTS["quantizers_need_initializers"]:
        weight = turned_table(weight)
    ids = _core.natural(input, "no id of an embedding is negative")
    with _core.scope("" if padding_idx is None else f"padding_idx={padding_idx}"):  # for `to_module`
        rows: Tensor = op.Gather(weight, ids)
    if scale_grad_by_freq:
        _core.mark_detached(rows)
    return rows


@lowering
def embedding_bag(
    input: Operand,
    weight: Operand,
    offsets: Operand | None = None,
    max_norm: float | None = None,
    norm_type: float | None = 2.0,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Operand | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Tensor:
    """The sum, mean or maximum, by `mode`, of the rows of `weight` for each bag of indices in `input`."""
    one_of("mode", mode, ("sum", "mean", "max"))
    rank("embedding_bag's `weight`", weight, 2, 2)
    ids = input.flatten()
    rows = embedding(ids, weight, max_norm=max_norm, scale_grad_by_freq=scale_grad_by_freq)
    if per_sample_weights is not None:
        rows = rows * tensor_of(per_sample_weights).reshape(-1, 1)
    if rank("embedding_bag", input, 1, 2) == 2:
        count = input.shape[0]
        bags = oxtrace.arange(count).unsqueeze(1).expand(input.shape).flatten()
    elif offsets is None:
        raise ArgumentError("embedding_bag of a vector needs `offsets`")
    else:
        rank("embedding_bag's `offsets`", offsets, 1, 1)
        count = offsets.shape[0] - include_last_offset
        starts = tensor_of(offsets).long()
        ends = oxtrace.cat([starts[1:], starts.new_full([1], ids.shape[0])])
        starts = guarded(
            starts,
            lambda: (starts <= ends) & (starts[:1] == 0),
            "the offsets of embedding_bag start at 0, and rise to the number of ids at most",
        )
        bags = oxtrace.searchsorted(starts, oxtrace.arange(ids.shape[0]), right=True) - 1
    if padding_idx is not None:  # padding goes to one more bag, which is dropped
        bags = oxtrace.where(ids == padding_idx % weight.shape[0], count, bags)
    index, reduce = bags.unsqueeze(1).expand(rows.shape), "amax" if mode == "max" else mode
    empty = rows.new_zeros(count + 1, rows.shape[1])
    return empty.scatter_reduce(0, index, rows, reduce, include_self=False)[:count]


@lowering
def one_hot(tensor: Operand, num_classes: Size = -1) -> Tensor:
    """Adds a last dim of `num_classes`, which is 1 at each element's value and otherwise 0."""
    if tensor.dtype.kind not in "iu":
        raise DTypeError(f"one_hot takes integers, not {tensor!r}")
    classes = _core.natural(tensor, "no class of one_hot is negative")
    if (num_classes == -1) is True:
        count = classes.max() + 1
    else:
        count = num_classes
        classes = guarded(classes, lambda: tensor < count, "each class of one_hot is below num_classes")
    is_hot: Tensor = classes.unsqueeze(-1) == oxtrace.arange(count)
    return is_hot.long()


@lowering
def normalize(
    input: Operand, p: float | str | None = 2.0, dim: Sizes | None = 1, eps: float = 1e-12
) -> Tensor:
    """Divides by the `p`-norm along `dim`, or by `eps` if that is larger."""
    return tensor_of(input / input.norm(p=p, dim=dim, keepdim=True).clamp(min=eps))


@lowering
def cosine_similarity(x1: Operand, x2: Operand, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """The cosine of the angle between `x1` and `x2` along `dim`. A norm counts as at least `eps`."""
    rank("cosine_similarity", x1)
    return oxtrace.cosine_similarity(x1, x2, dim, eps)


@lowering
def pairwise_distance(
    x1: Operand, x2: Operand, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False
) -> Tensor:
    """The `p`-norm of `x1 - x2 + eps` over the last dim, which `keepdim` keeps."""
    return tensor_of(x1 - x2 + eps).norm(p=p, dim=-1, keepdim=keepdim)


@lowering
def grouped_mm(
    mat_a: Operand,
    mat_b: Operand,
    *,
    offs: Operand | None = None,
    bias: Operand | None = None,
    out_dtype: Any = None,
) -> Tensor:
    """Multiplies each run of rows by its own matrix, as a mixture's experts do. `offs` has their ends."""
    matrices = tensor_of(mat_b)
    if (mat_a.ndim, matrices.ndim) != (2, 3) or offs is None or bias is not None:
        raise BadValueError("grouped_mm takes only a matrix, a stack of matrices and `offs`")
    # Rows past the last offset, which torch leaves undefined, go with the last group.
    ends = oxtrace.cat([tensor_of(offs)[:-1].long(), oxtrace.tensor([mat_a.shape[0]])])
    counts = ends.diff(prepend=ends.new_zeros(1))
    groups = oxtrace.op.Split(mat_a, counts, axis=0, _outputs=len(matrices)) if len(matrices) > 1 else [mat_a]
    product = oxtrace.cat([group @ matrix for group, matrix in zip(groups, matrices, strict=True)])
    return oxtrace.annotate(product, None, (mat_a.shape[0], matrices.shape[2])).to(out_dtype)
