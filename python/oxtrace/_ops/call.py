"""A finished Graph as a function."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from typing import Any, TypeVar

from oxtrace import _core
from oxtrace._errors import ArgumentError, suggestion
from oxtrace._ops.base_graph import BaseGraph
from oxtrace._types import ValueType

_G = TypeVar("_G", bound=BaseGraph)
_FITTING_OPSET = 11  # an older trace would refuse many an If

Parameter = tuple[str, _core.Tensor, bool]  # the last says whether it may be left out


def _bind(
    graph: BaseGraph, parameters: list[Parameter], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> dict[str, Any]:
    """Arguments by name. Those given by position go to an optional input only if there are some to spare."""
    required = [name for name, _, is_optional in parameters if not is_optional]
    spare = len(args) - len(required)
    positional = []
    for name, _, is_optional in parameters:
        if not is_optional or spare > 0:
            positional.append(name)
            spare -= is_optional
    if len(args) > len(positional):
        raise ArgumentError(f"'{graph.name}' takes the inputs {positional}, but got {len(args)} arguments")
    bound = dict(zip(positional, args, strict=False))
    inputs = {name: tensor for name, tensor, _ in parameters}
    for name, value in kwargs.items():
        if name not in inputs:
            hint = suggestion(name, list(inputs)) or f"; its inputs are {list(graph.inputs)}"
            raise ArgumentError(f"'{graph.name}' has no input {name!r}{hint}")
        if name in bound:
            raise ArgumentError(f"'{graph.name}' got two values for its input {name!r}")
        bound[name] = value
    if missing := [name for name in required if bound.get(name) is None]:
        expected = (f"{name!r} ({_core.type_text(graph, _core.value_id(inputs[name]))})" for name in missing)
        raise ArgumentError(f"'{graph.name}' is missing the input {', '.join(expected)}")
    return bound


def in_order(graph: BaseGraph, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Any, ...]:
    """An argument or None for each input."""
    if not kwargs and len(args) == _core.input_count(graph):
        return tuple(args)
    parameters = _core.parameters(graph)
    bound = _bind(graph, parameters, args, kwargs)
    return tuple(bound.get(name) for name, _, _ in parameters)


def fitting_trace(loaded: _G, oldest_opset: int = _FITTING_OPSET) -> _G:
    """A new trace that changes little of a loaded graph."""
    return type(loaded)(loaded.name or "model", min(max(loaded.opset, oldest_opset), _core.NEWEST_OPSET))


def _unnamed(declared: ValueType) -> ValueType:
    shape = declared.shape and [size if isinstance(size, int) else None for size in declared.shape]
    return declared._replace(shape=shape, element=declared.element and _unnamed(declared.element))


def retraced(
    graph: _G,
    given: Container[str],
    oldest_opset: int = _FITTING_OPSET,
    wanted: Mapping[str, int] | None = None,
) -> _G:
    """A trace that calls a graph on these inputs, and so has checked nodes and inferred shapes.

    Its outputs are the graph's, or else the `wanted` values.
    """
    parameters = _core.parameters(graph)
    with fitting_trace(graph, oldest_opset) as trace:
        inputs = tuple(
            trace._input(name, _unnamed(tensor.value_type), None) if name in given else None
            for name, tensor, _ in parameters
        )
        if wanted is None:
            outputs = dict(zip(_core.output_names(graph), _core.inline(graph, inputs), strict=True))
        else:
            outputs = dict(zip(wanted, _core.inline(graph, inputs, tuple(wanted.values())), strict=True))
        for name, output in outputs.items():
            trace.output(name, output)
    return trace
