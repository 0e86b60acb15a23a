"""The dali engine: NVIDIA DALI decodes and resizes, with crops and flips drawn by the core.

Each batch in flight has a thread and a shallow pipeline of its own, so that a bad image, which
breaks a pipeline, costs only its own batch.
"""

import contextlib
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent import futures
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from fastload import _core
from fastload._device.transfer import side_stream
from fastload._engines.base.contract import Request
from fastload._engines.base.prefetch import Collect, wait_for
from fastload._engines.gpu.dali_graph import STAGED, DaliError, Graph
from fastload._engines.gpu.engine import Batch, GpuBatches
from fastload._epoch.tasks import Task
from fastload._storage.records import Records

_BATCHES_IN_FLIGHT = 4

# They outlast epochs, because building one takes far longer than a batch.
_idle_graphs: defaultdict[torch.device, list[Graph]] = defaultdict(list)

# The images, the places still to fill, and why DALI failed if it did.
_Made = tuple[torch.Tensor, list[int], str]


class DaliEngine:
    def __init__(self, request: Request, key: int) -> None:
        assert request.placement.device is not None
        self._device = device = request.placement.device
        self._stream = side_stream(device) if request.placement.on_gpu else None
        self._request = request
        self._key = key
        self._batches = GpuBatches(request, key)
        self._gain, self._offset = self._batches.gain.to(device), self._batches.offset.to(device)
        self._pool = _core.Pool(request.threads)
        self._threads = futures.ThreadPoolExecutor(_BATCHES_IN_FLIGHT, "fastload")

    def wants_more(self, batches: int, samples: int) -> bool:
        return batches < max(_BATCHES_IN_FLIGHT + 1, self._request.batches_ahead)

    def start(self, task: Task) -> Collect:
        batch = self._batches.prepare(task)
        try:
            return partial(self._collect, batch, self._threads.submit(self._make, batch))
        except RuntimeError:  # Executors stop taking work once the main thread has ended.
            return lambda: self._batches.deliver(batch, *self._make(batch))

    def close(self) -> None:
        # Waits for the batches in hand, so that the next epoch finds their pipelines idle.
        self._threads.shutdown(cancel_futures=True)
        self._pool.close()

    def _collect(self, batch: Batch, made: futures.Future[_Made]) -> list[Any]:
        wait_for(lambda seconds: futures.wait([made], seconds).done or None, self._request.timeout)
        return self._batches.deliver(batch, *made.result())

    def _make(self, batch: Batch) -> _Made:
        count, (width, height) = len(batch.task.indices), self._batches.size
        with self._request.placement.on_stream(self._stream), self._borrow_graph() as graph:
            began = time.perf_counter()
            rows = graph.staging.stage(batch.parts, count, self._key, batch.task.first_position)
            staged, read = np.frombuffer(rows, STAGED), time.perf_counter()
            on_gpu, failure = staged["length"] > 0, ""
            shape, pinned = (count, height, width, 3), self._stream is not None
            rest = torch.empty(shape, dtype=torch.uint8, device="cpu", pin_memory=pinned)
            pixels = torch.empty_like(rest, device=self._device)
            jobs = [self._start_on_cpu(batch, ~on_gpu, rest)]
            try:
                graph.decode_into(pixels, staged)
            except DaliError as error:
                jobs.append(self._start_on_cpu(batch, on_gpu, rest))
                on_gpu, failure = np.zeros_like(on_gpu), str(error)
            refused = [place for job in jobs for place in self._wait(job)]
            images = self._finish(pixels, rest, ~on_gpu)
        self._request.meter.add(
            read=read - began,
            decode=time.perf_counter() - read,
            bytes_read=int(staged["length"].sum()),
        )
        return images, refused, failure

    @contextlib.contextmanager
    def _borrow_graph(self) -> Iterator[Graph]:
        idle = _idle_graphs[self._device]
        try:
            graph = idle.pop()
        except IndexError:
            graph = Graph(self._device)
        try:
            yield graph
        finally:
            idle.append(graph)

    def _start_on_cpu(
        self, batch: Batch, chosen: NDArray[np.bool_], rest: torch.Tensor
    ) -> _core.Job:
        parts = [
            (program, Records(records.files, records.rows[kept]), places[kept])
            for program, records, places in batch.parts
            if (kept := chosen[places]).any()
        ]
        size, position = self._batches.size, batch.task.first_position
        return self._pool.submit(parts, rest.numpy().ravel(), size, self._key, position)

    def _wait(self, job: _core.Job) -> list[int]:
        while (outcome := self._pool.wait(job, 1.0)) is None:
            pass
        self._request.meter.add(bytes_read=outcome[2])
        return outcome[0]

    def _finish(
        self, pixels: torch.Tensor, rest: torch.Tensor, on_cpu: NDArray[np.bool_]
    ) -> torch.Tensor:
        if on_cpu.any():
            # One copy of them all costs less than a call for each.
            chosen = torch.from_numpy(on_cpu).to(self._device, non_blocking=True).view(-1, 1, 1, 1)
            pixels = torch.where(chosen, rest.to(self._device, non_blocking=True), pixels)
        images, levels = self._batches.new_images(len(pixels)), pixels.permute(0, 3, 1, 2)
        if images.is_floating_point():
            torch.addcmul(self._offset, levels, self._gain, out=images)
        else:
            images.copy_(levels)
        if self._stream is not None:
            self._stream.record_event(torch.cuda.Event(blocking=True)).synchronize()
        return images


open_engine = DaliEngine
