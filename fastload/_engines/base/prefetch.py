"""The `Batches` of the native and gpu engines: starts batches ahead, and finishes them in order."""

import contextlib
import os
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent import futures
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from numpy.typing import NDArray

from fastload import _core
from fastload._device.modes import default_modes
from fastload._engines.base import repair
from fastload._engines.base.batch import Batch
from fastload._engines.base.contract import Order, Request
from fastload._engines.base.waiting import wait_for
from fastload._epoch.tasks import Task, TaskQueue
from fastload._errors import StillDue
from fastload._platform import interrupts
from fastload._sources import Source
from fastload._stats.report import STAGES

# Reads slower than this did not come from the page cache.
_CACHED_SECONDS_PER_READ = 50e-6
_CACHED_BYTES_PER_SECOND = 1e9
_FORKED = "this iterator began before the process forked: call iter(loader) in the child"


class Decoded(NamedTuple):
    """What the threads or the GPU did with a batch."""

    # The places that they left empty.
    refused: list[int]
    # For each of `STAGES`, summed over threads.
    nanoseconds: list[int]
    bytes_read: int


class Job(Protocol):
    """One batch that is being decoded."""

    def wait(self, seconds: float) -> Decoded | BaseException | None:
        """None if it is not ready in time. It may be called again, and from another thread.

        If the whole batch has failed, the error is returned and not raised.
        """

    def put(self, place: int, data: NDArray[np.uint8], width: int, height: int) -> None:
        """Take the image for a refused place, as its program wrote it. Called on any thread."""

    def finish(self, seconds_waited: float) -> Any:
        """The batch for the user. Called on the consumer's thread."""


class Producer(Protocol):
    """An engine's own part of one epoch."""

    programs: dict[Source, _core.Program]

    def wants_more(self, batches: int, samples: int) -> bool:
        """Whether to start another batch, given how much is started and not yet delivered."""

    def start(self, batch: Batch) -> Job: ...

    def close(self) -> None: ...


@dataclass
class _Started:
    task: Task
    # With neither a job nor an error, the task is yet to start.
    work: tuple[Batch, Job] | None = None
    errors: list[Exception] = field(default_factory=list)
    # Set if another thread waits for the job and repairs it.
    repaired: futures.Future[Decoded] | None = None


class Prefetcher(Iterator[Any]):
    """Nothing refers back to it, so dropping it stops the threads at once."""

    def __init__(self, request: Request, order: Order, producer: Producer) -> None:
        self._process = os.getpid()
        self._request, self._order = request, order
        self._producer: Producer | None = producer
        self._tasks = TaskQueue(order.indices, order.first_position)
        self._started: deque[_Started] = deque()
        self._samples_started = 0
        loader = request.loader
        self._least_ahead = max(2, loader.prefetch_factor or 0)
        # A sampler's draws must fall where they would under DataLoader, however few batches we
        # keep in flight: this far ahead, and with no workers not before the first `next`.
        self._sampler_lead = loader.num_workers * (loader.prefetch_factor or 0)
        # Reading ahead begins with the first slow read, so that cached data pays nothing for it.
        self._read_ahead: _core.ReadAhead | None = None
        self._read_ahead_to = 0
        # With many images for Pillow, it should not work on the training thread.
        uses_pillow = request.pipeline.foreign_share > 0
        self._repairer = futures.ThreadPoolExecutor(1, "fastload") if uses_pillow else None
        if loader.num_workers > 0:
            self._top_up(producer)

    def __len__(self) -> int:
        return len(self._order.indices)

    def __del__(self, is_exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        # At exit, modules may have been emptied already. The core's own objects stop their threads.
        if not is_exiting():
            self.close()

    def __next__(self) -> Any:
        producer = self._producer
        if producer is None:
            raise StopIteration
        if os.getpid() != self._process:
            raise StillDue(RuntimeError(_FORKED))
        with torch.autograd.profiler.record_function("enumerate(DataLoader)#FastLoader.__next__"):
            if not self._started:
                self._top_up(producer)
            if not self._started:
                self.close()
                raise StopIteration
            try:
                batch = self._collect(producer, self._started[0])
            except StillDue:
                raise
            except Exception:
                self._advance(producer)
                raise
            self._advance(producer)
            return batch

    def close(self) -> None:
        producer, self._producer = self._producer, None
        # A forked child has none of the threads, and may have their locks held.
        if producer is None or os.getpid() != self._process:
            return
        self._started.clear()
        producer.close()
        if self._read_ahead is not None:
            self._read_ahead.close()
        if self._repairer is not None:
            self._repairer.shutdown(wait=False, cancel_futures=True)

    def _collect(self, producer: Producer, started: _Started) -> Any:
        if started.work is None and not started.errors:
            self._start(producer, started)
        if started.work is None:
            raise started.errors.pop()  # Popped, or it and its traceback would form a cycle.
        (batch, job), request, asked = started.work, self._request, time.perf_counter()
        poll = job.wait if started.repaired is None else partial(result_of, started.repaired)
        decoded = wait_for(partial(_interruptibly, poll), request.loader.timeout)
        if isinstance(decoded, BaseException):
            raise decoded
        # Finishing changes the batch in place, so if it is cut short the task starts afresh.
        was_repaired, started.work, started.repaired = started.repaired is not None, None, None
        try:
            self._note_reads(batch, decoded)
            if decoded.refused and not was_repaired:
                repair.redo(batch, decoded.refused, job.put, request.threads, request.meter)
            result = job.finish(time.perf_counter() - asked)
            if batch.failures or batch.replaced:
                request.meter.add(skipped=len(batch.replaced))
                repair.report_skipped(repair.causes_of(batch.failures), request.meter)
            return result
        except BaseException as error:
            interrupts.mark_retryable(error)
            raise
        finally:
            batch.failures.clear()  # Or their tracebacks and the batch would keep each other alive.

    def _advance(self, producer: Producer) -> None:
        self._samples_started -= len(self._started.popleft().task.indices)
        self._top_up(producer)

    def _top_up(self, producer: Producer) -> None:
        while len(self._started) < self._least_ahead or producer.wants_more(
            len(self._started), self._samples_started
        ):
            if (task := self._tasks.take()) is None:
                break
            self._started.append(_Started(task))
            self._samples_started += len(task.indices)
            self._request_reads(task)
            self._start(producer, self._started[-1])
        for task in self._tasks.look_ahead(self._sampler_lead - len(self._started)):
            self._request_reads(task)

    def _start(self, producer: Producer, started: _Started) -> None:
        request = self._request
        try:
            root = request.pipeline.root
            batch = Batch.locate(started.task, self._order.key, root, producer.programs)
            with default_modes():
                started.work = batch, producer.start(batch)
        except Exception as error:
            started.errors.append(error)  # Held back until its own batch is due.
            return
        if self._repairer is not None:
            with contextlib.suppress(RuntimeError):  # Once the main thread has ended.
                started.repaired = self._repairer.submit(_wait_and_redo, request, *started.work)

    def _note_reads(self, batch: Batch, decoded: Decoded) -> None:
        stages = {name: each / 1e9 for name, each in zip(STAGES, decoded.nanoseconds, strict=True)}
        self._request.meter.add(**stages, bytes_read=decoded.bytes_read)
        cached = len(batch) * _CACHED_SECONDS_PER_READ
        if self._read_ahead is not None:
            self._read_ahead.reached(batch.task.first_position + len(batch))
        elif stages["read"] > cached + decoded.bytes_read / _CACHED_BYTES_PER_SECOND:
            self._read_ahead = _core.ReadAhead()

    def _request_reads(self, task: Task) -> None:
        if self._read_ahead is not None and task.first_position >= self._read_ahead_to:
            self._read_ahead_to = task.first_position + len(task.indices)
            with contextlib.suppress(Exception):  # It will come again, at its own batch.
                for source, indices, _ in self._request.pipeline.root.shares(task.indices):
                    self._read_ahead.request(source.locate(indices), task.first_position)


def result_of(future: futures.Future[Decoded], seconds: float) -> Decoded | BaseException | None:
    """`Job.wait` for work that runs on a Python thread."""
    try:
        return future.exception(seconds) or future.result()
    except futures.TimeoutError:
        return None


def _interruptibly(poll: Callable[[float], Any], seconds: float) -> Any:
    try:
        with interrupts.allowed:
            return poll(seconds)
    except Exception as error:  # From a signal handler, such as a watchdog's.
        raise StillDue(error) from None


def _wait_and_redo(request: Request, batch: Batch, job: Job) -> Decoded:
    decoded = wait_for(job.wait, 0)
    if isinstance(decoded, BaseException):
        raise decoded
    repair.redo(batch, decoded.refused, job.put, request.threads, request.meter)
    return decoded
