"""Multi-head attention."""

from __future__ import annotations

from typing import Any

from oxtrace._core import Tensor
from oxtrace._errors import BadValueError
from oxtrace.nn import functional as F
from oxtrace.nn._arguments import Operand, checked
from oxtrace.nn.layers._linear import Layer, Linear


class MultiheadAttention(Layer):
    """Projects queries, keys and values to `num_heads` heads, attends, and projects the result.

    Tensors are `[length, batch, embed_dim]`, or with `batch_first` `[batch, length, embed_dim]`. A call gives
    the result and the attention weights. In a bool mask, True marks where one may not look.
    """

    @checked
    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float | None = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        if num_heads < 1 or embed_dim % num_heads:
            raise BadValueError(f"{embed_dim} features do not make {num_heads} heads")
        self.embed_dim, self.num_heads, self.head_dim = embed_dim, num_heads, embed_dim // num_heads
        self.kdim, self.vdim = kdim or embed_dim, vdim or embed_dim
        self.dropout, self.add_zero_attn, self.batch_first = dropout, add_zero_attn, batch_first
        is_packed = self.kdim == self.vdim == embed_dim
        for name, features in (("q", embed_dim), ("k", self.kdim), ("v", self.vdim)):
            self._weight(f"{name}_proj_weight", None if is_packed else (embed_dim, features), device, dtype)
        self._weight("in_proj_weight", (3 * embed_dim, embed_dim) if is_packed else None, device, dtype)
        self._weight("in_proj_bias", (3 * embed_dim,) if bias else None, device, dtype)
        self.out_proj = Linear(embed_dim, embed_dim, bias, device, dtype)
        for name in ("bias_k", "bias_v"):
            self._weight(name, (1, 1, embed_dim) if add_bias_kv else None, device, dtype)

    def forward(
        self,
        query: Operand,
        key: Operand,
        value: Operand,
        key_padding_mask: Operand | None = None,
        need_weights: bool = True,
        attn_mask: Operand | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Any]:
        return F.multi_head_attention_forward(
            *(query, key, value, self.embed_dim, self.num_heads, self.in_proj_weight, self.in_proj_bias),
            *(self.bias_k, self.bias_v, self.add_zero_attn, 0.0, self.out_proj.weight, self.out_proj.bias),
            key_padding_mask=key_padding_mask,
            need_weights=need_weights,
            attn_mask=attn_mask,
            use_separate_proj_weight=self.in_proj_weight is None,
            q_proj_weight=self.q_proj_weight,
            k_proj_weight=self.k_proj_weight,
            v_proj_weight=self.v_proj_weight,
            average_attn_weights=average_attn_weights,
            is_causal=is_causal,
            batch_first=self.batch_first,
        )
