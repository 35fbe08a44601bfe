"""Finds the tensors in arguments and results, whatever holds them, and swaps them for others."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch

from oxtrace._flow.holders import Contents, contents, holders_of, refill, values_in
from oxtrace._tree import tuple_leaves, with_tuple_leaves

PLAIN = frozenset([type(None), bool, int, float, str, torch.Tensor, torch.nn.Parameter])


def _with_leaves(held: Contents, leaves: Iterator[Any]) -> Contents:
    values = list(with_tuple_leaves(tuple(values_in(held)), leaves))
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
                for item in tuple_leaves(tuple([x for x in values_in(held) if type(x) not in PLAIN])):
                    if id(item) not in self.order and holders_of(item) is not None:
                        self.order[id(item)] = len(self.objects)
                        self.objects.append(item)

    @property
    def leaves(self) -> list[Any]:
        """Everything that is held, with tuples spread out."""
        return tuple_leaves(tuple([tuple(values_in(held)) for _, held in self._held]))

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
