"""`Graph.extract`."""

from __future__ import annotations

from collections.abc import Iterable

from oxtrace import _core
from oxtrace._derive.driver import G, derived
from oxtrace._errors import ArgumentError, BadValueError
from oxtrace._inspect.nodes import Values, index_of
from oxtrace._ops.base_graph import BaseGraph

Value = str | _core.Tensor


def value_id(graph: BaseGraph, value: object) -> int:
    """The number of a value that is given by its name or as a tensor."""
    if isinstance(value, str):
        return _core.find_value(graph, value) or _core.value_id(Values(index_of(graph))[value])
    if not isinstance(value, _core.Tensor):
        raise ArgumentError(f"a value is given by its name or as a Tensor, not as {type(value).__name__}")
    if value.graph is not graph:
        raise BadValueError(f"the tensor {value.name!r} belongs to another graph; give its name instead")
    return _core.value_id(value)


def _by_name(graph: BaseGraph, values: Value | Iterable[Value]) -> dict[str, int]:
    listed = [values] if isinstance(values, Value) or not isinstance(values, Iterable) else list(values)
    ids = [value_id(graph, value) for value in listed]
    return {v if isinstance(v, str) else v.name: number for v, number in zip(listed, ids, strict=True)}


def _inferred_types(loaded: BaseGraph, inputs: dict[str, int]) -> tuple[object, ...]:
    """A file's own word on its inner values may be missing or stale."""
    inner = [n for name, n in inputs.items() if name not in loaded.inputs]
    outputs = derived(loaded, _core.derive, tuple(inner), (), ()).outputs if inner else {}
    return tuple(outputs[name].value_type if name in outputs else None for name in inputs)


def extract(graph: G, outputs: Value | Iterable[Value], inputs: Value | Iterable[Value] | None) -> G:
    wanted, given = _by_name(graph, outputs), _by_name(graph, () if inputs is None else inputs)
    if not wanted:
        raise BadValueError("extract needs at least one output")
    names: dict[int, str] = {}
    for name, number in (given | wanted).items():
        if names.setdefault(number, name) != name:
            raise BadValueError(f"{names[number]!r} and {name!r} are one value; list only one of them")
    types = _inferred_types(graph, given) if _core.is_loaded(graph) else ()
    part = derived(graph, _core.derive, tuple(wanted.values()), tuple(given.values()), types)
    # Literals, and values that guards hand on, have other names in the file than in the graph.
    own = {_core.tensor_at(graph, number).name: name for number, name in names.items()}
    return part.rename({old: new for old, new in own.items() if old != new})
