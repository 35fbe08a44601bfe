"""Python's iterators over what has no known length: `zip`, `map`, a generator expression and their kin.

What stands for one could be run over twice, and a generator's items are computed ahead. Where Python would
therefore give other items, these raise.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from oxtrace import _core, op
from oxtrace._errors import TraceError
from oxtrace._flow.holders import is_same
from oxtrace._flow.sides import watched
from oxtrace._flow.snapshot import ITEMS, Snapshot
from oxtrace._flow.state import Flow, active

_USED_AGAIN = (
    "an iterator of unknown length, such as a `zip` or a generator, is used in a second place or in each "
    "round of a loop; make it anew there, or make it a list"
)


def _new_value() -> int:
    return _core.value_id(op.Identity(0))


def _changes(snapshot: Snapshot) -> list[Any]:
    return [x for slot, value in snapshot.changes() for x in (value if slot.key is ITEMS else [value])]


class Ahead:
    """Items that were computed at once, where Python computes each when it is asked for."""

    def __init__(self, flow: Flow, compute: Callable[[], Any], roots: Iterable[Any]) -> None:
        first, start = _new_value(), len(flow.writes.log)
        with watched(flow, roots) as self._snapshot:
            self.items = compute()
        self._values, self._writes = range(first, _new_value()), len(flow.writes.log)
        self._changed = _changes(self._snapshot)
        self._has_effects = any(True for _ in self._snapshot.changes()) or any(
            state[1] < first for state in flow.writes.log[start:]
        )

    def _reads_any(self, graph: Any, written: set[int]) -> bool:
        pending, seen = list(self._values), set()
        while pending:
            if (value := pending.pop()) not in seen:
                seen.add(value)
                pending += node[2] if (node := _core.producer(graph, value)) else ()
        return not written.isdisjoint(seen)

    def check(self, flow: Flow, is_exhausted: bool) -> None:
        written = {state[1] for state in flow.writes.log[self._writes :]}
        is_stale = not is_same(self._changed, _changes(self._snapshot))
        if self._has_effects and not is_exhausted:
            problem = "has effects, and is not run to its end at once"
        elif is_stale or (written and self._reads_any(flow.graph, written)):
            problem = "reads something that changes before it ends"
        else:
            return
        raise TraceError(f"a generator or a `map` of unknown length {problem}; make it a list")


class OneShot(NamedTuple):
    value: Any
    loop: Any  # in whose body it was made
    ahead: list[Ahead]  # that its items come from


def note(flow: Flow, value: Any, ahead: list[Ahead]) -> Any:
    flow.one_shots[id(value)] = OneShot(value, flow.loop, ahead)
    return value


def computed_ahead(compute: Callable[[], Any], *roots: Any) -> Any:
    """What stands for a generator. `roots` are its code and what it runs over."""
    flow = active()
    if flow is None or flow.dialect.is_replay:
        return compute()
    earlier = [x for root in roots for x in check(flow, root)]
    ahead = Ahead(flow, compute, roots)
    return note(flow, ahead.items, [*earlier, ahead])


def check(flow: Flow, value: Any, is_exhausted: bool = False) -> list[Ahead]:
    """For code that is about to take items from any value."""
    if (found := flow.one_shots.get(id(value))) is None:
        return []
    if any(x is found for x in flow.used_up):
        raise TraceError(_USED_AGAIN)
    for ahead in found.ahead:
        ahead.check(flow, is_exhausted)
    return found.ahead  # type: ignore[no-any-return]


def taken(flow: Flow, value: Any, is_exhausted: bool = False) -> Any:
    """The items of any value, for the one use that an iterator allows."""
    if (found := flow.one_shots.get(id(value))) is None:
        return value
    check(flow, value, is_exhausted)
    if found.loop is not flow.loop:
        raise TraceError(_USED_AGAIN)
    flow.used_up.append(found)
    return copy.copy(value)
