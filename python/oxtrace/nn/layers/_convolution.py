"""Convolution layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

from oxtrace._core import Tensor
from oxtrace._errors import BadValueError
from oxtrace._tensor.lowering import tensor_of
from oxtrace.nn import functional as F
from oxtrace.nn._arguments import Operand, Sizes, checked
from oxtrace.nn.functional._common import (
    one_of,
    per_axis,
)
from oxtrace.nn.functional._convolution import convolve
from oxtrace.nn.functional._padding import padded
from oxtrace.nn.layers._linear import Layer


class _ConvNd(Layer):
    _spatial: ClassVar[int]

    def _configure(self, in_channels: int, out_channels: int, groups: int, **sizes: Sizes) -> None:
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise BadValueError(f"{in_channels} and {out_channels} channels do not make {groups} groups")
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        for name, size in sizes.items():
            self.__dict__[name] = (
                size if isinstance(size, str) else tuple(per_axis(name, size, self._spatial))
            )


class _Conv(_ConvNd):
    """A {0._spatial}-d convolution from `in_channels` to `out_channels`, as `F.conv{0._spatial}d`."""

    @checked
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: str | Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        one_of("padding_mode", padding_mode, ("zeros", "reflect", "replicate", "circular"))
        sizes = {"kernel_size": kernel_size, "stride": stride, "padding": padding, "dilation": dilation}
        self._configure(in_channels, out_channels, groups, **sizes)
        self.padding_mode = padding_mode
        self._weight("weight", (out_channels, in_channels // groups, *self.kernel_size), device, dtype)
        self._weight("bias", (out_channels,) if bias else None, device, dtype)

    def _conv_forward(self, input: Operand, weight: Operand, bias: Operand | None) -> Tensor:
        options = self.stride, self.padding, self.dilation, self.groups, self.padding_mode
        return convolve(self._spatial, tensor_of(input), weight, bias, *options)

    def forward(self, input: Operand) -> Tensor:
        return self._conv_forward(input, self.weight, self.bias)


class _ConvTransposeNd(_ConvNd):
    """A transposed {0._spatial}-d convolution, with the options of `F.conv_transpose{0._spatial}d`."""

    @checked
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Sizes = 1,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        one_of("padding_mode", padding_mode, ("zeros",))
        sizes = {"kernel_size": kernel_size, "stride": stride, "padding": padding, "dilation": dilation}
        self._configure(in_channels, out_channels, groups, **sizes, output_padding=output_padding)
        self._weight("weight", (in_channels, out_channels // groups, *self.kernel_size), device, dtype)
        self._weight("bias", (out_channels,) if bias else None, device, dtype)

    def _convolve(self, x: Operand, output_padding: Sequence[int]) -> Tensor:
        function = (F.conv_transpose1d, F.conv_transpose2d, F.conv_transpose3d)[self._spatial - 1]
        options = self.stride, self.padding, output_padding, self.groups, self.dilation
        return function(x, self.weight, self.bias, *options)

    @checked
    def forward(self, input: Operand, output_size: Sizes | None = None) -> Tensor:
        if output_size is None:
            return self._convolve(input, self.output_padding)
        if not isinstance(output_size, tuple) or len(output_size) < self._spatial:
            raise BadValueError(f"`output_size` must have {self._spatial} sizes, not {output_size}")
        # The wanted size may be symbolic, which an attribute cannot be: make the largest, and crop it.
        result = self._convolve(input, [step - 1 for step in self.stride])
        sizes = zip(output_size[-self._spatial :], result.shape[-self._spatial :], strict=True)
        growth = [wanted - largest for wanted, largest in sizes]
        for extra, step in zip(growth, self.stride, strict=True):
            if (extra > 0) is True or (extra <= -step) is True:
                raise BadValueError(
                    f"this convolution cannot give the size {list(output_size)} for {input!r}"
                )
        return padded(result, [0] * (2 * result.ndim - self._spatial) + growth, "constant")


class Conv1d(_Conv):
    _spatial = 1


class Conv2d(_Conv):
    _spatial = 2


class Conv3d(_Conv):
    _spatial = 3


class ConvTranspose1d(_ConvTransposeNd):
    _spatial = 1


class ConvTranspose2d(_ConvTransposeNd):
    _spatial = 2


class ConvTranspose3d(_ConvTransposeNd):
    _spatial = 3
