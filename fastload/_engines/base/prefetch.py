"""The `Batches` of the native and gpu engines: starts batches ahead, and finishes them in order."""

import contextlib
import os
import sys
import threading
import time
from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Iterator
from concurrent import futures
from functools import partial
from typing import Any

import torch

from fastload import _core
from fastload._device.modes import default_modes
from fastload._engines.base import repair
from fastload._engines.base.arrival import Arrival, is_remote, network_totals
from fastload._engines.base.batch import Batch, Decoded
from fastload._engines.base.contract import Order, Request
from fastload._engines.base.user_code import metered, runs_users_code
from fastload._engines.base.waiting import wait_for
from fastload._epoch.tasks import Task
from fastload._errors import StillDue, detached
from fastload._platform import interrupts
from fastload._sources import Source
from fastload._stats.report import STAGES

# Waits up to that many seconds for a batch. It gives the fields of `Decoded`, or None if it is not
# ready. It may be called again and on any thread, and raises nothing: see `Batch.errors`.
Poll = Callable[[float], tuple[list[int], list[int], int] | None]

# Reads slower than this did not come from the page cache.
_CACHED_SECONDS_PER_READ = 50e-6
_CACHED_BYTES_PER_SECOND = 1e9
# Batches from object storage are asked for this far before they are started: at least that many
# batches, and that many samples, within the most batches.
_BATCHES_ARRIVING, _SAMPLES_ARRIVING, _MOST_ARRIVING = 3, 256, 16
_NOTHING = Decoded([], [0] * len(STAGES), 0)
_FORKED = "this iterator began before the process forked: call iter(loader) in the child"


class Prefetcher(Iterator[Any]):
    """Nothing may refer back to it, so that dropping it stops the threads at once.

    A subclass calls `__init__` last, since with workers it starts the first batches.
    """

    _is_open = _has_begun = False

    @abstractmethod
    def _wants_more(self, batches: int, samples: int) -> bool:
        """Whether to start another batch, given how much is started and not yet delivered."""

    @abstractmethod
    def _submit(self, batch: Batch) -> Poll: ...

    @abstractmethod
    def _finish(self, batch: Batch, decoded: Decoded, seconds_waited: float) -> Any:
        """The batch for the user, from its images and what `repair` has noted in it."""

    @abstractmethod
    def _stop(self) -> None: ...

    def __init__(
        self, request: Request, order: Order, programs: dict[Source, _core.Program]
    ) -> None:
        self._request, self._order, self._programs = request, order, programs
        self._tasks = order.tasks
        self._started: deque[tuple[Batch, Poll]] = deque()
        self._samples_started = 0
        self._is_remote = is_remote(request.pipeline.root)
        self._arriving: deque[tuple[Task, Arrival]] = deque()
        loader = request.loader
        self._least_ahead = max(2, loader.prefetch_factor or 0)
        # A sampler's draws must fall where they would under DataLoader, however few batches we
        # keep in flight: this far ahead, and with no workers not before the first `next`.
        self._sampler_lead = loader.num_workers * (loader.prefetch_factor or 0)
        # Reading ahead begins with the first slow read, so that cached data pays nothing for it.
        self._read_ahead, self._is_cold, self._read_ahead_to = _core.ReadAhead(), False, 0
        self._repairer = futures.ThreadPoolExecutor(1, "fastload")
        self._process, self._is_open = os.getpid(), True
        if loader.num_workers > 0:
            self._top_up()

    def __len__(self) -> int:
        return len(self._order.indices)

    def __del__(self, is_exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        # At exit, modules may have been emptied already. The core's own objects stop their threads.
        if not is_exiting():
            self.close()

    def __next__(self) -> Any:
        if self._is_open and os.getpid() != self._process:
            raise StillDue(RuntimeError(_FORKED))
        with torch.autograd.profiler.record_function("enumerate(DataLoader)#FastLoader.__next__"):
            if self._is_open and not self._started:
                self._top_up()
                if self._arriving and not self._started:
                    self._wait_for_network()
            if not self._started:
                self.close()
                raise StopIteration
            if self._started[0][0].is_finishing:
                self._started[0] = self._start(
                    self._started[0][0].task, self._started[0][0].arrival
                )
            (batch, poll), asked = self._started[0], time.perf_counter()
            outcome = wait_for(partial(_interruptibly, poll), self._request.timeout)
            try:
                result = self._collect(batch, Decoded(*outcome), asked)
            except Exception:
                self._advance()
                raise
            except BaseException as interrupt:
                interrupts.mark_retryable(interrupt)
                raise
            self._advance()
            return result

    def unfinished(self) -> list[Task]:
        return [batch.task for batch, _ in self._started] + [task for task, _ in self._arriving]

    def close(self) -> None:
        # A forked child has none of the threads, and may have their locks held.
        if self._is_open and os.getpid() == self._process:
            self._is_open = False
            self._started.clear()
            while self._arriving:
                self._arriving.pop()[1].cancel()
            self._stop()
            self._read_ahead.close()
            self._repairer.shutdown(wait=False, cancel_futures=True)

    def _collect(self, batch: Batch, decoded: Decoded, asked: float) -> Any:
        request, batch.is_finishing = self._request, True
        stages = {name: each / 1e9 for name, each in zip(STAGES, decoded.nanoseconds, strict=True)}
        request.meter.add(**stages, bytes_read=decoded.bytes_read)
        if self._is_remote:
            request.meter.add(**network_totals())
        cached = len(batch) * _CACHED_SECONDS_PER_READ
        self._is_cold |= stages["read"] > cached + decoded.bytes_read / _CACHED_BYTES_PER_SECOND
        self._read_ahead.reached(batch.task.first_position + len(batch))
        if batch.errors:
            raise batch.errors.pop()
        repair.redo(batch, decoded.refused, request)
        finish = partial(self._finish, batch, decoded, time.perf_counter() - asked)
        result = metered(finish, request.meter) if runs_users_code(request) else finish()
        if batch.failures or batch.replaced:
            request.meter.add(skipped=len(batch.replaced))
            repair.note_skipped(repair.causes_of(batch.failures), request)
        return result

    def _wait_for_network(self) -> None:
        began = time.perf_counter()
        try:
            wait_for(partial(_interruptibly, self._arriving[0][1].poll), self._request.timeout)
        finally:
            self._request.meter.add(**network_totals(time.perf_counter() - began))
        self._top_up()

    def _advance(self) -> None:
        batch, _ = self._started.popleft()
        batch.failures.clear()  # Or their tracebacks and the batch would keep each other alive.
        self._samples_started -= len(batch)
        self._top_up()

    def _top_up(self) -> None:
        started = self._started
        while len(started) < self._least_ahead or self._wants_more(
            len(started), self._samples_started
        ):
            task, arrival = self._take_arrived() if self._is_remote else (self._tasks.take(), None)
            if task is None:
                break
            self._request_reads(task)
            started.append(self._start(task, arrival))
            self._samples_started += len(task.indices)
        for task in self._tasks.look_ahead(self._sampler_lead - len(started) - len(self._arriving)):
            self._request_reads(task)

    def _take_arrived(self) -> tuple[Task, Arrival] | tuple[None, None]:
        """Ask for more batches, and give the next one if it has come."""
        arriving, root = self._arriving, self._request.pipeline.root
        while self._wants_more_arriving() and (task := self._tasks.take()) is not None:
            arriving.append((task, Arrival(root, task.indices, for_core=True)))
        if not arriving or not arriving[0][1].poll(0):
            return None, None
        self._has_begun = True
        return arriving.popleft()

    def _wants_more_arriving(self) -> bool:
        count = len(self._arriving)
        if not self._has_begun:  # The first batch comes soonest if it has the network alone.
            return count == 0
        samples = sum(len(task.indices) for task, _ in self._arriving)
        return count <= _BATCHES_ARRIVING or (
            count < _MOST_ARRIVING and samples < _SAMPLES_ARRIVING
        )

    def _start(self, task: Task, arrival: Arrival | None) -> tuple[Batch, Poll]:
        batch, request = Batch(task, self._order.key, self._programs), self._request
        batch.arrival = arrival
        try:
            with contextlib.nullcontext() if arrival is None else arrival.loading():
                batch.locate(request.pipeline.root)
            if self._is_cold and arrival is not None:  # Only now is its place in the cache known.
                for _, records, _ in batch.parts:
                    self._read_ahead.request(records, task.first_position)
            with default_modes():
                poll = self._submit(batch)
        except Exception as error:
            batch.errors.append(detached(error))
            return batch, lambda _: _NOTHING
        if request.pipeline.foreign_share:  # Then Pillow should not work on the training thread.
            poll = on_thread(self._repairer, partial(_wait_and_redo, poll, request), batch)
        elif arrival is not None:
            poll = _redone_on_thread(self._repairer, poll, request, batch)
        return batch, poll

    def _request_reads(self, task: Task) -> None:
        if self._is_cold and not self._is_remote and task.first_position >= self._read_ahead_to:
            self._read_ahead_to = task.first_position + len(task.indices)
            with contextlib.suppress(Exception):  # It will come again, at its own batch.
                for source, indices, _ in self._request.pipeline.root.shares(task.indices):
                    self._read_ahead.request(source.locate(indices), task.first_position)


def on_thread(threads: futures.Executor, work: Callable[[Batch], Decoded], batch: Batch) -> Poll:
    # A bare lock to wait on: Ctrl-C inside a future's own wait can leave its condition locked.
    results, running = list[Decoded](), threading.Lock()

    def run() -> None:
        try:
            results.append(work(batch))
        except Exception as error:
            batch.errors.append(error)

    def end(_: object = None) -> None:
        results.append(_NOTHING)  # In case it failed or was cancelled.
        running.release()

    running.acquire()
    try:
        threads.submit(run).add_done_callback(end)
    except RuntimeError:  # Executors take no work once the main thread has ended.
        run()
        end()
    return lambda seconds: results[0] if results or running.acquire(timeout=seconds) else None


def _redone_on_thread(
    threads: futures.Executor, poll: Poll, request: Request, batch: Batch
) -> Poll:
    """A refused sample may have to be fetched again, and `timeout` must cover that wait too."""
    redoing: list[Poll] = []

    def poll_both(seconds: float) -> tuple[list[int], list[int], int] | None:
        if not redoing:
            if (outcome := poll(seconds)) is None or not outcome[0]:
                return outcome
            redoing.append(
                on_thread(threads, partial(_wait_and_redo, lambda _: outcome, request), batch)
            )
        return redoing[0](seconds)

    return poll_both


def _interruptibly(poll: Callable[[float], Any], seconds: float) -> Any:
    try:
        with interrupts.allowed:
            return poll(seconds)
    except Exception as error:  # From a signal handler, such as a watchdog's.
        raise StillDue(error) from None


def _wait_and_redo(poll: Poll, request: Request, batch: Batch) -> Decoded:
    decoded = Decoded(*wait_for(poll, 0))
    if batch.arrival is not None and decoded.refused:
        repair.fetch_again(batch, decoded.refused)
    repair.redo(batch, decoded.refused, request)
    return decoded._replace(refused=[])
