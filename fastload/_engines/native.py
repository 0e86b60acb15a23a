"""The native engine: C++ threads write each sample straight into its place in the batch."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch.utils.data import default_collate

from fastload import _core
from fastload._engines.epoch import Task
from fastload._engines.layout import BatchLayout
from fastload._engines.pipeline import sample_at, targets_of, with_sample
from fastload._engines.prefetch import Collect
from fastload._engines.request import Request
from fastload._memory.buffers import BufferRing
from fastload._store.sources import Share
from fastload._torch_private import pin

# Python handles Ctrl-C only between waits.
_WAIT_SECONDS = 0.05
# Small batches need more of them in flight to keep every thread busy.
_SAMPLES_PER_THREAD = 16


@dataclass(frozen=True)
class _Batch:
    task: Task
    shares: list[Share]
    size: tuple[int, int]
    buffer: torch.Tensor
    labels: Any
    job: _core.Job


class NativeEngine:
    def __init__(self, request: Request, ring: BufferRing, key: int) -> None:
        assert request.pipeline is not None
        self._pipeline = pipeline = request.pipeline
        self._request = request
        self._ring = ring
        self._key = key
        self._layout = BatchLayout(pipeline.recipes, request.placement)
        self._programs = {
            source: self._layout.program(compiled.recipe)
            for source, compiled in pipeline.compiled.items()
        }
        self._pool = _core.Pool(request.threads)
        # With many images for Pillow, it should not work on the training thread.
        self._finisher = ThreadPoolExecutor(1, "fastload") if pipeline.foreign_share else None

    def wants_more(self, batches: int, samples: int) -> bool:
        enough_samples = _SAMPLES_PER_THREAD * self._request.threads
        return batches < self._request.batches_ahead or max(samples, batches) < enough_samples

    def start(self, task: Task) -> Collect:
        if not task.indices:
            raise IndexError("the batch sampler gave an empty batch")
        shares = self._pipeline.root.shares(task.indices)
        labels = default_collate(targets_of(shares))
        size = self._size_of(task, shares)
        sample_bytes = self._layout.sample_bytes(size)
        buffer = self._ring.take(len(task.indices) * sample_bytes, pinned=self._request.pinned)
        parts = [
            (self._programs[source], source.locate(indices), places)
            for source, indices, places in shares
        ]
        labels = pin(labels) if self._request.pinned and buffer.is_pinned() else labels
        job = self._pool.submit(parts, buffer.numpy(), size, self._key, task.first_position)
        collect = partial(self._collect, _Batch(task, shares, size, buffer, labels, job))
        if self._finisher is not None:
            try:
                return self._finisher.submit(collect).result
            except RuntimeError:  # Executors stop taking work once the main thread has ended.
                pass
        return collect

    def close(self) -> None:
        self._pool.close()
        if self._finisher is not None:
            self._finisher.shutdown(wait=False, cancel_futures=True)

    def _size_of(self, task: Task, shares: list[Share]) -> tuple[int, int]:
        """The size of the batch's first sample, which the others must share."""
        fixed_size = self._pipeline.compiled[shares[0].source].recipe.size
        if fixed_size is not None:
            return fixed_size
        source, index = sample_at(shares, 0)
        measure = self._programs[source].measure
        return with_sample(
            source, index, lambda sample: measure(sample, self._key, task.first_position)
        )

    def _collect(self, batch: _Batch) -> list[Any]:
        refused = sorted(self._wait(batch.job))
        if len(refused) > 1 and self._finisher is not None:
            with ThreadPoolExecutor(self._request.threads, "fastload") as helpers:
                list(helpers.map(partial(self._redo, batch), refused))
        else:
            for place in refused:
                self._redo(batch, place)
        return [self._layout.images(batch.buffer, batch.size), batch.labels]

    def _wait(self, job: _core.Job) -> list[int]:
        timeout, began = self._request.timeout, time.monotonic()
        while (outcome := self._pool.wait(job, _WAIT_SECONDS)) is None:
            if timeout and time.monotonic() - began > timeout:
                raise RuntimeError(f"DataLoader timed out after {timeout} seconds")
        refused, nanoseconds, bytes_read = outcome
        read, decode, transform, write = (each / 1e9 for each in nanoseconds)
        self._request.meter.add(
            read=read, decode=decode, transform=transform, copy=write, bytes_read=bytes_read
        )
        return refused

    def _redo(self, batch: _Batch, place: int) -> None:
        """Fill a place that the threads left empty, or raise what is wrong with its sample."""
        source, index = sample_at(batch.shares, place)
        run, position = self._programs[source].run, batch.task.first_position + place
        data, width, height = with_sample(
            source, index, lambda sample: run(sample, self._key, position)
        )
        if (width, height) != batch.size:
            raise RuntimeError(
                f"stack expects each tensor to be equal size, but {source.describe(index)!r} comes "
                f"out {width}x{height} in a batch of {batch.size[0]}x{batch.size[1]}: end the "
                "transform with a crop or a resize to a fixed size"
            )
        batch.buffer.numpy().reshape(-1, len(data))[place] = data
