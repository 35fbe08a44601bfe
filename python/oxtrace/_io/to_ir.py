"""A Graph as an onnx_ir.Model: it is encoded without its large weights, which are then put in uncopied."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from numpy.typing import NDArray

from oxtrace import _core
from oxtrace._data.borrowed import ArraySnapshot
from oxtrace._errors import ModelError
from oxtrace._io.ir_graph import GraphReader, UnusualGraphError
from oxtrace._io.protos import graphs_in
from oxtrace._ops.base_graph import BaseGraph

_LOCATION = "weights"
_FUNCTIONS_HOLD_THEIR_TYPES = 10  # from this IR version on; before it, the main graph may hold them


class _Unread:
    """Stands for an array of someone else's, which is checked each time it is asked for."""

    def __init__(self, provider: Any) -> None:
        self._provider = provider

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self._provider.array(), dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return np.array, (self._provider.array(),)

    def __repr__(self) -> str:
        return "<not read yet>"


def _shared_array(graph: BaseGraph, value: int) -> Any:
    """A constant's data, uncopied: its array, or something that reads it if its owner may change it."""
    provider = _core.weight_provider(_core.tensor_at(graph, value))
    values = provider and (getattr(provider.values, "filling", None) or provider.values)
    if not isinstance(values, ArraySnapshot):
        return graph._array(value)
    values.check(provider.name)
    return _Unread(provider)


def _places(graph: ir.Graph | ir.Function) -> Iterator[ir.Value | tuple[ir.Node, ir.Attr]]:
    """Where a tensor can be."""
    yield from graph.initializers.values() if isinstance(graph, ir.Graph) else ()
    for node in graph:
        for attribute in list(node.attributes.values()):
            if attribute.is_ref():
                continue
            if attribute.type in (ir.AttributeType.TENSOR, ir.AttributeType.TENSORS):
                yield node, attribute
            elif attribute.type == ir.AttributeType.GRAPH:
                yield from _places(attribute.value)
            elif attribute.type == ir.AttributeType.GRAPHS:
                for body in attribute.value:
                    yield from _places(body)


class _Weights:
    """The data that an encoding left out, by its offset in the file that is never written."""

    def __init__(self, graph: BaseGraph, values: dict[int, int]) -> None:
        self._graph, self._values = graph, values
        self._pending = set(values)

    def _tensor(
        self, offset: int, dtype: ir.DataType, shape: ir.Shape, like: Any, metadata: Any
    ) -> ir.Tensor[Any]:
        self._pending.discard(offset)
        array = _shared_array(self._graph, self._values[offset])
        return ir.Tensor(
            array,
            dtype,
            shape=shape,
            name=like.name,
            doc_string=like.doc_string or None,
            metadata_props=metadata,
        )

    def read(self, proto: onnx.TensorProto, dtype: ir.DataType, shape: ir.Shape) -> Any:
        if not proto.data_location:
            return ir.serde.deserialize_tensor(proto)
        _location, offset, _length = proto.external_data[:]
        metadata = ir.serde.deserialize_metadata_props(proto.metadata_props)
        return self._tensor(int(offset.value), dtype, shape, proto, metadata)

    def _filled(self, tensor: Any) -> Any:
        if not isinstance(tensor, ir.ExternalTensor):
            return tensor
        return self._tensor(tensor.offset or 0, tensor.dtype, tensor.shape, tensor, tensor.metadata_props)

    def fill(self, graph: ir.Graph | ir.Function) -> None:
        """Puts in those of the tensors that onnx_ir has read by itself."""
        for place in _places(graph) if self._pending else ():
            if isinstance(place, ir.Value):
                place.const_value = self._filled(place.const_value)
                continue
            node, old = place
            is_list = old.type == ir.AttributeType.TENSORS
            value = list(map(self._filled, old.value)) if is_list else self._filled(old.value)
            node.attributes[old.name] = ir.Attr(old.name, old.type, value, doc_string=old.doc_string)


def _read_by_onnx_ir(proto: onnx.ModelProto) -> ir.Model:
    if proto.training_info or any(graph.sparse_initializer for graph in graphs_in(proto)):
        dropped = "training steps" if proto.training_info else "sparse initializers"
        raise ModelError(f"onnx_ir cannot hold {dropped}, and would drop them; use to_proto")
    return ir.serde.deserialize_model(proto)


def _read_quickly(proto: onnx.ModelProto, weights: _Weights, is_loaded: bool) -> ir.Model:
    has_stray_types = is_loaded and proto.functions and proto.ir_version < _FUNCTIONS_HOLD_THEIR_TYPES
    if proto.configuration or has_stray_types:
        raise UnusualGraphError
    main = GraphReader(weights.read).read(proto.graph)
    proto.ClearField("graph")
    model = _read_by_onnx_ir(proto)
    main.opset_imports.update(model.opset_imports)
    model.graph = main
    return model


def _read(graph: BaseGraph) -> ir.Model:
    encoding = graph._encode(graph.metadata, _LOCATION)
    encoded, values = encoding.to_bytes(), encoding.external_values()
    try:
        weights = _Weights(graph, values)
        model = _read_quickly(onnx.ModelProto.FromString(encoded), weights, _core.is_loaded(graph))
    except UnusualGraphError:
        weights = _Weights(graph, values)
        model = _read_by_onnx_ir(onnx.ModelProto.FromString(encoded))
    weights.fill(model.graph)
    for function in model.functions.values():
        weights.fill(function)
    return model


def to_ir(graph: BaseGraph) -> ir.Model:
    was_collecting = gc.isenabled()
    gc.disable()  # all that is made here stays alive, so the collector's many passes would find nothing
    try:
        return _read(graph)
    except ir.serde.SerdeError as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        raise ModelError(f"onnx_ir cannot hold this model, though to_proto can: {cause}") from error
    finally:
        if was_collecting:
            gc.enable()
