"""Finds the tensors in arguments, results and modules, whatever holds them, and swaps them for others."""

from __future__ import annotations

import enum
import operator
import sys
import types
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch

from oxtrace._cache import cached

_PLAIN = frozenset([type(None), bool, int, float, str, torch.Tensor, torch.nn.Parameter])
_ATOMS = frozenset([int, float, bool, str, type(None), type(...), torch.device])
_COLLECTIONS = (dict, list, set, deque)


@cached(most=1024)
def _slots(kind: Any) -> tuple[str, ...] | None:
    """The slots of a class whose instances are looked into, or None."""
    package = (kind.__module__ or "").partition(".")[0]
    is_container = issubclass(kind, (*_COLLECTIONS, types.SimpleNamespace))
    is_foreign = package in ("oxtrace", "numpy", "sympy") or package in sys.stdlib_module_names - {"types"}
    if kind.__module__.startswith(("torch.fx", "torch.export", "torch._")):
        is_foreign = not issubclass(kind, torch.nn.Module)
    is_code = issubclass(kind, type | enum.Enum | types.ModuleType | torch.Tensor | torch.jit.ScriptModule)
    if is_code or (is_foreign and not is_container):
        return None
    members = (member for base in kind.__mro__[:-1] for member in vars(base).values())
    slots = tuple(m.__name__ for m in members if isinstance(m, types.MemberDescriptorType))
    return () if is_container or package == "torch" else slots


class _Slots(dict[str, Any]):
    """An object's slots, as the dict that other objects have."""

    def __init__(self, owner: object, names: tuple[str, ...]) -> None:
        super().__init__({name: getattr(owner, name) for name in names if hasattr(owner, name)})
        self.owner = owner


def _flat(values: Iterable[Any]) -> Iterator[Any]:
    for value in values:
        if isinstance(value, tuple):
            yield from _flat(value)
        else:
            yield value


def rebuilt(original: tuple[Any, ...], items: list[Any]) -> tuple[Any, ...]:
    """A tuple of the same kind with other items."""
    kind = tuple if isinstance(original, torch.Size) else type(original)
    return kind._make(items) if hasattr(kind, "_make") else kind(items)


def mapped(value: Any, convert: Callable[[Any], Any]) -> Any:
    """An argument with each tensor and symbolic number converted."""
    kind = type(value)
    if kind in _ATOMS:
        return value
    if kind is tuple or kind is list:
        return kind([item if type(item) in _ATOMS else mapped(item, convert) for item in value])
    if kind is slice:
        return slice(*mapped((value.start, value.stop, value.step), convert))
    if kind is dict:
        return {key: mapped(item, convert) for key, item in value.items()}
    if isinstance(value, tuple):
        return rebuilt(value, mapped(list(value), convert))
    return mapped(list(value), convert) if isinstance(value, list) else convert(value)


def operands_in(value: Any) -> list[Any]:
    """All that `mapped` would convert."""
    found: list[Any] = []
    mapped(value, found.append)
    return found


def _replaced(value: Any, leaves: Iterator[Any]) -> Any:
    if not isinstance(value, tuple):
        return next(leaves)
    items = [_replaced(item, leaves) for item in value]
    return value if all(map(operator.is_, items, value)) else rebuilt(value, items)


def _refill(holder: Any, keys: list[Any] | None, values: list[Any]) -> None:
    if keys is None:
        holder.clear()
        (holder.update if isinstance(holder, set) else holder.extend)(values)
    elif isinstance(holder, _Slots):
        for key, value in zip(keys, values, strict=True):
            if getattr(holder.owner, key, holder) is not value:
                object.__setattr__(holder.owner, key, value)
    else:  # past any overrides: transformers' ModelOutput refuses most changes
        base: Any = OrderedDict if isinstance(holder, OrderedDict) else dict
        base.clear(holder)
        for key, value in zip(keys, values, strict=True):
            base.__setitem__(holder, key, value)


def _contents(holder: Any) -> tuple[list[Any] | None, list[Any]]:
    return (list(holder), list(holder.values())) if isinstance(holder, dict) else (None, list(holder))


class Snapshot:
    """What each mutable object that can be reached from a value holds now. Objects keep their identity."""

    def __init__(self, value: Any, *, into_modules: bool = False) -> None:
        self._root = [value]
        self._held: list[tuple[Any, list[Any] | None, list[Any]]] = []
        self._empty: list[Any] = []
        self.order: dict[int, int] = {}  # of the objects that were looked into, by id
        pending: list[Any] = [self._root]
        while pending:
            holder = pending.pop()
            keys, values = _contents(holder)
            self._held.append((holder, keys, values))
            for item in _flat([item for item in values if type(item) not in _PLAIN]):
                if type(item) in (dict, OrderedDict, set) and not item:  # a dozen in every module
                    self._empty.append(item)
                    continue
                slots = _slots(type(item))
                if slots is None or id(item) in self.order:
                    continue
                if isinstance(item, torch.nn.Module) and not into_modules:
                    continue
                self.order[id(item)] = len(self.order)
                pending += [item] if isinstance(item, _COLLECTIONS) else []
                pending += [vars(item)] if getattr(item, "__dict__", None) is not None else []
                pending += [_Slots(item, slots)] if slots else []

    @property
    def leaves(self) -> list[Any]:
        """Everything that is held, with tuples spread out."""
        return [leaf for _, _, values in self._held for leaf in _flat(values)]

    @property
    def outline(self) -> list[Any]:
        """Equal for two snapshots whose leaves correspond."""

        def nesting(values: Iterable[Any]) -> list[Any]:
            return [(type(x), nesting(x)) if isinstance(x, tuple) else self.order.get(id(x)) for x in values]

        return [(type(holder), keys, nesting(values)) for holder, keys, values in self._held]

    def restore(self, leaves: Iterable[Any] | None = None) -> Any:
        """Puts everything back, or these in place of the leaves, and returns the value."""
        for holder in filter(None, self._empty):
            holder.clear()
        replacements = None if leaves is None else iter(leaves)
        for holder, keys, values in self._held:
            if replacements is not None:
                values = [_replaced(value, replacements) for value in values]
            keys_now, now = _contents(holder)
            is_same = keys == keys_now and len(now) == len(values) and all(map(operator.is_, now, values))
            if not is_same or isinstance(holder, _Slots):
                _refill(holder, keys, values)
        return self._root[0]

    def converted(self, convert: Callable[[Any], Any]) -> Any:
        return self.restore([convert(leaf) for leaf in self.leaves])

    def rebound(self) -> Iterator[tuple[Any, Any, Any]]:
        """The key, the old leaf and the new leaf, wherever a tensor has given way to something else."""
        for holder, keys, values in self._held:
            keys_now, now = _contents(holder)
            if all(map(operator.is_, now, values)):
                continue
            by_key = dict(zip(keys_now or range(len(now)), now, strict=True))
            for key, value in zip(keys or range(len(values)), values, strict=True):
                for old, new in zip(_flat([value]), _flat([by_key.get(key)]), strict=False):
                    if old is not new and isinstance(old, torch.Tensor):
                        yield key, old, new
