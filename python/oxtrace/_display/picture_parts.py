"""Keeps the time of Graphviz linear: a large picture is laid out in parts, and long arrows are cut."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Collection

from oxtrace._display.outline import Scope

Arrow = tuple[int, int]  # from one box to another
# Graphviz lays out a point for each row that an arrow crosses. This many in a part are quick.
_MOST_CROSSED_ROWS = 300


def parts_of(scopes: list[Scope], arrows: Collection[Arrow], inner: range, most: int) -> list[int]:
    """The part of each box. The `inner` ones are divided in order; an input or output joins a neighbour."""

    def shared_depth(box: int) -> int:
        pairs = zip(scopes[box - 1], scopes[box], strict=False)
        return sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs))

    parts, start = [0] * len(scopes), inner.start
    for part in itertools.count():
        is_last = inner.stop - start <= most
        end = inner.stop if is_last else min(range(start + most, start + most // 2, -1), key=shared_depth)
        parts[start:end], start = [part] * (end - start), end
        if is_last:
            break
    for source, target in sorted(arrows, reverse=True):
        if source < inner.start and target in inner:
            parts[source] = parts[target]
        elif source in inner and target >= inner.stop:
            parts[target] = parts[source]
    return parts


def too_long(arrows: Collection[Arrow], parts: list[int]) -> set[Arrow]:
    """The longest arrows, if together they would crowd the picture, as a mask that every layer reads does."""
    forward = sorted(pair for pair in arrows if pair[0] < pair[1])
    rows = [0] * len(parts)
    for source, target in forward:
        rows[target] = max(rows[target], rows[source] + 1)
    # A box that nothing feeds lies just above its first reader.
    readers: dict[int, list[int]] = collections.defaultdict(list)
    for source, target in forward:
        if not rows[source]:
            readers[source].append(rows[target])
    for source, below in readers.items():
        rows[source] = min(below) - 1
    crossed = {(source, target): abs(rows[target] - rows[source]) - 1 for source, target in arrows}
    lengths = sorted(crossed.values())
    totals = zip(lengths, itertools.accumulate(lengths), strict=True)
    most = _MOST_CROSSED_ROWS * len(set(parts))
    first_cut = next((length for length, total in totals if total > most), len(parts))
    return {pair for pair, length in crossed.items() if length >= first_cut}
