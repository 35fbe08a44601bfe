"""A table of a graph by scope."""

from __future__ import annotations

import itertools
from typing import NamedTuple

import numpy as np

from oxtrace._display.outline import Indices, Outline, Scope, printable
from oxtrace._ops.base_graph import BaseGraph

MOST_ROWS = 200
_MOST_SHAPES = 2


class Summary(str):
    """Text that a prompt or a notebook shows as it is."""

    def __repr__(self) -> str:
        return str(self)


class _Row(NamedTuple):
    order: tuple[int, ...]  # puts each scope after its parent, and siblings as they first appear
    counts: list[int]
    results: list[int]  # the last few values that leave the scope
    more: int


def _results(outline: Outline, group: Indices, count: int) -> list[tuple[list[int], int]]:
    # A scope's main result tends to come last, after such by-products as sizes and masks, and to be the
    # first output of its node.
    reads = outline.leaving(group)
    reads = reads[np.unique(reads["value"], return_index=True)[1]]
    reads = reads[np.lexsort((-reads["value"], reads["maker"], group[reads["maker"]]))]
    ends = np.searchsorted(group[reads["maker"]], range(count + 1)).tolist()
    return [
        (sorted(reads["value"][start:end][-_MOST_SHAPES:].tolist()), end - start - _MOST_SHAPES)
        for start, end in itertools.pairwise(ends)
    ]


def _rows(outline: Outline, deepest: int | None) -> dict[Scope, _Row]:
    rows: dict[Scope, _Row] = {}
    for depth in itertools.count() if deepest is None else range(deepest + 1):
        scopes, group = outline.grouped(depth)
        new = [number for number, scope in enumerate(scopes) if len(scope) == depth]
        if not new or (deepest is None and depth > 1 and len(rows) + len(new) > MOST_ROWS):
            break
        totals, results = outline.totals(group, len(scopes)), _results(outline, group, len(scopes))
        for number in new:
            order = (*rows[scopes[number][:-1]].order, number) if depth else ()
            rows[scopes[number]] = _Row(order, totals[number], *results[number])
    return rows


def summary(graph: BaseGraph, depth: int | None) -> Summary:
    outline = Outline(graph)
    rows = _rows(outline, depth)
    types = outline.types({value for row in rows.values() for value in row.results})
    table: list[tuple[str, ...]] = [("scope", "output", "nodes", "parameters", "bytes")]
    for scope, row in sorted(rows.items(), key=lambda pair: pair[1].order):
        name = "  " * len(scope) + (scope[-1] if scope else printable(graph.name))
        shapes = ", ".join(types[value] for value in row.results) + (
            f" and {row.more} more" if row.more > 0 else ""
        )
        table.append((name, shapes, *(f"{count:,}" for count in row.counts)))
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    table.insert(1, tuple("-" * width for width in widths))
    lines = ("  ".join(map("{:{}{}}".format, cells, "<<>>>", widths)) for cells in table)
    return Summary("\n".join(lines))
