"""Normalization."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import oxtrace
from oxtrace._core import FACTS, Tensor
from oxtrace._errors import ArgumentError, ShapeError, TraceError
from oxtrace._ops.pure import converted
from oxtrace._tensor.lowering import differ, needs_shape, precise, sizes_from, tensor_of
from oxtrace.nn._arguments import Operand, Sizes
from oxtrace.nn.functional._common import (
    at_least,
    is_double,
    is_storable,
    lowering,
    op,
    op_or_formula,
    per_channel,
    rank,
)
from oxtrace.nn.functional._padding import pad


def _or_constant(weight: Operand | None, number: int, shape: Sequence[Any], like: Tensor) -> Operand:
    """ONNX's norms want the scale, and most the bias, that torch lets one leave out."""
    if weight is not None:
        return weight
    if is_storable(math.prod(shape)):
        return np.full(shape, number, like.dtype)
    return oxtrace.full(shape, number, dtype=like.dtype)


def _last_axes(name: str, x: Tensor, normalized_shape: Sizes, *weights: Operand | None) -> list[int]:
    shape = normalized_shape if isinstance(normalized_shape, tuple) else (normalized_shape,)
    count = len(shape)
    rank(name, x, max(count, 1))
    last = sizes_from(x, -count)
    for given in (last, *(weight.shape for weight in weights if weight is not None)):
        if given is None or len(given) != count or any(map(differ, given, shape)):
            raise ShapeError(f"{name} of {x!r}: expected the shape {list(shape)}, not {given}")
    needs_shape(last, shape, name)
    return list(range(-count, 0))


def _standardized(x: Tensor, axes: list[int], eps: float, *weights: Operand | None) -> Tensor:
    """Each channel by its own statistics over the axes, and then scaled and shifted."""
    centred = op.Sub(precise(x), op.ReduceMean(precise(x), axes=axes))
    y = op.Div(centred, op.Sqrt(op.Add(op.ReduceMean(op.Pow(centred, 2.0), axes=axes), eps))).to(x.dtype)
    weight, bias = (None if part is None else per_channel(part, x.dim()) for part in weights)
    y = y if weight is None else y * weight
    return (y if bias is None else y + bias).to(x.dtype)


def _matched(x: Tensor, *weights: Operand | None) -> Tensor:
    """torch lets float32 weights normalize a 16-bit input, where ONNX wants one dtype."""
    if x.dtype.itemsize >= 4:
        return x
    is_mixed = any(tensor_of(weight).dtype.itemsize == 4 for weight in weights if weight is not None)
    return x.float() if is_mixed else x


def _by_channel(
    node: Any, input: Tensor, weight: Operand, bias: Operand, eps: float, *statistics: Operand
) -> Tensor:
    x = _matched(input, weight, bias, *statistics)
    channels = [x.size(1)] if x.dim() > 1 else []
    weights = _or_constant(weight, 1, channels, x), _or_constant(bias, 0, channels, x)
    return tensor_of(node(x, *weights, *statistics, epsilon=eps)).to(input.dtype)


@lowering
def layer_norm(
    input: Operand,
    normalized_shape: Sizes,
    weight: Operand | None = None,
    bias: Operand | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Standardizes the last dims, `normalized_shape`, then applies `weight` and `bias`."""
    axes = _last_axes("layer_norm", input, normalized_shape, weight, bias)
    x = _matched(input, weight, bias)
    scale = _or_constant(weight, 1, sizes_from(x, axes[0]), x)
    return op_or_formula("LayerNormalization", 17, x, scale, bias, axis=axes[0], epsilon=eps).to(input.dtype)


@lowering
def rms_norm(
    input: Operand, normalized_shape: Sizes, weight: Operand | None = None, eps: float | None = None
) -> Tensor:
    """Divides the last dims, `normalized_shape`, by `sqrt(mean(x * x) + eps)`, then applies `weight`."""
    axes = _last_axes("rms_norm", input, normalized_shape, weight)
    weight = None if weight is None else tensor_of(weight).to(input.dtype)
    if eps is None:
        eps = float(np.finfo(np.float64 if input.dtype.itemsize == 8 else np.float32).eps)
    scale = _or_constant(weight, 1, sizes_from(input, axes[0]), input)
    return op_or_formula("RMSNormalization", 23, input, scale, axis=axes[0], epsilon=eps)


@lowering
def batch_norm(
    input: Operand,
    running_mean: Operand | None,
    running_var: Operand | None,
    weight: Operand | None = None,
    bias: Operand | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Standardizes each channel by the running statistics, or else the batch's; then scales and shifts."""
    ndim = rank("batch_norm", input, 2)
    if running_mean is None or running_var is None:
        if not training:
            raise ArgumentError("batch_norm needs running statistics, or training=True for the batch's own")
        return _standardized(input, [0, *range(2, ndim)], eps, weight, bias)
    if training:
        raise TraceError("a model cannot update its running statistics; pass training=False")
    if is_double(input):  # with what the attribute loses of it
        running_var = tensor_of(running_var) + (eps - float(np.float32(eps)))
    return _by_channel(op.BatchNormalization, input, weight, bias, eps, running_mean, running_var)


@lowering
def instance_norm(
    input: Operand,
    running_mean: Operand | None = None,
    running_var: Operand | None = None,
    weight: Operand | None = None,
    bias: Operand | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Standardizes each channel of each sample; by the running statistics unless `use_input_stats`."""
    if not use_input_stats or running_mean is not None:
        return batch_norm(input, running_mean, running_var, weight, bias, use_input_stats, momentum, eps)
    ndim = rank("instance_norm", input, 3)
    if is_double(input):
        return _standardized(input, [*range(2, ndim)], eps, weight, bias)
    return _by_channel(op.InstanceNormalization, input, weight, bias, eps)


@lowering
def group_norm(
    input: Operand,
    num_groups: int,
    weight: Operand | None = None,
    bias: Operand | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Standardizes each of `num_groups` groups of channels, then applies `weight` and `bias`."""
    rank("group_norm", input, 2)
    if num_groups < 1 or differ(input.shape[1] % num_groups, 0):
        raise ShapeError(f"group_norm cannot split the channels of {input!r} into {num_groups} groups")
    # Runtimes expand the op to E[x²] - E[x]², which loses the variance beside a large mean.
    formula = converted("GroupNormalization", 21, as_formula=True)
    weights = (None if part is None else tensor_of(part) for part in (weight, bias))
    return tensor_of(formula(input, *weights, num_groups=num_groups, epsilon=eps)).to(input.dtype)


@lowering
def local_response_norm(
    input: Operand, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Tensor:
    """Divides by `(k + alpha * m) ** beta`, where m is the mean square of `size` neighbouring channels."""
    ndim = rank("local_response_norm", input, 3)
    at_least("size", size, 1)
    assert FACTS["lrn_needs_odd_size_on_images"]
    if ndim == 4 and size % 2 and alpha > 0 and beta > 0:
        return op.LRN(input, size=size, alpha=alpha, beta=beta, bias=k)
    squares = pad(input * input, [0, 0] * (ndim - 2) + [size // 2, (size - 1) // 2])
    total = squares.unfold(1, size, 1).sum(-1)
    return tensor_of(input / (total * (alpha / size) + k) ** beta)
