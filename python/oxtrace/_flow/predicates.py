"""Conditions that only the running model can decide: combining them, and what each says about sizes."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np

from oxtrace import _core
from oxtrace._core import Dim, Tensor
from oxtrace._flow.facts import Claim, Facts, operations
from oxtrace._ops.conditions import Condition

_MOST_CASES = 8
_MOST_ALTERNATIVES = 3

Predicate: TypeAlias = Condition | bool
Case: TypeAlias = list[tuple[Claim, bool]]  # claims that hold together, each with its answer


class TensorCondition(Condition):
    """That a bool scalar is true."""

    __slots__ = ()

    def __init__(self, tensor: Tensor) -> None:
        super().__init__(tensor, "!=", 0)

    def __oxtrace_tensor__(self) -> Tensor:
        tensor: Tensor = self._left
        return tensor


def connective(condition: Condition) -> str | None:
    """ "&", "|" or "~" for a condition that is made of others."""
    left, sign, right = condition._left, condition._sign, condition._right
    if isinstance(left, Condition) and sign == "^" and right is True:
        return "~"
    are_both = all(isinstance(x, Condition | bool) for x in (left, right))
    return sign if sign in ("&", "|") and are_both else None


def negation(a: Predicate) -> Predicate:
    return not a if isinstance(a, bool) else a._left if connective(a) == "~" else ~a


def conjunction(a: Predicate, b: Predicate) -> Predicate:
    return False if a is False or b is False else b if a is True or a is b else a if b is True else a & b


def disjunction(a: Predicate, b: Predicate) -> Predicate:
    return True if a is True or b is True else b if a is False or a is b else a if b is False else a | b


def selection(condition: Predicate, a: Predicate, b: Predicate) -> Predicate:
    """`a if condition else b`."""
    a, b = True if a is condition else a, False if b is condition else b
    if a is True:
        return disjunction(condition, b)
    if b is True:
        return disjunction(negation(condition), a)
    return disjunction(conjunction(condition, a), conjunction(negation(condition), b))


def claim_of(condition: Condition) -> tuple[Claim, bool] | None:
    """A comparison of sizes as a claim, and the claim's answer where the comparison is true."""
    a, sign, b = condition._left, condition._sign, condition._right
    if not (isinstance(a, Dim) and isinstance(b, Dim | int | np.integer)) or sign in "&|^":
        return None
    difference = (b - a if sign[0] == "<" else a - b) - (sign in ("<", ">"))
    return (Claim(difference, sign in ("==", "!=")), sign != "!=") if isinstance(difference, Dim) else None


def comparisons(predicate: Predicate) -> Iterator[Condition]:
    if isinstance(predicate, Condition):
        if connective(predicate):
            yield from comparisons(predicate._left)
            yield from comparisons(predicate._right)
        else:
            yield predicate


def cases(predicate: Predicate, holds: bool) -> list[Case]:
    """If it has this answer, one of these is so."""
    if not isinstance(predicate, Condition):
        return [[]] if predicate is holds else []
    sign = connective(predicate)
    if sign is None:
        found = claim_of(predicate)
        return [[(found[0], found[1] is holds)] if found else []]
    if sign == "~":
        return cases(predicate._left, not holds)
    left, right = cases(predicate._left, holds), cases(predicate._right, holds)
    both = [a + b for a, b in itertools.product(left, right)] if (sign == "&") is holds else left + right
    return both if len(both) <= _MOST_CASES else [[]]


def assume(facts: Facts, predicate: Predicate, holds: bool) -> None:
    possible = [case for case in cases(predicate, holds) if not is_impossible(facts, case)]
    for claim, answer in possible[0] if len(possible) == 1 else ():
        facts.assume(claim, answer)
    if possible[1:] and all(possible):
        facts.alternatives = (*facts.alternatives[1 - _MOST_ALTERNATIVES :], possible)


def is_impossible(facts: Facts, case: Case) -> bool:
    facts = facts.copy() if case[1:] else facts
    for claim, answer in case:
        if facts.decide(claim) is (not answer):
            return True
        if case[1:]:
            facts.assume(claim, answer)
    return False


def _is_ruled_out(facts: Facts, case: Case) -> bool:
    return is_impossible(facts, case) or any(
        case and all(is_impossible(facts, [*other, *case]) for other in others)
        for others in facts.alternatives
    )


def decided(facts: Facts, predicate: Predicate) -> bool | None:
    if not isinstance(predicate, Condition):
        return predicate
    for answer in (True, False) if facts or facts.alternatives or connective(predicate) else ():
        if all(_is_ruled_out(facts, case) for case in cases(predicate, not answer)):
            return answer
    return None


def require(flow: Any, condition: Predicate, need: str) -> None:
    """A guard, on which the rest of this body may rely."""
    if (known := decided(flow.dialect.facts, condition)) is not True:
        if known is False or flow.graph.guards:
            _core.guard(False if known is False else as_bool_tensor(condition), need)
        assume(flow.dialect.facts, condition, True)
        flow.dialect.note_guard(condition)


def is_safe_anywhere(value: Any) -> bool:
    """Whether a size or a condition can be computed here, also where the code itself would not compute it."""
    if isinstance(value, Condition):
        return all(is_safe_anywhere(x) for part in comparisons(value) for x in (part._left, part._right))
    if any(
        operator in ("//", "%") and isinstance(operands[1], Dim)
        for _, operator, operands in operations(value)
    ):
        return False  # the divisor may be 0
    return not isinstance(value, Dim | Tensor) or _core.is_in_view(value)


def as_bool_tensor(predicate: Predicate) -> Tensor:
    if isinstance(predicate, bool) or (sign := connective(predicate)) is None:
        return _core.as_tensor(predicate, None)
    left = as_bool_tensor(predicate._left)
    if sign == "~":
        return ~left
    right = as_bool_tensor(predicate._right)
    return left & right if sign == "&" else left | right
