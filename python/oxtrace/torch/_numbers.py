"""Sizes, `.item()` results and comparisons as torch's symbolic numbers.

A Node is what torch's C++ calls; Size, Real and Truth are what Python code sees.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import numpy as np
import torch

from oxtrace import _core
from oxtrace._core import Dim
from oxtrace._errors import TraceError
from oxtrace.torch._facts import Claim
from oxtrace.torch._path import Question, current_run, users_line

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_DTYPES = {int: np.int64, float: np.float64, bool: np.bool_}
_SIGNS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}


class Formula(NamedTuple):
    """Questions and bools under "any", "all" or "not"."""

    kind: str
    parts: tuple[Any, ...]


def _formula(kind: str, *parts: Any) -> Any:
    if kind == "not":
        return not parts[0] if isinstance(parts[0], bool) else Formula(kind, parts)
    if any(part is (kind == "any") for part in parts):
        return kind == "any"
    unknown = tuple(part for part in parts if not isinstance(part, bool))
    return Formula(kind, unknown) if unknown else kind == "all"


def _decide(condition: Any) -> bool:
    if isinstance(condition, Question):
        return current_run().path.decide(condition)
    if not isinstance(condition, Formula):
        return bool(condition)
    answers = map(_decide, condition.parts)
    return all(answers) if condition.kind == "all" else any(answers) == (condition.kind == "any")


def holds(difference: Dim, is_equality: bool) -> Any:
    return _core.as_tensor(difference == 0 if is_equality else difference >= 0, None)


def _compute(function: Callable[..., Any], dtype: Any, *operands: Any) -> Any:
    return function(*(_core.as_tensor(x, dtype if type(x) in _DTYPES else None).to(dtype) for x in operands))  # type: ignore[attr-defined,unused-ignore]


def _at_run_time(function: Callable[..., Any], kind: type, *operands: Any) -> Any:
    return current_run().record(_compute, _compute, (function, np.dtype(_DTYPES[kind]), *operands), {})


def operand(value: Any) -> Any:
    """A Node's value as a number, a Dim or a traced scalar."""
    if isinstance(value, Question):
        assert value.claim is not None
        return current_run().record(holds, holds, tuple(value.claim), {})
    if isinstance(value, Formula):
        parts = [operand(part) for part in value.parts]
        if value.kind == "not":
            return _at_run_time(operator.invert, bool, parts[0])
        function = operator.or_ if value.kind == "any" else operator.and_
        return functools.reduce(functools.partial(_at_run_time, function, bool), parts)
    return value


def _compare_sizes(relation: str, a: Any, b: Any) -> Any:
    answer = getattr(operator, relation)(a, b)
    if isinstance(answer, bool):
        return answer
    difference = (b - a if relation in ("lt", "le") else a - b) - (relation in ("lt", "gt"))
    claim = Claim(difference, relation in ("eq", "ne"))
    asked = current_run().path.ask(claim, f"whether {a} {_SIGNS['eq' if relation == 'ne' else relation]} {b}")
    return _formula("not", asked) if relation == "ne" else asked


def _rounded(value: Any, how: str) -> Any:
    return getattr(value, how)().to(np.int64)


def _minimum(a: Any, b: Any) -> Any:
    return a.minimum(b)


def _maximum(a: Any, b: Any) -> Any:
    return a.maximum(b)


class Node:
    """`value` is a number, a Dim, a traced scalar, a Question or a Formula."""

    __slots__ = ("factors", "kind", "ratio", "value")
    shape_env = None

    def __init__(self, kind: type, value: Any) -> None:
        self.kind, self.value = kind, value
        self.factors: tuple[Any, ...] = ()  # of a numel, which is zero if one of them is
        self.ratio: tuple[Any, ...] = ()  # of a quotient of sizes, which rounds to a size again

    def _is_size(self) -> bool:
        return isinstance(self.value, int | Dim)

    def arithmetic(self, name: str, other: Node) -> Node:
        a, b = operand(self.value), operand(other.value)
        is_natural = name != "pow" or (type(b) is int and b >= 0)
        kind = int if name != "truediv" and is_natural and float not in (self.kind, other.kind) else float
        extreme = {"min": (_core.sym_min, _minimum), "max": (_core.sym_max, _maximum)}.get(name)
        on_sizes, on_tensors = extreme or [getattr(operator, name)] * 2
        are_sizes = isinstance(a, int | Dim) and isinstance(b, int | Dim)
        if (are_sizes and kind is int) or (type(a) in _DTYPES and type(b) in _DTYPES):
            return Node(kind, on_sizes(a, b))
        result = Node(kind, _at_run_time(on_tensors, kind, a, b))
        result.ratio = (a, b) if are_sizes and name == "truediv" else ()
        return result

    def compare(self, relation: str, other: Node) -> Node:
        if (
            self.factors
            and other.value.__class__ is int
            and not other.value
            and relation in ("eq", "ne", "gt")
        ):
            is_empty = _formula("any", *(_compare_sizes("eq", factor, 0) for factor in self.factors))
            return Node(bool, is_empty if relation == "eq" else _formula("not", is_empty))
        if self._is_size() and other._is_size():
            return Node(bool, _compare_sizes(relation, self.value, other.value))
        a, b, function = operand(self.value), operand(other.value), getattr(operator, relation)
        if type(a) in _DTYPES and type(b) in _DTYPES:
            return Node(bool, function(a, b))
        return Node(bool, _at_run_time(function, float if float in (self.kind, other.kind) else int, a, b))

    def rounded(self, how: str) -> Node:
        if self.kind is not float:
            return self
        if self.ratio and how in ("floor", "ceil"):
            sign = 1 if how == "floor" else -1
            return Node(int, sign * (sign * self.ratio[0] // self.ratio[1]))
        if isinstance(self.value, float):
            return Node(int, int(getattr(np, how)(self.value)))
        return Node(int, current_run().record(_rounded, _rounded, (self.value, how), {}))

    def neg(self) -> Node:
        return self.arithmetic("mul", Node(int, -1))

    def sym_float(self) -> Node:
        return self.arithmetic("mul", Node(float, 1.0))

    def sym_not(self) -> Node:
        return Node(bool, _formula("not", self.value))

    def sym_and(self, other: Node) -> Node:
        return Node(bool, _formula("all", self.value, other.value))

    def sym_or(self, other: Node) -> Node:
        return Node(bool, _formula("any", self.value, other.value))

    def sym_ite(self, if_true: Node, if_false: Node) -> Node:
        return if_true if self.bool_() else if_false

    def sym_sum(self, nodes: tuple[Node, ...]) -> Node:
        return functools.reduce(lambda a, b: a.arithmetic("add", b), nodes)

    def bool_(self, *where: Any) -> bool:
        return _decide(self.value if self.kind is bool else self.compare("ne", Node(int, 0)).value)

    def expect_true(self, *where: Any) -> bool:
        """`torch._check`: torch refuses the other case, so there is no need to follow it."""
        condition, holds = self.value, True
        if isinstance(condition, Formula) and condition.kind == "not":
            condition, holds = condition.parts[0], False
        if isinstance(condition, Question) and condition.claim:
            facts = current_run().path.facts
            if facts.decide(condition.claim) is (not holds):
                return False
            facts.assume(condition.claim, holds)
        return self.value is not False

    def statically_known_true(self, *where: Any) -> bool:
        return self.value is True

    def int_(self, *where: Any) -> Any:
        if self.is_constant():
            return self.value
        if isinstance(self.value, Dim):
            raise TraceError(
                f"{users_line()} needs the size {self.value} as a Python number, but it is not known until the "
                "model runs; give the input a fixed size there, or swap that module with wrap(..., replace=...)"
            )
        return current_run().concrete(operand(self.value)).item()

    def maybe_as_int(self) -> int | None:
        return self.value if isinstance(self.value, int) else None

    def is_constant(self) -> bool:
        return type(self.value) in _DTYPES

    def str(self) -> Any:
        return f"{self.value.text if isinstance(self.value, Question) else self.value}"

    guard_bool = guard_size_oblivious = guard_or_false = guard_or_true = bool_
    guard_int = guard_float = int_
    _graph_repr = str
    has_hint = is_constant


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


class Size(_Number, torch.SymInt):  # type: ignore[misc]
    pass


class Real(_Number, torch.SymFloat):  # type: ignore[misc]
    pass


class Truth(_Number, torch.SymBool):  # type: ignore[misc]
    pass


_CLASSES: dict[type, Any] = {int: Size, float: Real, bool: Truth}


def _define_binary(python: str, for_cpp: list[str], function: Callable[[Node, Node], Node]) -> None:
    def method(step: int) -> Callable[[Any, Any], Any]:
        def apply(self: Any, other: Any) -> Any:
            node = node_of(other)
            return NotImplemented if node is None else number_of(function(*(self.node, node)[::step]))

        return apply

    setattr(_Number, f"__{python}__", method(1))
    setattr(_Number, f"__r{python}__", method(-1))
    for name in for_cpp:
        setattr(Node, name, function)


def _define_for(name: str) -> None:
    if name in _SIGNS:
        _define_binary(name, [name], lambda a, b: a.compare(name, b))
    elif name in ("floor", "ceil", "trunc"):
        setattr(Node, name, lambda self: self.rounded(name))
        setattr(_Number, f"__{name}__", lambda self: number_of(self.node.rounded(name)))
    elif name in ("neg", "sym_float", "sym_not"):
        setattr(_Number, f"__{name}__", lambda self: number_of(getattr(self.node, name)()))
    elif name in ("and", "or"):
        _define_binary(name, [], getattr(Node, f"sym_{name}"))
    elif name in ("int", "float", "bool"):
        kind = {"int": int, "float": float, "bool": bool}[name]
        setattr(Node, f"is_{name}", lambda self: self.kind is kind)
        setattr(Node, f"wrap_{name}", lambda self, value: Node(kind, value))
    else:
        spellings = [name, f"int_{name}", f"float_{name}", f"{name}_by_natural"]
        _define_binary(name, spellings, lambda a, b: a.arithmetic(name.removeprefix("sym_"), b))


for _name in (*_SIGNS, "floor", "ceil", "trunc", "neg", "sym_float", "sym_not", "and", "or"):
    _define_for(_name)
for _name in ("int", "float", "bool", "add", "sub", "mul", "truediv", "floordiv", "mod", "pow"):
    _define_for(_name)
_define_for("sym_min")
_define_for("sym_max")
Node.is_nested_int = lambda self: False  # type: ignore[attr-defined]
Node.clone = lambda self: self  # type: ignore[attr-defined]
