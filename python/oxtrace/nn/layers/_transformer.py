"""The transformer layers."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any, ClassVar, TypeAlias

import numpy as np

from oxtrace._core import Tensor, active_graph, as_dtype
from oxtrace.nn import functional as F
from oxtrace.nn._arguments import Operand, Size, checked
from oxtrace.nn._containers import ModuleList
from oxtrace.nn._module import Module
from oxtrace.nn.functional._attention import as_bias, causal_mask
from oxtrace.nn.functional._common import (
    one_of,
)
from oxtrace.nn.layers._activation import GELU, Dropout, ReLU
from oxtrace.nn.layers._attention import MultiheadAttention
from oxtrace.nn.layers._linear import Linear, check_layer_count
from oxtrace.nn.layers._normalization import LayerNorm

Mask: TypeAlias = Any  # an operand, or None
Activation: TypeAlias = str | Callable[[Tensor], Tensor]


class _Layer(Module):
    _attentions: ClassVar[tuple[str, ...]]

    @checked
    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: Activation = F.relu,
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        common = {"bias": bias, "device": device, "dtype": dtype}
        for name in self._attentions:
            self.add_module(
                name, MultiheadAttention(d_model, nhead, dropout, batch_first=batch_first, **common)
            )
        self.linear1 = Linear(d_model, dim_feedforward, **common)
        self.dropout = Dropout(dropout)
        self.linear2 = Linear(dim_feedforward, d_model, **common)
        self.norm_first = norm_first
        blocks = range(1, len(self._attentions) + 2)
        for block in blocks:
            self.add_module(f"norm{block}", LayerNorm(d_model, layer_norm_eps, **common))
        for block in blocks:
            self.add_module(f"dropout{block}", Dropout(dropout))
        if isinstance(activation, str):
            one_of("activation", activation, ("relu", "gelu"))
        self.activation = getattr(F, activation) if isinstance(activation, str) else activation

    def _residual(self, norm: Module, x: Operand, block: Callable[..., Any], *args: Any) -> Any:
        return x + block(norm(x), *args) if self.norm_first else norm(x + block(x, *args))

    def _sa_block(self, x: Operand, attn_mask: Mask, key_padding_mask: Mask, is_causal: bool = False) -> Any:
        return self.self_attn(x, x, x, key_padding_mask, False, attn_mask, is_causal=is_causal)[0]

    def _ff_block(self, x: Operand) -> Any:
        return self.linear2(self.activation(self.linear1(x)))


class TransformerEncoderLayer(_Layer):
    """Self-attention with `nhead` heads, then a feed-forward block, each with a residual and a norm."""

    _attentions = ("self_attn",)

    def forward(
        self, src: Operand, src_mask: Mask = None, src_key_padding_mask: Mask = None, is_causal: bool = False
    ) -> Any:
        x = self._residual(self.norm1, src, self._sa_block, src_mask, src_key_padding_mask, is_causal)
        return self._residual(self.norm2, x, self._ff_block)


class TransformerDecoderLayer(_Layer):
    """Self-attention, attention to `memory` and a feed-forward block, each with a residual and a norm."""

    _attentions = ("self_attn", "multihead_attn")

    def _mha_block(
        self, x: Operand, mem: Operand, attn_mask: Mask, key_padding_mask: Mask, is_causal: bool = False
    ) -> Any:
        return self.multihead_attn(x, mem, mem, key_padding_mask, False, attn_mask, is_causal=is_causal)[0]

    def forward(
        self,
        tgt: Operand,
        memory: Operand,
        tgt_mask: Mask = None,
        memory_mask: Mask = None,
        tgt_key_padding_mask: Mask = None,
        memory_key_padding_mask: Mask = None,
        tgt_is_causal: bool = False,
        memory_is_causal: bool = False,
    ) -> Any:
        x = self._residual(self.norm1, tgt, self._sa_block, tgt_mask, tgt_key_padding_mask, tgt_is_causal)
        masks = memory_mask, memory_key_padding_mask, memory_is_causal
        x = self._residual(self.norm2, x, self._mha_block, memory, *masks)
        return self._residual(self.norm3, x, self._ff_block)


class _Stack(Module):
    def _stack(self, layer: Module, num_layers: int, norm: Module | None) -> None:
        check_layer_count(num_layers, 0)
        self.layers = ModuleList(copy.deepcopy(layer) for _ in range(num_layers))
        self.num_layers, self.norm = num_layers, norm

    def _run(self, x: Operand, *args: Any, **kwargs: Any) -> Any:
        for layer in self.layers:
            x = layer(x, *args, **kwargs)
        return x if self.norm is None else self.norm(x)


def with_padding_zeroed(encoder: Any, output: Any, mask: Mask, padding: Mask) -> Any:
    """In inference, torch skips padding that ends each sequence, and puts zeros there before the last norm.

    The encoder and its tensors are ours or torch's.
    """
    if mask is not None or padding is None or output.ndim != 3:
        return output
    if not getattr(encoder, "use_nested_tensor", False):
        return output
    is_padding = padding != 0
    is_at_end = ~(is_padding[:, :-1] & ~is_padding[:, 1:]).any()
    zeros = output.new_zeros(1, 1, output.shape[-1])
    filling = zeros if encoder.norm is None else encoder.norm.forward(zeros)
    return filling.where((is_padding & is_at_end)[..., None], output)


def _skips_padding(layer: Any) -> bool:
    """Whether torch has its fast path for such a layer."""
    if not isinstance(layer, TransformerEncoderLayer):
        return False
    attention = layer.self_attn
    return (
        not layer.norm_first
        and attention.batch_first
        and attention.in_proj_bias is not None
        and attention.num_heads % 2 == 0
        and layer.norm1.eps == layer.norm2.eps
        and (layer.activation in (F.relu, F.gelu) or isinstance(layer.activation, ReLU | GELU))
    )


class TransformerEncoder(_Stack):
    """`num_layers` copies of `encoder_layer` in a row, and then `norm`, if there is one."""

    @checked
    def __init__(
        self,
        encoder_layer: Module,
        num_layers: int,
        norm: Module | None = None,
        enable_nested_tensor: bool = True,
        mask_check: bool = True,
    ) -> None:
        self._stack(encoder_layer, num_layers, norm)
        self.use_nested_tensor = enable_nested_tensor and _skips_padding(encoder_layer)

    @checked
    def forward(
        self,
        src: Operand,
        mask: Mask = None,
        src_key_padding_mask: Mask = None,
        is_causal: bool | None = None,
    ) -> Any:
        output = self._run(
            src, src_mask=mask, src_key_padding_mask=src_key_padding_mask, is_causal=bool(is_causal)
        )
        return with_padding_zeroed(self, output, mask, src_key_padding_mask)


class TransformerDecoder(_Stack):
    """`num_layers` copies of `decoder_layer` in a row, and then `norm`, if there is one."""

    @checked
    def __init__(self, decoder_layer: Module, num_layers: int, norm: Module | None = None) -> None:
        self._stack(decoder_layer, num_layers, norm)

    @checked
    def forward(
        self,
        tgt: Operand,
        memory: Operand,
        tgt_mask: Mask = None,
        memory_mask: Mask = None,
        tgt_key_padding_mask: Mask = None,
        memory_key_padding_mask: Mask = None,
        tgt_is_causal: bool | None = None,
        memory_is_causal: bool = False,
    ) -> Any:
        return self._run(
            tgt,
            memory,
            tgt_mask=tgt_mask,
            memory_mask=memory_mask,
            tgt_key_padding_mask=tgt_key_padding_mask,
            memory_key_padding_mask=memory_key_padding_mask,
            tgt_is_causal=bool(tgt_is_causal),
            memory_is_causal=memory_is_causal,
        )


@checked
def _subsequent_mask(sz: Size, dtype: Any) -> Any:
    if active_graph() is None:
        return np.triu(np.full((sz, sz), -np.inf, dtype), 1)
    return as_bias(causal_mask(sz, sz), dtype)


class Transformer(Module):
    """An encoder of `src`, and a decoder of `tgt` that attends to it, both of the width `d_model`."""

    @checked
    def __init__(
        self,
        d_model: int = 512,
        nhead: int = 8,
        num_encoder_layers: int = 6,
        num_decoder_layers: int = 6,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: Activation = F.relu,
        custom_encoder: Module | None = None,
        custom_decoder: Module | None = None,
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        common = bias, device, dtype
        layer = d_model, nhead, dim_feedforward, dropout, activation, layer_norm_eps, batch_first, norm_first
        norms = [LayerNorm(d_model, layer_norm_eps, True, *common) for _ in range(2)]
        if custom_encoder is None:
            custom_encoder = TransformerEncoder(
                TransformerEncoderLayer(*layer, *common), num_encoder_layers, norms[0]
            )
        if custom_decoder is None:
            custom_decoder = TransformerDecoder(
                TransformerDecoderLayer(*layer, *common), num_decoder_layers, norms[1]
            )
        self.encoder, self.decoder = custom_encoder, custom_decoder
        self.d_model, self.nhead, self.batch_first = d_model, nhead, batch_first

    def forward(
        self,
        src: Operand,
        tgt: Operand,
        src_mask: Mask = None,
        tgt_mask: Mask = None,
        memory_mask: Mask = None,
        src_key_padding_mask: Mask = None,
        tgt_key_padding_mask: Mask = None,
        memory_key_padding_mask: Mask = None,
        src_is_causal: bool | None = None,
        tgt_is_causal: bool | None = None,
        memory_is_causal: bool = False,
    ) -> Any:
        memory = self.encoder(src, src_mask, src_key_padding_mask, src_is_causal)
        masks = tgt_mask, memory_mask, tgt_key_padding_mask, memory_key_padding_mask
        return self.decoder(tgt, memory, *masks, tgt_is_causal, memory_is_causal)

    @staticmethod
    def generate_square_subsequent_mask(sz: Size, device: Any = None, dtype: Any = None) -> Any:
        return _subsequent_mask(sz, as_dtype(np.float32 if dtype is None else dtype))
