"""C++ threads write each sample straight into its place in the batch."""

import time
from functools import partial
from typing import Any, Protocol

import torch

from fastload import _core
from fastload._engines.base.batch import Batch, Decoded
from fastload._engines.base.contract import Order, Request
from fastload._engines.base.edits import Stretch
from fastload._engines.base.prefetch import Poll, Prefetcher
from fastload._engines.base.samples import check_compiles, size_of
from fastload._engines.native.as_written import AsWritten, SamplesOf
from fastload._engines.native.assembly import Assembler
from fastload._engines.native.throttle import Throttle

# Small batches need more of them in flight to keep every thread busy.
_SAMPLES_PER_THREAD = 16


class Buffers(Protocol):
    """As `BufferRing`."""

    def take(self, size: int, *, pinned: bool = False) -> torch.Tensor: ...
    def usage(self) -> tuple[int, int]: ...


def open_stretch(ring: Buffers, samples_of: SamplesOf, request: Request, order: Order) -> Stretch:
    try:
        check_compiles(request)
    except Exception:  # Unsupported, or an edit has broken the dataset, which will then say so.
        return AsWritten(request, order, samples_of)
    return _NativeBatches(request, order, ring)


class _NativeBatches(Prefetcher):
    _last_ready: float | None = None

    def __init__(self, request: Request, order: Order, ring: Buffers) -> None:
        self._ring, self._assembler = ring, Assembler(request)
        self._pool = _core.Pool(request.threads)
        self._throttle = Throttle(request.threads) if request.adapts_threads else None
        request.meter.workers, request.meter.ring_usage = request.threads, ring.usage
        program, compiled = self._assembler.layout.program, request.pipeline.compiled
        super().__init__(request, order, {of: program(compiled[of].recipe) for of in compiled})

    def _wants_more(self, batches: int, samples: int) -> bool:
        return max(samples, batches) < _SAMPLES_PER_THREAD * self._request.threads

    def _submit(self, batch: Batch) -> Poll:
        batch.size = size = size_of(batch, self._request)
        length = len(batch) * self._assembler.layout.sample_bytes(size)
        batch.images = self._ring.take(length, pinned=self._request.pinned)
        position = batch.task.first_position
        job = self._pool.submit(batch.parts, batch.images.numpy(), size, batch.key, position)
        return partial(self._pool.wait, job)

    def _stop(self) -> None:
        self._pool.close()

    def _finish(self, batch: Batch, decoded: Decoded, seconds_waited: float) -> Any:
        now, meter = time.perf_counter(), self._request.meter
        if self._throttle is not None and self._last_ready is not None:
            away = now - seconds_waited - self._last_ready
            threads = self._throttle.note(sum(decoded.nanoseconds) / 1e9, away, seconds_waited)
            if threads != meter.workers:
                self._pool.set_active(threads)
                meter.workers = threads
        self._last_ready = now
        return self._assembler.finish(batch)
