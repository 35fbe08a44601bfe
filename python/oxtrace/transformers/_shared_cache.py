"""Lets a language model take each past as a buffer with room to spare, which its attention fills in place.

That saves copying the whole cache for each token. The length of the past is then only in the mask.
"""

from __future__ import annotations

import math
from typing import Any

from oxtrace import op
from oxtrace._core import Tensor
from oxtrace._graph import Graph
from oxtrace._ops.domains import opset
from oxtrace._tensor.lowering import guarded

_PAST_INPUTS = {"key": 3, "value": 4}  # of GroupQueryAttention, whose outputs 1 and 2 are the presents


def _pasts(graph: Graph) -> dict[str, Tensor]:
    return {name: x for name, x in graph.inputs.items() if name.endswith((".key", ".value"))}


def _is_measured(graph: Graph) -> bool:
    return any(node.op_type == "Shape" for past in _pasts(graph).values() for node in past.users)


def _is_filled_in_place(graph: Graph, name: str, past: Tensor) -> bool:
    present = graph.outputs[name.replace("past_key_values.", "present.")]
    attention, position = present.producer, _PAST_INPUTS[name.rpartition(".")[2]]
    return (
        attention is not None
        and attention.op_type == "GroupQueryAttention"
        and getattr(attention.inputs[position], "name", None) == name
        and [node for node in past.users if node.op_type != "Shape"] == [attention]
        and not present.users
    )


def _past_length(graph: Any) -> Tensor:
    return op.Sub(*(op.Shape(graph.inputs[name], start=1) for name in ("attention_mask", "input_ids")))


def _checked(y: Tensor, past: Tensor, present: Tensor) -> Tensor:
    """A buffer looks like a past that has too short a mask. But in the place of the first new key it holds
    zeros, or that very key if it was filled in place.
    """
    start = _past_length(y.graph)
    new = op.Slice(present, start, start + 1, [2]).float()
    after_filling = start + (op.ReduceMax(new, keepdims=0) > math.inf)  # adds 0, once the key is there
    old = op.Slice(past, after_filling, after_filling + 1, [2]).float()
    need = "an attention_mask that covers the past and the new tokens"
    return guarded(y, lambda: ~(op.Abs(op.Mul(old, op.Sub(old, new))) > 0), need)


def _with_checks(graph: Graph) -> Graph:
    attention, first = opset("com.microsoft", 1).GroupQueryAttention, next(iter(_pasts(graph)))

    def checked(*inputs: Any, **attributes: Any) -> tuple[Tensor, ...] | None:
        past = inputs[_PAST_INPUTS["key"]]
        if getattr(past, "name", None) != first:
            return None
        y, keys, values = attention(*inputs, **attributes, _outputs=3)
        return _checked(y, past, keys), keys, values

    return graph.replace(attention, checked)


def with_shared_cache(graph: Graph) -> Graph | None:
    """None unless each key and value goes only through an attention op that can fill a buffer."""
    pasts = _pasts(graph)
    if not all(_is_filled_in_place(graph, name, past) for name, past in pasts.items()):
        return None
    shapes: dict[tuple[Any, Any], Tensor] = {}

    def used_part(x: Tensor, start: int = 0, end: Any = None) -> Tensor | None:
        """No past is measured: the attention op refuses one of another batch, or one that is too short."""
        if x.name not in pasts:
            return None
        _, heads, _, width = x.shape
        if (heads, width) not in shapes:
            batch = op.Shape(x.graph.inputs["input_ids"], end=1)
            shapes[heads, width] = op.Concat(batch, [heads], _past_length(x.graph), [width], axis=0)
        whole = shapes[heads, width]
        return whole if (start, end) == (0, None) else op.Slice(whole, [start], [4 if end is None else end])

    shared = graph.replace(op.Shape, used_part) if _is_measured(graph) else graph
    if _is_measured(shared):
        return None
    return _with_checks(shared) if graph.guards else shared
