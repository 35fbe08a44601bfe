"""Where a model's external data may lie, so that a model from a stranger cannot name any other file."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterable, Iterator
from pathlib import PurePath

from oxtrace._errors import MissingFileError, ModelError
from oxtrace._io.files import LFS_POINTER, File

_MOST_LINKS = 40  # in a chain; the kernel follows no more either


def folders_of(model_path: str) -> Iterator[str]:
    """The model's folder and, while the model is a link, that of its target."""
    for _ in range(_MOST_LINKS):
        yield (folder := os.path.dirname(model_path))
        if not os.path.islink(model_path):
            return
        model_path = os.path.join(folder, os.readlink(model_path))


def spellings_of(location: str) -> list[str]:
    """A file written on Windows has backslashes between folders, though here they may be part of a name."""
    return list(dict.fromkeys([location, location.replace("\\", "/")]))


def _hub_store(folder: str) -> str | None:
    """In a Hugging Face cache, a repository's `blobs` are links into a store that all repositories share."""
    store = os.path.normpath(os.path.join(folder, "../../blobs"))
    is_marked = os.path.isfile(os.path.join(store, ".huggingface-shared-blobs"))
    return store if is_marked and os.path.basename(folder) == "blobs" else None


class DataFolder:
    """Opens data files by their location in the first of the folders that has it."""

    MOST_OPEN = 64

    def __init__(self, folders: Iterable[str]) -> None:
        self._given = folders
        self.files: dict[str, File] = {}

    @functools.cached_property
    def _folders(self) -> list[str]:
        return list(dict.fromkeys(map(os.path.realpath, self._given)))

    @functools.cached_property
    def _allowed(self) -> list[str]:
        return [*self._folders, *filter(None, map(_hub_store, self._folders))]

    def __call__(self, encoded_location: bytes) -> File:
        location = os.fsdecode(encoded_location)
        if "\0" in location or PurePath(location).anchor:  # on Windows also "C:name" and "\name"
            raise ModelError(f"the location {location!r} of its external data is not a relative path")
        paths = [
            os.path.realpath(os.path.join(folder, spelling))
            for spelling in spellings_of(location)
            for folder in self._folders
        ]
        path = next(filter(os.path.lexists, paths), paths[0])
        if not any(PurePath(path).is_relative_to(folder) for folder in self._allowed):
            raise ModelError(f"the location {location!r} of its external data is outside the model's folder")
        if path not in self.files:
            if not os.path.lexists(path):
                raise MissingFileError(
                    f"its external data file {location!r} is missing from {self._folders[0]!r}"
                )
            file = File(path)
            if file.start(len(LFS_POINTER)) == LFS_POINTER:
                raise ModelError(f"its data file {location!r} is a Git LFS pointer; run `git lfs pull`")
            self.files[path] = file.keep(len(self.files) < self.MOST_OPEN)
        return self.files[path]
