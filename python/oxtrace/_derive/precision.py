"""`Graph.to`, and the `keep` of every lossy step."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from oxtrace import _core
from oxtrace._data.dtypes import dtype_name
from oxtrace._derive.driver import G, copy, derived, runnable_opset
from oxtrace._errors import ArgumentError, UnknownKeyError, suggestion
from oxtrace._inspect.nodes import index_of
from oxtrace._ops.base_graph import BaseGraph

Kept = str | _core.Op
_FIRST_WITH_BFLOAT16, _FIRST_WITH_BFLOAT16_LAYERS = 13, 22
_LATE_LAYERS = ("Conv", "ConvTranspose", "RNN", "GRU", "LSTM")


def kept_names(graph: BaseGraph, keep: Kept | Iterable[Kept]) -> tuple[str, ...]:
    """The names of the ops and scopes. One that stands for nothing raises."""
    items = [keep] if isinstance(keep, Kept) or not isinstance(keep, Iterable) else list(keep)
    for item in items:
        if not isinstance(item, Kept):
            raise ArgumentError(
                f"keep lists ops, such as op.Softmax, and names of scopes, not {type(item).__name__}"
            )
    written = tuple(item.strip("/") for item in items if isinstance(item, str))
    if (position := _core.first_unknown(graph, written)) < len(written):
        known = set()
        for row in index_of(graph).written_rows():
            parts = row.scope.split("/")
            known.update([row.op_type, *parts, *("/".join(parts[:end]) for end in range(2, len(parts) + 1))])
        name = written[position]
        raise UnknownKeyError(f"the graph has no op or scope {name!r}{suggestion(name, sorted(known))}")
    return *written, *(item.__name__ for item in items if not isinstance(item, str))


def to(graph: G, dtype: Any, keep: Kept | Iterable[Kept], keep_io: bool) -> G:
    names = kept_names(graph, keep)
    opset = 0
    if dtype_name(_core.as_dtype(dtype)) == "bfloat16":
        can_gain = _core.has_op(graph, _LATE_LAYERS)
        can_rise = runnable_opset(graph, _FIRST_WITH_BFLOAT16_LAYERS) == _FIRST_WITH_BFLOAT16_LAYERS
        opset = _FIRST_WITH_BFLOAT16_LAYERS if can_gain and can_rise else _FIRST_WITH_BFLOAT16
    typed = copy(graph, opset) if _core.is_loaded(graph) or graph.opset < opset else graph
    return derived(typed, _core.derive_precision, dtype, names, bool(keep_io))
