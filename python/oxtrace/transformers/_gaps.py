"""Makes a language model fail where a batch in genai would give other text than each prompt alone.

That library pads the prompts on the right, and then goes on after the padding, which leaves a gap.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from oxtrace import _graph, op
from oxtrace._core import Tensor, tracked_elements
from oxtrace._graph import Graph
from oxtrace._inspect.nodes import Body, Node
from oxtrace._tensor.lowering import guarded, is_float
from oxtrace.transformers._cache_inputs import empty_cache

UNCHECKED_MASK = "unchecked_attention_mask"

_MEASURING = {"Shape", "Size", "ConstantOfShape"}
_SHAPING = {"Reshape", "Expand", "Tile", "Pad", "Split", "Trilu"}
_SELECTING = {"Slice", "Gather", "GatherND", "GatherElements"}
_FLOW = {"If", "Loop", "Scan"}


def _has_past(sizes: Iterable[Any] | None) -> bool:
    return any("past" in str(size) for size in sizes or ())


def _takes_slots(node: Node, slots: set[str]) -> bool:
    """Whether its elements depend on those of a slot number, and not just its shape."""
    first, *others = (getattr(x, "name", None) in slots for x in node.inputs or [None])
    if node.op_type in _SELECTING:  # from the mask or the keys, a slot picks what is in it
        return first or (any(others) and not _has_past(node.inputs[0].shape))
    return node.op_type not in _MEASURING and (first or (any(others) and node.op_type not in _SHAPING))


def _computes_with_slots(nodes: Iterable[Node], slots: set[str]) -> bool:
    """Whether a float depends on a token's slot, which counts the padding, other than through a mask.

    `slots` gathers the integers that do.
    """
    for node in nodes:
        bodies = [x for x in node.attributes.values() if isinstance(x, Body)] if node.op_type in _FLOW else []
        if any(_computes_with_slots(body, slots) for body in bodies):
            return True
        if node.op_type == "Concat" and any(x.name == "attention_mask" for x in node.inputs[1:]):
            return True  # as GIT does, which moves the padding to other slots
        depends = _takes_slots(node, slots) or any(x.name in slots for body in bodies for x in body.outputs)
        for y in filter(lambda y: y is not None, node.outputs):
            if depends and is_float(y.dtype):
                return True
            if y.dtype.kind == "i" and (
                depends if (known := tracked_elements(y)) is None else _has_past(known)
            ):
                slots.add(y.name)
    return False


def longest_with_gaps(model: Any, graph: Graph) -> int | None:
    """Up to what length padding between real tokens changes nothing in a traced model, or None for any."""
    pasts = [name for name in graph.inputs if name.startswith("past_key_values.")]
    if _computes_with_slots(graph.nodes, set()) or not all(
        name.endswith((".key", ".value")) for name in pasts
    ):
        return 0
    windows = [layer.window for layer in empty_cache(model, applies_windows=True).layers]
    return min(filter(None, [*windows, getattr(model.config, "window_size", None)]), default=None)


def refusing_gaps(y: Tensor, mask: Tensor, is_harmless: Tensor) -> Tensor:
    runs = op.ReduceSum(op.Abs(mask[:, 1:] - mask[:, :-1]), [1]) + mask[:, :1] + mask[:, -1:]  # two ends each
    need = "no padding between real tokens, so only prompts of one length"
    return guarded(y, lambda: (runs <= 2) | is_harmless, need)


def model_without_gaps(graph: Graph, longest: int, location: str) -> bytes:
    """The model behind a check of its mask, which it takes as `UNCHECKED_MASK`.

    It reads its weights from the data file at `location`, as saving `graph` writes it.
    """
    import onnx.compose

    model = onnx.ModelProto.FromString(graph._encode({}, location).to_bytes())
    opset = next(x.version for x in model.opset_import if not x.domain)
    with _graph.trace(opset=opset) as g:
        mask = g.input(UNCHECKED_MASK, np.int64, ["batch", "length"])
        g.output("attention_mask", refusing_gaps(mask, mask, op.Shape(mask, start=1) <= longest))
    check = onnx.compose.add_prefix_graph(
        g.to_proto().graph, "gaps/", rename_inputs=False, rename_outputs=False
    )
    next(x for x in model.graph.input if x.name == "attention_mask").name = UNCHECKED_MASK
    for position, node in enumerate(check.node):
        model.graph.node.insert(position, node)
    model.graph.initializer.extend(check.initializer)
    return bytes(model.SerializeToString())
