"""Sizes, `.item()` results and comparisons as Python code sees them: torch's symbolic numbers."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
import torch

from oxtrace import _core
from oxtrace._core import Dim
from oxtrace._errors import ArgumentError, TraceError
from oxtrace._flow import mixed
from oxtrace._flow.formatting import is_only_shown
from oxtrace._flow.short_circuits import harmless_answer
from oxtrace._flow.state import active
from oxtrace._ops.integers import bit_length, on_bits
from oxtrace.torch import _private
from oxtrace.torch.proxies.path import LIBRARIES, OURS, Question, current, current_run, users_line
from oxtrace.torch.proxies.sym_node import SymNode, of_integers, operand

_CACHE = type(functools.cache(abs))
_ADDING = {"append", "add", "extend", "insert", "update", "setdefault"}
_UFUNCS = {"add": "add", "subtract": "sub", "multiply": "mul", "divide": "truediv", "power": "pow"}
_UFUNCS |= {"floor_divide": "floordiv", "remainder": "mod", "minimum": "sym_min", "maximum": "sym_max"}
_UFUNCS |= {"equal": "eq", "not_equal": "ne", "less": "lt", "less_equal": "le"}
_UFUNCS |= {"greater": "gt", "greater_equal": "ge"}
_ROUNDING = {"floor": "floor", "ceil": "ceil", "trunc": "trunc", "rint": "round"}
MATH = ("sqrt", "exp", "log", "log2", "log10", "sin", "cos", "tan", "tanh", "atan")
SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


def node_of(number: Any) -> SymNode | None:
    if isinstance(number, SYMBOLIC):
        return number.node  # type: ignore[no-any-return]
    if isinstance(number, np.generic):
        number = number.item()
    if isinstance(number, Dim):
        return SymNode(int, number)
    return next(
        (SymNode(kind, kind(number)) for kind in (bool, int, float) if isinstance(number, kind)), None
    )


def number_of(node: SymNode) -> Any:
    return node.value if node.is_constant() else _CLASSES[node.kind](node)


def one_of(function: str, result: Any, *options: Any) -> Any:
    """A result that has, in Python, the type of one of these, and here that of the widest."""
    if flow := active():
        mixed.note(flow, result, options, None, mixed.MergeSite(f"{function}(), at {users_line()}"))
    return result


def note_text(what: str) -> None:
    """Called by a `__repr__` or `__format__`, whose text is not what a real number or tensor would give."""
    run, frame = current.get(), sys._getframe(2)
    if run is None or run.depth or run is not run.run or frame.f_code.co_filename.startswith(OURS):
        return
    if not _ADDING.isdisjoint(frame.f_code.co_names):  # as in `keys.append(f"{n}")`
        run.run.journal.code_to_recheck.add(frame.f_code)
    if not run.run.text_refusal and not is_only_shown(frame):
        run.run.text_refusal = TraceError(
            f"{users_line()} goes on with the text of {what}, which is not known until the model runs; "
            "compare the number itself, or give the input a fixed size"
        )


def _binary(of_node: Callable[[SymNode, SymNode], SymNode], step: int = 1) -> Callable[..., Any]:
    def apply(self: _Number, other: Any) -> Any:
        node = node_of(other)
        return NotImplemented if node is None else number_of(of_node(*(self.node, node)[::step]))

    return apply


def _both_ways(
    of_node: Callable[[SymNode, SymNode], SymNode],
) -> tuple[Callable[..., Any], Callable[..., Any]]:
    return _binary(of_node), _binary(of_node, -1)


def _of_integers(function: Callable[..., Any], *numbers: Any) -> Any:
    nodes = [node for number in numbers if (node := node_of(number)) and node.kind is not float]
    if len(nodes) < len(numbers):
        raise TypeError("a float has no bits")
    return number_of(of_integers(function, *nodes))


def _bitwise(sign: str, of_bools: Any = None) -> tuple[Callable[..., Any], Callable[..., Any]]:
    def apply(a: Any, b: Any) -> Any:
        left, right = node_of(a), node_of(b)
        if left is None or right is None or float in (left.kind, right.kind):
            return NotImplemented
        if of_bools and left.kind is right.kind is bool:
            return number_of(of_bools(left, right))
        return on_bits(sign, a, b, _of_integers)

    return apply, lambda b, a: apply(a, b)


def _unary(of_node: Callable[[SymNode], SymNode]) -> Callable[..., Any]:
    return lambda self: number_of(of_node(self.node))


class _Number:
    """The Python operators, without the sympy that torch's own import."""

    node: SymNode

    def __init__(self, node: SymNode) -> None:
        self.node = node
        if node.kind is bool and (run := current.get()) is not None and run is run.run:
            run.run.truths += [node] if run.depth <= (type(node.value) is not Question) else []

    def __getattr__(self, name: str) -> Any:
        is_pythons = not name.startswith("_") and hasattr(self.node.kind, name)
        return getattr(self.node.int_(), name) if is_pythons else object.__getattribute__(self, name)

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        nodes = list(map(node_of, operands))
        if ufunc.__name__ in _UFUNCS and method == "__call__" and not options and all(nodes):
            return number_of(getattr(SymNode, _UFUNCS[ufunc.__name__])(*nodes))
        if ufunc.__name__ in MATH and method == "__call__" and not options:
            return number_of(self.node.of_math(ufunc.__name__))
        if ufunc.__name__ in _ROUNDING and method == "__call__" and not options and self.node.kind is float:
            return number_of(self.node.rounded(_ROUNDING[ufunc.__name__]).sym_float())
        return getattr(ufunc, method)(
            *(x.node.int_() if isinstance(x, _Number) else x for x in operands), **options
        )

    def __rpow__(self, base: Any) -> Any:
        if (node := node_of(base)) is None:
            return NotImplemented
        power = number_of(node.pow(self.node))
        are_ints = float not in (node.kind, self.node.kind) and not current_run().depth
        return one_of("pow", power, power, 1) if are_ints else power  # a float if the exponent is negative

    def bit_length(self) -> Any:
        return _of_integers(bit_length, self)

    def __invert__(self: Any) -> Any:
        return -1 - self

    def __pos__(self: Any) -> Any:
        return self + 0

    def is_integer(self: Any) -> Any:
        return self == self // 1

    def __bool__(self) -> bool:
        frame = sys._getframe(1)
        if frame.f_code is _private.ASSERT_CODE and self.node.kind is bool:
            return self.node.expect_true()
        answer = harmless_answer(frame) if self.node.kind is bool else None
        self.node.is_decided |= answer is not None
        return self.node.bool_() if answer is None else answer

    def __int__(self) -> int:
        return int(self.node.bool_() if self.node.kind is bool else self.node.int_())

    def __float__(self) -> float:
        return float(self.node.bool_() if self.node.kind is bool else self.node.int_())

    def __hash__(self) -> int:
        if not isinstance(self.node.value, Dim):
            return hash(float(self))
        # Code may do without an lru_cache that refuses a size, as einops does. A table it needs.
        frame = sys._getframe(1)
        named = [*map(frame.f_globals.get, frame.f_code.co_names), *frame.f_locals.values()]
        caches = [x for x in named if type(x) is _CACHE]
        current_run().caches += caches
        is_harmless = caches or "hash" in frame.f_code.co_names
        if not is_harmless and (flow := active()):
            flow.meet()  # rewritten code has `n in {1, 7}`
        if not caches:
            current_run().journal.code_to_recheck.add(frame.f_code)
        raise (TypeError if is_harmless else ArgumentError)(
            f"{users_line()} uses the size {self} as a key, but it is not known until the model runs; "
            "compare it with ==, or give the input a fixed size"
        )

    def __abs__(self) -> Any:
        return number_of(self.node.arithmetic("max", self.node.neg()))

    def __round__(self, digits: None = None) -> Any:
        return number_of(self.node.rounded("round")) if digits is None else round(float(self), digits)

    def __divmod__(self: Any, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __repr__(self) -> str:
        note_text(self.node.str())
        return str(self.node.str())

    def __format__(self, specification: str) -> str:
        note_text(self.node.str())
        return str(self.node.str())

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """To `isinstance` in the user's code, this is one of Python's numbers."""
        return type(self) if sys._getframe(1).f_code.co_filename.startswith(LIBRARIES) else self.node.kind

    def __deepcopy__(self, memo: Any) -> _Number:
        return self

    def __oxtrace_tensor__(self) -> _core.Tensor:
        return _core.as_tensor(operand(self.node.value), None)

    def __reduce__(self) -> NoReturn:
        raise TraceError(f"the symbolic number {self} cannot be pickled")

    __add__, __radd__ = _both_ways(SymNode.add)
    __sub__, __rsub__ = _both_ways(SymNode.sub)
    __mul__, __rmul__ = _both_ways(SymNode.mul)
    __truediv__, __rtruediv__ = _both_ways(SymNode.truediv)
    __floordiv__, __rfloordiv__ = _both_ways(SymNode.floordiv)
    __mod__, __rmod__ = _both_ways(SymNode.mod)
    __pow__ = _binary(SymNode.pow)
    __sym_min__, __rsym_min__ = _both_ways(SymNode.sym_min)
    __sym_max__, __rsym_max__ = _both_ways(SymNode.sym_max)
    __and__, __rand__ = _bitwise("&", SymNode.sym_and)
    __or__, __ror__ = _bitwise("|", SymNode.sym_or)
    __xor__, __rxor__ = _bitwise("^", SymNode.ne)
    __lshift__, __rlshift__ = _bitwise("<<")
    __rshift__, __rrshift__ = _bitwise(">>")
    __eq__ = _binary(SymNode.eq)
    __ne__ = _binary(SymNode.ne)
    __lt__ = _binary(SymNode.lt)
    __le__ = _binary(SymNode.le)
    __gt__ = _binary(SymNode.gt)
    __ge__ = _binary(SymNode.ge)
    __floor__ = _unary(SymNode.floor)
    __ceil__ = _unary(SymNode.ceil)
    __trunc__ = _unary(SymNode.trunc)
    __neg__ = _unary(SymNode.neg)
    __sym_float__ = _unary(SymNode.sym_float)
    __sym_not__ = _unary(SymNode.sym_not)


class SymIntProxy(_Number, torch.SymInt):
    pass


class SymFloatProxy(_Number, torch.SymFloat):
    pass


class SymBoolProxy(_Number, torch.SymBool):
    pass


_CLASSES: dict[type, Any] = {int: SymIntProxy, float: SymFloatProxy, bool: SymBoolProxy}
