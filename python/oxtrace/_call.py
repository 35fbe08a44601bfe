"""A finished Graph as a function."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from oxtrace import _core
from oxtrace._errors import ArgumentError, suggestion

if TYPE_CHECKING:
    from oxtrace._graph import Graph


def _bind(
    graph: Graph, parameters: list[tuple[str, bool]], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> dict[str, Any]:
    """Arguments by name. Those given by position go to an optional input only if there are some to spare."""
    required = [name for name, is_optional in parameters if not is_optional]
    spare = len(args) - len(required)
    positional = []
    for name, is_optional in parameters:
        if not is_optional or spare > 0:
            positional.append(name)
            spare -= is_optional
    if len(args) > len(positional):
        raise ArgumentError(f"'{graph.name}' takes the inputs {positional}, but got {len(args)} arguments")
    bound = dict(zip(positional, args, strict=False))
    names = dict(parameters)
    for name, value in kwargs.items():
        if name not in names:
            hint = suggestion(name, list(names)) or f"; its inputs are {list(graph.inputs)}"
            raise ArgumentError(f"'{graph.name}' has no input {name!r}{hint}")
        if name in bound:
            raise ArgumentError(f"'{graph.name}' got two values for its input {name!r}")
        bound[name] = value
    if missing := [name for name in required if bound.get(name) is None]:
        inputs = graph.inputs
        expected = (f"{name!r} ({_core.type_text(graph, _core.value_id(inputs[name]))})" for name in missing)
        raise ArgumentError(f"'{graph.name}' is missing the input {', '.join(expected)}")
    return bound


def call(graph: Graph, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    parameters = _core.parameters(graph)
    bound = _bind(graph, parameters, args, kwargs)
    if _core.active_graph() is None:
        from oxtrace._eager import call_graph

        return call_graph(graph, {name: value for name, value in bound.items() if value is not None})
    outputs = _core.inline(graph, tuple(bound.get(name) for name, _ in parameters))
    return outputs[0] if len(outputs) == 1 else outputs


def retraced(graph: Graph) -> Graph:
    """A trace that only calls the graph, and so has checked nodes and inferred shapes."""
    with type(graph)(graph.name or "model", min(max(graph.opset, 7), _core.NEWEST_OPSET)) as trace:
        inputs = {name: trace.input(name, tensor.value_type) for name, tensor in graph.inputs.items()}
        outputs = _core.inline(graph, tuple(inputs.get(name) for name, _ in _core.parameters(graph)))
        for name, output in zip(graph.outputs, outputs, strict=False):
            trace.output(name, output)
    return trace
