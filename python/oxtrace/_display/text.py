"""A Graph in ONNX's text syntax. onnx prints it; this file works around what onnx could not read back."""

from __future__ import annotations

import math
import os
import re

import numpy as np
import onnx

from oxtrace import _core
from oxtrace._errors import TraceError
from oxtrace._ops.base_graph import BaseGraph

# Up to this many bytes of weights, all are printed. Past it only the small ones.
MOST_PRINTED = 64 << 10
_ALWAYS_PRINTED = 1024
_ELIDED = "elided"
_NOT_PRINTED = {
    number
    for name, number in onnx.TensorProto.DataType.items()
    if re.match(r"COMPLEX|U?INT[24]$|FLOAT[46]E", name)
}
_BRANCHES = ("then_branch", "else_branch")
_BARE_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_STRING = r'"(?:[^"\\]++|\\.)*+"'
# All up to a graph's declarations, which onnx prints on one line; their indent; and they themselves.
_SECTION = re.compile(
    rf'((?:[^"\n]++|{_STRING}|\n(?! +<))*+)(?:(\n +)(<(?:[^">]++|{_STRING})*+>))?', re.DOTALL
)
_DECLARATION = re.compile(rf'((?:[^",(]++|{_STRING}|\((?:\w+, )?|,(?! [a-z]))++)(?:, )?', re.DOTALL)


class Printer:
    """Prints a model, and uses it up."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.model = model
        self.marker = os.urandom(8).hex()
        self.spelled: list[str] = []  # elements that onnx does not print, which replace a marker

    def _refer(self, tensor: onnx.TensorProto, key: str, value: str) -> None:
        tensor.CopyFrom(onnx.TensorProto(name=tensor.name, data_type=tensor.data_type, dims=tensor.dims))
        tensor.data_location = onnx.TensorProto.EXTERNAL
        tensor.external_data.add(key=key, value=value)

    def _prepare_tensor(self, tensor: onnx.TensorProto) -> None:
        is_no_string = tensor.data_type == onnx.TensorProto.STRING and not tensor.string_data
        if tensor.external_data or not (is_no_string or tensor.data_type in _NOT_PRINTED):
            return None
        array = onnx.numpy_helper.to_array(tensor)
        typed = onnx.helper.make_tensor("", tensor.data_type, array.shape, np.ravel(array))
        numbers = (*typed.int32_data, *typed.float_data, *typed.double_data)
        self.spelled.append(f" {{{','.join(map(repr, numbers))}}}")
        return self._refer(tensor, self.marker, str(len(self.spelled) - 1))

    def _prepare_attribute(self, attribute: onnx.AttributeProto) -> None:
        if attribute.HasField("t"):
            if not _BARE_NAME.fullmatch(attribute.t.name):
                attribute.t.ClearField("name")  # a quoted one is not read here
            self._prepare_tensor(attribute.t)
        for body in [attribute.g] if attribute.HasField("g") else attribute.graphs:
            if not _BARE_NAME.fullmatch(body.name):
                body.name = attribute.name if attribute.name in _BRANCHES else "body"  # nor is this
            self._prepare_graph(body)

    def _prepare_node(self, node: onnx.NodeProto) -> None:
        if attributes := node.attribute:
            for attribute in attributes:
                self._prepare_attribute(attribute)

    def _prepare_graph(self, graph: onnx.GraphProto) -> None:
        for tensor in graph.initializer:
            self._prepare_tensor(tensor)
        for node in graph.node:
            self._prepare_node(node)

    def text(self) -> str:
        self._prepare_graph(self.model.graph)
        for function in self.model.functions:
            for node in function.node:
                self._prepare_node(node)
        try:
            text = onnx.printer.to_text(self.model)
        except UnicodeDecodeError as error:  # in a name or a string attribute
            text = error.object.decode(errors="backslashreplace")
        return re.sub(rf'\["{self.marker}": "(\d+)"\]', lambda match: self.spelled[int(match[1])], text)


class _BriefPrinter(Printer):
    """For reading: without large weights, and without the names of nodes that their outputs repeat."""

    def __init__(self, graph: BaseGraph) -> None:
        self.graph = graph
        # Large weights are left out unread. Until there are outputs nothing is in use, so all nodes are kept.
        encoding = graph._encode(graph.metadata, _ELIDED, not graph.outputs)
        super().__init__(onnx.ModelProto.FromString(encoding.to_bytes()))
        self.left_out = encoding.external_values()
        weights = (_core.tensor_at(graph, value) for value in self.left_out.values())
        self.elides = sum(math.prod(w.shape) * w.dtype.itemsize for w in weights) > MOST_PRINTED

    def _prepare_tensor(self, tensor: onnx.TensorProto) -> None:
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            place = {entry.key: entry.value for entry in tensor.external_data}
            if self.elides and int(place["length"]) >= _ALWAYS_PRINTED:
                return self._refer(tensor, "location", _ELIDED)
            try:
                array = self.graph._array(self.left_out[int(place["offset"])])
            except TraceError:  # it has no values yet, or has lost them
                return self._refer(tensor, "location", _ELIDED)
            tensor.CopyFrom(onnx.numpy_helper.from_array(array, tensor.name))
        texts = tensor.string_data
        if sum(map(len, texts)) > MOST_PRINTED or any(t.decode(errors="ignore").encode() != t for t in texts):
            return self._refer(tensor, "location", _ELIDED)
        return super()._prepare_tensor(tensor)

    def _prepare_node(self, node: onnx.NodeProto) -> None:
        name, outputs = node.name, node.output
        if not name or (outputs and outputs[0] == name):
            node.ClearField("name")
        super()._prepare_node(node)


def _one_declaration_per_line(section: re.Match[str]) -> str:
    before, indent, declarations = section.groups("")
    return before + indent + f",{indent} ".join(_DECLARATION.findall(declarations))


def to_text(graph: BaseGraph) -> str:
    return _SECTION.sub(_one_declaration_per_line, _BriefPrinter(graph).text())
