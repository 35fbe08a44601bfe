"""Whether the pass for the usual sizes also computes what the pass for some special ones does."""

from __future__ import annotations

import enum
from collections import Counter
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
import torch

from oxtrace._core import Dim, Tensor, memory_owner, operands_in
from oxtrace._flow.facts import Claim, renamed, symbols
from oxtrace._flow.lists import Rows
from oxtrace._flow.patterns import Leaf
from oxtrace.torch.lowerings.dispatch import plan_for
from oxtrace.torch.proxies.objects import ObjectSnapshot
from oxtrace.torch.proxies.path import Place, Question
from oxtrace.torch.proxies.sym_numbers import SYMBOLIC, SymBoolProxy, SymFloatProxy, SymIntProxy
from oxtrace.torch.proxies.traced import Call, Depends, Traced, evaluated
from oxtrace.torch.tracing.journal import Change
from oxtrace.torch.tracing.ports import Port
from oxtrace.torch.tracing.symbolic_pass import Logged, Mark, Run

_MAY_CHANGE_NOTHING = {"expand", "expand_as", "broadcast_to", "view", "reshape", "contiguous"}
_MAY_CHANGE_NOTHING |= {"pad", "__getitem__"}
_TAKE_ANY_SIZE = {"to", "float", "long", "clone", "contiguous", "unsqueeze", "transpose", "cat"}
_TAKE_ANY_SIZE |= {"any", "all", "sum", "item", "__bool__"}
_SEQUENCES = (tuple, list, torch.Size)
_BY_VALUE = (type(None), str, bytes, complex, enum.Enum, np.generic, np.dtype, torch.dtype, torch.device)


def _number(value: Any) -> Any:
    return value.node.value if type(value) in (SymIntProxy, SymFloatProxy, SymBoolProxy) else value


def _is_slicing(index: Any) -> bool:
    items = index if isinstance(index, tuple) else (index,)
    return all(item is ... or item is None or isinstance(item, slice) for item in items)


def _may_fail(call: Logged) -> bool:
    """Whether an empty operand may make the call fail, as it does `x[0]` or `x.amax()`."""
    if type(call.function) in (Port, Mark):
        return True
    plan = plan_for(call.function)
    if call.result is Mark.CONSTANT or plan.is_pointwise or plan.name in _TAKE_ANY_SIZE:
        return False
    return not (plan.name == "__getitem__" and _is_slicing(call.args[1]))


def _fails_no_sooner(usual: Run, special: Run) -> bool:
    """Whether each call that may fail on an empty input is one that torch makes on that input too."""
    usuals, specials = (
        Counter(call.function for call in run.log if _may_fail(call)) for run in (usual, special)
    )
    return usuals <= specials


class _Matched(NamedTuple):
    """A tensor's sizes, queued behind its operands: once those are found equal, these are equal too."""

    sizes: tuple[Any, ...]


class PassComparison:
    """Compares the calls behind two sets of results, given what the special pass knows about sizes."""

    def __init__(self, usual: Run, special: Run) -> None:
        self._usual, self._special = usual, special
        self._facts = special.path.facts.copy()
        self._written = usual.written().keys() | special.written().keys()
        self._partners: dict[int, int] = {}  # of written tensors, for which it matters which is which
        self._seen: set[tuple[int, int]] = set()
        self._pending: list[tuple[Any, Any]] = []
        self._settled: dict[int, bool] = {}
        self._may_be_empty = special.has_empty_input() and _fails_no_sooner(usual, special)
        self._sees_writes = False
        self._counterparts: dict[int, Any] = {}  # of what the usual pass's Ifs and Loops give
        self._symbols: dict[str, str] = {}  # and of the sizes that come with that

    def _pair(self, a: Any, b: Any) -> None:
        a, b = _number(a), _number(b)
        if type(a) is Traced and type(b) is Traced:
            self._counterparts[id(a)] = b
            for sizes in zip(a.sizes, b.sizes, strict=False):
                self._pair(*sizes)
        elif type(a) is Rows:
            self._counterparts[id(a)] = b
        elif all(type(x) is Dim and symbols(x) == {str(x): True} for x in (a, b)):
            self._symbols.setdefault(str(a), str(b))

    def _statements_agree(self) -> bool:
        """By induction: what they give is taken to be equal, and all that they take is compared."""
        usual, special = (list(run.statements.statements()) for run in (self._usual, self._special))
        if [x.form for x in usual] != [x.form for x in special]:
            return False
        for a, b in zip(usual, special, strict=True):
            for pair in zip(a.given, b.given, strict=True):
                self._pair(*pair)
        self._sees_writes = bool(usual)
        return self._all([x.taken for x in usual], [x.taken for x in special])

    def _are_equal(self, a: Any, b: Any) -> bool:
        return self._facts.equal(a, b) or (
            bool(self._symbols) and self._facts.equal(renamed(a, self._symbols), renamed(b, {}))
        )

    def agrees(self, usual_results: list[Any], special_results: list[Any]) -> bool:
        if not (self._statements_agree() and self._all(usual_results, special_results)):
            return False
        return not self._sees_writes or self._all(self._usual.writes, self._special.writes)

    def _all(self, usual: list[Any], special: list[Any]) -> bool:
        self._pending = [(usual, special)]
        while self._pending:
            if not self._match(*self._pending.pop()):
                return False
        return True

    def _queue(self, a: Any, b: Any) -> None:
        """Adds pairs to the stack of what is still to compare, reversed so that the first is popped first."""
        self._pending += [pair for pair in zip(a[::-1], b[::-1], strict=False) if pair[0] is not pair[1]]

    def _sizes_match(self, a: tuple[Any, ...], b: tuple[Any, ...]) -> bool:
        return len(a) == len(b) and all(map(self._facts.equal, a, b))

    def _is_empty(self, tensor: Traced) -> bool:
        return any(self._facts.equal(size, 0) for size in tensor.sizes)

    def _changes_nothing(self, tensor: Traced) -> bool:
        call = tensor.source
        name = getattr(call.function, "__name__", "") if type(call) is Call else ""
        if name not in _MAY_CHANGE_NOTHING or not call.args or not isinstance(call.args[0], Traced):
            return False
        if (
            name == "pad"
            and id(tensor) not in self._written
            and len(self._usual.writes) <= call.writes_before
        ):
            return all(
                isinstance(n, int | Dim) and self._facts.equal(n, 0) for n in map(_number, call.args[1])
            )
        if name == "__getitem__":
            items = call.args[1] if isinstance(call.args[1], tuple) else (call.args[1],)
            if not all(item is ... or isinstance(item, slice) for item in items):
                return False
        elif name == "pad" or (name == "contiguous" and self._written):
            return False
        return tensor.dtype is call.args[0].dtype and self._sizes_match(tensor.sizes, call.args[0].sizes)

    def _is_settled(self, value: Any) -> bool:
        """Whether it follows from the facts alone, without inputs or weights."""
        if isinstance(size := _number(value), Dim):
            low, high, _ = self._facts.span(size)
            return bool(low == high)
        if not isinstance(value, Traced):
            return not isinstance(value, SYMBOLIC)
        if id(value) in self._written or value.depends_on & ~Depends.SIZES:
            return False
        if id(value) not in self._settled:
            call = value.source
            arguments = operands_in((call.args, call.kwargs)) if isinstance(call, Call) else []
            self._settled[id(value)] = all(map(self._is_settled, arguments))
        return self._settled[id(value)]

    def _settled_size(self, size: Any) -> int:
        return int(self._facts.span(size.node.value).low)

    def _match_tensors(self, a: Traced, b: Traced) -> bool:
        if (id(a), id(b)) in self._seen:
            return True
        self._seen.add((id(a), id(b)))
        while self._changes_nothing(a):
            a = a.source.args[0]
        while self._changes_nothing(b):
            b = b.source.args[0]
        if self._may_be_empty and self._is_empty(b) and self._sizes_match(a.sizes, b.sizes):
            return bool(a.dtype == b.dtype)
        self._sees_writes |= isinstance(a.source, Call) or id(a) in self._written or id(b) in self._written
        if id(a) in self._written or id(b) in self._written:
            pairs = (id(a), id(b)), (id(b), id(a))
            if any(self._partners.setdefault(one, other) != other for one, other in pairs):
                return False
        if a.depends_on != b.depends_on and self._is_settled(a) and self._is_settled(b):
            # Where a size has become a number, torch itself has computed what the usual pass records.
            self._pending.append((evaluated(a, self._settled_size), evaluated(b, self._settled_size)))
            return True
        self._pending += [(_Matched(a.sizes), _Matched(b.sizes)), (a.source, b.source)]
        return a.position == b.position

    def _match(self, a: Any, b: Any) -> bool:
        if a is b:
            return True
        a, b = _number(a), _number(b)
        if id(a) in self._counterparts:
            return self._counterparts[id(a)] is b
        if type(a) is Traced and type(b) is Traced:
            return self._match_tensors(a, b)
        if type(a) is Call and type(b) is Call:
            if a.kwargs or b.kwargs:
                self._pending.append((a.kwargs, b.kwargs))
            self._queue(a.args, b.args)
            return (
                a.function == b.function and len(a.args) == len(b.args) and a.writes_before == b.writes_before
            )
        if type(a) in (int, Dim) and type(b) in (int, Dim):
            return self._are_equal(a, b)
        if type(a) is not type(b) and not (type(a) in _SEQUENCES and type(b) in _SEQUENCES):
            return False
        if isinstance(a, _Matched):
            for x, y in zip(a.sizes, b.sizes, strict=False):
                self._pair(x, y) if self._counterparts or self._symbols else None
                difference = x - y
                if isinstance(difference, Dim) and not self._facts.equal(difference, 0):
                    self._facts.assume(Claim(difference, True), True)
            return True
        if isinstance(a, Question):
            a, b = a.claim or [a.tensor], b.claim or [b.tensor]
        if isinstance(a, Rows | Leaf):
            self._pending += [(a.appended, b.appended)] if isinstance(a, Rows) else []
            return isinstance(a, Leaf) or bool(a.appended)
        if isinstance(a, slice):
            a, b = (a.start, a.stop, a.step), (b.start, b.stop, b.step)
        if isinstance(a, dict):
            self._pending += [(value, b.get(key)) for key, value in a.items()]
            return bool(a.keys() == b.keys())
        if isinstance(a, tuple | list):
            self._queue(a, b)
            return len(a) == len(b)
        if isinstance(a, torch.Tensor):
            is_weight = self._usual.session.names.is_weight
            alike = a.dtype == b.dtype and a.shape == b.shape and not (is_weight(a) or is_weight(b))
            return alike and bool(((a == b) | ((a != a) & (b != b))).all())
        if isinstance(a, np.ndarray):
            return a.dtype == b.dtype and np.array_equal(a, b)
        return repr(a) == repr(b) if isinstance(a, float) else isinstance(a, _BY_VALUE) and bool(a == b)


class Outcome(NamedTuple):
    """What a pass that did not fail has given."""

    run: Run
    snapshot: ObjectSnapshot  # of the result and the arguments
    traced: list[Any]  # its leaves as torch code sees them
    leaves: list[Any]  # and as oxtrace code does
    written_tensors: list[tuple[Tensor, Tensor]]  # the caller's, with their values at the end
    changes: list[Change]  # to modules and variables
    others: tuple[Outcome, ...] = ()  # of the passes for other sizes, once this one is the model's
    is_whole: bool = True  # and not one side of an If

    def _results(self, places: Collection[Place]) -> list[Any]:
        asked = {question.place: question for question, _ in self.run.path.answers}
        results = [x for x in self.traced if id(x) not in self.snapshot.order]
        return results + [asked[place].tensor if place in asked else NotImplemented for place in places]

    def covers(self, other: Outcome, checked: Collection[Place] = ()) -> bool:
        """Whether it also computes the other's results, and what the other checks at these places."""
        if self is other:
            return True
        ours, places = ([q.place for q, _ in x.run.path.answers if q.place in checked] for x in (self, other))
        if set(ours) - set(places) and not _fails_no_sooner(self.run, other.run):
            return False  # as `x[0]` would in `if len(x): assert x[0] > 0`
        inputs = {id(memory_owner(x)) for x in self.run.session.inputs}
        if any(id(x) not in inputs for x, _ in (*self.written_tensors, *other.written_tensors)):
            return False  # oxtrace's own writes are not compared
        if self.run.path.checks != other.run.path.checks:
            return False
        return self.snapshot.outline == other.snapshot.outline and PassComparison(self.run, other.run).agrees(
            self._results(places), other._results(places)
        )
