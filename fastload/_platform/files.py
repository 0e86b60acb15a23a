"""Opening, reading, locking and renaming files, with the same meaning on every system.

On Windows a file that `open` or `os.open` has open can be neither deleted nor renamed, and
`os.open` reads text. Files opened here are binary, may be deleted while open, and may have long
paths.
"""

import ctypes
import errno
import os
import shutil
import stat
import struct
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from io import BufferedReader
from pathlib import Path
from typing import IO, BinaryIO, cast

from fastload._platform import win32
from fastload._platform.paths import AnyPath, long_form

if sys.platform != "win32":
    import fcntl

# How long a rename waits on Windows for a reader, or a virus scanner, to close a file.
_RENAME_SECONDS = 5.0
_POLL_SECONDS = 0.005
_MOST_BYTES_A_CALL = 1 << 30

# Windows's error codes.
_ACCESS_DENIED, _SHARING_VIOLATION, _LOCK_VIOLATION, _END_OF_FILE = 5, 32, 33, 38
# Those that Python gives the errno of a missing or invalid file, though the machine is at fault.
_ERRNOS = {
    **dict.fromkeys((_SHARING_VIOLATION, _LOCK_VIOLATION), errno.EAGAIN),
    **dict.fromkeys((14, 1450, 1453, 1455), errno.ENOMEM),  # Memory, resources or the page file.
    **dict.fromkeys((51, 53, 55, 59, 64, 121, 1231, 1232), errno.ENOTCONN),  # A network share.
}
# Windows's locks also bar reads and writes, so ours cover one byte, far past any data.
_LOCKED_BYTE = 1 << 62


def open_descriptor(path: AnyPath, flags: int = os.O_RDONLY) -> int:
    """As `os.open`, but it never waits for the other end of a pipe."""
    if sys.platform != "win32":
        return os.open(path, flags | os.O_NONBLOCK, 0o666)
    read, write = 0x80000000, 0x40000000
    access = read | write if flags & os.O_RDWR else write if flags & os.O_WRONLY else read
    if not flags & os.O_CREAT:
        creation = 5 if flags & os.O_TRUNC else 3  # TRUNCATE_EXISTING, OPEN_EXISTING
    else:  # CREATE_NEW, CREATE_ALWAYS, OPEN_ALWAYS
        creation = 1 if flags & os.O_EXCL else 2 if flags & os.O_TRUNC else 4
    handle = _open_handle(os.fsdecode(path), access, creation)
    return int(win32.descriptor_of(handle, flags & os.O_APPEND))


def open_file(path: AnyPath, mode: str = "rb") -> BinaryIO:
    """As `open`, in a binary mode."""
    return cast(BinaryIO, open(path, mode, opener=open_descriptor))


def open_regular(path: AnyPath) -> BufferedReader:
    """Open a file for reading, and refuse a pipe or device, where a read might never end."""
    file = open(path, "rb", opener=open_descriptor)  # noqa: SIM115
    if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
        file.close()
        raise OSError(f"{os.fsdecode(path)} is not a regular file")
    return file


def temporary_file(near: Path) -> IO[bytes]:
    """A file that goes when it is closed or the process dies, on the disk of an absolute path.

    It never shows in that path's folder. On Windows it must have a name, so it lies beside it.
    """
    places = near.parents if sys.platform == "win32" and near.parents else (near, *near.parents)
    return tempfile.TemporaryFile(dir=next(filter(Path.is_dir, places)), prefix=".fastload-")


def read_at(fd: int, length: int, offset: int) -> bytes:
    """As `os.pread`: safe on many threads, and short at the file's end.

    On Windows it moves the file's position, so do not mix it with `read` or `write` on one file.
    """
    if sys.platform != "win32":
        return os.pread(fd, length, offset)
    buffer, count = ctypes.create_string_buffer(length), ctypes.c_uint32()
    at, handle = win32.Overlapped(offset=offset), win32.handle_of(fd)
    if not win32.kernel32().ReadFile(handle, buffer, length, ctypes.byref(count), ctypes.byref(at)):
        error = win32.last_error()
        if win32.error_code(error) != _END_OF_FILE:
            raise error
    return ctypes.string_at(buffer, count.value)


def write_at(fd: int, data: bytes | memoryview, offset: int) -> None:
    """Write all of `data` at `offset`. What `read_at` says of threads and the position holds."""
    left = memoryview(data).cast("B")
    while left:
        count = _write_some(fd, left[:_MOST_BYTES_A_CALL], offset)
        left, offset = left[count:], offset + count


def make_sparse(fd: int) -> None:
    """Let the unwritten parts of a file take no disk. Only Windows needs to be asked."""
    if sys.platform == "win32":
        set_sparse, unused = 0x900C4, ctypes.byref(ctypes.c_uint32())
        handle = win32.handle_of(fd)
        win32.kernel32().DeviceIoControl(handle, set_sparse, None, 0, None, 0, unused, None)


def lock(fd: int, *, shared: bool = False, wait: bool = False) -> None:
    """Lock an open file until `unlock`, until it is closed, or until the process dies.

    Without `wait` it raises BlockingIOError if the lock is taken. Any other OSError means that the
    file system has no locks. Each opening of a file counts as another owner, even in one process.
    Unlock before locking again in another mode. The lock bars other locks, not reads or writes.
    """
    if sys.platform != "win32":
        return fcntl.flock(
            fd, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB * (not wait)
        )
    # It polls, since Ctrl-C cannot end Windows's own wait.
    flags, at = 1 if shared else 3, win32.Overlapped(offset=_LOCKED_BYTE)  # 1: fail at once.
    while not win32.kernel32().LockFileEx(win32.handle_of(fd), flags, 0, 1, 0, ctypes.byref(at)):
        if win32.error_code(error := win32.last_error()) != _LOCK_VIOLATION:
            raise error
        if not wait:
            raise BlockingIOError(errno.EAGAIN, "The file is locked")
        time.sleep(_POLL_SECONDS)


def unlock(fd: int) -> None:
    """Give up the lock of a file that stays open."""
    if sys.platform != "win32":
        return fcntl.flock(fd, fcntl.LOCK_UN)
    at = win32.Overlapped(offset=_LOCKED_BYTE)
    win32.kernel32().UnlockFileEx(win32.handle_of(fd), 0, 1, 0, ctypes.byref(at))


def replace(draft: Path, path: Path) -> None:
    """Rename a closed file over another in one step. Readers of the old one go on reading it.

    Where Windows cannot do that (FAT, network shares), it waits a few seconds for them to close it.
    """

    def attempt() -> None:
        try:
            draft.replace(path)
        except PermissionError:
            if sys.platform != "win32" or not _replace_open_file(draft, path):
                raise

    _retry_while_in_use(attempt)


def rename_folder(folder: Path, path: Path) -> None:
    """Give a folder a new name. Windows refuses while any file in it is open."""
    try:
        _retry_while_in_use(lambda: folder.rename(path))
    except PermissionError as error:
        if not _is_in_use(error):
            raise
        raise PermissionError(
            f"Windows cannot move {folder} while a program has a file in it open. Close that "
            "program, and run the same command again."
        ) from error


def close_before_moving_folder(file: IO[bytes]) -> None:
    """Close a file if the system cannot otherwise rename or remove its folder."""
    if sys.platform == "win32":
        file.close()


def link_or_copy(file: Path, link: Path) -> None:
    """A symbolic link, or a copy on Windows, which lets only privileged users make links."""
    if sys.platform == "win32":
        shutil.copyfile(long_form(file), long_form(link))
    else:
        link.symlink_to(file)


def sync_file(path: Path) -> None:
    """Make a closed file's contents survive a power cut."""
    with open_file(path, "r+b" if sys.platform == "win32" else "rb") as file:
        os.fsync(file.fileno())


def sync_directory(directory: Path) -> None:
    """Make a directory's entries survive a power cut. On Windows, NTFS's journal sees to that."""
    if sys.platform == "win32":
        return
    fd = os.open(directory, os.O_RDONLY)
    try:
        with suppress(OSError):  # Some network file systems cannot, and need not.
            os.fsync(fd)
    finally:
        os.close(fd)


def trim_mapped_file(path: Path, size: int) -> None:
    """Cut a file back to the `size` in use: Windows extends one to the size of its mapping."""
    if sys.platform == "win32":
        os.truncate(path, size)


def identity_of(path: str) -> object:
    """A value that is the same for every path to a file or folder."""
    status = Path(long_form(path)).stat()
    # Some of Windows's network file systems give every file the number 0.
    return (status.st_dev, status.st_ino) if status.st_ino else os.path.realpath(path)


def error_number(error: BaseException) -> int | None:
    """An error's `errno`, as Linux would give it."""
    return _ERRNOS.get(win32.error_code(error) or 0, getattr(error, "errno", None))


def is_bad_name(error: OSError, path: Path) -> bool:
    """Whether a file could not be created because its name is taken, too long or not allowed."""
    if error.errno in (errno.ENOENT, errno.EACCES) and sys.platform == "win32":
        return error.errno == errno.ENOENT or path.is_dir()  # A file for a folder, or the reverse.
    names = "EEXIST", "EISDIR", "ENOTDIR", "ENAMETOOLONG", "EINVAL", "EILSEQ"
    return error_number(error) in (getattr(errno, name) for name in names)


def _write_some(fd: int, data: memoryview, offset: int) -> int:
    if sys.platform != "win32":
        return os.pwrite(fd, data, offset)
    count, at, handle = ctypes.c_uint32(), win32.Overlapped(offset=offset), win32.handle_of(fd)
    if not win32.kernel32().WriteFile(
        handle, bytes(data), len(data), ctypes.byref(count), ctypes.byref(at)
    ):
        raise win32.last_error()
    return count.value


def _open_handle(path: str, access: int, creation: int) -> int:
    if "\0" in path:
        raise ValueError("embedded null character")
    share_all, normal = 7, 0x80
    handle: int = win32.kernel32().CreateFileW(
        long_form(path), access, share_all, None, creation, normal, None
    )
    if handle == win32.INVALID_HANDLE:
        raise win32.last_error(path)
    return handle


def _replace_open_file(draft: Path, path: Path) -> bool:
    """A rename with POSIX's rules, which NTFS has had since Windows 10."""
    name = os.fspath(long_form(path.absolute())).encode("utf-16-le", "surrogatepass")
    replace_as_posix, file_rename_info_ex, delete, open_existing = 3, 22, 0x10000, 3
    request = struct.pack("IPI", replace_as_posix, 0, len(name)) + name + bytes(4)
    handle, system = _open_handle(os.fspath(draft), delete, open_existing), win32.kernel32()
    try:
        return bool(
            system.SetFileInformationByHandle(handle, file_rename_info_ex, request, len(request))
        )
    finally:
        system.CloseHandle(handle)


def _is_in_use(error: OSError) -> bool:
    return win32.error_code(error) in (_ACCESS_DENIED, _SHARING_VIOLATION)


def _retry_while_in_use(attempt: Callable[[], object]) -> None:
    deadline = time.monotonic() + _RENAME_SECONDS
    while True:
        try:
            attempt()
            return
        except PermissionError as error:
            if not _is_in_use(error) or time.monotonic() > deadline:
                raise
        time.sleep(_POLL_SECONDS)
