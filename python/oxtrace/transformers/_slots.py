"""Finds from what length on a language model minds padding between real tokens.

Such a gap takes up slots of the cache. It is harmless while a token's slot number serves only to mask it.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from oxtrace._compute.examples import small_constant
from oxtrace._core import tracked_elements
from oxtrace._graph import Graph
from oxtrace._inspect.nodes import Body, Node
from oxtrace._tensor.lowering import is_float
from oxtrace.transformers._cache_inputs import empty_cache

_MEASURING = {"Shape", "Size", "ConstantOfShape"}
_SHAPING = {"Reshape", "Expand", "Tile", "Pad", "Split", "Trilu"}
_SELECTING = {"Slice", "Gather", "GatherND", "GatherElements"}
_BOUNDING = {"Add", "Sub", "Div", "Mod", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"}
_FLOW = {"If", "Loop", "Scan"}


def _has_past(sizes: Iterable[Any] | None) -> bool:
    return any("past" in str(size) for size in sizes or ())


def _takes_slots(node: Node, slots: set[str]) -> bool:
    """Whether its elements depend on those of a slot number, and not just its shape."""
    first, *others = (getattr(x, "name", None) in slots for x in node.inputs or [None])
    if node.op_type in _SELECTING:  # from the mask or the keys, a slot picks what is in it
        return first or (any(others) and not _has_past(node.inputs[0].shape))
    return node.op_type not in _MEASURING and (first or (any(others) and node.op_type not in _SHAPING))


def _limits(nodes: Iterable[Node], slots: set[str]) -> Iterator[int]:
    """0 for each float that depends on a slot number, and each number that may be the width of a window.

    `slots` gathers the integers that depend on one.
    """
    for node in nodes:
        bodies = [x for x in node.attributes.values() if isinstance(x, Body)] if node.op_type in _FLOW else []
        for body in bodies:
            yield from _limits(body, slots)
        if node.op_type == "Concat" and any(x.name == "attention_mask" for x in node.inputs[1:]):
            yield 0  # as in GIT, which moves the padding to other slots
        depends = _takes_slots(node, slots) or any(x.name in slots for body in bodies for x in body.outputs)
        if depends and node.op_type in _BOUNDING and node.outputs[0].ndim:
            numbers = (x for x in map(small_constant, node.inputs) if isinstance(x, np.ndarray))
            yield from (abs(int(number)) for x in numbers for number in x.flat if abs(number) > 1)
        for y in filter(lambda y: y is not None, node.outputs):
            known = tracked_elements(y)
            if depends and is_float(y.dtype):
                yield 0
            elif y.dtype.kind == "i" and (depends if known is None else _has_past(known)):
                slots.add(y.name)


def longest_with_gaps(model: Any, traced: Graph) -> int | None:
    """Up to what length a gap changes nothing, or None for any."""
    pasts = [name for name in traced.inputs if name.startswith("past_key_values.")]
    if not all(name.endswith((".key", ".value")) for name in pasts):
        return 0
    windows = [layer.window for layer in empty_cache(model, applies_windows=True).layers]
    windows.append(getattr(model.config, "window_size", None))  # GPT-Neo's is a table of bools
    return min([*filter(None, windows), *_limits(traced.nodes, set())], default=None)
