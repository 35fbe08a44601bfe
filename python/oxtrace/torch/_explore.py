"""Follows both sides of each branch on something that is not known until the model runs.

No size is ever assumed. A side that raises is one that torch refuses too. If one pass computes the right
results for all the others, it is the model. Otherwise the model gets an If on the size; a branch on data
raises.
"""

from __future__ import annotations

import dis
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import oxtrace
from oxtrace import _core
from oxtrace._core import Dim, Tensor
from oxtrace._errors import ShapeError, TraceError
from oxtrace.torch import _private
from oxtrace.torch._facts import Claim
from oxtrace.torch._node import holds
from oxtrace.torch._objects import Snapshot
from oxtrace.torch._path import OURS, Path, Place, Question
from oxtrace.torch._run import Run
from oxtrace.torch._same import Comparison

_MOST_PASSES = 256
_DEEPEST_IF = 3

Given = tuple[tuple[Claim, bool], ...]


class _NeedsBranch(BaseException):
    pass


class _OneSided(BaseException):
    """torch refuses all sizes on one side of the branch."""


class Outcome(NamedTuple):
    run: Run
    snapshot: Snapshot  # of the result and the arguments
    traced: list[Any]  # its leaves as torch code sees them
    leaves: list[Any]  # and as oxtrace code does
    written_inputs: list[tuple[Tensor, Tensor]]  # with their values at the end

    def covers(self, other: Outcome) -> bool:
        if self is other:
            return True
        order = self.snapshot.order, other.snapshot.order
        return self.snapshot.outline == other.snapshot.outline and Comparison(self.run, other.run).agrees(
            *(
                [x for x in side.traced if id(x) not in ids]
                for side, ids in zip((self, other), order, strict=True)
            )
        )


def _is_refusal(error: Exception, run: Run) -> bool:
    """Whether torch would raise too on this path, and not only when it is traced."""
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    if last is None or not (run.path.answers or run.path.facts):
        return False
    code = last.tb_frame.f_code
    if code.co_filename.startswith((OURS, _private.OP_CALLS)) or isinstance(error, TraceError):
        if type(error) in (RuntimeError, IndexError):  # a check in torch's C++
            return not run.path.calls_since_answer or run.has_empty_input()
        # Sizes that cannot agree, after the code has taken an empty input for a missing one.
        return isinstance(error, ShapeError) and run.has_empty_input()
    is_deliberate = dis.opname[code.co_code[last.tb_lasti]] == "RAISE_VARARGS"
    is_beside_it = any(code is question.place[0] for question, _ in run.path.answers[-1:])
    return is_deliberate and (is_beside_it or not run.path.calls_since_answer)


class Explorer:
    def __init__(self, start: Callable[[Path], Run], finish: Callable[[Run], Outcome]) -> None:
        self._start, self._finish = start, finish
        self._passes = 0
        self._has_traced = False

    def _attempt(self, given: Given, script: Mapping[Place, bool]) -> tuple[Path, Outcome | Exception]:
        self._passes += 1
        path = Path(given, script)
        run = self._start(path)
        try:
            outcome = self._finish(run)
        except Exception as error:
            if isinstance(error, TypeError) and "not Truth" in str(error) and path.last_question:
                path.decide(path.last_question)
            answers = {question.place: answer for question, answer in path.answers}
            if isinstance(error, TypeError) and answers.keys() - script.keys():
                return self._attempt(given, answers)  # now each comparison is a plain bool
            if _is_refusal(error, run):
                return path, error
            if not self._has_traced or not path.answers:
                raise
            question = next((q for q, _ in reversed(path.answers) if q.place in script), path.answers[-1][0])
            raise question.error(f"one side cannot be traced ({error})") from error
        self._has_traced = True
        return path, outcome

    def _outcomes(self, given: Given) -> list[Outcome]:
        outcomes: list[Outcome] = []
        refusals: list[Exception] = []
        pending: list[tuple[dict[Place, bool], Question | None, Outcome | Exception | None]] = [
            ({}, None, None)
        ]
        while pending:
            script, turn, other_side = pending.pop()
            if turn and self._passes > _MOST_PASSES:
                raise turn.error("there are too many such branches to follow them all")
            path, outcome = self._attempt(given, script)
            if turn and not script.keys() <= {question.place for question, _ in path.answers}:
                raise turn.error("takes another course each time that it is called")
            if isinstance(outcome, Exception):
                refusals.append(outcome)
            else:
                outcomes.append(outcome)
                if (
                    turn
                    and not turn.claim
                    and isinstance(other_side, Outcome)
                    and not other_side.covers(outcome)
                ):
                    raise turn.error("its sides compute different things")
            for question, answer in path.answers:
                if question.place not in script:
                    pending.append(({**script, question.place: not answer}, question, outcome))
                    script = {**script, question.place: answer}
        if not outcomes:
            raise _OneSided(given[-1][1]) if given else refusals[0]
        return outcomes

    def _one_for_all(self, given: Given) -> Outcome | Exception:
        try:
            outcomes = self._outcomes(given)
        except Exception as error:
            return error
        for candidate in outcomes:
            if all(map(candidate.covers, outcomes)):
                return candidate
        question = _deciding_question(outcomes)
        if question.claim is None or len(given) == _DEEPEST_IF or any(x.written_inputs for x in outcomes):
            return question.error("its sides compute different things")
        raise _NeedsBranch(question)

    def outcome(self, given: Given = ()) -> Outcome:
        # Only this signal takes the passes' nodes back. A branch would share them, and they would always run.
        try:
            outcome = _core.atomically(self._one_for_all, given)
        except _NeedsBranch as signal:
            question = signal.args[0]
        else:
            if isinstance(outcome, Exception):
                raise outcome
            return outcome  # type: ignore[no-any-return]
        return self._branch(question, question.claim, given)

    def _only_side(self, given: Given, question: Question) -> Outcome:
        try:
            return self.outcome(given)
        except _OneSided:
            raise question.error("both sides raise") from None

    def _branch(self, question: Question, claim: Claim, given: Given) -> Outcome:
        try:
            condition = holds(*claim)
        except TraceError:  # the size depends on data, and is computed within the call
            raise question._replace(claim=None).error("its sides compute different things") from None
        sides: list[Outcome] = []

        def side(answer: bool) -> list[Tensor]:
            sides.append(self.outcome((*given, (claim, answer))))
            if not _can_merge(sides[0], sides[-1]):
                raise question.error("its sides return different kinds of things")
            return [leaf for leaf in sides[-1].leaves if isinstance(leaf, Tensor)]

        try:
            merged = iter(oxtrace.cond(condition, lambda: side(True), lambda: side(False)))
        except _OneSided as signal:
            return self._only_side((*given, (claim, not signal.args[0])), question)
        pairs = [
            (a, b, next(merged) if isinstance(a, Tensor) else a)
            for a, b in zip(sides[0].leaves, sides[1].leaves, strict=True)
        ]
        return sides[0]._replace(leaves=[a if a is b else either for a, b, either in pairs])


def _deciding_question(outcomes: list[Outcome]) -> Question:
    """Of the pass that the first does not cover and that is most like it, the last answer that differs."""
    first = {question.place: answer for question, answer in outcomes[0].run.path.answers}
    turns = [
        [question for question, answer in other.run.path.answers if first.get(question.place) is (not answer)]
        for other in outcomes
        if not outcomes[0].covers(other)
    ]
    return min(turns, key=len)[-1]


def _can_merge(a: Outcome, b: Outcome) -> bool:
    def fits(x: Any, y: Any) -> bool:
        if isinstance(x, Tensor) and isinstance(y, Tensor):
            return x.dtype == y.dtype and x.ndim == y.ndim
        if isinstance(x, int | float | str | Dim):
            return (x == y) is True
        return x is y or (id(x) in a.snapshot.order and type(x) is type(y))

    return a.snapshot.outline == b.snapshot.outline and all(map(fits, a.leaves, b.leaves))
