"""Makes the new Graph into which the core re-traces a source."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from oxtrace import _core
from oxtrace._errors import ModelError, TraceError
from oxtrace._ops.base_graph import BaseGraph

G = TypeVar("G", bound=BaseGraph)
_OLDEST_OPSET = 7
_PLAIN_OPSET = 13  # for a model that has no standard op, or whose own opset lacks what it now needs
_ENDING_KERNELS = (
    *("GlobalLpPool", "MaxRoiPool", "Multinomial", "RoiAlign"),
    *("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"),
)
_LAST_WITH_THOSE = 21


def runnable_opset(graph: BaseGraph, wanted: int) -> int:
    """The nearest opset in which the graph's ops keep their kernels."""
    loses_kernel = _core.FACTS["kernels_end_at_opset_21"] and _core.has_op(graph, _ENDING_KERNELS)
    return min(wanted, _LAST_WITH_THOSE) if loses_kernel else wanted


def _retrace(source: G, run: Callable[..., object], args: tuple[Any, ...], opset: int) -> G:
    with type(source)(source.name or "model", opset) as graph:
        run(source, *args)
    graph.metadata = dict(source.metadata)
    if "_names" in vars(source):  # so that it takes the state dict of the source's modules
        vars(graph)["_names"] = vars(source)["_names"]
    return graph


def derived(source: G, run: Callable[..., object], *args: Any, opset: int | None = None) -> G:
    """The graph that `run(source, *args)`, a function of the core, records, at `opset` or above."""
    own = source.opset or _PLAIN_OPSET
    if own > _core.NEWEST_OPSET:
        raise ModelError(
            f"'{source.name}' has opset {own}, and graphs can be derived from opsets "
            f"{_OLDEST_OPSET} to {_core.NEWEST_OPSET}"
        )
    chosen = max(own, opset or 0, _OLDEST_OPSET)  # an older node is refused unless its op is still the same
    try:
        return _retrace(source, run, args, chosen)
    except TraceError as error:
        if chosen >= _PLAIN_OPSET or not (getattr(error, "_needs_newer_opset", False) or "If(" in str(error)):
            raise
    return _retrace(source, run, args, _PLAIN_OPSET)


def copy(source: G, opset: int | None = None) -> G:
    """The same model, with every node checked and inferred."""
    return derived(source, _core.derive, (), (), (), opset=opset)
