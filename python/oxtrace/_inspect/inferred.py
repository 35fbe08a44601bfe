"""The types of a loaded model's inner values. Files seldom declare them, so a trace calls the model."""

from __future__ import annotations

from collections.abc import Collection

from oxtrace import _core
from oxtrace._errors import TraceError
from oxtrace._ops.base_graph import BaseGraph
from oxtrace._ops.call import fitting_trace
from oxtrace._types import ValueType


def _is_vague(type: ValueType) -> bool:
    return type.kind == "unknown" or (type.kind == "tensor" and type.shape is None)


def inferred_types(loaded: BaseGraph, values: Collection[int]) -> dict[int, ValueType]:
    """Of those values for which inference knows at least as much as the file declares."""
    try:
        with fitting_trace(loaded) as trace:
            inputs = (
                None if is_optional else trace._input(name, tensor.value_type, None)
                for name, tensor, is_optional in _core.parameters(loaded)
            )
            results = _core.inline(loaded, tuple(inputs), tuple(values))
    except TraceError:  # a model that cannot be called can still be looked at
        return {}
    types = {value: t.value_type for value, t in zip(values, results, strict=True) if t is not None}
    return {
        value: type
        for value, type in types.items()
        if not _is_vague(type) or _core.tensor_at(loaded, value).value_type.kind == "unknown"
    }
