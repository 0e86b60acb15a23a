"""How long the GPU had nothing to do while the host waited for data.

An event goes on the training stream before and after each wait. While steps are still queued the
two complete together, so the time between them is the time for which the GPU ran dry.
"""

import threading
from collections import deque

import torch

from fastload._torch_private import has_cuda_context

# Finished pairs are read this many at a time. A host that is far ahead leaves more waiting.
_PAIRS_BEFORE_READING = 8


class GpuIdle:
    def __init__(self) -> None:
        self._device: int | None = None
        self._stream: torch.cuda.Stream | None = None
        self._pairs: deque[tuple[torch.cuda.Event, torch.cuda.Event]] = deque()
        self._spare: list[torch.cuda.Event] = []

    def watch(self, device: torch.device | None) -> None:
        """Watch the loader's `device` if that is a GPU, and else the one that the process uses."""
        self._device = device.index if device is not None and device.type == "cuda" else None

    def is_dry(self) -> bool:
        """True also when there is no GPU to watch."""
        stream = self._training_stream()
        return stream is None or bool(stream.query())

    def mark(self) -> torch.cuda.Event | None:
        """Note the start of a wait, if there is a GPU to watch."""
        if not torch.cuda.is_initialized() or (stream := self._training_stream()) is None:
            return None
        if self._stream is not None and self._stream.device_index != stream.device_index:
            self._spare.clear()  # An event belongs to the GPU that first recorded it.
            self._pairs.clear()
        self._stream = stream
        return self._record()

    def since(self, mark: torch.cuda.Event) -> float:
        """Note the end of a wait. Returns the idle seconds of earlier ones, once they are known."""
        self._pairs.append((mark, self._record()))
        return self._read() if len(self._pairs) >= _PAIRS_BEFORE_READING else 0.0

    def collect(self) -> float:
        """The idle seconds known by now and not yet returned. It never waits for the GPU."""
        return self._read() if self._pairs and _may_use_events() else 0.0

    def forget(self) -> None:
        self._pairs.clear()

    def _training_stream(self) -> torch.cuda.Stream | None:
        if not _may_use_events():
            return None
        if self._device is None:
            candidates = (torch.cuda.current_device(), *range(torch.cuda.device_count()))
            self._device = next(filter(has_cuda_context, candidates), None)
        if self._device is None or not has_cuda_context(self._device):
            return None
        return torch.cuda.current_stream(self._device)

    def _record(self) -> torch.cuda.Event:
        event = self._spare.pop() if self._spare else torch.cuda.Event(enable_timing=True)
        event.record(self._stream)
        return event

    def _read(self) -> float:
        milliseconds = 0.0
        while self._pairs and self._pairs[0][1].query():
            before, after = self._pairs.popleft()
            milliseconds += before.elapsed_time(after)
            self._spare += (before, after)
        return milliseconds / 1000


def _may_use_events() -> bool:
    # A query would break a graph capture, and from another thread a capture cannot be seen.
    return (
        torch.cuda.is_initialized()
        and threading.current_thread() is threading.main_thread()
        and not torch.cuda.is_current_stream_capturing()
    )
