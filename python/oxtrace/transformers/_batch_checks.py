"""A language model behind checks that fail where genai would give other text than each prompt gives alone.

That library pads prompts on the right and goes on after the padding, and keeps a cache that LongRoPE has
made stale. torch computes the same from the same inputs, so `model.onnx` has no such checks.
"""

from __future__ import annotations

import numpy as np

from oxtrace import _graph, op
from oxtrace._core import Tensor
from oxtrace._graph import Graph
from oxtrace._tensor.lowering import guarded

UNCHECKED_MASK = "unchecked_attention_mask"


def _without_gaps(mask: Tensor, longest: int) -> Tensor:
    runs = op.ReduceSum(op.Abs(mask[:, 1:] - mask[:, :-1]), [1]) + mask[:, :1] + mask[:, -1:]  # two ends each
    need = "no padding between real tokens, so only prompts of one length"
    return guarded(mask, lambda: (runs <= 2) | (op.Shape(mask, start=1) <= longest), need)


def _on_one_side(mask: Tensor, ids: Tensor, change: int) -> Tensor:
    total = op.Shape(mask, start=1)
    past = total - op.Shape(ids, start=1)
    is_past_it = (op.ReduceSum(mask, [1]) > change) & ((past == 0) | (past > change))
    need = f"all sequences and their cache on one side of {change} tokens, where LongRoPE changes"
    return guarded(mask, lambda: (total <= change) | is_past_it, need)


def checked_model(graph: Graph, location: str, longest_with_gaps: int | None, change: int | None) -> bytes:
    """It takes the mask as `UNCHECKED_MASK`, and its weights from where saving `graph` puts them: `location`.

    `change` is the length past which the rotary frequencies are others.
    """
    import onnx.compose

    model = onnx.ModelProto.FromString(graph._encode({}, location).to_bytes())
    with _graph.trace(opset=graph.opset) as g:
        ids = g.input("input_ids", np.int64, [None, None])
        mask = g.input(UNCHECKED_MASK, np.int64, [None, None])
        mask = mask if longest_with_gaps is None else _without_gaps(mask, longest_with_gaps)
        g.output("attention_mask", mask if change is None else _on_one_side(mask, ids, change))
    checks = onnx.compose.add_prefix_graph(
        g.to_proto().graph, "batch/", rename_inputs=False, rename_outputs=False
    )
    next(x for x in model.graph.input if x.name == "attention_mask").name = UNCHECKED_MASK
    for position, node in enumerate(checks.node):
        model.graph.node.insert(position, node)
    model.graph.initializer.extend(checks.initializer)
    return bytes(model.SerializeToString())
