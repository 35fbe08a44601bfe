"""A graph's named weights, out and in."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from oxtrace import _core
from oxtrace._arrays import as_array
from oxtrace._call import retraced
from oxtrace._errors import ArgumentError, TraceError, UnknownKeyError, suggestion

if TYPE_CHECKING:
    from oxtrace._graph import Graph

_MOST_FOLLOWED = 256  # elements of a tensor that a shape can come from


def weight_ids(graph: Graph) -> dict[str, int]:
    """The values by key. Weights of different subgraphs may share a name; the later ones get a number."""
    weights = _core.weights(graph)
    ids = dict(weights)
    if len(ids) == len(weights):
        return ids
    names, ids = set(ids), {}
    for name, value in weights:
        key, number = name, 1
        while key in ids or (number > 1 and key in names):
            number += 1
            key = f"{name}__{number}"
        ids[key] = value
    return ids


def provider_of(graph: Graph, value: int) -> Any:
    """The `oxtrace.nn` weight behind a value, which knows its torch layout; None for any other."""
    return _core.weight_provider(_core.tensor_at(graph, value))


def state_dict(graph: Graph) -> dict[str, NDArray[Any]]:
    return {
        key: graph._array(value) if provider is None else provider.torch_array()
        for key, value in weight_ids(graph).items()
        if (provider := provider_of(graph, value)) is None or provider.is_persistent
    }


def _replace(graph: Graph, arrays: Mapping[int, NDArray[Any]]) -> None:
    _core.replace_weights(graph, tuple(item for pair in arrays.items() for item in pair))
    graph._revision += 1


def _check_declared_shapes(graph: Graph, arrays: Mapping[str, NDArray[Any]]) -> None:
    """A loaded model's shapes were inferred elsewhere; a trace of it tells from which weights."""
    small = {key: array for key, array in arrays.items() if array.size <= _MOST_FOLLOWED}
    trace = None
    with contextlib.suppress(TraceError):  # a model that cannot be called can still be given weights
        trace = retraced(graph, graph.inputs) if small else None
    if trace is not None:
        _replace(trace, {value: small[key] for key, value in weight_ids(trace).items() if key in small})


def load_state_dict(graph: Graph, state: Mapping[str, Any]) -> None:
    if not isinstance(state, Mapping):
        raise ArgumentError(f"a state dict is a mapping from name to array, not {type(state).__name__}")
    ids = weight_ids(graph)
    if (names := vars(graph).get("_names")) is not None:
        state = names.by_weight_name(state, ids)
    for key in state:
        if key not in ids:
            raise UnknownKeyError(f"the graph has no weight {key!r}{suggestion(str(key), list(ids))}")
    arrays = {
        key: as_array(value) if (old := provider_of(graph, ids[key])) is None else old.refilled(key, value)
        for key, value in state.items()
    }
    if _core.is_loaded(graph):
        _check_declared_shapes(graph, arrays)
    _replace(graph, {ids[key]: array for key, array in arrays.items()})
