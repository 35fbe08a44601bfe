"""Follows both sides of a branch through the whole call, unless it is a statement that `_flow` merges.

No size is ever assumed. A side on which plain torch fails becomes a guard. If one pass computes the right
results for all the others, it is the model, and no function is rewritten. Once the sides differ, or the
passes are many, the session has the functions rewritten instead. That leaves the branches inside torch or in
code without source, and those whose sides cannot be merged: on a size, they get an If around the whole call.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import oxtrace
from oxtrace import _core
from oxtrace._core import Dim, Tensor
from oxtrace._errors import ShapeError, TraceError
from oxtrace._flow.facts import is_made_up
from oxtrace.torch.branches import failure_guards
from oxtrace.torch.branches.failure_guards import Failure
from oxtrace.torch.branches.pass_comparison import Outcome
from oxtrace.torch.proxies.path import Answer, Path, Place, Question
from oxtrace.torch.proxies.sym_node import holds
from oxtrace.torch.tracing.draws import Seeded
from oxtrace.torch.tracing.symbolic_pass import Run

if TYPE_CHECKING:
    from oxtrace.torch._session import Session

# While all sides agree, one pass may serve for all. It needs no If, which would keep attention from fusing.
_MOST_AGREEING_PASSES = 32
_MOST_PASSES = 256
_MOST_LAST_PASSES = 64  # once Ifs and Loops have failed, when a refusal is likely
_DEEPEST_IF = 3

_T = TypeVar("_T")
Given = tuple[Answer, ...]


class _TakeBack(BaseException):
    pass


class _StartAgain(BaseException):
    """Restarts tracing: a branch in a body has turned out to be an assertion, to be guarded in that body."""


class _Retry(BaseException):
    """Holds the script and the seeded draws with which a pass is to be made again."""


class _OneSided(BaseException):
    """torch refuses all sizes on one side of the branch."""


def tentatively(function: Callable[[], _T], keeps: Callable[[_T], bool]) -> _T:
    """Calls the function, and takes its nodes back unless `keeps` says so of its result."""

    def call() -> _T:
        result = function()
        if not keeps(result):
            raise _TakeBack(result)
        return result

    try:
        return _core.atomically(call)  # type: ignore[no-any-return]
    except _TakeBack as signal:
        return signal.args[0]  # type: ignore[no-any-return]


def _is_ambiguous_view(run: Run, error: Exception) -> bool:
    """`x.view(0, -1)`, which torch always refuses. No replay need get there: a later size would be 0 // 0."""
    if not run.log or run.log[-1].result is not error or type(error) is not RuntimeError:
        return False
    return getattr(run.log[-1].function, "__name__", "") in ("view", "reshape") and run.has_empty_input()


def _script_of(outcome: Outcome) -> dict[Place, bool]:
    path = outcome.run.path
    return {
        question.place: answer for question, answer in path.answers if question.place not in path.required
    }


class _Choice(NamedTuple):
    outcomes: list[Outcome]  # only the nodes of the first are in the graph
    failures: list[Failure]
    chosen: Outcome | None


class Explorer:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._passes = 0
        self._has_traced = False
        self._asserted: dict[Place, bool] = {}

    def _attempt(
        self, given: Given, script: Mapping[Place, bool], seeded: frozenset[int] = frozenset()
    ) -> tuple[Path, Outcome | Exception]:
        """One pass, checked at witness sizes. An exception is returned if plain torch raises too."""
        self._passes += 1
        run = Run(self._session, path := Path(given, script, self._asserted), seeded)
        try:
            outcome = self._session.trace(run)
        except Exception as error:
            # torch's functions take no symbolic bool, but a scripted answer is a plain one.
            if type(error) is TypeError and path.last_question and path.last_question.claim:
                path.decide(path.last_question)
            answers = {question.place: answer for question, answer in path.answers}
            if isinstance(error, TypeError) and answers.keys() - script.keys() - path.required:
                raise _Retry(answers, seeded) from None
            if (path.answers or given) and (
                _is_ambiguous_view(run, error) or self._session.fails_in_torch(run, error)
            ):
                if path.answers and path.answers[-1][0].is_in_body:
                    self._asserted[path.answers[-1][0].place] = not path.answers[-1][1]
                    raise _StartAgain from None
                return path, error
            if isinstance(error, ShapeError):  # as when a loop is unrolled until a size overflows
                self._session.prefer_statements(None)
            if not self._has_traced or not path.answers:
                raise
            question = next((q for q, _ in reversed(path.answers) if q.place in script), path.answers[-1][0])
            raise question.error(f"one side cannot be traced ({error})") from error
        if run.statements.events and any(failure_guards.is_computed(q) for q, _ in path.answers):
            self._session.prefer_statements(None)  # no replay can choose what an If gives
        try:
            if not self._session.check(outcome):
                # A statement's side can be checked at any sizes. Failing that, it becomes a guard.
                self._session.prefer_statements(path.answers[-1][0] if path.answers else None)
                return path, TraceError(
                    "no sizes were found at which the code takes this course, to check it"
                )
        except Seeded as signal:
            raise _Retry(script, seeded | signal.args[0]) from None
        self._has_traced = True
        return path, outcome

    def _pass(self, given: Given, script: Mapping[Place, bool], *, keeps: bool) -> tuple[Path, Any]:
        options: tuple[Any, ...] = (script,)
        while True:
            try:
                return tentatively(
                    lambda: self._attempt(given, *options),  # noqa: B023
                    lambda found: keeps and isinstance(found[1], Outcome),
                )
            except _Retry as signal:
                options = signal.args

    def _outcomes(self, given: Given) -> tuple[list[Outcome], list[Failure]]:
        outcomes: list[Outcome] = []
        errors: list[Exception] = []
        failures: list[Failure] = []
        forks: set[tuple[Place, frozenset[Any]]] = set()  # those that need an If, each after others of them
        pending: list[tuple[dict[Place, bool], Question | None, Any]] = [({}, None, None)]
        while pending:
            script, turn, other_side = pending.pop()
            if turn and self._passes > (_MOST_PASSES if self._session.is_local(None) else _MOST_LAST_PASSES):
                raise turn.error("there are too many such branches to follow them all")
            if turn and self._passes + len(pending) > _MOST_AGREEING_PASSES:
                self._session.prefer_statements(None)
            path, outcome = self._pass(given, script, keeps=not outcomes)
            if turn and not script.keys() <= {question.place for question, _ in path.answers}:
                raise turn.error("takes another course each time that it is called")
            if isinstance(outcome, Exception):
                errors.append(outcome)
                failures.append(tuple(path.answers))
            else:
                outcomes.append(outcome)
                if turn and isinstance(other_side, Outcome):
                    self._compare(turn, other_side, outcome, script, forks)
            for index, (question, answer) in enumerate(path.answers):
                if question.place in path.required:
                    failures.append((*path.answers[:index], (question, not answer)))
                elif question.place not in script:
                    pending.append(({**script, question.place: not answer}, question, outcome))
                    script = {**script, question.place: answer}
        if not outcomes:
            raise _OneSided(given[-1][1]) if given else errors[0]
        return outcomes, failures

    def _compare(
        self, turn: Question, first: Outcome, second: Outcome, script: Mapping[Place, bool], forks: set[Any]
    ) -> None:
        if turn.claim is None:
            if not first.covers(second):
                raise turn.error("its sides compute different things")
        elif not (first.covers(second) or second.covers(first)):
            self._prefer_statements(turn, [first, second])
            places = {place for place, _ in forks}
            forks.add((turn.place, frozenset(x for x in script.items() if x[0] in places)))
            if len(forks) > 2 << _DEEPEST_IF:
                raise turn.error("there are too many such branches to follow them all")

    def _prefer_statements(self, question: Question, outcomes: Sequence[Outcome]) -> None:
        """Unless one side is for a size that torch refuses earlier in the call, as it often does 0."""
        claim = question.claim
        if (
            claim
            and claim.is_equality
            and not is_made_up(claim.difference)
            and self._session.may_rewrite(question)
        ):
            # The other answers are those of a pass that has worked, so that it fails for no other reason.
            script = next((x for x in map(_script_of, outcomes) if x.get(question.place)), {})
            with contextlib.suppress(TraceError):
                if isinstance(self._pass(((question, True),), script, keeps=False)[1], Exception):
                    return
        if self._session.may_rewrite(question):
            self._session.prefer_statements(question)

    def _choose(self, given: Given) -> _Choice:
        outcomes, failures = self._outcomes(given)
        if not self._session.graph.guards:
            failures = []
        failures = failure_guards.simplified(failures, [outcome.run.path for outcome in outcomes])
        checked = failure_guards.computed_places(failures)
        for candidate in outcomes:
            if all(candidate.covers(other, checked) for other in outcomes):
                return _Choice(outcomes, failures, candidate)
        return _Choice(outcomes, failures, None)

    def outcome(self, given: Given = ()) -> Outcome:
        try:
            outcomes, failures, chosen = tentatively(
                lambda: self._choose(given), lambda choice: choice.chosen is choice.outcomes[0]
            )
        except _StartAgain:
            return self.outcome(given)
        if chosen is None:
            question = _deciding_question(outcomes, failure_guards.computed_places(failures))
            self._prefer_statements(question, outcomes)
            is_deepest = len(given) == _DEEPEST_IF
            if question.claim is None or is_deepest or any(x.written_tensors for x in outcomes):
                raise question.error("its sides compute different things")
            return self._branch(question, given)
        others = tuple(outcome for outcome in outcomes if outcome is not chosen)
        if chosen is not outcomes[0]:
            _, chosen = self._pass(given, _script_of(chosen), keeps=True)
            if isinstance(chosen, Exception):
                raise chosen
        for failure in failures:
            failure_guards.guard_against(failure, chosen.run.path)
        return chosen._replace(others=others)

    def _only_side(self, given: Given, question: Question) -> Outcome:
        try:
            outcome = self.outcome(given)
        except _OneSided:
            raise question.error("both sides raise") from None
        failure_guards.guard_against(((question, not given[-1][1]),), outcome.run.path)
        return outcome

    def _branch(self, question: Question, given: Given) -> Outcome:
        assert question.claim is not None
        try:
            condition = holds(*question.claim)
        except TraceError:  # the size depends on data, and is computed within the call
            raise question.error("its sides compute different things") from None
        sides: list[Outcome] = []

        def side(answer: bool) -> list[Tensor]:
            sides.append(self.outcome((*given, (question, answer))))
            if not _can_merge(sides[0], sides[-1]):
                raise question.error("its sides return different kinds of things")
            return [leaf for leaf in sides[-1].leaves if isinstance(leaf, Tensor)]

        try:
            merged = iter(oxtrace.cond(condition, lambda: side(True), lambda: side(False)))
        except _OneSided as signal:
            return self._only_side((*given, (question, not signal.args[0])), question)
        pairs = [
            (a, b, next(merged) if isinstance(a, Tensor) else a)
            for a, b in zip(sides[0].leaves, sides[1].leaves, strict=True)
        ]
        others = (*sides[0].others, *(x for side in sides[1:] for x in (side, *side.others)))
        leaves = [a if a is b else self._as_alias(either, a, b) for a, b, either in pairs]
        return sides[0]._replace(leaves=leaves, others=others, is_whole=False)

    def _as_alias(self, merged: Any, *sides: Any) -> Any:
        """An If gives a copy. If a side gives a view of an argument, a write to it must not be lost."""
        owners = [id(_core.memory_owner(side)) for side in sides if isinstance(side, Tensor)]
        viewed = [x for x in self._session.inputs if id(_core.memory_owner(x)) in owners]
        return _core.possible_alias(merged, viewed[0]) if viewed else merged


def _deciding_question(outcomes: Sequence[Outcome], checked: set[Place]) -> Question:
    """The condition for the If: where the first pass parts from the nearest one that it does not cover."""
    first = {question.place: answer for question, answer in outcomes[0].run.path.answers}
    turns = [
        [question for question, answer in other.run.path.answers if first.get(question.place) is (not answer)]
        for other in outcomes
        if not outcomes[0].covers(other, checked)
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
