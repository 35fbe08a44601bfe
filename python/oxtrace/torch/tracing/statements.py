"""Wrapped code's side of `oxtrace._flow`: its values, and the log of the statements that were traced."""

from __future__ import annotations

import contextlib
import functools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import torch

from oxtrace import _core
from oxtrace._core import Dim, Tensor
from oxtrace._errors import TraceError
from oxtrace._flow import predicates
from oxtrace._flow.dialect import Dialect
from oxtrace._flow.facts import Facts
from oxtrace._flow.lists import Rows, TensorList
from oxtrace._flow.predicates import TensorCondition
from oxtrace.torch import _private
from oxtrace.torch.proxies.number_functions import symbolic_form
from oxtrace.torch.proxies.path import Answer, Question
from oxtrace.torch.proxies.sym_node import RELATIONS, Formula, SymNode
from oxtrace.torch.proxies.sym_numbers import SYMBOLIC, number_of
from oxtrace.torch.proxies.traced import Call, Traced, symbolic, torch_dtype
from oxtrace.torch.tracing.symbolic_pass import Logged, Mark, Run

_RELATIONS = {sign: name for name, sign in RELATIONS.items()}
_NOWHERE: Any = None


@dataclass(eq=False)
class Stretch:
    """The whole pass, one side of a branch or a loop's body, as a part of the log."""

    statement: Statement | None = None
    holds: bool = True
    start: int = 0
    end: int = 0
    error: Exception | None = None
    jumps: bool = False
    codes: Sequence[Any] = ()  # the user's, that it can reach
    writes: tuple[int, int] = (0, 0)  # how many the pass had made at its start and its end
    needs: list[Answer] = field(default_factory=list)  # what its guards ask of the sizes
    guarded: set[Any] = field(default_factory=set)  # the sites at which the model fails on the other side
    visits: Counter[Any] = field(default_factory=Counter)
    answers: dict[Any, bool] = field(default_factory=dict)  # to the branches that were decided
    events: dict[Any, Any] = field(default_factory=dict)  # by site, and by how often that has been visited

    def statements(self) -> Iterator[Statement]:
        """All inside it, in order."""
        for statement in self.events.values():
            if type(statement) is Statement:
                yield statement
                for side in statement.sides.values():
                    yield from side.statements()

    def stretches(self) -> list[Stretch]:
        return [side for statement in self.statements() for side in statement.sides.values()]

    def chain(self) -> list[Stretch]:
        return [self] if self.statement is None else [*self.statement.parent.chain(), self]


@dataclass(eq=False)
class Statement:
    site: Any
    test: Any
    condition: Any
    is_loop: bool
    parent: Stretch
    start: int
    answers: int  # that the path had then
    end: int = 0
    sides: dict[bool, Stretch] = field(default_factory=dict)
    merge: Any = None

    @property
    def form(self) -> Any:
        """Equal in two passes whose `given` and `taken` correspond."""
        sides = [(holds, side.writes, side.error is None) for holds, side in self.sides.items()]
        return self.site, self.is_loop, sides, len(self.given), len(self.taken)

    @property
    def given(self) -> list[Any]:
        """The values that the If or the Loop has given to the code."""
        merge = self.merge
        return [] if merge is None else [*merge.values, *merge.entering, merge.counter, *merge.rows]

    @property
    def taken(self) -> list[Any]:
        """And those that it has made them from."""
        merge = self.merge
        return [self.test, *([merge.goes_on, *(x.values for x in merge.merged)] if merge else ())]

    @functools.cached_property
    def is_on_sizes(self) -> bool:
        return all(map(predicates.claim_of, predicates.comparisons(self.condition)))


def answers_for(condition: Any, holds: bool) -> list[Answer]:
    """Some answers about sizes with which the condition comes out so."""
    found = predicates.cases(condition, holds)
    return [(Question(_NOWHERE, "", claim), answer) for claim, answer in (found[0] if found else ())]


def merged(*sources: Any) -> None:
    """Stands for an If or a Loop in the record of what a tensor was computed from."""


def listed(*sources: Any) -> None:
    """And this for the indexing of a TensorList."""


class TorchValues(Dialect):
    """What the symbolic pass and the replay do alike, so that they make the same calls."""

    shadowed: ClassVar = {id(symbolic_form(function)): function for function in (len, min, max)}
    tells_facts = False  # passes are compared by their calls, so no lowering may depend on a pass's facts

    def __init__(self, run: Run) -> None:
        self.run = run
        self.stretch = run.statements = run.statements or Stretch()

    @property
    def facts(self) -> Facts:
        return self.run.path.facts

    @facts.setter
    def facts(self, facts: Facts) -> None:
        self.run.path.facts = facts

    def kind(self, value: Any) -> type | None:
        kind = type(value)
        if issubclass(kind, SYMBOLIC):
            return value.node.kind  # type: ignore[no-any-return]
        return Tensor if issubclass(kind, torch.Tensor) else super().kind(value)

    def length(self, tensor: Any) -> Any:
        traced = vars(tensor).get("_traced", tensor) if type(tensor) is torch.Tensor else tensor
        is_unknown = type(traced) is Traced and traced.sizes and type(traced.sizes[0]) is not int
        return tensor.shape[0] if is_unknown else None

    def item(self, tensor: Any) -> Any:
        return tensor.item()

    def truth(self, site: Any, value: Any) -> Any:
        kind = type(value)
        # No If around the whole call can test what the call computes. So an empty result fails the run.
        is_stuck = issubclass(kind, SYMBOLIC) and self.run.session.is_unmergeable(site)
        if is_stuck and (answer := value.node.require_not_empty()) is not None:
            self.stretch.guarded.add(site)
            return answer
        if not issubclass(kind, (torch.Tensor, *SYMBOLIC)) or not self.run.session.is_local(site):
            return bool(value)
        if issubclass(kind, torch.Tensor):
            value = (value if value.dtype is torch.bool else value != 0).item()
        elif value.node.kind is not bool:
            value = value != 0
        if type(value) is bool or self.is_replay:
            return bool(value)
        known = predicates.decided(self.facts, self.lowered(value))
        return value if known is None else known

    def function(self, function: Any) -> Any:
        return None if (form := symbolic_form(function)) is function else form


class TorchDialect(TorchValues):
    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._conditions: dict[int, tuple[Any, Any]] = {}  # from a node's value to a Condition, and back
        self._statement: Statement | None = None  # whose values are being merged

    def _pair(self, value: Any, condition: Any) -> None:
        self._conditions[id(value)] = value, condition
        self._conditions.setdefault(id(condition), (condition, value))

    def _condition(self, value: Any) -> Any:
        if type(value) is bool:
            return value
        if id(value) not in self._conditions:
            if type(value) is Formula:
                parts = list(map(self._condition, value.parts))
                join = predicates.conjunction if value.kind == "all" else predicates.disjunction
                condition = (
                    predicates.negation(parts[0]) if value.kind == "not" else functools.reduce(join, parts)
                )
            else:
                condition = value.condition(True) if type(value) is Question else TensorCondition(value.value)
            self._pair(value, condition)
        return self._conditions[id(value)][1]

    def _formula(self, condition: Any) -> Any:
        if type(condition) is bool or id(condition) in self._conditions:
            return condition if type(condition) is bool else self._conditions[id(condition)][1]
        value: Any
        if sign := predicates.connective(condition):
            parts = (condition._left,) if sign == "~" else (condition._left, condition._right)
            value = Formula({"~": "not", "&": "all", "|": "any"}[sign], tuple(map(self._formula, parts)))
        elif type(condition) is TensorCondition:
            value = self._traced(condition._left, torch.bool, ())
        else:
            a, b = (SymNode(int, x) for x in (condition._left, condition._right))
            value = a.compare(_RELATIONS[condition._sign], b).value
        if type(value) is not bool:
            self._pair(value, condition)
        return value

    def lowered(self, value: Any) -> Any:
        if issubclass(type(value), torch.Tensor):
            with _private.without_torch_function():
                self.run.depth += 1
                try:
                    return self.run.adopted(value).value
                finally:
                    self.run.depth -= 1
        if not issubclass(type(value), SYMBOLIC):
            return super().lowered(value)
        node = value.node
        if node.kind is bool:
            node.is_decided = True
            return self._condition(node.value)
        if type(node.value) is not Traced or node.kind is float:
            return getattr(node.value, "value", node.value)
        if not _core.is_in_view(node.value.value):  # its side is paused
            return node.value.value
        size = _core.as_integer(node.value.value.long())
        if isinstance(size, Dim) and str(size).isidentifier():
            self.facts.definitions.setdefault(str(size), node.value)
        return size

    def _traced(self, tensor: Tensor, dtype: torch.dtype, sources: Sequence[Any]) -> Traced:
        run = self.run
        with _private.without_torch_function():
            run.depth += 1
            try:
                sources = [run.adopted(x) if issubclass(type(x), torch.Tensor) else x for x in sources]
            finally:
                run.depth -= 1
        is_item = any(type(x) is Rows for x in sources)
        tested = [self._statement.test] if self._statement and not is_item else []
        call = (
            Call(listed, tuple(sources), {}, 0)
            if is_item
            else Call(merged, (*sources, *tested), {}, len(run.writes))
        )
        traced = Traced.of(run, dtype, call)
        traced.value = tensor
        for source in sources:
            if type(source) is Traced:
                traced.needs_gradient |= source.needs_gradient
                run.real.note_merge(source)
        return traced

    def lifted(self, kind: type, value: Any, sources: Sequence[Any] = ()) -> Any:
        if kind is int:
            return symbolic(value)
        if kind is bool:
            is_on_data = not all(map(predicates.claim_of, predicates.comparisons(value)))
            if (
                is_on_data and sources[1:]
            ):  # a variable of its own, which a replay sets by the side that it takes
                formula = self._traced(predicates.as_bool_tensor(value), torch.bool, sources)
                self._conditions[id(formula)] = formula, value
            else:
                formula = self._formula(value)
            node = SymNode(bool, formula)
            node.is_decided = True
            return number_of(node)
        if kind is float:
            return number_of(SymNode(float, self._traced(value, torch.float64, sources)))
        dtypes = [x.dtype for x in sources if issubclass(type(x), torch.Tensor)]
        if len({x.is_complex for x in dtypes}) > 1:
            raise TraceError("a tensor is complex on one side of a branch, and real on the other")
        return self._traced(value, dtypes[0] if dtypes else torch_dtype(value.dtype), sources)

    def is_from_outside(self, tensor: Any) -> bool:
        if type(tensor) is Traced:
            return tensor.parameter is not None or _core.is_in_view(tensor.value)
        return (
            self.run.real.is_in_view(tensor)
            if isinstance(tensor, torch.Tensor)
            else super().is_from_outside(tensor)
        )

    def is_failure(self, error: Exception) -> bool:
        """The replay will show whether it is."""
        log = self.run.log
        return (
            not isinstance(error, TraceError)
            and not any(call.result is error for call in log[-2:])
            and super().is_failure(error)
        )

    def visit(self, site: Any) -> None:
        self.stretch.visits[site] += 1

    def _log(self, site: Any, event: Any) -> None:
        self.stretch.events[site, self.stretch.visits[site]] = event

    def answer(self, site: Any, answer: bool) -> bool:
        self.stretch.answers[site, self.stretch.visits[site]] = answer
        return answer

    def is_unknown(self, site: Any, is_unknown: bool) -> bool:
        self.visit(site)
        if is_unknown:
            self._log(site, True)
        return is_unknown

    def item_of(self, site: Any, items: Any, index: Any) -> Any:
        self.visit(site)
        item = items[index]
        if type(items) is TensorList and (type(item) is tuple or self.is_symbolic(item)):
            self._log(site, item)
        return item

    def note_round(self, site: Any) -> None:
        self._log(site, True)

    def note_guard(self, condition: Any) -> None:
        self.stretch.needs += answers_for(condition, True)

    def begin(self, site: Any, test: Any, is_loop: bool) -> Statement:
        run = self.run
        statement = Statement(
            site, test, self.lowered(test), is_loop, self.stretch, len(run.log), len(run.path.answers)
        )
        self._log(site, statement)
        self._statement = statement
        return statement

    def _barrier(self) -> int:
        self.run.log.append(Logged(Mark.STATEMENT, (), {}, None, True))
        return len(self.run.log)

    @contextlib.contextmanager
    def side(self, record: Statement, side: Any) -> Iterator[None]:
        run, path, outer = self.run, self.run.path, self.stretch
        stretch = self.stretch = record.sides[side.holds] = Stretch(record, side.holds, self._barrier())
        stretch.codes = side.codes
        assumed, writes = len(path.assumed), len(run.writes)
        path.body_depth += 1
        try:
            with run.real.within(side.body, side.parent):
                yield
        finally:
            path.body_depth -= 1
            stretch.needs += path.assumed[assumed:]
            del path.assumed[assumed:]
            stretch.end, stretch.writes = len(run.log), (writes, len(run.writes))
            stretch.error, stretch.jumps = side.error, getattr(side.result, "skips", False) is True
            self.stretch, self._statement = outer, record
            record.end = self._barrier()

    def end(self, record: Statement, merge: Any) -> None:
        record.merge, record.end = merge, self._barrier()
        for question, answer in self.run.path.answers[record.answers :]:  # they hold for the whole pass
            if question.claim is not None:
                self.facts.assume(question.claim, answer)

    def mark(self) -> Callable[[], None]:
        run, stretch = self.run, self.stretch
        lists: list[list[Any]] = [run.log, run.refusals, run.truths, run.path.assumed, stretch.needs]
        lengths, visits, events = list(map(len, lists)), stretch.visits.copy(), len(stretch.events)
        text_refusal = run.text_refusal

        def forget() -> None:
            for items, length in zip(lists, lengths, strict=True):
                del items[length:]
            while len(stretch.events) > events:
                stretch.events.popitem()
            stretch.visits, run.text_refusal = visits.copy(), text_refusal

        return forget

    def joined(self, name: str, items: TensorList, dim: Any, has_dtype: bool) -> Traced:
        """`stack`, `cat` or `tensor` of a list of unknown length."""
        tensor = items.as_tensor(has_dtype) if name == "tensor" else items.__oxtrace_join__(name, dim)
        return self._traced(tensor, torch_dtype(tensor.dtype), [items.rows, name, dim])
