"""Attention and rotary embeddings, ONNX's and onnxruntime's."""

import math
from typing import Any, Literal

import onnx_ir as ir
import torch
import torch.nn.functional as F
from torch import Tensor

from oxtrace.torch.training.kernel_table import MICROSOFT, Int, kernel
from oxtrace.torch.training.kernels.indexing import tensor_scatter
from oxtrace.torch.training.torch_dtypes import HELD


def _in_heads(x: Tensor, count: int) -> Tensor:
    """As [batch, heads, length, size]."""
    return x if x.ndim == 4 else torch.unflatten(x, 2, (count, x.shape[2] // count)).transpose(1, 2)


def _like(y: Tensor, x: Tensor) -> Tensor:
    """With the heads merged again, if they were in `x`."""
    return y if x.ndim == 4 else y.transpose(1, 2).flatten(2)


def _after(past: Tensor | None, x: Tensor) -> Tensor:
    return x if past is None else torch.cat([past, x], 2)


def _distances(q: Tensor, k: Tensor, offset: Tensor | int) -> Tensor:
    """How far each key lies ahead of each query, where the first query is at `offset`."""
    return (
        torch.arange(k.shape[2], device=q.device)
        - torch.arange(q.shape[2], device=q.device)[:, None]
        - offset
    )


def _hiding(bias: Tensor | None, is_hidden: Tensor, q: Tensor, fill: float = -math.inf) -> Tensor:
    return torch.where(is_hidden, fill, q.new_zeros(()) if bias is None else bias)


def _attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Tensor | None,
    scale: float | None,
    softcap: float = 0.0,
    precision: torch.dtype = torch.float32,
    shows_stages: bool = False,
) -> list[Tensor]:
    """The result; then, if asked for, the scores, with the cap, with the bias, and as probabilities."""
    wide = torch.promote_types(q.dtype, precision)
    if not (softcap or shows_stages or wide.itemsize > max(q.itemsize, 4)) and q.numel() and k.numel():
        mask = None if bias is None else bias.to(q.dtype).expand(*q.shape[:3], k.shape[2])
        is_grouped = q.shape[1] != k.shape[1]
        return [F.scaled_dot_product_attention(q, k, v.to(q.dtype), mask, scale=scale, enable_gqa=is_grouped)]
    k, v = (x.to(wide).repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = q.to(wide) @ k.mT * (q.shape[3] ** -0.5 if scale is None else scale)
    capped = softcap * torch.tanh(scores / softcap) if softcap else scores
    biased = capped if bias is None else capped + bias
    sees_nothing = biased.isneginf().all(-1, keepdim=True)
    probabilities = biased.masked_fill(sees_nothing, 0).softmax(-1).masked_fill(sees_nothing, 0)
    return [x.to(q.dtype) for x in (probabilities @ v, scores, capped, biased, probabilities)]


@kernel("Attention", outputs=4)
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    lengths: Tensor | None = None,
    *,
    outputs: int,
    is_causal: int = 0,
    kv_num_heads: int = 0,
    left_window_size: int = -1,
    q_num_heads: int = 0,
    qk_matmul_output_mode: Literal[0, 1, 2, 3] = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int = 1,
) -> list[Tensor]:
    q = _in_heads(query, q_num_heads)
    k, v = _after(past_key, _in_heads(key, kv_num_heads)), _after(past_value, _in_heads(value, kv_num_heads))
    bias = None
    if mask is not None:
        if mask.dtype == torch.bool:
            bias = _hiding(None, ~mask, q)
        else:  # as in onnxruntime, the least float hides a key as -inf does
            bias = _hiding(mask.to(q.dtype), mask <= torch.finfo(q.dtype).min, q)
        if bias.ndim and bias.shape[-1] < k.shape[2]:
            bias = F.pad(bias, [0, k.shape[2] - bias.shape[-1]], value=-math.inf)
    offset: Tensor | int = 0 if past_key is None else past_key.shape[2]
    if lengths is not None:
        lengths = lengths.reshape(-1, 1, 1, 1)
        bias, offset = (
            _hiding(bias, torch.arange(k.shape[2], device=q.device) >= lengths, q),
            lengths - q.shape[2],
        )
    if is_causal or right_window_size >= 0:
        bias = _hiding(bias, _distances(q, k, offset) > (0 if is_causal else right_window_size), q)
    if left_window_size >= 0:
        bias = _hiding(bias, _distances(q, k, offset) < -left_window_size, q)
    y, *stages = _attend(q, k, v, bias, scale, softcap, HELD[softmax_precision], outputs == 4)
    return [_like(y, query), k, v, *stages[qk_matmul_output_mode:]]


def _past_without_present(node: ir.Node) -> str | None:
    """onnxruntime then passes over the past."""
    return "'past_key' but no 'present_key'" if any(node.inputs[6:]) and len(node.outputs) < 3 else None


@kernel(MICROSOFT + "MultiHeadAttention", outputs=3, refuses=_past_without_present)
def multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None = None,
    key_padding_mask: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> list[Tensor]:
    parts = [query, key, value]
    if bias is not None:  # keys and values that come in heads have theirs already
        biases = bias.tensor_split([query.shape[2], 2 * query.shape[2]])
        parts = [x + own if x.ndim == 3 else x for x, own in zip(parts, biases, strict=True)]
    q, k, v = (_in_heads(x, num_heads) for x in parts)
    offset = 0 if past_key is None else past_key.shape[2]
    k, v, added = _after(past_key, k), _after(past_value, v), attention_bias
    if key_padding_mask is not None:
        mask = key_padding_mask
        if mask.ndim == 1:
            mask = torch.arange(k.shape[2], device=q.device) < mask.reshape(len(q), 1)
        padding = _hiding(None, mask.reshape(len(q), 1, -1, k.shape[2]) <= 0, q, mask_filter_value)
        added = padding if added is None else added + padding
    if unidirectional and q.shape[2] > 1:
        added = _hiding(added, _distances(q, k, offset) > 0, q)
    return [_like(_attend(q, k, v, added, scale or None)[0], query), k, v]


def _rotated(x: Tensor, cos: Tensor, sin: Tensor, interleaved: int, width: int) -> Tensor:
    """Turns the first `width` elements of each head, by angles that are [batch, length, width / 2]."""
    cos, sin = cos[:, None, :, : width // 2], sin[:, None, :, : width // 2]
    a, b = (x[..., 0:width:2], x[..., 1:width:2]) if interleaved else x[..., :width].chunk(2, -1)
    turned = torch.stack([a * cos - b * sin, a * sin + b * cos], -1 if interleaved else -2).flatten(-2)
    return turned if width == x.shape[3] else torch.cat([turned, x[..., width:]], -1)


@kernel("RotaryEmbedding")
def rotary_embedding(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    positions: Tensor | None = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Tensor:
    if positions is not None:
        cos, sin = F.embedding(positions, cos), F.embedding(positions, sin)
    heads = _in_heads(x, num_heads)
    return _like(_rotated(heads, cos, sin, interleaved, rotary_embedding_dim or heads.shape[3]), x)


@kernel(MICROSOFT + "RotaryEmbedding")
def runtime_rotary_embedding(
    x: Tensor,
    positions: Tensor,
    cos: Tensor,
    sin: Tensor,
    *,
    interleaved: int = 0,
    is_packed_batching: Literal[0] = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: Literal[1] = 1,
) -> Tensor:
    if positions.ndim < 2:  # the first one
        positions = positions + torch.arange(x.shape[-2], device=x.device)[None]
    heads = _in_heads(x, num_heads or x.shape[-1] // (2 * cos.shape[1]))
    width = rotary_embedding_dim
    return _like(
        rotary_embedding(heads, cos, sin, positions, interleaved=interleaved, rotary_embedding_dim=width), x
    )


@kernel(MICROSOFT + "GroupQueryAttention", outputs=3)
def group_query_attention(
    query: Tensor,
    key: Tensor | None,
    value: Tensor | None,
    past_key: Tensor | None,
    past_value: Tensor | None,
    last_positions: Tensor,
    total_length: Int,
    cos: Tensor | None = None,
    sin: Tensor | None = None,
    position_ids: None = None,
    attention_bias: None = None,
    head_sink: None = None,
    *,
    kv_num_heads: int,
    num_heads: int,
    do_rotary: int = 0,
    local_window_size: int = -1,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    smooth_softmax: Literal[-1, 0] = -1,
    softcap: float = 0.0,
) -> list[Tensor]:
    if key is None or value is None:
        packed = _in_heads(query, num_heads + 2 * kv_num_heads)
        q, k, v = torch.split_with_sizes(packed, [num_heads, kv_num_heads, kv_num_heads], 1)
    else:
        q, k, v = _in_heads(query, num_heads), _in_heads(key, kv_num_heads), _in_heads(value, kv_num_heads)
    length, lengths = q.shape[2], last_positions.long().flatten() + 1
    starts = torch.zeros_like(lengths) if length == total_length else lengths - length
    if do_rotary:
        assert cos is not None and sin is not None, "do_rotary needs the caches"
        positions = starts[:, None] + torch.arange(length, device=q.device)
        cos, sin = F.embedding(positions, cos), F.embedding(positions, sin)
        q, k = (_rotated(x, cos, sin, rotary_interleaved, 2 * cos.shape[2]) for x in (q, k))
    offset = starts.reshape(-1, 1, 1, 1)

    def cached(past: Tensor | None, new: Tensor) -> Tensor:
        past = new[:, :, :0] if past is None else past
        past = F.pad(past, [0, 0, 0, max(total_length - past.shape[2], 0)])
        is_filled = torch.arange(past.shape[2], device=q.device)[:, None] < offset
        return tensor_scatter(torch.where(is_filled, past, 0), new, starts)

    k, v = cached(past_key, k), cached(past_value, v)
    distances = _distances(q, k, offset)
    is_hidden = (distances > 0) | (torch.arange(k.shape[2], device=q.device) >= lengths.reshape(-1, 1, 1, 1))
    if local_window_size >= 0:
        is_hidden = is_hidden | (distances <= -local_window_size)
    return [_like(_attend(q, k, v, _hiding(None, is_hidden, q), scale or None, softcap)[0], query), k, v]


@kernel(MICROSOFT + "Attention")
def projected_attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    past: None = None,
    attention_bias: Tensor | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    qkv_hidden_sizes: list[int] | None = None,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> Tensor:
    q, k, v = torch.split(F.linear(x, weights.T, bias), qkv_hidden_sizes or weights.shape[1] // 3, -1)
    options: dict[str, Any] = {"mask_filter_value": mask_filter_value, "unidirectional": unidirectional}
    return multi_head_attention(
        q, k, v, None, mask, attention_bias, num_heads=num_heads, scale=scale, **options
    )[0]
