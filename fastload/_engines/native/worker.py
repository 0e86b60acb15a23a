"""The native engine inside one worker process, after `worker_init_fn` has run there."""

import pickle
from functools import cache, partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch

from fastload._device.placement import Placement
from fastload._engines.base.contract import Order, Request
from fastload._engines.base.edits import Following
from fastload._engines.base.mixing import fuse_mixing
from fastload._engines.base.pipeline import Pipeline
from fastload._engines.base.workers.job import Outlet
from fastload._engines.base.workers.messages import Parcel
from fastload._engines.native.as_written import SamplesOf
from fastload._engines.native.threads import open_stretch
from fastload._epoch.tasks import Task, TaskQueue
from fastload._memory.buffers import BufferRing
from fastload._stats.meter import Meter
from fastload._stats.profiler import Profiler

USES_CUDA = "the loader's functions use CUDA"


class Declined(NamedTuple):
    """Sent in place of a batch that only the training process can make."""

    reason: str


class Terms(NamedTuple):
    """The part of a request that a worker needs. A `memory_format` cannot be pickled."""

    dtype: torch.dtype | None
    channels_last: bool
    skips_errors: bool
    has_custom_collate: bool
    profiler: Profiler

    @classmethod
    def of(cls, request: Request) -> "Terms":
        placement, is_custom = request.placement, request.custom_collate is not None
        form = placement.dtype, placement.channels_last
        return cls(*form, request.skips_errors, is_custom, request.meter.profiler)


class NativeFetcher:
    """One thread fills each batch, since `num_workers` processes share the work."""

    def __init__(self, terms: Terms, samples_of: SamplesOf, fetcher: Any, outlet: Outlet) -> None:
        self._outlet, self._skipped = outlet, list[str]()
        self._request = _request_of(terms, fetcher, self._skipped)
        self._request.meter.profiler = terms.profiler
        self._tasks = TaskQueue(iter(()), 0)
        self._batches: Following | None = None
        if terms.has_custom_collate:
            fuse_mixing(outlet.writer.sample_memory.allocate)
        # The user's code might keep what it is given, and a slot will be written again.
        buffers = _private_buffers() if terms.has_custom_collate else _Slots(outlet)
        self._open_stretch = partial(open_stretch, buffers, samples_of)

    def fetch(self, keyed_task: tuple[int, Task]) -> Parcel:
        (key, task), writer, meter = keyed_task, self._outlet.writer, self._request.meter
        if self._batches is None:
            order = Order(None, key, self._tasks, None)  # type: ignore[arg-type]
            self._batches = Following(
                self._request, order, self._open_stretch, has_custom_sampler=False
            )
        self._tasks.give_back([task])
        self._skipped.clear()
        try:
            parcel = self._pack(next(self._batches))
            return parcel._replace(totals=meter.take(), skipped=self._skipped.copy())
        finally:
            writer.begin()

    def _pack(self, batch: Any) -> Parcel:
        writer = self._outlet.writer
        try:
            uses_cuda = torch.cuda.is_initialized()
            parcel: Parcel = writer.finish(Declined(USES_CUDA) if uses_cuda else batch)
        except (pickle.PicklingError, TypeError, AttributeError, RuntimeError) as error:
            writer.begin()
            parcel = writer.finish(Declined(f"its batches cannot be pickled ({error})"))
        return parcel


def _request_of(terms: Terms, fetcher: Any, skipped: list[str]) -> Request:
    loader: Any = SimpleNamespace(
        dataset=fetcher.dataset, batch_sampler=(), num_workers=0, prefetch_factor=None
    )
    loader.pin_memory = False
    return Request(
        loader,
        cache(partial(Pipeline.of, fetcher.dataset)),
        Placement(None, terms.dtype, torch.channels_last if terms.channels_last else None),
        Meter(),
        is_named=True,
        skips_errors=terms.skips_errors,
        timeout=0,
        custom_collate=fetcher.collate_fn if terms.has_custom_collate else None,
        threads=1,
        adapts_threads=False,
        skipped=skipped,
    )


@cache
def _private_buffers() -> BufferRing:
    return BufferRing()


class _Slots:
    """Lends the batch's slot in the place of a `BufferRing`'s buffer."""

    def __init__(self, outlet: Outlet) -> None:
        self._writer = outlet.writer

    def take(self, size: int, *, pinned: bool = False) -> torch.Tensor:
        room = self._writer.room(size)
        return _private_buffers().take(size) if room is None else torch.from_numpy(room)

    def usage(self) -> tuple[int, int]:
        return 0, 0
