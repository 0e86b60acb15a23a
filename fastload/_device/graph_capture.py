"""Keeps our CUDA calls from spoiling a graph that another thread is capturing.

In a capture's default mode, almost any query, wait or allocation on any thread spoils it, unless
that thread has opted out: see `relaxed`. Some calls spoil it in every mode, and CUDA cannot say
whether one is under way. So torch's `capture_begin` and `capture_end` are wrapped to tell us.
"""

import ctypes
import functools
import threading
import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch

from fastload._platform.libraries import CUDA_DRIVER

_RELAXED_MODE = 2
_NOTHING = nullcontext()

_changed = threading.Condition()
_capturing: weakref.WeakSet[torch.cuda.CUDAGraph] = weakref.WeakSet()
# The threads that are inside `between_captures`.
_excluding: set[int] = set()


def relaxed() -> AbstractContextManager[None]:
    """Let this thread query, wait and allocate during another thread's capture."""
    return _Relaxed() if torch.cuda.is_initialized() and torch.version.cuda else _NOTHING


class _Relaxed:
    def __enter__(self) -> None:
        self._mode = ctypes.c_int(_RELAXED_MODE)
        self.__exit__()

    def __exit__(self, *_: object) -> None:
        driver_library().cuThreadExchangeStreamCaptureMode(ctypes.byref(self._mode))


@functools.cache
def driver_library() -> ctypes.CDLL:
    return ctypes.CDLL(CUDA_DRIVER)


@contextmanager
def between_captures(seconds: float) -> Iterator[bool]:
    """Wait that long for captures to end, and say if they have. None begins during the block."""
    with _changed:
        is_clear = _changed.wait_for(lambda: not _capturing, seconds)
        _excluding.add(threading.get_ident())
    try:
        yield is_clear
    finally:
        with _changed:
            _excluding.discard(threading.get_ident())
            _changed.notify_all()


@functools.cache
def watch_captures() -> None:
    """Wrap torch's two methods, once. It must come before the captures that are to be seen."""
    kind: Any = torch.cuda.CUDAGraph
    begin, end = kind.capture_begin, kind.capture_end

    @functools.wraps(begin)
    def capture_begin(graph: torch.cuda.CUDAGraph, *arguments: Any, **options: Any) -> Any:
        try:
            with _changed:
                _capturing.add(graph)
                _changed.wait_for(lambda: not _excluding)
            return begin(graph, *arguments, **options)
        except BaseException:
            _note_end(graph)
            raise

    @functools.wraps(end)
    def capture_end(graph: torch.cuda.CUDAGraph, *arguments: Any, **options: Any) -> Any:
        try:
            return end(graph, *arguments, **options)
        finally:
            _note_end(graph)

    kind.capture_begin, kind.capture_end = capture_begin, capture_end


def _note_end(graph: torch.cuda.CUDAGraph) -> None:
    with _changed:
        _capturing.discard(graph)
        _changed.notify_all()
