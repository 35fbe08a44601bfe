"""An onnx_ir.Model as bytes, and the means to open its external data."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator

import onnx_ir as ir

from oxtrace._errors import ModelError
from oxtrace._io.data_folder import DataFolder
from oxtrace._io.files import File

_MOST_INSIDE = 1 << 30  # well within what protobuf can serialize
_SMALLEST_MOVED = 1 << 16


def _tensors(model: ir.Model) -> Iterator[ir.TensorProtocol]:
    for graph in model.graphs():
        yield from (
            value.const_value for value in graph.initializers.values() if value.const_value is not None
        )
    for body in (model.graph, *(function.graph for function in model.functions.values())):
        for node in body.all_nodes():
            for attribute in node.attributes.values():
                if attribute.type == ir.AttributeType.TENSOR and not attribute.is_ref():
                    yield attribute.value
                elif attribute.type == ir.AttributeType.TENSORS and not attribute.is_ref():
                    yield from attribute.value


def _move_out_weights(model: ir.Model) -> dict[bytes, bytes]:
    moved: dict[bytes, bytes] = {}
    for graph in model.graphs():
        for value in graph.initializers.values():
            tensor = value.const_value
            if (
                tensor is None
                or isinstance(tensor, ir.ExternalTensor | ir.StringTensor)
                or tensor.nbytes < _SMALLEST_MOVED
            ):
                continue
            location = f"oxtrace-memory-{len(moved)}"
            moved[location.encode()] = bytes(tensor.tobytes())
            value.const_value = ir.ExternalTensor(
                location,
                0,
                tensor.nbytes,
                tensor.dtype,
                shape=ir.Shape(tensor.shape.numpy()),
                name=value.name or "",
                doc_string=tensor.doc_string,
                metadata_props=dict(tensor.metadata_props),
            )
    return moved


def serialized(model: ir.Model) -> tuple[bytes, Callable[[bytes], bytes | File]]:
    bases: dict[bytes, str] = {}
    inside = 0
    for tensor in _tensors(model):
        if not isinstance(tensor, ir.ExternalTensor):
            inside += 0 if tensor.dtype == ir.DataType.STRING else tensor.nbytes
        elif bases.setdefault(os.fsencode(tensor.location), base := os.fspath(tensor.base_dir)) != base:
            raise ModelError(f"it has external data named {tensor.location!r} in two folders")
    moved: dict[bytes, bytes] = {}
    if inside > _MOST_INSIDE:
        model = model.clone()
        moved = _move_out_weights(model)
    folders = {base: DataFolder([base]) for base in set(bases.values())}

    def open_data(location: bytes) -> bytes | File:
        return moved[location] if location in moved else folders[bases[location]](location)

    return ir.serde.serialize_model(model).SerializeToString(), open_data
