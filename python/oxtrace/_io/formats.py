"""Which of onnx's formats a model's file is in."""

from __future__ import annotations

import os

from oxtrace._errors import BadValueError

Format = str
FORMATS = ("protobuf", "textproto", "json", "onnxtxt")

TEXT_EXTENSIONS: dict[str, Format] = {
    **dict.fromkeys((".txtpb", ".textproto", ".prototxt", ".pbtxt"), "textproto"),
    **dict.fromkeys((".json", ".onnxjson"), "json"),
    **dict.fromkeys((".onnxtxt", ".onnxtext"), "onnxtxt"),
}


def chosen_format(format: Format | None, path: str | None) -> Format:
    if format is None:
        return TEXT_EXTENSIONS.get(os.path.splitext(path or "")[1], "protobuf")
    if format not in FORMATS:
        raise BadValueError(f"the format is one of {', '.join(FORMATS)}, not {format!r}")
    return format


def name_of(file: object) -> str | None:
    name = getattr(file, "name", None)  # a number, for a file that was opened by its descriptor
    return os.fsdecode(name) if isinstance(name, str | bytes | os.PathLike) else None
