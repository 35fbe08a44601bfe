"""Witness sizes: concrete numbers for which the user's code takes the path of a symbolic pass."""

from __future__ import annotations

import itertools
import math
import operator
import random
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from oxtrace import _core
from oxtrace._core import Dim
from oxtrace._flow.facts import Facts, Span, numbers_in, span_within, symbols
from oxtrace.torch.proxies.path import Answer, Question
from oxtrace.torch.proxies.sym_node import Formula, python_function
from oxtrace.torch.proxies.traced import Call, Traced

_MOST_STEPS = 20
_MOST_TRIES = 1500


class Witness:
    """A number for each symbol and each `.item()`. One that nothing constrains is `scale` or a bit more."""

    def __init__(self, scale: int, facts: Facts, first: Iterable[int] | None = None) -> None:
        self._facts = facts
        # They differ, so that no mix-up of two goes unnoticed. But `first` may give others, and then `scale`.
        self._fresh = (
            itertools.count(scale, 2) if first is None else itertools.chain(first, itertools.repeat(scale))
        )
        self._values: dict[Any, Any] = {}
        self._bounds: dict[Any, tuple[float, float]] = {}
        self._read: dict[Any, None] = {}
        self._numbers: dict[Any, None] = {}  # the constants in the questions

    def _variable(self, key: Any, kind: type, low: float, high: float) -> Any:
        if key not in self._values:
            self._bounds[key] = low, high
            self._values[key] = kind(min(max(next(self._fresh), low), high))
        self._read[key] = None
        return self._values[key]

    def define(self, variable: Any, value: Any) -> None:
        """Sets a symbol, or a traced scalar, that an If or a Loop gives."""
        self._values[str(variable) if type(variable) is Dim else id(variable)] = value

    def _symbol(self, name: str, low: int, high: int, is_fresh: bool) -> Any:
        if name in self._facts.definitions:
            return self.number(self._facts.definitions[name])
        if name in self._values:
            self._read[name] = None
            return self._values[name]
        return self._variable(name, int, *(self._facts.of_symbol(name) & Span(low, high))[:2])

    def number(self, value: Any) -> Any:
        """The Python number for a Dim, or for the value of any symbolic number."""
        kind = type(value)
        if kind is Dim:
            return _core.substitute(value, self._symbol)
        if kind is Question:
            if value.claim is None:
                return bool(self.number(value.tensor))
            difference = self.number(value.claim.difference)
            return difference == 0 if value.claim.is_equality else difference >= 0
        if kind is Formula:
            parts = [self.number(part) for part in value.parts]
            return all(parts) if value.kind == "all" else any(parts) == (value.kind == "any")
        if kind is not Traced:
            return value
        call = value.source
        if type(call) is Call and (found := python_function(call.function, call.args)):
            function, operands = found
            self._numbers.update(dict.fromkeys(x for x in operands if type(x) in (int, float)))
            return function(*map(self.number, operands))
        if value.dtype == torch.bool:
            return self._variable(id(value), bool, 0, 1)
        return self._variable(id(value), float if value.dtype.is_floating_point else int, -math.inf, math.inf)

    def _gives(self, answer: Answer) -> bool:
        try:
            return self.number(answer[0]) is answer[1]
        except (ArithmeticError, TypeError):  # a division by zero, a complex power
            return False

    def _turning_points(self, key: Any, answer: Answer) -> Iterator[Any]:
        """Values of one variable at which a comparison of sizes turns, found by bisection."""
        claim, start = answer[0].claim, self._values[key]

        def sign(value: int) -> int:
            self._values[key] = value
            difference = self.number(claim.difference) if claim else 0
            return (difference > 0) - (difference < 0)

        try:
            for near, far in (start, 0), (start, 1 << 31):
                first = sign(near)
                if sign(far) != first:
                    while abs(far - near) > 1:
                        middle = (near + far) // 2
                        near, far = (middle, far) if sign(middle) == first else (near, middle)
                    yield from (far + (far - near) * step for step in (3, 0, 1))
        except ArithmeticError:
            return
        finally:
            self._values[key] = start

    def _candidates(self, key: Any, answer: Answer) -> list[Any]:
        value, (low, high), claim = self._values[key], self._bounds[key], answer[0].claim
        numbers = numbers_in(claim.difference) if claim else [*self._numbers]
        numbers = [x for x in numbers if math.isfinite(x)]
        found = [*self._turning_points(key, answer)] if claim else []
        for number in filter(None, numbers):  # the next multiple, for a remainder of 0
            found += [value + -value % number + step for step in (0, 1, *numbers)]
        others = [self._values[other] for other in self._read if other != key]
        found += [x * y for x in (value, *numbers) for y in others]
        found += [sign * x + step for x in (*numbers, *others) for step in (0, 1, -1) for sign in (1, -1)]
        found += [(x + y) / 2 for x, y in itertools.pairwise(sorted([0, *numbers]))]
        found += [*range(value + 1, value + 17)] if type(value) is int else []
        found += [*range(16, -2, -1), 1 << 20, -(1 << 20)]
        return [x for x in dict.fromkeys(map(type(value), found)) if low <= x <= high and x != value]

    def satisfy(self, answers: list[Answer]) -> bool:
        """Looks for numbers with which the code gives these answers. False if none are found."""
        variables = []
        for answer in answers:
            self._read = {}
            self._gives(answer)
            variables.append(self._read)
        return self._descend(answers, variables) or self._try_small(answers, variables)

    def _may_give(self, answer: Answer, ranges: dict[Any, list[Any]]) -> bool:
        """False if the bounds alone show that no values from these ranges give the answer."""
        claim = answer[0].claim
        if claim is None or not symbols(claim.difference).keys() <= ranges.keys():
            return True
        span = span_within(claim.difference, ranges) & claim.span(answer[1])
        return span.low <= span.high

    def _try_small(self, answers: list[Answer], variables: list[dict[Any, None]]) -> bool:
        """For what no single variable can bring about, such as `h * w == 4`: small values for several."""
        wrong = [read for answer, read in zip(answers, variables, strict=True) if not self._gives(answer)]
        involved = {key: None for read in wrong for key in read}
        keys = list(involved | {key: None for read in variables if read.keys() & involved for key in read})
        count = max(2, int(_MOST_TRIES ** (1 / max(len(keys), 2))))
        ranges = [
            [type(self._values[key])(x) for x in range(first, first + count) if x <= self._bounds[key][1]]
            for key in keys
            for first in [int(max(self._bounds[key][0], 0))]
        ]
        claims = [question.claim for question, _ in answers if question.claim]
        roots = {
            round(x ** (1 / n)) for claim in claims for x in numbers_in(claim.difference) for n in (1, 2, 3)
        }
        alike = [
            [x] * len(keys)
            for x in roots
            if all(self._bounds[key][0] <= x <= self._bounds[key][1] for key in keys)
        ]
        within = dict(zip(keys, ranges, strict=True))
        tries = _MOST_TRIES if all(ranges) and all(self._may_give(x, within) for x in answers) else 0
        for values in itertools.chain(itertools.islice(itertools.product(*ranges), tries), alike):
            self._values.update(zip(keys, values, strict=True))
            if all(map(self._gives, reversed(answers))):
                return True
        return not keys and not wrong

    def _descend(self, answers: list[Answer], variables: list[dict[Any, None]]) -> bool:
        """A local search for numbers that give all the answers, which changes one variable at a time."""
        chance = random.Random(0)
        for step in range(_MOST_STEPS + len(answers)):
            wrong = [index for index, answer in enumerate(answers) if not self._gives(answer)]
            if not wrong:
                return True
            index = wrong[0] if step < len(answers) else chance.choice(wrong)
            moves = []
            for key in variables[index]:
                self._read = dict(variables[index])
                affected = [x for x, read in zip(answers, variables, strict=True) if key in read]
                moves += self._moves(key, answers[index], affected)
            if not moves and step >= len(answers):
                return False
            if not moves:  # a product, say: one factor after the other
                key = chance.choice(list(variables[index]) or [None])
                if type(self._values.get(key)) is int:
                    self._values[key] = int(min(max(1, self._bounds[key][0]), self._bounds[key][1]))
                continue
            best = min(moves, key=operator.itemgetter(0))
            _, key, self._values[key] = best if step < len(answers) or step % 3 else chance.choice(moves)
        return False

    def _moves(self, key: Any, wrong: Answer, affected: list[Answer]) -> list[tuple[Any, Any, Any]]:
        """Values of one variable that fix the wrong answer, as (change in wrong answers, variable, value)."""
        start, moves = self._values[key], []
        before = sum(not self._gives(answer) for answer in affected)
        for value in self._candidates(key, wrong):
            self._values[key] = value
            is_fixed = self._gives(wrong)
            moves += [(sum(not self._gives(x) for x in affected) - before, key, value)] if is_fixed else []
            if is_fixed and moves[-1][0] == -before:
                break
        self._values[key] = start
        return moves
