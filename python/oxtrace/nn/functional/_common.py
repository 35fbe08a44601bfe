"""What the functions share: their frame, and reading their arguments."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, cast

from oxtrace import _eager, _lower
from oxtrace._core import Tensor, active_graph, as_tensor, check_nest
from oxtrace._errors import BadValueError, ShapeError, TraceError

if TYPE_CHECKING:
    from oxtrace import op as op
else:
    op = _lower  # records equal nodes once

Operand: TypeAlias = Any  # a Tensor, a Parameter, an array or a torch tensor
Ints: TypeAlias = Any  # one int for all spatial dims, or one for each
_F = TypeVar("_F", bound=Callable[..., Any])
_R = TypeVar("_R")


def lowering(function: _F) -> _F:
    """Hands the function its first argument as a Tensor. Outside a trace, it computes on arrays."""
    first = function.__code__.co_varnames[0]

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if active_graph() is None:
            return _eager.call_traced(call, *args, **kwargs)
        if args and type(args[0]) is not Tensor:
            args = (as_tensor(args[0], None), *args[1:])
        elif not args and first in kwargs:
            kwargs[first] = as_tensor(kwargs[first], None)
        return function(*args, **kwargs)

    return cast("_F", call)


def named(function: Callable[..., _R], name: str) -> Callable[..., _R]:
    """A lowering that a factory made for one number of spatial dims."""
    function.__name__ = function.__qualname__ = name
    return lowering(function)


def tensor(operand: Operand) -> Tensor:
    return operand if type(operand) is Tensor else as_tensor(operand, None)


def rank(name: str, x: Tensor, least: int = 0, most: int = 64) -> int:
    if x.ndim is None:
        raise ShapeError(f"{name} needs the rank of {x!r}; declare it with oxtrace.annotate")
    if not least <= x.ndim <= most:
        expected = f"at least {least}" if most == 64 else least if least == most else f"{least} to {most}"
        raise ShapeError(f"{name} takes a tensor of {expected} dims, not {x!r}")
    return x.ndim


def per_axis(name: str, value: Ints, count: int, least: int = 0) -> list[int]:
    check_nest(value)
    sizes = [*map(operator.index, value)] if hasattr(value, "__len__") else [operator.index(value)]
    if len(sizes) not in (1, count) or min(sizes) < least:
        raise BadValueError(f"`{name}` must be one int or {count}, each at least {least}, not {value!r}")
    return sizes * (count // len(sizes))


def one_of(name: str, value: Any, choices: Collection[Any]) -> None:
    if value not in choices:
        raise BadValueError(f"`{name}` must be one of {', '.join(map(repr, choices))}, not {value!r}")


def unsupported(what: str) -> TraceError:
    return TraceError(f"{what} is not supported")


def is_same(a: Any, b: Any) -> bool:
    """Whether two sizes are provably equal."""
    return (a == b) is True


def differ(a: Any, b: Any) -> bool:
    return (a == b) is False


def batched(name: str, x: Tensor, spatial: int, compute: Callable[[Tensor], Any]) -> Any:
    """ONNX's image ops need the batch dim that torch lets one leave out."""
    if rank(name, x, spatial + 1, spatial + 2) == spatial + 2:
        return compute(x)
    result = compute(x.unsqueeze(0))
    return tuple(part.squeeze(0) for part in result) if isinstance(result, tuple) else result.squeeze(0)


def per_channel(values: Operand, ndim: int) -> Tensor:
    """A vector, shaped to broadcast along dim 1 of a tensor."""
    return tensor(values).reshape(-1, *[1] * (ndim - 2))


def widened(x: Tensor) -> Tensor:
    """torch computes in float32 what it is given in 16 bits."""
    return x.float() if x.dtype.itemsize < 4 else x
