"""Runs a `for` or a `while`: as Python does while that is decided, and then as a Loop."""

from __future__ import annotations

import gc
import itertools
import types
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from oxtrace import _core, op
from oxtrace._core import Dim, Tensor
from oxtrace._flow import predicates
from oxtrace._flow.branches import fork, propagate
from oxtrace._flow.iteration import Steps
from oxtrace._flow.lists import Rows
from oxtrace._flow.merging import Merge
from oxtrace._flow.patterns import ANY
from oxtrace._flow.predicates import Predicate, as_bool_tensor, require
from oxtrace._flow.sides import Side, undoing, watched
from oxtrace._flow.snapshot import Snapshot
from oxtrace._flow.state import Flow, Refusal
from oxtrace._ops.bodies import COUNTER_AND_CONDITION, as_tuple

_MOST_PEELED = 2  # rounds before the Loop, for what starts as None or as a number
_MOST_UNROLLED = 1000
_FEW_ROUNDS = 8  # are unrolled even if the data may end them
_MOST_RETRACES = 24
_END: Any = object()


class Round(NamedTuple):
    """How a loop stands after a round. Each flag is a bool, or symbolic."""

    goes_on: Any
    stops: Any = False  # by `break` or `return`
    returns: Any = False
    value: Any = ANY


class Loop:
    """`advance(item)` runs one round. A `while` has no items, and a `for` either `steps` or an iterator."""

    def __init__(
        self,
        flow: Flow,
        site: Any,
        advance: Callable[[Any], Round],
        blocks: list[Any],
        steps: Steps | None,
        items: Iterator[Any] | None,
    ) -> None:
        self.flow, self.site, self.advance, self.blocks = flow, site, advance, blocks
        self.steps, self.items = steps, items
        self.shares_iterator = False  # with code that may go on with it
        self._peeled = 0

    def next_item(self, index: int) -> Callable[[], Any] | None:
        """None if the loop is known to have ended. An item is made only within its round."""
        if self.items is not None:
            item = next(self.items, _END)
            return None if item is _END else lambda: item
        steps = self.steps
        if steps is not None and type(steps.count) is int and index >= steps.count:
            return None
        return lambda: steps and steps.item(index)

    def run(self, state: Round, first_index: int = 0) -> Round:
        site, dialect, steps = self.site, self.flow.dialect, self.steps
        if dialect.is_replay:
            return dialect.follow_loop(self, state)  # type: ignore[attr-defined,no-any-return]
        count = steps and steps.count is not None and dialect.lowered(steps.count)
        most = count.max if isinstance(count, Dim) else count if type(count) is int else None
        is_bounded = most is not None and most <= _MOST_UNROLLED
        may_loop = (
            self.items is None
            and self._peeled <= _MOST_PEELED
            and not (steps and steps.needs_int)
            and not (type(count) is int and count <= _FEW_ROUNDS)
        )
        for index in itertools.count(first_index):
            dialect.visit(site)
            if state.goes_on is False or (item := self._pulled(index, state)) is None:
                break
            is_within = count > index if isinstance(count, Dim) else True
            runs = predicates.conjunction(dialect.lowered(state.goes_on), is_within)
            known = predicates.decided(dialect.facts, runs)
            if known is False:
                break
            if known and not (isinstance(count, Dim) and may_loop and not self._is_fixed(count)):
                if index or not may_loop or (steps and not site.has_jumps):
                    state = self.advance(item())
                    continue
                if (first := self._first_round(item)) is not None:
                    state = first
                    continue
            if may_loop:
                if (last := self._try_loop(state, index, count, is_bounded)) is not None:
                    return last
                self._peeled += 1
                may_loop = self._peeled <= _MOST_PEELED
            if self.shares_iterator:
                problem = f"only the model knows how far the loop takes the iterator `{site.text}`"
                raise Refusal(f"{site.place}: {problem}; run over a list instead", site)
            if index > _MOST_UNROLLED:
                raise Refusal(
                    f"{site.place}: the loop over `{site.text}` ends only at run time; use `while`",
                    site,
                )
            state = (
                self.advance(item())
                if known
                else self._guarded_round(state, index, runs, item, may_loop and not is_bounded)
            )
        return state

    def _pulled(self, index: int, state: Round) -> Callable[[], Any] | None:
        """A generator is run on even if the loop may have ended, so it must not change anything meanwhile."""
        items = self.items
        if state.goes_on is True or not isinstance(items, types.GeneratorType) or items.gi_frame is None:
            return self.next_item(index)
        own = [x for x in gc.get_referents(items) if getattr(x, "__code__", None) is items.gi_code]
        held = [x for x in items.gi_frame.f_locals.values() if type(x) is not types.FunctionType]
        writes = len(self.flow.writes.log)
        with watched(self.flow, own + held) as snapshot:
            item = self.next_item(index)
        if any(True for _ in snapshot.changes()) or len(self.flow.writes.log) > writes:
            problem = f"`{self.site.text}` has effects, and only the model knows how far the loop takes it"
            raise Refusal(f"{self.site.place}: {problem}", self.site)
        return item

    def _is_fixed(self, count: Dim) -> bool:
        low, high, _ = self.flow.dialect.facts.span(count)
        return bool(low == high)

    def _first_round(self, item: Callable[[], Any]) -> Round | None:
        """None, with the round taken back, if it shows that only the model knows whether there is another."""
        with watched(self.flow, self.blocks) as snapshot:
            undo = undoing(self.flow, snapshot)
            state = self.advance(item())
        if type(state.goes_on) is bool or snapshot.lasting_change():
            return state
        undo()
        return None

    def _guarded_round(
        self, state: Round, index: int, runs: Predicate, item: Callable[[], Any], is_peeled: bool
    ) -> Round:
        flow, site = self.flow, self.site
        test, ended = flow.dialect.lifted(bool, runs), state._replace(goes_on=False)
        functions = [lambda: self.advance(item()), lambda: ended]
        if not is_peeled:
            return fork(flow, site, test, functions, self.blocks)  # type: ignore[no-any-return]

        def all_rounds() -> Round:
            after = self.advance(item())
            flow.dialect.is_unknown(site.as_continuation, True)  # tells a replay that the rest follows here
            return self.run(after, index + 1)

        # If a list's items take their types in this round, the later rounds have to be on its side too.
        for may_spoil, then in (False, functions[0]), (True, all_rounds):
            with watched(flow, self.blocks) as snapshot:
                undo = undoing(flow, snapshot)
                try:
                    return fork(flow, site, test, [then, functions[1]], self.blocks, True, may_spoil)  # type: ignore[no-any-return]
                except Refusal as refusal:
                    if refusal.site is not site:
                        raise
                    is_hopeful = refusal.is_for_list and flow.may_spoil
            undo()
            if not is_hopeful:
                break
        require(flow, runs, f"the loop over `{site.text}` makes a round, at {site.short_place}")
        flow.dialect.note_round(site)
        return self.advance(item())

    def _try_loop(self, state: Round, index: int, count: Any, is_bounded: bool) -> Round | None:
        """None if one more round has to come first."""
        may_peel = self._peeled < _MOST_PEELED
        with watched(self.flow, self.blocks) as snapshot:
            undo = undoing(self.flow, snapshot)
            try:
                return self._loop(snapshot, undo, state, index, count, may_peel or is_bounded)
            except Refusal as refusal:
                if not (is_bounded or (may_peel and refusal.site is self.site)):
                    raise
            except MemoryError:
                raise
            except Exception:  # as from `self.layers[i]`, or from what `if i == 0:` has yet to assign
                if not (is_bounded or may_peel) or self.flow.stacks:
                    raise
                self._peeled = _MOST_PEELED if is_bounded else self._peeled
        undo()
        return None

    def _loop(
        self,
        snapshot: Snapshot,
        undo: Callable[[], None],
        state: Round,
        first: int,
        count: Any,
        is_strict: bool,
    ) -> Round:
        flow, site, dialect = self.flow, self.site, self.flow.dialect
        merge = Merge(flow, site, snapshot, self.blocks, is_loop=True)
        initial = Side(flow, False, state[1:])
        merge.include([initial])
        has_count = type(count) is int or isinstance(count, Dim)
        starts = dialect.lowered(state.goes_on)
        runs = predicates.conjunction(starts, count > first if has_count else True)
        owners: dict[int, list[Any]] = {}
        links: set[tuple[int, int]] = set()  # leaves that may share memory after a round
        ends: list[Any] = []

        def advance(counter: Tensor, _: Tensor, *inputs: Tensor) -> Any:
            received = merge.received(range(len(merge.merged)), inputs, owners)
            merge.entering = list(received.values())
            merge.note_origins(merge.entering, None)
            merge.assign(merge.entering, is_final=False)
            index = _core.as_size(counter, True)
            if has_count:
                predicates.assume(dialect.facts, index + first < count, True)
            merge.counter = dialect.lifted(int, index)
            merge.item = self.steps and self.steps.item(dialect.lifted(int, index + first))
            outer, flow.loop = flow.loop, site
            try:
                ends[:] = [self.advance(merge.item)]
            finally:
                flow.loop = outer
            return ends[0][1:]

        for _ in range(_MOST_RETRACES):
            record = dialect.begin(site, runs if type(runs) is bool else dialect.lifted(bool, runs), True)
            carried = [
                *(x.leaf.value_type for x in merge.merged),
                *(x.value_type for x in merge.written.values()),
            ]
            side = Side(flow, True)
            side.trace(site, snapshot, True, advance, record, (*COUNTER_AND_CONDITION, *carried))
            if side.error is not None:
                side.abandon()
                propagate(flow, side.error)
            has_widened = merge.include([initial, side])
            if is_strict and merge.unmerged:
                merge.unmerged[0].refuse()
            merge.flatten([side, initial])
            indices = range(len(merge.merged))
            with side.resumed():
                known, owners = owners, {i: merge.owners(i, side) for i in indices}
                if not has_widened:
                    outputs = merge.outputs(indices, side)
                    goes_on = as_bool_tensor(dialect.lowered(ends[0].goes_on))
                    extents = self._extents(merge)
            owners = {
                i: own + merge.owners(i, initial) + ([] if has_widened else known[i])
                for i, own in owners.items()
            }
            sharing = _sharing(owners)
            has_widened |= side.has_writes and not sharing <= links
            links = sharing
            if not has_widened:
                break
            undo()
        else:
            raise Refusal(
                f"{site.place}: what the loop over `{site.text}` carries changes its form in each round", site
            )
        body = side.close([goes_on, *(outputs or [goes_on])])
        inputs = merge.outputs(indices, initial)
        rounds = _core.sym_max(count - first, 0) if has_count else None
        results = as_tuple(op.Loop(rounds, as_bool_tensor(starts), *inputs, body=body))
        values = merge.received(indices, results[: len(inputs)], owners)
        for i, (start, growth) in extents.items():
            if starts is True and ends[0].goes_on is True and has_count and _is_in_view(growth):
                values[i] = values[i], start + growth * rounds
        merge.goes_on = ends[0].goes_on
        merge.values = list(values.values())
        merge.note_origins(merge.values, runs)
        dialect.end(record, merge)
        return Round(False, *merge.assign(merge.values))

    def _extents(self, merge: Merge) -> dict[int, tuple[Any, Any]]:
        """For each list, its length at first, and by how much a round makes it longer."""
        found = {}
        for i, (leaf, (after, before), _) in enumerate(merge.merged):
            if leaf.kind is list and type(after) is Rows and before is not ANY:
                start = before.extent if type(before) is Rows else len(before[1])
                found[i] = start, after.extent - self.flow.dialect.lowered(merge.entering[i + 1])
        return found


def _is_in_view(size: Any) -> bool:
    return type(size) is int or _core.is_in_view(size)


def _sharing(owners: dict[int, list[Any]]) -> set[tuple[int, int]]:
    """Which leaves may share memory with each other, or with which tensor from outside."""
    by_owner: dict[int, list[int]] = {}
    for i, own in owners.items():
        for owner, is_outer in own:
            by_owner.setdefault(id(owner), [-id(owner)] if is_outer else []).append(i)
    return {(a, b) for group in by_owner.values() for a in group for b in group if a < b}
