"""Pooling layers."""

from __future__ import annotations

from typing import Any

from oxtrace.nn import functional as F
from oxtrace.nn._arguments import Sizes
from oxtrace.nn.layers._stateless import FunctionLayer


class _MaxPool(FunctionLayer):
    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
    ) -> None:
        self._keep(
            kernel_size=kernel_size,
            stride=kernel_size if stride is None else stride,
            padding=padding,
            dilation=dilation,
            return_indices=return_indices,
            ceil_mode=ceil_mode,
        )


class _AvgPool(FunctionLayer):
    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        self._keep(
            kernel_size=kernel_size,
            stride=kernel_size if stride is None else stride,
            padding=padding,
            ceil_mode=ceil_mode,
            count_include_pad=count_include_pad,
            divisor_override=divisor_override,
        )


class _AdaptiveAvgPool(FunctionLayer):
    def __init__(self, output_size: Any) -> None:
        self._keep(output_size=output_size)


class _AdaptiveMaxPool(FunctionLayer):
    def __init__(self, output_size: Any, return_indices: bool = False) -> None:
        self._keep(output_size=output_size, return_indices=return_indices)


class MaxPool1d(_MaxPool, function=F.max_pool1d): ...


class MaxPool2d(_MaxPool, function=F.max_pool2d): ...


class MaxPool3d(_MaxPool, function=F.max_pool3d): ...


class AvgPool1d(_AvgPool, function=F.avg_pool1d): ...


class AvgPool2d(_AvgPool, function=F.avg_pool2d): ...


class AvgPool3d(_AvgPool, function=F.avg_pool3d): ...


class AdaptiveAvgPool1d(_AdaptiveAvgPool, function=F.adaptive_avg_pool1d): ...


class AdaptiveAvgPool2d(_AdaptiveAvgPool, function=F.adaptive_avg_pool2d): ...


class AdaptiveAvgPool3d(_AdaptiveAvgPool, function=F.adaptive_avg_pool3d): ...


class AdaptiveMaxPool1d(_AdaptiveMaxPool, function=F.adaptive_max_pool1d): ...


class AdaptiveMaxPool2d(_AdaptiveMaxPool, function=F.adaptive_max_pool2d): ...


class AdaptiveMaxPool3d(_AdaptiveMaxPool, function=F.adaptive_max_pool3d): ...
