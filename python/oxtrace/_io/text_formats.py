"""Models in onnx's text formats. Each of them lacks something, so a text is read back before it is saved."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from google.protobuf import unknown_fields  # type: ignore[import-untyped]

from oxtrace._display.text import Printer
from oxtrace._errors import ModelError
from oxtrace._io.formats import Format
from oxtrace._io.protos import graphs_in

# onnxtxt has no doc strings for tensors, where we note a weight's layout. So the notes go in a last comment.
_NOTES = "\n# oxtrace notes: "
_FOR_READERS = frozenset({"doc_string", "metadata_props", "denotation"})
_NAMED_FOR_READERS = (onnx.GraphProto, onnx.NodeProto)


def _initializers(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    return (tensor for graph in graphs_in(model) for tensor in graph.initializer)


def _print(model: onnx.ModelProto, format: Format) -> bytes:
    if format != "onnxtxt":
        text: bytes = onnx.serialization.registry.get(format).serialize_proto(model)
        return text
    tensors = _initializers(model)
    notes = {
        tensor.name: tensor.doc_string for tensor in tensors if tensor.doc_string.startswith("oxtrace: ")
    }
    return (Printer(model).text() + (f"{_NOTES}{json.dumps(notes)}\n" if notes else "")).encode()


def _parse(text: str, format: Format) -> onnx.ModelProto:
    if format != "onnxtxt":
        return onnx.serialization.registry.get(format).deserialize_proto(text, onnx.ModelProto())
    model = onnx.parser.parse_model(text)
    notes = json.loads(text.rpartition(_NOTES)[2].partition("\n")[0]) if _NOTES in text else {}
    for tensor in _initializers(model) if notes else ():
        if tensor.name in notes:
            tensor.doc_string = notes[tensor.name]
    return model


def _reason(error: Exception) -> str:
    cause = error.args[0] if len(error.args) == 1 else error
    text = cause.decode(errors="replace") if isinstance(cause, bytes) else str(cause)
    return text if len(text) <= 400 else f"{text[:250]} ... {text[-150:]}"  # it may quote a whole weight


def from_text(text: bytes, format: Format) -> bytes:
    """The model in protobuf's binary format."""
    try:
        return bytes(_parse(text.decode("utf-8-sig"), format).SerializeToString())
    except MemoryError:
        raise
    except Exception as error:  # the three parsers have no error in common
        raise ModelError(f"it is not an ONNX model in the {format} format: {_reason(error)}") from None


def _elements(tensor: onnx.TensorProto) -> tuple[Any, ...]:
    """Whichever field holds them, and with all NaNs alike."""
    if tensor.external_data or tensor.data_type == onnx.TensorProto.STRING:
        return tensor.data_type, tensor.dims, tensor.external_data, tensor.string_data
    array = onnx.numpy_helper.to_array(tensor)
    with np.errstate(invalid="ignore"):
        is_nan = array != array
    return tensor.data_type, tensor.dims, is_nan.tobytes(), array[~is_nan].tobytes()


def _difference(ours: Any, read: Any) -> str | None:
    """The path to the first field that decides what the model computes, and that the text has changed."""
    if not hasattr(ours, "ListFields"):
        return None if repr(ours) == repr(read) else ""
    if ours.SerializeToString() == read.SerializeToString():
        return None
    if len(unknown_fields.UnknownFieldSet(ours)):
        return ".<a field that this onnx does not know>"
    if isinstance(ours, onnx.TensorProto):
        return None if _elements(ours) == _elements(read) else ""
    for field in ours.DESCRIPTOR.fields:
        if field.name in _FOR_READERS or (field.name == "name" and isinstance(ours, _NAMED_FOR_READERS)):
            continue
        old, new = getattr(ours, field.name), getattr(read, field.name)
        is_list = hasattr(old, "extend")
        if len(old) != len(new) if is_list else ours.HasField(field.name) != read.HasField(field.name):
            if is_list or field.message_type or field.containing_oneof or old != new:
                return f".{field.name}"
        elif is_list or ours.HasField(field.name):
            for index, pair in enumerate(zip(old, new, strict=True) if is_list else [(old, new)]):
                if (rest := _difference(*pair)) is not None:
                    return f".{field.name}{f'[{index}]' if is_list else ''}{rest}"
    return None


def to_text(encoded: bytes, format: Format) -> bytes:
    try:
        text = _print(onnx.ModelProto.FromString(encoded), format)
        changed = _difference(onnx.ModelProto.FromString(encoded), _parse(text.decode(), format))
    except MemoryError:
        raise
    except Exception as error:
        problem = f"onnx does not read its own text of it back: {_reason(error)}"
    else:
        if changed is None:
            return text
        problem = f"it would change model{changed}"
    raise ModelError(f"the {format} format cannot hold this model, though an .onnx file can: {problem}")
