"""The paths on which torch fails, as guards that make the model fail there too."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

from oxtrace import _core
from oxtrace._errors import TraceError
from oxtrace._flow.facts import is_made_up
from oxtrace.torch.proxies.path import Answer, Path, Place, Question

Failure = tuple[Answer, ...]  # the code fails if it gives all these answers


def is_computed(question: Question) -> bool:
    """Whether it is about something that each pass computes for itself."""
    return question.claim is None or is_made_up(question.claim.difference)


def _key(answer: Answer) -> Any:
    question, holds = answer
    return question.place if is_computed(question) else str(question.claim), holds


def _contradicts(path: Path, answer: Answer) -> bool:
    question, holds = answer
    if question.claim is not None and not is_computed(question):
        return path.facts.decide(question.claim) is (not holds)
    return any(asked.place == question.place and given is not holds for asked, given in path.answers)


def simplified(failures: Sequence[Failure], working: Sequence[Path]) -> list[Failure]:
    """Leaves out each answer that is not needed to tell a failure from the paths that work."""
    excludes: dict[Any, int] = {}  # for each answer, a bit for each working path that it rules out
    everything = (1 << len(working)) - 1
    found: dict[frozenset[Any], Failure] = {}
    for failure in failures:
        kept = {_key(answer): answer for answer in failure}
        if any(keys <= kept.keys() for keys in found):
            continue
        for key in kept.keys() - excludes.keys():
            excludes[key] = sum(_contradicts(path, kept[key]) << i for i, path in enumerate(working))
        for key in list(kept):
            if functools.reduce(operator.or_, (excludes[x] for x in kept if x != key), 0) == everything:
                del kept[key]
        found[frozenset(kept)] = tuple(kept.values())
    return list(found.values())


def computed_places(failures: Sequence[Failure]) -> set[Place]:
    return {question.place for failure in failures for question, _ in failure if is_computed(question)}


def guard_against(failure: Failure, path: Path) -> None:
    """`path` is that of the pass whose nodes are in the graph."""
    own = {question.place: question for question, _ in path.answers}
    answers = [(own.get(q.place, q) if is_computed(q) else q, holds) for q, holds in failure]
    last = answers[-1][0]
    needs = " or ".join(question.stated(not holds) for question, holds in answers)
    try:
        conditions = [question.condition(not holds) for question, holds in answers]
        if conditions[1:]:
            conditions = [_core.as_tensor(condition, None) for condition in conditions]
        _core.guard(functools.reduce(operator.or_, conditions), last.need(needs))
    except TraceError as error:
        raise last.error(f"one side fails, which the model cannot check there ({error})") from None
