"""A symbolic number as torch's C++ calls it: a size, an `.item()` result, or a comparison of those."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from oxtrace import _core
from oxtrace._core import Dim
from oxtrace._errors import TraceError
from oxtrace._flow.facts import Claim, is_made_up, sample
from oxtrace._ops.integers import AS_IN_PYTHON, bit_length, require_fit
from oxtrace.torch.proxies import quotients, remedies
from oxtrace.torch.proxies.path import Question, UnknownValueError, current_pass, current_run, users_line

_DTYPES = {int: np.int64, float: np.float64, bool: np.bool_}
RELATIONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}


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
    if (replay := current_pass()) is not replay.run:  # it has met a size that an earlier call has left
        return bool(replay.number(condition))  # type: ignore[union-attr]
    if isinstance(condition, Question):
        return current_run().path.decide(condition)
    if not isinstance(condition, Formula):
        return condition if isinstance(condition, bool) else condition.truth()
    answers = map(_decide, condition.parts)
    return all(answers) if condition.kind == "all" else any(answers) == (condition.kind == "any")


def _require(condition: Any, answer: bool) -> bool:
    """Like `_decide`, for code that fails on the other answer: that side needs no pass of its own."""
    if current_pass() is not current_run():
        return _decide(condition)
    if isinstance(condition, Question):
        return current_run().path.decide(condition, answer)
    if isinstance(condition, Formula) and condition.kind == "not":
        return not _require(condition.parts[0], not answer)
    if isinstance(condition, Formula) and (condition.kind == "all") is answer:
        return answer if all(_require(part, answer) is answer for part in condition.parts) else not answer
    return condition.truth(answer) if hasattr(condition, "truth") else _decide(condition)


def _unless_empty(condition: Any) -> bool | None:
    """For a test of whether sizes that the model computes are 0, its answer where they are not."""
    if isinstance(condition, Formula):
        answers = list(map(_unless_empty, condition.parts))
        if None in answers:
            return None
        return all(answers) if condition.kind == "all" else any(answers) == (condition.kind == "any")
    if not isinstance(condition, Question) or condition.claim is None:
        return None
    difference, is_equality = condition.claim
    forms = [(difference, False), (-difference, False)]  # size == 0, 0 == size, and size <= 0
    forms = forms if is_equality else [forms[1], (difference + 1, True)]
    found = (answer for size, answer in forms if size.min == 0 and sample(size, 0) == 0)
    return next(found, None) if is_made_up(difference) else None


def holds(difference: Dim, is_equality: bool) -> Any:
    return _core.as_tensor(difference == 0 if is_equality else difference >= 0, None)


def _compute(function: Callable[..., Any], dtype: Any, *operands: Any) -> Any:
    tensors = [_core.as_tensor(x, dtype if type(x) in _DTYPES else None).to(dtype) for x in operands]
    if dtype == np.int64 and function in (operator.mul, operator.pow):
        require_fit(function, *tensors)
    return function(*tensors)


def _at_run_time(function: Callable[..., Any], kind: type, *operands: Any) -> Any:
    return current_run().record(_compute, _compute, (function, np.dtype(_DTYPES[kind]), *operands), {})


def operand(value: Any) -> Any:
    """A SymNode's value as a number, a Dim or a traced scalar."""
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
    run, sign = current_run(), RELATIONS["eq" if relation == "ne" else relation]
    asked = run.path.ask(claim, text=f"{a} {sign} {b}", log=run.log)
    return _formula("not", asked) if relation == "ne" else asked


def _rounded(value: Any, how: str) -> Any:
    _core.guard(abs(value.double()) < 2.0**63, "a float that becomes an int is finite, and fits 64 bits")
    return getattr(value, how)().to(np.int64)


def _minimum(a: Any, b: Any) -> Any:
    return b.where(b < a, a)  # which treats a NaN as Python does


def _maximum(a: Any, b: Any) -> Any:
    return b.where(b > a, a)


def _of_math(x: Any, name: str) -> Any:
    result = getattr(x, name)()
    if name not in ("log2", "log10"):
        return result
    # ONNX has only the natural logarithm, and a quotient of two may fall just short of a whole number.
    return result.round().where(float(name[3:]) ** result.round() == x, result)


def python_function(
    function: Any, args: tuple[Any, ...]
) -> tuple[Callable[..., Any], tuple[Any, ...]] | None:
    """For a call that computes a symbolic number, the function and operands that Python would have."""
    if function is _compute:
        pythons: dict[Any, Any] = {_minimum: min, _maximum: max, operator.invert: operator.not_}
        return (pythons | AS_IN_PYTHON).get(args[0], args[0]), args[2:]
    if function is _rounded:
        return getattr(math, args[1], round), args[:1]
    if function is _of_math:
        return getattr(math, args[1]), args[:1]
    if function is holds:
        return operator.eq if args[1] else operator.ge, (args[0], 0)
    return None


class _Asked:
    """Stands for torch's ShapeEnv. To `statically_known_true`, a size is known, as a real one would be."""

    def _maybe_evaluate_static(self, node: SymNode) -> bool | None:
        return node.bool_() if node.is_constant() or not current_run().depth else None

    def evaluate_sym_node(self, node: SymNode, *options: Any, **keywords: Any) -> bool:
        return node.bool_()


def _of_kind(kind: type) -> tuple[Callable[..., bool], Callable[..., SymNode]]:
    return (lambda self: self.kind is kind), (lambda self, value: SymNode(kind, value))


def _delegate(method: Callable[..., SymNode], operation: str) -> Callable[..., SymNode]:
    return lambda self, *other: method(self, operation, *other)


class _FromSizes(NamedTuple):
    """What is known of a number that the model computes from sizes alone."""

    may_be_negative: bool
    quotient: quotients.Quotient | None = None


def _as_size(scalar: Any, may_be_negative: bool) -> SymNode:
    """As a symbol of its own, an int that follows from sizes cancels and compares like any size."""
    size = _core.as_integer(scalar.value)
    if isinstance(size, Dim):
        current_run().path.facts.definitions[str(size)] = scalar
    return SymNode(int, size if may_be_negative else _core.sym_max(size, 0))


def of_integers(function: Callable[..., Any], *nodes: SymNode) -> SymNode:
    scalar = _at_run_time(function, int, *(operand(node.value) for node in nodes))
    is_size = function is bit_length and nodes[0].is_of_sizes
    return _as_size(scalar, may_be_negative=False) if is_size else SymNode(int, scalar)


class SymNode:
    """`value` is a number, a Dim, a traced scalar, a Question or a Formula."""

    __slots__ = ("_computed", "factors", "is_decided", "kind", "value")
    shape_env = _Asked()
    _hint = None

    def __init__(self, kind: type, value: Any) -> None:
        self.kind, self.value, self.is_decided = kind, value, False
        self.factors: tuple[Any, ...] = ()  # of a numel, which is zero if one of them is
        self._computed: _FromSizes | None = None

    @property
    def quotient(self) -> quotients.Quotient | None:
        return self._computed.quotient if self._computed else quotients.of_number(self.value)

    @property
    def is_of_sizes(self) -> bool:
        """Whether it follows from sizes alone, and not from data."""
        return self._computed is not None or isinstance(self.value, int | float | Dim)

    @property
    def may_be_negative(self) -> bool:
        if self._computed:
            return self._computed.may_be_negative
        return not (self.is_of_sizes and (self.value >= 0) is True)

    @property
    def expr(self) -> SymNode:
        return self

    def _is_size(self) -> bool:
        return isinstance(self.value, int | Dim)

    def _fail_as_python(self, name: str, other: SymNode) -> None:
        exponent = other.value if name == "pow" and other.is_constant() else 0
        divisor = other if name in ("truediv", "floordiv", "mod") else self if exponent < 0 else None
        if divisor and not divisor.is_constant() and not divisor.compare("ne", SymNode(int, 0)).expect_true():
            raise ZeroDivisionError("division by zero")
        if exponent % 1 and not self.is_constant() and not self.compare("ge", SymNode(int, 0)).expect_true():
            raise TraceError(f"{users_line()} takes a root of a negative number")

    def arithmetic(self, name: str, other: SymNode) -> SymNode:
        if name in ("truediv", "floordiv", "mod", "pow") and not current_pass().depth:
            self._fail_as_python(name, other)
        a, b = operand(self.value), operand(other.value)
        is_natural = name != "pow" or (type(b) in (int, Dim) and (b >= 0) is True)
        kind = int if name != "truediv" and is_natural and float not in (self.kind, other.kind) else float
        extreme = {"min": (_core.sym_min, _minimum), "max": (_core.sym_max, _maximum)}.get(name)
        on_sizes, on_tensors = extreme or [getattr(operator, name)] * 2
        are_sizes = isinstance(a, int | Dim) and isinstance(b, int if name == "pow" else int | Dim)
        if (are_sizes and kind is int) or (type(a) in _DTYPES and type(b) in _DTYPES):
            return SymNode(kind, on_sizes(a, b))
        result = SymNode(kind, _at_run_time(on_tensors, kind, a, b))
        if self.is_of_sizes and other.is_of_sizes:
            signs = self.may_be_negative, other.may_be_negative
            may_be_negative = {"sub": True, "pow": signs[0], "max": all(signs)}.get(name, any(signs))
            result._computed = _FromSizes(
                may_be_negative, quotients.combined(name, self.quotient, other.quotient)
            )
        return result

    def of_math(self, name: str) -> SymNode:
        """The function of that name in `math`, which tensors have too."""
        if name in ("sqrt", "log", "log2", "log10"):
            is_defined = self.compare("ge" if name == "sqrt" else "gt", SymNode(int, 0))
            if not is_defined.expect_true():
                raise ValueError("math domain error")
        x = operand(self.sym_float().value)
        result = SymNode(float, current_run().record(_of_math, _of_math, (x, name), {}))
        is_positive = name in ("sqrt", "exp") or (name.startswith("log") and self.kind is int)
        result._computed = _FromSizes(not is_positive) if self.is_of_sizes else None
        return result

    def compare(self, relation: str, other: SymNode) -> SymNode:
        if (
            self.factors
            and other.value.__class__ is int
            and not other.value
            and relation in ("eq", "ne", "gt")
        ):
            is_empty = _formula("any", *(_compare_sizes("eq", factor, 0) for factor in self.factors))
            return SymNode(bool, is_empty if relation == "eq" else _formula("not", is_empty))
        if self._is_size() and other._is_size():
            return SymNode(bool, _compare_sizes(relation, self.value, other.value))
        function = getattr(operator, relation)
        if self.is_constant() and other.is_constant():
            return SymNode(bool, function(self.value, other.value))
        if sizes := quotients.over_one_divisor(self.quotient, other.quotient):
            return SymNode(bool, _compare_sizes(relation, *sizes))
        if relation in ("ge", "lt") and other.is_constant() and other.value <= 0 and not self.may_be_negative:
            return SymNode(bool, relation == "ge")
        a, b = operand(self.value), operand(other.value)
        return SymNode(bool, _at_run_time(function, float if float in (self.kind, other.kind) else int, a, b))

    def rounded(self, how: str) -> SymNode:
        if self.kind is not float:
            return self
        if isinstance(self.value, float):
            return SymNode(int, getattr(math, how, round)(self.value))
        if self.quotient:
            return SymNode(int, quotients.rounded(self.quotient, how))
        scalar = current_run().record(_rounded, _rounded, (self.value, how), {})
        return _as_size(scalar, self.may_be_negative) if self.is_of_sizes else SymNode(int, scalar)

    def neg(self) -> SymNode:
        return self.arithmetic("mul", SymNode(int, -1))

    def sym_float(self) -> SymNode:
        return self if self.kind is float else self.arithmetic("mul", SymNode(float, 1.0))

    def sym_not(self) -> SymNode:
        return SymNode(bool, _formula("not", self.value))

    def sym_and(self, other: SymNode) -> SymNode:
        return SymNode(bool, _formula("all", self.value, other.value))

    def sym_or(self, other: SymNode) -> SymNode:
        return SymNode(bool, _formula("any", self.value, other.value))

    def sym_ite(self, if_true: SymNode, if_false: SymNode) -> SymNode:
        return if_true if self.bool_() else if_false

    def sym_sum(self, nodes: tuple[SymNode, ...]) -> SymNode:
        return functools.reduce(lambda a, b: a.arithmetic("add", b), nodes)

    def bool_(self, *where: Any) -> bool:
        if self.is_constant():
            return bool(self.value)
        self.is_decided = True
        return _decide(self.value if self.kind is bool else self.compare("ne", SymNode(int, 0)).value)

    def expect_true(self, *where: Any) -> bool:
        """`torch._check`: torch refuses the other case, so there is no need to follow it."""
        self.is_decided = True
        return _require(self.value, True)

    def require_not_empty(self) -> bool | None:
        """If it tests for an empty result, such as no boxes: guards against that, and gives the answer."""
        truth = self if self.kind is bool else self.compare("ne", SymNode(int, 0))
        if (answer := _unless_empty(truth.value)) is None:
            return None
        self.is_decided = truth.is_decided = True
        return _require(truth.value, answer)

    def statically_known_true(self, *where: Any) -> bool:
        return self.value is True

    def int_(self, *where: Any) -> Any:
        if self.is_constant():
            return self.value
        if isinstance(self.value, Dim):
            raise UnknownValueError(
                f"{users_line()} needs the size {self.value} as a Python number, but it is not known until "
                f"the model runs{remedies.origins(self.value, current_run().log)}; give the input a fixed "
                "size there, or swap that module with wrap(..., replace=...)"
            )
        return current_run().concrete(operand(self.value)).item()

    def maybe_as_int(self) -> int | None:
        return self.value if isinstance(self.value, int) else None

    def is_constant(self) -> bool:
        return type(self.value) in _DTYPES

    def str(self) -> Any:
        return f"{self.value.text if isinstance(self.value, Question) else self.value}"

    def is_nested_int(self) -> bool:
        return False

    def clone(self) -> SymNode:
        return self

    guard_bool = guard_size_oblivious = guard_or_false = guard_or_true = bool_
    guard_int = guard_float = int_
    _graph_repr = str
    has_hint = is_constant

    is_int, wrap_int = _of_kind(int)
    is_float, wrap_float = _of_kind(float)
    is_bool, wrap_bool = _of_kind(bool)
    eq = _delegate(compare, "eq")
    ne = _delegate(compare, "ne")
    lt = _delegate(compare, "lt")
    le = _delegate(compare, "le")
    gt = _delegate(compare, "gt")
    ge = _delegate(compare, "ge")
    floor = _delegate(rounded, "floor")
    ceil = _delegate(rounded, "ceil")
    trunc = _delegate(rounded, "trunc")
    add = int_add = float_add = sym_add = add_by_natural = _delegate(arithmetic, "add")
    sub = int_sub = float_sub = sym_sub = sub_by_natural = _delegate(arithmetic, "sub")
    mul = int_mul = float_mul = sym_mul = mul_by_natural = _delegate(arithmetic, "mul")
    truediv = int_truediv = float_truediv = sym_truediv = _delegate(arithmetic, "truediv")
    floordiv = int_floordiv = float_floordiv = sym_floordiv = _delegate(arithmetic, "floordiv")
    truediv_by_natural, floordiv_by_natural = truediv, floordiv
    mod = int_mod = float_mod = sym_mod = mod_by_natural = _delegate(arithmetic, "mod")
    pow = int_pow = float_pow = sym_pow = pow_by_natural = _delegate(arithmetic, "pow")
    min = int_min = float_min = sym_min = min_by_natural = _delegate(arithmetic, "min")
    max = int_max = float_max = sym_max = max_by_natural = _delegate(arithmetic, "max")
