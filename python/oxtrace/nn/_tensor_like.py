"""Tensor's operators and methods, for something that only stands for a Tensor."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from oxtrace._core import Tensor

_VIEWS = frozenset(
    {"chunk", "diagonal", "flatten", "narrow", "permute", "reshape", "select", "split", "squeeze"}
    | {"transpose", "unbind", "unflatten", "unsqueeze", "view"}
)


class TensorLike:
    __slots__ = ()
    __array_ufunc__ = None

    def _use(self, use: Callable[[Tensor], Any], is_view: bool = False) -> Any:
        raise NotImplementedError

    def _update(self, change: Callable[[Tensor], Any]) -> Any:
        raise NotImplementedError

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(Tensor, name):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        if not callable(getattr(Tensor, name)):
            return self._use(operator.attrgetter(name))
        if name.endswith("_"):
            return lambda *args, **kwargs: self._update(operator.methodcaller(name, *args, **kwargs))
        return lambda *args, **kwargs: self._use(operator.methodcaller(name, *args, **kwargs), name in _VIEWS)


def _operator(name: str) -> None:
    function = getattr(operator, f"__{name}__")

    def forward(self: TensorLike, *other: Any) -> Any:
        return self._use(lambda tensor: function(tensor, *other))

    def reflected(self: TensorLike, other: Any) -> Any:
        return self._use(lambda tensor: function(other, tensor))

    def in_place(self: TensorLike, other: Any) -> Any:
        return self._update(lambda tensor: getattr(operator, f"__i{name}__")(tensor, other))

    setattr(TensorLike, f"__{name}__", forward)
    if hasattr(operator, f"__i{name}__"):
        setattr(TensorLike, f"__r{name}__", reflected)
        setattr(TensorLike, f"__i{name}__", in_place)


for _name in (
    *("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or", "xor"),
    *("lshift", "rshift", "neg", "pos", "abs", "invert", "lt", "le", "gt", "ge", "eq", "ne"),
):
    _operator(_name)
