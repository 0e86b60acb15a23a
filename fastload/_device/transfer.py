"""Hands an engine's batches over on the device, and in the form, that the loader was given."""

from collections import deque
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Any, TypeVar

import torch
from torchvision.tv_tensors import BoundingBoxes, Image, Mask, Video

from fastload._device.modes import default_modes
from fastload._device.nested import map_leaves
from fastload._device.placement import Levels, Placement
from fastload._errors import StillDue, TimedOut, detached

# Each batch that the host runs ahead of its GPU holds GPU memory, so we stop it at this many.
_STEPS_AHEAD = 2

Batches = TypeVar("Batches")


def placed(
    batches: Batches, placement: Placement, *, may_look_ahead: bool = True
) -> "Batches | _Transfer":
    """The same batches, placed. `placement` must be fixed.

    Without `may_look_ahead` no batch is made before it is asked for. The user's code then sees the
    generators and torch's modes as they stand at its own `next()`.
    """
    if placement == Placement():
        return batches
    if placement.on_gpu:
        return _GpuTransfer(batches, placement, may_look_ahead)
    return _Transfer(batches, placement)


@cache
def side_stream(device: torch.device | None) -> torch.cuda.Stream:
    """One for good: torch caches memory by stream, so a new one each epoch would grow the cache."""
    return torch.cuda.Stream(device, priority=-1)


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


class _Transfer(Iterator[Any]):
    """Converts each batch when it is asked for."""

    def __init__(self, batches: Any, placement: Placement) -> None:
        self._batches = batches
        self._placement = placement
        self.close = batches.close

    def __len__(self) -> int:
        return len(self._batches)

    def __next__(self) -> Any:
        return self._placement.apply(next(self._batches))


@dataclass
class _Staged:
    batch: Any = None
    error: Exception | None = None
    # What was allocated on the side stream, and the event at which it is filled.
    tensors: list[torch.Tensor] = field(default_factory=list)
    ready: Any = None
    has_more_to_place: bool = False


class _GpuTransfer(_Transfer):
    """Copies on a side stream, a batch ahead, so that the copy overlaps the current step.

    Torch reuses a side stream's memory as soon as it is freed, unless `record_stream` has named the
    stream that still reads it. That needs every tensor in hand. So whatever may hide some, such as
    a sparse tensor or an object with a `to` method, is moved on the consumer's own stream.
    """

    def __init__(self, batches: Any, placement: Placement, looks_ahead: bool) -> None:
        super().__init__(batches, placement)
        self._looks_ahead = looks_ahead
        self._side = side_stream(placement.device)
        self._staged: deque[_Staged] = deque()
        self._pacer = Pacer()

    def __next__(self) -> Any:
        placement = self._placement
        consumer = torch.cuda.current_stream(placement.device)
        self._pacer.step(consumer)
        with placement.guard(), default_modes() if self._looks_ahead else nullcontext():
            if not self._staged:
                self._stage()
            if self._looks_ahead and len(self._staged) == 1 and self._staged[0].error is None:
                with suppress(TimedOut):  # The batch in hand is not the late one.
                    self._stage()
        staged = self._staged.popleft()
        if staged.error is not None:
            try:
                raise staged.error
            finally:
                del staged  # Or the traceback and this frame would keep each other alive.
        consumer.wait_event(staged.ready)
        for tensor in staged.tensors:
            tensor.record_stream(consumer)
        if not staged.has_more_to_place:
            return staged.batch
        with placement.guard():
            return map_leaves(staged.batch, placement.can_place, self._place_rest)

    def _stage(self) -> None:
        try:
            self._staged.append(self._start_copy(next(self._batches)))
        except StillDue:
            raise
        except Exception as error:
            self._staged.append(_Staged(error=detached(error)))

    def _start_copy(self, batch: Any) -> _Staged:
        staged, producer = _Staged(), torch.cuda.current_stream()

        def copy(item: Any) -> Any:
            if not _is_plain(item):
                staged.has_more_to_place = True
                return item
            if isinstance(item, torch.Tensor) and item.is_cuda:  # The dataset made it there.
                self._side.wait_stream(producer)
                item.record_stream(self._side)
            staged.tensors.append(self._placement.place(item))
            return staged.tensors[-1]

        with torch.cuda.stream(self._side):
            staged.batch = map_leaves(batch, self._placement.can_place, copy)
        staged.ready = self._side.record_event()
        return staged

    def _place_rest(self, item: Any) -> Any:
        return item if _is_plain(item) else self._placement.place(item)


def _is_plain(item: Any) -> bool:
    """Whether moving it allocates one block of memory, which the result stands for."""
    kind = type(item)
    if kind is torch.Tensor or kind in (Image, Mask, Video, BoundingBoxes):
        return item.layout == torch.strided and not (item.is_nested or item.is_quantized)
    return kind is Levels
