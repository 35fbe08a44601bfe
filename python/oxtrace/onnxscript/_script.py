"""Inlines a `@script` function from its compiled body.

Running its Python again would not do: that cannot branch on a tensor, and would read globals and closures
as they are now, not as they were when the script was compiled.
"""

from __future__ import annotations

import inspect
from collections import ChainMap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
import onnxscript

from oxtrace._errors import ArgumentError
from oxtrace.onnxscript._nodes import plain, record

Script = onnxscript.OnnxFunction[..., Any]


def _is_sequence(value: Any, formal: Any) -> bool:
    types = formal.type_constraint.allowed_types
    return isinstance(value, list | tuple) and all(isinstance(type_, ir.SequenceType) for type_ in types)


def call_script(script: Script, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    try:
        given = inspect.signature(script.function).bind(*args, **kwargs)
    except TypeError as error:
        raise ArgumentError(f"{script.name}: {error}") from None
    given.apply_defaults()
    declared = script.function_ir.attributes
    formals = script.op_signature.params_map  # type: ignore[union-attr]
    inputs = [
        record("", 18, "SequenceConstruct", value, {}, None) if _is_sequence(value, formals[name]) else value
        for name, value in given.arguments.items()
        if name not in declared
    ]
    return _inline(script, inputs, {name: given.arguments[name] for name in declared})


def _inline(script: Script, inputs: Sequence[Any], attributes: dict[str, Any]) -> list[Any]:
    function = script.function_ir
    defaults = {name: attribute.value for name, attribute in function.attributes.items()}
    inputs = [*inputs, *[None] * (len(function.inputs) - len(inputs))]
    return _run(function.graph, inputs, ChainMap(), defaults | attributes)


def _run(
    graph: ir.Graph, inputs: Sequence[Any], outer: ChainMap[Any, Any], given: dict[str, Any]
) -> list[Any]:
    values = outer.new_child({formal.name: x for formal, x in zip(graph.inputs, inputs, strict=True)})
    for node in graph:
        results = _run_node(node, values, given)
        values.update({output.name: x for output, x in zip(node.outputs, results, strict=True)})
    return [values[output.name] for output in graph.outputs]


def _run_node(node: ir.Node, values: ChainMap[Any, Any], given: dict[str, Any]) -> Sequence[Any]:
    def resolve(attribute: ir.Attr) -> Any:
        if attribute.ref_attr_name:
            return given[attribute.ref_attr_name]
        if attribute.type == ir.AttributeType.GRAPH:
            return lambda *inputs: tuple(_run(attribute.value, inputs, values, given))
        return plain(attribute)

    inputs = [None if value is None else values[value.name] for value in node.inputs]
    attributes = {name: resolve(attribute) for name, attribute in node.attributes.items()}
    # The callee is an object, so two scripts with one name stay distinct.
    callee = node.meta.get("callee")
    if isinstance(callee, onnxscript.OnnxFunction):
        return _inline(callee, inputs, attributes)
    if not node.domain and node.op_type == "Identity":
        return inputs
    if not node.domain and node.op_type == "If" and isinstance(inputs[0], np.ndarray | bool):
        return attributes["then_branch" if inputs[0] else "else_branch"]()  # type: ignore[no-any-return]
    results = record(node.domain, node.version or 1, node.op_type, inputs, attributes, len(node.outputs))
    return results if len(node.outputs) > 1 else [results]
