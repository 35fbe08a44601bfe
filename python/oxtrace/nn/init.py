"""`torch.nn.init`. A constant fills a parameter; a random initialiser leaves it unfilled."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from oxtrace._compute.ndarray import TorchArray
from oxtrace._errors import ArgumentError, BadValueError
from oxtrace.nn._parameter import Parameter


def constant_(tensor: Any, val: float) -> Any:
    """Fills the tensor with `val`, and returns it."""
    return tensor.fill_(val)


def zeros_(tensor: Any) -> Any:
    """Fills the tensor with 0, and returns it."""
    return constant_(tensor, 0)


def ones_(tensor: Any) -> Any:
    """Fills the tensor with 1, and returns it."""
    return constant_(tensor, 1)


def eye_(tensor: Any) -> Any:
    """Makes the matrix the identity, and returns it."""
    if tensor.ndim != 2:
        raise BadValueError(f"eye_ takes a matrix, not a tensor of the shape {list(tensor.shape)}")
    return tensor.copy_(np.eye(*tensor.shape, dtype=tensor.dtype))


def dirac_(tensor: Any, groups: int = 1) -> Any:
    """Makes a convolution's weight pass each channel of a group on as it is, and returns it."""
    outputs, inputs, *kernel = tensor.shape
    if outputs % groups or not kernel:
        raise BadValueError(f"the shape {list(tensor.shape)} is that of no convolution of {groups} groups")
    values = np.zeros(tensor.shape, tensor.dtype)
    values[:, :, *(size // 2 for size in kernel)] = np.tile(np.eye(outputs // groups, inputs), (groups, 1))
    return tensor.copy_(values)


def _random(tensor: Any, *args: Any, **kwargs: Any) -> Any:
    """Leaves the tensor unfilled, whatever the distribution: its values are to come from a checkpoint."""
    if isinstance(tensor, Parameter):
        return tensor.normal_()
    if not isinstance(tensor, TorchArray):
        raise ArgumentError(
            f"nn.init takes a parameter or the result of oxtrace.empty, not {type(tensor).__name__}"
        )
    if tensor._placeholder.is_foreign:
        raise ArgumentError("nn.init draws no values, so none can reach the NumPy array that this one shares")
    tensor._placeholder.note_random("undrawn")
    return tensor


normal_: Callable[..., Any] = _random
uniform_ = trunc_normal_ = orthogonal_ = sparse_ = normal_
xavier_uniform_ = xavier_normal_ = kaiming_uniform_ = kaiming_normal_ = normal_
# torch's old spellings.
constant, normal, uniform, orthogonal = constant_, normal_, normal_, normal_
xavier_uniform = xavier_normal = kaiming_uniform = kaiming_normal = normal_


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor by which torch scales initial weights for a nonlinearity. `param` is a leaky slope."""
    if nonlinearity == "leaky_relu":
        return math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))
    if nonlinearity in ("linear", "sigmoid") or nonlinearity.startswith("conv"):
        return 1
    gains = {"tanh": 5 / 3, "relu": math.sqrt(2), "selu": 3 / 4}
    if nonlinearity not in gains:
        raise BadValueError(f"there is no gain for {nonlinearity!r}")
    return gains[nonlinearity]


def _calculate_fan_in_and_fan_out(tensor: Any) -> tuple[int, int]:
    """Private in torch too, but most hand-written `reset_parameters` call it."""
    outputs, inputs, *kernel = tensor.shape
    return inputs * math.prod(kernel), outputs * math.prod(kernel)
