"""The native engine: C++ threads write each sample straight into its place in the batch."""

import contextlib
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np

from fastload import _core
from fastload._engines.base.contract import Request
from fastload._engines.base.pipeline import sample_at, with_sample
from fastload._engines.base.prefetch import Collect, wait_for
from fastload._engines.native.assembly import Assembler, Batch
from fastload._engines.native.throttle import Throttle
from fastload._epoch.tasks import Task
from fastload._memory.buffers import BufferRing
from fastload._sources import Share, Source

# Small batches need more of them in flight to keep every thread busy.
_SAMPLES_PER_THREAD = 16
# Reads slower than this did not come from the page cache.
_CACHED_SECONDS_PER_READ = 50e-6
_CACHED_BYTES_PER_SECOND = 1e9


class NativeEngine:
    def __init__(self, request: Request, ring: BufferRing, key: int) -> None:
        assert request.pipeline is not None
        self._pipeline = pipeline = request.pipeline
        self._request = request
        self._ring = ring
        self._key = key
        self._assembler = Assembler(request, key)
        self._programs = {
            source: self._assembler.layout.program(compiled.recipe)
            for source, compiled in pipeline.compiled.items()
        }
        self._pool = _core.Pool(request.threads)
        self._throttle = Throttle(request.threads) if request.adapts_threads else None
        self._answered: float | None = None
        request.meter.workers = request.threads
        # Reading ahead begins with the first slow read, so that cached data pays nothing for it.
        self._is_cold = False
        self._read_ahead_to = 0
        # With many images for Pillow, it should not work on the training thread.
        self._finisher = ThreadPoolExecutor(1, "fastload") if pipeline.foreign_share else None

    def wants_more(self, batches: int, samples: int) -> bool:
        enough_samples = _SAMPLES_PER_THREAD * self._request.threads
        return batches < self._request.batches_ahead or max(samples, batches) < enough_samples

    def start(self, task: Task) -> Collect:
        if not task.indices:
            raise IndexError("the batch sampler gave an empty batch")
        self.foresee([task])
        shares = self._pipeline.root.shares(task.indices)
        size = self._size_of(task, shares)
        sample_bytes = self._assembler.layout.sample_bytes(size)
        buffer = self._ring.take(len(task.indices) * sample_bytes, pinned=self._request.pinned)
        batch = self._assembler.begin(task, shares, size, buffer)
        parts = [
            (self._programs[source], source.locate(indices), places)
            for source, indices, places in shares
        ]
        job = self._pool.submit(parts, buffer.numpy(), size, self._key, task.first_position)
        fill: Callable[[], float] = partial(self._fill, batch, job)
        if self._finisher is not None:
            # Executors stop taking work once the main thread has ended.
            with contextlib.suppress(RuntimeError):
                fill = self._finisher.submit(fill).result
        return partial(self._collect, batch, fill)

    def foresee(self, tasks: Sequence[Task]) -> None:
        for task in tasks if self._is_cold else ():
            if task.first_position >= self._read_ahead_to:
                self._read_ahead_to = task.first_position + len(task.indices)
                with contextlib.suppress(Exception):  # It will come again, at its own batch.
                    for source, indices, _ in self._pipeline.root.shares(task.indices):
                        self._pool.read_ahead(source.locate(indices), task.first_position)

    def close(self) -> None:
        self._pool.close()
        if self._finisher is not None:
            self._finisher.shutdown(wait=False, cancel_futures=True)

    def _size_of(self, task: Task, shares: list[Share]) -> tuple[int, int]:
        """The size of the batch's first good sample, which the others must share."""
        fixed_size = self._pipeline.compiled[shares[0].source].recipe.size
        if fixed_size is not None:
            return fixed_size
        for place in range(len(task.indices) if self._request.skips_errors else 0):
            with contextlib.suppress(Exception):
                return self._measure(task, shares, place)
        return self._measure(task, shares, 0)

    def _measure(self, task: Task, shares: list[Share], place: int) -> tuple[int, int]:
        source, index = sample_at(shares, place)
        measure, position = self._programs[source].measure, task.first_position + place
        return with_sample(
            source, source.stand_in(index), lambda sample: measure(sample, self._key, position)
        )

    def _collect(self, batch: Batch, fill: Callable[[], float]) -> Any:
        asked = time.perf_counter()
        work = fill()
        answered = time.perf_counter()
        if self._throttle is not None and self._answered is not None:
            threads = self._throttle.note(work, asked - self._answered, answered - asked)
            if threads != self._request.meter.workers:
                self._pool.set_active(threads)
                self._request.meter.workers = threads
        self._answered = answered
        return self._assembler.finish(batch)

    def _fill(self, batch: Batch, job: _core.Job) -> float:
        """Wait for the threads and redo what they refused. Returns the seconds that they worked."""
        refused, work = self._wait(job, len(batch.task.indices))
        if len(refused) > 1 and self._finisher is not None:
            # Not once the main thread has ended; nothing else is raised here.
            with (
                contextlib.suppress(RuntimeError),
                ThreadPoolExecutor(self._request.threads, "fastload") as helpers,
            ):
                list(helpers.map(partial(self._redo, batch), refused))
                return work
        for place in refused:
            self._redo(batch, place)
        return work

    def _wait(self, job: _core.Job, count: int) -> tuple[list[int], float]:
        outcome = wait_for(partial(self._pool.wait, job), self._request.timeout)
        refused, nanoseconds, bytes_read = outcome
        read, decode, transform, write = (each / 1e9 for each in nanoseconds)
        self._request.meter.add(
            read=read, decode=decode, transform=transform, copy=write, bytes_read=bytes_read
        )
        if read > count * _CACHED_SECONDS_PER_READ + bytes_read / _CACHED_BYTES_PER_SECOND:
            self._is_cold = True
        return refused, read + decode + transform + write

    def _redo(self, batch: Batch, place: int) -> None:
        """Fill a place that the threads left empty, or note what is wrong with its sample."""
        source, index = sample_at(batch.shares, place)
        if source.loads_tensors:
            batch.left_to_dataset.add(place)
            return
        began = time.perf_counter()
        try:
            if (given := source.stand_in(index)) != index:
                batch.relabel(place, source.targets(np.array([given]))[0])
                self._request.meter.add(skipped=1)
            self._write(batch, place, source, given)
        except Exception as error:
            batch.failures[place] = error
        self._request.meter.add(decode=time.perf_counter() - began)

    def _write(self, batch: Batch, place: int, source: Source, index: int) -> None:
        run, position = self._programs[source].run, batch.task.first_position + place
        data, width, height = with_sample(
            source, index, lambda sample: run(sample, self._key, position)
        )
        if (width, height) == batch.size:
            batch.rows()[place] = data
        else:
            batch.misfits[place] = (
                f"stack expects each tensor to be equal size, but {source.describe(index)!r} comes "
                f"out {width}x{height} in a batch of {batch.size[0]}x{batch.size[1]}: end the "
                "transform with a crop or a resize to a fixed size"
            )
