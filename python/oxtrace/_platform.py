"""Every call that depends on the operating system. These are for POSIX; the C core has none."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import stat
from collections.abc import Iterator
from typing import BinaryIO

# How FAT, network and FUSE file systems turn down what they lack.
_UNSUPPORTED = {errno.EACCES, errno.EINVAL, errno.ENOLCK, errno.ENOSYS, errno.ENOTSUP, errno.EPERM}


@contextlib.contextmanager
def _where_supported() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise


def most_open_files() -> int:
    return os.sysconf("SC_OPEN_MAX")


def open_to_read(path: str) -> int:
    """A descriptor that outlives the file's being replaced or deleted. It does not wait for a pipe."""
    return os.open(path, os.O_RDONLY | os.O_NONBLOCK)


def read_into(descriptor: int, buffer: memoryview, offset: int) -> bool:
    """False if the file ends too soon. Threads may share the descriptor."""
    while buffer and (count := os.preadv(descriptor, [buffer], offset)):
        buffer, offset = buffer[count:], offset + count
    return not buffer


@contextlib.contextmanager
def new_file(path: str, like: str) -> Iterator[BinaryIO]:
    """A file with the permissions of `like`, if that exists. It is on the disk when the block ends."""
    mode = stat.S_IMODE(os.stat(like).st_mode) if os.path.exists(like) else None
    first_mode = 0o666 if mode is None else 0o600
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, first_mode)) as file:
        if mode is not None:
            with _where_supported():
                os.fchmod(file.fileno(), mode)
        yield file
        file.flush()
        os.fsync(file.fileno())


def link(original: str, path: str) -> bool:
    """Gives a file a second name. False where the file system has no hard links."""
    with _where_supported():
        os.link(original, path)
        return True
    return False


def replace(source: str, target: str) -> None:
    """Renames, and makes sure that after a power cut the renames are found in this order."""
    os.replace(source, target)
    with _where_supported():
        descriptor = os.open(os.path.dirname(target), os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _open_lock(path: str) -> BinaryIO:
    try:
        return open(path, "ab")  # NFS locks only a file that is open for writing
    except PermissionError:  # it is another user's, who may have been killed
        return open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_CREAT, 0o666))


@contextlib.contextmanager
def locked(path: str) -> Iterator[None]:
    """Waits for other threads and processes that lock this path. A file lies there meanwhile."""
    while True:
        with _open_lock(path) as file:
            with _where_supported():
                fcntl.flock(file, fcntl.LOCK_EX)
            if not is_at(path, os.fstat(file.fileno())):
                continue  # the last holder removed it
            try:
                yield
                return
            finally:
                with contextlib.suppress(OSError):
                    os.unlink(path)
                    fcntl.flock(file, fcntl.LOCK_UN)  # a process forked meanwhile would keep the lock


def is_at(path: str, status: os.stat_result) -> bool:
    """Whether the path still leads to the file with this status."""
    try:
        return os.path.samestat(os.stat(path), status)
    except OSError:
        return False
