"""Tensor's operators and methods, for something that only stands for a Tensor."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from oxtrace._compute.ndarray import RESHAPES_IN_PLACE
from oxtrace._core import Tensor

_Method: TypeAlias = Callable[..., Any]


def _forward(name: str) -> _Method:
    function = getattr(operator, f"__{name}__")
    return lambda self, *other: self._use(lambda tensor: function(tensor, *other))


def _binary(name: str) -> tuple[_Method, _Method, _Method]:
    function, update = getattr(operator, f"__{name}__"), getattr(operator, f"__i{name}__")

    def reflected(self: TensorLike, other: Any) -> Any:
        return self._use(function, other)

    def in_place(self: TensorLike, other: Any) -> Any:
        return self._update(lambda tensor: update(tensor, other))

    return _forward(name), reflected, in_place


class TensorLike:
    __slots__ = ()
    __array_ufunc__ = None

    def _use(self, use: Callable[..., Any], *before: Any) -> Any:
        """Calls `use(*before, tensor)`."""
        raise NotImplementedError

    def _update(self, change: Callable[[Tensor], Any]) -> Any:
        raise NotImplementedError

    def _reshape(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(Tensor, name):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        if not callable(getattr(Tensor, name)):
            return self._use(operator.attrgetter(name))
        if name in RESHAPES_IN_PLACE:
            return functools.partial(self._reshape, name[:-1])
        if name.endswith("_"):
            return lambda *args, **kwargs: self._update(operator.methodcaller(name, *args, **kwargs))
        return lambda *args, **kwargs: self._use(operator.methodcaller(name, *args, **kwargs))

    __add__, __radd__, __iadd__ = _binary("add")
    __sub__, __rsub__, __isub__ = _binary("sub")
    __mul__, __rmul__, __imul__ = _binary("mul")
    __truediv__, __rtruediv__, __itruediv__ = _binary("truediv")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _binary("floordiv")
    __mod__, __rmod__, __imod__ = _binary("mod")
    __pow__, __rpow__, __ipow__ = _binary("pow")
    __matmul__, __rmatmul__, __imatmul__ = _binary("matmul")
    __and__, __rand__, __iand__ = _binary("and")
    __or__, __ror__, __ior__ = _binary("or")
    __xor__, __rxor__, __ixor__ = _binary("xor")
    __lshift__, __rlshift__, __ilshift__ = _binary("lshift")
    __rshift__, __rrshift__, __irshift__ = _binary("rshift")
    __neg__ = _forward("neg")
    __pos__ = _forward("pos")
    __abs__ = _forward("abs")
    __invert__ = _forward("invert")
    __lt__ = _forward("lt")
    __le__ = _forward("le")
    __gt__ = _forward("gt")
    __ge__ = _forward("ge")
    __eq__ = _forward("eq")
    __ne__ = _forward("ne")
    __hash__ = object.__hash__  # defining `==` would take it away
