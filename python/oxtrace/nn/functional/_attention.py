"""Attention and rotary embeddings."""

from __future__ import annotations

import math
from typing import Any

import oxtrace
from oxtrace._core import Tensor
from oxtrace._errors import ArgumentError, DTypeError, ShapeError
from oxtrace._tensor.lowering import differ, is_float, same, tensor_of
from oxtrace.nn._arguments import Operand
from oxtrace.nn.functional._activation import check_probability
from oxtrace.nn.functional._common import (
    counting,
    lowering,
    op,
    rank,
)


def causal_mask(queries: Any, keys: Any) -> Tensor:
    """True where a query may look. As in torch, the first query sees only the first key."""
    return oxtrace.arange(queries).unsqueeze(-1) >= oxtrace.arange(keys)


def as_bias(mask: Tensor, dtype: Any) -> Tensor:
    """What a mask adds to the scores. The layers that share a mask share these nodes."""
    if mask.dtype.kind != "b":
        return mask.to(dtype)
    return oxtrace.where(mask, oxtrace.zeros((), dtype=dtype), -math.inf)


def attention_weights(query: Tensor, key: Tensor, mask: Tensor | None, scale: Any) -> Tensor:
    if scale is None:
        scale = 1 if same(query.shape[-1], 0) else query.shape[-1] ** -0.5
    scores = op.MatMul(query if same(scale, 1) else query * scale, key.transpose(-2, -1))
    return op.Softmax(scores if mask is None else op.Add(scores, as_bias(mask, query.dtype)), axis=-1)


def _without_blind_rows(result: Tensor, mask: Tensor) -> Tensor:
    """A query that may look nowhere gets zeros from torch, and NaN from a softmax."""
    sees = mask if mask.dtype.kind == "b" else mask != -math.inf
    return op.Where(sees.any(-1, keepdim=True), result, 0)


def _fits_the_op(query: Tensor, key: Tensor, value: Tensor, scale: Any) -> bool:
    return (
        query.graph.opset >= 23
        and query.ndim == key.ndim == value.ndim == 4
        and query.dtype.itemsize < 8
        and (scale is None or (isinstance(scale, int | float) and scale > 0))
        and not any(same(size, 0) for size in (query.shape[2], *key.shape[1:]))  # onnxruntime refuses these
        and same(query.shape[0], key.shape[0])
        and all(map(same, key.shape[:2], value.shape[:2]))
        and same(query.shape[1] % key.shape[1], 0)
    )


def _fused(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, is_causal: bool, scale: Any
) -> Tensor:
    if mask is None:
        return tensor_of(op.Attention(query, key, value, is_causal=is_causal or None, scale=scale))
    bias = as_bias(mask, query.dtype)
    if mask.dtype.kind != "b":  # onnxruntime takes the lowest float for -inf, but torch for a number
        limits = oxtrace.finfo(query.dtype)
        bias = bias.masked_fill(bias == float(limits.min), float(limits.min) * (1 - float(limits.eps)))
    # The op pads a short last dim instead of broadcasting it, and onnxruntime wants every query's row.
    bias = bias.expand(*bias.shape[:-2], query.shape[2], key.shape[2])
    return tensor_of(op.Attention(query, key, value, bias, scale=scale))


def _group_size(query: Tensor, shared: Tensor) -> Any:
    for operand in (query, shared):
        rank("attention with enable_gqa", operand, 3)
    if same(shared.shape[-3], 0) or differ(query.shape[-3] % shared.shape[-3], 0):
        raise ShapeError(f"the heads of {query!r} are not a multiple of those of {shared!r}")
    return query.shape[-3] // shared.shape[-3]


@lowering
def scaled_dot_product_attention(
    query: Operand,
    key: Operand,
    value: Operand,
    attn_mask: Operand | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    key, value, mask = tensor_of(key), tensor_of(value), None if attn_mask is None else tensor_of(attn_mask)
    check_probability(dropout_p)
    for operand in (query, key, value):
        rank("scaled_dot_product_attention", operand, 2)
    if mask is not None and is_causal:
        raise ArgumentError("scaled_dot_product_attention takes `attn_mask` or `is_causal`, not both")
    if mask is not None and mask.dtype.kind in "iu":
        raise DTypeError(f"an attention mask is bool or floating-point, not {mask!r}")
    if query.dtype.itemsize == 2 and is_float(query.dtype) and query.dtype == key.dtype == value.dtype:
        # As in torch, the scores are float32. In float16 they would overflow at 65,504.
        wide = query.float(), key.float(), value.float()
        return scaled_dot_product_attention(*wide, mask, 0.0, is_causal, scale, enable_gqa).to(query.dtype)
    groups = _group_size(query, key) if enable_gqa else 1
    if enable_gqa and not same(_group_size(query, value), groups):
        key = key.repeat_interleave(groups, -3)
        value, groups = value.repeat_interleave(_group_size(query, value), -3), 1
    if _fits_the_op(query, key, value, scale) and same(query.shape[1], key.shape[1] * groups):
        result = _fused(query, key, value, mask, is_causal, scale)
        return result if mask is None else _without_blind_rows(result, mask)
    visible = causal_mask(query.shape[-2], key.shape[-2]) if is_causal else mask
    if same(groups, 1):
        result = op.MatMul(attention_weights(query, key, visible, scale), value)
    else:
        # Each group of queries broadcasts against its one key and value, which are not repeated.
        split = (key.shape[-3], groups)
        if visible is not None and visible.ndim > 2:
            visible = visible.unflatten(-3, (1, 1) if same(visible.shape[-3], 1) else split)
        weights = attention_weights(query.unflatten(-3, split), key.unsqueeze(-3), visible, scale)
        result = op.MatMul(weights, value.unsqueeze(-3)).flatten(-4, -3)
    return result if mask is None else _without_blind_rows(result, mask)


@lowering
def rotary_embedding(
    input: Operand, cos: Operand, sin: Operand, position_ids: Operand | None = None, interleaved: bool = False
) -> Tensor:
    """Rotates the first `2 * cos.shape[-1]` features of `[batch, heads, length, features]`.

    `cos` and `sin` hold one angle for each pair of features. They are `[length, pairs]` or
    `[batch, length, pairs]`, or with `position_ids` tables of `[positions, pairs]`. A pair is a feature of
    each half, or two neighbours if `interleaved`.
    """
    rank("rotary_embedding", input, 4, 4)
    cos, sin = tensor_of(cos), tensor_of(sin)
    batch, _, length, features = input.shape
    rank("rotary_embedding's `cos`", cos, 2, 3 if position_ids is None else 2)
    pairs = cos.shape[-1]
    if type(pairs) is not int or (2 * pairs > features) is True:
        raise ShapeError(
            f"{cos!r} must have a fixed number of angles, at most half the features of {input!r}"
        )
    is_whole = same(2 * pairs, features)
    if input.graph.opset >= 23 and input.dtype.itemsize < 8:
        if position_ids is None:
            cos, sin = cos.expand(batch, length, pairs), sin.expand(batch, length, pairs)
        else:
            position_ids = tensor_of(position_ids).long().expand(batch, length)
        attributes = {
            "interleaved": interleaved or None,
            "rotary_embedding_dim": None if is_whole else 2 * pairs,
        }
        return op.RotaryEmbedding(input, cos, sin, position_ids, **attributes)
    if position_ids is not None:
        cos, sin = cos[position_ids], sin[position_ids]
    # With the signs in the table, which all layers share, a rotation is one swap and a multiply-add.
    cos, sin = (
        (oxtrace.stack(parts, -1).flatten(-2) if interleaved else oxtrace.cat(parts, -1)).unsqueeze(-3)
        for parts in ([cos, cos], [-sin, sin])
    )
    x = input if is_whole else input[..., : 2 * pairs]
    if interleaved:
        places = counting(2 * pairs)
        swapped = op.Gather(x, places + 1 - 2 * (places % 2), axis=-1)
    else:
        swapped = op.Concat(*op.Split(x, axis=-1, _outputs=2)[::-1], axis=-1)
    rotated = op.Add(op.Mul(x, cos), op.Mul(swapped, sin))
    return rotated if is_whole else oxtrace.cat([rotated, input[..., 2 * pairs :]], -1)
