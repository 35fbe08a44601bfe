"""The aten ops behind torch's layers, which autocast, TorchScript and exported programs call.

They go to `nn.functional`, so that a layer has one lowering however it is reached. A result that only the
backward pass reads is None.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from oxtrace._tensor.lowering import needs_shape
from oxtrace.nn import functional as F
from oxtrace.nn.functional._activation import exponential_linear
from oxtrace.torch._private import aten


def _convolution(x: Any, weight: Any, bias: Any, *options: Any) -> Any:
    stride, padding, dilation, is_transposed, output_padding, groups = options
    if is_transposed:
        transposed = getattr(F, f"conv_transpose{weight.ndim - 2}d")
        return transposed(x, weight, bias, stride, padding, output_padding, groups, dilation)
    return getattr(F, f"conv{weight.ndim - 2}d")(x, weight, bias, stride, padding, dilation, groups)


def _batch_norm_for_inference(
    x: Any, weight: Any, bias: Any, mean: Any, variance: Any, momentum: float, eps: float
) -> Any:
    # Outside training, torch on a CPU saves no statistics for the backward pass.
    return F.batch_norm(x, mean, variance, weight, bias, eps=eps), mean.new_zeros(0), mean.new_zeros(0)


def _batch_norm(
    x: Any, weight: Any, bias: Any, mean: Any, variance: Any, training: bool, *rest: float
) -> Any:
    if training:
        raise NotImplementedError
    return _batch_norm_for_inference(x, weight, bias, mean, variance, *rest)


def _embedding(
    weight: Any, ids: Any, padding_idx: int = -1, scale_grad_by_freq: bool = False, sparse: bool = False
) -> Any:
    padding = None if padding_idx < 0 else padding_idx
    return F.embedding(ids, weight, padding, scale_grad_by_freq=scale_grad_by_freq)


def _embedding_bag(
    weight: Any,
    ids: Any,
    offsets: Any,
    scale_grad_by_freq: bool = False,
    mode: int = 0,
    sparse: bool = False,
    per_sample_weights: Any = None,
    include_last_offset: bool = False,
    padding_idx: int = -1,
) -> Any:
    bags = F.embedding_bag(
        *(ids, weight, offsets),
        mode=("sum", "mean", "max")[mode],
        per_sample_weights=per_sample_weights,
        include_last_offset=include_last_offset,
        padding_idx=None if padding_idx < 0 else padding_idx,
    )
    return bags, None, None, None


def _flash_attention(
    query: Any, key: Any, value: Any, dropout_p: float = 0.0, is_causal: bool = False, **options: Any
) -> Any:
    result = F.scaled_dot_product_attention(
        query, key, value, is_causal=is_causal, enable_gqa=True, **options
    )
    return result, None


def _elu(x: Any, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Any:
    return exponential_linear(x, alpha, scale, input_scale)


def _pad(mode: str) -> Callable[..., Any]:
    return lambda x, pads, value=None: F.pad(x, pads, mode, value)


def _max_pool_with_indices(pool: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args: pool(*args, return_indices=True)


def _max_unpool(x: Any, indices: Any, size: list[Any], *window: Any) -> Any:
    needs_shape(indices.shape, x.shape, "the indices of max_unpool")
    first = x.ndim - len(size)
    planes = x.new_zeros(*x.shape[:first], math.prod(size))
    return planes.scatter(first, indices.flatten(first), x.flatten(first)).unflatten(first, size)


def _nearest(mode: str) -> Callable[..., Any]:
    return lambda x, size, factors: F.interpolate(x, size, factors, mode)


def _smooth(mode: str, antialias: bool = False) -> Callable[..., Any]:
    return lambda x, size, align, factors: F.interpolate(x, size, factors, mode, align, antialias=antialias)


LOWERINGS: dict[Any, Callable[..., Any]] = {
    aten.convolution.default: _convolution,
    aten.native_batch_norm.default: _batch_norm,
    aten._native_batch_norm_legit_no_training.default: _batch_norm_for_inference,
    aten.layer_norm.default: lambda *args: F.layer_norm(*args[:5]),
    aten.group_norm.default: lambda *args: F.group_norm(*args[:5]),
    aten.embedding.default: _embedding,
    aten._embedding_bag.default: _embedding_bag,
    aten._embedding_bag_forward_only.default: _embedding_bag,
    aten._scaled_dot_product_flash_attention_for_cpu.default: _flash_attention,
    aten.elu.default: _elu,
    aten.selu.default: F.selu,
    aten.celu.default: F.celu,
    aten.glu.default: F.glu,
    aten.im2col.default: F.unfold,
    aten.col2im.default: F.fold,
    aten.max_unpool2d.default: _max_unpool,
    aten.max_unpool3d.default: _max_unpool,
    aten.pad.default: F.pad,
    aten.constant_pad_nd.default: _pad("constant"),
    aten.upsample_linear1d.vec: _smooth("linear"),
    aten.upsample_bilinear2d.vec: _smooth("bilinear"),
    aten.upsample_trilinear3d.vec: _smooth("trilinear"),
    aten.upsample_bicubic2d.vec: _smooth("bicubic"),
    aten._upsample_bilinear2d_aa.vec: _smooth("bilinear", antialias=True),
    aten._upsample_bicubic2d_aa.vec: _smooth("bicubic", antialias=True),
}
for _dims in ("1d", "2d", "3d"):
    _pool = getattr(F, f"max_pool{_dims}")
    LOWERINGS |= {
        getattr(aten, f"max_pool{_dims}").default: _pool,
        getattr(aten, f"max_pool{_dims}_with_indices").default: _max_pool_with_indices(_pool),
        getattr(aten, f"reflection_pad{_dims}").default: _pad("reflect"),
        getattr(aten, f"replication_pad{_dims}").default: _pad("replicate"),
        getattr(aten, f"upsample_nearest{_dims}").vec: _nearest("nearest"),
        getattr(aten, f"_upsample_nearest_exact{_dims}").vec: _nearest("nearest-exact"),
    }
