"""Attention and rotary embeddings."""

from __future__ import annotations

import math
from typing import Any

import oxtrace
from oxtrace._core import FACTS, Tensor
from oxtrace._errors import ArgumentError, DTypeError, ShapeError
from oxtrace._ops.pure import converted
from oxtrace._tensor.lowering import differ, is_float, same, tensor_of
from oxtrace.nn._arguments import Operand
from oxtrace.nn.functional._activation import check_probability
from oxtrace.nn.functional._common import lowering, op, rank

_ATTENTION_FORMULA = converted("Attention", 23, as_formula=True)


def causal_mask(queries: Any, keys: Any) -> Tensor:
    """True where a query may look. As in torch, the first query sees only the first key."""
    return oxtrace.arange(queries).unsqueeze(-1) >= oxtrace.arange(keys)


def as_bias(mask: Tensor, dtype: Any) -> Tensor:
    """What a mask adds to the scores. The layers that share a mask share these nodes."""
    if mask.dtype.kind != "b":
        return mask.to(dtype)
    return oxtrace.where(mask, oxtrace.zeros((), dtype=dtype), -math.inf)


def attention_weights(query: Tensor, key: Tensor, mask: Tensor | None) -> Tensor:
    """As in torch's `need_weights`, they are NaN for a query that may look nowhere."""
    *_, scores = _ATTENTION_FORMULA(query, key, key, mask, qk_matmul_output_mode=2, _outputs=4)
    return op.Softmax(scores, axis=-1)


def _fits_the_op(query: Tensor, key: Tensor, value: Tensor, scale: Any) -> bool:
    assert FACTS["attention_needs_full_operands"]  # so no size may be 0
    return (
        query.graph.opset >= 23
        and query.ndim == key.ndim == value.ndim == 4
        and query.dtype.itemsize < 8
        and (scale is None or (isinstance(scale, int | float) and scale > 0))
        and not any(same(size, 0) for size in (query.shape[2], *key.shape[1:]))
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
    if mask.dtype.kind != "b" and FACTS["attention_hides_lowest_float"]:  # to torch it is a number
        limits = oxtrace.finfo(query.dtype)
        bias = bias.masked_fill(bias == float(limits.min), float(limits.min) * (1 - float(limits.eps)))
    assert FACTS["attention_needs_full_operands"]  # and a short last dim is padded, not broadcast
    bias = bias.expand(*bias.shape[:-2], query.shape[2], key.shape[2])
    # A query that may look nowhere gets zeros from torch.
    sees = mask if mask.dtype.kind == "b" else mask != -math.inf
    return oxtrace.where(sees.any(-1, keepdim=True), op.Attention(query, key, value, bias, scale=scale), 0)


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
    """`softmax(query @ key.mT * scale) @ value`, where `scale` defaults to `1 / sqrt(features)`.

    A bool `attn_mask` is True where a query may look; a float one is added to the scores. `is_causal` hides
    later keys, and `enable_gqa` lets groups of query heads share a key head.
    """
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
        return _fused(query, key, value, mask, is_causal, scale)
    if scale is not None:  # an attribute would round it to float32
        query, scale = query if same(scale, 1) else query * scale, 1.0
    attributes = {"is_causal": is_causal, "scale": scale, "kv_num_heads": None if same(groups, 1) else -1}
    return tensor_of(_ATTENTION_FORMULA(query, key, value, mask, **attributes))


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
    ids = None if position_ids is None else tensor_of(position_ids).long()
    is_node = input.graph.opset >= 23 and input.dtype.itemsize < 8
    if is_node and ids is None:  # the op does not broadcast
        cos, sin = cos.expand(batch, length, pairs), sin.expand(batch, length, pairs)
    elif is_node and ids is not None:
        ids = ids.expand(batch, length)
    turned = None if same(2 * pairs, features) else 2 * pairs
    rotate = converted("RotaryEmbedding", 23, as_formula=not is_node)
    return tensor_of(
        rotate(input, cos, sin, ids, interleaved=interleaved or None, rotary_embedding_dim=turned)
    )
