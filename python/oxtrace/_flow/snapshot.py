"""All that some code can reach, as it was at one moment: to find what the code changes, and undo that."""

from __future__ import annotations

import dis
import functools
import itertools
import operator
import types
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from oxtrace import _core
from oxtrace._cache import cached, cached_by_class
from oxtrace._flow.holders import (
    LARGEST_ARRAY,
    MISSING,
    MOST_ITEMS,
    OURS,
    Contents,
    Fields,
    codes_in,
    contents,
    holders_of,
    is_same,
    is_torchs,
    is_users,
    refill,
    values_in,
)
from oxtrace._flow.lists import refill_list

ITEMS: Any = object()  # in place of a key, for all of a list, set or deque
_TABLES = ("_parameters", "_buffers", "_modules")
MODULE_CLASSES: list[type] = []  # `nn` adds the base class of its modules
_CELL = ("cell_contents",)
_INERT = {type(None), bool, int, float, str, _core.Tensor, _core.Dim, _core.Op, _core.Function}

# The snapshots that are open. A module tells them when it is touched, so that no whole model is walked.
watching: ContextVar[tuple[Snapshot, ...]] = ContextVar("oxtrace.snapshots", default=())


class Slot(NamedTuple):
    """One variable, attribute or key, or all the items of a list."""

    holder: Any
    key: Any
    name: str
    before: Any

    @property
    def owner(self) -> Any:
        return self.holder.owner if type(self.holder) is Fields else self.holder

    @property
    def identity(self) -> tuple[int, Any]:
        return id(self.owner), self.key

    def put(self, value: Any) -> None:
        if self.key is ITEMS:
            _refill(self.holder, list.copy(value))
            return
        held: Any = contents(self.holder)
        held[self.key] = value
        refill(self.holder, {key: x for key, x in held.items() if x is not MISSING})


def _refill(holder: Any, held: Contents) -> None:
    (refill_list if isinstance(holder, list) else refill)(holder, held)  # type: ignore[arg-type]


@cached(most=4096)
def _names(code: types.CodeType) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """All global and attribute names in the code, and the globals that it assigns."""
    codes = list(codes_in(code))
    stores = {dis.opmap["STORE_GLOBAL"], dis.opmap["DELETE_GLOBAL"]}
    storing = [inner for inner in codes if not stores.isdisjoint(inner.co_code[::2])]
    stored = {x.argval for inner in storing for x in dis.get_instructions(inner) if x.opcode in stores}
    return tuple({name: None for inner in codes for name in inner.co_names}), tuple(stored)


@cached_by_class
def _methods(kind: type) -> tuple[tuple[int, str], ...]:
    """The user's methods, by place in the MRO and name: the functions would keep the class alive."""
    kinds = (types.FunctionType, property, staticmethod, classmethod)
    return tuple(
        (index, name)
        for index, base in enumerate(kind.__mro__[:-1])
        if is_users(base)
        for name, member in vars(base).items()
        if type(member) in kinds and name != "__init__"
    )


@cached_by_class
def _sort_of(kind: type) -> str:
    if getattr(kind, "_is_module", False) is True:
        return "module"
    if is_torchs(kind, "Module"):
        return "torch module"
    if issubclass(kind, (types.ModuleType, type)):
        return "namespace"
    if hasattr(kind, "__next__") and kind.__module__ in ("builtins", "itertools"):
        return "iterator"
    if issubclass(kind, tuple) or kind in (dict, list):
        return "collection"
    if hasattr(kind, "__oxtrace_tensor__") and kind.__module__.startswith("oxtrace."):
        _INERT.add(kind)
    return "object"


def _progress(iterator: Any) -> Any:
    """Something that changes when an iterator moves on."""
    if type(iterator) is types.GeneratorType:
        frame = iterator.gi_frame
        return frame and (frame.f_lasti, *map(id, frame.f_locals.values()))
    return repr(iterator) if type(iterator) is itertools.count else operator.length_hint(iterator, -1)


class Snapshot:
    def __init__(self, roots: Iterable[Any], walks_modules: bool = False) -> None:
        self.seen: dict[int, Any] = {}
        self._walks_modules = walks_modules
        self._modules: set[int] = set()
        self._states: dict[int, tuple[Any, Any]] = {}  # a module's attributes, now and when first read
        self._records: list[tuple[Any, Contents, str]] = []
        self._fields: set[tuple[int, str]] = set()
        self._arrays: list[tuple[Any, Any]] = []
        self._iterators: list[tuple[Any, Any, str]] = []
        self.note(roots, "")

    def note(self, values: Iterable[Any], name: str) -> None:
        seen = self.seen
        self._pending = pending = [(x, name) for x in values if type(x) not in _INERT]
        while pending:
            value, name = pending.pop()
            if id(value) not in seen:
                seen[id(value)] = value
                if type(value) is types.FunctionType:
                    self._note_function(value)
                else:
                    self._note_object(value, name)

    def _record(self, holder: Any, name: str, is_named_by_key: bool = False) -> None:
        self._records.append((holder, held := contents(holder), name))
        if is_named_by_key and isinstance(held, dict):
            self._pending += [(x, key) for key, x in held.items() if type(x) not in _INERT]
        else:
            self._pending += [(x, name) for x in values_in(held) if type(x) not in _INERT]

    def _note_fields(self, space: Any, names: Iterable[str]) -> None:
        if new := tuple(name for name in names if (id(space), name) not in self._fields):
            self._fields.update((id(space), name) for name in new)
            self._record(Fields(space, new), "", is_named_by_key=True)

    def _note_function(self, function: Any) -> None:
        code, space, pending = function.__code__, function.__globals__, self._pending
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            if id(cell) not in self.seen and name != "__class__":
                self.seen[id(cell)] = cell
                self._record(Fields(cell, _CELL), name)
        if code.co_filename.startswith(OURS):
            return
        names, stored = _names(code)
        self._note_fields(space, stored)
        if not is_users(function):
            return
        pending.append((function.__defaults__ or (), "a default"))
        named = [(space[name], name) for name in names if name in space]
        for value, name in named + [(x, "") for cell in function.__closure__ or () for x in _content(cell)]:
            kind = type(value)
            if kind in _INERT:
                continue
            if kind is not types.FunctionType and _sort_of(kind) != "namespace":
                pending += [(value, name)] if name else []
            elif is_users(value):  # as in `helpers.features.append(x)` and `Layer.count += 1`
                self._note_fields(value if isinstance(value, type) else vars(value), names)
                pending.append((value, name))
            elif kind is types.FunctionType and value.__closure__:
                pending.append((value, name))

    def _note_class(self, kind: type) -> None:
        if id(kind) not in self._modules:
            self._modules.add(id(kind))
            for index, name in _methods(kind):
                base = kind.__mro__[index]
                member = vars(base).get(name)
                function = getattr(member, "fget", getattr(member, "__func__", member))
                if type(function) is types.FunctionType:
                    self._pending.append((function, name))
                    self._note_fields(base, filter(vars(base).__contains__, _names(function.__code__)[0]))

    def _note_object(self, value: Any, name: str) -> None:
        kind, pending = type(value), self._pending
        sort = _sort_of(kind)
        if sort == "module":
            if self._walks_modules:
                self._note_tree(value)
        elif sort == "namespace":
            if isinstance(value, type):
                self._note_class(value)
        elif sort == "iterator":
            self._iterators.append((value, _progress(value), name))
        elif isinstance(value, tuple):
            pending += [(x, name) for x in value if type(x) not in _INERT]
        elif kind is types.MethodType:
            pending += [(value.__func__, name), (value.__self__, name)]
        elif kind is types.BuiltinMethodType:
            pending.append((value.__self__, name))
        elif kind is functools.partial:
            pending += [(x, name) for x in (value.func, value.args, value.keywords)]
        elif kind is np.ndarray:
            if value.flags.writeable and value.nbytes <= LARGEST_ARRAY:
                self._arrays.append((value, value.copy()))
        elif holders := holders_of(value):
            for holder in holders:
                if (
                    isinstance(holder, Fields)
                    or (list if isinstance(holder, list) else type(holder)).__len__(holder) <= MOST_ITEMS
                ):
                    self._record(holder, name, is_named_by_key=holder is not value)
            if sort == "object":
                self._note_class(kind)

    def _note_tree(self, root: Any) -> None:
        """Runs before each outermost call of a module, so it has to be quick."""
        modules, records, known = [root], self._records, self._modules
        passed = _INERT | {tuple}
        for module in modules:
            if module is None or id(module) in known:
                continue
            known.add(id(module))
            state = module.__dict__
            records.append((state, state.copy(), ""))
            if children := state["_modules"]:
                modules += children.values()
                records.append((children, children.copy(), ""))
            if buffers := state["_buffers"]:
                records.append((buffers, buffers.copy(), ""))
            if not module._is_built_in:
                self._note_class(type(module))
            elif not (module._hooks or children) and len(
                [x for x in state.values() if type(x) not in passed]
            ) == len(_TABLES):
                continue
            self._pending += [
                (x, name)
                for name, x in state.items()
                if type(x) not in _INERT and name not in _TABLES and name not in children
            ]

    def note_reading(self, module: Any, name: str, value: Any) -> None:
        """The code is getting this attribute of a module, oxtrace's or torch's."""
        if id(module) not in self._modules:
            self._modules.add(id(module))
            if state := object.__getattribute__(module, "__dict__"):  # else it is only being made
                tables = [x for x in map(state.get, _TABLES) if type(x) is dict]
                self._records += [(x, x.copy(), "") for x in (state, *tables)]
                self._states[id(module)] = self._records[-1 - len(tables)][:2]
                self.seen.update((id(x), x) for x in (state, *tables))
        if type(value) not in _INERT and id(value) not in self.seen:
            now, before = self._states.get(id(module), ({}, {}))
            if now.get(name) is not before.get(name):  # the code has made it, as in `self.count = [0]`
                return
            self.note([value.__func__ if type(value) is types.MethodType else value], name)

    def changes(self) -> Iterator[tuple[Slot, Any]]:
        """Each slot that holds something else now, and what that is."""
        for holder, before, name in self._records:
            now: Any = holder if type(holder) is dict else contents(holder)
            if is_same(before, now):
                continue
            if isinstance(before, list):
                yield Slot(holder, ITEMS, name, before), now
                continue
            for key in {**before, **now}:
                if (value := now.get(key, MISSING)) is not before.get(key, MISSING):
                    is_item = name and type(holder) is not Fields
                    label = name if key == _CELL[0] else f"{name}[{key!r}]" if is_item else str(key)
                    yield Slot(holder, key, label, before.get(key, MISSING)), value

    def lasting_change(self) -> str | None:
        """Something that has changed, and that `restore` cannot put back."""
        moved = (name for iterator, before, name in self._iterators if _progress(iterator) != before)
        return next((f"the iterator {name!r}".removesuffix(" ''") for name in moved), None)

    def has_changed_array(self) -> bool:
        return any(array.tobytes() != first.tobytes() for array, first in self._arrays)

    def restore(self) -> None:
        for holder, before, _ in reversed(self._records):
            if type(holder) is not dict or not is_same(holder, before):
                _refill(holder, before)
        for array, first in self._arrays:
            if array.shape == first.shape and array.tobytes() != first.tobytes():
                array[...] = first


class watch:
    """Adds a snapshot to those that are `watching`."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot

    def __enter__(self) -> None:
        self._token = watching.set((*watching.get(), self._snapshot))

    def __exit__(self, *exception: object) -> None:
        watching.reset(self._token)


def _content(cell: types.CellType) -> list[Any]:
    try:
        return [cell.cell_contents]
    except ValueError:  # it is empty
        return []


def get_attribute(module: Any, name: str) -> Any:
    """`__getattribute__` of oxtrace's modules, while some call has statements that are traced."""
    value = object.__getattribute__(module, name)
    for snapshot in watching.get():
        snapshot.note_reading(module, name, None if name in _TABLES or name.startswith("__") else value)
    return value
