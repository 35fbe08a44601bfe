"""Finds the tensors in arguments and results, whatever holds them, and swaps them for others."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch

from oxtrace._flow.holders import Contents, contents, holders_of, refill, values_in
from oxtrace._tree import with_items

PLAIN = frozenset([type(None), bool, int, float, str, torch.Tensor, torch.nn.Parameter])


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
