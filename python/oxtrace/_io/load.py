"""`oxtrace.load`: finds a model's bytes and its data files. The core reads them."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from typing import IO, TYPE_CHECKING, Any, NoReturn, TypeVar

from oxtrace import _core
from oxtrace._errors import ArgumentError, ModelError, require
from oxtrace._io import platform
from oxtrace._io.data_folder import DataFolder, folders_of
from oxtrace._io.files import LFS_POINTER, File
from oxtrace._io.formats import Format, chosen_format, name_of
from oxtrace._ops.base_graph import BaseGraph
from oxtrace._types import is_proto

if TYPE_CHECKING:
    import onnx

_LARGEST_READ_WHOLE = 1 << 20
_G = TypeVar("_G", bound=BaseGraph)
_SIGN_SIZE = 64
_BINARY_SIGN = b"\x08"  # the tag of `ir_version`, with which no text starts

# No ONNX model starts with one of these.
_OTHER_FORMATS = {
    LFS_POINTER: "a Git LFS pointer; run `git lfs pull`",
    b"PK\x03\x04": "a zip archive, such as a PyTorch checkpoint",
    b"\x80\x02": "a pickle, such as a PyTorch checkpoint",
    b"\x80\x03": "a pickle, such as a PyTorch checkpoint",
    b"\x80\x04": "a pickle, such as a PyTorch checkpoint",
    b"\x80\x05": "a pickle, such as a PyTorch checkpoint",
    b"\x1f\x8b": "a gzip archive",
    b"GGUF": "a GGUF file",
    b"\x89HDF": "an HDF5 file",
}


def _other_format(start: bytes) -> str | None:
    text = start.removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    if not start:
        return "empty"
    if text.startswith((b"<!", b"<html", b"<head", b"<body", b"<?xml")):
        return "an HTML or XML page, as a failed download leaves"
    if start[5:10] == b'\0\0\0{"':
        return "a safetensors file"
    if start[4:8] in (b"ORTM", b"TFL3"):
        return "in onnxruntime's own format" if start[4:8] == b"ORTM" else "a TensorFlow Lite model"
    return next((name for sign, name in _OTHER_FORMATS.items() if start.startswith(sign)), None)


def _is_text(start: bytes) -> bool:
    text = b"".join(start.removeprefix(b"\xef\xbb\xbf").split())
    return text.startswith((b"<", b"{", b"ir_version")) and text.decode("latin-1").isprintable()


def _no_data_files(location: bytes) -> NoReturn:
    raise ModelError(f"it has external data in {os.fsdecode(location)!r}, so it must be loaded from its path")


def _read(
    kind: type[_G],
    model: bytes | File,
    open_data: Callable[[bytes], bytes | File],
    format: Format = "protobuf",
) -> _G:
    start = model[:_SIGN_SIZE] if isinstance(model, bytes) else model.start(_SIGN_SIZE)
    if other := _other_format(start):
        raise ModelError(f"it is not an ONNX model: it is {other}")
    if format != "protobuf" and not start.startswith(_BINARY_SIGN):
        require("onnx", "onnx", f"Loading the {format} format")
        from oxtrace._io.text_formats import from_text

        model = from_text(model if isinstance(model, bytes) else model.start(model.size), format)
    elif _is_text(start):
        raise ModelError(
            'it is text; for one of onnx\'s text formats, pass format="json", "textproto" or "onnxtxt"'
        )
    graph = kind("model", _core.NEWEST_OPSET)
    graph.metadata = _core.read_model(graph, model, open_data)
    return graph


def _from_file(kind: type[_G], path: str, format: Format) -> _G:
    file = File(os.path.realpath(path))
    model = file.keep() if file.size > _LARGEST_READ_WHOLE else file.start(file.size)
    data = DataFolder(folders_of(path))
    # `save` replaces the model before its data, so a model that is still in place was read with its own.
    try:
        graph = _read(kind, model, data, format)
        if not (data.files and file.has_moved()):
            return graph
    except ModelError:
        if not file.has_moved():
            raise
    return _from_file(kind, path, format)


def _from_path(kind: type[_G], path: str, format: Format) -> _G:
    try:
        return _from_file(kind, path, format)
    except ModelError as error:
        raise type(error)(f"cannot load {path!r}: {error}") from error.__cause__


def _from_file_object(kind: type[_G], file: IO[Any], format: Format | None) -> _G:
    name = name_of(file)
    format = chosen_format(format, name and name.lower())
    path, content = platform.path_of(file, name), file.read()
    model = content.encode() if isinstance(content, str) else bytes(content)
    return _read(kind, model, DataFolder(folders_of(path)) if path else _no_data_files, format)


def _from_ir(kind: type[_G], model: Any) -> _G:
    from oxtrace._io.from_ir import serialized

    return _read(kind, *serialized(model))


def _from_proto(kind: type[_G], model: onnx.ModelProto) -> _G:
    too_large = sys.modules["google.protobuf.message"].EncodeError
    try:
        return _read(kind, model.SerializeToString(), _no_data_files)
    except too_large:
        return _from_ir(kind, require("onnx_ir", "onnx", "Loading a ModelProto past 2 GiB").from_proto(model))


def load_as(kind: type[_G], source: Any, format: Format | None = None) -> _G:
    given: Any = source
    if isinstance(given, str | os.PathLike):
        return _from_path(kind, path := os.fsdecode(given), chosen_format(format, path.lower()))
    try:
        if isinstance(given, bytes | bytearray | memoryview):
            return _read(kind, bytes(given), _no_data_files, chosen_format(format, None))
        if callable(getattr(given, "read", None)):
            return _from_file_object(kind, given, format)
        if is_proto(given, "ModelProto"):
            return _from_proto(kind, given)
        if isinstance(given, getattr(sys.modules.get("onnx_ir"), "Model", ())):
            return _from_ir(kind, given)
    except ModelError as error:
        raise type(error)(f"cannot load the model: {error}") from error.__cause__
    raise ArgumentError(
        "load takes a path, a file object, bytes, an onnx.ModelProto or an onnx_ir.Model, "
        f"not {type(given).__name__}"
    )
