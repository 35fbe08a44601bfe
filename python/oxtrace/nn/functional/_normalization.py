"""Normalization."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

import oxtrace
from oxtrace import _lower as op
from oxtrace._core import Tensor
from oxtrace._errors import ArgumentError, ShapeError, TraceError
from oxtrace.nn.functional._common import Operand, differ, lowering, per_channel, rank, tensor, widened
from oxtrace.nn.functional._padding import pad


def _or_constant(weight: Operand | None, number: int, shape: Sequence[Any], like: Tensor) -> Operand:
    """ONNX's norms want the scale, and most the bias, that torch lets one leave out."""
    if weight is not None:
        return weight
    if all(type(size) is int for size in shape):
        return np.full(shape, number, like.dtype)
    return oxtrace.full(shape, number, dtype=like.dtype)


def _last_axes(name: str, x: Tensor, normalized_shape: Any, *weights: Operand | None) -> list[int]:
    shape = normalized_shape if isinstance(normalized_shape, list | tuple) else (normalized_shape,)
    count = len(shape)
    rank(name, x, max(count, 1))
    for given in (x.shape[-count:], *(weight.shape for weight in weights if weight is not None)):
        if len(given) != count or any(map(differ, given, shape)):
            raise ShapeError(f"{name} of {x!r}: expected the shape {list(shape)}, not {list(given)}")
    return list(range(-count, 0))


def _affine(x: Tensor, weight: Operand | None, bias: Operand | None) -> Tensor:
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


def _affine_by_channel(x: Tensor, weight: Operand | None, bias: Operand | None) -> Tensor:
    return _affine(x, *(None if part is None else per_channel(part, x.ndim) for part in (weight, bias)))


def _standardized(x: Tensor, axes: list[int], eps: float) -> Tensor:
    """In the shape that onnxruntime fuses."""
    wide = widened(x)
    centred = op.Sub(wide, op.ReduceMean(wide, axes=axes))
    return op.Div(centred, op.Sqrt(op.Add(op.ReduceMean(op.Pow(centred, 2.0), axes=axes), eps))).to(x.dtype)


def _like(weight: Operand | None, x: Tensor) -> Tensor | None:
    """torch lets float32 weights normalize a 16-bit input."""
    return None if weight is None else tensor(weight).to(x.dtype)


@lowering
def layer_norm(
    input: Operand,
    normalized_shape: Any,
    weight: Operand | None = None,
    bias: Operand | None = None,
    eps: float = 1e-5,
) -> Tensor:
    axes = _last_axes("layer_norm", input, normalized_shape, weight, bias)
    weight, bias = _like(weight, input), _like(bias, input)
    if input.graph.opset < 17:
        return _affine(_standardized(input, axes, eps), weight, bias)
    scale = _or_constant(weight, 1, input.shape[axes[0] :], input)
    return op.LayerNormalization(input, scale, bias, axis=axes[0], epsilon=eps)


@lowering
def rms_norm(
    input: Operand, normalized_shape: Any, weight: Operand | None = None, eps: float | None = None
) -> Tensor:
    axes = _last_axes("rms_norm", input, normalized_shape, weight)
    weight = _like(weight, input)
    if eps is None:
        eps = float(np.finfo(np.float64 if input.dtype.itemsize == 8 else np.float32).eps)
    if input.graph.opset >= 23:
        scale = _or_constant(weight, 1, input.shape[axes[0] :], input)
        return op.RMSNormalization(input, scale, axis=axes[0], epsilon=eps)
    wide = widened(input)
    root = op.Sqrt(op.Add(op.ReduceMean(op.Pow(wide, 2.0), axes=axes), eps))
    return _affine(op.Div(wide, root).to(input.dtype), weight, None)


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
    ndim = rank("batch_norm", input, 2)
    if running_mean is None or running_var is None:
        if not training:
            raise ArgumentError("batch_norm needs running statistics, or training=True for the batch's own")
        return _affine_by_channel(_standardized(input, [0, *range(2, ndim)], eps), weight, bias)
    if training:
        raise TraceError("a model cannot update its running statistics; pass training=False")
    channels = input.shape[1:2]
    weights = _or_constant(weight, 1, channels, input), _or_constant(bias, 0, channels, input)
    operands = (_like(part, input) for part in (*weights, running_mean, running_var))
    return op.BatchNormalization(input, *operands, epsilon=eps)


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
    if not use_input_stats or running_mean is not None:
        return batch_norm(input, running_mean, running_var, weight, bias, use_input_stats, momentum, eps)
    rank("instance_norm", input, 3)
    channels = input.shape[1:2]
    weights = _or_constant(weight, 1, channels, input), _or_constant(bias, 0, channels, input)
    return op.InstanceNormalization(input, *(_like(part, input) for part in weights), epsilon=eps)


@lowering
def group_norm(
    input: Operand,
    num_groups: int,
    weight: Operand | None = None,
    bias: Operand | None = None,
    eps: float = 1e-5,
) -> Tensor:
    # Runtimes expand GroupNormalization to E[x²] - E[x]², which loses the variance beside a large mean.
    rank("group_norm", input, 2)
    batch, channels, *spatial = input.shape
    if num_groups < 1 or differ(channels % num_groups, 0):
        raise ShapeError(f"group_norm cannot split the channels of {input!r} into {num_groups} groups")
    size = channels // num_groups
    for extent in spatial:
        size *= extent
    normalized = instance_norm(input.reshape(batch, num_groups, size), eps=eps).reshape(input.shape)
    return _affine_by_channel(normalized, _like(weight, input), _like(bias, input))


@lowering
def local_response_norm(
    input: Operand, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Tensor:
    ndim = rank("local_response_norm", input, 3)
    if ndim == 4 and size % 2 and alpha > 0 and beta > 0:  # all that onnxruntime's LRN takes
        return op.LRN(input, size=size, alpha=alpha, beta=beta, bias=k)
    squares = pad(input * input, [0, 0] * (ndim - 2) + [size // 2, (size - 1) // 2])
    total = op.Sum(*(squares.narrow(1, start, input.shape[1]) for start in range(size)))
    return input / (total * (alpha / size) + k) ** beta
