"""Activation and dropout layers."""

from __future__ import annotations

from typing import Any

from oxtrace._core import Tensor
from oxtrace.nn import functional as F
from oxtrace.nn._arguments import Operand, checked
from oxtrace.nn._module import Module
from oxtrace.nn._parameter import unfilled
from oxtrace.nn.layers._stateless import FunctionLayer


class _InPlace(FunctionLayer):
    def __init__(self, inplace: bool = False) -> None:
        self._keep(inplace=inplace)


class _AlongDim(FunctionLayer):
    def __init__(self, dim: int | None = None) -> None:
        self._keep(dim=dim)


class _Shrink(FunctionLayer):
    def __init__(self, lambd: float = 0.5) -> None:
        self._keep(lambd=lambd)


class _Exponential(FunctionLayer):
    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        self._keep(alpha=alpha, inplace=inplace)


class _Dropout(FunctionLayer, function=F.dropout):
    """Returns its input, whatever the probability `p`, since a module is always in inference mode."""

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        self._keep(p=p, inplace=inplace)


class ReLU(_InPlace, function=F.relu): ...


class ReLU6(_InPlace, function=F.relu6): ...


class SELU(_InPlace, function=F.selu): ...


class SiLU(_InPlace, function=F.silu): ...


class Mish(_InPlace, function=F.mish): ...


class Hardsigmoid(_InPlace, function=F.hardsigmoid): ...


class Hardswish(_InPlace, function=F.hardswish): ...


class Softmax(_AlongDim, function=F.softmax): ...


class Softmin(_AlongDim, function=F.softmin): ...


class LogSoftmax(_AlongDim, function=F.log_softmax): ...


class Hardshrink(_Shrink, function=F.hardshrink): ...


class Softshrink(_Shrink, function=F.softshrink): ...


class ELU(_Exponential, function=F.elu): ...


class CELU(_Exponential, function=F.celu): ...


class Sigmoid(FunctionLayer, function=F.sigmoid): ...


class Tanh(FunctionLayer, function=F.tanh): ...


class Softsign(FunctionLayer, function=F.softsign): ...


class LogSigmoid(FunctionLayer, function=F.logsigmoid): ...


class Tanhshrink(FunctionLayer, function=F.tanhshrink): ...


class Dropout(_Dropout): ...


class Dropout1d(_Dropout): ...


class Dropout2d(_Dropout): ...


class Dropout3d(_Dropout): ...


class AlphaDropout(_Dropout): ...


class FeatureAlphaDropout(_Dropout): ...


class GELU(FunctionLayer, function=F.gelu):
    def __init__(self, approximate: str = "none") -> None:
        self._keep(approximate=approximate)


class GLU(FunctionLayer, function=F.glu):
    def __init__(self, dim: int = -1) -> None:
        self._keep(dim=dim)


class LeakyReLU(FunctionLayer, function=F.leaky_relu):
    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        self._keep(negative_slope=negative_slope, inplace=inplace)


class RReLU(FunctionLayer, function=F.rrelu):
    def __init__(self, lower: float = 1 / 8, upper: float = 1 / 3, inplace: bool = False) -> None:
        self._keep(lower=lower, upper=upper, inplace=inplace)


class Hardtanh(FunctionLayer, function=F.hardtanh):
    def __init__(self, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> None:
        self._keep(min_val=min_val, max_val=max_val, inplace=inplace)


class Softplus(FunctionLayer, function=F.softplus):
    def __init__(self, beta: float = 1.0, threshold: float = 20.0) -> None:
        self._keep(beta=beta, threshold=threshold)


class Threshold(FunctionLayer, function=F.threshold):
    def __init__(self, threshold: float, value: float, inplace: bool = False) -> None:
        self._keep(threshold=threshold, value=value, inplace=inplace)


class Softmax2d(FunctionLayer, function=F.softmax):
    """The softmax over the channels at each position of an image."""

    def __init__(self) -> None:
        self._keep(dim=-3)


class PReLU(Module):
    """A leaky ReLU whose slope is a weight: one in all, or `num_parameters`, one for each channel."""

    @checked
    def __init__(
        self, num_parameters: int = 1, init: float = 0.25, device: Any = None, dtype: Any = None
    ) -> None:
        self.num_parameters, self.init = num_parameters, init
        self.weight = unfilled(num_parameters, device=device, dtype=dtype)

    def forward(self, input: Operand) -> Tensor:
        return F.prelu(input, self.weight)
