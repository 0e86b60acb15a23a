"""The native engine: C++ threads write each sample straight into its place in the batch."""

import contextlib
import time
from functools import partial
from typing import Any

from fastload import _core
from fastload._device.transfer import placed
from fastload._engines.base.batch import Batch, Decoded
from fastload._engines.base.contract import Batches, Order, Request
from fastload._engines.base.prefetch import Poll, Prefetcher
from fastload._engines.base.repair import with_sample
from fastload._engines.native.assembly import Assembler
from fastload._engines.native.collate import check_collate
from fastload._engines.native.throttle import Throttle
from fastload._errors import Unsupported
from fastload._memory.buffers import BufferRing

# Small batches need more of them in flight to keep every thread busy.
_SAMPLES_PER_THREAD = 16
# Beyond this, Pillow's threads queue for the GIL and processes do better.
_MAX_FOREIGN_SHARE = 0.2


class NativeEngine:
    def __init__(self) -> None:
        self._ring = BufferRing()

    def check(self, request: Request) -> None:
        pipeline = request.pipeline
        pipeline.check_complete(request.loader)
        check_collate(request)
        if not request.is_named and pipeline.foreign_share > _MAX_FOREIGN_SHARE:
            raise Unsupported(
                f"{pipeline.foreign_share:.0%} of the images are PNGs or others that only Pillow "
                "decodes"
            )

    def open(self, request: Request, order: Order | None) -> Batches:
        assert order is not None
        batches = _NativeBatches(request, order, self._ring)
        collates_inline = request.custom_collate is not None and request.loader.num_workers == 0
        return placed(batches, request.placement, may_look_ahead=not collates_inline)


class _NativeBatches(Prefetcher):
    _last_ready: float | None = None

    def __init__(self, request: Request, order: Order, ring: BufferRing) -> None:
        self._ring, self._assembler = ring, Assembler(request)
        self._pool = _core.Pool(request.threads)
        self._throttle = Throttle(request.threads) if request.adapts_threads else None
        request.meter.workers, request.meter.ring_usage = request.threads, ring.usage
        program, compiled = self._assembler.layout.program, request.pipeline.compiled
        super().__init__(request, order, {of: program(compiled[of].recipe) for of in compiled})

    def _wants_more(self, batches: int, samples: int) -> bool:
        return max(samples, batches) < _SAMPLES_PER_THREAD * self._request.threads

    def _submit(self, batch: Batch) -> Poll:
        batch.size = size = self._size_of(batch)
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

    def _size_of(self, batch: Batch) -> tuple[int, int]:
        """The size of the batch's first good sample, which the others must share."""
        fixed_size = self._request.pipeline.compiled[batch.shares[0].source].recipe.size
        if fixed_size is not None:
            return fixed_size
        for place in range(len(batch) if self._request.skips_errors else 0):
            with contextlib.suppress(Exception):
                return _measure(batch, place)
        return _measure(batch, 0)


def _measure(batch: Batch, place: int) -> tuple[int, int]:
    source, index = batch.sample_at(place)
    measure, position = batch.programs[source].measure, batch.task.first_position + place
    return with_sample(
        source, source.stand_in(index), lambda sample: measure(sample, batch.key, position)
    )
