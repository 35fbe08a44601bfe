"""Takes back what one pass through the user's code changes, and keeps what other threads change meanwhile.

A module is noted when the tracing thread first touches it, and one of its attributes when that is first read.
So are the variables that the user's functions and hooks name.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import sys
import threading
import time
import types
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np
import torch

from oxtrace import _core
from oxtrace._core import Tensor, is_same
from oxtrace._data.borrowed import same_bytes
from oxtrace._errors import TraceError
from oxtrace._flow.hidden_state import LARGE_ARRAY, access_to_array
from oxtrace._flow.holders import (
    LARGEST_ARRAY,
    MISSING,
    MOST_ITEMS,
    Contents,
    Fields,
    codes_in,
    contents,
    holders_of,
    is_users,
    refill,
    values_in,
)
from oxtrace._flow.snapshot import watching
from oxtrace._tree import tuple_leaves
from oxtrace.torch import _private
from oxtrace.torch.proxies.objects import PLAIN, ObjectSnapshot
from oxtrace.torch.proxies.path import LIBRARIES

_FUNCTIONS = (types.FunctionType, types.MethodType, functools.partial)
_TORCHS = _private.MODULE_FIELDS | {"__dict__", "__class__"}
_TABLES = {dict, OrderedDict, set}  # a TorchScript module has others
_FOR_THREADS = ("threading", "queue", "_queue", "_thread", "concurrent")

_recording: ContextVar[Journal | None] = ContextVar("oxtrace.torch.journal", default=None)
_seen: ContextVar[dict[int, Any]] = ContextVar("oxtrace.torch.seen")  # by that journal
_open: list[Journal] = []  # of all threads
_get_attribute = object.__getattribute__


def _before_reading(module: Any, name: str) -> None:
    journal = _recording.get()
    if journal is not None and id(module) not in journal.seen:
        journal.note_module(module)
    for snapshot in watching.get():  # also before a lookup that fails, as that of a buffer does
        snapshot.note_reading(module, name, None)


def _after_reading(module: Any, name: str, value: Any) -> Any:
    journal = _recording.get()
    if name in _TORCHS:
        if (
            name == "__dict__"
            and journal is None
            and not sys._getframe(1).f_code.co_filename.startswith(LIBRARIES)
        ):
            _note_reading(None, value)
        return value
    for snapshot in watching.get():
        snapshot.note_reading(module, name, value)
    kind = type(value)
    if kind is types.MethodType:
        if journal is not None and id(value.__func__) not in journal.seen:
            journal.note_variables(value.__func__)
        return journal.forward_of(module, value) if name == "forward" and journal else value
    if kind not in PLAIN:
        if journal is not None and id(value) not in journal.seen:
            journal.note(value, module)
        _note_reading(journal, value)
    return value


# `Module.__getattribute__` while any thread traces.
get_attribute = _core.attribute_reader(_seen, watching, _TORCHS, PLAIN, _before_reading, _after_reading)


def _note_reading(journal: Journal | None, value: Any) -> None:
    for other in _open:
        if journal is None or other.outermost is not journal.outermost:
            other.read_by_others[id(value)] = value


def noting_others(setter: Callable[..., Any]) -> Callable[..., Any]:
    """A method that sets or deletes a module's attribute or hook, which tells other threads' journals."""

    @functools.wraps(setter)
    def set_attribute(module: Any, /, *args: Any, **kwargs: Any) -> Any:
        result = setter(module, *args, **kwargs)
        if isinstance(handle := module if result is None else result, torch.utils.hooks.RemovableHandle):
            _tell_others(_recording.get(), None, handle.id)
        else:
            _tell_others(_recording.get(), module, args[0] if args else kwargs["name"])
        return result

    return set_attribute


def _tell_others(journal: Journal | None, module: Any, key: Any) -> None:
    for other in _open:
        if journal is None or other.outermost is not journal.outermost:
            other.set_by_others.setdefault(id(module), set()).add(key)


def _is_for_threads(value: Any) -> bool:
    kind = value if issubclass(type(value), type) else type(value)
    name = value.__name__ if kind is types.ModuleType else str(kind.__module__)
    return value is time or value is time.sleep or name.partition(".")[0] in _FOR_THREADS


def _variables(function: Any) -> list[Any]:
    """Holders for all that a function can reach by name."""
    if type(function) is types.MethodType:
        return [[function.__func__, function.__self__]]
    if type(function) is functools.partial:
        return [[function.func, function.args], function.keywords]
    holders: list[Any] = [Fields(cell, ("cell_contents",)) for cell in function.__closure__ or ()]
    if not is_users(function):
        return holders
    names = tuple(dict.fromkeys(name for code in codes_in(function.__code__) for name in code.co_names))
    spaces = [function.__globals__]
    closed_over = (x for cell in holders for x in values_in(contents(cell)))
    for value in (*map(function.__globals__.get, names), *closed_over):  # as in `helpers.features.append(x)`
        is_namespace = issubclass(type(value), (types.ModuleType, types.FunctionType, type)) and is_users(
            value
        )
        if is_namespace or type(value) is threading.local:
            spaces.append(value if isinstance(value, type) else vars(value))
    return [*holders, [function.__defaults__], *(Fields(space, names) for space in spaces)]


def _methods(kind: type) -> list[Any]:
    found = (x for base in kind.__mro__[:-1] if is_users(base) for x in vars(base).values())
    return [x for x in found if type(x) is types.FunctionType]


def _holders_in(value: Any) -> list[Any]:
    return [holder for x in ObjectSnapshot(value).objects[1:] for holder in holders_of(x) or ()]


def _identity(holder: Any) -> Any:
    return (id(holder.owner), holder.names) if type(holder) is Fields else id(holder)


class _Record(NamedTuple):
    holder: Any
    held: Contents
    module: Any = None  # which holds it
    is_variable: bool = False
    has_hooks: bool = False


def _table(table: Any, held: Any, module: Any) -> _Record:
    return _Record(table, contents(held), module, has_hooks=type(next(iter(table))) is int)


class Change(NamedTuple):
    """What a pass did to a holder."""

    holder: Any
    before: Contents
    module: Any
    is_variable: bool
    has_hooks: bool  # whose keys are numbers that differ from pass to pass
    after: Contents

    @property
    def identity(self) -> Any:
        return _identity(self.holder)


def changed_keys(a: dict[Any, Any], b: dict[Any, Any]) -> list[Any]:
    return [key for key in {**a, **b} if a.get(key, MISSING) is not b.get(key, MISSING)]


def updated(held: dict[Any, Any], source: dict[Any, Any], keys: Iterable[Any]) -> dict[Any, Any]:
    merged = held | {key: source.get(key, MISSING) for key in keys}
    return {key: value for key, value in merged.items() if value is not MISSING}


class Journal:
    """Is open during one wrapped call, and undoes each of its passes.

    `is_traced` tells the values that only tracing makes. `forward_of` stands in for a module's method.
    """

    def __init__(self, is_traced: Callable[[Any], bool], forward_of: Callable[..., Any]) -> None:
        self._is_traced, self.forward_of = is_traced, forward_of
        self._collectors: set[Any] = set()  # the variables that a pass has put traced values into
        self._outer = _recording.get()  # of the wrapped call that this one is made in
        self.outermost: Journal = self._outer.outermost if self._outer else self
        self.seen: dict[int, Any] = {}
        self.code_to_recheck: set[types.CodeType] = set()
        self._meets_threads = False  # so its variables may be how it does that
        self._arrays: list[tuple[Any, Any]] = []
        self._large_arrays: list[tuple[Any, list[int]]] = []  # with a checksum after the first pass
        self.read_by_others: dict[int, Any] = {}
        self._left: dict[int, Contents] = {}  # in shared holders, by the last pass
        self._contested: str | None = None  # the class of a holder that has changed, and no one knows by whom
        self.set_by_others: dict[int, set[Any]] = {}
        self._records: list[_Record] = []
        self._empty: list[tuple[Any, list[Any]]] = []  # each module's dozen empty tables of hooks
        self._memory: dict[int, bool] = {}
        self._memory_count = 0  # of the records that it covers
        self._tensors: list[tuple[Tensor, Tensor]] = []  # oxtrace's own, and their values at first
        self.written_tensors: list[tuple[Tensor, Tensor]] = []  # with their values at the end
        self.changes: list[Change] = []

    def __enter__(self) -> Journal:
        self._tokens = _recording.set(self), _seen.set(self.seen)
        _open.append(self)
        return self

    def __exit__(self, failure: object, *details: object) -> None:
        _recording.reset(self._tokens[0])
        _seen.reset(self._tokens[1])
        _open.remove(self)
        if self._contested and failure is None:
            raise TraceError(
                f"a module's {self._contested} changed while both the wrapped code and another thread used "
                "it, so what tracing did to it cannot be taken back; trace a copy of the module"
            )
        if failure is None and any(LARGE_ARRAY.read(x) != y for x, sums in self._large_arrays for y in sums):
            raise TraceError(
                "the wrapped code runs several times, and each run has changed a large NumPy array again; "
                "use a tensor, or change the array before the call"
            )

    def undo(self) -> None:
        """Puts everything back, and lists what the pass had done in `written_tensors` and `changes`."""
        self.written_tensors, self.changes, filled = [], [], []
        for tensor, first in self._tensors:
            if _core.value_id(tensor) != _core.value_id(first):
                self.written_tensors.append((tensor, tensor.clone()))
                tensor.copy_(first)
        for array, first in self._arrays:
            if array.shape == first.shape and not same_bytes(array, first):
                array[...] = first
        for array, checksums in self._large_arrays:
            checksums += [] if checksums else [LARGE_ARRAY.read(array)]
        for module, tables in self._empty:
            if any(tables):
                filled += [_table(x, type(x)(), module) for x in tables if x and type(x) in _TABLES]
        shared = {id(holder): holder for holder in _holders_in(list(self.read_by_others.values()))}
        for record in (*self._records, *filled):
            holder, before = record[:2]
            if not is_same(before, contents(holder) if type(holder) is Fields else holder):
                self._undo(record, contents(holder), id(holder) in shared)
        self._left = {key: contents(holder) for key, holder in shared.items()}

    def _holds_traced(self, value: Any) -> bool:
        return any(map(self._is_traced, ObjectSnapshot(value).leaves))

    def _may_be_ours(self, record: _Record, now: Any) -> bool:
        """Whether the pass may have made a change to a shared holder that no traced value gives away."""
        before: Any = self._left.get(id(record.holder), record.held)
        if isinstance(before, list):
            return not is_same(before, [x for x in now if not self._holds_traced(x)])
        keys = set(changed_keys(before, now)) - self.set_by_others.get(id(record.module), set())
        return not all(self._holds_traced(now.get(key)) for key in keys)

    def _undo(self, record: _Record, now: Any, is_shared: bool) -> None:
        holder, before, module, is_variable, has_hooks = record
        if is_variable and self._meets_threads and _identity(holder) not in self._collectors:
            old = set(map(id, values_in(before)))
            if not self._holds_traced([x for x in values_in(now) if id(x) not in old]):
                return
            self._collectors.add(_identity(holder))
        if is_shared and self._may_be_ours(record, now):
            self._contested = type(holder).__name__
        if isinstance(before, list):
            ours = [x for x in now if self._holds_traced(x)] if is_shared else None
            rest = before if ours is None else [x for x in now if not any(x is y for y in ours)]
            refill(holder, rest)
            self.changes.append(Change(holder, rest, *record[2:], now if ours is None else rest + ours))
            return
        changed = changed_keys(before, now)
        theirs = self.set_by_others.get(id(None if has_hooks else module), ())
        kept = [
            key for key in changed if key in theirs or (is_shared and not self._holds_traced(now.get(key)))
        ]
        refill(holder, restored := updated(before, now, kept))
        self.changes.append(Change(holder, restored, *record[2:], now))
        for key in changed if module is not None else ():
            _tell_others(self, None if has_hooks else module, key)

    def note_module(self, module: Any) -> None:
        self.seen[id(module)] = module
        if self._outer and id(module) not in self._outer.seen:
            self._outer.note_module(module)
        attributes = _get_attribute(module, "__dict__")
        if not attributes:
            return  # it is being made, so there is nothing to go back to
        self._records.append(_Record(attributes, attributes.copy(), module))
        tables = list(map(attributes.get, _private.MODULE_TABLES))
        self._empty.append((module, list(itertools.filterfalse(None, tables))))
        for table in filter(None, tables):
            self._records += [_table(table, table, module)] if type(table) in _TABLES else []
        self.note_variables(*_private.hooks_of(attributes))

    def note_variables(self, *functions: Any) -> None:
        for snapshot in watching.get():
            snapshot.note(functions, "")
        for function in functions:
            if id(function) not in self.seen:
                self.note(function, None)

    def note(self, value: Any, module: Any) -> None:
        """Notes all that can be reached from a module's attribute or a variable, short of other modules."""
        if self._outer:
            self._outer.note(value, module)
        pending = [(value, module)]
        while pending:
            value, module = pending.pop()
            if id(value) in self.seen or isinstance(value, torch.nn.Module):
                continue
            self.seen[id(value)] = value
            self._meets_threads |= module is None and _is_for_threads(value)
            if type(value) is Tensor and value.graph is _core.active_graph():
                with contextlib.suppress(TraceError):  # it is of a body that has ended, or no tensor
                    self._tensors.append((owner := _core.memory_owner(value), owner.clone()))
            if type(value) is np.ndarray and access_to_array(value) is LARGE_ARRAY:
                self._large_arrays.append((value, []))
            elif type(value) is np.ndarray and value.flags.writeable and value.nbytes <= LARGEST_ARRAY:
                self._arrays.append((value, value.copy()))
            if type(value) in _FUNCTIONS:
                module, holders = None, _variables(value)
            else:
                holders = [tuple_leaves(value)] if isinstance(value, tuple) else holders_of(value) or []
                pending += [(x, None) for x in _methods(type(value))] if holders else []
            for holder in holders:
                if len(holder) <= MOST_ITEMS or module is not None:
                    self._records.append(_Record(holder, held := contents(holder), module, module is None))
                    pending += [(x, module) for x in values_in(held) if type(x) not in PLAIN]

    def is_variable(self, memory: int) -> bool | None:
        """True if only variables hold this memory, False if a module does, and None if neither."""
        for _, held, _, is_variable, _ in self._records[self._memory_count :]:
            for value in values_in(held):
                if isinstance(value, torch.Tensor) and not self._is_traced(value):
                    key = _private.storage_id(value)
                    self._memory[key] = is_variable and self._memory.get(key, True)
        self._memory_count = len(self._records)
        return self._memory.get(memory)

    def rebound(self) -> Iterator[tuple[Any, Any, Any]]:
        """The key, the old leaf and the new leaf, wherever a tensor has given way to something else."""
        for holder, before, *_ in self._records:
            now = contents(holder) if type(holder) is Fields else holder
            if is_same(before, now):
                continue
            by_key = now if isinstance(now, dict) else dict(enumerate(contents(holder)))
            for key, value in before.items() if isinstance(before, dict) else enumerate(before):
                for old, new in zip(tuple_leaves(value), tuple_leaves(by_key.get(key)), strict=False):
                    if old is not new and isinstance(old, torch.Tensor):
                        yield key, old, new
