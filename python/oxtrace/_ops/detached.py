"""Notes in a model that its source had other gradients than its function has, for `to_module` to refuse."""

from __future__ import annotations

from typing import Any

from oxtrace import _core

KEY = "oxtrace.detached"  # in the metadata; it says whose gradients differ
WEIGHTS, INPUTS = "weights", "inputs"


def mark_detached(nest: Any) -> None:
    for leaf in _core.operands_in(nest):
        if type(leaf) is _core.Tensor:
            _core.mark_detached(leaf)


def note_detached(graph: Any) -> None:
    """For the end of a trace."""
    if not (sources := set(_core.detached_sources(graph))):
        return
    inputs = set(map(_core.value_id, graph.inputs.values()))
    weights = sources.intersection(value for _, value in _core.weights(graph))
    providers = {value: _core.weight_provider(_core.tensor_at(graph, value)) for value in weights}
    sources -= {value for value, provider in providers.items() if getattr(provider, "is_buffer", False)}
    if sources:
        graph.metadata[KEY] = INPUTS if sources <= inputs else WEIGHTS
