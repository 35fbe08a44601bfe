"""A Graph as an onnx_ir.Model: onnx_ir reads it without its weights, which are then put in uncopied."""

from __future__ import annotations

import gc
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import onnx
import onnx_ir as ir

if TYPE_CHECKING:
    from oxtrace._graph import Graph

_LOCATION = "weights"


def _set_types(graph: ir.Graph, infos: list[onnx.ValueInfoProto]) -> None:
    """Reading types takes onnx_ir half of its time, and most values repeat an earlier one's."""
    values = {value.name: value for node in graph for value in node.outputs} | dict(graph.initializers)
    seen: dict[bytes, tuple[ir.DataType, ir.Shape | None]] = {}
    for info in infos:
        value = values.get(info.name)
        if value is None or value.is_graph_output():
            continue
        info.name = ""
        key = info.SerializeToString()
        if like := seen.get(key):
            value.type, value.shape = ir.TensorType(like[0]), like[1]
            continue
        ir.serde.deserialize_value_info_proto(info, value)
        if type(value.type) is ir.TensorType and not (
            value.type.denotation or info.doc_string or info.metadata_props
        ):
            seen[key] = value.type.dtype, value.shape


def _attributes_and_initializers(
    graph: ir.Graph | ir.Function, pending: set[int]
) -> Iterator[ir.Value | tuple[ir.Node, ir.Attr]]:
    """Where a tensor can be, for as long as one is pending."""
    yield from graph.initializers.values() if isinstance(graph, ir.Graph) else ()
    for node in graph if pending else ():
        for attribute in list(node.attributes.values()):
            if attribute.is_ref():
                continue
            if attribute.type in (ir.AttributeType.TENSOR, ir.AttributeType.TENSORS):
                yield node, attribute
            elif attribute.type in (ir.AttributeType.GRAPH, ir.AttributeType.GRAPHS):
                for body in (
                    attribute.value if attribute.type == ir.AttributeType.GRAPHS else [attribute.value]
                ):
                    yield from _attributes_and_initializers(body, pending)


def _put_weights(model: ir.Model, pending: set[int], array_at: Callable[[int], Any]) -> None:
    def filled(tensor: Any) -> Any:
        if not isinstance(tensor, ir.ExternalTensor) or tensor.location != _LOCATION:
            return tensor
        pending.discard(tensor.offset or 0)
        array = array_at(tensor.offset or 0)
        return ir.Tensor(
            array,
            tensor.dtype,
            name=tensor.name,
            doc_string=tensor.doc_string,
            metadata_props=tensor.metadata_props,
        )

    graphs: list[ir.Graph | ir.Function] = [model.graph, *model.functions.values()]
    for graph in graphs:
        for place in _attributes_and_initializers(graph, pending):
            if isinstance(place, ir.Value):
                place.const_value = filled(place.const_value)
                continue
            node, old = place
            value = (
                list(map(filled, old.value)) if old.type == ir.AttributeType.TENSORS else filled(old.value)
            )
            node.attributes[old.name] = ir.Attr(old.name, old.type, value, doc_string=old.doc_string)


def to_ir(graph: Graph) -> ir.Model:
    encoding = graph._encode(graph.metadata, _LOCATION)
    proto = onnx.ModelProto.FromString(encoding.to_bytes())
    infos = list(proto.graph.value_info)
    proto.graph.ClearField("value_info")
    was_collecting = gc.isenabled()
    gc.disable()  # all that is made here stays alive, so the collector's many passes would find nothing
    try:
        model = ir.serde.deserialize_model(proto)
        _set_types(model.graph, infos)
    finally:
        if was_collecting:
            gc.enable()
    values = encoding.external_values()
    _put_weights(model, set(values), lambda offset: graph._array(values[offset]))
    return model
