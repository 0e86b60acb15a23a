"""What the engines that decode on the GPU share.

Each batch in flight has a thread. It stages the JPEGs with the CPU engine's own draws, gives them
to its decoder, and gives the rest to the core's threads. All three run without the GIL.
"""

import time
import warnings
from concurrent import futures
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import default_collate

from fastload import _core
from fastload._engines.epoch import Task
from fastload._engines.pipeline import sample_at, targets_of, with_sample
from fastload._engines.prefetch import Collect
from fastload._engines.request import Request
from fastload._engines.skipping import stand_ins
from fastload._engines.staging import STAGED, DecodeError, Decoder, Lanes, Staged, Target
from fastload._memory.placement import Levels
from fastload._store.records import Records
from fastload._store.sources import Share
from fastload._torch_private import pin


@dataclass(frozen=True)
class Tuning:
    batches_in_flight: int
    cpu_threads: int
    # Widths of the chroma block (0 for grey) that take the JPEG hardware off its fast path.
    slow_chroma: tuple[int, ...]
    # The fraction of each batch, at its end, that the CPU decodes even though the GPU could.
    cpu_share: float = 0.0


@dataclass(frozen=True)
class _Batch:
    task: Task
    shares: list[Share]
    parts: list[tuple[_core.Program, Records, NDArray[np.int64]]]
    targets: list[Any]

    def parts_at(self, chosen: NDArray[np.bool_]) -> list[Any]:
        """The parts, cut down to the places chosen."""
        return [
            (program, Records(records.files, records.rows[kept]), places[kept])
            for program, records, places in self.parts
            if (kept := chosen[places]).any()
        ]


class GpuDecodingEngine:
    def __init__(self, request: Request, key: int, lanes: Lanes, tuning: Tuning) -> None:
        assert request.pipeline is not None
        self._root = request.pipeline.root
        self._request = request
        self._key = key
        self._lanes = lanes
        self._tuning = tuning
        self._programs = {
            source: replace(each.recipe.as_levels(), keeps_fractions=False).program(
                interleaved=True
            )
            for source, each in request.pipeline.compiled.items()
        }
        recipe = request.pipeline.recipes[0]  # The plan saw to it that all agree.
        assert recipe.size is not None
        self._target = Target(
            recipe.size,
            request.placement.dtype_for(recipe.dtype),
            None if recipe.formula is None else recipe.formula.gain_and_offset(),
            request.placement,
        )
        self._pool = _core.Pool(tuning.cpu_threads)
        self._threads = futures.ThreadPoolExecutor(tuning.batches_in_flight, "fastload")

    def wants_more(self, batches: int, samples: int) -> bool:
        return batches < max(self._tuning.batches_in_flight, self._request.batches_ahead)

    def start(self, task: Task) -> Collect:
        if not task.indices:
            raise IndexError("the batch sampler gave an empty batch")
        shares = self._root.shares(task.indices)
        parts = [
            (self._programs[source], source.locate(indices), places)
            for source, indices, places in shares
        ]
        batch = _Batch(task, shares, parts, targets_of(shares))
        try:
            make = self._threads.submit(self._make_images, batch)
        except RuntimeError:  # Executors stop taking work once the main thread has ended.
            return lambda: self._with_labels(batch, *self._make_images(batch))
        return partial(self._collect, batch, make)

    def close(self) -> None:
        # Waits for the batches in hand, so that the next epoch finds their decoders idle.
        self._threads.shutdown(cancel_futures=True)
        self._pool.close()

    def _collect(self, batch: _Batch, make: futures.Future[Any]) -> list[Any]:
        if not futures.wait([make], self._request.timeout or None).done:
            raise RuntimeError(f"DataLoader timed out after {self._request.timeout} seconds")
        return self._with_labels(batch, *make.result())

    def _with_labels(self, batch: _Batch, images: Any, errors: dict[int, Exception]) -> list[Any]:
        targets = batch.targets
        if errors and not self._request.skips_errors:
            raise errors[min(errors)]
        if errors:
            order = stand_ins(len(targets), errors, self._request.meter)
            targets = [targets[place] for place in order]
            pixels = images.pixels if isinstance(images, Levels) else images
            for place in errors:
                pixels[place] = pixels[order[place]]
        labels = default_collate(targets)
        return [images, pin(labels) if self._request.placement.on_gpu else labels]

    def _make_images(self, batch: _Batch) -> tuple[Any, dict[int, Exception]]:
        """The batch's images, and the error of each place that could not be filled."""
        count, (width, height) = len(batch.task.indices), self._target.size
        placement = self._request.placement
        with placement.guard(), self._lanes.borrow() as (staging, decoder):
            began = time.perf_counter()
            for_gpu = np.arange(count) < count - int(count * self._tuning.cpu_share)
            rows = staging.stage(
                batch.parts_at(for_gpu), count, self._key, batch.task.first_position
            )
            staged = np.frombuffer(rows, STAGED)
            self._leave_slow_ones(staged)
            read = time.perf_counter()
            rest = torch.empty(
                (count, height, width, 3),
                dtype=torch.uint8,
                device="cpu",
                pin_memory=placement.on_gpu,
            )
            errors = self._decode(batch, decoder, staged, rest)
            decoded = time.perf_counter()
            images = decoder.assemble(staged, rest, self._target)
        self._request.meter.add(
            read=read - began,
            decode=decoded - read,
            transform=time.perf_counter() - decoded,
            bytes_read=int(staged["length"].sum()),
        )
        return images, errors

    def _leave_slow_ones(self, staged: Staged) -> None:
        """A few slow images hold up a whole batch, so the CPU takes as many as it can bear."""
        slow = np.isin(staged["chroma_block"][:, 0], self._tuning.slow_chroma)
        places = np.flatnonzero(slow & (staged["length"] > 0))
        staged["length"][places[: len(staged) // 3]] = 0

    def _decode(
        self, batch: _Batch, decoder: Decoder, staged: Staged, rest: torch.Tensor
    ) -> dict[int, Exception]:
        on_gpu = staged["length"] > 0
        jobs = [self._start_on_cpu(batch, ~on_gpu, rest)]
        if on_gpu.any():
            try:
                decoder.decode(staged, self._target)
            except DecodeError as error:
                warnings.warn(
                    f"The CPU decodes a batch that the GPU could not: {error}", stacklevel=1
                )
                staged["length"] = 0
                jobs.append(self._start_on_cpu(batch, on_gpu, rest))
        errors = {}
        for place in sorted(place for job in jobs for place in self._wait(job)):
            try:
                rest.numpy()[place].reshape(-1)[:] = self._redo(batch, place)
            except Exception as error:
                errors[place] = error
        return errors

    def _start_on_cpu(
        self, batch: _Batch, chosen: NDArray[np.bool_], rest: torch.Tensor
    ) -> _core.Job:
        parts, position = batch.parts_at(chosen), batch.task.first_position
        return self._pool.submit(
            parts, rest.numpy().ravel(), self._target.size, self._key, position
        )

    def _wait(self, job: _core.Job) -> list[int]:
        while (outcome := self._pool.wait(job, 1.0)) is None:
            pass
        self._request.meter.add(bytes_read=outcome[2])
        return outcome[0]

    def _redo(self, batch: _Batch, place: int) -> NDArray[np.uint8]:
        source, index = sample_at(batch.shares, place)
        run, position = self._programs[source].run, batch.task.first_position + place
        return with_sample(source, index, lambda sample: run(sample, self._key, position))[0]
