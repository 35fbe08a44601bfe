"""Traces one side of a branch or one round of a loop into a body, and notes and undoes what it changes."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from oxtrace import _core
from oxtrace._core import Tensor
from oxtrace._flow import snapshot as snapshots
from oxtrace._flow.helpers import is_impure, named_by
from oxtrace._flow.hidden_state import global_generators, is_random
from oxtrace._flow.holders import MISSING, Contents, Fields, contents, is_users
from oxtrace._flow.patterns import ANY
from oxtrace._flow.predicates import Predicate, assume
from oxtrace._flow.snapshot import ITEMS, Hidden, Slot, Snapshot, watch
from oxtrace._flow.source import is_rewritten
from oxtrace._flow.state import Flow, Refusal
from oxtrace._patches import Patch, Shared, applied


class TensorState(NamedTuple):
    """The part of `_core.tensor_state` that matters here."""

    tensor: Tensor
    value: int
    body: int
    layout: int
    is_lost: bool  # a write went to what may share its memory

    @staticmethod
    def of(tensor: Tensor) -> TensorState:
        return TensorState(*_core.tensor_state(tensor)[:5])


def _module_hook() -> contextlib.AbstractContextManager[None]:
    return applied(
        [Patch(kind, "__getattribute__", snapshots.get_attribute) for kind in snapshots.MODULE_CLASSES]
    )


_reading_modules = Shared(_module_hook)


@contextlib.contextmanager
def watched(flow: Flow, roots: Iterable[Any]) -> Iterator[Snapshot]:
    """A snapshot to which each module is added when the code touches it."""
    if snapshots.MODULE_CLASSES and _reading_modules not in flow.cleanups:
        _reading_modules.__enter__()
        flow.cleanups[_reading_modules] = _reading_modules.__exit__
    with watch(snapshot := Snapshot([*roots, *global_generators()])):
        yield snapshot


def undoing(flow: Flow, snapshot: Snapshot) -> Callable[[], None]:
    """A function that takes back all that is traced from now on."""
    dialect, copies, failure, used_up = flow.dialect, len(flow.copies), flow.failure, len(flow.used_up)
    mark, start, facts, forget = (
        _core.graph_mark(),
        len(flow.writes.log),
        dialect.facts.copy(),
        dialect.mark(),
    )

    def undo() -> None:
        snapshot.restore()
        flow.writes.undo(start)
        _core.take_back(*mark)
        dialect.facts, flow.failure = facts.copy(), failure
        forget()
        del flow.copies[copies:], flow.used_up[used_up:]

    return undo


class _Draw(NamedTuple):
    """Checks that nothing has drawn from a generator after a side did."""

    hidden: Hidden
    snapshot: Snapshot
    refusal: Refusal

    def __call__(self) -> None:
        if self.hidden.has_changed():
            raise self.refusal


class Side:
    """Without `trace`, it is a side that does nothing, such as a loop's state before its first round."""

    body = 0
    has_guards = has_writes = False
    error: Exception | None = None

    def __init__(self, flow: Flow, holds: bool, result: Any = ANY) -> None:
        self.flow, self.holds, self.result = flow, holds, result
        self.changes: dict[Any, tuple[Slot, Any]] = {}
        self.written: dict[int, TensorState] = {}  # the tensors from outside, as the side has left them
        self._states: list[tuple[Any, Any]] = []  # of those, before and after
        self._by_owner: dict[int, dict[Any, Any]] = {}

    def trace(
        self,
        site: Any,
        snapshot: Snapshot,
        condition: Predicate,
        function: Callable[..., Any],
        record: Any,
        types: Any = (),
    ) -> None:
        """Leaves the body paused. The exception with which the code ends, if any, is kept in `error`."""
        dialect, writes = self.flow.dialect, self.flow.writes
        start, outer_facts = len(writes.log), dialect.facts
        self.body, self.parent, inputs = _core.open_body(tuple(types))
        self.codes = snapshot.codes  # that it can reach
        self.facts = dialect.facts = outer_facts.copy()
        assume(self.facts, condition, self.holds)
        try:
            with self._writing(), dialect.side(record, self):
                try:
                    self.result = function(*inputs)
                except Exception as error:
                    self.error = error
            self._check_hidden_state(site, snapshot, is_round=bool(types))
            self._note(snapshot, writes.log[start:])
        except BaseException:
            _core.abandon_body(self.body)
            raise
        else:
            self.has_guards = _core.pause_body(self.body)
        finally:
            dialect.facts = outer_facts
            snapshot.restore()
            for state in reversed(writes.log[start:]):
                if state[2] < self.body:
                    _core.restore_tensor(state)
            del writes.log[start:]

    def _check_hidden_state(self, site: Any, snapshot: Snapshot, is_round: bool) -> None:
        """Numbers that a side draws are constants, unless a later draw depends on whether it ran."""
        for function in snapshot.impure if is_round else ():
            self._check_calls_of(site, function)
        for hidden in snapshot.hidden_changes():
            where = "in each round of the loop over" if is_round else "on one side of"
            message = f"{site.place}: {hidden.text} changes {where} `{site.text}`, which a model cannot do"
            if not is_random(hidden.access):
                raise Refusal(message, site)
            refusal = Refusal(f"{message}; draw a tensor instead, as with `torch.rand`", site)
            # An earlier side's draw was undone. It counts, unless that side is one of a branch around this.
            earlier = [x for x in self.flow.copies if type(x) is _Draw and x.hidden.value is hidden.value]
            is_again = any(x.snapshot not in snapshots.watching.get() for x in earlier)
            if is_round or self.flow.loop is not None or is_again:
                raise refusal
            self.flow.copies.append(_Draw(hidden, snapshot, refusal))
        for name in snapshot.reordered():
            problem = f"the order of the keys of {name!r} depends on `{site.text}`"
            raise Refusal(f"{site.place}: {problem}, which is not known until the model runs", site)

    def _check_calls_of(self, site: Any, function: Any) -> None:
        """A function that may read a clock has to be rewritten, so that each call of its own is seen."""
        code = function.__code__
        if is_rewritten(code):
            return
        if code not in self.flow.met and self.flow.rewrite(function):
            self.flow.met.add(code)
            self.flow.start_again()
        if is_users(function) and any(map(is_impure, named_by(function))):
            problem = f"{function.__name__} may read a clock, which would give the same in each round"
            raise Refusal(f"{site.place}: {problem} of the loop over `{site.text}`", site)

    def _note(self, snapshot: Snapshot, log: list[Any]) -> None:
        for slot, value in snapshot.changes():
            self.changes[slot.identity] = slot, value
            self._by_owner.setdefault(id(slot.owner), {})[slot.key] = value
        self.has_writes = bool(log)
        for before in log:
            if before[2] < self.body and id(before[0]) not in self.written:
                self.written[id(before[0])] = TensorState.of(before[0])
                self._states.append((before, _core.tensor_state(before[0])))

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        """Lets the code change tensors from outside, up to the first body that is not a statement's."""
        writes = self.flow.writes
        _, innermost, outermost = writes.setting
        outer = writes.watch(
            self.flow.graph, (writes.log, self.body, outermost if innermost == self.parent else self.parent)
        )
        try:
            yield
        finally:
            writes.watch(self.flow.graph, outer)

    @contextlib.contextmanager
    def resumed(self) -> Iterator[None]:
        """Nodes go to the body again, and tensors are as the side has left them."""
        if self.body:
            _core.resume_body(self.body)
        for _, after in self._states:
            _core.restore_tensor(after)
        try:
            yield
        finally:
            for before, _ in self._states:
                _core.restore_tensor(before)
            if self.body:
                _core.pause_body(self.body)

    def close(self, outputs: Iterable[Any]) -> Any:
        _core.resume_body(self.body)
        return _core.close_body(self.body, tuple(outputs))

    def abandon(self) -> None:
        if self.body:
            _core.resume_body(self.body)
            _core.abandon_body(self.body)

    def dissolve(self) -> None:
        """Its nodes join the body around it."""
        if self.body:
            _core.dissolve_body(self.body)

    def repeat_changes(self) -> None:
        """For a side that turns out to be the only one."""
        for slot, value in self.changes.values():
            slot.put(value)
        for before, after in self._states:
            self.flow.writes.log.append(before)
            _core.restore_tensor(after)

    def value(self, slot: Slot) -> Any:
        return self.changes.get(slot.identity, (slot, slot.before))[1]

    def view(self, holder: Any) -> Contents:
        held = contents(holder)
        changed = self._by_owner.get(id(holder.owner if type(holder) is Fields else holder))
        if not changed:
            return held
        if isinstance(held, list):
            return changed.get(ITEMS, held)  # type: ignore[no-any-return]
        return {key: x for key, x in (held | changed).items() if x is not MISSING and key is not ITEMS}
