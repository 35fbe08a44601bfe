"""Takes back what one pass through the user's code changes, and keeps what other threads change meanwhile.

A module is noted when the tracing thread first touches it, and one of its attributes when that is first read.
Modules are put back for good. The variables of functions and hooks are where users collect tensors, so those
get the changes of the pass that counts.
"""

from __future__ import annotations

import contextlib
import functools
import types
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple

import torch

from oxtrace import _core
from oxtrace._core import Tensor
from oxtrace._errors import TraceError
from oxtrace.torch import _private
from oxtrace.torch._objects import (
    PLAIN,
    Contents,
    Fields,
    Snapshot,
    contents,
    flat,
    holders_of,
    is_same,
    refill,
    values_in,
)
from oxtrace.torch._path import INSTALLED, OURS

_FUNCTIONS = (types.FunctionType, types.MethodType, functools.partial)
_UNWATCHED = PLAIN | {types.MethodType, types.FunctionType}
_TORCHS = _private.MODULE_FIELDS | {"__dict__", "__class__"}
_TABLES = {dict, OrderedDict, set}  # a TorchScript module has others
_MOST_ITEMS = 100_000  # a variable that holds more is a data set, and no place to collect tensors in
_MISSING = object()

_recording: ContextVar[Journal | None] = ContextVar("oxtrace.torch.journal", default=None)
_open: list[Journal] = []  # of all threads
_get_attribute = object.__getattribute__


def get_attribute(module: Any, name: str) -> Any:
    """`Module.__getattribute__` while any thread traces."""
    journal = _recording.get()
    if journal is not None and id(module) not in journal.seen:
        journal.note_module(module)
    value = _get_attribute(module, name)
    if name in _TORCHS or type(value) in _UNWATCHED:
        return value
    if journal is not None and id(value) not in journal.seen:
        journal.note(value)
    for other in _open:
        if other is not journal:
            other.read_by_others[id(value)] = value
    return value


def noting_others(setter: Callable[..., Any]) -> Callable[..., Any]:
    """A method of Module that sets or deletes an attribute or a hook, which tells other threads' journals."""

    @functools.wraps(setter)
    def set_attribute(module: Any, /, *args: Any, **kwargs: Any) -> Any:
        result = setter(module, *args, **kwargs)
        key = result.id if result is not None else args[0] if args else kwargs["name"]
        _tell_others(_recording.get(), module, key)
        return result

    return set_attribute


def _tell_others(journal: Journal | None, module: Any, key: Any) -> None:
    for other in _open:
        if other is not journal:
            other.set_by_others.setdefault(id(module), set()).add(key)


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if type(constant) is types.CodeType:
            yield from _names_in(constant)


def _variables(function: Any) -> list[Any]:
    """Holders for all that a function can reach by name."""
    if type(function) is types.MethodType:
        return [[function.__func__, function.__self__]]
    if type(function) is functools.partial:
        return [[function.func, function.args], function.keywords]
    holders: list[Any] = [Fields(cell, ("cell_contents",)) for cell in function.__closure__ or ()]
    if function.__code__.co_filename.startswith(INSTALLED):
        return holders
    names = tuple(dict.fromkeys(_names_in(function.__code__)))
    spaces = [function.__globals__]
    for value in map(function.__globals__.get, names):  # as in `helpers.features.append(x)`
        if type(value) is types.ModuleType and not str(vars(value).get("__file__", OURS)).startswith(
            INSTALLED
        ):
            spaces.append(vars(value))
    return [*holders, [function.__defaults__], *(Fields(space, names) for space in spaces)]


def _identity(holder: Any) -> Any:
    return (id(holder.owner), holder.names) if type(holder) is Fields else id(holder)


class _Record(NamedTuple):
    holder: Any
    held: Contents
    module: Any = None  # whose attributes these are
    is_variable: bool = False


class Change(NamedTuple):
    """What a pass did to a holder."""

    holder: Any
    before: Contents
    after: Contents

    def redo(self, convert: Callable[[Any], Any]) -> None:
        now, before = contents(self.holder), self.before
        after = Snapshot(self.after).converted(convert)
        if isinstance(now, list):
            has_grown = is_same(before, after[: len(before)])
            refill(self.holder, now + after[len(before) :] if has_grown else after)
        else:
            assert isinstance(before, dict)
            refill(self.holder, _updated(now, after, _changed_keys(before, after)))


def _changed_keys(a: dict[Any, Any], b: dict[Any, Any]) -> list[Any]:
    return [key for key in {**a, **b} if a.get(key, _MISSING) is not b.get(key, _MISSING)]


def _updated(held: dict[Any, Any], source: dict[Any, Any], keys: Iterable[Any]) -> dict[Any, Any]:
    merged = held | {key: source.get(key, _MISSING) for key in keys}
    return {key: value for key, value in merged.items() if value is not _MISSING}


class Journal:
    """`is_traced` tells the values that only tracing makes. `collectors` is shared by one call's passes."""

    def __init__(self, is_traced: Callable[[Any], bool], collectors: set[Any]) -> None:
        self._is_traced, self._collectors = is_traced, collectors
        self.seen: dict[int, Any] = {}
        self.read_by_others: dict[int, Any] = {}
        self.set_by_others: dict[int, set[Any]] = {}
        self._records: list[_Record] = []
        self._empty: list[tuple[Any, list[Any]]] = []  # each module's dozen empty tables of hooks
        self._memory: dict[int, bool] = {}
        self._memory_count = 0  # of the records that it covers
        self._tensors: list[tuple[Tensor, Tensor]] = []  # oxtrace's own, and their values at first
        self.written_tensors: list[tuple[Tensor, Tensor]] = []  # with their values at the end
        self.changes: list[Change] = []  # of variables

    def __enter__(self) -> Journal:
        self._token = _recording.set(self)
        _open.append(self)
        return self

    def __exit__(self, *exception: object) -> None:
        _recording.reset(self._token)
        _open.remove(self)
        for tensor, first in self._tensors:
            if _core.value_id(tensor) != _core.value_id(first):
                self.written_tensors.append((tensor, tensor.clone()))
                tensor.copy_(first)
        for module, tables in self._empty:
            self._records += [_Record(x, {} if isinstance(x, dict) else [], module) for x in tables if x]
        shared = Snapshot(list(self.read_by_others.values())).order
        for record in self._records:
            holder, before = record[:2]
            if not is_same(before, contents(holder) if type(holder) is Fields else holder):
                self._undo(record, contents(holder), id(holder) in shared)

    def _holds_traced(self, value: Any) -> bool:
        return any(map(self._is_traced, Snapshot(value).leaves))

    def _undo(self, record: _Record, now: Any, is_shared: bool) -> None:
        holder, before, module, is_variable = record
        is_dict = isinstance(before, dict)
        if is_variable:
            old = set(map(id, values_in(before)))
            if self._holds_traced([x for x in values_in(now) if id(x) not in old]):
                self._collectors.add(_identity(holder))
            if _identity(holder) not in self._collectors:
                return
            self.changes.append(Change(holder, before, now))
        if not is_dict:
            refill(holder, [x for x in now if not self._holds_traced(x)] if is_shared else before)
            return
        assert isinstance(before, dict)
        changed, theirs = _changed_keys(before, now), self.set_by_others.get(id(module), ())
        kept = [
            key for key in changed if key in theirs or (is_shared and not self._holds_traced(now.get(key)))
        ]
        refill(holder, _updated(before, now, kept))
        for key in changed if module is not None else ():
            _tell_others(self, module, key)

    def note_module(self, module: Any) -> None:
        self.seen[id(module)] = module
        attributes = _get_attribute(module, "__dict__")
        self._records.append(_Record(attributes, attributes.copy(), module))
        tables = [x for x in map(attributes.get, _private.MODULE_TABLES) if type(x) in _TABLES]
        self._empty.append((module, [table for table in tables if not table]))
        self._records += [_Record(table, contents(table), module) for table in tables if table]
        self.note_variables(*_private.hooks_of(attributes), getattr(type(module), "forward", None))

    def note_variables(self, *functions: Any) -> None:
        for function in functions:
            if id(function) not in self.seen:
                self.note(function, is_variable=True)

    def note(self, value: Any, *, is_variable: bool = False) -> None:
        """Notes all that can be reached from a value, short of modules."""
        pending = [(value, is_variable)]
        while pending:
            value, is_variable = pending.pop()
            if id(value) in self.seen or isinstance(value, torch.nn.Module):
                continue
            self.seen[id(value)] = value
            if type(value) is Tensor and value.graph is _core.active_graph():
                with contextlib.suppress(TraceError):  # it is of a body that has ended, or no tensor
                    self._tensors.append((owner := _core.memory_owner(value), owner.clone()))
            is_function = type(value) in _FUNCTIONS
            is_variable |= is_function
            holders = [list(flat(value))] if isinstance(value, tuple) else None
            for holder in _variables(value) if is_function else holders or holders_of(value) or ():
                if len(holder) <= _MOST_ITEMS or not is_variable:
                    self._records.append(_Record(holder, held := contents(holder), None, is_variable))
                    pending += [(x, is_variable) for x in values_in(held) if type(x) not in PLAIN]

    def is_variable(self, memory: int) -> bool | None:
        """Whether a variable's tensor or a module's has this memory; None if neither was seen to."""
        for _, held, _, is_variable in self._records[self._memory_count :]:
            for value in values_in(held):
                if isinstance(value, torch.Tensor) and not self._is_traced(value):
                    key = _private.storage_id(value)
                    self._memory[key] = is_variable and self._memory.get(key, True)
        self._memory_count = len(self._records)
        return self._memory.get(memory)

    def rebound(self) -> Iterator[tuple[Any, Any, Any]]:
        """The key, the old leaf and the new leaf, wherever a tensor has given way to something else."""
        for holder, before, _, _ in self._records:
            now = contents(holder) if type(holder) is Fields else holder
            if is_same(before, now):
                continue
            by_key = now if isinstance(now, dict) else dict(enumerate(now))
            for key, value in before.items() if isinstance(before, dict) else enumerate(before):
                for old, new in zip(flat([value]), flat([by_key.get(key)]), strict=False):
                    if old is not new and isinstance(old, torch.Tensor):
                        yield key, old, new
