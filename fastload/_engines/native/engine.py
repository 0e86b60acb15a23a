"""The native engine: C++ threads write each sample straight into its place in the batch."""

import contextlib
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from fastload import _core
from fastload._device.transfer import placed
from fastload._engines.base.batch import Batch
from fastload._engines.base.contract import Batches, Order, Request
from fastload._engines.base.prefetch import Decoded, Job, Prefetcher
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
        request.meter.ring_usage = self._ring.usage
        batches = Prefetcher(request, order, _Producer(request, self._ring))
        collates_inline = request.custom_collate is not None and request.loader.num_workers == 0
        return placed(batches, request.placement, may_look_ahead=not collates_inline)


class _Producer:
    def __init__(self, request: Request, ring: BufferRing) -> None:
        self._request, self._ring = request, ring
        self._assembler = Assembler(request)
        self.programs = {
            source: self._assembler.layout.program(compiled.recipe)
            for source, compiled in request.pipeline.compiled.items()
        }
        request.meter.workers = request.threads
        self._pool = _core.Pool(request.threads)
        self._throttle = Throttle(request.threads) if request.adapts_threads else None
        self._last_ready: float | None = None

    def wants_more(self, batches: int, samples: int) -> bool:
        return max(samples, batches) < _SAMPLES_PER_THREAD * self._request.threads

    def start(self, batch: Batch) -> Job:
        size = self._size_of(batch)
        length = len(batch) * self._assembler.layout.sample_bytes(size)
        buffer = self._ring.take(length, pinned=self._request.pinned)
        return _Job(self._pool, batch, size, buffer, self._finish)

    def close(self) -> None:
        self._pool.close()

    def _size_of(self, batch: Batch) -> tuple[int, int]:
        """The size of the batch's first good sample, which the others must share."""
        fixed_size = self._request.pipeline.compiled[batch.shares[0].source].recipe.size
        if fixed_size is not None:
            return fixed_size
        for place in range(len(batch) if self._request.skips_errors else 0):
            with contextlib.suppress(Exception):
                return _measure(batch, place)
        return _measure(batch, 0)

    def _finish(self, job: "_Job", waited: float) -> Any:
        now, meter = time.perf_counter(), self._request.meter
        if self._throttle is not None and self._last_ready is not None:
            threads = self._throttle.note(job.seconds, now - waited - self._last_ready, waited)
            if threads != meter.workers:
                self._pool.set_active(threads)
                meter.workers = threads
        self._last_ready = now
        return self._assembler.finish(job.batch, job.buffer, job.size, job.misfits)


class _Job:
    def __init__(
        self,
        pool: _core.Pool,
        batch: Batch,
        size: tuple[int, int],
        buffer: torch.Tensor,
        finish: Callable[["_Job", float], Any],
    ) -> None:
        self.batch, self.size, self.buffer = batch, size, buffer
        # The threads' time on it.
        self.seconds = 0.0
        # The error message for each place whose image has another size.
        self.misfits: dict[int, str] = {}
        self._pool, self._finish = pool, finish
        position = batch.task.first_position
        self._job = pool.submit(batch.parts, buffer.numpy(), size, batch.key, position)

    def wait(self, seconds: float) -> Decoded | None:
        if (outcome := self._pool.wait(self._job, seconds)) is None:
            return None
        decoded = Decoded(*outcome)
        self.seconds = sum(decoded.nanoseconds) / 1e9
        return decoded

    def put(self, place: int, data: NDArray[np.uint8], width: int, height: int) -> None:
        if (width, height) == self.size:
            self.buffer.numpy().reshape(len(self.batch), -1)[place] = data
            return
        source, index = self.batch.sample_at(place)
        self.misfits[place] = (
            f"stack expects each tensor to be equal size, but {source.describe(index)!r} comes "
            f"out {width}x{height} in a batch of {self.size[0]}x{self.size[1]}: end the "
            "transform with a crop or a resize to a fixed size"
        )

    def finish(self, seconds_waited: float) -> Any:
        return self._finish(self, seconds_waited)


def _measure(batch: Batch, place: int) -> tuple[int, int]:
    source, index = batch.sample_at(place)
    measure, position = batch.programs[source].measure, batch.task.first_position + place
    return with_sample(
        source, source.stand_in(index), lambda sample: measure(sample, batch.key, position)
    )
