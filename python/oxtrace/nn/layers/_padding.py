"""Padding layers."""

from __future__ import annotations

from typing import ClassVar

from oxtrace._core import Tensor
from oxtrace.nn import functional as F
from oxtrace.nn._arguments import Operand, Sizes, checked
from oxtrace.nn._module import Module


class _Pad(Module):
    """Pads {0._spatial}-d data by `padding`, one amount or `F.pad`'s pairs, in its mode "{0._mode}"."""

    _spatial: ClassVar[int]
    _mode: ClassVar[str] = "constant"
    value: float | None = 0.0

    @checked
    def __init__(self, padding: Sizes) -> None:
        self.padding = padding if isinstance(padding, tuple) else (padding,) * 2 * self._spatial

    def forward(self, input: Operand) -> Tensor:
        return F.pad(input, self.padding, self._mode, self.value)


class _ConstantPad(_Pad):
    """Pads {0._spatial}-d data with `value`. `padding` is one amount, or pairs from the last dim."""

    @checked
    def __init__(self, padding: Sizes, value: float | None) -> None:
        super().__init__(padding)
        self.value = value


class ConstantPad1d(_ConstantPad):
    _spatial = 1


class ConstantPad2d(_ConstantPad):
    _spatial = 2


class ConstantPad3d(_ConstantPad):
    _spatial = 3


class ZeroPad1d(_Pad):
    _spatial = 1


class ZeroPad2d(_Pad):
    _spatial = 2


class ZeroPad3d(_Pad):
    _spatial = 3


class ReflectionPad1d(_Pad):
    _spatial, _mode = 1, "reflect"


class ReflectionPad2d(_Pad):
    _spatial, _mode = 2, "reflect"


class ReflectionPad3d(_Pad):
    _spatial, _mode = 3, "reflect"


class ReplicationPad1d(_Pad):
    _spatial, _mode = 1, "replicate"


class ReplicationPad2d(_Pad):
    _spatial, _mode = 2, "replicate"


class ReplicationPad3d(_Pad):
    _spatial, _mode = 3, "replicate"


class CircularPad1d(_Pad):
    _spatial, _mode = 1, "circular"


class CircularPad2d(_Pad):
    _spatial, _mode = 2, "circular"


class CircularPad3d(_Pad):
    _spatial, _mode = 3, "circular"
