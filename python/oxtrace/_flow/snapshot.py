"""All that some code can reach, as it was at one moment: to find what the code changes, and undo that."""

from __future__ import annotations

import dis
import functools
import operator
import types
import weakref
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from oxtrace import _core
from oxtrace._cache import cached, cached_by_class
from oxtrace._flow import helpers
from oxtrace._flow.hidden_state import (
    EXTENSION,
    LARGE_ARRAY,
    OPAQUE,
    Access,
    Writing,
    access_to,
    access_to_array,
    global_generators,
    is_random,
    native_methods,
    writing_of,
)
from oxtrace._flow.holders import (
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
from oxtrace._flow.state import active, is_library

ITEMS: Any = object()  # in place of a key, for all of a list, set or deque
_TABLES = ("_parameters", "_buffers", "_modules")
MODULE_CLASSES: list[type] = []  # `nn` adds the base class of its modules
_CELL = ("cell_contents",)
_INERT = {type(None), bool, int, float, str, _core.Tensor, _core.Dim, _core.Op, _core.Function, weakref.ref}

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
            refill(self.holder, list.copy(value))
            return
        if type(self.holder) is dict and value is not MISSING:  # without a copy of it for each key
            self.holder[self.key] = value
            return
        held: Any = contents(self.holder)
        held[self.key] = value
        refill(self.holder, {key: x for key, x in held.items() if x is not MISSING})


@cached(most=4096)
def _names(code: types.CodeType) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """All global and attribute names in the code, and the globals that it assigns."""
    codes = list(codes_in(code))
    stores = {dis.opmap["STORE_GLOBAL"], dis.opmap["DELETE_GLOBAL"]}
    storing = [inner for inner in codes if not stores.isdisjoint(inner.co_code[::2])]
    stored = {x.argval for inner in storing for x in dis.get_instructions(inner) if x.opcode in stores}
    return tuple({name: None for inner in codes for name in inner.co_names}), tuple(stored)


@cached(most=4096)
def _tests_type(code: types.CodeType) -> bool:
    """As in `type(n) is int`, which a symbolic number cannot notice."""
    names, numbers = _names(code)[0], ("int", "float", "bool")
    if "type" not in names or not any(map(names.__contains__, numbers)):
        return False
    loads = {
        x.argval for inner in codes_in(code) for x in dis.get_instructions(inner) if "GLOBAL" in x.opname
    }
    return "type" in loads and not loads.isdisjoint(numbers)


def _installed_functions(values: Iterable[Any]) -> Iterator[Any]:
    functions = (getattr(x, "__func__", x) if type(x) in (staticmethod, classmethod) else x for x in values)
    return (x for x in functions if type(x) is types.FunctionType and not is_library(x) and not is_users(x))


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
def _sort_of(kind: type) -> str | Access:
    if getattr(kind, "_is_module", False) is True:
        return "module"
    if is_torchs(kind, "Module"):
        return "torch module"
    if issubclass(kind, (types.ModuleType, type)):
        return "namespace"
    if access := access_to(kind):
        return access
    if issubclass(kind, tuple) or kind in (dict, list):
        return "collection"
    if hasattr(kind, "__oxtrace_tensor__") and kind.__module__.startswith("oxtrace."):
        _INERT.add(kind)
    return "object"


def _effects_of(function: Any) -> Access:
    """Those of a cached function cannot be taken back and made again, since its next call skips them."""
    reached, misses = Snapshot([function.__wrapped__], walks_modules=True), function.cache_info().misses

    def has_had_effects(_: Any) -> bool:
        has_had = function.cache_info().misses != misses and not reached._is_current()
        if has_had and (flow := active()):
            flow.refuse_cached(function)
        return has_had

    return Access("the cached function", has_had_effects)


class Hidden(NamedTuple):
    """The state of an object that keeps it in no attribute."""

    value: Any
    access: Access
    before: Any
    name: str

    @property
    def text(self) -> str:
        return (
            self.access.what
            if is_random(self.access)
            else f"{self.access.what} {self.name!r}".removesuffix(" ''")
        )

    def has_changed(self) -> bool:
        return bool(self.access.read(self.value) != self.before)


class Snapshot:
    """That of an outermost call `walks_modules`. What it reaches through a class or its own function is in
    parts, which the next call takes from `shared` if they are still as they were.
    """

    def __init__(
        self, roots: Iterable[Any], walks_modules: bool = False, shared: dict[Any, Snapshot] | None = None
    ) -> None:
        self._shared = shared
        self._parts: list[Snapshot] = []
        self._globals: list[tuple[Any, tuple[str, ...], list[Any]]] = []  # what the names stood for
        self.codes: list[types.CodeType] = []
        self._large_arrays: list[tuple[Any, str]] = []  # not watched so far
        self._opaque: list[tuple[Any, str]] = []  # nor are these
        self.impure: list[Any] = []  # the functions that may read a clock
        self.torch_modules: list[Any] = []  # that our modules hold
        self.type_testers: list[Any] = []  # functions
        self.seen: dict[int, Any] = {}
        self._walks_modules = walks_modules
        self._modules: set[int] = set()
        self._states: dict[int, tuple[Any, Any]] = {}  # a module's attributes, now and when first read
        self._records: list[tuple[Any, Contents, str]] = []
        self._fields: set[tuple[int, str]] = set()
        self._hidden: list[Hidden] = []
        self._pending: list[tuple[Any, str]] = []
        if roots:
            self.note(roots, "")

    @staticmethod
    def of_call(function: Any, arguments: tuple[Any, ...], shared: dict[Any, Snapshot]) -> Snapshot:
        """Every outermost call pays for this, also one that meets nothing unknown."""
        snapshot = Snapshot((), True, shared)
        if type(function) is types.FunctionType:
            snapshot._share(function)
        elif type(function) is types.MethodType and type(function.__self__) in shared:
            module = function.__self__
            is_noted = id(function.__func__) in shared[type(module)].seen and hasattr(module, "_is_built_in")
            snapshot._note_tree(module) if is_noted else snapshot._pending.append((function, ""))
        else:
            snapshot._pending.append((function, ""))
        snapshot.note(arguments, "")
        return snapshot

    def note(self, values: Iterable[Any], name: str) -> None:
        seen = self.seen
        pending = self._pending
        pending += [(x, name) for x in values if type(x) not in _INERT]
        while pending:
            value, name = pending.pop()
            if id(value) not in seen:
                seen[id(value)] = value
                if type(value) is types.FunctionType:
                    self._note_function(value)
                else:
                    self._note_object(value, name)
        self._watch_arrays(Writing.TO_ITEMS if self._walks_modules else Writing.TO_VARIABLES)
        if self._opaque:
            names = {name for code in self._all_codes() for name in _names(code)[0]}
            waiting, self._opaque = self._opaque, []
            for value, name in waiting:
                if names.isdisjoint(native_methods(type(value))):
                    self._opaque.append((value, name))
                else:
                    self._note_hidden(OPAQUE, value, name)

    def _all_codes(self) -> Iterator[types.CodeType]:
        return (code for part in (self, *self._parts) for code in part.codes)

    def _watch_arrays(self, least: Writing) -> None:
        """Reads the large ones, if the code may write to them in this way."""
        if self._large_arrays and any(writing_of(code) >= least for code in self._all_codes()):
            while self._large_arrays:
                self._note_hidden(LARGE_ARRAY, *self._large_arrays.pop())

    def watch_for_repeat(self) -> list[Hidden]:
        """The arrays that only a `+=` can change. Reading them would slow a call that never restarts."""
        start = len(self._hidden)
        self._large_arrays += [x for part in self._parts for x in part._large_arrays]
        self._watch_arrays(Writing.TO_VARIABLES)
        return self._hidden[start:]

    def _share(self, root: Any) -> None:
        shared: Any = self._shared
        part = shared.get(root)
        if part is None or not part._is_current():
            part = shared[root] = Snapshot((root,), walks_modules=True)
        self._parts.append(part)
        self.type_testers += part.type_testers

    def _is_current(self) -> bool:
        for space, names, values in self._globals:
            if not all(map(operator.is_, map(space.get, names), values)):
                return False
        if self._records and any(True for _ in self.changes()):
            return False
        return not (self._hidden and self.hidden_changes())

    def _note_hidden(self, access: Access, value: Any, name: str) -> None:
        self._hidden.append(Hidden(value, access, access.read(value), name))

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
        self.codes.append(code)
        if self._walks_modules:
            self._globals.append((space, names, list(map(space.get, names))))
            self.type_testers += [function] if _tests_type(code) and not is_library(function) else []
            if not is_library(function):
                pending += [(x, "") for x in _installed_functions(map(space.get, names))]
        elif not is_library(function):
            self._note_helpers(function)
        if not is_users(function):
            return
        if "random" in names:
            pending += [(x, "random") for x in global_generators()]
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

    def _note_helpers(self, function: Any) -> None:
        self.impure += [function] if helpers.may_be_impure(function) else []
        for helper in filter(
            helpers.is_installed, helpers.named_by(function) if is_users(function) else [function]
        ):
            generators, impure = helpers.reached_from(helper)
            self._pending += [(x, "") for x in generators]
            self.impure += impure

    def _note_class(self, kind: type) -> None:
        if id(kind) not in self._modules:
            self._modules.add(id(kind))
            if self._shared is not None:
                self._share(kind)
                return
            if self._walks_modules and _sort_of(kind) == "module":
                bases = (x for x in kind.__mro__[:-1] if not x.__module__.startswith("oxtrace."))
                members = (x for base in bases for x in vars(base).values())
                self._pending += [(x, "") for x in _installed_functions(members)]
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
        elif isinstance(sort, Access):
            self._note_hidden(sort, value, name)
            if sort is EXTENSION and self._hidden[-1].before is None:
                self._opaque.append((self._hidden.pop().value, name))
        elif isinstance(value, tuple):
            pending += [(x, name) for x in value if type(x) not in _INERT]
        elif kind is types.MethodType:
            pending += [(value.__func__, name), (value.__self__, name)]
        elif kind is types.BuiltinMethodType:
            pending.append((value.__self__, name))
        elif not self._walks_modules and helpers.is_cached(value):
            self._note_hidden(_effects_of(value), value, name)
        elif kind is functools.partial:
            pending += [(x, name) for x in (value.func, value.args, value.keywords)]
        elif issubclass(kind, np.ndarray) and kind.__module__.startswith("numpy"):
            if (access := access_to_array(value)) is LARGE_ARRAY:
                self._large_arrays.append((value, name))
            elif access:
                self._note_hidden(access, value, name)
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
        known, base, start = self._modules, MODULE_CLASSES[0], len(self._pending)
        for kind in _core.copy_module_states(root, base, known, _INERT, self._records, self._pending):
            if not kind._is_built_in:
                self._note_class(kind)
        for value, _ in self._pending[start:]:
            self.torch_modules += [value] if _sort_of(type(value)) == "torch module" else []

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

    def reordered(self) -> Iterator[str]:
        """The names of the dicts in which a key has moved. That is no change to any slot."""
        for holder, before, name in self._records:
            if not name or not isinstance(holder, dict) or is_same(before, now := contents(holder)):
                continue
            if [key for key in before if key in now] != [key for key in now if key in before]:
                yield name

    def hidden_changes(self) -> list[Hidden]:
        return [x for x in self._hidden if x.has_changed()]

    def lasting_change(self) -> str | None:
        """Something that has changed, and that `restore` cannot put back."""
        lasting = (x for part in (self, *self._parts) for x in part._hidden if x.access.write is None)
        return next((x.text for x in lasting if x.has_changed()), None)

    def restore(self) -> None:
        for holder, before, _ in reversed(self._records):
            if type(holder) is not dict or not is_same(holder, before):
                refill(holder, before)
        for hidden in self._hidden:
            if hidden.access.write is not None and hidden.has_changed():
                hidden.access.write(hidden.value, hidden.before)
        for part in self._parts:
            part.restore()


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
