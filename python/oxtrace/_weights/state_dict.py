"""A graph's named weights, out and in."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import Any

from numpy.typing import NDArray

from oxtrace import _core
from oxtrace._data.arrays import as_array
from oxtrace._data.borrowed import LargeConstant
from oxtrace._errors import ArgumentError, ShapeError, TraceError, UnknownKeyError, suggestion
from oxtrace._ops.base_graph import BaseGraph
from oxtrace._ops.call import retraced
from oxtrace._weights.layouts import LAYOUTS

_MOST_FOLLOWED = 256  # elements of a tensor that a shape can come from


def weight_ids(graph: BaseGraph) -> dict[str, int]:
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


def provider_of(graph: BaseGraph, value: int) -> Any:
    """The `oxtrace.nn` weight behind a value, which knows its torch layout; None for any other."""
    provider = _core.weight_provider(_core.tensor_at(graph, value))
    return None if isinstance(provider, LargeConstant) else provider


def layout_of(graph: BaseGraph, value: int) -> Any:
    """How a weight is stored, if not as its torch original is. A model's file remembers that."""
    tensor = _core.tensor_at(graph, value)
    layout = LAYOUTS.get(_core.weight_layout(tensor))
    return layout if layout and layout.can_restore(tensor.shape) else None


def _torch_array(graph: BaseGraph, value: int) -> Any:
    if (provider := provider_of(graph, value)) is not None:
        return provider.torch_array() if provider.is_persistent else None
    array, layout = graph._array(value), layout_of(graph, value)
    if _core.weight_provider(_core.tensor_at(graph, value)):  # it would follow the user's later writes
        array = _core.copy_array(array)
        array.flags.writeable = False
    return layout.restore(array) if layout else array


def state_dict(graph: BaseGraph) -> dict[str, NDArray[Any]]:
    arrays = {key: _torch_array(graph, value) for key, value in weight_ids(graph).items()}
    return {key: array for key, array in arrays.items() if array is not None}


def _stored(graph: BaseGraph, key: str, value: int, data: Any) -> Any:
    if (provider := provider_of(graph, value)) is not None:
        return provider.refilled(key, data)
    array, layout = as_array(data), layout_of(graph, value)
    if layout and layout.stored_shape(array.shape) != _core.tensor_at(graph, value).shape:
        expected = list(_torch_array(graph, value).shape)
        raise ShapeError(f"the weight '{key}' must have the shape {expected}, not {list(array.shape)}")
    return layout.store(array) if layout else array


def _replace(graph: BaseGraph, arrays: Mapping[int, NDArray[Any]]) -> None:
    _core.replace_weights(graph, tuple(item for pair in arrays.items() for item in pair))
    graph._revision += 1


def _check_declared_shapes(graph: BaseGraph, arrays: Mapping[str, NDArray[Any]]) -> None:
    """A loaded model's shapes were inferred elsewhere; a trace of it tells from which weights."""
    small = {key: array for key, array in arrays.items() if array.size <= _MOST_FOLLOWED}
    trace = None
    with contextlib.suppress(TraceError):  # a model that cannot be called can still be given weights
        trace = retraced(graph, graph.inputs) if small else None
    if trace is not None:
        _replace(trace, {value: small[key] for key, value in weight_ids(trace).items() if key in small})


def load_state_dict(graph: BaseGraph, state: Mapping[str, Any]) -> None:
    if not isinstance(state, Mapping):
        raise ArgumentError(f"a state dict is a mapping from name to array, not {type(state).__name__}")
    ids = weight_ids(graph)
    if (names := vars(graph).get("_names")) is not None:
        state = names.by_weight_name(state, ids)
    for key in state:
        if key not in ids:
            raise UnknownKeyError(f"the graph has no weight {key!r}{suggestion(str(key), list(ids))}")
    arrays = {key: _stored(graph, key, ids[key], data) for key, data in state.items()}
    if _core.is_loaded(graph):
        _check_declared_shapes(graph, arrays)
    _replace(graph, {ids[key]: array for key, array in arrays.items()})
