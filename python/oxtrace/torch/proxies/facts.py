"""What one pass through the user's code assumes about sizes, and what follows from that."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from oxtrace._cache import cached
from oxtrace._core import Dim, sym_max, sym_min

_SYMBOL = re.compile(
    r"""'(?:[^'\\]|\\.)*'|(?<!\w)(?!min\(|max\()[A-Za-z_\x80-\U0010ffff][\w\x80-\U0010ffff]*"""
)
_MADE_UP = "unk_"


@cached(most=1024)
def _parse(text: str) -> tuple[tuple[str, ...], Any]:
    names = tuple(dict.fromkeys(_SYMBOL.findall(text)))
    # With the users' names replaced, only numbers, arithmetic, min and max are left to evaluate.
    return names, compile(_SYMBOL.sub(lambda found: f"s[{names.index(found[0])}]", text), "<size>", "eval")


def symbols(size: Dim) -> tuple[str, ...]:
    return _parse(str(2 * size))[0]  # a symbol is quoted only inside a larger expression


def is_made_up(size: Dim) -> bool:
    """Whether it has a symbol that the tracer made up, as for a size that depends on data."""
    return any(name.startswith(_MADE_UP) for name in symbols(size))


def substitute(size: Dim, value_of: Callable[[str], Any], least: Any = sym_min, most: Any = sym_max) -> Any:
    names, code = _parse(str(2 * size))
    extremes = {"min": lambda *x: functools.reduce(least, x), "max": lambda *x: functools.reduce(most, x)}
    try:
        return eval(code, {"s": [value_of(name) for name in names], **extremes}) // 2
    except ZeroDivisionError:  # torch fails on such sizes too
        return Dim(f"{size} undefined", min=0) - Dim("undefined", min=0)


def sample(size: int | Dim, value: int) -> int:
    """Its value when every symbol has that one."""
    result = size if isinstance(size, int) else substitute(size, lambda _: value)
    return result if isinstance(result, int) else value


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
        if isinstance(offset := size - sign * other, int):
            yield sign, offset


def _related(size: int | Dim, spans: list[tuple[Any, Span]]) -> Span:
    """What follows from the spans of expressions that differ from this one only by a sign and a number."""
    span = Span.of(size)
    for known, known_span in spans:
        for sign, offset in _offsets(size, known):
            span &= known_span.mapped(sign, offset)
    return span


class Facts:
    def __init__(self) -> None:
        self._spans: list[tuple[Dim, Span]] = []
        self._symbols: dict[str, Span] = {}
        self._zeros: dict[str, bool] = {}  # what `equal` has found since the last assumption

    def __bool__(self) -> bool:
        return bool(self._spans)

    def copy(self) -> Facts:
        other = Facts()
        other._spans, other._symbols = self._spans.copy(), self._symbols.copy()
        return other

    def assume(self, claim: Claim, holds: bool) -> None:
        difference = claim.difference
        span = self.span(difference) & claim.span(holds)
        # The new span includes what was known of the expressions that it is related to.
        self._spans = [known for known in self._spans if not any(_offsets(difference, known[0]))]
        self._spans.append((difference, span))
        self._zeros.clear()
        names = symbols(difference)
        if len(names) == 1:
            symbol = Dim("s")
            for sign, offset in _offsets(symbol, substitute(difference, lambda _: symbol)):
                self._symbols[names[0]] = span.mapped(sign, offset)

    def span(self, size: int | Dim) -> Span:
        if isinstance(size, int) or not self._spans:
            return Span.of(size)
        span = _related(size, self._spans)
        if self._symbols.keys().isdisjoint(symbols(size)) and "(" not in str(size):
            return span
        # Again with the symbols' bounds, and with each min and max that the facts settle.
        bounded = [(substitute(known, self._bounded), known_span) for known, known_span in self._spans]

        def extreme(sign: int, undecided: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
            def pick(a: Any, b: Any) -> Any:
                low, high, _ = _related(sign * (a - b), bounded)
                return a if low >= 0 else b if high <= 0 else undecided(a, b)

            return pick

        return span & _related(
            substitute(size, self._bounded, extreme(-1, sym_min), extreme(1, sym_max)), bounded
        )

    def _bounded(self, name: str) -> Any:
        low, high, _ = self._symbols.get(name, Span())
        if low >= high:
            return int(low)
        if low < 0 and name.startswith(_MADE_UP):  # it may be any integer that the model computes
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
            self._zeros[text] = self.span(difference)[:2] == (0, 0)
        return self._zeros[text]
