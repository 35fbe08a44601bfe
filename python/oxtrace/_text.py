"""A Graph in ONNX's text syntax. onnx prints it; this file works around what onnx could not read back."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx

from oxtrace import _core

if TYPE_CHECKING:
    from oxtrace._graph import Graph

# Up to this many bytes of weights, all are printed. Past it only the small ones, which `skeleton` has kept.
MOST_PRINTED = 64 << 10
_ELIDED = "elided"
_TOKENS = re.compile(r'"(?:[^"\\]|\\.)*"|=>|\n +<|, |[<>()\[\]{}]', re.DOTALL)


def skeleton(graph: Graph) -> tuple[onnx.ModelProto, dict[int, int]]:
    """The model with its weights left out unread, and their values by offset.

    Until there are outputs nothing is in use, so then it has all the nodes.
    """
    encoding = graph._encode(graph.metadata, _ELIDED, not graph.outputs)
    return onnx.ModelProto.FromString(encoding.to_bytes()), encoding.external_values()


def subgraphs(node: onnx.NodeProto) -> Iterator[tuple[str, onnx.GraphProto]]:
    for attribute in node.attribute:
        for body in [attribute.g] if attribute.HasField("g") else attribute.graphs:
            yield attribute.name, body


class _Printer:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.model, self.left_out = skeleton(graph)
        weights = (_core.tensor_at(graph, value) for value in self.left_out.values())
        self.elides = sum(math.prod(w.shape) * w.dtype.itemsize for w in weights) > MOST_PRINTED
        self.marker = os.urandom(8).hex()
        self.spelled: list[str] = []  # elements that onnx does not print, which replace a marker

    def _refer(self, tensor: onnx.TensorProto, key: str, value: str) -> None:
        tensor.CopyFrom(onnx.TensorProto(name=tensor.name, data_type=tensor.data_type, dims=tensor.dims))
        tensor.data_location = onnx.TensorProto.EXTERNAL
        tensor.external_data.add(key=key, value=value)

    def _prepare_tensor(self, tensor: onnx.TensorProto) -> None:
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            if self.elides:
                return self._refer(tensor, "location", _ELIDED)
            place = {entry.key: entry.value for entry in tensor.external_data}
            array = self.graph._array(self.left_out[int(place["offset"])])
            tensor.CopyFrom(onnx.numpy_helper.from_array(array, tensor.name))
        if tensor.data_type == onnx.TensorProto.STRING:
            texts = tensor.string_data
            if sum(map(len, texts)) > MOST_PRINTED or any(
                t.decode(errors="ignore").encode() != t for t in texts
            ):
                return self._refer(tensor, "location", _ELIDED)
            if texts:
                return None
        elif not re.match(r"COMPLEX|U?INT[24]$|FLOAT[46]E", onnx.TensorProto.DataType.Name(tensor.data_type)):
            return None
        array = onnx.numpy_helper.to_array(tensor)
        typed = onnx.helper.make_tensor("", tensor.data_type, array.shape, np.ravel(array))
        numbers = (*typed.int32_data, *typed.float_data, *typed.double_data)
        self.spelled.append(f" {{{','.join(map(repr, numbers))}}}")
        return self._refer(tensor, self.marker, str(len(self.spelled) - 1))

    def _prepare_nodes(self, nodes: Any) -> None:
        for node in nodes:
            if node.name in node.output[:1] or not node.name:
                node.ClearField("name")
            for attribute in node.attribute:
                if attribute.HasField("t"):
                    attribute.t.ClearField("name")  # a quoted one is not read here
                    self._prepare_tensor(attribute.t)
            for name, body in subgraphs(node):
                body.name = name if name in ("then_branch", "else_branch") else "body"  # nor is this
                self._prepare_graph(body)

    def _prepare_graph(self, graph: onnx.GraphProto) -> None:
        for tensor in graph.initializer:
            self._prepare_tensor(tensor)
        self._prepare_nodes(graph.node)

    def text(self) -> str:
        self._prepare_graph(self.model.graph)
        for function in self.model.functions:
            self._prepare_nodes(function.node)
        text = onnx.printer.to_text(self.model)
        return re.sub(rf'\["{self.marker}": "(\d+)"\]', lambda match: self.spelled[int(match[1])], text)


def _one_declaration_per_line(text: str) -> str:
    separators: list[str] = []  # for each open bracket

    def replace(match: re.Match[str]) -> str:
        token = match[0]
        if token == ", ":
            return separators[-1] if separators else token
        if token[0] in "<([{\n":
            separators.append(f",{token[:-1]} " if token[0] == "\n" else ", ")
        elif token in ">)]}":
            separators.pop()
        return token

    return _TOKENS.sub(replace, text)


def to_text(graph: Graph) -> str:
    return _one_declaration_per_line(_Printer(graph).text())
