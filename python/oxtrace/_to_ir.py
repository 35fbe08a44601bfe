"""A Graph as an onnx_ir.Model."""

from __future__ import annotations

from typing import TYPE_CHECKING

import onnx
import onnx_ir as ir

if TYPE_CHECKING:
    from oxtrace._graph import Graph


def to_ir(graph: Graph) -> ir.Model:
    encoding = graph._encode(graph.metadata, "weights")
    values = encoding.external_values()
    model = ir.serde.deserialize_model(onnx.ModelProto.FromString(encoding.to_bytes()))
    for value in model.graph.initializers.values():
        if isinstance(value.const_value, ir.ExternalTensor):
            value.const_value = ir.Tensor(
                graph._array(values[value.const_value.offset or 0]), name=value.name
            )
    return model
