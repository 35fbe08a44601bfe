"""What the functions share: their frame, checks of their arguments, and small helpers."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any, TypeVar, cast

import numpy as np

import oxtrace
from oxtrace._compute import eager
from oxtrace._core import FACTS, MAX_RANK, Tensor, active_graph
from oxtrace._errors import BadValueError, ShapeError, TraceError
from oxtrace._ops import pure
from oxtrace._ops.pure import converted
from oxtrace._tensor.lowering import own_tensor, tensor_of
from oxtrace.nn._arguments import AnyFunction, Operand, Sizes, checked

if TYPE_CHECKING:
    from oxtrace import op as op
else:
    op = pure  # records equal nodes once

_R = TypeVar("_R")
HIGHEST_RANK = MAX_RANK
_MOST_STORED = 1 << 20  # elements of a constant that a function makes


def lowering(function: AnyFunction) -> AnyFunction:
    """Reads the arguments, and makes the first a Tensor. Outside a trace, the function computes on arrays."""
    first, with_checks = function.__code__.co_varnames[0], checked(function)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if active_graph() is None:
            return eager.call_traced(call, *args, **kwargs)
        if args and type(args[0]) is not Tensor:
            args = (own_tensor(args[0]), *args[1:])
        elif not args and first in kwargs:
            kwargs[first] = own_tensor(kwargs[first])
        return with_checks(*args, **kwargs)

    return cast("AnyFunction", call)


def named(function: Callable[..., _R], name: str) -> Callable[..., _R]:
    """A lowering that a factory made for one number of spatial dims."""
    function.__name__ = function.__qualname__ = name
    return lowering(function)


def rank(name: str, x: Operand, least: int = 0, most: int = HIGHEST_RANK) -> int:
    ndim: int | None = x.ndim
    if ndim is None:
        raise ShapeError(f"{name} needs the rank of {x!r}; declare it with oxtrace.annotate")
    if not least <= ndim <= most:
        expected = str(least) if least == most else f"{least} to {most}"
        expected = f"at least {least}" if most == HIGHEST_RANK else expected
        raise ShapeError(f"{name} takes a tensor of {expected} dims, not {x!r}")
    return ndim


def per_axis(name: str, value: Sizes, count: int, least: int = 0) -> list[int]:
    sizes = [*map(operator.index, value)] if isinstance(value, tuple | list) else [operator.index(value)]
    if len(sizes) not in (1, count) or min(sizes, default=-1) < least:
        raise BadValueError(f"`{name}` must be one int or {count}, each at least {least}, not {value!r}")
    return sizes * (count // len(sizes))


def one_of(name: str, value: Any, choices: Collection[Any]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise BadValueError(f"`{name}` must be one of {', '.join(map(repr, choices))}, not {value!r}")


def at_least(name: str, value: int, least: int) -> None:
    if value < least:
        raise BadValueError(f"`{name}` must be at least {least}, not {value}")


def unsupported(what: str) -> TraceError:
    return TraceError(f"{what} is not supported")


def batched(name: str, x: Tensor, spatial: int, compute: Callable[[Tensor], Any]) -> Any:
    """ONNX's image ops need the batch dim that torch lets one leave out."""
    if rank(name, x, spatial + 1, spatial + 2) == spatial + 2:
        return compute(x)
    result = compute(x.unsqueeze(0))
    return tuple(part.squeeze(0) for part in result) if isinstance(result, tuple) else result.squeeze(0)


def per_channel(values: Operand, ndim: int) -> Tensor:
    """A vector, shaped to broadcast along dim 1 of a tensor."""
    return tensor_of(values).reshape(-1, *[1] * (ndim - 2))


def counting(count: Any) -> Any:
    """0 to `count` - 1: an array to store if those are few, else a Tensor that the model computes."""
    return np.arange(count) if is_storable(count) else oxtrace.arange(count)


def is_storable(count: Any) -> bool:
    return type(count) is int and count <= _MOST_STORED


def is_double(x: Operand) -> bool:
    """Such an input takes a formula, also because an op's attributes are float32."""
    assert FACTS["float64_kernels_missing"]
    return bool(x.dtype.name == "float64")


def op_or_formula(name: str, since: int, x: Operand, *others: Any, **attributes: Any) -> Tensor:
    """The op, converted to the trace's opset. For float64 it is the formula of the opsets before `since`."""
    function = converted(name, since, as_formula=True) if is_double(x) else converted(name)
    return tensor_of(function(x, *others, **attributes))
