"""Finds the tensors in arguments and results, whatever holds them, and swaps them for others."""

from __future__ import annotations

import contextlib
import enum
import operator
import sys
import types
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeAlias

import torch

from oxtrace._cache import cached_by_class
from oxtrace._tree import with_items

PLAIN = frozenset([type(None), bool, int, float, str, torch.Tensor, torch.nn.Parameter])
_COLLECTIONS = (dict, list, set, deque)

Contents: TypeAlias = dict[Any, Any] | list[Any]


@cached_by_class
def _slots(kind: Any) -> tuple[str, ...] | None:
    """The slots of a class whose instances are looked into, or None."""
    package = (kind.__module__ or "").partition(".")[0]
    is_container = issubclass(kind, (*_COLLECTIONS, types.SimpleNamespace))
    is_foreign = package in ("oxtrace", "numpy", "sympy") or package in sys.stdlib_module_names - {"types"}
    is_foreign |= kind.__module__.startswith(("torch.fx", "torch.export", "torch._"))
    is_code = issubclass(kind, type | enum.Enum | types.ModuleType | torch.Tensor | torch.nn.Module)
    if is_code or (is_foreign and not is_container):
        return None
    members = (member for base in kind.__mro__[:-1] for member in vars(base).values())
    slots = tuple(m.__name__ for m in members if isinstance(m, types.MemberDescriptorType))
    return () if is_container or package == "torch" else slots


class Fields(NamedTuple):
    """Some attributes of an object, or some keys of a dict, as a holder of their own."""

    owner: Any
    names: tuple[str, ...]


def holders_of(value: Any) -> list[Any] | None:
    """The collections and fields in which an object keeps things, or None if it is not looked into."""
    kind = type(value)
    if kind is dict or kind is list:
        return [value]
    if (slots := _slots(kind)) is None:
        return None
    holders: list[Any] = [value] if isinstance(value, _COLLECTIONS) else []
    if getattr(value, "__dict__", None) is not None:
        holders.append(vars(value))
    return [*holders, Fields(value, slots)] if slots else holders


def contents(holder: Any) -> Contents:
    """A copy of what a holder holds now."""
    if type(holder) is dict:
        return holder.copy()
    if type(holder) is not Fields:
        return dict(holder.items()) if isinstance(holder, dict) else list(holder)
    owner, names = holder
    if isinstance(owner, dict | type):
        space = vars(owner) if isinstance(owner, type) else owner
        return {name: space[name] for name in names if name in space}
    found = {}
    for name in names:
        with contextlib.suppress(AttributeError, ValueError):  # an empty slot, an empty cell
            found[name] = getattr(owner, name)
    return found


def values_in(held: Contents) -> Iterable[Any]:
    return held.values() if isinstance(held, dict) else held


def is_same(a: Any, b: Any) -> bool:
    """Whether two collections hold the very same objects."""
    return (
        len(a) == len(b)
        and all(map(operator.is_, a, b))
        and (not isinstance(a, dict) or all(map(operator.is_, a.values(), b.values())))
    )


def refill(holder: Any, wanted: Contents) -> None:
    """Changes no more than it has to, since other threads may be reading."""
    now = contents(holder)
    if is_same(now, wanted):
        return
    if isinstance(holder, list):
        holder[:] = wanted
    elif isinstance(wanted, list) or isinstance(now, list):
        holder.clear()
        (holder.update if isinstance(holder, set) else holder.extend)(wanted)
    else:
        owner = holder.owner if type(holder) is Fields else holder
        put: Any = (type if isinstance(owner, type) else object).__setattr__
        delete: Any = (type if isinstance(owner, type) else object).__delattr__
        if isinstance(owner, dict):  # past any overrides: transformers' ModelOutput refuses most changes
            base: Any = OrderedDict if isinstance(owner, OrderedDict) else dict
            put, delete = base.__setitem__, base.__delitem__
        kept = [key for key in now if key in wanted]
        if owner is holder and kept != list(wanted)[: len(kept)]:
            kept = []
        for key in now.keys() - kept:
            delete(owner, key)
        for key, value in wanted.items():
            if not kept or now.get(key, now) is not value:
                put(owner, key, value)


def flat(values: Iterable[Any]) -> Iterator[Any]:
    """The values, with tuples spread out."""
    for value in values:
        if issubclass(type(value), tuple):
            yield from flat(value)
        else:
            yield value


def _replaced(value: Any, leaves: Iterator[Any]) -> Any:
    if not isinstance(value, tuple):
        return next(leaves)
    items = [_replaced(item, leaves) for item in value]
    return value if all(map(operator.is_, items, value)) else with_items(value, items)


def _with_leaves(held: Contents, leaves: Iterator[Any]) -> Contents:
    values = [_replaced(value, leaves) for value in values_in(held)]
    return dict(zip(held, values, strict=True)) if isinstance(held, dict) else values


class ObjectSnapshot:
    """What each mutable object that can be reached from a value holds now. Objects keep their identity."""

    def __init__(self, value: Any) -> None:
        self.objects: list[Any] = [[value]]  # those that were looked into
        self.order: dict[int, int] = {}  # their positions, by id
        self._held: list[tuple[Any, Contents]] = []
        for owner in self.objects:
            for holder in holders_of(owner) or ():
                self._held.append((holder, held := contents(holder)))
                for item in flat([item for item in values_in(held) if type(item) not in PLAIN]):
                    if id(item) not in self.order and holders_of(item) is not None:
                        self.order[id(item)] = len(self.objects)
                        self.objects.append(item)

    @property
    def leaves(self) -> list[Any]:
        """Everything that is held, with tuples spread out."""
        return [leaf for _, held in self._held for leaf in flat(values_in(held))]

    @property
    def outline(self) -> list[Any]:
        """Equal for two snapshots whose leaves correspond."""

        def nesting(values: Iterable[Any]) -> list[Any]:
            return [(type(x), nesting(x)) if isinstance(x, tuple) else self.order.get(id(x)) for x in values]

        return [
            (type(holder), list(held) if isinstance(held, dict) else None, nesting(values_in(held)))
            for holder, held in self._held
        ]

    def restore(self, leaves: Iterable[Any] | None = None) -> Any:
        """Puts everything back, or these in place of the leaves, and returns the value."""
        replacements = None if leaves is None else iter(leaves)
        for holder, held in self._held:
            refill(holder, held if replacements is None else _with_leaves(held, replacements))
        return self.objects[0][0]

    def converted(self, convert: Callable[[Any], Any]) -> Any:
        return self.restore([convert(leaf) for leaf in self.leaves])

    def copied(self, convert: Callable[[Any], Any], onto: dict[int, Any]) -> Any:
        """The value in other objects: those that `onto` has for an object's id, or else new ones."""
        copies = [onto[id(x)] if id(x) in onto else x.__class__.__new__(x.__class__) for x in self.objects]
        leaves = (copies[self.order[id(x)]] if id(x) in self.order else convert(x) for x in self.leaves)
        holders = [holder for copy in copies for holder in holders_of(copy) or ()]
        for holder, (_, held) in zip(holders, self._held, strict=True):
            refill(holder, _with_leaves(held, leaves))
        return copies[0][0]
