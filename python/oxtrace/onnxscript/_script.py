"""Inlines a `@script` function from its compiled body.

Running its Python again would not do: that cannot branch on a tensor, and would read globals and closures
as they are now, not as they were when the script was compiled.
"""

from __future__ import annotations

import functools
import inspect
import weakref
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir
import onnxscript

from oxtrace._errors import ArgumentError
from oxtrace.onnxscript._nodes import constant, plain, record

Script = onnxscript.OnnxFunction[..., Any]


class _Node(NamedTuple):
    domain: str
    version: int
    op_type: str
    callee: _Function | None
    inputs: list[str | None]
    outputs: list[str | None]
    attributes: dict[str, Any]
    references: dict[str, str]  # the attributes that are the function's own, with their names there
    bodies: dict[str, _Body]


class _Body:
    """A graph in plain lists, which are several times faster to walk than onnx_ir's objects."""

    def __init__(self, graph: ir.Graph) -> None:
        self.inputs = [value.name for value in graph.inputs]
        self.outputs = [value.name for value in graph.outputs]
        self._constants: dict[str | None, Any] = {None: None}  # the name of an input that is left out
        self._nodes = []
        for node in map(_read_node, graph):
            array = None if node.op_type != "Constant" or node.domain else constant(node.attributes)
            if array is None:
                self._nodes.append(node)
            else:
                self._constants[node.outputs[0]] = array

    def run(self, outer: dict[str | None, Any], given: Mapping[str, Any], *inputs: Any) -> tuple[Any, ...]:
        """`outer` holds the values around the body, and `given` the attributes of the function's call."""
        values = outer | self._constants
        values.update(zip(self.inputs, inputs, strict=True))
        for node in self._nodes:
            values.update(zip(node.outputs, _run_node(node, values, given), strict=True))
        return tuple([values[name] for name in self.outputs])


class _Function:
    def __init__(self, script: Script) -> None:
        formals = inspect.signature(script.function).parameters
        self.name, self._names = script.name, list(formals)
        self._defaults = {name: x.default for name, x in formals.items() if x.default is not x.empty}
        self._attributes = {name: x.value for name, x in script.function_ir.attributes.items()}
        self._body = _Body(script.function_ir.graph)
        self._inputs = [name for name in formals if name not in self._attributes]
        types = script.op_signature.params_map  # type: ignore[union-attr]
        self._sequences = [name for name in self._inputs if _takes_only_sequences(types[name])]

    def call(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Any, ...]:
        positional = dict(zip(self._names, args, strict=False))
        given = {**self._defaults, **positional, **kwargs}
        if given.keys() ^ self._names or len(args) > len(positional) or positional.keys() & kwargs:
            raise ArgumentError(
                f"{self.name} takes {', '.join(self._names)}; it got {len(args)} arguments by position, and "
                f"{', '.join(kwargs) or 'none'} by name"
            )
        for name in self._sequences:
            if isinstance(given[name], list | tuple):
                given[name] = record("", 18, "SequenceConstruct", given[name], {}, None)
        return self._body.run({}, given, *[given[name] for name in self._inputs])

    def inline(self, inputs: Sequence[Any], attributes: dict[str, Any]) -> tuple[Any, ...]:
        left_out = [None] * (len(self._inputs) - len(inputs))
        return self._body.run({}, self._attributes | attributes, *inputs, *left_out)


_functions: weakref.WeakKeyDictionary[Script, _Function] = weakref.WeakKeyDictionary()


def _function_of(script: Script) -> _Function:
    """By the object, so that two scripts with one name stay distinct."""
    if (function := _functions.get(script)) is None:
        function = _functions[script] = _Function(script)
    return function


def _takes_only_sequences(formal: Any) -> bool:
    return all(isinstance(type_, ir.SequenceType) for type_ in formal.type_constraint.allowed_types)


def _read_node(node: ir.Node) -> _Node:
    attributes, references, bodies = {}, {}, {}
    for name, attribute in node.attributes.items():
        if attribute.ref_attr_name:
            references[name] = attribute.ref_attr_name
        elif attribute.type == ir.AttributeType.GRAPH:
            bodies[name] = _Body(attribute.value)
        else:
            attributes[name] = plain(attribute)
    callee = node.meta.get("callee")
    return _Node(
        node.domain,
        node.version or 1,
        node.op_type,
        _function_of(callee) if isinstance(callee, onnxscript.OnnxFunction) else None,
        [None if value is None else value.name for value in node.inputs],
        [value.name for value in node.outputs],
        attributes,
        references,
        bodies,
    )


def _run_node(node: _Node, values: dict[str | None, Any], given: Mapping[str, Any]) -> Sequence[Any]:
    domain, version, op_type, callee, names, outputs, attributes, references, bodies = node
    inputs = [values[name] for name in names]
    if references:
        attributes = attributes | {name: given[own] for name, own in references.items()}
    if bodies:
        attributes = attributes | {
            name: functools.partial(x.run, values, given) for name, x in bodies.items()
        }
    if callee:
        return callee.inline(inputs, attributes)
    if not domain and op_type == "Identity":
        return inputs
    if not domain and op_type == "If" and isinstance(inputs[0], np.ndarray | bool):
        return bodies["then_branch" if inputs[0] else "else_branch"].run(values, given)
    results = record(domain, version, op_type, inputs, attributes, len(outputs))
    return results if len(outputs) > 1 else [results]


def call_script(script: Script, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    results = _function_of(script).call(args, kwargs)
    return results[0] if len(results) == 1 else results
