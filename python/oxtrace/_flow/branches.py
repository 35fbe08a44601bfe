"""A branch that only the model can decide: an If, a guard if a side raises, or one side for both."""

from __future__ import annotations

import dis
import itertools
from collections.abc import Callable, Sequence
from types import CodeType
from typing import Any

from oxtrace import _core, op
from oxtrace._cache import cached
from oxtrace._core import Dim, Tensor
from oxtrace._flow import predicates
from oxtrace._flow.equivalence import computes_both
from oxtrace._flow.facts import Facts, operations
from oxtrace._flow.holders import INSTALLED
from oxtrace._flow.merging import Merge, Merged
from oxtrace._flow.patterns import ANY
from oxtrace._flow.predicates import Predicate, as_bool_tensor, is_safe_anywhere, require
from oxtrace._flow.sides import Side, watched
from oxtrace._flow.source import handlers_around
from oxtrace._flow.state import Flow, Refusal
from oxtrace._ops.bodies import as_tuple
from oxtrace._ops.conditions import Condition

_MOST_BLENDED = 1 << 31
_MOST_PARTS = 200  # of a condition that becomes part of a size, since a chain of those doubles in length


@cached(most=1024)
def tried_offsets(code: CodeType) -> list[range]:
    """The offsets that have a handler, if the code is the user's own and has an `except`."""
    if code.co_filename.startswith(INSTALLED):
        return []
    bytecode: Any = dis.Bytecode(code)
    pairs = itertools.pairwise(step.opname for step in bytecode)
    has_except = any(b == "CHECK_EXC_MATCH" or (a, b) == ("PUSH_EXC_INFO", "POP_TOP") for a, b in pairs)
    return [range(entry.start, entry.end) for entry in bytecode.exception_entries] if has_except else []


def _may_be_caught(flow: Flow, error: Exception | None) -> bool:
    """Whether the user's code has an `except` for this error, or for any, around the present statement."""
    for frame in flow.frames():
        code = frame.f_code
        if code.co_exceptiontable and any(frame.f_lasti in span for span in tried_offsets(code)):
            for kinds in handlers_around(code.co_filename, frame.f_lineno, frame.f_globals):
                try:
                    if (
                        kinds is None
                        or error is None
                        or isinstance(error, eval(kinds, frame.f_globals, frame.f_locals))
                    ):
                        return True
                except Exception:  # it is no plain name
                    return True
    return False


def propagate(flow: Flow, error: Exception) -> None:
    """Raises an error of one side. Python would not raise it on the other, so the code may not catch it."""
    flow.failure = error
    raise error


def _check_failure(flow: Flow, site: Any, error: Exception) -> None:
    if flow.failure is error or not flow.dialect.is_failure(error):
        propagate(flow, error)
    if _may_be_caught(flow, error):
        message = f"{site.place}: the code catches the {type(error).__name__} of one side of `{site.text}`"
        raise Refusal(
            f"{message}, which a model cannot do; test the condition with `if` instead", site
        ) from error


def _cases(facts: Facts, condition: Predicate, holds: bool) -> list[Facts]:
    found = []
    for case in predicates.cases(condition, holds):
        if not predicates.is_impossible(facts, case):
            found.append(facts.copy())
            for claim, answer in case:
                found[-1].assume(claim, answer)
    return found


def _without_if(flow: Flow, condition: Predicate, kind: type, values: Sequence[Any], cases: Any) -> Any:
    """A number that follows from the condition and the sizes alone, or else None."""
    dialect = flow.dialect
    if kind not in (bool, int) or any(x is ANY or dialect.kind(x) is not kind for x in values):
        return None
    a, b = map(dialect.lowered, values)
    if not (is_safe_anywhere(a) and is_safe_anywhere(b)):
        return None
    if kind is bool:
        return predicates.selection(condition, a, b)
    if not any(isinstance(x, Dim) for x in (a, b)):
        return None
    size = _either_size(a, b, cases)
    return _blended(condition, a, b, cases) if size is None else size


def _blended(condition: Predicate, a: Any, b: Any, cases: Any) -> Any:
    """`a if condition else b` as arithmetic, if each has one value on its side, as paddings often do."""
    if isinstance(condition, Condition) and predicates.connective(condition) == "~":
        return _blended(condition._left, b, a, cases[::-1])
    found = isinstance(condition, Condition) and predicates.claim_of(condition)
    if not found or not is_safe_anywhere(condition) or any(len(side) != 1 for side in cases):
        return None
    spans = [facts.span(x) for x, (facts,) in zip((a, b), cases, strict=True)]
    if not all(-_MOST_BLENDED < low == high < _MOST_BLENDED for low, high, _ in spans):
        return None
    (difference, is_equality), answer = found
    if sum(1 for _ in operations(difference)) > _MOST_PARTS:
        return None
    miss = _core.sym_min(_core.sym_max(-difference, difference if is_equality else 0), 1)  # 0 if it holds
    if_held, if_missed = (int(span.low) for span in spans[:: 1 if answer else -1])
    return if_held + miss * (if_missed - if_held)


def _either_size(a: Any, b: Any, cases: Any) -> Any:
    """One expression that is `a` on the first side and `b` on the second, as `min(n, 4)` may be; or None."""
    for candidate in a, b, _core.sym_min(a, b), _core.sym_max(a, b):
        if all(facts.equal(candidate, x) for x, side in zip((a, b), cases, strict=True) for facts in side):
            return candidate
    return None


def _declare_sizes(flow: Flow, merged: Merged, tensor: Tensor, cases: Any) -> None:
    """An If's own rule keeps only the sizes that are written alike on both sides."""
    dialect = flow.dialect
    if all(n is not None for n in merged.leaf.shape) or any(
        dialect.kind(x) is not Tensor for x in merged.values
    ):
        return
    pairs = zip(*(dialect.lowered(x).shape for x in merged.values), strict=True)
    shape = [
        _either_size(a, b, cases) if is_safe_anywhere(a) and is_safe_anywhere(b) else None for a, b in pairs
    ]
    _core.annotate(tensor, merged.leaf.dtype, shape)


def _merged(flow: Flow, merge: Merge, condition: Predicate, sides: list[Side]) -> list[Any]:
    dialect = flow.dialect
    cases = [_cases(dialect.facts, condition, side.holds) for side in sides]
    firsts: dict[Any, int] = {}  # leaves that are one object on both sides stay one
    places = [firsts.setdefault(tuple(map(id, x.values)), i) for i, x in enumerate(merge.merged)]
    values = {}
    for i in firsts.values():
        leaf, each, _ = merge.merged[i]
        if (number := _without_if(flow, condition, leaf.kind, each, cases)) is not None:
            values[i] = dialect.lifted(leaf.kind, number, each)
    indices = [i for i in firsts.values() if i not in values]
    outputs: list[list[Tensor]] = []
    owners: dict[int, list[Any]] = {i: [] for i in indices}
    for side in sides:
        with side.resumed():
            outputs.append(merge.outputs(indices, side))
            for i in indices:
                owners[i] += merge.owners(i, side)
    has_guards = any(side.has_guards for side in sides)
    may_share = not has_guards and not any(x is ANY for i in indices for x in merge.merged[i].values)
    for index, side in enumerate(sides) if may_share else ():
        if computes_both(flow.graph, outputs[index], outputs[1 - index], cases[1 - index]):
            side.dissolve() if outputs[index] else None
            tensors: Sequence[Tensor] = outputs[index]
            break
    else:
        otherwise, then = (
            side.close(each or [0]) for side, each in zip(sides[::-1], outputs[::-1], strict=True)
        )
        results = op.If(as_bool_tensor(condition), then_branch=then, else_branch=otherwise)
        tensors = as_tuple(results)[: len(outputs[0])]
        for i, tensor in zip(indices, tensors, strict=False):
            _declare_sizes(flow, merge.merged[i], tensor, cases)
    values |= merge.received(indices, tensors, owners)
    return [values[i] for i in places]


def fork(
    flow: Flow,
    site: Any,
    test: Any,
    functions: Sequence[Callable[[], Any]],
    blocks: Sequence[Any],
    is_first_round: bool = False,
    may_spoil: bool = False,
) -> Any:
    """Traces both functions, then and else, and merges their results and all that they change.

    `blocks` are the user's code within them.
    """
    dialect = flow.dialect
    condition = dialect.lowered(test)
    record = dialect.begin(site, test, False)
    sides = [Side(flow, True), Side(flow, False)]
    is_certain = site.only_raises.count(True) == 1 and not _may_be_caught(flow, None)
    failing = [side for side in sides if is_certain and site.only_raises[side.holds]]
    with watched(flow, [*blocks, *functions]) as snapshot:
        for side, function in zip(sides, functions, strict=True):
            if side not in failing:
                side.trace(site, snapshot, condition, function, record)
                if side.error is not None:
                    side.abandon()
                    _check_failure(flow, site, side.error)
                    failing.append(side)
    if failing[1:]:
        raise failing[0].error or failing[1].error  # type: ignore[misc]
    if failing:
        side = sides[failing[0].holds]
        need = site.text if side.holds else f"not ({site.text})"
        require(
            flow,
            condition if side.holds else predicates.negation(condition),
            f"{need}, at {site.short_place}",
        )
        side.dissolve()
        side.repeat_changes()
        dialect.facts = side.facts
        dialect.end(record, None)
        return side.result
    merge = Merge(flow, site, snapshot, blocks)
    merge.may_spoil = may_spoil
    merge.include(sides, is_first_round)
    merge.flatten(sides)
    merge.values = _merged(flow, merge, condition, sides)
    merge.note_origins(merge.values, condition, is_first_round)
    dialect.end(record, merge)
    return merge.assign(merge.values)
