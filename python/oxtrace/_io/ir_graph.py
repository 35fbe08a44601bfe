"""Builds an onnx_ir.Graph from a GraphProto, as onnx_ir does, but reads each type and attribute once.

Values share their frozen shapes, and nodes their plain attributes, as they do in a graph that onnx_ir clones.
A repeated field is sliced first, because protobuf iterates over one slowly.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import onnx
import onnx_ir as ir

_DTYPES = {dtype.value: dtype for dtype in ir.DataType}
_KINDS = onnx.AttributeProto
_SHARED_KINDS = frozenset((_KINDS.INT, _KINDS.INTS, _KINDS.FLOAT, _KINDS.FLOATS, _KINDS.STRING))


class UnusualGraphError(Exception):
    """The graph has a part that only onnx_ir's own reader knows."""


class _ValuesByName(dict[str, Any]):
    """A graph's values by name, and behind them those of the graphs around it."""

    def __init__(self, outer: _ValuesByName | None) -> None:
        self._outer = outer

    def __missing__(self, name: str) -> Any:
        if name and self._outer is None:
            raise UnusualGraphError
        return None if self._outer is None else self._outer[name]


class GraphReader:
    def __init__(self, read_tensor: Callable[[onnx.TensorProto, ir.DataType, ir.Shape], Any]) -> None:
        self._read_tensor = read_tensor
        self._types: dict[bytes, tuple[ir.DataType, ir.Shape] | None] = {}
        self._shapes: dict[tuple[Any, ...], ir.Shape] = {}
        self._attributes: dict[bytes, ir.Attr] = {}

    def _shape(self, dims: tuple[Any, ...]) -> ir.Shape:
        shape = self._shapes.get(dims)
        if shape is None:
            shape = self._shapes[dims] = ir.Shape(dims, frozen=True)
        return shape

    def _plain_type(self, type_: onnx.TypeProto) -> tuple[ir.DataType, ir.Shape] | None:
        tensor = type_.tensor_type
        if type_.denotation or not tensor.elem_type or not tensor.HasField("shape"):
            return None
        dims = []
        for dim in tensor.shape.dim[:]:
            if dim.denotation:
                return None
            dims.append(dim.dim_value or dim.dim_param or (0 if dim.HasField("dim_value") else None))
        return _DTYPES[tensor.elem_type], self._shape(tuple(dims))

    def _value(self, name: str, info: onnx.ValueInfoProto | None) -> ir.Value:
        if info is None:
            return ir.Value(name=name)
        info.ClearField("name")
        key = info.SerializeToString()
        if key not in self._types:
            is_annotated = info.doc_string or info.metadata_props
            self._types[key] = None if is_annotated else self._plain_type(info.type)
        if plain := self._types[key]:
            return ir.Value(name=name, type=ir.TensorType(plain[0]), shape=plain[1])
        return ir.serde.deserialize_value_info_proto(info, ir.Value(name=name))

    def _initializer(self, proto: onnx.TensorProto, values: _ValuesByName, infos: dict[str, Any]) -> ir.Value:
        name, dtype, shape = proto.name, _DTYPES[proto.data_type], self._shape(tuple(proto.dims[:]))
        if name not in values:  # else it is an input's default
            values[name] = (
                self._value(name, infos[name])
                if name in infos
                else ir.Value(name=name, type=ir.TensorType(dtype), shape=shape)
            )
        value: ir.Value = values[name]
        value.const_value = self._read_tensor(proto, dtype, shape)
        return value

    def _attribute(self, proto: onnx.AttributeProto, values: _ValuesByName) -> ir.Attr:
        kind = proto.type
        if kind == _KINDS.GRAPH:
            return ir.AttrGraph(proto.name, self.read(proto.g, values), proto.doc_string or None)
        if kind == _KINDS.GRAPHS:
            graphs = [self.read(graph, values) for graph in proto.graphs]
            return ir.AttrGraphs(proto.name, graphs, proto.doc_string or None)
        if kind not in _SHARED_KINDS:
            return ir.serde.deserialize_attribute(proto)
        key = proto.SerializeToString()
        if key not in self._attributes:
            self._attributes[key] = ir.serde.deserialize_attribute(proto)
        return self._attributes[key]

    def _node(self, proto: onnx.NodeProto, values: _ValuesByName, infos: dict[str, Any]) -> ir.Node:
        attributes, metadata = proto.attribute, proto.metadata_props
        outputs = []
        for name in proto.output[:]:
            outputs.append(self._value(name, infos.get(name)))
            if name:
                values[name] = outputs[-1]
        return ir.Node(
            proto.domain,
            proto.op_type,
            map(values.__getitem__, proto.input[:]),
            [self._attribute(attribute, values) for attribute in attributes[:]] if attributes else (),
            overload=proto.overload,
            outputs=outputs,
            name=proto.name,
            doc_string=proto.doc_string or None,
            metadata_props={entry.key: entry.value for entry in metadata[:]} if metadata else None,
        )

    def read(self, proto: onnx.GraphProto, outer: _ValuesByName | None = None) -> ir.Graph:
        """The nodes must be in order. The proto is used up."""
        if proto.quantization_annotation or proto.sparse_initializer:
            raise UnusualGraphError
        values = _ValuesByName(outer)
        infos = {info.name: info for info in (*proto.value_info[:], *proto.output[:])}
        output_names = [info.name for info in proto.output[:]]
        for info in proto.input[:]:
            name = info.name
            values[name] = self._value(name, info)
        inputs = list(values.values())
        initializers = [self._initializer(tensor, values, infos) for tensor in proto.initializer[:]]
        nodes = [self._node(node, values, infos) for node in proto.node[:]]
        if not all(map(values.__contains__, output_names)):
            raise UnusualGraphError
        return ir.Graph(
            inputs,
            [values[name] for name in output_names],
            nodes=nodes,
            initializers=initializers,
            doc_string=proto.doc_string or None,
            name=proto.name or None,
            metadata_props=ir.serde.deserialize_metadata_props(proto.metadata_props),
        )
