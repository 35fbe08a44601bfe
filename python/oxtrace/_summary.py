"""A table of a graph by scope."""

from __future__ import annotations

import collections
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from oxtrace._outline import Edge, Item, Scope, Weight, outline, printable

if TYPE_CHECKING:
    from oxtrace._graph import Graph

MOST_ROWS = 200
_MOST_SHAPES = 2


class Summary(str):
    """Text that a prompt or a notebook shows as it is."""

    def __repr__(self) -> str:
        return str(self)


@dataclass
class _Row:
    order: tuple[int, ...]  # puts each scope after its parent, and siblings as they first appear
    nodes: int = 0
    weights: set[Weight] = field(default_factory=set)  # so a shared one counts once
    results: dict[Edge, None] = field(default_factory=dict)


def _rows(items: list[Item]) -> dict[Scope, _Row]:
    rows: dict[Scope, _Row] = {(): _Row(())}
    for item in items:
        for depth in range(len(item.scope) + 1):
            scope = item.scope[:depth]
            if scope not in rows:
                rows[scope] = _Row((*rows[scope[:-1]].order, len(rows)))
            rows[scope].nodes += item.kind == "node"
            rows[scope].weights.update(item.weights)
        for edge in item.reads:
            source = edge.source.scope
            for depth in range(len(source) + 1):
                if source[:depth] != item.scope[:depth] or item.kind == "output":
                    rows[source[:depth]].results[edge] = None
    return rows


def _shapes(results: dict[Edge, None], position: dict[Item, int]) -> str:
    # A scope's main result tends to come last, after such by-products as sizes and masks.
    types = [edge.type for edge in sorted(results, key=lambda edge: position[edge.source])]
    more = f" and {len(types) - _MOST_SHAPES} more" if len(types) > _MOST_SHAPES else ""
    return ", ".join(types[-_MOST_SHAPES:]) + more


def _deepest_that_fits(scopes: list[Scope]) -> int:
    counts = collections.Counter(map(len, scopes))
    depth, shown = 1, counts[0] + counts[1]
    while counts[depth + 1] and shown + counts[depth + 1] <= MOST_ROWS:
        depth += 1
        shown += counts[depth]
    return depth


def summary(graph: Graph, depth: int | None) -> Summary:
    items = outline(graph)
    rows = _rows(items)
    position = {item: index for index, item in enumerate(items)}
    depth = _deepest_that_fits(list(rows)) if depth is None else depth
    table: list[tuple[str, ...]] = [("scope", "output", "nodes", "parameters", "bytes")]
    for scope, row in sorted(rows.items(), key=lambda pair: pair[1].order):
        if len(scope) <= depth:
            name = "  " * len(scope) + (scope[-1] if scope else printable(graph.name))
            counts = row.nodes, sum(w.count for w in row.weights), sum(w.size for w in row.weights)
            table.append((name, _shapes(row.results, position), *(f"{count:,}" for count in counts)))
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    table.insert(1, tuple("-" * width for width in widths))
    lines = ("  ".join(map("{:{}{}}".format, cells, "<<>>>", widths)) for cells in table)
    return Summary("\n".join(lines))
