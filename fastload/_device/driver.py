"""Page-locks our own memory, and tells when the GPUs have finished with it.

This calls the driver, since torch offers no event that covers every stream, and since a failure
in the runtime's API would surface again at the user's next kernel.
"""

import ctypes
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import byref, c_int, c_size_t, c_uint, c_void_p

import torch

from fastload._device.graph_capture import between_captures, driver_library

_NOT_READY = 600
_FOR_EVERY_GPU = 1
_WITHOUT_TIMING = 2

# An event for each GPU in use, with that GPU's number.
Fence = list[tuple[int, c_void_p]]


class DriverError(RuntimeError):
    pass


class Driver:
    def __init__(self) -> None:
        self._library = driver_library()
        self._contexts: dict[int, c_void_p] = {}
        self._idle_events: defaultdict[int, list[c_void_p]] = defaultdict(list)

    @classmethod
    def load(cls) -> "Driver | None":
        """None without an NVIDIA driver that can fence a whole context (12.5 and later)."""
        if torch.version.cuda is None or not torch.cuda.is_available():
            return None
        try:
            driver = cls()
            driver._context(torch.cuda.current_device())
            driver._library.cuCtxRecordEvent  # noqa: B018 (older drivers lack it)
            driver.fence()
        except (OSError, AttributeError, DriverError):
            return None
        return driver

    def lock(self, address: int, size: int) -> None:
        with self._on(torch.cuda.current_device()):
            self._call("cuMemHostRegister_v2", c_void_p(address), c_size_t(size), _FOR_EVERY_GPU)

    def unlock(self, address: int) -> None:
        with self._on(torch.cuda.current_device()):
            self._call("cuMemHostUnregister", c_void_p(address))

    def fence(self) -> Fence | None:
        """Mark all the work queued so far, on every stream of every GPU in use.

        None while any thread captures a graph, which this would spoil.
        """
        with between_captures(0) as is_clear:
            if not is_clear or torch.cuda.is_current_stream_capturing():
                return None
            gpus = filter(self._is_in_use, range(torch.cuda.device_count()))
            fence = [(gpu, self._event(gpu)) for gpu in gpus]
            for gpu, event in fence:
                self._call("cuCtxRecordEvent", self._context(gpu), event)
            return fence

    def has_passed(self, fence: Fence) -> bool:
        while fence:
            gpu, event = fence[-1]
            if self._call("cuEventQuery", event) == _NOT_READY:
                return False
            self._idle_events[gpu].append(fence.pop()[1])
        return True

    def _event(self, gpu: int) -> c_void_p:
        if self._idle_events[gpu]:
            return self._idle_events[gpu].pop()
        event = c_void_p()
        with self._on(gpu):
            self._call("cuEventCreate", byref(event), _WITHOUT_TIMING)
        return event

    def _is_in_use(self, gpu: int) -> bool:
        active = c_int(gpu in self._contexts)
        if not active:
            self._call("cuDevicePrimaryCtxGetState", gpu, byref(c_uint()), byref(active))
        return bool(active)

    def _context(self, gpu: int) -> c_void_p:
        if gpu not in self._contexts:
            context = c_void_p()
            self._call("cuDevicePrimaryCtxRetain", byref(context), gpu)
            self._contexts[gpu] = context
        return self._contexts[gpu]

    @contextmanager
    def _on(self, gpu: int) -> Iterator[None]:
        self._call("cuCtxPushCurrent_v2", self._context(gpu))
        try:
            yield
        finally:
            self._call("cuCtxPopCurrent_v2", byref(c_void_p()))

    def _call(self, name: str, *arguments: object) -> int:
        status: int = getattr(self._library, name)(*arguments)
        if status not in (0, _NOT_READY):
            text = ctypes.c_char_p()
            self._library.cuGetErrorString(status, byref(text))
            raise DriverError(f"CUDA error in {name}: {(text.value or b'unknown').decode()}")
        return status
