"""One state from those of several sides: variables, attributes, items, the result, and in-place writes."""

from __future__ import annotations

import collections
from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

from oxtrace import _core
from oxtrace._core import Tensor
from oxtrace._errors import TraceError
from oxtrace._flow import mixed, patterns
from oxtrace._flow.holders import MISSING, contents, holders_of, is_same
from oxtrace._flow.lists import Spoilt, TensorList, note_listed
from oxtrace._flow.numbers import SymbolicFloat, is_float
from oxtrace._flow.patterns import ANY, Leaf, Matcher, Same, Unmergeable
from oxtrace._flow.predicates import Predicate, is_safe_anywhere, selection
from oxtrace._flow.rewrite import OPERAND
from oxtrace._flow.sides import Side, TensorState
from oxtrace._flow.snapshot import ITEMS, Slot, Snapshot
from oxtrace._flow.state import Flow, Origin, Refusal

_RESULT = "the result"


class Unmerged:
    """Stands in a variable whose values could not be merged. Only reading it raises."""

    def __init__(self, message: str, site: Any) -> None:
        self.message, self.site = message, site

    def refuse(self, *args: Any) -> NoReturn:
        raise Refusal(self.message, self.site)

    __bool__ = __call__ = __oxtrace_tensor__ = refuse


class Partial(NamedTuple):
    """Stands in a variable that only some paths assign. Reading it needs that one of those was taken."""

    is_assigned: Any
    value: Any
    need: str


class Merged(NamedTuple):
    """One leaf."""

    leaf: Leaf
    values: list[Any]  # on each side
    slot: Slot | None  # if the leaf is all that a variable or an attribute holds


def _message(site: Any, name: str, problem: object) -> str:
    what = name if name == _RESULT else repr(name)
    return (
        f"{site.place}: {what} {problem}, depending on `{site.text}`, which is not known until the model "
        "runs; only tensors of one dtype and rank, and numbers, can differ there, as in cond and while_loop"
    )


class Merge:
    may_spoil = False

    def __init__(
        self, flow: Flow, site: Any, snapshot: Snapshot, blocks: Sequence[Any], is_loop: bool = False
    ) -> None:
        self.flow, self.site, self._snapshot, self._is_loop = flow, site, snapshot, is_loop
        self._matcher = Matcher(
            flow.dialect, lambda x: id(x) in snapshot.seen and not isinstance(x, tuple), is_loop
        )
        self._variables = {  # of the statement's own function, by their cells
            id(cell): name
            for block in blocks
            if block is not None
            for name, cell in zip(block.__code__.co_freevars, block.__closure__ or (), strict=True)
            if name in site.variables or name.startswith(OPERAND)
        }
        self._slots: dict[Any, Slot] = {}
        self._patterns: dict[Any, Any] = {_RESULT: Same(ANY, contents)}
        self._optional: dict[Any, Side] = {}  # variables that count as unassigned on that side
        self._needs: dict[Any, str] = {}  # what it takes to read those
        self.unmerged: list[Unmerged] = []
        self.written: dict[int, Tensor] = {}
        self.lost: dict[int, Tensor] = {}
        self.merged: list[Merged] = []
        self.values: list[Any] = []  # for each of those, once the statement has ended
        self.result: Any = None
        self.assigned: dict[str, Any] = {}  # to the variables
        self.assigned_within: dict[str, Any] = {}
        self.rows: list[Any] = []  # of the lists that were built, within a loop and after it
        self.goes_on: Any = None
        self.item: Any = None
        self.counter: Any = None  # of a loop
        self.entering: list[Any] = []  # and within a loop's body

    def _value(self, key: Any, side: Side) -> Any:
        if key == _RESULT:
            return side.result
        value = side.value(self._slots[key])
        if key[0] not in self._variables or type(value) is Unmerged:
            return value
        if value is MISSING or self._optional.get(key) is side:
            return False, ANY
        if type(value) is Partial and self._is_loop:
            self._needs.setdefault(key, value.need)
        return value[:2] if type(value) is Partial else (True, value)

    def _widened(self, key: Any, sides: Sequence[Side]) -> Any:
        pattern = self._patterns[key]
        for side in sides:
            value = self._value(key, side)
            if value is MISSING and not (type(pattern) is Same and pattern.value in (ANY, MISSING)):
                raise Unmergeable("exists or not")
            if type(value) is Unmerged:
                return value
            may_grow = key != _RESULT and key[1] is ITEMS
            try:
                pattern = self._matcher.widened(pattern, value, side.view, may_grow=may_grow)
            except Unmergeable:
                if type(pattern) is Same and pattern.value is MISSING:
                    raise Unmergeable("exists or not") from None
                raise
        return pattern

    def include(self, sides: Sequence[Side], is_first_round: bool = False) -> bool:
        """Widens the patterns, and tells whether any of them has changed."""
        before = dict(self._patterns), len(self.written), len(self.lost)
        self._matcher.opened.clear()
        self._matcher.tuples.clear()
        for side in sides:
            for key, (slot, _) in side.changes.items():
                name = self._variables.get(key[0])
                if key not in self._slots and not (name in self.site.unused or str(name).startswith(OPERAND)):
                    self._slots[key], self._patterns[key] = slot, Same(ANY, contents)
            for key, state in side.written.items():
                if state.value != TensorState.of(state.tensor).value:
                    self.written[key] = state.tensor
                if state.is_lost:
                    self.lost[key] = state.tensor
        for key, pattern in self._patterns.items():
            if type(pattern) is not Unmerged:
                self._patterns[key] = self._checked(key, sides, is_first_round)
        if self._is_loop:
            changed = {key[0] for key in self._slots}
            for value in self._matcher.opened:
                if any(id(holder) in changed for holder in holders_of(value) or ()):
                    what = f"a {type(value).__name__} is both changed and replaced in the loop"
                    raise Refusal(
                        f"{self.site.place}: {what} over `{self.site.text}`; do only one of the two",
                        self.site,
                    )
        return not is_same(before[0], self._patterns) or before[1:] != (len(self.written), len(self.lost))

    def _checked(self, key: Any, sides: Sequence[Side], is_first_round: bool) -> Any:
        try:
            return self._widened(key, sides)
        except Unmergeable as problem:
            message = _message(self.site, key if key == _RESULT else self._slots[key].name, problem)
        is_list = key != _RESULT and type(self._slots[key].holder) is list
        if is_list and self.may_spoil:
            self.flow.has_spoilt = True
            return Same([Spoilt(message)], contents)
        if key == _RESULT or key[0] not in self._variables:
            raise Refusal(message, self.site, is_list)
        # What a side leaves when it returns is hardly needed, nor what a loop of no round leaves.
        minor = sides[1:] if is_first_round else [x for x in sides if getattr(x.result, "returns", 0) is True]
        if minor and key not in self._optional:
            self._optional[key] = minor[0]
            if is_first_round:
                self._needs[key] = (
                    f"the loop over `{self.site.text}` at {self.site.short_place} makes a round, or "
                    f"{self._slots[key].name!r} starts as a tensor like those that the rounds give it"
                )
            return self._checked(key, sides, is_first_round)
        self.unmerged.append(Unmerged(message, self.site))
        return self.unmerged[-1]

    def flatten(self, sides: Sequence[Side]) -> None:
        """Lists the leaves in `merged`."""
        self.merged = []
        for key, pattern in self._patterns.items():
            if type(pattern) is not Unmerged and (leaves := patterns.leaves(pattern)):
                values = [patterns.flattened(pattern, self._value(key, side), side.view) for side in sides]
                slot = self._slots.get(key)
                for leaf, *each in zip(leaves, *values, strict=True):
                    is_whole = slot is not None and any(
                        side.value(slot) is x for side, x in zip(sides, each, strict=True)
                    )
                    self.merged.append(Merged(leaf, each, slot if is_whole else None))

    def share_memory(self, tensors: list[Any], owners: list[list[Any]]) -> None:
        """A merged tensor is a copy. Where a side gives an alias, a write to either must not go unnoticed.

        `owners` has, for each, the tensors whose memory it has on a side, and whether they are from outside.
        """
        groups: list[tuple[list[Tensor], dict[int, tuple[Tensor, bool]]]] = []
        group_of: dict[int, Any] = {}
        for tensor, own in zip(tensors, owners, strict=True):
            group: Any = ([tensor], {id(owner): (owner, is_outer) for owner, is_outer in own})
            for other in {id(x): x for key in list(group[1]) if (x := group_of.get(key))}.values():
                group[0].extend(other[0])
                group[1].update(other[1])
                other[0].clear()
            group_of.update(dict.fromkeys(group[1], group))
            groups.append(group)
        for members, sources in groups:
            outer = tuple(owner for owner, is_outer in sources.values() if is_outer)
            if members and (outer or members[1:]):
                _core.share_memory(tuple(members), outer)

    def store(self, values: Sequence[Tensor]) -> None:
        """Gives the tensors that were written in place their new values."""
        for tensor, value in zip(self.written.values(), values, strict=True):
            _core.store_tensor(tensor, value)
        for tensor in self.lost.values():
            _core.store_tensor(tensor, None)

    def note_origins(self, values: Sequence[Any], condition: Predicate | None, is_round: bool = True) -> None:
        """Keeps what a merged value does not show: which object it is, and of which type, on each side.

        `condition` tells when it is the first side's. Within a loop there is none.
        """
        source = mixed.MergeSite(f"`{self.site.text}`, at {self.site.short_place}", self.site, is_round)
        for value, (leaf, sources, _) in zip(values, self.merged, strict=True):
            self.flow.origins[id(value)] = Origin(value, [x for x in sources if x is not ANY], self.site)
            if leaf.kind is not list:
                mixed.note(self.flow, value, sources, condition, source)
            if type(value) is SymbolicFloat:
                a, b = (x is ANY or is_float(x) for x in sources)
                a, b = (is_safe_anywhere(x) and x for x in (a, b))
                if a is not True or b is not True:
                    value.is_float = condition is not None and selection(condition, a, b)
                    value.origin = source.text

    def assign(self, values: Sequence[Any], is_final: bool = True) -> Any:
        """Puts a value at each leaf, and returns the result."""
        remaining, dialect, result = iter(values), self.flow.dialect, None
        made: list[Any] = []
        for key, pattern in self._patterns.items():
            value: Any = (
                pattern if type(pattern) is Unmerged else patterns.built(dialect, pattern, remaining, made)
            )
            if key == _RESULT:
                result = self.result = value
                continue
            slot = self._slots[key]
            if key[0] in self._variables and type(value) is not Unmerged:
                need = f"{slot.name!r} was assigned under `{self.site.text}`, at {self.site.short_place}"
                need = self._needs.get(key, need)
                value = (
                    value[1]
                    if value[0] is True
                    else MISSING
                    if value[0] is False
                    else Partial(value[0], value[1], need)
                )
                if value is not MISSING:
                    (self.assigned if is_final else self.assigned_within)[slot.name] = value
            elif (
                slot.key is ITEMS and type(value) is not list and type(slot.holder) not in (list, type(value))
            ):
                raise Refusal(_message(self.site, slot.name, "differs in length"), self.site)
            slot.put(value)
        self.rows = self.rows * is_final + [x.rows for x in made if type(x) is TensorList]
        if self.rows and dialect.tells_facts:  # no replay checks what plain code makes of such a list
            self.flow.rewrite_all()
        for value in made:
            if isinstance(value, tuple):
                self.flow.origins[id(value)] = Origin(value, self._matcher.tuples, self.site)
        if is_final:
            self._watch_copies(made)
        return result

    def _watch_copies(self, made: list[Any]) -> None:
        """A merged list or object is a new one. That shows to `is`, and if it or its model changes."""
        opened = self._matcher.opened
        counts = collections.Counter(map(id, opened))
        shared = [x for x in opened if self._matcher.is_old(x) or counts[id(x)] > 1 + self._is_loop]
        if not shared:
            return
        kinds = set(map(type, shared))
        objects = [*shared, *(x for x in made if type(x) in kinds)]
        for value in objects[len(shared) :]:
            self.flow.origins[id(value)] = Origin(value, shared, self.site)
        held = [(holder, contents(holder)) for x in objects for holder in holders_of(x) or ()]
        site = self.site

        def check() -> None:
            if not all(is_same(before, contents(holder)) for holder, before in held):
                raise Refusal(
                    f"{site.place}: which {type(shared[0]).__name__} a variable holds depends on "
                    f"`{site.text}`, and the code changes one of them later; change a copy",
                    site,
                )

        self.flow.copies.append(check)

    def owners(self, index: int, side: Side) -> list[tuple[Tensor, bool]]:
        """For `share_memory`. The side has to be resumed."""
        value, dialect = self.merged[index].values[not side.holds], self.flow.dialect
        if value is ANY or dialect.kind(value) is not Tensor:
            return []
        owner = _core.memory_owner(dialect.lowered(value))
        return [(owner, not side.body or TensorState.of(owner).body < side.body)]

    def layout(self, index: int) -> int:
        dialect = self.flow.dialect
        tensors = (x for x in self.merged[index].values if x is not ANY and dialect.kind(x) is Tensor)
        return max((TensorState.of(dialect.lowered(x)).layout for x in tensors), default=0)

    def outputs(self, indices: Sequence[int], side: Side) -> list[Tensor]:
        """Of a side that is resumed: these leaves, and then the tensors that are written in place."""
        dialect = self.flow.dialect
        try:
            values = [
                self.merged[i].leaf.output(dialect, self.merged[i].values[not side.holds]) for i in indices
            ]
        except TraceError as error:
            raise Refusal(f"{self.site.place}: after `{self.site.text}`, {error}", self.site) from None
        values += [_core.tensor_at(self.flow.graph, TensorState.of(x).value) for x in self.written.values()]
        return [
            _core.as_tensor(x, None) for x in values
        ]  # each keeps its value when the side's writes are undone

    def received(
        self, indices: Sequence[int], tensors: Sequence[Tensor], owners: dict[int, list[Any]]
    ) -> dict[int, Any]:
        """The code's values for what a node or a body's inputs give, in the order of `outputs`."""
        dialect = self.flow.dialect
        self.store(tensors[len(indices) :])
        found = {i: _core.as_tensor(tensor, None) for i, tensor in zip(indices, tensors, strict=False)}
        shared = [i for i in indices if self.merged[i].leaf.kind is Tensor]
        for i in shared:
            _core.place_tensor(found[i], 0, self.layout(i))
        self.share_memory([found[i] for i in shared], [owners.get(i, []) for i in shared])
        for i in shared:
            if any(id(owner) in self.flow.listed for owner, _ in owners.get(i, ())):
                note_listed(found[i])
        for i, tensor in found.items():
            leaf, values, _ = self.merged[i]
            if leaf.kind is not list:
                found[i] = dialect.lifted(
                    leaf.kind, leaf.received(tensor), [x for x in values if x is not ANY]
                )
        return found
