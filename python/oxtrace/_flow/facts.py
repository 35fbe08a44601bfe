"""What the code may assume about sizes on one side of a branch, and what follows from that."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from oxtrace._core import Dim, operation, substitute, sym_max, sym_min


def symbols(size: Dim) -> dict[str, bool]:
    """The names in it, and for each whether the tracer made it up, as for a size that depends on data."""
    found: dict[str, bool] = {}

    def note(name: str, low: int, high: int, is_fresh: bool) -> int:
        found[name] = is_fresh
        return 0

    for part, operator, _ in operations(size):
        if not operator:
            substitute(part, note)
    return found


def operations(size: int | Dim) -> Iterator[tuple[Any, str, list[Any]]]:
    """Each part of the expression, with its operator and operands. A symbol has neither."""
    if isinstance(size, Dim):
        operator, *operands = operation(size)
        yield size, operator, operands
        for operand in operands:
            yield from operations(operand)


def numbers_in(size: int | Dim) -> list[int]:
    """The constants and coefficients in it, without their signs."""
    found = (abs(x) for _, _, operands in operations(size) for x in operands if isinstance(x, int))
    return [x for x in dict.fromkeys(found) if x]


def is_made_up(size: Dim) -> bool:
    return any(symbols(size).values())


def sample(size: int | Dim, value: int) -> int:
    """Its value when every symbol has that one."""
    with contextlib.suppress(ArithmeticError):
        return size if isinstance(size, int) else int(substitute(size, lambda *symbol: value))
    return value


class Span(NamedTuple):
    """The values that an expression can have."""

    low: float = -math.inf
    high: float = math.inf
    holes: frozenset[float] = frozenset()

    @staticmethod
    def of(size: int | Dim) -> Span:
        if isinstance(size, int):
            return Span(size, size)
        return Span(-math.inf if size.min is None else size.min, math.inf if size.max is None else size.max)

    def __and__(self, other: Span) -> Span:
        low, high, holes = max(self.low, other.low), min(self.high, other.high), self.holes | other.holes
        while low in holes:
            low += 1
        while high in holes:
            high -= 1
        return Span(low, high, holes)

    def excludes(self, number: int) -> bool:
        return not self.low <= number <= self.high or number in self.holes

    def mapped(self, sign: int, offset: int) -> Span:
        ends = (sign * self.low + offset, sign * self.high + offset)[::sign]
        return Span(ends[0], ends[1], frozenset(sign * hole + offset for hole in self.holes))


class Claim(NamedTuple):
    """That `difference` is zero, or that it is at least zero."""

    difference: Dim
    is_equality: bool

    def span(self, holds: bool) -> Span:
        if self.is_equality:
            return Span(0, 0) if holds else Span(holes=frozenset([0]))
        return Span(low=0) if holds else Span(high=-1)


def _offsets(size: Any, other: Any) -> Iterator[tuple[int, int]]:
    """The signs and numbers for which `size` is `sign * other + number`."""
    for sign in (1, -1):
        if isinstance(offset := size - other if sign > 0 else size + other, int):
            yield sign, offset


def _family(size: int | Dim) -> str:
    """The same text for all expressions that differ only by a sign and a number."""
    if isinstance(size, int):
        return ""
    operator, *operands = operation(size)
    rest: Any = size - operands[0] if operator == "+" else size
    return min(str(rest), str(-rest))


class _Spans(dict[str, tuple[tuple[Any, Span], ...]]):
    """Expressions with their spans, by family."""

    def add(self, size: int | Dim, span: Span) -> None:
        """It replaces those that are related to it, so its span has to include theirs."""
        family = _family(size)
        others = (x for x in self.get(family, ()) if not any(_offsets(size, x[0])))
        self[family] = *others, (size, span)

    def of(self, size: int | Dim) -> Span:
        span = Span.of(size)
        for known, known_span in self.get(_family(size), ()):
            for sign, offset in _offsets(size, known):
                span &= known_span.mapped(sign, offset)
        return span

    def entries(self) -> Iterator[tuple[Any, Span]]:
        return itertools.chain.from_iterable(self.values())


def _extreme(sign: int, a: Any, b: Any) -> Any:
    return (sym_max if sign > 0 else sym_min)(a, b)


def _rebuilt(size: Dim, value_of: Any, choose: Any = _extreme) -> Any:
    try:
        return substitute(size, value_of, choose)
    except ArithmeticError:  # torch fails on such sizes too
        return Dim(f"{size} undefined", min=0) - Dim("undefined", min=0)


def _any_value(name: str, low: int) -> Any:
    return Dim(name, min=0) if low >= 0 else Dim(name, min=0) - Dim(f"-{name}", min=0)


def span_within(size: Dim, values: dict[str, list[int]]) -> Span:
    """What the size can be if each symbol lies among its values, which are natural numbers in order."""
    return Span.of(_rebuilt(size, lambda name, *_: Dim(name, min=values[name][0], max=values[name][-1])))


def renamed(size: int | Dim, names: dict[str, str]) -> Any:
    """The size with other symbols, apart from any trace."""
    if isinstance(size, int):
        return size
    return _rebuilt(size, lambda name, low, *_: _any_value(names.get(name) or name, low))


class Facts:
    def __init__(self) -> None:
        self._spans = _Spans()
        self._symbols: dict[str, Span] = {}
        self._bounded_spans = _Spans()  # the same, rebuilt with the bounds of the symbols
        self._zeros: dict[str, bool] = {}  # what `equal` has found since the last assumption
        self.alternatives: tuple[Any, ...] = ()  # for each `or` that holds, lists of claims of which one does
        self.definitions: dict[str, Any] = {}  # the traced scalar of a symbol such as `int(0.3 * n)`

    def __bool__(self) -> bool:
        return bool(self._spans)

    def copy(self) -> Facts:
        other = Facts()
        other._spans, other._bounded_spans = _Spans(self._spans), _Spans(self._bounded_spans)
        other._symbols = self._symbols.copy()
        other.definitions, other.alternatives = self.definitions, self.alternatives
        return other

    def assume(self, claim: Claim, holds: bool) -> None:
        self._restrict(claim.difference, claim.span(holds))

    def _restrict(self, difference: Dim, span: Span) -> None:
        span &= self.span(difference)
        self._spans.add(difference, span)
        self._zeros.clear()
        new: Iterable[tuple[Any, Span]] = [(difference, span)]
        parts = list(operations(difference))
        if len(leaves := [part for part, operator, _ in parts if not operator]) == 1:
            for sign, offset in _offsets(leaves[0], difference):
                self._symbols[next(iter(symbols(leaves[0])))] = span.mapped(sign, offset)
                new, self._bounded_spans = self._spans.entries(), _Spans()
        for known, known_span in new:
            bounded = _rebuilt(known, self._bounded)
            self._bounded_spans.add(bounded, known_span & self._bounded_spans.of(bounded))
        for part, operator, operands in parts:
            numbers, sizes = [x for x in operands if type(x) is int], [x for x in operands if type(x) is Dim]
            if operator in ("min", "max") and len(numbers) == len(sizes) == 1:
                for sign, offset in _offsets(part, difference):
                    of_part = span.mapped(sign, offset)
                    bound = Span(high=of_part.high) if operator == "max" else Span(low=of_part.low)
                    # If `max(n, 0)` is not 0, it is `n`.
                    self._restrict(sizes[0], of_part if of_part.excludes(numbers[0]) else bound)

    def span(self, size: int | Dim) -> Span:
        if isinstance(size, int) or not self._spans:
            return Span.of(size)

        def choose(sign: int, a: Any, b: Any) -> Any:
            low, high, _ = self._bounded_spans.of(sign * (a - b))
            return a if low >= 0 else b if high <= 0 else _extreme(sign, a, b)

        # Again with the symbols' bounds, and with each min and max that the facts settle.
        return self._spans.of(size) & self._bounded_spans.of(_rebuilt(size, self._bounded, choose))

    def of_symbol(self, name: str) -> Span:
        return self._symbols.get(name, Span())

    def _bounded(self, name: str, declared_low: int, declared_high: int, is_fresh: bool) -> Any:
        low, high, _ = self.of_symbol(name)
        if low >= high:
            return int(low)
        if low < 0 and declared_low < 0:  # it may be any integer that the model computes
            return Dim(name, min=0) - Dim(f"-{name}", min=0)
        return Dim(name, min=int(max(low, 0)), max=None if high == math.inf else int(max(high, 0)))

    def decide(self, claim: Claim) -> bool | None:
        span = self.span(claim.difference)
        for answer in (True, False):
            contrary = span & claim.span(not answer)
            if contrary.low > contrary.high:
                return answer
        return None

    def equal(self, a: int | Dim, b: int | Dim) -> bool:
        difference = a - b
        if isinstance(difference, int):
            return not difference
        text = str(difference)
        if text not in self._zeros:
            is_zero = self.span(difference)[:2] == (0, 0)
            self._zeros[text] = is_zero or self._is_zero_by_remainders(difference)
        return self._zeros[text]

    def _is_zero_by_remainders(self, size: Dim) -> bool:
        """As `-n % 4` is if `n % 4` is: then `n` is `4 * k`."""
        if all(operator != "%" for _, operator, _ in operations(size)):
            return False
        remainders = {}
        for known, (low, high, _) in self._spans.entries():
            for part, operator, operands in operations(known) if low == high else ():
                if (
                    operator == "%"
                    and isinstance(operands[1], int)
                    and isinstance(offset := part - known, int)
                ):
                    remainders[str(operands[0])] = operands[1], int(low) + offset

        def symbol(name: str, low: int, high: int, is_fresh: bool) -> Any:
            divisor, remainder = remainders.get(name, (1, 0))
            return divisor * _any_value(name, low) + remainder

        return bool(remainders) and (_rebuilt(size, symbol) == 0) is True
