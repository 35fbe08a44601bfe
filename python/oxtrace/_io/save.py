"""Saving that survives failure: at every moment, the path holds a whole model with its own data."""

from __future__ import annotations

import contextlib
import functools
import io
import os
import re
import time
import zlib
from collections.abc import Callable, Iterator
from typing import IO, TYPE_CHECKING, Any

from oxtrace._errors import ArgumentError, BadValueError, require
from oxtrace._io import platform
from oxtrace._io.files import hold_files
from oxtrace._io.formats import Format, chosen_format, name_of
from oxtrace._io.progress import Write, with_progress
from oxtrace._ops.base_graph import BaseGraph

if TYPE_CHECKING:
    from oxtrace import _core

LARGEST_MODEL = 2**31 - 1
_PIECE_SIZE = 1 << 20
_MOST_ATTEMPTS = 8
_TEMPORARY = re.compile(r"oxtrace-[0-9a-f]+\.\w+")
_LONGEST_MENTION = 1 << 12
_STARTS_LIKE_MODEL = re.compile(rb"\x08|\s*([{<#]|ir_version)")  # in protobuf, or in a text format


class _Encoded:
    """A snapshot of the model in one format, with its large weights inside or at `location`."""

    def __init__(self, graph: BaseGraph, format: Format, location: str | None) -> None:
        self.binary: _core.Encoding = graph._encode(graph.metadata, location)
        self.fits = self.binary.size <= LARGEST_MODEL
        self.size = self.binary.size
        self.write: Callable[[Write], object] = self.binary.write_model
        if location and not self.fits:
            raise BadValueError("the model is past 2 GiB even without its weights")
        if format != "protobuf" and self.fits:
            require("onnx", "onnx", f"Saving in the {format} format")
            from oxtrace._io.text_formats import to_text

            text = to_text(self.binary.to_bytes(), format)
            self.size, self.write = len(text), lambda write: write(memoryview(text))


class _Temporaries:
    """Files beside the model, under temporary names."""

    def __init__(self, model_path: str) -> None:
        self.model_path, self.data_path = model_path, f"{model_path}.data"
        self.leftovers: list[str] = []

    def new_name(self, suffix: str = ".tmp") -> str:
        self.leftovers.append(_beside(self.model_path, f"{os.urandom(8).hex()}{suffix}"))
        return self.leftovers[-1]

    def _write(self, stream: Callable[[Write], object], size: int, path: str, like: str) -> str:
        with (
            platform.new_file(path, like) as file,
            with_progress(file.write, size, os.path.basename(self.model_path)) as write,
        ):
            stream(write)
        return path

    def write_model(self, model: _Encoded, path: str | None = None) -> str:
        return self._write(model.write, model.size, path or self.new_name(), self.model_path)

    def write_data(self, model: _Encoded, path: str) -> str:
        like = self.data_path if os.path.exists(self.data_path) else self.model_path
        return self._write(model.binary.write_external, model.binary.external_size, path, like)


def _beside(model_path: str, name: str) -> str:
    return os.path.join(os.path.dirname(model_path), f"oxtrace-{name}")


@contextlib.contextmanager
def _temporaries(model_path: str) -> Iterator[_Temporaries]:
    files = _Temporaries(model_path)
    try:
        yield files
    finally:
        for path in files.leftovers:
            with contextlib.suppress(OSError):
                os.rmdir(path) if os.path.isdir(path) else os.unlink(path)


def _mentions(path: str, mention: re.Pattern[bytes]) -> bool:
    """Whether the file may be a model, whatever its name, and has this text."""
    with contextlib.suppress(OSError):
        if os.path.isfile(path) and os.path.getsize(path) <= LARGEST_MODEL:
            with open(path, "rb") as file:
                text = file.read(_LONGEST_MENTION)
                if not _STARTS_LIKE_MODEL.match(text) and not path.endswith(".onnx"):
                    return False
                while not mention.search(text):
                    if not (piece := file.read(_PIECE_SIZE)):
                        return False
                    text = text[-_LONGEST_MENTION:] + piece
                return True
    return False


def _check_data_is_free(files: _Temporaries) -> None:
    """A model that was renamed or copied still reads the data file of its old name."""
    if not os.path.exists(files.data_path):
        return
    name = os.fsencode(os.path.basename(files.data_path))
    # In protobuf, after a tag and a length; in a text format, in quotes.
    mention = re.compile(rb'(?s)location(\x12[\x80-\xff]?.|"[^"]*"(value"[^"]*")?)(\./)?%s' % re.escape(name))
    others = []
    with contextlib.suppress(OSError):
        others = os.listdir(folder := os.path.dirname(files.model_path))
    for other in (os.path.join(folder, x) for x in others if not _TEMPORARY.fullmatch(x)):
        is_ours = other == files.data_path or other == files.model_path
        if not is_ours and _mentions(other, mention) and os.path.realpath(other) != files.model_path:
            raise FileExistsError(
                f"saving would replace {files.data_path!r}, which holds the weights of {other!r}; choose "
                "another name, or load that model and save it under its own"
            )


def _save_with_data(encode: Callable[[str], _Encoded], files: _Temporaries) -> bool:
    """False if another save has replaced the data meanwhile."""
    path, data_path, data = files.model_path, files.data_path, files.new_name(".data")
    final = encode(os.path.basename(data_path))
    # Two files cannot be replaced at once. So while the data file changes, the path holds a model that reads
    # the new data under its temporary name.
    replaces_both = final.binary.external_size and os.path.lexists(path) and os.path.lexists(data_path)
    interim = encode(os.path.basename(data)) if replaces_both else None
    model = files.write_model(final)
    if not final.binary.external_size:
        platform.replace(model, path)
        return True
    files.write_data(final, data)
    if interim is None:
        status = platform.replace(data, data_path)
        platform.replace(model, path)
        return platform.is_at(data_path, status)
    interim_model, duplicate = files.write_model(interim), files.new_name()
    if not platform.link(data, duplicate):
        files.write_data(final, duplicate)
    try:
        platform.replace(interim_model, path)
        status = platform.replace(duplicate, data_path)
        platform.replace(model, path)
    finally:
        if not os.path.exists(interim_model) and os.path.exists(model):
            files.leftovers.remove(data)
            if not os.path.exists(duplicate):
                files.leftovers.append(data_path)  # onnx refuses a data file that has two names
    return platform.is_at(data_path, status)


def _save_pair(encode: Callable[[str], _Encoded], path: str) -> None:
    """Two saves at once could leave the model of one with the data of the other."""
    lock = _beside(path, f"{zlib.crc32(os.fsencode(os.path.basename(path))):08x}.lock")
    with platform.locked(lock) as is_locked, _temporaries(path) as files:
        _check_data_is_free(files)
        for attempt in range(_MOST_ATTEMPTS):
            if _save_with_data(encode, files) or is_locked:
                return
            time.sleep(os.urandom(1)[0] / 25_600 * 2**attempt)  # so that the saves fall out of step
    raise OSError(
        f"{path!r} and its data may not match: other saves keep replacing them, and cannot be locked out"
    )


def _save_whole(model: _Encoded, path: str) -> None:
    is_folder_closed = not platform.may_write(os.path.dirname(path))
    with _temporaries(path) as files:
        elsewhere = None
        if is_folder_closed and platform.may_write(path) and not os.path.islink(path):
            import tempfile

            elsewhere = os.path.join(tempfile.mkdtemp(prefix="oxtrace-"), "model")
            files.leftovers += [elsewhere, os.path.dirname(elsewhere)]
        platform.replace(files.write_model(model, elsewhere), path)


def _whole(encode: Callable[[None], _Encoded], external_data: bool | None) -> _Encoded | None:
    """The model with its weights inside, unless they are to go in a data file."""
    if external_data not in (None, True, False):
        raise ArgumentError(f"external_data is True, False or None, not {external_data!r}")
    if external_data:
        return None
    model = encode(None)
    if not model.fits and external_data is not None:
        raise BadValueError(
            f"the model takes {model.size} bytes, past the 2 GiB of one file; allow external data"
        )
    return model if model.fits else None


def _resolved(path: str) -> str:
    folder, name = os.path.split(path)
    target = os.path.join(os.path.realpath(folder), name)
    if not name or (os.path.exists(target) and not os.path.isfile(target)):
        kind = IsADirectoryError if not name or os.path.isdir(target) else OSError
        raise kind(f"cannot save to {target!r}, which is not a regular file")
    return target


def _save_to_path(graph: BaseGraph, path: str, format: Format, external_data: bool | None) -> None:
    encode = functools.partial(_Encoded, graph, format)
    try:
        model = _whole(encode, external_data)
        hold_files(path, f"{path}.data")
        _save_whole(model, path) if model else _save_pair(encode, path)
    except OSError as error:
        if error.errno and (error.filename is None or str(error.filename).startswith(_beside(path, ""))):
            error.filename = path
        raise


def _write_copies(file: IO[bytes], data: memoryview) -> None:
    """A file object may keep what it is given, and an unbuffered one may take only a part."""
    start = 0
    while start < len(data):
        piece = data[start : start + _PIECE_SIZE].tobytes()
        count = file.write(piece)
        if not count and isinstance(file, io.RawIOBase):
            raise BlockingIOError("the file takes no more bytes")
        start += count if isinstance(file, io.RawIOBase) else len(piece)


def _save_to_file(graph: BaseGraph, file: IO[bytes], format: Format, external_data: bool | None) -> None:
    if isinstance(file, io.TextIOBase):
        raise ArgumentError("a model is saved as bytes, in a text format too; open the file with 'wb'")
    write = functools.partial(_write_copies, file)
    if model := _whole(functools.partial(_Encoded, graph, format), external_data):
        model.write(write)
        return
    if not (name := platform.path_of(file, name_of(file))):
        raise BadValueError("external data lies beside the model, and this file object has no path")
    with _temporaries(_resolved(name)) as files:
        _check_data_is_free(files)
        model = _Encoded(graph, format, os.path.basename(files.data_path))
        data = files.write_data(model, files.new_name()) if model.binary.external_size else None
        model.write(write)
        if data:
            hold_files(files.data_path)
            platform.replace(data, files.data_path)


def save(graph: BaseGraph, target: Any, format: Format | None, external_data: bool | None) -> None:
    if isinstance(target, str | bytes | os.PathLike):
        path = _resolved(os.fsdecode(target))
        _save_to_path(graph, path, chosen_format(format, path), external_data)
    elif callable(getattr(target, "write", None)):
        _save_to_file(graph, target, chosen_format(format, name_of(target)), external_data)
    else:
        raise ArgumentError(f"save takes a path or a binary file object, not {type(target).__name__}")
