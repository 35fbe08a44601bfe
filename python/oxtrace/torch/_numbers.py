"""Sizes, `.item()` results and comparisons as Python code sees them: torch's symbolic numbers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
import torch

from oxtrace import _core
from oxtrace._core import Dim
from oxtrace._errors import TraceError
from oxtrace.torch._node import RELATIONS, Node, operand

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


def node_of(number: Any) -> Node | None:
    if isinstance(number, SYMBOLIC):
        return number.node  # type: ignore[no-any-return]
    if isinstance(number, np.generic):
        number = number.item()
    if isinstance(number, Dim):
        return Node(int, number)
    return next((Node(kind, kind(number)) for kind in (bool, int, float) if isinstance(number, kind)), None)


def number_of(node: Node) -> Any:
    return node.value if node.is_constant() else _CLASSES[node.kind](node)


class _Number:
    """The Python operators, without the sympy that torch's own import."""

    node: Node
    __array_ufunc__ = None

    def __init__(self, node: Node) -> None:
        self.node = node

    def __bool__(self) -> bool:
        return self.node.bool_()

    def __int__(self) -> int:
        return int(self.node.bool_() if self.node.kind is bool else self.node.int_())

    def __float__(self) -> float:
        return float(self.node.bool_() if self.node.kind is bool else self.node.int_())

    def __hash__(self) -> int:
        return hash(float(self))

    def __abs__(self) -> Any:
        return number_of(self.node.arithmetic("max", self.node.neg()))

    def __round__(self, digits: None = None) -> Any:
        return number_of(self.node.rounded("round")) if digits is None else round(float(self), digits)

    def __divmod__(self: Any, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __format__(self, specification: str) -> str:
        return str(self.node.str())

    def __deepcopy__(self, memo: Any) -> _Number:
        return self

    def __oxtrace_tensor__(self) -> _core.Tensor:
        return _core.as_tensor(operand(self.node.value), None)

    def __reduce__(self) -> NoReturn:
        raise TraceError(f"the symbolic number {self} cannot be pickled")


class Size(_Number, torch.SymInt):
    pass


class Real(_Number, torch.SymFloat):
    pass


class Truth(_Number, torch.SymBool):
    pass


_CLASSES: dict[type, Any] = {int: Size, float: Real, bool: Truth}


def _define_binary(name: str, of_node: Callable[[Node, Node], Node]) -> None:
    def method(step: int) -> Callable[[Any, Any], Any]:
        def apply(self: Any, other: Any) -> Any:
            node = node_of(other)
            return NotImplemented if node is None else number_of(of_node(*(self.node, node)[::step]))

        return apply

    setattr(_Number, f"__{name}__", method(1))
    setattr(_Number, f"__r{name}__", method(-1))


def _define_unary(name: str) -> None:
    setattr(_Number, f"__{name}__", lambda self: number_of(getattr(self.node, name)()))


for _name in (*RELATIONS, "add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "sym_min", "sym_max"):
    _define_binary(_name, getattr(Node, _name))
for _name in ("floor", "ceil", "trunc", "neg", "sym_float", "sym_not"):
    _define_unary(_name)
_define_binary("and", Node.sym_and)
_define_binary("or", Node.sym_or)
