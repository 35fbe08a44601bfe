"""Every call that depends on the operating system: first what all share, then Windows, then POSIX."""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
import stat
import sys
import time
from collections.abc import Iterator
from typing import BinaryIO

_KERNEL_ENOTSUPP = 524  # Linux's own, which NFS and Lustre let out
# How FAT, network and FUSE file systems turn down what they lack.
_UNSUPPORTED = {errno.EACCES, errno.EBADF, errno.EINVAL, errno.ENOSYS, errno.EPERM}
_UNSUPPORTED |= {errno.ENOTSUP, errno.EOPNOTSUPP, _KERNEL_ENOTSUPP}


@contextlib.contextmanager
def _where_supported() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise


@contextlib.contextmanager
def _synced(path: str, flags: int, mode: int) -> Iterator[BinaryIO]:
    with open(path, "wb", opener=lambda name, usual: os.open(name, usual | flags, mode)) as file:
        yield file
        file.flush()
        with _where_supported():
            os.fsync(file.fileno())


@contextlib.contextmanager
def new_file(path: str, like: str) -> Iterator[BinaryIO]:
    """A file with the owner and permissions of `like`, if that exists. It is on the disk after the block."""
    has_likeness = os.path.exists(like)
    with _synced(path, os.O_EXCL, 0o600 if has_likeness else 0o666) as file:
        if has_likeness:
            _copy_permissions(like, path)
        yield file


def link(original: str, path: str) -> bool:
    """Gives a file a second name. False where the file system has no hard links."""
    with contextlib.suppress(OSError):
        os.link(original, path)
        return True
    return False


def path_of(file: object, name: str | None) -> str | None:
    """Where a file object lies. The name of one in an archive, say, is no path."""
    with contextlib.suppress(AttributeError, OSError):
        if name and is_at(name, os.fstat(file.fileno())):  # type: ignore[attr-defined]
            return name
    return None


def is_at(path: str, status: os.stat_result) -> bool:
    """Whether the path still leads to the file with this status."""
    try:
        return os.path.samestat(os.stat(path), status)
    except OSError:
        return False


if sys.platform == "win32":  # the POSIX functions below say what each does
    import ctypes
    import msvcrt
    from ctypes import wintypes

    _kernel = ctypes.WinDLL("kernel32", use_last_error=True)
    _kernel.CreateFileW.restype = wintypes.HANDLE
    _security = ctypes.WinDLL("advapi32", use_last_error=True)

    _GENERIC_READ, _SHARE_ALL, _OPEN_EXISTING, _OPEN_ALWAYS = 0x80000000, 7, 3, 4
    _BACKUP_SEMANTICS, _DELETE_ON_CLOSE = 0x02000000, 0x04000000
    _ACCESS_DENIED, _SHARING_VIOLATION, _END_OF_FILE = 5, 32, 38
    _FILE_BASIC_INFO, _ACCESS_CONTROL_LIST = 0, 4
    _UNIX_EPOCH = 116_444_736_000_000_000  # in Windows's units of 100 ns
    _LARGEST_READ = 1 << 30
    # A virus scanner holds a new file for a moment, and the name of a deleted one lingers while it is open.
    _PAUSES = 0.001, 0.01, 0.05, 0.2, 0.5

    def _open(path: str, sharing: int, disposition: int, flags: int) -> int:
        handle = _kernel.CreateFileW(
            path, wintypes.DWORD(_GENERIC_READ), sharing, None, disposition, flags, None
        )
        if handle == wintypes.HANDLE(-1).value:
            error = ctypes.WinError(ctypes.get_last_error())
            error.filename = path
            raise error
        return msvcrt.open_osfhandle(handle, os.O_RDONLY | os.O_NOINHERIT)

    def _handle(descriptor: int) -> wintypes.HANDLE:
        return wintypes.HANDLE(msvcrt.get_osfhandle(descriptor))

    def most_open_files() -> int:
        return 8192  # the C runtime's

    def open_to_read(path: str) -> int:
        return _open(path, _SHARE_ALL, _OPEN_EXISTING, _BACKUP_SEMANTICS)

    def read_into(descriptor: int, buffer: memoryview, offset: int) -> bool:
        count = wintypes.DWORD()
        while buffer:
            piece = (ctypes.c_char * min(len(buffer), _LARGEST_READ)).from_buffer(buffer)
            overlapped = (ctypes.c_uint64 * 4)(0, 0, offset, 0)
            if not _kernel.ReadFile(_handle(descriptor), piece, len(piece), ctypes.byref(count), overlapped):
                if ctypes.get_last_error() != _END_OF_FILE:
                    raise ctypes.WinError(ctypes.get_last_error())
                return False
            if not count.value:
                return False
            buffer, offset = buffer[count.value :], offset + count.value
        return True

    def change_time(descriptor: int, status: os.stat_result) -> int:
        """Here `st_ctime` is when the file was made. FAT keeps no time of change, and gives 0."""
        times = (ctypes.c_int64 * 5)()  # of creation, access, writing and change; then the attributes
        _kernel.GetFileInformationByHandleEx(
            _handle(descriptor), _FILE_BASIC_INFO, times, ctypes.sizeof(times)
        )
        return (int(times[3]) - _UNIX_EPOCH) * 100 if times[3] else status.st_mtime_ns

    def may_write(path: str) -> bool:
        return os.access(path, os.W_OK)

    def _copy_permissions(like: str, path: str) -> None:
        size = wintypes.DWORD()
        _security.GetFileSecurityW(like, _ACCESS_CONTROL_LIST, None, 0, ctypes.byref(size))
        permissions = ctypes.create_string_buffer(size.value)
        if _security.GetFileSecurityW(like, _ACCESS_CONTROL_LIST, permissions, size, ctypes.byref(size)):
            _security.SetFileSecurityW(path, _ACCESS_CONTROL_LIST, permissions)

    def _replace_open_file(source: str, target: str) -> None:
        """A file that a graph holds open cannot be renamed over, but it can be moved away."""
        aside = f"{source}.earlier"
        os.rename(target, aside)
        try:
            os.rename(source, target)
        except BaseException:
            os.replace(aside, target)
            raise
        with contextlib.suppress(OSError):
            os.chmod(aside, stat.S_IWRITE)
            os.unlink(aside)

    def replace(source: str, target: str) -> os.stat_result:
        status = os.stat(source)
        for pause in _PAUSES:
            for rename in os.replace, _replace_open_file:
                with contextlib.suppress(PermissionError, FileNotFoundError, FileExistsError):
                    rename(source, target)
                    return status
            time.sleep(pause)
        try:
            os.replace(source, target)
        except PermissionError as error:
            error.add_note(f"Another program, or a runtime's session, may have {target!r} open.")
            raise
        return status

    def _open_lock(path: str) -> int | None:
        pauses = iter(_PAUSES)
        while True:
            try:
                return _open(path, 0, _OPEN_ALWAYS, _DELETE_ON_CLOSE)
            except OSError as error:
                if error.winerror == _SHARING_VIOLATION:
                    time.sleep(0.01)
                elif error.winerror == _ACCESS_DENIED and (pause := next(pauses, None)):
                    time.sleep(pause)
                else:
                    return None

    @contextlib.contextmanager
    def locked(path: str) -> Iterator[bool]:
        descriptor = _open_lock(path)
        try:
            yield descriptor is not None
        finally:
            if descriptor is not None:
                os.close(descriptor)

else:
    import fcntl

    # Also for a file that is a mount point, as in a container.
    _NO_RENAME = _UNSUPPORTED | {errno.EBUSY, errno.EEXIST, errno.EROFS, errno.EXDEV}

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

    def change_time(descriptor: int, status: os.stat_result) -> int:
        """When the file or its status last changed, in ns. No writer can set this back."""
        return status.st_ctime_ns

    def may_write(path: str) -> bool:
        return os.access(path, os.W_OK, effective_ids=True)

    def _copy_permissions(like: str, path: str) -> None:
        """Whatever cannot be copied leaves the file more private, not less."""
        status = os.stat(like)
        mode = stat.S_IMODE(status.st_mode)
        with contextlib.suppress(OSError):
            os.chown(path, -1, status.st_gid)
        with contextlib.suppress(OSError):
            if os.stat(path).st_gid == status.st_gid:
                with contextlib.suppress(OSError):
                    shutil.copystat(like, path)  # for its access control list
            else:
                mode &= ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3
            os.chmod(path, mode)
            os.chown(path, status.st_uid, -1)

    def _copy(source: str, target: str) -> None:
        with contextlib.suppress(OSError):
            os.unlink(target)  # so that its other names, and those who have it open, keep what it held
        stays = os.path.lexists(target)
        with (
            open(source, "rb") as original,
            _synced(target, os.O_NOFOLLOW, 0o600) if stays else new_file(target, like=source) as file,
        ):
            shutil.copyfileobj(original, file)

    def _replace_by_copying(source: str, target: str) -> None:
        earlier = f"{source}.earlier" if os.path.exists(target) else None
        is_damaged = False
        try:
            if earlier:
                _copy(target, earlier)
            is_damaged = True
            _copy(source, target)
            is_damaged = False
        except BaseException as error:
            if is_damaged:
                try:
                    _copy(earlier, target) if earlier else os.unlink(target)
                    is_damaged = False
                except OSError:
                    if earlier:
                        error.add_note(f"What {target!r} held before is now in {earlier!r}.")
            raise
        finally:
            if earlier and not is_damaged:
                with contextlib.suppress(OSError):
                    os.unlink(earlier)
        with contextlib.suppress(OSError):
            os.unlink(source)

    def replace(source: str, target: str) -> os.stat_result:
        """Renames, and makes sure that after a power cut the renames are found in this order.

        Where there is no renaming it copies, and puts the earlier file back if that fails.
        """
        status = os.stat(source)
        try:
            os.replace(source, target)
        except OSError as error:
            if error.errno not in _NO_RENAME:
                raise
            _replace_by_copying(source, target)
            status = os.stat(target)
        with _where_supported():
            descriptor = os.open(os.path.dirname(target), os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
        return status

    def _open_lock(path: str) -> BinaryIO | None:
        with contextlib.suppress(OSError):
            file = open(path, "ab")  # noqa: SIM115  # NFS locks only a file that is open for writing,
            with contextlib.suppress(OSError):
                os.fchmod(file.fileno(), 0o666)  # so every user may, should this process be killed
            return file
        with contextlib.suppress(OSError):
            return open(path, "rb")
        return None

    def _lock(file: BinaryIO, kind: int) -> bool:
        with contextlib.suppress(OSError):
            fcntl.flock(file, kind)
            return True
        return False

    @contextlib.contextmanager
    def locked(path: str) -> Iterator[bool]:
        """Waits for other threads and processes that lock this path. A file lies there meanwhile.

        Gives False where no lock is to be had.
        """
        while file := _open_lock(path):
            with file:
                is_locked = _lock(file, fcntl.LOCK_EX)
                if (is_locked or _lock(file, fcntl.LOCK_SH)) and not is_at(path, os.fstat(file.fileno())):
                    continue  # the last holder removed it
                try:
                    yield is_locked
                    return
                finally:
                    with contextlib.suppress(OSError):
                        os.unlink(path)
                    _lock(file, fcntl.LOCK_UN)  # a process forked meanwhile would keep the lock
        yield False
