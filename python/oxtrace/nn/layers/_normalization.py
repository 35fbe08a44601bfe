"""Normalization layers."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np

from oxtrace._core import Tensor
from oxtrace._errors import BadValueError
from oxtrace._tensor.lowering import listed, tensor_of
from oxtrace.nn import functional as F
from oxtrace.nn._arguments import Channels, Operand, Sizes, checked
from oxtrace.nn._parameter import Buffer, unfilled
from oxtrace.nn.functional._common import (
    HIGHEST_RANK,
    batched,
    rank,
)
from oxtrace.nn.layers._linear import Layer


class LayerNorm(Layer):
    """Standardizes the last dims, `normalized_shape`; with `elementwise_affine`, then scales and shifts."""

    @checked
    def __init__(
        self,
        normalized_shape: Sizes,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        shape = self.normalized_shape = tuple(listed(normalized_shape))
        self.eps, self.elementwise_affine = eps, elementwise_affine
        self._weight("weight", shape if elementwise_affine else None, device, dtype)
        self._weight("bias", shape if elementwise_affine and bias else None, device, dtype)

    def forward(self, input: Operand) -> Tensor:
        return F.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)


class RMSNorm(Layer):
    """Divides the last dims, `normalized_shape`, by their root mean square, and scales by the weight."""

    @checked
    def __init__(
        self,
        normalized_shape: Sizes,
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        shape = self.normalized_shape = tuple(listed(normalized_shape))
        self.eps, self.elementwise_affine = eps, elementwise_affine
        self._weight("weight", shape if elementwise_affine else None, device, dtype)

    def forward(self, x: Operand) -> Tensor:
        return F.rms_norm(x, self.normalized_shape, self.weight, self.eps)


class GroupNorm(Layer):
    """Standardizes each of `num_groups` groups of channels; with `affine`, then scales and shifts them."""

    @checked
    def __init__(
        self,
        num_groups: int,
        num_channels: Channels,
        eps: float = 1e-5,
        affine: bool = True,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        if num_groups < 1 or num_channels % num_groups:
            raise BadValueError(f"{num_channels} channels do not make {num_groups} groups")
        self.num_groups, self.num_channels, self.eps, self.affine = num_groups, num_channels, eps, affine
        self._weight("weight", (num_channels,) if affine else None, device, dtype)
        self._weight("bias", (num_channels,) if affine and bias else None, device, dtype)

    def forward(self, input: Operand) -> Tensor:
        return F.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)


class _ChannelNorm(Layer):
    @checked
    def __init__(
        self,
        num_features: Channels,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        self._weight("weight", (num_features,) if affine else None, device, dtype)
        self._weight("bias", (num_features,) if affine and bias else None, device, dtype)
        for name in ("running_mean", "running_var"):
            statistic = Buffer(unfilled(num_features, dtype=dtype)) if track_running_stats else None
            self._put("_buffers", name, statistic)
        self._put("_buffers", "num_batches_tracked", Buffer(np.array(0)) if track_running_stats else None)

    def _normalize(self, function: Any, x: Tensor) -> Tensor:
        weights = self.running_mean, self.running_var, self.weight, self.bias
        result: Tensor = function(x, *weights, self.running_mean is None, eps=self.eps)
        return result


class _BatchNorm(_ChannelNorm):
    """Standardizes each of `num_features` channels by its running statistics, or else by the batch's."""

    _ranks: ClassVar[tuple[int, int]]

    def forward(self, input: Operand) -> Tensor:
        rank(type(self).__name__, input := tensor_of(input), *self._ranks)
        return self._normalize(F.batch_norm, input)


class _InstanceNorm(_ChannelNorm):
    """Standardizes each of `num_features` channels of each sample, or by running statistics."""

    _spatial: ClassVar[int]

    @checked
    def __init__(
        self,
        num_features: Channels,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias)

    def forward(self, input: Operand) -> Any:
        name = type(self).__name__
        return batched(name, tensor_of(input), self._spatial, lambda x: self._normalize(F.instance_norm, x))


class BatchNorm1d(_BatchNorm):
    _ranks = 2, 3


class BatchNorm2d(_BatchNorm):
    _ranks = 4, 4


class BatchNorm3d(_BatchNorm):
    _ranks = 5, 5


class SyncBatchNorm(_BatchNorm):
    _ranks = 2, HIGHEST_RANK

    @checked
    def __init__(
        self,
        num_features: Channels,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        process_group: Any = None,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias)


class InstanceNorm1d(_InstanceNorm):
    _spatial = 1


class InstanceNorm2d(_InstanceNorm):
    _spatial = 2


class InstanceNorm3d(_InstanceNorm):
    _spatial = 3
