"""Saving that survives failure: at every moment, the path holds a whole model with its own data."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Callable
from typing import TYPE_CHECKING

from oxtrace._errors import ArgumentError, BadValueError
from oxtrace._files import hold_files
from oxtrace._progress import Write, with_progress

if TYPE_CHECKING:
    from oxtrace._graph import Graph

LARGEST_MODEL = 2**31 - 1


class _Folder:
    """Makes files under temporary names beside the model, and removes those that are left over."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.leftovers: list[str] = []

    def new_name(self, suffix: str) -> str:
        self.leftovers.append(os.path.join(self.path, f"oxtrace-{os.urandom(8).hex()}{suffix}"))
        return self.leftovers[-1]

    def write(self, stream: Callable[[Write], None], size: int, model_path: str, suffix: str = ".tmp") -> str:
        path = self.new_name(suffix)
        with open(path, "xb") as file:
            with contextlib.suppress(FileNotFoundError):
                shutil.copymode(model_path, path)
            with with_progress(file.write, size, os.path.basename(model_path)) as write:
                stream(write)
            file.flush()
            os.fsync(file.fileno())
        return path

    def duplicate(self, original: str) -> str:
        path = self.new_name(".tmp")
        try:
            os.link(original, path)
        except OSError:  # FAT and some network file systems have no hard links
            shutil.copy(original, path)
        return path

    def replace(self, temporary: str, target: str) -> None:
        """Renames, and makes sure that after a power cut the renames are found in this order."""
        os.replace(temporary, target)
        descriptor = os.open(self.path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)

    def clean_up(self) -> None:
        for path in self.leftovers:
            with contextlib.suppress(OSError):
                os.unlink(path)


def _save_with_data(graph: Graph, path: str, folder: _Folder) -> None:
    data_path = f"{path}.data"
    encoding = graph._encode(graph.metadata, os.path.basename(data_path))
    if encoding.size > LARGEST_MODEL:
        raise BadValueError("the model is past 2 GiB even without its weights")
    model = folder.write(encoding.write_model, encoding.size, path)
    if not encoding.external_size:
        folder.replace(model, path)
        return
    data = folder.write(encoding.write_external, encoding.external_size, path, ".data")
    if not (os.path.lexists(path) and os.path.lexists(data_path)):
        folder.replace(data, data_path)
        folder.replace(model, path)
        return
    # Two files cannot be replaced at once. So while the data file changes, the path holds a model that reads
    # the new data under its temporary name.
    interim = folder.write(
        graph._encode(graph.metadata, os.path.basename(data)).write_model, encoding.size, path
    )
    duplicate = folder.duplicate(data)
    try:
        folder.replace(interim, path)
        folder.replace(duplicate, data_path)
        folder.replace(model, path)
    finally:
        if not os.path.exists(interim) and os.path.exists(model):
            folder.leftovers.remove(data)
            if not os.path.exists(duplicate):
                folder.leftovers.append(data_path)  # onnx refuses a data file that has two names


def save(graph: Graph, path: str | os.PathLike[str], external_data: bool | None) -> None:
    if external_data not in (None, True, False):
        raise ArgumentError(f"external_data is True, False or None, not {external_data!r}")
    target = os.path.abspath(os.fsdecode(path))
    if os.path.exists(target) and not os.path.isfile(target):
        error = IsADirectoryError if os.path.isdir(target) else OSError
        raise error(f"cannot save to {target!r}, which is not a regular file")
    encoding = None if external_data else graph._encode(graph.metadata, None)
    hold_files(target, f"{target}.data")
    folder = _Folder(os.path.dirname(target))
    try:
        if encoding and encoding.size <= LARGEST_MODEL:
            folder.replace(folder.write(encoding.write_model, encoding.size, target), target)
        elif encoding and external_data is not None:
            raise BadValueError(
                f"the model takes {encoding.size} bytes, past the 2 GiB of one file; allow external data"
            )
        else:
            _save_with_data(graph, target, folder)
    except OSError as error:
        if error.filename in folder.leftovers or (error.errno and error.filename is None):
            error.filename = target
        raise
    finally:
        folder.clean_up()
