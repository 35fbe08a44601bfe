"""A Python float that only the running model knows. An int is a Dim, and a bool a Condition."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from oxtrace import _callbacks, _core
from oxtrace._core import Dim, Tensor
from oxtrace._errors import TraceError
from oxtrace._flow.predicates import TensorCondition
from oxtrace._ops.conditions import Condition


def as_float64(number: Any) -> Tensor:
    if isinstance(number, SymbolicFloat):
        return number.value
    is_plain = isinstance(number, int | float | np.number)
    return _core.as_tensor(float(number) if is_plain else number, np.float64 if is_plain else None).to(
        np.float64
    )


def _operator(function: Callable[[Any, Any], Any], step: int = 1) -> Callable[..., Any]:
    def apply(self: SymbolicFloat, other: Any) -> Any:
        if not isinstance(other, int | float | np.number | Dim | Condition | SymbolicFloat):
            return function(*(self.__oxtrace_tensor__(), other)[::step])
        a, b = (self, other)[::step]
        if function in (operator.truediv, operator.floordiv, operator.mod):
            _core.guard(b != 0, "a divisor is not 0")
        result = function(as_float64(a), as_float64(b))
        return TensorCondition(result) if result.dtype == np.bool_ else SymbolicFloat(result)

    return apply


def _both_ways(function: Callable[[Any, Any], Any]) -> tuple[Callable[..., Any], Callable[..., Any]]:
    return _operator(function), _operator(function, -1)


class SymbolicFloat:
    """It computes in float64, as Python does, and does not widen the tensors that it meets."""

    __array_ufunc__ = None

    def __init__(self, value: Tensor) -> None:
        self.value = value

    def __oxtrace_tensor__(self) -> Tensor:
        return self.value.to(np.float32)

    def __repr__(self) -> str:
        return "a float that the model computes"

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __float__(self) -> NoReturn:
        _callbacks.meet_unknown()
        raise TraceError(f"{self} is not known until the model runs, so it is no Python number")

    def __neg__(self) -> SymbolicFloat:
        return SymbolicFloat(-self.value)

    def __abs__(self) -> SymbolicFloat:
        return SymbolicFloat(abs(self.value))

    def __trunc__(self) -> Any:
        return _core.as_integer(self.value.to(np.int64))

    def __floor__(self) -> Any:
        return SymbolicFloat(self.value.floor()).__trunc__()

    def __ceil__(self) -> Any:
        return SymbolicFloat(self.value.ceil()).__trunc__()

    def __round__(self) -> Any:
        return SymbolicFloat(self.value.round()).__trunc__()

    __int__ = __float__
    __add__, __radd__ = _both_ways(operator.add)
    __sub__, __rsub__ = _both_ways(operator.sub)
    __mul__, __rmul__ = _both_ways(operator.mul)
    __truediv__, __rtruediv__ = _both_ways(operator.truediv)
    __floordiv__, __rfloordiv__ = _both_ways(operator.floordiv)
    __mod__, __rmod__ = _both_ways(operator.mod)
    __pow__, __rpow__ = _both_ways(operator.pow)
    __lt__, __gt__ = _both_ways(operator.lt)
    __le__, __ge__ = _both_ways(operator.le)
    __eq__, __ne__ = _operator(operator.eq), _operator(operator.ne)
