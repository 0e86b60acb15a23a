"""The DALI decoder: NVIDIA DALI decodes and resizes, with crops and flips drawn by the core.

Each batch in flight has a thread and a shallow pipeline of its own, so that a bad image, which
breaks a pipeline, costs only its own batch.
"""

import contextlib
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent import futures
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray

from fastload import _core
from fastload._device.graph_capture import between_captures, relaxed
from fastload._device.transfer import side_stream
from fastload._engines.base.batch import Batch, Decoded
from fastload._engines.base.contract import Request
from fastload._engines.base.prefetch import Poll, on_thread
from fastload._engines.base.waiting import wait_for
from fastload._engines.gpu.dali_graph import STAGED, DaliError, Graph
from fastload._engines.gpu.output import LinearOutput
from fastload._storage.records import Records

_THREADS = 4
# DALI's own threads would spoil a CUDA graph capture, so a batch waits this long for one to end.
# Not for ever, since the capturing thread may itself be waiting for the batch.
_CAPTURE_SECONDS = 30

# They outlast epochs, because building one takes far longer than a batch.
_idle_graphs: defaultdict[torch.device, list[Graph]] = defaultdict(list)


class DaliDecoder:
    batches_in_flight = _THREADS + 1

    def __init__(self, request: Request) -> None:
        self.output = output = LinearOutput(request)
        self._device = output.device
        self._stream = side_stream(output.device) if output.placement.on_gpu else None
        self._gain, self._offset = output.gain.to(output.device), output.offset.to(output.device)
        self._pool = _core.Pool(request.threads)
        self._threads = futures.ThreadPoolExecutor(_THREADS, "fastload")

    def submit(self, batch: Batch) -> Poll:
        return on_thread(self._threads, self._decode, batch)

    def close(self) -> None:
        # Waits for the batches in hand, so that the next epoch finds their pipelines idle.
        self._threads.shutdown(cancel_futures=True)
        self._pool.close()

    def _decode(self, batch: Batch) -> Decoded:
        count, (width, height) = len(batch), self.output.size
        with (
            between_captures(_CAPTURE_SECONDS),
            relaxed(),
            self.output.placement.on_stream(self._stream),
            self._borrow_graph() as graph,
        ):
            began = time.perf_counter_ns()
            rows = graph.staging.stage(batch.parts, count, batch.key, batch.task.first_position)
            staged, read = np.frombuffer(rows, STAGED), time.perf_counter_ns()
            on_gpu = staged["length"] > 0
            shape, pinned = (count, height, width, 3), self._stream is not None
            rest = torch.empty(shape, dtype=torch.uint8, device="cpu", pin_memory=pinned)
            pixels = torch.empty_like(rest, device=self._device)
            jobs = [self._start_on_cpu(batch, ~on_gpu, rest)]
            try:
                graph.decode_into(pixels, staged)
            except DaliError as error:
                jobs.append(self._start_on_cpu(batch, on_gpu, rest))
                on_gpu, batch.decode_failure = np.zeros_like(on_gpu), str(error)
            on_cpu = [Decoded(*wait_for(partial(self._pool.wait, job), 0)) for job in jobs]
            batch.images = self._finish(pixels, rest, ~on_gpu)
        return Decoded(
            [place for each in on_cpu for place in each.refused],
            [read - began, time.perf_counter_ns() - read, 0, 0],
            int(staged["length"].sum()) + sum(each.bytes_read for each in on_cpu),
        )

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
        size, position = self.output.size, batch.task.first_position
        return self._pool.submit(parts, rest.numpy().ravel(), size, batch.key, position)

    def _finish(
        self, pixels: torch.Tensor, rest: torch.Tensor, on_cpu: NDArray[np.bool_]
    ) -> torch.Tensor:
        if on_cpu.any():
            # One copy of them all costs less than a call for each.
            chosen = torch.from_numpy(on_cpu).to(self._device, non_blocking=True).view(-1, 1, 1, 1)
            pixels = torch.where(chosen, rest.to(self._device, non_blocking=True), pixels)
        images = self.output.allocate(len(pixels), self.output.size)
        levels = pixels.permute(0, 3, 1, 2)
        if images.is_floating_point():
            torch.addcmul(self._offset, levels, self._gain, out=images)
        else:
            images.copy_(levels)
        if self._stream is not None:
            self._stream.record_event(torch.cuda.Event(blocking=True)).synchronize()
        return images


open_decoder = DaliDecoder
