"""`multi_head_attention_forward`: projections around attention."""

from __future__ import annotations

import functools
import operator
from typing import Any

import oxtrace
from oxtrace._core import Tensor
from oxtrace._errors import ArgumentError, DTypeError, ShapeError
from oxtrace._tensor.lowering import differ, tensor_of
from oxtrace._weights.layouts import TRANSPOSED
from oxtrace.nn._arguments import Operand
from oxtrace.nn._parameter import in_layout
from oxtrace.nn.functional._attention import as_bias, attention_weights, scaled_dot_product_attention
from oxtrace.nn.functional._common import (
    at_least,
    lowering,
    op,
    rank,
)
from oxtrace.nn.functional._linear import linear
from oxtrace.nn.functional._padding import pad


def _thirds(packed: Operand) -> Any:
    return op.Split(packed, axis=-1, _outputs=3)


def _project(inputs: list[Tensor], weights: list[Operand], bias: Operand | None) -> list[Tensor]:
    """The queries, keys and values, by one packed weight or by three."""
    if len(weights) == 1 and inputs[0] is inputs[1] is inputs[2]:
        return list(_thirds(linear(inputs[0], weights[0], bias)))
    matrices = [in_layout(weight, TRANSPOSED) for weight in weights]
    products = map(op.MatMul, inputs, _thirds(matrices[0]) if len(weights) == 1 else matrices)
    return list(products if bias is None else map(op.Add, products, _thirds(bias)))


def _checked(name: str, mask: Operand, *shapes: tuple[Any, ...]) -> Tensor:
    checked = tensor_of(mask)
    if checked.dtype.kind in "iu":
        raise DTypeError(f"`{name}` is bool or floating-point, not {checked!r}")
    if not any(len(shape) == checked.ndim and not any(map(differ, shape, checked.shape)) for shape in shapes):
        raise ShapeError(f"`{name}` must have the shape {' or '.join(map(str, shapes))}, not {checked!r}")
    return checked


def _merged_mask(attn_mask: Any, key_padding_mask: Any, shape: tuple[Any, ...], dtype: Any) -> Tensor | None:
    """One mask for `[batch, heads, queries, keys]`. The two that come in are True where one may not look."""
    batch, heads, queries, keys = shape
    masks = []
    if attn_mask is not None:
        mask = _checked("attn_mask", attn_mask, (queries, keys), (batch * heads, queries, keys))
        masks.append(mask if mask.ndim == 2 else mask.reshape(shape))
    if key_padding_mask is not None:
        masks.append(_checked("key_padding_mask", key_padding_mask, (batch, keys))[:, None, None])
    biases = [as_bias(~mask if mask.dtype.kind == "b" else mask, dtype) for mask in masks]
    return functools.reduce(operator.add, biases) if biases else None


@lowering
def multi_head_attention_forward(
    query: Operand,
    key: Operand,
    value: Operand,
    embed_dim_to_check: int,
    num_heads: int,
    in_proj_weight: Operand | None,
    in_proj_bias: Operand | None,
    bias_k: Operand | None,
    bias_v: Operand | None,
    add_zero_attn: bool,
    dropout_p: float,
    out_proj_weight: Operand,
    out_proj_bias: Operand | None,
    training: bool = True,
    key_padding_mask: Operand | None = None,
    need_weights: bool = True,
    attn_mask: Operand | None = None,
    use_separate_proj_weight: bool = False,
    q_proj_weight: Operand | None = None,
    k_proj_weight: Operand | None = None,
    v_proj_weight: Operand | None = None,
    static_k: Operand | None = None,
    static_v: Operand | None = None,
    average_attn_weights: bool = True,
    is_causal: bool = False,
    *,
    batch_first: bool = False,
) -> tuple[Tensor, Tensor | None]:
    """What `nn.MultiheadAttention` computes, with the weights as arguments and the length as dim 0."""
    ndim = rank("multi-head attention", query, 2, 3)
    inputs = [query, tensor_of(key), tensor_of(value)]
    for operand in inputs:
        rank(f"multi-head attention with a query of {ndim} dims", operand, ndim, ndim)
    at_least("num_heads", num_heads, 1)
    if differ(query.shape[-1], embed_dim_to_check) or embed_dim_to_check % num_heads:
        raise ShapeError(f"{query!r} does not have {embed_dim_to_check} features for {num_heads} heads")
    if is_causal and attn_mask is None:
        raise ArgumentError("`is_causal` is only a hint about `attn_mask`, which must be given too")
    weights = [q_proj_weight, k_proj_weight, v_proj_weight] if use_separate_proj_weight else [in_proj_weight]
    if any(weight is None for weight in weights):
        raise ArgumentError("attention needs `in_proj_weight`, or all three separate weights")
    projected = _project(inputs, weights, in_proj_bias)
    if ndim == 2:
        projected, batch_first = [part.unsqueeze(0) for part in projected], True
        key_padding_mask = None if key_padding_mask is None else tensor_of(key_padding_mask).unsqueeze(0)
    heads = (num_heads, embed_dim_to_check // num_heads)
    order = (0, 2, 1, 3) if batch_first else (1, 2, 0, 3)
    q, k, v = (part.unflatten(-1, heads).permute(order) for part in projected)
    batch = q.shape[0]
    for static in (static_k, static_v):
        if static is not None:
            rank("a static key or value", static, 3, 3)
    k = k if static_k is None else tensor_of(static_k).unflatten(0, (batch, num_heads))
    v = v if static_v is None else tensor_of(static_v).unflatten(0, (batch, num_heads))
    mask = _merged_mask(attn_mask, key_padding_mask, (*q.shape[:3], k.shape[2]), q.dtype)
    if bias_k is not None:
        k, v = (
            oxtrace.cat([part, tensor_of(extra).reshape(1, num_heads, 1, -1).expand(batch, -1, -1, -1)], 2)
            for part, extra in ((k, bias_k), (v, bias_v))
        )
    if add_zero_attn:
        k, v = pad(k, (0, 0, 0, 1)), pad(v, (0, 0, 0, 1))
    if mask is not None and (added := (bias_k is not None) + bool(add_zero_attn)):
        mask = pad(mask, (0, added))
    probabilities = None
    if need_weights:
        probabilities = attention_weights(q, k, mask)
        result = op.MatMul(probabilities, v)
        probabilities = probabilities.mean(1) if average_attn_weights else probabilities
        probabilities = probabilities.squeeze(0) if ndim == 2 else probabilities
    elif is_causal and key_padding_mask is None:
        result = scaled_dot_product_attention(q, k, v, is_causal=True)
    else:
        result = scaled_dot_product_attention(q, k, v, mask)
    result = result.permute((0, 2, 1, 3) if batch_first else (2, 0, 1, 3)).reshape(query.shape)
    return linear(result, out_proj_weight, out_proj_bias), probabilities
