"""A graph as its summary and its picture see it: items in scopes, and the typed values between them.

The tables are arrays, so that Python's work grows with what is shown and not with the graph.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oxtrace import _core
from oxtrace._inspect.inferred import inferred_types
from oxtrace._ops.base_graph import BaseGraph

Scope = tuple[str, ...]
Indices = NDArray[np.int64]


def printable(text: str) -> str:
    """With line breaks, terminal codes and the like spelled out."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def _table(rows: bytes, columns: str) -> NDArray[Any]:
    return np.frombuffer(rows, [(name, np.int64) for name in columns.split()])


class Outline:
    """The inputs, nodes and outputs in order, with those of bodies. A `group` gives each item a number."""

    def __init__(self, graph: BaseGraph) -> None:
        self.graph = graph
        items, reads, uses, self._labels, paths = _core.outline(graph)
        self.items = _table(items, "kind label scope")
        self.reads = _table(reads, "reader maker value")
        self.uses = _table(uses, "reader value label count bytes")  # of weights; -1 labels one without a name
        self.scopes: list[Scope] = [tuple(filter(None, printable(path).split("/"))) for path in paths]

    def label(self, index: int) -> str:
        return "constant" if index < 0 else printable(self._labels[index])

    def grouped(self, depth: int) -> tuple[list[Scope], Indices]:
        """The distinct scopes when cut off at `depth`, in order, and for each item the index of its own."""
        numbers: dict[Scope, int] = {}
        cut = np.array([numbers.setdefault(scope[:depth], len(numbers)) for scope in self.scopes])
        return list(numbers), cut[self.items["scope"]]

    def totals(self, group: Indices, count: int) -> list[list[int]]:
        """The nodes, parameters and bytes of each of `count` groups. A shared weight counts once in each."""
        sums = np.zeros((count, 3), np.int64)
        sums[:, 0] = np.bincount(group[self.items["kind"] == _core.ITEM_NODE], minlength=count)
        users = group[self.uses["reader"]]
        _, once = np.unique(users << 32 | self.uses["value"], return_index=True)
        np.add.at(sums[:, 1], users[once], self.uses["count"][once])
        np.add.at(sums[:, 2], users[once], self.uses["bytes"][once])
        return sums.tolist()

    def leaving(self, group: Indices) -> NDArray[Any]:
        """The reads that take a value out of its group, or out of the graph."""
        readers, makers = self.reads["reader"], self.reads["maker"]
        return self.reads.compress(
            (group[readers] != group[makers]) | (self.items["kind"][readers] == _core.ITEM_OUTPUT)
        )

    def weight_type(self, value: int) -> str:
        return _core.type_text(self.graph, value)

    def types(self, values: Collection[int]) -> dict[int, str]:
        texts = {value: _core.type_text(self.graph, value) for value in values}
        if _core.is_loaded(self.graph):
            texts |= {value: str(type) for value, type in inferred_types(self.graph, values).items()}
        return {value: "?" if text == "unknown" else printable(text) for value, text in texts.items()}
