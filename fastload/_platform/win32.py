"""The functions of Windows's kernel32 that we call, with their types. Elsewhere it is unused."""

import ctypes
import os
import sys
from ctypes import c_int, c_size_t, c_uint32, c_void_p, c_wchar_p
from functools import cache
from typing import Any

if sys.platform == "win32":
    import msvcrt

THIS_PROCESS = INVALID_HANDLE = c_void_p(-1).value

_BOOL, _DWORD, _HANDLE, _POINTER = c_int, c_uint32, c_void_p, c_void_p
# The result, then the parameters.
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "CloseHandle": (_BOOL, _HANDLE),
    "CreateFileW": (_HANDLE, c_wchar_p, _DWORD, _DWORD, _POINTER, _DWORD, _DWORD, _HANDLE),
    "CreateFileMappingW": (_HANDLE, _HANDLE, _POINTER, _DWORD, _DWORD, _DWORD, c_wchar_p),
    "DeviceIoControl": (_BOOL, _HANDLE, _DWORD, *(_POINTER, _DWORD) * 2, _POINTER, _POINTER),
    "GetProcessAffinityMask": (_BOOL, _HANDLE, _POINTER, _POINTER),
    "LockFileEx": (_BOOL, _HANDLE, _DWORD, _DWORD, _DWORD, _DWORD, _POINTER),
    "MapViewOfFile": (_POINTER, _HANDLE, _DWORD, _DWORD, _DWORD, c_size_t),
    "OpenFileMappingW": (_HANDLE, _DWORD, _BOOL, c_wchar_p),
    "ReadFile": (_BOOL, _HANDLE, _POINTER, _DWORD, _POINTER, _POINTER),
    "SetFileInformationByHandle": (_BOOL, _HANDLE, c_int, _POINTER, _DWORD),
    "UnlockFileEx": (_BOOL, _HANDLE, _DWORD, _DWORD, _DWORD, _POINTER),
    "UnmapViewOfFile": (_BOOL, _POINTER),
    "VirtualAlloc": (_POINTER, _POINTER, c_size_t, _DWORD, _DWORD),
    "WriteFile": (_BOOL, _HANDLE, _POINTER, _DWORD, _POINTER, _POINTER),
}


class Overlapped(ctypes.Structure):
    """OVERLAPPED, which we use only to give a position in a file."""

    _fields_ = (
        ("status", c_size_t),
        ("count", c_size_t),
        ("offset", ctypes.c_uint64),
        ("event", _HANDLE),
    )


if sys.platform == "win32":
    handle_of = msvcrt.get_osfhandle

    @cache
    def kernel32() -> Any:
        library = ctypes.WinDLL("kernel32", use_last_error=True)
        for name, (result, *parameters) in _SIGNATURES.items():
            function = getattr(library, name)
            function.restype, function.argtypes = result, parameters
        return library

    def last_error(filename: str | None = None) -> OSError:
        """The error of this thread's latest call, as the OSError that Python would raise."""
        code = ctypes.get_last_error()
        return OSError(None, ctypes.FormatError(code).rstrip(". "), filename, code)

    def descriptor_of(handle: int, flags: int) -> int:
        """A file descriptor that owns the handle."""
        try:
            return msvcrt.open_osfhandle(handle, flags | os.O_NOINHERIT)
        except OSError:
            kernel32().CloseHandle(handle)
            raise

else:  # For the type checker, which reads code for Windows on any system.
    handle_of: Any
    kernel32: Any
    last_error: Any
    descriptor_of: Any


def error_code(error: BaseException) -> int | None:
    """Windows's own number for an error, which says more than its `errno`."""
    return getattr(error, "winerror", None)
