"""Hands any engine's batches over on the device, and in the form, that the loader was given."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch

from fastload._device.nested import map_leaves
from fastload._device.placement import Placement

# Each batch that the host runs ahead of its GPU holds GPU memory, so we stop it at this many.
_STEPS_AHEAD = 2


class Pacer:
    """Holds the host back when it is too many batches ahead of its GPU."""

    def __init__(self) -> None:
        self._steps: deque[torch.cuda.Event] = deque()

    def step(self, consumer: torch.cuda.Stream) -> None:
        if len(self._steps) < _STEPS_AHEAD:
            event = torch.cuda.Event(blocking=True)
        else:
            event = self._steps.popleft()
            event.synchronize()
        event.record(consumer)
        self._steps.append(event)


class PlacingIterator(Iterator[Any]):
    """Converts each batch when it is asked for."""

    def __init__(self, batches: Iterator[Any], placement: Placement) -> None:
        self._batches = batches
        self._placement = placement

    def __len__(self) -> int:
        return len(self._batches)  # type: ignore[arg-type]

    def __next__(self) -> Any:
        return self._placement.apply(next(self._batches))


@dataclass
class _Staged:
    batch: Any = None
    ready: Any = None
    error: Exception | None = None


class GpuPlacingIterator(PlacingIterator):
    """Keeps one batch ahead on a side stream, so that its copy overlaps the current step."""

    def __init__(self, batches: Iterator[Any], placement: Placement) -> None:
        super().__init__(batches, placement)
        self._side = side_stream(placement.device)
        self._staged: deque[_Staged] = deque()
        self._pacer = Pacer()

    def __next__(self) -> Any:
        consumer = torch.cuda.current_stream(self._placement.device)
        self._pacer.step(consumer)
        while len(self._staged) < 2:
            self._staged.append(self._stage())
        staged = self._staged.popleft()
        if staged.error is not None:
            try:
                raise staged.error
            finally:
                del staged  # Or the traceback and this frame would keep each other alive.
        consumer.wait_event(staged.ready)
        return map_leaves(staged.batch, _holds_tensors, lambda item: _lend(item, consumer))

    def _stage(self) -> _Staged:
        try:
            with self._placement.guard():
                batch = next(self._batches)
                if _has_gpu_tensors(batch):  # The dataset made them, on the caller's stream.
                    self._side.wait_stream(torch.cuda.current_stream())
                    map_leaves(batch, _holds_tensors, lambda item: _lend(item, self._side))
                with torch.cuda.stream(self._side):
                    return _Staged(self._placement.apply(batch), self._side.record_event())
        except StopIteration:
            return _Staged(error=StopIteration())
        except Exception as error:
            return _Staged(error=error)


def placed(batches: Iterator[Any], placement: Placement) -> Iterator[Any]:
    """The same batches, placed. `placement` must be fixed."""
    if placement == Placement():
        return batches
    return (GpuPlacingIterator if placement.on_gpu else PlacingIterator)(batches, placement)


@cache
def side_stream(device: torch.device | None) -> torch.cuda.Stream:
    """One for good: torch caches memory by stream, so a new one each epoch would grow the cache."""
    return torch.cuda.Stream(device, priority=-1)


def _holds_tensors(item: Any) -> bool:
    return callable(getattr(type(item), "record_stream", None))


def _has_gpu_tensors(batch: Any) -> bool:
    tensors: list[torch.Tensor] = []

    def note(tensor: torch.Tensor) -> torch.Tensor:
        tensors.append(tensor)
        return tensor

    map_leaves(batch, torch.is_tensor, note)
    return any(tensor.is_cuda for tensor in tensors)


def _lend(item: Any, stream: torch.cuda.Stream) -> Any:
    """Keep the allocator from reusing this memory while `stream` still has work on it."""
    if not isinstance(item, torch.Tensor) or (item.is_cuda and item.layout == torch.strided):
        item.record_stream(stream)
    return item
