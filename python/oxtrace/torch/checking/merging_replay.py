"""The replay of a pass that has Ifs and Loops. It takes one side of each If, and one round of each Loop.

It takes the side that its real numbers lead to, unless that has been checked and the other has not. What a
statement gives then stands for what that side gave.
"""

from __future__ import annotations

import functools
import itertools
import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import torch

from oxtrace._core import Dim, map_operands, operands_in
from oxtrace._flow.facts import Facts
from oxtrace._flow.lists import Rows
from oxtrace._flow.loops import Round
from oxtrace._flow.merging import Partial
from oxtrace._flow.patterns import ANY
from oxtrace._flow.predicates import decided
from oxtrace.torch import _private
from oxtrace.torch.checking.replay import Replay, is_placeholder
from oxtrace.torch.checking.witness import Witness
from oxtrace.torch.proxies.path import users_line
from oxtrace.torch.proxies.sym_numbers import SYMBOLIC
from oxtrace.torch.proxies.traced import Call, Traced
from oxtrace.torch.tracing.more_witnesses import may_tell_symbols_apart
from oxtrace.torch.tracing.statements import Statement, Stretch, TorchValues, listed
from oxtrace.torch.tracing.symbolic_pass import Logged, Run


class Confirmed(BaseException):
    """Ends a replay: plain Python raises on that side too."""


def _answered(run: Run) -> Facts:
    facts = Facts()
    for question, answer in run.path.answers:
        if question.claim is not None and question.place not in run.path.required:
            facts.assume(question.claim, answer)
    return facts


def sides_to_check(run: Run) -> list[Any]:
    """All but those that the pass's own answers rule out, which are another pass's."""
    facts = _answered(run) if run.statements.events else Facts()

    def is_possible(side: Any) -> bool:
        return not facts or decided(facts, side.statement.condition) is not (not side.holds)

    return [x for x in run.statements.stretches() if all(map(is_possible, x.chain()[1:]))]


class Course:
    """Where a replay is to go. `unchecked` are the stretches that none has taken, and those around them."""

    def __init__(
        self, unchecked: set[Stretch], target: Stretch | None = None, forces_sizes: bool = False
    ) -> None:
        self.wanted = {outer for stretch in unchecked for outer in stretch.chain()}
        self.target, self.forces_sizes = target, forces_sizes
        self.on_the_way = set(target.chain() if target else ())
        self.taken: set[Stretch] = set()

    def side(self, statement: Statement, natural: bool, possible: Sequence[bool]) -> bool:
        is_on_the_way = self.target is not None and self.target not in self.taken
        is_free = self.forces_sizes or not statement.is_on_sizes

        def merit(holds: bool) -> tuple[bool, ...]:
            side = statement.sides.get(holds)
            is_empty = side is None and statement.is_loop
            return (
                side in self.on_the_way,
                is_empty or (side is not None and side.error is None),
                not (is_on_the_way and side is not None and side.jumps),
                is_free and side in self.wanted,
                holds is natural,
            )

        return max(possible, key=merit)


class MergingReplay(Replay):
    def __init__(self, run: Run, witness: Witness) -> None:
        super().__init__(run, witness)
        self._witness = witness
        self._narrower: type | None = None  # of a number in the call, where tracing has merged a wider one
        self._sources: dict[
            int, Any
        ] = {}  # for each merged tensor, the logged one of the side that was taken

    def stand_in(self, logged: Any) -> Any:
        return super().stand_in(self._sources.get(id(logged), logged))

    def _matches(self, ours: Any, logged: Any) -> bool:
        if type(logged) is Rows:
            return type(ours) in (list, tuple)
        if (
            type(ours) in (bool, int)
            and issubclass(type(logged), SYMBOLIC)
            and logged.node.kind is not type(ours)
        ):
            self._narrower = type(ours)
        logged = self._sources.get(id(logged), logged)
        if type(logged) is Traced and id(logged) not in self._sources and id(logged) not in self._stand_ins:
            is_item = type(logged.source) is Call and logged.source.function is listed
            if is_item and isinstance(ours, torch.Tensor):
                self.settle(logged, ours._traced if is_placeholder(ours) else ours)  # type: ignore[attr-defined]
        return super()._matches(ours, self._sources.get(id(logged), logged))

    def _is_call(self, call: Logged, function: Any, args: Any, kwargs: Any) -> bool:
        self._narrower = None
        is_call = super()._is_call(call, function, args, kwargs)
        if is_call and self._narrower and self.run.statements.events and type(call.result) is Traced:
            dtypes = [x.dtype for x in operands_in((call.args, call.kwargs)) if isinstance(x, torch.Tensor)]
            is_float = call.result.dtype.is_floating_point
            is_decisive = (is_float or self._narrower is bool) and call.result.dtype not in (
                torch.bool,
                *dtypes,
            )
            is_asked_for = "dtype" in kwargs or re.search(
                "true|^_*r?div|scalar_tensor", getattr(function, "__name__", "")
            )
            if is_decisive and not is_asked_for:
                self.diverge(
                    f"{users_line()} takes a dtype from a number that is only sometimes of type "
                    f"{self._narrower.__name__}; give it one type, as with `0.0` for `0`"
                )
        return is_call

    def _define(self, size: Any, value: Any) -> None:
        if type(size) is Traced or (type(size) is Dim and str(size).isidentifier()):
            self._witness.define(size, value)

    def settle(self, merged: Any, logged: Any) -> None:
        """A value that an If or a Loop gives is, in this replay, that one."""
        if type(merged) is Traced and issubclass(type(logged), torch.Tensor):
            logged = self._sources[id(merged)] = self._sources.get(id(logged), logged)
            with _private.without_torch_function():
                sizes = logged.sizes if type(logged) is Traced else tuple(logged.shape)
            for size, number in zip(merged.sizes, list(map(self.number, sizes)), strict=False):
                self._define(size, number)
        elif issubclass(type(merged), SYMBOLIC) and logged is not ANY:
            self._define(merged.node.value, merged.node.kind(self.stand_in(logged)))

    def go(self, start: int, end: int) -> None:
        """Jumps from one position in the log to another."""
        if any(call.has_effect for call in self._log[self._position : start]):
            self.diverge("it leaves out a write or a call")
        self._position = end


class ReplayDialect(TorchValues):
    is_replay = True

    def __init__(self, replay: MergingReplay, course: Course) -> None:
        super().__init__(replay.run)
        self._replay, self._course = replay, course
        self._visits: Counter[Any] = Counter()
        self._is_forced = False  # to a side that the sizes do not lead to
        self._forced_codes: list[Any] = []  # that the sides can reach since then

    @functools.cached_property
    def _answered(self) -> Facts:
        return _answered(self._replay.run)

    def visit(self, site: Any) -> Any:
        self._visits[site] += 1
        return self.stretch.events.get((site, self._visits[site]))

    def answer(self, site: Any, answer: bool) -> bool:
        is_free = (not self._is_forced or site.is_continuation) and site not in self.stretch.guarded
        traced = answer if is_free else self.stretch.answers.get((site, self._visits[site]), answer)
        if traced != answer and any(map(may_tell_symbols_apart, self._forced_codes)):
            self._replay.diverge(f"{site.place} takes the other side of `{site.text}`")
        return traced

    def is_unknown(self, site: Any, is_unknown: bool) -> bool:
        return self.visit(site) is True

    def item_of(self, site: Any, items: Any, index: Any) -> Any:
        if (logged := self.visit(site)) is None:
            return items[index]
        if not -len(items) <= index < len(items):  # one round of a loop has not made so many
            return map_operands(logged, self._replay.stand_in)
        self._settle_item(logged, items[index])
        return items[index]

    def _within(self, statement: Statement, holds: bool, function: Callable[[], Any]) -> Any:
        replay, side = self._replay, statement.sides.get(holds)
        if side is None:  # it only raises, or a loop makes no round
            replay.go(statement.start, statement.end)
            return function()
        outer = self.stretch, self._visits
        self.stretch, self._visits = side, Counter()
        replay.go(statement.start, side.start)
        self._course.taken.add(side)
        self._forced_codes += side.codes if self._is_forced else ()
        try:
            result = function()
        except Exception as error:
            if type(error) is type(side.error) and self._course.target is not None:
                raise Confirmed from None
            raise
        finally:
            self.stretch, self._visits = outer
        if side.error is not None:
            replay.diverge(
                f"{statement.site.place} has a side that raises only while it is traced ({side.error!r})"
            )
        replay.go(side.end, statement.end)
        return result

    def _settle(self, merge: Any, values: Sequence[Any], holds: bool) -> None:
        for value, (_, sources, _) in zip(values, merge.merged, strict=True):
            if type(sources[not holds]) is not Rows:
                self._replay.settle(value, sources[not holds])

    def _settle_item(self, logged: Any, ours: Any) -> None:
        """The numbers that a loop takes from lists of unknown length are those of the real lists."""
        if type(logged) is tuple and type(ours) is tuple:
            for pair in zip(logged, ours, strict=False):
                self._settle_item(*pair)
        elif type(ours) in (bool, int, float):
            self._replay.settle(logged, ours)

    def _completed(self, ours: Any, logged: Any) -> Any:
        """A number or nothing on this side, where the other has a tensor."""
        if type(logged) is Traced and not isinstance(ours, torch.Tensor):
            return self._replay.stand_in(logged)
        if hasattr(logged, "returns") and ours.returns:
            return ours._replace(value=self._completed(ours.value, logged.value))
        return ours

    def _complete_variables(self, assigned: dict[str, Any], blocks: Sequence[Any]) -> None:
        for block in filter(None, blocks):
            for name, cell in zip(block.__code__.co_freevars, block.__closure__ or (), strict=True):
                if name in assigned:
                    logged = assigned[name].value if type(assigned[name]) is Partial else assigned[name]
                    try:
                        cell.cell_contents = self._completed(
                            cell.cell_contents, logged if type(logged) is Traced else None
                        )
                    except ValueError:  # the model has a guard where it is read
                        cell.cell_contents = map_operands(logged, self._replay.stand_in)

    def _take(self, statement: Statement, holds: bool, function: Callable[[], Any], blocks: Any) -> Any:
        result = self._within(statement, holds, function)
        if (merge := statement.merge) is None:
            return result
        self._settle(merge, merge.values, holds)
        self._complete_variables(merge.assigned, blocks)
        return result if statement.is_loop else self._completed(result, merge.result)

    def follow_branch(self, statement: Statement, test: bool, then: Any, otherwise: Any, blocks: Any) -> Any:
        holds = test
        if not statement.site.is_continuation:
            if not self._is_forced and bool(self._replay.stand_in(statement.test)) is not test:
                self._replay.diverge(
                    f"{statement.site.place} takes the other side of `{statement.site.text}`"
                )
            # If the pass has later answered the same question for good, the other side is another pass's.
            is_answered = decided(self._answered, statement.condition) is test
            holds = self._course.side(statement, test, (test,) if is_answered else (True, False))
            self._is_forced |= holds is not test and statement.is_on_sizes
        return self._take(statement, holds, then if holds else otherwise, blocks or [then, otherwise])

    def follow_loop(self, loop: Any, state: Round, first_index: int = 0) -> Round:
        for index in itertools.count(first_index):
            event = self.visit(loop.site)
            is_over = state.stops or (event is None and not state.goes_on)
            item = None if is_over else loop.next_item(index)
            if type(event) is not Statement:
                if item is None:
                    break
                state = loop.advance(item())
                continue
            holds = self._course.side(
                event, bool(item and state.goes_on), (True, False) if item else (False,)
            )
            merge = event.merge

            def advance(event: Statement = event, item: Any = item, index: int = index) -> Round:
                if event.is_loop:
                    self._settle(event.merge, event.merge.entering, False)
                    self._complete_variables(event.merge.assigned_within, loop.blocks)
                    self._replay.settle(event.merge.counter, 0)
                value = item()
                if event.is_loop:
                    self._settle_item(event.merge.item, value)
                after: Round = loop.advance(value)
                has_rest = self.is_unknown(loop.site.as_continuation, False)
                return self.follow_loop(loop, after, index + 1) if has_rest else after

            ended = state._replace(goes_on=False)
            state = self._take(event, holds, advance if holds else lambda ended=ended: ended, loop.blocks)  # type: ignore[misc]
            if event.is_loop or (merge and merge.may_spoil):
                if loop.site.is_endless and not state.returns:  # a later round would have
                    state = Round(False, True, True, map_operands(merge.result[-1], self._replay.stand_in))
                break
        return state
