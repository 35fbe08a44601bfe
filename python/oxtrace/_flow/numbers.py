"""A Python float that only the running model knows. An int is a Dim, and a bool a Condition."""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from oxtrace import _callbacks, _core
from oxtrace._core import Dim, Tensor
from oxtrace._errors import TraceError
from oxtrace._flow.holders import OURS
from oxtrace._flow.predicates import Predicate, TensorCondition, as_bool_tensor, disjunction
from oxtrace._ops.conditions import Condition


def as_float64(number: Any) -> Tensor:
    if isinstance(number, SymbolicFloat):
        return number.value
    is_plain = isinstance(number, int | float | np.number)
    return _core.as_tensor(float(number) if is_plain else number, np.float64 if is_plain else None).to(
        np.float64
    )


_INDIFFERENT = ("div", "truediv", "lt", "le", "eq", "ne", "gt", "ge")  # give one dtype for an int and a float


def is_float(number: Any) -> Predicate:
    return number.is_float if type(number) is SymbolicFloat else isinstance(number, float | np.floating)


def require_finite(result: Tensor, *operands: Tensor) -> None:
    """Python raises where a function of finite numbers overflows or has a pole, and may go complex."""
    excuses = (~x.isfinite() for x in operands)
    _core.guard(functools.reduce(operator.or_, excuses, result.isfinite()), "a power is a finite real number")


def _library_arguments() -> tuple[str, dict[str, Any]]:
    """The name and the arguments of the function of oxtrace's that the user's code is calling."""
    frame, called = sys._getframe(2), None
    while (
        frame.f_back
        and frame.f_code.co_filename.startswith(OURS)
        and "_flow" not in frame.f_globals["__name__"]
    ):
        frame, called = frame.f_back, frame
    if called is None:
        return "", {}
    import inspect

    names, rest, keywords, values = inspect.getargvalues(called)
    given = {name: values.get(name) for name in names} | dict(enumerate(values.get(rest or "", ())))
    return called.f_code.co_name, given | values.get(keywords or "", {})


def _operator(function: Callable[[Any, Any], Any], step: int = 1) -> Callable[..., Any]:
    def apply(self: SymbolicFloat, other: Any) -> Any:
        if not isinstance(other, int | float | np.number | Dim | Condition | SymbolicFloat):
            return function(*(self.beside(function.__name__, other), other)[::step])
        a, b = (self, other)[::step]
        if function in (operator.truediv, operator.floordiv, operator.mod):
            _core.guard(b != 0, "a divisor is not 0")
        x, y = as_float64(a), as_float64(b)
        result = function(x, y)
        if function is operator.pow:
            require_finite(result, x, y)
        if result.dtype == np.bool_:
            return TensorCondition(result)
        stays_float = function is operator.truediv or disjunction(is_float(a), is_float(b))
        return SymbolicFloat(result, stays_float, self.origin or getattr(other, "origin", ""))

    return apply


def _both_ways(function: Callable[[Any, Any], Any]) -> tuple[Callable[..., Any], Callable[..., Any]]:
    return _operator(function), _operator(function, -1)


class SymbolicFloat:
    """It computes in float64, as Python does, and does not widen the tensors that it meets.

    If it was merged with an int at `origin`, then Python has a float only where `is_float` holds.
    """

    __array_ufunc__ = None

    def __init__(self, value: Tensor, is_float: Predicate = True, origin: str = "") -> None:
        self.value, self.is_float, self.origin = value, is_float, origin

    def require_float(self) -> None:
        """For a use whose result would have another type if this were an int."""
        if self.is_float is False:
            raise TraceError(
                f"this number is an int or a float, depending on {self.origin}, and here that decides a "
                "type; make it a float in all cases, as with `0.0` for `0`"
            )
        if self.is_float is not True:
            _core.guard(
                as_bool_tensor(self.is_float), f"the number from {self.origin} is a float, not an int"
            )

    def beside(self, function: str, *others: Any) -> Tensor:
        """As an operand of this function, beside those."""
        dtypes = [x.dtype for x in others if hasattr(x, "shape") and hasattr(x, "dtype")]
        if function not in _INDIFFERENT and all(getattr(x, "kind", "f") in "biu" for x in dtypes):
            self.require_float()
        return self.value if dtypes and dtypes[0] == np.float64 else self.value.to(np.float32)

    def __oxtrace_tensor__(self) -> Tensor:
        name, given = _library_arguments()
        if given.get("dtype") is not None:
            return self.value if _core.as_dtype(given["dtype"]) == np.float64 else self.value.to(np.float32)
        return self.beside(name, *given.values())

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return _callbacks.apparent_class(self)

    def __format__(self, specification: str) -> str:
        return repr(self)

    def __repr__(self) -> str:
        _callbacks.check_text(self)
        return "a float that the model computes"

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __float__(self) -> NoReturn:
        _callbacks.meet_unknown()
        raise TraceError(f"{self} is not known until the model runs, so it is no Python number")

    def __neg__(self) -> SymbolicFloat:
        return SymbolicFloat(-self.value, self.is_float, self.origin)

    def __abs__(self) -> SymbolicFloat:
        return SymbolicFloat(abs(self.value), self.is_float, self.origin)

    def __trunc__(self) -> Any:
        _core.guard(abs(self.value) < 2.0**63, "a float that becomes an int is finite, and fits 64 bits")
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
