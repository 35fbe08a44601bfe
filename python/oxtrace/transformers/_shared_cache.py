"""Lets a language model take each past as a buffer with room to spare, which its attention fills in place.

That saves copying the whole cache for each token. The length of the past is then only in the mask.
"""

from __future__ import annotations

from typing import Any

from oxtrace import op
from oxtrace._core import Tensor
from oxtrace._graph import Graph

_PAST_INPUTS = {"key": 3, "value": 4}  # of GroupQueryAttention, whose outputs 1 and 2 are the presents


def _pasts(graph: Graph) -> dict[str, Tensor]:
    return {name: x for name, x in graph.inputs.items() if name.endswith((".key", ".value"))}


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


def with_shared_cache(graph: Graph) -> Graph | None:
    """None unless each key and value goes only through an attention op that can fill a buffer."""
    pasts = _pasts(graph)
    if not all(_is_filled_in_place(graph, name, past) for name, past in pasts.items()):
        return None
    if not any(node.op_type == "Shape" for past in pasts.values() for node in past.users):
        return graph
    shapes: dict[tuple[Any, Any], Tensor] = {}

    def used_part(x: Tensor, start: int = 0, end: Any = None) -> Tensor | None:
        """No past is measured: the attention op refuses one of another batch, or one that is too short."""
        if x.name not in pasts:
            return None
        _, heads, _, width = x.shape
        if (heads, width) not in shapes:
            mask, ids = (x.graph.inputs[name] for name in ("attention_mask", "input_ids"))
            length = op.Sub(op.Shape(mask, start=1), op.Shape(ids, start=1))
            shapes[heads, width] = op.Concat(op.Shape(ids, end=1), [heads], length, [width], axis=0)
        whole = shapes[heads, width]
        return whole if (start, end) == (0, None) else op.Slice(whole, [start], [4 if end is None else end])

    shared = graph.replace(op.Shape, used_part)
    is_measured = any(node.op_type == "Shape" for past in _pasts(shared).values() for node in past.users)
    return None if is_measured else shared
