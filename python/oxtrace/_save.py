"""Saving that survives failure: at every moment, the path holds a whole model with its own data."""

from __future__ import annotations

import contextlib
import os
import zlib
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from oxtrace import _platform
from oxtrace._errors import ArgumentError, BadValueError
from oxtrace._files import hold_files
from oxtrace._progress import Write, with_progress

if TYPE_CHECKING:
    from oxtrace._graph import Graph

LARGEST_MODEL = 2**31 - 1


class _Temporaries:
    """Files beside the model, under temporary names."""

    def __init__(self, model_path: str) -> None:
        self.model_path = model_path
        self.leftovers: list[str] = []

    def new_name(self, suffix: str = ".tmp") -> str:
        self.leftovers.append(_beside(self.model_path, f"{os.urandom(8).hex()}{suffix}"))
        return self.leftovers[-1]

    def write(self, stream: Callable[[Write], None], size: int, path: str | None = None) -> str:
        path = path or self.new_name()
        with (
            _platform.new_file(path, like=self.model_path) as file,
            with_progress(file.write, size, os.path.basename(self.model_path)) as write,
        ):
            stream(write)
        return path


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
                os.unlink(path)


def _save_with_data(graph: Graph, path: str, files: _Temporaries) -> None:
    data_path, data = f"{path}.data", files.new_name(".data")
    final = graph._encode(graph.metadata, os.path.basename(data_path))
    if final.size > LARGEST_MODEL:
        raise BadValueError("the model is past 2 GiB even without its weights")
    # Two files cannot be replaced at once. So while the data file changes, the path holds a model that reads
    # the new data under its temporary name.
    replaces_both = final.external_size and os.path.lexists(path) and os.path.lexists(data_path)
    interim = graph._encode(graph.metadata, os.path.basename(data)) if replaces_both else None
    model = files.write(final.write_model, final.size)
    if not final.external_size:
        _platform.replace(model, path)
        return
    files.write(final.write_external, final.external_size, data)
    if interim is None:
        _platform.replace(data, data_path)
        _platform.replace(model, path)
        return
    interim_model, duplicate = files.write(interim.write_model, interim.size), files.new_name()
    if not _platform.link(data, duplicate):
        files.write(final.write_external, final.external_size, duplicate)
    try:
        _platform.replace(interim_model, path)
        _platform.replace(duplicate, data_path)
        _platform.replace(model, path)
    finally:
        if not os.path.exists(interim_model) and os.path.exists(model):
            files.leftovers.remove(data)
            if not os.path.exists(duplicate):
                files.leftovers.append(data_path)  # onnx refuses a data file that has two names


def _save(graph: Graph, path: str, external_data: bool | None) -> None:
    encoding = None if external_data else graph._encode(graph.metadata, None)
    hold_files(path, f"{path}.data")
    if encoding and encoding.size <= LARGEST_MODEL:
        with _temporaries(path) as files:
            _platform.replace(files.write(encoding.write_model, encoding.size), path)
    elif encoding and external_data is not None:
        raise BadValueError(
            f"the model takes {encoding.size} bytes, past the 2 GiB of one file; allow external data"
        )
    else:
        # Two saves at once could leave the model of one with the data of the other.
        lock = _beside(path, f"{zlib.crc32(os.fsencode(os.path.basename(path))):08x}.lock")
        with _platform.locked(lock), _temporaries(path) as files:
            _save_with_data(graph, path, files)


def save(graph: Graph, path: str | os.PathLike[str], external_data: bool | None) -> None:
    if external_data not in (None, True, False):
        raise ArgumentError(f"external_data is True, False or None, not {external_data!r}")
    folder, name = os.path.split(os.fsdecode(path))
    target = os.path.join(os.path.realpath(folder), name)
    if not name or (os.path.exists(target) and not os.path.isfile(target)):
        kind = IsADirectoryError if not name or os.path.isdir(target) else OSError
        raise kind(f"cannot save to {target!r}, which is not a regular file")
    try:
        _save(graph, target, external_data)
    except OSError as error:
        if error.errno and (error.filename is None or str(error.filename).startswith(_beside(target, ""))):
            error.filename = target
        raise
