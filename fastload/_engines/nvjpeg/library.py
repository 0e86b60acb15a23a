"""The few calls that we make into libnvjpeg, which is loaded at run time."""

import contextlib
import ctypes
from enum import IntEnum
from functools import cache
from importlib import metadata
from typing import Any

import numpy as np
from cuda.pathfinder import load_nvidia_dynamic_lib
from numpy.typing import NDArray

from fastload._engines.staging import DecodeError

# nvjpegImage_t
IMAGE = np.dtype([("channel", np.uint64, 4), ("pitch", np.uint64, 4)])

_OUTPUT_RGB_INTERLEAVED = 5
# Not UPSAMPLING_WITH_INTERPOLATION: it slows an H100 fourfold, so finish.cu does that job.
_FLAGS = 0
_STATUSES = (
    "success",
    "not initialised",
    "invalid parameter",
    "bad JPEG",
    "JPEG not supported",
    "allocator failure",
    "execution failed",
    "architecture mismatch",
    "internal error",
    "implementation not supported",
    "incomplete bitstream",
)


class Backend(IntEnum):
    CUDA = 2
    HARDWARE = 3


class Handle:
    """A library handle on the current GPU. Threads may share it."""

    def __init__(self, backend: Backend) -> None:
        self.pointer = ctypes.c_void_p()
        _call("CreateEx", backend, None, None, _FLAGS, ctypes.byref(self.pointer))


class BatchState:
    """The buffers of one batched decode at a time."""

    def __init__(self, handle: Handle) -> None:
        self._handle = handle.pointer
        self._state = ctypes.c_void_p()
        self._count = 0
        _call("JpegStateCreate", self._handle, ctypes.byref(self._state))

    def decode(
        self,
        addresses: NDArray[np.uint64],
        lengths: NDArray[np.uint64],
        images: NDArray[np.void],
        stream: int,
    ) -> None:
        """Queue the decode on `stream`. The arrays must be contiguous."""
        if self._count != len(images):
            count = len(images)
            _call(
                "DecodeBatchedInitialize",
                self._handle,
                self._state,
                count,
                1,
                _OUTPUT_RGB_INTERLEAVED,
            )
            self._count = count
        pointers = (ctypes.c_void_p(array.ctypes.data) for array in (addresses, lengths, images))
        _call("DecodeBatched", self._handle, self._state, *pointers, ctypes.c_void_p(stream))

    def renew(self) -> None:
        """Start afresh, as one must after a failed decode."""
        _call("JpegStateDestroy", self._state)
        self._count = 0
        _call("JpegStateCreate", self._handle, ctypes.byref(self._state))


@cache
def load() -> ctypes.CDLL:
    """NVIDIA's wheel if it is installed, else any other copy. Calls through it release the GIL."""
    with contextlib.suppress(metadata.PackageNotFoundError):
        for file in metadata.files("nvidia-nvjpeg") or ():
            if file.name.startswith("libnvjpeg.so"):
                return ctypes.CDLL(str(file.locate()))
    return ctypes.CDLL(load_nvidia_dynamic_lib("nvjpeg").abs_path)


def _call(name: str, *arguments: Any) -> None:
    status = getattr(load(), f"nvjpeg{name}")(*arguments)
    if status != 0:
        meaning = _STATUSES[status] if 0 <= status < len(_STATUSES) else f"status {status}"
        raise DecodeError(f"nvjpeg{name}: {meaning}")
