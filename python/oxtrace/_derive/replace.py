"""`Graph.replace`: says what the core is to look for, and calls the user's function for each match."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from oxtrace import _core
from oxtrace._derive.driver import G, derived
from oxtrace._derive.traced_patterns import traced_patterns
from oxtrace._errors import ArgumentError, BadValueError, TraceError, UnknownKeyError, suggestion
from oxtrace._inspect.nodes import index_of
from oxtrace._ops.base_graph import BaseGraph


def _results(result: Any) -> tuple[Any, ...]:
    if result is None:
        return ()
    has_tensor = isinstance(result, list) and any(isinstance(item, _core.Tensor) for item in result)
    return tuple(result) if has_tensor or isinstance(result, tuple) else (result,)


def _for_op(function: Callable[..., Any], op_name: str) -> Callable[..., tuple[Any, ...]]:
    """The function gets the defaults that it asks for by name, and is spared those that it cannot take."""
    try:
        parameters = inspect.signature(getattr(function, "forward", function)).parameters
    except (TypeError, ValueError):
        parameters = inspect.signature(lambda *inputs, **attributes: None).parameters
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())

    def call(inputs: list[Any], given: dict[str, Any], defaults: dict[str, Any]) -> tuple[Any, ...]:
        keywords = {name: value for name, value in defaults.items() if name in parameters}
        for name, value in given.items():
            if takes_any or name in parameters:
                keywords[name] = value
            elif name not in defaults or defaults[name] != value:
                raise ArgumentError(
                    f"a {op_name} has the attribute {name}={value!r}, which the replacement does not take"
                )
        while inputs and inputs[-1] is None:
            inputs.pop()
        return _results(function(*inputs, **keywords))

    return call


def _op_of(what: Any) -> _core.Op | None:
    op = getattr(what, "_op", what)  # a custom op is wrapped in a function
    return op if isinstance(op, _core.Op) else None


def _value_of(source: BaseGraph, what: str | _core.Tensor) -> int:
    if isinstance(what, _core.Tensor) and what.graph is not source:
        raise BadValueError("the tensor to replace belongs to another graph")
    index = index_of(source)
    if isinstance(what, str) and what not in index.values:
        hint = suggestion(what, list(index.values))
        if any(name == what for _, name in _core.known_ops()):
            hint = f"; to replace an op, pass op.{what}"
        raise UnknownKeyError(f"the graph has no value {what!r}{hint}")
    return index._untied(index.values[what] if isinstance(what, str) else index.value_of(what))


def replace(source: G, what: Any, function: Callable[..., Any]) -> G:
    if not callable(function):
        raise ArgumentError(f"the replacement is a function, not {type(function).__name__}")
    patterns: list[BaseGraph] = []
    domain, name, value = "", None, 0
    call: Callable[..., tuple[Any, ...]] = lambda inputs: _results(function(*inputs))  # noqa: E731
    if isinstance(what, str | _core.Tensor):
        value = _value_of(source, what)
        missing = "no output depends on that value, or it is the argument of a body"
    elif op := _op_of(what):
        domain, name, call = op.domain, op.__name__, _for_op(function, op.__name__)
        missing = f"the graph has no {name} node"
    elif callable(what):
        patterns = traced_patterns(what, source)
        missing = f"nothing in the graph matches the pattern of {', '.join(_op_types(patterns[0]))}"
    else:
        raise ArgumentError(f"replace takes an op, a value's name or a pattern, not {type(what).__name__}")
    counts: list[int] = []
    try:
        graph = derived(
            source, lambda graph: counts.append(_core.replace(graph, patterns, domain, name, value, call))
        )
    except TraceError as error:
        if error._needs_newer_opset:
            error.add_note(
                f"'{source.name}' has opset {source.opset}, and replace chooses no other. Use a function of "
                "oxtrace.nn.functional, which fits older opsets too, or call the model in a newer trace."
            )
        raise
    if not counts[-1]:
        raise BadValueError(missing)
    return graph


def _op_types(graph: BaseGraph) -> list[str]:
    return [node.op_type for node in index_of(graph).body()]
