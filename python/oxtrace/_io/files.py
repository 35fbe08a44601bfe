"""The files that weights stay in until they are needed. A read gives the original bytes, or raises."""

from __future__ import annotations

import contextlib
import os
import stat
import time
import weakref
from collections.abc import Callable
from typing import NoReturn

import numpy as np
from numpy.typing import NDArray

from oxtrace._errors import MissingFileError, ModelError
from oxtrace._io import platform

LFS_POINTER = b"version https://git-lfs"

_CLOCK_TICK_NS = 17_000_000  # kernels stamp files from a clock that ticks at least 64 times a second
_COARSE_TICK_NS = 2_000_000_000  # FAT's, the coarsest of the file systems that keep whole seconds

_open_files: weakref.WeakSet[File] = weakref.WeakSet()
_closed_files: weakref.WeakSet[File] = weakref.WeakSet()  # to spare descriptors; each read opens them anew


def _open(path: str) -> int:
    try:
        return platform.open_to_read(path)
    except (FileNotFoundError, NotADirectoryError):
        raise MissingFileError(f"the file {path!r} does not exist") from None
    except OSError as error:
        raise ModelError(f"the file {path!r} cannot be opened: {error.strerror}") from error


def _contents_mark(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns


def _standing(status: os.stat_result, has_moved: bool) -> tuple[int, ...]:
    return has_moved, status.st_nlink, status.st_mode, status.st_uid, status.st_gid


class File:
    """A regular file. While its descriptor is open, it may be replaced, moved or deleted."""

    _descriptor: int | None = None

    def __init__(self, path: str) -> None:
        self.path = path
        self._descriptor = _open(path)
        self._status = os.fstat(self._descriptor)
        if not stat.S_ISREG(self._status.st_mode):
            kind = "a directory" if stat.S_ISDIR(self._status.st_mode) else "a device, pipe or socket"
            raise ModelError(f"{path!r} is {kind}, not a regular file")
        self._standing = _standing(self._status, has_moved=False)
        self.size = self._status.st_size
        self._changed = platform.change_time(self._descriptor, self._status)
        self.identity = hash((self._status.st_dev, *_contents_mark(self._status), self._changed))

    def __del__(self, close: Callable[[int], None] = os.close) -> None:  # `os` may be gone at exit
        if self._descriptor is not None:
            close(self._descriptor)

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"cannot pickle weights that are still in {self.path!r}")

    def keep(self, may_stay_open: bool = True) -> File:
        """Prepares for reads long after now."""
        # A write within the same tick as the last one would leave the timestamps as they are.
        tick = _CLOCK_TICK_NS if self._changed % 1_000_000_000 else _COARSE_TICK_NS
        if 0 <= (age := time.time_ns() - self._changed) < tick:
            time.sleep((tick - age) / 1e9)
        if may_stay_open and len(_open_files) < platform.most_open_files() // 4:
            _open_files.add(self)
        elif self._descriptor is not None:
            descriptor, self._descriptor = self._descriptor, None
            os.close(descriptor)
            _closed_files.add(self)
        return self

    def read(self, offset: int, size: int) -> NDArray[np.uint8]:
        data = np.empty(size, np.uint8)
        held = self._descriptor
        descriptor = _open(self.path) if held is None else held
        try:
            is_whole = platform.read_into(descriptor, data.data, offset)
            status = os.fstat(descriptor)
            changed = platform.change_time(descriptor, status)
        except OSError as error:
            raise ModelError(f"the file {self.path!r} cannot be read: {error.strerror}") from error
        finally:
            if held is None:
                os.close(descriptor)
        if not is_whole or not self._is_unchanged(status, changed):
            raise ModelError(f"the file {self.path!r} has changed since it was loaded; load it again")
        return data

    def start(self, most: int) -> bytes:
        """The first bytes."""
        return self.read(0, min(most, self.size)).tobytes()

    def _is_unchanged(self, status: os.stat_result, changed: int) -> bool:
        if _contents_mark(status) != _contents_mark(self._status):
            return False
        if changed == self._changed:
            return True
        # A writer can set the modification time back, but not the change time. That one moves for harmless
        # reasons too, so it passes if one of those can be seen.
        standing = _standing(status, self.has_moved())
        if self._descriptor is None or standing == self._standing:
            return False
        self._status, self._standing, self._changed = status, standing, changed
        return True

    def has_moved(self) -> bool:
        return not platform.is_at(self.path, self._status)

    def hold(self) -> None:
        """Opens the file for good, if it is still the one that was loaded."""
        with contextlib.suppress(ModelError):
            self.read(0, 0)
            self._descriptor = _open(self.path)
            _closed_files.discard(self)
            _open_files.add(self)


def hold_files(*paths: str) -> None:
    """Lets the graphs that read from these paths go on doing so once the paths are replaced."""
    if _closed_files:
        resolved = set(map(os.path.realpath, paths))
        for file in [file for file in _closed_files if file.path in resolved]:
            file.hold()
