"""A comparison of sizes that cannot be decided while tracing."""

from __future__ import annotations

import operator
from typing import Any

from oxtrace import _callbacks, _core
from oxtrace._errors import TraceError

_OPERATORS = {
    "<": operator.lt,
    "<=": operator.le,
    "==": operator.eq,
    "!=": operator.ne,
    ">": operator.gt,
    ">=": operator.ge,
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
}


class Condition:
    """Stands for a bool tensor, which is recorded only if something consumes it."""

    __slots__ = ("_left", "_right", "_sign")
    __array_ufunc__ = None

    def __init__(self, left: Any, sign: str, right: Any) -> None:
        self._left, self._sign, self._right = left, sign, right

    def __oxtrace_tensor__(self) -> _core.Tensor:
        result: _core.Tensor = _OPERATORS[self._sign](_core.as_tensor(self._left, None), self._right)
        return result

    def __bool__(self) -> bool:
        if (known := _callbacks.known_truth(self)) is not None:
            return bool(known)
        raise TraceError(
            f"whether {self} is not known until the model runs; branch on it in an @oxtrace.script or "
            "with oxtrace.cond, or declare bounds with oxtrace.Dim(name, min=..., max=...)"
        )

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return _callbacks.apparent_class(self)

    def __repr__(self) -> str:
        _callbacks.check_text(self)
        left, right = (f"({x})" if isinstance(x, Condition) else str(x) for x in (self._left, self._right))
        return f"{left} {self._sign} {right}"

    def __and__(self, other: Any) -> Condition:
        return Condition(self, "&", other)

    def __or__(self, other: Any) -> Condition:
        return Condition(self, "|", other)

    def __xor__(self, other: Any) -> Condition:
        return Condition(self, "^", other)

    def __invert__(self) -> Condition:
        return self ^ True

    def __eq__(self, other: object) -> Condition:  # type: ignore[override]
        return Condition(self, "==", other)

    def __ne__(self, other: object) -> Condition:  # type: ignore[override]
        return Condition(self, "!=", other)

    def _as_size(self) -> Any:
        return _core.as_size(_core.as_tensor(self, None).long(), True)

    def __add__(self, other: Any) -> Any:
        return NotImplemented if isinstance(other, _core.Tensor) else self._as_size() + other

    def __mul__(self, other: Any) -> Any:
        return NotImplemented if isinstance(other, _core.Tensor) else self._as_size() * other

    def __sub__(self, other: Any) -> Any:
        return NotImplemented if isinstance(other, _core.Tensor) else self._as_size() - other

    def __rsub__(self, other: Any) -> Any:
        return other - self._as_size()

    __radd__, __rmul__ = __add__, __mul__
    __rand__, __ror__, __rxor__ = __and__, __or__, __xor__
