"""Loading a graph's weights that are different views of one memory, such as `p` and `Parameter(p.T)`."""

from __future__ import annotations

import collections
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

from oxtrace._data.strides import View
from oxtrace._errors import ShapeError, TraceError
from oxtrace._weights.sources import LazyValues, Unfilled
from oxtrace._weights.storage import Storage, values_of

StorageView: TypeAlias = tuple[Storage, View]


def _groups(places: list[StorageView]) -> Iterator[dict[StorageView, View]]:
    """Groups the views whose spans overlap, each with its offset from the start of its group's memory."""
    spaces = collections.defaultdict(list)
    for storage, view in places:
        space, located = storage.located(view)
        spaces[space].append((located, (storage, view)))
    for members in spaces.values():
        group: dict[StorageView, View] = {}
        start = stop = 0
        spans = [(view.span, view, place) for view, place in members if view.size] if members[1:] else []
        for span, view, place in sorted(spans, key=lambda member: member[0].start):
            if not group or span.start >= stop:
                yield group
                group, start, stop = {}, span.start, span.stop
            group[place], stop = view._replace(offset=view.offset - start), max(stop, span.stop)
        yield group


def load_overlapping(
    state: Mapping[str, Any], loaded: Mapping[str, StorageView], weights: Mapping[str, StorageView]
) -> dict[str, LazyValues]:
    """The values of the weights that overlap something that is loaded. As in torch, the last key wins."""
    result = {}
    groups = [group for group in _groups([*{*loaded.values(), *weights.values()}]) if len(group) > 1]
    for group in groups:
        size, dtype = max(view.span.stop for view in group.values()), next(iter(group))[0].dtype
        memory, written = Storage(Unfilled((size,), dtype)), np.zeros(size, bool)
        keys = [key for key, place in loaded.items() if place in group]
        for key in keys:
            view, values = group[loaded[key]], values_of(state[key])
            if values.shape != view.shape:
                raise ShapeError(f"the weight '{key}' must be {list(view.shape)}, not {list(values.shape)}")
            if not isinstance(values, Unfilled):
                memory.write(view, values.astype(dtype), key)
            view.of(written)[...] = True
        for name, place in weights.items():
            if place in group and (covered := group[place].of(written)).any():
                if not covered.all():
                    raise TraceError(
                        f"the weight '{name}' shares a part of its memory with one of {keys}; load it too"
                    )
                result[name] = memory.copied(group[place])
    return result
